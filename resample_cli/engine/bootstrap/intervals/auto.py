"""Choose the interval with the best coverage for one sample's statistic and design."""

import math
from collections.abc import Sequence

import numpy as np

from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, ScalarDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals import binomial, mover, outliers, pivotal, profile_likelihood
from resample_cli.engine.bootstrap.intervals.base import (
    Interval,
    IntervalBounds,
    make_missing_interval,
    make_unbounded_interval,
)
from resample_cli.engine.bootstrap.intervals.classic import ClassicIntervals
from resample_cli.engine.bootstrap.leverage import LARGE_DEGREES_OF_FREEDOM
from resample_cli.engine.bootstrap.summaries import StandardError
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_t_critical_value
from resample_cli.engine.statistics.base import LINEAR
from resample_cli.engine.statistics.moments import Mean, MomentStatistic
from resample_cli.engine.statistics.quantiles import OrderStatistic
from resample_cli.engine.statistics.regression import Regression
from resample_cli.errors import quote

_MIN_DEGREES_OF_FREEDOM = 7  # with fewer, the tails of the resampling distribution are unreliable
_MIN_MEAN_STRATUM_SIZE = 3  # half of the resamples of two units have zero variance, which makes t* too wide
# For speed alone: studentizing more summands takes up to twice as long, and changes nothing if the se is known to 2%.
_MAX_STUDENTIZED_SUMMANDS = 400_000
_TAIL_NOISE = 0.1  # excess kurtosis over units is the squared relative error that the tail adds to a variance
_HEAVY_KURTOSIS = 9  # the exponential distribution's; normal residuals don't reach it by chance
RARELY_DEFINED_REASON = "it is undefined on nearly every replicate"


def needs_replicate_errors(distribution: BootstrapDistribution) -> bool:
    """Return whether each replicate needs its standard error, for a studentized interval."""
    if not isinstance(distribution.statistic, MomentStatistic) or distribution.binary_values:
        return False
    term = TermDistribution(distribution, 0)
    if has_few_units(term):
        return False
    is_costly = distribution.sample.design.sample_size * distribution.statistic.sum_count >= _MAX_STUDENTIZED_SUMMANDS
    return not (is_costly and term.get_influence().kurtosis_degrees_of_freedom >= LARGE_DEGREES_OF_FREEDOM)


def has_few_units(term: TermDistribution) -> bool:
    """Return whether the sample, or its typical stratum, is too small for the replicates' tails to be useful."""
    design = term.sample.design
    has_tiny_strata = design.is_stratified and design.sample_size < _MIN_MEAN_STRATUM_SIZE * (
        len(design.stratum_bounds) - 1
    )
    return term.get_degrees_of_freedom() < _MIN_DEGREES_OF_FREEDOM or (
        has_tiny_strata and isinstance(term.statistic, MomentStatistic)
    )


def has_specialized_method(term: TermDistribution) -> bool:
    """Return whether a method specific to the statistic applies. If not, the interval is an expanded one."""
    if term.parent.strata:
        return has_specialized_method(TermDistribution(term.parent.strata[0], term.index))
    if term.parent.binary_values or isinstance(term.statistic, OrderStatistic):
        return True
    return isinstance(term.statistic, MomentStatistic | Regression) and not term.uses_blocks


def choose_interval(term: TermDistribution, tail: float) -> Interval:
    """Return the interval by the first method that applies. docs/bootstrap.md has the table of methods."""
    statistic, distribution = term.statistic, term.parent
    is_glm = statistic.ratio_name is not None
    if is_glm and not math.isfinite(term.estimate):
        return profile_likelihood.compute_separated_interval(term)
    if term.failure_reason:
        return make_missing_interval(term.failure_reason)
    if distribution.strata and has_specialized_method(term):
        strata = [TermDistribution(stratum, term.index) for stratum in distribution.strata]
        return _combine_strata(strata, distribution.stratum_weights, tail)
    if distribution.binary_values:
        return (
            binomial.compute_paired_binary_interval(term)
            if distribution.arms
            else binomial.compute_binary_mean_interval(distribution)
        )
    if isinstance(statistic, OrderStatistic):
        return binomial.compute_quantile_interval(statistic, term.sample)
    if reason := explain_unsupported(term):
        return make_missing_interval(reason)
    if reason := _explain_unbounded(term, tail):
        return make_unbounded_interval("fieller" if statistic.denominator else "exact", reason)
    if distribution.arms and term.summary.se == 0:
        return make_missing_interval(
            "every replicate of the pairs gives the same value, so its variance is not estimable"
        )
    if is_glm and not term.uses_blocks:
        return profile_likelihood.compute_profile_interval(term, tail)
    if isinstance(statistic, Regression) and not term.uses_blocks:
        return _compute_least_squares_interval(term, statistic.kurtosis)
    if has_few_units(term) and has_specialized_method(term):
        return pivotal.compute_t_interval("jackknife", term.estimate, estimate_jackknife_error(term), statistic.scale)
    if interval := compute_studentized_interval(term, tail):
        return outliers.drop_unsupported_bounds(interval, term, tail)
    return compute_expanded_interval(term, tail)


