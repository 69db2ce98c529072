"""Features: well-conditioned columns with the same span as a model's terms, and accurate in every entry.

Conditioned columns replace a variable's raw ones wherever the model also has the lower-order terms that they involve.
So x * z becomes 1, x − x₀, z − z₀ and (x − x₀)(z − z₀), which no offset makes collinear, while x:z alone is unchanged.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend
from resample_cli.engine.design_matrix.codings import (
    ColumnBlock,
    ColumnProducts,
    DummyEncoder,
    NewtonBasis,
    PolynomialCoding,
)
from resample_cli.engine.design_matrix.terms import (
    ModelColumn,
    Monomial,
    Term,
    check_column_count,
    count_model_columns,
    expand_term,
    expand_to_contrasts,
    find_max_indices,
    replace_index,
)
from resample_cli.engine.numerics.double_double import Precision
from resample_cli.engine.numerics.linalg import estimate_magnitude, estimate_median

INPUT_ROUNDING = 1e-14  # the relative error of a number saved with 15 digits
_OUTLIER_DISTANCE = 100  # times the median distance from a column's center


class BlockKey(NamedTuple):
    """Identifies one of a variable's column blocks."""

    variable: int
    is_conditioned: bool  # for a categorical variable: whether the first level that occurs has no column
    within_level: tuple[int, int] | None = None  # (variable, level), if learned from one level's rows


BlockProduct: TypeAlias = list[tuple[BlockKey, int]]  # the block and index of each column to multiply


class TermSpan:
    """The monomials that `terms` span, each with the product of blocks that conditions it. It depends on no rows."""

    def __init__(self, terms: Sequence[Term], predictors: Sequence[Column]) -> None:
        # Predictors with few distinct values can bring a model back under the limit, but not from this far above it.
        if (column_count := count_model_columns(terms, predictors)) > limits.MAX_ENCODED_COLUMNS:
            check_column_count(column_count)
        self.factors = {factor.variable: factor for term in terms for factor in term}
        self.max_indices = find_max_indices(terms)
        self.monomials: dict[Monomial, ModelColumn] = {}
        for contrast in (contrast for term in terms for contrast in expand_to_contrasts(term)):
            for column in expand_term(contrast, predictors):
                self.monomials.setdefault(column.monomial, column)
        self._dummy_counts = {
            variable: len(predictors[factor.predictor].levels) - 1
            for variable, factor in self.factors.items()
            if not factor.coding
        }
        self.columns = sorted(self.monomials.values(), key=self._get_sort_key)
        self.products = {monomial: self._build_product(monomial)[0] for monomial in self.monomials}
        # For a polynomial that interacts with a categorical variable: that variable, and the interaction's product.
        self.curves_by_level: dict[Monomial, tuple[int, BlockProduct]] = {}
        for monomial in self.monomials:
            if any(self.is_curve(variable) for variable, _ in monomial):
                self._register_curves(monomial)

    @property
    def has_categorical(self) -> bool:
        return bool(self._dummy_counts)

    def _get_sort_key(self, column: ModelColumn) -> tuple[int, ...]:
        """Order columns so that those of many-level variables come first, since the later of collinear ones is dropped.

        Otherwise one shop's dummy variable would be dropped in favor of shop size, whose slope would rest on two shops.
        """
        if not self.has_categorical:
            return (column.degree,)
        max_dummy_count = max((self._dummy_counts.get(variable, 1) for variable, _ in column.monomial), default=1)
        return column.degree, len(column.monomial), -max_dummy_count

    def is_curve(self, variable: int) -> bool:
        """Return whether `variable` is a polynomial of degree 2 or more."""
        return isinstance(self.factors[variable].coding, PolynomialCoding) and self.max_indices[variable] > 1

    def _build_product(self, monomial: Monomial) -> tuple[BlockProduct, list[Monomial]]:
        """Return the best conditioned product for `monomial`, and the monomials that it is a combination of."""
        product, involved = [], [monomial]
        for variable, index in monomial:
            if coding := self.factors[variable].coding:
                lower = [
                    replace_index(other_monomial, variable, lower_index)
                    for other_monomial in involved
                    for lower_index in coding.get_required_indices(index)
                ]
                if is_conditioned := all(other_monomial in self.monomials for other_monomial in lower):
                    involved += lower
            else:
                is_conditioned = replace_index(monomial, variable, 0) in self.monomials
            product.append((BlockKey(variable, is_conditioned), index))
        return product, involved

    def _register_curves(self, crossed: Monomial) -> None:
        for categorical in (variable for variable, _ in crossed if not self.factors[variable].coding):
            product, involved = self._build_product(crossed)
            if all(replace_index(other_monomial, categorical, 0) in self.monomials for other_monomial in involved):
                for monomial in (crossed, replace_index(crossed, categorical, 0)):
                    self.curves_by_level.setdefault(monomial, (categorical, product))


