"""A design matrix stored as a dense block beside the integer codes of categorical columns, as in tabmat.

A product costs one operation per row for each categorical column, for any number of levels. The Gram block of two
categorical columns is their cross-tabulation.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise

import numpy as np

from resample_cli.columns import Array, Rows


class SplitMatrix:
    """The (p, rows) `dense` columns, followed by a dummy variable for every level of each categorical column.

    Each element of `codes` is a (rows,) integer array, with values below the matching element of `level_counts`.
    `level_slices` has the column indices of each categorical column. No reference level is dropped.
    """

    def __init__(self, dense: Array, codes: Sequence[Array], level_counts: Sequence[int]) -> None:
        self.dense, self.level_counts = dense, tuple(level_counts)
        self.codes = [np.asarray(column, np.intp) for column in codes]  # or each `take` and `bincount` converts them
        self.dense_count, self.row_count = dense.shape
        bounds = list(accumulate(level_counts, initial=self.dense_count))
        self.level_slices = [slice(start, stop) for start, stop in pairwise(bounds)]
        self.column_count = bounds[-1]

    def take_rows(self, rows: Rows) -> SplitMatrix:
        """Return the matrix of `rows`, with the same columns."""
        dense = self.dense[:, rows] if isinstance(rows, slice) else self.dense.take(rows, axis=1)
        return SplitMatrix(dense, [column[rows] for column in self.codes], self.level_counts)

    def matvec(self, coefficients: Array) -> Array:
        """Return Xβ as (..., rows), for (..., columns) `coefficients`."""
        products: Array = coefficients[..., : self.dense_count] @ self.dense
        for column, levels in zip(self.codes, self.level_slices, strict=True):
            products += coefficients[..., levels].take(column, axis=-1)
        return products

    def rmatvec(self, values: Array) -> Array:
        """Return Xᵀv as (..., columns), for (..., rows) `values`."""
        level_sums = (self.sum_by_level(index, values) for index in range(len(self.codes)))
        return np.concatenate([values @ self.dense.T, *level_sums], axis=-1)

    def sum_by_level(self, index: int, values: Array) -> Array:
        """Return the (..., levels) sums of (..., rows) `values` within each level of categorical column `index`."""
        column, level_count = self.codes[index], self.level_counts[index]
        sums = np.empty((*values.shape[:-1], level_count))
        for position in np.ndindex(values.shape[:-1]):
            sums[position] = np.bincount(column, values[position], level_count)
        return sums

    def cross_tabulate(self, first: int, second: int, weights: Array | None = None) -> Array:
        """Return the total of `weights` for each pair of levels of categorical columns `first` and `second`."""
        shape = self.level_counts[first], self.level_counts[second]
        cells = self.codes[first] * shape[1] + self.codes[second]
        return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)

    def gram(self, weights: Array | None = None) -> Array:
        """Return the (columns, columns) matrix XᵀWX, for (rows,) `weights` of any sign."""
        gram, dense = np.zeros((self.column_count, self.column_count)), slice(0, self.dense_count)
        weighted = self.dense if weights is None else self.dense * weights
        gram[dense, dense] = weighted @ self.dense.T
        for index, levels in enumerate(self.level_slices):
            gram[dense, levels] = self.sum_by_level(index, weighted)
            gram[levels, dense] = gram[dense, levels].T
            np.fill_diagonal(gram[levels, levels], np.bincount(self.codes[index], weights, self.level_counts[index]))
        for first, second in combinations(range(len(self.codes)), 2):
            table = self.cross_tabulate(first, second, weights)
            gram[self.level_slices[first], self.level_slices[second]] = table
            gram[self.level_slices[second], self.level_slices[first]] = table.T
        return gram

    def compute_squared_norms(self, weights: Array | None = None) -> Array:
        """Return the (columns,) diagonal of `gram(weights)`."""
        weights = np.ones(self.row_count) if weights is None else weights
        level_sums = (self.sum_by_level(index, weights) for index in range(len(self.codes)))
        return np.concatenate([np.square(self.dense) @ weights, *level_sums])

    def to_dense(self) -> Array:
        """Return the (columns, rows) matrix with explicit dummy variables."""
        matrix = np.zeros((self.column_count, self.row_count))
        matrix[: self.dense_count] = self.dense
        for column, levels in zip(self.codes, self.level_slices, strict=True):
            matrix[levels.start + column, np.arange(self.row_count)] = 1
        return matrix
