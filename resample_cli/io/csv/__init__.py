"""Read delimited text, with Python's `csv` module for small or irregular files and with Arrow for large ones."""
