"""Recognize the lines that are not data: repeated headers and comments among the rows, and footnotes below them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import is_number_or_date
from resample_cli.io.layout.header_detection import TableLayout, build_second_table_error, is_year
from resample_cli.io.layout.line_ranges import format_line_option
from resample_cli.io.layout.row_shape import Record, RowShape, get_trimmed_width

_REPEATED_HEADER_REASON, _COMMENT_REASON = "where the header is repeated", "taken for a comment"
_AMBIGUOUS_HEADER_REMEDY = (
    "If it is one, choose a table with --lines FIRST..LAST. If it is a row, correct the text in its numeric columns "
    "or, if it denotes a missing value, give it to --na."
)
_NUMBER_INITIALS = set("0123456789-")
_ATTRIBUTION = r"(?i)(sources?|notes?|quellen?|hinweis|fuente|fonte|notas?|bron|källa|kilde) ?:|©|copyright "
_PROSE = r"^[#*†(`]|:|\S+ +\S+ +\S"


def is_text_name(name: str) -> bool:
    """Return whether `name` is non-empty and neither a number nor a date."""
    return bool(name) and not is_number_or_date(name)


def find_probe_column(layout: TableLayout) -> int | None:
    """Return the index of a numeric column with a text name, in which a repeated header would be evident, or None."""
    named_columns = (column for column in layout.shape.numeric_columns if column < len(layout.names))
    return next((column for column in named_columns if is_text_name(layout.names[column])), None)


class NonDataRowFilter:
    """Remove repeated headers and comments from a stream of records, and list them in `skipped_lines`."""

    def __init__(self, layout: TableLayout) -> None:
        self.layout = layout
        self.skipped_lines: dict[int, str] = {}  # the reason for each line number
        self._header, *self._descriptions = map(_normalize_fields, layout.header_rows)
        self._text_names = set(filter(is_text_name, self._header))

    def filter_records(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield the data rows. Raise `LineRangeError` at the header of a second table."""
        probe_column, width = find_probe_column(self.layout), self.layout.width
        previous: Record | None = None
        for record in records:
            line, last_line, fields = record
            is_clearly_data = (
                probe_column is not None
                and len(fields) == width
                and fields[probe_column][:1] in _NUMBER_INITIALS
                and fields[0][:1] != "#"
            )
            if not is_clearly_data and (reason := self._find_skip_reason(line, fields, previous)):
                self.skipped_lines |= dict.fromkeys(range(line, last_line + 1), reason)
            else:
                yield record
            previous = record

    def _find_skip_reason(self, line: int, fields: list[str], previous: Record | None) -> str | None:
        layout, cells = self.layout, _normalize_fields(fields)
        # An empty line or a title marks a new table; concatenated files have neither.
        is_separated = previous is not None and (
            previous[1] + 1 < line or (get_trimmed_width(previous[2]) == 1 < len(self._header))
        )
        is_separated = is_separated and line - 1 not in self.skipped_lines
        if cells == self._header and self._text_names:
            if layout.is_exact and len(cells) == 1:
                return None
            if is_separated or layout.is_exact:
                # Skip the second table's title too.
                start = previous[0] if previous and get_trimmed_width(previous[2]) == 1 < len(cells) else line
                skipped = format_line_option(range(start, line + 1), None)
                remedy = f"Join the tables with --skip-lines {skipped}, or choose one with --lines FIRST..LAST."
                raise build_second_table_error(line, fields, remedy)
            return _REPEATED_HEADER_REASON
        if cells in self._descriptions and self.skipped_lines.get(line - 1) == _REPEATED_HEADER_REASON:
            return _REPEATED_HEADER_REASON
        is_comment = (
            cells[0].startswith("#") and not is_missing_token(cells[0]) and not layout.shape.has_numeric_cell(fields)
        )
        if is_comment and not layout.is_exact and (len(fields) != layout.width or 0 in layout.shape.numeric_columns):
            return _COMMENT_REASON
        if self._is_another_header(fields, is_separated):
            if self._text_names.intersection(cells) or is_separated:
                raise build_second_table_error(line, fields)
            raise build_second_table_error(line, fields, _AMBIGUOUS_HEADER_REMEDY)
        return None

    def _is_another_header(self, fields: list[str], is_separated: bool) -> bool:
        cells = _normalize_fields(fields)
        shape, shared_names = self.layout.shape, self._text_names.intersection(cells)
        if self.layout.is_exact and not shared_names and not is_separated:
            return False
        numeric_column_cells = shape.get_numeric_column_cells(fields)
        values = [
            cell
            for cell in numeric_column_cells
            if is_number_or_date(cell.lstrip("<>≤≥")) and not (shared_names and is_year(cell))
        ]
        if values or len(set(cells)) < len(cells):
            return False
        if (len(shared_names) > 1 and 2 * len(shared_names) > len(cells)) or (shared_names and numeric_column_cells):
            return True
        is_all_text = len(numeric_column_cells) == sum(column < len(cells) for column in shape.numeric_columns)
        return is_all_text and len(cells) > 1 and len(numeric_column_cells) >= (1 if is_separated else 2)


