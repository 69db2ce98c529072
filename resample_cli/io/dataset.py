"""Load a `Dataset`: read the requested columns, convert them, and drop the rows with a missing value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend, MemoryBackend
from resample_cli.errors import DataError, ResampleError, format_list
from resample_cli.io.cells.levels import find_merged_codes, has_level_variants, recode_levels
from resample_cli.io.cells.numbers import is_duration
from resample_cli.io.column_checks import (
    LEAK_REASON,
    UNDECODABLE_CELL_MESSAGE,
    ColumnProfile,
    build_binary_column_error,
    describe_cell_error,
    drop_excluded_columns,
    find_exclusion_reason,
    find_leaks,
    warn_if_ambiguous,
)
from resample_cli.io.column_selection import ColumnRequest, ColumnSelection, SelectedColumn, select_columns
from resample_cli.io.date_predictors import convert_dates
from resample_cli.io.formats import open_table
from resample_cli.io.missing_values import find_complete_rows, plan_imputation, report_dropped_rows
from resample_cli.io.paths import (
    FileError,
    LineRangeError,
    discover_table_files,
    get_paths,
    is_directory,
    prefix_errors_with_file,
)
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import UNDECODED_BYTE_MARKER
from resample_cli.io.table import BinaryCells, Cells, Table, convert_to_text, count_cells
from resample_cli.io.type_inference import ColumnConverter, ConvertedColumn, RowError

if TYPE_CHECKING:
    from resample_cli.io.multi_file import MultiFileTable


class Dataset(NamedTuple):
    """The converted columns that a command requested, all of length `used_row_count`."""

    x: list[Column]
    named: dict[str, Column]  # the columns of the other options, by option: "y", "group" and so on
    frame_columns: list[Column]  # of the DataFrame that a user's function gets
    row_count: int  # in the source, including the dropped rows
    kept_rows: Array | None  # the source's row index of each row here; None if no row was dropped
    table: Table
    warnings: list[str]
    format_time: Callable[[float], str]  # formats a value of `named["time"]` for messages
    unused_sample: Sequence[Column] = ()  # see `sample_unused_columns`
    leak_names: Sequence[str] = ()  # the columns that `--x .` excluded because they leak the response
    verbatim: Mapping[str, Array] = {}  # by name: the text of each of the source's rows, or None if it is empty
    incomplete_count: int = 0  # of the rows that were dropped for a missing value

    @property
    def used_row_count(self) -> int:
        """The number of rows that were not dropped."""
        return self.row_count if self.kept_rows is None else len(self.kept_rows)

    @property
    def backend(self) -> Backend:
        """The backend of all rows that are used."""
        return MemoryBackend(slice(0, self.used_row_count), self.locate_row)

    def get_source_rows(self) -> Array:
        """Return the source's 0-based row index of each used row."""
        return np.arange(self.row_count) if self.kept_rows is None else self.kept_rows

    @property
    def locate_row(self) -> Callable[[int], str]:
        """A function that describes the used row at an index for a message, such as "row 20 (line 21)"."""
        return _RowLocator(self.table, self.kept_rows)

    def get_source_files(self, rows: Array) -> tuple[list[str], Array] | None:
        """Return the files and the index among them of each of `rows`, or None unless the data has several files."""
        if not _is_multi_file(self.table):
            return None
        return self.table.files, self.table.get_file_indices(rows if self.kept_rows is None else self.kept_rows[rows])


class _RowLocator:
    """`Dataset.locate_row`. Unlike a bound method, it adds no column to the pickle of a fitted model."""

    def __init__(self, table: Table | None, kept_rows: Array | None) -> None:
        self._table, self._kept_rows = table, kept_rows

    def __call__(self, row: int) -> str:
        row = row if self._kept_rows is None else int(self._kept_rows[row])
        if self._table is not None and _is_multi_file(self._table):
            file, location = self._table.locate_row(row)
            return f"row {row + 1} ({location} of {file})"
        lines = None if self._table is None else self._table.get_line_numbers()
        return f"row {row + 1}" + ("" if lines is None else f" (line {lines[row]})")

    def __reduce__(self) -> tuple[type[_RowLocator], tuple[None, Array | None]]:
        return _RowLocator, (None, self._kept_rows)  # a pickle omits the table, and with it the line numbers


