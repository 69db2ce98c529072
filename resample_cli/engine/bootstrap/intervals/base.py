"""A confidence interval as a function of its level, so that it yields a p-value and combines with other intervals."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from resample_cli.columns import Array
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_normal_tail
from resample_cli.engine.numerics.root_finding import find_root

IntervalBounds = tuple[float, float]
_Z_TOLERANCE = 1e-6


class Interval(NamedTuple):
    """The confidence intervals of one estimate at all levels."""

    method: str | None  # None if the data support no interval
    compute_bounds: Callable[[float], IntervalBounds]  # from a tail probability; a bound may be infinite
    note: str | None = None
    unbounded_reason: str = "there are too few rows"
    min_tail: float = 1e-16  # the smallest that `compute_bounds` can resolve
    tail_replicate_count: float = math.inf  # beyond the more extreme bound, at the requested level
    compute_tail_at_zero: Callable[[], float] | None = None  # half of the p-value, if it needs no root finding

    def get_min_p_value(self, tail: float) -> float:
        """Return the smallest p-value that can be resolved, for an interval with `tail` on each side."""
        return 2 * min(self.min_tail, tail / 2)

    def compute_p_value(self, tail: float) -> float:
        """Return one minus the highest level at which the interval excludes zero.

        The search brackets its root at `tail`, so the p-value always agrees with the reported interval.
        """
        if self.method is None:
            return math.nan
        if self.compute_tail_at_zero:
            return 2 * self.compute_tail_at_zero()

        @cache
        def compute_distance_from_zero(z: float) -> float:
            low, high = self.compute_bounds(tail if z == requested_z else compute_normal_tail(z))
            return max(low, -high)

        requested_z = compute_normal_critical_value(tail)
        min_tail = self.get_min_p_value(tail) / 2
        min_z, max_z = (
            (requested_z, compute_normal_critical_value(min_tail))
            if compute_distance_from_zero(requested_z) > 0
            else (0, requested_z)
        )
        if not compute_distance_from_zero(min_z) > 0:
            return 1
        if compute_distance_from_zero(max_z) > 0:
            return 2 * min_tail
        return 2 * compute_normal_tail(find_root(compute_distance_from_zero, min_z, max_z, _Z_TOLERANCE))


def make_missing_interval(reason: str) -> Interval:
    """Return an interval with no method and NaN bounds."""
    return Interval(None, lambda _: (math.nan, math.nan), reason)


def make_unbounded_interval(method: str, reason: str) -> Interval:
    """Return the interval from −inf to inf."""
    return Interval(method, lambda _: (-math.inf, math.inf), unbounded_reason=reason)


def _compute_quantile(sorted_values: Array, probability: float, undefined_count: int, sign: int) -> float:
    """Return a quantile of `sign` times the replicates. Undefined ones could be anything, so they rank lowest."""
    position, last = probability * (len(sorted_values) + undefined_count - 1) - undefined_count, len(sorted_values) - 1
    if position < 0:
        return -math.inf
    index = min(int(position), last)
    low, high = sign * float(sorted_values[index]), sign * float(sorted_values[min(index + 1, last)])
    return low if math.isinf(low) or position == index else low + (position - index) * (high - low)


def compute_tail_quantiles(
    sorted_values: Array, lower_tail: float, upper_tail: float, undefined_count: int
) -> IntervalBounds:
    """Return the values with `lower_tail` of the replicates below them and `upper_tail` above them.

    The `undefined_count` replicates that `sorted_values` lacks count as lying beyond both bounds.
    """
    return _compute_quantile(sorted_values, lower_tail, undefined_count, 1), -_compute_quantile(
        sorted_values[::-1], upper_tail, undefined_count, -1
    )
