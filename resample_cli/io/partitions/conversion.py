"""Convert a partition's cells to columns, and apply the adjustments that depend on the whole table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.io.cells.levels import find_merged_codes, recode_levels
from resample_cli.io.column_checks import describe_cell_error
from resample_cli.io.column_selection import SelectedColumn
from resample_cli.io.missing_values import check_weights, find_complete_rows
from resample_cli.io.multi_file import FileCells
from resample_cli.io.partitions.column_types import InferredColumnType, bucket_hashed_column
from resample_cli.io.paths import FileError
from resample_cli.io.type_inference import ColumnConverter, ConvertedColumn, RowError


class PartitionOrigin(NamedTuple):
    """The position of a partition's first row in its file and in the table."""

    file: str | None  # None in a DataFrame
    file_row_offset: int  # the number of rows before it
    table_row_offset: int

    def format_location(self, row: int, line: int | None) -> str:
        """Return 'line N' or, in a format without lines, 'row N' for the partition's `row`."""
        return f"row {self.file_row_offset + row + 1:,}" if line is None else f"line {line:,}"

    def build_cell_error(self, row: int, line: int | None, name: str, error: RowError) -> FileError:
        """Return `error` with the file, the location of `row`, and the column `name`."""
        return FileError(
            f"{self.file or 'The data'}: {self.format_location(row, line).capitalize()}, "
            f"{describe_cell_error(error, name)}"
        )


class RowLocator(NamedTuple):
    """The source locations of the rows that a partition keeps."""

    origin: PartitionOrigin
    kept_rows: Array | None
    lines: Array | None

    def locate(self, row: int) -> str:
        """Describe the location of the kept row with index `row`."""
        row, origin = row if self.kept_rows is None else int(self.kept_rows[row]), self.origin
        location = origin.format_location(row, None if self.lines is None else int(self.lines[row]))
        return f"row {origin.table_row_offset + row + 1}" + (f" ({location} of {origin.file})" if origin.file else "")


class PartitionData(NamedTuple):
    """The converted columns of a partition or a pilot sample, arranged as in a `Dataset`."""

    x: list[Column]
    named: dict[str, Column]
    locate: Callable[[int], str]

    @property
    def row_count(self) -> int:
        return len(next(chain(self.x, self.named.values())).values)

    def map_columns(self, function: Callable[[Column], Column]) -> PartitionData:
        """Apply `function` to every column."""
        return PartitionData(
            list(map(function, self.x)), {key: function(column) for key, column in self.named.items()}, self.locate
        )

    def take(self, rows: Array) -> PartitionData:
        """Return the rows with indices `rows`. Their locations are formatted now, so this is for a few rows only."""
        locations = list(map(self.locate, rows.tolist()))
        return self.map_columns(lambda column: column.take(rows))._replace(locate=locations.__getitem__)

    def concatenate(self, other: PartitionData) -> PartitionData:
        """Append the rows of `other`, which has the same columns and levels."""
        other_columns = chain(other.x, other.named.values())
        combined = self.map_columns(
            lambda column: column._replace(values=np.concatenate([column.values, next(other_columns).values]))
        )
        locations = [data.locate(row) for data in (self, other) for row in range(data.row_count)]
        return combined._replace(locate=locations.__getitem__)


