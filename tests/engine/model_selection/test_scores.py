"""Cross-validation scores: pooling, standard errors for dependent rows, weights, and the metrics for classes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.linear_model import LinearRegression

import resample_cli as rs
from tests.support.oracles import AUTO
from tests.support.results import get_first_row

XY_ARGUMENTS = "d.csv --y y --x x"


def test_r2_of_groups_with_different_means_is_pooled(cli, rng):
    """Each group's own R² is far below 0, as its rows barely vary around their mean."""
    groups = np.repeat(np.arange(20), 6)
    x = groups + rng.normal(size=120) / 10
    y = x + 2 * rng.normal(size=20)[groups] + rng.normal(size=120) / 10
    cli.save(x=x, y=y, g=groups)
    predicted = sk.cross_val_predict(LinearRegression(), x[:, None], y, groups=groups, cv=sk.LeaveOneGroupOut())
    r2, rmse = cli.rows(f"loocv {XY_ARGUMENTS} --group g --metric r2,rmse")
    assert r2["estimate"] == approx(metrics.r2_score(y, predicted)) and np.mean(r2["folds"]) < 0 < r2["estimate"]
    assert rmse["estimate"] == approx(metrics.root_mean_squared_error(y, predicted))


def test_auc_is_the_mean_over_the_folds_that_have_both_classes(cli, rng):
    cli.save(x=rng.normal(size=60), y=rng.permutation(np.arange(60) < 12))
    line = f"kfold {XY_ARGUMENTS} --metric auc -k 15"
    folds = [fold for _, fold in cli.predictions(line).groupby("fold") if fold.observed.nunique() == 2]
    aucs = [metrics.roc_auc_score(fold.observed, fold["p[True]"]) for fold in folds]
    [row] = cli.rows(line)
    assert len(aucs) < 15 and row["pooled"] is None and f"{15 - len(aucs)} of 15" in row["note"]
    assert row["estimate"] == approx(np.mean(aucs))
    assert len(aucs) < 10 and row["se"] > np.std(aucs, ddof=1) / len(aucs) ** 0.5  # floored by the rows' SE


@pytest.mark.simulation
def test_auc_of_noise_is_a_half(rng):
    datasets = ({"x": rng.normal(size=60), "y": np.arange(60) % 4 == 0} for _ in range(60))
    aucs = [get_first_row(rs.kfold(data, y="y", x="x", metric="auc", folds=20))["estimate"] for data in datasets]
    assert np.mean(aucs) == approx(0.5, abs=0.05)


def test_auc_is_not_estimable_without_both_classes(cli, rng):
    cli.save(x=rng.normal(size=41), y=["no"] * 40 + ["yes"], even=np.arange(41) % 2 == 0)
    cli.refuses(f"kfold {XY_ARGUMENTS} -k 5 --stratify y --metric auc", 1, "a training set has one class")
    cli.refuses("loocv d.csv --y even --x x --metric auc", 1, "kfold", "--stratify")
    assert [row["estimate"] is None for row in cli.rows("cv d.csv --y even --x x --metric auc -k 3")] == [0, 1, 0]


def test_auc_of_a_validation_set_has_delongs_error(cli, rng):
    x = rng.normal(size=200).round(1)
    cli.save(x=x, y=x > rng.logistic(size=200))
    predictions = cli.predictions(f"validate {XY_ARGUMENTS} --metric auc")
    concordance = (
        np.sign(np.subtract.outer(*(predictions["p[True]"][predictions.observed == c].to_numpy() for c in (1, 0)))) + 1
    ) / 2
    variance = sum(concordance.mean(axis).var(ddof=1) / concordance.shape[1 - axis] for axis in (0, 1))
    [row] = cli.rows(f"validate {XY_ARGUMENTS} --metric auc")
    assert (row["estimate"], row["se"]) == approx((concordance.mean(), variance**0.5))


@pytest.mark.parametrize("metric", ["mse", "mae", "rmse", "r2", "error", "brier", "logloss", "auc", "f1", "balanced"])
def test_duplicating_rows_within_groups_keeps_the_standard_error(rng, metric):
    groups = np.append(np.repeat(np.arange(30), 4), [30, 31, 32])
    x = rng.normal(size=123)
    y = x + rng.normal(size=123)
    data = pd.DataFrame({"x": x, "y": y if metric in ("mse", "mae", "rmse", "r2") else y > 0, "g": groups})
    for command in (rs.validate, rs.loocv, rs.kfold):
        original, duplicated = (
            get_first_row(command(frame, y="y", x="x", group="g", metric=metric))
            for frame in (data, pd.concat([data] * 9))
        )
        assert duplicated["se"] == approx(original["se"], rel=0.05) and original["se"] > 0


