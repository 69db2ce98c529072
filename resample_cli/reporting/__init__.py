"""Render a `Report` as JSON, CSV, Markdown, terminal text or a plot."""
