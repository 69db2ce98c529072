"""Least squares, with every nested design from one orthonormal basis.

Q is the basis's orthonormal columns, and e is the residual of the widest design.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet, MemoryBackend, RowFunction
from resample_cli.engine.design_matrix.fit_warnings import explain_not_estimable, find_dropped_columns
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec, get_widest_spec
from resample_cli.engine.models.base import FastPath, FittedModel, Predictions, Predictor, TrainingData
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, count_folds_in_cache
from resample_cli.engine.numerics.double_double import to_double
from resample_cli.engine.numerics.linalg import (
    compute_inverse_cholesky,
    compute_row_dots,
    estimate_condition_number,
    transform_columns,
)
from resample_cli.engine.splitters.splits import Splits, build_train_aggregator
from resample_cli.parallel import parallel_map


class LinearFit(FittedModel):
    """The least-squares fits of nested `designs`, each of which uses a prefix of the columns of Q."""

    def __init__(self, training_data: TrainingData, rows: Rows, designs: Sequence[DesignMatrixSpec]) -> None:
        super().__init__(training_data, rows)
        self.designs = designs
        self.basis = basis = self._build_basis(get_widest_spec(designs))
        reasons = (explain_not_estimable(basis, design) for design in designs)
        self.failure_reasons = {index: reason for index, reason in enumerate(reasons) if reason}
        estimable = [design for index, design in enumerate(designs) if index not in self.failure_reasons]
        if estimable and self.failure_reasons:
            # Drop the designs that are not estimable, which would make the fast path unreliable in every fold.
            self.basis = basis = self._build_basis(get_widest_spec(estimable))
        self.warnings = find_dropped_columns(basis) if estimable else []
        self.floats_per_row = basis.width + len(designs)
        self.basis_sizes = np.array([basis.get_nested_rank(design) for design in designs])
        self.is_inexact = np.array([[not basis.is_exact_fit(size)] for size in self.basis_sizes])
        # (designs, rank): 1 where a design has that column of Q.
        self.column_masks = (np.arange(basis.rank) < self.basis_sizes[:, None]).astype(float)
        # A high power would magnify a coefficient that is only rounding error, at an extrapolated row.
        self.basis_coefficients = (
            self.column_masks * (np.arange(basis.rank) < basis.find_required_rank()) * basis.coefficients
        )
        # (designs, features + 1): maps the features and the response to each design's residual.
        self.residual_combinations = basis.build_residual_transform(self.basis_coefficients)

    def _build_basis(self, design: DesignMatrixSpec) -> OrthonormalBasis:
        return OrthonormalBasis(design, self.data.column_set, self.backend)

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        return Predictions(self.basis.predict_response(-self.residual_combinations[:, :-1], predictors, rows))

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform

        basis = self._build_basis(self.designs[candidate])
        transform = CoefficientTransform(basis)
        return list(zip(transform.names, transform.compute_least_squares_coefficients(basis), strict=True))

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        errors = self.basis.combine_columns(self.residual_combinations, data, rows)
        if not self.is_inexact.all():  # or rounding error would decide among the degrees that fit exactly
            errors[~self.is_inexact[..., None] & (errors**2 <= self.basis.rounding_squares)] = 0
        return Predictions.from_residuals(errors)

    def compute_training_rss(self) -> Array | None:
        squares: Array = np.square(self.residuals_in_basis[:, :-1]).sum(axis=1) + self.basis.residual_squares
        return squares if self.is_inexact.all() else None

    @cached_property
    def residuals_in_basis(self) -> Array:
        """Each design's residual as a combination of Q and e.

        A training set is fitted to these, not to y: the held-out errors are the same, and nothing large cancels.
        """
        combinations = np.column_stack(
            [(1 - self.column_masks) * to_double(self.basis.coefficients), np.ones(len(self.basis_sizes))]
        )
        residuals: Array = combinations * self.is_inexact
        return residuals

    def correct_residuals(self, corrections: Array) -> Array:
        """Return each design's residual as a combination of Q and e, after `corrections` to its coefficients."""
        residuals: Array = self.residuals_in_basis - np.insert(corrections, self.basis.rank, 0, axis=-1)
        return residuals

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        if splits.is_leave_one_out:
            return self._build_leverage_fast_path(data, splits)
        return self._build_gram_fast_path(data, splits)

    def _build_leverage_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        """Return the leave-one-out fast path, residual / (1 − leverage)."""

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            rows = splits.get_test_rows(folds)
            columns = self.basis.compute_columns(data, rows)
            errors = transform_columns(self.residuals_in_basis, columns)
            one_minus_leverage, used_count = np.ones(rows.shape), 0
            for design in np.argsort(self.basis_sizes):
                new_columns, used_count = columns[used_count : self.basis_sizes[design]], self.basis_sizes[design]
                one_minus_leverage -= compute_row_dots(new_columns, new_columns)
                errors[design] /= one_minus_leverage
            if data.weights is not None:
                errors /= np.sqrt(data.weights[rows])
            is_reliable = one_minus_leverage[:, 0] > self.basis.min_divisor
            return is_reliable, lambda *_: Predictions.from_residuals(errors)

        return FastPath(fit_folds, lambda _: CACHE_FLOATS // self.basis.width)

    def _build_gram_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        basis = self.basis
        total = np.diag([*np.ones(basis.rank), basis.residual_squares])
        sum_train_rows = build_train_aggregator(splits, basis.compute_gram, data, total, self.floats_per_row)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            condition_number, corrections = self.compute_corrections(sum_train_rows(folds))
            is_reliable = condition_number < 1 / basis.min_divisor
            combinations = basis.build_residual_transform(self.basis_coefficients + corrections) * self.is_inexact
            return is_reliable, lambda data, rows: Predictions.from_residuals(
                basis.combine_columns(combinations, data, rows)
            )

        return FastPath(fit_folds, lambda size: count_folds_in_cache(self.floats_per_row, size))

    def compute_corrections(self, grams: Array) -> tuple[Array, Array]:
        """Return the condition number of each training set's Gram matrix, and the change in its coefficients."""
        # The factor of a prefix of the columns is a prefix of the factor, so one serves every design.
        factor = compute_inverse_cholesky(grams[..., :-1, :-1])
        corrections = (self.residuals_in_basis @ grams[..., :-1] @ factor.mT * self.column_masks) @ factor
        condition_number = estimate_condition_number(factor)
        # Those of a set that must be refitted can be huge, and would cost the others digits in a double-double product.
        corrections[condition_number >= 1 / self.basis.min_divisor] = 0
        return condition_number, corrections

    def compute_fold_pair_rss(self, splits: Splits) -> Array | None:
        def build_scorer(grams: Array) -> Callable[[Array], Array] | None:
            condition_number, corrections = self.compute_corrections(grams)
            errors = self.correct_residuals(corrections)
            is_reliable = condition_number.max() < 1 / self.basis.min_divisor
            return (lambda test_sums: np.vecdot(errors @ test_sums, errors)) if is_reliable else None

        return self.score_fold_pairs(splits, self.basis.compute_gram, build_scorer)

    def score_fold_pairs(
        self,
        splits: Splits,
        summarize: RowFunction[Array],
        build_scorer: Callable[[Array], Callable[[Array], Array] | None],
    ) -> Array | None:
        """Compute `compute_fold_pair_rss` from one summary of each fold.

        `build_scorer` takes training sets' summaries, and returns a function from test summaries to sums of squared
        errors, or None if that would be inaccurate.
        """

        def summarize_fold(fold: int) -> Array:
            test_backend = MemoryBackend(splits.get_test_rows(np.array([fold]))[0])
            return test_backend.map_reduce_chunks(summarize, self.data.column_set, self.floats_per_row)

        fold_sums = np.array(list(parallel_map(summarize_fold, range(splits.fold_count))))
        squares = np.zeros((len(self.basis_sizes), splits.fold_count, splits.fold_count))
        for fold in range(splits.fold_count - 1):
            later_sums = fold_sums[fold + 1 :]
            if not (compute_test_rss := build_scorer(fold_sums.sum(axis=0) - fold_sums[fold] - later_sums)):
                return None
            squares[:, fold, fold + 1 :] = compute_test_rss(later_sums).T
            squares[:, fold + 1 :, fold] = compute_test_rss(fold_sums[fold]).T
        return squares
