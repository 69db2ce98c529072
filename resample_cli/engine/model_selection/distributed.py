"""Cross-validation of rows that are partitioned over a cluster.

The client fits each fold from sums over the partitions. Each partition then scores its own test rows with those fits,
and the resulting sums are merged.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import find_unseen_levels
from resample_cli.engine.model_selection.accumulators import (
    LossAccumulator,
    LossScorer,
    LossSums,
    MetricSummary,
    RepeatScores,
    ResponseMoments,
)
from resample_cli.engine.model_selection.cross_validation import (
    get_candidate_slices,
    mask_failed_candidates,
    notify_observers,
)
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.recorders import ClassificationRecorder, ClassificationSummary
from resample_cli.engine.model_selection.runs import CrossValidationRun, RefitRecord
from resample_cli.engine.models.base import FastPath, FittedModel, Predictor, TrainingData
from resample_cli.engine.models.baseline import BaselineFit
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.models.linear.split_fit import SplitLinearFit
from resample_cli.engine.numerics.linalg import estimate_median
from resample_cli.engine.splitters.distributed import DistributedSplits
from resample_cli.engine.splitters.splits import Splits

_MAX_FOLDS_SOLVED_ON_CLIENT = 100  # of least squares


class DistributedRun(CrossValidationRun):
    """The client's run, whose rows are in the partitions."""

    def describe_fold(self, splits: Splits, fold: int) -> str:
        """Name a fold for a message. A single row is located by a pass over the partitions."""
        assert isinstance(splits, DistributedSplits)
        if splits.has_single_row_folds and not splits.fold_names:
            return splits.filter_by_fold(fold, is_held_out=True).locate_row(0)
        return super().describe_fold(splits, fold)


def score_distributed_splits(
    runs: Sequence[CrossValidationRun], splits: DistributedSplits, metrics: Sequence[Metric], suffix: str
) -> tuple[Sequence[MetricSummary], ClassificationSummary | None]:
    """Return one repeat's summary of each metric, as `score_splits` does, and for a classifier its class summary.

    A partition may find that a fast path is unreliable for some folds. The client then refits those, and the scoring
    pass is repeated.
    """
    partition_runs = [_PartitionRun(run, splits) for run in runs]
    tasks: list[Callable[[], Any]] = [partial(_summarize_test_weights, runs[0].data, splits, metrics)]
    tasks += [partition_run.solve_fast_path for partition_run in partition_runs]
    weights, *pending_folds = splits.backend.run_batched(tasks)  # a list of folds for each run
    buffered_count = get_candidate_slices(runs)[-1].start
    while True:
        pending = [(index, fold) for index, folds in enumerate(pending_folds) for fold in folds]
        refits = splits.backend.run_batched(
            [partial(_refit_on_client, runs[index], partition_runs[index], fold) for index, fold in pending]
        )
        for (index, _), refit in zip(pending, refits, strict=True):
            if not runs[index].has_failed:
                runs[index].record_refit(refit, splits, suffix)
        scores = _score_partitions(partition_runs, splits, metrics, weights.response, buffered_count)
        pending_folds = [
            sorted({refit.fold for refit in run_refits}.difference(partition_run.fits_by_fold))
            for partition_run, run_refits in zip(partition_runs, scores.refits, strict=True)
        ]
        if not any(pending_folds):
            break
    for run, run_refits in zip(runs, scores.refits, strict=True):
        for refit in sorted(run_refits, key=lambda refit: refit.fold):
            run.record_refit(refit, splits, suffix)
    summaries = [
        _MergedLossSummary(metric, splits, weights, sums) for metric, sums in zip(metrics, scores.sums, strict=True)
    ]
    return summaries, next(iter(scores.classification), None)


def compute_distributed_training_scores(runs: Sequence[CrossValidationRun], metrics: Sequence[Metric]) -> Array:
    """Return the full fits' scores on their training rows, of shape (metrics, candidates)."""
    data, backend, slices = runs[0].data, runs[0].full_fit.backend, get_candidate_slices(runs)
    splits = DistributedSplits.from_assignment(
        backend, data.y, lambda keys: np.zeros(len(keys), int), np.array([backend.row_count])
    )
    partition_runs = [_PartitionRun(run, splits) for run in runs]
    weights = _summarize_test_weights(data, splits, metrics)
    is_squared_error = all(metric.is_squared_error for metric in metrics)
    rss_by_run = [run.full_fit.compute_training_rss() if is_squared_error else None for run in runs]
    for partition_run, rss in zip(partition_runs, rss_by_run, strict=True):
        partition_run.predictors_by_fold[0] = partition_run.full_fit.predict_observed
        if rss is not None:  # marked as failed, so that the partitions skip it
            partition_run.failures = dict.fromkeys(range(len(rss)), "")
    if any(rss is None for rss in rss_by_run) or any(metric.aggregation == "explained" for metric in metrics):
        sums_by_metric = _score_partitions(partition_runs, splits, metrics, weights.response).sums
    else:
        sums_by_metric = [LossSums(np.zeros((slices[-1].stop, 1)), weights.response.weights) for _ in metrics]
    scores = []
    for metric, sums in zip(metrics, sums_by_metric, strict=True):
        for candidates, rss in zip(slices, rss_by_run, strict=True):
            if rss is not None:
                sums.by_fold[candidates, 0] = rss
        scores.append(_MergedLossSummary(metric, splits, weights, sums).compute_scores().estimate)
    return mask_failed_candidates(np.array(scores), runs)


