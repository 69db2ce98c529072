"""Batches of standardized least-squares problems, one for each training set.

The columns and the response have mean 0 and variance 1. The solvers need only their correlations: the matrix G among
the columns, and the vector c with the response. The three subclasses store them as a Gram matrix, as rows, or as a QR
factor.
"""

from abc import ABC, abstractmethod

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.quadratic import BlockQuadratic
from resample_cli.engine.numerics.linalg import (
    EPSILON,
    compute_gram,
    compute_inverse_cholesky,
    estimate_condition_number,
    transform_columns,
)

# Sums computed by subtraction have lost too many digits if a smaller proportion of a column's sum of squares remains.
MIN_RETAINED_VARIANCE = 1e-4
COLLINEARITY_THRESHOLD = 1e-7  # the correlations hold a smaller eigenvalue to fewer than 8 digits
SPECTRUM_TOLERANCE = 16 * EPSILON  # in an eigenvalue or a singular value, relative to the largest
MIN_BLOCK_LEVELS = 400  # with fewer `dummy_columns`, the general solvers are as fast as a `BlockQuadratic`
BLOCK_SOLVE_COUNT = 2  # the second solve removes the error that its damping leaves in the first
_RANK_TOLERANCE = 1e-13  # a smaller singular value of unit-norm columns is rounding error


class StandardizedProblems(ABC):
    """The solvers' view of some training sets, which are the first axis of every array. A constant column becomes 0."""

    correlations: Array  # c, of shape (training sets, columns)

    def __init__(self, means: Array, variances: Array) -> None:
        """`means` and `variances` have shape (training sets, columns + 1), with the response last."""
        self.means, self.variances = means, variances
        self.scales = np.sqrt(np.where(variances > 0, variances, 1))
        self.is_varying = variances[:, :-1] > 0

    @abstractmethod
    def compute_gram_block(self, index: int, columns: Array) -> Array:
        """Return the block of G among `columns`, for training set `index`."""

    @abstractmethod
    def compute_gradients(self, index: int | slice, coefficients: Array) -> Array:
        """Return c − G β for `coefficients` of shape (fits, columns) in each training set that `index` selects."""

    @abstractmethod
    def compute_spectrum(self) -> tuple[Array, Array]:
        """Return G's eigenvalues, with 0 for rounding error, and as rows the projection of c on each eigenvector."""

    def unstandardize_coefficients(self, coefficients: Array) -> Array:
        """Convert (training sets, fits, columns) to the scale of the data, and prepend the intercept."""
        fits = np.insert(coefficients, 0, 0, axis=2)
        fits[..., 1:] *= (self.scales[:, -1:] / self.scales[:, :-1])[:, None]
        fits[..., 0] = self.means[:, -1:] - np.matvec(fits[..., 1:], self.means[:, :-1])
        return fits


class GramProblems(StandardizedProblems):
    """Problems from `sums`, the weighted cross-products of 1, the columns and the response.

    The columns should be roughly centered, except for dummy variables. `dummy_columns` has the indices of those of one
    predictor with many levels, or is empty.
    """

    def __init__(self, sums: Array, dummy_columns: Array) -> None:
        self.dummy_columns = dummy_columns
        means = sums[:, 0, 1:] / sums[:, :1, 0]
        products = sums[:, 1:, 1:] / sums[:, :1, :1] - means[:, :, None] * means[:, None]
        super().__init__(means, products.diagonal(axis1=1, axis2=2).copy())
        products /= self.scales[:, :, None] * self.scales[:, None]
        self.gram, self.correlations = products[:, :-1, :-1], products[:, -1, :-1]

    def compute_gram_block(self, index: int, columns: Array) -> Array:
        block: Array = self.gram[index][np.ix_(columns, columns)]
        return block

    def compute_gradients(self, index: int | slice, coefficients: Array) -> Array:
        covariances: Array = self.correlations[index, None] - coefficients @ self.gram[index]
        return covariances

    def compute_spectrum(self) -> tuple[Array, Array]:
        values, vectors = compute_eigendecomposition(self.gram)
        return values, vectors * np.matvec(vectors, self.correlations)[..., None]

    def build_block_quadratic(self, index: int) -> tuple[BlockQuadratic, Array]:
        """Return G and c of training set `index` with a leading constant column, and with uncentered `dummy_columns`.

        The slopes are the same, and the dummy variables are orthogonal. A constant column gets a diagonal entry of 1.
        """
        is_dummy = np.isin(np.arange(-1, self.gram.shape[1]), self.dummy_columns)
        means = np.append(1, (self.means / self.scales)[index, :-1] * is_dummy[1:])
        gram = np.outer(means, means)
        gram[1:, 1:] += self.gram[index]
        gram.flat[:: len(gram) + 1] += np.append(False, ~self.is_varying[index])
        return BlockQuadratic(gram, is_dummy), np.append(0, self.correlations[index])


