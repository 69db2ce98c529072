"""The note on a run that will take minutes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from resample_cli.cli.long_runs import RemainingTimeEstimator, suggest_cheaper_run
from resample_cli.options.validation import KFoldOptions


def test_the_estimate_ignores_the_time_before_a_loop_and_waits_for_a_step():
    estimator = RemainingTimeEstimator()
    samples = [(50, 0), (100, 0.5), (101, 0.501), (105, 0.501), (110, 0.51), (111, 0.1), (121, 0.2)]
    assert [estimator.estimate_seconds(*sample) for sample in samples] == approx([0, 0, 0, 0, 490, 0, 80])


@pytest.mark.parametrize(
    "keywords, expected",
    [
        ({"nested": True}, "leave out --nested"),
        ({"model": "auto"}, "give --model boosting --leaves 16 --trees 200 -k 3"),
        ({"model": "knn", "folds": 3}, "use a sample of the rows, or fewer columns"),
    ],
)
def test_the_advice_follows_the_options(keywords, expected):
    assert suggest_cheaper_run("kfold", KFoldOptions(data="unread.csv", y="y", x=".", **keywords)) == expected


@pytest.mark.simulation
def test_the_note_reaches_a_pipe_before_the_run_ends(tmp_path):
    path = tmp_path / "rows.csv"
    pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 2)), columns=["x", "y"]).to_csv(path, index=False)
    command = [sys.executable, "-m", "resample_cli", "loocv", path, "--y", "y", "--x", "x", "--model", "boosting"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
        finally:
            process.kill()
    assert line.startswith("Note: this run may take about") and "run kfold in place of loocv" in line
