"""Long tables, such as held-out predictions and replicates, which are generated and written in chunks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from resample_cli.columns import Array
from resample_cli.reporting.formatting import escape_csv_cell

if TYPE_CHECKING:
    import pandas as pd

_MIN_ARROW_VALUES = 10_000  # fewer are formatted in less time than importing pyarrow takes


class ChunkColumn(NamedTuple):
    """One column of a chunk: `values`, or `values[index]`, in which case a repeated value is formatted only once."""

    values: Array
    index: Array | None = None  # type: ignore[assignment]

    @staticmethod
    def from_objects(values: Sequence[Any], index: Array) -> ChunkColumn:
        """Return the column `values[index]` for a sequence of Python objects."""
        return ChunkColumn(np.array(values, object), index)

    def take(self, rows: Array) -> ChunkColumn:
        """Return the cells at the positions `rows`, without copying the values."""
        return ChunkColumn(self.values, rows if self.index is None else self.index[rows])

    def format_cells(self) -> list[str]:
        """Return the CSV text of each cell. None is empty, and NaN is 'NA'."""
        if self.values.dtype == object:
            texts = ["" if value is None else escape_csv_cell(str(value)) for value in self.values]
        else:
            texts = format_floats(self.values, "NA")
        return texts if self.index is None else list(np.array(texts, object)[self.index])


TableChunk: TypeAlias = list[tuple[str, ChunkColumn]]  # the name and cells of each column
LongTable: TypeAlias = Callable[[], Iterator[TableChunk]]  # each call iterates from the first row


def generate_csv_chunks(table: LongTable) -> Iterator[bytes]:
    """Yield the header line, and then the lines of each chunk, in UTF-8."""
    for index, chunk in enumerate(table()):
        if index == 0:
            yield (",".join(escape_csv_cell(name) for name, _ in chunk) + "\n").encode()
        rows = zip(*(column.format_cells() for _, column in chunk), strict=True)
        yield ("\n".join(map(",".join, rows)) + "\n").encode()


def build_dataframe(table: LongTable) -> pd.DataFrame:
    """Return the whole table as a DataFrame."""
    import pandas as pd

    def convert_chunk(chunk: TableChunk) -> pd.DataFrame:
        columns = [pd.Series(values if index is None else values[index], name=name) for name, (values, index) in chunk]
        return pd.concat(columns, axis=1)

    return pd.concat(map(convert_chunk, table()), ignore_index=True).infer_objects()


def format_floats(values: Array, missing: str) -> list[str]:
    """Return the `repr` of each value, and `missing` for NaN. This takes most of the time of writing a long CSV."""
    if len(values) < _MIN_ARROW_VALUES or values.dtype != float:
        texts = list(map(repr, values.tolist()))
    else:
        texts = _format_with_arrow(values)
    for index in np.flatnonzero(np.isnan(values)).tolist():
        texts[index] = missing
    return texts


def _format_with_arrow(values: Array) -> list[str]:
    import pyarrow as pa

    # `pa.array` would import pandas.
    column = pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])
    texts: list[str] = column.cast(pa.string()).to_pylist()
    # Arrow gives the same digits as `repr`, but omits '.0' and switches to an exponent at other magnitudes.
    differing = np.flatnonzero((abs(values) < 1e-4) | (abs(values) >= 1e10) | (values == np.trunc(values)))
    for index, value in zip(differing.tolist(), values[differing].tolist(), strict=True):
        texts[index] = repr(value)
    return texts