class Feature(NamedTuple):
    """One conditioned column, named after the raw column that it replaces."""

    name: str
    degree: int  # the lowest degree of a spec that has this feature
    product: BlockProduct


class ConditionedFeatures:
    """The features of `span`, learned from the rows of `backend`, in order of degree from the constant.

    `compute_columns` evaluates them at any rows, as `ColumnProducts.compute_columns` does.
    """

    def __init__(self, span: TermSpan, predictors: Sequence[Column], backend: Backend, precision: Precision) -> None:
        self.span, self.predictors, self.backend, self.precision = span, predictors, backend, precision
        self.has_constant = () in span.monomials
        self.blocks: dict[BlockKey, ColumnBlock] = {}
        self.terms: list[Feature] = []
        # The products that involve an unseen level, or a power beyond the number of distinct values.
        self.absent_products: list[BlockProduct] = []
        for name, monomial, degree in span.columns:
            product = self._build_level_product(monomial) or span.products[monomial]
            if self._is_available(product):
                self.terms.append(Feature(name, degree, product))
            else:
                self.absent_products.append(product)
        check_column_count(len(self.terms))
        blocks = {key: (span.factors[key.variable].predictor, block) for key, block in self.blocks.items()}
        self.compute_columns = ColumnProducts(blocks, [term.product for term in self.terms]).compute_columns

    def get_predictor(self, variable: int) -> Column:
        """Return the predictor column of `variable`."""
        return self.predictors[self.span.factors[variable].predictor]

    def has_outlier_in_interaction(self, features: Iterable[Feature]) -> bool:
        """Return whether any of `features` multiplies different numeric variables, of which one has an outlier."""
        crossed: set[int] = set()
        for feature in features:
            numeric = {key.variable for key, _ in feature.product if self.span.factors[key.variable].coding}
            crossed |= numeric if len(numeric) > 1 else set()
        return any(_has_outlier(self.get_predictor(variable).values[self.backend.rows]) for variable in crossed)

    def estimate_input_rounding(self) -> Array:
        """Return the (features,) relative errors that result from saving the input with 15 digits."""
        magnifications = {}
        for key, block in self.blocks.items():
            if isinstance(block, NewtonBasis) and block.indices:
                deviations = self._get_training_values(key) - block.nodes[0]
                magnifications[key] = 1 + abs(block.nodes[0]) / np.sqrt(np.mean(deviations**2))
        errors = [sum(magnifications.get(key, 0) * index for key, index in term.product) for term in self.terms]
        return INPUT_ROUNDING * np.maximum(errors, 1)

    def _build_level_product(self, monomial: Monomial) -> BlockProduct | None:
        """Return a product with nodes from one level's rows, if each level has its own polynomial in `monomial`.

        Shared nodes would make the powers collinear within a level whose values are close together.
        """
        if monomial not in self.span.curves_by_level:
            return None
        categorical, crossed = self.span.curves_by_level[monomial]
        all_levels_key = BlockKey(categorical, is_conditioned=False)
        first, *others = self._get_block(all_levels_key).indices
        level = dict(monomial).get(categorical, first)  # the main effect's column serves the first level
        if categorical in dict(monomial) and level not in others:
            return None
        product: BlockProduct = []
        for key, index in crossed:
            if key.variable == categorical:
                product.append((all_levels_key, level))
            elif key.is_conditioned and self.span.is_curve(key.variable):
                product.append((key._replace(within_level=(categorical, level)), index))
            else:
                product.append((key, index))
        return product if self._is_available(product) else None

    def _is_available(self, product: BlockProduct) -> bool:
        """Return whether every column of `product` exists on these rows. This builds all its blocks."""
        missing = [index for key, index in product if index not in self._get_block(key).indices]
        return not missing

    def _get_block(self, key: BlockKey) -> ColumnBlock:
        if key not in self.blocks:
            coding, count = self.span.factors[key.variable].coding, self.span.max_indices[key.variable]
            if not coding:
                self.blocks[key] = DummyEncoder(self.get_predictor(key.variable), self.backend, not key.is_conditioned)
            elif key.is_conditioned:
                self.blocks[key] = coding.build_conditioned_block(self._get_training_values(key), count)
            else:
                self.blocks[key] = coding.build_raw_block(count, self.precision)
        return self.blocks[key]

    def _get_training_values(self, key: BlockKey) -> Array:
        """Return the values from which the block of `key` is learned."""
        values: Array = self.get_predictor(key.variable).values[self.backend.rows]
        if key.within_level:
            categorical, level = key.within_level
            values = values[self.get_predictor(categorical).values[self.backend.rows] == level]
        return values


def _has_outlier(values: Array) -> bool:
    distances = np.abs(values - estimate_median(values))
    return bool(distances.max() > _OUTLIER_DISTANCE * estimate_magnitude(distances))
