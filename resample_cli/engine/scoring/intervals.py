"""The interval of a metric, and of the paired difference of two columns' metrics. docs/score.md lists the methods."""

import math
from collections.abc import Callable

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.bootstrap.intervals import mover, pivotal
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds, make_missing_interval
from resample_cli.engine.bootstrap.intervals.binomial import compute_beta_bounds, compute_proportion_interval
from resample_cli.engine.bootstrap.jackknife import summarize_jackknife
from resample_cli.engine.bootstrap.replicates import RandomStream, compute_replicates
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.model_selection.accumulators import MIN_RELIABLE_UNITS
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_t_critical_value
from resample_cli.engine.scoring.estimates import (
    MetricEstimate,
    Trials,
    estimate_tail_aware_error,
    make_mean,
    select_subsample,
)
from resample_cli.engine.statistics.base import LINEAR, LOG

_MAX_RESAMPLED_UNITS = 5_000  # with more, the t interval on the log scale follows the skew, at the cost of one pass
_HALF_WEIGHT_COUNT = 20  # rows of the rarest class; fewer often lack its hardest tenth
_FEW_ROWS_REASON = "a class has only one row, so the variance is not estimable"


def compute_metric_interval(
    estimate: MetricEstimate, replicate_count: int, stream: RandomStream, tail: float
) -> Interval:
    """Return the interval that suits the metric. Only a mean of losses draws `replicate_count` replicates."""
    if math.isnan(estimate.value):
        return make_missing_interval(estimate.explain_undefined())
    if reason := estimate.sample.explain_too_small():
        return make_missing_interval(reason)
    if estimate.trials:
        interval = _compute_binomial_interval(estimate.trials, estimate.sample)
        is_f1 = estimate.metric.name == "f1"
        return _transform_bounds(interval, lambda jaccard: 2 * jaccard / (1 + jaccard)) if is_f1 else interval
    if math.isnan(estimate.error.se):
        return make_missing_interval(_FEW_ROWS_REASON)
    if estimate.ratio_terms or estimate.metric.aggregation == "ranks":
        return _compute_bounded_interval(estimate)
    if estimate.error.se == 0:
        return make_missing_interval("every row has the same error, so the variance is not estimable")
    if estimate.is_loss:
        return _transform_bounds(
            _compute_loss_interval(estimate, replicate_count, stream, tail), estimate.transform_loss
        )
    error = estimate_tail_aware_error(make_mean(estimate.influence, estimate.sample), estimate.sample)
    return pivotal.compute_t_interval("t", estimate.value, error)


def _transform_bounds(interval: Interval, transform: Callable[[float], float]) -> Interval:
    """Return the interval of a monotone function of the estimate."""

    def compute_bounds(tail: float) -> IntervalBounds:
        low, high = sorted(map(transform, interval.compute_bounds(tail)))
        return low, high

    return Interval(interval.method, compute_bounds)


def _compute_binomial_interval(trials: Trials, sample: Sample) -> Interval:
    subsample, is_success = select_subsample(sample, *trials)
    if subsample.explain_too_small() and not subsample.is_iid:
        return Interval("korn-graubard", lambda _: (0, 1))
    return compute_proportion_interval(is_success, subsample)


def _compute_bounded_interval(estimate: MetricEstimate) -> Interval:
    """Return the binomial interval of the sample size that has the estimate's variance (Korn and Graubard, 1998).

    A sample that lacks the rare hard rows has both too good an estimate and too small a variance. So a small sample's
    variance is shrunk towards one that follows from the class sizes, where that is larger.
    """
    value, (se, degrees_of_freedom) = min(max(estimate.value, 0), 1), estimate.error
    is_positive, sample = estimate.y.values == 1, estimate.sample
    masks = [denominators > 0 for _, denominators in estimate.ratio_terms] or [is_positive, ~is_positive]
    if se > 0 and 0 < value < 1:
        counts = np.array([_count_effective_rows(sample, mask) for mask in masks])
        size = value * (1 - value) / se**2
        prior_weight = _compute_prior_weight(counts.min())
        size = min(size, 1 / ((1 - prior_weight) / size + prior_weight / _compute_reference_size(estimate, counts)))
    else:  # the correlation within clusters is not estimable, so assume that it is 1
        counts = np.array([select_subsample(sample, mask, mask)[0].effective_units for mask in masks])
        size = _compute_reference_size(estimate, counts)

    def compute_bounds(tail: float) -> IntervalBounds:
        t = compute_t_critical_value(tail, degrees_of_freedom)
        return compute_beta_bounds(value, size * (compute_normal_critical_value(tail) / t if t else 1) ** 2, tail)

    return Interval("beta", compute_bounds)


