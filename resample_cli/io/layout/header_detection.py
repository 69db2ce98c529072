"""Find a table's header, its column names and its first data row, by the rules in docs/input.md.

Throughout, `requested_names` are the normalized column names on the command line, and `records` are the table's first.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from resample_cli.errors import DataError, UsageError, format_count, quote
from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import is_number_or_date
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.layout.line_ranges import format_skipped_lines_warning
from resample_cli.io.layout.row_shape import (
    SAMPLE_COLUMN_COUNT,
    Record,
    RowShape,
    find_mode,
    get_trimmed_width,
    infer_body_shape,
    infer_row_shape,
)
from resample_cli.io.paths import LineRangeError
from resample_cli.io.read_options import ReadOptions

HEADER_SAMPLE_ROWS = 200  # the header must be among this many records
_MIN_SEARCHED_CELLS, _MIN_SEARCHED_ROWS = 5_000, 10  # below the first data row, the search ends after both
_MIN_SERIES_LENGTH = 5

_MAX_DESCRIPTION_ROWS = 4
_BRACKETED = r"\{.*\}|\[.*\]|<.*>|\(.*\)"
_VALUE_IN_WORDS = r"[<>≤≥~]|(?<![\w^])\d+(?![\d/^])"  # <LOD or ca. 130, but not m2 or 1/s
_MAX_VALUE_LENGTH = 10  # in characters; a space beyond this indicates a phrase

_MAX_ROW_NUMBER_RATIO = 1.2  # of the largest row number to the row count, as after dropping a few rows


class Header(NamedTuple):
    """A record chosen as the header, and how well it fits."""

    position: int  # index into the records
    fields: list[str]
    match_count: int  # how many requested names it contains
    missing_field_count: int  # how many fields it has fewer than the rows


class TableLayout(NamedTuple):
    """The column names of a table, the position of its header, and a sample of its data rows."""

    names: list[str]
    width: int  # the maximum field count of a row; fields past the names must be empty
    header_rows: list[list[str]]  # as written: the header, then the rows that describe the columns
    last_header_line: int  # the line number at which `header_rows` end
    description_lines: list[int]
    first_line: int  # of the table
    shape: RowShape
    first_rows: list[list[str]]
    is_exact: bool  # whether every line under the header is known to be a row
    warnings: list[str]


def choose_header(
    records: Sequence[Record], read_options: ReadOptions, requested_names: Collection[str], is_space_separated: bool
) -> Header:
    """Return the header. With --names, it is positioned just above the first record that could be a data row."""
    if not read_options.names:
        select_header = _find_header if read_options.lines is None else _use_first_record_as_header
        return select_header(records, requested_names, is_space_separated)
    names = [name.strip() for argument in read_options.names for name in argument.split(",")]
    if len(set(filter(None, names))) < len(names):
        raise UsageError("--names needs a different name for each column, as in --names weight,height.")
    shape = infer_body_shape(records)
    row_indices = (index for index, (_, _, fields) in enumerate(records) if _could_be_row(fields, shape))
    first_row_index = next(row_indices, 0) if read_options.lines is None else 0
    return Header(first_row_index - 1, names, int(shape.trimmed_width <= len(names) <= shape.width), 0)


def _could_be_row(fields: list[str], shape: RowShape) -> bool:
    return not fields[0].startswith("# ") and (
        get_trimmed_width(fields) > 1 or shape.trimmed_width == 1 or is_number_or_date(fields[0])
    )


def _find_header(records: Sequence[Record], requested_names: Collection[str], is_space_separated: bool) -> Header:
    """Return the best-ranked record. If `is_space_separated`, each word of a title is a field."""
    shape = infer_body_shape(records)
    candidates = []
    perfect_rank = (count_requested_names(requested_names), True, True, True, True, 0)
    cell_count, is_below_first_row = 0, False
    for position, (_, _, raw_fields) in enumerate(records):
        fields, is_commented = _strip_comment_marker(raw_fields, requested_names, is_space_separated)
        match_count = _count_matching_names(fields, requested_names)
        if match_count and is_below_first_row and not _could_be_names(records, position, shape):
            match_count = 0
        # Below the first row, only the user's names can make a header: the lines above are then export details.
        if not is_below_first_row or match_count:
            width = get_trimmed_width(fields)
            missing_field_count = max(shape.trimmed_width - width, 0)
            is_title = missing_field_count > (width > 1) or (is_space_separated and len(fields) > shape.width)
            is_text = not shape.has_numeric_cell(fields)
            is_complete = all(map(str.strip, fields[1:width]))
            rank = (match_count, not is_title, not is_commented, is_text, is_complete, -missing_field_count)
            if rank == perfect_rank:  # no later line could do better
                return Header(position, fields, match_count, missing_field_count)
            candidates.append((rank, Header(position, fields, match_count, missing_field_count)))
            is_below_first_row = is_below_first_row or (not is_title and not is_commented and shape.is_data_row(fields))
        cell_count += len(fields)
        has_searched_enough = cell_count > _MIN_SEARCHED_CELLS and position > _MIN_SEARCHED_ROWS
        if is_below_first_row and (not requested_names or has_searched_enough):
            break
    return max(candidates, key=lambda pair: pair[0])[1]


def _could_be_names(records: Sequence[Record], position: int, shape: RowShape) -> bool:
    """Return whether the record at `position`, below a data row, could be a header rather than another data row."""
    (_, previous_last_line, previous_fields), (line, _, fields) = records[position - 1 : position + 1]
    if shape.numeric_columns:
        return all(map(is_year, filter(is_number_or_date, shape.get_numeric_column_cells(fields))))
    # In a table of categorical columns, a mistyped name may match a level.
    follows_blank_line = line > previous_last_line + 1
    return position == 1 or follows_blank_line or get_trimmed_width(previous_fields) != get_trimmed_width(fields)


def _use_first_record_as_header(
    records: Sequence[Record], requested_names: Collection[str], is_space_separated: bool
) -> Header:
    fields, _ = _strip_comment_marker(records[0][2], requested_names, is_space_separated)
    modal_width = find_mode(get_trimmed_width(row) for _, _, row in records[1:])
    missing_field_count = max(modal_width - get_trimmed_width(fields), 0)
    return Header(0, fields, _count_matching_names(fields, requested_names), missing_field_count)


def count_requested_names(requested_names: Collection[str]) -> int:
    """Count the requested names, except comma-separated lists, which are included since they may be single names."""
    return sum("," not in name for name in requested_names)


def _count_matching_names(fields: list[str], requested_names: Collection[str]) -> int:
    line = normalize_name(" ".join(fields))  # much faster than per field, and most lines contain no name
    if not any(name in line for name in requested_names):
        return 0
    return len({normalize_name(field) for field in fields}.intersection(requested_names))


def _has_table_above(records: Sequence[Record], header: Header) -> bool:
    """Return whether the records above `header` are a table, rather than a title and export details."""
    if not header.position:
        return False
    names = {normalize_name(field) for field in header.fields} - {""}
    above = [fields for _, _, fields in records[: header.position] if not fields[0].startswith("#")]
    numeric_masks = [
        [is_number_or_date(field) for field in fields[: min(get_trimmed_width(fields), SAMPLE_COLUMN_COUNT)]]
        for fields in above
    ]
    for index, (numeric_mask, next_mask) in enumerate(pairwise(numeric_masks)):
        if not any(next_mask) or len(numeric_mask) != len(next_mask):
            continue
        has_shared_name = not any(numeric_mask) and names.intersection(map(normalize_name, above[index]))
        if has_shared_name or (not header.match_count and numeric_masks[index + 1 : index + 4] == [next_mask] * 3):
            return True
    return False


def _is_series(cells: Sequence[str], min_length: int = _MIN_SERIES_LENGTH) -> bool:
    """Return whether numeric `cells` could be column names, such as years, dates, wavelengths or pandas' 0, 1, 2."""
    if not cells:
        return False
    try:
        values = [float(cell) for cell in cells]
    except ValueError:
        are_dates = not any(re.fullmatch(r"[^-/]*|-.*", cell) for cell in cells)
        return are_dates and len(set(cells)) == len(cells) > 1
    is_monotonic = sorted(set(values)) in (values, values[::-1])
    is_range = len(values) > 1 and values == list(range(len(values)))
    return is_monotonic and (len(values) >= min_length or is_range or all(map(is_year, cells)))


