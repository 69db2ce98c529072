"""Workbooks, Parquet and archives."""

import bz2
import datetime
import gzip
import io
import lzma
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from tests.support.reading import get_read_error, read_columns

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.usefixtures("cli")

ROWS = [["x", "y"], *([row, round(1.001 + row * row / 500, 3)] for row in range(12))]
EXPECTED_COLUMNS = [list(column) for column in zip(*ROWS[1:], strict=True)]
CSV_BYTES = "".join(f"{x},{y}\n" for x, y in ROWS).encode()
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]


def build_xlsx(rows, modify_sheet=lambda sheet: None, replace=(b"", b"")):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    modify_sheet(book.active)
    book.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        return build_zip({name: archive.read(name).replace(*replace) for name in archive.namelist()})


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(content):
    buffer, member = io.BytesIO(), tarfile.TarInfo("./data/a.csv")
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_a_typed_number_is_never_parsed_as_text():
    content = build_xlsx(
        [[*row, "note" if row[0] == "x" else f"{row[0]},5"] for row in ROWS] + [[12, "1.200,5", "1,5"]]
    )
    for decimal in (None, ","):
        assert read_columns(content, ["y"], decimal=decimal)[0] == [[*EXPECTED_COLUMNS[1], 1200.5]]


def test_the_stored_dimension_and_styled_empty_cells_are_ignored():
    def add_sheet_and_style(sheet):
        sheet.parent.create_sheet("old").append(["x", "y"])
        sheet["XFD1048576"].number_format = "0.00"

    assert (
        read_columns(build_xlsx(ROWS, add_sheet_and_style, (b'ref="A1:XFD1048576"', b'ref="A1"')))[0]
        == EXPECTED_COLUMNS
    )


def test_a_cover_sheet_is_skipped():
    columns, dataset = read_columns(
        build_xlsx(ROWS, lambda sheet: sheet.parent.create_sheet("About", 0).append(["By us"]))
    )
    assert columns == EXPECTED_COLUMNS and "choose 'About'" in dataset.warnings[0]


def test_formulas_without_saved_values():
    rows = [*ROWS, [12, "=A14*2"]]
    assert "Line 14, column 'y': the formulas have no saved values" in get_read_error(build_xlsx(rows))
    assert "no saved values" in get_read_error(build_xlsx(rows, replace=(b"<v />", b"<v>0</v>")))
    assert read_columns(build_xlsx(rows, replace=(b"<v />", b"<v>24</v>")))[0][1] == [*EXPECTED_COLUMNS[1], 24]
    assert read_columns(build_xlsx(rows), ["x"])[0] == [[*EXPECTED_COLUMNS[0], 12]]
    assert "--skip-lines 14" in get_read_error(build_xlsx([*ROWS, ["Total", "=SUM(B2:B13)"]]))


def test_a_sheet_skips_titles_totals_and_footnotes_like_csv():
    rows = [["Title"], [], ROWS[0], ["kg", "m"], *ROWS[1:], ["Summe", sum(EXPECTED_COLUMNS[1])], [], ["Quelle: Amt"]]
    content = build_xlsx([[None, *row] for row in rows])
    columns, dataset = read_columns(content)
    assert columns == EXPECTED_COLUMNS and [warning.split(",")[0][-2:].strip() for warning in dataset.warnings] == [
        "1",
        "4",
        "19",
        "17",
    ]
    assert read_columns(content, lines="3..7", skip_lines="4")[0] == [column[:3] for column in EXPECTED_COLUMNS]


def test_merged_levels_and_spreadsheet_errors():
    content = build_xlsx([["x", "y"], ["a", 1], [None, 2], ["b", "#DIV/0!"]], lambda sheet: sheet.merge_cells("A2:A3"))
    columns, dataset = read_columns(content)
    assert columns == [["a", "a"], [1, 2]] and "#DIV/0!" in dataset.warnings[0]


def build_ods(rows):
    """Each row is a pair of its attributes and its cells' XML."""
    prefixes = ["office", "table", "text"]
    namespaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes)
    body = "".join(f"<table:table-row {attributes}>{''.join(cells)}</table:table-row>" for attributes, cells in rows)
    sheet = f'<table:table table:name="a">{body}</table:table>'
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<a/>"}
    return build_zip(
        members | {"content.xml": f"<office:document-content {namespaces}>{sheet}</office:document-content>"}
    )


