"""One metric of one column of predictions on one sample, with each row's influence on it."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.bootstrap.intervals.binomial import estimate_mean_error
from resample_cli.engine.bootstrap.jackknife import summarize_jackknife
from resample_cli.engine.bootstrap.samples import Sample, build_sample
from resample_cli.engine.bootstrap.summaries import StandardError
from resample_cli.engine.model_selection.calibration import UNDEFINED_SLOPE_REASON
from resample_cli.engine.model_selection.class_accumulators import RowValueAccumulator
from resample_cli.engine.model_selection.cross_validation import create_accumulator
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.engine.statistics.moments import Mean, Ratio, RatioEstimator

_ROUNDING_TOLERANCE = 1e-13  # of the total influence on a rank statistic


class Trials(NamedTuple):
    """A metric as a binomial proportion. Both masks have shape (rows,)."""

    is_trial: Array
    is_success: Array


class MetricEstimate:
    """A metric on `sample`, from its (rows,) `row_values` in the sample's order.

    To first order, the error of `value` is the weighted mean of the (rows,) `influence`. For the AUC, those are
    DeLong's placement values. `value` is NaN if the metric is undefined.
    """

    def __init__(self, metric: Metric, row_values: Array, sample: Sample) -> None:
        assert sample.inputs.y
        self.metric, self.row_values, self.sample, self.y = metric, row_values, sample, sample.inputs.y
        total_weights = sample.inputs.total_weights
        self.weights = np.ones(len(row_values)) if total_weights is None else total_weights.astype(float)
        self.is_loss = metric.aggregation in ("mean", "root", "explained")
        value, self.influence = self._estimate_from_losses() if self.is_loss else self._estimate_by_accumulator()
        self.value = value if math.isfinite(value) else math.nan

    def _estimate_from_losses(self) -> tuple[float, Array]:
        losses, denominators = self.row_values, self._loss_denominators
        mean_denominator = np.average(denominators, weights=self.weights)
        mean = float(np.average(losses, weights=self.weights) / mean_denominator)
        value, influence = self.transform_loss(mean), (losses - mean * denominators) / mean_denominator
        if self.metric.aggregation == "root":
            return value, influence / (2 * value or 1)
        return value, -influence if self.metric.aggregation == "explained" else influence

    def _estimate_by_accumulator(self) -> tuple[float, Array]:
        """Score the sample as the single fold of a cross-validation."""
        row_count = len(self.row_values)
        if self.metric.aggregation == "ranks" and np.ptp(self.y.values) == 0:
            return math.nan, np.zeros(row_count)
        single_fold = Splits(row_count, np.arange(row_count), np.array([0, row_count]))
        accumulator = create_accumulator(self.metric, TrainingData(self.y, [], weights=self.weights), single_fold, 0, 0)
        assert isinstance(accumulator, RowValueAccumulator)
        accumulator.frequencies, accumulator.failure_reason = self.sample.inputs.frequencies, None  # nothing is trained
        value, _, contributions = accumulator.score_candidate(self.row_values)
        if self.metric.aggregation == "ranks" and np.abs(contributions).sum() < _ROUNDING_TOLERANCE:
            return round(value, 12), np.zeros(row_count)  # a perfect or a constant ranking
        # The accumulator has applied Bessel's correction, which the jackknife would apply again.
        correction = math.sqrt(1 - 1 / self.sample.row_count)
        return float(value), contributions / self.weights * self.weights.sum() * correction

    @cached_property
    def _loss_denominators(self) -> Array:
        if self.metric.aggregation != "explained":
            return np.ones(len(self.row_values))
        shifted = self.y.values - self.y.values[0]  # a constant response is exactly 0
        squares: Array = np.square(shifted - np.average(shifted, weights=self.weights))
        return squares

    def make_loss_statistic(self) -> RatioEstimator:
        """Return the mean loss or, for R², its ratio to the response's variance. `transform_loss` gives the metric."""
        inputs = self.sample.inputs
        if self.metric.aggregation != "explained":
            return make_mean(self.row_values, self.sample)
        columns = Column("squares", self._loss_denominators), Column("losses", self.row_values)
        return Ratio(*columns, weights=inputs.weights, frequencies=inputs.frequencies)

    def transform_loss(self, mean_loss: float) -> float:
        """Return the metric at this value of `make_loss_statistic`."""
        if self.metric.aggregation == "root":
            return math.sqrt(mean_loss)
        return 1 - mean_loss if self.metric.aggregation == "explained" else mean_loss

    @cached_property
    def error(self) -> StandardError:
        """The standard error under the sample's design. The sample must have several units."""
        return estimate_mean_error(make_mean(self.influence, self.sample), self.sample)

    @cached_property
    def ratio_terms(self) -> list[tuple[Array, Array]]:
        """The (rows,) numerators and denominators of each ratio of counts that the metric averages, if it does."""
        if self.metric.compute_ratio_terms:
            return self.metric.compute_ratio_terms(self.row_values, self.y.values, len(self.y.levels))
        return [(self.row_values, np.ones(len(self.row_values)))] if self.metric.max_value == 1 else []

    @cached_property
    def trials(self) -> Trials | None:
        """The metric as one proportion of rows, or None. For F1 it is the Jaccard index, which determines F1."""
        if len(self.ratio_terms) != 1 or self.sample.design.block_length:  # a subset of the rows has no blocks
            return None
        [(numerators, denominators)] = self.ratio_terms
        return Trials(denominators > 0, numerators > 0)

    def explain_undefined(self) -> str:
        """Return the reason that `value` is NaN."""
        if self.metric.aggregation == "slope":
            return UNDEFINED_SLOPE_REASON
        if self.metric.is_likelihood:
            return "an observed response was predicted to be impossible, so the loss is infinite"
        if self.metric.name == "precision":
            return "no row is predicted to be positive, so there is no precision"
        if self.metric.higher_is_better:
            return f"every row has the same response, so there is no {self.metric.display_name}"
        return "the errors are too large for a floating-point number"


def make_mean(values: Array, sample: Sample) -> Mean:
    """Return the weighted mean of (rows,) `values`, which are in the order of `sample`."""
    return Mean(Column("values", values), weights=sample.inputs.weights, frequencies=sample.inputs.frequencies)


def estimate_tail_aware_error(mean: RatioEstimator, sample: Sample) -> StandardError:
    """Return the standard error of `mean`, with fewer degrees of freedom where a few units dominate the variance."""
    se, degrees_of_freedom = estimate_mean_error(mean, sample)
    [jackknife] = summarize_jackknife(mean, sample.design)
    return StandardError(se, max(min(degrees_of_freedom, jackknife.kurtosis_degrees_of_freedom), 1))


def select_subsample(sample: Sample, is_selected: Array, values: Array) -> tuple[Sample, Array]:
    """Return the sample of the rows in the (rows,) mask `is_selected`, and their `values` in its order."""
    if is_selected.all():
        return sample, values
    indices = np.flatnonzero(is_selected)
    inputs = StatisticInputs([], weights=sample.inputs.weights, frequencies=sample.inputs.frequencies).take(indices)
    subsample = build_sample(inputs, get_source_rows(sample)[indices], sample.sampling, [], False)
    return subsample, values[indices][subsample.order]


def get_source_rows(sample: Sample) -> Array:
    """Return the index in the whole data of each row of `sample`, in the sample's order."""
    rows: Array = np.r_[sample.rows][sample.order]
    return rows
