"""Agreement with high-precision arithmetic, to a relative 1e-8, on data that breaks the usual formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.model_selection import KFold, ShuffleSplit

from resample_cli.columns import Column
from resample_cli.engine.backend import ColumnSet, MemoryBackend
from resample_cli.engine.design_matrix import codings
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from tests.support.distributions import PREDICTOR_GENERATORS
from tests.support.oracles import (
    build_exact_design,
    compute_discriminant_probabilities,
    compute_exact_coefficients,
    compute_exact_fold_errors,
    compute_exact_loocv,
    fit_exact_logistic,
)


def assert_commands_match_oracle(cli, columns, y, degrees):
    cli.save(**{f"x{index}": column for index, column in enumerate(columns)}, y=y)
    data = f"d.csv --y y --x . --iid --degree {','.join(map(str, degrees))}"  # or a nearly exact fit looks like leakage
    assert cli.values(f"loocv {data}") == approx(
        [compute_exact_loocv(columns, y, degree) for degree in degrees], rel=1e-8, abs=0
    )
    designs = [build_exact_design(columns, degree) for degree in degrees]
    training = [float(np.mean((y - design @ compute_exact_coefficients(design, y)) ** 2)) for design in designs]
    assert cli.values(f"loocv {data}", "train") == approx(training, rel=1e-8, abs=0)
    for command, splitter in [
        ("kfold -k 4", KFold(4, shuffle=True, random_state=0)),
        ("validate", ShuffleSplit(1, test_size=0.5, random_state=0)),
    ]:
        for degree, folds in zip(degrees, cli.values(f"{command} {data}", "folds"), strict=True):
            assert folds == approx(compute_exact_fold_errors(columns, y, degree, splitter.split(y)), rel=1e-8, abs=0)
    expected = [
        float(value)
        for degree in degrees
        for value in compute_exact_coefficients(build_exact_design(columns, degree), y)
    ]
    assert cli.values(f"bootstrap {data} -B 2 --ci percentile") == approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("shape", PREDICTOR_GENERATORS)
def test_one_predictor(cli, rng, shape):
    x = PREDICTOR_GENERATORS[shape](rng, 60).astype(float)
    assert_commands_match_oracle(cli, [x], np.argsort(np.argsort(x)) / 20 + rng.normal(size=60), [1, 3, 6, 10])


@pytest.mark.parametrize("noise", [1, 0.03])
def test_folds_whose_gram_matrix_is_transformed(cli, rng, noise):
    a, b, errors = rng.normal(size=(3, 160))
    assert_commands_match_oracle(cli, [a, a + 0.1 * b], 1e6 + a + b + noise * errors, [1])


def test_offset_in_y(cli, rng):
    x = rng.normal(size=50)
    assert_commands_match_oracle(cli, [x], 1e9 + x + rng.normal(size=50), [1, 4])


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-8, 1e-11, 1e-13, 3e-14])
def test_nearly_perfect_fit(cli, rng, noise):
    x = rng.lognormal(size=50)
    assert_commands_match_oracle(cli, [x], 1 + x + x**2 + noise * rng.normal(size=50), [1, 2, 5])


@pytest.mark.parametrize("distance", [1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12])
def test_badly_collinear_predictors(cli, rng, distance):
    a, b, c, noise = rng.normal(size=(4, 60))
    assert_commands_match_oracle(cli, [a, a + distance * b, c], a + b + noise, [1, 2])


@pytest.mark.parametrize(
    ("distance", "noise", "slope", "unit"),
    [(1e-4, 1e-9, 1, 1e-12), (3e-5, 1e-4, 1, 1e12), (1e-9, 1e-11, 0, 1), (1e-7, 1e-12, 1, 1)],
)
def test_a_close_fit_by_collinear_predictors(cli, rng, distance, noise, slope, unit):
    a, b, c, errors = rng.normal(size=(4, 40))
    assert_commands_match_oracle(cli, [a, a + distance * b, c * unit], (a + slope * b + noise * errors) / unit, [1, 2])


@given(st.integers(0, 10**6), st.sampled_from(sorted(PREDICTOR_GENERATORS)), st.integers(1, 10))
def test_loocv_on_any_sample(cli, seed, shape, degree):
    rng = np.random.default_rng(seed)
    x, y = PREDICTOR_GENERATORS[shape](rng, 40).astype(float), rng.normal(size=40)
    cli.save(x=x, y=y)
    assert cli.values(f"loocv d.csv --y y --x x --degree {degree}") == approx(
        [compute_exact_loocv([x], y, degree)], rel=1e-8
    )


@pytest.mark.simulation
@pytest.mark.parametrize("outlier", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("outlier_class", [False, True])
def test_logistic_with_an_outlier_converges_without_separation(cli, rng, outlier, outlier_class):
    x = np.append(rng.normal(size=40), outlier)
    y = np.append(x[:-1] > rng.logistic(size=40), outlier_class)
    cli.save(x=x, y=y)
    report, design = cli.json("bootstrap d.csv --y y --x x --degree 3 -B 5"), build_exact_design([x], 3)
    actual = design[:-1] @ [row["estimate"] for row in report["results"]]
    assert actual.astype(float) == approx((design[:-1] @ fit_exact_logistic(design, y)).astype(float), abs=1e-7)
    assert cli.json("loocv d.csv --y y --x x --degree 3")["warnings"] == []


def test_many_rows_in_chunks(cli, rng):
    x = rng.lognormal(size=60_000)
    y = np.log(x) + rng.normal(size=len(x))
    cli.save(x=x, y=y)
    design = np.polynomial.chebyshev.chebvander(2 * x / x.max() - 1, 4)
    errors = [
        np.mean((y[test] - design[test] @ np.linalg.lstsq(design[train], y[train])[0]) ** 2)
        for train, test in KFold(2, shuffle=True, random_state=0).split(x)
    ]
    assert cli.values("kfold d.csv --y y --x x --degree 1..4 -k 2", "folds")[-1] == approx(errors, rel=1e-8)
    q = np.linalg.qr(design)[0]
    loocv = np.mean(((y - q @ (q.T @ y)) / (1 - (q**2).sum(axis=1))) ** 2)
    assert cli.values("loocv d.csv --y y --x x --degree 1..4")[-1] == approx(loocv, rel=1e-8)


@pytest.mark.parametrize("shape", [*PREDICTOR_GENERATORS, "rare middle", "few values"])
def test_subsampled_nodes_are_as_well_conditioned_as_full_data_nodes(rng, monkeypatch, shape):
    row_count = 70_000
    x = PREDICTOR_GENERATORS.get(shape, PREDICTOR_GENERATORS["two clumps"])(rng, row_count).astype(float)
    if shape == "few values":
        x = (x > 5e4).astype(float)
    if shape not in PREDICTOR_GENERATORS:
        x[[1, 3, 5]] = x.max() * np.array([0.3, 0.5, 0.6])
    from_sample = OrthonormalBasis(
        DesignMatrixSpec(10), ColumnSet([Column("x", x)]), MemoryBackend(slice(0, row_count))
    )
    monkeypatch.setattr(codings, "_NODE_SAMPLE_SIZE", row_count)
    from_all = OrthonormalBasis(DesignMatrixSpec(10), ColumnSet([Column("x", x)]), MemoryBackend(slice(0, row_count)))
    assert from_sample.rank == from_all.rank and from_sample.condition_number < 2 * from_all.condition_number


def test_exact_training_fit_has_nonzero_test_error(cli, rng):
    cli.save(x=[1, 2, 3, 4, 100_000], y=[2, 4, 6, 8, 7])
    assert cli.predictions("loocv d.csv --y y --x x").predicted[4] == approx(200_000)
    x, y = rng.normal(size=(2, 22))
    assert_commands_match_oracle(cli, [x], y, [1, 10])


def test_exact_fit_selects_the_true_degree(cli):
    x = np.arange(30) / 10
    cli.save(x=x, y=1 + x * x)
    rows = cli.rows("kfold d.csv --y y --x x --degree 1..5")
    assert [(row["degree"], row["estimate"]) for row in rows if row["best"] and row["one_se"]] == [(2, 0)]


@pytest.mark.parametrize(("slope", "intercept"), [(2, 0), (0.1, 3), (1.8, 32)])
@pytest.mark.parametrize("command", ["kfold", "loocv"])
def test_a_line_typed_as_decimals_is_an_exact_fit(cli, command, slope, intercept):
    x = np.arange(-20, 41)
    cli.save(x=x, y=np.round(slope * x + intercept, 1))
    rows = cli.rows(f"{command} d.csv --y y --x x --degree 1..10")
    assert [row["estimate"] for row in rows] == [0] * 10 and rows[0]["pick"]


def test_an_exact_curve_on_a_long_tail_has_no_error(cli, rng):
    x = PREDICTOR_GENERATORS["lognormal"](rng, 2000)
    cli.save(x=x, y=x**5)
    assert [row["train"] for row in cli.rows("kfold d.csv --y y --x x --degree 4..6")][1:] == [0, 0]


def test_outlier_rounding_does_not_mask_other_residuals(cli, rng):
    x, errors = rng.normal(size=(2, 40))
    assert_commands_match_oracle(cli, [np.append(x, 1e17)], np.append(x + errors, 1e17), [1])
    cli.save(x=np.append(x, 1e36), y=np.append(x + errors, 1e36))
    cli.refuses("validate d.csv --y y --x x", 1, "lost in the rounding")


def test_refitted_fold_does_not_reduce_accuracy_of_others(cli, rng):
    x = PREDICTOR_GENERATORS["outlier"](rng, 48)
    assert_commands_match_oracle(cli, [x], 1 + x + x**4 / 1e24 + 1e-7 * rng.normal(size=48), [4])


def test_baseline_with_a_large_offset_in_y(cli, rng):
    x, y = rng.normal(size=(2, 50)) + np.array([[0], [1e12]])
    cli.save(x=x, y=y)
    assert cli.json("loocv d.csv --y y --x x")["baseline"] == approx(compute_exact_loocv([x], y, 0), rel=1e-8)


@pytest.mark.parametrize("spread", [1, 1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("model", ["lda", "qda"])
def test_discriminants_with_small_within_class_variance(cli, rng, model, spread):
    """Two classes overlap, and a distant one sets the scale. A smaller `spread` means more cancellation in the sums."""
    y = np.arange(45) % 3
    x = rng.normal(size=(45, 2)) + (y == 2)[:, None] * np.array([1 / spread, 0])
    cli.save(a=x[:, 0], b=x[:, 1], y=np.array(list("pqr"))[y])
    expected = [
        compute_discriminant_probabilities(np.delete(x, row, 0), np.delete(y, row), x[row], model == "lda")[0, 0]
        for row in range(45)
    ]
    actual = cli.predictions(f"loocv d.csv --y y --x a,b --model {model}")
    assert actual["p[p]"].tolist() == approx(expected, abs=1e-7)
