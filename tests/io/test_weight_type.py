"""Detecting weights that look like counts, and validating frequency weights."""

import itertools

import numpy as np
import pandas as pd
import pytest

import resample_cli as rs

REMEDIES = ("--weight-type frequency", "--weight-type sampling")


def make_cross_classification(rng, *level_counts):
    cells = pd.DataFrame(itertools.product(*map(range, level_counts))).add_prefix("factor_")
    return cells.rename(columns={"factor_0": "y"}).assign(w=rng.integers(0, 200, len(cells)))


def make_aggregated_tables():
    rng = np.random.default_rng(0)
    full = make_cross_classification(rng, 2, 4, 2, 2)
    return {
        "two by two": make_cross_classification(rng, 2, 2),
        "four factors": full,
        "with row names": full.assign(row=np.arange(32), percent=full.w / full.w.sum()),
        "sparse": make_cross_classification(rng, 2, 4, 5, 6, 3).sample(frac=0.15, random_state=0),
        "histogram": pd.DataFrame({"y": [0, 1, 2, 3, 4, 5, 9], "w": [50, 80, 30, 12, 5, 1, 1]}),
        "bin centres": pd.DataFrame({"y": np.arange(12) / 10 + 0.05, "w": rng.integers(1, 50, 12)}),
    }


def make_unit_tables():
    rng = np.random.default_rng(0)
    states = pd.DataFrame({"state": [f"s{index}" for index in range(50)], "w": rng.integers(10**5, 10**7, 50)})
    panel = states.merge(pd.DataFrame({"year": range(2000, 2010)}), how="cross")
    survey = pd.DataFrame({"id": range(300), "sex": rng.choice(["f", "m"], 300), "w": rng.integers(100, 5000, 300)})
    return {
        "states": states.assign(y=rng.normal(size=50)),
        "states in regions": states.assign(y=rng.integers(0, 900, 50), region=rng.choice(list("NESW"), 50)),
        "panel": panel.assign(y=rng.integers(0, 2, 500)),
        "binary survey": survey.assign(y=rng.integers(0, 2, 300)),
        "continuous survey": survey.assign(y=rng.normal(size=300)),
        "fractional weights": pd.DataFrame({"y": [0, 1, 2, 3], "w": [1.5, 2, 3, 4]}),
    }


@pytest.mark.parametrize("name", make_aggregated_tables())
def test_an_aggregated_table_requires_a_weight_type(name):
    table = make_aggregated_tables()[name]
    with pytest.raises(rs.DataError, match=r'`weight_type="frequency"`.*`weight_type="sampling"`'):
        rs.bootstrap(table, x="y", weights="w")
    result = rs.bootstrap(table, x="y", weights="w", weight_type="sampling", replicates=20).to_dict()
    assert result["results"][0]["n"] == np.count_nonzero(table.w)


@pytest.mark.parametrize("name", make_unit_tables())
def test_weighted_units_default_to_sampling_weights(name):
    result = rs.bootstrap(make_unit_tables()[name], x="y", weights="w", iid=True, replicates=20).to_dict()
    assert result["settings"]["weight_type"] == "sampling"


@pytest.mark.parametrize("command", ["bootstrap", "kfold", "validate", "loocv", "cv", "predict"])
def test_every_command_requires_a_weight_type_for_a_column_named_as_a_count(cli, rng, command):
    cli.save(x=rng.normal(size=30), y=rng.normal(size=30), Freq=rng.integers(1, 9, 30))
    cli.refuses(f"{command} d.csv --y y --x x --weights Freq", 1, "'Freq'", *REMEDIES)


def test_a_compound_name_is_a_count_unless_the_rows_are_named():
    states = make_unit_tables()["states"].rename(columns={"w": "userCount"})
    assert rs.bootstrap(states, x="y", weights="userCount", replicates=20).to_dict()["results"][0]["n"] == 50
    with pytest.raises(rs.DataError, match="look like counts"):
        rs.bootstrap(states.drop(columns="state"), x="y", weights="userCount")


@pytest.mark.cluster
def test_dask_requires_a_weight_type_and_refuses_frequencies(cli, client):
    make_aggregated_tables()["four factors"].to_csv("d.csv", index=False)
    with pytest.raises(rs.DataError, match="look like counts"):
        rs.bootstrap("d.csv", x="y", weights="w", dask=client)
    cli.refuses("bootstrap d.csv --x y --weights w --weight-type frequency --dask local", 2, "without --dask")


@pytest.mark.parametrize("frequency", [2.5, -1])
def test_an_invalid_frequency_is_located(cli, frequency):
    cli.save(y=[1, 2, 3], n=[4, frequency, 6])
    cli.refuses("bootstrap d.csv --x y --weights n --weight-type frequency", 1, "line 3", f"is {frequency}", "integer")


def test_weight_type_needs_weights(cli):
    cli.refuses("bootstrap auto.csv --x mpg --weight-type frequency", 2, "needs --weights")


def test_a_table_that_is_too_large_to_expand(cli):
    cli.save(y=[1, 2, 3], n=[10**9] * 3)
    cli.refuses("bootstrap d.csv --x y --weights n --weight-type frequency --block 5", 1, "--block", "3,000,000,000")
