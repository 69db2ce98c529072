"""The Cholesky factorization of a `SplitMatrix`'s Gram matrix, with its first categorical column eliminated.

That column's block is diagonal, so eliminating it subtracts each level's mean from the other columns (Frisch, Waugh and
Lovell). Those form the border: the levels of the other categorical columns, followed by the dense columns.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.linalg import compute_gram, estimate_condition_number, solve_with_factor
from resample_cli.engine.numerics.split_matrix import SplitMatrix

_ZERO_PIVOT = 1e-11  # of a column's squared norm; a smaller residual on the earlier columns may be rounding error
_MAX_LAPACK_SIZE = 32  # a larger triangle is inverted faster by blocks


class BorderedGram(NamedTuple):
    """A Gram matrix whose leading block is diagonal. Any leading axes index a batch."""

    diagonal: Array  # (..., levels)
    cross: Array  # (..., border, levels)
    border: Array  # (..., border, border)

    @staticmethod
    def from_matrix(matrix: SplitMatrix, weights: Array) -> BorderedGram:
        """Return XᵀWX for non-negative (rows,) `weights`, or one for each fold of consecutive rows if (folds, rows)."""
        fold_shape, counts = weights.shape[:-1], matrix.level_counts
        fold_count, flat_weights = math.prod(fold_shape), weights.ravel()
        cells = matrix.codes  # each row's fold and level
        if fold_count > 1:
            folds = np.arange(fold_count).repeat(weights.shape[-1])
            cells = [folds * count + codes for codes, count in zip(matrix.codes, counts, strict=True)]
        by_fold = SplitMatrix(matrix.dense, cells, [fold_count * count for count in counts])
        weighted = matrix.dense * flat_weights

        def sum_dense(index: int) -> Array:
            sums = by_fold.sum_by_level(index, weighted).reshape(matrix.dense_count, *fold_shape, counts[index])
            return sums.swapaxes(0, -2)

        def cross_tabulate(first: int, second: int) -> Array:
            codes, size = cells[first] * counts[second] + matrix.codes[second], counts[first] * counts[second]
            return np.bincount(codes, flat_weights, fold_count * size).reshape(*fold_shape, -1, counts[second])

        starts, size = np.cumsum([0, *counts]) - counts[0], matrix.column_count - counts[0]
        blocks, dense = [slice(start, stop) for start, stop in pairwise(starts)], slice(starts[-1], size)
        border = np.zeros((*fold_shape, size, size))
        for index, block in enumerate(blocks[1:], start=1):
            diagonal = np.arange(block.start, block.stop)
            border[..., diagonal, diagonal] = by_fold.sum_by_level(index, flat_weights).reshape(*fold_shape, -1)
            tables = [*(cross_tabulate(later, index) for later in range(index + 1, len(counts))), sum_dense(index)]
            border[..., block.stop :, block] = np.concatenate(tables, axis=-2)
            border[..., block, block.stop :] = border[..., block.stop :, block].mT
        border[..., dense, dense] = compute_gram(
            matrix.dense.reshape(matrix.dense_count, *weights.shape) * np.sqrt(weights)
        )
        cross = np.concatenate([*(cross_tabulate(index, 0) for index in range(1, len(counts))), sum_dense(0)], axis=-2)
        return BorderedGram(by_fold.sum_by_level(0, flat_weights).reshape(*fold_shape, -1), cross, border)

    def pack(self) -> Array:
        """Return one (..., 1 + border, levels + border) array, which is additive over rows."""
        first_row = np.concatenate([self.diagonal, np.zeros(self.border.shape[:-1])], axis=-1)
        return np.concatenate([first_row[..., None, :], np.concatenate([self.cross, self.border], axis=-1)], axis=-2)

    @staticmethod
    def unpack(sums: Array) -> BorderedGram:
        """Return views of the result of `pack`."""
        level_count = sums.shape[-1] - sums.shape[-2] + 1
        return BorderedGram(sums[..., 0, :level_count], sums[..., 1:, :level_count], sums[..., 1:, level_count:])

    def drop_last_column(self) -> BorderedGram:
        """Return the Gram matrix without the border's last column."""
        return BorderedGram(self.diagonal, self.cross[..., :-1, :], self.border[..., :-1, :-1])

    def eliminate_levels(self) -> tuple[Array, Array]:
        """Return the border's (..., border, levels) means, and its Gram matrix after they are subtracted."""
        means = self.cross * _invert_positive(self.diagonal)[..., None, :]
        return means, self.border - means @ self.cross.mT


