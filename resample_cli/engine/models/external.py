"""The user's model: any object with scikit-learn's `fit` and `predict`."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from resample_cli import blas
from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models import introspection
from resample_cli.engine.models.base import (
    CandidateGrid,
    ExternalModelError,
    FittedModel,
    GridRequest,
    ModelSpec,
    Predictions,
    TrainingData,
    build_grid_per_design,
)
from resample_cli.engine.models.estimator_input import InputFormat, has_missing_values, list_input_formats
from resample_cli.engine.models.source_schema import SourceSchema
from resample_cli.errors import DataError, quote
from resample_cli.usercode import UserCode


def create_estimator(code: UserCode) -> Any:
    """Return an unfitted estimator from a class, a factory function or an instance."""
    if isinstance(code.value, type) or not hasattr(code.value, "fit"):
        return code.value()
    if hasattr(code.value, "__sklearn_clone__"):  # which also forgets an earlier fit
        return code.value.__sklearn_clone__()
    return copy.deepcopy(code.value)


class _EstimatorSpec(NamedTuple):
    """What all fits of one estimator share."""

    code: UserCode
    schema: SourceSchema
    formats: list[InputFormat]  # those to try; the fit to all rows leaves only the one that worked
    weight_parameter: str | None
    needs_scores: bool  # whether a metric needs probabilities or ranks


def build_external_model_spec(code: UserCode, probabilities_for: str | None, needs_only_ranks: bool) -> ModelSpec:
    """Validate the user's model and return its spec.

    `probabilities_for` names any option that needs probabilities. With `needs_only_ranks`, `decision_function` will do.
    """
    try:
        model = create_estimator(code)
    except (Exception, SystemExit) as error:
        raise DataError(f"{code.spec} must be a model, or make one when called: {code.describe_error(error)}") from None
    if not (hasattr(model, "fit") and introspection.has_method(model, "predict")):
        raise DataError(f"{code.spec} gives a {type(model).__name__}, which lacks a fit or a predict method.")
    has_probabilities = introspection.has_method(model, "predict_proba")
    has_scores = has_probabilities or (needs_only_ranks and introspection.has_method(model, "decision_function"))
    if probabilities_for and not has_scores:
        raise DataError(f"{probabilities_for} needs probabilities, and {code.spec} has no predict_proba.")
    weight_parameter = introspection.find_weight_parameter(model)

    def build_grids(request: GridRequest) -> list[CandidateGrid]:
        assert request.schema
        is_formula = request.designs[0].formula_terms is not None
        formats = list_input_formats(model, request.data.predictors, is_formula)
        spec = _EstimatorSpec(code, request.schema, formats, weight_parameter, bool(probabilities_for))
        grids = build_grid_per_design(code.spec, request, partial(ExternalFit, spec=spec))
        return [grid._replace(is_user_code=True) for grid in grids]

    return ModelSpec(
        build_grids,
        (),
        supports_regression=not introspection.is_classifier(model),
        supports_weights=weight_parameter is not None,
        has_probabilities=has_probabilities,
        needs_expanded_rows=True,
        estimator=model,
    )


class ExternalFit(FittedModel):
    """A new instance of the user's estimator, `model`, fitted to the first `InputFormat` that it accepts."""

    def __init__(self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, spec: _EstimatorSpec) -> None:
        super().__init__(training_data, rows)
        self.code, self.spec = spec.code, spec
        self.labels = np.array([]) if spec.schema.class_labels is None else spec.schema.class_labels
        errors: list[ExternalModelError] = []
        for self.format in spec.formats:
            try:
                self._fit(design)
                break
            except ExternalModelError as error:
                errors.append(error)
        else:
            raise errors[0]
        is_encoded = not self.format.is_frame and any(column.levels for column in training_data.predictors)
        if is_encoded and spec.formats[0].is_frame:
            template = ("the DataFrame was rejected by ", ", so it gets the one-hot encoded matrix")
            self.warnings.append(FitWarning(template, self.code.spec, f" ({errors[0].args[1]})"))
        if self.format.keeps_missing and any(map(has_missing_values, training_data.predictors)):
            template = ("the missing values themselves go to ", "")
            self.warnings.append(FitWarning(template, self.code.spec))
        spec.formats[:] = [self.format]

    def _fit(self, design: DesignMatrixSpec) -> None:
        data, self.encoder, keywords = self.data, None, {}
        if not self.format.is_frame:
            columns = self.format.select_matrix_columns(data.predictors)
            self.encoder = design.build_encoding(columns, self.backend, all_levels=True)
        if data.weights is not None and self.spec.weight_parameter:
            keywords[self.spec.weight_parameter] = data.weights[self.rows] * self.spec.schema.weight_scale
        y = data.y.values[self.rows]
        with self._run_user_code():
            self.model = create_estimator(self.code)
            x = self.format.build_input(data.predictors, self.rows, self.spec.schema, self.encoder)
            self.model.fit(x, self.labels.take(y) if data.y.levels else y.copy(), **keywords)  # it may write to y

    def _call_method(self, name: str, predictors: Sequence[Column], rows: Array) -> Array:
        """Call the model on `rows`. If it rejects a new row's missing value or unseen level, that row is imputed."""
        rows = rows.ravel()

        def call(columns: Sequence[Column], subset: Array) -> Array:
            x = self.format.build_input(columns, subset, self.spec.schema, self.encoder)
            return np.asarray(getattr(self.model, name)(x))

        try:
            return call(predictors, rows)
        except ValueError:
            if predictors is self.data.predictors or not any(map(has_missing_values, predictors)):
                raise
        # Each pattern of imputed columns is tried alone, so that a row's prediction doesn't depend on the other rows.
        is_imputed = [column.get_original().values[rows] != column.values[rows] for column in predictors]
        patterns = np.unique(is_imputed, axis=1, return_inverse=True)[1].ravel()
        imputed, outputs = [column._replace(original=None) for column in predictors], []
        for pattern in range(patterns.max() + 1):
            try:
                outputs.append(call(predictors, rows[patterns == pattern]))
            except ValueError:
                outputs.append(call(imputed, rows[patterns == pattern]))
        return np.concatenate(outputs)[patterns.argsort(kind="stable").argsort()]

    def get_test_row_warnings(self, test_rows: Array) -> list[FitWarning]:
        """Return none for a DataFrame, since the estimator itself decides what an unseen level means."""
        return [] if self.format.is_frame else super().get_test_row_warnings(test_rows)

    @contextmanager
    def _run_user_code(self) -> Iterator[None]:
        """Restore the user's BLAS threads, and turn any error into an `ExternalModelError`."""
        try:
            with blas.suspend_thread_limit():
                yield
        except (Exception, SystemExit) as error:
            raise ExternalModelError(self.code.spec, self.code.describe_error(error)) from None

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        predictions = self._predict_values(predictors, rows)
        with self._run_user_code():
            if self.data.y.levels and hasattr(self.model, "predict_proba"):
                return predictions._replace(class_scores=self._compute_class_scores(predictors, rows))
            if self.data.y.levels and self.spec.needs_scores:
                return predictions._replace(decision_scores=self._compute_decision_scores(predictors, rows))
        return predictions

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        """Predict, but skip `predict_proba` for the training error unless a metric needs it."""
        is_training = count_rows(self.rows) == self.data.row_count
        predict = self._predict_values if is_training and not self.spec.needs_scores else self.predict
        return predict(data.predictors, rows)

    def _predict_values(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        with self._run_user_code():
            predicted = self._call_method("predict", predictors, rows)
            if predicted.size != rows.size:
                raise ValueError(f"predict returned {predicted.size:,} values for {rows.size:,} rows")
            if self.data.y.levels:
                return Predictions(self._encode_labels(predicted.ravel()).reshape(1, *rows.shape))
            predicted = predicted.astype(float).reshape(1, *rows.shape)
            if not np.isfinite(predicted).all():
                raise ValueError("predict returned NaN or infinity")
            return Predictions(predicted)

    def _encode_labels(self, labels: Array) -> Array:
        order = self.labels.argsort()
        codes = order.take(self.labels.searchsorted(labels, sorter=order), mode="clip")
        if (unknown := labels[self.labels.take(codes) != labels]).size:
            raise ValueError(f"it predicted {quote(str(unknown[0]))}, which is not a class")
        return codes

    def _get_class_codes(self) -> Array:
        """Return the code of each of the model's classes, in the order of its scores."""
        if hasattr(self.model, "classes_"):
            return self._encode_labels(np.asarray(self.model.classes_))
        return self._encode_labels(np.sort(self.labels[self.data.y.count_levels(self.rows) > 0]))

    def _compute_decision_scores(self, predictors: Sequence[Column], rows: Array) -> Array:
        if len(self.labels) > 2:
            raise ValueError("the AUC of more than two classes needs predict_proba")
        scores = self._call_method("decision_function", predictors, rows).astype(float).reshape(1, *rows.shape)
        return scores if self._get_class_codes()[-1] == 1 else -scores

    def _compute_class_scores(self, predictors: Sequence[Column], rows: Array) -> Array:
        classes, returned = self._get_class_codes(), self._call_method("predict_proba", predictors, rows).astype(float)
        if returned.shape != (rows.size, len(classes)) or not (
            returned.min() >= 0 and (returned @ np.ones(len(classes))).all()
        ):
            raise ValueError("predict_proba must return a probability for each row and class")
        probabilities = np.zeros((len(self.labels), rows.size))
        probabilities[classes] = returned.T
        scores: Array = np.log(probabilities).reshape(-1, 1, *rows.shape)
        return scores
