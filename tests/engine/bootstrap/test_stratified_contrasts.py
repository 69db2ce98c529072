"""bootstrap --diff --stratify, which compares the arms within strata."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import resample_cli as rs

RAMP = [(180, 20), (60, 60), (10, 40)]
TINY = [(1, 1), (3, 1), (1, 2), (2, 2)] * 15


def make_experiment(rng, cell_sizes, effect=1):
    """Return strata whose levels are 10 SDs apart. `cell_sizes` has each stratum's row counts in arms a and b."""
    strata, is_treated = np.divmod(np.repeat(np.arange(2 * len(cell_sizes)), np.ravel(cell_sizes)), 2)
    values = 20 + 10 * (strata % 4) + effect * is_treated + rng.normal(size=len(strata))
    frame = pd.DataFrame({"x": values, "arm": np.array(["a", "b"])[is_treated], "week": strata})
    return frame.assign(weight=rng.uniform(1, 3, len(frame))).sample(frac=1, random_state=0)


def run_bootstrap(frame, **options):
    return rs.bootstrap(frame, **{"x": "x", "diff": "arm", "stratify": "week", "replicates": 400, **options})


def get_result(frame, **options):
    return run_bootstrap(frame, **options).to_dict()["results"][-1]


def compute_standardized_means(frame):
    totals = frame.assign(total=frame.x * frame.weight).groupby(["week", "arm"])[["total", "weight"]].sum()
    means = (totals.total / totals.weight).unstack().dropna()
    return np.average(means, axis=0, weights=frame.groupby("week").weight.sum()[means.index])


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=8), st.booleans(), st.booleans())
def test_the_estimate_is_the_size_weighted_difference(cell_sizes, is_weighted, relative):
    frame = make_experiment(np.random.default_rng(0), [(4, 3), *cell_sizes])
    row = get_result(frame, relative=relative, weights="weight" if is_weighted else None, replicates=20)
    before, after = compute_standardized_means(frame if is_weighted else frame.assign(weight=1))
    assert [arm["estimate"] for arm in row["arms"]] == approx([before, after])
    assert row["estimate"] == approx(after / before - 1 if relative else after - before)
    assert row["n"] == 7 + sum(sum(sizes) for sizes in cell_sizes if all(sizes))


def test_the_standard_error_is_neymans(rng):
    frame = make_experiment(rng, RAMP)
    cells = frame.groupby(["week", "arm"]).x
    variances = (cells.var() / cells.size()).groupby("week").sum()
    expected = np.sqrt(variances @ frame.week.value_counts(normalize=True) ** 2)
    row = get_result(frame, replicates=4000)
    assert row["se"] == approx(expected, rel=0.04)
    assert row["ci_high"] - row["ci_low"] == approx(2 * 2 * expected, rel=0.1)
    assert row["unstratified_estimate"] == approx(frame.groupby("arm").x.mean().diff()["b"])


@pytest.mark.parametrize(
    "options", [{"weights": "weight"}, {"group": "cluster"}, {"stat": "ratio", "x": "weight", "y": "total"}]
)
def test_the_levels_of_the_strata_add_no_variance(rng, options):
    frame = make_experiment(rng, RAMP)
    frame["cluster"] = frame.arm + pd.Series(rng.integers(0, 12, len(frame))).astype(str)
    frame["total"] = frame.x + 1000 * frame.week * (options.get("stat") == "ratio")
    frame["weight"] = 1 if "stat" in options else frame.weight
    level = frame.assign(x=frame.x - 10 * frame.week, total=frame.x - 10 * frame.week)
    assert get_result(frame, **options)["se"] == approx(get_result(level, **options)["se"])


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("stat", ["mean", "median", "sd"])
def test_strata_of_two_rows_are_pairs(rng, stat, relative):
    frame, options = make_experiment(rng, [(1, 1)] * 40), {"stat": stat, "relative": relative, "replicates": 1000}
    row, paired = get_result(frame, **options), get_result(frame, stratify=None, paired="week", **options)
    keys = ("estimate", "se", "ci_low", "ci_high")
    assert [row[key] for key in keys] == approx([paired[key] for key in keys], abs=0.1 * paired["se"])


