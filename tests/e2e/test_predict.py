"""The `predict` command: point predictions, new rows, back-transformed responses and forecast horizons."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

import resample_cli as rs
from tests.support.oracles import AUTO


def test_reference_prediction_has_an_interval_that_grows_with_it(cli):
    line = f"predict {AUTO} --degree 2 -k 392 --level 0.9 --at horsepower=98 --at horsepower=60 --at horsepower=180"
    middle, highest, lowest = rows = cli.rows(line)
    assert middle["predicted"] == approx(23.0315846791, rel=1e-10)
    assert sorted(rows, key=lambda row: row["high"] - row["low"]) == [lowest, middle, highest]


@pytest.mark.parametrize("model", ["linear", "knn", "ridge", "lasso", "forward", "poisson"])
def test_every_regression_model_reaches_its_coverage(rng, model):
    x, z = rng.uniform(0, 2, (2, 2400))
    data = pd.DataFrame({"x": x, "z": z, "y": rng.poisson(np.exp(1 + x))})
    rows = rs.predict(data[:400], y="y", x="x,z", model=model, new=data[400:], level=0.9).to_frame()
    assert data.y[400:].reset_index(drop=True).between(rows.low, rows.high).mean() == approx(0.91, abs=0.04)
    assert model != "poisson" or rows.low.min() == 0


@pytest.mark.parametrize("model", ["logistic", "lda", "qda", "knn", "lasso"])
def test_every_classifier_gives_probabilities(cli, model):
    line = f"predict default.csv --y default --x balance --model {model} --threshold 0.2 --metric brier -k 3"
    low, high = cli.rows(f"{line} --at balance=100 --at balance=2200")
    assert (low["predicted"], high["predicted"]) == ("No", "Yes") and high["p[No]"] + high["p[Yes]"] == approx(1)


def test_coefficients_and_probabilities_equal_scikit_learns(cli):
    data = pd.read_csv("default.csv")
    x = np.column_stack([data.balance, data.student == "Yes"])
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-13).fit(x, data.default)
    report = cli.json("predict default.csv --y default --x balance,student --at student=Yes,BALANCE=1500")
    terms = {coefficient["term"]: coefficient["estimate"] for coefficient in report["model"]["coefficients"]}
    assert terms == approx(
        {"intercept": fit.intercept_[0], "balance": fit.coef_[0, 0], "student[Yes]": fit.coef_[0, 1]}
    )
    assert report["model"]["coefficients"][2]["ratio"] == approx(np.exp(fit.coef_[0, 1]))
    assert report["results"][0]["p[Yes]"] == approx(fit.predict_proba([[1500, 1]])[0, 1])


def test_every_new_row_keeps_its_position(cli):
    Path("new.csv").write_text("origin,other,weight\n3,a,2000\n7,b,2000\n1,c,NA\n,,\n1,d,9000\n3.0,e,2000\n")
    report = cli.json("predict auto.csv --y mpg --x weight,origin --categorical origin --new new.csv")
    rows = pd.DataFrame(report["results"])
    assert list(rows.row) == [1, 2, 3, 4, 5, 6] and rows.predicted.notna().all()
    assert "'7'" in rows.note[1] and "missing" in rows.note[2] and "outside" in rows.note[4]
    assert list(rows.extrapolated) == [0, 0, 0, 0, 1, 0] and rows.predicted[0] == rows.predicted[5]
    assert len(report["warnings"]) == 2


def test_a_formula_keeps_its_knots_and_notes_what_it_cannot_compute(cli):
    line = "predict auto.csv --formula 'mpg ~ ns(weight, 3) + log(horsepower)' --at weight=3000,horsepower=100"
    [single], [valid, invalid] = cli.rows(line), cli.rows(f"{line} --at weight=1700,horsepower=-1")
    assert valid == approx(single) and invalid["predicted"] is None and "log" in invalid["note"]


def test_without_new_rows_the_selected_model_is_shown(cli):
    report = cli.json(f"predict {AUTO} --degree 1..10")
    assert (report["results"], report["model"]["degree"], len(report["candidates"])) == ([], 2, 10)
    expected = [56.9000997021, -0.466189629947, 0.0012305361008]
    assert [coefficient["estimate"] for coefficient in report["model"]["coefficients"]] == approx(expected)
    assert "horsepower^2" in cli(f"predict {AUTO} --degree 2 --format csv").out


def test_too_few_rows_give_no_interval(cli):
    cli.save(x=range(12), y=np.arange(12) % 5)
    [row] = cli.rows("predict d.csv --y y --x x --at x=3")
    assert row["predicted"] and row["low"] is None and "19 held-out rows" in row["note"]


def test_the_plot_of_one_predictor(cli):
    assert cli(f"predict {AUTO} --degree 2 --at horsepower=98 --plot p.svg").status == 0
    assert "95% prediction interval" in Path("p.svg").read_text()


def test_new_rows_that_cannot_be_used(cli):
    cli.refuses(f"predict {AUTO},weight --at horsepower=98", 2, "'weight'")
    cli.refuses(f"predict {AUTO} --at horsepwer=98", 2, "'horsepower'")
    cli.refuses(f"predict {AUTO} --at 98", 2, "--at")
    cli.refuses(f"predict {AUTO} --at horsepower=1,200", 2, "'1,200'", "--decimal")
    cli.save("bare.csv", **{"98": [100, 120]})
    cli.refuses(f"predict {AUTO} --new bare.csv", 1, "no header", "For --new, correct the file itself")
    cli.refuses(f"predict {AUTO} --at horsepower=many", 1, "'many'")
    cli.refuses(f"predict {AUTO} --new portfolio.csv", 1, "portfolio.csv", "'horsepower'")
    cli.refuses(f"predict {AUTO} --new default.csv -o default.csv", 2, "overwrite")


def test_intervals_of_counts_grow_with_the_mean(rng):
    days = rng.lognormal(2, 1.2, 3500)
    data = pd.DataFrame({"days": days, "x": rng.normal(size=3500), "y": rng.poisson(days)})
    rows = rs.predict(data[:500], formula="y ~ x + offset(log(days))", model="poisson", new=data[500:]).to_frame()
    covered = data.y[500:].reset_index(drop=True).between(rows.low, rows.high)
    assert covered[rows.predicted > rows.predicted.quantile(0.9)].mean() > 0.9


def test_few_groups_widen_the_interval_with_a_note(cli):
    line = f"predict {AUTO} --at horsepower=98 --group year"
    [wide], [narrow] = cli.rows(line), cli.rows(f"{line} --level 0.8")
    assert "19 groups" in wide["note"] and wide["high"] - wide["predicted"] > 15 and narrow["note"] is None


def test_a_row_outside_the_range_on_the_models_scale_is_flagged(rng):
    x = rng.lognormal(0, 3, 60)
    result = rs.predict({"x": x, "y": np.log(x) + rng.normal(size=60)}, formula="y ~ log(x)", at={"x": [1, 1e-9]})
    assert list(result.to_frame().extrapolated) == [False, True]


def test_a_forecast_whose_interval_starts_at_zero_keeps_its_caution(rng):
    data = {"t": np.arange(200), "x": rng.normal(size=200), "y": rng.poisson(0.5, 200)}
    result = rs.predict(data, y="y", x="x", model="poisson", time="t", at={"x": 0})
    assert result.to_frame().low[0] == 0
    assert "only if the future errs as the past did" in " ".join(repr(result).split())


def test_the_csv_of_predictions_holds_the_jsons_rows(cli):
    Path("new.csv").write_text("horsepower,id\n98,1\n,2\n900,3\n1e60,4\n")
    line = f"predict {AUTO} --degree 7 --new new.csv"
    rows, text = cli.rows(line), cli(f"{line} --format csv").out
    table = pd.read_csv(io.StringIO(text))
    assert table.astype(object).where(table.notna(), None).to_dict("records") == rows
    assert [row["predicted"] is None for row in rows] == [False, False, False, True]
    assert [row["extrapolated"] for row in rows] == [False, False, True, True]


def test_timestamps_are_the_same_levels_in_every_format(cli, rng):
    months = pd.to_datetime(rng.choice(["2024-01-01", "2024-02-01"], 60))
    frame = pd.DataFrame({"month": months, "shift": months + pd.Timedelta("330min"), "y": rng.normal(size=60)})
    frame.to_csv("d.csv", index=False)
    frame.to_parquet("d.parquet")
    for column in ("month", "shift"):
        for new in ("d.csv", frame):
            assert rs.predict("d.parquet", y="y", x=column, categorical=column, new=new).to_frame().note.isna().all()


@pytest.fixture
def sparse_data(rng):
    """Only `a` and `g` affect `y`."""
    a, b, c = rng.normal(size=(3, 200))
    g, h = rng.choice(["p", "q", "r"], (2, 200))
    y = 3 * a + 2 * (g == "r") + rng.normal(0, 0.3, 200)
    return pd.DataFrame({"h": h, "b": b, "g": g, "a": a, "c": np.exp(c), "y": y})


@pytest.mark.parametrize(
    "options",
    [
        {"y": "y", "x": ".", "model": "forward", "size": 2},
        {"y": "y", "x": ".", "model": "lasso", "penalty": 0.2},
        {"y": "y", "x": ".", "model": "lasso", "penalty": 0.2, "degree": 2},
        {"formula": ["y ~ a + g", "y ~ log(c - a + 9) + b + h"]},
    ],
)
def test_new_rows_need_only_the_selected_models_columns(sparse_data, options):
    required = {"a": [0.5, -1.0], "g": ["r", "p"]}
    result = rs.predict(sparse_data, new=required, **options)
    expected = result.to_dict()["results"]
    assert sorted(result.to_dict()["settings"]["required_columns"]) == ["a", "g"]
    assert [row["predicted"] for row in expected] == approx([3.5, -3], abs=0.6)
    unused = {"b": [None, 1e6], "c": [-50, "text"], "h": ["unknown", None]}
    for rows in ({"new": required | unused}, {"at": required | unused}, {"at": required}):
        document = rs.predict(sparse_data, **rows, **options).to_dict()
        assert document["results"] == expected and not any("new row" in line for line in document["warnings"])
    with pytest.raises(rs.UsageError, match="lacks 'g'"):
        rs.predict(sparse_data, at={"a": 1}, **options)


@pytest.mark.parametrize("option", ["new", "at"])
def test_a_model_without_predictors_needs_no_column(sparse_data, option):
    rows = rs.predict(sparse_data, y="y", x=".", model="lasso", penalty=99, **{option: {"b": [1, None]}}).to_frame()
    assert list(rows.predicted) == approx([sparse_data.y.mean()] * 2) and rows.low.notna().all()


def test_splits_that_select_a_near_duplicate_do_not_widen_the_interval(rng):
    x = rng.normal(size=200)
    data = {f"x{index}": x + rng.normal(0, 0.01, 200) for index in range(5)} | {"y": rng.normal(10 * x)}
    new = {f"x{index}": [2.0] for index in range(5)}
    [row] = rs.predict(data, y="y", x=".", model="forward", size=1, new=new).to_dict()["results"]
    assert (row["low"], row["high"]) == approx((18, 22), abs=0.7)


def test_at_follows_the_readers_rule_on_decimal_marks(cli):
    line = "predict auto.csv --y mpg --x weight"
    expected = cli.values(f"{line} --at weight=2.500 --at weight=3000.5", "predicted")
    assert cli.values(f"{line} --at weight=2,500 --at weight=3000,5", "predicted") == expected
    assert cli.rows(f"{line} --at weight=2,500 --decimal .") == cli.rows(f"{line} --at weight=2500")


@pytest.mark.parametrize(
    ("left", "transform"),
    [
        ("log(mpg)", np.log),
        ("log1p(mpg)", np.log1p),
        ("log2(mpg)", np.log2),
        ("log10(2 + mpg - 1)", lambda y: np.log10(y + 1)),
        ("sqrt(mpg)", np.sqrt),
        ("exp(mpg / 50)", lambda y: np.exp(y / 50)),
        ("I(100 / mpg)", lambda y: 100 / y),
        ("I(-2 * mpg^-0.5)", lambda y: -2 * y**-0.5),
        ("I((mpg - 5)^3)", lambda y: (y - 5) ** 3),
        ("I(1.02^mpg)", lambda y: 1.02**y),
    ],
)
def test_an_invertible_response_is_also_predicted_on_its_original_scale(cli, left, transform):
    report = cli.json(f"predict auto.csv --formula '{left} ~ weight' --at weight=2500")
    [row] = report["results"]
    assert (
        report["settings"]["response"] == "mpg" and row["response_low"] < row["response_median"] < row["response_high"]
    )
    assert transform(row["response_median"]) == approx(row["predicted"])
    assert sorted(map(transform, (row["response_low"], row["response_high"]))) == approx([row["low"], row["high"]])


@pytest.mark.parametrize("left", ["mpg", "abs(mpg - 20)", "I((mpg - 20)^2)", "log(mpg / year)", "I(mpg * mpg)"])
def test_other_responses_are_not_back_transformed(cli, left):
    report = cli.json(f"predict auto.csv --formula '{left} ~ weight' --at weight=2500")
    assert report["settings"]["response"] is None and "response_median" not in report["results"][0]


def test_an_end_outside_the_transformations_range_is_unbounded(cli, rng):
    cli.save(x=rng.normal(size=100), y=1 / rng.uniform(0.01, 1, 100))
    line = "predict d.csv --formula 'I(1 / y) ~ x' --at x=30 --level 0.99"
    [row] = cli.rows(line)
    assert (row["low"], row["response_high"]) == (0, None) and " to inf" in " ".join(cli(line).out.split())


def test_every_format_says_that_the_back_transformed_prediction_is_a_median(cli):
    line = "predict auto.csv --formula 'log(mpg) ~ weight' --at weight=2500"
    assert "median (not a mean) of 26." in " ".join(cli(f"{line} --plot p.svg").out.split())
    assert "predicted median" in Path("p.svg").read_text()
    assert all("response_median" in cli(f"{line} --format {name}").out for name in ("csv", "markdown"))


@pytest.fixture
def dated_series(cli, rng):
    dates = pd.date_range("2024-01-01", periods=120)
    cli.save(day=dates.strftime("%Y-%m-%d"), x=rng.normal(size=120), y=rng.normal(size=120).cumsum())
    return "predict d.csv --y y --x x --time day"


def test_the_horizon_comes_from_the_time_column_or_else_the_order(cli, dated_series):
    cli.save("dated.csv", x=[0, 0, 0, 0], day=["2024-05-09", "2024-04-30", None, "2024-04-27"])
    cli.save("undated.csv", x=np.zeros(10))
    dated, undated = (cli.rows(f"{dated_series} --new {name}.csv") for name in ("dated", "undated"))
    assert [row["horizon"] for row in dated] == [10, 1, None, -2]
    assert [row["horizon"] for row in undated] == list(range(1, 11))
    assert [row["low"] for row in dated[:3]] == [approx(undated[9]["low"]), approx(undated[0]["low"]), None]
    assert dated[2]["predicted"] and "time is missing" in dated[2]["note"]
    assert cli.values(f"{dated_series} --at x=0,day=2024-05-09", "low") == approx([dated[0]["low"]])
    assert cli.values(f"{dated_series} --at x=0 --gap 3", "horizon") == [4]


def test_new_times_that_give_no_horizon_are_refused(cli, dated_series):
    cli.refuses(f"{dated_series} --at x=0,day=05/06/2024", 1, "--date-format")
    cli.refuses(f"{dated_series} --at x=0,day=130", 1, "holds numbers", "2024-04-29")
    cli.refuses(f"{dated_series} --at x=0,day=soon", 1, "'soon'")


def test_piped_new_rows_may_lack_the_time_column(dated_series):
    command = [sys.executable, "-m", "resample_cli", *dated_series.split(), "--new", "-", "--json"]
    output = subprocess.run(command, input="x\n1\n2\n", capture_output=True, text=True, check=True).stdout
    assert [row["horizon"] for row in json.loads(output)["results"]] == [1, 2]
