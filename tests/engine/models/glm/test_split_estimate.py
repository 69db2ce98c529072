"""Logistic and Poisson regression give the same results with level codes as with dummy variables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from resample_cli.engine.models.glm.fit import GlmFit
from resample_cli.engine.models.glm.split_estimate import SplitEstimate
from tests.support.clusters import assert_matches_in_memory, make_table, write_csv_partitions
from tests.support.fixed_effects import assert_matches_dummy_fit, record_fits, save_panel_data

METRICS = {"logistic": "brier,error,logloss", "poisson": "mae,deviance"}
TERMS = [
    "--y y --x g",
    "--y y --x x,g,h,binary --degree 0..2",
    "--formula 'y ~ x * h + g + offset(log(w))'",
    "--y y --x g,size,x,region",
    "--y y --x t,g --weights w",
]
COMMANDS = ["kfold -k 3", "validate", "loocv --group site", "kfold --time t -k 2"]


def save_outcomes(cli, seed, model, row_count=1200, separated_count=0, rare_count=0):
    """Save a panel whose first `separated_count` levels have one outcome, and `rare_count` more have two rows each."""
    frame, rng = save_panel_data(cli, seed, row_count), np.random.default_rng(seed)
    codes = frame.g.str[1:].astype(int)
    eta = np.log(frame.x) / 2 + rng.normal(size=45)[codes] / 4 - 0.5
    y = rng.poisson(np.exp(eta)) if model == "poisson" else (eta > rng.logistic(size=row_count)).astype(int)
    frame["y"] = np.where(codes < separated_count, 0 if model == "poisson" else codes % 2, y)
    for level in range(rare_count):
        for y in (0, 1):
            frame.loc[2 * level + y, ["g", "size", "region", "y"]] = [f"r{level}", 1.0, "n", y]
    frame.to_csv("d.csv", index=False)
    return frame


def uses_level_codes(fits):
    return [isinstance(fit.estimate, SplitEstimate) for fit in fits]


@pytest.mark.simulation
@pytest.mark.parametrize("model", METRICS)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(TERMS), st.sampled_from(COMMANDS), st.integers(0, 2), st.integers(0, 2))
def test_level_codes_equal_dummy_variables(cli, monkeypatch, model, seed, terms, command, separated_count, rare_count):
    save_outcomes(cli, seed, model, separated_count=separated_count, rare_count=rare_count)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv {terms} --model {model} --metric {METRICS[model]}")


@pytest.mark.parametrize("model", METRICS)
def test_no_split_needs_dummy_variables(cli, monkeypatch, model):
    save_outcomes(cli, 0, model, separated_count=3, rare_count=4)
    fits = record_fits(monkeypatch, GlmFit)
    report = cli.json(f"kfold d.csv --y y --x x,g,size --model {model} --metric {METRICS[model]} -k 3")
    assert uses_level_codes(fits) == [True] * 4
    assert all(words in " ".join(report["warnings"]) for words in ("separation", "no training row has", "collinear"))


@pytest.mark.parametrize("model", METRICS)
def test_predictions_match_scikit_learn(cli, model):
    frame, exact = save_outcomes(cli, 0, model, row_count=2000), {"solver": "newton-cholesky", "tol": 1e-13}
    design = pd.get_dummies(frame[["x", "g"]], dtype=float, drop_first=True)
    folds = KFold(10, shuffle=True, random_state=0)
    if model == "poisson":
        errors = frame.y - cross_val_predict(PoissonRegressor(alpha=0, **exact), design, frame.y, cv=folds)
    else:
        oracle = LogisticRegression(C=np.inf, **exact)
        errors = frame.y - cross_val_predict(oracle, design, frame.y, cv=folds, method="predict_proba")[:, 1]
    metric = "mse" if model == "poisson" else "brier"
    actual = cli.values(f"kfold d.csv --y y --x x,g --model {model} --metric {metric}")
    assert actual == approx([np.mean(errors**2)], rel=1e-9)


@pytest.mark.simulation
@pytest.mark.parametrize("model", METRICS)
@pytest.mark.parametrize(("separated_count", "terms"), [(0, TERMS[2]), (1, TERMS[3]), (45, "--y y --x x,g")])
def test_predictions_and_coefficients(cli, monkeypatch, model, separated_count, terms):
    save_outcomes(cli, 1, model, separated_count=separated_count - (separated_count == 45 and model == "poisson"))[
        :9
    ].to_csv("new.csv")
    fits = record_fits(monkeypatch, GlmFit)
    line = f"predict d.csv {terms} --model {model} --new new.csv -k 3 --metric {METRICS[model].split(',')[0]}"
    assert_matches_dummy_fit(cli, monkeypatch, line)
    assert uses_level_codes(fits)[0]


@pytest.mark.simulation
@pytest.mark.parametrize("model", METRICS)
@pytest.mark.parametrize("column", ["rare", "only_in_uniform", "leak"])
def test_other_separation_falls_back_to_dummy_variables(cli, monkeypatch, model, column):
    frame = save_outcomes(cli, 0, model, separated_count=1)
    others = {"rare": 1.5 * ((frame.y == 0) & (frame.x > 8)), "only_in_uniform": frame.x * (frame.g == "g0")}
    frame.assign(**others, leak=1.5 * (frame.y > 0)).to_csv("d.csv", index=False)
    fits = record_fits(monkeypatch, GlmFit)
    assert_matches_dummy_fit(
        cli, monkeypatch, f"validate d.csv --y y --x g,{column} --model {model} --metric {METRICS[model]}"
    )
    assert not any(uses_level_codes(fits))


def save_crossed_table(cli, seed, row_count=1500, absent_count=2):
    """Save three categorical columns, and responses in which `absent_count` levels of `g` and `h` lack an outcome."""
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(0, 30, row_count), rng.integers(0, 12, row_count), rng.normal(size=row_count)
    etas = rng.normal(0, 0.2, (3, 30))[:, g] + np.outer([0, 0.5, -0.5], x)
    is_absent = (g > 0) & (g <= absent_count) | (h == 5) & (absent_count > 0)
    classes = (etas + rng.gumbel(size=etas.shape) - 99 * np.outer([0, 0, 1], is_absent)).argmax(axis=0)
    labels = {"g": g, "h": h, "region": g % 3, "k": rng.integers(0, 2, row_count)}
    cli.save(
        **{name: np.char.add(name, codes.astype(str)) for name, codes in labels.items()},
        x=x,
        w=rng.lognormal(size=row_count),
        three=np.array(list("abc"))[classes],
        two=np.where(classes == 2, "yes", "no"),
        count=rng.poisson(np.exp(etas[1])) * ~is_absent,
    )
    return pd.read_csv("d.csv")


RESPONSES = ["two --model logistic", "three --model logistic", "count --model poisson"]


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize("command", ["kfold -k 3 --weights w", "predict -k 3 --new new.csv"])
def test_several_categorical_columns_equal_dummy_variables(cli, monkeypatch, response, command):
    save_crossed_table(cli, 0)[:30].to_csv("new.csv", index=False)
    fits = record_fits(monkeypatch, GlmFit)
    metric = "deviance" if "poisson" in response else "logloss"
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv --y {response} --x h,x,g,region,k --metric {metric}")
    assert uses_level_codes(fits)[:4] == [True] * 4


@pytest.mark.simulation
@pytest.mark.parametrize("response", ["two --model logistic --metric logloss", "count --model poisson --weights w"])
def test_loocv_equals_plain_refits(cli, monkeypatch, response):
    frame = save_crossed_table(cli, 2, row_count=330)
    frame.loc[0, "g"] = "only once"
    frame.to_csv("d.csv", index=False)
    line, fits = f"loocv d.csv --y {response} --x x,g,h,region --iid", record_fits(monkeypatch, GlmFit)
    actual = cli.values(line)
    assert len(fits) < 30
    monkeypatch.setattr(GlmFit, "build_fast_path", lambda *_: None)
    assert actual == approx(cli.values(line), rel=1e-9)


def test_multinomial_log_loss_matches_scikit_learn(cli):
    frame = save_crossed_table(cli, 1, absent_count=0)
    design = pd.get_dummies(frame[["x", "g", "h"]], dtype=float, drop_first=True)
    oracle = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
    folds = KFold(5, shuffle=True, random_state=0)
    expected = -cross_val_score(oracle, design, frame.three, cv=folds, scoring="neg_log_loss").mean()
    actual = cli.values("kfold d.csv --y three --x x,g,h --model logistic --metric logloss -k 5")
    assert actual == approx([expected], rel=1e-9)


def test_separation_by_a_combination_of_levels(cli, monkeypatch):
    frame = save_crossed_table(cli, 0, absent_count=0)
    # Neither new level lacks a class, but their effects diverge in opposite directions.
    pairs = [("G", "H", "yes"), ("G", "H", "no"), ("G", "h1", "yes"), ("g1", "H", "no")]
    frame.loc[:3, ["g", "h", "two"]] = pairs
    frame.to_csv("d.csv", index=False)
    frame[:9].to_csv("new.csv", index=False)
    fits = record_fits(monkeypatch, GlmFit)
    assert_matches_dummy_fit(cli, monkeypatch, "predict d.csv --y two --x x,g,h --new new.csv -k 2 --metric logloss")
    assert uses_level_codes(fits)[0] and fits[0].estimate.is_separated


@pytest.mark.cluster
@pytest.mark.parametrize(("y", "model"), [("c", "logistic"), ("count", "poisson")])
def test_dask_matches_memory_with_separated_and_unseen_levels(client, tmp_path, y, model):
    frame = make_table(3).assign(label=lambda frame: "l" + (frame.index % 41).astype(str))
    frame.loc[frame.label == "l7", ["c", "count"]] = ["no", 0]
    frame.loc[5, "label"] = "only once"
    options = {"y": y, "x": "z,label", "model": model, "metric": METRICS[model], "fold_column": "fold"}
    report = assert_matches_in_memory(client, "kfold", write_csv_partitions(tmp_path, frame), **options)
    assert all(row["estimate"] for row in report["results"])


@pytest.mark.simulation
def test_loocv_of_few_levels_is_not_refitted(cli, monkeypatch):
    save_outcomes(cli, 0, "logistic")
    fits = record_fits(monkeypatch, GlmFit)
    assert_matches_dummy_fit(cli, monkeypatch, "loocv d.csv --y y --x x,g --model logistic --metric logloss")
    assert uses_level_codes(fits) == [True, False]
