"""A model's columns as a `SplitMatrix`: level codes for categorical main effects, beside an orthonormal basis.

It gives the same fit as dummy variables, at a cost that hardly grows with the number of levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform
from resample_cli.engine.design_matrix.fit_warnings import (
    FitWarning,
    build_collinear_warning,
    explain_not_estimable,
    find_dropped_columns,
)
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import Factor, count_model_columns, deduplicate_names, expand_term
from resample_cli.engine.numerics.double_double import to_double
from resample_cli.engine.numerics.split_cholesky import BorderedGram, SplitCholesky
from resample_cli.engine.numerics.split_matrix import SplitMatrix

MIN_CODED_LEVELS = 40  # in all; fewer dummy variables are as fast
_MIN_PIVOT = 1e-7  # a column with a smaller one is either aliased, or needs the accuracy of `OrthonormalBasis`
_MAX_ALIAS_RESIDUAL = 1e-7


def find_coded_factors(
    design: DesignMatrixSpec, predictors: Sequence[Column], max_columns: int = limits.MAX_MODEL_COLUMNS
) -> tuple[Factor, ...]:
    """Return the categorical factors to keep as level codes, most levels first, or none if they have few levels.

    They are those that are in no interaction, in a model with an intercept.
    """
    terms = design.get_all_terms(predictors)
    crossed = {factor.variable for term in terms if len(term) > 1 for factor in term}
    level_counts = {
        factor: len(predictors[factor.predictor].levels)
        for factor in (term[0] for term in terms if len(term) == 1)
        if not (factor.coding or factor.has_all_levels or factor.variable in crossed)
    }
    factors = [factor for factor, count in level_counts.items() if count > 1]
    # A model over the limit must still be rejected, as it is by the methods that need every column.
    is_allowed = () in terms and count_model_columns(terms, predictors) <= max_columns
    if not is_allowed or sum(level_counts.values()) < MIN_CODED_LEVELS:
        return ()
    return tuple(sorted(factors, key=lambda factor: -level_counts[factor]))


class SplitDesign:
    """The columns of `basis` without its constant, followed by the levels of its design's `coded_factors`.

    The first factor's levels span the constant. `is_free` marks the columns that have a coefficient: all but the other
    factors' reference levels, the levels that the rows lack, and those in `is_aliased`.
    """

    def __init__(self, basis: OrthonormalBasis) -> None:
        self.basis, self.factors = basis, basis.design.coded_factors
        self.dense_count = basis.rank - 1
        self.level_slices = self.build_matrix(basis.predictors, slice(0, 1)).level_slices
        self.level_sizes = [basis.backend.count_levels(basis.predictors[factor.predictor]) for factor in self.factors]
        self.is_seen = np.concatenate([np.ones(self.dense_count), *self.level_sizes]) > 0
        self.sums = basis.backend.map_reduce_chunks(self.compute_sums, basis.column_set, basis.width)
        self.gram = BorderedGram.unpack(self.sums)
        if basis.has_response:
            self.gram = self.gram.drop_last_column()
        # The largest level is the best conditioned reference. Which columns are aliased follows R, with the first.
        self._factorize([int(sizes.argmax()) for sizes in self.level_sizes])
        if self.is_aliased[self.dense_count :].any():
            self._factorize([int((sizes > 0).argmax()) for sizes in self.level_sizes])

    def _factorize(self, reference_levels: Sequence[int]) -> None:
        is_candidate = self.is_seen.copy()
        for levels, reference in zip(self.level_slices[1:], reference_levels[1:], strict=True):
            is_candidate[levels.start + reference] = False
        self.cholesky = SplitCholesky(self.gram, self.dense_count, is_candidate)
        self.is_free = self.cholesky.pivots > 0
        self.is_aliased = is_candidate & ~self.is_free

    @staticmethod
    def try_build(basis: OrthonormalBasis) -> SplitDesign | None:
        """Return the design, or None if only dummy variables give an accurate fit or the reason that there is none."""
        if explain_not_estimable(basis, basis.design):
            return None
        split = SplitDesign(basis)
        column_count = len(basis.features.terms) + sum(np.count_nonzero(sizes) - 1 for sizes in split.level_sizes)
        if column_count > basis.backend.row_count or split.cholesky.pivots[split.is_free].min() < _MIN_PIVOT:
            return None
        if not split.is_aliased[: split.dense_count].any():
            return split
        if basis.design.collinear_features or not (names := split._find_collinear_features()):
            return None
        design = replace(basis.design, collinear_features=names)
        return SplitDesign.try_build(OrthonormalBasis(design, basis.column_set, basis.backend))

    def build_matrix(self, predictors: Sequence[Column], rows: Rows) -> SplitMatrix:
        """Return the matrix at one-dimensional `rows` of `predictors`, which may be new data."""
        return self._add_codes(
            self.basis.combine_features(self.basis.transform[1:], predictors, rows), predictors, rows
        )

    def _add_codes(self, dense: Array, predictors: Sequence[Column], rows: Rows) -> SplitMatrix:
        columns = [predictors[factor.predictor] for factor in self.factors]
        codes = [column.values[rows].ravel() for column in columns]
        return SplitMatrix(dense.reshape(len(dense), len(codes[0])), codes, [len(column.levels) for column in columns])

    def compute_sums(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the packed Gram matrix of `rows`, or of each fold. With a response, the basis's residual is last."""
        dense = self.basis.combine_columns(self.basis.matrix[1:], data, rows)
        matrix = self._add_codes(dense, data.predictors, rows)
        return BorderedGram.from_matrix(matrix, self._get_weights(data, rows, dense.shape[1:])).pack()

    def _get_weights(self, data: ColumnSet, rows: Rows, shape: tuple[int, ...]) -> Array:
        return np.ones(shape) if self.basis.column_set.weights is None or data.weights is None else data.weights[rows]

    def _find_collinear_features(self) -> frozenset[str]:
        """Return the names of the features that a fit with dummy variables would drop.

        The set is empty unless they are collinear up to the rounding of the input, and make up entire variables, since
        dropping part of a variable would change its other coefficients.
        """
        basis, aliased = self.basis, np.flatnonzero(self.is_aliased[: self.dense_count])
        combinations = np.zeros((len(aliased), len(self.is_free)))
        combinations[np.arange(len(aliased)), aliased] = 1

        def sum_products(data: ColumnSet, rows: Rows) -> Array:
            matrix = self.build_matrix(data.predictors, rows)
            residuals = matrix.matvec(combinations)
            weighted = residuals * self._get_weights(data, rows, (matrix.row_count,))
            return np.column_stack([matrix.rmatvec(weighted), np.vecdot(weighted, residuals)])

        for _ in range(3):  # the Gram matrix alone resolves only half the digits of a residual
            sums = basis.backend.map_reduce_chunks(sum_products, basis.column_set, basis.width + len(aliased))
            combinations -= self.cholesky.solve(sums[:, :-1])
        magnitudes = np.abs(combinations[:, : self.dense_count] @ to_double(basis.transform[1:])) * basis.norms
        rounding_errors = np.minimum(magnitudes @ basis.features.estimate_input_rounding(), _MAX_ALIAS_RESIDUAL)
        collinear = [basis.terms[index + 1] for index in aliased]
        remaining = {key.variable for term in basis.terms if term not in collinear for key, _ in term.product}
        are_entire_variables = remaining.isdisjoint(key.variable for term in collinear for key, _ in term.product)
        is_exact = (sums[:, -1] <= rounding_errors**2).all()
        return frozenset(term.name for term in collinear if are_entire_variables and is_exact)

    def find_dropped_columns(self) -> list[FitWarning]:
        """Return a warning for each constant, degree-limited or aliased column."""
        warnings = [
            build_collinear_warning(factor.format_column_name(level, self.basis.predictors))
            for factor, levels in zip(self.factors, self.level_slices, strict=True)
            for level in np.flatnonzero(self.is_aliased[levels]).tolist()
        ]
        return warnings + find_dropped_columns(self.basis)

    def fill_unseen_levels(self, coefficients: Array, level_sizes: Sequence[Array], is_known: Array) -> Array:
        """Return (..., columns) `coefficients`, with the mean effect over `level_sizes` rows outside `is_known`."""
        filled = coefficients.copy()
        for levels, sizes in zip(self.level_slices, level_sizes, strict=True):
            means = np.vecdot(coefficients[..., levels], sizes) / sizes.sum(axis=-1)
            filled[..., levels] = np.where(is_known[..., levels], coefficients[..., levels], means[..., None])
        return filled


