"""`permute` on rare events, ties, and families of dissimilar tests."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support.permutation import compute_welch_t, enumerate_null, make_two_arms, run_test, run_tests


def make_events(count, row_count):
    return 1.0 * (np.arange(row_count) < count)


@pytest.mark.parametrize("count", [4, 5, 8])
def test_rare_event_matches_fishers_exact_test(count):
    row = run_test(make_two_arms(9.99 * make_events(15, 3000), 9.99 * make_events(count, 300)))
    fisher = stats.fisher_exact([[15, 2985], [count, 300 - count]]).pvalue
    assert (row["test"], row["note"]) == ("pooled z", None)
    assert row["p_value"] == pytest.approx(fisher, abs=4 * (fisher / 10_000) ** 0.5)


@pytest.mark.parametrize(
    "options",
    [{}, {"stratify": "s"}, {"group": "c"}, {"y": "visits", "stat": "ratio"}, {"stat": lambda frame: frame.x.mean()}],
)
def test_higher_revenue_in_the_small_arm_is_detected(rng, options):
    buys, rows = np.r_[make_events(12, 600), make_events(8, 40)], np.arange(640)
    x = buys * rng.lognormal(size=640) + 0.001 * rng.random(640)
    data = make_two_arms(x[:600], x[600:], s=rows % 2, c=rows % 300 + 300 * (rows >= 600))
    data |= {"visits": np.ones(640)}
    if "y" in options:
        data |= {"x": data["visits"] + rows % 2, "visits": x}
    assert run_test(data, replicates=399, **options)["p_value"] < 0.03


@pytest.mark.parametrize(
    ("a", "b"),
    [([15, 0, 6, 0, 9], [0, 13, 63, 14, 0]), ([26, 0, 24, 0, 0], [0, 0, 27, 0, 23])],
    ids=["split", "skewed"],
)
@pytest.mark.parametrize("stratify", [None, "s"])
def test_median_just_past_a_tie_is_not_significant(a, b, stratify):
    data = make_two_arms(np.repeat(range(5), a), np.repeat(range(5), b), s=np.arange(sum(a + b)) % 2)
    row = run_test(data, stat="median", stratify=stratify, replicates=999)
    assert row["estimate"] > 0 and row["p_value"] > 0.3


def test_clear_difference_in_tied_medians_is_detected():
    a, b = np.repeat([2, 3, 4], [20, 60, 20]), np.repeat([3, 4, 5], [20, 60, 20])
    assert run_test(make_two_arms(a, b), stat="median", replicates=999)["p_value"] == 0.001


RATINGS = st.lists(st.integers(1, 4), min_size=8, max_size=40)


@given(RATINGS, RATINGS)
def test_equal_tied_medians_are_not_significant(a, b):
    row = run_test(make_two_arms(a, b), stat="median", replicates=99)
    assert row["estimate"] or row["p_value"] > 0.2


def test_centering_small_strata_introduces_no_ties(rng):
    arm, stratum = np.tile([0, 0, 1], 100), np.repeat(np.arange(100), 3)
    data = {"x": stratum + arm + rng.normal(size=300), "arm": arm, "s": stratum}
    assert run_test(data, stat="median", stratify="s", replicates=199)["p_value"] == 1 / 200


def test_sd_difference_within_strata(rng):
    in_b, stratum = np.repeat([0, 1, 0, 1], [70, 30, 10, 40]), np.repeat([0, 1], [100, 50])
    x = (1 + 5 * stratum) * rng.normal(size=150)
    cells = pd.Series(x).groupby([in_b, stratum]).std()
    row = run_test({"x": x, "arm": in_b, "s": stratum}, stat="sd", stratify="s", replicates=99)
    assert row["within_strata"] == pytest.approx(np.average(cells[1] - cells[0], weights=[21, 8]))


def test_min_p(rng):
    x = rng.lognormal(size=10) + np.repeat([0, 2], 5)
    distributions = np.abs(
        [enumerate_null(statistic, x, 5) for statistic in (compute_welch_t, lambda a, b: np.median(b) - np.median(a))]
    )
    p_values = np.mean(distributions[:, None, :] >= distributions[:, :, None] - 1e-9, axis=2)
    rows = run_tests(make_two_arms(x[:5], x[5:]), stat="mean,median")
    assert [row["p_adjusted"] for row in rows] == [
        np.mean(p_values.min(axis=0) <= null_p_values[0]) for null_p_values in p_values
    ]


def test_equal_p_values_are_adjusted_equally_and_within_bonferroni(rng):
    bought = np.r_[make_events(7, 1000), np.zeros(1000)]
    data = make_two_arms(
        bought[:1000], bought[1000:], revenue=bought * rng.lognormal(0, 2, 2000), z=rng.normal(size=2000)
    )
    first, second, _ = rows = run_tests(data, x="x,revenue,z", replicates=2000)
    assert (first["p_value"], first["p_adjusted"]) == (second["p_value"], second["p_adjusted"])
    assert all(row["p_adjusted"] <= 3 * row["p_value"] + 1e-12 for row in rows)


def test_clear_effect_is_significant_with_more_tests_than_permutations(rng):
    group, arm = np.repeat(np.arange(120), 40), np.arange(4800) % 2
    data = {"x": rng.normal(size=4800) + 5 * arm * (group == 0), "arm": arm, "g": group}
    assert run_tests(data, by="g", replicates=99)[0]["p_adjusted"] == 0.01