def format_ods_cell(value, attributes=""):
    value_type = '"string"' if isinstance(value, str) else f'"float" office:value="{value}"'
    return f"<table:table-cell office:value-type={value_type} {attributes}><text:p>{value}</text:p></table:table-cell>"


ODS_ROWS = [("", list(map(format_ods_cell, row))) for row in ROWS]


def test_opendocument():
    padding = ('table:number-rows-repeated="1048000"', ['<table:table-cell table:number-columns-repeated="1024"/>'])
    assert read_columns(build_ods(ODS_ROWS))[0] == read_columns(build_ods([*ODS_ROWS, padding]))[0] == EXPECTED_COLUMNS


@pytest.mark.parametrize(("value", "expected"), [(2001, 2001), (datetime.date(2024, 1, 2), "2024-01-02")])
def test_merged_numbers_and_dates_are_filled(value, expected):
    content = build_xlsx([["x", "y"], [value, 1], [None, 2], [None, 4]], lambda sheet: sheet.merge_cells("A2:A4"))
    assert read_columns(content)[0] == [[expected] * 3, [1, 2, 4]]


def test_a_record_merged_over_two_rows_counts_once():
    rows = [["x", "y"], [5, 1], [None, None], [7, 2]]
    content = build_xlsx(rows, lambda sheet: [sheet.merge_cells(cells) for cells in ("A2:A3", "B2:B3")])
    assert read_columns(content)[0] == [[5, 7], [1, 2]]


@pytest.mark.parametrize("value", [2001, "north"])
def test_merged_cells_are_filled_in_opendocument(value):
    first = ("", [format_ods_cell(value, 'table:number-rows-spanned="3"'), format_ods_cell(1)])
    covered = ('table:number-rows-repeated="2"', ["<table:covered-table-cell/>", format_ods_cell(4)])
    assert read_columns(build_ods([ODS_ROWS[0], first, covered]))[0] == [[value] * 3, [1, 4, 4]]


