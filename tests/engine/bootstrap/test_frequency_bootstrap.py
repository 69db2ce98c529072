"""The bootstrap of a table of counts, against that of the expanded table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import resample_cli as rs

DETERMINISTIC_METHODS = {"exact", "korn-graubard", "woodruff", "jackknife", "profile", "log-mover"}
STATISTICS = {
    "column": {"x": "y", "stat": "mean,sd,var"},
    "quantiles": {"x": "y", "stat": "median,quantile:0.8"},
    "proportion": {"x": "event"},
    "heavy tail": {"x": "revenue"},
    "pair": {"x": "x", "y": "y", "stat": "cor,cov,ratio,alpha"},
    "linear": {"x": "x,z", "y": "y"},
    "logistic": {"x": "x", "y": "event", "model": "logistic"},
    "multinomial": {"x": "x", "y": "grade"},
    "poisson": {"x": "x", "y": "visits", "model": "poisson"},
}
DESIGNS = {
    "rows": {},
    "diff": {"diff": "arm"},
    "relative": {"diff": "arm", "relative": True},
    "by": {"by": "arm"},
    "strata": {"stratify": "stratum"},
    "clusters": {"group": "cluster"},
    "survey": {"group": "cluster", "stratify": "stratum"},
    "diff of clusters": {"diff": "arm", "group": "cluster"},
    "within strata": {"diff": "arm", "stratify": "stratum"},
}


def make_table(seed=0, row_count=120, max_frequency=6):
    rng = np.random.default_rng(seed)
    cluster, x = rng.integers(0, 36, row_count), rng.normal(5, 1, row_count).round(1)
    columns = {
        "x": x,
        "z": rng.choice(["u", "v"], row_count),
        "y": (2 * x + rng.normal(0, 2, row_count)).round(1),
        "event": (rng.random(row_count) < 0.4).astype(int),
        "grade": rng.choice(["a", "b", "c"], row_count),
        "visits": rng.poisson(x),
        "revenue": (rng.random(row_count) < 0.15) * rng.lognormal(2, 1.5, row_count),
        "cluster": cluster,
        "arm": cluster % 2,
        "stratum": cluster % 3,
        "n": rng.integers(1, max_frequency + 1, row_count),
    }
    return pd.DataFrame(columns)


def compare_with_expanded(table, replicates=1500, se_tolerance=0.15, **options):
    expanded = table.loc[table.index.repeat(table.n)].drop(columns="n")
    expected = rs.bootstrap(expanded, iid=True, replicates=replicates, **options).to_dict()["results"]
    result = rs.bootstrap(table, weights="n", weight_type="frequency", replicates=replicates, **options).to_dict()
    for row, expected_row in zip(result["results"], expected, strict=True):
        assert all(row[key] == expected_row[key] for key in ("term", "n", "ci_method"))
        keys = ["estimate", "formula_se", "unstratified_estimate"]
        is_mover_exact = row["statistic"].startswith(("median", "quantile")) or row["term"] == "event"
        if row["ci_method"] in DETERMINISTIC_METHODS or (row["ci_method"] == "mover" and is_mover_exact):
            keys += ["ci_low", "ci_high", "p_value"]
        for key in keys:
            assert row[key] == (expected_row[key] and pytest.approx(expected_row[key], 1e-5, 1e-9)), key
        assert [arm["n"] for arm in row["arms"] or ()] == [arm["n"] for arm in expected_row["arms"] or ()]
        is_stable = row["se"] and row["ci_low"] is not None and row["ci_high"] is not None
        if se_tolerance and is_stable and row["mc_se"] < 0.04 * row["se"]:
            assert row["se"] == pytest.approx(expected_row["se"], se_tolerance)
            tolerance = se_tolerance * (row["ci_high"] - row["ci_low"])
            for key in ("ci_low", "ci_high"):
                assert row[key] == pytest.approx(expected_row[key], abs=tolerance)


@pytest.mark.simulation
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("statistic", STATISTICS)
def test_matches_the_expanded_table(statistic, design):
    compare_with_expanded(make_table(), **STATISTICS[statistic], **DESIGNS[design])


@given(
    st.integers(0, 999),
    st.integers(25, 60),
    st.sampled_from([2, 40]),
    st.sampled_from(list(STATISTICS)),
    st.sampled_from(list(DESIGNS)),
)
def test_matches_on_any_table(seed, row_count, max_frequency, statistic, design):
    table = make_table(seed, row_count, max_frequency)
    compare_with_expanded(table, 50, None, **STATISTICS[statistic], **DESIGNS[design])


@pytest.mark.parametrize("design", ["rows", "strata", "clusters"])
@pytest.mark.parametrize("ci", ["bca", "studentized"])
@pytest.mark.parametrize("statistic", ["column", "quantiles", "linear", "logistic"])
def test_other_interval_methods(statistic, ci, design):
    table = make_table(row_count=60, max_frequency=30)
    compare_with_expanded(table, se_tolerance=0.25, ci=ci, **STATISTICS[statistic], **DESIGNS[design])


@pytest.mark.parametrize("statistic", ["column", "quantiles", "linear"])
def test_strata_with_cells_of_one_observation(statistic):
    table = make_table(row_count=90)
    table["block"], table["arm"] = np.maximum(np.arange(90) // 2, 15), np.arange(90) % 2
    table.loc[40:, "n"] = np.where(table.arm[40:], 1, table.n[40:])
    compare_with_expanded(table, diff="arm", stratify="block", **STATISTICS[statistic])


@pytest.mark.parametrize("formula", ["y ~ poly(x, 3)", "y ~ ns(x, 4) + z", "C(event) ~ bs(x, 5)"])
def test_knots_and_orthogonal_polynomials_count_the_copies(formula):
    compare_with_expanded(make_table(), 50, None, formula=formula)


@pytest.mark.parametrize(
    "options", [{"block": 5}, {"rng": "r"}, {"stat": lambda frame: frame.y.max() + frame.y.mean()}]
)
def test_options_that_need_individual_rows(options):
    compare_with_expanded(make_table()[["y", "n"]], 100, 1e-9, x="y", **options)


def test_separation():
    table = pd.DataFrame({"arm": list("aabccc"), "event": [0, 1, 0, 0, 1, 1], "n": [90, 10, 50, 70, 20, 10]})
    compare_with_expanded(table, 200, None, y="event", x="arm", model="logistic")


def test_a_pair_with_a_frequency_is_that_many_pairs():
    pairs = pd.DataFrame({"before": [0, 0, 1, 1], "after": [0, 1, 0, 1], "n": [50, 20, 8, 30]})
    expanded = pairs.loc[pairs.index.repeat(pairs.n)]
    actual, expected = (
        rs.bootstrap(
            frame.assign(unit=np.arange(len(frame))).melt(["unit", "n"]),
            x="value",
            diff="variable",
            paired="unit",
            **options,
        ).to_frame()[["estimate", "n", "ci_low", "ci_high", "p_value"]]
        for frame, options in [(pairs, {"weights": "n", "weight_type": "frequency"}), (expanded, {})]
    )
    assert actual.to_numpy() == pytest.approx(expected.to_numpy())


def test_conversion_counts(cli):
    cli.save(arm=list("AABB"), converted=[1, 0, 1, 0], n=[200, 9800, 300, 9700])
    command = "bootstrap d.csv --x converted --diff arm --weights n --weight-type frequency"
    result = cli.json(command)
    [row] = result["results"]
    assert (round(row["ci_low"], 4), round(row["ci_high"], 4), row["n"]) == (0.0056, 0.0144, 20_000)
    assert (result["data"]["used"], result["data"]["observations"]) == (4, 20_000)
    assert "20,000 observations in 4 rows" in cli(command).out


@pytest.mark.parametrize("design", ["rows", "diff", "within strata"])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_billions_of_copies(statistic, design):
    """Multiplying the counts by 10,000 divides the width of the interval by 100."""
    table, options = make_table(row_count=80), STATISTICS[statistic] | DESIGNS[design]
    small, large = (
        rs.bootstrap(
            table.assign(n=table.n * factor), weights="n", weight_type="frequency", replicates=1000, **options
        ).to_frame()
        for factor in (10**5, 10**9)
    )
    assert large.estimate.tolist() == pytest.approx(small.estimate.tolist(), 1e-5, 1e-6)
    assert (large.n == small.n * 10**4).all()
    if statistic != "quantiles":
        assert (100 * (large.ci_high - large.ci_low)).tolist() == pytest.approx(
            (small.ci_high - small.ci_low).tolist(), 0.2
        )
        assert (large.ci_high - large.ci_low).tolist() == pytest.approx((2 * 1.96 * large.se).tolist(), 0.25)


def test_rare_events_among_billions():
    table = pd.DataFrame({"arm": list("AABB"), "event": [1, 0, 1, 0], "n": [200, 10**10, 400, 10**10]})
    result = rs.bootstrap(
        table, y="event", x="arm", model="logistic", weights="n", weight_type="frequency", replicates=2000
    )
    row, se = result.to_dict()["results"][1], np.sqrt(1 / 200 + 1 / 400)
    assert (row["estimate"], row["formula_se"]) == pytest.approx((np.log(2), se), 1e-6)
    assert (row["se"], row["ci_high"] - row["ci_low"]) == pytest.approx((se, 2 * 1.96 * se), 0.05)


def test_a_few_events_among_hundreds_of_billions():
    table = pd.DataFrame({"arm": list("AABB"), "event": [1, 0, 1, 0], "n": [3, 10**11, 7, 10**11]})
    options = {"y": "event", "x": "arm", "model": "logistic", "weights": "n", "weight_type": "frequency"}
    assert rs.bootstrap(table, replicates=20, **options).to_frame().estimate[1] == pytest.approx(np.log(7 / 3))
    assert rs.predict(table, **options).to_dict()["model"]["coefficients"][1]["estimate"] == pytest.approx(
        np.log(7 / 3)
    )
