"""Figures from 200-digit arithmetic, R 4.2 with boot and MASS, and the labs of ISL chapter 5."""

import pytest
from pytest import approx

from tests.support.oracles import AUTO

LOOCV = [24.23151351793, 19.24821312449, 19.33498406403, 19.42443031043, 19.03321385470]
LOOCV += [18.97864365823, 18.83304506532, 18.96115071205, 19.06862998146, 19.49093229933]
KFOLD = [24.20766449017, 19.18533141938, 19.27626665551, 19.47848401648, 19.13720303274]
KFOLD += [19.05005896926, 18.82163565560, 18.90080996024, 19.08157407643, 19.89000725775]
ALPHA = "bootstrap portfolio.csv --stat alpha --x X --y Y"
DEFAULT = "default.csv --y default --x balance"


@pytest.mark.parametrize(
    ("command_line", "key", "expected"),
    [
        (f"loocv {AUTO} --degree 1..10", "estimate", LOOCV),
        (f"kfold {AUTO} --degree 1..10", "estimate", KFOLD),
        (f"kfold {AUTO} --degree 1..10 -k 392", "estimate", LOOCV),
        (f"validate {AUTO} --degree 1..3", "estimate", [23.61661706967, 18.76303134690, 18.79694163263]),
        (f"validate {AUTO} --repeats 10", "estimate", [23.802232661]),
        (f"validate {AUTO} --degree 1..3 --rng r --seed 1", "estimate", [23.2660086465, 18.7164594934, 18.7940067974]),
        (f"kfold {AUTO} --degree 1..3 --rng r --seed 17", "pooled", [24.272067123, 19.236397718, 19.370594154]),
        (
            "kfold auto.csv --y origin --x mpg,weight --model lda,qda --metric logloss --rng r",
            "pooled",
            [0.695098052594, 0.732499335644],
        ),
        (f"kfold {DEFAULT} --degree 1,10 --metric logloss --rng r", "pooled", [0.080059846561, 0.080385897713]),
        (ALPHA, "estimate", [0.575832074593]),
        (f"{ALPHA} -B 1000 --rng r --seed 1", "se", [0.0937609258928]),
        (f"bootstrap {AUTO} --degree 2", "estimate", [56.9000997021, -0.466189629947, 0.0012305361008]),
        (f"bootstrap {AUTO} --degree 2", "formula_se", [1.80042680631, 0.0311246171196, 0.000122075862760]),
        (
            f"bootstrap {AUTO} --degree 2 -B 1000 --rng r --seed 1",
            "se",
            [2.03002225257, 0.0324241983923, 0.000117216380286],
        ),
        (f"loocv {DEFAULT},income", "estimate", [0.0263]),
        (f"loocv {DEFAULT},student --model lda", "estimate", [0.0276]),
        (f"bootstrap {DEFAULT},income -B 50", "estimate", [-11.540468450, 0.0056471029503, 0.000020808975529]),
    ],
)
def test_published_figures(cli, command_line, key, expected):
    assert cli.values(command_line, key) == approx(expected, rel=1e-10, abs=0)


def test_selected_degrees_on_auto(cli):
    rows = cli.rows(f"loocv {AUTO} --degree 1..10")
    assert [row["degree"] for row in rows if row["best"]] == [7]
    assert [row["degree"] for row in rows if row["one_se"]] == [2]


def test_loocv_matches_worked_example(cli):
    cli.save(x=[5, 6, 4], y=[50, 60, 20])
    predictions = cli.predictions("loocv d.csv --y y --x x")
    assert list((predictions.observed - predictions.predicted) ** 2) == approx([100, 400, 400])
    [row] = cli.rows("loocv d.csv --y y --x x")
    assert (row["estimate"], row["se"], row["folds"]) == (approx(300), approx(100), None)


def test_validation_set_matches_worked_example(cli):
    cli.save(x=[1, 2, 4, 6, 8, 9], y=[12, 14, 12, 15, 17, 22])
    command_line = "validate d.csv --y y --x x --rng r --seed 37"
    assert list(cli.predictions(command_line).row) == [1, 4, 5]
    assert cli.values(command_line) == approx([5.1282051282])


@pytest.mark.parametrize(("method", "expected_bounds"), [("percentile", (0.407, 0.762)), ("bca", (0.406, 0.761))])
def test_alpha_intervals(cli, method, expected_bounds):
    [row] = cli.rows(f"{ALPHA} -B 400000 --ci {method}")
    assert row["se"] == approx(0.0909, abs=4e-4)
    assert (row["ci_low"], row["ci_high"]) == approx(expected_bounds, abs=2e-3)
