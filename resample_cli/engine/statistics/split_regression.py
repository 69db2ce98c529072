"""Least-squares coefficients whose replicates and leverages come from level codes, and not from dummy variables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.split_design import SplitCoefficientTransform, SplitDesign, find_coded_factors
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.linalg import compute_pair_products, compute_row_dots, unpack_symmetric
from resample_cli.engine.numerics.split_cholesky import BorderedGram, SplitCholesky
from resample_cli.engine.numerics.split_matrix import SplitMatrix
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.regression import FULL_LEVERAGE_TOLERANCE, LinearCoefficients
from resample_cli.engine.statistics.sums import make_replicate_summer

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_MAX_BATCH_FLOATS = 1 << 22  # in the sums of the replicates that are solved together


class SplitLinearCoefficients(LinearCoefficients):
    """The estimate and the refits still use dummy variables, and so does everything else if `_split` is None."""

    @cached_property
    def _split(self) -> SplitDesign | None:
        if self.failure_reason:
            return None
        design = replace(self.design, coded_factors=find_coded_factors(self.design, self.predictors))
        split = SplitDesign.try_build(OrthonormalBasis(design, self.column_set._replace(y=None), self.basis.backend))
        if not split or not np.array_equal(SplitCoefficientTransform(split).is_aliased, self.raw.is_aliased):
            return None
        return split

    @cached_property
    def _rows(self) -> slice:
        return slice(0, len(self.y.values))

    @cached_property
    def _copy_weights(self) -> Array:
        return np.ones(len(self.y.values)) if self.weights is None else self.weights

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        if not (split := self._split):
            return super().make_evaluator(design)
        transform, matrix = SplitCoefficientTransform(split), split.build_matrix(self.predictors, self._rows)
        residuals = np.concatenate(
            [
                self.basis.combine_columns(self.basis.matrix[-1:], self.column_set, rows)[0] * (not self._fits_exactly)
                for rows in split_for_cache(design.row_count, self.basis.width)
            ]
        )
        bordered = SplitMatrix(np.vstack([matrix.dense, residuals]), matrix.codes, matrix.level_counts)
        sum_replicates = _make_gram_summer(bordered, self._copy_weights)
        # Which terms a missing level leaves estimable depends on the aliases, so such a replicate is refitted.
        needs_all_levels = bool(transform.is_aliased.any())

        def solve_replicates(counts: Array) -> tuple[Array, Array]:
            full_gram = sum_replicates(counts)
            gram = full_gram.drop_last_column()
            cholesky = SplitCholesky(gram, split.dense_count, split.is_free)
            changes = cholesky.solve(cholesky.join_vector(full_gram.cross[:, -1], full_gram.border[:, -1, :-1]))
            is_seen = cholesky.join_vector(gram.diagonal, gram.border.diagonal(axis1=1, axis2=2)) > 0
            is_seen[:, : split.dense_count] = True
            is_required = split.is_seen if needs_all_levels else split.is_seen & ~split.is_free
            is_reliable = (
                ((cholesky.pivots > 0) == (split.is_free & is_seen)).all(axis=1)
                & is_seen[:, is_required].all(axis=1)
                & (cholesky.estimate_condition_number(split.gram) < 1 / split.basis.compute_min_column_divisor())
            )
            return self.estimate + transform.transform_coefficients(changes, is_seen), is_reliable

        def evaluate(batch: ResampleBatch) -> Array:
            values, is_reliable = np.empty((len(batch), len(self.terms))), np.empty(len(batch), bool)
            for chunk in split_for_cache(len(batch), split.sums.size, max_floats=_MAX_BATCH_FLOATS):
                values[chunk], is_reliable[chunk] = solve_replicates(batch.row_counts[chunk])
            return self.recompute_unreliable(values, is_reliable, partial(self.compute_replicate, batch))

        return evaluate

    def sum_off_diagonal_squares(self, terms: Array) -> Array | None:
        if not (split := self._split):
            return None
        matrix, cholesky = split.build_matrix(self.predictors, self._rows), split.cholesky
        chunks = split_for_cache(matrix.row_count, cholesky.border_size)
        columns = (cholesky.orthonormalize_rows(matrix.take_rows(rows)) for rows in chunks)
        leverages = self._copy_weights * np.concatenate([compute_row_dots(part, part) for part in columns])
        inflations = np.where(1 - leverages < FULL_LEVERAGE_TOLERANCE, 0, 1 / (1 - leverages)) ** 2
        combinations = SplitCoefficientTransform(split).build_matrix()[terms] / self.term_norms[terms, None]

        def sum_squares(influence_coefficients: Array) -> float:
            scales = np.square(matrix.matvec(influence_coefficients)) * self._copy_weights * inflations
            all_scales = apply_frequencies(scales, self.frequencies)
            gram = BorderedGram.from_matrix(matrix, all_scales * self._copy_weights)
            return cholesky.compute_squared_norm(gram) - float(all_scales @ (scales * leverages**2))

        return np.array([sum_squares(part) for part in cholesky.solve(combinations)]).clip(0)


def _make_gram_summer(matrix: SplitMatrix, weights: Array) -> Callable[[Array], BorderedGram]:
    """Return a function from (replicates, rows) counts, which multiply `weights`, to their Gram matrices."""
    dense_count, level_count = matrix.dense_count, matrix.level_counts[0]
    border_size = matrix.column_count - level_count
    level_summands, roots = _build_level_summands(matrix, weights), matrix.dense * np.sqrt(weights)
    pair_count = dense_count * (dense_count + 1) // 2
    row_design = SamplingDesign.from_row_count(matrix.row_count)
    sum_pairs = make_replicate_summer(row_design, lambda rows: compute_pair_products(roots[:, rows]), pair_count)

    def sum_replicates(counts: Array) -> BorderedGram:
        sums = (level_summands @ counts.T.astype(float, order="C")).T.copy()
        gram = BorderedGram.unpack(sums.reshape(len(counts), border_size + 1, -1))
        gram.border[...] += np.tril(gram.border, -1).mT
        gram.border[:, -dense_count:, -dense_count:] = unpack_symmetric(sum_pairs(counts).T, dense_count)
        return gram

    return sum_replicates


def _build_level_summands(matrix: SplitMatrix, weights: Array) -> csc_array:
    """Return each row's part of the flattened `BorderedGram.pack`, for the lower triangle's entries of a level."""
    from scipy.sparse import csc_array

    # In the order of elimination, each row's nonzero columns and their values.
    starts = np.cumsum([0, *matrix.level_counts])
    columns = [start + codes for start, codes in zip(starts, matrix.codes, strict=False)]
    columns += [np.full(matrix.row_count, starts[-1] + index) for index in range(matrix.dense_count)]
    values = [*[1.0] * len(matrix.codes), *matrix.dense]
    pairs = [pair for pair in combinations_with_replacement(range(len(columns)), 2) if pair[0] < len(matrix.codes)]
    # All of the first column's levels share row 0 of the packed matrix.
    positions = [(columns[j] - starts[1] + 1).clip(0) * matrix.column_count + columns[i] for i, j in pairs]
    summands = np.column_stack([weights * values[i] * values[j] for i, j in pairs])
    return csc_array(
        (summands.ravel(), np.column_stack(positions).ravel(), len(pairs) * np.arange(matrix.row_count + 1)),
        shape=((matrix.column_count - starts[1] + 1) * matrix.column_count, matrix.row_count),
    )
