"""Score each column of predictions by each metric in each group, and compare it with the first column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.bootstrap.groups import BootstrapSettings
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds
from resample_cli.engine.bootstrap.samples import Sample, SamplingSpec, build_sample
from resample_cli.engine.diagnostics import Influence
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.models.base import Predictions
from resample_cli.engine.sampling.arms import group_rows_by_level
from resample_cli.engine.scoring.estimates import MetricEstimate, get_source_rows
from resample_cli.engine.scoring.intervals import compute_difference_interval, compute_metric_interval
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.progress import track_progress

_MAX_CHECKED_SERIES = 20  # of influence values, for the checks of dependent rows


class ScoreResult(NamedTuple):
    """One metric of one column in one group. NaN marks a value that is not estimable."""

    term: str
    metric: Metric
    group: str | None
    row_count: int
    estimate: float
    se: float
    bounds: IntervalBounds
    method: str | None
    note: str | None
    baseline: float  # for the accuracy and the error rate: that of always predicting the most frequent class
    # These compare it with the first column.
    diff: float = math.nan
    diff_bounds: IntervalBounds = (math.nan, math.nan)
    p_value: float = math.nan


class ScoreAnalysis:
    """The estimates of all metrics. `inputs` has the response and weights, and `predictions` has one fold each."""

    def __init__(
        self,
        predictions: Mapping[str, Predictions],
        metrics: Sequence[Metric],
        inputs: StatisticInputs,
        sampling: SamplingSpec,
        by: Column | None,
    ) -> None:
        assert inputs.y
        y, self.terms = inputs.y.values, list(predictions)
        row_values = {
            metric: [metric.compute_row_values(column, y[None])[0, 0] for column in predictions.values()]
            for metric in metrics
        }
        rows_by_level: Sequence[tuple[str | None, Rows]] = (
            list(group_rows_by_level(by).items()) if by else [(None, slice(0, len(y)))]
        )
        # By group and metric: the estimate of each column.
        self.estimates: dict[tuple[str | None, Metric], list[MetricEstimate]] = {}
        for level, rows in rows_by_level:
            sample = build_sample(inputs.take(rows), rows, sampling, [], False)
            order = get_source_rows(sample)
            for metric, columns in row_values.items():
                self.estimates[level, metric] = [MetricEstimate(metric, values[order], sample) for values in columns]

    def compute_influence(self, row_count: int) -> Influence:
        """Return the influence of the first `row_count` rows on the estimates and their differences."""
        series: dict[tuple[Metric, int, bool], Array] = {}
        for (_, metric), estimates in self.estimates.items():
            rows = get_source_rows(estimates[0].sample)
            is_included = rows < row_count
            first, *others = (estimate.influence[is_included] for estimate in estimates)
            parts = {(metric, 0, False): first}
            for index, values in enumerate(others, start=1):
                parts |= {(metric, index, False): values, (metric, index, True): values - first}
            for key, values in parts.items():
                series.setdefault(key, np.zeros(row_count))[rows[is_included]] = values
        residuals = np.nan_to_num(np.array(list(series.values())[:_MAX_CHECKED_SERIES]), posinf=0, neginf=0)
        norms = np.linalg.norm(residuals, axis=1, keepdims=True)
        return Influence(residuals / np.where(norms > 0, norms, 1), np.ones((1, row_count)))

    def compute_results(self, settings: BootstrapSettings) -> Iterator[ScoreResult]:
        """Yield the results, ordered by group, then metric, then column."""
        tail = (1 - settings.level) / 2
        for (level, _), estimates in track_progress(self.estimates.items(), len(self.estimates)):
            intervals = [
                compute_metric_interval(estimate, settings.replicate_count, settings.stream, tail)
                for estimate in estimates
            ]
            for term, estimate, interval in zip(self.terms, estimates, intervals, strict=True):
                result = _make_result(term, level, estimate, interval, tail)
                if estimate is not estimates[0]:
                    difference = compute_difference_interval(estimates[0], estimate, intervals[0], interval)
                    result = result._replace(
                        diff=estimate.value - estimates[0].value,
                        diff_bounds=difference.compute_bounds(tail),
                        p_value=min(difference.compute_p_value(tail), 1.0),
                    )
                yield result


def _make_result(
    term: str, level: str | None, estimate: MetricEstimate, interval: Interval, tail: float
) -> ScoreResult:
    return ScoreResult(
        term,
        estimate.metric,
        level,
        estimate.sample.row_count,
        estimate.value,
        estimate.error.se if interval.method else math.nan,
        interval.compute_bounds(tail),
        interval.method,
        interval.note,
        _compute_baseline(estimate.metric, estimate.y, estimate.sample),
    )


def _compute_baseline(metric: Metric, y: Column, sample: Sample) -> float:
    if metric.name not in ("accuracy", "error") or len(y.levels) < 2:
        return math.nan
    totals = np.bincount(y.values, sample.inputs.total_weights)
    accuracy = float(totals.max() / totals.sum())
    return accuracy if metric.higher_is_better else 1 - accuracy
