"""Input: files, DataFrames and mappings become a `Dataset` of named, typed columns. Start at `dataset.py`."""