def test_a_placeholder_formula_is_refused_beside_a_calculated_one():
    content = build_xlsx([*ROWS, [12, "=24"], [13, "=A15*2"]], replace=(b"<v />", b"<v>0</v>"))
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name).replace(b"24</f><v>0", b"24</f><v>24") for name in archive.namelist()}
    assert "Line 15, column 'y': the formulas have no saved values" in get_read_error(build_zip(members))
    members["xl/workbook.xml"] = members["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    assert read_columns(build_zip(members))[0][1] == [*EXPECTED_COLUMNS[1], 24, 0]
    formula = '<table:table-cell table:formula="of:=2*3" office:value-type="float" office:value="0"/>'
    assert "Line 14, column 'y'" in get_read_error(build_ods([*ODS_ROWS, ("", [format_ods_cell(12), formula])]))


def test_hidden_rows_are_reported():
    hidden = [('table:visibility="filter"', cells) for _, cells in ODS_ROWS[2:5]]
    for content in (
        build_xlsx(ROWS, lambda sheet: sheet.row_dimensions.group(3, 5, hidden=True)),
        build_ods([*ODS_ROWS[:2], *hidden, *ODS_ROWS[5:]]),
    ):
        columns, dataset = read_columns(content)
        assert (
            columns == EXPECTED_COLUMNS
            and "3 rows that the sheet hides, as a filter does: lines 3 to 5" in dataset.warnings[0]
        )
        assert read_columns(content, skip_lines="3..5")[1].warnings == []


def test_a_stray_cell_is_refused_before_the_sheet_is_loaded():
    empty_rows = ('table:number-rows-repeated="1048562"', ["<table:table-cell/>"])
    stray = ("", ['<table:table-cell table:number-columns-repeated="77"/>', format_ods_cell("note")])
    for content in (
        build_xlsx(ROWS, lambda sheet: sheet.cell(2**20, 78, "a")),
        build_ods([*ODS_ROWS, empty_rows, stray]),
    ):
        assert "row 1,048,576 and column BZ" in get_read_error(content)


@pytest.mark.parametrize("file_count", [1, 2])
def test_a_parquet_categorical_keeps_its_type_and_order(file_count):
    frame = pd.DataFrame(
        {
            "arm": pd.Categorical(["drug", "placebo", None, "drug"] * 2, ["unused", "placebo", "drug"], ordered=True),
            "site": pd.Categorical(["3", "1", "2", "1"] * 2, ["3", "2", "1"]),
            "code": pd.Categorical([10, 2, 2, 7] * 2),
            "day": pd.to_datetime(["2024-01-02", "2024-01-02 10:30:00.5"] * 4, format="ISO8601", utc=True),
        }
    )
    paths = [f"{index}.parquet" for index in range(file_count)]
    for path, rows in zip(paths, np.split(np.arange(8), file_count), strict=True):
        frame.iloc[rows].to_parquet(path, row_group_size=3, index=False)
    actual, expected = (
        load_dataset(source, ReadOptions(), ColumnRequest(list(frame), {})) for source in (paths, frame)
    )
    assert [column.levels for column in actual.x[:3]] == [("placebo", "drug"), ("3", "1"), ("2", "7", "10")]
    assert [list(column.decode_values()) for column in actual.x] == [
        list(column.decode_values()) for column in expected.x
    ]
    assert len(actual.warnings) == 1


@pytest.mark.simulation
@pytest.mark.parametrize(("empty_line", "index"), [(b"\n", 0), (b"\n", 3), (b"\n", 13), (b",\r\n", 13)])
def test_millions_of_empty_lines_are_skipped(empty_line, index):
    lines = CSV_BYTES.splitlines(keepends=True)
    content = gzip.compress(b"".join([*lines[:index], empty_line * 20_000_000, *lines[index:]]), 1)
    columns, dataset = read_columns(content)
    assert columns == EXPECTED_COLUMNS and dataset.table.get_line_numbers()[-1] == 13 + 20_000_000 * (index < 13)


def test_parquet_columns_of_every_type():
    buffer = io.BytesIO()
    others = {"blob": [b"\xff"] * 12, "list": [[row] for row in range(12)], "none": [None] * 12}
    pq.write_table(pa.table({"x": EXPECTED_COLUMNS[0], "y": EXPECTED_COLUMNS[1], **others}), buffer)
    columns, dataset = read_columns(buffer.getvalue(), ["."])
    assert columns == EXPECTED_COLUMNS and "'blob' (binary)" in dataset.warnings[0]
    assert "bytes" in get_read_error(buffer.getvalue(), ["blob"]) and "damaged" in get_read_error(
        buffer.getvalue()[:-20]
    )


def test_parquet_with_nulls_in_several_row_groups_or_with_no_rows():
    table = pa.table({"x": [1, None, 3, 4, 5, 6], "y": ["a", "b", None, "", "b", "a"]})
    pq.write_table(table, buffer := io.BytesIO(), row_group_size=2)
    assert read_columns(buffer.getvalue())[0] == [[1, 5, 6], ["a", "b", "a"]]
    pq.write_table(table[:0], buffer := io.BytesIO())
    assert "no rows" in get_read_error(buffer.getvalue())


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_every_stream_of_an_archive_is_read_or_refused(compress):
    first, second = compress(CSV_BYTES[:40]), compress(CSV_BYTES[40:])
    assert read_columns(first + second)[0] == read_columns(first + bytes(8) + second + bytes(4))[0] == EXPECTED_COLUMNS
    for damaged in (second[:-5], b"??" + second[2:], second[:6] + bytes(len(second))):
        assert "damaged" in get_read_error(first + damaged)


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_an_archive_of_many_blocks(compress):
    assert read_columns(compress(b"x,y\n" + (b"1," + b"a" * 997 + b"\n") * 5000), ["x"])[0] == [[1] * 5000]


def test_archives_of_one_table():
    for content in (
        build_zip({"./a.csv": CSV_BYTES}),
        build_tar(CSV_BYTES),
        build_zip({"a.xlsx": build_xlsx(ROWS)}),
        gzip.compress(build_xlsx(ROWS)),
    ):
        assert read_columns(content)[0] == EXPECTED_COLUMNS
    assert "7z" in get_read_error(b"7z\xbc\xaf\x27\x1c" + bytes(40))


def test_a_damaged_workbook_raises_a_data_error():
    content = build_xlsx(ROWS)
    for start in np.random.default_rng(0).integers(0, len(content), 20):
        assert "damaged" in get_read_error(content[:start] + content[start + 30 : -22])
    assert "damaged" in get_read_error(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))


def test_a_percentage_as_text_among_typed_numbers_is_refused():
    content = build_xlsx([["x"], [0.1], [0.12], ["10%"], [0.09]])
    assert "Line 4, column 'x': '10%' has a '%'" in get_read_error(content, ["x"])
    assert read_columns(build_xlsx([["x"], ["5%"], [0], ["10%"]]), ["x"])[0] == [[5, 0, 10]]
