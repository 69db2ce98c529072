"""Read CSV and other delimited text as a `Table`, choosing between the record parser and the block parser."""

import copy
import io
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Self

import numpy as np

from resample_cli.io.cells.missing_tokens import collect_missing_tokens
from resample_cli.io.cells.numbers import (
    ASSUMED_DECIMAL_POINT,
    DECIMAL_MARK_SAMPLE_COLUMNS,
    detect_decimal_mark,
    is_number,
    may_have_thousands_separator,
)
from resample_cli.io.csv.dialect import detect_dialect
from resample_cli.io.csv.record_parser import (
    RowWidthValidator,
    iter_text_lines,
    parse_records,
    raise_field_size_limit,
    split_fields,
)
from resample_cli.io.layout.header_detection import TableLayout
from resample_cli.io.layout.line_table import LineTable, ParsedRows
from resample_cli.io.layout.non_data_rows import NonDataRowFilter
from resample_cli.io.layout.row_shape import Record
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import (
    BLOCK_BYTES,
    BinaryFile,
    count_lines,
    count_lines_between,
    find_content_end,
    iter_line_blocks,
    track_file_progress,
)
from resample_cli.io.table import FileSpan, NumericCells, TextCells
from resample_cli.parallel import parallel_map

MAX_RECORD_PARSER_BYTES = 250_000  # a file this small is read in less time than Arrow takes to import
_BLOCK_BYTES_PER_COLUMN, _MAX_BLOCK_BYTES = 1 << 13, 8 << 20  # each column costs time in each block
_TAIL_BYTES, _TAIL_LINES, _MAX_TAIL_LINES = 1 << 13, 12, 10_000
_HEAD_BLOCK_BYTES, _MAX_HEAD_BYTES = 1 << 15, 4 << 20
_MIN_SPAN_BYTES = 1 << 16  # a total stands out only among many rows
_DECIMAL_MARK_TAIL_ROWS = 20  # searched after the first rows


