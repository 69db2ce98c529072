"""Predict the test rows of every split: by a model's fast path where that is reliable, and otherwise by a refit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, format_warnings, group_by_template, join_warnings
from resample_cli.engine.design_matrix.imputation import has_fill_value, refit_means
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.models.base import (
    CandidateGrid,
    ExternalModelError,
    FastPath,
    FittedModel,
    Predictions,
    Predictor,
    TrainingData,
)
from resample_cli.engine.numerics.chunks import split_rows
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import format_count, quote
from resample_cli.parallel import MIN_THREADED_SIZE, parallel_map
from resample_cli.progress import track_progress

T = TypeVar("T")


class PredictionBatch(NamedTuple):
    """A chunk of the test rows of some folds, with every candidate's predictions of them."""

    folds: Array  # (folds,) fold indices
    rows: Array  # (folds, rows of each) row indices
    predictions: Predictions

    def select_folds(self, folds: Array, candidates: slice = slice(None)) -> PredictionBatch:
        """Return the part of the batch at the boolean mask `folds` and the slice `candidates`."""
        return PredictionBatch(self.folds[folds], self.rows[folds], self.predictions.select(candidates, folds))


class RefitRecord(NamedTuple):
    """The failures and warnings of one split's refit. The reasons are keyed by candidate index."""

    fold: int
    failures: dict[int, str]
    likelihood_failures: dict[int, str]  # which make only a likelihood infinite, and leave other metrics defined
    warnings: list[FitWarning]


