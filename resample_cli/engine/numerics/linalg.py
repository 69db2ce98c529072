"""Linear algebra on stacks of small matrices, and fast estimates of location and scale.

Data matrices are stored transposed: columns lie along the first axis, and rows along the last.
"""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, overload

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.double_double import AnyPrecisionArray

EPSILON = float(np.finfo(float).eps)
MAX_REFINEMENT_ROUNDS = 6  # each round of iterative refinement gains at least two digits
REFINEMENT_TOLERANCE = 1e-2  # after a smaller correction, only rounding error remains
CANCELLATION_THRESHOLD = 1e-6  # a difference below this proportion of its operands has lost too many digits
SUBSAMPLE_SIZE = 500  # enough values to estimate a center or a scale
_MIN_PIVOT = 1e-15  # a smaller pivot is rounding error
_INDEPENDENCE_THRESHOLD = 1e-7  # a unit column with a longer residual on the earlier columns is never aliased


def compute_gram(columns: Array) -> Array:
    """Return the (p, p) Gram matrix of (p, rows) columns, or the (folds, p, p) ones of (p, folds, rows)."""
    stacked = columns.swapaxes(0, -2)
    products: Array = stacked @ stacked.mT
    return products


def compute_row_dots(first: Array, second: Array) -> Array:
    """Return the dot product of each row of two (p, ...) arrays. For orthonormal columns twice, it is the leverage."""
    products: Array = np.einsum("i...,i...->...", first, second)
    return products


@overload
def transform_columns(matrix: Array, columns: Array) -> Array: ...
@overload
def transform_columns(matrix: AnyPrecisionArray, columns: AnyPrecisionArray) -> AnyPrecisionArray: ...
def transform_columns(matrix: AnyPrecisionArray, columns: AnyPrecisionArray) -> AnyPrecisionArray:
    """Return the linear combinations of (p, ...) `columns` given by a (k, p) or (folds, k, p) `matrix`."""
    if matrix.ndim == 3:
        return (matrix @ columns.swapaxes(0, 1)).swapaxes(0, 1)
    flat: AnyPrecisionArray = matrix @ columns.reshape(len(columns), math.prod(columns.shape[1:]))
    return flat.reshape(len(matrix), *columns.shape[1:])


def compute_inverse_cholesky(grams: Array) -> Array:
    """Return the lower-triangular W with W G Wᵀ = I, for each G of about unit scale in (..., p, p) `grams`.

    LAPACK fails for the whole stack if one matrix is singular. In this block recursion a zero pivot only makes its row
    of W huge, which `estimate_condition_number` detects.
    """
    size = grams.shape[-1]
    if size <= 1:
        root: Array = np.maximum(grams, _MIN_PIVOT) ** -0.5
        return root
    half = size // 2
    factor = np.zeros(grams.shape)
    factor[..., :half, :half] = top = compute_inverse_cholesky(grams[..., :half, :half])
    lower = grams[..., half:, :half] @ top.mT
    factor[..., half:, half:] = bottom = compute_inverse_cholesky(grams[..., half:, half:] - lower @ lower.mT)
    factor[..., half:, :half] = -(bottom @ lower) @ top
    return factor


def estimate_condition_number(factor: Array) -> Array:
    """Estimate 1 / (the smallest eigenvalue of G) from its (..., p, p) inverse Cholesky `factor`.

    For G of unit scale, that is how much a solve magnifies rounding error. A factor with NaN gives infinity.
    """
    squares: Array = np.einsum("...ij,...ij->...i", factor, factor).max(axis=-1, initial=0)
    return np.where(squares >= 0, squares, np.inf)


def solve_with_factor(factor: Array, vectors: Array) -> Array:
    """Return G⁻¹v for (..., p) `vectors`, given the (..., p, p) `factor` W with W G Wᵀ = I."""
    solution: Array = np.vecmat(np.matvec(factor, vectors), factor)
    return solution


