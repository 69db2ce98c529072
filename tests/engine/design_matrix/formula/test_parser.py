"""The formula parser agrees with formulaic on random formulas, and raises only `UsageError` on invalid text."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.formula.expansion import TermExpansion
from resample_cli.engine.design_matrix.formula.expressions import evaluate_expression
from resample_cli.engine.design_matrix.formula.parser import parse_formula
from resample_cli.engine.design_matrix.formula.validation import Formula
from resample_cli.errors import UsageError

SPACES = st.sampled_from(["", " "])
VARIABLES = st.sampled_from(["a", "b", "c", "d", "größe", "`two words`", "`a+b`", "log(a)", "C(b)", "sqrt(abs(c))"])


def join_texts(*strategies):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in strategies)).map("".join)


def combine_texts(operands, operators):
    """Return a strategy for two `operands` joined by one of `operators`, with or without brackets."""
    operation = join_texts(operands, SPACES, st.sampled_from(operators), SPACES, operands)
    return operation | join_texts("(", operation, ")")


def list_terms(text):
    """Return the terms of the formula `text` in order, each as the names of its variables, after any intercept."""
    expansion = TermExpansion(Formula(text).right, dot=[])
    terms = [[node.symbol if node.kind == "name" else node.text for node in term] for term in expansion.terms]
    return [["1"]] * expansion.has_intercept + terms


def list_formulaic_terms(text):
    return [[factor.expr for factor in term.factors] for term in formulaic.Formula(text).rhs]


RIGHT_SIDES = st.recursive(VARIABLES, lambda operands: combine_texts(operands, "+-*:"), max_leaves=10)


@settings(max_examples=300)
@given(RIGHT_SIDES, st.sampled_from(["", " - 1", " + 0", " + 1"]))
def test_terms_and_their_order_match_formulaic(right_side, intercept):
    text = f"y ~ {right_side}{intercept}"
    assert list_terms(text) == list_formulaic_terms(text)


@settings(max_examples=100)
@given(st.lists(VARIABLES, min_size=2, max_size=5, unique=True), st.sampled_from(["^", "**"]), st.integers(1, 4))
def test_powers_of_sums_match_formulaic(variables, operator, order):
    text = f"y ~ ({' + '.join(variables)}){operator}{order}"
    assert list_terms(text) == list_formulaic_terms(text)


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "`c d`", "2.", ".5", "1e-1", "1.5E+0"]),
    lambda operands: (
        combine_texts(operands, ["+", "-", "*", "/"])
        | join_texts(st.sampled_from("+-"), operands)
        | join_texts(st.sampled_from(["a**", "b ** ", "a**b**"]), operands)  # a positive base keeps the power real
        | join_texts("abs(", operands, ")")
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(EXPRESSIONS)
def test_arithmetic_matches_formulaic(expression):
    """formulaic evaluates I() as Python, whose precedence is R's, with ** for ^."""
    frame = pd.DataFrame({"a": [1.1, 0.7], "b": [0.9, 1.3], "c d": [0.4, 1.7]})
    text = f"I(a + {expression})"
    columns = {name: Column(name, values.to_numpy()) for name, values in frame.items()}
    actual = evaluate_expression(parse_formula(text.replace("**", "^")), columns)
    if np.isfinite(actual).all():  # Python raises an error for a constant that is divided by 0
        expected = formulaic.model_matrix(f"0 + {text}", frame, context={}).to_numpy()[:, 0]
        assert actual == pytest.approx(expected, rel=1e-12)


FRAGMENTS = [*"xy.01+-*:^/(),~`'\"%[]{}=|\\ \n", "**", "1..2", "1e-1", "log(", "ns(", "poly(", "offset(", "raw=", "T"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=12).map("".join), st.sampled_from(["", "y ~ "]))
def test_any_text_is_parsed_or_raises_a_usage_error(text, prefix):
    try:
        formula = Formula(prefix + text)
        TermExpansion(formula.right, dot=[])
    except UsageError as error:
        assert "formula" in str(error)
    else:
        assert all(node.symbol in node.text for node in formula.list_name_nodes())


@pytest.mark.parametrize(
    "right_side",
    ["-" * 5000 + "x", "x^" * 5000 + "x", "x:" * 5000 + "x", "log(" * 5000 + "x" + ")" * 5000],
    ids=["signs", "powers", "interactions", "calls"],
)
def test_a_deep_tree_raises_a_usage_error(right_side):
    with pytest.raises(UsageError, match="nested over 50 deep"):
        parse_formula(f"y ~ {right_side}")


def test_redundant_brackets_add_no_depth():
    assert parse_formula("y ~ " + "(" * 5000 + "x" + " + z)" * 5000) == parse_formula("y ~ x" + " + z" * 5000)


def test_empty_backticks_raise_a_usage_error():
    with pytest.raises(UsageError, match="character 9: '`' has no meaning"):
        parse_formula("y ~ x + ``")
