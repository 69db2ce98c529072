"""Null distributions, their p-values, and the adjustment of p-values for multiple tests."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from resample_cli.columns import Array

SIGNIFICANCE_LEVEL = 0.05
_ORIENTATIONS: dict[str, Callable[[Array], Array]] = {"two-sided": np.abs, "greater": np.positive, "less": np.negative}


class NullDistribution:
    """The distribution of one test statistic over the permutations, and the p-value of its `observed` value.

    `values` has one entry for each permutation, including the observed one, and NaN where the statistic is undefined.
    `min_p_value` is the smallest p-value that any of them would give.

    With `symmetrize`, a one-sided p-value is at least the mean of the two tails. The outliers of a small arm with the
    larger spread make the permutation distribution asymmetric by chance, and its short tail alone rejects too often.
    """

    def __init__(
        self,
        observed: float,
        values: Array,
        is_exact: bool,
        is_studentized: bool,
        tolerance: float,
        alternative: str,
        symmetrize: bool,
    ) -> None:
        self.observed, self.values, self.is_exact = observed, values, is_exact
        self.is_studentized, self.tolerance, self.orient_values = is_studentized, tolerance, _ORIENTATIONS[alternative]
        self.symmetrize = symmetrize
        self.undefined_count = int(np.count_nonzero(np.isnan(values)))
        most_extreme = np.fmax.reduce(self.orient_values(values))
        self.threshold, max_threshold = self.subtract_tolerance(
            np.array([self.orient_values(np.array(observed)), most_extreme])
        ).tolist()
        self.p_value, self.min_p_value = self._compute_p_value(self.threshold), self._compute_p_value(max_threshold)

    @cached_property
    def scale(self) -> float:
        """The typical magnitude of the statistic: its two-sided critical value."""
        return _compute_critical_value(self.values)

    def _compute_p_value(self, threshold: float) -> float:
        """Return the proportion of the defined values that are at least as extreme as `threshold`."""
        oriented = self.orient_values(self.values)
        extreme_count: float = int(np.count_nonzero(oriented >= threshold))
        if self.symmetrize:
            extreme_count = max(extreme_count, (extreme_count + int(np.count_nonzero(-oriented >= threshold))) / 2)
        return max(extreme_count, 1) / (len(self.values) - self.undefined_count)

    def subtract_tolerance(self, values: Array) -> Array:
        """Return, for each of `values`, the smallest number that ties with it up to rounding error."""
        if not self.is_studentized:
            lower_bounds: Array = values - self.tolerance * np.maximum(self.scale, np.nan_to_num(np.abs(values)))
            return lower_bounds
        # A large t has an imprecise, nearly zero denominator. Its sine, t / √(1 + t²), is still accurate.
        sine = np.sin(np.arctan(values)) - self.tolerance
        return np.where(sine > -1, sine / np.sqrt((1 - sine) * (1 + sine)), -np.inf)


def _compute_critical_value(values: Array) -> float:
    """Return the magnitude that 5% of the finite `values` reach, or a positive fallback if that is zero."""
    magnitudes = np.abs(values[np.isfinite(values)])
    if not magnitudes.any():
        return 1
    index = int((1 - SIGNIFICANCE_LEVEL) * len(magnitudes))
    return float(np.partition(magnitudes, index)[index] or magnitudes.max())


# Maps a test to a scale shared by all tests: its observed score, and its score in each permutation.
AdjustmentMethod = Callable[[NullDistribution], tuple[float, Array]]


def compute_max_t_scores(distribution: NullDistribution) -> tuple[float, Array]:
    """Score by the statistic itself (max-T), which suits only tests with similar null distributions."""
    return distribution.threshold, distribution.orient_values(distribution.values)


def compute_min_p_scores(distribution: NullDistribution) -> tuple[float, Array]:
    """Score each permutation by the reciprocal of its p-value (min-P)."""
    values = distribution.orient_values(distribution.values)
    order = np.argsort(values)[: len(values) - distribution.undefined_count]
    sorted_values = np.append(values[order], distribution.orient_values(np.array(distribution.observed)))
    extreme_count = np.maximum(
        len(order) - sorted_values[:-1].searchsorted(distribution.subtract_tolerance(sorted_values)), 1
    )
    scores = len(order) / extreme_count
    if not distribution.is_exact:
        # Every test has a most extreme draw. If those all tied, no adjusted p-value could be below tests / B.
        scores[extreme_count == 1] *= np.maximum(sorted_values[extreme_count == 1] / distribution.scale, 1)
    permutation_scores = np.zeros(len(values))
    permutation_scores[order] = scores[:-1]
    return scores[-1], permutation_scores


def adjust_p_values(
    families: Sequence[Sequence[NullDistribution]], compute_scores: AdjustmentMethod
) -> dict[NullDistribution, float]:
    """Return single-step adjusted p-values: the probability that any test scores as high as each observed one.

    The tests of a family share their permutations. Sampled families are matched permutation by permutation, and each
    enumerated family is independent of the others.
    """
    observed: dict[NullDistribution, float] = {}
    maxima: dict[int | None, Array] = {}
    for index, family in enumerate(families):
        for distribution in family:
            observed[distribution], scores = compute_scores(distribution)
            key = index if distribution.is_exact else None
            maxima[key] = np.fmax(maxima.get(key, -np.inf), scores)
    p_values, observed_scores = np.zeros(len(observed)), np.array(list(observed.values()))
    for max_scores in maxima.values():
        p_values += (1 - p_values) * (
            (len(max_scores) - np.sort(max_scores).searchsorted(observed_scores)) / len(max_scores)
        )
    return {
        distribution: min(max(float(p_value), distribution.p_value), 1)
        for distribution, p_value in zip(observed, p_values, strict=True)
    }