def test_the_error_of_a_grouped_validation_set_is_the_jackknife_of_its_groups(cli, rng):
    groups = rng.integers(0, 14, 200)
    cli.save(x=rng.normal(size=200), y=rng.normal(size=14)[groups] * 3 + rng.normal(size=200), g=groups)
    predictions = cli.predictions(f"validate {XY_ARGUMENTS} --group g")
    losses, test_groups = (predictions.observed - predictions.predicted) ** 2, groups[predictions.row - 1]
    shifts = np.array([losses[test_groups != group].mean() - losses.mean() for group in set(test_groups)])
    assert cli.values(f"validate {XY_ARGUMENTS} --group g", "se") == approx(
        [np.sqrt(shifts @ shifts * (1 - 1 / len(shifts)))]
    )
    [single_group] = cli.rows(f"validate {XY_ARGUMENTS} --group g --holdout 1")
    assert single_group["se"] is None and "too few" in single_group["note"]


@pytest.mark.parametrize("line", ["validate", "kfold -k 4", "kfold -k 100", "kfold -k 390"])
def test_autocorrelated_losses_inflate_the_standard_error(cli, rng, line):
    cli.save(x=rng.normal(size=400), y=np.sin(np.arange(400) / 40), t=range(400))
    predictions = cli.predictions(f"{line} {XY_ARGUMENTS} --time t")
    assert (
        cli.values(f"{line} {XY_ARGUMENTS} --time t", "se")[0]
        > 2.5 * ((predictions.observed - predictions.predicted) ** 2).sem()
    )


def test_time_names_its_folds_and_counts_the_scored_rows(cli, rng):
    cli.save(x=rng.normal(size=30), y=rng.normal(size=30), day=pd.date_range("2024-01-01", periods=30))
    report, output = cli.json(f"kfold {XY_ARGUMENTS} --time day -k 2"), cli(f"kfold {XY_ARGUMENTS} --time day -k 2").out
    assert report["fold_names"] == ["2024-01-11 to 2024-01-20", "2024-01-21 to 2024-01-30"]
    assert report["data"]["scored"] == 20 and "20 scored" in output and report["fold_names"][0] in output


@pytest.mark.parametrize("folds", [[-1, 0, 1], [-1, -1, 5]])
def test_fold_minus_one_always_trains(cli, rng, folds):
    x, y, column = *rng.normal(size=(2, 30)), np.tile(folds, 10)
    cli.save(x=x, y=y, f=column)
    expected = sk.cross_val_score(
        LinearRegression(), x[:, None], y, cv=sk.PredefinedSplit(column), scoring="neg_mean_squared_error"
    )
    assert cli.values(f"kfold {XY_ARGUMENTS} --fold-column f", "folds") == [approx(-expected)]


def test_a_metric_for_classes_makes_zeros_and_ones_classes(cli, rng):
    x = rng.normal(size=80)
    cli.save(x=x, y=(x > rng.logistic(size=80)).astype(int))
    assert cli.rows(f"kfold {XY_ARGUMENTS} --metric auc") == cli.rows(
        f"kfold {XY_ARGUMENTS} --metric auc --model logistic"
    )
    assert cli.values(f"kfold {XY_ARGUMENTS}", "model") == ["linear"] and "linear" in cli(f"kfold {XY_ARGUMENTS}").out


SCORERS = {
    "sensitivity": metrics.recall_score,
    "specificity": lambda observed, predicted, **weights: metrics.recall_score(~observed, ~predicted, **weights),
    "precision": metrics.precision_score,
    "f1": metrics.f1_score,
    "balanced": metrics.balanced_accuracy_score,
    "error": metrics.zero_one_loss,
}


@given(st.integers(0, 10**6), st.sampled_from([0.3, 0.5]), st.sampled_from(["True", "False"]), st.booleans())
def test_count_metrics_equal_scikit_learns(seed, threshold, positive, weighted):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=90), rng.uniform(0.2, 3, 90) if weighted else np.ones(90)
    data = {"x": x, "y": 2 * x > rng.logistic(size=90), "w": weights}
    options = {"positive": positive, "threshold": threshold, "weights": "w" if weighted else None}
    result = rs.kfold(data, y="y", x="x", metric=list(SCORERS), predictions=True, **options)
    predictions = result.predictions
    observed, predicted = predictions.observed.str.title() == positive, predictions.predicted.str.title() == positive
    assert list(predicted) == list(predictions.filter(regex=f"(?i)p.{positive}").iloc[:, 0] > threshold)
    expected = [scorer(observed, predicted, sample_weight=weights) for scorer in SCORERS.values()]
    assert list(result.to_frame().pooled) == approx(expected)
    assert result.to_dict()["confusion"]["counts"] == metrics.confusion_matrix(observed, predicted).tolist()


def test_reference_figures(cli):
    line = "kfold default.csv --y default --x balance --metric sensitivity --threshold 0.2"
    assert cli.values(line, "pooled") == approx([200 / 333])
    assert cli.values(f"loocv {AUTO} --weights weight") == approx([22.4283481928], rel=1e-10)


