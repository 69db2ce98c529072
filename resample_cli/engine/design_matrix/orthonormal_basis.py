"""An orthonormal basis of a model's columns on a set of rows, in which each lower degree is a prefix."""

import math
from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.numerics.chunks import subsample_rows
from resample_cli.engine.numerics.double_double import (
    DOUBLE_DOUBLE_EPSILON,
    AnyPrecisionArray,
    Precision,
    assign_values,
    to_double,
    to_double_double,
)
from resample_cli.engine.numerics.linalg import (
    EPSILON,
    MAX_REFINEMENT_ROUNDS,
    REFINEMENT_TOLERANCE,
    compute_gram,
    compute_inverse_cholesky,
    estimate_condition_number,
    estimate_magnitude,
    estimate_median,
    orthonormalize_columns,
    transform_columns,
)
from resample_cli.errors import DataError, quote

_MAX_UNREFINED_CONDITION = 16.0  # up to this, one Cholesky pass is orthonormal to 1e-13
_MAX_DOUBLE_CONDITION = 1e5  # beyond this, doubles can't guarantee an accuracy of 1e-8
_NEARLY_EXACT_PROPORTION = 1e-4  # of y's sum of squares; smaller residuals have lost digits to cancellation
# A fast path divides by 1 − leverage, or by a training set's smallest eigenvalue, which magnifies rounding error.
_MAX_RELATIVE_ERROR = 1e-9  # a tenth of the documented accuracy
_MIN_DIVISOR, _SAFE_DIVISOR = 1e-6, 1e-2
# A fit is exact if its residuals are this small relative to y's spread, and each relative to its own row's y.
_EXACT_FIT_TOLERANCE, _EXACT_ROW_TOLERANCE = 8 * EPSILON, 1e-6


