"""Each model and metric against an outside oracle, and each fast path against a plain refit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneGroupOut, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models import builtin
from resample_cli.engine.models.base import GridRequest, TrainingData
from resample_cli.engine.numerics.neighbors import BruteForceSearch, KDTreeSearch
from tests.support.models import SEEDS, predict_test_rows
from tests.support.oracles import AUTO, compute_discriminant_probabilities
from tests.support.splitters import SPLIT_COMMANDS, make_splits

TEN_FOLDS = KFold(10, shuffle=True, random_state=0)
LOGISTIC = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13)
MODEL_NAMES = ["linear", "knn", "logistic", "lda", "qda"]


@pytest.fixture
def data(cli, rng):
    x = rng.normal(size=(150, 2)) * [1, 30]
    score = x @ [1, 0.03] + rng.normal(size=150)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "number": score, "g": rng.integers(0, 12, 150)})
    frame["two"], frame["three"] = np.where(score > 0, "yes", "no"), np.digitize(score, [-0.8, 0.8])
    frame.to_csv("d.csv", index=False)
    return x, frame


def make_random_case(seed, model, command):
    rng, row_count = np.random.default_rng(seed), 70
    a, b = rng.lognormal(size=row_count), rng.integers(0, 5, row_count).astype(float)
    categorical = Column("label", rng.choice(3, row_count, p=[0.6, 0.37, 0.03]), ("p", "q", "r")).drop_unused_levels()
    predictors = [Column("a", a), Column("b", b), categorical][: 2 if model == "qda" else 3][seed % 2 :]
    y = Column("y", np.log(a) + b + rng.normal(size=row_count) * 3)
    if model != "linear" and (model != "knn" or seed % 3):
        class_count = 2 if model == "logistic" else 3
        y = Column("y", np.argsort(np.argsort(y.values)) * class_count // row_count, tuple("ABC"[:class_count]))
    designs = [DesignMatrixSpec()] if model == "knn" else list(map(DesignMatrixSpec.from_degree, [0, 1, 2]))
    training_data = TrainingData(y, predictors)
    grids = builtin.get_model_spec(model).build_grids(GridRequest(training_data, designs, {"neighbors": [1, 2, 7]}))
    return training_data, grids, make_splits(command, rng.permutation(np.arange(row_count) % 17), seed)


@pytest.mark.parametrize("model", MODEL_NAMES)
@pytest.mark.parametrize("command", SPLIT_COMMANDS)
def test_fast_path_equals_refit(model, command):
    fast_proportions = []

    @settings(max_examples=6)
    @given(SEEDS)
    def check_seed(seed):
        training_data, grids, splits = make_random_case(seed, model, command)
        for grid in grids:
            batches, refit_count = predict_test_rows(training_data, grid, splits)
            fast_proportions.append(1 - refit_count / splits.fold_count)
            for batch in batches:
                for index in range(0, len(batch.folds), 9):
                    rows, train_rows = batch.rows[[index]], splits.get_train_rows(batch.folds[index])
                    expected = grid.fit(training_data, train_rows).predict(training_data.predictors, rows)
                    actual = batch.predictions.select(slice(None), np.array([index]))
                    if training_data.y.levels:
                        assert np.exp(actual.compute_log_probabilities()) == approx(
                            np.exp(expected.compute_log_probabilities()), abs=1e-8
                        )
                    if not training_data.y.levels:
                        observed = training_data.y.values[rows]
                        assert actual.compute_residuals(observed) == approx(
                            expected.compute_residuals(observed), rel=1e-8, abs=1e-10
                        )
                    elif model == "knn":
                        assert (actual.values == expected.values).all()

    check_seed()
    has_fast_path = model != "knn" or command.startswith("loocv")  # the others hold out too much
    assert np.mean(fast_proportions) > 0.3 if has_fast_path else not any(fast_proportions)


@pytest.mark.parametrize("model", MODEL_NAMES)
@pytest.mark.parametrize("command", SPLIT_COMMANDS)
def test_a_held_out_y_never_changes_its_prediction(cli, data, model, command):
    frame, y = data[1], "number" if model in ("linear", "knn") else "two"
    line = f"{command} d.csv --y {y} --x a,b --model {model}"
    before = cli.predictions(line)
    changed = before[before.fold == before.fold.max()]
    frame.loc[changed.row - 1, y] = 1000.0 if y == "number" else "no"
    frame.to_csv("d.csv", index=False)
    after = cli.predictions(line).loc[changed.index]
    assert list(after.predicted) == approx(list(changed.predicted), abs=1e-9)


@pytest.mark.parametrize(
    ("metric", "scorer"),
    [
        ("mse", metrics.mean_squared_error),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ],
)
def test_regression_metrics(cli, data, metric, scorer):
    x, y, model = data[0], data[1].number, LinearRegression()
    [row] = cli.rows(f"kfold d.csv --y number --x a,b --metric {metric}")
    folds = cross_val_score(model, x, y, cv=TEN_FOLDS, scoring=metrics.make_scorer(scorer))
    assert row["folds"] == approx(folds, rel=1e-10)
    if metric in ("mse", "mae"):
        assert (row["estimate"], row["se"]) == approx((folds.mean(), folds.std(ddof=1) / 10**0.5), rel=1e-10)
    else:
        predicted = cross_val_predict(model, x, y, cv=TEN_FOLDS)
        without_a_fold = [scorer(y[train], predicted[train]) for train, _ in TEN_FOLDS.split(x)]
        assert (row["estimate"], row["se"]) == (row["pooled"], approx(3 * np.std(without_a_fold), rel=0.03))
    assert row["pooled"] == approx(scorer(y, cross_val_predict(model, x, y, cv=TEN_FOLDS)), rel=1e-10)
    assert row["train"] == approx(scorer(y, model.fit(x, y).predict(x)), rel=1e-10)

    [row] = cli.rows(f"loocv d.csv --y number --x a,b --metric {metric}")
    predicted = cross_val_predict(model, x, y, cv=LeaveOneOut())
    assert row["estimate"] == row["pooled"] == approx(scorer(y, predicted), rel=1e-10)
    jackknife = [scorer(np.delete(y, index), np.delete(predicted, index)) for index in range(150)]
    assert row["se"] == approx(np.std(jackknife) * 149**0.5, rel=1e-9 if metric in ("mse", "mae") else 0.03)


@pytest.mark.parametrize(
    ("metric", "scoring"),
    [("error", "accuracy"), ("logloss", "neg_log_loss"), ("brier", "neg_brier_score"), ("auc", "roc_auc")],
)
def test_logistic_regression_and_classification_metrics(cli, data, metric, scoring):
    x = np.hstack([data[0] / [1, 30], (data[0] / [1, 30]) ** 2])
    folds = np.abs(cross_val_score(LOGISTIC, x, data[1].two == "yes", cv=TEN_FOLDS, scoring=scoring))
    report = cli.json(f"kfold d.csv --y two --x a,b --degree 2 --metric {metric}")
    assert report["results"][0]["folds"] == approx(1 - folds if metric == "error" else folds, abs=1e-9)
    assert (report["settings"]["positive"], report["results"][0]["model"]) == ("yes", "logistic")


def test_logistic_loocv_is_converged(cli, data):
    x, y = data[0], data[1].two
    expected = cross_val_predict(LOGISTIC, x, y, cv=LeaveOneOut(), method="predict_proba")
    assert cli.values("loocv d.csv --y two --x a,b --metric logloss") == approx(
        [metrics.log_loss(y, expected)], rel=1e-9
    )


@given(SEEDS, st.integers(1, 400), st.integers(1, 12), st.booleans())
def test_brute_force_search_matches_the_kd_tree(seed, point_count, dimension, has_ties):
    rng = np.random.default_rng(seed)
    points = (
        rng.integers(0, 3, (point_count, dimension)) * 1.0
        if has_ties
        else rng.standard_cauchy((point_count, dimension)) * 1e-3 + 5
    )
    queries, neighbor_count = (
        points[::3] + rng.normal(size=dimension) * 1e-4 * (not has_ties),
        rng.integers(1, point_count + 1) // 9 + 1,
    )
    distances, indices = BruteForceSearch(points).find_nearest(queries, neighbor_count)
    assert distances == approx(KDTreeSearch(points).find_nearest(queries, neighbor_count)[0], rel=1e-12)
    assert distances == approx(np.linalg.norm(points[indices] - queries[:, None], axis=2), rel=1e-12)


@pytest.mark.parametrize("model", ["lda", "qda"])
@pytest.mark.parametrize(("line", "splitter"), [("kfold", TEN_FOLDS), ("loocv", LeaveOneOut())])
def test_discriminants(cli, data, model, line, splitter):
    x, y = data[0], data[1].three.to_numpy()
    probabilities = np.empty((150, 3))
    for train, test in splitter.split(x):
        probabilities[test] = compute_discriminant_probabilities(x[train], y[train], x[test], model == "lda")
    actual = cli.values(f"{line} d.csv --y three --x a,b --model {model} --metric logloss", "pooled")
    assert actual == approx([metrics.log_loss(y, probabilities)], rel=1e-10)


@pytest.mark.parametrize(("line", "splitter"), [("kfold", TEN_FOLDS), ("loocv", LeaveOneOut())])
@pytest.mark.parametrize(("y", "estimator_class"), [("number", KNeighborsRegressor), ("two", KNeighborsClassifier)])
def test_knn_matches_scikit_learn(cli, data, line, splitter, y, estimator_class):
    actual = cli.predictions(f"{line} d.csv --y {y} --x a,b --model knn --neighbors 1,9")
    for k in (1, 9):
        expected = cross_val_predict(
            make_pipeline(StandardScaler(), estimator_class(k)), data[0], data[1][y], cv=splitter
        )
        assert list(actual.predicted[actual.neighbors == k]) == approx(list(expected))


def test_knn_with_many_predictors(cli, rng):
    x = rng.normal(size=(1500, 16))
    y = x[:, 0] + rng.normal(size=1500)
    cli.save(y=y, **{f"x{index}": column for index, column in enumerate(x.T)})
    expected = cross_val_predict(make_pipeline(StandardScaler(), KNeighborsRegressor(4)), x, y, cv=TEN_FOLDS)
    assert list(cli.predictions("kfold d.csv --y y --x . --model knn --neighbors 4").predicted) == approx(
        list(expected)
    )


@pytest.mark.simulation
@given(SEEDS)
def test_knn_ties_ignore_level_names_and_row_order(cli, seed):
    rng = np.random.default_rng(seed)
    x, codes, order = rng.integers(0, 6, 40) / 10, rng.integers(0, 3, 40), rng.permutation(40)
    cli.save(x=x, first=np.array(list("abc"))[codes], second=np.array(list("zmb"))[codes])
    cli.save("shuffled.csv", x=x[order], first=np.array(list("abc"))[codes[order]])
    knn = "--x x --model knn --neighbors 1..12"
    assert cli.values(f"loocv d.csv --y first {knn}") == cli.values(f"loocv d.csv --y second {knn}")
    brier = f"--y first {knn} --metric brier"
    assert cli.values(f"loocv d.csv {brier}") == approx(cli.values(f"loocv shuffled.csv {brier}"))


def test_knn_averages_over_equidistant_rows(cli):
    cli.save(x=[0.2, 0.1, 0.3, 0.3, 0.9], y=[0, 3, 6, 12, 50])
    actual = cli.predictions("loocv d.csv --y y --x x --model knn --neighbors 2,4")
    assert list(actual.predicted[actual.row == 1]) == approx([7, 71 / 4])


def test_categorical_predictor_with_leave_one_group_out(cli):
    auto = pd.read_csv("auto.csv")
    x = pd.get_dummies(auto[["weight", "origin"]], columns=["origin"], drop_first=True).astype(float)
    folds = -cross_val_score(
        LinearRegression(), x, auto.mpg, groups=auto.year, cv=LeaveOneGroupOut(), scoring="neg_mean_squared_error"
    )
    [row] = cli.rows("loocv auto.csv --y mpg --x weight --x origin --categorical origin --group year")
    assert row["folds"] == approx(folds, rel=1e-9)


def test_repeats_average_the_standard_errors(cli):
    [row] = cli.rows(f"kfold {AUTO} --repeats 4")
    folds = np.reshape(row["folds"], (4, 10))
    assert row["repeats"] == approx(folds.mean(axis=1))
    assert row["se"] == approx(folds.std(axis=1, ddof=1).mean() / 10**0.5)


def test_models_share_one_best_and_each_have_a_one_se_choice(cli, data):
    rows = cli.rows("kfold d.csv --y two --x a,b --model knn,logistic --neighbors 1..40 --degree 1,2 --metric error")
    assert [row["estimate"] for row in rows if row["best"]] == [min(row["estimate"] for row in rows)]
    knn = [row for row in rows if row["model"] == "knn"]
    best = min(reversed(knn), key=lambda row: row["estimate"])
    one_se_neighbors = max(row["neighbors"] for row in knn if row["estimate"] <= best["estimate"] + best["se"])
    assert [(row["model"], row["neighbors"]) for row in rows if row["one_se"]] == [
        ("knn", one_se_neighbors),
        ("logistic", None),
    ]


USER_MODULE = """
from sklearn.linear_model import LogisticRegression, Ridge
instance = Ridge(50)
def make_ridge():
    print("noise that must stay out of the JSON")
    return Ridge(50)
classifier = LogisticRegression(C=float("inf"), solver="newton-cholesky", tol=1e-13)
class FailsOnSplits:
    def fit(self, x, y):
        assert not hasattr(self, "used")
        self.used = True
        if len(y) < 150:
            raise ValueError("too few rows")
    def predict(self, x):
        return x[:, 0]
"""


def test_external_model(cli, data):
    Path("custom.py").write_text(USER_MODULE)
    folds = -cross_val_score(Ridge(50), data[0], data[1].number, cv=TEN_FOLDS, scoring="neg_mean_squared_error")
    line = "kfold d.csv --x a,b --y number --model"
    assert cli.values(f"{line} custom.py:instance,custom.py:make_ridge", "folds") == [approx(folds)] * 2
    external, built_in = cli.values(
        "kfold d.csv --x a,b --y two --model custom.py:classifier,logistic --metric logloss"
    )
    assert external == approx(built_in, rel=1e-8)
    cli.refuses(f"{line} custom.py:FailsOnSplits", 1, "fold 1", "ValueError: too few rows", "line 13")
    cli.refuses(f"{line} custom.py:absent", 1, "'absent'", "instance")
    cli.refuses(f"{line} custom.py:instance -o custom.py --json", 2, "overwrite")
