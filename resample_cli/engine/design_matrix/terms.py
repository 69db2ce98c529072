"""The terms of a model, and their expansion into named columns.

A term is a product of factors. It has a column for each combination of one column from each factor.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from resample_cli import limits
from resample_cli.columns import Column
from resample_cli.engine.design_matrix.codings import RAW_POLYNOMIAL, Coding


class Factor(NamedTuple):
    """One predictor with its coding, as it appears in a term."""

    name: str  # as written; I(x * z) is two factors, of which the second has an empty name
    variable: int  # the same for factors with the same predictor and coding
    predictor: int  # the index of the predictor
    coding: Coding | None = None  # None for a categorical predictor
    indices: range = range(1, 2)  # of the coding's columns
    has_all_levels: bool = False  # whether the reference level has a column too
    is_degree_limited: bool = False  # whether the degree of a nested spec limits the indices

    def get_indices(self, predictors: Sequence[Column]) -> range:
        """Return the indices of the factor's columns: those of its coding, or its level codes."""
        return self.indices if self.coding else range(not self.has_all_levels, len(predictors[self.predictor].levels))

    def format_column_name(self, index: int, predictors: Sequence[Column]) -> str:
        """Return the name of the column with this `index`."""
        if not self.coding:
            return _format_level_name(predictors[self.predictor]._replace(name=self.name), index)
        return self.name if len(self.indices) == 1 else f"{self.name}[{index}]"


Term: TypeAlias = tuple[Factor, ...]  # the intercept has no factor
Monomial: TypeAlias = tuple[tuple[int, int], ...]  # the sorted (variable, index) of each column in a product


class ModelColumn(NamedTuple):
    """One raw column of the design matrix."""

    name: str
    monomial: Monomial
    degree: int  # the lowest degree of a spec that has this column


def build_polynomial_terms(predictors: Sequence[Column], degree: int) -> list[Term]:
    """Return the intercept, then each numeric predictor's powers up to `degree` or each categorical predictor."""
    terms: list[Term] = [()]
    for position, column in enumerate(_quote_ambiguous_names(predictors, degree) if degree else []):
        if column.levels:
            terms.append((Factor(column.name, position, position),))
            continue
        for power in range(1, 2 if column.is_indicator else degree + 1):
            name = _format_power_name(column.name, power)
            terms.append(
                (Factor(name, position, position, RAW_POLYNOMIAL, range(power, power + 1), is_degree_limited=True),)
            )
    return terms


def _quote_ambiguous_names(predictors: Sequence[Column], degree: int) -> list[Column]:
    """Put backticks around a predictor's name if another term has it, such as `intercept` or `x^2`."""
    reserved = {"intercept"}
    for column in predictors:
        if column.levels:
            reserved.update(_format_level_name(column, level) for level in range(1, len(column.levels)))
        else:
            reserved.update(_format_power_name(column.name, power) for power in range(2, degree + 1))
    return [
        column._replace(name=f"`{column.name}`") if column.name in reserved and not column.levels else column
        for column in predictors
    ]


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return `names` with backticks around repeats, so that each coefficient has a unique name."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name = f"`{name}`"
        distinct[name] = None
    return list(distinct)


def _format_power_name(name: str, power: int) -> str:
    return name if power == 1 else f"{name}^{power}"


def _format_level_name(column: Column, level: int) -> str:
    return f"{column.name}[{column.levels[level]}]"


def expand_term(
    term: Term, predictors: Sequence[Column], get_indices: Callable[[Factor], Sequence[int]] | None = None
) -> Iterator[ModelColumn]:
    """Yield the columns of `term`, with the first factor varying fastest, as in R.

    `get_indices` overrides each factor's own indices.
    """
    choices = [get_indices(factor) if get_indices else factor.get_indices(predictors) for factor in term]
    for reversed_indices in product(*reversed(choices)):
        names, indices, degree = [], dict[int, int](), min(len(term), 1)
        for factor, index in zip(term, reversed(reversed_indices), strict=True):
            indices[factor.variable] = indices.get(factor.variable, 0) + index  # x:I(x^2) is x³
            if factor.name:
                names.append(factor.format_column_name(index, predictors))
            if factor.is_degree_limited:
                degree = index
        yield ModelColumn(":".join(names) or "intercept", tuple(sorted(indices.items())), degree)


def expand_to_contrasts(term: Term) -> Iterator[Term]:
    """Yield treatment-coded terms with the span of `term`: all levels span the constant and the non-reference ones."""
    choices = [(None, factor._replace(has_all_levels=False)) if factor.has_all_levels else (factor,) for factor in term]
    return (tuple(filter(None, chosen)) for chosen in product(*choices))


def replace_index(monomial: Monomial, variable: int, index: int) -> Monomial:
    """Return `monomial` with `index` for `variable`. Index 0 removes the variable."""
    return tuple(
        (other, index if other == variable else other_index)
        for other, other_index in monomial
        if index or other != variable
    )


def find_max_indices(terms: Sequence[Term]) -> dict[int, int]:
    """Return the highest column index that `terms` use for each variable."""
    max_indices: dict[int, int] = {}
    for term in terms:
        term_indices: dict[int, int] = {}
        for factor in term:
            term_indices[factor.variable] = term_indices.get(factor.variable, 0) + factor.indices.stop - 1
        for variable, index in term_indices.items():
            max_indices[variable] = max(index, max_indices.get(variable, 0))
    return max_indices


def count_model_columns(terms: Sequence[Term], predictors: Sequence[Column]) -> int:
    """Return the number of raw columns of `terms`."""
    return sum(math.prod(len(factor.get_indices(predictors)) for factor in term) for term in terms)


def check_column_count(column_count: int, limit: int = limits.MAX_MODEL_COLUMNS) -> None:
    """Raise an error if `column_count` exceeds `limit`."""
    remedy = (
        "Use fewer predictors or interactions or a lower degree, and leave out categorical columns with many levels."
    )
    limits.check_limit(column_count, limit, "The number of model columns", remedy)