def test_tiny_strata_get_the_variance_of_their_differences(rng):
    frame = make_experiment(rng, [(3, 1), (1, 3)] * 30)
    differences = frame.groupby(["week", "arm"]).x.mean().unstack().diff(axis=1).b
    assert get_result(frame, replicates=4000)["se"] == approx(stats.sem(differences), rel=0.05)


@pytest.mark.parametrize("cell_sizes", [RAMP, TINY])
@pytest.mark.parametrize("effect", [0, 1])
def test_it_agrees_with_permute(rng, cell_sizes, effect):
    frame = make_experiment(rng, cell_sizes, effect)
    [test] = rs.permute(frame, x="x", diff="arm", stratify="week", replicates=400).to_dict()["results"]
    assert (get_result(frame)["p_value"] < 0.05) == (test["p_value"] < 0.05) == bool(effect)


@pytest.mark.parametrize("cell_sizes", [RAMP, TINY])
@pytest.mark.parametrize("stat", ["median", "quantile:0.9", "var", "cor", "ratio", "coef"])
def test_no_statistic_is_confounded_by_the_strata(rng, cell_sizes, stat):
    frame = make_experiment(rng, cell_sizes, effect=0).assign(y=lambda rows: rows.x**2 + 20 * rows.weight)
    row = get_result(frame, stat=stat, y="y" if stat in ("cor", "ratio", "coef") else None, level=0.99)
    assert row["ci_low"] < 0 < row["ci_high"]
    assert row["estimate"] == approx(row["arms"][1]["estimate"] - row["arms"][0]["estimate"])


@pytest.mark.parametrize(("stat", "method"), [("median", "median"), ("sd", "std")])
@pytest.mark.parametrize("ci", ["auto", "bca"])
def test_large_cells_give_the_mean_of_their_own_statistics(rng, stat, method, ci):
    frame = make_experiment(rng, RAMP)
    values = frame.groupby(["week", "arm"]).x.agg(method).unstack()
    row = get_result(frame, stat=stat, ci=ci)
    expected = np.average(values, axis=0, weights=frame.groupby("week").size())
    assert [arm["estimate"] for arm in row["arms"]] == approx(expected)
    assert 3 * row["se"] < row["ci_high"] - row["ci_low"] < 1  # the strata's levels, 10 apart, don't widen it


def test_a_function_is_computed_in_each_stratum(rng):
    def compute_mean(rows):
        return rows.x.mean()

    frame = make_experiment(rng, RAMP)
    row, built_in = get_result(frame, stat=compute_mean, replicates=40), get_result(frame, replicates=40)
    assert row["estimate"] == approx(built_in["estimate"]) and row["se"] == approx(built_in["se"], rel=0.4)
    with pytest.raises(rs.DataError, match="Merge the small strata"):
        get_result(make_experiment(rng, TINY), stat=compute_mean)


@pytest.mark.parametrize("cell_sizes", [RAMP, TINY])
@pytest.mark.parametrize("step", [0, 1.1])
def test_a_column_that_is_constant_within_strata_has_no_difference(rng, cell_sizes, step):
    row = get_result(make_experiment(rng, cell_sizes).assign(x=lambda rows: 0.3 + step * rows.week))
    assert row["estimate"] == 0 and row["p_value"] in (None, 1)


def test_strata_that_lack_an_arm(rng):
    frame = make_experiment(rng, [(30, 0), (20, 20), (0, 7)])
    assert "excluded: 37 rows in 'b' against 'a'" in run_bootstrap(frame).warnings[0]
    rows = run_bootstrap(frame.assign(late=frame.week > 0), by="late").to_dict()["results"]
    assert "no stratum of 'week'" in rows[0]["note"] and rows[1]["n"] == 40
    nested = frame[frame.week != 1]
    with pytest.raises(rs.DataError, match="No stratum of 'week'"):
        run_bootstrap(nested)
    for options in ({"weights": "weight"}, {"stratify": "arm"}):
        assert get_result(nested, **options)["estimate"] == approx(21, abs=1)


def test_the_verdict_gives_the_pooled_difference_too(cli, rng):
    frame = make_experiment(rng, RAMP)
    frame.to_csv("d.csv", index=False)
    command = "bootstrap d.csv --x x --diff arm --stratify week --weights weight -B 200"
    [row], output = cli.rows(command), " ".join(cli(command).out.split())
    assert "within strata of week" in output and f"would give {row['unstratified_estimate']:.1f}"[:-1] in output
    *_, domains = cli.rows("bootstrap d.csv --y x --x arm --stratify week --weights weight -B 20")
    assert "arm as --x" in output and domains["estimate"] == approx(row["unstratified_estimate"])


