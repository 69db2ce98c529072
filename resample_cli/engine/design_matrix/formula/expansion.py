"""Expand the right side of a formula into terms, by R's rules: a * b is a + b + a:b."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeAlias

from resample_cli import limits
from resample_cli.engine.design_matrix.formula.parser import Node

_Terms: TypeAlias = dict[frozenset[Node], tuple[Node, ...]]  # from a term's set of variables to their order as written


class TermExpansion:
    """The terms of the right side `right`, in R's order. `dot` holds the variables that . stands for.

    A variable is a column or a call. `terms` holds a tuple of variables for each term, `variables` the distinct ones,
    and `offsets` the calls of offset(), which are in neither.
    """

    def __init__(self, right: Node, dot: Sequence[Node]) -> None:
        self.dot, self.has_intercept = dot, True
        terms = sorted(self._expand(right, is_added=True).values(), key=len)  # as in R, interactions come last
        self.offsets = [node for term in terms for node in term if node.is_call("offset")]
        self.terms = [term for term in terms if not term[0].is_call("offset")]
        self.variables = list(dict.fromkeys(node for term in self.terms for node in term))

    def find_fully_coded_factors(self, is_categorical: Callable[[Node], bool]) -> set[tuple[int, Node]]:
        """Return the pairs (term index, variable) in which the reference level has a dummy variable too.

        By R's rule, those are the categorical variables for which no earlier term contains the rest of their term and,
        in a model without an intercept, the first categorical variable.
        """
        fully_coded, earlier_terms = set(), {frozenset[Node]()}
        lacks_constant = not self.has_intercept
        for term_index, term in enumerate(self.terms):
            for node in filter(is_categorical, term):
                margin = frozenset(term) - {node}
                if lacks_constant or not (margin in earlier_terms or any(margin <= other for other in earlier_terms)):
                    fully_coded.add((term_index, node))
                lacks_constant = False
            earlier_terms.add(frozenset(term))
        return fully_coded

    def _expand(self, node: Node, is_added: bool) -> _Terms:
        """Return the terms of `node`, and update `has_intercept`. `is_added` is false for a subtracted node."""
        if node.kind == "number":
            self.has_intercept = (node.symbol == "1") == is_added
            return {}
        if node.kind != "operator":
            return {frozenset([variable]): (variable,) for variable in (self.dot if node.kind == "dot" else [node])}
        if node.is_operator("+", "-"):
            terms: _Terms = {}
            for operand in node.operands if node.symbol == "+" else [node]:
                if operand.is_operator("-"):
                    for removed in self._expand(operand.operands[0], not is_added):
                        for offset in (variable for variable in removed if variable.is_call("offset")):
                            raise offset.build_error(
                                f"an offset can't be subtracted. Write + {_format_negated_offset(offset)}."
                            )
                        terms.pop(removed, None)
                else:
                    _add_terms(terms, self._expand(operand, is_added))
            return terms
        left = self._expand(node.operands[0], is_added)
        if node.symbol == "^":
            terms = left
            for _ in range(int(min(float(node.operands[1].symbol), len(left))) - 1):
                terms = _cross_terms(node, terms, left)
            return terms
        right = self._expand(node.operands[1], is_added)
        crossed = _cross_terms(node, left, right)
        return crossed if node.symbol == ":" else _add_terms(_add_terms(left, right), crossed)


def _format_negated_offset(offset: Node) -> str:
    [inner] = offset.operands
    return f"offset(-({inner.text}))" if inner.kind == "operator" else f"offset(-{inner.text})"


def _add_terms(terms: _Terms, new_terms: _Terms) -> _Terms:
    """Add those of `new_terms` that `terms` lacks, in place, and return `terms`."""
    for variables, ordered_variables in new_terms.items():
        terms.setdefault(variables, ordered_variables)
    return terms


def _cross_terms(node: Node, left: _Terms, right: _Terms) -> _Terms:
    """Return the interaction of each term of `left` with each of `right`. `node` locates an error."""
    for term in (*left.values(), *right.values()):
        if term[0].is_call("offset"):
            raise term[0].build_error("an offset can't be in an interaction. Add it by itself, with +.")
    terms: _Terms = {}
    for first, second in product(left, right):
        if (variables := first | second) not in terms:
            terms[variables] = tuple(dict.fromkeys(left[first] + right[second]))
        if len(terms) > limits.MAX_ENCODED_COLUMNS:
            raise node.build_error(
                f"this makes over {limits.MAX_ENCODED_COLUMNS:,} terms, the limit. Cross fewer of them."
            )
    return terms
