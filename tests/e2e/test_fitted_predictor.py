"""The `model` of a result of `predict`."""

import gc
import pickle
import weakref

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import resample_cli as rs

pytestmark = pytest.mark.filterwarnings("ignore:A value is missing", "ignore:The model must extrapolate")
NEW = pd.DataFrame({"x": [2.0, np.nan, 3.5], "city": ["Lima", "Oslo", "Rome"]})


def build_table():
    rng = np.random.default_rng(0)
    x, city = rng.uniform(1, 5, 80), rng.choice(["Oslo", "Lima"], 80)
    return pd.DataFrame({"x": x, "city": city, "y": x + (city == "Lima") + rng.normal(size=80)})


@pytest.mark.parametrize(
    "options",
    [{"y": "y", "x": ".", "model": model} for model in ("linear", "lasso", "knn", Ridge())]
    + [{"formula": "y ~ log(x) * city"}],
)
def test_the_model_repeats_the_predictions_of_new(options):
    result = rs.predict(build_table(), new=NEW, folds=3, **options)
    assert result.model.predict(NEW) == pytest.approx(result.to_frame().predicted.to_numpy())


@pytest.mark.parametrize("handle_unknown", ["ignore", "error"])
def test_a_pipeline_predicts_as_its_own_fit(handle_unknown):
    table, encoder = build_table(), OneHotEncoder(handle_unknown=handle_unknown)
    steps = make_column_transformer((SimpleImputer(strategy="median"), ["x"]), (encoder, ["city"]))
    pipeline = make_pipeline(steps, Ridge())
    model = rs.predict(table, y="y", x=".", model=pipeline, folds=3).model
    accepted = NEW if handle_unknown == "ignore" else NEW[:2]
    expected = pipeline.fit(table[["x", "city"]], table.y).predict(accepted)
    assert model.estimator.predict(accepted) == pytest.approx(expected)
    assert model.predict(NEW)[: len(accepted)] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["logistic", LogisticRegression(C=1e9, tol=1e-9)])
def test_a_classifier_returns_the_labels_and_their_probabilities(model):
    table = build_table()
    x, y = table[["x"]], table.y > 3.5
    fitted = rs.predict(x, y=y, model=model, positive="False", folds=3).model
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(x, y)
    assert fitted.predict(x).dtype == bool and fitted.classes_.tolist() == [False, True]
    assert (fitted.predict(x) == expected.predict(x)).all()
    assert fitted.predict_proba(x) == pytest.approx(expected.predict_proba(x), abs=1e-5)


def test_the_model_releases_the_input_and_a_pickle_omits_it():
    data = {name: values.to_numpy(copy=True) for name, values in build_table().items()}
    reference, result = weakref.ref(data["x"]), rs.predict(data, y="y", x=".")
    del data
    gc.collect()
    assert reference() is None
    assert len(result.model.predict(NEW)) == 3
    with pytest.raises(rs.UsageError, match="pickling the result omits it"):
        pickle.loads(pickle.dumps(result)).model.predict(NEW)


@pytest.mark.parametrize(
    "options",
    [{"y": "y", "model": model} for model in ("linear", "ridge", "lasso", "forward", "knn", Ridge())]
    + [{"y": "y", "model": model, "trees": 5} for model in ("boosting", "forest")]
    + [{"y": "label", "model": model} for model in ("logistic", "lda", "qda", "knn", "lasso", LogisticRegression())]
    + [
        {"y": "count", "model": "poisson"},
        {"y": "y", "time": "day"},
        {"y": "y", "group": "count", "weights": "weight"},
        {"y": "y", "weights": "weight", "weight_type": "frequency"},
        {"y": "y", "metric": lambda y_true, y_pred: np.abs(y_true - y_pred).max()},
        {"formula": "log(y + 9) ~ log(x) * city + poly(x, 2)", "x": None},
    ],
)
def test_an_unpickled_model_predicts_the_same_and_holds_no_unused_column(options):
    table = build_table()
    table = table.assign(label=table.y > 3.5, count=table.index % 7, weight=table.index % 2 + 1)
    table = table.assign(day=pd.date_range("2020-01-01", periods=80), unused=["confidential", "other"] * 40)
    table.loc[3:12, "x"] = np.nan
    model = rs.predict(table, **{"x": "x,city", "folds": 3} | options).model
    serialized = pickle.dumps(model)
    assert b"confidential" not in serialized
    restored = pickle.loads(serialized)
    np.testing.assert_array_equal(restored.predict(NEW), model.predict(NEW))
    if model.classes_ is not None:
        np.testing.assert_array_equal(restored.predict_proba(NEW), model.predict_proba(NEW))


def test_joblib_saves_a_model_that_was_fitted_to_a_file(tmp_path):
    build_table().to_csv(tmp_path / "data.csv", index=False)
    model = rs.predict(tmp_path / "data.csv", y="y", x="x,city", degree=2).model
    joblib.dump(model, tmp_path / "model.joblib")
    (tmp_path / "data.csv").unlink()
    restored = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert restored.predict(NEW) == pytest.approx(model.predict(NEW))
    assert repr(restored) == "FittedPredictor(model='linear', degree=2)"


def test_an_array_must_have_the_columns_of_the_training_array():
    table = build_table()
    x, wide = table[["x"]].to_numpy(), np.ones((2, 2))
    with pytest.raises(rs.DataError, match=r"^The array has 2 columns, and the training array 1"):
        rs.predict(x, y=table.y).model.predict(wide)
    with pytest.raises(rs.DataError, match="`new`: The array has 2 columns"):
        rs.predict(x, y=table.y, new=wide)
    with pytest.raises(rs.DataError, match=r"^An array has no column names"):
        rs.predict(table, y="y", x="x").model.predict(x)


@pytest.mark.parametrize(
    ("x", "city", "message"),
    [
        ("unknown", "Lima", "unreadable 'x'"),
        (2, "Rome", "no training row has 'city' = 'Rome'"),
        (50, "Lima", "extrapolate for 1 of 2 new rows. In row 2, 'x' is 50"),
    ],
)
def test_the_model_warns_of_imputation_and_extrapolation(x, city, message):
    model = rs.predict(build_table(), y="y", x=".").model
    with pytest.warns(UserWarning, match=message) as records:
        model.predict({"x": [3, x], "city": ["Oslo", city]})
    assert [record.filename for record in records] == [__file__]
