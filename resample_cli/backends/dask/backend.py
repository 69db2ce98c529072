"""`Backend` on a Dask cluster.

The client holds a pilot sample of the rows. For a map-reduce it sends the function and the names of its columns to
every partition, which reads its own values of those columns. So a worker runs the same function that runs in memory.
"""

from __future__ import annotations

import io
import operator
import pickle
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from resample_cli.backends.dask import batching
from resample_cli.backends.dask.pilot_sampling import PilotSample, PilotSampler
from resample_cli.backends.dask.table import ConvertedPartition, DistributedTable
from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import Backend, ColumnSet, MemoryBackend, RowFunction
from resample_cli.io.dataset import Dataset
from resample_cli.io.partitions.conversion import PartitionData

T = TypeVar("T")


class _ColumnReader:
    """The columns of one partition or pilot sample, by `Column.source`. Each is computed or recoded at most once."""

    def __init__(self, partition: PartitionData, sampler: PilotSampler) -> None:
        self.partition, self.sampler = partition, sampler
        self._columns = {column.source: column for column in [*partition.x, *partition.named.values()]}
        self._recoded: dict[tuple[Hashable, tuple[str, ...]], Array] = {}

    def read(self, data: ColumnSet) -> ColumnSet:
        """Return `data` with the values of this partition."""
        return ColumnSet(
            list(map(self.read_column, data.predictors)),
            data.y and self.read_column(data.y),
            None if data.weights is None else self.partition.named["weights"].values,
            data.keys and self.read_column(data.keys),
        )

    def read_column(self, column: Column) -> Column:
        """Return `column` with the values of this partition, coded by the levels of `column`."""
        if (key := (column.source, column.levels)) not in self._recoded:
            self._recoded[key] = self.get_stored_column(column.source).recode_levels(column.levels).values
        return column._replace(values=self._recoded[key])

    def get_stored_column(self, source: Hashable) -> Column:
        """Return a column as it was read, or as the model's formula computes it."""
        if source not in self._columns:
            self._add_model_columns()
        return self._columns[source]

    def list_categorical_columns(self) -> list[Column]:
        self._add_model_columns()
        return [column for column in self._columns.values() if column.levels]

    def _add_model_columns(self) -> None:
        self._columns = {column.source: column for column in self.sampler.get_columns(self.partition)} | self._columns


class _Filter(NamedTuple):
    predicate: RowFunction[Array]
    data: ColumnSet


class _Request(NamedTuple):
    """One map-reduce over the rows that pass each of `filters` in turn."""

    filters: Sequence[_Filter]
    function: Callable[[_ColumnReader, Rows], Any]
    combine: Callable[[Any, Any], Any]


class _OmittedValues:
    """The values of a column that a function has captured. They are the pilot sample's, so no worker may use them."""

    def __getitem__(self, rows: Rows) -> Array:
        raise TypeError("A function given to Backend.map_reduce must read columns from its ColumnSet argument.")


class _RequestPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It sends a column's name, source and levels, and not its values."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, Column):
            return Column, (obj.name, _OmittedValues(), obj.levels, obj.source)
        return super().reducer_override(obj)


def _map_partition(
    sampler: PilotSampler,
    payload: bytes,
    load: Callable[[ConvertedPartition], PartitionData],
    converted: ConvertedPartition,
) -> list[Any]:
    """Return a partition's result for each request; None where no row passes the filters."""
    reader, results = _ColumnReader(load(converted), sampler), []
    for filters, function in pickle.loads(payload):
        subset: Backend = MemoryBackend(slice(0, reader.partition.row_count))
        for predicate, data in filters:
            if subset.row_count:
                subset = subset.filter_rows(predicate, reader.read(data))
        results.append(function(reader, subset.rows) if subset.row_count else None)
    return results


def _merge_results(combiners: Sequence[Callable[[Any, Any], Any]], earlier: list[Any], later: list[Any]) -> list[Any]:
    return [
        second if first is None else first if second is None else combine(first, second)
        for combine, first, second in zip(combiners, earlier, later, strict=True)
    ]


