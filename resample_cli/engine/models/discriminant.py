"""Linear and quadratic discriminant analysis, with unbiased covariances and priors from the training rows."""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import explain_not_estimable, find_dropped_columns
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import FastPath, FittedModel, Predictions, Predictor, TrainingData
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, compute_qr_factor, count_folds_in_cache, map_reduce
from resample_cli.engine.numerics.linalg import (
    compute_gram,
    compute_inverse_cholesky,
    compute_row_dots,
    estimate_condition_number,
    transform_columns,
)
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator
from resample_cli.errors import format_count, quote

_MIN_RETAINED_SCATTER = 1e-5  # a training set that retains less of the scatter in some direction is refitted
_MAX_CONDITION_NUMBER = 1e4  # a worse-conditioned scatter matrix is factored from the rows, not their sums
# A column is constant within a class if its norm there is below the first, or the second times the rounding error.
_MIN_NORM, _ROUNDING_MARGIN = 1e-11, 1e3


class DiscriminantFit(FittedModel):
    """LDA if `pooled`, with one scatter matrix for all classes; else QDA, with one for each."""

    def __init__(self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, pooled: bool) -> None:
        super().__init__(training_data, rows)
        self.basis, self.pooled = OrthonormalBasis(design, ColumnSet(training_data.predictors), self.backend), pooled
        self.codes, self.classes = training_data.y.values, np.arange(len(training_data.y.levels))
        self.column_count = self.basis.rank - 1
        self.floats_per_row = self.basis.width * (len(self.classes) + 1)
        blocks = map_reduce(self._compute_class_grams, rows, self.floats_per_row)
        self.counts, sums = blocks[:, 0, 0].astype(int), blocks[:, 0, 1:]
        self.means = sums / np.maximum(self.counts, 1)[:, None]
        # For each class, the matrix that turns its scatter into the identity.
        self.whiteners = np.tile(np.eye(self.column_count), (len(self.classes), 1, 1))
        if reason := explain_not_estimable(self.basis, design) or self._fit_whiteners(blocks):
            self.failure_reasons[0] = reason
        self.warnings = find_dropped_columns(self.basis)
        self.log_scales = _compute_log_determinants(self.whiteners)

    def _compute_columns(self, rows: Rows) -> Array:
        return self.basis.compute_columns(self.basis.column_set, rows)[1:]

    def _get_class_masks(self, rows: Rows) -> Array:
        class_masks: Array = np.equal.outer(self.classes, self.codes[rows])
        return class_masks

    def _compute_class_grams(self, rows: Rows) -> Array:
        """Return the count, sums and cross-products of each class's rows, as one Gram matrix a class."""
        columns = self.basis.compute_columns(self.basis.column_set, rows)
        columns[0] = 1
        return np.array(
            [
                compute_gram(columns.take(np.flatnonzero(class_masks), axis=1))
                for class_masks in self._get_class_masks(rows)
            ]
        )

    def _fit_whiteners(self, blocks: Array) -> str | None:
        """Fill `whiteners`, or return the reason that a covariance is singular."""
        present = np.flatnonzero(self.counts)
        for classes in ([present] if self.pooled else present[:, None]) if self.column_count else []:
            scope = "each class" if self.pooled else f"class {quote(self.data.y.levels[classes[0]])}"
            if (count := int(self.counts[classes].sum())) - len(classes) < self.column_count:
                return f"{format_count(count, 'row')} can't determine the covariance within {scope}"
            scatter = blocks[classes, 1:, 1:].sum(axis=0) - self.means[classes].T @ blocks[classes, 0, 1:]
            whitener = compute_inverse_cholesky(scatter)
            if estimate_condition_number(whitener) > _MAX_CONDITION_NUMBER:
                factor = self._factor_scatter(classes)
                constant_columns = np.flatnonzero(
                    np.abs(factor.diagonal()) < max(_ROUNDING_MARGIN * self.basis.rounding_error, _MIN_NORM)
                )
                if len(constant_columns):
                    name = quote(self.basis.terms[constant_columns[0] + 1].name)
                    collinear = ", or collinear with other predictors," if constant_columns[0] else ""
                    return f"{name} is constant{collinear} within {scope}"
                whitener = np.linalg.inv(factor).T
            self.whiteners[self.classes if self.pooled else classes] = whitener
        return None

    def _factor_scatter(self, classes: Array) -> Array:
        """Return the triangular factor of these classes' scatter, from a QR decomposition of their rows."""
        rows = np.arange(self.data.row_count)[self.rows]
        class_rows = rows[np.isin(self.codes[rows], classes)]
        return compute_qr_factor(
            lambda chunk: self._compute_columns(chunk) - self.means[self.codes[chunk]].T, class_rows, self.basis.width
        )

    def _compute_offsets(self, columns: Array) -> Array:
        """Return each row's whitened offset from each class mean, of shape (classes, columns, *rows)."""
        centers = np.matvec(self.whiteners, self.means).reshape(*self.means.shape, *[1] * (columns.ndim - 1))
        whiteners = self.whiteners[:1] if self.pooled else self.whiteners
        whitened = transform_columns(np.concatenate(whiteners), columns).reshape(len(whiteners), *columns.shape)
        offsets: Array = whitened - centers
        return offsets

    def _compute_score_terms(self, counts: Array) -> tuple[Array, Array]:
        """Return a and b in score = a − b × squared norm of the offset, for `counts` of shape (classes, folds, 1)."""
        if self.pooled:
            return np.log(counts), (counts.sum(axis=0, keepdims=True) - np.count_nonzero(counts, axis=0)) / 2
        degrees_of_freedom = np.maximum(counts - 1, 1)
        return np.log(counts) + self.log_scales[:, None, None] + self.column_count / 2 * np.log(
            degrees_of_freedom
        ), degrees_of_freedom / 2

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        columns = self.basis.combine_features(self.basis.transform, predictors, rows)[1:]
        intercepts, slopes = self._compute_score_terms(self.counts[:, None, None])
        return Predictions.from_class_scores(
            intercepts - slopes * _compute_squared_norms(self._compute_offsets(columns))
        )

    def count_parameters(self, candidate: int) -> float:
        """Count the parameters of the decision boundaries."""
        squares = 0 if self.pooled else self.column_count * (self.column_count + 1) // 2
        return (len(self.classes) - 1) * (1 + self.column_count + squares)

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        return (
            self.build_loo_fast_path(splits, np.zeros(splits.row_count))
            if splits.is_leave_one_out
            else self._build_block_fast_path(data, splits)
        )

    def build_loo_fast_path(self, splits: Splits, extra_squares: Array) -> FastPath:
        """Leave out each row by moving its class mean, and a rank-one downdate of the scatter.

        `extra_squares` (rows,) are squared norms in further whitened columns, in which every class has the mean 0.
        """
        # By the class of the row that is left out.
        same_class = np.eye(len(self.classes))
        intercepts, slopes = self._compute_score_terms(self.counts[:, None, None] - same_class[..., None])
        class_inflations = self.counts / (self.counts - 1)  # of its offset, as the mean moves away
        intercepts, slopes = intercepts[..., 0], slopes[..., 0] * np.where(same_class, class_inflations**2, 1)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            rows = splits.get_test_rows(folds)[:, 0]
            offsets, codes = self._compute_offsets(self._compute_columns(rows)), self.codes[rows]
            class_masks, inflations = np.equal.outer(self.classes, codes).astype(float), class_inflations.take(codes)
            distances = _compute_squared_norms(offsets) + extra_squares[rows]
            retained_scatter = 1 - inflations * compute_row_dots(distances, class_masks)
            scores = intercepts.take(codes, axis=1)
            if self.pooled:
                inner_products = np.einsum("cpr,pr->cr", offsets, np.einsum("cpr,cr->pr", offsets, class_masks))
                inner_products += extra_squares[rows]
            else:
                inner_products = distances * class_masks
                scores -= np.log(retained_scatter) / 2 * class_masks
            scores -= slopes.take(codes, axis=1) * (distances + inflations / retained_scatter * inner_products**2)
            return retained_scatter > _MIN_RETAINED_SCATTER, lambda *_: Predictions.from_class_scores(scores[..., None])

        return FastPath(fit_folds, lambda _: CACHE_FLOATS // self.floats_per_row)

    def _build_block_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        def summarize(data: ColumnSet, rows: Rows) -> Array:
            """Return the count, sums and cross-products of each class's offsets."""
            class_masks = self._get_class_masks(rows)[:, None]
            columns = np.concatenate(
                [class_masks, self._compute_offsets(self._compute_columns(rows)) * class_masks], axis=1
            )
            return np.stack([compute_gram(block) for block in columns], axis=-3)

        # Only the sum of the scatters matters when they are pooled.
        total = np.tile(
            np.eye(self.column_count + 1) / (len(self.classes) if self.pooled else 1), (len(self.classes), 1, 1)
        )
        total[:, 0, 0] = self.counts
        sum_train_rows = build_train_aggregator(splits, summarize, data, total, self.floats_per_row)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            blocks = sum_train_rows(folds).swapaxes(0, 1)
            counts, sums = blocks[..., 0, :1], blocks[..., 1:, :1]
            shifts = sums / counts[..., None]
            scatter = blocks[..., 1:, 1:] - shifts @ sums.mT
            factors = compute_inverse_cholesky(scatter.sum(axis=0, keepdims=True) if self.pooled else scatter)
            intercepts, slopes = self._compute_score_terms(counts)
            if not self.pooled:
                intercepts += _compute_log_determinants(factors)[..., None]

            def predict(data: ColumnSet, rows: Array) -> Predictions:
                whitened = factors @ (self._compute_offsets(self._compute_columns(rows)).swapaxes(1, 2) - shifts)
                return Predictions.from_class_scores(
                    intercepts - slopes * _compute_squared_norms(whitened.swapaxes(1, 2))
                )

            is_well_conditioned = estimate_condition_number(factors).max(axis=0) < 1 / _MIN_RETAINED_SCATTER
            return is_well_conditioned & (counts.min(axis=0)[:, 0] > 0), predict

        return FastPath(fit_folds, lambda size: count_folds_in_cache(self.floats_per_row, size))


def _compute_log_determinants(factors: Array) -> Array:
    logs: Array = np.log(np.abs(np.linalg.diagonal(factors))).sum(axis=-1)
    return logs


def _compute_squared_norms(offsets: Array) -> Array:
    squared_norms: Array = np.einsum("cp...,cp...->c...", offsets, offsets)
    return squared_norms
