"""Large and wide files: exact values, bounded memory, agreement of the parsers, and progress reporting."""

import csv
import gzip
import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resample_cli import parallel, progress
from resample_cli.errors import DataError
from resample_cli.io import jsonl, jsonl_arrow, streams
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.csv import reader
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from tests.support.reading import force_block_parser, get_read_error, read_columns, write_data_file

pytestmark = pytest.mark.usefixtures("cli")


def read_with_peak_memory(content, x):
    read_columns(content, x)  # so that imports don't count
    tracemalloc.start()
    try:
        return read_columns(content, x)[0], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_one_long_level_takes_no_memory_in_other_rows():
    levels = ["a", "b"] * 50_000 + ["z" * 500]
    columns, peak = read_with_peak_memory("id,x\n" + "".join(f"{level},1\n" for level in levels), ["id"])
    assert columns == [levels] and peak < 20e6  # that width in every row would take 50 MB


def test_trailing_empty_lines_take_no_memory():
    columns, peak = read_with_peak_memory(gzip.compress(b"x\n1\n2\n" + b"\n" * 20_000_000, 1), ["x"])
    assert columns == [[1, 2]] and peak < 50e6  # a list of the lines would take 160 MB


@pytest.mark.parametrize("field_length", [200_000, 1_000_000])
def test_long_fields_are_read_concurrently_and_the_csv_limit_is_restored(field_length):
    long_level, original_limit = "z" * field_length, csv.field_size_limit()
    write_data_file(f'x,y\n1,a\n# comment\n2,"{long_level}"\n3,b\n')

    def read_levels(_):
        return load_dataset("d.csv", ReadOptions(), ColumnRequest(["y"], {})).x[0].levels

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(read_levels, range(6))) == {("a", "b", long_level)}
    assert "Line 3 opens a quote" in get_read_error(f'x,y\n1,a\n2,"{long_level}\n3,b\n')
    assert csv.field_size_limit() == original_limit


