"""--diff with its arms, pairs and p-values, and how results are shown."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import resample_cli as rs
from resample_cli.engine.bootstrap.intervals import mover
from tests.support.intervals import get_bounds


def compare_arms(baseline, arm, paired=False, **options):
    columns = {"x": np.append(baseline, arm), "arm": ["a"] * len(baseline) + ["b"] * len(arm)}
    if paired:
        columns["unit"], options["paired"] = [*range(len(arm))] * 2, "unit"
    return rs.bootstrap(columns, x="x", diff="arm", **{"replicates": 500, **options}).to_dict()["results"][0]


def test_each_arm_is_compared_with_the_baseline(cli):
    means = {"1": 20.033469, "2": 27.602941, "3": 30.450633}
    rows, replicates = cli.replicates("bootstrap auto.csv --x mpg --diff origin --baseline 2 -B 100")
    assert [(row["contrast"], row["n"]) for row in rows] == [("1 - 2", 313), ("3 - 2", 147)]
    assert list(replicates) == ["1 - 2:mpg", "3 - 2:mpg"]
    assert rows[1]["arms"] == [
        approx({"label": level, "n": n, "estimate": means[level]}) for level, n in (("2", 68), ("3", 79))
    ]
    assert [row["estimate"] for row in rows] == approx([means[level] - means["2"] for level in "13"])
    relative = cli.values("bootstrap auto.csv --x mpg --diff origin --relative -B 100")
    assert relative == approx([means[level] / means["1"] - 1 for level in "23"])


def test_invalid_comparisons_are_rejected(cli):
    cli.refuses("bootstrap auto.csv --x mpg --diff origin --baseline 4", 1, "'1', '2' and '3'")
    cli.refuses("bootstrap auto.csv --x mpg --diff origin --paired year", 1, "one row for each unit")
    for option in ("--relative", "--baseline 0", "--paired year"):
        cli.refuses(f"bootstrap auto.csv --x mpg {option}", 2, "needs --diff")
    cli.save(x=[0, 0, 0, 1, 2, 4], arm=list("aaabbb"), unit=[1, 2, 3] * 2, g=[1, 1, 2, 1, 2, 2], other=range(6))
    cli.refuses("bootstrap d.csv --x x --diff arm --relative", 1, "baseline's value is zero")
    cli.refuses("bootstrap d.csv --x x --diff arm --paired unit --group g", 1, "'2' of 'unit'", "--group")
    cli.refuses("bootstrap d.csv --x x --diff arm --paired other", 1, "no unit has a row in both arms")


def test_small_arms_get_welchs_interval(rng):
    a, b = rng.normal(size=5), 3 * rng.normal(size=5)
    row, test = compare_arms(a, b), stats.ttest_ind(b, a, equal_var=False)
    assert (*get_bounds(row), row["p_value"]) == approx((*test.confidence_interval(), test.pvalue))


def test_a_relative_change_gets_fiellers_interval(rng):
    a, b = rng.normal(3, 1, 20), rng.normal(4, 1, 20)
    row = compare_arms(a, b, relative=True, replicates=5000)
    low, high = (stats.ttest_ind(b, (1 + bound) * a, equal_var=False).statistic for bound in get_bounds(row))
    assert low == approx(-high) == approx(stats.t.ppf(0.975, 38), rel=0.05)
    row = compare_arms(a - a.mean() + 0.1, b, relative=True)
    assert get_bounds(row) == (None, None) and "may be zero" in row["note"]


@given(st.floats(-3, 3), st.floats(0.1, 2), st.floats(0.1, 0.9), st.floats(0.1, 3), st.floats(-0.9, 0.9))
def test_at_each_bound_of_a_quotient_the_difference_just_reaches_zero(numerator, margin, below, above, correlation):
    numerator, denominator = (
        mover.BoundedEstimate(numerator, numerator - margin, numerator + 2 * margin),
        mover.BoundedEstimate(1, 1 - below, 1 + above),
    )
    for side, ratio in enumerate(mover.combine_quotient(numerator, denominator, correlation)):
        scaled = mover.BoundedEstimate(ratio, *sorted([ratio * denominator.low, ratio * denominator.high]))
        assert mover.combine_difference(numerator, scaled, correlation * np.sign(ratio))[side] == approx(0, abs=1e-9)


def test_a_difference_of_rare_proportions_covers_at_every_rate():
    counts = np.arange(9)
    bounds = np.array(
        [[get_bounds(compare_arms(np.arange(30) < i, np.arange(20) < j, replicates=2)) for j in counts] for i in counts]
    )
    for first, second in [(0.01, 0.01), (0.01, 0.1), (0.1, 0.02), (0.05, 0.15)]:
        probabilities = np.outer(stats.binom.pmf(counts, 30, first), stats.binom.pmf(counts, 20, second))
        assert probabilities[(bounds[..., 0] <= second - first) & (second - first <= bounds[..., 1])].sum() > 0.95


def test_pairs_are_drawn_together(cli, rng):
    before = 100 * rng.normal(size=30)
    after = before + 1 + rng.normal(size=30)
    order = rng.permutation(61)
    columns = {"x": [*before, *after, 7], "visit": ["before"] * 30 + ["after"] * 31, "id": [*range(30), *range(31)]}
    cli.save(**{name: np.array(values)[order] for name, values in columns.items()})
    report = cli.json("bootstrap d.csv --x x --diff visit --baseline before --paired id --stat mean,sd -B 999")
    mean, sd = report["results"]
    [one_sample] = rs.bootstrap({"x": after - before}, x="x", replicates=999).to_dict()["results"]
    assert mean["se"] == approx(one_sample["se"]) and np.mean(get_bounds(mean)) == approx(one_sample["estimate"])
    assert np.ptp(get_bounds(mean)) == approx(np.ptp(get_bounds(one_sample)), rel=0.1)
    assert mean["n"] == 60 and "leaves out 1 row" in report["warnings"][0]
    assert [arm["estimate"] for arm in mean["arms"]] == approx([before.mean(), after.mean()])
    assert sd["estimate"] == approx(after.std(ddof=1) - before.std(ddof=1)) and sd["se"] < 1


def test_concordant_pairs_give_an_interval_of_positive_width():
    events = 1 * (np.arange(40) < 10)
    upper = stats.binomtest(0, 40).proportion_ci().high
    assert get_bounds(compare_arms(events, events, paired=True)) == approx((-upper, upper))


@pytest.mark.parametrize("ci", ["auto", "studentized", "bca", "percentile", "basic", "normal"])
@pytest.mark.parametrize("stat", ["mean", "sd", "median", "proportion"])
def test_the_p_value_is_where_the_interval_reaches_zero(rng, ci, stat):
    a, b = rng.lognormal(size=40), 0.8 * rng.lognormal(size=30)
    if stat == "proportion":
        a, b, stat = 1 * (a > 1), 1 * (b > 1), "mean"
    p_value = compare_arms(a, b, ci=ci, stat=stat)["p_value"]
    assert 0.01 < p_value < 0.99
    inside, outside = (
        get_bounds(compare_arms(a, b, ci=ci, stat=stat, level=1 - p_value + step)) for step in (1e-4, -1e-4)
    )
    assert inside[0] <= 0 <= inside[1] and not outside[0] <= 0 <= outside[1]


def test_only_differences_coefficients_and_correlations_get_a_p_value(cli):
    rows = cli.rows("bootstrap auto.csv --x weight --y mpg --stat mean,ratio,cor,coef -B 999")
    assert [row["p_value"] is not None for row in rows] == [False, False, True, True, True]
    assert rows[2]["p_value"] == approx(2 / 1000)


def test_intervals_share_an_axis_where_their_units_agree(cli):
    out = cli("bootstrap auto.csv --y mpg --x weight,origin --categorical origin -B 50 --plot p.svg").out
    [second, third] = [line for line in out.splitlines() if line.startswith("origin[") and "●" in line]
    assert second.index("┼") == third.index("│") and second.index("●") < third.index("●")
    assert out.count("┴") == 2 and "Coefficient of weight" in Path("p.svg").read_text()
    assert all(term in out.rpartition("\n\n")[2] for term in ("weight", "origin[2]", "origin[3]"))


def test_the_verdict_covers_all_groups_and_does_not_accept_the_null(cli):
    def get_verdict(options):
        return " ".join(cli(f"bootstrap {options} -B 200").out.rpartition("\n\n")[2].split())

    assert "20.0" in get_verdict("auto.csv --x mpg --by origin") and "origin is 3" in get_verdict(
        "auto.csv --x mpg --by origin"
    )
    assert "can't tell" in get_verdict("default.csv --x income --diff default --level 0.999")
    assert "odds ratio 1.5" in get_verdict("default.csv --y default --x student")


@pytest.mark.parametrize("paired", [False, True])
def test_a_column_of_two_values_is_a_proportion(paired):
    a, b = 1 * (np.arange(100) < 4), np.zeros(100)
    proportions, prices = compare_arms(a, b, paired), compare_arms(3 + 9.99 * a, 3 + 9.99 * b, paired)
    assert get_bounds(prices) == approx(9.99 * np.array(get_bounds(proportions))) and prices["p_value"] == approx(
        proportions["p_value"]
    )
    assert get_bounds(compare_arms(9.99 * a, b, paired, relative=True)) == approx(
        get_bounds(compare_arms(a, b, paired, relative=True))
    )


def test_an_arm_that_lacks_the_rare_values_is_not_known_exactly(rng):
    a, b = rng.uniform(5, 15, 1000) * (np.arange(1000) < 20), np.zeros(100)
    pooled = stats.ttest_ind(b, a).confidence_interval()
    assert compare_arms(a, b)["ci_high"] > 0 and compare_arms(a, b, relative=True)["ci_high"] > 0
    columns = {"y": np.append(a, b), "x": np.arange(1100) >= 1000}
    assert get_bounds(rs.bootstrap(columns, x="x", y="y", replicates=20).to_dict()["results"][1]) == approx(
        pooled, rel=0.05
    )


def test_constant_differences_and_maxima_get_no_finite_interval(rng):
    assert compare_arms(np.arange(12), np.arange(12) + 1, paired=True)["p_value"] is None
    result = rs.bootstrap({"x": rng.random(40)}, stat=lambda frame: frame.x.max(), replicates=200)
    assert result.to_dict()["results"][0]["ci_high"] is None and "Raise" not in " ".join(result.warnings)


def test_a_difference_says_what_it_compares(cli, rng):
    cli.save(x=np.repeat([-10, -5], 20) + rng.normal(size=40), arm=np.repeat(["a", "b"], 20), s=np.arange(40) % 2)
    line = "bootstrap d.csv --x x --diff arm --relative -B 200"
    out = " ".join(cli(f"{line} --stratify s").out.split())
    assert "clearly higher in b than in a" in out and "within strata of s, weighted by size" in out
    assert all(text in cli(f"{line} --format markdown").out for text in ("(b - a) / a", "baseline", "| 20 |"))


def test_a_group_that_lacks_the_first_level_names_its_reference(cli, rng):
    cli.save(y=rng.normal(size=80), x=list("ABCC") * 10 + list("BC") * 20, g=np.repeat(["p", "q"], 40))
    line = "bootstrap d.csv --y y --x x --by g -B 50"
    assert cli.values(line, "reference") == [None] * 4 + ["B"] and "x[C] vs B" in cli(line).out


@pytest.mark.parametrize("model", [{"y": "y", "x": "sex,x"}, {"formula": "y ~ sex + C(x)"}, {"y": "c", "x": "sex,x"}])
def test_only_that_predictors_terms_name_the_groups_reference(rng, model):
    data = {"x": list("ABCC") * 20 + list("BC") * 40, "g": np.repeat(["p", "q"], 80), "y": rng.normal(size=160)}
    data |= {"sex": rng.choice(["f", "m"], 160), "c": rng.choice(["u", "v", "w"], 160)}
    for row in rs.bootstrap(data, by="g", replicates=20, **model).to_dict()["results"]:
        assert row["reference"] == ("B" if row["group"] == "q" and "[C]" in row["term"] else None)


def test_an_unpaired_row_counts_once_however_many_statistics_lose_it(rng):
    data = {"x": [np.nan, *rng.normal(size=59)], "unit": np.arange(60) // 2, "arm": np.arange(60) % 2}
    result = rs.bootstrap(data, x="x", stat="mean,median,sd", diff="arm", paired="unit", replicates=200)
    assert any("leaves out 1 row whose 'unit'" in line for line in result.warnings)
