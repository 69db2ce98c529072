"""Stata, SPSS and SAS files."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import resample_cli as rs
from resample_cli.errors import DataError
from tests.support.reading import get_read_error, read_columns

pytestmark = pytest.mark.usefixtures("cli")
FRAME = pd.DataFrame({"x": [2.0, 1, 3, 1], "y": [0.1, 89, 30, 99]})


def serialize_frame(frame, file_format="dta", **keywords):
    getattr(pyreadstat, f"write_{file_format}")(frame, "source", **keywords)
    return Path("source").read_bytes()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("file_format", "keywords"),
    [("dta", {}), ("dta", {"version": 10}), ("sav", {}), ("sav", {"compress": True}), ("por", {}), ("xport", {})],
)
def test_formats_are_detected_from_content(file_format, keywords, compress):
    content = compress(serialize_frame(FRAME.rename(columns=str.upper), file_format, **keywords))
    np.testing.assert_allclose(read_columns(content, ("X", "Y"))[0], FRAME.T)


@pytest.mark.parametrize("file_format", ["dta", "sav"])
def test_only_fully_labelled_columns_are_categorical(file_format):
    labels = {"x": {1: "low", 2: "high", 3: "high"}, "y": {89: "89 or older"}}
    (x, y), dataset = read_columns(serialize_frame(FRAME, file_format, variable_value_labels=labels))
    assert x == ["high (2)", "low", "high (3)", "low"]
    assert list(dataset.x[0].levels) == ["low", "high (2)", "high (3)"]
    assert y == list(FRAME.y)


@pytest.mark.parametrize(
    "keywords", [{"missing_ranges": {"y": [99]}}, {"variable_value_labels": {"y": {99: "Don't know"}}}]
)
def test_nonresponse_codes_are_missing(keywords):
    assert read_columns(serialize_frame(FRAME, "sav", **keywords))[0][1] == [0.1, 89, 30]


def test_tagged_missing_values_are_missing():
    content = serialize_frame(FRAME.assign(y=[1.0, 2.0, 3.0, "a"]), missing_user_values={"y": ["a"]})
    assert read_columns(content)[0][1] == [1, 2, 3]


def test_mean_of_labelled_column_uses_codes():
    labels = {"x": {0: "male", 1: "female", 9: "Refused"}}
    serialize_frame(pd.DataFrame({"x": [0, 1, 1, 1, 9] * 10}), variable_value_labels=labels)
    assert rs.bootstrap("source", x="x", stat="mean", iid=True).to_frame()["estimate"][0] == 0.75


def test_dates_and_empty_strings_in_file_written_by_pandas():
    pd.DataFrame({"x": pd.date_range("2020-01-30", periods=3), "y": ["é", "", "b"]}).to_stata("source", version=118)
    assert read_columns(Path("source").read_bytes())[0] == [["2020-01-30", "2020-02-01"], ["é", "b"]]


@pytest.mark.parametrize("file_format", ["dta", "sav", "xport"])
def test_truncated_file_is_refused(file_format):
    assert "truncated" in get_read_error(serialize_frame(FRAME, file_format)[:-20])


@pytest.mark.cluster
def test_dask_is_refused():
    serialize_frame(FRAME)
    with pytest.raises(DataError, match="Stata, SPSS or SAS"):
        rs.bootstrap("source", x="x", stat="mean", dask="local")


@pytest.fixture
def scale_files(cli, rng):
    """Write a scale with labelled ends as all.sav, and its rows as ends.sav and middle.sav."""
    x = np.repeat([1.0, 5, 2, 3, 4], 8)
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=40)})
    for name, rows in {"all": frame, "ends": frame[:16], "middle": frame[16:]}.items():
        pyreadstat.write_sav(rows, f"{name}.sav", variable_value_labels={"x": {1: "low", 5: "high"}})


@pytest.mark.usefixtures("scale_files")
def test_partly_labelled_column_is_numeric_in_all_files(cli):
    assert cli.values("loocv ends.sav middle.sav --y y --x x") == cli.values("loocv all.sav --y y --x x")


@pytest.mark.usefixtures("scale_files")
def test_labelled_new_rows_of_a_numeric_predictor_use_codes(cli):
    rows = cli.rows("predict all.sav --y y --x x --new ends.sav")
    expected = cli.rows("predict all.sav --y y --x x --at x=1 --at x=5")
    assert [rows[index]["predicted"] for index in (0, -1)] == pytest.approx([row["predicted"] for row in expected])


@pytest.mark.usefixtures("scale_files")
def test_labelled_test_rows_of_a_numeric_predictor_use_codes(cli):
    pyreadstat.read_sav("ends.sav")[0].to_csv("ends.csv", index=False)
    line = "validate middle.sav --y y --x x --test"
    assert cli.values(f"{line} ends.sav") == pytest.approx(cli.values(f"{line} ends.csv"))


def test_levels_of_several_files_are_in_code_order(cli, rng):
    labels = {"x": {1: "low", 2: "medium", 3: "high", 4: "unused"}}
    for name, codes in {"a.sav": [3.0, 2], "b.sav": [1.0, 3]}.items():
        frame = pd.DataFrame({"x": codes * 10, "y": rng.normal(size=20)})
        pyreadstat.write_sav(frame, name, variable_value_labels=labels)
    terms = [row["term"] for row in cli.rows("bootstrap a.sav b.sav --y y --x x -B 200")]
    assert terms == ["intercept", "x[medium]", "x[high]"]


@pytest.mark.usefixtures("scale_files")
def test_keep_writes_integer_ids_without_a_decimal_point(cli):
    pyreadstat.write_sav(pd.DataFrame({"x": [1, 2, 3], "id": [1001, np.nan, 1003], "z": [0.5, 1, np.nan]}), "new.sav")
    rows = cli.rows("predict all.sav --y y --x x --new new.sav --keep id,z")
    assert [(row["id"], row["z"]) for row in rows] == [("1001", "0.5"), (None, "1.0"), ("1003", None)]


def test_unused_labels_do_not_exclude_a_column_from_the_wildcard(cli, rng):
    frame = pd.DataFrame({"x": [1.0, 2] * 10, "y": rng.normal(size=20)})
    serialize_frame(frame, "sav", variable_value_labels={"x": {code: f"job {code}" for code in range(100)}})
    assert cli.values("loocv source --y y --x .") == cli.values("loocv source --y y --x x")
