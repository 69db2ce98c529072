"""Any column name works in a formula, an error gives its position, and nothing is evaluated as Python."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import resample_cli as rs
from resample_cli.errors import ResampleError


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        *((name, name) for name in ["Sepal.Length", "class", "lambda", "log", "C", "I", "größe", "2nd", ".x", "e"]),
        *((name, f"`{name}`") for name in ["two words", "a,b", "a+b", "1", "f(x", "50%", "it's", "a~b", "1..3"]),
        ("Body Mass", "`body  mass`"),
    ],
)
def test_any_column_name_works(rng, name, spelling):
    x, y = rng.uniform(1, 2, (2, 30))
    terms = "y ~ {0} + log({0}) + I({0}^2)"
    expected = rs.loocv({"x": x, "y": y}, formula=terms.format("x")).to_frame().estimate
    assert list(rs.loocv({name: x, "y": y}, formula=terms.format(spelling)).to_frame().estimate) == list(expected)


@pytest.mark.parametrize(
    ("formula", "status", "fragments"),
    [
        ("mpg ~ year + log(wieght)", 1, ["character 18", "Did you mean 'weight'"]),
        ("mgp ~ year", 1, ["character 1", "Did you mean 'mpg'"]),
        ("mpg ~ year - wieght", 1, ["character 14", "Did you mean 'weight'"]),
        ("mpg ~ . - wieght", 1, ["character 11", "Did you mean 'weight'"]),
        ("mpg ~ lgo(year)", 2, ["character 7", "Did you mean log?"]),
        ("mpg ~ np.log(year)", 2, ["'np.log'", "Did you mean log?"]),
        ("mpg ~ year +", 2, ["character 12", "each side"]),
        ("mpg ~ year weight", 2, ["character 7", "operator is missing"]),
        ("mpg ~ (year + weight", 2, ["character 7", "isn't closed"]),
        ("mpg ~ log(year", 2, ["character 7", "isn't closed"]),
        ("mpg ~ year + * weight", 2, ["character 14", "each side"]),
        ("mpg ~ (year +) * weight", 2, ["character 13", "each side"]),
        ("mpg ~ year)", 2, ["character 11", "never opened"]),
        ("mpg ~ year + car's", 2, ["character 14", "quote needs `backticks`"]),
        ("mpg ~ () year", 2, ["character 7", "name is missing"]),
        ("mpg ~ log()", 2, ["character 11", "name is missing"]),
        ("mpg ~ year | origin", 2, ["character 12", "'|'"]),
        ("mpg ~ year + year^2", 2, ["character 14", "I(year^2)"]),
        ("mpg ~ weight / year", 2, ["I(a / b)"]),
        ("mpg ~ 2 * year", 2, ["character 7", "I(2 * x)"]),
        ("mpg ~ log(year, 2)", 2, ["character 17", "one argument"]),
        ("mpg ~ ns(year)", 2, ["ns(x, 4)"]),
        ("mpg ~ bs(year, degree = 3)", 2, ["bs(x, 4)"]),
        ("mpg ~ bs(year, 1..6)", 2, ["character 16", "from 3"]),
        ("mpg ~ poly(year, 51)", 2, ["up to 50"]),
        ("mpg ~ ns(year, 1..40) + ns(weight, 1..40)", 2, ["1,600", "limit of 1,000"]),
        ("mpg ~ log(poly(year, 2))", 2, ["character 11", "inside another"]),
        ("mpg ~ weight - offset(year)", 2, ["subtracted", "offset(-year)"]),
        ("mpg ~ offset(year):weight", 2, ["offset", "interaction"]),
        ("mpg ~ ns(year * 0, 2)", 1, ["constant"]),
        ("mpg ~ C(weight):C(horsepower):C(displacement)", 1, ["model columns", "limit"]),
        ("mpg ~ 0", 2, ["nothing to fit"]),
        ("mpg ~ log(mpg)", 2, ["both sides"]),
        ("mpg + year ~ weight", 2, ["left side"]),
        ("mpg ~ year ~ weight", 2, ["only one ~"]),
        ("~ weight", 2, ["needs a response"]),
        ("mpg ~ " + "log(" * 60 + "year" + ")" * 60, 2, ["nested"]),
        ("mpg ~ log(horsepower - 47)", 1, ["row 20 (line 21)", "'horsepower' is 46", "undefined", "1 more row"]),
        ("log(mpg - 9) ~ year", 1, ["row 29 (line 30)", "infinite"]),
        ("mpg ~ exp(weight / 10)", 1, ["row 1 (line 2)", "too large"]),
    ],
)
def test_invalid_formula(cli, formula, status, fragments):
    cli.refuses(f"loocv auto.csv --formula {shlex.quote(formula)}", status, *fragments)


@pytest.mark.parametrize(
    ("line", "fragments"),
    [
        ("kfold --formula 'mpg ~ year' --formula 'log(mpg) ~ year'", ["left side", "'mpg'"]),
        ("kfold --formula 'mpg ~ year' --x weight", ["Leave --x out"]),
        ("kfold --formula 'mpg ~ year' --degree 2", ["Leave --degree out"]),
        ("kfold --formula 'mpg ~ year' --exclude weight", ["--exclude", "formula"]),
        ("kfold --formula 'mpg ~ year + offset(weight)' --model linear,knn", ["knn can't take an offset"]),
        ("kfold --formula 'mpg ~ year - 1' --model lasso", ["lasso can't do without an intercept"]),
        ("kfold --formula 'C(origin) ~ year + offset(weight)' --model logistic", ["offset", "3 classes"]),
        ("kfold --formula 'log(origin) ~ year' --model lda", ["gives numbers"]),
        ("bootstrap --formula 'mpg ~ year' --stat coef,mean", ["--stat coef alone"]),
    ],
)
def test_incompatible_options(cli, line, fragments):
    cli.refuses(f"{line} auto.csv", 2, *fragments)


def test_a_function_of_a_categorical_column(cli):
    cli.refuses("kfold default.csv --formula 'income ~ log(student)'", 1, "character 14", "'student' is categorical")


@pytest.mark.parametrize("code", ["open('ran', 'w')", "I(open('ran', 'w'))", "{open('ran', 'w')}", "year.sum()"])
def test_python_is_not_evaluated(cli, code):
    cli.refuses(f"loocv auto.csv --formula {shlex.quote(f'mpg ~ {code}')}", 2, "In the formula")
    assert not Path("ran").exists()


FRAGMENTS = [*"xxzg.01+-*:^/(),~`'%[{= \\", "2", "1..2", "1e-1", "log(", "I(", "C(", "ns(", "poly(", "offset(", ", 2)"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8))
def test_any_text_gives_a_result_or_a_one_line_error(fragments):
    x, z, y = np.random.default_rng(0).uniform(1, 2, (3, 24))
    try:
        result = rs.loocv({"x": x, "z": z, "g": ["a", "b"] * 12, "y": y}, formula="y ~ " + "".join(fragments))
    except ResampleError as error:
        assert "\n" not in str(error)
    else:
        assert result.to_dict()["results"][0]["estimate"] > 0


def test_a_long_formula(rng):
    data = {f"x{index}": column for index, column in enumerate(rng.normal(size=(1500, 12)))}
    explicit, dotted = (f"x0 ~ {terms}" for terms in (" + ".join(list(data)[1:]), "."))
    first, second = rs.validate(data, formula=[explicit, dotted], model="knn").to_frame().estimate
    assert first == second
