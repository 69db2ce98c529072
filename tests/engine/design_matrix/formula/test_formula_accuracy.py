"""Formulas agree with exact arithmetic to a relative 1e-8, on the ill-conditioned data that --degree is tested on."""

from itertools import product

import mpmath
import numpy as np
import pytest
from pytest import approx
from sklearn.model_selection import KFold

from tests.support.distributions import PREDICTOR_GENERATORS
from tests.support.oracles import compute_exact_coefficients

ROW_COUNT = 60


def to_exact(values):
    return np.array([mpmath.mpf(float(value)) for value in values])


def build_powers(x, degree):
    return [x**power for power in range(1, degree + 1)]


def cross_columns(left, right):
    return [*left, *right, *(left_column * right_column for right_column in right for left_column in left)]


def compute_knots(x, count):
    return to_exact(np.quantile(x.astype(float), np.linspace(0, 1, count)))


def build_truncated_cubic(x, knot):
    return np.maximum(x - knot, 0) ** 3


def build_cubic_spline(x, df):
    return [*build_powers(x, 3), *(build_truncated_cubic(x, knot) for knot in compute_knots(x, df - 1)[1:-1])]


def build_natural_spline(x, df):
    """Equations 5.4 and 5.5 of The Elements of Statistical Learning."""
    *inner, last = compute_knots(x, df + 1)
    ramps = [(build_truncated_cubic(x, knot) - build_truncated_cubic(x, last)) / (last - knot) for knot in inner]
    return [x, *(ramp - ramps[-1] for ramp in ramps[:-1])]


def build_orthonormal_polynomials(x, degree):
    columns = []
    for column in [x**0, *build_powers(x - x[0], degree)]:
        column = column - sum(other * (other @ column) for other in columns)
        columns.append(column / mpmath.sqrt(column @ column))
    return columns[1:]


# z is a timestamp, and g has two levels.
COLUMNS = {
    "poly(x, 10)": lambda x, z, g: [x**0, *build_orthonormal_polynomials(x, 10)],
    "x + I(x^2) + I(x^3) + I(x^4)": lambda x, z, g: [x**0, *build_powers(x, 4)],
    "x + z + I(x * z)": lambda x, z, g: [x**0, x, z, x * z],
    "poly(x, 10) * z": lambda x, z, g: [x**0, *cross_columns(build_orthonormal_polynomials(x, 10), [z])],
    "poly(x, 10) * g": lambda x, z, g: [x**0, *cross_columns(build_orthonormal_polynomials(x, 10), [g])],
    "g + g:x - 1": lambda x, z, g: [1 - g, g, (1 - g) * x, g * x],
    "x:z": lambda x, z, g: [x**0, x * z],
    "poly(x, 4) - 1": lambda x, z, g: build_orthonormal_polynomials(x, 4),
}
SPANS = {
    "ns(x, 5)": lambda x, z, g: [x**0, *build_natural_spline(x, 5)],
    "bs(x, 6)": lambda x, z, g: [x**0, *build_cubic_spline(x, 6)],
    "ns(x, 3) * z": lambda x, z, g: [x**0, *cross_columns(build_natural_spline(x, 3), [z])],
}


@pytest.mark.simulation
@pytest.mark.parametrize(("terms", "shape"), list(product(COLUMNS | SPANS, PREDICTOR_GENERATORS)))
def test_ill_conditioned_data(cli, rng, shape, terms):
    x, z, g = (
        PREDICTOR_GENERATORS[shape](rng, ROW_COUNT).astype(float),
        PREDICTOR_GENERATORS["timestamps"](rng, ROW_COUNT),
        np.arange(ROW_COUNT) // 2 % 2,
    )
    y = np.argsort(np.argsort(x)) / 20 + rng.normal(size=ROW_COUNT)
    cli.save(x=x, z=z, g=np.array(["a", "b"])[g], y=y)
    line = f"d.csv --formula 'y ~ {terms}'"
    design = np.array((COLUMNS | SPANS)[terms](to_exact(x), to_exact(z), to_exact(g))).T
    design, scales = design / abs(design).max(axis=0), abs(design).max(axis=0)
    inverse = np.array((mpmath.matrix((design.T @ design).tolist()) ** -1).tolist())
    coefficients = inverse @ (design.T @ to_exact(y))
    loocv = np.mean(((y - design @ coefficients) / (1 - ((design @ inverse) * design).sum(axis=1))) ** 2)
    folds = [
        np.mean((y[test] - design[test] @ compute_exact_coefficients(design[train], y[train])) ** 2)
        for train, test in KFold(4, shuffle=True, random_state=0).split(y)
    ]
    if "* z" in terms and shape in ("very long tail", "outlier"):  # accurate, or else not estimable
        for command, key, expected in [
            ("loocv", "estimate", float(loocv)),
            ("kfold -k 4", "folds", list(map(float, folds))),
        ]:
            actual, _ = cli.rows(f"{command} {line} --formula 'y ~ 1'")
            assert actual[key] == approx(expected, rel=1e-8, abs=0) if actual[key] else "so extreme" in actual["note"]
        if actual[key] is None:
            return
    assert cli.values(f"loocv {line}") == approx([float(loocv)], rel=1e-8, abs=0)
    assert cli.values(f"kfold -k 4 {line}", "folds")[0] == approx(list(map(float, folds)), rel=1e-8, abs=0)
    if terms in COLUMNS:
        actual = cli.values(f"bootstrap {line} --stat coef -B 2 --ci percentile")
        assert actual == approx((coefficients / scales).astype(float), rel=1e-8, abs=0)