def _compute_least_squares_interval(term: TermDistribution, kurtosis: float) -> Interval:
    """Return a coefficient's t interval. If the residuals have a heavy tail, that side uses the log scale.

    A sample that lacks the rare large values underestimates both the coefficient and its standard error.
    """
    error, jackknife = estimate_jackknife_error(term), term.parent.regression_jackknife[term.index]
    interval = pivotal.compute_t_interval("jackknife", term.estimate, error)
    # The variance that the textbook floor adds has no known skew.
    skewness = abs(jackknife.skewness) * (jackknife.se / error.se) ** 2 if error.se else 0
    has_heavy_tail = kurtosis > _HEAVY_KURTOSIS and may_miss_tail(error.degrees_of_freedom, kurtosis)
    if term.parent.has_binary_response or not (has_heavy_tail and skewness > 0):
        return interval

    def compute_bounds(alpha: float) -> IntervalBounds:
        low, high = interval.compute_bounds(alpha)
        # For m equal amounts among zeros, the skewness is 1/sqrt(m), which is their mean's relative standard error.
        exponent = skewness * compute_t_critical_value(
            alpha, min(error.degrees_of_freedom, jackknife.kurtosis_degrees_of_freedom)
        )
        max_margin = math.expm1(compute_normal_critical_value(alpha))  # that of a single amount
        margin = error.se * min(math.expm1(min(exponent, compute_normal_critical_value(alpha))) / skewness, max_margin)
        if jackknife.skewness > 0:
            return low, max(high, term.estimate + margin)
        return min(low, term.estimate - margin), high

    return Interval("jackknife", compute_bounds)


def _combine_strata(strata: list[TermDistribution], weights: Sequence[float], tail: float) -> Interval:
    """Return the interval of the weighted mean of independent `strata`, by MOVER."""
    intervals = [choose_interval(stratum, tail) for stratum in strata]
    if missing := next((interval for interval in intervals if interval.method is None), None):
        return missing

    def compute_bounds(alpha: float) -> IntervalBounds:
        pairs = zip(strata, intervals, strict=True)
        parts = [
            mover.BoundedEstimate(stratum.estimate, *interval.compute_bounds(alpha)) for stratum, interval in pairs
        ]
        return mover.combine_sum(parts, weights)

    widest = max(intervals, key=lambda interval: np.ptp(interval.compute_bounds(tail)))
    return widest._replace(method="mover", compute_bounds=compute_bounds, compute_tail_at_zero=None)


def explain_unsupported(term: TermDistribution) -> str | None:
    """Return the reason that the data give no estimate of the term's variance, or None."""
    if isinstance(term.statistic, Regression) and not term.uses_blocks:
        if (unit := term.parent.regression_jackknife[term.index].essential_unit) is not None:
            return f"it depends on {term.sample.describe_unit(unit)} alone, so its variance is not estimable"
    elif has_specialized_method(term) and has_few_units(term):
        se = term.get_influence().se
        if math.isnan(se) or se == 0 < term.summary.se:  # as for the variance of two rows, or the correlation of three
            return f"there are too few {term.sample.unit_name}s to estimate its variance"
    return None


def _explain_unbounded(term: TermDistribution, tail: float) -> str | None:
    """Return the reason that both bounds are infinite: a denominator near zero, or a paired arm's extreme quantile."""
    denominator, inputs = term.statistic.denominator, term.sample.inputs
    if denominator and denominator.values.min() < 0 < denominator.values.max():
        mean = Mean(denominator, weights=inputs.weights, buckets=inputs.buckets, frequencies=inputs.frequencies)
        se, degrees_of_freedom = binomial.estimate_mean_error(mean, term.sample)
        if abs(mean.estimate[0]) <= se * compute_t_critical_value(tail, degrees_of_freedom):
            return f"it divides by a mean of {quote(denominator.name)} that may be zero"
    for arm in term.parent.arms:
        if isinstance(arm.statistic, OrderStatistic):
            interval = binomial.compute_quantile_interval(arm.statistic, arm.sample)
            if not np.isfinite(interval.compute_bounds(tail)).all():
                return interval.unbounded_reason
    return None


