"""`FittedPredictor`, the model that `predict` selected, for rows that are given later."""

import copy
import warnings
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from resample_cli import blas
from resample_cli.columns import Array
from resample_cli.engine.models.base import Predictions
from resample_cli.engine.models.external import ExternalFit
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.engine.prediction.unknown_values import UnknownValues
from resample_cli.errors import DataError, UsageError
from resample_cli.io.dataset import Dataset
from resample_cli.reporting.report import to_builtin
from resample_cli.workflows import new_rows
from resample_cli.workflows.model_columns import ModelColumns


class FittedPredictor:
    """The pick, fitted to all rows. It reads, encodes and imputes new rows as `new=` does, and gives the same values.

    `classes_` holds the sorted class labels, and is None for a numeric response. It can be pickled if `estimator` can.
    """

    def __init__(self, model: SelectedModel, columns: ModelColumns, dataset: Dataset, labels: Array | None) -> None:
        # The copies omit what only reading and cross-validation need, since that may be large or unpicklable.
        self._model, self._columns, self._labels = copy.copy(model), copy.copy(columns), labels
        self._model.run = model.run.copy_without_history()
        self._model.run.grid = model.run.grid._replace(fit=_reject_refit)
        header: Any = SimpleNamespace(names=list(dataset.table.names))
        self._dataset = Dataset(dataset.x, {}, [], dataset.row_count, dataset.kept_rows, header, [], str)
        options: Any = copy.copy(columns.options)
        for keyword in ("data", "new", "at", "keep", "test", "model", "metric", "folds"):
            setattr(options, keyword, None)
        self._columns.options = self._options = options
        self.classes_ = None if labels is None else np.sort(labels)

    @property
    def estimator(self) -> Any:
        """The user's own estimator, fitted; None for a built-in model."""
        fit = self._model.run.full_fit
        return fit.model if isinstance(fit, ExternalFit) else None

    def predict(self, data: Any) -> Array:
        """Return the prediction or class label of each row of `data`. A number is NaN where a formula is undefined."""
        predictions, failure_reasons = self._predict_rows(data)
        if self._labels is None:
            return np.where(
                np.isin(np.arange(len(predictions.values)), list(failure_reasons)), np.nan, predictions.values
            )
        if failure_reasons:
            row = min(failure_reasons)
            raise UsageError(f"Row {row + 1:,} has no predicted class: {failure_reasons[row]}.")
        return self._labels.take(predictions.values)

    def predict_proba(self, data: Any) -> Array:
        """Return the probabilities, of shape (rows, classes), in the order of `classes_`."""
        predictions, failure_reasons = self._predict_rows(data)
        if self._labels is None or predictions.class_scores is None:
            raise UsageError("This model predicts no probabilities. Use predict.")
        probabilities: Array = np.exp(predictions.compute_log_probabilities())[self._labels.argsort()].T
        probabilities[list(failure_reasons)] = np.nan
        return probabilities

    def _predict_rows(self, data: Any) -> tuple[Predictions, dict[int, str]]:
        options = copy.copy(self._options)
        options.new = data
        sources = self._columns.list_sources(self._dataset, self._model.used_predictors)
        with np.errstate(all="ignore"), blas.limit_to_one_thread():
            try:
                new = new_rows.read_new_rows(options, self._dataset, sources)
            except DataError as error:
                error.args = (str(error).removeprefix("--new: "),)
                raise
            row_count = new.dataset.row_count
            predictors, failure_reasons = new_rows.compute_predictors(
                self._model, self._columns, new.columns, row_count
            )
            at_placeholders = self._model.predict(predictors, row_count)
            predictions = UnknownValues(self._model, predictors).average_over_levels(at_placeholders)
        for summary, notes in (
            (new_rows.IMPUTATION_SUMMARY, new_rows.describe_imputation(sources, new.columns)),
            (new_rows.EXTRAPOLATION_SUMMARY, new_rows.describe_extrapolation(sources, new.columns)),
        ):
            if notes:
                warnings.warn(new_rows.summarize_notes(summary, notes, row_count), stacklevel=3)
        return predictions, failure_reasons

    def __repr__(self) -> str:
        candidate = self._model.run.grid.candidates[self._model.candidate_index]
        parameters = (("model", candidate.model), *candidate.parameters)
        return f"FittedPredictor({', '.join(f'{name}={to_builtin(value)!r}' for name, value in parameters)})"


def _reject_refit(*arguments: object) -> NoReturn:
    raise AssertionError("A FittedPredictor predicts only by its fit to all rows.")
