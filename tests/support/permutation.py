"""Helpers that run `permute`, and reference implementations that loop over every permutation."""

from itertools import combinations

import numpy as np

import resample_cli as rs


def make_two_arms(a, b, **columns):
    """Return a table with the values `a` and `b` in column x, their arms in column arm, and any other `columns`."""
    return {"x": np.r_[a, b], "arm": ["a"] * len(a) + ["b"] * len(b), **columns}


def run_tests(data, **options):
    """Return the result rows of `permute`, by default for the difference in x between the arms."""
    return rs.permute(data, **{"x": "x", "diff": "arm"} | options).to_dict()["results"]


def run_test(data, **options):
    """Return the only result row of `permute`."""
    (row,) = run_tests(data, **options)
    return row


def compute_welch_t(a, b):
    error = np.sqrt(np.var(a, ddof=1) / len(a) + np.var(b, ddof=1) / len(b))
    return 0 if np.isclose(np.mean(b), np.mean(a)) else (np.mean(b) - np.mean(a)) / error


def enumerate_masks(size, baseline_size):
    """Return the baseline's mask in every permutation, the observed one first."""
    return [np.isin(np.arange(size), chosen) for chosen in combinations(range(size), baseline_size)]


def compute_p_value(values, alternative="two-sided"):
    """Return the proportion of `values` that are at least as extreme as the first."""
    values = {"two-sided": np.abs, "greater": np.array, "less": np.negative}[alternative](values)
    return np.mean(values >= values[0] - 1e-9)


def enumerate_null(statistic, x, baseline_size):
    """Return `statistic(baseline, arm)` for every permutation of `x`, the observed one first."""
    return [statistic(x[baseline], x[~baseline]) for baseline in enumerate_masks(len(x), baseline_size)]
