"""The corrected test statistics of permute, against loops over the permutations and against SciPy."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import resample_cli as rs
from tests.support.permutation import compute_p_value, enumerate_null, make_two_arms, run_tests


def run_test(a, b, columns=None, **options):
    (row,) = run_tests(make_two_arms(a, b) | (columns or {}), **options)
    return row


def enumerate_scores(compute_score, a, b):
    return np.array(enumerate_null(compute_score, np.r_[a, b], len(a)))


def compute_normal_score(t, variances, sizes):
    degrees_of_freedom = np.sum(variances) ** 2 / np.sum(np.square(variances) / np.subtract(sizes, 1))
    return (
        np.sign(t)
        * (8 * degrees_of_freedom + 1)
        / (8 * degrees_of_freedom + 3)
        * np.sqrt(degrees_of_freedom * np.log(1 + t**2 / degrees_of_freedom))
    )


def compute_hall_score(a, b):
    variances = [np.var(x, ddof=1) / len(x) for x in (a, b)]
    cumulants = [np.sum((x - x.mean()) ** 3) / len(x) ** 3 for x in (a, b)]
    t, skewness = (b.mean() - a.mean()) / sum(variances) ** 0.5, (cumulants[1] - cumulants[0]) / sum(variances) ** 1.5
    return compute_normal_score(t + skewness * t**2 / 3 + skewness**2 * t**3 / 27, variances, [len(a), len(b)])


def compute_gamma_root(means, variances):
    shapes = np.square(means) / variances
    null_mean = np.average(means, weights=shapes)
    return np.sign(means[1] - means[0]) * np.sqrt(2 * shapes @ np.log(null_mean / np.array(means)))


def test_hall_score_matches_enumeration(rng):
    a, b = rng.exponential(size=9), 3 * rng.exponential(size=4)
    scores, row = enumerate_scores(compute_hall_score, a, b), run_test(a, b)
    assert (row["test"], row["test_value"]) == ("skew-corrected Welch's t", pytest.approx(scores[0]))
    assert row["p_value"] == compute_p_value(scores)


def test_one_sided_p_value_of_a_small_arm_is_at_least_half_the_two_sided(rng):
    a, b = rng.normal(size=12), np.array([2.0, 3, 9])
    scores = enumerate_scores(compute_hall_score, a, b)
    upper_tail = np.mean(scores >= scores[0] - 1e-9)
    assert upper_tail < compute_p_value(scores) / 2 == pytest.approx(run_test(a, b, alternative="greater")["p_value"])


def test_normal_score_matches_scipy_for_symmetric_arms():
    a, b = np.linspace(-1, 1, 30), np.linspace(0, 9, 7)
    expected = stats.norm.isf(stats.ttest_ind(b, a, equal_var=False).pvalue / 2)
    assert run_test(a, b, replicates=9)["test_value"] == pytest.approx(expected, rel=0.01)


def test_gamma_score_matches_enumeration():
    a, b = np.r_[np.zeros(16), 1, 2, 3, 5], np.array([0, 4, 9])

    def compute_score(a, b):
        variances = [np.var(x, ddof=1) / len(x) for x in (a, b)]
        cap = np.sqrt(-2 * len(min(a, b, key=np.mean)) * np.log(18 / 23))  # 5 of 23 values exceed the mean
        root = np.clip(compute_gamma_root([a.mean(), b.mean()], variances), -cap, cap) if b.any() else -cap
        return compute_normal_score(root, variances, [20, 3])

    scores, row = enumerate_scores(compute_score, a, b), run_test(a, b)
    scores -= scores.mean()
    assert (row["test"], row["test_value"]) == ("gamma-corrected Welch's t", pytest.approx(scores[0]))
    assert row["p_value"] == compute_p_value(scores)


def test_gamma_score_matches_scipy_likelihood(rng):
    a, b = (rng.binomial(1, 0.3, 400) * rng.exponential(scale, 400) for scale in (1, 1.5))
    means, shapes = np.array([[x.mean(), x.mean() ** 2 / stats.sem(x) ** 2] for x in (a, b)]).T

    def compute_deviance(expected):
        return -2 * stats.gamma.logpdf(means, shapes, scale=expected / shapes).sum()

    minimum = optimize.minimize_scalar(compute_deviance, bounds=sorted(means)).fun
    expected = np.sqrt(minimum - compute_deviance(means))
    assert abs(run_test(a, b, replicates=9)["test_value"]) == pytest.approx(expected, rel=0.01)


def test_variance_score_matches_enumeration(rng):
    def compute_score(a, b):
        squares = [(x - x.mean()) ** 2 for x in (a, b)]
        relative = np.array([x.var(ddof=1) / len(x) / x.mean() ** 2 for x in squares])
        variances = np.array([a.var(ddof=1), b.var(ddof=1)])
        return compute_normal_score(compute_gamma_root(variances, relative * variances**2), relative, [4, 8])

    a, b = rng.normal(size=4), rng.normal(1, 3, 8)
    p_values = []
    for arms in ((a, b), (a - a.mean(), b - b.mean())):
        scores = enumerate_scores(compute_score, *arms)
        observed = scores[0] * (1 - (1 / 4 - 1 / 8)) - scores.mean()
        p_values.append(np.mean(np.abs(scores - scores.mean()) >= abs(observed)))
    assert [run_test(a, b, stat=stat)["p_value"] for stat in ("var", "sd")] == [max(p_values)] * 2


@pytest.mark.parametrize("values", [np.arange(1, 21) ** 2.0, np.r_[np.zeros(14), 1, 2, 3, 5, 9, 30]])
def test_p_values_are_exact_under_exchangeability(values):
    arms = [np.isin(np.arange(20), chosen) for chosen in combinations(range(20), 2)]
    data = {"x": np.tile(values, len(arms)), "arm": np.concatenate(arms), "split": np.repeat(np.arange(len(arms)), 20)}
    p_values = rs.permute(data, x="x", diff="arm", by="split").to_frame().p_value.to_numpy()
    assert (p_values[:, None] >= p_values).mean(axis=1) == pytest.approx(p_values)


@given(st.lists(st.sampled_from([0, 0, 0, 0, 1, 2, 7]), min_size=22, max_size=22), st.sampled_from([-0.1, 1e-30, 1e30]))
def test_sparse_p_value_is_invariant_to_unit_and_offset(values, unit):
    transformed = (np.array(values) + 1000) * unit
    assert run_test(transformed[:19], transformed[19:])["p_value"] == run_test(values[:19], values[19:])["p_value"]


def test_sparse_p_value_is_invariant_to_unit_when_values_equal_the_mean():
    values = np.r_[np.zeros(10), 1, 1, 1, 2, 2, 2, 2, 2, 7, 0, 0, 2]
    transformed = (values + 1000) * -0.1
    assert run_test(transformed[:19], transformed[19:])["p_value"] == run_test(values[:19], values[19:])["p_value"]


@pytest.mark.parametrize("options", [{"group": "row"}, {"stat": "ratio", "y": "y"}])
@pytest.mark.parametrize("buyer_rate", [0.3, 1])
def test_singleton_clusters_and_unit_denominators_match_the_mean(rng, options, buyer_rate):
    values = rng.binomial(1, buyer_rate, 24) * rng.lognormal(size=24)
    columns = {"row": np.arange(24), "y": values} | ({"x": np.ones(24)} if "y" in options else {})
    row, expected = (run_test(values[:21], values[21:], columns, **options), run_test(values[:21], values[21:]))
    assert (row["test_value"], row["p_value"]) == (pytest.approx(expected["test_value"]), expected["p_value"])


def test_textbook_example_keeps_its_p_value():
    """The mouse survival times of Efron and Tibshirani, An Introduction to the Bootstrap, table 2.1."""
    control, treated = [52, 104, 146, 10, 50, 31, 40, 27, 46], [94, 197, 16, 38, 99, 141, 23]
    method = stats.PermutationMethod(20_000)
    expected = stats.ttest_ind(treated, control, equal_var=False, alternative="greater", method=method).pvalue
    assert run_test(control, treated, alternative="greater", replicates=20_000)["p_value"] == pytest.approx(expected)


def test_larger_values_in_a_small_skewed_arm_are_detected():
    a = stats.lognorm.ppf((np.arange(200) + 0.5) / 200, 1)
    assert run_test(a, 2.7 * a[6::13], alternative="greater")["p_value"] <= 0.025


def test_larger_covariance_of_sparse_columns_in_the_small_arm_is_detected(rng):
    x = np.r_[np.arange(600) < 60, np.arange(100) < 10] * rng.uniform(1, 2, 700)
    y = x * np.repeat([1, 6], [600, 100])
    row = run_test(x[:600], x[600:], {"y": y}, y="y", stat="cov", replicates=399)
    assert row["test"] == "gamma-corrected studentized difference" and row["p_value"] < 0.03
