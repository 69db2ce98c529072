"""--importance and --learning-curve."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, TimeSeriesSplit

import resample_cli as rs
from resample_cli.engine.model_selection.importance import draw_donors

AUTO = "auto.csv --y mpg --x weight,year"


def make_table(row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise, error = rng.normal(size=(4, row_count))
    level = rng.integers(0, 4, row_count)
    columns = {"a": a, "b": b, "noise": noise, "level": np.array(list("pqrs"))[level]}
    return pd.DataFrame(columns | {"y": 2 * a + b + 1.5 * (level % 2) + error})


def get_importances(data, **options):
    return {row["column"]: row for row in rs.kfold(data, importance=True, **options).to_dict()["importance"]}


def list_important(rows):
    return sorted(name for name, row in rows.items() if row["important"])


def test_importance_matches_scikit_learn():
    table = make_table(2000)
    x, y, names = table[["a", "b", "noise"]].to_numpy(), table.y.to_numpy(), ["a", "b", "noise"]
    by_fold = [
        permutation_importance(
            LinearRegression().fit(x[train], y[train]),
            x[test],
            y[test],
            scoring="neg_mean_squared_error",
            random_state=0,
        ).importances_mean
        for train, test in KFold(10, shuffle=True, random_state=0).split(x)
    ]
    rows = get_importances(table, y="y", x=names)
    assert [rows[name]["estimate"] for name in names] == pytest.approx(np.mean(by_fold, axis=0), rel=0.04, abs=0.005)
    assert rows["a"]["ci_low"] < 8 < rows["a"]["ci_high"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "lasso"},
        {"model": "knn"},
        {"model": "forward"},
        {"metric": "r2", "repeats": 2},
        {"model": LinearRegression()},
    ],
    ids=str,
)
def test_only_predictive_columns_are_important(options):
    assert list_important(get_importances(make_table(), y="y", x=".", **options)) == ["a", "b", "level"]


@pytest.mark.parametrize("metric", [None, "auc", "f1", "accuracy", "logloss", "average-precision"])
def test_classification_metrics_give_a_positive_importance(metric):
    table = make_table().assign(y=lambda table: np.where(table.y > 0.5, "yes", "no"))
    document = rs.kfold(table, y="y", x="a,noise", metric=metric, importance=True, learning_curve=True).to_dict()
    assert [(row["column"], row["important"]) for row in document["importance"]] == [("a", True), ("noise", False)]
    assert document["importance"][0]["metric"] == (metric or "brier")


def test_formula_terms_move_with_their_column():
    table = make_table().assign(y=lambda table: table.y + table.a * table.b)
    interaction = get_importances(table, formula="y ~ poly(a, 2) + b + a:b")
    expression = get_importances(table, formula="y ~ a + I(a**2) + b + I(a * b)")
    assert list(interaction) == ["a", "b"]
    assert all(expression[name]["estimate"] == pytest.approx(row["estimate"]) for name, row in interaction.items())


def test_missing_indicator_moves_with_its_column():
    table = make_table()
    table = table.assign(noise=table.noise.mask(table.a > 0.5))
    rows = get_importances(table, y="y", x="b,noise")
    assert list_important(rows) == sorted(rows) == ["b", "noise"]


def test_columns_that_share_a_missing_indicator_stay_separate():
    table = make_table()
    table.loc[:60, ["b", "noise"]] = np.nan
    assert list_important(get_importances(table, y="y", x="a,b,noise")) == ["a", "b"]


@pytest.mark.parametrize("model", ["linear", "lasso"])
@pytest.mark.parametrize("spread", [0, 1e-4, 0.2])
def test_near_copies_are_permuted_together(model, spread):
    table = make_table().assign(copy=lambda table: table.a + spread * np.random.default_rng(1).normal(size=400))
    rows = get_importances(table, y="y", x=".", model=model)
    assert (rows["a"]["permuted_with"], rows["copy"]["permuted_with"], rows["b"]["permuted_with"]) == (
        ["copy"],
        ["a"],
        [],
    )
    assert rows["a"]["estimate"] == rows["copy"]["estimate"] == pytest.approx(8, rel=0.2)


def test_total_joins_its_parts_and_a_code_joins_its_levels():
    table = make_table()
    total = table.a + table.b + table.noise + 1e-3 * np.random.default_rng(1).normal(size=400)
    rows = get_importances(table.assign(total=total, upper=table.level.str.upper()), y="y", x=".")
    assert (rows["total"]["permuted_with"], rows["level"]["permuted_with"]) == (["a", "b", "noise"], ["upper"])


def test_column_that_is_constant_in_each_test_set_has_no_estimate():
    table = make_table().assign(site=np.arange(400) % 5, altitude=np.arange(400) % 5 * 1.5)
    result = rs.kfold(table, y="y", x="a,altitude", group="site", folds=5, importance=True)
    row = result.to_dict()["importance"][-1]
    assert (row["column"], row["estimate"], row["important"]) == ("altitude", None, None)
    assert any("only one group" in warning for warning in result.warnings)
    assert "constant within each test set" in " ".join(repr(result).split())


@given(st.integers(2, 12), st.integers(1, 6), st.integers(0, 100))
def test_donors_are_a_permutation_across_clusters(cluster_count, size, seed):
    clusters = np.repeat(np.arange(cluster_count), size)
    donors = draw_donors(np.random.default_rng(seed), clusters, np.ones(len(clusters)))
    assert sorted(donors) == list(range(len(clusters)))
    assert (clusters[donors] != clusters).all()


def test_donors_are_drawn_by_weight():
    weights = np.tile([1.0, 3.0], 2000)
    donors = draw_donors(np.random.default_rng(0), np.zeros(4000, int), weights)
    assert np.average(donors % 2, weights=weights) == pytest.approx(0.75, abs=0.03)


def test_frequency_weights_match_the_expanded_table():
    table = make_table(60).assign(count=np.arange(60) % 3 + 1)
    options = {"y": "y", "x": "a,b", "importance": True, "learning_curve": True, "iid": True}
    actual = rs.kfold(table, weights="count", weight_type="frequency", **options).to_dict()
    expected = rs.kfold(table.loc[table.index.repeat(table["count"])], **options).to_dict()
    assert all(actual[key] == expected[key] for key in ("importance", "learning_curve"))


@pytest.mark.parametrize(
    "command", ["kfold --repeats 2", "validate", "cv", "kfold --model ridge", "kfold --group name"]
)
def test_learning_curve_ends_at_the_picks_score(cli, command):
    document = cli.json(f"{command} {AUTO} --learning-curve")
    pick, curve = [row for row in document["results"] if row["pick"]][-1], document["learning_curve"]
    assert (curve[-1]["estimate"], curve[-1]["se"]) == pytest.approx((pick["estimate"], pick["se"]))
    assert [point["rows"] for point in curve] == sorted({point["rows"] for point in curve})


def test_learning_curve_in_time_order_matches_refits_to_the_latest_rows():
    table = make_table(352).assign(time=np.arange(352))
    x, y = table[["a", "b"]].to_numpy(), table.y.to_numpy()
    expected = [
        np.mean(
            [
                np.mean((y[test] - LinearRegression().fit(x[rows], y[rows]).predict(x[test])) ** 2)
                for train, test in TimeSeriesSplit(3).split(x)
                for rows in [train[-int(np.ceil(len(train) / divisor)) :]]
            ]
        )
        for divisor in (16, 8, 4, 2, 1)
    ]
    result = rs.kfold(table.sample(frac=1, random_state=0), y="y", x="a,b", time="time", folds=3, learning_curve=True)
    assert [point["estimate"] for point in result.to_dict()["learning_curve"]] == pytest.approx(expected)


def test_learning_curve_trains_on_whole_groups():
    group_sizes = set()

    class RecordingModel(LinearRegression):
        def fit(self, x, y):
            group_sizes.update(np.unique(x, return_counts=True)[1].tolist())
            return super().fit(x, y)

    table = make_table().assign(site=np.arange(400) // 5, altitude=np.arange(400) // 5 * 1.5)
    rs.kfold(table, y="y", x="altitude", group="site", model=RecordingModel(), learning_curve=True)
    assert group_sizes == {5}


@pytest.mark.parametrize(("row_count", "column_count", "verdict"), [(200, 50, "falling"), (5000, 2, "flat")])
def test_learning_trend(row_count, column_count, verdict):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    document = rs.kfold(x, y=x.sum(axis=1) + rng.normal(size=row_count), learning_curve=True).to_dict()
    assert document["learning_trend"]["verdict"] == verdict
    assert document["learning_curve"][0]["rows"] > column_count  # a size that is not estimable is omitted


@pytest.mark.simulation
@pytest.mark.parametrize("command", ["kfold", "predict"])
def test_terminal_and_plot_show_both(cli, command):
    outcome = cli(f"{command} {AUTO} --importance --learning-curve --level 0.9 --plot figure.svg")
    assert all(text in outcome.out for text in ("rise in MSE", "90% low", "Learning curve of the pick"))
    figure = Path("figure.svg").read_text("utf-8")
    assert "Importance" in figure and "Learning curve" in figure


@pytest.mark.parametrize("flag", ["--importance", "--learning-curve"])
def test_unsupported_combinations_are_refused(cli, flag):
    cli.refuses(f"loocv {AUTO} {flag}", 2, flag, "Use kfold")
    cli.refuses(f"kfold {AUTO} {flag} --dask local", 2, flag, "--dask")


@pytest.mark.parametrize("command", ["kfold", "predict"])
def test_markdown_has_both_tables(cli, command):
    tables = cli(f"{command} {AUTO} --importance --learning-curve --format markdown").out.split("\n\n")
    assert tables[2].startswith("| column | estimate | ci_low | ci_high | important |") and "| weight |" in tables[2]
    assert tables[4].startswith("| rows | estimate | se |") and "the MSE changes by" in tables[5]


@pytest.mark.parametrize(("output", "is_omitted"), [("--format CSV", True), ("-o out.csv", True), ("-o out.md", False)])
def test_csv_warns_of_omitted_tables(cli, output, is_omitted):
    assert ("omits the results of --importance" in cli(f"kfold {AUTO} --importance {output}").err) == is_omitted
