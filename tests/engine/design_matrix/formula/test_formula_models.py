"""--formula gives R's results. The expected values are from lm, glm and splines in R 4.2."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LinearRegression

import resample_cli as rs
from resample_cli.engine.backend import MemoryBackend
from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.models.base import GridRequest
from resample_cli.engine.models.builtin import get_model_spec
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.options.validation import ValidationOptions
from resample_cli.workflows import inputs
from resample_cli.workflows.model_columns import ModelColumns


def get_coefficients(cli, formula, flags="", data="auto.csv"):
    rows = cli.rows(f"bootstrap {data} --formula '{formula}' -B 2 --ci percentile {flags}")
    return {row["term"]: row["estimate"] for row in rows}


def fit_linear(data, formula):
    """Return the training data and the linear fit to all rows."""
    options = ValidationOptions(data=data, formula=formula)
    columns = ModelColumns(options, None)
    with inputs.open_dataset(options, columns.make_request("either", {})) as dataset:
        training_data = columns.make_training_data(dataset)
    [model] = get_model_spec("linear").build_grids(GridRequest(training_data, columns.list_designs(True)))
    return training_data, model.fit(training_data, training_data.all_rows)


@pytest.mark.parametrize(
    ("formula", "errors"),
    [
        ("mpg ~ log(horsepower) * weight + C(origin)", [15.4127842745]),
        ("mpg ~ bs(horsepower, 6) + year", [13.8473806419]),
        ("mpg ~ ns(horsepower, 1..4)", [24.2315135179, 19.0884081486, 19.2656455463, 19.0669955642]),
        ("log(mpg) ~ sqrt(weight) + log1p(year) + log2(horsepower) + log10(displacement)", [0.0138536842697]),
        ("mpg ~ abs(year - 75) + exp(-weight * 1e-3) + I(-year^2 / 3 + weight^-1)", [8.93225430561]),
        ("mpg ~ (weight + year + C(origin))^2 - weight:year", [10.2020628159]),
        ("mpg ~ weight + offset(year) - 1", [98.5171882768]),
        ("I(mpg - year) ~ year", [40.6892809728]),
        ("mpg ~ ns(origin, 2) + ns(abs(year - 70) + year - 70, 3)", [26.006881225]),
        ("mpg ~ 1", [61.0739427398]),
    ],
)
def test_loocv(cli, formula, errors):
    assert cli.values(f"loocv auto.csv --formula '{formula}'") == approx(errors, rel=1e-10)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("poly(horsepower, 3)", [23.445918367, -120.13774427, 44.089527783, -3.948848504]),
        ("poly(horsepower, degree = 2, raw = TRUE)", [56.900099702, -0.46618962995, 0.0012305361008]),
        ("ns(horsepower, df = 4)", [36.019260985, -15.110478945, -20.242759715, -26.848300866, -21.761318768]),
        ("bs(horsepower, 5)", [33.024090831, 5.6819219544, -8.3678171141, -17.284405429, -23.209866192, -18.937487084]),
        (
            "C(origin) * weight",
            [43.148468519, 1.1247468986, 11.111681542, -0.0068539863809, 3.5751528085e-06, -0.0038650927849],
        ),
        (
            "C(origin) + C(origin):weight - 1",
            [43.148468519, 44.273215417, 54.260150061, -0.0068539863809, -0.0068504112281, -0.010719079166],
        ),
        ("weight:year + weight:C(origin)", [42.767869238, -8.9276876107e-05, 0.00052485200348, 0.001268797787]),
        ("weight:ns(year, 2)", [25.354318944, -0.0017061489508, 0.0049810032746]),
        ("weight + ns(weight, 2)", [46.838658988, -0.0062863966888, -11.280976089, None]),
        ("weight + offset(log(year))", [41.835007446, -0.0076298026721]),
    ],
)
def test_coefficients(cli, terms, expected):
    assert list(get_coefficients(cli, f"mpg ~ {terms}").values()) == [
        value and approx(value, rel=1e-8) for value in expected
    ]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("log( year ):C(origin)", ["intercept", *(f"log( year ):C(origin)[{level}]" for level in "123")]),
        ("year:weight + poly(year, 2)", ["intercept", "poly(year, 2)[1]", "poly(year, 2)[2]", "year:weight"]),
        ("0 + I(weight * year) + WEIGHT + weight", ["I(weight * year)", "weight"]),
    ],
)
def test_coefficients_are_named_as_written(cli, terms, names):
    assert list(get_coefficients(cli, f"mpg ~ {terms}")) == names


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("ns(horsepower, 4)", [40.47686091, 22.12999577, 10.322748493]),
        ("bs(horsepower, 5)", [-4.0627939707, 22.222787973, 32.556965698]),
        ("poly(log(horsepower), 3) - 1", [-13.005008807, -0.57811529448, -1.9654300246]),
        ("offset(horsepower)", [-61.023469388, 16.976530612, 218.97653061]),
    ],
)
def test_new_rows_keep_the_knots_and_extrapolate(cli, terms, expected):
    cli.save(horsepower=[20, 98, 300])
    assert cli.values(f"predict auto.csv --formula 'mpg ~ {terms}' --new d.csv", "predicted") == approx(expected, 1e-9)


def test_a_new_row_that_cant_be_evaluated_gets_a_note(cli):
    formula = "mpg ~ log(weight) + C(origin)"
    cli.save(weight=[-3, 2000, 2000], origin=[1, 3, 4])
    negative, valid, unseen = cli.rows(f"predict auto.csv --formula '{formula}' --new d.csv")
    assert (negative["predicted"], negative["note"]) == (None, "'log(weight)' is undefined where 'weight' is -3")
    assert unseen["predicted"] < valid["predicted"] and unseen["note"].startswith("no training row has 'origin' = '4'")
    beta = get_coefficients(cli, formula)
    assert valid["predicted"] == approx(beta["intercept"] + beta["log(weight)"] * np.log(2000) + beta["C(origin)[3]"])


def test_coefficients_are_labeled_with_their_formula(cli):
    line = "bootstrap auto.csv --formula 'mpg ~ poly(weight, 1..2) + year' -B 20"
    first, second = "mpg ~ poly(weight, 1) + year", "mpg ~ poly(weight, 2) + year"
    rows, replicates = cli.replicates(line)
    assert [(row["formula"], row["degree"]) for row in rows] == [(first, None)] * 3 + [(second, None)] * 4
    assert [name for name in replicates if name.endswith(":year")] == [f"{first}:year", f"{second}:year"]
    assert {first, second} <= set(cli(line).out.splitlines())


def test_offsets_of_generalized_linear_models(cli):
    estimates = get_coefficients(cli, "cylinders ~ ns(horsepower, 2) + offset(log(weight))", "--model poisson")
    assert list(estimates.values()) == approx([-6.3147502926, 0.047548373098, 0.066710667076], rel=1e-8)
    estimates = get_coefficients(cli, "default ~ student + offset(balance / 200) - 1", data="default.csv")
    assert list(estimates.values()) == approx([-9.6182454083, -10.206563356], rel=1e-8)


@pytest.mark.parametrize(
    "scheme", ["loocv", "validate", "kfold --nested", "kfold --group year", "kfold -k 3 --time year", "cv"]
)
def test_poly_is_degree(cli, scheme):
    by_formula = cli.values(f"{scheme} auto.csv --formula 'mpg ~ poly(horsepower, 1..3)'")
    assert by_formula == approx(cli.values(f"{scheme} auto.csv --y mpg --x horsepower --degree 1..3"), rel=1e-11)


@pytest.mark.parametrize(
    ("y", "model"),
    [
        *(("C(origin)", model) for model in ("logistic", "lda", "qda", "knn")),
        *(("cylinders", model) for model in ("poisson", "knn", "ridge", "lasso", "forward")),
    ],
)
def test_every_model_gets_the_columns_as_written(cli, y, model):
    auto = pd.read_csv("auto.csv")
    a, b = np.log(auto.weight), auto.acceleration
    cli.save(a=a, b=b, ab=a * b, origin=auto.origin, cylinders=auto.cylinders)
    plain = "--y origin --categorical origin" if y == "C(origin)" else f"--y {y}"
    expected = cli.values(f"kfold d.csv {plain} --x a,b,ab --model {model}")
    line = f"kfold auto.csv --formula '{y} ~ log(weight) * acceleration' --model {model}"
    assert cli.values(line) == approx(expected, rel=1e-7)


def test_python_takes_a_list_and_the_users_model(cli):
    formulas = ["mpg ~ ns(weight, 2..3) * C(origin)", "mpg ~ poly(year, 2) + bs(weight, 4)"]
    builtin = rs.kfold(pd.read_csv("auto.csv"), formula=formulas).to_frame()
    external = rs.kfold("auto.csv", formula=formulas, model=LinearRegression(tol=1e-12)).to_frame()
    assert list(builtin.formula) == ["mpg ~ ns(weight, 2) * C(origin)", "mpg ~ ns(weight, 3) * C(origin)", formulas[1]]
    assert list(external.estimate) == approx(list(builtin.estimate), rel=1e-9)


VARIABLES = st.sampled_from(["x", "z", "g", "h", "log(z)", "I(x^2)", "poly(x, 2)", "ns(z, 3)", "bs(x, 4)"])


@given(st.integers(0, 10**6), VARIABLES, st.sampled_from("+:*"), VARIABLES, st.sampled_from(["", "- 1"]))
def test_the_fast_path_equals_least_squares_on_the_raw_columns(cli, monkeypatch, seed, a, operator, b, intercept):
    rng, rows = np.random.default_rng(seed), 150
    data = {"x": rng.normal(size=rows), "z": rng.uniform(1, 3, rows), "y": rng.normal(size=rows)}
    data |= {"g": rng.choice(list("abc"), rows), "h": rng.choice(list("uv"), rows)}
    formula = f"y ~ {a} {operator} {b} + offset(z) {intercept}"
    training_data, fit = fit_linear(data, formula)
    encoding = fit.designs[0].build_encoding(training_data.predictors, fit.backend)
    design = np.vstack(
        [
            np.ones((0 if intercept else 1, rows)),
            encoding.compute_columns(training_data.predictors, training_data.all_rows),
        ]
    ).T
    hat, y = design @ np.linalg.pinv(design, rtol=1e-10), data["y"] - data["z"]
    assert design @ np.nan_to_num([value for _, value in fit.compute_coefficients(0)]) == approx(hat @ y, abs=1e-7)
    if hat.diagonal().max() < 0.99:
        fits, initialize = [], LinearFit.__init__  # only the number of fits shows that the fast path ran
        with monkeypatch.context() as patch:
            patch.setattr(LinearFit, "__init__", lambda *args, **kwargs: fits.append(initialize(*args, **kwargs)))
            [actual] = rs.loocv(data, formula=formula).to_frame().estimate
        assert (actual, len(fits)) == (approx(np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2), rel=1e-8), 1)


def test_ranges_multiply_and_a_repeated_call_shares_its_value(cli):
    line = "loocv auto.csv --formula 'mpg ~ poly(year, 1..2) + ns(weight, 2..3) + poly(year, 1..2):acceleration'"
    rows = cli.rows(line)
    template = "mpg ~ poly(year, {0}) + ns(weight, {1}) + poly(year, {0}):acceleration"
    assert [row["formula"] for row in rows] == [template.format(d, df) for df in (2, 3) for d in (1, 2)]
    for row in rows:
        assert cli.values(f"loocv auto.csv --formula '{row['formula']}'") == approx([row["estimate"]], rel=1e-11)


@pytest.mark.parametrize("model", ["linear", "ridge --penalty 1"])
def test_knots_on_the_boundary_are_dropped(cli, rng, model):
    cli.save(x=np.append(np.zeros(30), rng.uniform(size=10)), y=rng.normal(size=40))
    report = cli.json(f"kfold d.csv --formula 'y ~ ns(x, 1..3)' --model {model}")
    first, *others = (row["estimate"] for row in report["results"])
    assert others == [first, first]
    assert any("'ns(x, 3)' on its boundary" in line and "has 1 column" in line for line in report["warnings"])


def test_the_dot_and_its_exclusions(cli, rng):
    a, b, w, y = rng.uniform(1, 2, (4, 30))
    cli.save(a=a, w=w, y=y, b=b, notes=[None] * 20 + [1] * 10, site=np.arange(30) % 5)
    expected = approx(get_coefficients(cli, "y ~ a + b + log(w)", data="d.csv"))
    assert get_coefficients(cli, "y ~ . - notes - w + log(w)", "--group site", "d.csv") == expected
    assert get_coefficients(cli, "y ~ . + log(w)", "--exclude notes,W,site", "d.csv") == expected
    assert list(get_coefficients(cli, "I(y / w) ~ .^2", "--exclude notes,site", "d.csv")) == [
        "intercept",
        "a",
        "b",
        "a:b",
    ]


def test_all_formulas_get_the_same_rows(cli, rng):
    a, b, y = rng.normal(size=(3, 30))
    cli.save(a=a, b=np.where(np.arange(30) < 4, np.nan, b), y=y)
    cli.save("complete.csv", a=a[4:], y=y[4:])
    first, _ = cli.values("kfold d.csv --formula 'y ~ a' --formula 'Y ~ b' --missing drop")
    assert [first] == cli.values("kfold complete.csv --y y --x a")


def test_a_computed_left_side_names_its_scale(cli):
    settings = cli.json("loocv auto.csv --formula 'log(mpg) ~ weight'")["settings"]
    assert (settings["y"], settings["scale"], settings["formula"]) == ("log(mpg)", "log(mpg)", ["log(mpg) ~ weight"])
    assert "log(mpg)" in cli("loocv auto.csv --formula 'log(mpg) ~ weight'").out
    assert cli.predictions("loocv auto.csv --formula 'log(mpg) ~ weight'").observed[0] == approx(np.log(18))


def test_a_level_absent_from_training_gets_the_average_curve(cli, rng):
    x, y = rng.normal(size=(2, 41))
    g = np.array(["a"] + ["b"] * 25 + ["c"] * 15)
    cli.save(x=x, g=g, y=y)
    curves = [np.polyval(np.polyfit(x[g == level], y[g == level], 2), x[0]) for level in "bc"]
    line = "loocv d.csv --formula 'y ~ poly(x, 2) * g'"
    assert cli.predictions(line).predicted[0] == approx(np.average(curves, weights=[25, 15]))
    assert any("no training row has 'g' = 'a'" in warning for warning in cli.json(line)["warnings"])


@pytest.mark.parametrize("terms", ["g * x", "g * poly(x, 2)", "g + g:x - 1", "g * h", "g:ns(x, 2)"])
@pytest.mark.parametrize("absent_level", "abc")
def test_rows_without_a_level_give_only_the_estimable_coefficients(cli, rng, terms, absent_level):
    x, y = rng.normal(size=(2, 120))
    data = {"x": x, "y": y, "g": np.tile(list("abc"), 40), "h": rng.choice(list("uv"), 120)}
    training_data, fit = fit_linear(data, f"y ~ {terms}")
    rows, [design] = np.flatnonzero(data["g"] != absent_level), fit.designs
    columns = design.build_encoding(training_data.predictors, fit.backend).compute_columns(
        training_data.predictors, rows
    )
    matrix = np.vstack([np.ones((0 if "- 1" in terms else 1, len(rows))), columns]).T
    inverse = np.linalg.pinv(matrix, rtol=1e-10)
    expected = np.where(np.isclose((inverse @ matrix).diagonal(), 1), inverse @ y[rows], np.nan)
    basis = OrthonormalBasis(design, training_data.column_set, MemoryBackend(rows))
    actual = CoefficientTransform(fit.basis).transform_coefficients(basis, basis.coefficients @ basis.transform)
    assert actual == approx(expected, nan_ok=True)


def test_the_parser_is_imported_only_for_a_formula_and_imports_no_heavy_library(cli):
    code = """if True:
        import sys, resample_cli as rs
        rs.loocv("auto.csv", y="mpg", x="weight")
        assert not any("formula" in name for name in sys.modules)
        rs.loocv("auto.csv", formula="mpg ~ ns(weight, 3)")
        assert not {"formulaic", "pandas", "scipy"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("right", ["factor(kind)", ". - kind + C(kind)"])
def test_levels_that_look_like_numbers(cli, rng, right):
    cli.save(kind=["4", "6", "<3", "rotary"] * 10, y=rng.normal(size=40))
    report = cli.json(f"kfold d.csv --formula 'y ~ {right}'")
    assert report["results"][0]["estimate"] == approx(cli.values("kfold d.csv --y y --x kind --categorical kind")[0])
    assert not report["warnings"]


@pytest.mark.parametrize("model", ["linear", "poisson", "lasso", "forward"])
@pytest.mark.parametrize("columns", ["--y y --x . --degree 2", "--formula 'y ~ x + intercept'"])
def test_predict_names_terms_as_the_bootstrap_does(cli, rng, model, columns):
    cli.save(**{name: rng.normal(size=40) for name in ("intercept", "x^2", "x")}, y=rng.poisson(5, 40))
    names = [
        coefficient["term"]
        for coefficient in cli.json(f"predict d.csv {columns} --model {model}")["model"]["coefficients"]
    ]
    assert names == cli.values(f"bootstrap d.csv {columns} -B 2 --ci percentile", "term")
    assert "`intercept`" in names and len(set(names)) == len(names)


def test_an_unseen_computed_level_gets_a_note(cli):
    [row] = cli.rows("predict auto.csv --formula 'mpg ~ C(origin + 1)' --at origin=4")
    assert row["predicted"] == approx(pd.read_csv("auto.csv").mpg.mean())
    assert row["note"].startswith("no training row has 'C(origin + 1)' = '5'")
