"""--ci auto and studentized, each method against an outside oracle or a plain computation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

import resample_cli as rs
from resample_cli.columns import Column
from resample_cli.engine.bootstrap import leverage
from resample_cli.engine.bootstrap.replicates import RandomStream
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.sampling.batches import draw_batch
from resample_cli.engine.sampling.design import SamplingDesign, build_sampling_design
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.engine.statistics.registry import STATISTICS, declare_quantile
from tests.support.intervals import get_bounds


def get_results(columns, **options):
    """Return the result rows. A column that has the name of an option is passed as that option."""
    named = {name: name for name in columns if name in ("x", "y", "group", "stratify", "weights")}
    return rs.bootstrap(columns, **{"replicates": 200, **named, **options}).to_dict()["results"]


def make_categorical(codes):
    return Column("labels", codes, tuple(map(str, range(codes.max() + 1))))


def test_the_studentized_interval_of_a_mean_and_of_a_variance(rng):
    x, design = rng.lognormal(size=25), SamplingDesign.from_row_count(25)
    batch = draw_batch(design, RandomStream(key=(0, 0)).make_generator(0), 200)
    samples = np.array([x, *(x[batch.get_rows(index)] for index in range(200))])

    def compute_interval(values, errors):
        return values[0] - errors[0] * np.quantile((values[1:] - values[0]) / errors[1:], [0.975, 0.025])

    mean, variance, sd = get_results({"x": x}, stat="mean,var,sd")
    assert {mean["ci_method"], variance["ci_method"]} == {"studentized"}
    assert get_bounds(mean) == approx(compute_interval(samples.mean(axis=1), stats.sem(samples, axis=1)))
    log_errors = np.sqrt(stats.kurtosis(samples, axis=1) + 2)
    assert get_bounds(variance) == approx(np.exp(compute_interval(np.log(samples.var(axis=1, ddof=1)), log_errors)))
    assert get_bounds(sd) == approx(np.sqrt(get_bounds(variance)))


@pytest.mark.parametrize("name", ["mean", "var", "sd", "cov", "cor", "ratio", "alpha"])
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_each_replicates_error_is_the_delta_methods(name, seed, clustered, stratified):
    rng = np.random.default_rng(seed)
    codes = np.arange(36) // (3 if clustered else 1)
    _, design = build_sampling_design(
        36,
        make_categorical(np.arange(36) // 18) if stratified else None,
        make_categorical(codes) if clustered else None,
        None,
    )
    x, y, weights = rng.lognormal(size=(3, 36))
    [statistic] = STATISTICS[name].build(StatisticInputs([Column("x", x)], Column("y", y), weights=weights), [])
    batch = draw_batch(design, rng, 1)
    counts = batch.unit_counts[0] * 1.0

    def compute_statistic(counts):
        total_weights = counts[codes] * weights
        (xx, xy), (_, yy) = np.cov(x, y, aweights=total_weights, ddof=0)
        unbiased = 1 / (1 - batch.row_counts[0] @ weights**2 / (batch.row_counts[0] @ weights) ** 2)
        return {
            "mean": total_weights @ x / total_weights.sum(),
            "var": xx * unbiased,
            "sd": np.sqrt(xx * unbiased),
            "cov": xy * unbiased,
            "cor": xy / np.sqrt(xx * yy),
            "ratio": total_weights @ y / (total_weights @ x),
            "alpha": (yy - xy) / (xx + yy - 2 * xy),
        }[name]

    influences = (
        np.array(
            [compute_statistic(counts + step) - compute_statistic(counts) for step in 1e-7 * np.eye(design.unit_count)]
        )
        / 1e-7
    )
    drawn = np.repeat(influences, batch.unit_counts[0]).reshape(2 if stratified else 1, -1)
    [[value]], [[error]] = statistic.make_studentizer(design)(batch)
    assert value == approx(compute_statistic(counts))
    assert error == approx(np.sqrt(drawn.shape[1] * drawn.var(axis=1, ddof=1).sum()), rel=1e-4)


def test_studentized_coefficients_use_each_replicates_hc3(rng):
    x, y, design = *rng.normal(size=(2, 30)), SamplingDesign.from_row_count(30)
    [statistic] = STATISTICS["coef"].build(StatisticInputs([Column("x", x)], Column("y", y)), [DesignMatrixSpec()])
    batch = draw_batch(design, rng, 4)
    for index, errors in enumerate(statistic.make_studentizer(design)(batch)[1]):
        matrix, response = np.vander(x[batch.get_rows(index)], 2, increasing=True), y[batch.get_rows(index)]
        hat = matrix @ np.linalg.pinv(matrix)
        assert errors == approx(
            np.linalg.norm(np.linalg.pinv(matrix) * (response - hat @ response) / (1 - hat.diagonal()), axis=1)
        )
    assert {row["ci_method"] for row in get_results({"x": x, "y": y}, ci="studentized")} == {"studentized"}
    [row] = get_results({"x": x}, stat="median", ci="studentized")
    assert row["ci_method"] == "exact" and "--ci auto" in row["note"]


def test_a_few_rows_get_students_interval_and_more_the_studentized_one(rng):
    x = rng.normal(size=3000)
    assert get_bounds(get_results({"x": x[:5]})[0]) == approx(stats.ttest_1samp(x[:5], 0).confidence_interval())
    assert get_results({"x": x}) == get_results({"x": x}, ci="studentized")


def test_very_many_rows_are_studentized_only_if_their_tails_are_heavy(rng):
    x, y = rng.normal(size=(2, 70_000))
    [row], [studentized] = (get_results({"x": x, "y": y}, stat="cor", ci=ci) for ci in ("auto", "studentized"))
    assert row["ci_method"] == "expanded-bca" and get_bounds(row) == approx(
        get_bounds(studentized), abs=0.6 * row["se"]
    )
    x[0] = y[0] = 300
    assert get_results({"x": x, "y": y}, stat="cor")[0]["ci_method"] == "studentized"


@given(st.integers(2, 300), st.floats(0, 1), st.sampled_from([0.8, 0.95, 0.999]))
def test_a_proportion_gets_clopper_and_pearsons_interval(count, proportion, level):
    events = int(proportion * count)
    [row] = get_results({"x": 1 * (np.arange(count) < events)}, level=level)
    assert get_bounds(row) == approx(stats.binomtest(events, count).proportion_ci(level))


@given(st.integers(2, 500), st.sampled_from([0.01, 0.2, 0.5, 0.9, 0.99]))
def test_a_quantile_lies_between_order_statistics(count, probability):
    x = np.random.default_rng(count).normal(size=count)
    [row] = get_results({"x": x}, stat=f"quantile:{probability}")
    expected = [
        None if np.isnan(bound) else bound for bound in stats.quantile_test(x, p=probability).confidence_interval()
    ]
    assert list(get_bounds(row)) == expected and (None not in expected or "too few rows" in row["note"])


def test_copies_within_a_cluster_add_nothing_to_a_proportion_or_a_median(rng):
    x = rng.normal(size=100)
    for values, stat in ((1 * (x > 1), "mean"), (x, "median"), (0 * x, "mean")):
        [uncopied] = get_results({"x": values}, stat=stat)
        [copied] = get_results({"x": np.repeat(values, 9), "group": np.arange(900) // 9}, stat=stat)
        assert get_bounds(copied) == approx(get_bounds(uncopied), abs=0.1 * np.ptp(get_bounds(uncopied)))


def compute_hansen_interval(matrix, y, groups):
    """Return the last coefficient's bounds and p-value by Hansen's jackknife, from refits and n × n matrices."""
    full_weights = np.linalg.pinv(matrix)[-1]
    changes = np.array(
        [full_weights - np.linalg.pinv(matrix * (groups != group)[:, None])[-1] for group in np.unique(groups)]
    )
    omega = changes @ changes.T
    se = np.linalg.norm(changes @ y) / np.sqrt(np.trace(omega) / (full_weights @ full_weights))
    t = stats.t(np.trace(omega) ** 2 / np.square(omega).sum(), full_weights @ y, se)
    return *t.interval(0.95), 2 * min(t.cdf(0), t.sf(0))


@given(st.integers(0, 10**6), st.booleans())
def test_coefficients_get_the_jackknife_with_hansens_degrees_of_freedom(seed, clustered):
    rng = np.random.default_rng(seed)
    z, x = rng.lognormal(size=(2, 40))
    y = rng.choice([-1, 1], 40) + rng.random(40) / 2  # with a long tail, the textbook's error would be a floor
    groups = rng.permutation(np.arange(40) ** 2 // 200) if clustered else np.arange(40)
    row = get_results({"z": z, "x": x, "y": y} | ({"group": groups} if clustered else {}), x="z,x", replicates=5)[-1]
    assert (*get_bounds(row), row["p_value"]) == approx(
        compute_hansen_interval(np.column_stack([x**0, z, x]), y, groups)
    )
    assert (row["formula_se"] is None) == clustered


def test_the_chunked_jackknife_equals_the_unchunked_one(rng, monkeypatch):
    columns = {"x": rng.lognormal(size=60), "y": rng.normal(size=60)}
    datasets = [columns | {"stratify": np.arange(60) % 4}, columns | {"group": np.arange(60) // 3}]
    expected = [get_bounds(row) for data in datasets for row in get_results(data)]
    monkeypatch.setattr(
        leverage, "split_for_cache", lambda count, *_, **__: [slice(index, index + 1) for index in range(count)]
    )
    monkeypatch.setattr(leverage, "_OVERLAP_FLOATS", 1)
    assert np.array([get_bounds(row) for data in datasets for row in get_results(data)]) == approx(np.array(expected))


def test_unequal_clusters_and_their_fixed_effects(rng):
    groups = np.repeat(np.arange(6), [40, 3, 4, 5, 6, 7])
    x, y = rng.normal(size=(2, 65))
    assert get_bounds(get_results({"x": y, "group": groups})[0]) == approx(
        compute_hansen_interval(np.ones((65, 1)), y, groups)[:2], rel=0.1
    )
    *fixed, slope = get_results(
        {"site": groups.astype(str), "x": x, "y": y, "group": groups}, x="site,x", categorical="site"
    )
    assert get_bounds(slope) == approx(compute_hansen_interval(np.column_stack([np.eye(6)[groups], x]), y, groups)[:2])
    assert all(row["ci_low"] is None for row in fixed)


@pytest.mark.parametrize(("singleton", "missing"), [("c", [False, False, True]), ("0", [True, True, True])])
def test_a_level_with_one_row_has_no_interval(cli, rng, singleton, missing):
    cli.save(x=[*"ab" * 10, singleton + "z", *"ab" * 5], y=rng.normal(size=31), z=rng.normal(size=31))
    *results, slope = cli.rows("bootstrap d.csv --y y --x x,z -B 50")
    assert [row["ci_low"] is None and row["se"] is None for row in results] == missing
    assert "row 21 (line 22)" in results[-1]["note"] and slope["ci_low"] is not None
    assert "row 21" in cli("bootstrap d.csv --y y --x x -B 50 --ci bca").err


def test_too_few_rows_to_estimate_a_variance(cli):
    cli.save(x=[1, 2, 4], y=[1, 3, 4], label=list("abb"))
    for options in ("--x x --y y --stat cor", "--x label --y y"):
        assert set(cli.values(f"bootstrap d.csv {options} -B 50", "ci_method")) == {None}
        assert "give no interval" in cli(f"bootstrap d.csv {options} -B 50 --plot p.svg").out
    cli.save(x=[5, 5, 6, 6], arm=list("aabb"))
    [row] = cli.rows("bootstrap d.csv --x x --diff arm -B 50")
    assert (row["estimate"], row["p_value"]) == (1, None) and "neither arm varies" in row["note"]


def test_many_singleton_levels_make_few_warnings(cli, rng):
    cli.save(x=["a"] * 20 + [f"b{index}" for index in range(12)], y=rng.normal(size=32))
    assert len(cli.json("bootstrap d.csv --y y --x x -B 20")["warnings"]) == 6


def test_one_treated_cluster_has_no_interval(cli, rng):
    groups = np.arange(60) // 5
    cli.save(y=rng.normal(size=60), treated=1 * (groups == 7), g=groups)
    row = cli.rows("bootstrap d.csv --y y --x treated --group g -B 50")[-1]
    assert (*get_bounds(row), row["p_value"]) == (None,) * 3 and "group '7' of 'g'" in row["note"]
    cli.refuses("bootstrap d.csv --x y --diff treated --group g", 1, "only one group", "'7'")


def test_strata_of_one_row_are_merged(rng):
    x, strata = rng.normal(size=60) * np.repeat([1, 10], [40, 20]), np.maximum(np.arange(60), 39)
    [row] = get_results({"x": x, "stratify": strata}, replicates=4000)
    assert row["se"] == approx(np.sqrt(40 * x[:40].var() + 20 * x[40:].var()) / 60, rel=0.05)
    assert get_results({"x": x, "stratify": strata}, ci="bca")[0]["se"] < row["se"] / 3


def test_small_strata_widen_the_interval_of_any_statistic(rng):
    def compute_mean(frame):
        return frame.x.mean()

    x = rng.normal(size=(100, 2)) + np.arange(100)[:, None]
    [row] = get_results({"x": x.ravel(), "stratify": np.arange(200) // 2}, stat=compute_mean, replicates=1000)
    assert np.ptp(get_bounds(row)) == approx(2 * 1.98 * np.sqrt(x.var(axis=1, ddof=1).sum() / 2) / 100, rel=0.15)


def test_unbounded_intervals_give_their_reason(rng):
    [row] = get_results({"x": [0] * 48 + [3, 80]})
    assert row["ci_low"] is not None and row["ci_high"] is None and "no upper bound" in row["note"]
    [row] = get_results(
        {"x": np.append(rng.normal(size=15) + 0.01, -rng.normal(size=15)), "y": rng.lognormal(size=30)}, stat="ratio"
    )
    assert get_bounds(row) == (None, None) and "may be zero" in row["note"] and row["term"] == "y/x"
    [row] = get_results({"x": np.arange(30)}, stat=lambda frame: frame.x.mean() / (frame.x.max() == 29).item())
    assert get_bounds(row) == (None, None) and "undefined" in row["note"]


def compute_logistic_deviance(intercept, slope, x, y):
    return 2 * np.logaddexp(0, -(2 * y - 1) * (intercept + slope * x)).sum()


def test_a_nearly_separated_fit_gets_the_profile_interval():
    x, y = np.arange(1, 25), np.array([0] * 10 + [1, 0, 0, 1, 0] + [1] * 9)
    result = rs.bootstrap({"x": x, "y": y}, x="x", y="y", model="logistic", replicates=500)
    row = result.to_dict()["results"][-1]

    def compute_profile(slope):
        return optimize.minimize_scalar(compute_logistic_deviance, args=(slope, x, y)).fun

    min_deviance = compute_profile(row["estimate"])
    assert [compute_profile(bound) - min_deviance for bound in get_bounds(row)] == approx(
        [stats.chi2.ppf(0.95, 1)] * 2, rel=1e-4
    )
    assert row["p_value"] == approx(stats.chi2.sf(compute_profile(0) - min_deviance, 1), rel=1e-4)
    assert (row["se"], row["failed"]) == (None, 0) and np.isposinf(result.replicates.x).mean() > 0.1
    assert (row["ratio"], row["ratio_low"], row["ratio_high"]) == approx(np.exp([row["estimate"], *get_bounds(row)]))


def test_a_separating_level_is_bounded_on_one_side():
    y = np.array([0, 1] * 20 + [1] * 6)
    row = get_results({"x": ["a"] * 40 + ["b"] * 6, "y": y}, model="logistic")[-1]
    bound_deviance = optimize.minimize_scalar(
        compute_logistic_deviance, args=(row["ci_low"], np.arange(46) >= 40, y)
    ).fun
    assert (row["estimate"], row["ci_high"]) == (None, None)
    assert bound_deviance - 80 * np.log(2) == approx(stats.chi2.ppf(0.95, 1), rel=1e-4)


def test_overdispersed_counts_get_the_sandwichs_width(rng):
    x = rng.normal(size=3000)
    row = get_results({"x": x, "y": rng.poisson(rng.gamma(1, 5 * np.exp(x / 3)))}, model="poisson", replicates=400)[-1]
    assert np.ptp(get_bounds(row)) == approx(2 * 1.96 * row["se"], rel=0.1) and row["se"] > 2 * row["formula_se"]


@pytest.mark.parametrize("classes", [2, 3])
def test_copies_within_a_cluster_add_nothing_to_log_odds(rng, classes):
    x = rng.normal(size=300)
    y = (rng.random((300, 1)) > special.softmax(np.outer(x, range(classes)) / 2, axis=1).cumsum(axis=1)).sum(axis=1)
    uncopied = get_results({"x": x, "y": y}, model="logistic", replicates=5)
    copies = {"x": np.repeat(x, 4), "y": np.repeat(y, 4), "group": np.arange(1200) // 4}
    for original, copied in zip(uncopied, get_results(copies, model="logistic", replicates=5), strict=True):
        assert get_bounds(copied) == approx(get_bounds(original), abs=0.05 * np.ptp(get_bounds(original)))


@pytest.mark.parametrize("stat", ["mean", "var", "median", "quantile:0.8", "cor", "ratio", "coef", "logistic"])
def test_the_unit_of_the_weights_changes_nothing_and_equal_weights_nothing_at_all(rng, stat):
    x, y, weights = rng.lognormal(0, 0.5, (3, 80))
    columns = {"x": x} | (
        {"y": y > 1 if stat == "logistic" else y} if stat in ("cor", "ratio", "coef", "logistic") else {}
    )
    stat = stat.replace("logistic", "coef")
    weighted, tenfold, equal, unweighted = (
        get_results(columns | weight_column, stat=stat)[-1]
        for weight_column in ({"weights": weights}, {"weights": 10 * weights}, {"weights": x**0}, {})
    )
    assert tenfold == approx(weighted) and weighted["estimate"] != approx(unweighted["estimate"], rel=1e-4)
    assert equal["estimate"] == approx(unweighted["estimate"])
    assert get_bounds(equal) == approx(get_bounds(unweighted), abs=0.15 * np.ptp(get_bounds(unweighted)))


def test_weighted_estimates_and_replicates(cli, rng):
    x, y, weights = rng.lognormal(size=(3, 3000))
    inputs, design = (
        StatisticInputs([Column("x", x)], Column("y", y), weights=weights),
        SamplingDesign.from_row_count(3000),
    )
    batch = draw_batch(design, rng, 1)
    indices = batch.get_rows(0)
    expected = [
        (STATISTICS["var"], np.cov(x[indices], aweights=weights[indices]), 1e-9),
        (STATISTICS["coef"], np.polyfit(x[indices], y[indices], 1, w=np.sqrt(weights[indices]))[::-1], 1e-9),
        (
            declare_quantile("q", 0.8),
            np.quantile(x[indices], 0.8, weights=weights[indices], method="inverted_cdf"),
            0.01,
        ),
    ]
    for spec, value, tolerance in expected:
        [statistic] = spec.build(inputs, [DesignMatrixSpec()])
        assert statistic.make_evaluator(design)(batch)[0] == approx(statistic.compute_on_rows(indices))
        assert statistic.compute_on_rows(indices) == approx(np.ravel(value), rel=tolerance)
    with pytest.raises(rs.UsageError, match="weights"):
        get_results({"x": x, "weights": weights}, stat=len)


def test_predictors_that_read_like_other_terms_keep_their_coefficients(cli, rng):
    x, square, constant, y = rng.normal(size=(4, 40))
    cli.save(**{"x": x, "x^2": square, "intercept": constant, "y": y})
    results, replicates = cli.replicates("bootstrap d.csv --y y --x . --degree 2 -B 20")
    assert list(replicates) == ["intercept", "x", "x^2", "`x^2`", "`x^2`^2", "`intercept`", "`intercept`^2"]
    matrix = np.column_stack([x**0, x, x**2, square, square**2, constant, constant**2])
    assert [row["estimate"] for row in results] == approx(np.linalg.lstsq(matrix, y)[0])


def test_a_columns_statistic_uses_all_of_its_values(cli, rng):
    full, incomplete = rng.normal(size=(2, 40))
    incomplete[25:] = np.nan
    cli.save(full=full, incomplete=incomplete, g=np.arange(40) % 2)
    results = cli.rows("bootstrap d.csv --x full,incomplete --stat mean,median -B 20")
    assert [row["n"] for row in results] == [40, 25] * 2
    assert [row["estimate"] for row in results] == approx(
        [f(x) for f in (np.nanmean, np.nanmedian) for x in (full, incomplete)]
    )
    assert cli.values("bootstrap d.csv --x full,incomplete --by g -B 20", "n") == [20, 13, 20, 12]
    assert cli.values("bootstrap d.csv --x incomplete,full --diff g -B 20")[0] == approx(
        incomplete[1:25:2].mean() - incomplete[:25:2].mean()
    )


@given(st.integers(0, 10**6), st.sampled_from([1, 1e4, 1e9]), st.sampled_from([0, 2]))
def test_replicates_that_lack_a_level_equal_their_refits(seed, outlier, rare):
    rng, design = np.random.default_rng(seed), SamplingDesign.from_row_count(40)
    codes = np.append([rare, 3, 3], np.resize([1, 2 - rare], 37))
    x, y = rng.normal(size=(2, 40))
    x[-1] *= outlier
    [statistic] = STATISTICS["coef"].build(
        StatisticInputs([make_categorical(codes), Column("x", x)], Column("y", y)), [DesignMatrixSpec()]
    )
    batch = draw_batch(design, rng, 20)
    refits = np.array([statistic.compute_on_rows(batch.get_rows(index)) for index in range(20)])
    if outlier == 1:
        statistic.compute_on_rows = pytest.fail
    assert statistic.make_evaluator(design)(batch) == approx(refits, rel=1e-8, abs=1e-12, nan_ok=True)
