"""The user's splitters and metrics give the scores of scikit-learn's `cross_val_score`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn import model_selection as selection
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

import resample_cli as rs


@pytest.fixture
def table(rng):
    x = rng.normal(size=120)
    y = x + x**2 + rng.normal(size=120)
    return pd.DataFrame({"x": x, "y": y, "label": np.where(y > 1, "a", "b"), "site": rng.integers(0, 15, 120)})


def get_first_row(data, **options):
    result = rs.kfold(data, x="x", **{"y": "y"} | options)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    return result.to_dict()["results"][0]


@pytest.mark.parametrize("model", ["linear", LinearRegression()])
@pytest.mark.parametrize(
    "splitter",
    [
        selection.KFold(4),
        selection.GroupKFold(4),
        selection.GroupShuffleSplit(3, random_state=0),
        selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        selection.ShuffleSplit(4, test_size=0.3, random_state=0),
        selection.ShuffleSplit(4, test_size=0.3, train_size=0.4, random_state=0),
        selection.TimeSeriesSplit(4),
        selection.TimeSeriesSplit(4, max_train_size=15, gap=2),
    ],
    ids=str,
)
def test_a_splitter_gives_its_own_splits(table, splitter, model):
    group = "site" if "Group" in str(splitter) else None
    pairs = list(splitter.split(table, groups=group and table[group]))
    expected = -selection.cross_val_score(
        LinearRegression(), table[["x"]], table.y, cv=pairs, scoring="neg_mean_squared_error"
    )
    for folds in (splitter, iter(pairs)):
        row = get_first_row(table, folds=folds, group=group, model=model)
        assert row["estimate"] == pytest.approx(expected.mean())
        assert np.ravel(row["folds"]) == pytest.approx(expected)


@pytest.mark.parametrize("splitter", [selection.StratifiedKFold(4), selection.TimeSeriesSplit(3, max_train_size=25)])
def test_a_classifier_is_scored_on_the_splits(table, splitter):
    expected = selection.cross_val_score(SVC(), table[["x"]], table.label, cv=splitter, scoring="roc_auc")
    row = get_first_row(table, y="label", folds=splitter, model=SVC(), metric="auc")
    assert row["folds"] == pytest.approx(expected)


def test_overlapping_test_sets_do_not_shrink_the_standard_error(table):
    row = get_first_row(table, folds=selection.ShuffleSplit(50, test_size=0.5, random_state=0))
    squares = (table.y - LinearRegression().fit(table[["x"]], table.y).predict(table[["x"]])) ** 2
    assert row["se"] > squares.sem()


def test_index_pairs_refer_to_the_rows_before_any_is_dropped(table):
    table.loc[3, "y"] = np.nan
    train, test = table[:60].dropna(), table[60:]
    expected = metrics.mean_squared_error(test.y, LinearRegression().fit(train[["x"]], train.y).predict(test[["x"]]))
    assert get_first_row(table, folds=[(range(60), range(60, 120))])["estimate"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": selection.GroupKFold(3)}, "GroupKFold failed"),
        ({"folds": [(range(60), range(60, 120))], "group": "site"}, "both its training and its test rows"),
        ({"folds": selection.TimeSeriesSplit(3), "time": "site"}, "not before its test rows"),
        ({"folds": [(range(60), range(50, 120))]}, "among its training rows"),
        ({"folds": [(range(60), [120])]}, "row indices from 0 to 119"),
        ({"folds": iter([])}, "no splits"),
        ({"folds": selection.KFold(3), "repeats": 2}, "can't go with `repeats`"),
        ({"folds": selection.KFold(3), "dask": "local"}, "can't go with `dask`"),
        ({"metric": lambda observed, predicted: np.mean(predicted - observed)}, "not clear which is better"),
        ({"metric": metrics.roc_auc_score}, "takes scores or probabilities"),
        ({"metric": lambda estimator, x, y: 0}, "must take"),
        ({"metric": metrics.mean_squared_error, "dask": "local"}, "dask"),
    ],
)
def test_invalid_splits_and_metrics_are_refused(table, options, message):
    with pytest.raises(rs.ResampleError, match=message):
        rs.kfold(table, y="y", x="x", **options)


@pytest.mark.parametrize(
    "metric",
    [metrics.median_absolute_error, metrics.explained_variance_score, metrics.get_scorer("neg_mean_absolute_error")],
)
def test_the_direction_of_a_metric_picks_the_true_degree(table, metric):
    result = rs.kfold(table, y="y", x="x", degree=[0, 2], metric=metric, select="best", nested=True, folds=3)
    assert result.to_frame().query("pick").degree.tolist() == [2]
    assert any("is taken as better" in warning for warning in result.warnings) == hasattr(metric, "__name__")
    assert repr(result) and result.plot().axes


@pytest.mark.parametrize(
    ("y", "model", "metric"),
    [
        ("y", LinearRegression(), metrics.median_absolute_error),
        ("label", LogisticRegression(), metrics.matthews_corrcoef),
        ("label", LogisticRegression(), metrics.get_scorer("neg_log_loss")),
        ("label", LogisticRegression(), metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="a")),
        ("label", SVC(), metrics.get_scorer("roc_auc")),
    ],
)
def test_a_metric_equals_cross_val_score(table, y, model, metric):
    scorer, folds = metrics.make_scorer(metric) if hasattr(metric, "__name__") else metric, selection.KFold(4)
    expected = selection.cross_val_score(model, table[["x"]], table[y], cv=folds, scoring=scorer)
    row = get_first_row(table, y=y, model=model, metric=metric, folds=folds)
    assert row["folds"] == pytest.approx(expected)
    assert row["estimate"] == pytest.approx(expected.mean())


@pytest.mark.parametrize("command", [rs.validate, rs.loocv, rs.kfold])
def test_a_weighted_function_agrees_with_the_built_in_metric(table, rng, command):
    table["w"] = rng.uniform(1, 3, 120)
    rows = command(table, y="y", x="x", weights="w", metric=[metrics.mean_absolute_error, "mae"]).to_frame()
    assert rows.estimate[0] == pytest.approx(rows.estimate[1])
    assert rows.se[0] == pytest.approx(rows.se[1], rel=0.4)


def compute_mse(observed, predicted):
    return np.mean((observed - predicted) ** 2)


@pytest.mark.simulation
@pytest.mark.parametrize(
    "options",
    [
        {"folds": selection.ShuffleSplit(8, test_size=0.3, random_state=0)},
        {"folds": selection.GroupShuffleSplit(5, test_size=0.4, random_state=0), "group": "site"},
        {"folds": selection.TimeSeriesSplit(5, max_train_size=40)},
        {"folds": 5, "metric": compute_mse, "iid": True},
        {"folds": selection.ShuffleSplit(1, test_size=0.5, random_state=0), "metric": compute_mse},
    ],
    ids=["overlapping", "groups", "rolling", "function", "jackknife"],
)
def test_the_standard_error_and_the_verdict_hold_their_level(rng, options):
    def simulate_row(slope):
        x, site = rng.normal(size=200), np.arange(200) // 5
        site_effects = rng.normal(size=40)[site] if "group" in options else 0
        data = {"x": x, "y": slope * x + site_effects + rng.normal(size=200), "site": site}
        return rs.kfold(data, y="y", x="x", **options).to_dict()["results"][0]

    null_rows = pd.DataFrame([simulate_row(0) for _ in range(100)])
    power = np.mean([simulate_row(1.5)["beats_baseline"] for _ in range(30)])
    assert np.sqrt(np.mean(null_rows.se**2)) > 0.8 * null_rows.estimate.std()
    assert null_rows.beats_baseline.mean() <= 0.08
    assert power > 0.5


@pytest.mark.parametrize(
    ("y", "scorer"),
    [
        ("y", metrics.make_scorer(metrics.mean_squared_error)),
        ("y", metrics.make_scorer(metrics.r2_score, greater_is_better=False)),
        ("label", metrics.make_scorer(metrics.log_loss, response_method="predict_proba")),
    ],
)
def test_a_scorer_with_the_wrong_direction_is_refused(table, y, scorer):
    with pytest.raises(rs.UsageError, match="would pick the worst model"):
        rs.kfold(table, y=y, x="x", metric=scorer)


@pytest.mark.parametrize(
    ("metric", "positive", "expects_warning"),
    [
        (metrics.f1_score, 2, True),
        (metrics.get_scorer("recall"), 2, True),
        (metrics.f1_score, 1, False),
        (metrics.make_scorer(metrics.f1_score, pos_label=2), 2, False),
        (metrics.get_scorer("f1_macro"), 2, False),
        (metrics.accuracy_score, 2, False),
    ],
)
def test_a_metric_with_another_positive_class_gets_a_warning(table, metric, positive, expects_warning):
    y = np.where(table.label == "a", 2, 1)
    result = rs.kfold(table[["x"]], y=y, model="logistic", metric=["f1", metric], positive=positive, folds=3)
    assert any("pos_label, 1" in warning for warning in result.warnings) == expects_warning


def test_a_splitter_class_is_refused(table):
    with pytest.raises(rs.UsageError, match="KFold is a class"):
        rs.kfold(table, y="y", x="x", folds=selection.KFold)
