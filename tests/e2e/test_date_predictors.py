"""Dates and timestamps as predictors."""

import numpy as np
import pandas as pd
import pytest

import resample_cli as rs


@pytest.fixture
def table(rng):
    days = rng.permutation(900)[:120] + 18_000
    return pd.DataFrame({"sold": pd.to_datetime(days, unit="D"), "y": 0.5 * days + rng.normal(size=120)})


def fit_line(table):
    return np.polyfit((table.sold - pd.Timestamp(0)) / pd.Timedelta(days=1), table.y, 1)


def predict_line(table, date):
    return np.polyval(fit_line(table), (pd.Timestamp(date) - pd.Timestamp(0)) / pd.Timedelta(days=1))


@pytest.mark.parametrize(
    "source", ["frame", "parquet", "xlsx", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%b %d, %Y"]
)
def test_a_date_is_time_in_every_format(cli, table, source):
    data = table if source == "frame" else f"d.{source if source.isalpha() else 'csv'}"
    if source == "parquet":
        table.to_parquet(data)
    elif source == "xlsx":
        table.to_excel(data, index=False)
    elif source != "frame":
        table.to_csv(data, index=False, date_format=source)
    result = rs.predict(data, y="y", x=".", new=data)
    slope = result.to_dict()["model"]["coefficients"][1]
    assert slope == {"term": "sold", "estimate": pytest.approx(fit_line(table)[0]), "unit": "per day"}
    assert result.to_frame().predicted[0] == pytest.approx(predict_line(table, table.sold[0]))


def test_new_dates_follow_the_training_format(cli, table):
    table.to_csv("d.csv", index=False, date_format="%d/%m/%Y")
    line = (
        "predict d.csv --y y --x sold --at sold=02/03/2020 --at 'sold=2020-03-02 12:00' --at sold=2030-01-01 --at sold="
    )
    day_first, noon, future, missing = cli.rows(line)
    assert day_first["predicted"] == pytest.approx(predict_line(table, "2020-03-02"))
    assert noon["predicted"] == pytest.approx(predict_line(table, "2020-03-02 12:00"))
    assert future["extrapolated"] and "'sold' is 2030-01-01, outside the training range of 2019-" in future["note"]
    assert missing["predicted"] == pytest.approx(table.y.mean())
    with pytest.raises(rs.UsageError, match="Give a date"):
        rs.predict("d.csv", y="y", x="sold", at="sold=2020")


def test_an_ambiguous_order_is_refused_unless_the_dates_start_months(cli, table):
    table["sold"] = pd.date_range("2010-01-01", periods=120, freq="MS")
    table.to_csv("d.csv", index=False, date_format="%d/%m/%Y")
    [row] = cli.rows("predict d.csv --y y --x sold --at sold=2015-06-01")
    assert row["predicted"] == pytest.approx(predict_line(table, "2015-06-01"))
    table["sold"] += pd.to_timedelta(np.arange(120) % 5, unit="D")
    table.to_csv("d.csv", index=False, date_format="%d/%m/%Y")
    with pytest.raises(rs.DataError, match="another order"):
        rs.kfold("d.csv", y="y", x="sold")
    [row] = cli.rows("predict d.csv --y y --x sold --date-format %d/%m/%Y --at sold=01/06/2015")
    assert row["predicted"] == pytest.approx(predict_line(table, "2015-06-01"))


def test_a_few_cells_that_are_not_dates_are_missing(table):
    table["sold"] = table.sold.astype(str)
    table.loc[:1, "sold"] = ["unknown", "2020-02-30"]
    result = rs.kfold(table, y="y", x="sold")
    assert result.to_dict()["data"]["dropped"] == 2 and any("'unknown'" in warning for warning in result.warnings)


@pytest.mark.parametrize("options", ["--y y --x sold --categorical sold", "--formula 'y ~ C(sold)'"])
def test_dates_can_be_levels(cli, table, options):
    table.assign(sold=np.resize(["2024-01-01", "2024-02-01"], 120)).to_csv("d.csv", index=False)
    assert cli.json(f"predict d.csv {options}")["model"]["coefficients"][1]["term"].endswith("[2024-02-01]")


def test_the_bootstrap_states_the_unit_and_the_incomplete_rows(cli, table):
    table.loc[:19, "sold"] = None
    table.to_csv("d.csv", index=False)
    line = "bootstrap d.csv --y y --x sold -B 200"
    slope = cli.rows(line)[1]
    assert (slope["estimate"], slope["unit"]) == (pytest.approx(fit_line(table.dropna())[0]), "per day")
    text = " ".join(cli(f"{line} --format table").out.split())
    assert "sold (per day)" in text and "Missing values cost 20 of 120 rows" in text
