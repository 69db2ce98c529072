"""The interval of a sum, difference or quotient from those of its parts (Zou and Donner's MOVER).

MOVER is the method of variance estimates recovery. Each part's variance near a bound is recovered from the distance to
that bound, so its skew and range carry over.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from resample_cli.engine.bootstrap.intervals.base import IntervalBounds


class BoundedEstimate(NamedTuple):
    """An estimate with its confidence bounds."""

    estimate: float
    low: float
    high: float

    def negate(self) -> "BoundedEstimate":
        """Return the estimate and bounds of the negated quantity."""
        return BoundedEstimate(-self.estimate, -self.high, -self.low)


def combine_difference(arm: BoundedEstimate, baseline: BoundedEstimate, correlation: float = 0) -> IntervalBounds:
    """Return the bounds of `arm` − `baseline`, whose estimates have this `correlation`."""

    def combine_margins(first: float, second: float) -> float:
        if math.isinf(first) or math.isinf(second):
            return math.inf
        return math.hypot(first - correlation * second, math.sqrt(1 - correlation**2) * second)

    change = arm.estimate - baseline.estimate
    return (
        change - combine_margins(arm.estimate - arm.low, baseline.high - baseline.estimate),
        change + combine_margins(arm.high - arm.estimate, baseline.estimate - baseline.low),
    )


def combine_quotient(
    numerator: BoundedEstimate, denominator: BoundedEstimate, correlation: float = 0
) -> IntervalBounds:
    """Return the range of r for which the interval of `numerator` − r × `denominator` includes zero.

    With symmetric bounds, this is Fieller's interval.
    """
    if denominator.estimate < 0:
        numerator, denominator = numerator.negate(), denominator.negate()
    if denominator.low <= 0:
        return -math.inf, math.inf
    return _compute_lower_quotient(numerator, denominator, correlation), -_compute_lower_quotient(
        numerator.negate(), denominator, -correlation
    )


def _compute_lower_quotient(numerator: BoundedEstimate, denominator: BoundedEstimate, correlation: float) -> float:
    if math.isinf(numerator.low):
        return -math.inf
    denominator_bound = denominator.high if numerator.low > 0 else denominator.low
    if numerator.low == 0 or math.isinf(denominator_bound):
        return 0
    # In units of the denominator's estimate, solve the quadratic (y − r)² = a² + r²b² − 2rab × correlation.
    y, a = numerator.estimate / denominator.estimate, (numerator.estimate - numerator.low) / denominator.estimate
    b = abs(denominator_bound / denominator.estimate - 1)
    square, half_linear, constant = 1 - b * b, y - correlation * a * b, (y - a) * (y + a)
    root = math.sqrt(max((a - correlation * y * b) ** 2 + (1 - correlation**2) * b * b * constant, 0))
    return constant / (half_linear + root) if half_linear > 0 or square <= 0 else (half_linear - root) / square


def combine_sum(parts: Sequence[BoundedEstimate], weights: Sequence[float]) -> IntervalBounds:
    """Return the interval of a sum of independent `parts`, with positive `weights`."""
    weighted = list(zip(weights, parts, strict=True))
    total = sum(weight * part.estimate for weight, part in weighted)
    return (
        total - math.hypot(*(weight * (part.estimate - part.low) for weight, part in weighted)),
        total + math.hypot(*(weight * (part.high - part.estimate) for weight, part in weighted)),
    )
