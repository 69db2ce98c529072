"""DataFrames and mappings as input, the fields of `ColumnRequest`, and the reader's effect on its process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from resample_cli.errors import DataError, UsageError
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions


def load_column(values, kind="either"):
    dataset = load_dataset({"a": values}, ReadOptions(), ColumnRequest([], {"y": ("a", kind)}))
    return list(dataset.named["y"].decode_values())


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.02, None, 3, float("nan")], [1.02, 3]),
        (range(3), [0, 1, 2]),
        (np.array([1.5, np.nan], np.float32), [1.5]),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, 3]),
        ([Decimal("1.020"), np.float64(2), pd.NA, pd.NaT], [1.02, 2]),
        ([1.234, "1,5", "2,5"], [1.234, 1.5, 2.5]),
        (pd.array([1, None, 3], "Int64"), [1, 3]),
        (pd.Series([1.5, None], dtype="float64[pyarrow]"), [1.5]),
        (pd.Series([True, None, False], dtype="boolean"), [True, False]),
        (np.array([True, False]), [True, False]),
        (pd.Series([3, None, 1], dtype="category"), ["3", "1"]),
        (pd.Series(["NA", None, "EU", "#N/A"]), ["NA", "EU", "#N/A"]),
        (pd.Series(["NA", np.nan, "EU", pd.NA], dtype=object), ["NA", "EU"]),
        (np.array([b"a", b"b"]), ["a", "b"]),
        (pd.to_timedelta(["1min", None]), [60]),
        (pd.to_datetime(["2024-01-02", None]), ["2024-01-02"]),
    ],
)
def test_each_type_of_column(values, expected):
    assert load_column(values) == expected


def test_large_ids_stay_distinct():
    ids = [2**53, 2**53 + 1]
    for values in (ids, np.array(ids), pd.array([*ids, None], "Int64")):
        assert load_column(values, "categorical") == list(map(str, ids))


def test_dates_are_times():
    days = pd.to_datetime(["1970-01-03", None, "1970-01-02"])
    zoned = days.tz_localize("UTC").tz_convert("Asia/Tokyo")
    for values in (days, days.to_numpy(), zoned, days.to_period("D"), [date(1970, 1, 3), None, date(1970, 1, 2)]):
        assert load_column(values, "time") == [2 * 86400e6, 86400e6]


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (["31/01/2024", "01/02/2024"], "2024-01-31"),
        ([31012024, 1022024], "2024-01-31"),
        (["2024-01-31 00:00", "2024-01-31 09:30"], "2024-01-31 00:00"),
        (["09:30:05", "10:00:00"], "09:30:05"),
        (np.array(["2024-01-31"], "datetime64[D]"), "2024-01-31"),
        ([1234567, 2.5], "1234567"),
    ],
)
def test_format_time(values, name):
    dataset = load_dataset({"t": values}, ReadOptions(), ColumnRequest([], {"time": ("t", "time")}))
    assert dataset.format_time(dataset.named["time"].values[0]) == name


def test_a_dataframe_is_read_like_its_file_and_not_modified(cli, tmp_path):
    frame = pd.read_csv("auto.csv").rename(columns={"year": 7})
    before = frame.copy()
    request = ColumnRequest(["."], {"y": ("mpg", "either")})
    from_frame, from_file = (load_dataset(source, ReadOptions(), request) for source in (frame, tmp_path / "auto.csv"))
    assert from_frame.warnings == from_file.warnings and "7" in [column.name for column in from_frame.x]
    for actual, expected in zip(from_frame.x, from_file.x, strict=True):
        assert np.array_equal(actual.values, expected.values)
        actual.values[:] = 0
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 value and 'a' has 2"),
        ({"a": np.ones((3, 2))}, r"shape \(3, 2\)"),
        ({"a": 5}, "isn't a list"),
        ({"a": [1, np.inf]}, "Row 2.*infinite"),
        ({"a": []}, "no rows"),
        ({}, "no columns"),
    ],
)
def test_invalid_data(data, pattern):
    with pytest.raises(DataError, match=pattern):
        load_dataset(data, ReadOptions(), ColumnRequest(["a"], {}))


def test_invalid_options():
    with pytest.raises(UsageError, match="ndarray"):
        load_dataset(np.ones(3), ReadOptions(), ColumnRequest(["a"], {}))
    with pytest.raises(UsageError, match="--skip-lines doesn't apply"):
        load_dataset({"a": [1]}, ReadOptions(skip_lines="2"), ColumnRequest(["a"], {}))
    for option, value in {"sep": "ab", "decimal": ";", "encoding": "klingon"}.items():
        with pytest.raises(UsageError, match=f"--{option}"):
            load_dataset("absent.csv", ReadOptions(**{option: value}), ColumnRequest(["a"], {}))


def test_exclude():
    data = {name: [1.5, 2.5] for name in "abcd"}
    assert [
        column.name for column in load_dataset(data, ReadOptions(), ColumnRequest(["."], {}, exclude=["b,D"])).x
    ] == ["a", "c"]
    for x, exclude, pattern in [(".", "e", "no column 'e'"), ("a", "b", "out of --x ."), (".,b", "b", "both")]:
        with pytest.raises((DataError, UsageError), match=pattern):
            load_dataset(data, ReadOptions(), ColumnRequest([x], {}, exclude=[exclude]))


def test_names_from_a_formula():
    data = {"a,b": [1.5, 2.5], "w": [1.5, 2.5], "c": [None, None]}
    dataset = load_dataset(data, ReadOptions(), ColumnRequest([".", "w"], {}, exclude=["w"], formula_locations={}))
    assert [column.name for column in dataset.x] == ["w", "a,b"] and dataset.warnings[0].startswith(
        "The formula's . leaves"
    )
    with pytest.raises(DataError, match="At character 5: There is no column 'v'"):
        load_dataset(data, ReadOptions(), ColumnRequest(["v"], {}, formula_locations={"v": "At character 5"}))


def test_keep_missing():
    data = {"a": [1, None, 3, 4], "b": ["p", "q", None, "gone"], "g": ["u", "v", "u", None]}
    dataset = load_dataset(data, ReadOptions(), ColumnRequest(["a,b"], {"by": ("g", "categorical")}, keep_missing=True))
    a, b = dataset.x
    assert np.array_equal(a.values, [1, np.nan, 3], equal_nan=True)
    assert (list(b.values), b.levels) == ([0, 1, -1], ("p", "q"))
    assert "Dropped 1 of 4" in dataset.warnings[0]
    assert "'a' has 'NaN' in 1 row; 'b' has an empty cell in 1 row" in dataset.warnings[1]


def test_warnings_survive_an_error():
    with pytest.raises(DataError, match="No rows are left") as caught:
        load_dataset({"a": [1, None], "b": [None, 2], "c": [None, None]}, ReadOptions(), ColumnRequest(["."], {}))
    assert "'c' (empty)" in caught.value.warnings[0]


def test_closed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(DataError, match="Standard input: It is closed"):
        load_dataset("-", ReadOptions(), ColumnRequest(["a"], {}))


def test_loading_in_other_threads(cli):
    with ThreadPoolExecutor(2) as pool:
        row_counts = pool.map(
            lambda name: load_dataset(name, ReadOptions(), ColumnRequest(["."], {})).row_count,
            ["auto.csv", "default.csv"],
        )
    assert list(row_counts) == [392, 10_000]


def test_loading_changes_no_global_state(tmp_path):
    (tmp_path / "d.csv").write_text(f"a,note\n1,{'x' * 200_000}\n")
    script = """