class DaskBackend(Backend):
    """The rows of a distributed table that pass `filters`. Construction takes one pass, for their pilot sample."""

    def __init__(self, table: DistributedTable, sampler: PilotSampler, filters: Sequence[_Filter] = ()) -> None:
        self._table, self._sampler, self._filters = table, sampler, filters
        self._level_counts: dict[Hashable, dict[str, int]] = {}  # by `Column.source`
        pilot: PilotSample | None = self._submit(
            lambda reader, rows: reader.sampler.sample_partition(reader.partition, rows), sampler.merge_samples
        )
        self.row_count = pilot.represented_row_count if pilot else 0
        self.rows = slice(0, pilot.data.row_count if pilot else 0)
        if pilot:
            self.pilot, self._reader = pilot.data, _ColumnReader(pilot.data, sampler)

    def __getstate__(self) -> dict[str, Any]:
        """A function may capture a backend, but a worker can't start a pass."""
        return {"row_count": self.row_count}

    def map_reduce(self, function: RowFunction[T], data: ColumnSet, combine: Callable[[T, T], T] = operator.add) -> T:
        result: T = self._submit(lambda reader, rows: function(reader.read(data), rows), combine)
        return result

    def filter_rows(self, predicate: RowFunction[Array], data: ColumnSet) -> Backend:
        return DaskBackend(self._table, self._sampler, [*self._filters, _Filter(predicate, data)])

    def read(self, data: ColumnSet) -> ColumnSet:
        return self._reader.read(data)

    def count_levels(self, column: Column) -> Array:
        """The first call counts the levels of every categorical column, in one pass."""
        if column.source not in self._level_counts:
            columns = {stored.source: stored for stored in self._reader.list_categorical_columns()}
            columns[column.source] = self._reader.get_stored_column(column.source).to_categorical()
            all_counts = self.map_reduce(_count_all_levels, ColumnSet(list(columns.values())), _add_elementwise)
            for stored, counts in zip(columns.values(), all_counts, strict=True):
                self._level_counts[stored.source] = dict(zip(stored.levels, counts.tolist(), strict=True))
        return np.array([self._level_counts[column.source].get(level, 0) for level in column.levels])

    def locate_row(self, row: int) -> str:
        return self.pilot.locate(row)

    def run_batched(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return batching.run_batched(jobs, self._run_pass)

    def _submit(self, function: Callable[[_ColumnReader, Rows], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return batching.submit_requests([_Request(self._filters, function, combine)], self._run_pass)[0]

    def _run_pass(self, requests: list[_Request]) -> list[Any]:
        """Return the result of each request, from one task for each partition."""
        _RequestPickler(payload := io.BytesIO()).dump([(request.filters, request.function) for request in requests])
        task_runner, partitions = self._table.task_runner, self._table.partitions
        task = partial(_map_partition, self._sampler, payload.getvalue())
        futures = task_runner.submit_tasks(
            [partial(task, load) for _, load in partitions], [future for future, _ in partitions]
        )
        return task_runner.tree_reduce(futures, partial(_merge_results, [request.combine for request in requests]))


def _count_all_levels(data: ColumnSet, rows: Rows) -> list[Array]:
    # A missing value has the code -1.
    return [np.bincount(column.values[rows] + 1, minlength=len(column.levels) + 1)[1:] for column in data.predictors]


def _add_elementwise(first: list[Array], second: list[Array]) -> list[Array]:
    return list(map(np.add, first, second))


class _PilotDataset(Dataset):
    """A dataset whose columns hold a pilot sample. Instead of an index, `kept_rows` is the backend of its rows."""

    @property
    def backend(self) -> Backend:
        assert isinstance(self.kept_rows, Backend)
        return self.kept_rows

    @property
    def used_row_count(self) -> int:
        return self.backend.row_count

    @property
    def locate_row(self) -> Callable[[int], str]:
        return self.backend.locate_row


def load_first_row(table: DistributedTable) -> Dataset:
    """Return a dataset of one row, which is enough to determine which columns are categorical."""
    [(future, load), *_], task_runner = table.partitions, table.task_runner
    [first] = task_runner.submit_tasks([lambda converted: load(converted).take(np.zeros(1, int))], [future])
    pilot = task_runner.get_result(first)
    return _build_dataset(table, pilot, MemoryBackend(slice(0, 1), pilot.locate))


def load_pilot(table: DistributedTable, sampler: PilotSampler) -> Dataset:
    """Return the dataset that represents all rows. If its pilot sample has them all, it is an ordinary one."""
    backend = DaskBackend(table, sampler)
    pilot = backend.pilot
    return _build_dataset(table, pilot, MemoryBackend(backend.rows, pilot.locate) if backend.is_in_memory else backend)


def _build_dataset(table: DistributedTable, pilot: PartitionData, backend: Backend) -> Dataset:
    leaks = table.head.leak_names if table.head else ()
    dataset = _PilotDataset(pilot.x, pilot.named, [], table.row_count, backend, table, table.warnings, str)  # type: ignore[arg-type]
    return dataset._replace(leak_names=leaks, incomplete_count=table.incomplete_count)
