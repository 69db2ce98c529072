"""Data that other tools get silently wrong in cross-validation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.oracles import AUTO

XY = "d.csv --y y --x x"


@pytest.mark.parametrize(("scale", "shift", "y_shift"), [(1e6, 0, 0), (1, 1e9, 0), (1, 0, 1e9)])
def test_scale_and_offset(cli, scale, shift, y_shift):
    auto = pd.read_csv("auto.csv")
    cli.save(x=auto.horsepower * scale + shift, y=auto.mpg + y_shift)
    expected = cli.values(f"cv {AUTO} --degree 1..10")
    assert cli.values(f"cv {XY} --degree 1..10") == approx(expected, rel=1e-7 if y_shift else 1e-11)


def test_leverage_one_names_the_row(cli):
    cli.save(x=[0, 0, 0, 1], y=[1, 2, 3, 4])
    cli.refuses(f"loocv {XY}", 1, "row 4 (line 5)", "1 distinct value")
    first, second = cli.rows(f"loocv {XY} --degree 0,1")
    assert first["best"] and second["estimate"] is None and not second["best"]


def test_too_few_distinct_values(cli):
    report = cli.json("loocv auto.csv --y mpg --x cylinders --degree 1..6")
    assert [row["estimate"] is None for row in report["results"]] == [False] * 4 + [True] * 2
    assert "5 distinct values" in report["results"][4]["note"] and len(report["warnings"]) == 2


def test_powers_stop_at_each_predictors_distinct_values(cli):
    line = "kfold auto.csv --y mpg --x weight,origin --degree 3"
    assert cli.values(line) == approx(cli.values(f"{line} --categorical origin"))


def test_impossible_requests(cli):
    cli.save(x=[1, 2, 3, 4], y=[1, 3, 2, 5], same=7, a=[1, 0, 5, 2], b=[3, 3, 1, 9], c=[0, 8, 1, 1])
    cli.refuses(f"kfold {XY}", 1, "more folds (10) than rows (4)")
    cli.refuses(f"validate {XY} --holdout 4", 1, "nothing to train on")
    cli.refuses("loocv d.csv --y y --x same", 1, "'same' is constant")
    cli.refuses(f"loocv {XY},Y", 2, "both --y")
    cli.refuses(f"loocv {XY},a,b,c", 1, "4 rows can't determine 5 coefficients")


def test_a_file_sorted_by_y(cli):
    pd.read_csv("auto.csv").sort_values("mpg").to_csv("sorted.csv", index=False)
    assert cli.values("kfold sorted.csv --y mpg --x horsepower") == approx([24.2], rel=0.03)


@pytest.mark.parametrize("command", ["kfold", "loocv"])
@pytest.mark.parametrize("redundant", ["copy", "sum", "shifted"])
def test_collinear_predictors(cli, rng, command, redundant):
    a, b, y = rng.normal(size=(3, 50)).round(3)
    cli.save(a=a, b=b, y=y, copy=a, sum=(a + b).round(3), shifted=(1e6 + a).round(3))
    report = cli.json(f"{command} d.csv --y y --x a,b,{redundant}")
    assert [report["results"][0]["estimate"]] == approx(cli.values(f"{command} d.csv --y y --x a,b"), rel=1e-10)
    assert f"'{redundant}'" in report["warnings"][0] and "collinear" in report["warnings"][0]


@pytest.mark.parametrize("levels", ["AABBC", "BBCCA"])
def test_a_level_unseen_in_training(cli, levels):
    cli.save(x=list(levels), y=[1, 3, 10, 14, 100])
    assert list(cli.predictions(f"loocv {XY}").predicted) == approx([3, 1, 14, 10, 7])
    [warning] = cli.json(f"loocv {XY}")["warnings"]
    assert f"'{levels[-1]}'" in warning and "row 5" in warning


def test_a_rare_column_that_is_constant_in_one_split(cli, rng):
    cli.save(x=rng.normal(size=20), rare=np.arange(20) == 6, y=rng.normal(size=20))
    frame = pd.read_csv("d.csv").astype({"rare": int})
    frame.to_csv("d.csv", index=False)
    assert cli.predictions(f"loocv {XY},rare").predicted[6] == approx(cli.predictions(f"loocv {XY}").predicted[6])
    assert "'rare'" in cli.json(f"loocv {XY},rare")["warnings"][0]


def test_ids_and_row_numbers_are_left_out(cli):
    pd.read_csv("auto.csv").assign(blank=None).to_csv("d.csv")
    report = cli.json("kfold d.csv --y mpg --x . --group year")
    assert report["settings"]["x"] == ["cylinders", "displacement", "horsepower", "weight", "acceleration", "origin"]
    assert all(word in report["warnings"][0] for word in ("'name'", "column 1", "'blank'"))


def test_separation(cli):
    cli.save(x=range(1, 7), y=[0, 0, 0, 1, 1, 1])
    report = cli.json(f"loocv {XY} --model logistic")
    assert report["results"][0]["estimate"] == 0  # as R's glm gives
    assert "separation" in report["warnings"][0]
    cli.refuses(f"bootstrap {XY} --model logistic", 1, "separation")
    cli.save(x=[1, 2, 3, 4, 5, 6, 7], y=[0, 0, 0, 1, 1, 1, 0])
    cli.refuses(f"loocv {XY} --model logistic --metric logloss", 1, "row 7", "infinite")


def test_loocv_with_a_separated_level(cli, rng):
    x, kind = rng.normal(size=90), rng.permutation(np.repeat(["a", "b", "c"], [45, 40, 5]))
    y = (x > rng.logistic(size=90)) & (kind != "c")
    cli.save(x=x, kind=kind, y=y)
    cli.save("rest.csv", x=x[kind != "c"], kind=kind[kind != "c"], y=y[kind != "c"])
    [full_loss], [reduced_loss] = (
        cli.values(f"loocv {name} --y y --x x,kind --metric logloss") for name in ("d.csv", "rest.csv")
    )
    proportion = y.sum() / 89
    level_loss = -np.log1p(-proportion / (1 + 2 * 4 * proportion))  # the continuity correction for four other rows
    assert 90 * full_loss == approx(85 * reduced_loss + 5 * level_loss, rel=1e-8)


@pytest.mark.parametrize("command", ["loocv", "kfold"])
@pytest.mark.parametrize("options", ["--metric logloss", "--model poisson --metric deviance"])
def test_separating_dummy_variable_is_corrected_like_a_level(cli, rng, command, options):
    x, flag = rng.normal(size=90), np.arange(90) < 5
    cli.save(x=x, flag=flag.astype(int), y=((x > rng.logistic(size=90)) & ~flag).astype(int))
    line = f"{command} d.csv --y y --x x,flag {options}"
    assert cli.values(line) == approx(cli.values(f"{line} --categorical flag"), rel=1e-7)


def test_separating_missing_indicator_gets_continuity_correction(cli, rng):
    x, is_missing = rng.normal(size=90), np.arange(90) < 5
    y = (x > rng.logistic(size=90)) & ~is_missing
    cli.save(x=np.where(is_missing, np.nan, x), y=np.where(y, "yes", "no"))
    [row] = cli.rows("predict d.csv --y y --x x --missing impute --at x=")
    assert row["p[yes]"] == approx(y.mean() / (1 + 2 * 5 * y.mean()))


def test_unseen_levels_of_all_columns_share_one_warning(cli, rng):
    columns = {f"g{index}": np.where(np.arange(60) == index, "rare", rng.choice(["a", "b"], 60)) for index in range(8)}
    cli.save(y=rng.normal(size=60), **columns)
    [warning] = cli.json("kfold d.csv --y y --x .")["warnings"]
    assert warning.count("= 'rare'") == 6 and "and 2 more" in warning


def test_an_outlier_is_not_separation(cli, rng):
    x = np.append(rng.normal(size=80), 1e5)
    cli.save(x=x, y=x + rng.logistic(size=81) > 0)
    report = cli.json(f"bootstrap {XY} -B 500")
    cli.save(x=x[:-1], y=pd.read_csv("d.csv").y[:-1])
    assert [row["estimate"] for row in report["results"]] == approx(cli.values(f"bootstrap {XY} -B 2"), rel=1e-8)


@pytest.mark.parametrize("model", ["lda", "qda"])
def test_a_predictor_constant_within_classes(cli, rng, model):
    cli.save(x=rng.normal(size=30), tell=np.arange(30) % 2 * 0.1, y=["a", "b"] * 15)
    cli.refuses(f"kfold {XY},tell --model {model}", 1, "'tell' is constant")


def test_an_infinite_log_loss_is_not_a_number(cli):
    small_k, large_k = cli.rows(
        "kfold default.csv --y student --x balance --model knn --neighbors 1,200 --metric logloss"
    )
    assert small_k["estimate"] is None and "probability 0" in small_k["note"] and large_k["best"]
