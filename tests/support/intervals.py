"""Helpers for the result rows of the bootstrap."""


def get_bounds(row):
    return row["ci_low"], row["ci_high"]
