"""The selection rules, the deciding metric for classes, the positive class, and the baselines in time order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import resample_cli as rs
from tests.support.oracles import AUTO
from tests.support.results import get_pick, get_text


def make_regression(rng, row_count=150):
    frame = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcdef"))
    return frame.assign(y=frame.a + 0.3 * frame.b + 0.2 * frame.c + rng.normal(size=row_count))


def make_rare_class(rng, row_count=2000):
    frame = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=list("abcde"))
    probabilities = 1 / (1 + np.exp(2.6 - 0.7 * frame.a - 0.5 * frame.b))
    return frame.assign(y=np.where(rng.random(row_count) < probabilities, "fraud", "legit"))


@pytest.mark.parametrize("options", [{"model": "lasso"}, {"model": "ridge"}, {"model": "knn", "neighbors": "1..40"}])
def test_a_regularization_parameter_is_tuned_to_the_minimum(rng, options):
    frame = make_regression(rng)
    rows = rs.kfold(frame, y="y", x=".", **options).to_frame()
    assert rows[rows.pick].estimate.item() == rows.estimate.min()
    conservative = rs.kfold(frame, y="y", x=".", select="one-se", **options).to_frame()
    assert conservative[conservative.pick].estimate.item() > rows.estimate.min()


@given(st.integers(0, 10_000))
def test_auto_picks_the_smallest_size_within_one_paired_se(seed):
    result = rs.kfold(make_regression(np.random.default_rng(seed)), y="y", x=".", model="forward", predictions=True)
    losses = result.predictions.eval("(observed - predicted) ** 2").to_numpy().reshape(-1, 6)
    differences = pd.DataFrame(losses - losses[:, [losses.mean(axis=0).argmin()]])
    assert get_pick(result)["size"] == 1 + (differences.mean() <= differences.sem()).idxmax()


def test_each_rule_on_the_readme_example(cli):
    for rule, degree in {"auto": 2, "one-se": 2, "best": 7}.items():
        report = cli.json(f"kfold {AUTO} --degree 1..10 --select {rule}")
        assert [row["degree"] for row in report["results"] if row["pick"]] == [degree]
        assert report["settings"]["select"] == rule


@pytest.mark.parametrize("select", ["auto", "one-se"])
@pytest.mark.parametrize("model", ["linear", "lasso"])
def test_equally_complex_formulas_are_decided_by_score_in_any_order(rng, select, model):
    frame = make_regression(rng)
    frame["noisy"] = frame.a + 0.1 * rng.normal(size=len(frame))
    for formulas in (["y ~ a", "y ~ noisy"], ["y ~ noisy", "y ~ a"]):
        result = rs.kfold(
            frame, formula=formulas, select=select, model=model, penalty=0.01 if model == "lasso" else None
        )
        assert get_pick(result)["best"] and "simpler" not in get_text(result)


def test_a_candidate_with_one_extreme_loss_is_never_the_pick(rng):
    x = np.append(rng.uniform(-1, 1, 199), 1e4)
    data = {"x": x, "y": np.tanh(x) + 0.3 * rng.normal(size=200)}
    assert get_pick(rs.kfold(data, y="y", x="x", model="linear,knn", neighbors=20))["model"] == "knn"


@pytest.mark.simulation
@pytest.mark.parametrize("select", ["auto", "one-se", "best"])
@pytest.mark.parametrize("model", ["forward", "ridge"])
def test_nested_scores_the_rule_in_use(rng, select, model):
    frame = make_regression(rng)
    options = {"y": "y", "x": ".", "model": model, "select": select, "folds": 4}
    options |= {"penalty": [10, 1, 0.3, 0.1, 0.01]} if model == "ridge" else {}
    expected = []
    for train, test in KFold(4, shuffle=True, random_state=0).split(frame):
        predicted = rs.predict(frame.iloc[train], new=frame.iloc[test], **options).to_frame().predicted
        expected.append(np.mean((frame.y.to_numpy()[test] - predicted) ** 2))
    assert rs.kfold(frame, nested=True, **options).to_dict()["results"][-1]["folds"] == approx(expected)


def test_a_rare_class_is_chosen_and_tested_by_the_brier_score(rng):
    frame = make_rare_class(rng)
    result = rs.kfold(frame, y="y", x=".", model="lasso")
    rows, by_brier = result.to_frame(), rs.kfold(frame, y="y", x=".", model="lasso", metric="brier,error").to_frame()
    assert len(rows) == 100 and set(rows.metric) == {"error"} and set(rows.selection_metric) == {"brier"}
    assert list(rows.estimate) == list(by_brier.estimate[1::2])
    assert list(rows.selection_score) == list(by_brier.estimate[::2])
    for field in ("pick", "best", "clearly_worse", "beats_baseline"):
        assert list(rows[field]) == list(by_brier[field][::2])
    assert get_pick(result)["nonzero"] >= 2 and get_pick(result)["beats_baseline"]
    assert "Brier" in get_text(result) and "AUC" in get_text(result) and "baseline's" not in get_text(result)


def test_the_brier_score_and_auc_equal_scikit_learns(rng):
    frame = make_rare_class(rng)
    row = get_pick(rs.kfold(frame, y="y", x="."))
    splitter, model = KFold(10, shuffle=True, random_state=0), LogisticRegression(C=np.inf, tol=1e-10)
    brier, auc = (
        cross_val_score(model, frame.drop(columns="y"), frame.y == "fraud", cv=splitter, scoring=scoring).mean()
        for scoring in ("neg_brier_score", "roc_auc")
    )
    assert (row["selection_score"], row["auc"]) == approx((-brier, auc), rel=1e-5)


def test_the_auc_beside_the_error_rate_is_weighted_and_absent_in_loocv(rng):
    frame = make_rare_class(rng, 500).assign(w=rng.uniform(0.1, 3, 500))
    weighted = {"y": "y", "x": ".", "weights": "w"}
    assert get_pick(rs.kfold(frame, **weighted))["auc"] == approx(
        get_pick(rs.kfold(frame, metric="auc", **weighted))["estimate"]
    )
    result = rs.loocv(frame, y="y", x="a").to_dict()
    assert result["results"][0]["auc"] is None and not result["warnings"]


def test_a_model_without_probabilities_falls_back_to_the_error_rate(rng):
    rows = rs.kfold(make_rare_class(rng, 300), y="y", x=".", model=["logistic", RidgeClassifier()]).to_frame()
    assert set(rows.selection_metric) == {"error"} and list(rows.selection_score) == list(rows.estimate)


def test_a_miscalibrated_model_is_not_called_useless(rng):
    result = rs.kfold(make_rare_class(rng), y="y", x=".", model=GaussianNB(priors=[0.5, 0.5]))
    assert not get_pick(result)["beats_baseline"] and "may still rank" in get_text(result)


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ("legit", "fraud", "fraud"),
        ("healthy", "sick", "sick"),
        ("Yes", "no", "Yes"),
        (1, 0, "1"),
        (True, False, "True"),
        (2, 1, "1"),
    ],
)
def test_the_default_positive_class(rng, common, rare, expected):
    data = {"x": rng.normal(size=100), "y": [rare] * 20 + [common] * 80}
    result = rs.kfold(data, y="y", x="x", model="logistic", metric="sensitivity")
    assert result.to_dict()["settings"]["positive"] == expected
    assert f"With '{expected}' as the positive class" in get_text(result)


def test_the_rarer_class_is_judged_by_weight_and_a_tie_goes_to_the_later(rng):
    data = {"x": rng.normal(size=100), "y": ["a", "b"] * 50, "w": [1, 9] * 50}
    assert rs.kfold(data, y="y", x="x").to_dict()["settings"]["positive"] == "b"
    assert rs.kfold(data, y="y", x="x", weights="w").to_dict()["settings"]["positive"] == "a"


@pytest.mark.parametrize("gap", [0, 3])
def test_the_baseline_of_a_trend_is_the_last_training_value(rng, gap):
    y = np.cumsum(0.5 + rng.normal(size=220))
    frame = pd.DataFrame({"t": np.arange(220), "y": y, "x": rng.normal(size=220)}).sample(frac=1, random_state=0)
    errors = [np.mean((y[test] - y[train[-1]]) ** 2) for train, test in TimeSeriesSplit(10, gap=gap).split(y)]
    result = rs.kfold(frame, y="y", x="x", time="t", gap=gap)
    assert result.to_dict()["baseline"] == approx(np.mean(errors)) and "last training value" in get_text(result)
    assert get_pick(result)["baseline_method"] == "last" and not get_pick(result)["beats_baseline"]


def test_the_last_value_of_a_panel_is_the_mean_at_the_last_time(rng):
    frame = pd.DataFrame({"t": np.arange(120) // 4, "x": rng.normal(size=120), "w": rng.uniform(1, 2, 120)})
    frame["y"] = frame.t + rng.normal(size=120)
    last, test = frame[frame.t == 14], frame[frame.t > 14]
    expected = np.average((test.y - np.average(last.y, weights=last.w)) ** 2, weights=test.w)
    assert rs.validate(frame, y="y", x="x", time="t", weights="w").to_dict()["baseline"] == approx(expected)


def test_the_baseline_of_stationary_noise_is_the_mean(rng):
    data = {"t": np.arange(200), "x": rng.normal(size=200), "y": rng.normal(size=200)}
    result = rs.kfold(data, y="y", x="x", time="t", degree=[0, 1]).to_dict()
    assert result["baseline"] == approx(result["results"][0]["estimate"])
    assert result["results"][0]["baseline_method"] == "mean"


@pytest.mark.parametrize("lag", [1, 7])
def test_a_lagged_response_among_the_predictors_is_known_to_the_baseline(rng, lag):
    frame = pd.DataFrame({"t": np.arange(300), "y": np.cumsum(rng.normal(size=300))})
    frame = frame.assign(previous=frame.y.shift(lag)).dropna()
    row, test = get_pick(rs.validate(frame, y="y", x="previous", time="t", holdout=100)), frame.tail(100)
    assert row["baseline"] == approx(np.mean((test.y - test.previous) ** 2))
    assert row["baseline_method"] == "lag" and not row["beats_baseline"]


def test_a_lagged_class_is_known_to_the_baseline_and_an_unrelated_flag_is_not(rng):
    state = np.cumsum(rng.random(601) < 0.05) % 2
    data = {"t": np.arange(600), "y": state[1:], "previous": state[:-1], "flag": rng.integers(0, 2, 600)}
    options = {"y": "y", "time": "t", "model": "logistic"}
    assert get_pick(rs.kfold(data, x="previous", **options))["baseline_method"] == "lag"
    assert get_pick(rs.kfold(data, x="flag", **options))["baseline_method"] != "lag"


def test_a_panels_lag_is_found_in_any_row_order_and_with_rows_missing(rng):
    y = 5 * rng.normal(size=20) + np.cumsum(rng.normal(size=(61, 20)), axis=0)
    frame = pd.DataFrame({"t": np.arange(1200) // 20, "y": y[1:].ravel(), "previous": y[:-1].ravel()})
    row = get_pick(rs.kfold(frame.sample(frac=0.95, random_state=0), y="y", x="previous", time="t"))
    assert row["baseline_method"] == "lag" and not row["beats_baseline"]


def test_a_more_accurate_model_with_worse_probabilities_is_named(rng):
    x = rng.uniform(-1, 1, size=(2, 3000))
    is_positive = (x[0] + 0.6 * np.sin(6 * x[1]) > 0) ^ (rng.random(3000) < 0.04)
    frame = pd.DataFrame({"a": x[0], "b": x[1], "y": is_positive})

    class UnderconfidentClassifier(KNeighborsClassifier):
        def predict_proba(self, features):
            return 0.45 + 0.1 * super().predict_proba(features)

    text = get_text(rs.kfold(frame, y="y", x=".", model=["logistic", UnderconfidentClassifier(15)]))
    assert "Choose logistic" in text and "has a clearly lower error rate" in text


def test_unequal_folds_also_show_the_score_of_all_rows(rng):
    group = np.repeat(np.arange(4), [300, 300, 300, 10])
    result = rs.loocv(
        {"g": group, "x": rng.normal(size=910), "y": rng.normal(size=910) + 5 * (group == 3)}, y="y", x="x", group="g"
    )
    assert f"If each row counts alike, it is {get_pick(result)['pooled']:.3f}" in get_text(result)
