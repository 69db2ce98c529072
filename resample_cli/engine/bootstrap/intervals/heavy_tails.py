"""The interval of one arm's mean or ratio, where the arm has too few units to show the tail of its population.

Revenue that is mostly zero is the typical case. The mean is the buyers' proportion p times their mean amount, so its
relative variance is (1 − p + cv²) / buyers, and its standard error grows with it: the log scale suits it. An arm that
lacks the rare large amounts understates their coefficient of variation, cv. So cv is pooled over the arms, which
still holds if the treatment multiplies the amounts or changes p.

In general the "buyers" are the units above the arm's median, and those below it form a second, mirrored tail.
"""

import math
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.bootstrap.distributions import TermDistribution
from resample_cli.engine.bootstrap.intervals import auto
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds
from resample_cli.engine.numerics.distributions import compute_t_critical_value
from resample_cli.engine.sampling.design import compute_unit_sums
from resample_cli.engine.statistics.base import Statistic
from resample_cli.engine.statistics.moments import RatioEstimator

_MAX_EXPONENT = 700  # math.exp overflows beyond it


class _Tail(NamedTuple):
    """The units on one side of an arm's median. A unit's excess is its distance from the median."""

    unit_count: float = 0
    contribution: float = 0  # to the arm's mean, in absolute value
    variance: float = 0  # the sum of the units' squared contributions
    mean_excess: float = 0
    effective_count: float = 0  # Kish's
    cv_squared: float = 0  # of the excesses


def needs_log_intervals(arms: tuple[TermDistribution, TermDistribution]) -> bool:
    """Return whether `compute_log_intervals` applies. A proportion has exact intervals instead."""
    return not arms[0].parent.binary_values and has_heavy_tail(arms)


def has_heavy_tail(arms: tuple[TermDistribution, TermDistribution]) -> bool:
    """Return whether one arm has zero variance, or the smaller arm is too small for the kurtosis of either."""
    if not all(_is_mean_or_rate(arm.statistic) for arm in arms):
        return False
    varying = [arm for arm in arms if arm.get_influence().se > 0]
    if len(varying) < 2:
        return bool(varying) and all(math.isfinite(arm.get_influence().se) for arm in arms)
    excess_kurtosis = max(
        (2 * arm.sample.design.sample_size / arm.get_influence().kurtosis_degrees_of_freedom - 2)
        * arm.sample.units_per_draw
        for arm in arms
    )
    unit_count = min(arm.sample.true_effective_units for arm in arms)
    return auto.may_miss_tail(unit_count, 3 + excess_kurtosis)


def _is_mean_or_rate(statistic: Statistic) -> bool:
    denominator = statistic.denominator
    return bool(statistic.mean_column or (denominator and denominator.values.min() >= 0))


def compute_log_intervals(arms: tuple[TermDistribution, TermDistribution]) -> list[Interval]:
    """Return each arm's interval, for MOVER to combine."""
    tails, sizes = [_measure_tails(arm) for arm in arms], [arm.sample.true_effective_units for arm in arms]
    return [
        _compute_interval(arm, tails[index], tails[1 - index], sizes[index] / sum(sizes))
        for index, arm in enumerate(arms)
    ]


def _measure_tails(arm: TermDistribution) -> list[_Tail]:
    """Return the lower and the upper tail."""
    statistic, design = arm.statistic, arm.sample.design
    assert isinstance(statistic, RatioEstimator)
    centers, is_ratio, multiplicities = statistic.centers, bool(statistic.denominator), design.multiplicities

    def sum_tails(sums: Array) -> Array:
        """Reduce the statistic's (sum_count, units) sums to (3, 6): six sums of the lower, upper and all units."""
        exposures, excesses = sums[0], sums[1]
        if is_ratio:
            exposures = sums[1] + centers[0] * sums[0]
            excesses = sums[2] - centers[1] / centers[0] * sums[1] if centers[0] else sums[2] + centers[1] * sums[0]
        masks, excesses = np.array([excesses < 0, excesses > 0, np.ones(len(excesses))]), np.abs(excesses)
        powers = np.array([masks[2], excesses, excesses**2, excesses * exposures, exposures, exposures**2])
        totals: Array = apply_frequencies(masks, multiplicities) @ powers.T
        return totals

    if statistic.buckets and not arm.sample.sampling.clusters:  # a bucket's sum would hide its rows' tail
        compute_summands = statistic.get_summand_function()
        totals = statistic.buckets.backend.map_reduce(
            lambda data, rows: sum_tails(compute_summands(data, rows)), statistic.column_set
        )
    else:
        totals = sum_tails(
            compute_unit_sums(design, slice(0, design.unit_count), statistic.compute_summands, statistic.sum_count)
        )
    return [_summarize_tail(sums, totals[2, 4]) for sums in totals[:2]]