def may_miss_tail(unit_count: float, kurtosis: float) -> bool:
    """Return whether `unit_count` units may lack the rare large values that this `kurtosis` implies."""
    return kurtosis - 3 > _TAIL_NOISE * unit_count


def estimate_jackknife_error(term: TermDistribution) -> StandardError:
    """Return the jackknife standard error, corrected for leverage and bounded below where it may be too small."""
    if isinstance(term.statistic, Regression):
        se, degrees_of_freedom, *_ = term.parent.regression_jackknife[term.index]
        if may_miss_tail(degrees_of_freedom, term.statistic.kurtosis):
            se = float(np.fmax(se, term.formula_se))
        return StandardError(se, degrees_of_freedom)
    se = term.get_influence().se * term.sample.jackknife_scale
    return StandardError(se, term.get_degrees_of_freedom()).apply_floor(term.parent.pooled_error)


def compute_studentized_interval(term: TermDistribution, tail: float) -> Interval | None:
    """Return the bootstrap-t interval, or None without standard errors of the replicates and of the estimate."""
    distribution = term.parent
    if distribution.replicate_errors is None or not (se := term.get_estimate_error()) > 0:
        return None
    if distribution.arms:  # differences have little skew, so an estimate of it is mostly noise
        compute_critical_value = pivotal.make_symmetric_critical_value(
            term.replicates - term.estimate, distribution.replicate_errors[term.index]
        )

        def compute_bounds(tail: float) -> IntervalBounds:
            return term.estimate - se * compute_critical_value(tail), term.estimate + se * compute_critical_value(tail)

        return pivotal.make_studentized_interval(compute_bounds, len(term.replicates), tail)
    return pivotal.compute_bootstrap_t_interval(
        term.estimate, se, term.replicates, distribution.replicate_errors[term.index], term.statistic.scale, tail
    )


def _expand_bca(distribution: ScalarDistribution, tail: float, error: StandardError) -> Interval:
    """Return the BCa interval with undefined replicates counted, and with its tails widened to match `error`."""
    if distribution.is_rarely_defined:
        return make_missing_interval(RARELY_DEFINED_REASON)
    intervals = ClassicIntervals(
        distribution.estimate,
        distribution.sorted_replicates,
        distribution.summary,
        distribution.summary.undefined_count,
    )
    if distribution.summary.se:
        inflation = error.se / distribution.summary.se
        intervals = intervals._replace(
            compute_critical_value=lambda tail: inflation * compute_t_critical_value(tail, error.degrees_of_freedom)
        )
    # A quantile's jackknife has too few distinct values to give an acceleration.
    is_quantile = isinstance(distribution, TermDistribution) and any(
        isinstance(arm.statistic, OrderStatistic) for arm in distribution.parent.arms
    )
    return intervals.compute_interval(
        "percentile" if distribution.uses_blocks or is_quantile else "bca", tail, distribution.compute_acceleration
    )


def compute_expanded_interval(distribution: ScalarDistribution, tail: float) -> Interval:
    """Return Hesterberg's expanded interval, or a t interval on very few units. It applies to any statistic."""
    error = distribution.estimate_error()
    if (
        error.degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM
        and len(distribution.finite_replicates) == len(distribution.replicates) > 1
    ):
        se = error.se if distribution.uses_blocks else float(np.fmax(error.se, distribution.get_influence().sd))
        scale = distribution.statistic.scale if isinstance(distribution, TermDistribution) else LINEAR
        return pivotal.compute_t_interval("t", distribution.estimate, error._replace(se=se), scale)
    interval = _drop_extreme_bounds(distribution, _expand_bca(distribution, tail, error))
    return interval._replace(method=interval.method and f"expanded-{interval.method}")


def _drop_extreme_bounds(distribution: ScalarDistribution, interval: Interval) -> Interval:
    """Make a bound infinite if no replicate lies beyond the estimate on that side, as for a maximum."""
    if interval.method is None or not distribution.summary.se:
        return interval
    is_minimum, is_maximum = (
        distribution.sorted_replicates[0] >= distribution.estimate,
        distribution.sorted_replicates[-1] <= distribution.estimate,
    )
    if not (is_minimum or is_maximum):
        return interval

    def compute_bounds(tail: float) -> IntervalBounds:
        low, high = interval.compute_bounds(tail)
        return -math.inf if is_minimum else low, math.inf if is_maximum else high

    return interval._replace(
        compute_bounds=compute_bounds,
        unbounded_reason="no replicate lies beyond the estimate",
        tail_replicate_count=math.inf,
    )
