"""Measure how often `permute` gives p ≤ 0.05 when the null hypothesis is true, and in a few cases when it is false.

It rewrites its table in docs/permute.md. Arguments select the studies whose title contains them all, and then it only
prints. A `draw_` function takes a random generator, and a `make_` function returns such a function.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from publish import publish_table

import resample_cli as rs

DATASET_COUNT, REPLICATES = 2000, 199  # with B + 1 a multiple of 20, an exact test has size 5%


def draw_normal(rng, size):
    """Draw standard normal values."""
    return rng.normal(size=size)


def draw_skewed(rng, size):
    """Draw exponential values, centered at 0."""
    return rng.exponential(size=size) - 1


def draw_lognormal(rng, size):
    """Draw lognormal values, centered at 0."""
    return rng.lognormal(size=size) - np.exp(0.5)


def draw_laplace(rng, size):
    """Draw Laplace values with variance 1."""
    return rng.laplace(size=size) / 2**0.5


def make_events(rate):
    """Return a distribution of zeros and ones whose mean is `rate`."""
    return lambda rng, size: 1.0 * (rng.random(size) < rate)


def make_revenue(rate, sigma=1.5):
    """Return a distribution of revenue with mean 1, in which the proportion of buyers is `rate`."""
    return lambda rng, size: make_events(rate)(rng, size) * rng.lognormal(-(sigma**2) / 2, sigma, size) / rate


def make_ratings(values, probabilities):
    """Return a discrete distribution."""
    return lambda rng, size: rng.choice(values, size, p=probabilities)


def draw_rounded(rng, size):
    """Draw normal values with SD 10, rounded to integers."""
    return (10 * draw_normal(rng, size)).round()


def make_two_arms(sizes, sds=(1, 1), distributions=(draw_normal, draw_normal), means=(0, 0)):
    """Return a population of two arms. Each argument has a value for each arm."""

    def draw(rng):
        x = [
            mean + sd * distribution(rng, size)
            for size, sd, distribution, mean in zip(sizes, sds, distributions, means, strict=True)
        ]
        return {"x": np.concatenate(x), "arm": np.repeat([0, 1], sizes)}

    return draw


def make_strata(sizes, sds=(1, 1), distributions=(draw_normal, draw_normal)):
    """Return a population of strata whose means differ. `sizes` has the sizes of each stratum's two arms."""

    def draw(rng):
        arm = np.repeat(np.tile([0, 1], len(sizes)), np.ravel(sizes))
        stratum = np.repeat(np.arange(len(sizes)), np.sum(sizes, axis=1))
        noise = np.choose(
            arm, [sd * distribution(rng, len(arm)) for sd, distribution in zip(sds, distributions, strict=True)]
        )
        return {"x": 2 * (stratum % 3) + noise, "arm": arm, "block": stratum}

    return draw


def add_blocks(draw, get_block):
    """Return `draw` with a `block` column computed from the row index."""

    def draw_with_blocks(rng):
        columns = draw(rng)
        index = np.arange(len(columns["x"]))
        return columns | {"block": get_block(index)}

    return draw_with_blocks


def make_clusters(counts, sds=(1, 1)):
    """Return a population of clusters of 2 to 20 rows, with an intraclass correlation of 0.5."""

    def draw(rng):
        cluster = np.repeat(np.arange(sum(counts)), rng.integers(2, 21, sum(counts)))
        arm = (cluster >= counts[0]).astype(int)
        x = np.take(sds, arm) * (draw_normal(rng, sum(counts))[cluster] + draw_normal(rng, len(cluster)))
        return {"x": x, "arm": arm, "block": cluster}

    return draw


def make_pairs(count, sds=(1, 1), means=(0, 0)):
    """Return a population of pairs, with a correlation of 0.5 within a pair."""

    def draw(rng):
        unit, arm = np.tile(np.arange(count), 2), np.repeat([0, 1], count)
        x = np.take(means, arm) + np.take(sds, arm) * (draw_normal(rng, count)[unit] + draw_normal(rng, 2 * count))
        return {"x": x, "arm": arm, "block": unit}

    return draw


def make_uncorrelated(size, get_sd):
    """Return a population in which x and y are uncorrelated, and the SD of y is `get_sd(x)`."""

    def draw(rng):
        x, block = draw_normal(rng, size), np.arange(size) % 5
        return {"x": x, "y": get_sd(x) * draw_normal(rng, size), "level": 2 * block, "block": block}

    return draw


def draw_confounded(rng):
    """Draw an x and a y that are correlated only through their strata."""
    columns = make_uncorrelated(100, np.abs)(rng)
    return columns | {"x": columns["x"] + columns["level"], "y": columns["y"] + columns["level"]}