@given(st.integers(0, 10**6), st.sampled_from([sk.KFold(5, shuffle=True, random_state=0), sk.LeaveOneOut()]))
def test_weights_in_the_fit_and_the_score(seed, splitter):
    rng = np.random.default_rng(seed)
    x, y, weights = *rng.normal(size=(2, 25)), rng.lognormal(size=25)
    predicted = sk.cross_val_predict(LinearRegression(), x[:, None], y, cv=splitter, params={"sample_weight": weights})
    scorers = [metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score]
    options = {"y": "y", "x": "x", "weights": "w", "metric": "mse,mae,r2", "folds": splitter.get_n_splits(x)}
    rows, scaled = (rs.kfold({"x": x, "y": y, "w": weights * scale}, **options).to_frame() for scale in (1, 10))
    assert list(rows.pooled) == approx([scorer(y, predicted, sample_weight=weights) for scorer in scorers])
    assert [*scaled.estimate, *scaled.se] == approx([*rows.estimate, *rows.se])


def test_weighted_auc(cli, rng):
    x, weights = rng.normal(size=100).round(1), rng.lognormal(size=100)
    cli.save(x=x, y=x > rng.logistic(size=100), w=weights)
    line = f"kfold {XY_ARGUMENTS} --metric auc --weights w -k 3"
    aucs = [
        metrics.roc_auc_score(fold.observed, fold["p[True]"], sample_weight=weights[fold.row - 1])
        for _, fold in cli.predictions(line).groupby("fold")
    ]
    assert cli.values(line, "folds") == [approx(aucs)]


def test_invalid_and_zero_weights(cli):
    cli.save(x=range(6), y=[1, 3, 2, 5, 4, 9], minus=[1, 1, -2, 1, 1, 1], none=0, some=[0, 1, 1, 1, 1, 1])
    cli.refuses(f"loocv {XY_ARGUMENTS} --weights minus", 1, "line 4", "negative")
    cli.refuses(f"loocv {XY_ARGUMENTS} --weights none", 1, "Every weight")
    cli.refuses(f"loocv {XY_ARGUMENTS} --weights some --model knn", 2, "knn", "--weights")
    assert list(cli.predictions(f"loocv {XY_ARGUMENTS} --weights some").row) == [2, 3, 4, 5, 6]


LAST_VALUE_MODEL = """
import numpy as np
class Last:
    def fit(self, x, y):
        self.last = y[-1]
    def predict(self, x):
        return np.full(len(x), self.last)
"""


def test_the_users_model_gets_its_rows_in_the_splitters_order(cli):
    Path("last.py").write_text(LAST_VALUE_MODEL)
    y, strata = np.arange(60.0), np.arange(60) % 3
    cli.save(x=y, y=y, t=y, s=strata)
    cli.save("descending.csv", x=y[::-1], y=y[::-1], t=y[::-1])
    line = "--y y --x x --model last.py:Last"
    [descending], [ascending] = (cli.rows(f"kfold {name}.csv {line} --time t -k 5") for name in ("descending", "d"))
    assert descending["train"] == approx(ascending["train"])
    assert cli.values(f"kfold descending.csv {line} --time t -k 5") == [38.5]
    for option, stratify in (("", None), ("--stratify s", strata)):
        train, test = sk.train_test_split(y, test_size=0.5, random_state=0, stratify=stratify)
        assert cli.values(f"validate d.csv {line} {option}") == approx([np.mean((test - train[-1]) ** 2)])


def test_a_few_positive_rows_that_rank_high_by_chance_show_no_skill(rng):
    x = np.append(rng.normal(size=197), [1.4, 1.5, 1.6])
    row = get_first_row(rs.kfold({"x": x, "y": np.arange(200) >= 197}, y="y", x="x", metric="auc", stratify="y"))
    assert row["estimate"] > 0.85 and row["se"] > 0.15 and not row["beats_baseline"]


@pytest.mark.simulation
@pytest.mark.parametrize("options", [{"folds": 3}, {"fold_column": "site"}, {"group": "site", "folds": 3}])
@pytest.mark.parametrize("metric", ["mse", "mae"])
def test_se_of_few_folds_is_at_least_that_of_the_rows(rng, options, metric):
    floored_count = 0
    for _ in range(10):
        data = {"x": rng.normal(size=90), "y": rng.normal(size=90), "site": np.arange(90) % 3}
        result = rs.kfold(data, y="y", x="x", metric=metric, predictions=True, **options)
        losses = result.predictions.eval("observed - predicted").abs() ** (2 if metric == "mse" else 1)
        fold_se, row_se = losses.groupby(result.predictions.fold).mean().sem(), losses.sem()
        assert get_first_row(result)["se"] == approx(max(fold_se, row_se))
        floored_count += row_se > fold_se
    assert 0 < floored_count < 10


def test_se_of_ten_folds_is_the_textbook_one(cli):
    [row] = cli.rows(f"kfold {AUTO}")
    assert row["se"] == approx(np.std(row["folds"], ddof=1) / 10**0.5)


def test_auc_se_of_five_folds_is_never_far_below_delongs(cli):
    delong_se = 0.0049407  # of balance alone, from R's pROC
    for seed in range(5):
        [se] = cli.values(f"kfold default.csv --y default --x balance --metric auc -k 5 --seed {seed}", "se")
        assert se > 0.95 * delong_se