@dataclass(frozen=True)
class PartitionCounts:
    """The counts of consecutive converted partitions. `+` appends the counts of later partitions."""

    used_row_counts: list[int]
    zero_weight_count: int
    total_weight: float
    missing_counts: dict[SelectedColumn, Counter[str]]
    level_counts: dict[str, Array]  # each level's row count, by column name

    def __add__(self, other: PartitionCounts) -> PartitionCounts:
        def add_by_key(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
            return first | {key: first[key] + value if key in first else value for key, value in second.items()}

        return PartitionCounts(
            self.used_row_counts + other.used_row_counts,
            self.zero_weight_count + other.zero_weight_count,
            self.total_weight + other.total_weight,
            add_by_key(self.missing_counts, other.missing_counts),
            add_by_key(self.level_counts, other.level_counts),
        )


class PartitionConverter(NamedTuple):
    """Convert each partition's cells to `PartitionData`, with the column types of the whole table."""

    converter: ColumnConverter
    column_types: Mapping[SelectedColumn, InferredColumnType]
    x: Sequence[SelectedColumn] = ()
    named: Mapping[str, SelectedColumn] = {}
    required: Sequence[SelectedColumn] = ()  # a row with a missing value in one of these is dropped

    def convert_column(
        self, selected: SelectedColumn, origin: PartitionOrigin, partition: FileCells
    ) -> ConvertedColumn:
        """Convert one column of `partition`. Raise `FileError`, with the location, for an invalid cell."""
        try:
            return self.column_types[selected].convert(partition.cells[selected.column_index], self.converter)
        except RowError as error:
            line = None if partition.line_numbers is None else int(partition.line_numbers[error.row])
            raise origin.build_cell_error(error.row, line, selected.name, error) from None

    def convert_partition(
        self, origin: PartitionOrigin, partition: FileCells
    ) -> tuple[PartitionData | None, PartitionCounts]:
        """Return the complete rows of positive weight, or None if there are none, and the partition's counts."""
        if not partition.row_count:
            return None, PartitionCounts([0], 0, 0, {}, {})
        converted = {
            selected: self.convert_column(selected, origin, partition) for selected in [*self.named.values(), *self.x]
        }
        kept_rows, total_weight = find_complete_rows([converted[selected] for selected in self.required]), 0.0
        complete_count = partition.row_count if kept_rows is None else len(kept_rows)
        if "weights" in self.named and complete_count:
            rows = np.arange(complete_count) if kept_rows is None else kept_rows
            weights = converted[self.named["weights"]].column.take(rows)
            check_weights(weights, RowLocator(origin, kept_rows, partition.line_numbers).locate)
            kept_rows, total_weight = (
                kept_rows if weights.values.all() else rows[weights.values > 0],
                float(weights.values.sum()),
            )
        columns = {
            selected: result.column if kept_rows is None else result.column.take(kept_rows)
            for selected, result in converted.items()
        }
        named = {option: columns[selected] for option, selected in self.named.items()}
        if "group" in named and self.column_types[self.named["group"]].is_hashed:
            named |= {"group": bucket_hashed_column(named["group"]), "group key": named["group"]}
        data = PartitionData(
            [columns[selected] for selected in self.x],
            named,
            RowLocator(origin, kept_rows, partition.line_numbers).locate,
        )
        level_counts = {
            column.name: column.count_levels(slice(0, data.row_count))
            for column in [*data.x, *named.values()]
            if column.levels
        }
        missing_counts = {selected: result.missing_counts for selected, result in converted.items()}
        counts = PartitionCounts(
            [data.row_count], complete_count - data.row_count, total_weight, missing_counts, level_counts
        )
        return data if data.row_count else None, counts


class GlobalAdjustment(NamedTuple):
    """What a partition needs from the whole table: which levels occur, which are merged, and the mean weight."""

    present_levels: Mapping[str, Array]  # a mask of the levels, for the columns that have lost one
    merged_codes: Mapping[str, Array]  # for the columns in which variants of a level are merged
    mean_weight: float

    @staticmethod
    def from_counts(
        counts: PartitionCounts, levels: Mapping[str, Sequence[str]], warnings: list[str]
    ) -> GlobalAdjustment:
        """Compute it from the whole table's `counts`. `levels` has the levels of each categorical column, by name."""
        present_levels, merged_codes = {}, {}
        for name, row_counts in counts.level_counts.items():
            if (codes := find_merged_codes(name, levels.get(name, ()), row_counts, warnings)) is not None:
                merged_codes[name], row_counts = codes, np.bincount(codes, row_counts, len(row_counts))
            if not row_counts.all():
                present_levels[name] = row_counts > 0
        return GlobalAdjustment(present_levels, merged_codes, counts.total_weight / sum(counts.used_row_counts))

    def _adjust_levels(self, column: Column) -> Column:
        if not column.levels or column.name not in self.present_levels:
            return column
        return recode_levels(column, self.merged_codes.get(column.name)).keep_levels(self.present_levels[column.name])

    def apply_to_partition(self, data: PartitionData, first_row: int) -> PartitionData:
        """Return the adjusted `data`, with every `source` set and a column `row` that counts from `first_row`."""
        data = data.map_columns(self._adjust_levels)
        if weights := data.named.get("weights"):
            data.named["weights"] = weights._replace(values=weights.values / self.mean_weight)
        data.named["row"] = Column("row", np.arange(first_row, first_row + data.row_count))
        x = [column._replace(source=("x", index)) for index, column in enumerate(data.x)]
        return PartitionData(
            x, {role: column._replace(source=role) for role, column in data.named.items()}, data.locate
        )
