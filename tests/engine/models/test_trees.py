"""boosting and forest, through the public functions."""

import importlib.util

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import resample_cli as rs
from resample_cli import parallel

ROW_COUNT = 400
TREE_MODELS = pytest.mark.parametrize("model", ["boosting", "forest"])


@pytest.fixture
def frame(rng):
    a, b, level = rng.normal(size=ROW_COUNT), rng.normal(size=ROW_COUNT), rng.integers(0, 6, ROW_COUNT)
    signal, exposure = np.abs(a) + (b > 0) * (level % 2), rng.uniform(1, 20, ROW_COUNT)
    number = signal + rng.normal(0, 0.3, ROW_COUNT)
    responses = {
        "number": number,
        "binary": number > 1,
        "multiclass": np.array(["low", "middle", "high"])[np.digitize(number, [0.7, 1.5])],
        "count": rng.poisson(exposure * np.exp(signal - 1)),
    }
    return pd.DataFrame({"a": a, "b": b, "level": np.array(list("uvwxyz"))[level], "exposure": exposure, **responses})


def run_kfold(frame, **options):
    return rs.kfold(frame, **{"y": "number", "x": "a,b,level", "folds": 3, "iid": True, **options}).to_frame()


def predict_rows(train, new, **options):
    options = {"y": "number", "x": "a,b,level", "folds": 2, "iid": True, **options}
    return rs.predict(train, new=new, **options).to_frame()


@TREE_MODELS
@pytest.mark.parametrize(
    "y, metric", [("number", "mse"), ("binary", "logloss"), ("multiclass", "logloss"), ("count", "deviance")]
)
def test_trees_learn_a_nonlinear_response(frame, model, y, metric):
    [row] = run_kfold(frame, y=y, x="a,b,level,exposure", model=model, metric=metric, trees=80, leaves=16).itertuples()
    assert row.estimate < 0.7 * row.baseline


@TREE_MODELS
@pytest.mark.parametrize("y", ["number", "multiclass"])
def test_a_path_equals_separate_fits(frame, model, y):
    options = {"y": y, "model": model, "leaves": 8}
    separate = [run_kfold(frame, trees=count, **options).selection_score[0] for count in (3, 10, 25)]
    assert list(run_kfold(frame, trees="3,10,25", **options).selection_score) == approx(separate, rel=1e-12)


def test_boosting_equals_lightgbm_with_the_documented_parameters(frame):
    train, new = frame[:300], frame[300:]
    oracle = lightgbm.LGBMRegressor(
        n_estimators=30, num_leaves=4, learning_rate=0.05, subsample=0.7, subsample_freq=1,
        reg_lambda=1, min_child_samples=10, max_bin=127, min_data_in_bin=1, random_state=5, n_jobs=1, verbose=-1,
    )  # fmt: skip
    expected = oracle.fit(train[["a", "b"]], train.number).predict(new[["a", "b"]])
    predicted = predict_rows(train, new, x="a,b", model="boosting", trees=30, leaves=4, seed=5).predicted
    assert list(predicted) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("y", ["number", "binary"])
def test_forest_agrees_with_scikit_learn(frame, y):
    train, new, columns = frame[:300], frame[300:], ["a", "b"]
    result = predict_rows(train, new, y=y, x=columns, model="forest")
    if y == "number":
        oracle = RandomForestRegressor(min_samples_leaf=3, max_features=None, random_state=0)
        errors = result.predicted - oracle.fit(train[columns], train[y]).predict(new[columns])
    else:
        oracle = RandomForestClassifier(min_samples_leaf=3, max_features=None, random_state=0)
        errors = result["p[True]"] - oracle.fit(train[columns], train[y]).predict_proba(new[columns])[:, 1]
    assert errors.abs().mean() < 0.15 * train[y].std()


@TREE_MODELS
def test_the_seed_decides_the_result_and_the_core_count_does_not(frame, model, monkeypatch):
    def compute_scores(seed, worker_count):
        monkeypatch.setattr(parallel, "WORKER_COUNT", worker_count)
        rows = run_kfold(frame.assign(fold=frame.index % 3), model=model, trees="5,20", seed=seed, **fixed_folds)
        return [*rows.estimate, *rows.train]

    fixed_folds = {"fold_column": "fold", "folds": None}
    assert compute_scores(1, 1) == compute_scores(1, 4) != compute_scores(2, 4)