def draw_dosed_clusters(rng):
    """Draw clusters in which x is constant, and has no effect on y."""
    columns = make_clusters((10, 10))(rng)
    return columns | {"y": columns["x"], "x": draw_normal(rng, 20)[columns["block"]]}


def make_outcomes(missing_rate=0):
    """Return a population of five columns, correlated 0.8 and on scales from 1 to 10,000."""

    def draw(rng):
        values = (2 * draw_normal(rng, 60) + draw_normal(rng, (5, 60))) * 10.0 ** np.arange(5)[:, None]
        values[rng.random(values.shape) < missing_rate] = np.nan
        return {**dict(zip("xyzuv", values, strict=True)), "arm": np.arange(60) % 2}

    return draw


def draw_groups(rng):
    """Draw five groups of 6 to 80 skewed rows, on scales from 1 to 10,000."""
    group = np.repeat(np.arange(5), [6, 10, 20, 40, 80])
    return {"x": draw_skewed(rng, len(group)) * 10.0**group, "arm": np.arange(len(group)) % 2, "block": group}


def draw_four_arms(rng):
    """Draw four arms of 20 normal rows."""
    return {"x": draw_normal(rng, 80), "arm": np.arange(80) % 4}


def compute_trimmed_mean(frame):
    """Return the mean of x without its lowest and highest tenth, as a user-defined statistic."""
    ordered = np.sort(frame["x"].to_numpy())
    return ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10].mean()


