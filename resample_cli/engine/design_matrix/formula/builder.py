"""Combine formulas with the data: compute their predictors, and build a `DesignMatrixSpec` for each candidate."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend
from resample_cli.engine.design_matrix.codings import RAW_POLYNOMIAL, Coding
from resample_cli.engine.design_matrix.formula.expansion import TermExpansion
from resample_cli.engine.design_matrix.formula.expressions import (
    describe_invalid_value,
    evaluate_expression,
    factor_into_powers,
    find_invalid_rows,
    list_column_names,
)
from resample_cli.engine.design_matrix.formula.orthogonal_polynomials import OrthogonalPolynomial
from resample_cli.engine.design_matrix.formula.parser import Node
from resample_cli.engine.design_matrix.formula.validation import (
    BASIS_FUNCTIONS,
    CATEGORICAL_FUNCTIONS,
    Formula,
    get_basis_sizes,
)
from resample_cli.engine.design_matrix.imputation import impute_column, impute_new_column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.splines import SplineCoding
from resample_cli.engine.design_matrix.terms import Factor, Term, count_model_columns
from resample_cli.errors import DataError, UsageError, format_count, quote


class FormulaPredictors:
    """The `columns` that formulas compute from the data's `sources`, each once however many formulas use it.

    `locate` formats a row's location for an error. `has_all_rows` is false for a sample or a partition, in which the
    invalid rows can't be counted.
    """

    def __init__(self, columns: Mapping[str, Column], locate: Callable[[int], str], has_all_rows: bool) -> None:
        self.sources, self.locate, self._has_all_rows = columns, locate, has_all_rows
        self.columns: list[Column] = []
        self._indices: dict[Node, int] = {}

    def add_predictor(self, node: Node, name: str) -> int:
        """Return the index in `columns` of a column, an expression or C() of either, and compute it if it is new."""
        if node not in self._indices:
            self._indices[node] = len(self.columns)
            self.columns.append(self.compute_column(node, name))
        return self._indices[node]

    def list_expressions(self) -> list[tuple[Node, str]]:
        """Return the arguments of `compute_column` for each of `columns`."""
        return [(node, column.name) for node, column in zip(self._indices, self.columns, strict=True)]

    def compute_column(self, node: Node, name: str) -> Column:
        """Evaluate `node` as a column called `name`, or raise a `DataError` that locates its first invalid value."""
        if node.kind == "name":
            return self.sources[node.symbol]
        if node.is_call(*CATEGORICAL_FUNCTIONS):
            column = self.compute_column(node.operands[0], name)
            if column.levels:
                return column
            return impute_column(column.get_original()._replace(name=name, source=node).to_categorical())
        values, rows = _evaluate_observed(node, self.sources)
        if len(rows):
            row = int(rows[0])
            suffix = (
                f" (and in {format_count(len(rows) - 1, 'more row')})" if len(rows) > 1 and self._has_all_rows else ""
            )
            raise DataError(
                f"In {self.locate(row)}, {describe_invalid_value(name, node, self.sources, row, values[row])}{suffix}. "
                "Correct the data, or change the formula."
            )
        return impute_column(Column(name, values, source=node))

    def list_sources(self, indices: Sequence[int]) -> list[str]:
        """Return the names of the data's columns from which the predictors at `indices` are computed."""
        nodes = list(self._indices)
        return [name for index in indices for name in list_column_names(nodes[index])]

    def compute_for_new_rows(
        self, sources: Mapping[str, Column], indices: Sequence[int]
    ) -> tuple[list[Column], dict[int, str]]:
        """Return the predictors at `indices` for the new rows in `sources`, and a note for each invalid row by index.

        An invalid value is imputed like a missing one, as a placeholder.
        """
        predictors, notes, nodes = [], dict[int, str](), list(self._indices)
        for node, training_column in ((nodes[index], self.columns[index]) for index in indices):
            inner = node.operands[0] if node.is_call(*CATEGORICAL_FUNCTIONS) else node
            if inner.kind == "name" and sources[inner.symbol].levels:
                predictors.append(sources[inner.symbol])
                continue
            values, invalid_rows = _evaluate_observed(inner, sources)
            column_notes = {
                row: describe_invalid_value(training_column.name, inner, sources, row, values[row])
                for row in invalid_rows.tolist()
            }
            new_column = Column(training_column.name, values.copy())
            new_column.values[invalid_rows] = np.nan
            if training_column.levels:
                new_column = new_column.to_categorical()
            predictors.append(impute_new_column(training_column, new_column))
            notes = column_notes | notes
        return predictors, notes


def _evaluate_observed(node: Node, sources: Mapping[str, Column]) -> tuple[Array, Array]:
    """Return the values of `node`, with NaN where an input is missing, and the other rows where they are invalid."""
    values = evaluate_expression(node, sources)
    for column in (sources[name] for name in list_column_names(node) if sources[name].original):
        values = np.where(column.find_missing(), np.nan, values)
    rows = find_invalid_rows(values)
    for name in list_column_names(node):
        rows = rows[~sources[name].take(rows).find_missing()]
    return values, rows


def count_designs(formula: Formula) -> int:
    """Return the number of candidates that the ranges in `formula` make."""
    return math.prod(len(get_basis_sizes(call)) for call in set(formula.iter_basis_calls()))


