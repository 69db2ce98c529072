"""`permute` against SciPy, and against loops over all permutations."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import resample_cli as rs
from resample_cli.engine.permutation.test_statistics import quantiles
from tests.support.permutation import (
    compute_p_value,
    compute_welch_t,
    enumerate_masks,
    enumerate_null,
    make_two_arms,
    run_test,
    run_tests,
)
from tests.support.processes import run_shell

A, B = [12, 15, 9, 14, 11, 10], [16, 13, 19, 17, 21, 15]
COMMAND = "permute d.csv --x x --diff arm"


def test_reference_values(cli):
    cli.save(**make_two_arms(A, B, unit=[*range(6)] * 2))
    (row,), (paired,) = cli.rows(COMMAND), cli.rows(f"{COMMAND} --paired unit")
    assert (row["p_value"], row["p_adjusted"], row["exact"]) == (12 / 924, 12 / 924, True)
    assert (row["estimate"], row["n"], row["contrast"]) == (pytest.approx(5), 12, "b - a")
    assert row["test_value"] == pytest.approx(stats.ttest_ind(B, A, equal_var=False).statistic)
    assert (paired["p_value"], paired["test_value"]) == (4 / 64, pytest.approx(stats.ttest_rel(B, A).statistic))
    assert cli.values(f"{COMMAND} --baseline b --alternative less", "p_value") == [6 / 924]


def test_enumerates_up_to_replicates_and_otherwise_includes_observed():
    assert run_test(make_two_arms(A, B), replicates=924)["exact"]
    row = run_test(make_two_arms(A, np.add(B, 100)), replicates=99, alternative="greater")
    assert (row["exact"], row["p_value"], row["arrangements"]) == (False, 1 / 100, 99)


SMALL_ARMS = st.lists(st.integers(0, 6), min_size=2, max_size=5)


@given(SMALL_ARMS, SMALL_ARMS, st.sampled_from(["two-sided", "less", "greater"]), st.sampled_from([0, 1e3, 1e7]))
def test_ties_are_invariant_to_unit_and_offset(a, b, alternative, offset):
    data = make_two_arms(np.divide(a, 10) + offset, np.divide(b, 10) + offset)
    p_value = run_test(data, alternative=alternative)["p_value"]
    assert p_value == run_test(make_two_arms(a, b), alternative=alternative)["p_value"]
    if len(a) == len(b):
        assert p_value == compute_p_value(enumerate_null(compute_welch_t, np.r_[a, b], len(a)), alternative)


@pytest.mark.parametrize(("stat", "compute_statistic"), [("median", np.median), ("var", lambda x: np.var(x, ddof=1))])
@given(st.lists(st.integers(0, 9), min_size=8, max_size=8))
def test_small_equal_arms_take_the_plain_difference(stat, compute_statistic, x):
    row = run_test(make_two_arms(*np.reshape(x, (2, 4)) / 10 + 1000), stat=stat)
    assert row["p_value"] == compute_p_value(
        enumerate_null(lambda a, b: compute_statistic(b) - compute_statistic(a), np.array(x), 4)
    )


@pytest.mark.parametrize("stat", ["mean", "median"])
@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
def test_far_apart_arms_tie_only_with_their_mirror_image(rng, stat, unit):
    a, b = rng.normal(size=(2, 5))
    assert run_test(make_two_arms(a * unit, (b + 1e9) * unit))["p_value"] == 2 / 252
    assert (
        run_test(make_two_arms(a * unit, b * unit), stat=stat)["p_value"]
        == run_test(make_two_arms(a, b), stat=stat)["p_value"]
    )


def test_sampled_p_values_match_scipy(rng):
    a, b = rng.normal(0.9, 3, 11), rng.normal(size=12)
    expected = stats.ttest_ind(
        a, b, equal_var=False, method=stats.PermutationMethod(20_000, rng=0), alternative="greater"
    )
    assert run_test(make_two_arms(a, b), alternative="less")["p_value"] == pytest.approx(expected.pvalue, abs=0.015)


def compute_fligner_rust_z(a, b, probability):
    def compute_spacing(x):
        position, span = probability * (len(x) - 1), 1.96 * np.sqrt(len(x) * probability * (1 - probability))
        low, high = max(int(np.floor(position - span)), 0), min(int(np.ceil(position + span)), len(x) - 1)
        return (np.sort(x)[high] - np.sort(x)[low]) / (high - low) * len(x)

    ranks = stats.rankdata(np.r_[a, b]) - 1
    above = np.clip(
        0.5 + (ranks - np.quantile(ranks, probability)) / np.sqrt(len(ranks) * probability * (1 - probability)), 0, 1
    )
    effect = above[len(a) :].mean() - above[: len(a)].mean()
    f, g, m, n = 1 / compute_spacing(a), 1 / compute_spacing(b), len(a), len(b)
    return effect * (m * f + n * g) / (m + n) / np.sqrt(probability * (1 - probability) * (g**2 / m + f**2 / n))


@pytest.mark.parametrize(("probability", "size"), [(0.5, 4), (0.8, 4), (0.5, 6)])
def test_quantiles_are_studentized(rng, probability, size):
    x = rng.normal(size=12)
    row = run_test(make_two_arms(x[:size], x[size:]), stat=f"quantile:{probability}")
    assert row["p_value"] == compute_p_value(
        enumerate_null(lambda a, b: compute_fligner_rust_z(a, b, probability), x, size)
    )


def test_quantile_p_value_is_independent_of_window_radius(rng, monkeypatch):
    a, b = rng.normal(size=1000), rng.normal(0.1, 2, 3000)
    row = run_test(make_two_arms(a, b), stat="median", replicates=200)
    assert row["test_value"] == pytest.approx(compute_fligner_rust_z(a, b, 0.5))
    for radius in (0, 1000):
        monkeypatch.setattr(quantiles, "_INITIAL_RADIUS", radius)
        assert run_test(make_two_arms(a, b), stat="median", replicates=200)["p_value"] == row["p_value"]


def test_equal_medians_have_p_value_one():
    row = run_test(make_two_arms([1] * 40 + [3] * 60, [3] * 60 + [5] * 40), stat="median")
    assert (row["estimate"], row["p_value"]) == (0, 1)


def test_variances_are_studentized_on_the_log_scale(rng):
    def compute_studentized_ratio(a, b):
        squares = [(x - x.mean()) ** 2 for x in (a, b)]
        error = np.sqrt(sum(values.var(ddof=1) / len(values) / values.mean() ** 2 for values in squares))
        return np.log(b.var(ddof=1) / a.var(ddof=1)) / error

    a, b = rng.normal(size=5), rng.normal(1, 3, 7)
    variant_p_values = [
        compute_p_value(enumerate_null(compute_studentized_ratio, x, 5))
        for x in (np.r_[a, b], np.r_[a - a.mean(), b - b.mean()])
    ]
    assert [row["p_value"] for row in run_tests(make_two_arms(a, b), stat="var,sd")] == [max(variant_p_values)] * 2


def test_spread_test_ignores_a_large_difference_in_means(rng):
    a = rng.normal(size=30)
    assert run_test(make_two_arms(a, 1.05 * a + 1e6), stat="sd", replicates=500)["p_value"] > 0.5


@pytest.mark.parametrize("stat", ["cor", "cov", "ratio", "alpha", "coef"])
def test_statistics_of_two_columns(rng, stat):
    x = rng.normal(3, 1, 200)
    y = np.repeat([-1, 2], 100) * x + rng.normal(size=200)
    row = run_tests(make_two_arms(x[:100], x[100:], y=y), y="y", stat=stat, replicates=199)[-1]
    expected = rs.bootstrap(make_two_arms(x[:100], x[100:], y=y), x="x", y="y", stat=stat, diff="arm", replicates=199)
    assert (row["estimate"], row["p_value"]) == (pytest.approx(expected.to_frame().estimate.iloc[-1]), 1 / 200)


def test_user_functions(rng):
    def compute_range(frame):
        assert list(frame) == ["x"]
        return np.ptp(frame.x)

    x = rng.normal(size=8)
    assert run_test(make_two_arms(x[:4], x[4:]), stat=compute_range)["p_value"] == compute_p_value(
        enumerate_null(lambda a, b: np.ptp(b) - np.ptp(a), x, 4)
    )
    custom, builtin = run_tests(make_two_arms(x[:3], x[3:]), stat=[lambda frame: frame.x.mean(), "mean"])
    assert (custom["test_value"], custom["p_value"]) == (pytest.approx(builtin["test_value"]), builtin["p_value"])


def test_user_function_is_studentized_by_each_arms_jackknife(rng):
    def compute_trimmed_mean(x):
        return stats.trim_mean(x, 0.2)

    def compute_influences(x):
        jackknife = np.array([compute_trimmed_mean(np.delete(x, row)) for row in range(len(x))])
        return (len(x) - 1) * (jackknife.mean() - jackknife)

    a, b = 10 * rng.normal(size=20), rng.normal(size=80)
    pseudo_values = [compute_trimmed_mean(x) + compute_influences(x) for x in (a, b)]
    row = run_test(make_two_arms(a, b), stat=lambda frame: compute_trimmed_mean(frame.x), replicates=19)
    assert row["test_value"] == pytest.approx(run_test(make_two_arms(*pseudo_values), replicates=19)["test_value"])


def test_user_function_ties_are_invariant_to_offset():
    x, mean = np.array([1, 2, 3, 5, 2, 4, 6, 7]), lambda frame: frame.x.mean()
    row = run_test(make_two_arms(x[:4] / 10 + 1e8, x[4:] / 10 + 1e8), stat=mean)
    assert row["p_value"] == compute_p_value(enumerate_null(compute_welch_t, x, 4))


def test_undefined_permutations_are_excluded():
    row = run_test(
        make_two_arms([1, 2, 3], [4, 5, 6]), stat=lambda frame: np.nan if frame.x.sum() == 10 else frame.x.sum()
    )
    assert row["p_value"] == 2 / 14 and "6 permutations are excluded" in row["note"]


def test_correlations(rng):
    x, y = rng.normal(size=(2, 7))
    expected = stats.pearsonr(x, y, alternative="less", method=stats.PermutationMethod())
    row = run_test({"x": x, "y": y}, y="y", diff=None, alternative="less")
    assert (row["estimate"], row["p_value"], row["exact"]) == (*map(pytest.approx, expected), True)

    x, y = (values - values.mean() for values in rng.normal(size=(2, 300)))
    products = x * np.vstack([y, rng.permuted(np.tile(y, (10_000, 1)), axis=1)])
    statistics = products.sum(axis=1) / np.linalg.norm(products, axis=1)
    row = run_test({"x": x, "y": y}, y="y", diff=None)
    assert (row["test_value"], row["p_value"]) == (
        pytest.approx(statistics[0]),
        pytest.approx(compute_p_value(statistics), abs=0.025),
    )


def test_outlier_does_not_mask_a_perfect_correlation():
    x = 3.0 ** np.arange(10)
    assert run_test({"x": x, "y": 2 * x + 1}, y="y", diff=None)["p_value"] < 0.01


def test_a_correlation_by_whole_clusters(rng):
    cluster = np.repeat(np.arange(5), [2, 3, 4, 3, 2])
    data = {"x": rng.normal(size=5)[cluster], "y": rng.normal(size=14), "z": rng.normal(size=14), "c": cluster}
    forward, backward = (run_test(data, x=x, y=y, diff=None, group="c") for x, y in ("xy", "yx"))
    assert forward["arrangements"] == 120 and forward["p_value"] == backward["p_value"]
    with pytest.raises(rs.DataError, match="Both 'z' and 'y' vary"):
        run_test(data, x="z", y="y", diff=None, group="c")


def test_balanced_strata(rng):
    x = rng.normal(size=(3, 4)) + np.c_[[0, 5, 9]]
    masks = [np.concatenate(stratum_masks) for stratum_masks in product(enumerate_masks(4, 2), repeat=3)]
    data = {"x": x.ravel(), "arm": np.where(masks[0], "a", "b"), "s": np.repeat([0, 1, 2], 4)}
    assert run_test(data, stratify="s")["p_value"] == compute_p_value(
        [compute_welch_t(x.flat[mask], x.flat[~mask]) for mask in masks]
    )


@pytest.mark.parametrize("stat", ["mean", "median"])
def test_simpsons_paradox(cli, rng, stat):
    in_b, stratum = np.repeat([0, 1, 0, 1], [70, 30, 30, 70]), np.repeat([0, 1], 100)
    x = 5 * stratum - in_b + rng.normal(size=200)
    cli.save(x=x, arm=np.where(in_b, "b", "a"), s=stratum)
    command = f"{COMMAND} --stratify s --stat {stat}"
    (row,) = cli.rows(command)
    assert row["estimate"] > 0 > row["test_value"] and row["p_value"] < 0.01
    assert "is lower for b than for a within strata" in " ".join(cli(command).out.split())
    assert "Pooling the strata reverses the sign" in " ".join(cli(command).out.split())
    cells = pd.Series(x).groupby([in_b, stratum]).agg(stat)
    assert row["within_strata"] == pytest.approx((cells[1] - cells[0]).mean())


@pytest.mark.parametrize(("stat", "header"), [("mean", "difference within strata"), ("coef --y y", "test value")])
def test_stratified_table_and_conclusion_omit_the_pooled_difference(cli, stat, header):
    arm, stratum = np.repeat([0, 1, 0, 1], [90, 10, 50, 50]), np.repeat([0, 1], 100)
    x = np.arange(200) % 5
    cli.save(x=x + 1000 * stratum, y=x * x + 50 * stratum, arm=arm, s=stratum)
    command = f"{COMMAND} --stratify s --stat {stat} -B 99"
    output = " ".join(cli(command).out.split())
    assert header in output and "clear evidence of a difference within strata" in output
    for row in cli.rows(command):
        assert row["estimate"] and f"{row['estimate']:.3g}" not in output


def test_single_stratum_reports_its_difference():
    row = run_test(make_two_arms(A, B, s=[1] * 12), stratify="s")
    assert row["within_strata"] == row["estimate"] == pytest.approx(5)


def test_cluster_ids_are_nested_within_strata(rng):
    cluster = np.repeat(np.arange(12), 2)
    data = {"x": rng.normal(size=24), "arm": cluster % 2, "s": cluster // 4, "unique": cluster, "reused": cluster % 4}
    unique, reused = (rs.permute(data, x="x", diff="arm", stratify="s", group=name) for name in ("unique", "reused"))
    assert reused.to_dict()["results"] == unique.to_dict()["results"]
    assert "nested within 's'" in reused.warnings[0] and not unique.warnings


def test_whole_clusters(rng):
    x, cluster = rng.normal(size=(7, 3)), np.repeat(np.arange(7), 3)
    row = run_test(make_two_arms(x[:3].ravel(), x[3:].ravel(), c=cluster), group="c")
    assert (row["arrangements"], row["p_value"]) == (
        35,
        compute_p_value(enumerate_null(compute_welch_t, x.mean(axis=1), 3)),
    )


def test_clusters_of_pairs_with_an_unpaired_row(rng):
    a, b = rng.normal(size=(2, 12))
    data = pd.DataFrame(make_two_arms([*a, 0], b, unit=[*range(13), *range(12)])).assign(
        c=lambda frame: frame.unit // 2
    )
    run = rs.permute(data.sample(frac=1, random_state=0), x="x", diff="arm", paired="unit", group="c")
    totals = (b - a).reshape(6, 2).sum(axis=1)
    assert run.to_frame().p_value[0] == compute_p_value([totals @ signs for signs in product([1, -1], repeat=6)])
    assert "leaves out 1 row whose 'unit'" in run.warnings[0]


def test_paired_quantiles_use_the_within_pair_correlation(rng):
    a = rng.normal(size=400)
    b = a + 0.15 + 0.2 * rng.normal(size=400)
    paired = run_test(make_two_arms(a, b, unit=[*range(400)] * 2), stat="median", paired="unit", replicates=999)
    assert paired["test_value"] > 2 * compute_fligner_rust_z(a, b, 0.5) and paired["p_value"] < 0.01


def test_max_t(rng):
    x, y = rng.normal(size=(2, 9)) + np.repeat([0, 1.5], [4, 5])
    distributions = np.abs([enumerate_null(compute_welch_t, values, 4) for values in (x, y)])
    rows = run_tests(make_two_arms(x[:4], x[4:], y=1e6 * y, copy=x), x="x,y,copy")
    expected = [np.mean(distributions.max(axis=0) >= values[0] - 1e-9) for values in distributions]
    assert [row["p_adjusted"] for row in rows] == [*expected, expected[0]]


def test_groups_are_independent_and_a_tiny_group_does_not_inflate_adjustment():
    twice = pd.concat([pd.DataFrame(make_two_arms(A, B, g=g)) for g in "pq"])
    assert [row["p_adjusted"] for row in run_tests(twice, by="g")] == pytest.approx([1 - (1 - 12 / 924) ** 2] * 2)
    tiny = pd.concat([twice[:12], pd.DataFrame(make_two_arms([0, 0.01], [5, 5.01], g="q"))])
    assert run_tests(tiny, by="g")[0]["p_adjusted"] == 12 / 924


def test_each_arm_is_permuted_with_the_baseline_alone():
    data = pd.concat([pd.DataFrame(make_two_arms(A, B)), pd.DataFrame({"x": [900, -500, 70], "arm": "c"})])
    assert [(row["contrast"], row["arrangements"]) for row in run_tests(data)] == [("b - a", 924), ("c - a", 84)]
    assert run_tests(data)[0]["p_value"] == 12 / 924


def test_missing_values_are_dropped_per_column(rng):
    first, second = run_tests(make_two_arms(A, B, y=[np.nan, *A[1:], *B]), x="x,y")
    assert (first["p_value"], second["n"], second["p_value"]) == (
        12 / 924,
        11,
        run_test(make_two_arms(A[1:], B))["p_value"],
    )


@pytest.mark.parametrize("options", [{}, {"stratify": "s"}, {"group": "c"}, {"diff": None, "y": "dose"}])
def test_missing_values_keep_duplicate_columns_coupled(rng, options):
    x, rows = rng.normal(size=400), np.arange(400)
    data = make_two_arms(
        x[:200], x[200:], copy=np.where(rows % 97, x, np.nan), s=rows % 3, c=rows // 2, dose=rows // 200
    )
    for row in run_tests(data, x="x,copy", replicates=2000, **options):
        assert row["p_value"] <= row["p_adjusted"] < row["p_value"] + 0.12


def test_note_reports_too_few_permutations(cli):
    cli.save(**make_two_arms([1, 2, 3], [7, 8, 9], flat=1))
    assert "below 0.1, since there are only 20 permutations" in cli.rows(COMMAND)[0]["note"]
    assert "could not have reached p = 0.05" in cli(COMMAND).out
    assert "raise -B" in cli.rows(f"{COMMAND} -B 9")[0]["note"]
    assert cli.values("permute d.csv --x flat --diff arm --stat mean,median,sd", "p_value") == [1, 1, 1]


def test_untestable_group_does_not_affect_other_groups(cli):
    rows = cli.rows("permute auto.csv --x mpg --diff origin --by cylinders -B 200")
    assert [row["group"] for row in rows if row["p_value"]] == ["4", "4", "6", "6"]
    assert rows[0]["note"] == "one of the two arms has no rows"


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--x x", 2, "a difference or a correlation"),
        ("--y x --diff arm", 2, "Use --x"),
        ("--x x --diff arm --weights unit", 2, "no --weights"),
        ("--formula x~unit --diff arm", 2, "no --formula"),
        ("--x x --diff arm --rng r", 2, "--rng"),
        ("--x x --y unit --paired unit", 2, "needs --diff"),
        ("--x x --diff arm --paired unit --stratify unit", 2, "already a stratum"),
        ("--x x --diff arm --alternative up", 2, "two-sided"),
        ("--x x --diff arm --group unit", 1, "both arms"),
        ("--x x --diff arm --stratify arm", 1, "no stratum of 'arm' has both arms"),
        ("--x x --diff arm --paired unit --group arm", 1, "groups of pairs"),
        ("--x x --y flat", 1, "'flat' is constant"),
        ("--x x --y arm --stat coef --diff unit", 1, "--y of numbers"),
    ],
)
def test_invalid_options_are_rejected(cli, options, status, words):
    cli.save(**make_two_arms(A, B, unit=[*range(6)] * 2, flat=1))
    cli.refuses(f"permute d.csv {options}", status, words)


def test_all_output_formats(cli):
    command = "permute auto.csv --x mpg,weight --stat mean,sd --diff origin -B 200"
    table = cli(f"{command} --plot null.svg").out
    assert max(map(len, table.splitlines())) <= 80 and table.count("adjusted p\n") == 1 and cli(command).out == table
    assert "Welch" in Path("null.svg").read_text() and "unproven, not ruled out" in " ".join(table.split())
    assert cli(f"{command} -o p.csv").status == 0 and pd.read_csv("p.csv").p_value.tolist() == pytest.approx(
        cli.values(command, "p_value")
    )
    assert cli(f"{command} --format markdown").out.count("\n") == 10


def test_one_sided_verdict_names_the_tested_direction(cli):
    cli.save(**make_two_arms(A, B))
    assert "not clear evidence of a negative difference" in " ".join(cli(f"{COMMAND} --alternative less").out.split())


def test_infinite_statistic_is_reported_and_plotted(cli):
    cli.save(**make_two_arms([0] * 5, [1] * 5))
    assert "higher for b than for a" in cli(f"{COMMAND} --plot null.png").out


def test_a_small_run_imports_neither_pandas_nor_scipy(cli):
    process = run_shell(
        "resample permute auto.csv --x mpg --stat mean,median,sd --diff origin -B 99",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert process.returncode == 0 and not re.search(r"\| +(pandas|scipy)$", process.stderr, re.M)