def _normalize_fields(fields: list[str]) -> list[str]:
    return [field.strip().casefold() for field in fields[: get_trimmed_width(fields)]]


def count_footnotes(records: Sequence[Record], shape: RowShape, width: int) -> int:
    """Count the trailing `records` that are footnotes. `width` is the header's field count."""
    if width == 1 and not shape.numeric_columns:
        return 0  # a footnote is indistinguishable from a level
    rows = [fields for _, _, fields in records]
    # The last block, if an empty line sets it apart and none of it is as full as a row.
    start = next(
        (index for index in range(len(records) - 1, 0, -1) if records[index][0] > records[index - 1][1] + 1), len(rows)
    )
    end = start if all(_is_export_detail(fields, shape, width) for fields in rows[start:]) else len(rows)
    # If some data rows have only their first cell, such a line at the end is a data row too.
    last_multi_cell_index = next((index for index in range(end - 1, 0, -1) if get_trimmed_width(rows[index]) > 1), end)
    has_single_cell_rows = 0 not in shape.numeric_columns and any(
        get_trimmed_width(row) == 1 and not re.search(_PROSE, row[0]) for row in rows[:last_multi_cell_index]
    )
    while end > 1 and _is_footnote(rows[end - 1], shape, width, has_single_cell_rows):
        end -= 1
    return len(rows) - end


def _is_export_detail(fields: list[str], shape: RowShape, width: int) -> bool:
    if _is_value(fields[0]) or get_trimmed_width(fields) >= shape.trimmed_width:
        return False
    return len(fields) < width or 0 in shape.numeric_columns or not shape.has_numeric_cell(fields)


def _is_footnote(fields: list[str], shape: RowShape, width: int, has_single_cell_rows: bool) -> bool:
    first = fields[0].strip()
    if _is_value(first) or (has_single_cell_rows and get_trimmed_width(fields) == 1):
        return False
    if re.match(_ATTRIBUTION, first):
        return bool(shape.numeric_columns) or get_trimmed_width(fields) != shape.trimmed_width
    if get_trimmed_width(fields) == 1:
        return bool(re.search(_PROSE, first)) or (width > 1 and (0 in shape.numeric_columns or len(fields) == 1))
    return (
        len(fields) != width
        and bool(shape.numeric_columns)
        and not shape.has_numeric_cell(fields)
        and _is_prose(fields)
    )


def _is_prose(fields: list[str]) -> bool:
    cells = fields[: get_trimmed_width(fields)]
    return bool(re.search(_PROSE, " ".join(fields))) and not any(map(is_missing_token, cells))


def _is_value(cell: str) -> bool:
    return is_missing_token(cell) or is_number_or_date(cell)
