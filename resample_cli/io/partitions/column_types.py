"""Infer each column's type for a whole table from mergeable sketches of its partitions.

A sketch keeps the few cells that determine how the column is parsed. Each partition is then converted together with
those cells, so that the ordinary `ColumnConverter` makes the same decisions in all of them.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.io.cells.levels import normalize_cell
from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import parse_plain_numbers
from resample_cli.io.date_predictors import convert_dates
from resample_cli.io.multi_file import FileCells
from resample_cli.io.streams import UNDECODED_BYTE_MARKER
from resample_cli.io.table import BinaryCells, Cells, NumericCells, TextCells, convert_to_text, count_cells
from resample_cli.io.type_inference import ColumnConverter, ColumnKind, ConvertedColumn, RowError

_SAMPLE_SIZE = 1_000
_MIN_HASH_COUNT = 4_096
_MAX_PATTERNS = 5_000
_DIGIT_MASK = str.maketrans("012345678", "999999999")

_BUCKET_LEVELS = tuple(map(str, range(limits.MAX_DASK_LEVELS)))


class CellLocation(NamedTuple):
    """The position of a cell, for error messages."""

    partition_index: int
    row: int  # in the partition
    line: int | None


@dataclass(frozen=True)
class ColumnSketch:
    """A bounded summary of one column in consecutive partitions. `+` appends the sketch of later partitions."""

    sample: list[tuple[str, CellLocation]]  # every `step`th cell
    step: int
    first_locations: dict[str, CellLocation]  # by string; two of each digit pattern unless `has_all_values`
    has_all_values: bool = True
    min_hashes: tuple[int, ...] = ()  # the smallest hashes of the distinct strings
    numeric_strings: frozenset[str] = frozenset()  # those that the source stores as numbers
    cell_types: frozenset[type] = frozenset()  # of the partitions' cells
    is_categorical: bool = False
    categories: tuple[str, ...] = ()  # in the source's order, if it is categorical

    @staticmethod
    def from_cells(cells: Cells, partition_index: int, lines: Array | None) -> ColumnSketch:
        """Return the sketch of one partition's `cells`. `lines`, shape (rows,), are their line numbers, if any."""

        def locate(row: int) -> CellLocation:
            return CellLocation(partition_index, row, None if lines is None else int(lines[row]))

        row_count = count_cells(cells)
        step = 1 << (row_count // _SAMPLE_SIZE).bit_length()
        rows = range(0, row_count, step)
        if isinstance(cells, BinaryCells):
            return ColumnSketch([], step, {}, cell_types=frozenset([BinaryCells]))
        if isinstance(cells, NumericCells):
            strings = ["" if math.isnan(value) else repr(value) for value in cells.values[::step].tolist()]
            sample = list(zip(strings, map(locate, rows), strict=True))
            return ColumnSketch(
                sample, step, {}, numeric_strings=frozenset(strings) - {""}, cell_types=frozenset([NumericCells])
            )
        text = convert_to_text(cells)
        first_row_indices = np.full(len(text.strings), row_count)
        np.minimum.at(first_row_indices, text.codes, np.arange(row_count))
        first_row_indices = np.sort(first_row_indices[first_row_indices < row_count])
        first_rows = dict(
            zip(
                map(text.strings.__getitem__, text.codes[first_row_indices].tolist()),
                first_row_indices.tolist(),
                strict=True,
            )
        )
        has_all_values = len(first_rows) <= limits.MAX_DASK_LEVELS
        first_locations = {
            string: locate(first_rows[string])
            for string in (first_rows if has_all_values else _select_by_pattern(first_rows))
        }
        sample = [(text.strings[text.codes[row]], locate(row)) for row in rows]
        min_hashes = _select_min_hashes(zlib.crc32(string.encode()) for string in first_rows)
        cell_types = frozenset([TextCells])
        sketch = ColumnSketch(
            sample,
            step,
            first_locations,
            has_all_values,
            min_hashes,
            text.numeric_strings,
            cell_types,
            text.is_categorical,
        )
        return replace(sketch, categories=tuple(text.strings if text.is_categorical else ()))._prune()

    def __add__(self, other: ColumnSketch) -> ColumnSketch:
        step = max(self.step, other.step)
        sample = [cell for sketch in (self, other) for cell in sketch.sample[:: step // sketch.step]]
        if len(sample) > 2 * _SAMPLE_SIZE:
            sample, step = sample[::2], 2 * step
        first_locations = self.first_locations | {
            string: location for string, location in other.first_locations.items() if string not in self.first_locations
        }
        has_all_values = self.has_all_values and other.has_all_values and len(first_locations) <= limits.MAX_DASK_LEVELS
        if not has_all_values:
            first_locations = {string: first_locations[string] for string in _select_by_pattern(first_locations)}
        min_hashes = _select_min_hashes(self.min_hashes + other.min_hashes)
        numeric_strings, cell_types = self.numeric_strings | other.numeric_strings, self.cell_types | other.cell_types
        is_categorical = self.is_categorical and other.is_categorical
        categories = tuple(dict.fromkeys(self.categories + other.categories))
        return ColumnSketch(
            sample,
            step,
            first_locations,
            has_all_values,
            min_hashes,
            numeric_strings,
            cell_types,
            is_categorical,
            categories,
        )._prune()

    def _prune(self) -> ColumnSketch:
        """Drop the entries that are no longer needed, which keeps the sketch bounded."""
        numeric_strings = self.numeric_strings.intersection(
            [*self.first_locations, *(string for string, _ in self.sample)]
        )
        return replace(self, numeric_strings=numeric_strings, categories=self.categories if self.has_all_values else ())

    @property
    def distinct_count(self) -> int:
        """The number of distinct strings, estimated to about 2% from the k smallest hashes (a KMV sketch)."""
        return (
            len(self.min_hashes)
            if len(self.min_hashes) < _MIN_HASH_COUNT
            else (_MIN_HASH_COUNT << 32) // self.min_hashes[-1]
        )

    @property
    def is_plain(self) -> bool:
        """Whether every string is missing or in Python's float syntax, and so can't affect how numbers parse."""
        return (
            parse_plain_numbers([string for string in self.first_locations if not is_missing_token(string)]) is not None
        )

    def parse_sample_numbers(self) -> Array:
        """Return the sampled values that are in Python's float syntax."""
        strings = (string for string, _ in self.sample if not is_missing_token(string))
        return np.array([float(string) for string in strings if parse_plain_numbers([string]) is not None])

    def build_text_cells(self, strings: list[str]) -> TextCells:
        """Return `strings` as cells that keep the source's type information."""
        return TextCells.from_strings(strings)._replace(
            numeric_strings=self.numeric_strings.intersection(strings), is_categorical=self.is_categorical
        )

    def select_representative_cells(self) -> TextCells:
        """Return the cells with which any partition's numbers are parsed as they are in the whole column."""
        return self.build_text_cells(_select_by_pattern(self.first_locations))


def _select_min_hashes(hashes: Iterable[int]) -> tuple[int, ...]:
    return tuple(np.unique(np.fromiter(hashes, np.uint32))[:_MIN_HASH_COUNT].tolist())


def _select_by_pattern(strings: dict[str, int] | dict[str, CellLocation]) -> list[str]:
    """Return the first two strings of each digit pattern. Zeros that can indicate the decimal mark are part of it."""
    pattern_counts, selected = Counter[tuple[str, bool, bool]](), []
    for string in strings:
        pattern = string.translate(_DIGIT_MASK), string.endswith("0"), "0." in string or "0," in string
        pattern_counts[pattern] += 1
        if pattern_counts[pattern] <= 2:
            selected.append(string)
        if len(pattern_counts) > _MAX_PATTERNS:
            break
    return selected


@dataclass(frozen=True)
class PartitionProfile:
    """The column sketches and row counts of consecutive partitions. `+` appends the profile of later partitions."""

    columns: dict[int, ColumnSketch]
    row_counts: list[int]
    decimal_marks: set[str | None]
    warnings: list[list[str]]  # of each partition

    @staticmethod
    def from_cells(partition_index: int, partition: FileCells) -> PartitionProfile:
        """Return the profile of a single partition."""
        if not partition.row_count:
            return PartitionProfile({}, [0], set(), [partition.warnings])
        columns = {
            column: ColumnSketch.from_cells(cells, partition_index, partition.line_numbers)
            for column, cells in partition.cells.items()
        }
        return PartitionProfile(columns, [partition.row_count], {partition.decimal}, [partition.warnings])

    def __add__(self, other: PartitionProfile) -> PartitionProfile:
        columns = {column: sketch + other.columns[column] for column, sketch in self.columns.items() if other.columns}
        return PartitionProfile(
            columns or self.columns or other.columns,
            self.row_counts + other.row_counts,
            self.decimal_marks | other.decimal_marks,
            self.warnings + other.warnings,
        )


class InferredColumnType(NamedTuple):
    """A column's type in the whole table. Each partition is converted together with `context`, which determines it."""

    name: str
    kind: ColumnKind  # numeric or categorical
    context: TextCells
    is_hashed: bool = False  # categorical, with too many levels to list, so each becomes a hash
    date_format: str | None = None  # of a predictor that holds dates

    @staticmethod
    def from_sketch(
        name: str, sketch: ColumnSketch, kind: ColumnKind, converter: ColumnConverter
    ) -> InferredColumnType:
        """Infer the type. The row of a `RowError` indexes `sketch.first_locations` followed by `sketch.sample`."""
        converted = converter.convert(
            name, sketch.build_text_cells([*sketch.first_locations, *(string for string, _ in sketch.sample)]), kind
        )
        if not converted.column.levels:
            return InferredColumnType(name, "numbers", sketch.select_representative_cells())
        if sketch.has_all_values:
            return InferredColumnType(name, "categorical", sketch.build_text_cells(list(sketch.first_locations)))
        return InferredColumnType(name, "categorical", TextCells.from_strings([]), is_hashed=True)

    @staticmethod
    def from_date_sketch(name: str, sketch: ColumnSketch, converter: ColumnConverter) -> InferredColumnType | None:
        """Return the type of a predictor that holds dates, or else None. A `RowError` is as in `from_sketch`."""
        cells = sketch.build_text_cells([*sketch.first_locations, *(string for string, _ in sketch.sample)])
        if not (dates := convert_dates(name, cells, converter)):
            return None
        return InferredColumnType(name, "numbers", TextCells.from_strings([]), date_format=dates.column.date_format)

    def convert(self, cells: Cells, converter: ColumnConverter) -> ConvertedColumn:
        """Convert one partition's `cells`. The row of a `RowError` is relative to the partition."""
        if self.date_format and (dates := convert_dates(self.name, cells, converter, self.date_format)):
            return dates
        if isinstance(cells, NumericCells) and self.kind == "numbers":
            return converter.convert(self.name, cells, "numbers")
        context_length = len(self.context.codes)
        combined = TextCells.concatenate([self.context, convert_to_text(cells)])
        combined = combined._replace(is_categorical=self.context.is_categorical or self.is_hashed)
        try:
            column, missing_mask, missing_counts, *_ = converter.convert(self.name, combined, self.kind)
        except RowError as error:
            raise RowError(max(error.row - context_length, 0), error.cell, error.reason) from None
        if context_length:
            missing_counts -= converter.convert(self.name, self.context, self.kind).missing_counts
        column = column.take(slice(context_length, len(column.values)))
        converted = ConvertedColumn(
            column,
            missing_mask[context_length:] if missing_mask is not None and missing_counts else None,
            missing_counts,
        )
        return converted._replace(column=_hash_levels(column)) if self.is_hashed else converted

    @property
    def undecodable_level(self) -> str | None:
        """The first level that has an undecodable byte, or None."""
        return next(
            (
                string
                for string in self.context.strings
                if UNDECODED_BYTE_MARKER in string and self.kind == "categorical"
            ),
            None,
        )


def _hash_levels(column: Column) -> Column:
    """Replace each level by a 63-bit hash."""
    import pandas as pd

    # Spellings that may be one level in the whole column share a hash.
    strings = np.array([re.sub(r"[.,]0{1,2}$", "", normalize_cell(string)) for string in column.levels], object)
    keys = (pd.util.hash_array(strings, categorize=False) >> 1).astype(np.int64)
    return Column(column.name, keys[column.values] if column.levels else np.zeros(len(column.values), np.int64))


def bucket_hashed_column(keys: Column) -> Column:
    """Return a categorical column whose levels are the buckets of the hashed `keys`."""
    return Column(keys.name, (keys.values % len(_BUCKET_LEVELS)).astype(np.int32), _BUCKET_LEVELS)
