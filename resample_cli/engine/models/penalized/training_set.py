"""A design's columns and the response, centered on a training set and reduced to their cross-products."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Rows, count_rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.features import INPUT_ROUNDING
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.split_design import find_coded_factors
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.penalized.coded_columns import CodedColumns
from resample_cli.engine.models.penalized.solvers.problems import (
    COLLINEARITY_THRESHOLD,
    GramProblems,
    QrProblems,
    RowProblems,
    StandardizedProblems,
    is_downdate_accurate,
)
from resample_cli.engine.numerics.linalg import (
    compute_gram,
    compute_inverse_cholesky,
    estimate_condition_number,
    estimate_medians,
    transform_columns,
)
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError, quote
from resample_cli.locks import cached_property

_CENTERING_ROWS = 101  # the median of this many rows is close enough to the mean


def _get_response(data: ColumnSet, rows: Rows) -> Array:
    y: Array = data.y_values[rows]
    return y


class CenteredTrainingSet:
    """What the path solvers need of one training set, as `standardized`.

    The rows are stored only if the columns outnumber them. `compute_response` replaces y, whose classes are codes.
    """

    def __init__(
        self,
        training_data: TrainingData,
        rows: Rows,
        design: DesignMatrixSpec,
        compute_response: Callable[[ColumnSet, Rows], Array] = _get_response,
    ) -> None:
        self.data, self.rows, self.design, self._compute_response = training_data, rows, design, compute_response
        self.backend = training_data.get_backend(rows)
        self.encoding = design.build_encoding(training_data.predictors, self.backend)
        self.column_names, self.row_count = self.encoding.names, self.backend.row_count
        self.is_wide = len(self.column_names) > self.row_count
        remedy = "Use fewer predictors, and leave out categorical columns with many levels."
        rank = min(len(self.column_names), self.row_count)
        limits.check_limit(rank, limits.MAX_PATH_RANK, "The lesser of the numbers of rows and of model columns", remedy)
        # Subtracting one of a column's own values removes any offset exactly, and turns a constant into 0.
        sample_rows = np.arange(training_data.row_count)[rows]
        sample_rows = sample_rows[:: len(sample_rows) // _CENTERING_ROWS + 1]
        self.centers = estimate_medians(
            np.vstack(
                [
                    self.encoding.compute_columns(training_data.predictors, sample_rows),
                    compute_response(training_data.column_set, sample_rows),
                ]
            ).T
        )
        self.dummies: CodedColumns | None = None
        self.standardized: StandardizedProblems
        if self.is_wide:
            self.stored_columns = self.build_columns_with_response(training_data.column_set, rows)
            self.standardized = RowProblems(
                self.stored_columns[1:], self.get_weights(training_data.column_set, rows)[None]
            )
        else:
            if factors := find_coded_factors(design, training_data.predictors, limits.MAX_ENCODED_COLUMNS):
                self.dummies = CodedColumns(design, factors, training_data.predictors, self.backend)
                self.centers[self.dummies.dummy_positions - 1] = 0
            self._sum_rows()
            if not is_downdate_accurate(self.cross_product_matrix[None], self.cross_product_matrix):
                # A few rows, or one level, have nearly all the weight, so center on the weighted means.
                self.centers += self.cross_product_matrix[0, 1:] / self.cross_product_matrix[0, 0]
                self.dummies = None
                self._sum_rows()
            self.standardized = self.standardize_cross_products(self.cross_product_matrix[None])
        if len(overflowing := np.flatnonzero(~np.isfinite(self.standardized.variances[0, :-1]))):
            raise DataError(
                f"{quote(self.column_names[overflowing[0]])} is too large to square. Rescale it, or lower its power."
            )

    def _sum_rows(self) -> None:
        self.total_sums = self.backend.map_reduce_chunks(self.compute_sums, self.data.column_set, self.floats_per_row)
        self.cross_product_matrix = self.expand_cross_products(self.total_sums)

    def restrict_to_rows(self, training_data: TrainingData, rows: Rows) -> CenteredTrainingSet:
        """Return the training set of the same design on `rows`, which is this object if they are its own."""
        is_same = training_data is self.data and (rows is self.rows or (isinstance(rows, slice) and rows == self.rows))
        return self if is_same else CenteredTrainingSet(training_data, rows, self.design)

    @property
    def floats_per_row(self) -> int:
        """The working memory of `compute_sums` and `combine_columns`."""
        return len(self.dummies.dense_encoding.names if self.dummies else self.column_names) + 2

    def build_columns(
        self, data: ColumnSet, rows: Rows, with_response: bool = False, excluded: CodedColumns | None = None
    ) -> Array:
        """Return 1, the centered columns but any `excluded`, and if `with_response` the centered response."""
        raw = (excluded.dense_encoding if excluded else self.encoding).compute_columns(data.predictors, rows)
        centers = self.centers[excluded.dense_positions[1:] - 1] if excluded else self.centers
        columns = np.empty((1 + len(raw) + with_response, *raw.shape[1:]))
        columns[0] = 1
        np.subtract(raw.T, centers[:-1], out=columns[1 : 1 + len(raw)].T)
        if with_response:
            columns[-1] = self._compute_response(data, rows) - centers[-1]
        return columns

    def build_columns_with_response(self, data: ColumnSet, rows: Rows) -> Array:
        """Return 1, the centered columns and the centered response, of shape (columns + 2, *rows)."""
        return self.build_columns(data, rows, with_response=True)

    def combine_columns(self, matrix: Array, data: ColumnSet, rows: Array, with_response: bool = False) -> Array:
        """Return linear combinations of `build_columns`, by one `matrix` or by one for each fold."""
        columns = self.build_columns(data, rows, with_response, excluded=self.dummies)
        if not self.dummies:
            return transform_columns(matrix, columns)
        combined = transform_columns(matrix[..., self.dummies.dense_positions[: len(columns)]], columns)
        self.dummies.add_effects(combined, matrix, data.predictors, rows)
        return combined

    def get_weights(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the weights of `rows`, or ones."""
        return np.ones(count_rows(rows)) if data.weights is None else data.weights[rows]

    def build_weighted_columns(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the columns with the response, times the square root of each row's weight."""
        columns = self.build_columns_with_response(data, rows)
        if data.weights is not None:
            columns *= np.sqrt(data.weights[rows])
        return columns

    def compute_sums(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the additive summary of `rows` that `expand_cross_products` takes."""
        if not self.dummies:
            return compute_gram(self.build_weighted_columns(data, rows))
        if not isinstance(rows, slice) and rows.ndim == 2:
            return np.array([self.compute_sums(data, fold_rows) for fold_rows in rows])
        dense = self.build_columns(data, rows, with_response=True, excluded=self.dummies)
        return self.dummies.compute_sums(dense, data.predictors, rows, self.get_weights(data, rows))

    def expand_cross_products(self, sums: Array) -> Array:
        """Return the cross-products of 1, the columns and the response."""
        return self.dummies.expand_cross_products(sums) if self.dummies else sums

    def standardize_cross_products(self, products: Array) -> GramProblems:
        """Return the problems for `products` of shape (training sets, columns + 2, columns + 2)."""
        return GramProblems(products, self.dummies.largest_positions - 1 if self.dummies else np.zeros(0, int))

    @cached_property
    def is_collinear(self) -> bool:
        """Whether the columns are exactly or nearly collinear. False if they outnumber the rows."""
        if self.is_wide:
            return False
        correlations = self.standardized.compute_gram_block(0, np.flatnonzero(self.standardized.is_varying[0]))
        return bool(estimate_condition_number(compute_inverse_cholesky(correlations)) > 1 / COLLINEARITY_THRESHOLD)

    @cached_property
    def qr_factor(self) -> Array:
        """The R factor of the weighted columns with the response."""
        return self.backend.compute_qr_factor(self.build_weighted_columns, self.data.column_set, len(self.centers))

    @cached_property
    def precise_standardized(self) -> StandardizedProblems:
        """`standardized`, or its equivalent from `qr_factor` if it has eigenvalues too small for the correlations."""
        if not self.is_collinear:
            return self.standardized
        rounding_errors = INPUT_ROUNDING * (1 + np.abs(self.centers) / self.standardized.scales[0])[:-1]
        problems = QrProblems(self.qr_factor[None], rounding_errors)
        eigenvalues = problems.compute_spectrum()[0]
        return problems if ((eigenvalues > 0) & (eigenvalues < COLLINEARITY_THRESHOLD)).any() else self.standardized

    def trains_on_every_level(self, splits: Splits) -> Array:
        """Return for each fold whether its training set has every level, and so the same columns as this one."""
        has_all_levels = np.ones(splits.fold_count, bool)
        for column in self.data.predictors:
            if column.levels:
                has_all_levels &= splits.trains_on_every_level(column)
        return has_all_levels
