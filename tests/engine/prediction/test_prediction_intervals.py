"""Prediction intervals against a plain computation, and against populations whose quantiles are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import resample_cli as rs
from resample_cli.columns import Column
from resample_cli.engine.prediction.error_forecast import forecast_errors
from resample_cli.engine.prediction.residual_scale import fit_scale, is_skewed


def refit_splits(x, y, new, fold_count, weights=None):
    """Return the held-out rows, their residuals, and their splits' predictions as (held-out rows, new rows)."""
    rows, residuals, predictions = [], [], []
    for train, test in KFold(fold_count, shuffle=True, random_state=0).split(x):
        fit = LinearRegression().fit(x[train], y[train], None if weights is None else weights[train])
        rows.extend(test)
        residuals.extend(y[test] - fit.predict(x[test]))
        predictions.extend([fit.predict(new)] * len(test))
    return np.array(rows), np.array(residuals), np.array(predictions)


def predict_new_rows(data, row_count, **options):
    frame = pd.DataFrame(data)
    new = frame[row_count:].reset_index(drop=True)
    result = new.join(rs.predict(frame[:row_count], y="y", new=new, **options).to_frame())
    return result.assign(covered=result.y.between(result.low, result.high), width=result.high - result.low)


@given(st.integers(0, 10**6), st.sampled_from([5, 18]), st.sampled_from([0.5, 0.9]), st.booleans())
def test_a_small_symmetric_sample_gets_the_published_cv_plus_interval(seed, fold_count, level, is_weighted):
    rng = np.random.default_rng(seed)
    x, y, new = rng.lognormal(size=(18, 1)), rng.uniform(-1, 1, 18), rng.lognormal(0, 2, (7, 1))
    weights = rng.lognormal(size=18) if is_weighted else None
    _, residuals, predictions = refit_splits(x, y, new, fold_count, weights)
    data = {"x": x[:, 0], "y": y} | ({"w": weights} if is_weighted else {})
    options = {"y": "y", "x": "x", "folds": fold_count, "level": level, "weights": "w" if is_weighted else None}
    rows = rs.predict(data, new={"x": new[:, 0]}, **options).to_frame()
    errors = np.abs(residuals)[:, None]
    assert list(rows.predicted) == approx(LinearRegression().fit(x, y, weights).predict(new))
    assert list(rows.low) == approx(np.sort(predictions - errors, axis=0)[int((1 - level) * 19) - 1])
    assert list(rows.high) == approx(np.sort(predictions + errors, axis=0)[int(np.ceil(level * 19)) - 1])


@pytest.mark.simulation
@pytest.mark.parametrize("fold_count", [5, 1200])
@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_scaled_asymmetric_ends_equal_a_plain_computation(rng, fold_count, names):
    x, new = rng.normal(size=(1200, len(names))), rng.standard_cauchy((2500, len(names)))
    y = x[:, 0] + np.exp(x[:, 0] / 2) * (rng.exponential(size=1200) - 1)
    data = pd.DataFrame(x, columns=names).assign(y=y)
    result = rs.predict(
        data, y="y", x=names, folds=fold_count, level=0.9, new=pd.DataFrame(new, columns=names)
    ).to_frame()

    rows, residuals, predictions = refit_splits(x, y, new, fold_count)
    model, scores = fit_scale(residuals, [Column("", values) for values in (y[rows] - residuals, *x[rows].T)], None)
    scales = model.predict([Column("", values) for values in (result.predicted.to_numpy(), *new.T)])
    bounds = np.sort(predictions + np.outer(scores, scales), axis=0)
    assert model.terms and is_skewed(scores, None)
    assert list(result.low) == approx(bounds[59]) and list(result.high) == approx(bounds[-60])


def test_the_jackknife_plus_with_fixed_effects_equals_refits(rng):
    x, codes, y = rng.normal(size=300), np.arange(300) % 50, rng.normal(size=300)
    data = {"x": x, "g": [f"g{code}" for code in codes], "y": y}
    [row] = rs.predict(data, y="y", x="x,g", folds=300, at={"x": 1, "g": "g7"}).to_dict()["results"]
    matrix, new = np.column_stack([x, np.eye(50)[codes, 1:]]), np.append(1, np.eye(50)[7, 1:])[None]
    _, residuals, predictions = refit_splits(matrix, y, new, 300)
    assert row["low"] == approx(np.sort(predictions[:, 0] - np.abs(residuals))[14])
    assert row["high"] == approx(np.sort(predictions[:, 0] + np.abs(residuals))[-15])