MEAN, COR = {"x": "x", "diff": "arm"}, {"x": "x", "y": "y"}
MEDIAN, VAR, USER_STATISTIC = (MEAN | {"stat": stat} for stat in ("median", "var", compute_trimmed_mean))
STRATA, CLUSTERS, PAIRS = ({option: "block"} for option in ("stratify", "group", "paired"))
UNEVEN = [(10, 10), (36, 4), (6, 24), (25, 5)]
RARE, LESS_RARE, BUYERS = make_events(0.005), make_events(0.025), make_revenue(0.05)
SPLIT, AGREED = make_ratings([1, 3, 5], [0.35, 0.3, 0.35]), make_ratings([2, 3, 4], [0.15, 0.7, 0.15])
LOW, HIGH = make_ratings([1, 3], [0.45, 0.55]), make_ratings([3, 5], [0.55, 0.45])
SKEWED, LESS, GREATER = (draw_skewed, draw_skewed), {"alternative": "less"}, {"alternative": "greater"}
MILD_BUYERS = make_revenue(0.05, 1.2)
HALF_BUYERS = make_two_arms((2000, 200), distributions=(BUYERS, make_revenue(0.025)))
MORE_REVENUE = make_two_arms((2000, 200), (1, 5), (BUYERS, BUYERS))
STUDIES = [
    (
        "mean, 20 and 80 skewed rows of one population",
        make_two_arms((20, 80), distributions=(draw_skewed, draw_skewed)),
        MEAN,
    ),
    ("mean, 20 and 80 rows, SDs 3 and 1", make_two_arms((20, 80), (3, 1)), MEAN, 10_000),
    ("mean, 20 and 80 rows, SDs 1 and 3", make_two_arms((20, 80), (1, 3)), MEAN, 10_000),
    ("mean, 20 and 80 skewed rows, SDs 3 and 1", make_two_arms((20, 80), (3, 1), (draw_skewed, draw_skewed)), MEAN),
    ("mean, the same, one-sided", make_two_arms((20, 80), (3, 1), SKEWED), MEAN | GREATER),
    (
        "mean, 20 and 80 lognormal rows, SDs 3 to 1",
        make_two_arms((20, 80), (3, 1), (draw_lognormal, draw_lognormal)),
        MEAN,
    ),
    ("mean, 30 and 30 skewed rows, SDs 3 and 1", make_two_arms((30, 30), (3, 1), SKEWED), MEAN),
    ("mean, 5 and 20 rows, SDs 3 and 1", make_two_arms((5, 20), (3, 1)), MEAN),
    ("mean, the same, one-sided", make_two_arms((5, 20), (3, 1)), MEAN | GREATER),
    ("mean, 8 and 8 rows, SDs 3 and 1", make_two_arms((8, 8), (3, 1)), MEAN),
    ("mean, 3,000 and 300 rows, 0.5% events", make_two_arms((3000, 300), distributions=(RARE, RARE)), MEAN, 1000),
    ("mean, 2,000 and 200 rows of revenue", make_two_arms((2000, 200), distributions=(BUYERS, BUYERS)), MEAN),
    ("mean, the same with 5% and 2.5% buyers", HALF_BUYERS, MEAN),
    ("mean, the same, one-sided", HALF_BUYERS, MEAN | LESS, 1000),
    ("mean, the same in clusters of 2", add_blocks(HALF_BUYERS, lambda index: index // 2), MEAN | CLUSTERS, 1000),
    ("mean, the same in 2 strata", add_blocks(HALF_BUYERS, lambda index: index % 3 > 0), MEAN | STRATA, 1000),
    (
        "mean, 4,500 and 500 rows of milder revenue, 5% and 2.5% buyers",
        make_two_arms((4500, 500), distributions=(MILD_BUYERS, make_revenue(0.025, 1.2))),
        MEAN,
    ),
    ("median, 30 split and 90 agreed ratings", make_two_arms((30, 90), distributions=(SPLIT, AGREED)), MEDIAN),
    ("median, 50 and 50 ratings, skewed opposite ways", make_two_arms((50, 50), distributions=(LOW, HIGH)), MEDIAN),
    ("median, 50 and 50 integers, SD 10", make_two_arms((50, 50), distributions=(draw_rounded, draw_rounded)), MEDIAN),
    ("median, 20 and 80 rows, SDs 3 and 1", make_two_arms((20, 80), (3, 1)), MEDIAN),
    ("median, 20 and 80 rows, SDs 1 and 3", make_two_arms((20, 80), (1, 3)), MEDIAN),
    ("median, 30 and 30 rows, SDs 1 and 3", make_two_arms((30, 30), (1, 3)), MEDIAN),
    ("median, 8 and 8 rows, SDs 1 and 3", make_two_arms((8, 8), (1, 3)), MEDIAN),
    ("median, 6 and 6 rows, SDs 1 and 3", make_two_arms((6, 6), (1, 3)), MEDIAN),
    (
        "variance, 20 and 80 skewed rows of one population",
        make_two_arms((20, 80), distributions=(draw_skewed, draw_skewed)),
        VAR,
    ),
    ("variance, 20 and 80 rows, means 3 SDs apart", make_two_arms((20, 80), means=(0, 3)), VAR),
    (
        "variance, 20 and 80 skewed rows, means 3 SDs apart",
        make_two_arms((20, 80), (1, 1), (draw_skewed, draw_skewed), (0, 3)),
        VAR,
    ),
    ("variance, 8 and 8 rows, means 3 SDs apart", make_two_arms((8, 8), means=(0, 3)), VAR),
    (
        "variance, 20 Laplace and 80 normal rows",
        make_two_arms((20, 80), distributions=(draw_laplace, draw_normal)),
        VAR,
    ),
    (
        "variance, 20 normal and 80 Laplace rows",
        make_two_arms((20, 80), distributions=(draw_normal, draw_laplace)),
        VAR,
    ),
    (
        "own function (trimmed mean), 20 and 80 rows, SDs 3 and 1",
        make_two_arms((20, 80), (3, 1)),
        USER_STATISTIC | {"replicates": 39},
    ),
    ("correlation, 30 independent rows", make_uncorrelated(30, np.ones_like), COR),
    ("correlation, 50 rows, SD of y is abs(x)", make_uncorrelated(50, np.abs), COR),
    ("correlation, the same in 5 confounded strata of 20", draw_confounded, COR | STRATA),
    ("correlation, 20 clusters with one x each", draw_dosed_clusters, COR | CLUSTERS),
    ("mean, 4 confounded strata, SDs 3 and 1", make_strata(UNEVEN, (3, 1)), MEAN | STRATA),
    ("mean, 4 confounded strata, SDs 1 and 3", make_strata(UNEVEN, (1, 3)), MEAN | STRATA),
    ("mean, 4 confounded strata, skewed, SDs 1 and 3", make_strata(UNEVEN, (1, 3), SKEWED), MEAN | STRATA),
    ("mean, 20 strata of 4 and 1 rows, SDs 1 and 3", make_strata([(4, 1)] * 20, (1, 3)), MEAN | STRATA),
    ("median, 4 confounded strata", make_strata(UNEVEN), MEDIAN | STRATA),
    ("mean, 6 and 6 clusters", make_clusters((6, 6)), MEAN | CLUSTERS),
    ("mean, 10 and 30 clusters, SDs 3 and 1", make_clusters((10, 30), (3, 1)), MEAN | CLUSTERS),
    ("median, 10 and 30 clusters, SDs 3 and 1", make_clusters((10, 30), (3, 1)), MEDIAN | CLUSTERS),
    ("mean, 20 pairs, SDs 1 and 3", make_pairs(20, (1, 3)), MEAN | PAIRS),
    ("median, 20 pairs, SDs 1 and 3", make_pairs(20, (1, 3)), MEDIAN | PAIRS),
    ("variance, 20 pairs, means 2.1 SDs apart", make_pairs(20, means=(0, 3)), VAR | PAIRS),
    ("family: 5 correlated columns", make_outcomes(), MEAN | {"x": "x,y,z,u,v"}, 1000),
    ("family: the same with 10% missing values", make_outcomes(0.1), MEAN | {"x": "x,y,z,u,v"}, 1000),
    (
        "family: mean, median and SD",
        make_two_arms((30, 30), distributions=(draw_skewed, draw_skewed)),
        MEAN | {"stat": "mean,median,sd"},
        1000,
    ),
    ("family: 5 groups of 6 to 80 rows", draw_groups, MEAN | {"by": "block"}, 1000),
    ("family: 3 arms of 20 against a baseline", draw_four_arms, MEAN, 1000),
    (
        "power: mean, 3,000 and 300 rows, 0.5% and 2.5% events",
        make_two_arms((3000, 300), distributions=(RARE, LESS_RARE)),
        MEAN,
        500,
    ),
    ("power: mean, 2,000 and 200 rows of revenue, times 5", MORE_REVENUE, MEAN),
    (
        "power: mean, the same in clusters of 2",
        add_blocks(MORE_REVENUE, lambda index: index // 2),
        MEAN | CLUSTERS,
        500,
    ),
    ("power: mean, the same in 2 strata", add_blocks(MORE_REVENUE, lambda index: index % 3 > 0), MEAN | STRATA, 500),
    (
        "power: mean, 4,500 and 500 rows of milder revenue, times 2",
        make_two_arms((4500, 500), (1, 2), (MILD_BUYERS,) * 2),
        MEAN,
        1000,
    ),
    ("power: mean, 80 and 20 rows, up 0.6 SD", make_two_arms((80, 20), means=(0, 0.6)), MEAN),
    (
        "power: mean, 80 and 20 skewed rows, up 0.6 SD",
        make_two_arms((80, 20), distributions=SKEWED, means=(0, 0.6)),
        MEAN,
    ),
    (
        "power: mean, 80 and 20 skewed rows, down 0.6 SD",
        make_two_arms((80, 20), distributions=SKEWED, means=(0, -0.6)),
        MEAN,
    ),
    ("power: mean, 20 and 5 rows, up 1.3 SDs", make_two_arms((20, 5), means=(0, 1.3)), MEAN),
    ("power: median, 6 and 6 rows, up 2 SDs", make_two_arms((6, 6), means=(0, 2)), MEDIAN, 1000),
    ("power: variance, 80 and 20 rows, SDs 1 and 1.5", make_two_arms((80, 20), (1, 1.5)), VAR, 1000),
    ("power: variance, 80 and 20 rows, SDs 1.5 and 1", make_two_arms((80, 20), (1.5, 1)), VAR, 1000),
]


def measure_rejection_rate(title, draw, options, dataset_count=DATASET_COUNT):
    """Return the cells of a study: its title, its number of data sets, and the proportion with p ≤ 0.05."""
    options = {"replicates": REPLICATES} | options
    datasets = [draw(np.random.default_rng([1, seed])) for seed in range(dataset_count)]
    if title.startswith("family"):
        runs = [rs.permute(dataset, seed=seed, **options) for seed, dataset in enumerate(datasets)]
        p_values = [min(result_row["p_adjusted"] for result_row in run.to_dict()["results"]) for run in runs]
    else:
        # One run, in which each data set is a group.
        columns = {name: np.concatenate([dataset[name] for dataset in datasets]) for name in datasets[0]}
        columns["dataset"] = np.repeat(np.arange(dataset_count), [len(dataset["x"]) for dataset in datasets])
        p_values = rs.permute(columns, by="dataset", **options).to_frame().p_value
    return [title, f"{dataset_count:,}", f"{np.mean(np.array(p_values) <= 0.05):.1%}"]


def measure_study(index):
    """Return the cells of `STUDIES[index]`. It takes an index because a study's closures can't be pickled."""
    return measure_rejection_rate(*STUDIES[index])


if __name__ == "__main__":
    patterns = sys.argv[1:]
    selected = [index for index, study in enumerate(STUDIES) if all(pattern in study[0] for pattern in patterns)]
    with ProcessPoolExecutor() as pool:
        rows = pool.map(measure_study, selected)
        publish_table(None if patterns else "permute.md", "size", ["test and data", "data sets", "p ≤ 0.05"], rows)
