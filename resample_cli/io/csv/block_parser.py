"""Parse a large text table with Arrow, in independent blocks of whole lines.

A block is canonical if each line is one row with all its fields. The record parser rewrites any other block first.
Arrow's `to_numpy` imports pandas, which takes longer than parsing a million rows, so we view its buffers instead.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from resample_cli.columns import Array
from resample_cli.errors import DataError
from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import is_number_or_date
from resample_cli.io.csv.record_parser import (
    WHITESPACE_SEPARATOR,
    IrregularRows,
    RowWidthValidator,
    has_valid_quoting,
    parse_records,
)
from resample_cli.io.layout.header_detection import TableLayout
from resample_cli.io.layout.non_data_rows import NonDataRowFilter, find_probe_column, is_text_name
from resample_cli.io.layout.summary_rows import classify_summary_label
from resample_cli.io.streams import count_lines
from resample_cli.io.table import NumericCells, TextCells

DictionaryArray: TypeAlias = Any  # Arrow's text column: the distinct strings, and each row's index into them

_DICTIONARY_TYPE = pa.dictionary(pa.int32(), pa.large_string())

_SPACES_IN_QUOTES = rb'"(?<!\S")(?:[^"]|"")*?  '  # two in a row, after a quote that opens a field
_MAX_SUMMARY_LABELS = 100  # in one numeric column of a block


class NonCanonicalBlockError(Exception):
    """The block does not have one complete row on each line."""


class NonNumericColumnsError(Exception):
    """The `columns` with these indices contain something other than plain, finite numbers and missing values."""

    def __init__(self, columns: set[int]) -> None:
        self.columns = columns


class RecordParserRequiredError(Exception):
    """The block at byte `offset` can't be parsed independently, so the record parser must read the file."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


class ArrowColumnReader:
    """Read selected columns of a canonical block with `pyarrow.csv`."""

    def __init__(self, width: int, separator: str, decimal: str | None, missing_tokens: Collection[str]) -> None:
        self._read_options = arrow_csv.ReadOptions(
            use_threads=False, block_size=1 << 30, column_names=map(str, range(width))
        )
        self._parse_options = arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
        )
        self._decimal = decimal[0] if decimal else "\x7f"  # with no mark known, only integers parse
        self._missing_tokens = [*missing_tokens, *(f" {token}" for token in missing_tokens)]

    def read(
        self, block: bytes, numeric_columns: Collection[int], text_columns: Collection[int]
    ) -> dict[int, NumericCells | DictionaryArray]:
        """Return the columns by index. Raise `NonCanonicalBlockError` or `NonNumericColumnsError` if that fails."""
        try:
            arrays = self._read_csv(
                block, dict.fromkeys(numeric_columns, pa.float64()) | dict.fromkeys(text_columns, _DICTIONARY_TYPE)
            )
        except NonCanonicalBlockError:
            # Arrow raises the same error for a malformed row and an invalid cell. Type inference distinguishes them.
            inferred = self._read_csv(block, dict.fromkeys(numeric_columns))
            invalid_columns = {
                column
                for column in numeric_columns
                if inferred[column].type not in (pa.float64(), pa.int64(), pa.null())
            }
            raise NonNumericColumnsError(invalid_columns or set(numeric_columns)) from None
        incomplete_columns = [column for column in numeric_columns if arrays[column].null_count]
        raw_cells = (
            self._read_csv(block, dict.fromkeys(incomplete_columns, _DICTIONARY_TYPE)) if incomplete_columns else {}
        )
        numbers = {column: _to_numeric_cells(arrays[column], raw_cells.get(column)) for column in numeric_columns}
        if invalid_columns := {
            column
            for column, (values, missing_counts) in numbers.items()
            if _count_non_finite(values) > missing_counts.total()
        }:
            raise NonNumericColumnsError(invalid_columns)
        return arrays | numbers

    def _read_csv(self, block: bytes, types: Mapping[int, Any]) -> dict[int, Any]:
        """Return an Arrow array for each column in `types`. Arrow infers a type that is None."""
        # Arrow builds a lookup table of the null values for each column, so pass only those that may occur.
        initials = {
            initial for initial in {token.strip()[:1] for token in self._missing_tokens} if initial.encode() in block
        }
        convert_options = arrow_csv.ConvertOptions(
            include_columns=map(str, types),
            column_types={str(column): arrow_type for column, arrow_type in types.items() if arrow_type is not None},
            null_values=[token for token in self._missing_tokens if token.strip()[:1] in initials],
            true_values=[],
            false_values=[],
            decimal_point=self._decimal,
        )
        try:
            table = arrow_csv.read_csv(pa.BufferReader(block), self._read_options, self._parse_options, convert_options)
        except pa.ArrowInvalid:
            raise NonCanonicalBlockError from None
        arrays = (cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns)
        return dict(zip(types, arrays, strict=False))


