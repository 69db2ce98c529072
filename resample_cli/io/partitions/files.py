"""Split a file into spans that can be read independently."""

import copy
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from resample_cli.errors import DataError
from resample_cli.io.csv.reader import CsvTable
from resample_cli.io.labelled import LabelledTable
from resample_cli.io.multi_file import FileCells, MultiFileReader
from resample_cli.io.parquet import ParquetTable
from resample_cli.io.paths import prefix_errors_with_file
from resample_cli.io.streams import open_source
from resample_cli.io.table import FileSpan
from resample_cli.locks import ForkSafeLock

MAX_SPAN_BYTES, MAX_SPAN_ROWS, MAX_SPAN_CELLS = 32 << 20, 1 << 20, 1 << 22
_MAX_SPANS_PER_ROW_GROUP = 2  # a Parquet file with a larger row group is regrouped
_WHOLE_FILE = FileSpan(0, -1, 1)
_copy_lock = ForkSafeLock()


def create_temporary_file(owner: object, directory: str) -> Path:
    """Create an empty file in `directory`, which is deleted when `owner` is garbage-collected."""
    descriptor, name = tempfile.mkstemp(dir=directory)
    os.close(descriptor)
    weakref.finalize(owner, Path(name).unlink, missing_ok=True)
    return Path(name)


class PartitionedFile:
    """A file and its `spans`. The content of a compressed or transcoded file is copied to `directory`, for seeking."""

    def __init__(
        self, reader: MultiFileReader, name: str, hive_keys: Mapping[str, str], column_count: int, directory: str
    ) -> None:
        """`hive_keys` come from the file's key=value directories. `column_count` columns will be read."""
        self.reader, self.name, self.hive_keys, self.column_count = reader, name, hive_keys, column_count
        self.warnings: list[str] = []
        self._copy_path: Path | None = None
        self._split(directory, self.warnings)

    def _split(self, directory: str, warnings: list[str]) -> None:
        self.spans, self.table, max_rows = [_WHOLE_FILE], None, min(MAX_SPAN_ROWS, MAX_SPAN_CELLS // self.column_count)
        with self.reader.open_file(self.name, warnings) as table:
            self.reader.check_format(table)
            if isinstance(table, CsvTable):
                self.spans = table.split_into_spans(MAX_SPAN_BYTES, max_rows)
                self.table = copy.copy(table)  # keeps the layout, so that no span detects it again
                del self.table.file
                if table.file.name != self.reader.resolve_path(self.name):
                    self._copy_path = create_temporary_file(self, directory)
                    with self._copy_path.open("wb") as target:
                        table.file.seek(0)
                        shutil.copyfileobj(table.file, target)
            elif isinstance(table, ParquetTable):
                self.spans = table.split_into_spans(max_rows)
                is_compressed = table.file.name != self.reader.resolve_path(self.name)
                if is_compressed or max(table.get_row_group_sizes(), default=0) > _MAX_SPANS_PER_ROW_GROUP * max_rows:
                    self._copy_path = create_temporary_file(self, directory)
                    table.write_regrouped_copy(self._copy_path, max_rows)
                    with self._copy_path.open("rb") as regrouped:
                        self.spans = ParquetTable(regrouped).split_into_spans(max_rows)
            elif isinstance(table, LabelledTable):
                raise DataError("--dask can't read a Stata, SPSS or SAS file. Leave it out, or convert to Parquet.")
            elif Path(self.reader.resolve_path(self.name)).stat().st_size > MAX_SPAN_BYTES:
                raise DataError("With --dask, a file this large must be CSV or Parquet. Convert it, or split it.")
        self._is_copied = self._copy_path is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy_path": None}  # another worker makes another copy

    def read_span(self, index: int, columns: Collection[int], as_text: Collection[int], directory: str) -> FileCells:
        """Read `columns` from span `index`. On a worker that lacks the file's copy, make one in `directory` first."""
        with _copy_lock.hold():
            if self._is_copied and not self._copy_path:
                self._split(directory, [])
        warnings: list[str] = []
        if (span := self.spans[index]) == _WHOLE_FILE and not self.table:
            return self.reader.read_file(self.name, self.hive_keys, columns, as_text)
        with prefix_errors_with_file(self.name, self.reader.is_single_file), ExitStack() as exit_stack:
            file = open_source(str(self._copy_path or self.reader.resolve_path(self.name)), exit_stack)
            table = self.table.restrict_to_span(span, file, warnings) if self.table else ParquetTable(file, span)
            return self.reader.read_table(table, self.hive_keys, columns, as_text, warnings)
