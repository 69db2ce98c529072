"""Intervals of the form estimate − t × standard error, with t from Student's distribution or from the replicates."""

import math
from collections.abc import Callable

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds, compute_tail_quantiles
from resample_cli.engine.bootstrap.summaries import StandardError, sort_defined
from resample_cli.engine.numerics.distributions import compute_t_critical_value, compute_t_tail
from resample_cli.engine.statistics.base import LINEAR, Scale

_ZERO_VARIANCE_REASON = "too few rows differ from the rest"


def compute_t_interval(method: str, estimate: float, error: StandardError, scale: Scale = LINEAR) -> Interval:
    """Return Student's t interval, computed on `scale` and named `method`."""
    center, se = _transform_to_scale(estimate, error.se, scale)

    def compute_bounds(tail: float) -> IntervalBounds:
        margin = se * compute_t_critical_value(tail, error.degrees_of_freedom)
        return float(scale.inverse(center - margin)), float(scale.inverse(center + margin))

    def compute_tail_at_zero() -> float:
        distance = abs(center - scale.forward(0))
        return compute_t_tail(distance / se, error.degrees_of_freedom) if se else 0.5 * (distance == 0)

    return Interval(method, compute_bounds, compute_tail_at_zero=compute_tail_at_zero)


def _transform_to_scale(estimate: float, se: float, scale: Scale) -> tuple[float, float]:
    """Transform an estimate to `scale`, and its standard error by the delta method."""
    center = float(scale.forward(estimate))
    return center, float(se * scale.derivative(estimate)) if math.isfinite(center) else 0


def compute_bootstrap_t_interval(
    estimate: float, se: float, replicates: Array, errors: Array, scale: Scale, tail: float
) -> Interval:
    """Return the equal-tailed bootstrap-t interval on `scale`, which follows the skew of one sample.

    `replicates` and their standard `errors` have the shape (replicates,).
    """
    center, se = _transform_to_scale(estimate, se, scale)
    offsets = scale.forward(replicates) - center
    if scale is not LINEAR:  # at the boundary of a scale, such as a variance of zero, t is infinite
        errors = np.where(np.isinf(offsets), 0, errors * scale.derivative(replicates))
    sorted_values, undefined_count = _sort_t_values(offsets, errors)

    def compute_bounds(tail: float) -> IntervalBounds:
        low_t, high_t = compute_tail_quantiles(sorted_values, tail, tail, undefined_count)
        return float(scale.inverse(center - high_t * se)), float(scale.inverse(center - low_t * se))

    return make_studentized_interval(compute_bounds, len(replicates), tail)


def make_symmetric_critical_value(offsets: Array, errors: Array) -> Callable[[float], float]:
    """Return a function from a tail probability to the critical value of |t| = |`offsets`| / `errors`.

    Between two samples the skew mostly cancels, and its estimate is mostly noise.
    """
    sorted_values, undefined_count = _sort_t_values(np.abs(offsets), errors)

    def compute_critical_value(tail: float) -> float:
        # With b of B replicates beyond the data's t, p is then (b + 1)/(B + 1), which holds its level in the far tail.
        fraction_above = (2 * tail * (len(offsets) + 1) - 1) / (len(offsets) - 1)
        return max(compute_tail_quantiles(sorted_values, 0, min(max(fraction_above, 0), 1), undefined_count)[1], 0)

    return compute_critical_value


def make_studentized_interval(
    compute_bounds: Callable[[float], IntervalBounds], replicate_count: int, tail: float
) -> Interval:
    """Return the interval whose bounds come from the t values of `replicate_count` replicates."""
    return Interval(
        "studentized", compute_bounds, None, _ZERO_VARIANCE_REASON, 1 / (replicate_count + 1), replicate_count * tail
    )


def _sort_t_values(offsets: Array, errors: Array) -> tuple[Array, int]:
    """Return the sorted defined t values, infinite where an error is zero, and the count of undefined ones."""
    ratios = offsets / errors
    ratios[offsets == 0] = 0
    sorted_values = sort_defined(ratios)
    return sorted_values, len(ratios) - len(sorted_values)