import csv, sys, warnings, numpy as np
before = csv.field_size_limit(), list(warnings.filters)
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
assert list(load_dataset(sys.argv[1], ReadOptions(), ColumnRequest(["a"], {})).table.get_line_numbers()) == [2]
data = {"a": np.ones(2), "t": np.arange(2).astype("datetime64[D]")}
load_dataset(data, ReadOptions(), ColumnRequest(["a"], {"time": ("t", "time")}))
assert (csv.field_size_limit(), warnings.filters) == before and "pandas" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-X", "dev", "-c", script, tmp_path / "d.csv"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")  # an unclosed file would be a ResourceWarning


def test_an_integer_is_one_level_whatever_its_type():
    dataset = load_dataset({"g": [1.0, 1, "1", True, None]}, ReadOptions(), ColumnRequest(["g"], {}, categorical=["g"]))
    assert dataset.x[0].levels == ("1", "True")


@pytest.mark.parametrize(
    ("times", "name"),
    [([1 / 3, 2], "0.33333333"), ([1.0000000001, 1], "1.0000000001"), ([1700000049, 5], "1700000049")],
)
def test_formatted_times_are_short_but_distinct(times, name):
    assert (
        load_dataset({"t": times}, ReadOptions(), ColumnRequest([], {"time": ("t", "time")})).format_time(times[0])
        == name
    )


