"""Discriminant analysis where categorical predictors have many levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.split_design import SplitDesign, find_coded_factors
from resample_cli.engine.models.base import FastPath, FittedModel, Predictions, TrainingData
from resample_cli.engine.models.discriminant import DiscriminantFit
from resample_cli.engine.numerics.chunks import split_rows
from resample_cli.engine.numerics.linalg import compute_row_dots
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import quote

_MAX_WHITENER_ENTRY = 1e3  # with a larger one the classes are nearly separated, and the fitted values too inexact


class CodedLdaFit(FittedModel):
    """LDA on the least-squares fits of the class indicators, which gives the probabilities of LDA on all columns.

    See Hastie, Tibshirani and Buja (1994). The least-squares fits need only the codes of the levels.
    """

    def __init__(self, training_data: TrainingData, rows: Rows, split: SplitDesign) -> None:
        super().__init__(training_data, rows)
        self.split, self.warnings = split, split.find_dropped_columns()
        y, matrix = training_data.y.values[rows], split.build_matrix(training_data.predictors, rows)
        indicators = np.equal.outer(np.unique(y)[1:], y).astype(float)
        coefficients = split.cholesky.solve(matrix.rmatvec(indicators))
        coefficients += split.cholesky.solve(matrix.rmatvec(indicators - matrix.matvec(coefficients)))
        self.coefficients = split.fill_unseen_levels(coefficients, split.level_sizes, split.is_seen)
        reduced_data = TrainingData(
            training_data.y, self._reduce_rows(training_data.predictors, training_data.all_rows)
        )
        self.reduced_fit = DiscriminantFit(reduced_data, rows, DesignMatrixSpec(), pooled=True)
        self.floats_per_row = split.basis.width + self.reduced_fit.floats_per_row

    @property
    def is_reliable(self) -> bool:
        """Whether the fit is estimable and accurate."""
        fit = self.reduced_fit
        is_complete = not fit.failure_reasons and fit.column_count == len(self.coefficients)
        return is_complete and bool(np.abs(fit.whiteners).max() < _MAX_WHITENER_ENTRY)

    def _reduce_rows(self, predictors: Sequence[Column], rows: Rows) -> list[Column]:
        fitted = self.split.build_matrix(predictors, rows).matvec(self.coefficients)
        return [Column(f"fitted{index}", values) for index, values in enumerate(fitted)]

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        return self.reduced_fit.predict(
            self._reduce_rows(predictors, rows.ravel()), np.arange(rows.size).reshape(rows.shape)
        )

    def count_parameters(self, candidate: int) -> float:
        """Count the parameters of the decision boundaries."""
        return (len(self.data.y.levels) - 1) * int(self.split.is_free.sum())

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath | None:
        """Leave out each row in closed form. Other folds are refitted, which costs little more than their sums."""
        if not splits.is_leave_one_out:
            return None
        cholesky, basis = self.split.cholesky, self.reduced_fit.basis
        squares = np.empty(splits.row_count)
        for rows in split_rows(self.data.all_rows, cholesky.border_size):
            columns = cholesky.orthonormalize_rows(self.split.build_matrix(data.predictors, rows))
            reduced = basis.compute_columns(basis.column_set, rows)
            squares[rows] = compute_row_dots(columns, columns) - compute_row_dots(reduced, reduced)
        return self.reduced_fit.build_loo_fast_path(splits, squares)


class _SingularQdaFit(FittedModel):
    def __init__(self, training_data: TrainingData, rows: Rows, reason: str) -> None:
        super().__init__(training_data, rows)
        self.failure_reasons[0] = reason

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        raise AssertionError("A fit whose only candidate has a failure reason is never asked to predict.")


def fit_lda(training_data: TrainingData, rows: Rows, design: DesignMatrixSpec) -> FittedModel:
    """Return LDA from level codes where that is faster and accurate, or else from dummy variables."""
    factors = find_coded_factors(design, training_data.predictors)
    if factors and np.ptp(training_data.y.values[rows]):
        columns, backend = ColumnSet(training_data.predictors), training_data.get_backend(rows)
        split = SplitDesign.try_build(OrthonormalBasis(replace(design, coded_factors=factors), columns, backend))
        if split and (fit := CodedLdaFit(training_data, rows, split)).is_reliable:
            return fit
    return DiscriminantFit(training_data, rows, design, pooled=True)


def fit_qda(training_data: TrainingData, rows: Rows, design: DesignMatrixSpec) -> FittedModel:
    """Return QDA. A level that one class lacks makes it singular, which is found without dummy variables."""
    y = training_data.y
    for factor in find_coded_factors(design, training_data.predictors):
        column = training_data.predictors[factor.predictor]
        has_rows = np.zeros((len(y.levels), len(column.levels)), bool)
        has_rows[y.values[rows], column.values[rows]] = True
        if len(empty := np.argwhere(~has_rows & has_rows.any(axis=0) & has_rows.any(axis=1, keepdims=True))):
            reason = (
                f"class {quote(y.levels[empty[0, 0]])} has no row with {quote(column.name)} = "
                f"{quote(column.levels[empty[0, 1]])}, so its covariance is singular. "
                "Leave that column out, or use lda"
            )
            return _SingularQdaFit(training_data, rows, reason)
    return DiscriminantFit(training_data, rows, design, pooled=False)