class SplitCoefficientTransform:
    """Maps the coefficients of a `SplitDesign` to those of the same model with treatment-coded dummy variables."""

    def __init__(self, split: SplitDesign) -> None:
        basis, predictors = split.basis, split.basis.predictors
        self.split, self.raw = split, CoefficientTransform(basis)
        self._dense_matrix = self.raw.compute_matrix(basis, basis.transform)[:, 1:]
        # Each term's index among the raw coefficients of `basis` followed by the columns of `split`.
        sources: list[int] = []
        names: list[str] = []
        self.terms, raw_count = [], 0
        slices = {(factor,): levels for factor, levels in zip(split.factors, split.level_slices, strict=True)}
        for term in basis.design.get_all_terms(predictors):
            if term in slices:
                sources += range(len(self.raw.names) + slices[term].start + 1, len(self.raw.names) + slices[term].stop)
                names += [column.name for column in expand_term(term, predictors)]
            elif term in self.raw.terms:
                positions = range(raw_count, raw_count := raw_count + count_model_columns([term], predictors))
                sources += positions
                names += [self.raw.names[position] for position in positions]
            else:
                continue
            self.terms.append(term)
        self._sources, self.names = np.array(sources), deduplicate_names(names)
        self.is_aliased = np.append(self.raw.is_aliased, split.is_aliased)[self._sources]

    def transform_coefficients(self, coefficients: Array, is_seen: Array) -> Array:
        """Return the (..., terms) values of (..., columns) `coefficients`, with NaN for those not estimable."""
        raw = coefficients[..., : self.split.dense_count] @ self._dense_matrix.T
        return self.merge_effects(raw, coefficients, is_seen)

    def build_matrix(self) -> Array:
        """Return the (terms, columns) matrix of `transform_coefficients`."""
        return self.transform_coefficients(np.eye(len(self.split.is_seen)), self.split.is_seen).T

    def merge_effects(self, raw: Array, coefficients: Array, is_seen: Array) -> Array:
        """Return the terms, from the `raw` coefficients of the basis and the `coefficients` of the levels `is_seen`."""
        raw, effects = raw.copy(), np.where(is_seen, coefficients, np.nan)
        for levels in self.split.level_slices:
            reference = effects[..., levels.start, None].copy()
            raw[..., :1] += reference
            effects[..., levels] -= reference
        return np.where(self.is_aliased, np.nan, np.concatenate([raw, effects], axis=-1)[..., self._sources])
