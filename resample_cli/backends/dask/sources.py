"""Read the partitions of files, or of a Dask DataFrame, on the workers. The two sources have the same methods."""

import operator
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any

import dask

from resample_cli.backends.dask.tasks import DiskBackedResult, TaskRunner, get_worker_directory, run_task
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataframe import DataFrameTable
from resample_cli.io.multi_file import FileCells, MultiFileReader, group_warnings_by_file
from resample_cli.io.partitions.column_types import PartitionProfile
from resample_cli.io.partitions.conversion import PartitionOrigin
from resample_cli.io.partitions.files import PartitionedFile
from resample_cli.io.paths import discover_table_files
from resample_cli.io.read_options import ReadOptions
from resample_cli.version import __version__


def _split_file(reader: MultiFileReader, name: str, hive_keys: dict[str, str], column_count: int) -> PartitionedFile:
    return PartitionedFile(reader, name, hive_keys, column_count, get_worker_directory())


def _read_span(
    index: int, columns: Collection[int], as_text: Collection[int], file: PartitionedFile
) -> DiskBackedResult[FileCells]:
    return DiskBackedResult(file.read_span(index, columns, as_text, get_worker_directory()))


class FileSource:
    """The partitions of one or more files. The first read splits each file into spans."""

    has_literal_levels = False

    def __init__(
        self,
        task_runner: TaskRunner,
        paths: Sequence[str],
        read_options: ReadOptions,
        request: ColumnRequest,
        warnings: list[str],
    ) -> None:
        self._task_runner, self._hive_keys_by_file = task_runner, discover_table_files(paths, warnings)
        self._reader = MultiFileReader(self._hive_keys_by_file, read_options, request)
        self.names, self.display_name = self._reader.names, self._reader.first_file
        self._partitioned_files: list[PartitionedFile] = []

    def read_partitions(
        self, columns: Collection[int], as_text: Collection[int], partition_count: int | None = None
    ) -> list[Any]:
        """Return a future of each partition's `FileCells`, or of the first `partition_count` partitions."""
        if not self._partitioned_files:
            self._file_futures = self._task_runner.submit_tasks(
                [partial(_split_file, self._reader, *item, len(columns)) for item in self._hive_keys_by_file.items()]
            )
            singletons = self._task_runner.submit_tasks(
                [lambda file: [file]] * len(self._file_futures), self._file_futures
            )
            self._partitioned_files = self._task_runner.tree_reduce(singletons, operator.add)
        spans = [
            (index, future)
            for file, future in zip(self._partitioned_files, self._file_futures, strict=True)
            for index in range(len(file.spans))
        ][:partition_count]
        functions = [partial(_read_span, index, columns, as_text) for index, _ in spans]
        return self._task_runner.submit_tasks(functions, [future for _, future in spans])

    def release_temporary_files(self) -> None:
        """Let the workers delete their copies of compressed or transcoded files."""
        self._file_futures = []

    def compute_origins(self, row_counts: Sequence[int]) -> list[PartitionOrigin]:
        """Return each partition's position, given each partition's row count."""
        starts = list(accumulate(row_counts, initial=0))
        return [
            PartitionOrigin(file.name, start - starts[partitions.start], start)
            for file, partitions in self._list_file_partitions()
            for start in starts[partitions]
        ]

    def collect_warnings(self, profile: PartitionProfile) -> list[str]:
        """Return the distinct warnings of the files and their partitions, with the file names if there are several."""
        warnings_by_file = {}
        for file, partitions in self._list_file_partitions():
            warnings_by_file[file.name] = list(dict.fromkeys(chain(file.warnings, *profile.warnings[partitions])))
        return (
            group_warnings_by_file(warnings_by_file)
            if len(warnings_by_file) > 1
            else next(iter(warnings_by_file.values()))
        )

    def _list_file_partitions(self) -> list[tuple[PartitionedFile, slice]]:
        bounds = accumulate((len(file.spans) for file in self._partitioned_files), initial=0)
        return [(file, slice(*ends)) for file, ends in zip(self._partitioned_files, pairwise(bounds), strict=True)]

    def get_categories(self, column: int) -> Sequence[str] | None:
        """Return None, since the categories of a file are in its column's sketch."""
        return None


def _read_frame(columns: Sequence[int], as_text: Collection[int], frame: Any) -> DiskBackedResult[FileCells]:
    cells = DataFrameTable(frame).read(range(len(columns)), [columns.index(column) for column in as_text])
    return DiskBackedResult(FileCells(dict(zip(columns, cells.values(), strict=True)), len(frame), None, ".", []))


class DataFrameSource:
    """The partitions of a Dask DataFrame."""

    has_literal_levels, display_name = True, "The data"

    def __init__(self, task_runner: TaskRunner, frame: Any, read_options: ReadOptions) -> None:
        read_options.check_applicable("a DataFrame", "decimal")
        self._task_runner, self._frame = task_runner, frame
        self.names = [str(name).strip() for name in frame.columns]

    def read_partitions(
        self, columns: Collection[int], as_text: Collection[int], partition_count: int | None = None
    ) -> list[Any]:
        """Return a future of each partition's `FileCells`, or of the first `partition_count` partitions."""
        function = partial(_read_frame, list(columns), as_text)
        partitions = self._frame[[self._frame.columns[column] for column in columns]].to_delayed()[:partition_count]
        return list(
            self._task_runner.client.compute(
                [dask.delayed(run_task)(__version__, function, partition) for partition in partitions]
            )
        )

    def release_temporary_files(self) -> None:
        """Do nothing, since a DataFrame has no temporary copy."""

    def compute_origins(self, row_counts: Sequence[int]) -> list[PartitionOrigin]:
        """Return each partition's position, given each partition's row count."""
        return [PartitionOrigin(None, start, start) for start in accumulate(row_counts[:-1], initial=0)]

    def collect_warnings(self, profile: PartitionProfile) -> list[str]:
        """Return no warnings, since a DataFrame has no lines to skip."""
        return []

    def get_categories(self, column: int) -> Sequence[str] | None:
        """Return the categories of `column` in their declared order, or None if it is not categorical."""
        series = self._frame[self._frame.columns[column]]
        if series.dtype != "category":
            return None
        with dask.config.set(scheduler=self._task_runner.client):
            return list(map(str, series.cat.as_known().cat.categories))