class CsvTable(LineTable):
    """A table of delimited text in a seekable UTF-8 file."""

    @raise_field_size_limit()
    def __init__(
        self,
        file: BinaryFile,
        read_options: ReadOptions,
        requested_names: Collection[str],
        warnings: list[str],
        table_bytes: int,
    ) -> None:
        """Detect the dialect and layout. `table_bytes` is the total size of the files, if this is one of several."""
        self.file, self._table_bytes = file, table_bytes
        self.separator, layout, self._start = detect_dialect(file, read_options, requested_names)
        self._first_line = layout.last_header_line + 1
        blank = b" \r\n" + (b"" if read_options.keep_all_rows else self.separator.encode())  # ",," is a row to predict
        self._stop = find_content_end(file, self._start, file.seek(0, io.SEEK_END), blank)
        lines = self._read_tail_lines(layout)
        tail = list(parse_records(lines, self.separator, 0, check_quotes=False))
        super().__init__(layout, tail, read_options, warnings)
        if self._footnotes:
            first_footnote = self._footnotes[0][0]
            self._stop -= len("".join(lines[first_footnote:]).encode())
            self._report_footnotes(line_offset=self._find_line_number(self._stop) - first_footnote)
        rows = [*layout.first_rows, *self.last_rows[-_DECIMAL_MARK_TAIL_ROWS:]]
        mark = detect_decimal_mark(cell for row in rows for cell in row[:DECIMAL_MARK_SAMPLE_COLUMNS])
        # Semicolons are what spreadsheets use where the comma is the decimal mark.
        self.decimal = read_options.decimal or mark or (None if self.separator == ";" else ASSUMED_DECIMAL_POINT)

    def split_into_spans(self, max_bytes: int, max_rows: int) -> list[FileSpan]:
        """Split the data rows into spans of whole lines, each of about `max_bytes` or `max_rows` at most."""
        spans, start, first_line, line_count = [], self._start, self._first_line, 0
        for offset, block in iter_line_blocks(self.file, self._start, min(BLOCK_BYTES, max_bytes), self._stop):
            if (offset - start >= max_bytes or line_count >= max_rows) and self._stop - offset > _MIN_SPAN_BYTES:
                spans.append(FileSpan(start, offset, first_line))
                start, first_line, line_count = offset, first_line + line_count, 0
            line_count += count_lines(block)
        return [*spans, FileSpan(start, self._stop, first_line)]

    def restrict_to_span(self, span: FileSpan, file: BinaryFile, warnings: list[str]) -> Self:
        """Return the table of the rows in `span`, which reads from `file`, another handle to the same bytes."""
        table = copy.copy(self)
        table._is_span = (span.start, span.stop) != (self._start, self._stop)
        table.file, table.warnings, (table._start, table._stop, table._first_line) = file, warnings, span
        return table

    def _truncate(self, last_line: int) -> Self:
        stop, line = self._start, self._first_line
        for offset, block in iter_line_blocks(self.file, self._start, _HEAD_BLOCK_BYTES, self._stop):
            stop, line = offset + len(block), line + count_lines(block)
            if line > last_line or stop - self._start > _MAX_HEAD_BYTES:
                break
        head = self.restrict_to_span(FileSpan(self._start, stop, self._first_line), self.file, [])
        head._table_bytes = max(self._stop, self._table_bytes)  # selects the same parser
        return head

    def _read_tail_lines(self, layout: TableLayout) -> list[str]:
        """Return enough of the last lines to include several data rows, however wide they are."""
        row_bytes = max((len(self.separator.join(row)) for row in layout.first_rows[:1]), default=0)
        size = max(_TAIL_BYTES, (_TAIL_LINES + 2) * row_bytes)
        while True:
            start = self.file.seek(max(self._start, self._stop - size))
            data = self.file.read(self._stop - start)
            whole_lines = data if start == self._start else re.sub(rb"\A[^\r\n]*", b"", data, count=1)
            lines = io.StringIO(whole_lines.decode(), newline="").readlines()
            non_blank_count = sum(bool(line.strip(",; \t\r\n")) for line in lines)
            if start == self._start or non_blank_count > _TAIL_LINES or len(lines) > _MAX_TAIL_LINES:
                return lines
            size *= 2

    @raise_field_size_limit()
    def _parse_rows(self, columns: Collection[int], as_text: Collection[int]) -> ParsedRows:
        rows = None
        if max(self._stop, self._table_bytes) > MAX_RECORD_PARSER_BYTES:
            missing_tokens = collect_missing_tokens(self.read_options, is_numeric=True)
            text_columns = {column for column in columns if self._starts_with_text(column, missing_tokens)}
            rows = self._parse_blocks(columns, {*as_text, *text_columns}, missing_tokens)
        return rows or self._collect_rows(self._iter_records(self._start), columns)

    def _starts_with_text(self, column: int, missing_tokens: set[str]) -> bool:
        """Return whether the column's first non-missing cell is not a number. The very first row may be a total."""
        rows = self.layout.first_rows[1:] or self.layout.first_rows
        cells = (row[column].strip() for row in rows if column < len(row))
        return not is_number(next((cell for cell in cells if cell not in missing_tokens), "0"))

    def _parse_blocks(
        self, columns: Collection[int], text_columns: set[int], missing_tokens: set[str]
    ) -> ParsedRows | None:
        """Parse with Arrow on all cores. Return None if the file requires the record parser."""
        from resample_cli.io.csv.block_parser import (
            BlockAccumulator,
            BlockParser,
            NonNumericColumnsError,
            RecordParserRequiredError,
        )

        parser = BlockParser(self.layout, self.separator, self.decimal, columns, text_columns, missing_tokens)
        block_bytes = max(BLOCK_BYTES, min(self.layout.width * _BLOCK_BYTES_PER_COLUMN, _MAX_BLOCK_BYTES))
        accumulator = BlockAccumulator(self._first_line, self._stop - self._start, block_bytes)
        try:
            blocks = iter_line_blocks(self.file, self._start, block_bytes, self._stop)
            for block in track_file_progress(parallel_map(parser.parse, blocks), self.file):
                accumulator.add_block(block)
        except NonNumericColumnsError as error:
            return self._parse_blocks(columns, text_columns | error.columns, missing_tokens)
        except RecordParserRequiredError as error:
            # Any error is at or below this offset, so report it without parsing the rows above again.
            self._collect_rows(self._iter_records(error.offset), ())
            return None
        if not len(lines := accumulator.get_line_numbers()):
            return None
        cells = {column: accumulator.pop_column(column) for column in columns}
        if self.decimal == ASSUMED_DECIMAL_POINT:
            numbers = {
                column: column_cells.values
                for column, column_cells in cells.items()
                if isinstance(column_cells, NumericCells)
            }
            if ambiguous_columns := {
                column for column, values in numbers.items() if may_have_thousands_separator(values)
            }:
                return self._parse_blocks(columns, text_columns | ambiguous_columns, missing_tokens)
        labels = {
            column: column_labels for column in columns if (column_labels := accumulator.get_summary_labels(column))
        }
        return ParsedRows(cells, lines, accumulator.skipped_lines, accumulator.irregular_rows.format_warnings(), labels)

    def _collect_rows(self, records: Iterable[Record], columns: Collection[int]) -> ParsedRows:
        row_filter, validator = NonDataRowFilter(self.layout), RowWidthValidator(self.layout, self.separator)
        cells: dict[int, list[str]] = {column: [] for column in columns}
        lines = []
        for record in row_filter.filter_records(records):
            fields = validator.validate_fields(*record)
            lines.append(record[0])
            for column, strings in cells.items():
                strings.append(fields[column])
        texts: dict[int, NumericCells | TextCells] = {
            column: TextCells.from_strings(strings) for column, strings in cells.items()
        }
        return ParsedRows(
            texts, np.array(lines, int), row_filter.skipped_lines, validator.irregular_rows.format_warnings()
        )

    @raise_field_size_limit()
    def _find_empty_row_lines(self) -> list[int]:
        """Return the lines such as `,,` or `""` and, in a table of one column, the blank lines above the last row."""
        if len(self._lines) == count_lines_between(self.file, self._start, self._stop):
            return []
        reader: Any = split_fields(iter_text_lines(self.file, self._start, self._stop), self.separator)
        last_blank = self._lines.max(initial=0) if len(self.names) == 1 else 0
        empty_lines = []
        for fields in reader:
            line = self._first_line - 1 + reader.line_num
            if not "".join(fields).strip() and (len(fields) >= len(self.names) or line < last_blank):
                empty_lines.append(line)
        return empty_lines

    def _iter_records(self, offset: int) -> Iterator[Record]:
        return parse_records(
            iter_text_lines(self.file, offset, self._stop), self.separator, self._find_line_number(offset)
        )

    def _find_line_number(self, offset: int) -> int:
        return self._first_line + count_lines_between(self.file, self._start, offset)
