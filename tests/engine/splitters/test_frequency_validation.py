"""Cross-validation, prediction and permutation tests on a table of counts, against the expanded table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import resample_cli as rs
from resample_cli.columns import Column
from resample_cli.engine.sampling.counts import draw_without_replacement
from resample_cli.engine.splitters.frequency_weights import FrequencyHoldout, FrequencyKFold

FREQUENCY = {"weights": "n", "weight_type": "frequency"}
MODELS = {
    "linear": {"y": "y", "x": "x", "degree": "1..3", "metric": "mse,rmse,mae,r2"},
    "paths": {"y": "y", "x": "x,z", "model": "ridge,lasso,forward"},
    "poisson": {"y": "visits", "x": "x", "model": "poisson", "degree": "1,2"},
    "logistic": {"y": "event", "x": "x,z", "degree": "1,2"},
    "class metrics": {"y": "event", "x": "x", "degree": "1,2", "metric": "logloss,auc,f1,balanced"},
    "multinomial": {"y": "grade", "x": "x", "model": "logistic"},
}
SPLITS = {
    "loocv": (rs.loocv, {}),
    "fold column": (rs.kfold, {"fold_column": "site"}),
    "groups": (rs.kfold, {"group": "site", "folds": 3, "repeats": 2}),
    "each group": (rs.loocv, {"group": "site"}),
}


def make_table(seed=0, row_count=60, max_frequency=8):
    rng = np.random.default_rng(seed)
    x = rng.normal(3, 0.7, row_count)
    columns = {
        "x": x,
        "z": rng.normal(size=row_count),
        "y": x**2 + rng.normal(0, 2, row_count),
        "visits": rng.poisson(x),
        "event": np.where(x + rng.normal(size=row_count) > 3, "yes", "no"),
        "grade": rng.choice(list("abc"), row_count),
        "site": np.arange(row_count) % 6,
        "n": rng.integers(1, max_frequency + 1, row_count),
    }
    return pd.DataFrame(columns)


def run_both(command, table, **options):
    expanded = table.loc[table.index.repeat(table.n)].drop(columns="n")
    return command(table, **FREQUENCY, **options).to_dict(), command(expanded, iid=True, **options).to_dict()


def assert_same(actual, expected, path=""):
    if isinstance(expected, dict | list):
        assert len(actual) == len(expected), path
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(actual[key], expected[key], f"{path}/{key}")
    else:
        assert actual == (pytest.approx(expected, 1e-5, 1e-6) if isinstance(expected, float) else expected), path


def compare_with_expanded(command, table, **options):
    actual, expected = run_both(command, table, **options)
    for key in ("results", "confusion"):
        assert_same(actual.get(key), expected.get(key), key)
    assert actual["data"].get("scored") == expected["data"].get("scored")


@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize("model", MODELS)
def test_deterministic_splits_match_the_expanded_table(model, splits):
    command, options = SPLITS[splits]
    compare_with_expanded(command, make_table(), **MODELS[model], **options)


@given(
    st.integers(0, 999),
    st.sampled_from([2, 20]),
    st.sampled_from(["linear", "class metrics"]),
    st.sampled_from(list(SPLITS)),
)
def test_any_table_matches(seed, max_frequency, model, splits):
    command, options = SPLITS[splits]
    compare_with_expanded(command, make_table(seed, 40, max_frequency), **MODELS[model], **options)


def test_groups_of_one_stored_row():
    compare_with_expanded(rs.loocv, make_table().assign(site=range(60)), group="site", **MODELS["linear"])


@pytest.mark.simulation
@pytest.mark.parametrize("options", [{}, {"stratify": "event"}])
@pytest.mark.parametrize("command", [rs.kfold, rs.validate])
@pytest.mark.parametrize("model", ["linear", "class metrics"])
def test_random_splits_agree_on_average(model, command, options):
    actual, expected = run_both(command, make_table(), repeats=60, **MODELS[model], **options)
    assert actual["data"]["scored"] == expected["data"]["scored"]
    for row, expected_row in zip(actual["results"], expected["results"], strict=True):
        monte_carlo_se = np.std(expected_row["repeats"]) * np.sqrt(2 / 60)
        assert row["estimate"] == pytest.approx(expected_row["estimate"], abs=4 * monte_carlo_se)
        assert row["se"] == pytest.approx(expected_row["se"], 0.15)


@given(st.lists(st.integers(1, 500), min_size=6, max_size=20), st.booleans())
def test_every_copy_is_assigned_once_to_equal_folds(frequencies, is_stratified):
    frequencies, total = np.array(frequencies), sum(frequencies)
    strata = Column("stratum", np.arange(len(frequencies)) % 2, ("a", "b")) if is_stratified else None
    [splits] = FrequencyKFold(row_count=total, fold_count=5, frequencies=frequencies, strata=strata).generate_splits()
    assert np.bincount(splits.copies.rows, splits.copies.train_counts).tolist() == frequencies.tolist()
    assert np.ptp(splits.sum_by_fold(splits.test_frequencies)) <= 1
    if strata:
        assert np.ptp(splits.sum_by_fold(splits.test_frequencies * (splits.copies.rows[splits.all_test_rows] % 2))) <= 1
    [splits] = FrequencyHoldout(row_count=total, holdout=3, frequencies=frequencies, strata=strata).generate_splits()
    assert splits.scored_count == 3


@pytest.mark.parametrize(
    "options",
    [
        {"y": "grade"},
        {"y": "y", "model": "knn"},
        {"y": "y", "time": "site", "folds": 3},
        {"y": "y", "degree": "1,2", "nested": True},
    ],
)
def test_runs_that_need_individual_rows(options):
    compare_with_expanded(rs.kfold, make_table(), x="x", **options)


@pytest.mark.parametrize("y", ["y", "event"])
def test_predictions_match(y):
    actual, expected = run_both(rs.predict, make_table(), y=y, x="x", fold_column="site", at=["x=2", "x=3.5"])
    assert_same(actual["results"], expected["results"])


@pytest.mark.parametrize("command", [rs.kfold, rs.validate, rs.loocv])
@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
def test_billions_of_copies_give_the_training_error(command, model):
    table = make_table()
    result = command(table.assign(n=table.n * 10**9), **FREQUENCY, **MODELS[model]).to_dict()
    for row in result["results"]:
        assert row["estimate"] == pytest.approx(row["train"], 1e-4)
        assert 0 < row["se"] < 1e-4 * row["estimate"]
    assert not result["confusion"] or np.sum(result["confusion"]["counts"]) == result["data"]["scored"]


def test_a_prediction_interval_covers_its_level_of_billions_of_copies():
    y = np.arange(-60, 61) / 10
    table = pd.DataFrame(
        {"x": np.repeat([0, 1], len(y)), "y": np.append(y, y + 5), "n": np.tile(np.exp(-(y**2) / 2) * 1e9 // 1, 2)}
    )
    [row] = rs.predict(table, y="y", x="x", at="x=1", **FREQUENCY).to_dict()["results"]
    assert (row["low"], row["predicted"], row["high"]) == pytest.approx((3, 5, 7), abs=0.05)


def test_a_small_table_has_the_permutations_of_the_expanded_one():
    table = pd.DataFrame({"arm": list("AABB"), "converted": [1, 0, 1, 0], "n": [2, 6, 5, 2]})
    compare_with_expanded(rs.permute, table, x="converted", diff="arm", replicates=7000)


@pytest.mark.parametrize("options", [{}, {"stratify": "site"}, {"by": "site", "alternative": "greater"}])
def test_permuted_means_match(options, rng):
    table = pd.DataFrame(
        {"arm": np.tile(["A", "B"], 12), "site": np.repeat([1, 2], 12), "score": np.tile(np.repeat(range(6), 2), 2)}
    )
    table = table.assign(event=(table.score > 3) * 1, revenue=(table.score - 3).clip(0) ** 2)
    table["n"] = rng.poisson(np.where(table.arm == "A", 200, 100 * table.site))
    actual, expected = run_both(rs.permute, table, x="score,event,revenue", diff="arm", replicates=4000, **options)
    for row, expected_row in zip(actual["results"], expected["results"], strict=True):
        for key in ("n", "estimate", "arms", "test", "within_strata"):
            assert_same(row[key], expected_row[key], key)
        assert row["test_value"] == pytest.approx(
            expected_row["test_value"], abs=0.08 if "gamma" in row["test"] else 1e-8
        )
        assert [row["p_value"], row["p_adjusted"]] == pytest.approx(
            [expected_row["p_value"], expected_row["p_adjusted"]], abs=0.04
        )


@pytest.mark.parametrize("options", [{}, {"stratify": "site"}])
@pytest.mark.parametrize("size", [10**6, 10**10])
def test_permuted_rare_events_follow_the_binomial_test(size, options):
    table = pd.DataFrame({"arm": list("AABB"), "event": [1, 0, 1, 0], "n": [3, size - 3, 7, size - 7]})
    table = pd.concat([table.assign(site=1), table.assign(site=2)])
    [row] = rs.permute(table, x="event", diff="arm", **FREQUENCY, **options).to_dict()["results"]
    assert row["p_value"] == pytest.approx(stats.binomtest(6, 20).pvalue, abs=0.012)


@pytest.mark.parametrize("scale", [1, 10**9])
def test_draws_without_replacement(scale, rng):
    frequencies = np.array([5, 20 * scale, 15 * scale])
    total, size = int(frequencies.sum()), 10 * scale
    counts = draw_without_replacement(rng, frequencies, size, 20_000)
    assert (counts.sum(axis=1) == size).all() and (counts >= 0).all() and (counts <= frequencies).all()
    proportions = frequencies / total
    variances = size * proportions * (1 - proportions) * (total - size) / (total - 1)
    assert (np.abs(counts.mean(axis=0) - size * proportions) < 4 * np.sqrt(variances / 20_000)).all()
    assert counts.var(axis=0) == pytest.approx(variances, 0.05)
