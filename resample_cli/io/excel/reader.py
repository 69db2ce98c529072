"""Select a sheet of an Excel or OpenDocument workbook, load it with calamine, and read it as a table."""

import copy
import io
import zipfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias
from xml.etree import ElementTree

import numpy as np

from resample_cli.errors import DataError, format_count, format_list, quote, require_extra
from resample_cli.io.cells.numbers import ASSUMED_DECIMAL_POINT, DECIMAL_MARK_SAMPLE_COLUMNS, detect_decimal_mark
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.excel.markup import Position, SheetMarkup, check_extent, read_ods_markup, read_xlsx_markup
from resample_cli.io.layout.header_detection import (
    HEADER_SAMPLE_ROWS,
    build_no_table_error,
    choose_header,
    detect_layout,
)
from resample_cli.io.layout.line_ranges import ExcludedLines, format_line_numbers
from resample_cli.io.layout.line_table import LineTable, ParsedRows
from resample_cli.io.layout.non_data_rows import NonDataRowFilter, find_probe_column
from resample_cli.io.layout.row_shape import Record
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import BinaryFile
from resample_cli.io.table import NumericCells, TextCells

# Stands for a formula without a cached value. Layout detection takes it for missing, like any spreadsheet error.
UNCACHED_FORMULA = "#UNSAVED!"

_Row: TypeAlias = tuple[int, list[Any]]  # a row's 1-based number and its values


class Sheet(NamedTuple):
    """The values of a sheet, with merged cells filled in."""

    grid: list[list[Any]]  # a list of rows, starting at A1
    hidden_rows: Sequence[range] = ()  # indices into `grid`


def read_sheet(file: BinaryFile, requested: str | None, name_keys: Collection[str], warnings: list[str]) -> Sheet:
    """Load the sheet `requested` by --sheet or, by default, the first visible one with one of `name_keys` in it.

    `name_keys` are the normalized column names in the options. If no sheet has one, load the first that is not empty.
    """
    require_extra("python_calamine", "xlsx", "Reading a workbook")
    import python_calamine as calamine

    try:
        ods_markups = read_ods_markup(file)  # first, since calamine loads every sheet of an .ods on opening
        file_size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
            visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
            names = [_find_sheet_name([sheet.name for sheet in sheets], requested)] if requested else visible
            selected = None
            for name in list(names):
                markup = read_xlsx_markup(file, name) if ods_markups is None else ods_markups.get(name, SheetMarkup())
                candidate = book.get_sheet_by_name(name, load_merged_cells=ods_markups is None)
                if candidate.end is None:
                    names.remove(name)
                    continue
                check_extent(name, candidate.end[0] + 1, candidate.end[1] + 1, file_size)  # for the binary formats
                selected = selected or (candidate, markup)
                if _has_requested_name(candidate, name_keys):  # the later sheets needn't be opened
                    selected = candidate, markup
                    break
            if not selected:
                return Sheet([])
            sheet, markup = selected
            grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.PasswordError:
        raise DataError("The workbook has a password. Save a copy without one.") from None
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        OSError,
        ValueError,
    ) as error:
        raise DataError(
            f"It can't be read as a workbook ({error}), so it is truncated or damaged. Get a whole copy."
        ) from None
    if others := [quote(name) for name in names if name != sheet.name]:
        warnings.append(f"Read sheet {quote(sheet.name)}; choose {format_list(others)} with --sheet.")
    grid = _mark_uncached(grid, markup.uncached_formulas)
    _fill_merged(grid, sheet.merged_cell_ranges if ods_markups is None else markup.merged_ranges)
    return Sheet(grid, markup.hidden_rows)


def _mark_uncached(grid: list[list[Any]], positions: Sequence[Position]) -> list[list[Any]]:
    """Return `grid` with `UNCACHED_FORMULA` at `positions`, enlarged as needed."""
    if not positions:
        return grid
    height = max(len(grid), *(row + 1 for row, _ in positions))
    width = max(len(grid[0]), *(column + 1 for _, column in positions))
    grid = [row + [""] * (width - len(row)) for row in [*grid, *[[]] * (height - len(grid))]]
    for row, column in positions:
        grid[row][column] = UNCACHED_FORMULA
    return grid


def _fill_merged(grid: list[list[Any]], merged_ranges: Sequence[tuple[Position, Position]]) -> None:
    """Copy a value that is merged down several rows to each. An empty row stays so, or a record would count twice."""
    for (top, column), (bottom, _) in merged_ranges:
        if top < len(grid) and column < len(grid[top]):
            for row in grid[top + 1 : bottom + 1]:
                if row.count("") < len(row):
                    row[column] = grid[top][column]


def _has_requested_name(sheet: Any, name_keys: Collection[str]) -> bool:
    cells = (str(value).removesuffix(".0") for row in sheet.to_python(nrows=HEADER_SAMPLE_ROWS) for value in row)
    return not name_keys or any(normalize_name(cell) in name_keys for cell in cells)


def _find_sheet_name(names: list[str], requested: str) -> str:
    """Return the one of `names` that `requested` gives by name or by 1-based position."""
    by_key = {str(number): name for number, name in enumerate(names, start=1)}
    by_key |= {normalize_name(name): name for name in names}
    if normalize_name(requested) not in by_key:
        raise DataError(f"There is no sheet {quote(requested)}. The sheets are {format_list(map(quote, names))}.")
    return by_key[normalize_name(requested)]


