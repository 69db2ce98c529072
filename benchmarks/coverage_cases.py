"""Populations with a known true value, for bootstrap_coverage.py. Only a run's last result row is scored.

A `draw_` function takes a random generator. A `make_` function returns such a function.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import signal, special, stats


class Case(NamedTuple):
    """A population, the options to bootstrap it with, and the interval to compare ours with."""

    title: str
    true_value: float
    draw: Callable  # takes a generator and returns columns. One named like an option, such as `group`, is its value
    options: dict | None = None
    scipy_statistic: Callable | None = None  # for scipy.stats.bootstrap, if that supports the sampling design
    compare_with_t: bool = False
    dataset_count: int = 1000


def make_normal(row_count):
    """Return a population of standard normal values."""
    return lambda rng: {"x": rng.normal(size=row_count)}


def make_lognormal(row_count):
    """Return a population of standard lognormal values."""
    return lambda rng: {"x": rng.lognormal(size=row_count)}


def make_correlated(row_count):
    """Return a bivariate normal population with correlation 0.6."""
    return lambda rng: dict(zip("xy", rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], row_count).T, strict=True))


def make_regression(row_count, draw_response):
    """Return a population with a normal x and the response `draw_response(rng, x)`."""
    return lambda rng: {"x": (x := rng.normal(size=row_count)), "y": draw_response(rng, x)}


def make_rare_level(count):
    """Return a population of 100 rows, `count` of which have the level b, without any effect."""
    return lambda rng: {"x": np.where(np.arange(100) < count, "b", "a"), "y": rng.normal(size=100)}


def make_stratified(sizes, sds):
    """Return a population of normal strata with these sizes and standard deviations."""
    strata = np.repeat(np.arange(len(sizes)), sizes)
    return lambda rng: {"x": np.asarray(sds)[strata] * rng.normal(size=len(strata)), "stratify": strata}


def make_clustered(sizes, build_columns=lambda values, groups: {"x": values}):
    """Return a population of clusters with these sizes. Half of the variance lies between the clusters."""
    groups = np.repeat(np.arange(len(sizes)), sizes)

    def draw(rng):
        return {
            **build_columns(rng.normal(size=len(sizes))[groups] + rng.normal(size=len(groups)), groups),
            "group": groups,
        }

    return draw


def make_cluster_trial(count):
    """Return a population of 24 clusters, `count` of which are treated, without any effect."""
    return make_clustered([10] * 24, lambda values, groups: {"x": 1.0 * (groups < count), "y": values})


def make_two_arms(draw_baseline, draw_treatment):
    """Return a population of the arms a and b, from a function that draws the values of each."""

    def draw(rng):
        baseline, treatment = draw_baseline(rng), draw_treatment(rng)
        return {
            "x": np.append(baseline, treatment) * 1.0,
            "diff": np.repeat(["a", "b"], [len(baseline), len(treatment)]),
        }

    return draw


def make_pairs(row_count, transform=lambda values: values):
    """Return a population of `row_count` correlated pairs, without any effect."""

    def draw(rng):
        values = rng.normal(size=row_count) + rng.normal(size=(2, row_count)) / 2
        return {
            "x": transform(values).ravel() * 1.0,
            "diff": np.repeat(["a", "b"], row_count),
            "paired": [*range(row_count)] * 2,
        }

    return draw


def make_autoregressive(row_count):
    """Return an AR(1) series with coefficient 0.7."""
    return lambda rng: {"x": signal.lfilter([1], [1, -0.7], rng.normal(size=row_count + 100))[100:]}


def draw_sales(rng):
    """Draw 40 skewed rows, whose ratio of totals is 2 in the population."""
    return {"x": (x := rng.lognormal(size=40)), "y": 2 * x * rng.gamma(4, 1 / 4, 40)}


def make_revenue(row_count, buyer_rate):
    """Return a function that draws values that are lognormal with probability `buyer_rate`, and otherwise 0."""
    return lambda rng: rng.lognormal(size=row_count) * (rng.random(row_count) < buyer_rate)


def make_purchases(row_count, buyer_rate=0.05, sigma=1.2, scale=1):
    """Return a function that draws revenue with lognormal amounts, whose mean is `buyer_rate` × `scale`."""
    return lambda rng: scale * rng.lognormal(-(sigma**2) / 2, sigma, row_count) * (rng.random(row_count) < buyer_rate)


def make_gamma_purchases(row_count, scale=1):
    """Return a function that draws revenue with 5% buyers and exponential amounts."""
    return lambda rng: scale * rng.gamma(1, 1, row_count) * (rng.random(row_count) < 0.05)


def make_net_purchases(row_count, scale=1):
    """Return a function that draws revenue in which one amount in ten is a refund. Its mean is 0.04 × `scale`."""
    return lambda rng: make_purchases(row_count, scale=scale)(rng) * rng.choice([1, -1], row_count, p=[0.9, 0.1])


def draw_clustered_purchases(rng):
    """Draw users with five rows and a random spending effect each. The arm of 100 users spends double."""
    users = np.arange(5000) // 5
    amounts = rng.lognormal(-0.5, 1, 1000)[users] * make_purchases(5000, sigma=0.7)(rng)
    return {"x": amounts * (1 + (users >= 900)), "diff": np.where(users >= 900, "b", "a"), "group": users}


def make_stratified_trial(unit_counts, draw_values, cluster_size=None):
    """Return a population of two arms within strata.

    `unit_counts` has each stratum's number of units in each arm, and `draw_values(rng, strata, is_treated)` draws the
    rows' values. With `cluster_size`, a unit is a cluster of that mean size.
    """

    def draw(rng):
        cell_of_unit = np.repeat(np.arange(2 * len(unit_counts)), np.ravel(unit_counts))
        sizes = rng.integers(1, 2 * cluster_size, len(cell_of_unit)) if cluster_size else 1
        units = np.repeat(np.arange(len(cell_of_unit)), sizes)
        strata, is_treated = np.divmod(cell_of_unit[units], 2)
        columns = {
            "x": 1.0 * draw_values(rng, strata, is_treated),
            "diff": np.array(["a", "b"])[is_treated],
            "stratify": strata,
        }
        if not cluster_size:
            return columns
        return columns | {"x": columns["x"] + rng.normal(size=len(cell_of_unit))[units], "group": units}

    return draw


def draw_shifted(rng, strata, is_treated, effect=1):
    """Draw normal values whose stratum means are 3 SDs apart, with an additive treatment effect."""
    return 3 * (strata % 4) + effect * is_treated + rng.normal(size=len(strata))


def draw_scaled(rng, strata, is_treated):
    """Draw exponential values whose mean depends on the stratum, and is 50% higher under treatment."""
    return (1 + strata % 4) * (1 + is_treated / 2) * rng.exponential(size=len(strata))


def draw_sparse_revenue(rng, strata, is_treated, scale=1):
    """Draw revenue with 5% buyers whose mean is 0.05, and `scale` times that under treatment."""
    return make_purchases(len(strata))(rng) * np.where(is_treated, scale, 1)


def draw_survey_domain(rng):
    """Draw three strata whose means are 2 SDs apart. Domain b has 30% of each, so its weighted mean is 1."""
    strata = np.arange(300) // 100
    weights, domains = np.array([4.0, 1.0, 1.0])[strata], np.where(rng.random(300) < 0.3, "b", "a")
    return {"x": 2 * strata + rng.normal(size=300), "stratify": strata, "weights": weights, "by": domains}


def make_arm_regression(draw):
    """Return a population of two arms with the outcome as `y` and the arm as `x`."""
    return lambda rng: {"x": (columns := draw(rng))["diff"], "y": columns["x"]}


def draw_survey(rng):
    """Draw ten strata of two clusters of six rows. The cluster ids repeat in each stratum."""
    clusters = np.arange(120) // 6
    values = rng.normal(size=20)[clusters] + rng.normal(size=120)
    return {"x": values, "stratify": clusters // 2, "group": clusters % 2, "weights": rng.uniform(1, 4, 120)}


def compute_variance(x, axis):
    """Return the sample variance along `axis`."""
    return x.var(axis, ddof=1)


def compute_correlation(x, y, axis):
    """Return Pearson's correlation along `axis`."""
    return stats.pearsonr(x, y, axis=axis).statistic


