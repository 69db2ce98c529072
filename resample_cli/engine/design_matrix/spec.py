"""The specification of a design matrix, and the encoder that computes its raw columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.design_matrix.codings import ColumnBlock, ColumnProducts, DummyEncoder
from resample_cli.engine.design_matrix.features import ConditionedFeatures, TermSpan
from resample_cli.engine.design_matrix.terms import (
    Factor,
    Term,
    build_polynomial_terms,
    check_column_count,
    count_model_columns,
    deduplicate_names,
    expand_term,
    find_max_indices,
)
from resample_cli.engine.numerics.double_double import AnyPrecisionArray, Precision, to_double, to_double_double


@dataclass(eq=False, repr=False)
class DesignMatrixSpec:
    """A model's columns before any rows are seen: a formula's terms, or every predictor's powers up to `degree`.

    `build_features` and `build_encoding` learn a transformation from training rows, which then applies to any rows.
    """

    degree: int = 1  # in a formula, the degree of the poly() that has a range
    parameters: tuple[tuple[str, Any], ...] = ()  # the values that identify this spec in a result
    formula_terms: Sequence[Term] | None = None
    offsets: Sequence[int] = ()  # indices of the predictors that have a fixed coefficient of 1
    column_count: int | None = None  # the number of model columns, for a formula
    nesting_key: Hashable = None  # equal for specs that differ only in `degree`
    coded_factors: tuple[Factor, ...] = ()  # the categorical factors that a `SplitDesign` keeps as level codes
    collinear_features: frozenset[str] = frozenset()  # names of the features that are collinear with the coded factors
    # Whatever doesn't depend on the rows is cached, since building it can take longer than a refit.
    _spans: dict[Hashable, TermSpan] = field(default_factory=dict, init=False)
    _encodings: dict[Hashable, DesignEncoder] = field(default_factory=dict, init=False)

    @staticmethod
    def from_degree(degree: int) -> DesignMatrixSpec:
        """Return the polynomial spec of `degree`, with that degree as its reported parameter."""
        return DesignMatrixSpec(degree, (("degree", degree),))

    @property
    def complexity(self) -> float:
        """The value that orders specs from simple to complex."""
        return self.degree if self.column_count is None else self.column_count

    def get_terms(self, predictors: Sequence[Column]) -> Sequence[Term]:
        """Return the terms that have columns: all but the coded factors."""
        coded = [(factor,) for factor in self.coded_factors]
        return [term for term in self.get_all_terms(predictors) if term not in coded]

    def get_all_terms(self, predictors: Sequence[Column]) -> Sequence[Term]:
        """Return all terms, including the coded factors."""
        return build_polynomial_terms(predictors, self.degree) if self.formula_terms is None else self.formula_terms

    def build_features(
        self, predictors: Sequence[Column], backend: Backend, precision: Precision = to_double
    ) -> ConditionedFeatures:
        """Return well-conditioned columns with the span of the terms, for models that depend only on the span."""
        if (key := _build_schema_key(predictors)) not in self._spans:
            self._spans[key] = TermSpan(self.get_terms(predictors), predictors)
        return ConditionedFeatures(self._spans[key], predictors, backend, precision)

    def build_encoding(self, predictors: Sequence[Column], backend: Backend, all_levels: bool = False) -> DesignEncoder:
        """Return an encoder of the raw columns, for models that depend on the individual columns."""
        categorical = (column for column in predictors if column.levels)
        if not all(backend.count_levels(column).all() for column in categorical):
            return DesignEncoder(self.get_terms(predictors), predictors, backend, all_levels)
        if (key := (_build_schema_key(predictors), all_levels)) not in self._encodings:
            self._encodings[key] = DesignEncoder(self.get_terms(predictors), predictors, backend, all_levels)
        return self._encodings[key]

    def compute_offset(self, predictors: Sequence[Column], rows: Rows) -> Array | None:
        """Return the sum of the offsets, shaped like `rows`, or None if there are none."""
        parts = [predictors[index].values[rows] for index in self.offsets]
        return sum(parts[1:], parts[0]) if parts else None

    def center_response(
        self, data: ColumnSet, rows: Rows, center: float, precision: Precision = to_double
    ) -> AnyPrecisionArray:
        """Return y − offset − `center`. These can cancel almost completely, so only the result is rounded."""
        y = data.y_values
        if not self.offsets:
            return precision(y[rows]) - center
        offsets = (to_double_double(data.predictors[index].values[rows]) for index in self.offsets)
        return precision(y[rows] - sum(offsets, to_double_double(center)))


def _build_schema_key(predictors: Sequence[Column]) -> Hashable:
    return tuple((column.name, column.levels) for column in predictors)


def group_nested_specs(specs: Sequence[DesignMatrixSpec]) -> list[list[DesignMatrixSpec]]:
    """Group consecutive `specs` that can share a basis: each one's features are a prefix of the widest one's."""
    return [list(group) for _, group in groupby(specs, lambda spec: spec.nesting_key)]


def get_widest_spec(specs: Sequence[DesignMatrixSpec]) -> DesignMatrixSpec:
    """Return the spec of the highest degree among nested `specs`."""
    return max(specs, key=lambda spec: spec.degree)


class DesignEncoder:
    """Computes the raw columns of `terms`, without the intercept. `names` has their names.

    With `all_levels`, the reference level has a dummy variable too, unless its column has only two levels.
    """

    def __init__(self, terms: Sequence[Term], predictors: Sequence[Column], backend: Backend, all_levels: bool) -> None:
        terms = [term for term in terms if term]
        if all_levels:
            terms = [tuple(_include_all_levels(factor, predictors) for factor in term) for term in terms]
        check_column_count(count_model_columns(terms, predictors), limits.MAX_ENCODED_COLUMNS)
        max_indices = find_max_indices(terms)
        blocks: dict[tuple[int, bool], tuple[int, ColumnBlock]] = {}
        for factor in (factor for term in terms for factor in term):
            if (key := (factor.variable, factor.has_all_levels)) not in blocks:
                if factor.coding:
                    block = factor.coding.build_raw_block(max_indices[factor.variable], to_double)
                else:
                    block = DummyEncoder(predictors[factor.predictor], backend, factor.has_all_levels)
                blocks[key] = factor.predictor, block

        def get_indices(factor: Factor) -> Sequence[int]:
            return factor.indices if factor.coding else blocks[factor.variable, factor.has_all_levels][1].indices

        self.names: list[str] = []
        products = []
        for term in terms:
            keys = {factor.variable: (factor.variable, factor.has_all_levels) for factor in term}
            for name, monomial, _ in expand_term(term, predictors, get_indices):
                self.names.append(name)
                products.append([(keys[variable], index) for variable, index in monomial])
        self.names = deduplicate_names(["intercept", *self.names])[1:]
        self._products = ColumnProducts(blocks, products)

    def compute_columns(self, predictors: Sequence[Column], rows: Rows) -> Array:
        """Return the (columns, *rows.shape) matrix at `rows` of `predictors`, which may be new data."""
        return to_double(self._products.compute_columns(predictors, rows, to_double))


def _include_all_levels(factor: Factor, predictors: Sequence[Column]) -> Factor:
    needs_all_levels = not factor.coding and len(predictors[factor.predictor].levels) != 2
    return factor._replace(has_all_levels=True) if needs_all_levels else factor