def _count_effective_rows(sample: Sample, is_selected: Array) -> float:
    """Return Kish's effective number of the selected rows."""
    weights = is_selected * (1.0 if sample.inputs.weights is None else sample.inputs.weights)
    totals = apply_frequencies(weights, sample.inputs.frequencies)
    return float(totals.sum() ** 2 / (totals @ weights))


def _compute_reference_size(estimate: MetricEstimate, counts: Array) -> float:
    """Return value × (1 − value) / variance, from the row `counts` of each ratio, or of the positives and negatives."""
    if estimate.ratio_terms:
        return float(len(counts) ** 2 / (1 / counts).sum())
    if estimate.metric.name == "average-precision":
        return float(counts[0])  # Boyd, Eng and Page (2013)
    auc = estimate.value  # Hanley and McNeil's (1982) variance, with the classes in the order that makes it larger
    factors = sorted([(1 - auc) / (2 - auc), auc / (1 + auc)])
    return float(counts.prod() / (1 + (np.sort(counts) - 1) @ factors))


def _compute_prior_weight(smallest_count: float) -> float:
    """Return the weight of what the class sizes imply, against the sample's own variance. It vanishes on many rows."""
    return 1 / (1 + (smallest_count / _HALF_WEIGHT_COUNT) ** 2)


def _compute_loss_interval(
    estimate: MetricEstimate, replicate_count: int, stream: RandomStream, tail: float
) -> Interval:
    """Return the union of the mean loss's t interval on the log scale and its bootstrap-t interval.

    Losses are very skewed, and on a sample that lacks the large ones even that is too low. With probability `tail`, a
    sample has no unit of a kind that is expected −ln(`tail`) times. So where the losses vary more than exponential ones
    do, the upper bound allows for up to that many more units like the largest.
    """
    statistic, sample = estimate.make_loss_statistic(), estimate.sample
    mean, error = float(statistic.estimate[0]), estimate_tail_aware_error(statistic, sample)
    intervals = [pivotal.compute_t_interval("t", mean, error, LOG)]
    is_resampled = sample.degrees_of_freedom >= MIN_RELIABLE_UNITS and sample.design.unit_count <= _MAX_RESAMPLED_UNITS
    if is_resampled and not sample.design.block_length:
        studentizer = statistic.make_studentizer(sample.design)
        [(replicates, errors)] = compute_replicates([statistic], [studentizer], sample.design, replicate_count, stream)
        assert errors is not None
        intervals.append(pivotal.compute_bootstrap_t_interval(mean, error.se, replicates[0], errors[0], LINEAR, tail))
    squared_variation = sample.effective_units * (error.se / mean) ** 2  # of a unit's loss; 1 for exponential ones
    [jackknife] = summarize_jackknife(statistic, sample.design)
    allowance = jackknife.max_change * min(max((squared_variation - 1) / 2, 0), 1)
    max_loss = 1 if estimate.metric.name == "brier" else math.inf

    def compute_bounds(tail: float) -> IntervalBounds:
        lows, highs = zip(*(interval.compute_bounds(tail) for interval in intervals), strict=True)
        return min(low for low in lows if low >= 0), min(max(highs) - math.log(tail) * allowance, max_loss)

    return Interval(intervals[-1].method, compute_bounds)


