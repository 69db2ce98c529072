"""The response of a penalized GLM in one training set: its family, and its fit by the intercept alone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from resample_cli.columns import Array, Rows, count_rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.numerics.glm.families import BINOMIAL, MULTINOMIAL, POISSON


class GlmResponse:
    """Counts, two classes or more. `null_intercepts` has shape (equations,), and is valid without a `failure_reason`.

    A multinomial has an equation for each of `classes`, which are those that the training rows have.
    """

    def __init__(self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec) -> None:
        self.design, self.class_count = design, len(training_data.y.levels)
        self.family = {0: POISSON, 1: BINOMIAL, 2: BINOMIAL}.get(self.class_count, MULTINOMIAL)
        offset = design.compute_offset(training_data.predictors, rows)
        self._max_offset = 0.0 if offset is None else float(offset.max())  # subtracted, so that no exposure overflows
        totals = training_data.get_backend(rows).map_reduce(self._sum_responses, training_data.column_set)
        if self.family is POISSON:
            count, exposure, self.total_weight = totals
            self.null_intercepts = np.log([count / exposure]) - self._max_offset
            self.mean_variance = float(count / self.total_weight)  # of the response, under the null model
            self.failure_reason = None if count else "every count in the training rows is 0"
            return
        self.classes, self.total_weight = np.flatnonzero(totals), totals.sum()
        logs, proportions = np.log(totals[self.classes]), totals / totals.sum()
        self.null_intercepts = np.diff(logs) if self.family is BINOMIAL else logs - logs.mean()
        self.mean_variance = float((proportions * (1 - proportions)).max())
        self.failure_reason = None if len(self.classes) > 1 else "the training rows have one class"

    def _sum_responses(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the total weight of each class, or else the totals of the counts, the exposures and the weights."""
        weights = np.ones(count_rows(rows)) if data.weights is None else data.weights[rows]
        if self.class_count:
            return np.bincount(data.y_values[rows], weights, self.class_count)
        offset = self.design.compute_offset(data.predictors, rows)
        exposure = weights.sum() if offset is None else weights @ np.exp(offset - self._max_offset)
        return np.array([weights @ data.y_values[rows], exposure, weights.sum()])

    def encode(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the response at training `rows`, as `family` codes it."""
        y: Array = data.y_values[rows]
        if self.family is MULTINOMIAL:
            return self.classes.searchsorted(y)
        return 2.0 * y - 1 if self.family is BINOMIAL else y

    def list_null_residuals(self) -> list[Callable[[ColumnSet, Rows], Array]]:
        """Return functions that give the null model's residuals, up to a constant: of the counts, or of each class."""
        if self.family is POISSON:
            return [self._compute_count_residuals]
        return [partial(_indicate_class, code) for code in self.classes.tolist()]

    def _compute_count_residuals(self, data: ColumnSet, rows: Rows) -> Array:
        offset = self.design.compute_offset(data.predictors, rows)
        residuals: Array = data.y_values[rows] - np.exp(self.null_intercepts + (0 if offset is None else offset))
        return residuals


def _indicate_class(code: int, data: ColumnSet, rows: Rows) -> Array:
    return np.equal(data.y_values[rows], code).astype(float)
