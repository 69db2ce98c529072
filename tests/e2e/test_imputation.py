"""`--missing`, and the predictions for new rows with a missing value or an unseen level."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import resample_cli as rs

X = ["a", "b", "c"]


def make_table(row_count=200, missing_proportion=0.2, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(1, 0.4, (row_count, 3)), columns=X)
    frame["y"] = frame.to_numpy() @ [2, -1, 0.5] + rng.normal(size=row_count)
    frame[["a", "b"]] = frame[["a", "b"]].mask(rng.random((row_count, 2)) < missing_proportion)
    return frame.assign(fold=np.arange(row_count) % 5)


def make_oracle(*steps):
    return make_pipeline(SimpleImputer(add_indicator=True), *(steps or [LinearRegression()]))


def compute_oracle_mse(frame, features, *steps):
    predicted = cross_val_predict(make_oracle(*steps), features, frame.y, cv=PredefinedSplit(frame.fold))
    return np.mean((frame.y - predicted) ** 2)


def compute_score(frame, **options):
    return rs.kfold(frame, fold_column="fold", **options).to_dict()["results"][0]["estimate"]


@pytest.mark.parametrize("pattern", ["random", "one fold", "one row", "identical"])
def test_least_squares_equals_the_scikit_learn_pipeline(pattern):
    frame = make_table(missing_proportion=0.2 if pattern == "random" else 0)
    if pattern != "random":
        rows = {"one fold": [0, 5, 10], "one row": [3], "identical": list(range(30))}[pattern]
        frame.loc[rows, ["a", "b"]] = np.nan
    expected = compute_oracle_mse(frame, frame[X])
    assert compute_score(frame, y="y", x=X, missing="impute") == pytest.approx(expected, rel=1e-10)
    predicted = cross_val_predict(make_oracle(), frame[X][:40], frame.y[:40], cv=LeaveOneOut())
    [row] = rs.loocv(frame[:40], y="y", x=X, missing="impute").to_dict()["results"]
    assert row["estimate"] == pytest.approx(np.mean((frame.y[:40] - predicted) ** 2), rel=1e-10)


def test_powers_and_functions_are_imputed_after_they_are_computed():
    frame = make_table()
    squares = np.column_stack([frame[X], frame[X] ** 2])
    assert compute_score(frame, y="y", x=X, degree=2) == pytest.approx(compute_oracle_mse(frame, squares), rel=1e-10)
    expected = compute_oracle_mse(frame, np.column_stack([np.log(frame.a), frame.b / frame.c]))
    assert compute_score(frame, formula="y ~ log(a) + I(b / c)") == pytest.approx(expected, rel=1e-10)


def test_an_interaction_uses_the_mean_of_each_training_set():
    frame = make_table()
    add_product = FunctionTransformer(lambda x: np.column_stack([x, x[:, 0] * x[:, 1]]))
    expected = compute_oracle_mse(frame, frame[["a", "c"]], add_product, LinearRegression())
    assert compute_score(frame, formula="y ~ a * c") == pytest.approx(expected, rel=1e-10)


def test_knn_uses_the_mean_of_each_training_set():
    frame = make_table()
    expected = compute_oracle_mse(frame, frame[X], StandardScaler(), KNeighborsRegressor(5))
    assert compute_score(frame, y="y", x=X, model="knn", neighbors=5) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("model", ["ridge", "lasso"])
def test_a_held_out_value_does_not_change_the_imputation_in_its_fold(model):
    frame = make_table()
    changed = frame.copy()
    row = frame.index[(frame.fold == 0) & frame.a.notna()][0]
    changed.loc[row, "a"] = 50
    options = {"y": "y", "x": X, "model": model, "penalty": 0.3, "fold_column": "fold", "predictions": True}
    first, second = (pd.DataFrame(rs.kfold(table, **options).predictions) for table in (frame, changed))
    is_compared = first.row.isin(frame.index[frame.fold == 0].drop(row) + 1)
    np.testing.assert_allclose(first.predicted[is_compared], second.predicted[is_compared], rtol=1e-8)


def test_logistic_regression_equals_the_scikit_learn_pipeline():
    frame = make_table()
    frame["y"] = (frame.y > frame.y.median()).astype(int)
    oracle = make_oracle(LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12))
    p = cross_val_predict(oracle, frame[X], frame.y, cv=PredefinedSplit(frame.fold), method="predict_proba")[:, 1]
    brier = compute_score(frame, y="y", x=X, model="logistic", metric="brier")
    assert brier == pytest.approx(np.mean((frame.y - p) ** 2), rel=1e-6)


@pytest.mark.parametrize(("incomplete_count", "used_count"), [(5, 95), (6, 100)])
def test_auto_drops_at_most_5_percent_of_the_rows_with_a_response(incomplete_count, used_count):
    frame = make_table(missing_proportion=0)
    frame.loc[100:, ["y", "b"]] = np.nan
    frame.loc[: incomplete_count - 1, "a"] = np.nan
    result = rs.kfold(frame, y="y", x=X)
    assert result.to_dict()["data"]["used"] == used_count
    assert result.to_dict()["data"].get("imputed") == ({"a": 6} if incomplete_count == 6 else None)
    assert rs.kfold(frame, y="y", x=X, missing="drop").to_dict()["data"]["used"] == 100 - incomplete_count


def test_a_missing_category_is_a_level_of_its_own():
    frame = make_table(missing_proportion=0)
    frame["code"] = np.resize([1, 2, np.nan], len(frame))
    frame["kind"] = frame.code.map({1: "p", 2: "q"})
    expected = compute_score(frame.fillna({"kind": "z"}), y="y", x="a,kind")
    assert compute_score(frame, y="y", x="a,kind") == pytest.approx(expected)
    assert compute_score(frame, formula="y ~ a + C(code * 2)") == pytest.approx(expected)


def test_empty_columns_are_left_out_or_refused():
    frame = make_table(missing_proportion=0).assign(empty=np.nan, sparse=np.nan)
    frame.loc[:1, "sparse"] = [1.5, 1.5001]
    result = rs.kfold(frame, y="y", x=".", fold_column="fold")
    assert (result.to_dict()["settings"]["x"], result.to_dict()["data"]["used"]) == (X, 200)
    assert any("'sparse' (nearly empty)" in warning for warning in result.warnings)
    with pytest.raises(rs.DataError, match="can't be imputed"):
        rs.kfold(frame, y="y", x="a,empty")


def test_frequency_weights_impute_like_the_expanded_table():
    frame = make_table(60).assign(count=np.resize([1, 2, 5], 60))
    options = {"y": "y", "x": X, "model": "ridge", "penalty": 1, "at": {"a": None, "b": 2, "c": None}}
    weighted = rs.predict(frame, weights="count", weight_type="frequency", **options)
    expanded = rs.predict(frame.loc[frame.index.repeat(frame["count"])], iid=True, **options)
    assert weighted.to_dict()["results"][0]["predicted"] == pytest.approx(expanded.to_dict()["results"][0]["predicted"])


@pytest.mark.parametrize("pattern", ["complete", "random", "identical"])
def test_new_rows_are_imputed_like_the_scikit_learn_pipeline(pattern):
    frame, new = make_table(missing_proportion=0.2 * (pattern == "random")), make_table(40, 0.4, seed=1)
    if pattern == "identical":
        frame.loc[:30, ["a", "b"]] = np.nan
    new.loc[:3, "c"] = np.nan
    rows = rs.predict(frame, y="y", x=X, new=new).to_frame()
    np.testing.assert_allclose(rows.predicted, make_oracle().fit(frame[X], frame.y).predict(new[X]), rtol=1e-9)
    assert rows.note.str.contains("imputed", na=False).tolist() == new[X].isna().any(axis=1).tolist()
    assert ((rows.low < rows.predicted) & (rows.predicted < rows.high)).all()


@pytest.mark.parametrize("model", ["linear", "knn", "lasso"])
def test_an_unseen_level_gets_the_mean_over_the_training_levels(model):
    frame = make_table(missing_proportion=0).assign(kind=np.resize(["p", "q", "q", "r", "q"], 200))
    frame["y"] += frame.kind.map({"p": 0, "q": 10, "r": 40})
    at = {"a": 3, "kind": ["p", "q", "r", "new", None]}
    rows = rs.predict(frame, y="y", x="a,kind", model=model, at=at).to_frame()
    np.testing.assert_allclose(rows.predicted[3:], rows.predicted[:3] @ [0.2, 0.6, 0.2])
    assert rows.note[3] == "no training row has 'kind' = 'new'"
    assert rows.low[3] < rows.predicted[0] < rows.predicted[2] < rows.high[3] + 1


def test_an_unseen_level_gets_the_mean_class_probabilities():
    frame = make_table(missing_proportion=0).assign(kind=np.resize(["p", "q", "q", "q"], 200))
    frame["y"] = np.where(frame.y + 4 * (frame.kind == "p") > 6, "yes", "no")
    rows = rs.predict(frame, y="y", x="a,kind", at={"a": 3, "kind": ["p", "q", "new"]}).to_frame()
    assert rows["p[yes]"][2] == pytest.approx(rows["p[yes]"][:2] @ [0.25, 0.75])
    assert rows.predicted[2] == ("yes" if rows["p[yes]"][2] > 0.5 else "no")


@pytest.mark.parametrize("new_values", [["3750 g", "4100 g"], [True, False]])
def test_numeric_predictor_without_a_readable_new_value_is_refused(cli, new_values):
    make_table().to_csv("d.csv", index=False)
    cli.save("new.csv", c=new_values)
    cli.refuses("predict d.csv --y y --x c --new new.csv", 1, "'c' holds text", "must be numbers")


@pytest.mark.parametrize(
    ("train_levels", "new_levels"), [([True, False], [1, 0]), (["own", "rent"], [1, 2]), ([1, 2], ["own", "rent"])]
)
def test_new_levels_in_another_coding_are_refused(cli, train_levels, new_levels):
    make_table().assign(kind=np.resize(train_levels, 200)).to_csv("d.csv", index=False)
    cli.save("new.csv", kind=new_levels)
    cli.refuses("predict d.csv --y y --x kind --categorical kind --new new.csv", 1, "'kind'", "one coding")


def test_keep_copies_the_text_of_new_columns(cli):
    make_table().to_csv("d.csv", index=False)
    Path("new.csv").write_text("id,a,note\n007,1.50,NA\n12345678901234567890,,x\n1.0,2,\n")
    rows = cli.rows("predict d.csv --y y --x a --new new.csv --keep id,a --keep note")
    assert [list(row.items())[-3:] for row in rows] == [
        [("id", "007"), ("a", "1.50"), ("new_note", "NA")],
        [("id", "12345678901234567890"), ("a", None), ("new_note", "x")],
        [("id", "1.0"), ("a", "2"), ("new_note", None)],
    ]
    new = pd.DataFrame({"id": [2**60 + 1, 7], "a": [1.0, 2.0]})
    assert list(rs.predict("d.csv", y="y", x="a", new=new, keep="id").to_frame().id) == [str(2**60 + 1), "7"]
    with pytest.raises(rs.DataError, match="no column 'key'"):
        rs.predict("d.csv", y="y", x="a", new="new.csv", keep="key")
    with pytest.raises(rs.UsageError, match="copies columns"):
        rs.predict("d.csv", y="y", x="a", at="a=1", keep="a")


def test_the_wildcard_leaves_out_text_with_few_rows_for_each_of_many_levels():
    frame = make_table(1800).assign(name=[f"n{index // 3}" for index in range(1800)])
    result = rs.kfold(frame, y="y", x=".", fold_column="fold")
    assert result.to_dict()["settings"]["x"] == X and "too few rows for each level" in result.warnings[0]
