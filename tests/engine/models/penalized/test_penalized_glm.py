"""Ridge and the lasso for counts and classes, against their optimality conditions and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import resample_cli as rs
from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import GridRequest, TrainingData
from resample_cli.engine.models.builtin import get_model_spec
from tests.support.clusters import assert_matches_in_memory, make_table, write_csv_partitions
from tests.support.models import SEEDS, WithOffset

KINDS = ["plain", "wide", "duplicates", "levels", "nested levels"]


def make_training_data(seed, kind, class_count):
    """Return the data, of counts if `class_count` is 0, and its explicit columns. Rare levels separate the response."""
    rng = np.random.default_rng(seed)
    column_count, row_count = (40, 24) if kind == "wide" else (4, 400)
    x = rng.normal(size=(column_count, row_count)) + rng.normal(size=row_count)
    if kind == "duplicates":
        x = np.vstack([x, 2 - 3 * x[0], np.full(row_count, 0.1)])
    eta = rng.normal(0, 0.4, (max(class_count, 1), 3)) @ x[:3]
    predictors = [Column(f"x{index}", values) for index, values in enumerate(x)]
    if kind.endswith("levels"):
        codes = (rng.random(row_count) ** 3 * (60 if class_count > 2 else 170)).astype(int)
        for name, values in {"g": codes, "h": codes % 5 if "nested" in kind else rng.integers(0, 5, row_count)}.items():
            column = Column(name, values, tuple(map(str, range(values.max() + 1)))).drop_unused_levels()
            predictors.append(column)
            x = np.vstack([x, np.eye(len(column.levels))[1:, column.values]])
    if class_count:
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=0)
        y[:class_count] = np.arange(class_count)
    else:
        y = rng.poisson(np.exp(eta[0])) * 1.0
    weights = rng.uniform(0.2, 1.8, row_count) if seed % 3 == 0 else None
    return TrainingData(Column("y", y, tuple("ABCD"[:class_count])), predictors, weights=weights), x


@pytest.mark.simulation
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("class_count", [0, 2, 3, 4])
@pytest.mark.parametrize("name", ["lasso", "ridge"])
@settings(max_examples=4)
@given(SEEDS, st.sampled_from([{}, {"penalty": [1e-5, 0.3, 0.01]}]))
def test_every_fit_meets_the_optimality_conditions(name, class_count, kind, seed, tuning):
    data, x = make_training_data(seed, kind, class_count)
    design, y = DesignMatrixSpec() if class_count else WithOffset(), data.y.values
    [grid] = get_model_spec(name).build_grids(GridRequest(data, [design], tuning, is_count=not class_count))
    fit = grid.fit(data, data.all_rows)
    assert not fit.failure_reasons
    weights = np.full(len(y), 1 / len(y)) if data.weights is None else data.weights / data.weights.sum()
    centered = x - x[:, :1]
    centered -= (centered @ weights)[:, None]
    scales = np.sqrt(centered**2 @ weights)
    for index, candidate in enumerate(grid.candidates):
        coefficients = np.reshape([value for _, value in fit.compute_coefficients(index)], (-1, 1 + len(x)))
        eta = coefficients[:, :1] + coefficients[:, 1:] @ x
        if class_count == 2:
            residuals = y - softmax(np.vstack([0 * eta, eta]), axis=0)[1:]
        else:
            residuals = (
                np.eye(class_count)[:, y] - softmax(eta, axis=0) if class_count else y - np.exp(eta + np.sin(x[0]))
            )
        gradients = (residuals * weights) @ centered.T / np.where(scales, scales, 1)
        slopes, penalty = coefficients[:, 1:] * scales, candidate.parameters[-1][1]
        if name == "ridge":
            violations = np.abs(gradients - penalty * slopes)
        else:
            violations = np.where(slopes, np.abs(gradients - penalty * np.sign(slopes)), np.abs(gradients) - penalty)
            assert tuning or index or not slopes.any()
            assert np.abs(slopes[slopes != 0]).min(initial=1) > 1e-13
        assert max(violations.max(), np.abs(residuals @ weights).max()) < (1e-9 if class_count else 1e-8 * y.mean())
        assert fit.nonzero_counts[index] == slopes.any(axis=0).sum()


@pytest.fixture
def frame(rng):
    x, exposure = rng.normal(size=(3, 200)), rng.lognormal(size=200)
    classes = np.array(list("pqr"))[(np.outer([0, 1, -1], x[0]) + rng.gumbel(size=(3, 200))).argmax(axis=0)]
    count = rng.poisson(exposure * np.exp(x[0] / 2))
    return pd.DataFrame({"a": x[0], "b": x[1], "c": x[2], "exposure": exposure, "count": count, "label": classes})


@pytest.mark.parametrize(
    ("model", "y", "metric", "oracle"),
    [
        ("ridge", "count", "deviance", PoissonRegressor(alpha=0.02, solver="newton-cholesky", tol=1e-12)),
        ("ridge", "label", "logloss", LogisticRegression(C=1 / (0.02 * 180), solver="newton-cg", tol=1e-12)),
        (
            "lasso",
            "label",
            "logloss",
            LogisticRegression(C=1 / (0.02 * 180), l1_ratio=1, solver="saga", tol=1e-10, max_iter=9999),
        ),
    ],
)
def test_kfold_matches_scikit_learn(frame, model, y, metric, oracle):
    result = rs.kfold(frame, y=y, x="a,b,c", model=model, penalty=0.02, metric=metric, iid=True)
    scoring = "neg_log_loss" if metric == "logloss" else "neg_mean_poisson_deviance"
    folds, pipeline = KFold(10, shuffle=True, random_state=0), make_pipeline(StandardScaler(), oracle)
    scores = cross_val_score(pipeline, frame[["a", "b", "c"]], frame[y], cv=folds, scoring=scoring)
    assert result.to_frame().set_index("model").estimate[model] == approx(-scores.mean(), rel=1e-7)


@pytest.mark.parametrize("model", ["ridge", "lasso"])
@pytest.mark.parametrize("command", [rs.kfold, rs.loocv])
def test_counts_with_an_offset_tend_to_poisson_regression(frame, model, command):
    formula = "count ~ a + b + offset(log(exposure))"
    result = command(frame, formula=formula, model=f"poisson,{model}", penalty=1e-10, iid=True)
    estimates = result.to_frame().set_index("model").estimate
    assert estimates[model] == approx(estimates["poisson"], rel=1e-8)


@pytest.mark.parametrize(("terms", "metric"), [("a + offset(b)", "mse"), ("a + b - 1", "deviance")])
def test_offsets_need_counts_and_every_fit_an_intercept(frame, terms, metric):
    with pytest.raises(rs.UsageError, match="lasso can't"):
        rs.kfold(frame, formula=f"count ~ {terms}", model="lasso", metric=metric)


def test_a_count_model_without_offsets_refuses_one(frame):
    pytest.importorskip("lightgbm")
    with pytest.raises(rs.UsageError, match="forest can't take an offset"):
        rs.kfold(frame, formula="count ~ a + offset(log(exposure))", model="lasso,forest", metric="deviance")


def test_predict_needs_only_the_columns_that_some_class_uses(cli, frame):
    frame.to_csv("d.csv", index=False)
    report = cli.json("predict d.csv --y label --x a,b,c --model lasso --penalty 0.15 --at a=1")
    coefficients = {row["term"]: row["estimate"] for row in report["model"]["coefficients"]}
    assert (report["settings"]["required_columns"], report["model"]["nonzero"]) == (["a"], 1)
    expected = softmax([coefficients[f"intercept ({level})"] + coefficients[f"a ({level})"] for level in "pqr"])
    assert [report["results"][0][f"p[{level}]"] for level in "pqr"] == approx(expected)


def test_a_class_of_one_row_leaves_only_the_log_loss_undefined(cli, frame):
    frame.assign(label=frame.label.where(frame.index != 7, "s")).to_csv("d.csv", index=False)
    command = "kfold d.csv --y label --x a,b --model ridge --penalty 0.1 --iid"
    assert 0 < cli.values(f"{command} --metric brier")[0] < 1
    with pytest.raises(rs.DataError, match="no training row has the class 's'"):
        rs.kfold("d.csv", y="label", x="a,b", model="ridge", penalty=0.1, metric="logloss", iid=True)


@pytest.mark.cluster
@pytest.mark.parametrize("model", ["ridge", "lasso"])
@pytest.mark.parametrize(
    ("formula", "metric"), [("events ~ x + offset(shift)", "deviance"), ("three ~ x + shift", "logloss")]
)
def test_dask_matches_memory(client, tmp_path, rng, model, formula, metric):
    frame = make_table()
    frame["shift"] = rng.normal(0, 0.3, len(frame))
    frame["events"] = rng.poisson(np.exp(frame["shift"] + (frame.x > frame.x.median())))
    frame["three"] = np.array(list("pqr"))[frame.events.clip(upper=2)]
    options = {"formula": formula, "metric": metric, "model": model, "penalty": [0.1, 0.001], "fold_column": "fold"}
    assert_matches_in_memory(client, "kfold", write_csv_partitions(tmp_path, frame), **options)
