"""Differences of means where an arm is too small for its population's tail, and single outliers."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import resample_cli as rs


def compare_arms(baseline, arm, columns=None, **options):
    data = {"x": np.append(baseline, arm), "arm": ["a"] * len(baseline) + ["b"] * len(arm), **(columns or {})}
    return rs.bootstrap(data, **{"x": "x", "diff": "arm", "replicates": 50, **options}).to_dict()["results"][0]


def get_bounds(row):
    return np.array([row["ci_low"], row["ci_high"]])


def draw_revenue(rng, row_count, sigma=1.5):
    return rng.lognormal(-(sigma**2) / 2, sigma, row_count) * (rng.random(row_count) < 0.05)


def test_the_upper_bound_uses_the_pooled_coefficient_of_variation(rng):
    amounts = [rng.lognormal(0, 1.5, 100), rng.uniform(500, 600, 10)]
    baseline, arm = (np.pad(values, (0, 19 * len(values))) for values in amounts)
    cv_squared = [stats.variation(values, ddof=1) ** 2 for values in amounts]
    variance = (stats.sem(arm) / arm.mean()) ** 2 + (np.average(cv_squared, weights=[99, 9]) - cv_squared[1]) / 10
    expected = arm.mean() * np.exp(stats.t.ppf(0.975, 199) * np.sqrt(variance)) - baseline.mean()
    row = compare_arms(baseline, arm)
    assert row["ci_method"] == "log-mover" and row["ci_high"] == approx(expected, rel=1e-4)


@pytest.mark.simulation
def test_sparse_revenue_has_coverage_and_power(rng):
    rows = [compare_arms(draw_revenue(rng, 2000), 5 * draw_revenue(rng, 200), replicates=2) for _ in range(100)]
    lows, highs = np.transpose([get_bounds(row) for row in rows])
    assert np.mean((lows < 0.2) & (highs > 0.2)) > 0.88 and np.mean(lows > 0) > 0.4


def test_the_interval_follows_a_change_of_unit_sign_or_baseline(rng):
    baseline, arm = draw_revenue(rng, 2000), draw_revenue(rng, 400)
    expected = get_bounds(compare_arms(baseline, arm))
    assert get_bounds(compare_arms(100 * baseline + 7, 100 * arm + 7)) == approx(100 * expected)
    assert get_bounds(compare_arms(-baseline, -arm)) == approx(-expected[::-1])
    assert get_bounds(compare_arms(arm, baseline)) == approx(-expected[::-1])


def test_a_ratio_or_clusters_of_copies_give_the_interval_of_the_mean(rng):
    baseline, arm = draw_revenue(rng, 2000), draw_revenue(rng, 400)
    expected = get_bounds(compare_arms(baseline, arm))
    ratio = compare_arms(baseline, arm, {"visits": np.ones(2400)}, x="visits", y="x", stat="ratio")
    copies = compare_arms(baseline.repeat(3), arm.repeat(3), {"user": np.arange(7200) // 3}, group="user")
    assert get_bounds(ratio) == approx(expected) and get_bounds(copies) == approx(expected)


def test_an_arm_without_buyers_gets_the_exact_bound_on_their_proportion(rng):
    baseline = np.pad(rng.uniform(5, 15, 200), (0, 9800))
    row = compare_arms(baseline, np.zeros(100))
    upper_mean = stats.binomtest(0, 100).proportion_ci().high * baseline[:200].mean()
    assert row["ci_high"] == approx(upper_mean - baseline.mean(), abs=0.01)


@pytest.mark.parametrize("outlier", [25_000, 1e12])
@pytest.mark.parametrize("shift", [0, -20])
def test_one_outlier_is_named_and_is_no_finding(rng, outlier, shift):
    baseline, arm = rng.gamma(4, 5, 500) + shift, np.append(rng.gamma(4, 5, 39) + shift, outlier)
    row = compare_arms(baseline, arm)
    assert -outlier / 10 < row["ci_low"] < 0 < row["ci_high"] < outlier and "row 540" in row["note"]
    [one_sample] = rs.bootstrap({"x": arm}, x="x", replicates=200).to_dict()["results"]
    assert one_sample["ci_high"] is None and "row 40" in one_sample["note"]
    assert compare_arms(baseline, arm[:-1])["note"] is None