class SheetTable(LineTable):
    """A table in a workbook's sheet, whose row numbers serve as line numbers."""

    def __init__(
        self,
        file: BinaryFile,
        read_options: ReadOptions,
        excluded_lines: ExcludedLines,
        name_keys: Collection[str],
        warnings: list[str],
    ) -> None:
        grid, self._hidden_rows = read_sheet(file, read_options.sheet, name_keys, warnings)
        excluded_lines.check_line_count(len(grid))
        for row in excluded_lines.iter_indices(1, len(grid)):
            grid[row] = []
        rows = [(line, values) for line, values in enumerate(grid, start=1) if any(map(_is_filled, values))]
        if not rows:
            raise build_no_table_error(read_options)
        # The table may start in any column, and its notes with it.
        if first_column := next(
            index for index in range(len(rows[0][1])) if any(_is_filled(values[index]) for _, values in rows)
        ):
            rows = [(line, values[first_column:]) for line, values in rows]
        sample = _format_records(rows[:HEADER_SAMPLE_ROWS])
        layout = detect_layout(
            sample, choose_header(sample, read_options, name_keys, is_space_separated=False), read_options, name_keys
        )
        body = [row for row in rows if row[0] > layout.last_header_line]
        super().__init__(layout, _format_records(body[-HEADER_SAMPLE_ROWS:]), read_options, warnings)
        self._body = body[: len(body) - len(self._footnotes)]
        self._report_footnotes()
        cells = (value for _, values in body[:HEADER_SAMPLE_ROWS] for value in values[:DECIMAL_MARK_SAMPLE_COLUMNS])
        strings = (value for value in cells if isinstance(value, str))
        self.decimal = read_options.decimal or detect_decimal_mark(strings) or ASSUMED_DECIMAL_POINT

    def _parse_rows(self, columns: Collection[int], as_text: Collection[int]) -> ParsedRows:
        # Unlike an extra CSV field, a cell beside the table can't come from a stray separator, so it is ignored.
        column_count = len(self.names)
        rows = [
            (line, table_values)
            for line, values in self._body
            if (table_values := values[:column_count]).count("") < column_count
        ]
        skipped_lines = self._find_non_data_rows(rows)
        rows = [row for row in rows if row[0] not in skipped_lines]
        cells = {
            column: _convert_values([values[column] for _, values in rows], column in as_text) for column in columns
        }
        return ParsedRows(cells, np.array([line for line, _ in rows], int), skipped_lines)

    def _truncate(self, last_line: int) -> Self:
        head = copy.copy(self)
        head._body = [row for row in self._body[:last_line] if row[0] <= last_line]
        return head

    def _find_non_data_rows(self, rows: list[_Row]) -> dict[int, str]:
        """Return the lines to skip. Formatting numbers is slow, so only candidates and the rows above become text."""
        probe_column, row_filter = find_probe_column(self.layout), NonDataRowFilter(self.layout)
        candidates = [
            index
            for index, (_, values) in enumerate(rows)
            if probe_column is None
            or type(values[probe_column]) is not float
            or (probe_column and _format_value(values[0]).startswith("#"))
        ]
        needed = sorted({*candidates, *(index - 1 for index in candidates if index)})
        list(row_filter.filter_records(_format_records(rows[index] for index in needed)))
        return row_filter.skipped_lines

    def _find_empty_row_lines(self) -> list[int]:
        non_empty_lines = {line for line, _ in self._body}
        return [
            line
            for line in range(self.layout.last_header_line + 1, max(non_empty_lines, default=0))
            if line not in non_empty_lines
        ]

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, NumericCells | TextCells]:
        """Return the cells of `columns`, or raise a `DataError` if one has a formula without a cached value."""
        cells_by_column = super().read(columns, as_text)
        for column, cells in cells_by_column.items():
            if isinstance(cells, TextCells) and UNCACHED_FORMULA in cells.strings:
                line = self.get_line_numbers()[(cells.codes == cells.strings.index(UNCACHED_FORMULA)).argmax()]
                raise DataError(
                    f"Line {line:,}, column {quote(self.names[column])}: the formulas have no saved values. "
                    "Open the workbook in Excel or LibreOffice, recalculate it and save it."
                )
        self._report_hidden_rows()
        return cells_by_column

    def _report_hidden_rows(self) -> None:
        lines = self.get_line_numbers()
        bounds = lines.searchsorted([(rows.start + 1, rows.stop + 1) for rows in self._hidden_rows])
        if hidden := [line for start, stop in bounds for line in lines[start:stop].tolist()]:
            self.warnings.append(
                f"The data includes {format_count(len(hidden), 'row')} that the sheet hides, as a filter does: "
                f"{format_line_numbers(hidden)}. To use only the visible rows, copy them to a new sheet."
            )


def _convert_values(values: list[Any], as_text: bool) -> NumericCells | TextCells:
    if not as_text and all(type(value) is float or value == "" for value in values):
        return NumericCells.from_values(
            np.array([None if value == "" else value for value in values], float), missing_token=""
        )
    strings = list(map(_format_value, values))
    numeric_strings = frozenset(string for string, value in zip(strings, values, strict=True) if type(value) is float)
    return TextCells.from_strings(strings)._replace(numeric_strings=numeric_strings)


def _format_records(rows: Iterable[_Row]) -> list[Record]:
    return [(line, line, list(map(_format_value, values))) for line, values in rows]


def _is_filled(value: Any) -> bool:
    return not isinstance(value, str) or bool(value.strip())


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.splitlines())
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(getattr(value, "value", value))  # a spreadsheet error has its text in `value`