class RowProblems(StandardizedProblems):
    """Problems with more columns than rows, for which G is never formed.

    `columns` has shape (columns + 1, rows), with the response last. `weights` has shape (training sets, rows).
    """

    def __init__(self, columns: Array, weights: Array) -> None:
        is_used = weights.any(axis=0)
        anchors = columns.T[weights.argmax(axis=1)]  # a training row, so that a constant column becomes exactly 0
        row_weights = weights[:, is_used] / weights.sum(axis=1, keepdims=True)
        centered = np.broadcast_to(columns, (len(weights), *columns.shape)).compress(is_used, axis=2)
        centered -= anchors[..., None]
        offsets = np.matvec(centered, row_weights)
        centered -= offsets[..., None]
        centered *= np.sqrt(row_weights)[:, None]
        super().__init__(anchors + offsets, np.vecdot(centered, centered))
        self._standardize_rows(centered)

    def _standardize_rows(self, centered: Array) -> None:
        centered /= self.scales[..., None]
        self.columns, self.response = centered[:, :-1], centered[:, -1]
        self.correlations = np.matvec(self.columns, self.response)

    def compute_gram_block(self, index: int, columns: Array) -> Array:
        selected = self.columns[index, columns]
        products: Array = selected @ selected.T
        return products

    def compute_gradients(self, index: int | slice, coefficients: Array) -> Array:
        columns = self.columns[index]
        covariances: Array = (self.response[index, None] - coefficients @ columns) @ columns.mT
        return covariances

    def compute_spectrum(self) -> tuple[Array, Array]:
        # The rows' cross-products have the same nonzero eigenvalues as G.
        values, vectors = compute_eigendecomposition(self.columns.mT @ self.columns)
        return values, (vectors * np.matvec(vectors, self.response)[..., None]) @ self.columns.mT


class QrProblems(RowProblems):
    """Problems with nearly collinear columns, such as a year's powers, from the R of their QR decomposition.

    `factors` cover 1, the columns and the response. A factor keeps twice the digits of G, and so distinguishes an
    eigenvalue of 1e-20 from 0. `rounding_errors` are the columns' own, relative to their standard deviations.
    """

    def __init__(self, factors: Array, rounding_errors: Array) -> None:
        factors, self.rounding_errors = factors / factors[:, :1, :1], rounding_errors
        centered = factors[:, 1:, 1:].mT.copy()  # rows that have the centered columns' cross-products
        StandardizedProblems.__init__(self, factors[:, 0, 1:], np.vecdot(centered, centered))
        self._standardize_rows(centered)

    def compute_spectrum(self) -> tuple[Array, Array]:
        left, singular_values, right = np.linalg.svd(self.columns, full_matrices=False)
        noise = (
            np.minimum(self.rounding_errors @ np.abs(left), COLLINEARITY_THRESHOLD)
            + SPECTRUM_TOLERANCE * singular_values[:, :1]
        )
        singular_values = np.where(singular_values > noise, singular_values, 0)
        return singular_values**2, left.mT * (singular_values * np.matvec(right, self.response))[..., None]


class WhiteningTransform:
    """A change of basis that makes the columns orthonormal on all rows, so that downdating their sums is accurate."""

    def __init__(self, factor: Array) -> None:
        norms = np.linalg.norm(factor, axis=0)
        norms[norms == 0] = 1
        left, singular_values, right = np.linalg.svd(factor / norms)
        is_retained = singular_values > _RANK_TOLERANCE
        self.whitening_matrix, self.inverse_matrix = (
            right[is_retained] / singular_values[is_retained, None] / norms,
            left.T[is_retained] @ factor,
        )

    def compute_gram(self, columns: Array) -> Array:
        """Return the cross-products of the whitened `columns`."""
        return compute_gram(transform_columns(self.whitening_matrix, columns))

    def compute_qr_factors(self, sums: Array) -> tuple[Array, Array]:
        """Return which training sets' whitened `sums` are accurate, and the R factors of their original columns."""
        is_accurate = estimate_condition_number(compute_inverse_cholesky(sums)) < 1 / MIN_RETAINED_VARIANCE
        cholesky_factors = np.linalg.cholesky(
            np.where(is_accurate[:, None, None], sums, np.eye(len(self.inverse_matrix)))
        )
        return is_accurate, np.asarray(np.linalg.qr(cholesky_factors.mT @ self.inverse_matrix, mode="r"))


def compute_centered_squares(sums: Array) -> Array:
    """Return each column's sum of squares about its mean, from stacked cross-products whose first column is 1."""
    squares: Array = sums.diagonal(axis1=1, axis2=2) - sums[:, 0] ** 2 / sums[:, :1, 0]
    return squares


def is_downdate_accurate(sums: Array, total: Array) -> Array:
    """Return which training sets' cross-products, `sums`, are accurate after their subtraction from `total`."""
    retained = np.column_stack([sums[:, 0, 0], compute_centered_squares(sums)[:, 1:]])
    return np.asarray((retained >= MIN_RETAINED_VARIANCE * total.diagonal()).all(axis=1))


def compute_eigendecomposition(grams: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, with 0 for rounding error, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(grams)
    return np.where(values > SPECTRUM_TOLERANCE * values[..., -1:], values, 0), vectors.mT