class _TestWeights(NamedTuple):
    """Mergeable sums of the test rows' weights."""

    response: ResponseMoments
    sum_of_squares: float
    by_cluster: Array  # (clusters,); empty without clusters

    def merge(self, other: _TestWeights) -> _TestWeights:
        response = self.response.merge(other.response)
        return _TestWeights(response, self.sum_of_squares + other.sum_of_squares, self.by_cluster + other.by_cluster)


def _summarize_test_weights(data: TrainingData, splits: DistributedSplits, metrics: Sequence[Metric]) -> _TestWeights:
    """Sum the weights, and for R² the moments of y. That takes a pass, unless the fold sizes are all that is needed."""
    center = estimate_median(data.y.values) if any(metric.aggregation == "explained" for metric in metrics) else None
    if center is None and data.weights is None and not splits.cluster_count:
        return _TestWeights(ResponseMoments.from_splits(data, splits, None), splits.test_row_count, np.zeros(0))

    def summarize_partition(columns: ColumnSet, rows: Rows) -> _TestWeights:
        local_splits = splits.get_partition_splits(columns, rows)
        test_rows = local_splits.all_test_rows
        weights = np.ones(len(test_rows)) if columns.weights is None else columns.weights[test_rows]
        by_cluster = local_splits.sum_by_cluster(weights) if local_splits.cluster_count else np.zeros(0)
        response = ResponseMoments.from_splits(data.with_columns(columns), local_splits, center)
        return _TestWeights(response, float(weights @ weights), by_cluster)

    columns = ColumnSet((), data.y, data.weights, splits.keys)
    return splits.backend.map_reduce(summarize_partition, columns, _TestWeights.merge)


@dataclass
class _MergedLossSummary(MetricSummary):
    """One metric's loss sums over all partitions."""

    metric: Metric
    splits: Splits
    weights: _TestWeights
    sums: LossSums

    def compute_scores(self) -> RepeatScores:
        return LossScorer(self.metric, self.splits, self.weights.response, self.sums).compute_scores()

    @property
    def effective_unit_count(self) -> float:
        response, sum_of_squares, by_cluster = self.weights
        return float(response.weights.sum() ** 2 / (by_cluster @ by_cluster or sum_of_squares))


