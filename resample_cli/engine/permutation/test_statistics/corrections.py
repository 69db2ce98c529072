"""Corrections of a two-sample t for skewness and degrees of freedom.

If the arms have equal means but differ in spread or shape, the permutation distribution of t is not its sampling
distribution. Each correction maps t to a score that is closer to standard normal under both. It depends on the observed
assignment only through the permutation being scored, so the test stays exact for exchangeable units.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies, count_copies
from resample_cli.engine.numerics.linalg import compute_quantiles

_MIN_SPARSE_COUNT = 20  # of fewer values, half may tie by chance
_SPARSE_RADIUS = 0.1  # in SDs. Half the values lie within 0.67 SD of the median if normal, and 0.28 if lognormal
_SERIES_RADIUS = 1e-3  # below this, x − log(1 + x) loses more digits than its Taylor series
_ZERO_TOLERANCE = 1e-9  # an arm's distance from the origin, relative to the pooled mean's, that is only rounding error


class ArmMoments(NamedTuple):
    """The cumulants of each arm's mean, as (2, terms, permutations) with the baseline first."""

    means: Array  # minus the pooled mean
    variances: Array
    third_cumulants: Array
    sizes: Array  # (2, 1, 1): the unit counts


class SkewCorrection:
    """Hall's (1992) monotone cubic transformation of t, without its constant term so that a t of zero stays zero."""

    name = "skew-corrected"
    needs_recentering = False  # whether the score must be measured from its mean over the permutations

    def compute_factors(self, moments: ArmMoments) -> Array:
        """Return the corrected score divided by t, as (terms, permutations)."""
        errors = np.sqrt(moments.variances[0] + moments.variances[1])
        t = (moments.means[1] - moments.means[0]) / errors
        scores = convert_to_normal_scores(self._transform(t, errors, moments), moments.variances, moments.sizes)
        factors = scores / t
        return np.where(np.isfinite(factors), factors, 1)

    def _transform(self, t: Array, errors: Array, moments: ArmMoments) -> Array:
        skewness = (moments.third_cumulants[1] - moments.third_cumulants[0]) / (errors * errors * errors)
        # Only rounding error can take the skewness of a difference in sample means beyond ±1.
        shift = np.fmin(np.fmax(skewness, -1), 1) * t / 3
        transformed: Array = t * (1 + shift + shift * shift / 3)
        return transformed


class GammaCorrection(SkewCorrection):
    """For sparse columns, where an arm with few of the large values understates its own variance and skewness.

    Each arm's mean is modeled as gamma-distributed above a common origin. The origin is zero for non-negative values
    that are mostly zero, and recedes to infinity, which leaves t unchanged, as the column becomes symmetric.
    """

    name = "gamma-corrected"
    needs_recentering = True

    def __init__(self, columns: Sequence[Array], frequencies: Array | None = None) -> None:
        average = partial(np.average, axis=1, weights=frequencies, keepdims=True)
        offsets = np.array([values - _compute_median(values, frequencies) for values in columns])
        mean_offsets = average(offsets)
        self.inverse_distances = mean_offsets / average(np.abs(offsets)) ** 2
        is_in_tail = (offsets - mean_offsets) * np.sign(mean_offsets) > _ZERO_TOLERANCE * np.abs(mean_offsets)
        tail_proportions = average(is_in_tail)
        self.deviances_per_unit = np.where(tail_proportions > 0, -2 * np.log1p(-tail_proportions), np.inf)

    def _transform(self, t: Array, errors: Array, moments: ArmMoments) -> Array:
        distances = 1 + moments.means * self.inverse_distances
        roots = np.abs(t) * errors / compute_gamma_errors(distances, moments.variances)
        roots[distances.min(axis=0) < _ZERO_TOLERANCE] = np.inf
        # The likelihood ratio is infinite for an arm at the origin. Cap it by that of an arm with no value in the tail.
        lower_arm_sizes = np.where(distances[0] < distances[1], *moments.sizes)
        signed_roots: Array = np.sign(t) * np.minimum(roots, np.sqrt(lower_arm_sizes * self.deviances_per_unit))
        return signed_roots


def is_sparse(values: Array, frequencies: Array | None = None) -> bool:
    """Return whether over half of `values` are at or near one value, as for a rare event or revenue per visitor."""
    if (count := count_copies(slice(0, len(values)), frequencies)) < _MIN_SPARSE_COUNT:
        return False
    deviations = values - apply_frequencies(values, frequencies).sum() / count
    radius = _SPARSE_RADIUS * np.sqrt(apply_frequencies(deviations, frequencies) @ deviations / count)
    is_near = np.abs(values - _compute_median(values, frequencies)) < radius
    return bool(2 * apply_frequencies(is_near, frequencies).sum() > count)


def _compute_median(values: Array, frequencies: Array | None) -> float:
    if frequencies is not None:
        return float(compute_quantiles(values, np.array([0.5]), frequencies)[0])
    ordered = np.sort(values)  # faster than `np.median`, at any size
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def compute_gamma_errors(means: Array, variances: Array) -> Array:
    """Return the divisor that turns a difference in two gamma means into the signed root of its likelihood ratio.

    `means` and `variances` are (2, ...), and each shape parameter is fixed at mean² / variance. The result has the unit
    of √`variances`, whatever the unit of `means`.
    """
    relative_variances = variances / means**2
    weights = relative_variances / relative_variances.sum(axis=0)
    null_means = (weights * means[::-1]).sum(axis=0)
    x = means / null_means - 1
    series = 1 - x * (2 / 3 - x * (1 / 2 - x * 2 / 5))
    deviance_ratios = np.where(np.abs(x) < _SERIES_RADIUS, series, 2 * (x - np.log1p(x)) / x**2)
    errors: Array = null_means * np.sqrt(relative_variances.sum(axis=0) / (weights * deviance_ratios).sum(axis=0))
    return errors


def convert_to_normal_scores(t: Array, variances: Array, sizes: Array) -> Array:
    """Return the normal quantile with the tail probability of `t` on Welch's degrees of freedom.

    `variances` and `sizes` are those of the two arms, along the first axis. The approximation is Wallace's (1959).
    """
    terms = (variances / (variances[0] + variances[1])) ** 2 / (sizes - 1)
    degrees_of_freedom = 1 / (terms[0] + terms[1])
    magnitudes = np.sqrt(degrees_of_freedom * np.log1p(t * t / degrees_of_freedom))
    scores: Array = np.copysign(magnitudes, t) * (1 - 2 / (8 * degrees_of_freedom + 3))
    return scores
