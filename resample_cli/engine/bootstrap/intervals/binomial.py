"""Intervals from the binomial distribution, for proportions, the means of binary columns, and quantiles.

Resampling can't go beyond the observed values, so these use no replicates. They are exact for i.i.d. rows. Other
designs use an effective sample size (Korn and Graubard).
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals import mover
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds
from resample_cli.engine.bootstrap.jackknife import summarize_jackknife
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.bootstrap.summaries import StandardError
from resample_cli.engine.numerics.distributions import (
    compute_beta_quantile,
    compute_log_beta_cdf,
    compute_normal_critical_value,
    compute_t_critical_value,
)
from resample_cli.engine.numerics.root_finding import find_root_near
from resample_cli.engine.statistics.moments import Mean, RatioEstimator
from resample_cli.engine.statistics.quantiles import OrderStatistic
from resample_cli.engine.statistics.sums import compute_moving_sums

_RANK_TOLERANCE = 1e-6


def compute_proportion_interval(events: Array, sample: Sample) -> Interval:
    """Return the Clopper-Pearson interval for the proportion of true values in the (rows,) `events`."""
    return compute_clopper_pearson_interval(_make_indicator_mean(events, sample), (0, 1), sample)


def compute_clopper_pearson_interval(
    mean: RatioEstimator, values: tuple[float, float], sample: Sample, floor: StandardError | None = None
) -> Interval:
    """Return the interval for the proportion of the higher of two `values`.

    `mean` is the mean of the binary column, and `floor` is a lower bound on its standard error.
    """
    proportion = _compute_proportion(mean, values)
    get_effective_size = _make_effective_size_function(mean, values, sample, floor)
    method = "exact" if sample.is_iid else "korn-graubard"
    return Interval(method, lambda tail: compute_beta_bounds(proportion, get_effective_size(tail), tail))


def compute_beta_bounds(proportion: float, size: float, tail: float) -> IntervalBounds:
    """Return Clopper and Pearson's bounds for a `proportion` of `size` trials, which needn't be an integer."""
    successes, failures = proportion * size, (1 - proportion) * size
    low = compute_beta_quantile(tail, successes, failures + 1) if successes else 0
    high = 1 - compute_beta_quantile(tail, failures, successes + 1) if failures else 1
    return low, high


def compute_quantile_interval(quantile: OrderStatistic, sample: Sample) -> Interval:
    """Return the order statistics that bound the true quantile, since the count of rows below it is binomial."""
    sorted_values, row_count = quantile.sorted_values, quantile.row_count
    values, estimate = quantile.column.values, quantile.estimate[0]
    get_effective_size = None
    if not sample.is_iid:
        is_below = values < estimate if estimate == sorted_values[-1] else values <= estimate
        get_effective_size = _make_effective_size_function(_make_indicator_mean(is_below, sample), (0, 1), sample)

    def compute_bound(tail: float, from_top: bool) -> float:
        size = get_effective_size(tail) if get_effective_size else row_count
        rank = _find_rank(tail, 1 - quantile.probability if from_top else quantile.probability, size)
        if rank is None:
            return math.inf if from_top else -math.inf
        position = min(max(quantile.count_within(rank / size, from_top), 1), row_count)
        return float(sorted_values[quantile.find_indices(np.array(row_count - position if from_top else position - 1))])

    method, noun = ("exact", "rows") if sample.is_iid else ("woodruff", "independent rows")
    reason = f"too few {noun} lie beyond the quantile"
    return Interval(
        method, lambda tail: (compute_bound(tail, False), compute_bound(tail, True)), unbounded_reason=reason
    )


@lru_cache(maxsize=4096)
def _find_rank(tail: float, probability: float, size: float) -> float | None:
    """Return the highest fractional rank that exceeds the true quantile with probability at most `tail`, or None."""
    if size * math.log1p(-probability) > math.log(tail):  # even the minimum exceeds it too often
        return None

    def compute_residual(rank: float) -> float:
        if not 0 < rank < size + 1:
            return math.copysign(math.inf, -rank)
        return math.log(tail) - compute_log_beta_cdf(1 - probability, size - rank + 1, rank)

    start = max(
        size * probability - compute_normal_critical_value(tail) * math.sqrt(size * probability * (1 - probability)), 1
    )
    return find_root_near(compute_residual, start, 1, _RANK_TOLERANCE) + _RANK_TOLERANCE


def estimate_mean_error(mean: RatioEstimator, sample: Sample) -> StandardError:
    """Return the standard error of `mean` under the sample's design, without resampling."""
    design = sample.design
    if design.block_length:
        weights, centered = mean.compute_summands(slice(0, design.row_count))[:2]
        deviations = (centered - weights * centered.sum() / weights.sum()) / weights.sum()
        variance = (
            float(np.square(compute_moving_sums(deviations[None], design.block_length)).sum()) / design.block_length
        )
        return StandardError(math.sqrt(variance) * sample.inflation, sample.degrees_of_freedom)
    [jackknife] = summarize_jackknife(mean, design)
    return StandardError(
        jackknife.se * sample.jackknife_scale, min(sample.degrees_of_freedom, jackknife.degrees_of_freedom)
    )


