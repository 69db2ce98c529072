"""The textbook bootstrap intervals: percentile, basic, normal and BCa."""

import math
from collections.abc import Callable
from typing import NamedTuple

from resample_cli.columns import Array
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds, compute_tail_quantiles
from resample_cli.engine.bootstrap.summaries import ReplicateSummary
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_normal_tail
from resample_cli.engine.numerics.linalg import EPSILON

CLASSIC_METHODS = ("bca", "percentile", "basic", "normal")
# A replicate within these fractions of the standard error and of the interquartile range is tied with the estimate.
_TIE_SE_FRACTION, _TIE_IQR_FRACTION = 1e-9, 1e-6


class ClassicIntervals(NamedTuple):
    """The textbook intervals of one estimate, from its replicates."""

    estimate: float
    sorted_replicates: Array
    summary: ReplicateSummary
    undefined_count: int = 0  # further replicates, which count as lying beyond both bounds
    compute_critical_value: Callable[[float], float] = compute_normal_critical_value  # larger ones expand the interval

    def compute_interval(self, method: str, tail: float, acceleration: Callable[[], float | str]) -> Interval:
        """Return the interval by one of the `CLASSIC_METHODS`. Where BCa is undefined, return the percentile one.

        `acceleration` returns BCa's acceleration, or the reason that it is undefined.
        """
        if method == "normal":
            return self._compute_normal(tail)
        if method == "basic":
            percentile = self._compute_percentile(method, tail)
            return percentile._replace(compute_bounds=lambda tail: self._reflect(percentile.compute_bounds(tail)))
        if method == "percentile" or self.sorted_replicates[0] == self.sorted_replicates[-1]:
            return self._compute_percentile("percentile", tail)
        interval = self._compute_bca(tail, acceleration())
        if isinstance(interval, str):
            return self._compute_percentile("percentile", tail)._replace(
                note=f"the interval is the percentile one, since {interval}"
            )
        return interval

    def _reflect(self, bounds: IntervalBounds) -> IntervalBounds:
        return 2 * self.estimate - bounds[1], 2 * self.estimate - bounds[0]

    def _compute_normal(self, tail: float) -> Interval:
        se = self.summary.se
        center = self.estimate - self.summary.bias if se else float(self.sorted_replicates[0])

        def compute_bounds(tail: float) -> IntervalBounds:
            return center - se * self.compute_critical_value(tail), center + se * self.compute_critical_value(tail)

        return Interval(
            "normal", compute_bounds, tail_replicate_count=len(self.sorted_replicates) * tail if se else math.inf
        )

    def _compute_bca(self, tail: float, acceleration: float | str) -> Interval | str:
        """Return the BCa interval (Efron, 1987), or the reason that it is undefined."""
        if isinstance(acceleration, str):
            return acceleration
        offsets, count, se = self.sorted_replicates - self.estimate, len(self.sorted_replicates), self.summary.se
        interquartile_range = float(offsets[3 * count // 4] - offsets[count // 4])
        tolerance = min(_TIE_SE_FRACTION * se, _TIE_IQR_FRACTION * (interquartile_range or se)) + 2 * EPSILON * abs(
            self.estimate
        )
        fraction_below = (offsets.searchsorted(-tolerance, "left") + offsets.searchsorted(tolerance, "right")) / (
            2 * count
        )
        if not 0 < fraction_below < 1:
            return "every replicate lies on one side of the estimate"
        bias = -compute_normal_critical_value(float(fraction_below))
        if acceleration * bias + abs(acceleration) * compute_normal_critical_value(tail) >= 1:
            return "the statistic is too skewed for BCa at this level"
        return self._compute_percentile("bca", tail, bias, acceleration)

    def _compute_percentile(self, method: str, tail: float, bias: float = 0, acceleration: float = 0) -> Interval:
        """Return the percentile interval, with BCa's adjustment for any `bias` and `acceleration`."""

        def adjust_tail(side: int, tail: float) -> float:
            z = bias + side * self.compute_critical_value(tail)
            return compute_normal_tail(side * (bias + z / (1 - acceleration * z))) if acceleration * z < 1 else 0

        def compute_bounds(tail: float) -> IntervalBounds:
            return compute_tail_quantiles(
                self.sorted_replicates, adjust_tail(-1, tail), adjust_tail(1, tail), self.undefined_count
            )

        count = len(self.sorted_replicates) + self.undefined_count
        tail_count = count * min(adjust_tail(-1, tail), adjust_tail(1, tail)) if self.summary.se else math.inf
        reason = "it is undefined or infinite on too many replicates"
        return Interval(method, compute_bounds, None, reason, 1 / (count + 1), tail_count)