def compute_difference_interval(
    reference: MetricEstimate, other: MetricEstimate, reference_interval: Interval, other_interval: Interval
) -> Interval:
    """Return the interval of `other` − `reference`, which share their rows, given each one's own interval."""
    sample, metric = reference.sample, reference.metric
    if math.isnan(other.value - reference.value) or sample.explain_too_small():
        return make_missing_interval("")
    if reference.trials and other.trials and metric.name not in ("precision", "f1"):  # whose trials are not shared
        subsample, changes = select_subsample(
            sample, reference.trials.is_trial, other.trials.is_success.astype(int) - reference.trials.is_success
        )
        return _compute_mcnemar_interval(changes, subsample)
    error = estimate_tail_aware_error(make_mean(other.influence - reference.influence, sample), sample)

    def combine_bounds(tail: float, correlation: float = 0) -> IntervalBounds:
        return mover.combine_difference(
            mover.BoundedEstimate(other.value, *other_interval.compute_bounds(tail)),
            mover.BoundedEstimate(reference.value, *reference_interval.compute_bounds(tail)),
            correlation,
        )

    if not error.se > 0:  # as for two perfect columns, which may yet differ on other rows
        has_intervals = reference_interval.method and other_interval.method
        return Interval("mover", combine_bounds) if has_intervals else make_missing_interval("")
    if metric.aggregation != "ranks":
        return pivotal.compute_t_interval("t", other.value - reference.value, error)
    smaller_class_size = min(_count_effective_rows(sample, reference.y.values == level) for level in range(2))
    if metric.name == "auc" and sample.is_iid:  # placement values are bounded, so DeLong's test has no heavy tail
        error = error._replace(degrees_of_freedom=max(2 * (smaller_class_size - 1), 1))
    interval = pivotal.compute_t_interval("t", other.value - reference.value, error)
    first_se, second_se = reference.error.se, other.error.se
    correlation = (first_se**2 + second_se**2 - error.se**2) / (2 * first_se * second_se or math.inf)
    weight = _compute_prior_weight(smaller_class_size)

    def compute_bounds(tail: float) -> IntervalBounds:
        # A sample without the hard rows understates a difference. Widening away from zero leaves the test as it is.
        (low, high), (wide_low, wide_high) = (
            interval.compute_bounds(tail),
            combine_bounds(tail, np.clip(correlation, -1, 1)),
        )
        low -= weight * max(low - wide_low, 0) if low < 0 else 0
        high += weight * max(wide_high - high, 0) if high > 0 else 0
        return max(low, -1), min(high, 1)

    return interval._replace(compute_bounds=compute_bounds)


def _compute_mcnemar_interval(changes: Array, sample: Sample) -> Interval:
    """Return the interval of the mean of (rows,) `changes` of −1, 0 or 1, whose p-value is McNemar's exact one.

    The mean is the proportion of discordant rows times the mean change among them. MOVER's interval of that product
    excludes zero exactly when the second factor's does.
    """
    is_discordant = changes != 0
    discordance = _compute_binomial_interval(Trials(np.ones(len(changes), bool), is_discordant), sample)
    if not is_discordant.any():
        return Interval("mcnemar", lambda tail: (-(high := discordance.compute_bounds(tail)[1]), high))
    gains = _compute_binomial_interval(Trials(is_discordant, changes > 0), sample)
    mean, rate = (float(np.average(values, weights=sample.inputs.total_weights)) for values in (changes, is_discordant))

    def compute_bounds(tail: float) -> IntervalBounds:
        (low_gain, high_gain), (low_rate, high_rate) = gains.compute_bounds(tail), discordance.compute_bounds(tail)
        return mover.combine_quotient(
            mover.BoundedEstimate(mean / rate, 2 * low_gain - 1, 2 * high_gain - 1),
            mover.BoundedEstimate(1 / rate, 1 / high_rate, 1 / low_rate if low_rate > 1e-100 else math.inf),
        )

    return Interval("mcnemar", compute_bounds)