@TREE_MODELS
def test_units_do_not_change_the_fit(frame, model):
    rescaled = frame.assign(a=frame.a * 1e-40, b=frame.b * 1e40, number=1e9 + frame.number)
    expected = run_kfold(frame, model=model, trees=20).estimate
    assert list(run_kfold(rescaled, model=model, trees=20).estimate) == approx(list(expected), rel=0.01)


@TREE_MODELS
def test_two_predictors_can_interact(frame, model):
    [row] = run_kfold(frame.assign(number=frame.a * frame.b), x="a,b", model=model, trees=100, leaves=64).itertuples()
    assert row.estimate < 0.4 * row.baseline


def test_an_offset_of_counts_is_a_log_exposure(frame):
    options = {"formula": "count ~ a + b + level + offset(log(exposure))", "y": None, "x": None}
    new = pd.concat([frame[:1], frame[:1].assign(exposure=2 * frame.exposure[0])])
    single, double = predict_rows(frame, new, model="boosting", metric="deviance", trees=30, **options).predicted
    assert double == approx(2 * single)
    alone = run_kfold(frame, model="boosting", metric="deviance", trees=30, **options)
    assert alone.baseline[0] == approx(run_kfold(frame, model="poisson", **options).baseline[0])
    assert alone.estimate[0] == run_kfold(frame, model="boosting,poisson", trees=30, **options).estimate[0]


@TREE_MODELS
@pytest.mark.parametrize("y", ["binary", "multiclass"])
def test_a_class_that_a_training_set_lacks_has_a_finite_log_loss(frame, model, y):
    labels = frame[y].astype(str) if y == "multiclass" else pd.Series("common", frame.index)
    rare = frame.assign(**{y: labels.mask(frame.index < 2, "rare")}, fold=frame.index // 200)
    rows = run_kfold(rare, y=y, model=model, trees=10, metric="logloss", fold_column="fold", folds=None)
    assert np.isfinite(rows.estimate).all()


@TREE_MODELS
@pytest.mark.parametrize("row_count", [6, 9])
def test_a_tiny_table_has_an_estimate(frame, model, row_count):
    assert np.isfinite(run_kfold(frame[:row_count], x="a,b", model=model).estimate).all()


def test_the_default_path_ends_past_its_best(frame):
    rows = run_kfold(frame, model="boosting", leaves=16)
    assert rows.trees.min() < rows.trees[rows.best].item() < rows.trees.max()


def test_the_new_fields_follow_the_released_columns(frame):
    result = rs.kfold(frame, y="binary", x="a", model="boosting", trees=5, folds=2, predictions=True)
    fields, columns = list(result.to_frame()), list(result.predictions)
    assert fields.index("leaves") > fields.index("baseline_method")
    assert columns.index("leaves") > columns.index("p[True]")


def test_a_missing_extra_is_reported_before_the_file_is_read(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(rs.DataError, match="needs the extra 'trees'"):
        rs.kfold("unread.csv", y="y", x="x", model="forest")


@TREE_MODELS
def test_an_identifier_does_not_leak_the_response(frame, model, rng):
    identifiers = [f"id{code}" for code in rng.integers(0, ROW_COUNT // 2, ROW_COUNT)]
    options = {"model": model, "trees": 60, "leaves": 16}
    with_identifier = run_kfold(frame.assign(id=identifiers), x="a,b,level,id", **options)
    assert with_identifier.estimate[0] == approx(run_kfold(frame, **options).estimate[0], rel=0.2)


@TREE_MODELS
@pytest.mark.parametrize("y", ["number", "binary"])
def test_many_levels_are_learned_from_few_trees(model, y, rng):
    codes = rng.integers(0, 100, 1500)
    number = rng.normal(size=100)[codes] + rng.normal(0, 0.3, len(codes))
    frame = pd.DataFrame({"level": [f"level{code}" for code in codes], "number": number, "binary": number > 0})
    [row] = run_kfold(frame, y=y, x="level", model=model, trees=50, leaves=4).itertuples()
    assert row.selection_score < 0.5 * row.selection_baseline


@TREE_MODELS
def test_a_missing_value_can_be_informative(frame, model):
    is_missing = frame.index % 3 == 0
    train = frame.assign(a=frame.a.mask(is_missing), number=frame.number + 10 * is_missing)
    new = pd.DataFrame({"a": [np.nan, train.a.mean(), 0], "b": [0, 0, np.nan], "level": ["u", "u", "unseen"]})
    assert list(predict_rows(train, new, model=model, trees=100, leaves=8).predicted) == approx([11, 0.5, 0.5], abs=1)
