"""The transformation from coefficients of an orthonormal basis to the reported coefficients of the raw columns."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.codings import DummyEncoder
from resample_cli.engine.design_matrix.features import BlockKey, BlockProduct, ConditionedFeatures
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.terms import Monomial, Term, deduplicate_names, expand_term, expand_to_contrasts
from resample_cli.engine.numerics.double_double import AnyPrecisionArray, Precision, to_double

_SUM_TOLERANCE = 1e-7  # a sum this small, relative to its terms, is zero up to rounding error
_SUBTRACTION_TOLERANCE = 1e-12  # the same, for a single subtraction

_Weights = Sequence[tuple[int, float]]  # a combination of one variable's raw columns, as (index, weight)


class CoefficientTransform:
    """The raw columns of a model on all rows: their `names`, which are aliased, and how a basis maps to them.

    A column that is collinear with earlier ones is aliased, as in R, unless the basis drops a different one in favor of
    a categorical predictor. The methods also accept a basis on a subset of the rows.
    """

    def __init__(self, basis: OrthonormalBasis) -> None:
        self.names: list[str] = []
        self._positions: dict[Monomial, list[int]] = {}  # the raw columns whose sum is each monomial
        self.terms = _select_reported_terms(basis)
        duplicates = [pair for term in self.terms for pair in self._add_term(term, basis)]
        self.names = deduplicate_names(self.names)
        null_vectors = []
        for first, second in duplicates:
            vector = np.zeros(len(self.names))
            vector[first], vector[second] = 1, -1
            null_vectors.append((vector, np.abs(vector)))
        # Moves each aliased term's coefficient onto the terms that it is collinear with.
        self._alias_matrix: Array | None = None
        self.is_aliased = np.zeros(len(self.names), bool)
        is_preferred = self._find_dropped_terms(basis)
        for vector, magnitudes in null_vectors + self._expand_features(basis, include_unseen=False)[1]:
            vector, is_involved = self._reduce_vector(vector, magnitudes)
            if is_involved.any():
                last = np.flatnonzero(
                    is_involved & is_preferred if (is_involved & is_preferred).any() else is_involved
                )[-1]
                if self._alias_matrix is None:
                    self._alias_matrix = np.eye(len(self.names))
                update = np.outer(np.where(is_involved, vector, 0) / vector[last], self._alias_matrix[last])
                self._alias_matrix -= update
                self._alias_matrix[np.abs(self._alias_matrix) <= _SUBTRACTION_TOLERANCE * np.abs(update)] = 0
                self.is_aliased[last] = True

    def _find_dropped_terms(self, basis: OrthonormalBasis) -> Array:
        """Return a mask of the raw columns whose features the basis drops, if there is a categorical predictor."""
        is_dropped = np.zeros(len(self.names), bool)
        if basis.features.span.has_categorical:
            for feature_index in basis.aliased:
                monomial = tuple((key.variable, index) for key, index in basis.features.terms[feature_index].product)
                is_dropped[self._positions.get(monomial, [])] = True
        return is_dropped

    def compute_matrix(self, basis: OrthonormalBasis, transform: AnyPrecisionArray) -> Array:
        """Return the (raw columns, k) matrix that converts coefficients of k combinations of features to raw ones.

        `transform` is (k, features). A raw coefficient that is not estimable from the rows of `basis` has a row of NaN.
        """
        expansion, null_vectors = self._expand_features(basis, include_unseen=True)
        matrix = expansion @ transform.swapaxes(0, 1)
        if self._alias_matrix is not None:
            # The other columns of the alias matrix are those of the identity.
            matrix += self._alias_matrix[:, self.is_aliased] @ matrix[self.is_aliased]
        matrix = to_double(matrix)
        matrix[self.is_aliased] = np.nan
        for vector, magnitudes in null_vectors:
            matrix[self._reduce_vector(vector, magnitudes)[1]] = np.nan
        return matrix

    def transform_coefficients(self, basis: OrthonormalBasis, combination: AnyPrecisionArray) -> Array:
        """Return the raw coefficients of a (features,) `combination`, with the center added to the intercept."""
        uncentered = combination + basis.center * np.eye(1, len(combination))
        return self.compute_matrix(basis, uncentered)[:, 0]

    def compute_least_squares_coefficients(self, basis: OrthonormalBasis) -> Array:
        """Return the raw coefficients of the basis's own fit.

        In an exact fit, those within rounding error of zero become zero, since no standard error would reveal them as
        noise.
        """
        values = self.transform_coefficients(basis, basis.to_feature_coefficients(basis.coefficients))
        if basis.is_exact_fit(basis.rank):
            norms = np.hypot.reduce(np.abs(self.compute_matrix(basis, basis.transform)), axis=1)
            values[np.abs(values) <= norms * basis.estimate_coefficient_rounding()] = 0
        return values

    def explain_undefined(self, term: int) -> str:
        """Return why the coefficient at index `term` is not estimable."""
        if self.is_aliased[term]:
            return "it is constant or collinear with other terms, so the model is fitted without it"
        return "these rows lack its level, or the reference level that it is measured against"

    def _add_term(self, term: Term, basis: OrthonormalBasis) -> list[tuple[list[int], list[int]]]:
        """Register the columns of `term`. For each monomial that an earlier term also has, return both positions."""
        columns, duplicates = list(expand_term(term, basis.predictors)), []
        for contrast in expand_to_contrasts(term):
            variables = {factor.variable for factor in contrast}
            positions: dict[Monomial, list[int]] = {}
            for position, column in enumerate(columns, start=len(self.names)):
                monomial = tuple((variable, index) for variable, index in column.monomial if variable in variables)
                if all(index for _, index in monomial):
                    positions.setdefault(monomial, []).append(position)
            duplicates += [
                (self._positions[monomial], monomial_positions)
                for monomial, monomial_positions in positions.items()
                if monomial in self._positions
            ]
            for monomial, monomial_positions in positions.items():
                self._positions.setdefault(monomial, monomial_positions)
        self.names += [column.name for column in columns]
        return duplicates

    def _reduce_vector(self, vector: Array, magnitudes: Array) -> tuple[Array, Array]:
        """Eliminate the aliased columns from a null `vector`. Return it, and the mask of its nonzero entries."""
        if self._alias_matrix is not None:
            vector, magnitudes = self._alias_matrix @ vector, np.abs(self._alias_matrix) @ magnitudes
        return vector, np.abs(vector) > _SUM_TOLERANCE * magnitudes

    def _expand_features(
        self, basis: OrthonormalBasis, include_unseen: bool
    ) -> tuple[AnyPrecisionArray, list[tuple[Array, Array]]]:
        """Return the (raw columns, features) expansion, and the combinations of raw columns that are zero on the rows.

        Each such null vector comes with the magnitudes of the terms that were summed to compute it.
        """
        features, get_weights = basis.features, _build_weight_lookup(basis.features, basis.precision)

        def expand_weights(parts: Sequence[tuple[int, _Weights]]) -> AnyPrecisionArray:
            monomials: list[tuple[Monomial, float]] = [((), 1)]
            for variable, weights in parts:
                monomials = [
                    ((*monomial, (variable, index)) if index else monomial, weight * factor_weight)
                    for monomial, weight in monomials
                    for index, factor_weight in weights
                ]
            result = basis.precision(np.zeros(len(self.names)))
            for monomial, weight in monomials:
                for position in self._positions[monomial]:
                    result[position] += weight
            return result

        def expand_product(product: BlockProduct) -> AnyPrecisionArray:
            return expand_weights([(key.variable, get_weights(key, index)) for key, index in product])

        expansion = basis.precision(np.zeros((len(self.names), len(features.terms))))
        for feature_index, feature in enumerate(features.terms):
            expansion[:, feature_index] = expand_product(feature.product)
        magnitudes = np.abs(to_double(expansion))
        null_vectors = [(to_double(expansion @ alias), magnitudes @ np.abs(alias)) for alias in basis.aliased.values()]
        for product in features.absent_products:
            if tuple((key.variable, index) for key, index in product) not in self._positions:
                continue
            if (parts := _find_unseen_product(product, features)) is None:
                null_vector = to_double(expand_product(product))
            elif include_unseen:
                null_vector = to_double(expand_weights(parts))
            else:
                continue
            null_vectors.append((null_vector, np.abs(null_vector)))
        return expansion, null_vectors


def _select_reported_terms(basis: OrthonormalBasis) -> Sequence[Term]:
    """Return the terms to report. Without a formula, omit powers beyond a predictor's number of distinct values."""
    terms = basis.design.get_terms(basis.predictors)
    if basis.design.formula_terms is not None:
        return terms
    max_indices = {key.variable: max(len(block.indices), 1) for key, block in basis.features.blocks.items()}
    return [
        term for term in terms if all(factor.indices.start <= max_indices.get(factor.variable, 1) for factor in term)
    ]


