"""Evaluate a formula's row-wise arithmetic, and invert its left side for predictions on the response's scale."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.formula.parser import Node
from resample_cli.errors import DataError, format_list, quote

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "I": np.positive,
}
OPERATORS: dict[str, np.ufunc] = {"+": np.add, "-": np.negative, "*": np.multiply, "/": np.divide, "^": np.power}

# Monotone on the whole real line: a value outside the transformation's range maps to the limit at that side.
InverseStep = Callable[[Array], Array]

_INVERSE_FUNCTIONS: dict[str, InverseStep] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda values: 10.0**values,
    "sqrt": lambda values: np.square(np.maximum(values, 0)),
    "exp": lambda values: np.log(np.maximum(values, 0)),
    "I": np.positive,
}


def list_column_names(node: Node) -> list[str]:
    """Return the distinct names of the columns in `node`, from left to right."""
    return list(dict.fromkeys(descendant.symbol for descendant in node.walk() if descendant.kind == "name"))


def evaluate_expression(node: Node, columns: Mapping[str, Column]) -> Array:
    """Return the value of `node` in each row, of shape (rows,), or a scalar if it names no column.

    Undefined values are NaN. Raise a `DataError` if a column is categorical.
    """
    with np.errstate(all="ignore"):
        return _evaluate_node(node, columns)


def _evaluate_node(node: Node, columns: Mapping[str, Column]) -> Array:
    if node.kind == "number":
        return np.array(float(node.symbol))
    if node.kind == "name":
        column = columns[node.symbol]
        if column.levels:
            raise DataError(
                f"{node.location}: numbers are needed, and {quote(column.name)} is categorical, with levels such as "
                f"{quote(column.levels[-1])}. Use it by itself, or correct the column."
            )
        return column.values.astype(float, copy=False)
    function = (FUNCTIONS if node.kind == "call" else OPERATORS)[node.symbol]
    operands = (_evaluate_node(operand, columns) for operand in node.operands)
    values: Array = function(*operands) if function.nin == 1 else reduce(function, operands)
    return values


def find_invalid_rows(values: Array) -> Array:
    """Return the indices of the `values` that are NaN, infinite or above the limit on magnitude."""
    return np.flatnonzero(~(np.abs(values) <= limits.MAX_MAGNITUDE))


def describe_invalid_value(name: str, node: Node, columns: Mapping[str, Column], row: int, value: float) -> str:
    """Describe the invalid `value` of `node` in `row`, with its inputs. `name` is the node's text."""
    state = "undefined" if np.isnan(value) else "infinite" if np.isinf(value) else "too large to compute with"
    inputs = format_list(f"{quote(source)} is {columns[source].values[row]:.15g}" for source in list_column_names(node))
    return f"{quote(name)} is {state} where {inputs}"


def factor_into_powers(node: Node) -> list[tuple[Node, int]]:
    """Return `node` as a product of (base, exponent) pairs: I(x^2 * z) is [(x, 2), (z, 1)].

    A product of powers can be conditioned, so that a column with a large mean loses no digits.
    """
    if node.is_call("I"):
        return factor_into_powers(node.operands[0])
    if node.is_operator("*") and all(map(list_column_names, node.operands)):
        return [pair for operand in node.operands for pair in factor_into_powers(operand)]
    if node.is_operator("^"):
        base, exponent = node.operands
        if exponent.kind == "number" and float(exponent.symbol) in range(1, limits.MAX_DEGREE + 1):
            return [(base, int(float(exponent.symbol)))]
    return [(node, 1)]


class InverseTransform(NamedTuple):
    """The inverse of a left side that transforms the response `column`."""

    column: str
    steps: list[InverseStep]  # from the outermost operation to the innermost

    def apply(self, values: Array) -> Array:
        """Return `values` on the scale of `column`."""
        for step in self.steps:
            values = step(values)
        return values


def invert_expression(left: Node, columns: Mapping[str, Column]) -> InverseTransform | None:
    """Return the inverse, if `left` names one column once and is monotone over that column's values."""
    names = [node.symbol for node in left.walk() if node.kind == "name"]
    if len(names) != 1 or left.kind == "name":
        return None
    node, steps = left, []
    while node.kind != "name":
        operand = next(operand for operand in node.operands if list_column_names(operand))
        step = _INVERSE_FUNCTIONS.get(node.symbol) if node.kind == "call" else _invert_operator(node, operand, columns)
        if step is None:
            return None
        steps.append(step)
        node = operand
    return InverseTransform(names[0], steps)


def _invert_operator(node: Node, operand: Node, columns: Mapping[str, Column]) -> InverseStep | None:
    """Return the inverse of `node` in `operand`, or None if it is not monotone. The other operands are constants."""
    if node.symbol == "-":
        return np.negative
    others = replace(node, operands=tuple(other for other in node.operands if other is not operand))
    constant, is_first = float(evaluate_expression(others, columns)), operand is node.operands[0]
    if node.symbol == "+":
        return lambda values: values - constant
    if constant == 0:
        return None
    if node.symbol == "*":
        return lambda values: values / constant
    if node.symbol == "/" and is_first:
        return lambda values: values * constant
    if node.symbol == "^" and not is_first:
        return (lambda values: np.log(np.maximum(values, 0)) / np.log(constant)) if 0 < constant != 1 else None
    if node.symbol == "^" and constant > 0 and constant % 2 == 1:
        return lambda values: np.sign(values) * np.abs(values) ** (1 / constant)
    if evaluate_expression(operand, columns).min() < 0:  # an even power or a reciprocal isn't monotone across 0
        return None
    if node.symbol == "/":
        return lambda values: 1 / np.abs(np.maximum(values / constant, 0))
    return lambda values: np.maximum(values, 0) ** (1 / constant)
