"""Read several files as one table, with only one of them open at a time.

A file's `partition_values` are the constant columns that its key=value (Hive) directories define.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import DataError, format_list, quote
from resample_cli.io.cells.numbers import ASSUMED_DECIMAL_POINT, may_have_thousands_separator
from resample_cli.io.column_selection import ColumnRequest, find_column, normalize_name
from resample_cli.io.formats import open_table
from resample_cli.io.paths import prefix_errors_with_file
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import (
    BinaryCells,
    Cells,
    DatetimeCells,
    NumericCells,
    Table,
    TextCells,
    convert_to_text,
    count_cells,
)

_MAX_HEAD_FILES = 50  # each is opened a second time


class FileCells(NamedTuple):
    """The cells that were read from one file, or from a span of it, by column index."""

    cells: dict[int, Cells]
    row_count: int
    line_numbers: Array | None
    decimal: str | None
    warnings: list[str]


class MultiFileReader:
    """Read each of `files`, and check that it has the format and the columns of the first.

    `files` maps each path to its partition values. Column indices refer to `names`, which are the first file's.
    """

    def __init__(
        self, files: Mapping[str, Mapping[str, str]], read_options: ReadOptions, request: ColumnRequest
    ) -> None:
        self.first_file, self._read_options, self._request = next(iter(files)), read_options, request
        self.is_single_file = len(files) == 1
        self._total_bytes = sum(Path(file).stat().st_size for file in files)
        self._working_directory = Path.cwd()  # that of a Dask worker may differ
        with self.open_file(self.first_file, []) as table:
            self.names, self._table_type = _add_partition_names(table.names, files[self.first_file]), type(table)

    def resolve_path(self, file: str) -> str:
        """Return the absolute path of `file`."""
        return str(self._working_directory / file)

    @contextmanager
    def open_file(self, file: str, warnings: list[str]) -> Iterator[Table]:
        """Open `file` as a `Table`, and prefix the errors in the block with its name."""
        with prefix_errors_with_file(file, self.is_single_file), ExitStack() as exit_stack:
            yield open_table(
                self.resolve_path(file),
                self._read_options,
                self._request.list_names(),
                exit_stack,
                warnings,
                self._total_bytes,
            )

    def check_format(self, table: Table) -> None:
        """Raise a `DataError` unless `table` has the first file's format."""
        if type(table) is not self._table_type:
            raise DataError(f"It isn't in the format of {self.first_file}. Give files of one format.")

    def read_file(
        self, file: str, partition_values: Mapping[str, str], columns: Collection[int], as_text: Collection[int]
    ) -> FileCells:
        """Open `file`, and return the cells of `columns`."""
        warnings: list[str] = []
        with self.open_file(file, warnings) as table:
            self.check_format(table)
            return self.read_table(table, partition_values, columns, as_text, warnings)

    def read_table(
        self,
        table: Table,
        partition_values: Mapping[str, str],
        columns: Collection[int],
        as_text: Collection[int],
        warnings: list[str],
    ) -> FileCells:
        """Return the cells of `columns` from an open `table`, which appends to `warnings`."""
        names = _add_partition_names(table.names, partition_values)
        file_indices = self._match_columns(names, columns)
        stored = sorted(file_index for file_index in file_indices.values() if file_index < len(table.names))
        stored_cells = table.read(stored or [0], {file_indices[column] for column in as_text})
        row_count = count_cells(next(iter(stored_cells.values())))
        cells = {
            column: stored_cells[file_index]
            for column, file_index in file_indices.items()
            if file_index < len(table.names)
        }
        for column in file_indices.keys() - cells.keys():
            cells[column] = TextCells(np.zeros(row_count, np.int32), [partition_values[names[file_indices[column]]]])
        return FileCells(cells, row_count, table.get_line_numbers(), table.decimal, warnings)

    def read_head(
        self,
        file: str,
        partition_values: Mapping[str, str],
        columns: Collection[int],
        as_text: Collection[int],
        row_count: int,
        lines: Array | None,
    ) -> dict[int, Cells]:
        """Return `Table.read_head` of one file, without the columns that it lacks."""
        with self.open_file(file, []) as table:
            index_by_name = {name: index for index, name in enumerate(table.names)}
            stored = {
                index: index_by_name[self.names[index]] for index in columns if self.names[index] in index_by_name
            }
            text_indices = [stored[index] for index in as_text if index in stored]
            head = table.read_head(sorted(set(stored.values())), text_indices, row_count, lines) if stored else {}
        cells = {index: head[file_index] for index, file_index in stored.items() if file_index in head}
        row_count = min(map(count_cells, cells.values()), default=row_count)
        constants = {
            index: partition_values[self.names[index]]
            for index in set(columns) - set(stored)
            if self.names[index] in partition_values
        }
        return cells | {index: TextCells(np.zeros(row_count, np.int32), [value]) for index, value in constants.items()}

    def _match_columns(self, names: list[str], columns: Collection[int]) -> dict[int, int]:
        """Return the index in a file's `names` of each of `columns`, whose order may differ between files."""
        if names == self.names:
            return {column: column for column in columns}
        file_keys, first_keys = set(map(normalize_name, names)), set(map(normalize_name, self.names))
        remedy = "Give files that have the same columns, or use only the columns that all have."
        for name in (self.names[column] for column in columns):
            if normalize_name(name) not in file_keys:
                raise DataError(f"It has no column {quote(name)}, which {self.first_file} has. {remedy}")
        if self._request.uses_all_columns() and (
            extra := [name for name in names if name and normalize_name(name) not in first_keys]
        ):
            raise DataError(f"It has a column {quote(extra[0])}, which {self.first_file} lacks. {remedy}")
        return {column: find_column(names, self.names[column]) for column in columns}


