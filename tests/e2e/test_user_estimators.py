"""The user's estimators and tables give the scores of scikit-learn's `cross_val_score`."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import HistGradientBoostingRegressor, StackingClassifier, StackingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import resample_cli as rs

FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.fixture
def table(rng):
    city, a, b = rng.choice(["Oslo", "Lima", "Bern"], 90), rng.normal(size=90), rng.integers(0, 9, 90)
    grade = pd.Categorical(rng.choice([3, 1, 2], 90), categories=[3, 2, 1])
    y = 3 * a + b + 2 * (city == "Lima") + rng.normal(size=90)
    return pd.DataFrame({"city": city, "a": a, "grade": grade, "b": b, "y": y})


def compute_fold_scores(data, **options):
    return rs.kfold(data, **{"folds": 3, "iid": True} | options).to_dict()["results"][0]["folds"]


def compute_expected_mse(model, x, y, **options):
    return pytest.approx(-cross_val_score(model, x, y, cv=FOLDS, scoring="neg_mean_squared_error", **options))


def build_pipeline(categorical, numeric):
    steps = [("text", OneHotEncoder(handle_unknown="ignore"), categorical), ("numbers", SimpleImputer(), numeric)]
    return make_pipeline(ColumnTransformer(steps), Ridge())


@pytest.mark.parametrize("missing_count", [0, 1, 20])
@pytest.mark.parametrize(
    "model",
    [
        build_pipeline(["city", "grade"], ["a", "b"]),
        build_pipeline([0, 2], [1, 3]),
        build_pipeline(make_column_selector(dtype_include="category"), make_column_selector(dtype_include="number")),
    ],
)
def test_a_column_transformer_gets_the_table_as_read(table, model, missing_count):
    table.loc[: missing_count - 1, "a"] = table.loc[90 - missing_count :, "city"] = np.nan
    expected = compute_expected_mse(model, table.drop(columns="y"), table.y)
    assert compute_fold_scores(table, y="y", x=".", model=model) == expected
    assert compute_fold_scores(table.drop(columns="y"), y=table.y, model=model) == expected


class FrameRecorder(TransformerMixin, BaseEstimator):
    def __init__(self, record):
        self.record = record

    def fit(self, x, y):
        self.record(x)
        return self

    def transform(self, x):
        return x[["b"]]


def test_names_order_and_dtypes_are_kept(table):
    table["flag"], table["count"] = table.a > 0, table.b.astype("Int32").mask(table.index < 20)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.b * 7, "h")
    table["small"] = table.a.astype(np.float32)
    table["code"], table["date"] = table.b.map("{:03}".format), table.day.dt.strftime("%Y-%m-%d")
    frames = []
    model = make_pipeline(FrameRecorder(lambda x: frames.append(x)), Ridge())
    rs.kfold(table, y="y", x="b,.", model=model, iid=True, folds=2)
    pd.testing.assert_frame_equal(frames[0], table.drop(columns="y"))


def test_a_new_date_is_written_like_the_training_dates(table):
    table["date"], frames = pd.date_range("2024-01-01", periods=90).strftime("%d/%m/%Y"), []

    def select_b(x):
        frames.append(x)
        return x[["b"]]

    model = make_pipeline(FunctionTransformer(select_b), Ridge())
    rs.predict(table, y="y", x="b,date", model=model, iid=True, folds=2, new={"b": [1], "date": ["25/12/2031"]})
    assert {frame.date[0] for frame in frames if len(frame) == 1} == {"25/12/2031"}


def test_indices_are_refused_if_the_wildcard_omits_a_column(table):
    table.insert(0, "id", np.arange(90))
    with pytest.raises(rs.UsageError, match=r"selects columns by index.*'id'"):
        rs.kfold(table, y="y", x=".", model=build_pipeline([1], [2]))
    with pytest.raises(rs.UsageError, match="selects its own columns"):
        rs.kfold(table, formula="y ~ city + a", model=build_pipeline([0], [1]))


def test_boosting_gets_categoricals_and_missing_values(table):
    table["city"], table.loc[:20, "a"] = table.city.astype("category"), np.nan
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3)
    expected = compute_expected_mse(model, table.drop(columns="y"), table.y)
    assert compute_fold_scores(table, y="y", x=".", model=model) == expected
    assert compute_fold_scores(table.astype({"city": str}), y="y", x=".", model=model) == expected


def test_an_imputer_gets_the_missing_values(table):
    table.loc[:20, "a"], model = np.nan, make_pipeline(SimpleImputer(strategy="median"), Ridge())
    expected = compute_expected_mse(model, table[["a", "b"]], table.y)
    assert compute_fold_scores(table, y="y", x="a,b", model=model) == expected


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(FunctionTransformer(lambda x: x[:, :]), Ridge())])
def test_an_estimator_for_arrays_gets_dummy_variables(table, model):
    expected = compute_expected_mse(model, pd.get_dummies(table[["city", "a"]]).to_numpy(float), table.y)
    assert compute_fold_scores(table, y="y", x="city,a", model=model) == expected


def test_a_pipeline_in_a_file_gets_a_dataframe(table, tmp_path):
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "pipelines.py").write_text(f"from {__name__} import build_pipeline\nm = build_pipeline([0], [1, 3])")
    output = tmp_path / "result.json"
    rs.kfold(tmp_path / "table.csv", y="y", x=".", model=f"{tmp_path}/pipelines.py:m", folds=3, output=output)
    expected = compute_expected_mse(build_pipeline([0], [1, 3]), table.drop(columns="y"), table.y)
    assert json.loads(output.read_text())["results"][0]["folds"] == expected


@pytest.mark.parametrize("labels", [[False, True], [0.0, 1.0], ["no", "yes"], [-1, 1]])
def test_class_labels_keep_their_type(table, labels):
    y, model = np.array(labels)[(table.y > 7).astype(int)], LogisticRegression(class_weight={labels[1]: 5})
    expected = 1 - cross_val_score(model, table[["a"]], y, cv=FOLDS)
    assert compute_fold_scores(table[["a"]], y=y, model=model) == pytest.approx(expected)


def test_xgboost_takes_a_boolean_response(table):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=3, n_jobs=1)
    expected = 1 - cross_val_score(model, table[["a"]], table.y > 5, cv=FOLDS)
    assert compute_fold_scores(table[["a"]], y=table.y > 5, model=model) == pytest.approx(expected)


@pytest.mark.parametrize("model", [SVC(), StackingClassifier([("svc", SVC())], cv=2)])
@pytest.mark.parametrize("positive", ["high", "low"])
def test_auc_uses_decision_function_or_probabilities(table, model, positive):
    y = np.where(table.y > 5, "high", "low")
    expected = cross_val_score(model, table[["a"]], y, cv=FOLDS, scoring="roc_auc")
    scores = compute_fold_scores(table[["a"]], y=y, model=model, metric="auc", positive=positive)
    assert scores == pytest.approx(expected)


def test_named_models_include_a_stacking_regressor(table):
    model = StackingRegressor([("ridge", Ridge())], cv=2)
    explicit = StackingRegressor([("ridge", Ridge())], RidgeCV(), cv=2)  # cross_val_predict needs the final step
    result = rs.kfold(table, y="y", x="a,b", model=["linear", {"stack": model}], folds=3, predictions=True)
    assert result.to_frame().model.tolist() == ["linear", "stack"]
    predicted = result.predictions.query("model == 'stack'").sort_values("row").predicted
    assert predicted.tolist() == pytest.approx(cross_val_predict(explicit, table[["a", "b"]], table.y, cv=FOLDS))


@pytest.mark.parametrize(
    ("model", "keyword"),
    [(Ridge(50), "sample_weight"), (make_pipeline(StandardScaler(), Ridge(50)), "ridge__sample_weight")],
)
def test_weights_reach_the_fit_unscaled(table, rng, model, keyword):
    weights, x = rng.uniform(1, 9, 90), table[["a", "b"]]
    result = rs.kfold(x, y=table.y, weights=weights, model=model, folds=3, predictions=True)
    expected = cross_val_predict(model, x, table.y, cv=FOLDS, params={keyword: weights})
    assert result.predictions.sort_values("row").predicted.tolist() == pytest.approx(expected)
    with pytest.raises(rs.UsageError, match="can't take `weights`"):
        rs.kfold(x, y=table.y, weights=weights, model=make_pipeline(StandardScaler(), KNeighborsRegressor()))


def test_a_name_does_not_replace_a_built_in_model(table):
    assert rs.kfold(table, y="y", x="a", model={"ridge": Ridge()}).to_frame().model.tolist() == ["ridge"]
    with pytest.raises(rs.UsageError, match="also names a built-in model"):
        rs.kfold(table, y="y", x="a", model=["ridge", {"ridge": Ridge()}])


def test_arrays_are_a_table(table):
    x, y = table[["a", "b"]].to_numpy(), table.y.to_numpy()
    for response in (y, y.tolist(), y[:, None]):
        assert compute_fold_scores(x, y=response) == compute_expected_mse(LinearRegression(), x, y)
    assert rs.predict(x, y=y, new=x[:2]).to_frame().predicted.tolist() == pytest.approx(
        LinearRegression().fit(x, y).predict(x[:2])
    )


def test_a_misaligned_response_is_refused(table):
    with pytest.raises(rs.UsageError, match="another order"):
        rs.kfold(table[["a"]], y=table.y.sort_values())
    with pytest.raises(rs.UsageError, match="has 5 values"):
        rs.kfold(table[["a"]], y=table.y[:5])


@pytest.mark.parametrize(("module", "constructor"), [("polars", "from_pandas"), ("pyarrow", "table")])
def test_polars_and_arrow_tables_equal_pandas(table, module, constructor):
    table = table.drop(columns="grade")
    converted = getattr(pytest.importorskip(module), constructor)(table)
    for model in ("linear", build_pipeline(["city"], ["a", "b"])):
        results = [rs.predict(data, y="y", x=".", model=model, new=data, folds=3) for data in (table, converted)]
        pd.testing.assert_frame_equal(*(result.to_frame() for result in results))


def test_y_and_x_come_first():
    assert list(inspect.signature(rs.kfold).parameters)[:3] == ["data", "y", "x"]
