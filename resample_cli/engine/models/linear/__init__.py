"""Least squares, with dummy variables or with level codes."""