class DesignBuilder:
    """Build the design matrices of formulas, which share their codings, and add their variables to `predictors`."""

    def __init__(self, predictors: FormulaPredictors, backend: Backend, frequencies: Array | None) -> None:
        self.predictors, self.backend, self.frequencies = predictors, backend, frequencies
        self.warnings: list[str] = []
        self._variable_indices: dict[tuple[int, Coding | None], int] = {}
        self._codings: dict[tuple[Node, int], Coding] = {}

    def build_designs(self, formula: Formula, dot: Sequence[Node]) -> Iterator[DesignMatrixSpec]:
        """Yield a design for each combination of the values of the ranges. `dot` holds the variables of the `.`."""
        expansion = TermExpansion(formula.right, dot)
        if not (expansion.terms or expansion.has_intercept):
            raise UsageError(f"The formula {quote(formula.text)} has nothing to fit. Add a term or the intercept.")
        calls = [call for call in dict.fromkeys(formula.iter_basis_calls()) if call in expansion.variables]
        # The degrees of one poly() are nested and share a basis, so that call's range varies fastest.
        nested_call = next(
            (call for call in reversed(calls) if call.symbol == "poly" and len(get_basis_sizes(call)) > 1), None
        )
        calls.sort(key=lambda call: call == nested_call)
        offsets = [self._add_numeric_predictor(node.operands[0], node) for node in expansion.offsets]
        for size_values in product(*map(get_basis_sizes, calls)):
            sizes = dict(zip(calls, size_values, strict=True))
            factors = {}
            for node in expansion.variables:
                name = node.symbol if node.kind == "name" else formula.format_text(sizes, node)
                factors[node] = self._build_factors(node, name, sizes.get(node), node == nested_call)
            terms = _build_terms(expansion, factors)
            yield DesignMatrixSpec(
                degree=sizes[nested_call] if nested_call else 1,
                parameters=(("formula", formula.format_text(sizes)),),
                formula_terms=terms,
                offsets=offsets,
                column_count=count_model_columns(terms, self.predictors.columns),
                nesting_key=(formula.text, size_values[:-1] if nested_call else size_values),
            )

    def _build_factors(self, node: Node, name: str, size: int | None, is_degree_limited: bool) -> list[Factor]:
        """Return the factors of the variable `node`: one, or one for each power in a product such as I(x^2 * z)."""
        if size:
            predictor = self._add_numeric_predictor(node.operands[0], node)
            coding = self._get_coding(node, predictor, size)
            if isinstance(coding, SplineCoding) and coding.column_count < size:
                self.warnings.append(
                    f"Ties put some knots of {quote(name)} on its boundary, where they add nothing, "
                    f"so it has {format_count(coding.column_count, 'column')}."
                )
                size = coding.column_count
            return [
                self._build_factor(name, predictor, coding, range(1, size + 1))._replace(
                    is_degree_limited=is_degree_limited
                )
            ]
        if node.is_call(*CATEGORICAL_FUNCTIONS) or (
            node.kind == "name" and self.predictors.sources[node.symbol].levels
        ):
            return [self._build_factor(name, self.predictors.add_predictor(node, name), None, range(0))]
        return [
            self._build_factor(
                "" if position else name,
                self._add_numeric_predictor(base, node),
                RAW_POLYNOMIAL,
                range(power, power + 1),
            )
            for position, (base, power) in enumerate(factor_into_powers(node))
        ]

    def _build_factor(self, name: str, predictor: int, coding: Coding | None, indices: range) -> Factor:
        variable = self._variable_indices.setdefault((predictor, coding), len(self._variable_indices))
        return Factor(name, variable, predictor, coding, indices)

    def _add_numeric_predictor(self, node: Node, variable: Node) -> int:
        """Return the predictor's index for `node`, which is a part of `variable`."""
        if node.kind == "name":
            evaluate_expression(node, self.predictors.sources)  # raises an error for a categorical column
        return self.predictors.add_predictor(node, (variable if node.kind == "operator" else node).text)

    def _get_coding(self, call: Node, predictor: int, size: int) -> Coding:
        """Return the cached coding of a basis call. All degrees of one poly() share that of the highest."""
        if call.symbol not in BASIS_FUNCTIONS:
            return RAW_POLYNOMIAL
        column = self.predictors.columns[predictor]
        key = call, get_basis_sizes(call)[-1] if call.symbol == "poly" else size
        if key not in self._codings:
            if call.symbol == "poly":
                self._codings[key] = OrthogonalPolynomial(column, self.backend, key[1], self.frequencies)
            elif column.values.min() < column.values.max():
                is_observed = ~column.find_missing()  # imputed values would pull the knots to the mean
                frequencies = None if self.frequencies is None else self.frequencies[is_observed]
                self._codings[key] = SplineCoding(column.values[is_observed], size, call.symbol == "ns", frequencies)
            else:
                raise DataError(f"{call.location}: {quote(column.name)} is constant, so it has no knots. Leave it out.")
        return self._codings[key]


def _build_terms(expansion: TermExpansion, factors: Mapping[Node, Sequence[Factor]]) -> list[Term]:
    fully_coded = expansion.find_fully_coded_factors(lambda node: not factors[node][0].coding)
    terms: list[Term] = [()] if expansion.has_intercept else []
    for term_index, term in enumerate(expansion.terms):
        terms.append(
            tuple(
                factor._replace(has_all_levels=(term_index, node) in fully_coded)
                for node in term
                for factor in factors[node]
            )
        )
    return terms