def load_dataset(
    source: object, read_options: ReadOptions, request: ColumnRequest, source_name: str = "The data"
) -> Dataset:
    """Read the columns of `request` from a path, a directory, a list of those, a DataFrame or a mapping.

    An error's message starts with the file's name or, for data in memory, with `source_name`. It carries the warnings
    that came before it.
    """
    read_options, paths = read_options.validate()._replace(keep_all_rows=request.keep_all_rows), get_paths(source)
    table: Table
    warnings: list[str] = []
    try:
        with ExitStack() as exit_stack:
            if not paths:
                from resample_cli.io.dataframe import DataFrameTable

                read_options.check_applicable("data in memory", "decimal")
                table = DataFrameTable(source, request.list_names())
            elif len(paths) > 1 or is_directory(paths[0]):
                from resample_cli.io.multi_file import MultiFileTable

                table = MultiFileTable(discover_table_files(paths, warnings), read_options, request, warnings)
            else:
                table = open_table(paths[0], read_options, request.list_names(), exit_stack, warnings)
            return build_dataset(table, read_options, request, warnings, in_memory=not paths)
    except ResampleError as error:
        if isinstance(error, DataError) and not isinstance(error, FileError):
            if paths:
                source_name = "Standard input" if paths == ["-"] else format_list(paths, max_items=1)
            message = error.cause if isinstance(error, LineRangeError) and request.keep_all_rows else error
            error.args = (f"{source_name}: {message}",)
        error.warnings = warnings
        raise


def _is_multi_file(table: Table) -> TypeGuard[MultiFileTable]:
    return hasattr(table, "files")  # a run on one file needn't import the class


def build_dataset(
    table: Table, read_options: ReadOptions, request: ColumnRequest, warnings: list[str], in_memory: bool
) -> Dataset:
    """Read, convert and filter the requested columns of an open table. `in_memory` is true for a DataFrame."""
    with prefix_errors_with_file(table.files[0]) if _is_multi_file(table) else nullcontext():
        selection = select_columns(table.names, request)
    indices = sorted({selected.column_index for selected in [*selection.list_columns(), *selection.verbatim]})
    cells = table.read(indices, selection.get_text_indices(request))
    row_count = count_cells(cells[indices[0]])
    if not row_count:
        raise DataError("It has a header and no rows.")
    converter = ColumnConverter(
        read_options, table.decimal, request.date_format, in_memory, selection.get_wildcard_names()
    )
    converted = _convert_columns(table, converter, selection, cells, request.date_formats)
    verbatim = {
        selected.name: _copy_text(selected.name, cells[selected.column_index]) for selected in selection.verbatim
    }
    del cells

    reasons = _find_exclusion_reasons(selection, converted, request)
    will_impute, sparse_reasons = plan_imputation(selection, converted, reasons, request)
    if will_impute:
        request, reasons = request._replace(keep_missing=True, warn_of_missing=False), reasons | sparse_reasons
    leaks = find_leaks(selection, converted, reasons) if request.exclude_leaks else []
    reasons |= dict.fromkeys(leaks, LEAK_REASON)
    x = drop_excluded_columns(selection, reasons, request, warnings)
    used_columns = list(dict.fromkeys([*x, *selection.named.values()]))
    for selected in used_columns:
        _check_decoded(converted[selected].column, table)
        if selected.name not in (request.date_formats or {}):
            warn_if_ambiguous(
                selected, converted[selected], row_count - converted[selected].missing_counts.total(), warnings
            )

    required = selection.list_required_columns(x, request)
    kept_rows = find_complete_rows([converted[selected] for selected in required])
    complete_count = row_count if kept_rows is None else len(kept_rows)
    report_dropped_rows(converted, required, x if request.warn_of_missing else [], row_count, complete_count, warnings)

    if not request.keep_all_rows:  # rows to predict take their levels from the training rows
        _merge_variants(converted, kept_rows, {selected.name for selected in used_columns}, warnings)

    def take_kept_rows(result: ConvertedColumn) -> Column:
        return (result.column if kept_rows is None else result.column.take(kept_rows)).drop_unused_levels()

    frame_columns = [
        take_kept_rows(_encode_missing_as_level(converted[selected]))
        for selected in selection.frame_columns
        if selected not in reasons
    ]
    named = {option: take_kept_rows(converted[selected]) for option, selected in selection.named.items()}
    format_time: Callable[[float], str] = str
    if "time" in named:
        from resample_cli.io.cells.datetimes import make_date_formatter, make_number_formatter

        is_datetime = converted[selection.named["time"]].is_datetime
        format_time = (make_date_formatter if is_datetime else make_number_formatter)(named["time"].values)
    x_columns = [take_kept_rows(converted[selected]) for selected in x]
    dataset = Dataset(x_columns, named, frame_columns, row_count, kept_rows, table, warnings, format_time)
    dataset = dataset._replace(
        leak_names=[selected.name for selected in leaks], verbatim=verbatim, incomplete_count=row_count - complete_count
    )
    used_indices = {selected.column_index for selected in used_columns}
    unused = [index for index in range(len(table.names)) if index not in used_indices]
    index_levels = getattr(table, "index_levels", None)
    if not request.sample_unused or not (unused or index_levels):
        return dataset
    from resample_cli.io.unused_columns import sample_unused_columns

    sample = sample_unused_columns(table, unused, kept_rows, row_count, converter) if unused else []
    if index_levels:
        from resample_cli.io.dataframe import DataFrameTable

        sample += sample_unused_columns(
            DataFrameTable(index_levels), range(len(index_levels)), kept_rows, row_count, converter
        )
    return dataset._replace(unused_sample=sample)


