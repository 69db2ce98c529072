"""Fits whose residuals are only rounding error, and nearly collinear columns."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs


@pytest.mark.parametrize("x", ["x,noise", "noise,x"])
@pytest.mark.parametrize(("slope", "intercept"), [(3, 0), (0.1, 3), (1.8, 32), (1e-9, 0)])
def test_rounding_error_is_not_a_significant_coefficient(rng, x, slope, intercept):
    data = {"x": np.arange(40.0), "noise": rng.normal(size=40), "y": slope * np.arange(40) + intercept}
    rows = rs.bootstrap(data, y="y", x=x, replicates=200).to_frame().set_index("term")
    assert rows.p_value["noise"] > 0.05 and rows.p_value["x"] < 0.001
    assert list(rows.estimate[["intercept", "x"]]) == approx([intercept, slope], rel=1e-12, abs=0)


def test_rounding_error_is_not_a_significant_difference(rng):
    for _ in range(10):
        celsius = rng.normal(20, 5, 60).round(1)
        data = {"c": celsius, "f": (celsius * 1.8 + 32).round(2), "site": ["a", "b"] * 30}
        rows = rs.bootstrap(data, y="f", x="c", diff="site", replicates=50).to_dict()["results"]
        assert all(row["p_value"] > 0.001 for row in rows)


def test_small_true_coefficient_is_kept():
    x = np.arange(40.0)
    rows = rs.bootstrap({"x": x, "y": x + x * x / 2**40}, y="y", x="x", degree=2, replicates=20).to_frame()
    assert list(rows.estimate) == approx([0, 1, 2**-40], rel=1e-8, abs=0)


@pytest.mark.parametrize("method", [rs.kfold, rs.loocv])
@pytest.mark.parametrize("outlier", [1e8, 1e12])
def test_high_powers_dont_magnify_rounding_at_an_outlier(method, outlier):
    x = np.append(np.arange(39.0), outlier)
    assert list(method({"x": x, "y": 2 * x}, y="y", x="x", degree="1..5").to_frame().estimate) == [0] * 5


@pytest.mark.parametrize("model", ["logistic", "lda", "qda"])
def test_classifiers_with_a_rounded_copy_of_a_column(cli, model):
    frame = pd.read_csv("default.csv").assign(euros=lambda table: (table.income * 0.92137).round(2))
    alone, both = (
        rs.kfold(frame, y="default", x=x, model=model, metric="logloss").to_frame().estimate[0]
        for x in ("balance,income", "balance,income,euros")
    )
    assert both == approx(alone, rel=0.02)
