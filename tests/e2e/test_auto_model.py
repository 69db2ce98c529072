"""--model auto: which models it compares, what it leaves out, and the corrected estimate of its pick."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs
from resample_cli import limits

ROW_COUNT = 150
QUICK = {"model": "auto", "folds": 3, "trees": "10,40", "penalty": "1,0.01", "iid": True}


@pytest.fixture
def frame(rng):
    a, b = rng.normal(size=(2, ROW_COUNT))
    responses = {
        "curved": np.abs(a) + rng.normal(0, 0.1, ROW_COUNT),
        "straight": a + b + rng.normal(0, 0.1, ROW_COUNT),
        "flag": (a > rng.logistic(size=ROW_COUNT)).astype(int),
        "count": rng.poisson(np.exp(1 + a / 2)),
    }
    return pd.DataFrame({"a": a, "b": b, "w": rng.integers(1, 4, ROW_COUNT), **responses})


def get_pick(result):
    return next(row for row in result.to_dict()["results"] if row["pick"])


@pytest.mark.parametrize("y, models", [("curved", {"boosting", "forest"}), ("straight", {"linear", "ridge", "lasso"})])
def test_the_pick_suits_the_response_and_each_model_has_one_line(frame, y, models):
    result = rs.kfold(frame, y=y, x="a,b", **QUICK)
    assert get_pick(result)["model"] in models and not result.warnings
    first_words = [line.split()[0] for line in str(result).split("These are")[0].splitlines() if line.strip()]
    assert (
        first_words[-5:] == result.to_dict()["settings"]["model"] == ["linear", "ridge", "lasso", "boosting", "forest"]
    )


@pytest.mark.parametrize(
    "options, model",
    [
        ({"y": "flag"}, "logistic"),
        ({"y": "flag", "metric": "mse"}, "linear"),
        ({"y": "count", "metric": "deviance"}, "poisson"),
    ],
)
def test_the_unpenalized_model_follows_the_response(frame, options, model):
    assert rs.kfold(frame, x="a,b", **options, **QUICK).to_dict()["settings"]["model"][0] == model


def test_named_models_are_added(frame):
    assert "knn" in rs.kfold(frame, y="curved", x="a,b", **QUICK | {"model": "auto,knn"}).to_dict()["settings"]["model"]


def test_without_the_extra_it_names_what_it_left_out(frame, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "lightgbm" else find_spec(name))
    result = rs.kfold(frame, y="curved", x="a,b", **QUICK)
    [warning] = result.warnings
    assert "left out boosting and forest" in warning and "extra 'trees'" in warning
    assert result.to_dict()["settings"]["model"] == ["linear", "ridge", "lasso"]


def test_a_model_past_its_limit_does_not_stop_the_run(frame, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PATH_RANK", 1)
    result = rs.kfold(frame, y="curved", x="a,b", **QUICK)
    assert get_pick(result)["model"] in ("boosting", "forest") and "lasso" in " ".join(result.warnings)


def test_an_offset_leaves_out_the_models_without_one(frame):
    result = rs.kfold(frame, formula="count ~ a + offset(log(w))", metric="deviance", **QUICK)
    assert "forest" not in result.to_dict()["settings"]["model"] and "forest" in " ".join(result.warnings)


def test_frequency_weights_give_the_expanded_tables_answer(frame):
    weighted = rs.kfold(frame, y="curved", x="a,b", weights="w", weight_type="frequency", **QUICK)
    expanded = rs.kfold(frame.loc[frame.index.repeat(frame.w)], y="curved", x="a,b", **QUICK)
    assert list(weighted.to_frame().estimate) == approx(list(expanded.to_frame().estimate))


def test_dask_is_refused():
    with pytest.raises(rs.UsageError, match="needs all rows in memory"):
        rs.kfold("unread.csv", y="y", x="x", model="auto", dask="local")


def test_only_the_pick_is_corrected_and_never_in_its_favor(frame):
    result = rs.kfold(frame, y="flag", x="a,b", metric="logloss,auc", **QUICK)
    rows = result.to_frame()
    assert list(rows.corrected_estimate.notna()) == list(rows.pick)
    loss, auc = rows[rows.pick].itertuples()
    assert loss.corrected_estimate >= loss.estimate and auc.corrected_estimate <= auc.estimate
    assert "Corrected for" in str(result)


def test_the_correction_matches_a_bootstrap_of_the_held_out_losses(frame, rng):
    result = rs.kfold(frame, y="count", x="a,b", select="best", predictions=True, **QUICK)
    errors = result.predictions.observed - result.predictions.predicted
    losses = np.square(errors.to_numpy()).reshape(ROW_COUNT, -1)
    counts = rng.multinomial(ROW_COUNT, np.full(ROW_COUNT, 1 / ROW_COUNT), 20_000)
    out_of_bag = (counts == 0) @ losses / (counts == 0).sum(axis=1, keepdims=True)
    expected = out_of_bag[np.arange(len(counts)), (counts @ losses).argmin(axis=1)].mean()
    pick = get_pick(result)
    assert pick["corrected_estimate"] - pick["estimate"] == approx(expected - pick["estimate"], rel=0.3)