def test_a_categorical_keeps_its_order():
    dose = pd.Categorical(["high", "low", None, "mid", "low"], ["low", "unused", "mid", "high"])
    (dose_column,) = load_dataset(pd.DataFrame({"dose": dose}), ReadOptions(), ColumnRequest(["dose"], {})).x
    assert (dose_column.levels, list(dose_column.values)) == (("low", "mid", "high"), [2, 0, 1, 0])


def load_columns(data, **read_options):
    return [
        list(column.decode_values())
        for column in load_dataset(data, ReadOptions(**read_options), ColumnRequest(list(data), {})).x
    ]


def test_series_in_a_mapping_are_matched_by_index():
    x = pd.Series([1.0, 2, 3, 4], index=list("abcd"))
    assert load_columns({"x": x, "y": (10 * x)[::-1]}) == [[1, 2, 3, 4], [10, 20, 30, 40]]
    assert load_columns({"x": x[:3], "y": 10 * x[1:]}) == [[2, 3], [20, 30]]
    ids = pd.Series([2**60, 2**60 + 1], index=list("ca"))
    dataset = load_dataset({"x": x, "id": ids}, ReadOptions(), ColumnRequest(["x"], {"group": ("id", "categorical")}))
    assert list(dataset.named["group"].decode_values()) == [str(2**60 + 1), str(2**60)]


def test_series_that_cannot_be_matched_are_refused():
    x = pd.Series([1.0, 2, 3], index=[0, 0, 1])
    assert load_columns({"x": x, "y": x, "z": [4, 5, 6]})[2] == [4, 5, 6]
    for data in ({"x": x, "y": x[::-1]}, {"x": x[1:], "y": x[1:][::-1], "z": [4, 5]}):
        with pytest.raises(DataError, match="different indexes"):
            load_columns(data)


@pytest.mark.parametrize(
    "build",
    [
        pa.array,
        lambda values: pa.chunked_array([values[:1], values[1:]]),
        lambda values: pd.Series(values, dtype="int64[pyarrow]"),
        lambda values: pd.array(values, dtype="uint64[pyarrow]"),
        lambda values: pd.Series(values, dtype="Int64"),
        lambda values: pd.Series(values, dtype="Int64").astype("category"),
    ],
)
def test_large_ids_stay_distinct_beside_a_null(build):
    assert load_column(build([2**60, None, 2**60 + 1]), "categorical") == [str(2**60), str(2**60 + 1)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array([[1, 2], None, [3]]), ["[1, 2]", "[3]"]),
        (pa.array([{"a": 1}, {"a": 2}]), ["{'a': 1}", "{'a': 2}"]),
        (pa.array(["b", None, "a"]).dictionary_encode(), ["b", "a"]),
        (pa.array([True, None, False]), [True, False]),
        (pa.array([Decimal("1.020"), Decimal("950")]), [1.02, 950]),
        (pa.array([date(2024, 1, 2), None]), ["2024-01-02"]),
        (pa.array([86400, None], pa.timestamp("s", "Asia/Tokyo")), ["1970-01-02"]),
        (pa.array([1500, None], pa.duration("ms")), [1.5]),
    ],
)
def test_each_type_of_arrow_column(values, expected):
    assert load_column(values) == load_column(pd.Series(pd.arrays.ArrowExtensionArray(values))) == expected


def test_text_in_memory_takes_a_decimal_mark_and_one_unit():
    with pytest.raises(DataError, match="--decimal"):
        load_columns({"x": ["9,265", "812"]})
    assert load_columns({"x": ["9,265", "812"]}, decimal=".") == [[9265, 812]]
    assert load_columns({"x": ["9.265", "812"], "y": [1.234, 2]}, decimal=",") == [[9265, 812], [1.234, 2]]
    with pytest.raises(DataError, match="one unit"):
        load_columns({"x": [0.1, "10%", 0.2]})
