"""Choose the range of a chart, so that a few outliers don't compress the other values."""

from collections.abc import Iterable
from statistics import median  # np.median imports numpy.ma, which takes a twentieth of a small run

import numpy as np

from resample_cli.columns import Array


def find_outlier_cutoff(errors: Iterable[float | None]) -> float:
    """Return the largest error that is not an outlier.

    `errors` are ordered from the simplest model to the most flexible, and negated where a higher score is better.
    """
    values = [error for error in errors if error is not None]
    best = min(values)
    # An underfitted model is seldom far worse than the first one, but an overfitted model's error has no bound.
    first = values[0] if values[0] < best + 100 * max(median(values) - best, abs(best)) else best
    return max(value for value in values if value <= max(first, best + abs(best)) + abs(best))


def compute_histogram(values: Array, bin_count: int, marks: Iterable[float]) -> tuple[Array, Array]:
    """Return the counts (bin_count,) and edges (bin_count + 1,) of a histogram whose range includes `marks`.

    It excludes the outermost 0.1% on each side, and values over six interquartile ranges beyond the quartiles.
    """
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.001, 0.999])
    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75])
    if (iqr := upper_quartile - lower_quartile) > 0:
        low, high = max(low, lower_quartile - 6 * iqr), min(high, upper_quartile + 6 * iqr)
    low, high = min(low, *marks), max(high, *marks)
    margin = (high - low) * 1e-9 or abs(low) * 0.01 or 0.5
    edges = np.linspace(low - margin, high + margin, bin_count + 1)
    return np.histogram(values, edges)[0], edges