def is_year(cell: str) -> bool:
    """Return whether `cell` is a year from 1900 to 2099."""
    return bool(re.fullmatch(r"(19|20)\d\d", cell.strip()))


def _strip_comment_marker(
    fields: list[str], requested_names: Collection[str], is_space_separated: bool
) -> tuple[list[str], bool]:
    """Return the fields without a leading #, and whether there was one.

    numpy's savetxt writes the header as a comment, but a column may also be named #.
    """
    if (
        not fields[0].startswith("#")
        or normalize_name(fields[0]) in requested_names
        or (fields[0] == "#" and not is_space_separated)
    ):
        return fields, False
    first = fields[0].lstrip("# ")
    return [first, *fields[1:]] if first else fields[1:] or [""], True


def _count_description_rows(rows: Sequence[list[str]], shape: RowShape) -> int:
    """Count the leading `rows` that describe the columns, as units, tickers and survey questions do."""
    count = 0
    for index, fields in enumerate(rows[: min(_MAX_DESCRIPTION_ROWS, len(rows) - 1)]):
        cells = shape.get_numeric_column_cells(fields)
        if any(map(is_number_or_date, cells)):
            break
        if _resembles_data_rows(fields[:SAMPLE_COLUMN_COUNT], rows[index + 1 :], shape):
            break
        if any(map(_is_description, cells)) or (cells and count):
            count = index + 1
        elif len(fields) > 1 and all(re.fullmatch(_BRACKETED, cell.strip()) for cell in fields):
            count = index + 1  # types, or Qualtrics' ids under its questions
    return count


