"""`validate --bootstrap`, against plain refits and the definitions of its two estimators."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeRegressor

import resample_cli as rs
from resample_cli.errors import UsageError
from tests.e2e.test_external_validation import X, draw_table, get_rows

AUTO = Path(__file__).parents[2] / "sample_data" / "auto.csv"


class RecordingRegression(LinearRegression):
    """Records the first predictor of each training set, which identifies its rows."""

    training_sets = None

    def fit(self, x, y):
        RecordingRegression.training_sets.append(np.asarray(x)[:, 0])
        return super().fit(x, y)


def record_resamples(table, **options):
    """Return the result's rows, and the (20, rows) number of draws of each row."""
    RecordingRegression.training_sets = []
    rows = get_rows(rs.validate(table, y="y", x=X, model=RecordingRegression(), bootstrap=20, **options))
    return rows, np.array(
        [(table.a.to_numpy()[:, None] == a).sum(axis=1) for a in RecordingRegression.training_sets[-20:]]
    )


def test_auto_has_the_value_of_rms():
    corrected, plus_632 = get_rows(rs.validate(AUTO, y="mpg", x="horsepower,weight,year", bootstrap=4000))
    assert (corrected["method"], plus_632["method"]) == ("optimism", "632+")
    assert corrected["estimate"] == pytest.approx(11.91, abs=0.05)


def test_estimates_follow_their_definitions():
    table = draw_table(1, 40)
    (corrected, plus_632), counts = record_resamples(table)
    x, y = table[X].to_numpy(), table.y.to_numpy()
    fitted = LinearRegression().fit(x, y).predict(x)
    apparent, no_information = np.mean((y - fitted) ** 2), np.mean(np.subtract.outer(y, fitted) ** 2)
    losses = np.array([(y - LinearRegression().fit(x, y, row).predict(x)) ** 2 for row in counts])
    assert corrected["estimate"] == pytest.approx(apparent + np.mean(losses * (1 - counts)))
    out_of_bag = losses[counts == 0].mean()
    weight = 0.632 / (1 - 0.368 * (out_of_bag - apparent) / (no_information - apparent))
    assert plus_632["estimate"] == pytest.approx((1 - weight) * apparent + weight * out_of_bag)


def test_groups_are_resampled_whole_and_strata_keep_their_size():
    table = draw_table(1, 40).sample(frac=1, random_state=0)
    counts = record_resamples(table, group="site")[1][:, np.argsort(table.site.to_numpy())].reshape(20, 10, 4)
    assert (np.ptp(counts, axis=2) == 0).all() and counts.max() > 1
    is_sick = (table.label == "sick").to_numpy()
    assert (record_resamples(table, stratify="label")[1] @ is_sick == is_sick.sum()).all()


@pytest.mark.parametrize("weights", [{}, {"weights": "w", "weight_type": "sampling"}])
@pytest.mark.parametrize(
    ("y", "estimator", "metric"),
    [
        ("y", LinearRegression(), "mse,r2,mae"),
        ("label", LogisticRegression(C=1e12, tol=1e-12), "auc,logloss,error,f1,calibration-slope"),
    ],
)
def test_fast_paths_match_refits(y, estimator, metric, weights):
    options = {"y": y, "x": X, "metric": metric, "bootstrap": 10, **weights}
    fast, refitted = (get_rows(rs.validate(draw_table(1), model=model, **options)) for model in (None, estimator))
    assert [row["estimate"] for row in fast] == pytest.approx([row["estimate"] for row in refitted], rel=1e-5)


@pytest.mark.parametrize("model", ["knn", DecisionTreeRegressor()])
def test_the_correction_is_withheld_for_interpolation(model):
    result = rs.validate(draw_table(1), y="y", x=X, model=model, bootstrap=10)
    corrected, plus_632 = get_rows(result)
    assert corrected["estimate"] is None and "interpolate" in corrected["note"]
    assert plus_632["estimate"] > plus_632["train"]
    assert "by optimism is withheld" in str(result)


def test_nothing_is_estimated_with_nearly_as_many_columns_as_rows():
    columns = dict(zip("yabcdefghijklmno", np.random.default_rng(0).normal(size=(16, 20)), strict=True))
    rows = get_rows(rs.validate(columns, y="y", x=".", bootstrap=20))
    assert [row["estimate"] for row in rows] == [None, None]


def test_selection_is_repeated():
    columns = dict(zip("yabcdefghijklmno", np.random.default_rng(3).normal(size=(16, 150)), strict=True))
    formulas = [f"y ~ {name}" for name in list(columns)[1:]]
    selected = get_rows(rs.validate(columns, formula=formulas, bootstrap=20))[0]
    fixed = get_rows(rs.validate(columns, formula=selected["formula"], bootstrap=20))[0]
    assert selected["train"] == pytest.approx(fixed["train"])
    assert selected["estimate"] > fixed["estimate"]


def test_every_output_format(tmp_path):
    for name in ("a.csv", "a.md", "a.json"):
        rs.validate(draw_table(1), y="label", x=X, bootstrap=10, output=tmp_path / name)
        assert "632+" in (tmp_path / name).read_text()
    rs.validate(draw_table(1), y="y", x=X, model="knn", bootstrap=10, plot=tmp_path / "a.svg")
    assert "optimism (withheld)" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize("options", [{"dask": "local"}, {"time": "site"}, {"predictions": True}, {"rng": "r"}])
def test_conflicts_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        rs.validate(draw_table(1), y="y", x=X, bootstrap=20, **options)


def test_group_effects_are_not_called_interpolation():
    table = draw_table(1).assign(site=np.arange(120) // 40)
    table = table.assign(y=table.y + 20 * (table.site == 1))
    optimism, _ = get_rows(rs.validate(table, y="y", x=X, group="site", bootstrap=20))
    assert optimism["estimate"] is None and "generalizes poorly to other groups" in optimism["note"]


def test_training_auc_matches_sklearn():
    table = draw_table(1)
    result = rs.validate(table, y="label", x="a", metric="auc", bootstrap=20).to_dict()
    expected = roc_auc_score(table.label == "sick", table.a)
    assert [result[key][0]["train"] for key in ("results", "candidates")] == pytest.approx([expected] * 2)
