"""Score fits to all training rows on a separate test table, which no fit sees.

The accumulators index one table. So the responses and weights are stacked, with the test rows first, and form one fold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.design_matrix.imputation import find_unknown_values, impute_training_means
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.model_selection.runs import CrossValidationRun, PredictionBatch, RefitRecord
from resample_cli.engine.models.base import BASELINE_MODEL, Candidate, Predictions, TrainingData
from resample_cli.engine.models.refits import predict_other_rows
from resample_cli.engine.numerics.chunks import split_rows
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.engine.prediction.unknown_values import UnknownValues
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.parallel import parallel_map

T = TypeVar("T")


@dataclass(kw_only=True, repr=False, eq=False)
class ExternalSplit(Splitter):
    """The split of the stacked rows. `test_groups` has a cluster code for each test row, if they aren't independent."""

    method = "validate"
    test_count: int
    test_groups: Array | None = None

    def generate_splits(self) -> Iterator[Splits]:
        train_rows = np.arange(self.test_count, self.row_count)
        groups = None if self.test_groups is None else np.pad(self.test_groups, (0, len(train_rows)))
        yield Splits.from_train_rows(train_rows, self.row_count, groups)


def stack_responses(test: TrainingData, training: TrainingData) -> TrainingData:
    """Return the responses and weights of the test rows and then the training rows, without predictors."""
    y = training.y._replace(values=np.append(test.y.values, training.y.values))
    weights = None if test.weights is None else np.append(test.weights, np.ones(training.row_count))
    return training._replace(y=y, predictors=(), weights=weights, locate_row=test.locate_row, backend=None)


class ExternalRun(CrossValidationRun):
    """The full fit of `run`, as a run whose held-out rows are those of `test`. `stacked` is from `stack_responses`.

    Missing values and unseen levels are predicted as in the command `predict`.
    """

    def __init__(
        self,
        run: CrossValidationRun,
        test: TrainingData,
        stacked: TrainingData,
        find_design: Callable[[Candidate], DesignMatrixSpec],
    ) -> None:
        vars(self).update(vars(run))  # which shares the record of failures
        self.data, self._training_run, self._find_design = stacked, run, find_design
        predictors = impute_training_means(run.data.predictors, run.rows, run.data.weights, test.predictors)
        self._test = test._replace(predictors=predictors)
        self._has_unseen_level = np.zeros(test.row_count, bool)
        if run.grid.candidates[0].model != BASELINE_MODEL and not run.grid.is_user_code:
            for train_column, test_column in zip(run.data.predictors, predictors, strict=True):
                if train_column.levels:
                    self._has_unseen_level |= find_unknown_values(train_column, test_column)

    def map_test_predictions(
        self, splits: Splits, function: Callable[[PredictionBatch], T], suffix: str = ""
    ) -> Iterator[T]:
        if self.has_failed:
            return
        fit, folds = self.full_fit, np.zeros(1, int)

        def map_chunk(rows: Rows) -> T:
            assert not isinstance(rows, slice)
            return function(PredictionBatch(folds, rows, predict_other_rows(fit, self._test.column_set, rows)))

        with self.locate_errors(splits):
            if len(rows := np.flatnonzero(~self._has_unseen_level)):
                yield from parallel_map(map_chunk, split_rows(rows[None], fit.floats_per_row), self.is_threaded)
            if len(rows := np.flatnonzero(self._has_unseen_level)):
                yield function(PredictionBatch(folds, rows[None], self._predict_unseen_levels(rows)))
        self.record_refit(RefitRecord(0, fit.failure_reasons, fit.infinite_loss_reasons, []), splits, suffix)

    def _predict_unseen_levels(self, rows: Array) -> Predictions:
        predictors = [column.take(rows) for column in self._test.predictors]
        predictions: dict[int, Predictions] = {}
        for index, candidate in enumerate(self.grid.candidates):
            if index not in self.failures:
                model = SelectedModel(self._training_run, index, self._find_design(candidate))
                predictions[index] = UnknownValues(model, predictors).average_over_levels(
                    model.predict(predictors, len(rows))
                )
        placeholder = next(iter(predictions.values()))  # for a failed candidate, whose score is discarded
        by_candidate = [predictions.get(index, placeholder) for index in range(len(self.grid.candidates))]
        values = np.array([entry.values for entry in by_candidate])[:, None]
        if placeholder.class_scores is None:
            return Predictions(values)
        return Predictions(values, np.array([entry.class_scores for entry in by_candidate]).swapaxes(0, 1)[:, :, None])

    def describe_fold(self, splits: Splits, fold: int) -> str:
        return "the test set"
