"""Ridge, the lasso and forward selection give the same results with implicit dummy variables as with explicit ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from resample_cli.engine.design_matrix import split_design
from resample_cli.engine.design_matrix.codings import DummyEncoder
from resample_cli.engine.models.penalized.solvers import lasso, quadratic, ridge
from tests.support.clusters import assert_matches_in_memory, make_table, write_csv_partitions
from tests.support.fixed_effects import assert_matches_dummy_fit, save_panel_data

MODELS = {"ridge": "--penalty 1,0.03,1e-5", "lasso": "--penalty 0.3,0.02,1e-4", "forward": "--size 1,5,20"}
TERMS = [
    "--y y --x g",
    "--y y --x x,h,g,binary --degree 1..2",
    "--formula 'y ~ x * h + g + t'",
    "--y y --x g,size,x",
    "--y y --x t,g --weights w",
    "--y y --x region,x,g,h",
]
COMMANDS = ["kfold", "kfold -k 150", "loocv", "validate", "loocv --group site", "kfold --time t -k 4"]


@pytest.fixture(autouse=True)
def force_block_solvers(monkeypatch):
    monkeypatch.setattr(lasso, "MIN_BLOCK_LEVELS", 1)
    monkeypatch.setattr(ridge, "MIN_BLOCK_LEVELS", 1)
    monkeypatch.setattr(ridge, "_MIN_LEVELS_PER_OTHER_COLUMN", 0)
    monkeypatch.setattr(quadratic, "_MAX_DENSE_SIZE", 0)


@pytest.mark.simulation
@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(TERMS), st.sampled_from(COMMANDS), st.sampled_from([0, 3]))
def test_implicit_dummies_equal_explicit_ones(cli, monkeypatch, model, seed, terms, command, singleton_count):
    save_panel_data(cli, seed, singleton_count=singleton_count)

    def run_command():
        report = cli.json(f"{command} d.csv {terms} --model {model} {MODELS[model]}")
        return [row[key] for row in report["results"] for key in ("estimate", "se", "nonzero")], report["warnings"]

    figures, warnings = run_command()
    with monkeypatch.context() as patch:
        patch.setattr(split_design, "MIN_CODED_LEVELS", np.inf)
        assert run_command() == (approx(figures, rel=1e-8), warnings)


@pytest.mark.simulation
@pytest.mark.parametrize("model", ["ridge", "lasso"])
@pytest.mark.parametrize("y", ["y", "binary"])
def test_predictions_and_coefficients(cli, monkeypatch, model, y):
    frame = save_panel_data(cli, 0, singleton_count=2)
    frame.assign(g=frame.g.where(frame.index < 150, "g7")).to_csv("d.csv", index=False)
    frame[:5].assign(g=["g0", "g1", "g7", "g8", "new"]).to_csv("new.csv", index=False)
    command = f"predict d.csv --y {y} --x h,g,x --model {model} {MODELS[model]} --new new.csv"
    assert_matches_dummy_fit(cli, monkeypatch, command)


@pytest.mark.parametrize(("model", "oracle"), [("ridge", Ridge(0.02 * 900)), ("lasso", Lasso(0.02, tol=1e-13))])
def test_no_dummy_is_formed_and_no_general_solver_runs(cli, monkeypatch, model, oracle):
    frame, fill, filled_counts = save_panel_data(cli, 0, row_count=1000), DummyEncoder.fill_columns, []
    monkeypatch.setattr(
        DummyEncoder, "fill_columns", lambda *arguments: filled_counts.append(arguments[-1].size) or fill(*arguments)
    )
    monkeypatch.setattr(lasso, "_follow_knots", None)
    monkeypatch.setattr(lasso, "_refine_fit", None)
    monkeypatch.setattr(ridge, "_MIN_EIGENVALUE", None)
    actual = cli.values(f"kfold d.csv --y y --x g,x --model {model} --penalty 0.02 --iid")
    assert sum(filled_counts) <= 101  # the rows that give the centers
    design, folds = pd.get_dummies(frame[["x", "g"]], drop_first=True), KFold(10, shuffle=True, random_state=0)
    pipeline = make_pipeline(StandardScaler(), oracle)
    scores = cross_val_score(pipeline, design.to_numpy(float), frame.y, cv=folds, scoring="neg_mean_squared_error")
    assert actual == approx([-scores.mean()], rel=1e-9)


@pytest.mark.cluster
@pytest.mark.parametrize("y", ["y", "c"])
def test_dask_matches_memory(client, tmp_path, y):
    frame = make_table().assign(label=lambda frame: np.char.add("l", (frame.index % 41).to_numpy(str)))
    frame.loc[77, "label"] = "once"
    options = {"y": y, "x": "x,label", "model": "lasso", "penalty": 0.01, "fold_column": "fold"}
    assert_matches_in_memory(client, "kfold", write_csv_partitions(tmp_path, frame), **options)
