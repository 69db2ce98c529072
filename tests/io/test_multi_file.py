"""Several files, or a directory, are read as one table."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import resample_cli as rs
from resample_cli.errors import DataError
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions

pytestmark = pytest.mark.usefixtures("csv_parser")


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(files)


def load_columns(source, x=("x",), **read_options):
    return [
        list(column.decode_values())
        for column in load_dataset(source, ReadOptions(**read_options), ColumnRequest(x, {})).x
    ]


def test_parts_give_the_whole_files_result(cli):
    auto = pd.read_csv("auto.csv")
    reordered = auto[100:250][auto.columns[::-1]].rename(columns=str.upper).assign(unused=1)
    names = write_files(
        {
            "cars/1.csv": auto[:100].to_csv(index=False),
            "cars/2/a.csv.gz": gzip.compress(reordered.to_csv(index=False, sep="\t").encode()),
            "cars/2/b.csv": auto[:0].to_csv(index=False),
            "cars/3.csv": auto[250:].to_csv(index=False).encode("utf-16"),
        }
    )
    write_files({"cars/_SUCCESS": "", "cars/.1.csv.crc": "x", "cars/_temporary/0.csv": "mpg\n1\n"})
    options = "--y mpg --x horsepower,weight,origin --categorical origin"
    expected = cli.json(f"kfold auto.csv {options}")
    for source, arguments in [("cars", "cars"), (names, " ".join(names))]:
        report = cli.json(f"kfold {arguments} {options}")
        assert (report["results"], report["warnings"], report["data"]["source"]) == (expected["results"], [], source)
    frames = [rs.kfold(data, y="mpg", x="weight").to_frame() for data in (auto, Path("cars"), list(map(Path, names)))]
    assert frames[0].equals(frames[1]) and frames[0].equals(frames[2])


def test_paths_keep_their_order_and_directories_are_sorted_by_name():
    write_files({"d/2.csv": "x\n2\n", "d/10.csv": "x\n10\n", "a.csv": "x\n1\n"})
    assert load_columns(["d", "a.csv"]) == [[10, 2, 1]]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_predictions_name_the_file_and_its_line(cli, file_format):
    frame = pd.DataFrame({"x": [1, 2, None, 4, 5, 7, 6], "y": [2, 1, 3, 5, 4, 8, 9]})
    for name, part in {"a": frame[:4], "b": frame[4:]}.items():
        getattr(part, f"to_{file_format}")(name, index=False)
    table = cli.predictions("loocv a b --y y --x x --missing drop")
    assert list(table.columns[-3:]) == ["file", "leaves", "trees"]
    assert (list(table.file), list(table.row)) == ([*"aaabbb"], [1, 2, 4, 5, 6, 7])
    assert list(table.line) == [2, 3, 5, 2, 3, 4] if file_format == "csv" else table.line.isna().all()
    assert "file" not in cli.predictions("loocv b --y y --x x")


def test_hive_directories_are_columns():
    frame = pd.DataFrame({"x": [1.5, 2, 3, 4], "year": [2023, 2023, 2024, 2024], "city": ["A/B", "São P", "C", None]})
    frame.to_parquet("events", partition_cols=["year", "city"])
    assert load_columns("events", ["x", "year", "city"]) == [[1.5, 2, 3], [2023, 2023, 2024], ["A/B", "São P", "C"]]
    assert load_columns("events", ["year"]) == [[2023, 2023, 2024, 2024]]
    files = write_files({"run=1/k=7/a.csv": "x\n1\n", "run=1/k=8/a.csv": "x,k\n2,9\n"})
    assert load_columns(files, ["."]) == [[1, 2], [7, 9]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1.200\n2.500", "1.234,5\n7,25", [1200, 2500, 1234.5, 7.25]),
        ("1,200\n2,500", "0,5\n7,25", [1.2, 2.5, 0.5, 7.25]),
        ("1.200\n2.500", "0.5\n7.25", [1.2, 2.5, 0.5, 7.25]),
        ("007\n7", "a\nb\nc\nd", ["007", "7", "a", "b", "c", "d"]),
        ("NA\nNA", "a\nb", ["a", "b"]),
        ("None\nNone", "1\n2", [1, 2]),
        ("950\n800", "1.200\n1.350", "--decimal"),
        ("1.5\n2.5\n3.5", "1,5\n2,5", "decimal mark"),
    ],
)
def test_types_are_inferred_from_all_files(first, second, expected):
    texts = {"a": first, "b": second}
    files = write_files({name: "x\tz\n" + text.replace("\n", "\t1\n") + "\t1\n" for name, text in texts.items()})
    if isinstance(expected, str):
        with pytest.raises(DataError, match=f"^b: Line 2, .*{expected}"):
            load_columns(files)
    else:
        assert load_columns(files) == [expected] and sorted(load_columns(files[::-1])[0]) == sorted(expected)


@given(st.lists(st.lists(st.sampled_from(["1", "2.5", "07", "NA", "", "a", "b", "1.200"]), max_size=4), min_size=2))
def test_any_split_reads_like_the_whole(parts):
    def try_load(source):
        try:
            return load_columns(source)
        except DataError:
            return None

    rows = ["".join(f"k,{cell},1\n" for cell in cells) for cells in parts]
    files = write_files({f"{index}.csv": "g,x,z\n" + text for index, text in enumerate(rows)})
    assert try_load(files) == try_load(write_files({"whole.csv": "g,x,z\n" + "".join(rows)}))


def test_messages_name_the_file(cli):
    valid_text = "x,w\n1,1\n2,1\n4,1\n"
    write_files(
        {
            "a": valid_text,
            "bad": valid_text + "oops,1\n",
            "lacks": "z,w\n1,1\n",
            "wide": valid_text + "1,2,3\n",
            "neg": valid_text + "5,-1\n",
        }
    )
    write_files(
        {
            "more": "x,w,v\n1,1,1\n",
            "d/_SUCCESS": "",
            "t1": "Title\n" + valid_text,
            "t2": "Title\n" + valid_text,
            "none": "",
        }
    )
    pd.read_csv("a").to_parquet("p")
    pd.DataFrame({"x": ["3", "oops"]}).to_parquet("q")
    os.mkfifo("pipe")
    for line, *words in [
        ("a bad --x x", "Error: bad: Line 5, column 'x'"),
        ("p q --x x", "Error: q: Row 2, column 'x'"),
        ("a lacks --x x", "Error: lacks: It has no column 'x'"),
        ("lacks a --x x", "Error: lacks: There is no column 'x'"),
        ("a more --x .", "Error: more: It has a column 'v'"),
        ("a wide --x x", "Error: wide: Line 5", "every file"),
        ("a neg --x x --weights w", "line 5 of neg"),
        ("a p --x x", "Error: p:", "one format"),
        ("a ./a --x x", "twice"),
        ("a pipe --x x", "Error: pipe:"),
        ("a --x x w", "Error: w:", "commas"),
        ("d --x x", "Error: d:", "no file"),
    ]:
        cli.refuses(f"bootstrap {line}", 1, *words)
    cli.refuses("bootstrap a - --x x", 2, "Standard input")
    assert load_dataset(["a", "t1", "none", "t2"], ReadOptions(), ColumnRequest(["x"], {})).warnings == [
        "none: Skipped, because it is empty.",
        "t1 and 1 more: Skipped line 1, above the table: 'Title'.",
    ]


def test_no_output_overwrites_an_input(cli):
    write_files({"d/a.csv": "x,y\n1,2\n2,5\n", "d/k=1/b.csv": "x,y\n3,4\n4,9\n"})
    for line in ("d -o d/a.csv", "d --predictions d/k=1/b.csv", "d/a.csv d/k=1/b.csv -o d/k=1/../k=1/b.csv"):
        cli.refuses(f"loocv {line} --y y --x x", 2, "overwrite an input")
    cli.refuses("predict auto.csv --y mpg --x weight --new d -o d/a.csv", 2, "overwrite an input")


def test_new_rows_keep_their_positions():
    files = write_files({"a": 'x\n1\n""\n3\n', "b": "x\n4\n"})
    dataset = load_dataset(files, ReadOptions(), ColumnRequest(["x"], {}, keep_missing=True, keep_all_rows=True))
    assert np.array_equal(dataset.x[0].values, [1, np.nan, 3, 4], equal_nan=True)


def test_only_a_line_range_error_says_that_its_options_apply_to_every_file():
    for second, is_about_lines in (("x,y\n1,2\n3,4,5\n4,5\n", True), ("--lines,y\n1,2\n", False)):
        with pytest.raises(DataError) as caught:
            load_columns(write_files({"b.csv": second, "a.csv": "x,y\n1,2\n"}))
        assert ("apply to every file" in str(caught.value)) == is_about_lines


@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_a_table_with_a_log_is_refused_by_name(marker, name):
    files = write_files({"lake/t/data/k=1/a.csv": "x\n1\n", "lake/t/data/k=1/b.csv": "x\n2\n"})
    assert load_columns("lake/t") == [[1, 2]]
    write_files({f"lake/t/{marker}": "{}"})
    for source in ("lake", "lake/t", "lake/t/data/k=1", files):
        with pytest.raises(DataError, match=f"lake/t: It is an? {name} table"):
            load_columns(source)


def test_no_remedy_skips_the_rows_of_another_file():
    table = "name,x\na,1.5\nb,7\nc,2\nd,4\n"
    with pytest.raises(DataError, match="Line 6 may be a total") as caught:
        load_columns(write_files({"a.csv": table + "Mean,9\n", "b.csv": table + "e,3\n"}))
    assert "--" not in str(caught.value)
