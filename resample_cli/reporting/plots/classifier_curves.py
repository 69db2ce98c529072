"""The points of a binary classifier's curves. Every argument has shape (rows,), and `observed` is 0 or 1."""

import numpy as np

from resample_cli.columns import Array

_CALIBRATION_BIN_COUNT = 10
_MIN_ROWS_PER_BIN = 10


def count_above_thresholds(scores: Array, observed: Array, weights: Array | float = 1) -> tuple[Array, Array]:
    """Return the false and true positives at each threshold, from above the highest score down."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    false_positives, true_positives = (
        np.append(0, np.bincount(ranks, weights * (observed == code)).cumsum()) for code in (0, 1)
    )
    return false_positives, true_positives


def compute_calibration_bins(probabilities: Array, observed: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the mean prediction, observed proportion and its SE in bins of equal width, merged to have enough rows."""
    last_bin = _CALIBRATION_BIN_COUNT - 1
    bins = np.minimum((probabilities * _CALIBRATION_BIN_COUNT).astype(int), last_bin)
    for index in range(last_bin):
        if np.count_nonzero(bins == index) < _MIN_ROWS_PER_BIN:
            bins[bins == index] += 1
    in_last_bin = bins == last_bin
    if np.count_nonzero(in_last_bin) < _MIN_ROWS_PER_BIN and not in_last_bin.all():
        bins[in_last_bin] = bins[~in_last_bin].max()
    bins = np.unique(bins, return_inverse=True)[1]
    mean_predicted, mean_observed = (
        np.bincount(bins, weights * values) / np.bincount(bins, weights) for values in (probabilities, observed)
    )
    return mean_predicted, mean_observed, np.sqrt(mean_predicted * (1 - mean_predicted) / np.bincount(bins))
