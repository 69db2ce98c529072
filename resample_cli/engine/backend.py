"""The interface through which the engine computes over a set of rows, wherever those are stored.

An exact result over rows is a map-reduce: a pure function takes named columns and an index into them, and returns a
summary that can be merged with the summary of other rows. A backend decides where that function runs.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.numerics.chunks import compute_qr_factor, map_reduce
from resample_cli.engine.numerics.linalg import accumulate_qr_factor

T = TypeVar("T")


class ColumnSet(NamedTuple):
    """The columns that a function of rows reads, by role. A backend finds each by its `Column.source`."""

    predictors: Sequence[Column] = ()
    y: Column | None = None
    weights: Array | None = None  # the table's weights
    keys: Column | None = None  # the values from which a row's fold or bucket follows

    @property
    def y_values(self) -> Array:
        """The response, for a function that requires one."""
        assert self.y
        return self.y.values

    @property
    def key_values(self) -> Array:
        """The keys, for a function that requires them."""
        assert self.keys
        return self.keys.values


# It reads values only from its `ColumnSet`, at its rows, and not from any column that it has captured.
RowFunction: TypeAlias = Callable[[ColumnSet, Rows], T]


class Backend(ABC):
    """A set of a table's rows, and the means to compute over them.

    This process may hold only a pilot sample of the rows, with every level and each numeric column's extremes. That is
    enough to choose centers and scales. Whatever must be exact comes from `map_reduce`.
    """

    row_count: int  # in the whole set
    rows: Rows  # the index of the rows that this process holds, into the columns that `read` returns

    @property
    def is_in_memory(self) -> bool:
        """Whether `rows` are the whole set, so that an algorithm may index any row or keep a value for each."""
        return count_rows(self.rows) == self.row_count

    @abstractmethod
    def map_reduce(self, function: RowFunction[T], data: ColumnSet, combine: Callable[[T, T], T] = operator.add) -> T:
        """Call `function` on each partition's columns and rows, and merge the results in a fixed order."""

    @abstractmethod
    def filter_rows(self, predicate: RowFunction[Array], data: ColumnSet) -> Backend:
        """Return the subset of the rows that `predicate` marks in a boolean array."""

    @abstractmethod
    def read(self, data: ColumnSet) -> ColumnSet:
        """Return the same columns, with the values that `rows` index."""

    @abstractmethod
    def count_levels(self, column: Column) -> Array:
        """Return the row count of each level of a categorical column."""

    @abstractmethod
    def locate_row(self, row: int) -> str:
        """Return the location of one of `rows`, for a message."""

    @abstractmethod
    def run_batched(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Return the results of independent jobs, whose passes over the rows may be merged."""

    def map_reduce_chunks(
        self, function: RowFunction[T], data: ColumnSet, width: int, combine: Callable[[T, T], T] = operator.add
    ) -> T:
        """Like `map_reduce`, on chunks that fit the cache if `function` takes `width` floats for each row."""
        return self.map_reduce(
            lambda data, rows: map_reduce(partial(function, data), rows, width, combine), data, combine
        )

    def compute_qr_factor(self, function: RowFunction[Array], data: ColumnSet, width: int) -> Array:
        """Return the triangular factor, on all rows, of the (width, rows) matrix that `function` builds."""
        return self.map_reduce(
            lambda data, rows: compute_qr_factor(partial(function, data), rows, width),
            data,
            lambda first, second: accumulate_qr_factor([first.T, second.T]),
        )


def format_row_number(row: int) -> str:
    """Describe the row at the 0-based index `row` for a message."""
    return f"row {row + 1}"


class MemoryBackend(Backend):
    """Rows of arrays in this process, which form a single partition."""

    def __init__(self, rows: Rows, locate: Callable[[int], str] = format_row_number) -> None:
        self.rows, self.row_count, self._locate = rows, count_rows(rows), locate

    def map_reduce(self, function: RowFunction[T], data: ColumnSet, combine: Callable[[T, T], T] = operator.add) -> T:
        return function(data, self.rows)

    def filter_rows(self, predicate: RowFunction[Array], data: ColumnSet) -> Backend:
        rows, is_kept = self.rows, predicate(data, self.rows)
        kept = np.flatnonzero(is_kept) + rows.start if isinstance(rows, slice) else rows[is_kept]
        return MemoryBackend(kept, self._locate)

    def read(self, data: ColumnSet) -> ColumnSet:
        return data

    def count_levels(self, column: Column) -> Array:
        return column.count_levels(self.rows)

    def locate_row(self, row: int) -> str:
        return self._locate(row)

    def run_batched(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return [job() for job in jobs]