def make_events(cell_sizes, event_counts):
    """Return rows whose `x` is 1 in the first `event_counts` rows of each cell, and otherwise 0."""
    sizes = np.ravel(cell_sizes)
    strata, is_treated = np.divmod(np.repeat(np.arange(len(sizes)), sizes), 2)
    events = np.concatenate(
        [np.arange(size) < count for size, count in zip(sizes, np.ravel(event_counts), strict=True)]
    )
    return pd.DataFrame({"x": 1.0 * events, "arm": np.array(["a", "b"])[is_treated], "week": strata})


def get_output(cli, frame, command):
    frame.to_csv("d.csv", index=False)
    return " ".join(cli(f"{command} d.csv --x x --diff arm --stratify week -B 400 --iid").out.split())


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("has_amounts", [False, True])
def test_a_small_cell_without_events_is_no_finding(rng, relative, has_amounts):
    cell_sizes = [(2700, 20), (1500, 1500)]
    frame = make_events(cell_sizes, [(135, 0), (75, 75)])
    amounts = rng.uniform(1, 2, len(frame)) if has_amounts else 1
    assert get_result(frame.assign(x=frame.x * amounts), relative=relative, iid=True)["p_value"] > 0.1
    frame = make_events(cell_sizes, [(135, 5), (75, 375)])
    assert get_result(frame.assign(x=frame.x * amounts), relative=relative, iid=True)["p_value"] < 0.01


@pytest.mark.parametrize("has_amounts", [False, True])
@pytest.mark.parametrize("treated_counts", [[1] * 20, [1, 2] * 10])
def test_tiny_cells_that_lack_the_rare_values_are_no_finding(rng, has_amounts, treated_counts):
    frame = make_events([(50, count) for count in treated_counts], [(2, 0)] * 20)
    frame["x"] *= rng.lognormal(size=len(frame)) if has_amounts else 1
    row = get_result(frame, iid=True)
    assert row["ci_low"] < row["estimate"] < 0 < row["ci_high"]


def test_a_cell_of_one_row_takes_the_variance_of_its_stratum(rng):
    cell_sizes = np.array([(300, 1)] + [(200, 200)] * 7)
    frame = make_experiment(rng, cell_sizes)
    weights = cell_sizes.sum(axis=1) / cell_sizes.sum()
    true_se = np.sqrt(weights**2 @ (1 / cell_sizes).sum(axis=1))
    row = get_result(frame, iid=True)
    assert row["ci_high"] - row["ci_low"] == approx(2 * 1.96 * true_se, rel=0.25)


@pytest.mark.parametrize("stat", ["mean", "median"])
def test_the_verdict_reports_a_heterogeneous_effect(cli, rng, stat):
    frame, command = make_experiment(rng, [(100, 100)] * 3), f"bootstrap --stat {stat}"
    assert "--by week" not in get_output(cli, frame, command)
    frame["x"] += 2 * ((frame.week == 0) & (frame.arm == "b"))
    assert "The strata clearly differ in the effect" in (output := get_output(cli, frame, command))
    assert "--by week" in output


def test_an_effect_varies_on_the_scale_of_the_contrast(rng):
    frame = make_experiment(rng, [(100, 100)] * 3, effect=0)
    frame["x"] *= np.where(frame.arm == "b", 1.5, 1)
    assert "Cochran" in get_result(frame)["note"] and get_result(frame, relative=True)["note"] is None


def test_tied_medians_are_not_called_equal(cli):
    frame = make_events([(400, 100), (100, 40), (30, 1)], [(0, 0), (0, 30), (0, 0)])
    frame["x"] = 20 + 180 * frame.x + (frame.index == 0)
    output = get_output(cli, frame, "bootstrap --stat median")
    assert "from 0 to 0" in output and "Tied values" in output and "compared as a whole" in output
    assert "same in both arms" not in output and "weighted by size" not in output
    assert "the test doesn't assess that figure" in get_output(cli, frame, "permute --stat median")