def _to_numeric_cells(cells: Any, raw_cells: DictionaryArray | None) -> NumericCells:
    """View a float64 Arrow array. If it has nulls, `raw_cells` is the same column as text, to count the tokens."""
    validity_bitmap, data = cells.buffers()
    values = np.frombuffer(data, float, len(cells))
    if raw_cells is None:
        return NumericCells(values, Counter())
    is_missing = np.unpackbits(np.frombuffer(validity_bitmap, np.uint8), count=len(cells), bitorder="little") == 0
    missing_counts: Counter[str] = Counter()
    for code, count in Counter(np.from_dlpack(raw_cells.indices)[is_missing].tolist()).items():
        missing_counts[raw_cells.dictionary[code].as_py().strip()] += count
    return NumericCells(np.where(is_missing, np.nan, values), missing_counts)


def _count_non_finite(values: Array) -> int:
    return len(values) - int(np.count_nonzero(np.isfinite(values)))


def concatenate_dictionary_arrays(arrays: list[DictionaryArray]) -> TextCells:
    """Concatenate `arrays` into one column with a single dictionary."""
    unified = pa.chunked_array(arrays).unify_dictionaries()
    codes = np.concatenate([np.from_dlpack(chunk.indices) for chunk in unified.chunks])
    return TextCells(codes, unified.chunk(0).dictionary.to_pylist())


class ParsedBlock(NamedTuple):
    """The data rows of one block. Line numbers are relative to the block, from 0."""

    cells: dict[int, NumericCells | DictionaryArray]
    lines: Array
    line_count: int
    skipped_lines: dict[int, str]  # the reason for each line that is not a data row
    irregular_rows: IrregularRows
    summary_labels: dict[int, dict[int, str]]  # by column and line: text such as Total, missing in `cells`