def accumulate_qr_factor(chunks: Iterable[Array]) -> Array:
    """Return the (p, p) factor R of the Householder QR of a matrix supplied as (p, rows) `chunks`.

    It keeps the digits that forming a Gram matrix loses.
    """
    factor: Any = None
    for columns in chunks:
        factor = np.linalg.qr((columns if factor is None else np.hstack([columns, factor.T])).T, mode="r")
    return np.pad(factor, [(0, factor.shape[1] - len(factor)), (0, 0)])


def orthonormalize_columns(columns: Array, rounding_errors: Array) -> tuple[Array, Array, dict[int, Array]]:
    """Orthonormalize (p, rows) `columns` of unit length by Gram-Schmidt with reorthogonalization.

    Return the (rank, rows) orthonormal vectors, the (rank, p) transform that maps `columns` to them, and the aliased
    columns. A column is aliased if it is a combination of earlier ones to within the (p,) `rounding_errors`. Its index
    maps to the (p,) combination of columns that is zero.
    """
    vectors, transform = np.zeros(columns.shape), np.zeros((len(columns), len(columns)))
    rank, aliased = 0, {}
    for index, (vector, combination) in enumerate(zip(columns, np.eye(len(columns)), strict=True)):
        for _ in range(MAX_REFINEMENT_ROUNDS):
            overlap = vectors[:rank] @ vector
            residual, combination = vector - overlap @ vectors[:rank], combination - overlap @ transform[:rank]
            length = np.linalg.norm(residual)
            if np.linalg.norm(overlap) <= max(REFINEMENT_TOLERANCE * length, EPSILON * np.abs(combination).sum()):
                break
            vector = combination @ columns  # recompute it, since large coefficients that cancel drift from the residual
        if length <= min(float(np.abs(combination) @ rounding_errors), _INDEPENDENCE_THRESHOLD):
            aliased[index] = np.where(np.abs(combination) > _INDEPENDENCE_THRESHOLD, combination, 0)
        else:
            vectors[rank], transform[rank] = residual / length, combination / length
            rank += 1
    return vectors[:rank], transform[:rank], aliased


def compute_pair_products(columns: Array) -> Array:
    """Return the (p(p + 1)/2, rows) products of all pairs of (p, rows) `columns`, in packed triangular order.

    The Gram matrices for many weight vectors are then one matrix product.
    """
    size = len(columns)
    products = np.empty((size * (size + 1) // 2, columns.shape[1]))
    for index in range(size):
        start = index * (index + 1) // 2
        np.multiply(columns[: index + 1], columns[index], out=products[start : start + index + 1])
    return products


def unpack_symmetric(sums: Array, size: int) -> Array:
    """Return (..., size, size) symmetric matrices from `sums`, whose last axis is in packed triangular order."""
    return np.take(sums, _get_packed_indices(size), axis=-1)


@cache
def _get_packed_indices(size: int) -> Array:
    index = np.arange(size)
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    positions: Array = high * (high + 1) // 2 + low
    return positions


def estimate_median(values: Array) -> float:
    """Return an element of `values` near their median. Subtracting it removes an offset, despite outliers."""
    return float(estimate_medians(values))


def estimate_medians(values: Array) -> Array:
    """Return the median, along the first axis, of an evenly spaced subsample of `values`."""
    sample = np.sort(values[:: len(values) // SUBSAMPLE_SIZE + 1], axis=0)
    medians: Array = sample[len(sample) // 2]
    return medians


def estimate_magnitude(values: Array) -> float:
    """Estimate the median absolute value of the nonzero `values`. Return 0 if all are zero."""
    return estimate_median(np.abs(values[values != 0])) if values.any() else 0.0


def compute_quantiles(values: Array, probabilities: Array, frequencies: Array | None) -> Array:
    """Return `np.quantile` of `values`, each repeated `frequencies` times."""
    if frequencies is None:
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    ends = frequencies[order].cumsum()
    ranks = probabilities * (ends[-1] - 1)
    low, high = values[order[ends.searchsorted([np.floor(ranks), np.ceil(ranks)], "right")]]
    quantiles: Array = low + ranks % 1 * (high - low)
    return quantiles
