"""The bootstrap's replicates, textbook intervals, groups, warnings and user functions."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.linear_model import LogisticRegression

from resample_cli import parallel
from resample_cli.columns import Column
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.sampling.batches import draw_batch
from resample_cli.engine.sampling.design import SamplingDesign, build_sampling_design
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.engine.statistics.registry import STATISTICS, declare_quantile
from tests.support.intervals import get_bounds
from tests.support.oracles import AUTO, build_exact_design, compute_exact_coefficients


def compute_alpha(x, y):
    (xx, xy), (_, yy) = np.cov(x, y)
    return (yy - xy) / (xx + yy - 2 * xy)


def fit_logistic(x, y):
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13).fit(x[:, None], y)
    return [fit.intercept_[0], fit.coef_[0, 0]]


REFERENCE_STATISTICS = {
    "mean": lambda x, y: x.mean(),
    "median": lambda x, y: np.median(x),
    "quantile:0.8": lambda x, y: np.quantile(x, 0.8),
    "sd": lambda x, y: x.std(ddof=1),
    "var": lambda x, y: x.var(ddof=1),
    "alpha": compute_alpha,
    "cor": lambda x, y: np.corrcoef(x, y)[0, 1],
    "cov": lambda x, y: np.cov(x, y)[0, 1],
    "ratio": lambda x, y: y.sum() / x.sum(),
    "coef": lambda x, y: np.polyfit(x, y, 1)[::-1],
}


@pytest.fixture
def pair(cli, rng):
    x = rng.lognormal(size=60)
    y = x + rng.normal(size=60)
    cli.save(x=x, y=y, arm=np.repeat(["a", "b"], [40, 20]), g=np.arange(60) // 2)
    return x, y


def compute_scipy_interval(data, statistic, replicates, method="bca", **options):
    previous_result = SimpleNamespace(bootstrap_distribution=np.asarray(replicates))
    result = stats.bootstrap(
        data, statistic, n_resamples=0, bootstrap_result=previous_result, method=method, vectorized=False, **options
    )
    return approx(tuple(result.confidence_interval), rel=1e-9)


@pytest.mark.parametrize("name", [*REFERENCE_STATISTICS, "logistic"])
@given(st.integers(0, 10**6), st.sampled_from(["rows", "strata", "groups", "both", "blocks"]))
def test_replicates_and_jackknife_equal_the_reference_statistic(name, seed, sampling):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 12, 80)
    groups = Column("g", codes, tuple("abcdefghijkl")) if sampling in ("groups", "both") else None
    strata = Column("s", codes % 2, ("a", "b")) if sampling in ("strata", "both") else None
    _, design = build_sampling_design(80, strata, groups, 7 if sampling == "blocks" else None)
    x = rng.lognormal(size=80).round(1 + seed % 3)
    y = Column("y", x + rng.normal(size=80))
    if name == "logistic":
        y = Column("y", (np.log(x + 0.1) / 2 > rng.logistic(size=80)).astype(int), ("no", "yes"))
    spec = declare_quantile(name, 0.8) if ":" in name else STATISTICS.get(name, STATISTICS["coef"])
    [statistic] = spec.build(StatisticInputs([Column("x", x)], y), [DesignMatrixSpec()])

    def compute_expected(rows):
        return approx(
            np.ravel(REFERENCE_STATISTICS.get(name, fit_logistic)(x[rows], y.values[rows])), rel=1e-8, abs=1e-9
        )

    assert statistic.estimate == compute_expected(slice(None))
    batch = draw_batch(design, rng, 3)
    for index, values in enumerate(statistic.make_evaluator(design)(batch)):
        assert values == compute_expected(batch.get_rows(index)) == statistic.compute_on_rows(batch.get_rows(index))
    if name != "logistic":
        jackknife_values = np.vstack([values for _, values in statistic.compute_jackknife(design)])
        for unit in range(0, design.unit_count, 3):
            assert jackknife_values[unit] == compute_expected(
                design.expand_to_rows(np.arange(design.unit_count)) != unit
            )


@pytest.mark.parametrize("tail", [1, 2.5])
def test_replicates_of_a_high_degree_on_a_long_tail(rng, tail):
    x, y, design = rng.lognormal(0, tail, 50), rng.normal(size=50), SamplingDesign.from_row_count(50)
    [statistic] = STATISTICS["coef"].build(StatisticInputs([Column("x", x)], Column("y", y)), [DesignMatrixSpec(6)])
    batch = draw_batch(design, rng, 12)
    for index, values in enumerate(statistic.make_evaluator(design)(batch)):
        rows = batch.get_rows(index)
        assert values == approx(
            compute_exact_coefficients(build_exact_design([x[rows]], 6), y[rows]).astype(float), rel=1e-8, abs=0
        )


@pytest.mark.parametrize("degree", [2, 4])
@pytest.mark.parametrize("noise", [1e-3, 1e-9])
def test_replicates_of_a_nearly_exact_fit_are_accurate_and_seldom_refitted(rng, degree, noise):
    x, design = np.append(rng.uniform(size=59), 3), SamplingDesign.from_row_count(60)
    y, batch = 1 + 2 * x + 3 * x**2 + noise * rng.normal(size=60), draw_batch(design, rng, 12)

    def count_refits(y):
        [statistic] = STATISTICS["coef"].build(
            StatisticInputs([Column("x", x)], Column("y", y)), [DesignMatrixSpec(degree)]
        )
        statistic.compute_on_rows = Mock(wraps=statistic.compute_on_rows)
        return statistic.make_evaluator(design)(batch), statistic.compute_on_rows.call_count

    replicates, refits = count_refits(y)
    assert refits <= count_refits(rng.normal(size=60))[1]
    for index, values in enumerate(replicates):
        rows = batch.get_rows(index)
        exact = compute_exact_coefficients(build_exact_design([x[rows]], degree), y[rows]).astype(float)
        assert values == approx(exact, rel=1e-8, abs=0)


def test_a_bootstrap_in_memory_imports_nothing_for_dask():
    code = "import sys, resample_cli as rs; rs.bootstrap({'x': [1, 2, 4], 'y': [3, 1, 2]}, x='x', y='y')"
    modules = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True)
    assert "statistics.regression" in modules and "bucket" not in modules


@pytest.mark.parametrize("name", ["sd", "cor", "alpha", "mean"])
def test_replicates_without_a_huge_outlier_keep_their_precision(rng, name):
    x, y, design = np.append(rng.normal(size=29), 1e12), rng.normal(size=30), SamplingDesign.from_row_count(30)
    [statistic] = STATISTICS[name].build(StatisticInputs([Column("x", x)], Column("y", y)), [DesignMatrixSpec()])
    batch = draw_batch(design, rng, 20)
    expected = [REFERENCE_STATISTICS[name](x[batch.get_rows(index)], y[batch.get_rows(index)]) for index in range(20)]
    assert statistic.make_evaluator(design)(batch)[:, 0] == approx(expected, rel=1e-9)


@pytest.mark.parametrize("method", ["bca", "percentile", "basic"])
def test_intervals_equal_scipys_on_the_same_replicates(cli, pair, method):
    rows, replicates = cli.replicates(
        f"bootstrap d.csv --x x --y y --stat {','.join(REFERENCE_STATISTICS)} -B 999 --ci {method}"
    )
    functions = [
        *list(REFERENCE_STATISTICS.values())[:-1],
        lambda x, y: np.polyfit(x, y, 1)[1],
        lambda x, y: np.polyfit(x, y, 1)[0],
    ]
    for row, name, function in zip(rows, replicates, functions, strict=True):
        assert get_bounds(row) == compute_scipy_interval(pair, function, replicates[name], method, paired=True), name
        assert (row["se"], row["bias"]) == approx((replicates[name].std(), replicates[name].mean() - row["estimate"]))
        assert row["ci_method"] == method


def test_normal_interval_and_formula_se(cli, pair):
    [row] = cli.rows("bootstrap d.csv --x x --ci normal")
    assert get_bounds(row) == approx(stats.norm.interval(0.95, row["estimate"] - row["bias"], row["se"]))
    assert row["formula_se"] == approx(stats.sem(pair[0]))


def test_monte_carlo_error_is_the_sd_of_the_se_over_seeds(cli, pair):
    rows = pd.DataFrame(cli.rows(f"bootstrap d.csv --x x -B 300 --seed {seed}")[0] for seed in range(60))
    assert rows.mc_se.mean() == approx(rows.se.std(), rel=0.25)


def test_the_jackknife_follows_the_sampling_design(cli, pair):
    x = pair[0]
    [row], replicates = cli.replicates("bootstrap d.csv --x x --diff arm --stat sd --ci bca")
    assert get_bounds(row) == compute_scipy_interval(
        (x[:40], x[40:]), lambda a, b: b.std(ddof=1) - a.std(ddof=1), replicates.x
    )
    [row], replicates = cli.replicates("bootstrap d.csv --x x --stratify arm --stat sd --ci bca")
    assert get_bounds(row) == compute_scipy_interval(
        (x[:40], x[40:]), lambda a, b: np.append(a, b).std(ddof=1), replicates.x
    )
    [row], replicates = cli.replicates("bootstrap d.csv --x x --group g --stat sd --ci bca")
    assert get_bounds(row) == compute_scipy_interval(
        (np.arange(30),), lambda g: x.reshape(30, 2)[g].std(ddof=1), replicates.x
    )
    [row] = cli.rows("bootstrap d.csv --x x --block 4 --ci bca")
    assert row["ci_method"] == "percentile" and "blocks" in row["note"]


def test_ties_with_the_estimate_count_half_whatever_the_rounding(cli):
    counts = np.array([1, 1, 1, 2, 2, 3, 3, 3, 7, 7])
    cli.save(whole=counts, tenths=counts / 10)
    integers, tenths = cli.rows("bootstrap d.csv --x whole,tenths --ci bca")
    assert get_bounds(tenths) == approx(np.array(get_bounds(integers)) / 10)
    [row], replicates = cli.replicates("bootstrap d.csv --x whole --ci bca")
    assert get_bounds(row) == compute_scipy_interval((counts,), np.mean, replicates.whole.round(9))


def test_logistic_coefficients(cli, rng):
    x = rng.normal(size=400)
    y = x > rng.logistic(size=400)
    cli.save(x=x, y=y)
    rows, replicates = cli.replicates("bootstrap d.csv --y y --x x -B 2000 --ci bca")
    matrix = np.column_stack([np.ones(400), x])
    fitted = stats.logistic.cdf(matrix @ fit_logistic(x, y))
    textbook = np.sqrt(np.linalg.inv(matrix.T * (fitted * (1 - fitted)) @ matrix).diagonal())
    assert [row["formula_se"] for row in rows] == approx(textbook, rel=1e-8)
    exact = compute_scipy_interval((x, y), lambda x, y: fit_logistic(x, y)[1], replicates.x, paired=True).expected
    assert get_bounds(rows[1]) == approx(exact, abs=0.02 * rows[1]["se"])


def test_a_separating_level_affects_only_its_coefficient(cli, rng):
    x, kind = rng.normal(size=120), np.repeat(["a", "b", "c"], [55, 55, 10])
    y = (x > rng.logistic(size=120)) & (kind != "c")
    cli.save(x=x, kind=kind, y=y)
    cli.save("rest.csv", x=x[:110], kind=kind[:110], y=y[:110])
    *others, last = cli.rows("bootstrap d.csv --y y --x x,kind -B 200")
    assert (last["term"], last["ci_low"]) == ("kind[c]", None) and "separation" in last["note"]
    assert [row["estimate"] for row in others] == approx(cli.values("bootstrap rest.csv --y y --x x,kind -B 2"))


def test_an_aliased_predictor_gets_no_coefficient(cli, rng):
    a, b, y = rng.normal(size=(3, 40)).round(2)
    cli.save(a=a, b=b, total=(a + b).round(2), y=y)
    line = "bootstrap d.csv --y y -B 300 --x a,b"
    *others, aliased = cli.rows(f"{line},total")
    assert aliased["estimate"] is None and "collinear" in aliased["note"]
    assert others == [approx(row) for row in cli.rows(line)]
    rows = cli.rows(f"{line},total --degree 2")
    exact = np.linalg.lstsq(np.column_stack([a * 0 + 1, a, a * a, b, b * b, (a + b) ** 2]), y)[0]
    assert [row["estimate"] for row in rows if row["term"] != "total"] == approx(exact)


def test_by_gives_the_estimates_of_each_group(cli):
    rows = cli.rows("bootstrap auto.csv --x mpg,weight --stat mean,median --by origin -B 500")
    expected = pd.read_csv("auto.csv").groupby("origin")[["mpg", "weight"]].agg(["mean", "median"])
    assert len(rows) == 12
    assert [row["estimate"] for row in rows] == approx(
        [expected[row["term"], row["statistic"]][int(row["group"])] for row in rows]
    )


def test_a_group_of_one_row_has_no_interval(cli):
    cli.save(x=[1, 2, 4, 9], g=list("aaab"))
    _, single = cli.rows("bootstrap d.csv --x x --by g")
    assert (single["estimate"], single["se"]) == (9, None) and "one row" in single["note"]


@pytest.mark.parametrize("stat", ["mean", "median"])
def test_diff_in_either_order_is_a_mirror_image(cli, rng, stat):
    x = rng.lognormal(size=30)
    cli.save(x=x, forward=np.repeat(["a", "b"], [20, 10]), reverse=np.repeat(["b", "a"], [20, 10]))
    [forward], [reverse] = (
        cli.rows(f"bootstrap d.csv --x x --stat {stat} --diff {name}") for name in ("forward", "reverse")
    )
    assert forward["estimate"] == approx(
        REFERENCE_STATISTICS[stat](x[20:], None) - REFERENCE_STATISTICS[stat](x[:20], None)
    )
    assert (forward["estimate"], *get_bounds(forward)) == approx(
        (-reverse["estimate"], -reverse["ci_high"], -reverse["ci_low"])
    )


def test_designs_that_cannot_be_drawn(cli):
    cli.refuses("bootstrap default.csv --y default --x income --stat coef,cor", 2, "classes")
    cli.refuses("bootstrap auto.csv --x mpg --block 392", 1, "--block")
    cli.refuses("bootstrap default.csv --x income --group student --diff default", 1, "both samples")


def test_a_constant_column(cli):
    cli.save(x=[0.1] * 30)
    for row in cli.rows("bootstrap d.csv --x x --stat mean,median,sd"):
        assert row["se"] == 0 and get_bounds(row) == (row["estimate"],) * 2 and row["note"]


def test_bca_of_a_tied_median(cli):
    cli.save(x=[1, 2, 2, 3])
    report = cli.json("bootstrap d.csv --x x --stat median --ci bca")
    assert (report["results"][0]["ci_method"], *get_bounds(report["results"][0])) == ("percentile", 1, 3)
    assert "only 4 rows" in report["warnings"][0]


def test_few_replicates_or_clusters_are_warned_about(cli):
    assert "extreme replicates" in cli.json(f"bootstrap {AUTO} -B 10 --ci bca")["warnings"][0]
    assert "only 13 groups" in cli.json(f"bootstrap {AUTO} --group year --ci bca")["warnings"][0]
    assert cli.json(f"bootstrap {AUTO}")["warnings"] == []


@pytest.mark.parametrize(("levels", "is_affected"), [("A" * 9 + "B", [False, True]), ("B" * 9 + "A", [True, True])])
def test_a_rare_level_fails_only_the_terms_that_need_it(cli, rng, levels, is_affected):
    cli.save(x=list(levels), y=rng.normal(size=10))
    rows, replicates = cli.replicates("bootstrap d.csv --y y --x x -B 1000 --ci bca")
    assert [row["failed"] / 1000 for row in rows] == approx(np.array(is_affected) * 0.9**10, abs=0.05)
    assert list(replicates.isna().sum()) == [row["failed"] for row in rows]
    assert "are excluded" in cli("bootstrap d.csv --y y --x x -B 100 --ci bca").err


def test_undefined_statistics(cli, rng):
    x = rng.normal(size=30).round(2)
    cli.save(x=x, y=(x + 0.3).round(2), flat=1, balanced=[0.1, 0.2, -0.3] * 10)
    cli.refuses("bootstrap d.csv --stat alpha --x x --y y", 1, "is constant")
    cli.refuses("bootstrap d.csv --stat cor --x flat --y y", 1, "'flat' is constant")
    cli.refuses("bootstrap d.csv --stat ratio --x balanced --y y", 1, "sums to zero")


@pytest.mark.parametrize("method", ["bca", "percentile", "basic", "normal"])
def test_a_lower_level_lies_inside_a_higher(cli, pair, method):
    [inner], [outer] = (cli.rows(f"bootstrap d.csv --x x --ci {method} --level {level}") for level in (0.5, 0.95))
    assert outer["ci_low"] < inner["ci_low"] < inner["ci_high"] < outer["ci_high"]


def test_the_number_of_threads_changes_nothing(cli, monkeypatch):
    lines = [
        "bootstrap default.csv --y income --x balance -B 500",
        "cv default.csv --y income --x balance --degree 1..9",
    ]
    monkeypatch.setattr(parallel, "WORKER_COUNT", 3)
    threaded = [cli.json(line) for line in lines]
    monkeypatch.setattr(parallel, "WORKER_COUNT", 1)
    assert [cli.json(line) for line in lines] == threaded


USER_MODULE = """
def compute_sd(frame):
    return frame["x"].std()