def _copy_text(name: str, cells: Cells) -> Array:
    if isinstance(cells, BinaryCells):
        raise build_binary_column_error(name)
    text = convert_to_text(cells)
    strings = [string.replace(UNDECODED_BYTE_MARKER, "\\x") or None for string in text.strings]
    return np.array(strings, object).take(text.codes)


def _convert_columns(
    table: Table,
    converter: ColumnConverter,
    selection: ColumnSelection,
    cells: Mapping[int, Cells],
    date_formats: Mapping[str, str] | None,
) -> dict[SelectedColumn, ConvertedColumn]:
    """Convert each selected column, and skip the binary ones that no option names."""
    wildcard_columns = set(selection.wildcard_columns)
    named = {*selection.named.values(), *(set(selection.x) - wildcard_columns)}
    converted, predictors = {}, set(selection.x)
    for selected in dict.fromkeys(selection.list_columns()):
        column = cells[selected.column_index]
        if isinstance(column, BinaryCells):
            if selected in named:
                raise build_binary_column_error(selected.name)
            continue
        try:
            dates = None
            if date_formats is not None and selected.kind == "either" and selected in predictors:
                dates = convert_dates(selected.name, column, converter, date_formats.get(selected.name))
            converted[selected] = dates or converter.convert(selected.name, column, selected.kind)
        except RowError as error:
            # A column that is only there for the user's function may hold anything, and times of day can be levels.
            if selected in named or (selected in wildcard_columns and not is_duration(error.cell)):
                raise _build_cell_error(error, selected.name, table) from None
            converted[selected] = converter.convert(selected.name, convert_to_text(column), "categorical")
    return converted


def _find_exclusion_reasons(
    selection: ColumnSelection, converted: Mapping[SelectedColumn, ConvertedColumn], request: ColumnRequest
) -> dict[SelectedColumn, str]:
    """Return the reason for each column that is binary, or that the wildcard excludes by its `ColumnProfile`."""
    optional = [*selection.wildcard_columns, *selection.frame_columns]
    reasons = {selected: "binary" for selected in optional if selected not in converted}
    for selected in selection.wildcard_columns:
        if selected in converted:
            column = converted[selected].column.drop_unused_levels()  # such as value labels that no row has
            profile = ColumnProfile.from_column(converted[selected]._replace(column=column))
            if reason := find_exclusion_reason(profile, request.x_kind, "y" in selection.named):
                reasons[selected] = reason
    return reasons


def _merge_variants(
    converted: dict[SelectedColumn, ConvertedColumn], kept_rows: Array | None, names: set[str], warnings: list[str]
) -> None:
    """Merge rare variants of a level, such as PARIS, in the columns with these names."""
    for selected, result in converted.items():
        if selected.name in names and has_level_variants((column := result.column).levels):
            codes = column.values if kept_rows is None else column.values[kept_rows]
            counts = np.bincount(codes + 1, minlength=len(column.levels) + 1)[1:]
            merged_codes = find_merged_codes(column.name, column.levels, counts, warnings)
            converted[selected] = result._replace(column=recode_levels(column, merged_codes))


def _encode_missing_as_level(converted: ConvertedColumn) -> ConvertedColumn:
    """Encode missing values as the empty level, for a column that only a user's function gets."""
    name, codes, levels, *_ = converted.column
    return (
        converted._replace(column=Column(name, codes + 1, ("", *levels)))
        if levels and converted.missing_counts
        else converted
    )


def _check_decoded(column: Column, table: Table) -> None:
    """Raise a `DataError` if a level has a byte that could not be decoded."""
    if undecodable_codes := [code for code, level in enumerate(column.levels) if UNDECODED_BYTE_MARKER in level]:
        row = int(np.isin(column.values, undecodable_codes).argmax())
        raise _build_cell_error(
            RowError(row, column.levels[column.values[row]], UNDECODABLE_CELL_MESSAGE), column.name, table
        )


def _build_cell_error(error: RowError, name: str, table: Table) -> DataError:
    """Return `error` as a `DataError` that gives the cell's file, line and column."""
    row, description = error.row, describe_cell_error(error, name)
    if _is_multi_file(table):
        file, location = table.locate_row(row)
        return FileError(f"{file}: {location.capitalize()}, {description}")
    if (lines := table.get_line_numbers()) is None:
        return DataError(f"Row {row + 1:,}, {description}")
    return DataError(f"Line {lines[row]:,}, {description}")
