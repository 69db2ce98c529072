"""A level that lacks an outcome gets a finite prediction for it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx


def save_levels(cli, outcomes_by_level):
    kinds = [level for level, outcomes in outcomes_by_level.items() for _ in outcomes]
    cli.save(kind=kinds, y=[outcome for outcomes in outcomes_by_level.values() for outcome in outcomes])
    return pd.read_csv("d.csv")


@pytest.mark.parametrize("classes", ["pq", "pqr"])
def test_leave_one_out_log_loss_follows_the_formula(cli, classes):
    frame = save_levels(cli, {"a": classes * 9, "b": "ppppq", "c": "qqq", "d": classes * 4 + "pp"})
    losses = []
    for index, (kind, y) in frame.iterrows():
        train = frame.drop(index)
        level, overall = train.y[train.kind == kind], train.y.value_counts(normalize=True)
        floors = (overall / (1 + 2 * len(level) * overall)).drop(level.unique())
        losses.append(-np.log(floors[y] if y in floors else (level == y).mean() * (1 - floors.sum())))
    actual = cli.values("loocv d.csv --y y --x kind --model logistic --metric logloss --iid")
    assert actual == approx([np.mean(losses)], rel=1e-8)


def test_a_rate_scales_with_the_exposure(cli):
    cli.save(kind=list("aaaabbb"), y=[3, 1, 2, 4, 0, 0, 0], days=[1, 2, 3, 4, 5, 6, 7])
    line = "predict d.csv --formula 'y ~ kind + offset(log(days))' --model poisson --new d.csv -k 7"
    predicted = [row["predicted"] for row in cli.rows(line)]
    assert predicted == approx([1, 2, 3, 4, *(np.array([5, 6, 7]) * 0.5 / (18 + 0.5 * 28 / 10))], rel=1e-8)


def test_a_table_of_counts_gives_the_answer_of_its_rows(cli):
    frame = save_levels(cli, {"a": "pq" * 9, "b": "ppppq", "c": "qqq"})
    frame.value_counts().rename("n").reset_index().to_csv("counts.csv", index=False)
    options = "--y y --x kind --model logistic --metric logloss --iid"
    expected = cli.values(f"loocv d.csv {options}")
    assert cli.values(f"loocv counts.csv {options} --weights n --weight-type frequency") == approx(expected, rel=1e-8)
