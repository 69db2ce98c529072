"""Level codes give the same results as dummy variables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.models.linear.split_fit import SplitLinearFit
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.split_regression import SplitLinearCoefficients
from tests.support.clusters import assert_matches_in_memory, make_table, write_csv_partitions
from tests.support.fixed_effects import assert_matches_dummy_fit, record_fits, save_panel_data

MODELS = [
    "--y y --x g",
    "--y y --x x,g,h,binary --degree 0..3",
    "--formula 'y ~ poly(x, 1..2) * h + g + offset(t)'",
    "--formula 'y ~ g + ns(x, 3) + t + I(2 * t)'",
    "--y y --x g,size,x,region --degree 1..2",
    "--formula 'y ~ x + g + I(size + x) + poly(size, 2)'",
    "--y y --x t,g --weights w",
]
COMMANDS = ["kfold", "kfold -k 150", "loocv", "validate", "loocv --group site", "kfold --time t -k 4"]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(MODELS), st.sampled_from(COMMANDS), st.sampled_from([0, 3]))
def test_level_codes_match_dummy_variables(cli, monkeypatch, seed, model, command, singleton_count):
    save_panel_data(cli, seed, singleton_count=singleton_count)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv {model}")


@pytest.mark.parametrize("command", ["kfold", "loocv"])
def test_single_fit_without_dummies_serves_every_split(cli, monkeypatch, command):
    frame, fits = save_panel_data(cli, 0, row_count=2000, level_count=100), record_fits(monkeypatch, LinearFit)
    [actual] = cli.values(f"{command} d.csv --y y --x g,x")
    assert [fit.basis.rank for fit in fits] == [2]
    design = pd.get_dummies(frame[["x", "g"]], dtype=float).to_numpy()
    q, y = np.linalg.qr(design).Q, frame.y.to_numpy()
    folds = KFold(10, shuffle=True, random_state=0)
    expected = {
        "loocv": np.mean(((y - q @ (q.T @ y)) / (1 - (q**2).sum(axis=1))) ** 2),
        "kfold": -cross_val_score(LinearRegression(), design, y, cv=folds, scoring="neg_mean_squared_error").mean(),
    }
    assert actual == approx(expected[command], rel=1e-10)


@pytest.mark.parametrize("model", MODELS[1:3])
def test_an_interval_needs_no_refit(cli, monkeypatch, model):
    save_panel_data(cli, 0, row_count=900)
    fits = record_fits(monkeypatch, SplitLinearFit)
    assert_matches_dummy_fit(cli, monkeypatch, f"kfold d.csv {model} --interval --repeats 3")
    assert len(fits) == 1


@pytest.mark.parametrize("effect", [1e2, 1e4, 1e6, 1e10])
@pytest.mark.parametrize("command", ["kfold", "loocv"])
def test_fixed_effects_that_explain_nearly_all_of_y(cli, monkeypatch, command, effect):
    save_panel_data(cli, 0, effect=effect)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv --y y --x g,x")


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("terms", "uses_level_codes"),
    [
        ("g + size + x + region", True),
        ("g + ns(size, 3) * region", True),
        ("size + x + g", True),
        ("g + size * x", False),
    ],
)
@pytest.mark.parametrize("command", ["kfold", "loocv", "predict --new new.csv"])
def test_column_that_is_constant_within_levels_is_collinear(cli, monkeypatch, command, terms, uses_level_codes):
    frame = save_panel_data(cli, 0, singleton_count=2)
    frame[:5].assign(size=1.5).to_csv("new.csv", index=False)
    fits = record_fits(monkeypatch, SplitLinearFit)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv --formula 'y ~ {terms}'")
    assert any(fit.solution.is_accurate for fit in fits) == uses_level_codes


@pytest.mark.parametrize("model", MODELS)
def test_predictions_and_coefficients(cli, monkeypatch, model):
    save_panel_data(cli, 0, singleton_count=2)[:5].to_csv("new.csv", index=False)
    fits = record_fits(monkeypatch, SplitLinearFit)
    assert_matches_dummy_fit(cli, monkeypatch, f"predict d.csv {model} --new new.csv")
    assert fits or "I(size + x)" in model  # which of its collinear columns are dropped needs dummy variables


SEVERAL_FACTORS = ["--y y --x h,x,g,k --degree 0..2", "--y y --x x,k,region,g,size --weights w"]


def save_several_factors(cli, seed, singleton_count):
    frame = save_panel_data(cli, seed, singleton_count=singleton_count)
    codes = np.random.default_rng(seed).integers(0, 12, len(frame))
    codes[:singleton_count] = -1  # a rare reference level
    frame.assign(k=np.char.add("k", codes.astype(str))).to_csv("d.csv", index=False)
    frame.assign(k="k3")[:5].to_csv("new.csv", index=False)


@pytest.mark.parametrize("model", SEVERAL_FACTORS)
@pytest.mark.parametrize("command", [*COMMANDS, "kfold --interval", "predict --new new.csv"])
def test_several_coded_factors_match_dummy_variables(cli, monkeypatch, model, command):
    has_interval = "--interval" in command
    model = model.removesuffix(" --weights w") if has_interval else model
    save_several_factors(cli, 0, singleton_count=0 if has_interval else 2)
    fits = record_fits(monkeypatch, SplitLinearFit)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv {model}")
    assert fits[0].solution.is_accurate


@pytest.mark.parametrize("singleton_count", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        "--x h,x,g,k",
        "--x g --group site",
        "--x x,g,k --by binary",
        "--x x,g,k --block 5",
        "--x x,g,k --weights w --ci percentile",
        "--x x,k,region,g,size --ci bca",
        "--x t,g,k --weights copies --weight-type frequency",
    ],
)
def test_bootstrap_matches_dummy_variables(cli, monkeypatch, options, singleton_count):
    save_several_factors(cli, 1, singleton_count)
    frame = pd.read_csv("d.csv")
    frame.assign(copies=frame.index % 3 + 1).to_csv("d.csv", index=False)
    assert_matches_dummy_fit(cli, monkeypatch, f"bootstrap d.csv --y y {options} -B 40")


@pytest.mark.cluster
@pytest.mark.parametrize(("command", "options"), [("kfold", {"fold_column": "fold"}), ("loocv", {})])
def test_dask_matches_memory(client, tmp_path, command, options):
    frame = make_table(3).assign(shop=lambda frame: "s" + (frame.index % 41).astype(str))
    frame["size"] = (frame.index % 41) ** 0.5
    frame.loc[5, "shop"] = "only once"
    assert_matches_in_memory(
        client, command, write_csv_partitions(tmp_path, frame), y="y", x="z,label,shop,size", **options
    )


def test_bootstrap_replicates_match_scikit_learn_without_refits(monkeypatch):
    rng = np.random.default_rng(0)
    x, g, k, y = rng.normal(size=300), np.arange(300) % 30, rng.integers(0, 12, 300), rng.normal(size=300)
    predictors = [Column("x", x), *(Column(f"c{c.max()}", c, tuple(map(str, range(c.max() + 1)))) for c in (g, k))]
    statistic = SplitLinearCoefficients(predictors, Column("y", y), DesignMatrixSpec())
    counts = rng.poisson(1, (3, 300)) + 1
    counts[0, g == 7] = 0
    monkeypatch.setattr(statistic, "compute_replicate", lambda *_: pytest.fail("a replicate was refitted"))
    design = SamplingDesign.from_row_count(300)
    actual = statistic.make_evaluator(design)(ResampleBatch(design, counts))
    dummies = np.column_stack([x, np.eye(30)[g, 1:], np.eye(12)[k, 1:]])
    oracles = [LinearRegression().fit(dummies, y, weights) for weights in counts]
    expected = np.array([[oracle.intercept_, *oracle.coef_] for oracle in oracles])
    expected[0, 8] = np.nan
    assert actual == approx(expected, rel=1e-8, nan_ok=True)
