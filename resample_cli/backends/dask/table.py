"""Read a table on a cluster: profile the partitions, infer each column's type, then convert each partition."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from resample_cli import limits
from resample_cli.backends.dask.sources import DataFrameSource, FileSource
from resample_cli.backends.dask.tasks import DiskBackedResult, TaskRunner
from resample_cli.errors import DataError, quote
from resample_cli.io import column_checks, missing_values
from resample_cli.io.cells.numbers import (
    ASSUMED_DECIMAL_POINT,
    NOT_A_NUMBER_MESSAGE,
    is_duration,
    may_have_thousands_separator,
)
from resample_cli.io.column_checks import LEAK_REASON, ColumnProfile, drop_excluded_columns, find_exclusion_reason
from resample_cli.io.column_selection import ColumnRequest, SelectedColumn, select_columns
from resample_cli.io.dataset import Dataset, build_dataset
from resample_cli.io.multi_file import FileCells, find_common_decimal_mark, has_conflicting_decimal_marks
from resample_cli.io.partitions.column_types import ColumnSketch, InferredColumnType, PartitionProfile
from resample_cli.io.partitions.conversion import (
    GlobalAdjustment,
    PartitionConverter,
    PartitionCounts,
    PartitionData,
    PartitionOrigin,
)
from resample_cli.io.partitions.files import MAX_SPAN_CELLS
from resample_cli.io.partitions.head import HeadTable, take_head
from resample_cli.io.paths import get_paths, prefix_errors_with_file
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import BinaryCells, NumericCells, TextCells
from resample_cli.io.type_inference import ColumnConverter, ColumnKind, ConvertedColumn, RowError
from resample_cli.io.unused_columns import MAX_SAMPLE_ROWS

_MIN_NUMERIC_PROPORTION = 0.75  # of the sampled cells, for a column to be numeric beyond doubt

ConvertedPartition = tuple[DiskBackedResult[PartitionData | None], PartitionCounts]


class Partition(NamedTuple):
    """A non-empty converted partition. In a task, `load` turns the result of `future` into its columns."""

    future: Any  # of a `ConvertedPartition`
    load: Callable[[ConvertedPartition], PartitionData]


def _profile_partition(index: int, stored: DiskBackedResult[FileCells]) -> PartitionProfile:
    return PartitionProfile.from_cells(index, stored.load())


def _take_partition_head(row_count: int, stored: DiskBackedResult[FileCells]) -> FileCells:
    partition = stored.load()
    cells = {index: take_head(column, row_count) for index, column in partition.cells.items()}
    return partition._replace(cells=cells, row_count=min(partition.row_count, row_count), line_numbers=None)


def _profile_columns(
    converter: PartitionConverter,
    columns: Sequence[SelectedColumn],
    origin: PartitionOrigin,
    stored: DiskBackedResult[FileCells],
) -> list[ColumnProfile]:
    partition = stored.load()
    return [
        ColumnProfile.from_column(converter.convert_column(selected, origin, partition))
        for selected in columns
        if partition.row_count
    ]


def _merge_column_profiles(earlier: list[ColumnProfile], later: list[ColumnProfile]) -> list[ColumnProfile]:
    return list(map(ColumnProfile.merge, earlier, later)) or earlier or later


def _convert_partition(
    converter: PartitionConverter, origin: PartitionOrigin, stored: DiskBackedResult[FileCells]
) -> ConvertedPartition:
    data, counts = converter.convert_partition(origin, stored.load())
    return DiskBackedResult(data), counts


def _load_partition(adjustment: GlobalAdjustment, first_row: int, converted: ConvertedPartition) -> PartitionData:
    data = converted[0].load()
    assert data
    return adjustment.apply_to_partition(data, first_row)


class DistributedTable:
    """A table whose `partitions` are on the workers' disks.

    Construction reads `data`, paths or a Dask DataFrame, with the same errors and `warnings` as `load_dataset`.
    """

    def __init__(
        self, task_runner: TaskRunner, data: Any, read_options: ReadOptions, request: ColumnRequest, warnings: list[str]
    ) -> None:
        self.task_runner, self.warnings, self._request = task_runner, warnings, request
        self._read_options = read_options.validate()
        self._source: FileSource | DataFrameSource
        self._origins: list[PartitionOrigin]
        if paths := get_paths(data):
            self._source = FileSource(task_runner, paths, self._read_options, request, warnings)
        else:
            self._source = DataFrameSource(task_runner, data, read_options)
        self.names = self._source.names
        with prefix_errors_with_file(self._source.display_name):
            self._selection = select_columns(self.names, request)
        self._read_and_profile(self._selection.get_text_indices(request))
        if ambiguous_columns := {
            selected.column_index for selected in self._selection.list_columns() if self._needs_text(selected)
        }:
            self._read_and_profile(self._selection.get_text_indices(request) | ambiguous_columns)
        warnings += self._source.collect_warnings(self._profile)
        # The first rows in memory, if the request needs them for the diagnostics.
        self.head = self._load_head() if request.sample_unused or request.exclude_leaks else None
        self._source.release_temporary_files()
        self._convert_partitions(self._build_converter())
        del self._cell_futures

    def _read_and_profile(self, as_text: set[int]) -> None:
        self._cell_futures = self._source.read_partitions(
            sorted({selected.column_index for selected in self._selection.list_columns()}), as_text
        )
        profiles = self.task_runner.submit_tasks(
            [partial(_profile_partition, index) for index in range(len(self._cell_futures))], self._cell_futures
        )
        self._profile: PartitionProfile = self.task_runner.tree_reduce(profiles, operator.add)
        self.row_count = sum(self._profile.row_counts)
        self._origins = self._source.compute_origins(self._profile.row_counts)
        if not self.row_count:
            raise DataError(f"{self._source.display_name}: It has a header and no rows.")
        mark = find_common_decimal_mark(self._profile.decimal_marks)
        wildcard_names = self._selection.get_wildcard_names()
        self._converter = ColumnConverter(
            self._read_options,
            mark,
            self._request.date_format,
            has_literal_levels=self._source.has_literal_levels,
            wildcard_names=wildcard_names,
        )

    def _load_head(self) -> Dataset | None:
        """Return the first rows as a dataset, or None if they form none, as when all of them have a missing value."""
        starts = list(accumulate(self._profile.row_counts, initial=0))[:-1]
        head_row_counts = [MAX_SAMPLE_ROWS - start for start in starts if start < MAX_SAMPLE_ROWS]

        def fetch_heads(futures: Sequence[Any]) -> list[FileCells]:
            functions = [partial(_take_partition_head, row_count) for row_count in head_row_counts]
            return list(
                map(self.task_runner.get_result, self.task_runner.submit_tasks(functions, futures[: len(functions)]))
            )

        table = HeadTable(self.names, self._converter.file_decimal_mark)
        table.add_columns(fetch_heads(self._cell_futures))
        unused = sorted(
            set(range(len(self.names))) - {selected.column_index for selected in self._selection.list_columns()}
        )
        # A partition is read whole, so read only the first and last few columns of a long one: ids and dates are there.
        side_count = min(max(MAX_SPAN_CELLS // max(self._profile.row_counts), 4), 50)
        if unused and self._request.sample_unused:
            with suppress(DataError):  # an unused column never causes an error
                columns = sorted({*unused[:side_count], *unused[-side_count:]})
                table.add_columns(fetch_heads(self._source.read_partitions(columns, (), len(head_row_counts))))
        try:
            request = self._request._replace(missing="drop")
            return build_dataset(table, self._read_options, request, [], self._source.has_literal_levels)
        except DataError:
            return None

    def _needs_text(self, selected: SelectedColumn) -> bool:
        """Return whether numbers that a partition parsed may be levels, or other numbers, in the whole table."""
        sketch, mark = self._profile.columns[selected.column_index], self._converter.file_decimal_mark
        if NumericCells not in sketch.cell_types:
            return False
        try:
            InferredColumnType.from_sketch(selected.name, sketch, selected.kind, self._converter)
        except RowError as error:
            is_numeric = len(sketch.parse_sample_numbers()) > _MIN_NUMERIC_PROPORTION * len(sketch.sample)
            if is_numeric and error.reason.startswith(NOT_A_NUMBER_MESSAGE) and not is_duration(error.cell):
                # Reading the column as text would give the same error.
                raise self._locate_error(error, selected, sketch) from None
            return TextCells in sketch.cell_types
        if (
            has_conflicting_decimal_marks(self._profile.decimal_marks, mark)
            or not sketch.is_plain
            or (sketch.first_locations and "," in (mark or ""))
        ):
            return True
        return mark == ASSUMED_DECIMAL_POINT and may_have_thousands_separator(sketch.parse_sample_numbers())

    def _locate_error(self, error: RowError, selected: SelectedColumn, sketch: ColumnSketch) -> DataError:
        locations = [*sketch.first_locations.values(), *(location for _, location in sketch.sample)]
        partition_index, row, line = locations[error.row]
        return self._origins[partition_index].build_cell_error(row, line, selected.name, error)

    def _infer_column_type(self, selected: SelectedColumn, kind: ColumnKind) -> InferredColumnType:
        sketch = self._profile.columns[selected.column_index]
        if sketch.cell_types == {NumericCells}:
            return InferredColumnType(selected.name, "numbers", TextCells.from_strings([]))
        try:
            may_be_time = self._request.date_formats is not None and kind == "either" and selected in self._selection.x
            if may_be_time and (dates := InferredColumnType.from_date_sketch(selected.name, sketch, self._converter)):
                return dates
            column_type = InferredColumnType.from_sketch(selected.name, sketch, kind, self._converter)
        except RowError as error:
            if selected in self._selection.wildcard_columns and is_duration(error.cell):
                return self._infer_column_type(selected, "categorical")
            raise self._locate_error(error, selected, sketch) from None
        if column_type.context.is_categorical:
            categories = self._source.get_categories(selected.column_index) or sketch.categories
            ranks = {level: rank for rank, level in enumerate(categories)}
            ordered = sketch.build_text_cells(sorted(sketch.first_locations, key=lambda level: ranks.get(level, -1)))
            column_type = column_type._replace(context=ordered._replace(is_categorical=bool(ranks)))
        return column_type

    def _build_converter(self) -> PartitionConverter:
        """Infer the column types, and drop the unsuitable columns that only the wildcard selects."""
        selection, request = self._selection, self._request
        binary_columns = [
            selected
            for selected in selection.list_columns()
            if BinaryCells in self._profile.columns[selected.column_index].cell_types
        ]
        if named_binary_columns := [
            selected for selected in binary_columns if selected not in selection.wildcard_columns
        ]:
            raise column_checks.build_binary_column_error(named_binary_columns[0].name)
        column_types = {
            selected: self._infer_column_type(selected, selected.kind)
            for selected in selection.list_columns()
            if selected not in binary_columns
        }
        reasons = dict.fromkeys(binary_columns, "binary") | self._find_exclusion_reasons(
            PartitionConverter(self._converter, column_types)
        )
        reasons |= {
            selected: LEAK_REASON
            for selected in selection.wildcard_columns
            if self.head and selected.name in self.head.leak_names
        }
        x = drop_excluded_columns(selection, reasons, request, self.warnings)
        for option, selected in [*selection.named.items(), *(("x", selected) for selected in x)]:
            sketch = self._profile.columns[selected.column_index]
            if level := column_types[selected].undecodable_level:
                error = RowError(
                    list(sketch.first_locations).index(level), level, column_checks.UNDECODABLE_CELL_MESSAGE
                )
                raise self._locate_error(error, selected, sketch)
            if column_types[selected].is_hashed and option != "group":
                raise DataError(
                    f"{quote(selected.name)} has over {limits.MAX_DASK_LEVELS:,} levels, the limit with --dask. "
                    "Merge some, or leave the column out."
                )
        return PartitionConverter(
            self._converter, column_types, x, selection.named, selection.list_required_columns(x, request)
        )

    def _find_exclusion_reasons(self, converter: PartitionConverter) -> dict[SelectedColumn, str]:
        wildcard_columns = [column for column in self._selection.wildcard_columns if column in converter.column_types]
        if not wildcard_columns:
            return {}
        functions = [partial(_profile_columns, converter, wildcard_columns, origin) for origin in self._origins]
        reasons = {}
        profiles = self.task_runner.tree_reduce(
            self.task_runner.submit_tasks(functions, self._cell_futures), _merge_column_profiles
        )
        for selected, profile in zip(wildcard_columns, profiles, strict=True):
            if converter.column_types[selected].is_hashed:
                profile = profile._replace(
                    level_count=self._profile.columns[selected.column_index].distinct_count, first_last_max=()
                )
            if reason := find_exclusion_reason(profile, self._request.x_kind, "y" in self._selection.named):
                reasons[selected] = reason
        return reasons

    def _convert_partitions(self, converter: PartitionConverter) -> None:
        futures = self.task_runner.submit_tasks(
            [partial(_convert_partition, converter, origin) for origin in self._origins], self._cell_futures
        )
        counts: PartitionCounts = self.task_runner.tree_reduce(
            self.task_runner.submit_tasks([operator.itemgetter(1)] * len(futures), futures), operator.add
        )
        levels = self._report_columns(converter, counts)
        adjustment = GlobalAdjustment.from_counts(counts, levels, self.warnings)
        starts = accumulate(counts.used_row_counts, initial=0)
        self.partitions = [
            Partition(future, partial(_load_partition, adjustment, first_row))
            for future, row_count, first_row in zip(futures, counts.used_row_counts, starts, strict=False)
            if row_count
        ]

    def _report_columns(self, converter: PartitionConverter, counts: PartitionCounts) -> dict[str, tuple[str, ...]]:
        """Add the warnings about the columns, and return the levels of each categorical one by name."""

        def convert_context(selected: SelectedColumn) -> ConvertedColumn:
            """Convert only the cells that determined the type, and attach the whole table's missing counts."""
            column_type = converter.column_types[selected]
            context = self._converter.convert(selected.name, column_type.context, column_type.kind)
            column = context.column._replace(date_format=column_type.date_format)
            return context._replace(column=column, missing_mask=None, missing_counts=counts.missing_counts[selected])

        converted_columns = {selected: convert_context(selected) for selected in counts.missing_counts}
        for selected, result in converted_columns.items():
            non_missing_count = self.row_count - result.missing_counts.total()
            column_checks.warn_if_ambiguous(selected, result, non_missing_count, self.warnings)
        complete_count = sum(counts.used_row_counts) + counts.zero_weight_count
        self.incomplete_count = self.row_count - complete_count
        if self._request.missing == "auto":
            named = [converted_columns[selected] for selected in converter.named.values()]
            missing_values.reject_imputation(named, self.row_count, complete_count)
        missing_values.report_dropped_rows(
            converted_columns, converter.required, converter.x, self.row_count, complete_count, self.warnings
        )
        if counts.zero_weight_count:
            self.warnings.append(
                missing_values.describe_zero_weight_rows(
                    converter.named["weights"].name, counts.zero_weight_count, complete_count
                )
            )
        return {
            selected.name: result.column.levels
            for selected, result in converted_columns.items()
            if result.column.levels
        }
