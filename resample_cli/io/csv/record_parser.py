"""Parse delimited text record by record with the `csv` module. This parser can report the line of an error."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from resample_cli import limits
from resample_cli.errors import DataError, format_count, quote
from resample_cli.io.layout.header_detection import TableLayout
from resample_cli.io.layout.row_shape import Record
from resample_cli.io.paths import LineRangeError
from resample_cli.io.streams import BinaryFile, iter_line_blocks, track_file_progress
from resample_cli.locks import ForkSafeLock

WHITESPACE_SEPARATOR = " "  # as a separator: any run of spaces and tabs
_DECODE_BLOCK_BYTES = 1 << 16
_RULE_CHARACTERS = "-=+:| "

_limit_lock = ForkSafeLock()
_active_reader_count = 0
_original_limit = 0


@contextmanager
def raise_field_size_limit() -> Iterator[None]:
    """Let the `csv` module parse a field as long as the longest allowed line.

    Its limit is process-wide, so it is raised by the first thread that enters and restored by the last that exits.
    """
    global _active_reader_count, _original_limit
    with _limit_lock.hold():
        if not _active_reader_count:
            _original_limit = csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
        _active_reader_count += 1
    try:
        yield
    finally:
        with _limit_lock.hold():
            _active_reader_count -= 1
            if not _active_reader_count:
                csv.field_size_limit(_original_limit)


def iter_text_lines(file: BinaryFile, offset: int = 0, stop: int = sys.maxsize) -> Iterator[str]:
    """Yield the decoded lines between the byte offsets `offset` and `stop`, with their terminators."""
    for _, block in track_file_progress(iter_line_blocks(file, offset, _DECODE_BLOCK_BYTES, stop), file):
        yield from io.StringIO(block.decode(), newline="")


def split_fields(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Return a `csv.reader` of `lines`. Consume it within `raise_field_size_limit`."""
    lines = _normalize_whitespace(lines) if separator == WHITESPACE_SEPARATOR else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _normalize_whitespace(lines: Iterable[str]) -> Iterator[str]:
    """Replace tabs by spaces, and strip the spaces at the end of a record, which would make an extra field."""
    quote_count = 0
    for line in lines:
        quote_count += line.count('"')
        yield line.replace("\t", " ") if quote_count % 2 else line.replace("\t", " ").rstrip(" \r\n") + "\n"


def has_valid_quoting(lines: Iterable[str], separator: str) -> bool:
    """Return whether `lines` parse under the strict quoting rules of the `csv` module."""
    try:
        for _ in split_fields(lines, separator, strict=True):
            pass
    except csv.Error:
        return False
    return True


def normalize_quote_escapes(line: str, separator: str) -> str:
    """Convert R's backslash-escaped quotes to CSV's doubled quotes, unless `line` is already valid."""
    if '\\"' not in line or (
        separator != WHITESPACE_SEPARATOR and line.count('"') % 2 == 0 and has_valid_quoting([line], separator)
    ):
        return line
    doubled = line.replace('\\"', '""')
    return doubled if has_valid_quoting([doubled], separator) else line


def parse_records(
    lines: Iterable[str], separator: str, first_line: int = 1, check_quotes: bool = True
) -> Iterator[Record]:
    """Yield the records of `lines`, except empty rows and the horizontal rules of a printed table.

    With `check_quotes`, raise `DataError` for an unclosed quote.
    """
    record_lines: list[str] = []

    def iter_recorded_lines() -> Iterator[str]:
        for line in lines:
            record_lines.append(normalize_quote_escapes(line, separator) if "\\" in line else line)
            yield record_lines[-1]
        record_lines.append("")  # so that a quote left open at the end spans two lines too

    try:
        for fields in split_fields(iter_recorded_lines(), separator):
            # A stray quote would swallow the rows up to the next one.
            if check_quotes and len(record_lines) > 1 and not has_valid_quoting(record_lines, separator):
                raise csv.Error
            text = "".join(fields).replace("\0", "").strip()
            if text and (
                text[-1] not in _RULE_CHARACTERS
                or text.strip(_RULE_CHARACTERS)
                or not re.search("[-=]{3}|[-:]-:|:--", record_lines[0])
            ):
                yield first_line, first_line + len(record_lines) - 1, fields
            first_line += len(record_lines)
            record_lines.clear()
    except csv.Error:
        if check_quotes:
            raise DataError(
                f"Line {first_line:,} opens a quote that it doesn't close. Close it, or remove it."
            ) from None


