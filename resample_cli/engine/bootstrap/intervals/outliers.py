"""Detect a mean or ratio whose variance comes mostly from one unit, and the bounds that such a unit distorts."""

import math

from resample_cli.engine.bootstrap.distributions import ContrastDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds
from resample_cli.engine.statistics.base import LINEAR
from resample_cli.engine.statistics.moments import RatioEstimator

_DOMINANT_FRACTION = 0.8  # of the jackknife variance
_MIN_UNITS = 15  # among fewer normal values, one often holds that much by chance


def _list_samples(result: TermDistribution | ContrastDistribution) -> list[tuple[TermDistribution, float]]:
    """Return each independent sample's term, with the derivative of the result by it."""
    return (
        [(result, 1)] if isinstance(result, TermDistribution) else list(zip(result.arms, result.gradient, strict=True))
    )


def describe_outlier(result: TermDistribution | ContrastDistribution) -> str | None:
    """Return a note that names the unit that holds most of the variance of a mean or ratio, if there is one."""
    if result.uses_blocks:
        return None
    samples = _list_samples(result)
    if any(not isinstance(term.statistic, RatioEstimator) or term.parent.binary_values for term, _ in samples):
        return None
    total_sd = math.hypot(*(derivative * term.get_influence().sd for term, derivative in samples))
    for term, derivative in samples:
        influence = term.get_influence()
        is_dominant = abs(derivative) * influence.max_change > math.sqrt(_DOMINANT_FRACTION) * total_sd > 0
        if is_dominant and term.sample.design.sample_size >= _MIN_UNITS:
            return (
                f"most of its variance comes from {term.sample.describe_unit(influence.max_unit)}, so check that value"
            )
    return None


def drop_unsupported_bounds(
    interval: Interval, result: TermDistribution | ContrastDistribution, tail: float
) -> Interval:
    """Return a studentized `interval` in which any bound beyond every unit's pseudo-value is infinite.

    A resample that lacks an outlier has a tiny standard error, so its t, and the bound, can be arbitrarily large.
    """
    samples = _list_samples(result)
    if samples[0][0].statistic.scale is not LINEAR:
        return interval
    # A unit's pseudo-value lies (units − 1) jackknife changes from the estimate. For a mean it is the unit's value.
    limit = sum(
        abs(derivative) * term.get_influence().max_change * (term.sample.design.sample_size - 1)
        for term, derivative in samples
    )

    def compute_bounds(alpha: float) -> IntervalBounds:
        low, high = interval.compute_bounds(alpha)
        # A bound between the estimate and zero is unchanged, so that the p-value is too.
        is_low_open, is_high_open = low < min(result.estimate - limit, 0), high > max(result.estimate + limit, 0)
        return -math.inf if is_low_open else low, math.inf if is_high_open else high

    if compute_bounds(tail) == interval.compute_bounds(tail):
        return interval
    return interval._replace(
        compute_bounds=compute_bounds, unbounded_reason="the resamples put it beyond every value in the data"
    )
