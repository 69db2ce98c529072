"""Read a table one partition at a time, with the same result as reading it whole."""