def _build_weight_lookup(features: ConditionedFeatures, precision: Precision) -> Callable[[BlockKey, int], _Weights]:
    """Return a function that expresses a block's column in its variable's raw columns."""

    @cache
    def get_expansion(key: BlockKey) -> AnyPrecisionArray | None:
        coding = features.span.factors[key.variable].coding
        if not (coding and key.is_conditioned):
            return None
        return precision(
            coding.compute_expansion(features.blocks[key], features.span.max_indices[key.variable], precision)
        )

    def get_weights(key: BlockKey, index: int) -> _Weights:
        if index == 0:
            return _express_reference_level(features.get_predictor(key.variable))
        matrix = get_expansion(key)
        if matrix is None:
            return [(index, 1)]
        return [(other, matrix[index, other]) for other in np.flatnonzero(to_double(matrix[index])).tolist()]

    return get_weights


def _express_reference_level(column: Column) -> _Weights:
    """Return the reference level's indicator: the constant minus all other levels."""
    return [(0, 1), *((other, -1) for other in range(1, len(column.levels)))]


def _find_unseen_product(product: BlockProduct, features: ConditionedFeatures) -> list[tuple[int, _Weights]] | None:
    """If `product` is absent because of an unseen level, return the factors of the product that is zero."""
    parts: dict[int, _Weights] = {key.variable: [(index, 1)] for key, index in product}
    for key, index in product:
        block = features.blocks[key]
        if isinstance(block, DummyEncoder) and index not in block.indices:
            if not block.is_unseen[index]:  # this level replaces the unseen reference level
                parts[key.variable] = _express_reference_level(features.get_predictor(key.variable))
            return list(parts.items())
    return None