def _is_description(cell: str) -> bool:
    """Return whether `cell` could be a unit or a question, rather than a dash or a value in words."""
    return cell.strip("-") != "" and (" " in cell[_MAX_VALUE_LENGTH:] or not re.search(_VALUE_IN_WORDS, cell))


def _resembles_data_rows(fields: list[str], below: Sequence[list[str]], shape: RowShape) -> bool:
    """Return whether a row `below` shares a cell with `fields`, ignoring digits: a level, an id or a missing token."""
    rows = [row for row in below if shape.has_numeric_cell(row) or not shape.numeric_columns]
    mask_digits = partial(re.compile(r"\d+").sub, "0")
    patterns = {(column, mask_digits(cell)) for column, cell in enumerate(fields) if not is_missing_token(cell)}
    return any(
        column < len(row) and mask_digits(row[column]) == pattern for column, pattern in patterns for row in rows
    )


def detect_layout(
    records: Sequence[Record],
    header: Header,
    read_options: ReadOptions,
    requested_names: Collection[str],
    separator: str = "",
    comment_lines: Sequence[int] = (),
    starts_with_quote: bool = False,
) -> TableLayout:
    """Return the layout of the table under `header`. Raise if there is no real header, or another table above it.

    `comment_lines` are the numbers of leading comment lines that are not in `records`. `starts_with_quote` describes
    the first data row.
    """
    is_exact, position = read_options.lines is not None or read_options.keep_all_rows, header.position
    names = [" ".join(name.splitlines()).strip() for name in header.fields]
    rows = [fields for _, _, fields in records[position + 1 :]]
    shape = infer_row_shape(rows)._replace(missing_tokens=read_options.na)
    line = records[position][0] if position >= 0 else 0
    warnings = []
    preamble = records[: position + bool(read_options.names)]
    if preamble or comment_lines:
        lines = [*comment_lines, *_list_line_numbers(preamble)]
        warnings.append(format_skipped_lines_warning(lines, "above the table", preamble[0][2] if preamble else ()))

    if read_options.names:
        if not header.match_count:
            name_count, field_count = format_count(len(names), "name"), format_count(shape.trimmed_width, "field")
            raise DataError(f"--names gives {name_count}, and the rows have {field_count}. Name every column.")
    elif _has_table_above(records, header):
        raise build_second_table_error(line, header.fields)
    elif (
        separator
        and shape.width == shape.trimmed_width == len(names) + 1
        and _has_row_names(rows, separator, starts_with_quote)
    ):
        if not starts_with_quote:
            warnings.append(
                f"Each row has one more field than the header, so the first is read as R's row name and "
                f"{quote(names[0])} starts with {quote(rows[0][1])}. If that is wrong, complete the header."
            )
        names = ["", *names]
    elif read_options.lines is None:
        warnings += _check_is_header(line, names, rows, shape, requested_names)

    descriptions = records[position + 1 :][: 0 if is_exact else _count_description_rows(rows, shape)]
    if descriptions:
        lines, last_fields = _list_line_numbers(descriptions), descriptions[-1][2]
        warnings.append(format_skipped_lines_warning(lines, "taken to describe the columns", descriptions[0][2]))
        if get_trimmed_width(last_fields) == 1 and len(names) > 1 and normalize_name(names[0]) not in requested_names:
            names[0] = last_fields[0].strip()  # pandas names its index below a header of several rows
    header_rows = [
        records[position][2] if not read_options.names else names,
        *(fields for _, _, fields in descriptions),
    ]
    last_position = position + len(descriptions)
    return TableLayout(
        names[: max(get_trimmed_width(names), shape.trimmed_width)],
        max(len(names), shape.width),
        header_rows,
        records[last_position][1] if last_position >= 0 else records[0][0] - 1,
        _list_line_numbers(descriptions),
        records[position + bool(read_options.names)][0],
        shape,
        rows[len(descriptions) :],
        is_exact,
        warnings,
    )


