"""The simulate commands, against the known truth of their populations."""

import pandas as pd
from pytest import approx


def test_simulate_alpha(cli):
    [row] = cli.rows("simulate alpha")
    assert (row["truth"], row["population_mean"], row["population_sd"]) == approx((0.6, 0.6, 0.08), abs=0.01)
    assert row["bootstrap_se"] == approx(0.08, abs=0.025)
    [other] = cli.rows("simulate alpha --var-x 2 --var-y 2 --cov 0 --rows 400")
    assert (other["truth"], other["population_sd"]) == approx((0.5, 0.025), abs=0.002)
    cli.refuses("simulate alpha --cov 2", 2, "--cov")


def test_simulate_cv(cli):
    rows = pd.DataFrame(cli.rows("simulate cv --datasets 40"))
    truth = rows[rows.method == "truth"]
    assert (truth["mean"] > 1).all()
    degrees = truth.loc[truth.groupby("function")["mean"].idxmin()].set_index("function").degree
    assert degrees["nearly linear"] <= 2 < degrees["curved"] < degrees["wiggly"]
    cubic = rows[(rows.function == "curved") & (rows.degree == 3)].set_index("method")
    assert abs(cubic.bias["loocv"]) < 0.08 and cubic.variance["validate"] > cubic.variance["loocv"]
    assert rows.groupby(["function", "method", "k"], dropna=False).best.sum().tolist() == [1] * 18


def test_simulate_classes(cli):
    rows = cli.rows("simulate cv --classes")
    assert all(row["truth"] > row["bayes_rate"] > 0.1 for row in rows)
    assert min(row["truth"] for row in rows) < rows[0]["bayes_rate"] + 0.05
    assert [row["train"] for row in rows if row["neighbors"] == 1] == [0]