def test_a_large_file_is_rounded_correctly(rng):
    """Each value is just above or below the midpoint of two adjacent doubles."""
    with localcontext(prec=200):
        lows = (rng.normal(size=4000) * 10.0 ** rng.integers(-20, 20, 4000)).tolist()
        midpoints = [(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2 for low in lows]
        cells = [
            f"{midpoint * (1 + Decimal(perturbation)):.90e}"
            for midpoint in midpoints
            for perturbation in ("1e-80", "-1e-80")
        ]
    content = "x\n" + "\n".join(cells)
    assert len(content) > reader.MAX_RECORD_PARSER_BYTES
    assert read_columns(content, ["x"])[0] == [list(map(float, cells))]


@pytest.mark.parametrize("file_format", ["csv", "json lines", "parquet"])
def test_a_large_file_does_not_import_pandas(file_format):
    if file_format == "parquet":
        pq.write_table(pa.table({"x": [1.5, None, 2.5] * 50_000, "y": ["a", "b", None] * 50_000}), "d.csv")
    elif file_format == "json lines":
        write_data_file('{"x": 1.5, "y": "a"}\n{"x": null, "y": "b"}\n' * 50_000)
    else:
        write_data_file("x,y\n" + "1.5,a\nNA,b\n\n" * 50_000)
    script = (
        "import sys; from resample_cli.io.dataset import ColumnRequest, ReadOptions, load_dataset; "
        "dataset = load_dataset('d.csv', ReadOptions(), ColumnRequest(['x,y'], {})); "
        "print(dataset.used_row_count, 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["50000", "False"]


def test_two_columns_of_a_wide_table(rng):
    values = rng.integers(-999, 999, (20, 5000)) / 8
    rows = [[f"v{column}" for column in range(5000)], *values.tolist()]
    content = "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert read_columns(content, ["v4999", "v17"])[0] == values.T[[4999, 17]].tolist()


UNUSUAL_NUMBERS = ["", "NA", " NA", "NA ", "  ", '""', '"1.5"', ' "3"', "NAN", "inf", "0x1F", "1e3", "true", '" "']
UNUSUAL_LEVELS = [
    "",
    '" "',
    ' "a,b"',
    '"a\n\nb"',
    '5" d',
    '"a, ""q"""',
    '"a\\"b"',
    '""""',
    '","',
    '"a  b"',
    '"open',
    "#x",
]
UNUSUAL_LINES = ["", "  ", ",,", '"","",""', "# note", "x,g,y", "1,a", "1,a,2,", "1,a,2,3", "---,---,---"]


def read_csv_outcome(content, x):
    try:
        columns, dataset = read_columns(content, x)
    except DataError:
        return "refused"
    return columns, dataset.table.get_line_numbers().tolist(), dataset.warnings


@pytest.mark.simulation
@settings(max_examples=300)
@given(
    st.tuples(st.sampled_from(UNUSUAL_NUMBERS), st.sampled_from(UNUSUAL_LEVELS), st.sampled_from(UNUSUAL_LINES)),
    st.tuples(*[st.integers(5, 40)] * 3),
    st.sampled_from([",", ", ", ";", "\t", " ", "   "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([["x"], ["g"], ["x", "g", "y"]]),
)
def test_block_parser_matches_record_parser(unusual, positions, separator, line_terminator, x):
    rows = [["x", "g", "y"], *([f"{row % 7}.5", '"c"', f"{row % 5}.25"] for row in range(40))]
    rows[positions[0]][0], rows[positions[1]][1] = unusual[:2]
    rows.insert(positions[2], unusual[2].split(","))
    content = line_terminator.join(map(separator.join, rows)) + line_terminator
    by_records = read_csv_outcome(content, x)
    with pytest.MonkeyPatch.context() as patch:
        force_block_parser(patch)
        assert read_csv_outcome(content, x) == by_records


def test_json_lines_keep_only_the_used_keys():
    content = "".join(json.dumps({"X": row, f"key{row}": 1}) + "\n" for row in range(3000)).encode()
    columns, peak = read_with_peak_memory(content, ["x"])
    assert columns == [list(range(3000))] and peak < 5e6  # every key in every row would take 72 MB


def test_json_keys_that_start_late_or_are_not_named():
    content = '{"a": 1}\n' * 40_000 + '\n{"b": 2.5, "a": 3.5}\n'
    for x in (["a", "b"], ["a,."]):
        columns, dataset = read_columns(content, x)
        assert columns == [[3.5], [2.5]] and dataset.locate_row(0) == "row 40001 (line 40002)"


UNUSUAL_JSON_LINES = [
    *('{"x": null}', '{"x": 3}', '{"x": "NA"}', '{"x": NaN}', '{"x": 1e999}', '{"x": true}', '{"x": 1, "x": 2}', "{}"),
    *('{"id": 1.5}', '{"id": 18446744073709551615}', '{"x": 9007199254740993}', '{"g": 7}', '{"g": "\\u00e9\\n"}'),
    *('{"new": 1}', '{"X": 1}', '{"z": {"b": 2}}', '{"z": []}', "", "null", "[1]", '{"x": 1} {"x": 2}', '{"x": 1,}'),
    *('{"z":\n{"a": 1}}', '{"x": 1}\r{"x": 2}', '{"z": {"a": 1}\n} {"x": 2}', ' {"x": 1}', '{"x": 01}', '{"g": "\t"}'),
]


def read_json_outcome(content, x, categorical):
    write_data_file(content)
    try:
        dataset = load_dataset("d.csv", ReadOptions(), ColumnRequest(x, {}, categorical=categorical))
    except DataError as error:
        return str(error)
    columns = [list(column.decode_values()) for column in dataset.x]
    return columns, dataset.table.names, dataset.table.get_line_numbers().tolist(), dataset.warnings


@pytest.mark.simulation
@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.sampled_from(UNUSUAL_JSON_LINES)), max_size=2),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([["x"], ["g"], ["id"], ["z"], ["."]]),
    st.booleans(),
)
def test_arrow_json_parser_matches_python(unusual, line_terminator, x, is_categorical):
    rows = [
        {"x": row % 7 / 2, "id": 2**60 + row % 3, "g": f"2024-01-0{row % 2 + 1}", "z": {"a": 1}} for row in range(40)
    ]
    lines = list(map(json.dumps, rows))
    for position, line in unusual:
        lines.insert(position, line)
    case = line_terminator.join(lines), x, x if is_categorical and x != ["."] else []
    by_python = read_json_outcome(*case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "MAX_PYTHON_PARSER_BYTES", 0)
        patch.setattr(jsonl, "CHUNK_BYTES", 300)
        assert read_json_outcome(*case) == by_python


def test_arrow_parses_every_block_of_regular_json(monkeypatch, rng):
    values, parsed_blocks = rng.normal(size=80_000).tolist(), []
    make_block_parser = jsonl_arrow.make_block_parser

    def make_recording_parser(*arguments):
        parse = make_block_parser(*arguments)
        return lambda block: parsed_blocks.append(parsed := parse(block)) or parsed

    monkeypatch.setattr(jsonl_arrow, "make_block_parser", make_recording_parser)
    content = "".join(json.dumps({"x": value, "z": [1]}) + "\r\n" for value in values)
    assert read_columns(content, ["x"])[0] == [values] and sum(rows for rows, _ in parsed_blocks) == len(values)


def test_an_undecodable_byte_in_json_creates_no_second_level():
    assert "Line 2, column 'g'" in get_read_error('{"g": "Zürich"}\n'.encode() + b'{"g": "Z\xfcrich"}\n', ["g"])


@pytest.fixture
def progress_fractions(monkeypatch):
    """Record the completed fraction at each chunk or block of a file."""
    fractions, track_file_progress = [], streams.track_file_progress

    def record_progress(items, file):
        for item in track_file_progress(items, file):
            fractions.append(progress.get_completed_fraction())
            yield item

    for module in (streams, reader, jsonl):
        monkeypatch.setattr(module, "track_file_progress", record_progress)
    return fractions


@pytest.mark.parametrize(
    "content",
    [b'{"x": 1}\n' * 200_000, b"x\n" + b"1.2345678\n" * 700_000, gzip.compress(b"x\n" + b"1.5\n" * 300_000, 0)],
    ids=["json lines", "text", "gzip"],
)
def test_progress_advances_through_a_file(monkeypatch, progress_fractions, content):
    monkeypatch.setattr(parallel, "WORKER_COUNT", 1)  # which reads no block ahead
    read_columns(content, ["x"])
    assert len(set(progress_fractions)) > 2 and max(progress_fractions) > 0.5 and progress.get_completed_fraction() == 0