def _make_indicator_mean(events: Array, sample: Sample) -> Mean:
    return Mean(
        Column("events", events.astype(float)), weights=sample.inputs.weights, frequencies=sample.inputs.frequencies
    )


def _compute_proportion(mean: RatioEstimator, values: tuple[float, float]) -> float:
    excess = mean.centers[0] - values[0] + mean.total[1, 0] / mean.total[0, 0]
    return min(max(float(excess) / (values[1] - values[0]), 0), 1)


def _make_effective_size_function(
    mean: RatioEstimator, values: tuple[float, float], sample: Sample, floor: StandardError | None = None
) -> Callable[[float], float]:
    """Return a function from a tail probability to the number of i.i.d. rows that would give as wide an interval."""
    row_count, proportion = sample.row_count, _compute_proportion(mean, values)
    if sample.is_iid:
        return lambda _: row_count
    if proportion in (0, 1):  # the intraclass correlation is not estimable, so assume that it is 1
        return lambda _: sample.effective_units
    se, degrees_of_freedom = estimate_mean_error(mean, sample).apply_floor(floor)
    size = min(proportion * (1 - proportion) * ((values[1] - values[0]) / se) ** 2, row_count) if se else row_count
    return lambda tail: (
        size * (compute_t_critical_value(tail, row_count - 1) / compute_t_critical_value(tail, degrees_of_freedom)) ** 2
        if tail < 0.5
        else size
    )


def _get_events(distribution: BootstrapDistribution) -> Array:
    assert distribution.statistic.mean_column and distribution.binary_values
    events: Array = distribution.statistic.mean_column.values == distribution.binary_values[1]
    return events


def compute_binary_mean_interval(distribution: BootstrapDistribution) -> Interval:
    """Return the interval for the mean of a binary column: its proportion's interval, rescaled to its two values."""
    assert isinstance(distribution.statistic, RatioEstimator) and distribution.binary_values
    low_value, high_value = distribution.binary_values
    proportion_interval = compute_clopper_pearson_interval(
        distribution.statistic, distribution.binary_values, distribution.sample, distribution.pooled_error
    )

    def compute_bounds(tail: float) -> IntervalBounds:
        low, high = proportion_interval.compute_bounds(tail)
        return low_value + (high_value - low_value) * low, low_value + (high_value - low_value) * high

    return proportion_interval._replace(compute_bounds=compute_bounds)


def compute_paired_binary_interval(term: TermDistribution) -> Interval:
    """Return the MOVER interval of a paired contrast of a binary column.

    The difference is the proportion of units that gain the event minus the proportion that lose it.
    """
    assert term.parent.binary_values
    (low_value, high_value), (before, after) = term.parent.binary_values, map(_get_events, term.parent.arms)
    kinds = (after & ~before, before & ~after, before)
    gain, loss, baseline_rate = (
        float(np.average(events, weights=term.sample.inputs.total_weights)) for events in kinds
    )
    gain_interval, loss_interval = (compute_proportion_interval(events, term.sample) for events in kinds[:2])
    baseline, step = compute_binary_mean_interval(term.parent.arms[0]), high_value - low_value
    discordant_correlation = _compute_correlation(-gain * loss, gain * (1 - gain), loss * (1 - loss))
    baseline_correlation = _compute_correlation(
        -loss - (gain - loss) * baseline_rate, gain + loss - (gain - loss) ** 2, baseline_rate * (1 - baseline_rate)
    )

    def compute_bounds(tail: float) -> IntervalBounds:
        low, high = mover.combine_difference(
            mover.BoundedEstimate(gain, *gain_interval.compute_bounds(tail)),
            mover.BoundedEstimate(loss, *loss_interval.compute_bounds(tail)),
            discordant_correlation,
        )
        change = mover.BoundedEstimate(step * (gain - loss), step * low, step * high)
        if not term.statistic.denominator:
            return change.low, change.high
        low, high = mover.combine_quotient(
            change,
            mover.BoundedEstimate(low_value + step * baseline_rate, *baseline.compute_bounds(tail)),
            baseline_correlation,
        )
        return max(low, -1) if low_value >= 0 else low, high

    return Interval("mover", compute_bounds)


def _compute_correlation(covariance: float, first_variance: float, second_variance: float) -> float:
    return (
        max(min(covariance / math.sqrt(first_variance * second_variance), 1), -1)
        if first_variance > 0 and second_variance > 0
        else 0
    )