class MultiFileTable:
    """A `Table` of the concatenated rows of several files."""

    decimal: str | None = None  # known once the files are read

    def __init__(
        self,
        files: Mapping[str, Mapping[str, str]],
        read_options: ReadOptions,
        request: ColumnRequest,
        warnings: list[str],
    ) -> None:
        """`files` maps each path to its partition values."""
        self.files, self._partition_values, self._warnings = list(files), files, warnings
        self._reader = MultiFileReader(files, read_options, request)
        self.names = self._reader.names
        self._line_numbers: Array | None = None
        self._row_offsets: Array = np.zeros(1, int)

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns`, as `Table.read` does."""
        all_parts = {
            file: self._reader.read_file(file, partition_values, columns, as_text)
            for file, partition_values in self._partition_values.items()
        }
        self._warnings += group_warnings_by_file({file: part.warnings for file, part in all_parts.items()})
        if not (parts := {file: part for file, part in all_parts.items() if part.row_count}):
            raise DataError("The files have headers and no rows.")
        self.decimal = find_common_decimal_mark({part.decimal for part in parts.values()})

        for column in columns:
            _decode_if_partly_labelled(column, parts.values())

        # A column that is numeric in one file may be categorical, or have another decimal mark, in the whole table.
        ambiguous = [column for column in columns if self._is_ambiguous(column, parts.values())]
        for file, part in parts.items():
            if to_reread := [column for column in ambiguous if isinstance(part.cells[column], NumericCells)]:
                part.cells.update(
                    self._reader.read_file(file, self._partition_values[file], to_reread, to_reread).cells
                )

        self._row_offsets = np.cumsum([0, *(part.row_count for part in all_parts.values())])
        lines = [part.line_numbers for part in parts.values() if part.line_numbers is not None]
        self._line_numbers = np.concatenate(lines) if lines else None
        return {column: concatenate_cells([part.cells.pop(column) for part in parts.values()]) for column in columns}

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the first rows, as `Table.read_head` does, of the columns that all of their files have."""
        parts: list[dict[int, Cells]] = []
        for file, start, stop in zip(
            self.files, self._row_offsets, self._row_offsets[1:].clip(max=row_count), strict=False
        ):
            if start >= stop:
                continue
            file_lines = None if lines is None else lines[start:stop]
            part = self._reader.read_head(
                file, self._partition_values[file], columns, as_text, int(stop - start), file_lines
            )
            parts.append(part)
            if len(parts) == _MAX_HEAD_FILES or any(count_cells(cells) < stop - start for cells in part.values()):
                break
        shared = [index for index in columns if all(index in part for part in parts)]
        return {index: concatenate_cells([part[index] for part in parts]) for index in shared}

    def get_line_numbers(self) -> Array | None:
        """Return each row's line number in its file, or None for a format without lines."""
        return self._line_numbers

    def get_file_indices(self, rows: Array) -> Array:
        """Return the index in `files` of each of the table's `rows`."""
        return self._row_offsets.searchsorted(rows, "right") - 1

    def locate_row(self, row: int) -> tuple[str, str]:
        """Return the file of `row`, and its line there or, in a format without lines, its row."""
        index = int(self.get_file_indices(np.array(row)))
        location = (
            f"row {row - self._row_offsets[index] + 1:,}"
            if self._line_numbers is None
            else f"line {self._line_numbers[row]:,}"
        )
        return self.files[index], location

    def _is_ambiguous(self, column: int, parts: Collection[FileCells]) -> bool:
        """Return whether a column must be read as text, so that all files' values are parsed alike."""
        numbers = [cells.values for part in parts if isinstance(cells := part.cells[column], NumericCells)]
        if len(numbers) < len(parts) or has_conflicting_decimal_marks({part.decimal for part in parts}, self.decimal):
            return True
        return self.decimal == ASSUMED_DECIMAL_POINT and may_have_thousands_separator(np.concatenate(numbers))


def _decode_if_partly_labelled(column: int, parts: Collection[FileCells]) -> None:
    """Replace the value labels of `column` by their codes in all `parts`, if any part has a code without a label."""
    if not any(isinstance(part.cells[column], NumericCells) for part in parts):
        return
    for part in parts:
        if isinstance(cells := part.cells[column], TextCells) and cells.label_codes:
            decoded = cells.decode_labels()
            numbers = np.array([float(string or "nan") for string in decoded.strings])
            part.cells[column] = NumericCells.from_values(numbers[decoded.codes], "NaN")


def group_warnings_by_file(warnings: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each distinct warning once, prefixed with the files that have it."""
    files_by_warning = defaultdict(list)
    for file, file_warnings in warnings.items():
        for warning in file_warnings:
            files_by_warning[warning].append(file)
    return [f"{format_list(files, max_items=1)}: {warning}" for warning, files in files_by_warning.items()]


def find_common_decimal_mark(marks: set[str | None]) -> str | None:
    """Return the decimal mark of several files, or None if they conflict. A detected mark overrides an assumed one."""
    if detected := {mark for mark in marks if mark and mark != ASSUMED_DECIMAL_POINT}:
        return max(detected, key=len) if len({mark[0] for mark in detected}) == 1 else None
    return next(iter(marks)) if len(marks) == 1 else None


def has_conflicting_decimal_marks(marks: set[str | None], common: str | None) -> bool:
    """Return whether some file was parsed with a mark other than `common`. Without a mark, only integers were."""
    return not {mark[0] for mark in marks if mark} <= set(common or "")


def _add_partition_names(names: list[str], partition_values: Mapping[str, str]) -> list[str]:
    stored_keys = set(map(normalize_name, names))
    return [*names, *(key for key in partition_values if normalize_name(key) not in stored_keys)]


def concatenate_cells(parts: list[Cells]) -> Cells:
    """Concatenate one column's cells from several files. Mixed types become text."""
    if len(numbers := [part for part in parts if isinstance(part, NumericCells)]) == len(parts):
        return NumericCells.concatenate(numbers)
    if len(times := [part.values for part in parts if isinstance(part, DatetimeCells)]) == len(parts):
        return DatetimeCells(np.concatenate(times))
    if any(isinstance(part, BinaryCells) for part in parts):
        return BinaryCells(range(sum(map(count_cells, parts))))
    return TextCells.concatenate(list(map(convert_to_text, parts)))