def compute_slope(x, y, axis):
    """Return the least-squares slope of y on x along `axis`."""
    x = x - x.mean(axis, keepdims=True)
    return (x * y).sum(axis) / (x * x).sum(axis)


def make_difference(statistic):
    """Return the two-sample statistic `statistic(b) - statistic(a)`."""
    return lambda a, b, axis: statistic(b, axis=axis) - statistic(a, axis=axis)


def compute_gini(x, axis=-1):
    """Return the Gini index, from the mean absolute difference between two distinct rows."""
    count = x.shape[axis]
    return np.sort(x, axis) @ (2 * np.arange(count) - count + 1) / (count - 1) / x.sum(axis)


def compute_frame_gini(frame):
    """Return the Gini index of a DataFrame's first column, as a user-defined statistic."""
    return compute_gini(frame.to_numpy()[:, 0])


VAR, MEDIAN, COR = {"stat": "var"}, {"stat": "median"}, {"stat": "cor"}
UNEQUAL_CLUSTER_SIZES = np.round(1.3 ** np.arange(20)).astype(int) + 1

# The coverage of these is close to its goal, so they get more data sets.
SMALL_SAMPLES = [
    Case("mean of 10 normal rows", 0, make_normal(10), scipy_statistic=np.mean),
    Case("mean of 20 lognormal rows", np.exp(0.5), make_lognormal(20), scipy_statistic=np.mean),
    Case("mean of 50 lognormal rows", np.exp(0.5), make_lognormal(50), scipy_statistic=np.mean),
    Case("variance of 20 normal rows", 1, make_normal(20), VAR, compute_variance),
    Case("variance of 30 exponential rows", 1, lambda rng: {"x": rng.exponential(size=30)}, VAR, compute_variance),
]
INDEPENDENT_ROWS = [
    *(case._replace(title=f"{case.title} (8,000 data sets)", dataset_count=8000) for case in SMALL_SAMPLES),
    Case("mean of 3,000 exponential rows", 1, lambda rng: {"x": rng.exponential(size=3000)}),
    Case("SD of 7 exponential rows", 1, lambda rng: {"x": rng.exponential(size=7)}, {"stat": "sd"}),
    Case("proportion 0.02, 50 rows", 0.02, lambda rng: {"x": 1.0 * (rng.random(50) < 0.02)}, scipy_statistic=np.mean),
    Case("median of 25 lognormal rows", 1, make_lognormal(25), MEDIAN, np.median),
    Case(
        "0.99 quantile, 100 rows",
        stats.norm.ppf(0.99),
        make_normal(100),
        {"stat": "quantile:0.99"},
        lambda x, axis: np.quantile(x, 0.99, axis),
    ),
    Case("correlation 0.6, 15 rows", 0.6, make_correlated(15), COR, compute_correlation),
    Case(
        "ratio of skewed totals, 40 rows",
        2,
        draw_sales,
        {"stat": "ratio"},
        lambda x, y, axis: y.sum(axis) / x.sum(axis),
    ),
    Case(
        "your function: Gini index of 30 exponential rows (300 data sets)",
        0.5,
        lambda rng: {"x": rng.exponential(size=30)},
        {"stat": compute_frame_gini},
        compute_gini,
        dataset_count=300,
    ),
    Case(
        "mean of 60 rows with lognormal weights",
        0,
        lambda rng: {"x": rng.normal(size=60), "weights": rng.lognormal(size=60)},
    ),
]
COEFFICIENTS = [
    Case(
        "slope, noise SD of abs(x), 100 rows",
        0,
        make_regression(100, lambda rng, x: rng.normal(0, abs(x))),
        scipy_statistic=compute_slope,
    ),
    Case(
        "coefficient of an arm of 50 beside one of 500, 3% outcome",
        0,
        lambda rng: {"x": 1.0 * (np.arange(550) < 50), "y": 1.0 * (rng.random(550) < 0.03)},
    ),
    Case("coefficient of a level with 3 rows", 0, make_rare_level(3)),
    Case("the same with 2 rows", 0, make_rare_level(2)),
    Case("the same with 1 row", 0, make_rare_level(1)),
    Case(
        "logistic slope 4, 30 rows (400 data sets)",
        4,
        make_regression(30, lambda rng, x: rng.random(30) < special.expit(4 * x)),
        dataset_count=400,
    ),
    Case(
        "Poisson slope, overdispersed counts, 60 rows",
        0.5,
        make_regression(60, lambda rng, x: rng.poisson(rng.gamma(2, np.exp(x / 2)))),
        {"model": "poisson"},
    ),
]
DESIGNS = [
    Case("mean, 8 strata of 5 rows", 0, make_stratified([5] * 8, [1] * 8)),
    Case(
        "mean, one stratum of 140 rows and 20 noisy ones of one row",
        0,
        make_stratified([140] + [1] * 20, [1] + [10] * 20),
    ),
    Case("mean, 30 clusters of 10", 0, make_clustered([10] * 30)),
    Case("median, the same", 0, make_clustered([10] * 30), MEDIAN),
    Case("mean, 5 clusters of 10", 0, make_clustered([10] * 5)),
    Case("mean, 20 clusters of 2 to 147", 0, make_clustered(UNEQUAL_CLUSTER_SIZES)),
    Case("mean of a survey: 10 strata of 2 clusters, weighted", 0, draw_survey),
    Case("mean of a survey's domain that cuts across 3 strata", 1, draw_survey_domain),
    Case("treatment given to 4 of 24 clusters", 0, make_cluster_trial(4)),
    Case("the same with 1 cluster", 0, make_cluster_trial(1)),
    Case(
        "mean of an AR(1) series, coefficient 0.7, 500 rows, blocks of 25", 0, make_autoregressive(500), {"block": 25}
    ),
    Case("the same, 200 rows, blocks of 10", 0, make_autoregressive(200), {"block": 10}),
]
EXPERIMENTS = [
    Case(
        "difference of lognormal means, 15 and 60 rows",
        0,
        make_two_arms(lambda rng: rng.lognormal(size=15), lambda rng: rng.lognormal(size=60)),
        scipy_statistic=make_difference(np.mean),
    ),
    Case(
        "difference of revenues that are 90% zeros, 200 rows each",
        0,
        make_two_arms(make_revenue(200, 0.1), make_revenue(200, 0.1)),
        scipy_statistic=make_difference(np.mean),
    ),
    Case(
        "difference of proportions 0.02 and 0.06, 60 rows each",
        0.04,
        make_two_arms(lambda rng: rng.random(60) < 0.02, lambda rng: rng.random(60) < 0.06),
        scipy_statistic=make_difference(np.mean),
    ),
    Case(
        "difference of lognormal medians, 25 rows each",
        0,
        make_two_arms(*[lambda rng: rng.lognormal(size=25)] * 2),
        MEDIAN,
        make_difference(np.median),
    ),
    Case(
        "relative change of 50% in a lognormal mean, 50 rows each",
        0.5,
        make_two_arms(lambda rng: rng.lognormal(size=50), lambda rng: 1.5 * rng.lognormal(size=50)),
        {"relative": True},
        lambda a, b, axis: b.mean(axis) / a.mean(axis) - 1,
    ),
    Case(
        "difference of revenues that are 95% zeros, 2,000 and 200 rows",
        0,
        make_two_arms(make_revenue(2000, 0.05), make_revenue(200, 0.05)),
    ),
    Case(
        "difference of SDs, 20 lognormal rows each",
        0,
        make_two_arms(make_revenue(20, 1), make_revenue(20, 1)),
        {"stat": "sd"},
    ),
    Case(
        "difference of means, 20 pairs of revenues that are half zeros",
        0,
        lambda rng: make_pairs(20)(rng) | {"x": make_revenue(40, 0.5)(rng)},
    ),
    Case("difference of medians, 30 pairs", 0, make_pairs(30), MEDIAN),
    Case("difference of means, 12 pairs", 0, make_pairs(12)),
    Case("difference of proportions, 60 pairs", 0, make_pairs(60, lambda values: values > 1)),
]
RELATIVE = {"relative": True}
DOUBLED = make_two_arms(make_purchases(4500), make_purchases(500, scale=2))
QUINTUPLED = make_two_arms(make_purchases(2000, sigma=1.5), make_purchases(200, sigma=1.5, scale=5))
REVENUE = [
    Case("revenue: 5% buyers, 4,500 and 500 rows, spend doubled", 0.05, DOUBLED),
    Case("revenue: the same, relative change", 1, DOUBLED, RELATIVE),
    Case(
        "revenue: the same sizes, twice the buyers", 0.05, make_two_arms(make_purchases(4500), make_purchases(500, 0.1))
    ),
    Case(
        "revenue: the same sizes, half the buyers spend double",
        0,
        make_two_arms(make_purchases(4500), make_purchases(500, 0.025, scale=2)),
    ),
    Case(
        "revenue: the same sizes, 10% refunds, spend doubled",
        0.04,
        make_two_arms(make_net_purchases(4500), make_net_purchases(500, 2)),
    ),
    Case("revenue: 900 and 100 users of 5 rows, spend doubled", 0.05, draw_clustered_purchases),
    Case("revenue: log SD 1.5, 2,000 and 200 rows, spend times 5", 0.2, QUINTUPLED),
    Case("revenue: the same as a least-squares coefficient", 0.2, make_arm_regression(QUINTUPLED)),
    Case(
        "revenue: the same sizes, exponential amounts, spend times 3",
        0.1,
        make_two_arms(make_gamma_purchases(2000), make_gamma_purchases(200, 3)),
    ),
    Case("revenue: log SD 1.5, 1,000 rows each, no effect", 0, make_two_arms(*[make_purchases(1000, sigma=1.5)] * 2)),
    Case(
        "revenue: log SD 1.5, no zeros, 200 and 20 rows, spend times 3",
        2,
        make_two_arms(make_purchases(200, 1, 1.5), make_purchases(20, 1, 1.5, 3)),
    ),
    Case(
        "revenue: log SD 0.7 in 2,000 rows and 1.5 in 400, equal means",
        0,
        make_two_arms(make_purchases(2000, sigma=0.7), make_purchases(400, sigma=1.5)),
    ),
]
RAMP, SMALL_RAMP, TINY_STRATA = (
    [(1800, 200), (1000, 1000)],
    [(90, 10), (50, 50), (20, 40)],
    [(1, 1), (3, 1), (1, 2), (2, 2)] * 10,
)
STEEP_RAMP = [(1485, 15), (1350, 150), (500, 500)]
FEW_TREATED = [(50, 1)] * 10 + [(100, 3)] * 8 + [(200, 7)] * 4
STRATIFIED = [
    Case(
        "strata: 10% then 50% of 2,000 rows treated, converting at 8% then 16%",
        0,
        make_stratified_trial(RAMP, lambda rng, strata, _: rng.random(4000) < 0.08 * (1 + strata)),
    ),
    Case(
        "strata: the same with revenue, spend doubled",
        0.075,
        make_stratified_trial(
            RAMP, lambda rng, strata, is_treated: make_purchases(4000)(rng) * (1 + strata) * (1 + is_treated)
        ),
    ),
    Case("strata: 3 with 10% to 67% treated, 260 rows", 1, make_stratified_trial(SMALL_RAMP, draw_shifted)),
    Case("strata: the same, medians", 1, make_stratified_trial(SMALL_RAMP, draw_shifted), MEDIAN),
    Case("strata: the same, SDs", 0, make_stratified_trial(SMALL_RAMP, draw_shifted), {"stat": "sd"}),
    Case(
        "strata: the same, relative change of exponential rows",
        0.5,
        make_stratified_trial(SMALL_RAMP, draw_scaled),
        RELATIVE,
    ),
    Case(
        "strata: 3 with 12 to 20 unequal clusters", 1, make_stratified_trial([(16, 4), (8, 8), (4, 8)], draw_shifted, 5)
    ),
    Case("strata: 40 of 2 to 4 rows", 1, make_stratified_trial(TINY_STRATA, draw_shifted)),
    Case("strata: the same, medians of tiny strata", 1, make_stratified_trial(TINY_STRATA, draw_shifted), MEDIAN),
    Case(
        "strata: the same, relative change in tiny strata",
        0.5,
        make_stratified_trial(TINY_STRATA, draw_scaled),
        RELATIVE,
    ),
    Case("strata: one of 100 rows and 20 of 3", 1, make_stratified_trial([(70, 30)] + [(1, 2)] * 20, draw_shifted)),
    Case(
        "strata: two of 100 rows and one with a single treated row",
        1,
        make_stratified_trial([(70, 30), (50, 50), (15, 1)], draw_shifted),
    ),
    Case(
        "strata: 1%, 10% and 50% of 4,000 rows treated, converting at 5%",
        0,
        make_stratified_trial(STEEP_RAMP, lambda rng, *_: rng.random(4000) < 0.05),
    ),
    Case(
        "strata: the same, relative change of 200%",
        2,
        make_stratified_trial(STEEP_RAMP, lambda rng, _, is_treated: rng.random(4000) < 0.05 * (1 + 2 * is_treated)),
        RELATIVE,
    ),
    Case("strata: the same sizes, revenue", 0, make_stratified_trial(STEEP_RAMP, draw_sparse_revenue)),
    Case(
        "strata: 22 with 1 to 7 treated rows of 51 to 207, revenue",
        0,
        make_stratified_trial(FEW_TREATED, draw_sparse_revenue),
    ),
    Case(
        "strata: the same, spend times 3",
        0.1,
        make_stratified_trial(FEW_TREATED, partial(draw_sparse_revenue, scale=3)),
    ),
    Case(
        "strata: the same sizes, converting at 3%",
        0,
        make_stratified_trial(FEW_TREATED, lambda rng, strata, _: rng.random(len(strata)) < 0.03),
    ),
    Case(
        "strata: lognormal rows, with 10% of the weight on one treated row",
        0,
        make_stratified_trial([(200, 1)] + [(200, 100)] * 6, lambda rng, strata, _: rng.lognormal(0, 0.6, len(strata))),
    ),
]
NORMAL = [
    *(
        Case(f"mean of {row_count} normal rows", 0, make_normal(row_count), compare_with_t=True)
        for row_count in (5, 10, 30)
    ),
    Case(
        "difference of normal means, 10 rows each",
        0,
        make_two_arms(*[lambda rng: rng.normal(size=10)] * 2),
        compare_with_t=True,
    ),
    Case(
        "slope, normal noise, 30 rows", 0, make_regression(30, lambda rng, x: rng.normal(size=30)), compare_with_t=True
    ),
]
CASES = INDEPENDENT_ROWS + COEFFICIENTS + DESIGNS + EXPERIMENTS + REVENUE + STRATIFIED + NORMAL


def draw_segments(rng):
    """Draw ten segments of two arms, without any effect."""
    return {"x": rng.normal(size=1000), "diff": np.arange(1000) % 2, "by": np.arange(1000) // 100}


def draw_metrics(rng):
    """Draw eight exponential metrics in two arms, without any effect."""
    return {"diff": np.arange(200) % 2} | {f"m{index}": rng.exponential(size=200) for index in range(8)}


# For the verdict at the end of the output. A true value of 0 means that there is no effect.
FINDINGS = [
    Case("no effect in 10 segments of 100 normal rows", 0, draw_segments),
    Case("no effect on 8 exponential metrics, 200 rows", 0, draw_metrics, {"x": "."}),
    Case("revenue: 5% buyers, 4,500 and 500 rows, spend doubled", 0.05, DOUBLED),
    Case("revenue: log SD 1.5, 2,000 and 200 rows, spend times 5", 0.2, QUINTUPLED),
    Case(
        "an effect of 0.4 SD in 3 strata with 10% to 67% treated",
        0.4,
        make_stratified_trial(SMALL_RAMP, partial(draw_shifted, effect=0.4)),
    ),
]
FINDINGS = [case._replace(dataset_count=500) for case in FINDINGS]
