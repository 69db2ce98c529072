"""--window: a rolling training set, for the splits, the baselines and the final fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import resample_cli as rs


def make_series(row_count=220):
    rng, time = np.random.default_rng(0), np.arange(row_count)
    x = rng.normal(size=row_count)
    return pd.DataFrame({"time": time, "x": x, "y": x * time / 50 + time / 40 + rng.normal(size=row_count)})


@pytest.mark.parametrize(("window", "gap"), [(30, 0), (50, 3), (1000, 0)])
def test_model_and_baseline_match_scikit_learn(window, gap):
    table, splits = make_series(), TimeSeriesSplit(5, max_train_size=window, gap=gap)
    result = rs.kfold(table.sample(frac=1, random_state=0), y="y", x="x", time="time", folds=5, window=window, gap=gap)
    [row] = result.to_dict()["results"]
    model, mean = (
        -cross_val_score(estimator, table[["x"]], table.y, cv=splits, scoring="neg_mean_squared_error").mean()
        for estimator in (LinearRegression(), DummyRegressor())
    )
    last = np.mean([np.mean((table.y[test] - table.y[train[-1]]) ** 2) for train, test in splits.split(table)])
    assert (row["estimate"], row["baseline"]) == pytest.approx((model, min(mean, last)))


def test_window_counts_distinct_times():
    table = make_series().assign(time=lambda table: table.time // 4)
    [row] = rs.validate(table, y="y", x="x", time="time", holdout=40, window=10).to_dict()["results"]
    train, test = table[140:180], table[180:]
    predicted = LinearRegression().fit(train[["x"]], train.y).predict(test[["x"]])
    assert row["estimate"] == pytest.approx(np.mean((test.y - predicted) ** 2))


@pytest.mark.parametrize("model", ["linear", LinearRegression()], ids=str)
def test_predict_fits_the_last_window(model):
    table, new = make_series(), pd.DataFrame({"x": [-1.0, 1.0]})
    result = rs.predict(table, y="y", x="x", time="time", window=40, new=new, model=model)
    expected, rows = LinearRegression().fit(table[["x"]][-40:], table.y[-40:]).predict(new), result.to_frame()
    assert rows.predicted.to_numpy() == pytest.approx(expected)
    assert result.model.predict(new) == pytest.approx(expected)
    assert ((rows.low < expected) & (expected < rows.high)).all()


@pytest.mark.parametrize("options", [{}, {"model": "lasso", "penalty": 0.01}, {"model": "forward"}], ids=str)
def test_level_that_the_window_lacks_is_unseen(options):
    table = make_series()
    table["shop"] = np.where(
        table.time < 30, np.array(["a", "b"])[table.time % 2], np.array(["c", "d"])[table.time % 2]
    )
    table["y"] += 3 * (table.shop == "d")
    new = pd.DataFrame({"shop": list("acd"), "x": 1.0})
    rows = rs.predict(table, y="y", x="shop,x", time="time", window=40, new=new, **options).to_frame()
    expected = LinearRegression().fit(np.c_[table.shop == "d", table.x][-40:], table.y[-40:]).predict([[0, 1], [1, 1]])
    assert rows.predicted.to_numpy() == pytest.approx([expected.mean(), *expected], rel=0.02)
    assert "no training row has" in rows.note[0]


def test_window_needs_time(cli):
    cli.refuses("kfold auto.csv --y mpg --x weight --window 5", 2, "--window", "--time")


@pytest.mark.parametrize(
    "options",
    [
        *({"y": "y", "model": model, "metric": "mse,mae,r2"} for model in ("knn", "forward", LinearRegression())),
        {"y": "y", "metric": "mse,mae,r2", "weights": "w"},
        {"y": "y", "model": "ridge", "penalty": 0.1, "metric": "rmse,r2", "weights": "w"},
        {"y": "label", "model": "lda", "metric": "auc,error,logloss,f1"},
        {"y": "label", "metric": "auc,error,logloss,f1", "weights": "w"},
    ],
    ids=str,
)
def test_training_score_is_that_of_the_last_window(options):
    table = make_series().assign(w=np.linspace(0.5, 2, 220))
    table["label"] = np.where(table.x + np.random.default_rng(1).logistic(size=220) > 0, "yes", "no")
    options = options | {"x": "x", "folds": 3}
    windowed = rs.kfold(table.sample(frac=1, random_state=0), time="time", window=60, **options)
    expected = rs.kfold(table[-60:], iid=True, **options)
    assert windowed.to_frame().train.tolist() == pytest.approx(expected.to_frame().train.tolist())