def _summarize_tail(sums: Array, total_exposure: float) -> _Tail:
    count, excess, excess_squares, products, exposure, exposure_squares = sums
    if not exposure > 0:
        return _Tail()
    mean = excess / exposure
    cv_squared = max((excess_squares - 2 * mean * products) / (mean**2 * exposure_squares) + 1, 0)
    return _Tail(
        count,
        excess / total_exposure,
        excess_squares / total_exposure**2,
        mean,
        exposure**2 / exposure_squares,
        cv_squared * count / max(count - 1, 1),
    )


def _estimate_missing_variance(tail: _Tail, other: _Tail) -> float:
    """Return what the variance of the arm's mean would gain if `tail` had the pooled cv."""
    if not tail.unit_count or other.unit_count < 2:
        return 0
    other_weight = (other.unit_count - 1) / (tail.unit_count + other.unit_count - 2)
    return other_weight * max(other.cv_squared - tail.cv_squared, 0) * tail.contribution**2 / tail.effective_count


def _compute_interval(
    arm: TermDistribution, tails: list[_Tail], other_tails: list[_Tail], size_fraction: float
) -> Interval:
    """Return one arm's interval. `size_fraction` is the arm's proportion of both arms' units."""
    se, degrees_of_freedom = auto.estimate_jackknife_error(arm)
    missing = list(map(_estimate_missing_variance, tails, other_tails))
    # The derivative of log(se) by the mean: 1/mean for revenue, and 0 for symmetric tails. One arm's imbalance is
    # mostly noise if it is small, so it is averaged with the other's.
    imbalances = [
        (upper.variance - lower.variance) / (upper.variance + lower.variance)
        for lower, upper in (tails, other_tails)
        if upper.variance + lower.variance
    ]
    mean_distance = sum(tail.contribution for tail in tails)
    log_slope = sum(imbalances) / len(imbalances) / mean_distance if mean_distance else 0
    assert isinstance(arm.statistic, RatioEstimator)
    values = arm.statistic.columns[-1].values
    minimum, maximum = 0 if values.min() >= 0 else -math.inf, 0 if values.max() <= 0 > values.min() else math.inf

    def compute_margin(side: int, alpha: float) -> float:
        side_se, slope = math.sqrt(se**2 + missing[side]), log_slope if side else -log_slope
        margin = side_se * compute_t_critical_value(alpha, degrees_of_freedom)
        if slope > 0:
            margin = math.expm1(min(slope * margin, _MAX_EXPONENT)) / slope
        elif slope < 0 < margin:
            # The log scale overstates the skew where the other arm's cancels it, or one unit makes up the mean.
            margin = _shrink_margin(margin, -slope, min(max(size_fraction, (slope * side_se) ** 2), 1))
        if tails[side].unit_count:
            return margin
        # The exact bound on a proportion with no events, times the other arm's mean excess.
        return math.hypot(margin, (1 - alpha ** (1 / arm.sample.true_effective_units)) * other_tails[side].mean_excess)

    def compute_bounds(alpha: float) -> IntervalBounds:
        low, high = arm.estimate - compute_margin(0, alpha), arm.estimate + compute_margin(1, alpha)
        return max(low, minimum), min(high, maximum)

    return Interval("log-mover", compute_bounds)


def _shrink_margin(margin: float, slope: float, power: float) -> float:
    """Return the margin on the side where se falls, on the Box-Cox scale of `power`: log near 0, linear at 1."""
    remainder = max(1 - power * slope * margin, 0)
    return max((1 - math.pow(remainder, 1 / power)) / slope, power * margin)
