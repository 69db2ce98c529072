"""Read what calamine does not report of a sheet from the XML of an .xlsx or .ods file."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias
from xml.etree import ElementTree

from resample_cli import limits
from resample_cli.errors import DataError, quote
from resample_cli.io.streams import BinaryFile

Position: TypeAlias = tuple[int, int]  # row and column, from 0

_XLSX_CELL = rb'<(?:\w+:)?c ((?:[^>]* )?r="([A-Z]+)(\d+)"[^>]*)(?<!/)>\s*<(?:\w+:)?'
_XLSX_FORMULA = _XLSX_CELL + rb"f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
_XLSX_HIDDEN_ROW = rb'<(?:\w+:)?row (?=[^>]*\bhidden="(?:1|true)")[^>]*\br="(\d+)"'
_XLSX_UNCALCULATED = rb'fullCalcOnLoad="(1|true)"|calcOnSave="(0|false)"'
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_ODS_FEATURES = rb'rows-spanned="(?!1")|:visibility=|:formula=|-repeated="\d{3}'  # without these, parsing finds nothing


class SheetMarkup(NamedTuple):
    """The features of a sheet that affect its values, with 0-based positions."""

    uncached_formulas: Sequence[Position] = ()  # never calculated; calamine shows them as empty or 0
    hidden_rows: Sequence[range] = ()
    merged_ranges: Sequence[tuple[Position, Position]] = ()  # inclusive; only for .ods


def read_ods_markup(file: BinaryFile) -> dict[str, SheetMarkup] | None:
    """Return the markup by sheet name, or None if `file` is not .ods. Refuse a sheet that is too sparse to load."""
    if not (content := _read_member(file, "content.xml")):
        return None
    if not re.search(_ODS_FEATURES, content):
        return {}
    markups, elements = {}, ElementTree.iterparse(io.BytesIO(content), ("start", "end"))
    for event, element in elements:
        if event == "start" and element.tag == f"{_TABLE}table":
            name = element.get(f"{_TABLE}name", "")
            markups[name] = _parse_ods_sheet(name, elements)
    return markups


def _parse_ods_sheet(name: str, elements: Iterator[tuple[str, ElementTree.Element]]) -> SheetMarkup:
    """Consume `elements` up to the end of the sheet."""
    uncached, hidden, merged = [], [], []
    row = height = width = cell_count = 0
    for event, element in elements:
        if element.tag == f"{_TABLE}table":
            break
        if event != "end" or element.tag != f"{_TABLE}table-row":
            continue
        column, next_row = 0, row + int(element.get(f"{_TABLE}number-rows-repeated", 1))
        if element.get(f"{_TABLE}visibility", "visible") != "visible":
            hidden.append(range(row, next_row))
        for cell in element:
            next_column = column + int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            is_formula = f"{_TABLE}formula" in cell.attrib
            if is_formula or f"{_OFFICE}value-type" in cell.attrib:
                height, width, cell_count = next_row, max(width, next_column), cell_count + 1
            if is_formula and not len(cell) and cell.get(f"{_OFFICE}value", "0") == "0":
                uncached.append((row, column))
            if (row_span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                merged.append(((row, column), (row + row_span - 1, column)))
            column = next_column
        row = next_row
        element.clear()
    check_extent(name, height, width, cell_count)
    return SheetMarkup(uncached, hidden, merged)


def read_xlsx_markup(file: BinaryFile, sheet: str) -> SheetMarkup:
    """Return no markup if `file` is not .xlsx. Refuse a sheet that is too sparse to load."""
    if not (book := _read_member(file, "xl/workbook.xml")):
        return SheetMarkup()
    try:
        content = _read_member(file, _find_sheet_member(book, _read_member(file, "xl/_rels/workbook.xml.rels"), sheet))
    except KeyError:  # calamine may still find the sheet
        return SheetMarkup()
    _check_xlsx_extent(sheet, content)
    # XlsxWriter stores 0 for a formula whose value it isn't given, and asks for a calculation on opening.
    placeholders = [b"", b"0"] if re.search(_XLSX_UNCALCULATED, book) else [b""]
    formulas = re.findall(_XLSX_FORMULA, content) if b"f>" in content else []
    uncached = [
        (int(row) - 1, _parse_column(letters) - 1)
        for attributes, letters, row, value in formulas
        if value in placeholders and b't="str"' not in attributes  # a formula may give the empty string
    ]
    hidden = re.findall(_XLSX_HIDDEN_ROW, content) if b"hidden=" in content else []
    return SheetMarkup(uncached, [range(int(row) - 1, int(row)) for row in hidden])


def check_extent(sheet: str, height: int, width: int, cell_count: int) -> None:
    """Refuse a sheet whose rectangle from A1, all of which calamine allocates, is large and nearly empty."""
    if not _fits_memory(height * width, cell_count):
        raise DataError(
            f"Sheet {quote(sheet)} has values as far as row {height:,} and column {_format_column(width)}, and is "
            "nearly empty in between. Delete the cells far from the table, or copy the table to a new workbook."
        )


def _fits_memory(area: int, cell_count: int) -> bool:
    return area <= max(limits.MAX_SPARSE_SHEET_CELLS, limits.SHEET_SPARSITY * cell_count)


def _check_xlsx_extent(sheet: str, content: bytes) -> None:
    # The quick bound counts cells that have only a style too. Rows are stored in order.
    letters = re.findall(rb' r="([A-Z]+)', content)
    last_row = re.match(rb' r="[A-Z]*(\d+)', content[content.rfind(b' r="') :])
    width = max(map(_parse_column, set(letters)), default=0)
    if last_row and not _fits_memory(int(last_row[1]) * width, len(letters)):
        cells = re.findall(_XLSX_CELL + rb"(?:v|is|f)\b", content)
        width = max(map(_parse_column, {letters for _, letters, _ in cells}), default=0)
        check_extent(sheet, int(cells[-1][2]) if cells else 0, width, len(cells))


def _parse_column(letters: bytes) -> int:
    """Return the column's number: 1 for A, 27 for AA."""
    return sum((letter - ord("@")) * int(26**power) for power, letter in enumerate(letters[::-1]))


def _format_column(number: int) -> str:
    return _format_column((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _read_member(file: BinaryFile, name: str) -> bytes:
    """Return no bytes if `file` is not a zip archive with this member."""
    if not zipfile.is_zipfile(file):
        return b""
    with zipfile.ZipFile(file) as archive:
        return archive.read(name) if name in archive.namelist() else b""


def _find_sheet_member(book: bytes, relations: bytes, sheet: str) -> str:
    """Return the name of the sheet's file in the archive."""
    sheets = {element.get("name"): element.attrib for element in ElementTree.fromstring(book).iterfind(".//{*}sheet")}
    (key,) = (value for name, value in sheets[sheet].items() if name.endswith("}id"))
    target = {element.get("Id"): element.attrib["Target"] for element in ElementTree.fromstring(relations)}[key]
    return target[1:] if target.startswith("/") else f"xl/{target}"
