"""The test statistic for a difference in quantiles, after Fligner and Rust's (1982) form of Mood's median test.

It compares the arms' proportions of rows above the pooled quantile. The variance of that difference depends on the
ratio of the arms' densities there, which the spacing of their order statistics estimates. Unlike their test, it applies
to any quantile, smooths the count above the cutoff, handles ties, strata, pairs and clusters, and is referred to its
permutation distribution.

Arms with the same tied quantile can have any proportions above it. So ties are broken at random for the null
distribution, and in the way that minimizes the difference for the observed value.
"""

from collections.abc import Callable

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.permutation.samplers import AssignmentSampler
from resample_cli.engine.permutation.test_statistics.base import (
    TestStatistic,
    compute_difference,
    estimate_rounding_error,
)
from resample_cli.engine.permutation.test_statistics.means import build_arm_summation
from resample_cli.engine.statistics.quantiles import Quantile

_SPACING_Z = 1.96  # the spacing is taken between the ends of the quantile's 95% interval
_INITIAL_RADIUS = 7  # in standard errors; covers that interval, and the shift of nearly any permutation's quantile


class FlignerRustZ(TestStatistic):
    """The Fligner-Rust z or, if not studentized, the plain difference in quantiles.

    Only a window of the sorted rows around the pooled quantile is searched. Below it, each arm's count suffices.
    """

    def __init__(self, statistic: Quantile, sampler: AssignmentSampler, is_studentized: bool) -> None:
        self.statistic, self.design, self.is_studentized = statistic, sampler.design, is_studentized
        self.is_centered = is_studentized
        self.name = "Fligner-Rust z" if is_studentized else "difference"
        self.is_paired, self.observed = sampler.is_paired, sampler.observed[0]
        values, sorted_values, probability = statistic.column.values, statistic.sorted_values, statistic.probability
        lower_quartile, upper_quartile = (
            sorted_values[len(sorted_values) // 4],
            sorted_values[3 * len(sorted_values) // 4],
        )
        self.tolerance = estimate_rounding_error(
            sorted_values.clip(lower_quartile, upper_quartile), np.array(upper_quartile - lower_quartile)
        )
        self.sorted_units = self.design.get_row_units()[np.argsort(values)]
        self.indicator_sd, min_arm_size = (probability * (1 - probability)) ** 0.5, min(sampler.arm_sizes)
        self.above = _compute_smoothed_indicator(len(sorted_values), probability, self.indicator_sd)
        self.transition = _find_transition(sorted_values, self.above)
        self._break_ties()
        self.correlation = (
            self._compute_pair_correlation() if self.is_paired and self.design.cluster_bounds is None else 0
        )
        self.radius = (
            int((_INITIAL_RADIUS * self.indicator_sd / min_arm_size**0.5 + 2 / min_arm_size) * self.design.row_count)
            + 1
        )
        self._summations: dict[int, Callable[[Array], Array]] = {}

    def _break_ties(self) -> None:
        """Break ties at random, but keep a cluster's rows adjacent, as they tend to be without ties."""
        units = np.sort(transition_units := self.sorted_units[self.transition])
        random_keys = np.random.default_rng(0).random(len(units))[units.searchsorted(transition_units)]
        self.sorted_units[self.transition] = transition_units[
            np.lexsort((random_keys, self.statistic.sorted_values[self.transition]))
        ]

    def _compute_pair_correlation(self) -> float:
        """Return the within-pair correlation of being above the quantile. Swapping a pair doesn't change it."""
        first, second = np.bincount(self.sorted_units, self.above - self.above.mean()).reshape(-1, 2).T
        return float(2 * first @ second / (first @ first + second @ second or 1))

    def __call__(self, batch: Array) -> tuple[Array, Array | None]:
        parts = [
            self._search_window(batch[chunk], self.radius)
            for chunk in split_for_cache(len(batch), self.radius // 4, min_length=64)
        ]
        quantiles, spacings, sizes, proportions_above = np.concatenate(parts, axis=-1)[..., None]
        differences = compute_difference(*quantiles)
        if not self.is_studentized:
            return differences, None
        effects = proportions_above[1] - proportions_above[0]
        spacings[:, ~spacings.any(axis=0)] = 1
        baseline, arm = spacings / np.sqrt(sizes)
        errors = self.indicator_sd * np.sqrt((baseline - arm) ** 2 + 2 * (1 - self.correlation) * baseline * arm)
        return effects, errors * self.design.row_count / (sizes * spacings[::-1]).sum(axis=0)

    def adjust_observed(self, effects: Array, errors: Array) -> None:
        """Break the observed ties in the way that leaves the smallest effect."""
        in_arm, units = self.design.expand_to_rows(self.observed), self.sorted_units[self.transition]
        step = 1 / np.count_nonzero(in_arm) + 1 / np.count_nonzero(1 - in_arm)  # for a row above that changes arms
        # Rows of different strata tie only because each stratum's quantile was subtracted.
        strata = np.zeros_like(units) if self.is_paired else self.design.stratum_bounds.searchsorted(units, "right")
        arms = self.observed[units].astype(int)
        values, above = self.statistic.sorted_values[self.transition], self.above[self.transition]
        sorted_above = above[np.lexsort((strata, values))]
        min_effect, max_effect = (
            effects + step * (sorted_above @ arms[np.lexsort((side * arms, strata, values))] - above @ arms)
            for side in (-1, 1)
        )
        effects[:] = np.clip(0, min_effect, max_effect)

    def _search_window(self, masks: Array, radius: int) -> Array:
        """Return (4, arms, permutations): the quantile, the spacing, the row count and the centered proportion above.

        Search `radius` ranks on each side of the pooled quantile, and widen the window if that is not enough.
        """
        row_count, middle = self.design.row_count, int(self.statistic.probability * self.design.row_count)
        window = slice(max(middle - radius, 0), min(middle + radius, row_count))
        if radius not in self._summations:
            self._summations[radius] = build_arm_summation(self._build_summands(window))
        counts, above = np.split(self._summations[radius](masks), [2])
        (below, arm_size), start = counts.astype(np.intp), window.start
        in_arm = masks.take(self.sorted_units[window], axis=1).view(bool)
        baseline, arm = (
            self._estimate_arm(~in_arm, start, start - below, row_count - arm_size),
            self._estimate_arm(in_arm, start, below, arm_size),
        )
        if baseline is None or arm is None:
            return self._search_window(masks, 4 * radius)
        sizes, counts_above = np.array([row_count - arm_size, arm_size]), np.vstack([-above, above])
        return np.array([*zip(baseline, arm, strict=True), sizes, counts_above / sizes])

    def _build_summands(self, window: slice) -> Array:
        """Return (3, units): the counts of rows below `window`, of all rows, and of excess rows above the quantile."""
        row_weights = [np.arange(self.design.row_count) < window.start, None, self.above]
        below, row_counts, above = (np.bincount(self.sorted_units, weights) for weights in row_weights)
        bounds = self.design.stratum_bounds
        proportions = np.add.reduceat(above, bounds[:-1]) / np.add.reduceat(row_counts, bounds[:-1])
        return np.array([below, row_counts, above - row_counts * np.repeat(proportions, np.diff(bounds))])

    def _estimate_arm(self, in_arm: Array, start: int, below: Array, arm_size: Array) -> tuple[Array, Array] | None:
        """Return an arm's quantiles and spacings (1 / density), or None if the window is too narrow.

        `in_arm` is its (permutations, window) mask, and `below` counts its rows that precede the window.
        """
        position, half_width = (
            self.statistic.probability * (arm_size - 1),
            _SPACING_Z * self.indicator_sd * np.sqrt(arm_size),
        )
        low = np.floor(position - half_width).astype(np.intp).clip(0)
        high = np.minimum(np.ceil(position + half_width).astype(np.intp), arm_size - 1)
        cells, first_cells = np.flatnonzero(in_arm), np.arange(len(in_arm) + 1) * in_arm.shape[1]
        bounds = cells.searchsorted(first_cells)
        if (low < below).any() or (high >= below + np.diff(bounds)).any():
            return None

        def get_positions(ranks: Array) -> Array:
            positions: Array = start + cells[bounds[:-1] + ranks - below] - first_cells[:-1]
            return positions

        width = self.statistic.sorted_values[get_positions(high)] - self.statistic.sorted_values[get_positions(low)]
        return self.statistic.interpolate(arm_size, get_positions)[:, 0], width / (high - low) * arm_size


def _compute_smoothed_indicator(row_count: int, probability: float, sd: float) -> Array:
    """Return, for each rank, a value that rises from 0 below the quantile to 1 above it.

    Integer counts take so few values that the test would lose power, so the step is a linear ramp over one standard
    error of the quantile's rank.
    """
    ramp: Array = ((np.arange(row_count) - probability * (row_count - 1)) / (sd * row_count**0.5) + 0.5).clip(0, 1)
    return ramp


def _find_transition(sorted_values: Array, above: Array) -> slice:
    """Return the ranks where the order of ties matters: those on or next to the ramp, and those tied with them."""
    first, last = np.flatnonzero(np.diff(above))[[0, -1]]
    return slice(
        sorted_values.searchsorted(sorted_values[first]), sorted_values.searchsorted(sorted_values[last + 1], "right")
    )