def compute_two_values(frame):
    return {"low": frame["x"].min(), "rows": len(frame)}
def compute_autocorrelation(frame):
    return frame["x"].autocorr()
def fail_without_maximum(frame):
    return 1 / int(frame["x"].max() > 7)
def return_list(frame):
    return [1, 2]
def compute_proportions(frame):
    return {"two": (frame.code == 2).mean(), "yes": (frame.word == "yes").mean(), "off": (~frame.flag).mean()}
def average_clusters(frame):
    return frame.groupby("g").x.sum().mean() / 2
"""


def test_a_user_function_equals_the_builtin_statistic(cli, pair):
    Path("custom.py").write_text(USER_MODULE)
    for sampling in ("", "--group g", "--stratify arm", "--rng r"):
        user_row, builtin_row = cli.rows(
            f"bootstrap d.csv --x x --stat custom.py:compute_sd,sd -B 200 --ci bca {sampling}"
        )
        assert (user_row["se"], *get_bounds(user_row)) == approx((builtin_row["se"], *get_bounds(builtin_row)))
    low, rows = cli.rows("bootstrap d.csv --stat custom.py:compute_two_values -B 50")
    assert (low["term"], low["estimate"], rows["term"], rows["se"]) == ("low", pair[0].min(), "rows", 0)
    cli.refuses("bootstrap d.csv --x y --stat custom.py:compute_sd", 1, "KeyError", "line 3")
    cli.refuses("bootstrap d.csv --stat custom.py:return_list", 1, "a number or a mapping")


def test_a_function_sees_the_files_types_whatever_the_options(cli):
    Path("custom.py").write_text(USER_MODULE)
    cli.save(code=[1, 2] * 12, word=["yes", "no", "no"] * 8, flag=[True, True, True, False] * 6)
    for options in ("", "--x word,flag --stratify code --stat mean"):
        assert cli.values(f"bootstrap d.csv -B 20 --stat custom.py:compute_proportions {options}")[:3] == approx(
            [1 / 2, 1 / 3, 1 / 4]
        )


def test_copies_of_a_cluster_get_distinct_ids(cli, pair):
    Path("custom.py").write_text(USER_MODULE)
    user_row, builtin_row = cli.rows(
        "bootstrap d.csv --x x --group g --stat custom.py:average_clusters,mean -B 100 --ci bca"
    )
    assert get_bounds(user_row) == approx(get_bounds(builtin_row))


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("method", ["auto", "bca"])
def test_extreme_scales(cli, pair, scale, method):
    cli.save(x=pair[0], scaled=pair[0] * scale)
    unscaled, scaled = cli.rows(f"bootstrap d.csv --x x,scaled --stat var --ci {method}")
    assert np.array(get_bounds(scaled)) / scale**2 == approx(get_bounds(unscaled))


def test_the_reference_level_of_a_group_is_one_that_it_has(cli, rng):
    cli.save(y=rng.normal(size=80), x=list("ABCC") * 10 + list("BC") * 20, g=np.repeat(["p", "q"], 40))
    rows = cli.rows("bootstrap d.csv --y y --x x --by g -B 100")
    assert [row["term"] for row in rows if row["se"]] == ["intercept", "x[B]", "x[C]", "intercept", "x[C]"]


def test_too_little_effective_data_is_warned_about(cli):
    cli.save(x=[1] * 3 + [0] * 117, arm=np.repeat(["a", "b"], 60), g=np.maximum(np.arange(120), 90))
    assert "fewer than five rows" in cli("bootstrap d.csv --x x --diff arm --ci bca").err
    assert "few large groups" in cli("bootstrap d.csv --x x --group g --ci bca").err


def test_a_function_that_fails_on_some_replicates(cli):
    Path("custom.py").write_text(USER_MODULE)
    cli.save(x=range(9))
    report = cli.json("bootstrap d.csv --stat custom.py:fail_without_maximum -B 300")
    assert 70 < report["results"][0]["failed"] < 140 and "ZeroDivisionError" in " ".join(report["warnings"])


def test_a_function_sees_blocks_in_order_and_large_inputs_a_grouped_jackknife(cli, rng):
    Path("custom.py").write_text(USER_MODULE)
    cli.save(x=np.convolve(rng.normal(size=1503), np.ones(4), "valid") ** 2)
    [row] = cli.rows("bootstrap d.csv --stat custom.py:compute_autocorrelation --block 50 -B 100")
    assert abs(row["bias"]) < 0.05 < row["ci_low"]
    user_row, builtin_row = cli.rows("bootstrap d.csv --x x --stat custom.py:compute_sd,sd -B 400 --ci bca")
    assert get_bounds(user_row) == approx(get_bounds(builtin_row), abs=0.15 * builtin_row["se"])