def _list_line_numbers(records: Sequence[Record]) -> list[int]:
    return [line for first, last, _ in records for line in range(first, last + 1)]


def build_no_table_error(read_options: ReadOptions) -> DataError:
    """Return the error for an input without any record."""
    has_line_options = read_options.skip or read_options.lines or read_options.skip_lines
    return DataError(
        "It contains no table" + (" in the lines that the options leave." if has_line_options else ": it is empty.")
    )


def build_second_table_error(line: int, fields: Sequence[str], remedy: str = "") -> LineRangeError:
    """Return the error for a second header at `line`. The default `remedy` is to choose one of the tables."""
    header_text = ", ".join(fields[: get_trimmed_width(fields)])
    return LineRangeError(
        f"Line {line:,} looks like the header of a second table: {quote(header_text)}.",
        remedy or f"Choose the table above it with --skip-lines {line}.. or the one below with --skip {line - 1}",
    )


def _check_is_header(
    line: int, names: list[str], rows: list[list[str]], shape: RowShape, requested_names: Collection[str]
) -> list[str]:
    """Raise or return a warning if the header has numbers in the numeric columns, since it may be a data row."""
    numeric_cells = shape.get_numeric_column_cells(names) if rows else names
    has_requested_name = any(normalize_name(name) in requested_names and not is_number_or_date(name) for name in names)
    if has_requested_name or not numeric_cells or not all(map(is_number_or_date, numeric_cells)):
        return []
    has_years_below = is_year(numeric_cells[0]) and all(
        is_year(cell) for row in rows for cell in shape.get_numeric_column_cells(row)[:1]
    )
    is_requested = bool(set(numeric_cells).intersection(requested_names))
    # Rows that rise from left to right, as times or quantiles do, are series too.
    resembles_row = (
        not is_requested
        and not is_year(numeric_cells[0])
        and any(_is_series(shape.get_numeric_column_cells(row)) for row in rows[:1])
    )
    remedy = f"Give --lines {line}.. if they are names; if they are values, name the columns with --names."
    min_length = 3 if is_requested else _MIN_SERIES_LENGTH
    if len(names) > 1 and _is_series(numeric_cells, min_length) and not has_years_below and not resembles_row:
        return [f"Line {line:,} is read as the header, though it contains numbers. {remedy}"]
    raise LineRangeError(
        f"It has no header: line {line:,} contains {quote(', '.join(names))}.", remedy, applies_to_all_files=True
    )


def _has_row_names(rows: list[list[str]], separator: str, starts_with_quote: bool) -> bool:
    """Return whether the rows' extra field is a first column without a header cell, as from R's write.table."""
    first_cells = [fields[0].strip() for fields in rows if len(fields) == len(rows[0])]
    if len(set(first_cells)) < len(first_cells) or 2 * len(first_cells) < len(rows):
        return False
    if starts_with_quote:
        return True
    if all(cell.isdecimal() and len(cell) < 10 for cell in first_cells):
        # With commas, integers may be the integer parts of 12,5 and 40,25, unless they are 1 to n.
        return separator != "," or max(map(int, first_cells)) <= _MAX_ROW_NUMBER_RATIO * len(first_cells)
    return all(cell[:1].isalpha() for cell in first_cells)