class CrossValidationRun:
    """A candidate grid fitted to all rows, with the failures and warnings of its splits so far.

    A user-defined model gets the rows in `time_order`, if that is given, since its fit may depend on their order.
    """

    def __init__(self, data: TrainingData, grid: CandidateGrid, time_order: Array | None = None) -> None:
        self.data, self.grid = data, grid
        self._has_imputed_means = any(map(has_fill_value, data.predictors))
        self.rows = time_order if time_order is not None and grid.is_user_code else data.all_rows
        with self.locate_errors():
            self.full_fit = grid.fit(data, self.rows)
        self.failures = dict(self.full_fit.failure_reasons)
        self.likelihood_failures: dict[int, str] = {}
        self.warnings: dict[FitWarning, list[str]] = {}  # with the names of the splits that raised each
        is_large = data.row_count * self.full_fit.floats_per_row > MIN_THREADED_SIZE
        self.is_threaded = not grid.is_user_code and (is_large or self.full_fit.is_slow)

    @property
    def has_failed(self) -> bool:
        """Whether every candidate has failed, in the full fit or in some split."""
        return len(self.failures) == len(self.grid.candidates)

    def get_failures(self, metric: Metric) -> dict[int, str]:
        """Return why each failed candidate has no score in `metric`, by candidate index."""
        return self.likelihood_failures | self.failures if metric.is_likelihood else self.failures

    def copy_without_history(self) -> CrossValidationRun:
        """Return a run for another splitter: it shares the full fit, and has no split's failures or warnings."""
        run = copy.copy(self)
        run.failures, run.likelihood_failures, run.warnings = dict(self.full_fit.failure_reasons), {}, {}
        return run

    def align_with_splits(self, splits: Splits) -> CrossValidationRun:
        """Return the run on the rows that `splits` index. It shares this run's record of failures."""
        if not splits.copies:
            return self
        run = copy.copy(self)
        run.data = self.data.align_with_splits(splits)
        run.rows = run.data.all_rows
        run.full_fit = self.grid.fit(run.data, run.rows)
        return run

    def map_training_predictions(self, function: Callable[[PredictionBatch], T]) -> Iterator[T]:
        """Yield `function` of each batch of the full fit's predictions of its training rows, which form one fold."""
        rows = np.arange(self.data.row_count)[self.rows][None]
        with self.locate_errors():
            yield from self._map_chunks(np.zeros(1, int), rows, self.full_fit.predict_observed, function)

    def map_test_predictions(
        self, splits: Splits, function: Callable[[PredictionBatch], T], suffix: str = ""
    ) -> Iterator[T]:
        """Yield `function` of each batch of held-out predictions, in a fixed order, until every candidate has failed.

        `function` may run in any thread. `suffix` follows a fold's name in messages, and names the repeat.
        """
        if self.has_failed:
            return
        fast_path = self.get_fast_path(splits)

        def map_batch(batch: range | Array) -> tuple[list[T], list[RefitRecord]]:
            folds = np.arange(batch.start, batch.stop) if isinstance(batch, range) else batch
            return self._map_folds(splits, folds, fast_path, function, suffix)

        batches = splits.batch_folds(fast_path.get_batch_size if fast_path else lambda _: 1)
        for results, refits in track_progress(parallel_map(map_batch, batches, self.is_threaded), len(batches)):
            for refit in refits:
                self.record_refit(refit, splits, suffix)
            if self.has_failed:
                return
            yield from results

    def _map_folds(
        self,
        splits: Splits,
        folds: Array,
        fast_path: FastPath | None,
        function: Callable[[PredictionBatch], T],
        suffix: str,
    ) -> tuple[list[T], list[RefitRecord]]:
        """Predict `folds`, which are of equal size, and refit those for which the fast path is not reliable."""
        rows = splits.get_test_rows(folds)
        is_reliable = np.zeros(len(folds), bool)
        results: list[T] = []
        if fast_path:
            is_reliable, predict = fast_path.fit_folds(folds)
            if is_reliable.all():
                results += self._map_chunks(folds, rows, predict, function)
            elif is_reliable.any():
                results += self._map_chunks(
                    folds, rows, predict, lambda batch: function(batch.select_folds(is_reliable))
                )
        refits = []
        for index in np.flatnonzero(~is_reliable):
            fold = int(folds[index])
            with self.locate_errors(splits, fold, suffix):
                fit = self.refit_fold(splits, fold)
                if len(fit.failure_reasons) < len(self.grid.candidates):
                    results += self._map_chunks(folds[[index]], rows[[index]], fit.predict_observed, function, fit.data)
            refits.append(self.summarize_refit(fit, fold, rows[index]))
            if len(fit.failure_reasons) == len(self.grid.candidates):
                break
        return results, refits

    def _map_chunks(
        self,
        folds: Array,
        rows: Array,
        predict: Predictor,
        function: Callable[[PredictionBatch], T],
        refit_data: TrainingData | None = None,
    ) -> Iterator[T]:
        """Predict `rows`, of shape (folds, rows of each), in cache-sized chunks, and yield `function` of each."""
        columns = (refit_data or self.data).column_set  # a refit imputes its own means

        def map_chunk(chunk: Rows) -> T:
            assert not isinstance(chunk, slice)
            return function(PredictionBatch(folds, chunk, self.full_fit.apply_threshold(predict(columns, chunk))))

        return parallel_map(map_chunk, split_rows(rows, self.full_fit.floats_per_row), self.is_threaded)

    def get_fast_path(self, splits: Splits) -> FastPath | None:
        """Return the model's way to predict `splits` without refitting, if it has one.

        A fast path imputes the means of all rows. So it is skipped where the fit depends on those, unless a fold is
        one row: then the mean that fills a held-out row is that of its training rows anyway.
        """
        is_tuned = any(name not in ("degree", "formula") for name, _ in self.grid.candidates[0].parameters)
        depends_on_means = self.data.has_imputed_interaction or is_tuned
        if splits.train_sets is not None:
            return None
        if depends_on_means and self._has_imputed_means and not splits.has_single_row_folds:
            return None
        return self.full_fit.build_fast_path(self.data.column_set, splits)

    def refit_fold(self, splits: Splits, fold: int) -> FittedModel:
        """Fit the grid to the training rows of `fold`. A user-defined model gets them in the splitter's order."""
        return self._fit_rows(
            splits.get_train_rows_as_drawn(fold) if self.grid.is_user_code else splits.get_train_rows(fold)
        )

    def copy_with_final_rows(self, rows: Array) -> CrossValidationRun:
        """Return a run whose `full_fit` is to `rows` alone. It serves only splits that have no fast path."""
        run = copy.copy(self)
        run.rows = rows if self.grid.is_user_code else np.sort(rows)
        with self.locate_errors():
            run.full_fit = self._fit_rows(run.rows)
        return run

    def _fit_rows(self, train_rows: Array) -> FittedModel:
        data = self.data
        if self._has_imputed_means:
            data = data._replace(predictors=refit_means(data.predictors, train_rows, data.weights))
        return self.grid.fit(data, train_rows)

    def summarize_refit(self, fit: FittedModel, fold: int, test_rows: Array) -> RefitRecord:
        """Return the failures and warnings of `fit`, once it has predicted the `test_rows` of `fold`."""
        warnings = fit.warnings + fit.get_test_row_warnings(test_rows)
        return RefitRecord(fold, fit.failure_reasons, fit.infinite_loss_reasons, warnings)

    def record_refit(self, refit: RefitRecord, splits: Splits, suffix: str) -> None:
        """Record each candidate's first failure, and the warnings that the full fit didn't raise too."""
        full_fit_warnings = set(self.full_fit.warnings)
        warnings = [warning for warning in refit.warnings if warning not in full_fit_warnings]
        failures = {index: reason for index, reason in refit.failures.items() if index not in self.failures}
        if warnings or failures or refit.likelihood_failures:
            fold_name = self.describe_fold(splits, refit.fold) + suffix
            self.failures |= {index: f"with {fold_name} held out, {reason}" for index, reason in failures.items()}
            for index, reason in refit.likelihood_failures.items():
                self.likelihood_failures.setdefault(index, f"with {fold_name} held out, {reason}")
            for warning in warnings:
                self.warnings.setdefault(warning, []).append(fold_name)

    @contextmanager
    def locate_errors(self, splits: Splits | None = None, fold: int = 0, suffix: str = "") -> Iterator[None]:
        """Turn an error of a user-defined model into a `DataError` that names the split, or else the full fit."""
        try:
            yield
        except ExternalModelError as error:
            location = "the fit to all rows"
            if splits:
                location = f"the split that holds out {self.describe_fold(splits, fold)}{suffix}"
            raise error.to_data_error(location) from None

    def describe_fold(self, splits: Splits, fold: int) -> str:
        """Name a fold for a message: by its group or time range, by its single row's line, or by its number."""
        if splits.fold_names and splits.fold_count > 1:
            return quote(splits.fold_names[fold])
        if splits.has_single_row_folds:
            return self.data.locate_row(int(splits.all_test_rows[fold]))
        return f"fold {fold + 1}" if splits.fold_count > 1 else "the validation set"


def list_candidate_runs(runs: Sequence[CrossValidationRun]) -> list[tuple[CrossValidationRun, int]]:
    """Return (run, index in its grid) for each candidate of all `runs`, in order."""
    return [(run, index) for run in runs for index in range(len(run.grid.candidates))]


def format_fit_warnings(runs: Sequence[CrossValidationRun]) -> list[str]:
    """Return one line for each kind of warning, however many models and splits raised it."""
    lines = format_warnings(warning for run in runs for warning in run.full_fit.warnings)
    for warnings in group_by_template(warning for run in runs for warning in run.warnings):
        split_names = (run.warnings.get(warning, []) for warning in warnings for run in runs)
        first, *others = dict.fromkeys(chain.from_iterable(split_names))
        suffix = f" (and in {format_count(len(others), 'other split')})" if others else ""
        lines.append(f"With {first} held out{suffix}, {join_warnings(warnings)}.")
    return lines