class SplitCholesky:
    """Solves the normal equations of `gram`, whose last `dense_count` columns are dense.

    Vectors are in the column order of a `SplitMatrix`. A column gets the coefficient 0 unless it is in the (columns,)
    mask `is_free` and is independent of the earlier ones, as in R. `pivots` has each column's squared residual on the
    earlier ones, as a proportion of its squared norm, or 0 for such a column.
    """

    def __init__(self, gram: BorderedGram, dense_count: int, is_free: Array) -> None:
        self.dense_count, self.level_count = dense_count, gram.diagonal.shape[-1]
        self.inverse_diagonal = _invert_positive(gram.diagonal)
        self.border_size = gram.border.shape[-1]
        self.means, self.schur_complement = gram.eliminate_levels()
        squared_norms = gram.border.diagonal(axis1=-2, axis2=-1)
        scales = np.sqrt(_invert_positive(squared_norms)) * self._split_vector(is_free)[1]
        scaled = self.schur_complement * scales[..., None, :] * scales[..., None]
        indices = np.arange(scaled.shape[-1])
        scaled[..., indices, indices] += scales == 0  # so that LAPACK accepts the columns that are left out
        self.factor = _compute_rank_revealing_factor(scaled) * scales[..., None, :]
        border_pivots = _invert_positive(np.square(self.factor.diagonal(axis1=-2, axis2=-1)) * squared_norms)
        self.pivots = self.join_vector(gram.diagonal > 0, border_pivots)

    @staticmethod
    def from_matrix(matrix: SplitMatrix, weights: Array, is_free: Array) -> SplitCholesky:
        """Factorize XᵀWX for non-negative (rows,) `weights`."""
        return SplitCholesky(BorderedGram.from_matrix(matrix, weights), matrix.dense_count, is_free)

    def solve(self, vectors: Array) -> Array:
        """Return the (..., columns) coefficients for the (..., columns) right-hand sides `vectors`."""
        levels, border = self._split_vector(vectors)
        if self.factor.ndim == 2:  # one matrix product serves every vector
            border = (border - levels @ self.means.T) @ self.factor.T @ self.factor
            return self.join_vector(levels * self.inverse_diagonal - border @ self.means, border)
        border = solve_with_factor(self.factor, border - np.matvec(self.means, levels))
        return self.join_vector(levels * self.inverse_diagonal - np.vecmat(border, self.means), border)

    def estimate_condition_number(self, total: BorderedGram) -> Array:
        """Estimate how much a solve magnifies rounding errors that are proportional to the Gram matrix `total`."""
        return estimate_condition_number(self.factor * np.sqrt(total.border.diagonal()))

    def orthonormalize_rows(self, matrix: SplitMatrix) -> Array:
        """Return the (1 + border, rows) nonzero entries of `matrix` in the orthonormal basis, the level's first."""
        columns = self.factor[:, self.border_size - self.dense_count :] @ matrix.dense
        columns -= self._transformed_means.take(matrix.codes[0], axis=1)
        for codes, levels in zip(matrix.codes[1:], matrix.level_slices[1:], strict=True):
            columns += self.factor.take(codes + (levels.start - matrix.level_slices[1].start), axis=1)
        return np.vstack([np.sqrt(self.inverse_diagonal)[matrix.codes[0]], columns])

    def compute_squared_norm(self, other: BorderedGram) -> float:
        """Return the squared Frobenius norm of the `other` Gram matrix in the orthonormal basis."""
        cross = other.cross - self.means * other.diagonal
        border = self.factor @ (other.border - cross @ self.means.T - self.means @ other.cross.T) @ self.factor.T
        cross_squares = np.square(self.factor @ cross).sum(axis=0) @ self.inverse_diagonal
        return float(
            np.square(other.diagonal * self.inverse_diagonal).sum() + 2 * cross_squares + np.vdot(border, border)
        )

    @cached_property
    def _transformed_means(self) -> Array:
        means: Array = self.factor @ self.means
        return means

    def _split_vector(self, vectors: Array) -> tuple[Array, Array]:
        dense, levels, others = np.split(vectors, [self.dense_count, self.dense_count + self.level_count], axis=-1)
        return levels, np.concatenate([others, dense], axis=-1)

    def join_vector(self, levels: Array, border: Array) -> Array:
        """Return the (..., columns) vector with these entries for the first categorical column and the border."""
        others, dense = np.split(border, [border.shape[-1] - self.dense_count], axis=-1)
        return np.concatenate([dense, levels, others], axis=-1)


def _invert_positive(values: Array) -> Array:
    inverses: Array = 1 / np.where(values > 0, values, np.inf)
    return inverses


def _compute_rank_revealing_factor(grams: Array) -> Array:
    """Return `compute_inverse_cholesky(grams)`, with a zero row for each column that depends on earlier ones."""
    size = grams.shape[-1]
    if size <= 1:
        root: Array = np.where(grams > _ZERO_PIVOT, grams, np.inf) ** -0.5
        return root
    if size <= _MAX_LAPACK_SIZE and grams.ndim == 2:
        with suppress(np.linalg.LinAlgError):
            triangle = np.linalg.cholesky(grams)
            if triangle.diagonal().min() ** 2 > _ZERO_PIVOT:
                return np.linalg.inv(triangle.T).T
    half = size // 2
    factor = np.zeros(grams.shape)
    factor[..., :half, :half] = top = _compute_rank_revealing_factor(grams[..., :half, :half])
    lower = grams[..., half:, :half] @ top.mT
    factor[..., half:, half:] = bottom = _compute_rank_revealing_factor(grams[..., half:, half:] - lower @ lower.mT)
    factor[..., half:, :half] = -(bottom @ lower) @ top
    return factor