@pytest.mark.parametrize("options", [{}, {"model": "knn", "neighbors": 15}, {"model": "lasso"}, {"group": "g"}])
def test_multiplicative_noise_is_covered_in_every_fifth(rng, options):
    area, quality = rng.lognormal(4.7, 0.45, 7000), rng.normal(size=7000)
    y = 2.5 * area * np.exp(0.1 * quality + 0.25 * rng.normal(size=7000))
    result = predict_new_rows({"a": area, "q": quality, "y": y, "g": np.arange(7000) // 4}, 2000, x="a,q", **options)
    assert result.groupby(pd.qcut(result.predicted, 5), observed=True).covered.mean().min() > 0.91
    assert result.low.min() >= 0 and (result.high - result.predicted).mean() > (result.predicted - result.low).mean()


@pytest.mark.parametrize(
    "compute_sd",
    [lambda data: np.exp(-data.x / 2), lambda data: 0.3 + data.z.abs(), lambda data: np.where(data.g == "b", 3, 1)],
)
def test_the_width_follows_the_true_spread(rng, compute_sd):
    data = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["x", "z"]).assign(g=rng.choice(["a", "b", "c"], 4000))
    result = predict_new_rows(data.assign(y=rng.normal(data.x, compute_sd(data))), 3000, x="x,z,g")
    assert list((result.width / compute_sd(result) / 3.92).quantile([0.1, 0.9])) == approx([1, 1], abs=0.15)


def test_skewed_noise_gets_its_own_quantiles(rng):
    x = rng.normal(size=4100)
    result = predict_new_rows({"x": x, "y": x - rng.exponential(size=4100)}, 4000, x="x")
    assert ((result.low - result.x).mean(), (result.high - result.x).mean()) == approx((-3.69, -0.025), abs=0.25)


def test_normal_residuals_seldom_get_a_scale_or_signed_tails(rng):
    samples = rng.normal(size=(200, 5, 100))
    fits = [fit_scale(residuals, [Column("", row) for row in others], None) for residuals, *others in samples]
    assert np.mean([bool(model.terms) for model, _ in fits]) < 0.1
    assert np.mean([is_skewed(scores, None) for _, scores in fits]) < 0.04


def test_leave_one_out_predictions_do_not_leak_residuals_into_the_scale(rng):
    data = {"g": rng.choice(["a", "b"], 4300), "y": rng.normal(size=4300)}
    assert predict_new_rows(data, 300, x="g", folds=300).covered.mean() == approx(0.95, abs=0.025)


def test_zeros_stay_inside_the_interval_of_a_zero_inflated_response(rng):
    x = rng.uniform(1, 3, 3000)
    result = predict_new_rows({"x": x, "y": x**2 * rng.exponential(size=3000) * (rng.random(3000) < 0.7)}, 1000, x="x")
    assert result.covered[result.y == 0].all() and result.covered.mean() == approx(0.95, abs=0.02)


def test_an_extrapolated_negative_prediction_keeps_its_interval(rng):
    x = rng.uniform(10, 20, 100)
    [row] = rs.predict({"x": x, "y": rng.normal(x, 0.1)}, y="y", x="x", at={"x": -5}).to_dict()["results"]
    assert row["low"] < -5 < row["high"] < 0


@pytest.mark.simulation
def test_intervals_cover_a_random_walk_at_every_horizon(rng):
    results = []
    for x, steps in rng.normal(size=(100, 2, 160)):
        result = predict_new_rows({"t": np.arange(160), "x": x, "y": 2 * x + steps.cumsum()}, 120, x="x", time="t")
        results.append(result.loc[[0, 9, 39], ["covered", "width"]].to_numpy(float))
    coverage, widths = np.mean(results, axis=0).T
    assert coverage.min() > 0.87  # 0.94 less three Monte Carlo errors
    assert widths[0] < widths[1] < widths[2] == approx(3.92 * 40**0.5, rel=0.15)


def test_intervals_do_not_widen_for_white_noise(rng):
    x = rng.normal(size=540)
    result = predict_new_rows({"t": np.arange(540), "x": x, "y": rng.normal(2 * x)}, 500, x="x", time="t")
    assert list(result.width) == approx([3.92] * 40, rel=0.12)


def test_error_forecasts_approach_those_of_the_true_autoregression(rng):
    series = rng.normal(size=1000)
    for index in range(1, 1000):
        series[index] += 0.8 * series[index - 1]
    horizons = np.array([1.0, 3, 30])
    forecast = forecast_errors(series, np.arange(1000), horizons)
    assert forecast.innovations.std() == approx(1, abs=0.05)
    assert forecast.means == approx(0.8**horizons * series[-1], abs=0.3)
    assert forecast.growth == approx(np.sqrt((1 - 0.64**horizons) / 0.36), rel=0.1)


def test_too_few_times_give_no_interval(rng):
    data = {"t": np.arange(200) // 50, "x": rng.normal(size=200), "y": rng.normal(size=200)}
    [row] = rs.predict(data, y="y", x="x", time="t", folds=3, at={"x": 0}).to_dict()["results"]
    assert row["low"] is None and "distinct held-out times" in row["note"]


def test_an_interval_below_every_response_is_withheld_within_the_training_range(rng):
    x = np.append(rng.uniform(0, 1, 1999), -0.5)
    data = {"x": x, "y": np.maximum(x, 0) + rng.uniform(0, 0.01, 2000)}
    [row] = rs.predict(data, y="y", x="x", at={"x": -0.3}).to_dict()["results"]
    assert row["predicted"] < 0 and (row["low"], row["high"]) == (None, None) and "poisson" in row["note"]