class _PartitionRun(CrossValidationRun):
    """The copy of a run that is sent to the partitions, with the fits that the client made for it.

    It never fits. It lists each fold that needs a refit in `refit_records`, so that the client can supply any that are
    missing; until then the full fit is a placeholder.
    """

    def __init__(self, run: CrossValidationRun, splits: DistributedSplits) -> None:
        vars(self).update(vars(run))
        self.splits, self.grid = splits, run.grid._replace(fit=_reject_fit)
        self.predictors_by_fold: dict[int, Predictor] = {}  # from the fast path
        self.fits_by_fold: dict[int, FittedModel] = {}  # from refits
        self.refit_records: list[RefitRecord] = []
        self._test_sum_cache: list[Callable[[Array], Array]] = []  # each fold's sums over all partitions
        self._columns = self.data.column_set

    def bind_to_partition(self, columns: ColumnSet) -> _PartitionRun:
        """Return a copy that predicts the rows of the partition that has these `columns`."""
        run = copy.copy(self)
        run.data, run._columns, run.refit_records = self.data.with_columns(columns), columns, []
        return run

    @property
    def _solves_in_partitions(self) -> bool:
        """Whether each partition solves the folds in batches, which is faster than sending many predictors."""
        is_least_squares = isinstance(self.full_fit, LinearFit | SplitLinearFit | BaselineFit)
        return is_least_squares and self.splits.fold_count > _MAX_FOLDS_SOLVED_ON_CLIENT

    def solve_fast_path(self) -> list[int]:
        """Prepare the fast path on the client, and return the folds that are already known to need a refit."""
        if self.has_failed or self.splits.is_leave_one_out:
            return []
        if self._solves_in_partitions:
            self.full_fit.build_fast_path(self._columns, replace(self.splits, test_sum_cache=self._test_sum_cache))
            return []
        if fast_path := self.full_fit.build_fast_path(self._columns, self.splits):
            for fold in range(self.splits.fold_count):
                is_reliable, predict = fast_path.fit_folds(np.array([fold]))
                if is_reliable.all():
                    self.predictors_by_fold[fold] = predict
        return [fold for fold in range(self.splits.fold_count) if fold not in self.predictors_by_fold]

    def get_fast_path(self, splits: Splits) -> FastPath | None:
        def get_predictor(folds: Array) -> tuple[Array, Predictor]:
            predict = self.predictors_by_fold.get(int(folds[0]))
            return np.array([predict is not None]), predict or self.full_fit.predict_observed

        if self.splits.is_leave_one_out:
            return super().get_fast_path(splits)
        if self._test_sum_cache:
            return super().get_fast_path(replace(splits, test_sum_cache=self._test_sum_cache))
        return FastPath(get_predictor, lambda _: 1)

    def refit_fold(self, splits: Splits, fold: int) -> FittedModel:
        fit = copy.copy(self.fits_by_fold.get(self.splits.get_global_fold(self._columns, fold), self.full_fit))
        fit.data = self.data  # the client's columns arrive without their values
        return fit

    def summarize_refit(self, fit: FittedModel, fold: int, test_rows: Array) -> RefitRecord:
        global_fold = self.splits.get_global_fold(self._columns, fold)
        return RefitRecord(global_fold, fit.failure_reasons, fit.infinite_loss_reasons, [])

    def record_refit(self, refit: RefitRecord, splits: Splits, suffix: str) -> None:
        self.refit_records.append(refit)


def _reject_fit(*_: object) -> FittedModel:
    raise AssertionError("A partition must not fit a model; the client supplies every fit.")


def _refit_on_client(run: CrossValidationRun, partition_run: _PartitionRun, fold: int) -> RefitRecord:
    """Fit the training rows of `fold` by passes over the partitions, and store the fit in `partition_run`."""
    splits, data = partition_run.splits, partition_run.data
    training = splits.filter_by_fold(fold, is_held_out=False)
    fit = partition_run.fits_by_fold[fold] = run.grid.fit(data.read_from(training), training.rows)
    # The client's sample of all rows has every level, including those that only this fold has.
    unseen_warnings = find_unseen_levels(data.predictors, training, np.arange(data.row_count))
    return RefitRecord(fold, fit.failure_reasons, fit.infinite_loss_reasons, fit.warnings + unseen_warnings)


class _PartitionScores(NamedTuple):
    """The mergeable result of a scoring pass."""

    sums: list[LossSums]  # by metric
    refits: list[list[RefitRecord]]  # by run
    classification: list[ClassificationSummary]  # one for a classifier, and otherwise empty

    def merge(self, other: _PartitionScores) -> _PartitionScores:
        return _PartitionScores(
            list(map(LossSums.merge, self.sums, other.sums)),
            list(map(operator.add, self.refits, other.refits)),
            list(map(ClassificationSummary.merge, self.classification, other.classification)),
        )


def _score_partitions(
    runs: Sequence[_PartitionRun],
    splits: DistributedSplits,
    metrics: Sequence[Metric],
    response: ResponseMoments,
    buffered_count: int | None = None,
) -> _PartitionScores:
    """Score all test rows in one pass. If `buffered_count` is None, collect only the sums that the estimates need."""
    candidate_count = get_candidate_slices(runs)[-1].stop

    def score_partition(columns: ColumnSet, rows: Rows) -> _PartitionScores:
        local_splits = splits.get_partition_splits(columns, rows)
        local_runs = [run.bind_to_partition(columns) for run in runs]
        data = local_runs[0].data
        accumulators = [
            LossAccumulator(metric, data, local_splits, candidate_count, buffered_count, response) for metric in metrics
        ]
        records_classes = data.y.levels and buffered_count is not None
        recorders = [ClassificationRecorder(data, local_splits, candidate_count)] if records_classes else []
        notify_observers([*accumulators, *recorders], local_runs, local_splits)
        return _PartitionScores(
            [accumulator.compute_sums() for accumulator in accumulators],
            [run.refit_records for run in local_runs],
            [recorder.get_summary() for recorder in recorders],
        )

    columns = runs[0].data.column_set._replace(keys=splits.keys)
    return splits.backend.map_reduce(score_partition, columns, _PartitionScores.merge)