class OrthonormalBasis:
    """Orthonormal columns Q on the rows of `backend` and, if `data` has a response, the fit y = Q c + e.

    The offset and `center` are subtracted from y first. With weights, Q is orthonormal once each row is multiplied by
    the square root of its weight. The inputs are the features followed by y, and `width` counts them.

    `transform` (rank, features) maps the features to Q, `matrix` maps the inputs to Q and e, and `coefficients` is c. A
    feature that is collinear with earlier ones is dropped, and `aliased` maps its index to the combination of features
    that is zero.

    Well-conditioned features need one pass of Cholesky QR. Others are reorthogonalized, in double-double arithmetic if
    necessary.
    """

    def __init__(self, design: DesignMatrixSpec, data: ColumnSet, backend: Backend) -> None:
        self.features = design.build_features(data.predictors, backend)
        self.design, self.column_set, self.predictors, self.backend = design, data, data.predictors, backend
        self.has_response = data.y is not None
        self.center = 0.0
        if self.has_response and self.features.has_constant:
            self.center = estimate_median(to_double(design.center_response(data, subsample_rows(backend.rows), 0)))
        self.width = len(self.features.terms) + self.has_response
        self.precision: Precision = to_double
        self.aliased: dict[int, Array] = {}
        self._collinear_indices = [
            index for index, term in enumerate(self.features.terms) if term.name in design.collinear_features
        ]

        products = backend.map_reduce_chunks(
            lambda data, rows: compute_gram(self._compute_weighted_inputs(data, rows)), data, self.width
        )
        feature_count = len(self.features.terms)
        self.norms = np.sqrt(products.diagonal()[:feature_count])
        if not np.isfinite(self.norms).all():
            name = quote(self.features.terms[np.isfinite(self.norms).argmin()].name)
            raise DataError(f"The model column {name} is too large to compute with. Rescale its variables.")
        self.norms[self.norms == 0] = 1  # such as a combination of levels that no row has; it becomes aliased
        factor = compute_inverse_cholesky(products[:feature_count, :feature_count] / np.outer(self.norms, self.norms))
        self.total_squares = float(products[-1, -1])
        self.rounding_squares = _EXACT_FIT_TOLERANCE**2 * self.total_squares
        if estimate_condition_number(factor) < _MAX_DOUBLE_CONDITION**2:
            coefficients = (factor / self.norms) @ products[:feature_count, -1]
        else:
            # Rᵀ has the same Gram matrix as the features, but only `width` rows.
            columns = backend.compute_qr_factor(self._compute_weighted_inputs, data, self.width).T
            columns = columns[:, : backend.row_count]  # the rest is zero
            vectors, factor, aliased = orthonormalize_columns(
                columns[:feature_count] / self.norms[:, None], self.features.estimate_input_rounding()
            )
            self.aliased = {index: combination / self.norms for index, combination in aliased.items()}
            coefficients = vectors @ columns[-1]
        self.terms = [term for index, term in enumerate(self.features.terms) if index not in self.aliased]
        self.transform: AnyPrecisionArray = factor / self.norms
        self.coefficients: AnyPrecisionArray = coefficients
        self.residual_squares = self.total_squares - float(coefficients @ coefficients)
        self.matrix = self._build_matrix()

        self.condition_number = float(estimate_condition_number(factor)) ** 0.5
        self.rounding_error = EPSILON * self.condition_number**2
        is_nearly_exact = self.has_response and self.residual_squares < _NEARLY_EXACT_PROPORTION * self.total_squares
        # More precision can't compensate for too few rows.
        is_underdetermined = feature_count > backend.row_count == self.rank
        self._is_refined = (
            self.condition_number > _MAX_UNREFINED_CONDITION or is_nearly_exact
        ) and not is_underdetermined
        if self._is_refined:
            self._refine()
            self.rounding_error = max(EPSILON, self.condition_number * self._epsilon)
        self.min_divisor = self.compute_min_divisor(1)

    def compute_min_divisor(self, magnification: float) -> float:
        """Return the smallest safe divisor for a fast path that first multiplies Q's error by `magnification`."""
        # The error of the residuals is magnified by the square root of the divisor.
        residual_divisor = (10 * self._epsilon * self._estimate_cancellation() / _MAX_RELATIVE_ERROR) ** 2
        return max(self.compute_min_column_divisor(magnification), min(residual_divisor, _SAFE_DIVISOR))

    def compute_min_column_divisor(self, magnification: float = 1) -> float:
        """Like `compute_min_divisor`, for a fast path that the error of the residuals doesn't affect."""
        return min(max(self.rounding_error * magnification / _MAX_RELATIVE_ERROR, _MIN_DIVISOR), _SAFE_DIVISOR)

    @property
    def rank(self) -> int:
        """The number of columns of Q."""
        return len(self.terms)

    def get_nested_rank(self, design: DesignMatrixSpec) -> int:
        """Return the number of leading columns of Q that span the nested `design`."""
        return sum(term.degree <= design.degree for term in self.terms)

    def compute_columns(self, data: ColumnSet, rows: Rows) -> Array:
        """Return Q, followed by e if there is a response, as (columns, *rows.shape), times the root weights."""
        return self._apply_weights(self.combine_columns(self.matrix, data, rows), data, rows)

    def compute_gram(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the Gram matrix of Q and e on `rows`, or one for each fold if they are (folds, rows)."""
        if self._is_refined or count_rows(rows) < 4 * self.width:
            return compute_gram(self.compute_columns(data, rows))
        # This is as accurate as the basis, which came from the same products, and avoids transforming every row.
        matrix = to_double(self.matrix)
        products: Array = matrix @ compute_gram(self._compute_weighted_inputs(data, rows)) @ matrix.T
        return products

    def _build_matrix(self) -> AnyPrecisionArray:
        """Return the matrix that maps the inputs to Q and e."""
        if not self.has_response:
            return self.transform
        matrix = self.precision(np.zeros((self.rank + 1, self.width)))
        matrix[:-1, :-1], matrix[-1] = self.transform, self.build_residual_transform(self.coefficients)
        return matrix

    def to_feature_coefficients(self, coefficients: AnyPrecisionArray) -> AnyPrecisionArray:
        """Convert (..., rank) coefficients of Q to (..., features) coefficients."""
        # In this order, a double-double product is accurate for every feature, regardless of its scale.
        flat = coefficients.reshape(math.prod(coefficients.shape[:-1]), self.rank)
        transposed: AnyPrecisionArray = self.transform.swapaxes(0, 1) @ flat.swapaxes(0, 1)
        return transposed.swapaxes(0, 1).reshape(*coefficients.shape[:-1], len(self.norms))

    def build_residual_transform(self, coefficients: AnyPrecisionArray) -> AnyPrecisionArray:
        """Return the (..., width) combinations of the inputs that give y − Q c, for (..., rank) `coefficients` c."""
        combinations = self.precision(np.ones((*coefficients.shape[:-1], self.width)))
        combinations[..., :-1] = -self.to_feature_coefficients(coefficients)
        return combinations

    def is_exact_fit(self, rank: int) -> bool:
        """Return whether the first `rank` columns fit y up to rounding error."""
        if self._compute_residual_squares(rank) > self.rounding_squares:
            return False
        # The spread may come from an outlier, whose rounding error exceeds every other row's y.
        data, rows = self.column_set, subsample_rows(self.backend.rows)
        is_used = np.arange(self.rank)[None] < rank
        residuals = self.combine_columns(self.build_residual_transform(is_used * self.coefficients), data, rows)
        magnitudes = np.abs(to_double(self._compute_inputs(data, rows))[-1])
        return not magnitudes.any() or bool(
            (np.abs(residuals) <= _EXACT_ROW_TOLERANCE * (magnitudes + estimate_magnitude(magnitudes))).all()
        )

    def has_imprecise_residuals(self, rank: int) -> bool:
        """Return whether the first `rank` columns leave nonzero residuals too small even for double-double accuracy."""
        if not self.has_response or self.precision is not to_double_double:
            return False
        min_squares = (self._epsilon / _MAX_RELATIVE_ERROR) ** 2 * self._compute_term_squares()
        return self._compute_residual_squares(rank) < min_squares and not self.is_exact_fit(rank)

    def find_required_rank(self) -> int:
        """Return the rank or, for an exact fit, the fewest leading columns that achieve it."""
        if not self.is_exact_fit(self.rank):
            return self.rank
        return next(rank for rank in range(self.rank + 1) if self.is_exact_fit(rank))

    def estimate_coefficient_rounding(self) -> float:
        """For an exact fit, bound the error in Q's coefficients due to the rounding of y and of the arithmetic."""
        arithmetic_error = self._epsilon * self.condition_number * math.sqrt(self._compute_term_squares())
        squares = min(100 * max(self.residual_squares, arithmetic_error**2), self.rounding_squares)
        return math.sqrt(squares)

    def _compute_residual_squares(self, rank: int) -> float:
        omitted = to_double(self.coefficients[rank:])
        return float(self.residual_squares + omitted @ omitted)

    def compute_double_double_transform(self) -> AnyPrecisionArray:
        """Return `transform` refined so that Q is orthonormal in double-double precision, with the same span."""

        def compute_products(data: ColumnSet, rows: Rows) -> AnyPrecisionArray:
            columns = transform_columns(
                self.transform, self.features.compute_columns(data.predictors, rows, to_double_double)
            )
            weighted = columns if data.weights is None else columns * data.weights[rows]
            return to_double_double(weighted @ columns.swapaxes(0, 1))

        overlaps = to_double(
            self.backend.map_reduce_chunks(compute_products, self.column_set, self.width) - np.eye(self.rank)
        )
        # To first order in the overlaps, this is Cholesky's factor.
        correction = to_double_double(np.tril(overlaps) - np.diag(overlaps.diagonal()) / 2)
        return self.transform - self.to_feature_coefficients(correction)

    def combine_columns(self, matrix: AnyPrecisionArray, data: ColumnSet, rows: Rows) -> Array:
        """Return the combinations `matrix` of the inputs at `rows`, unweighted."""
        return to_double(transform_columns(matrix, self._compute_inputs(data, rows)))

    def combine_features(self, matrix: AnyPrecisionArray, predictors: Sequence[Column], rows: Rows) -> Array:
        """Return the combinations `matrix` of the features at `rows` of `predictors`, which may be new data."""
        return to_double(transform_columns(matrix, self.features.compute_columns(predictors, rows, self.precision)))

    def predict_response(self, matrix: AnyPrecisionArray, predictors: Sequence[Column], rows: Rows) -> Array:
        """Return `combine_features` on the scale of y, by adding the center and the offset."""
        centered, offset = self.combine_features(matrix, predictors, rows), self.design.compute_offset(predictors, rows)
        return self.center + (centered if offset is None else centered + offset)

    def _compute_weighted_inputs(self, data: ColumnSet, rows: Rows) -> Array:
        return self._apply_weights(to_double(self._compute_inputs(data, rows)), data, rows)

    def _apply_weights(self, columns: Array, data: ColumnSet, rows: Rows) -> Array:
        if self.column_set.weights is not None and data.weights is not None:
            columns *= np.sqrt(data.weights[rows])
        return columns

    def _compute_inputs(self, data: ColumnSet, rows: Rows) -> AnyPrecisionArray:
        columns = self.features.compute_columns(data.predictors, rows, self.precision, extra_count=self.has_response)
        if self._collinear_indices:
            columns[self._collinear_indices] = 0  # which makes them aliased
        if self.has_response:
            assign_values(columns, -1, self.design.center_response(data, rows, self.center, self.precision))
        return columns

    @property
    def _epsilon(self) -> float:
        return DOUBLE_DOUBLE_EPSILON * self.width if self.precision is to_double_double else EPSILON

    def _compute_term_squares(self) -> float:
        """Return the sum of squares of the terms whose sum is the residuals."""
        if not self.has_response:
            return 0
        terms = to_double(self.matrix[-1, :-1]) * self.norms
        return max(float(terms @ terms), self.total_squares)

    def _estimate_cancellation(self) -> float:
        """Return the ratio of the size of the residuals' terms to the size of the residuals."""
        residual_squares = max(self.residual_squares, self.rounding_squares)
        return math.sqrt(self._compute_term_squares() / residual_squares) if residual_squares else 1

    def _refine(self) -> None:
        """Reorthogonalize until convergence, switching to double-double precision if doubles are not enough."""
        for _ in range(MAX_REFINEMENT_ROUNDS):
            if self._needs_double_double():
                self.precision = to_double_double
                self.features = self.design.build_features(self.predictors, self.backend, to_double_double)
                self.transform = to_double_double(self.transform)
                self.coefficients = to_double_double(self.coefficients)
                self.matrix = self._build_matrix()
            if self._reorthogonalize() and not self._needs_double_double():
                break

    def _needs_double_double(self) -> bool:
        return (
            self.precision is to_double
            and max(self.condition_number, self._estimate_cancellation()) > _MAX_DOUBLE_CONDITION
        )

    def _reorthogonalize(self) -> bool:
        """Remove the overlap that rounding error left between Q's columns and e. Return whether it was negligible."""
        products = self.backend.map_reduce_chunks(self.compute_gram, self.column_set, self.width)
        factor = compute_inverse_cholesky(products[: self.rank, : self.rank])
        change = factor - np.eye(self.rank)
        self.transform = self.transform + self.to_feature_coefficients(change)
        has_converged = bool(np.abs(change).max(initial=0) < REFINEMENT_TOLERANCE)
        if self.has_response:
            coefficients = self.precision(np.zeros(self.rank))
            for _ in range(2):  # the second round reaches double-double precision
                coefficients += np.linalg.solve(factor.T, to_double(self.coefficients - factor.T @ coefficients))
            correction = factor @ products[:-1, -1]
            self.coefficients = coefficients + correction
            self.residual_squares = float(products[-1, -1] - correction @ correction)
            is_rounding = correction @ correction <= self.rounding_squares and self.is_exact_fit(self.rank)
            has_converged &= is_rounding or correction @ correction <= self.residual_squares
        self.matrix = self._build_matrix()
        return has_converged