def _resembles_rows(fields: list[str], separator: str) -> bool:
    """Return whether a record spans lines that would each be a whole row if its quotes were ditto or inch marks."""
    lines = separator.join(fields).splitlines()
    return len(lines) > 1 and len(fields) > 1 and all(line.count(separator) == len(fields) - 1 for line in lines)


class IrregularRows:
    """The rows that are read with a warning: those with too few fields, and those that quotes merge."""

    def __init__(self) -> None:
        self.short_lines: list[int] = []
        self.merged_ranges: list[tuple[int, int]] = []  # the first and last line of each

    def extend(self, other: Self, line_offset: int) -> None:
        """Add the rows of `other`, with `line_offset` added to their line numbers."""
        self.short_lines += [line + line_offset for line in other.short_lines]
        self.merged_ranges += [(first + line_offset, last + line_offset) for first, last in other.merged_ranges]

    def format_warnings(self) -> list[str]:
        """Return one warning for each kind of irregular row that occurred."""
        warnings = []
        if self.short_lines:
            warnings.append(
                f"Line {self.short_lines[0]:,} has fewer fields than the header "
                f"({format_count(len(self.short_lines), 'line')} in all); the last columns there are read as missing."
            )
        if self.merged_ranges:
            first, last = self.merged_ranges[0]
            warnings.append(
                f"Quotes join lines {first:,} to {last:,} into one row, though each looks like a row "
                f"({format_count(len(self.merged_ranges), 'occurrence')} in all). If they are rows, remove the quotes."
            )
        return warnings


class RowWidthValidator:
    """Check each row's field count, which can show that values have shifted or that rows were merged."""

    def __init__(self, layout: TableLayout, separator: str) -> None:
        self.layout, self.separator, self.column_count = layout, separator, len(layout.names)
        self.irregular_rows = IrregularRows()
        self.first_trailing_separator_row: tuple[int, list[str]] | None = (
            None  # the first row that ends in an extra separator
        )
        self._last_may_be_empty = False

    def validate_fields(self, line: int, last_line: int, fields: list[str]) -> list[str]:
        """Return `fields`, padded to at least the header's width. Raise `LineRangeError` if values may have shifted."""
        column_count = self.column_count
        if last_line > line and _resembles_rows(fields, self.separator):
            self.irregular_rows.merged_ranges.append((line, last_line))
        if len(fields) > column_count:
            if "".join(fields[column_count:]).strip():
                raise self._build_extra_field_error(line, fields)
            if len(fields) > self.layout.width:
                self.first_trailing_separator_row = self.first_trailing_separator_row or (line, fields)
        elif len(fields) < column_count:
            if self.separator == WHITESPACE_SEPARATOR:
                raise LineRangeError(
                    f"Line {line:,} has {format_count(len(fields), 'field')} and the header has {column_count}. "
                    "With spaces as the separator, nothing shows which is missing.",
                    f"Write NA for the missing value or, if the line is not a row, give --skip-lines {line}",
                )
            self.irregular_rows.short_lines.append(line)
            fields = fields + [""] * column_count
        # A separator that ends only some rows is harmless, unless it could be an empty last cell that has shifted.
        self._last_may_be_empty = self._last_may_be_empty or not fields[column_count - 1]
        if self.first_trailing_separator_row and self._last_may_be_empty:
            raise self._build_extra_field_error(*self.first_trailing_separator_row)
        return fields

    def _build_extra_field_error(self, line: int, fields: list[str]) -> LineRangeError:
        extra = next(filter(str.strip, fields[self.column_count :]), "")
        if self.layout.shape.trimmed_width > self.column_count:  # most rows are as wide
            alternative = "complete the header"
        else:
            alternative = "if a second table starts here, choose one with --lines"
        return LineRangeError(
            f"Line {line:,} has {len(fields)} fields and the header has {self.column_count}, "
            "so values may have shifted: "
            f"{quote(extra) if extra else 'an empty field'} lies past the last column, "
            f"{quote(self.layout.names[-1])}.",
            f"Put quotes around each value that holds the separator, or {alternative}.",
        )
