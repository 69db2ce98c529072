"""Determine which lines of a text table or a sheet are its header, its data rows, and neither."""