class BlockParser:
    """Parse selected columns of one block at a time. It keeps no state between blocks, so threads can share it."""

    def __init__(
        self,
        layout: TableLayout,
        separator: str,
        decimal: str | None,
        columns: Collection[int],
        text_columns: set[int],
        missing_tokens: set[str],
    ) -> None:
        self._layout, self._separator, self._missing_tokens = layout, separator, missing_tokens
        self._width = max(layout.shape.width, len(layout.names))
        self._numeric_columns, self._text_columns = set(columns) - text_columns, text_columns.intersection(columns)
        # A repeated header appears as text in a numeric column. Without such a column, search the bytes for a name.
        probe_column, names = find_probe_column(layout), layout.names
        self._header_marker = b""
        if not any(is_text_name(names[column]) for column in self._numeric_columns):
            if probe_column is not None and probe_column not in text_columns:
                self._numeric_columns.add(probe_column)
            else:
                self._header_marker = max(filter(is_text_name, names), key=len, default="").encode()
        self._blank_line = re.compile(rb'(?:[\s%b]|"\s*"(?!"))*' % re.escape(separator.encode()))
        self._column_reader = ArrowColumnReader(self._width, separator, decimal, missing_tokens)

    def parse(self, offset_and_block: tuple[int, bytes]) -> ParsedBlock:
        """Parse an item of `iter_line_blocks`. Raise `NonNumericColumnsError` or `RecordParserRequiredError`."""
        offset, block = offset_and_block
        if not block.strip(b" \r\n" + self._separator.encode()):
            return ParsedBlock({}, np.empty(0, int), count_lines(block), {}, IrregularRows(), {})
        with suppress(NonCanonicalBlockError, NonNumericColumnsError):
            return self._parse_canonical(block)
        try:
            return self._rewrite_and_parse(block)
        except (NonCanonicalBlockError, DataError):
            raise RecordParserRequiredError(offset) from None

    def _parse_canonical(self, block: bytes) -> ParsedBlock:
        """Parse a block in which each line is a data row or is blank."""
        if self._may_have_non_data_lines(block):
            raise NonCanonicalBlockError
        stripped = _strip_skipped_spaces(block, self._separator)
        extra_columns = range(len(self._layout.names), self._width)
        cells = self._column_reader.read(stripped, self._numeric_columns, [*self._text_columns, *extra_columns])
        extra_cells = (concatenate_dictionary_arrays([cells.pop(column)]) for column in extra_columns)
        if any(cell.strip() for text in extra_cells for cell in text.strings):
            raise NonCanonicalBlockError
        first_column = next(iter(cells.values()))
        line_count = len(first_column.values if isinstance(first_column, NumericCells) else first_column)
        if b'"' in block and not _has_canonical_quoting(stripped, line_count, self._separator):
            raise NonCanonicalBlockError
        rows = np.arange(line_count)
        # A blank line reads as a row of empty cells.
        if all(cells[column].missing_counts[""] for column in self._numeric_columns):
            lines = stripped.splitlines()
            is_row = [not self._blank_line.fullmatch(line) for line in lines]
            if not all(is_row):
                cells, rows = self._read_cells(b"\n".join(compress(lines, is_row))), rows[is_row]
        return ParsedBlock(cells, rows, line_count, {}, IrregularRows(), {})

    def _rewrite_and_parse(self, block: bytes) -> ParsedBlock:
        """Rewrite the data rows that the record parser finds as a canonical block, and parse that."""
        row_filter, validator = NonDataRowFilter(self._layout), RowWidthValidator(self._layout, self._separator)
        rows, lines, column_count = [], [], len(self._layout.names)
        records = parse_records(io.StringIO(block.decode(), newline=""), self._separator, 0)
        for record in row_filter.filter_records(records):
            rows.append(validator.validate_fields(*record)[:column_count] + [""] * (self._width - column_count))
            lines.append(record[0])
        # Whether an extra separator is a shift, or a first line starts a second table, depends on other blocks.
        if validator.first_trailing_separator_row or (
            row_filter.skipped_lines and (not lines or min(row_filter.skipped_lines) < lines[0])
        ):
            raise NonCanonicalBlockError
        try:
            cells, labels = self._read_cells(self._write_canonical(rows)), {}
        except NonNumericColumnsError as error:
            labels = {column: self._extract_summary_labels(rows, lines, column) for column in error.columns}
            if any(len(column_labels) > _MAX_SUMMARY_LABELS for column_labels in labels.values()):
                raise
            cells = self._read_cells(self._write_canonical(rows))
        return ParsedBlock(
            cells, np.array(lines, int), count_lines(block), row_filter.skipped_lines, validator.irregular_rows, labels
        )

    def _write_canonical(self, rows: list[list[str]]) -> bytes:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self._separator, quoting=csv.QUOTE_ALL).writerows(rows)
        return buffer.getvalue().encode()

    def _extract_summary_labels(self, rows: list[list[str]], lines: list[int], column: int) -> dict[int, str]:
        """Blank the cells that may label a total and return them by line, so that the column can stay numeric."""
        labels = {}
        for row, line in zip(rows, lines, strict=True):
            cell = row[column]
            if (
                not cell[:1].isalpha()
                or cell in self._missing_tokens
                or is_missing_token(cell)
                or is_number_or_date(cell)
            ):
                continue
            if line == lines[-1] or classify_summary_label(cell):
                labels[line], row[column] = cell, ""
        return labels

    def _may_have_non_data_lines(self, block: bytes) -> bool:
        """Return whether a comment, a header or a horizontal rule might parse as a data row."""
        has_comment = b"#" in block and (block.startswith(b"#") or b"\n#" in block or b"\r#" in block)
        has_rule = not self._numeric_columns and (b"---" in block or b"===" in block)
        return has_comment or has_rule or bool(self._header_marker and self._header_marker in block)

    def _read_cells(self, rows: bytes) -> dict[int, NumericCells | DictionaryArray]:
        return self._column_reader.read(rows, self._numeric_columns, self._text_columns) if rows else {}


def _strip_skipped_spaces(block: bytes, separator: str) -> bytes:
    """Remove the spaces that the record parser skips, which Arrow would read as a field or the start of one."""
    if separator == WHITESPACE_SEPARATOR:
        block = block.replace(b"\t", b" ")
        if b"  " in block and re.search(_SPACES_IN_QUOTES, block):
            raise NonCanonicalBlockError
        while b"  " in block:
            block = block.replace(b"  ", b" ")
        for terminator in (b"\r", b"\n"):
            block = block.replace(terminator + b" ", terminator).replace(b" " + terminator, terminator)
        return block.strip(b" ")
    separator_bytes = separator.encode()
    if b'"' in block and b' "' in block and separator_bytes + b' ""' not in block:  # which may be a quote within quotes
        return block.replace(separator_bytes + b' "', separator_bytes + b'"')
    return block


