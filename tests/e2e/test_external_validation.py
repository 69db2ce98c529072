"""`validate --test`, and the score of `predict --new`, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import resample_cli as rs
from resample_cli.errors import DataError, UsageError

X = ["a", "b"]


def draw_table(seed, row_count=120):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=X)
    return table.assign(
        y=np.exp(0.3 * (table.a - table.b + rng.normal(size=row_count))),
        label=np.where(table.a + rng.logistic(size=row_count) > 0.8, "sick", "well"),
        city=rng.choice(list("pqr"), row_count),
        site=seed * 100 + np.arange(row_count) // 4,
        w=rng.integers(1, 4, row_count),
    )


@pytest.fixture
def train():
    return draw_table(1)


@pytest.fixture
def test():
    return draw_table(2, 80)


def get_rows(result):
    return result.to_dict()["results"]


def test_regression_matches_sklearn(train, test):
    [row] = get_rows(rs.validate(train, y="y", x=X, test=test))
    losses = (test.y - LinearRegression().fit(train[X], train.y).predict(test[X])) ** 2
    assert row["estimate"] == pytest.approx(losses.mean(), rel=1e-10)
    assert row["se"] == pytest.approx(losses.sem(), rel=1e-10)
    assert row["baseline"] == pytest.approx(((test.y - train.y.mean()) ** 2).mean(), rel=1e-10)


def test_the_positive_class_comes_from_the_training_rows(train, test):
    test = pd.concat([test[test.label == "sick"], test[test.label == "well"][:8]])
    result = rs.validate(train, y="label", x=X, test=test, metric="auc,logloss,f1")
    probabilities = LogisticRegression(C=1e12, tol=1e-12).fit(train[X], train.label).predict_proba(test[X])[:, 0]
    is_sick = test.label == "sick"
    expected = [
        metrics.roc_auc_score(is_sick, probabilities),
        metrics.log_loss(is_sick, probabilities),
        metrics.f1_score(is_sick, probabilities > 0.5),
    ]
    assert result.to_dict()["settings"]["positive"] == "sick"
    assert [row["estimate"] for row in get_rows(result)] == pytest.approx(expected, rel=1e-6)


def test_imputation_uses_the_training_means(train, test):
    train.loc[::5, "a"], test.loc[::4, "a"], test.loc[::7, "b"], test.loc[3, "y"] = np.nan, np.nan, np.nan, np.nan
    test["b"] += 3
    model = make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()).fit(train[X], train.y)
    result = rs.validate(train, y="y", x=X, test=test).to_dict()
    assert result["results"][0]["estimate"] == pytest.approx(((test.y - model.predict(test[X])) ** 2).mean(), rel=1e-9)
    assert (result["data"]["test_rows"], result["data"]["scored"]) == (80, 79)


@pytest.mark.parametrize("model", ["linear", "lasso", "knn", LinearRegression()])
def test_predictions_do_not_depend_on_other_test_rows(train, test, model):
    def predict_first_rows(table):
        frame = rs.validate(train, y="y", x=X, model=model, test=table, predictions=True).predictions
        return frame[frame.row <= 10].predicted.tolist()

    changed = test.copy()
    changed.loc[10:, [*X, "y"]] *= 50
    assert predict_first_rows(changed) == pytest.approx(predict_first_rows(test), rel=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"y": "y", "x": "a,city"}, {"y": "y", "x": "a,city", "model": "knn"}, {"formula": "log(y) ~ ns(a, 3) + city"}],
)
def test_new_levels_are_scored_as_predict_predicts_them(train, test, options):
    test.loc[::6, "city"] = "new"
    predicted = rs.predict(train, new=test, **options)
    observed = np.log(test.y) if "formula" in options else test.y
    expected = pytest.approx(((observed - predicted.to_frame().predicted) ** 2).mean(), rel=1e-9)
    assert get_rows(rs.validate(train, test=test, **options))[0]["estimate"] == expected
    assert predicted.to_dict()["test"]["scores"][0]["estimate"] == expected
    assert "On 80 new rows" in str(predicted)


def test_predict_needs_no_valid_response(train, test):
    assert "test" not in rs.predict(train, y="y", x=X, new=test[X]).to_dict()
    for new in (test.assign(label="unknown"), test.assign(label=None), train):
        document = rs.predict(train, y="label", x=X, new=new).to_dict()
        assert (len(document["results"]), document["test"]["scores"]) == (len(new), [])


def test_copies_and_shared_groups_are_not_scored(train, test):
    leaky = pd.concat([train[:30], test])
    for options in ({}, {"group": "site"}):
        result = rs.validate(train, y="y", x=X, model="knn", test=leaky, **options).to_dict()
        assert result["results"] == get_rows(rs.validate(train, y="y", x=X, model="knn", test=test, **options))
        assert "omits 30 of 110 rows" in result["warnings"][0]
    assert rs.validate(train, y="y", x=X, test=leaky, iid=True).to_dict()["data"]["scored"] == 110
    with pytest.raises(DataError, match="each is a copy of a training row"):
        rs.validate(train, y="y", x=X, test=train)


def test_rows_that_match_by_chance_are_scored(train, test):
    assert rs.validate(train, y="label", x="city", test=test).to_dict()["data"]["scored"] == 80


def test_weights(train, test):
    options = {"y": "y", "x": X, "weights": "w"}
    predicted = LinearRegression().fit(train[X], train.y, train.w).predict(test[X])
    [weighted] = get_rows(rs.validate(train, test=test, weight_type="sampling", **options))
    assert weighted["estimate"] == pytest.approx(metrics.mean_squared_error(test.y, predicted, sample_weight=test.w))
    [counted] = get_rows(rs.validate(train, test=test, weight_type="frequency", **options))
    train, test = (table.loc[table.index.repeat(table.w)] for table in (train, test))
    [expanded] = get_rows(rs.validate(train, y="y", x=X, test=test, iid=True))
    assert (counted["estimate"], counted["se"]) == pytest.approx((expanded["estimate"], expanded["se"]))


def test_the_best_of_several_is_corrected(train, test):
    rows = get_rows(rs.validate(train, y="y", x=X, model="knn", neighbors="3..20", test=test))
    [pick] = [row for row in rows if row["pick"]]
    assert pick["corrected_estimate"] > pick["estimate"]


def test_a_row_of_totals_is_not_scored(train, test, tmp_path):
    table, path = test[["city", *X, "y"]].round(3), tmp_path / "test.csv"
    path.write_text(table.to_csv(index=False) + "Total,{:.3f},{:.3f},{:.3f}\n".format(*table[[*X, "y"]].sum()))
    assert rs.validate(train, y="y", x=X, test=path).to_dict()["data"]["scored"] == 80


def test_a_negative_count_is_located(train, test):
    test.loc[4, "w"] = -1
    with pytest.raises(DataError, match=r"row 5 .* negative"):
        rs.validate(train, y="w", x=X, model="poisson", test=test)


def test_an_unknown_class_is_located(train, test):
    test.loc[4, "label"] = "dead"
    with pytest.raises(DataError, match=r"row 5 .* 'dead'"):
        rs.validate(train, y="label", x=X, test=test)


@pytest.mark.parametrize(
    "options", [{"dask": "local"}, {"time": "site"}, {"repeats": 2}, {"holdout": 0.2}, {"bootstrap": 50}]
)
def test_conflicts_are_refused(train, test, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        rs.validate(train, y="y", x=X, test=test, **options)


@pytest.mark.parametrize("response", ["y", "label"])
@pytest.mark.parametrize("has_time_column", [True, False])
@pytest.mark.parametrize("times", [np.arange(200), pd.date_range("2020-01-01", periods=200)], ids=["numbers", "dates"])
def test_forecast_score_omits_the_training_period(train, test, response, has_time_column, times):
    table = pd.concat([train, test]).assign(time=times)
    new = table if has_time_column else table.drop(columns="time")
    overlapping, future = (
        rs.predict(table[:120], y=response, x=X, time="time", new=rows).to_dict()["test"] for rows in (new, new[120:])
    )
    assert (overlapping["scored"], overlapping["scores"]) == (80, future["scores"])
    assert "omits 120 of 200 rows" in overlapping["notes"][0]


def test_single_class_test_set_has_no_kfold_advice(train, test):
    with pytest.raises(DataError, match="the test set lacks a class") as error:
        rs.validate(train, y="label", x=X, test=test[test.label == "well"], metric="auc")
    assert "kfold" not in str(error.value)


def test_absent_class_is_reported(train, test):
    for rows, is_expected in ((test, False), (test[test.city != "q"], True)):
        warnings = rs.validate(train, y="city", x=X, model="lda", test=rows, metric="f1").warnings
        assert any("lack 'q'" in warning for warning in warnings) == is_expected


def test_out_of_range_responses_are_reported(train, test):
    coded = test.assign(y=test.y.mask(test.index < 20, -999))
    for rows, is_expected in ((test, False), (coded, True), (test.assign(y=test.y * 1000), True)):
        warnings = rs.validate(train, y="y", x=X, test=rows).warnings
        notes = rs.predict(train, y="y", x=X, new=rows).to_dict()["test"]["notes"]
        assert ["response is out of range" in " ".join(texts) for texts in (warnings, notes)] == [is_expected] * 2
