"""The base class of CSV tables and sheets, whose data rows may be mixed with totals, footnotes and other lines."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from resample_cli.columns import Array
from resample_cli.io.layout.header_detection import TableLayout
from resample_cli.io.layout.line_ranges import (
    ExcludedLines,
    format_line_numbers,
    format_line_option,
    format_skipped_lines_warning,
)
from resample_cli.io.layout.non_data_rows import count_footnotes
from resample_cli.io.layout.row_shape import Record
from resample_cli.io.layout.summary_rows import (
    SummaryRows,
    coerce_to_numbers,
    find_labeled_summaries,
    find_unlabeled_summaries,
    has_summary_label,
    may_have_unlabeled_summaries,
)
from resample_cli.io.paths import LineRangeError
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import Cells, NumericCells, TextCells

_MAX_SUMMED_COLUMNS = 12  # enough to detect a total that has no known label
_MAX_OPTION_LENGTH = 200


class ParsedRows(NamedTuple):
    """Selected columns of a table's data rows, keyed by column index. Summary rows are still included."""

    cells: dict[int, NumericCells | TextCells]
    lines: Array  # each row's line number, shape (rows,)
    skipped_lines: dict[int, str]  # the reason for each line that is not a data row
    warnings: Sequence[str] = ()
    summary_labels: Mapping[int, TextCells] = {}  # text such as Total in numeric columns


