"""The block length of a circular block bootstrap, from a series' autocorrelation."""

import math

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.diagnostics import Influence, compute_autocorrelation

_UNIT_ROOT_LIMIT = 20  # of rows × (1 − autocorrelation): about Engle and Granger's 5% point for two series
_MAX_FRACTION, _RANDOM_WALK_FRACTION = 1 / 3, 0.45  # of the rows, in one block


def choose_block_length(influence: Influence, sample_rows: int) -> int:
    """Return the block length for samples of at least `sample_rows` rows.

    It is twice the length that is best for a variance, which leaves a bias that makes intervals too short.
    """
    series = influence.multiply()
    if resembles_random_walk(influence):
        return math.ceil(_RANDOM_WALK_FRACTION * sample_rows)
    if compute_autocorrelation(series).max(initial=0) > 0.2:
        series = np.vstack([series, influence.residuals])  # a sample understates a product's autocorrelation
    scale = (sample_rows / series.shape[1]) ** (1 / 3)  # the best length grows with the cube root of the rows
    length = 2 * scale * max(map(_estimate_optimal_length, series), default=1)
    return max(min(math.ceil(length), int(_MAX_FRACTION * sample_rows)), 1)


def resembles_random_walk(influence: Influence) -> bool:
    """Return whether the influence values are autocorrelated, and the residuals may be a random walk or a trend."""
    correlation = compute_autocorrelation(influence.residuals).max(initial=0)
    has_unit_root = correlation > 0.5 and influence.residuals.shape[1] * (1 - correlation) < _UNIT_ROOT_LIMIT
    return bool(has_unit_root and compute_autocorrelation(influence.multiply()).max(initial=0) > 0.2)


def _estimate_optimal_length(series: Array) -> float:
    """Return the length that minimizes the mean squared error of the bootstrap variance of a centered series' mean.

    The method is that of Politis and White (2004), with the correction of Patton, Politis and White (2009).
    """
    row_count = len(series)
    run_length = max(5, math.ceil(math.sqrt(math.log10(row_count))))
    max_lag = min(math.ceil(math.sqrt(row_count)) + run_length, row_count - 1)
    spectrum = np.fft.rfft(series, 2 * row_count)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: max_lag + 1] / row_count
    # The bandwidth is twice the lag after which `run_length` autocorrelations in a row are insignificant.
    is_small = np.abs(covariances[1:]) < 2 * math.sqrt(math.log10(row_count) / row_count) * covariances[0]
    insignificant_lags = (lag for lag in range(max_lag - run_length + 1) if is_small[lag : lag + run_length].all())
    bandwidth = min(2 * max(next(insignificant_lags, max_lag), 1), max_lag)
    lags = np.arange(1, bandwidth + 1)
    tapered = np.minimum(1, 2 * (1 - lags / bandwidth)) * covariances[lags]
    long_run_variance = covariances[0] + 2 * tapered.sum()
    if not long_run_variance > 0:
        return 1
    return float((1.5 * row_count * (2 * lags @ tapered / long_run_variance) ** 2) ** (1 / 3))
