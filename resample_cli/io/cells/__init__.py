"""Parse the text of cells as numbers, categorical levels, datetimes or missing values."""