class LineTable(ABC):
    """A `Table` whose rows have line numbers. A subclass parses them; this class handles summaries and footnotes."""

    decimal: str | None
    _is_span = False  # whether the rows are only part of a file
    _last_line: int | None = None  # above the footnotes, if there are any

    def __init__(
        self, layout: TableLayout, tail: Sequence[Record], read_options: ReadOptions, warnings: list[str]
    ) -> None:
        """Separate the footnotes from `tail`, the last records below the header."""
        self.layout, self.names, self.read_options = layout, layout.names, read_options
        self.warnings = warnings
        self.warnings += layout.warnings
        footnote_count = count_footnotes(tail, layout.shape, len(layout.names)) if tail and not layout.is_exact else 0
        end = len(tail) - footnote_count
        self.last_rows, self._footnotes = [fields for _, _, fields in tail[:end]], tail[end:]
        self._lines: Array = np.empty(0, int)

    @abstractmethod
    def _parse_rows(self, columns: Collection[int], as_text: Collection[int]) -> ParsedRows:
        """Parse `columns`, without repeated headers and comments. Return text for the columns in `as_text`."""

    @abstractmethod
    def _find_empty_row_lines(self) -> Iterable[int]:
        """Return the line numbers of the rows in which every cell is empty."""

    @abstractmethod
    def _truncate(self, last_line: int) -> Self:
        """Return a copy whose rows end at or soon after `last_line`, or earlier if they are slow to read."""

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, NumericCells | TextCells]:
        """Return `columns` without the rows that are totals. Raise `LineRangeError` for a suspected summary row."""
        rows = self._parse_and_report_rows(columns, as_text)
        if self.read_options.keep_all_rows:
            return self._insert_empty_rows(self._resolve_cells(rows))
        if len(rows.lines) < 3:
            return self._resolve_cells(rows)
        totals, suspects = (rows.lines[list(indices)].tolist() for indices in self._find_summaries(rows))
        if self.layout.is_exact:
            if totals:
                self.warnings.append(
                    f"As --lines asks, the data includes {format_line_numbers(totals)}, a total of the other rows. "
                    "--skip-lines would leave it out."
                )
            return self._resolve_cells(rows)
        if self._is_span:  # a total is verified against the whole table only
            totals, suspects = [], sorted(totals + suspects)
        if suspects:
            raise self._build_summary_error(totals, suspects, rows.skipped_lines)
        if not totals:
            return self._resolve_cells(rows)
        self.warnings.append(
            format_skipped_lines_warning(totals, "taken for a total, as it is labelled as one and adds up")
        )
        is_kept = ~np.isin(rows.lines, totals)
        self._lines = rows.lines[is_kept]
        return {column: cells.take(is_kept) for column, cells in self._resolve_cells(rows, is_kept).items()}

    def _build_summary_error(
        self, totals: list[int], suspects: list[int], skipped_lines: Iterable[int]
    ) -> LineRangeError:
        """Return the error for `suspects`. Both of its remedies still skip every line that is skipped now."""
        lines, existing_value = sorted(totals + suspects), self.read_options.skip_lines
        subject = format_line_numbers(lines).capitalize()
        cause = f"{subject} may be a total, an average or another summary of the other rows."
        keep_options = f"--lines {self.layout.first_line}..{self._last_line or ''}"
        if skipped := format_line_option([*totals, *skipped_lines, *self.layout.description_lines], existing_value):
            keep_options += f" --skip-lines {skipped}"
        skip_value = format_line_option(lines, existing_value)
        remedy = (
            f"give --skip-lines {skip_value}"
            if len(skip_value) < _MAX_OPTION_LENGTH
            else "remove the summaries from the file"
        )
        return LineRangeError(
            cause, f"If so, {remedy}; if not, give {keep_options} to read {format_line_numbers(suspects)} as data."
        )

    def _resolve_cells(
        self, rows: ParsedRows, is_kept: Array | slice = slice(None)
    ) -> dict[int, NumericCells | TextCells]:
        """Return the cells of `rows`. A numeric column with a summary label in a kept row is parsed again, as text."""
        text_columns = [column for column, labels in rows.summary_labels.items() if labels.codes[is_kept].any()]
        return rows.cells | (self._parse_rows(text_columns, text_columns).cells if text_columns else {})

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return `columns` for the first rows, whose line numbers are `lines`. See `Table.read_head`."""
        assert lines is not None
        head = self._truncate(int(lines[-1]))
        rows = head._parse_rows(columns, as_text)
        is_kept = np.isin(rows.lines, lines)
        cells = head._resolve_cells(rows, is_kept)
        return {index: column if is_kept.all() else column.take(is_kept) for index, column in cells.items()}

    def get_line_numbers(self) -> Array:
        """Return the line number of each row that the last `read` returned, shape (rows,)."""
        return self._lines

    def _parse_and_report_rows(self, columns: Collection[int], as_text: Collection[int]) -> ParsedRows:
        rows = self._parse_rows(columns, as_text)
        for reason in dict.fromkeys(rows.skipped_lines.values()):
            lines = (line for line, line_reason in rows.skipped_lines.items() if line_reason == reason)
            self.warnings.append(format_skipped_lines_warning(lines, reason))
        self.warnings += rows.warnings
        self._lines = rows.lines
        return rows

    def _insert_empty_rows(self, cells: dict[int, NumericCells | TextCells]) -> dict[int, NumericCells | TextCells]:
        """Return `cells` with a missing value inserted for each empty row."""
        excluded_ranges = ExcludedLines(self.read_options).ranges
        empty_lines = [
            line
            for line in self._find_empty_row_lines()
            if not any(line in line_range for line_range in excluded_ranges)
        ]
        if not empty_lines:
            return cells
        positions = self._lines.searchsorted(empty_lines)
        self._lines = np.insert(self._lines, positions, empty_lines)
        return {column: column_cells.insert_missing(positions) for column, column_cells in cells.items()}

    def _report_footnotes(self, line_offset: int = 0) -> None:
        """Add the warning about footnotes. `line_offset` converts their line numbers to the file's."""
        if self._footnotes:
            self._last_line = self._footnotes[0][0] + line_offset - 1
            lines = (line + line_offset for line, _, _ in self._footnotes)
            self.warnings.append(format_skipped_lines_warning(lines, "below the table", self._footnotes[0][2]))

    def _find_summaries(self, rows: ParsedRows) -> SummaryRows:
        """Find the summary rows. The unused columns are parsed only if there is evidence of one."""
        first_columns = dict(islice(rows.cells.items(), _MAX_SUMMED_COLUMNS))
        numbers = self._coerce_columns(first_columns)
        has_sum = may_have_unlabeled_summaries(numbers.values(), self._is_span)
        if not has_sum and not has_summary_label(self.layout.first_rows, self.last_rows):
            return SummaryRows()
        unread_columns = [column for column in range(len(self.names)) if column not in rows.cells]
        unread_rows = self._parse_rows(unread_columns, ()) if unread_columns else rows
        cells = rows.cells | unread_rows.cells
        texts = {index: column for index, column in cells.items() if isinstance(column, TextCells)}
        texts |= {**rows.summary_labels, **unread_rows.summary_labels}
        numbers |= self._coerce_columns({index: cells[index] for index in cells if index not in first_columns})
        labeled = find_labeled_summaries(texts, numbers) if numbers else SummaryRows()
        if any(labeled) or not has_sum:
            return labeled
        return find_unlabeled_summaries(texts.values(), numbers.values(), self._is_span)

    def _coerce_columns(self, cells: Mapping[int, NumericCells | TextCells]) -> dict[int, Array]:
        columns = {index: coerce_to_numbers(column, self.read_options, self.decimal) for index, column in cells.items()}
        return {index: values for index, values in columns.items() if values is not None}
