"""Read Parquet files with pyarrow."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet, types

from resample_cli.columns import Array
from resample_cli.errors import DataError
from resample_cli.io.arrow import convert_arrow_column
from resample_cli.io.streams import BinaryFile
from resample_cli.io.table import Cells, FileSpan


class ParquetTable:
    """A `Table` of a Parquet file, or of the row groups in `span`."""

    decimal: str | None = "."

    def __init__(self, file: BinaryFile, span: FileSpan | None = None) -> None:
        with _translate_arrow_errors():
            self.file, self._file = file, parquet.ParquetFile(file)
        self._row_groups = range(span.start, span.stop) if span else range(self._file.num_row_groups)
        self._stored_names = self._file.schema_arrow.names
        # Parquet restores only categories of text. pandas records which other columns were categorical.
        pandas_columns = (self._file.schema_arrow.pandas_metadata or {}).get("columns", [])
        self._categorical_names = {entry["name"] for entry in pandas_columns if entry["pandas_type"] == "categorical"}
        # pandas stores an unnamed index under a name of its own.
        self.names = ["" if name.startswith("__index_level_") else name.strip() for name in self._stored_names]

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns`, as `Table.read` does."""
        with _translate_arrow_errors():
            table = self._file.read_row_groups(self._row_groups, self._get_stored_names(columns))
        return self._convert_columns(table, columns, as_text)

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the first rows, as `Table.read_head` does, without nested columns."""
        schema = self._file.schema_arrow
        flat = [index for index in columns if not types.is_nested(schema.field(index).type)]
        if not flat:
            return {}
        with _translate_arrow_errors():
            source = parquet.ParquetFile(self.file, metadata=self._file.metadata, buffer_size=1 << 16, pre_buffer=False)
            batch = next(source.iter_batches(row_count, columns=self._get_stored_names(flat), use_threads=False))
        return self._convert_columns(pa.Table.from_batches([batch]), flat, as_text)

    def _get_stored_names(self, columns: Collection[int]) -> list[str]:
        return list(dict.fromkeys(self._stored_names[index] for index in columns))

    def _convert_columns(self, table: Any, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns` from an Arrow table that has every column with one of their names."""
        cells = {}
        for index in columns:
            name = self._stored_names[index]
            position = table.schema.get_all_field_indices(name)[self._stored_names[:index].count(name)]
            column = table.column(position)
            if name in self._categorical_names and types.is_primitive(column.type):
                column = _encode_sorted(column)
            cells[index] = convert_arrow_column(column, index in as_text)
        return cells

    def get_line_numbers(self) -> None:
        """Return None, since Parquet has no lines."""

    def get_row_group_sizes(self) -> list[int]:
        """Return the row count of each row group."""
        return [self._file.metadata.row_group(group).num_rows for group in self._row_groups]

    def split_into_spans(self, max_rows: int) -> list[FileSpan]:
        """Return spans of consecutive row groups with at most `max_rows` rows, unless one group is larger."""
        spans, start, first_row, row_count = [], 0, 1, 0
        for group, size in enumerate(self.get_row_group_sizes()):
            if row_count and row_count + size > max_rows:
                spans.append(FileSpan(start, group, first_row))
                start, first_row, row_count = group, first_row + row_count, 0
            row_count += size
        return [*spans, FileSpan(start, self._row_groups.stop, first_row)]

    def write_regrouped_copy(self, path: Path, max_rows: int) -> None:
        """Copy the file to `path`, with row groups of at most `max_rows` rows."""
        with _translate_arrow_errors(), parquet.ParquetWriter(path, self._file.schema_arrow) as writer:
            source = parquet.ParquetFile(self.file, buffer_size=1 << 20, pre_buffer=False)
            for batch in source.iter_batches(max_rows):
                writer.write_batch(batch)


def _encode_sorted(column: Any) -> Any:
    """Dictionary-encode an Arrow column, with its distinct values in sorted order."""
    from pyarrow import compute

    categories = column.unique().drop_null().sort()
    indices = compute.index_in(column, categories).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, categories)])


@contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise DataError(f"This pyarrow can't read the Parquet file ({error}). Upgrade it, or save CSV.") from None
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The Parquet file is truncated or damaged ({error}). Get a whole copy.") from None
