"""Choose the interval of a contrast between two independently resampled arms."""

import math
from collections.abc import Callable

import numpy as np

from resample_cli.engine.bootstrap.distributions import ContrastDistribution
from resample_cli.engine.bootstrap.intervals import auto, heavy_tails, mover, outliers, pivotal
from resample_cli.engine.bootstrap.intervals.base import (
    Interval,
    IntervalBounds,
    make_missing_interval,
    make_unbounded_interval,
)
from resample_cli.engine.bootstrap.summaries import combine_errors
from resample_cli.engine.numerics.distributions import compute_t_critical_value

_NEAR_ZERO_REASON = "the baseline's value may be zero, so a relative change could be of any size"


def choose_contrast_interval(contrast: ContrastDistribution, tail: float) -> Interval:
    """Return the interval by the first method that applies. docs/bootstrap.md has the table of methods."""
    if contrast.failure_reason:
        return make_missing_interval(contrast.failure_reason)
    arms = contrast.arms
    baseline, arm = arm_intervals = [auto.choose_interval(term, tail) for term in arms]
    for interval in arm_intervals:
        if interval.method is None:
            return interval
    has_heavy_tail = not contrast.uses_blocks and heavy_tails.needs_log_intervals(arms)
    if has_heavy_tail:
        baseline, arm = heavy_tails.compute_log_intervals(arms)
    low, high = baseline.compute_bounds(tail)
    statistic = contrast.arm.statistic
    if contrast.is_relative and low <= 0 <= high:
        return make_unbounded_interval("fieller", _NEAR_ZERO_REASON)
    if has_heavy_tail:
        return _combine_intervals(contrast, baseline, arm, tail)._replace(
            method=arm.method, unbounded_reason=_NEAR_ZERO_REASON
        )
    if not auto.has_specialized_method(contrast.arm):
        return auto.compute_expanded_interval(contrast, tail)
    if (
        statistic.supports_t_contrast
        and not contrast.arm.parent.binary_values
        and "fieller" not in (baseline.method, arm.method)
    ):
        if bootstrap_t := compute_studentized_contrast(contrast, tail):
            return outliers.drop_unsupported_bounds(bootstrap_t, contrast, tail)
        return _compute_t_interval(contrast)
    return _combine_intervals(contrast, baseline, arm, tail)


def compute_studentized_contrast(contrast: ContrastDistribution, tail: float) -> Interval | None:
    """Return the symmetric bootstrap-t interval, or None unless both arms' replicates have standard errors."""
    offsets, variances, ses = np.zeros(len(contrast.replicates)), np.zeros(len(contrast.replicates)), []
    for term, derivative in zip(contrast.arms, contrast.gradient, strict=True):
        if (replicate_errors := term.parent.replicate_errors) is None:
            return None
        ses.append(term.get_estimate_error())
        offsets += derivative * (term.replicates - term.estimate)
        variances += np.square(derivative * replicate_errors[term.index])
    if not sum(ses) > 0:
        return None
    compute_critical_value = pivotal.make_symmetric_critical_value(offsets, np.sqrt(variances))
    return pivotal.make_studentized_interval(
        _make_symmetric_bounds(contrast, ses, compute_critical_value), len(offsets), tail
    )


def _compute_t_interval(contrast: ContrastDistribution) -> Interval:
    errors = [auto.estimate_jackknife_error(item) for item in contrast.arms]
    error = combine_errors(errors, contrast.gradient)
    if not error.se and any(map(auto.has_few_units, contrast.arms)):
        return make_missing_interval("neither arm varies, which in so few rows may be chance")
    if not contrast.is_relative:
        return pivotal.compute_t_interval("jackknife", contrast.estimate, error)
    compute_bounds = _make_symmetric_bounds(
        contrast, [item.se for item in errors], lambda tail: compute_t_critical_value(tail, error.degrees_of_freedom)
    )
    return Interval("jackknife", compute_bounds, unbounded_reason=_NEAR_ZERO_REASON)


def _make_symmetric_bounds(
    contrast: ContrastDistribution, ses: list[float], compute_critical_value: Callable[[float], float]
) -> Callable[[float], IntervalBounds]:
    """Return the contrast's bounds as a function of the tail, from symmetric intervals of the arms."""

    def compute_bounds(tail: float) -> IntervalBounds:
        if math.isinf(t := compute_critical_value(tail)):
            return -math.inf, math.inf
        baseline, arm = (
            (term.estimate - t * se, term.estimate + t * se) for term, se in zip(contrast.arms, ses, strict=True)
        )
        return _combine_bounds(contrast, baseline, arm)

    return compute_bounds


def _combine_intervals(contrast: ContrastDistribution, baseline: Interval, arm: Interval, tail: float) -> Interval:
    """Return the MOVER interval from the arms' intervals."""
    unbounded_interval = arm if np.isfinite(baseline.compute_bounds(tail)).all() else baseline
    return Interval(
        "mover",
        lambda tail: _combine_bounds(contrast, baseline.compute_bounds(tail), arm.compute_bounds(tail)),
        None,
        unbounded_interval.unbounded_reason,
        max(baseline.min_tail, arm.min_tail),
        min(baseline.tail_replicate_count, arm.tail_replicate_count),
    )


def _combine_bounds(
    contrast: ContrastDistribution, baseline_bounds: IntervalBounds, arm_bounds: IntervalBounds
) -> IntervalBounds:
    baseline = mover.BoundedEstimate(contrast.baseline.estimate, *baseline_bounds)
    arm = mover.BoundedEstimate(contrast.arm.estimate, *arm_bounds)
    if not contrast.is_relative:
        return mover.combine_difference(arm, baseline)
    low, high = mover.combine_quotient(arm, baseline)
    return low - 1, high - 1