def _has_canonical_quoting(block: bytes, row_count: int, separator: str) -> bool:
    """Return whether no quote is backslash-escaped, follows a skipped space, spans lines or is unclosed."""
    if b'\\"' in block or row_count != count_lines(block):
        return False
    separator_bytes = re.escape(separator.encode())
    if (
        separator != WHITESPACE_SEPARATOR
        and b' "' in block
        and re.search(rb'[\r\n%b] +"' % separator_bytes, b"\n" + block)
    ):
        return False
    last_line = block[max(block.rfind(terminator, 0, -2) for terminator in (b"\r", b"\n")) + 1 :]
    return has_valid_quoting(last_line.decode().splitlines(keepends=True), separator)


class _GrowableArray:
    """A 1-D array that is filled block by block. Keeping the blocks to concatenate them would double the memory."""

    def __init__(self, expected_block_count: int, dtype: type) -> None:
        self._expected_block_count, self._count = expected_block_count, 0
        self._buffer: Array = np.empty(0, dtype)

    def extend(self, values: Array) -> None:
        end = self._count + len(values)
        if end > len(self._buffer):
            existing = self.get_values()
            capacity = max(2 * end, len(values) * self._expected_block_count)  # untouched pages take no memory
            self._buffer = np.empty(capacity, existing.dtype)
            self._buffer[: self._count] = existing
        self._buffer[self._count : end], self._count = values, end

    def get_values(self) -> Array:
        return self._buffer[: self._count]


class BlockAccumulator:
    """Concatenate parsed blocks, in file order, into whole columns with absolute line numbers."""

    def __init__(self, first_line: int, file_bytes: int, block_bytes: int) -> None:
        expected_block_count = int(1.25 * file_bytes / block_bytes) + 1  # later blocks may have more rows
        self.skipped_lines: dict[int, str] = {}
        self.irregular_rows = IrregularRows()
        self._next_line = first_line
        self._lines = _GrowableArray(expected_block_count, np.int32 if first_line + file_bytes < 2**31 else np.int64)
        self._numbers: dict[int, _GrowableArray] = defaultdict(lambda: _GrowableArray(expected_block_count, float))
        self._missing_counts: dict[int, Counter[str]] = defaultdict(Counter)
        self._texts: dict[int, list[DictionaryArray]] = defaultdict(list)
        self._labels: dict[int, dict[int, str]] = defaultdict(dict)

    def add_block(self, block: ParsedBlock) -> None:
        """Append the rows of the next block."""
        for column, cells in block.cells.items():
            if isinstance(cells, NumericCells):
                self._numbers[column].extend(cells.values)
                self._missing_counts[column].update(cells.missing_counts)
            else:
                self._texts[column].append(cells)
        for column, labels_by_line in block.summary_labels.items():
            self._labels[column] |= {line + self._next_line: label for line, label in labels_by_line.items()}
        self._lines.extend(block.lines + self._next_line)
        self.skipped_lines |= {line + self._next_line: reason for line, reason in block.skipped_lines.items()}
        self.irregular_rows.extend(block.irregular_rows, self._next_line)
        self._next_line += block.line_count

    def get_line_numbers(self) -> Array:
        """Return each row's line number, shape (rows,)."""
        return self._lines.get_values()

    def get_summary_labels(self, column: int) -> TextCells | None:
        """Return the summary labels of a numeric column, with "" in every other row, or None if it has none."""
        if not (labels_by_line := self._labels[column]):
            return None
        labels = TextCells.from_strings(["", *labels_by_line.values()])
        codes = np.zeros(len(self.get_line_numbers()), np.int32)
        codes[self.get_line_numbers().searchsorted(list(labels_by_line))] = labels.codes[1:]
        return labels._replace(codes=codes)

    def pop_column(self, column: int) -> NumericCells | TextCells:
        """Remove and return a whole column, releasing its blocks."""
        if column in self._texts:
            return concatenate_dictionary_arrays(self._texts.pop(column))
        return NumericCells(self._numbers.pop(column).get_values(), self._missing_counts[column])