def center_at_lower_boundary(x, columns):
    return [column - column[np.argmin(x)] for column in columns]


# Without the lower terms, the span depends on every digit of the columns as R defines them.
WITHOUT_LOWER_TERMS = {
    "poly(x, 3):z": lambda x, z, g: [x**0, *(column * z for column in build_orthonormal_polynomials(x, 3))],
    "ns(x, 4) - 1": lambda x, z, g: center_at_lower_boundary(x, build_natural_spline(x, 4)),
    "bs(x, 5) - 1": lambda x, z, g: center_at_lower_boundary(x, build_cubic_spline(x, 5)),
}


def compute_exact_errors(design, y):
    """Return the training and the LOOCV mean squared error, for an exact y."""
    inverse = np.array((mpmath.matrix((design.T @ design).tolist()) ** -1).tolist())
    residuals = y - design @ (inverse @ (design.T @ y))
    loocv_residuals = residuals / (1 - ((design @ inverse) * design).sum(axis=1))
    return [float(np.mean(residuals**2)), float(np.mean(loocv_residuals**2))]


@pytest.mark.parametrize("noise", [1e-4, 1e-10, 1e-14])
@pytest.mark.parametrize("terms", [*SPANS, *WITHOUT_LOWER_TERMS, "x:z", "poly(x, 10) * g", "poly(x, 4) - 1"])
def test_nearly_perfect_fit(cli, rng, terms, noise):
    x, z, g = rng.lognormal(size=ROW_COUNT), rng.normal(size=ROW_COUNT), np.arange(ROW_COUNT) % 2
    design = np.array((COLUMNS | SPANS | WITHOUT_LOWER_TERMS)[terms](to_exact(x), to_exact(z), to_exact(g))).T
    design = design / abs(design).max(axis=0)
    y = (design @ rng.normal(size=design.shape[1])).astype(float) + noise * rng.normal(size=ROW_COUNT)
    cli.save(x=x, z=z, g=np.array(["a", "b"])[g], y=y)
    [row] = cli.rows(f"loocv d.csv --formula 'y ~ {terms}'")
    assert [row["train"], row["estimate"]] == approx(compute_exact_errors(design, to_exact(y)), rel=1e-8, abs=0)


@pytest.mark.parametrize(("level", "size"), [(1e11, 1), (0, 1e11)])
def test_offsets_that_are_much_smaller_or_larger_than_y(cli, rng, level, size):
    x, a, b, errors = rng.normal(size=(4, ROW_COUNT)) * np.array([[1], [1], [size], [1]])
    y = level + x + a + b + errors
    cli.save(x=x, a=a, b=b, y=y)
    report = cli.json("loocv d.csv --formula 'y ~ x + offset(a) + offset(b)'")
    design, adjusted_y = np.array([to_exact(x) ** 0, to_exact(x)]).T, to_exact(y) - to_exact(a) - to_exact(b)
    assert report["results"][0]["estimate"] == approx(compute_exact_errors(design, adjusted_y)[1], rel=1e-8)
    assert report["baseline"] == approx(compute_exact_errors(design[:, :1], adjusted_y)[1], rel=1e-8)


def test_an_overflowing_coefficient_does_not_affect_the_others(cli, rng):
    cli.save(x=PREDICTOR_GENERATORS["tiny"](rng, 300), t=rng.normal(size=300), y=rng.normal(size=300))
    line = "bootstrap d.csv --stat coef -B 2 --ci percentile --formula 'y ~ poly(x, 40, raw = TRUE) + t{}'"
    alone, with_duplicate = cli.values(line.format("")), cli.values(line.format(" + I(2 * t)"))
    assert alone[40] is None and with_duplicate[41] == approx(alone[41], rel=1e-8)


def test_columns_that_an_outlier_makes_collinear_leave_the_candidate_not_estimable(cli, rng):
    x, z = np.append(rng.normal(size=ROW_COUNT - 1), 1e12), PREDICTOR_GENERATORS["timestamps"](rng, ROW_COUNT)
    cli.save(x=x, z=z, twin=2 * z, near=rng.normal(size=ROW_COUNT), y=rng.normal(size=ROW_COUNT))
    with_outlier, collinear = cli.rows("kfold d.csv --formula 'y ~ ns(x, 3) * z' --formula 'y ~ near * (z + twin)'")
    assert with_outlier["estimate"] is None and "so extreme" in with_outlier["note"] and collinear["estimate"]
