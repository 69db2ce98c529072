"""Read data in memory: a pandas or Polars DataFrame, an Arrow table, a 2-D array, or a mapping of columns."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import DataError, UsageError, format_count, format_list, quote
from resample_cli.io.table import Cells, convert_array, convert_objects, convert_objects_to_text


class DataFrameTable:
    """A `Table` of a DataFrame or a mapping, which it never modifies."""

    decimal: str | None = "."

    def __init__(self, data: Any, requested: Collection[str] = ()) -> None:
        """A level of a DataFrame's index is a column only if it is among the `requested` names."""
        pandas = sys.modules.get("pandas")  # `data` can't be a DataFrame unless pandas is imported
        if not (pandas and isinstance(data, pandas.DataFrame)):
            data = convert_to_columns(data)
        if pandas and isinstance(data, Mapping):
            data = _align_series(data, pandas)
        levels = {} if isinstance(data, Mapping) else _get_index_levels(data, pandas)
        # The other levels, which may hold dates or ids, are for the diagnostics.
        self.index_levels = {name: values for name, values in levels.items() if name not in requested}
        items = [*data.items(), *((name, values) for name, values in levels.items() if name in requested)]
        self._labels = [name for name, _ in items]
        self.names = [str(name).strip() for name, _ in items]
        self._columns = [_check_one_dimensional(str(name), values) for name, values in items]
        if not self.names:
            raise DataError("It has no columns.")
        for name, values in zip(self.names, self._columns, strict=True):
            if len(values) != len(self._columns[0]):
                raise DataError(
                    f"{quote(name)} has {format_count(len(values), 'value')} and {quote(self.names[0])} has "
                    f"{len(self._columns[0]):,}. Give columns of one length."
                )

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns`, as `Table.read` does."""
        return {column: _convert_column(self._columns[column], column in as_text) for column in columns}

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the cells of the first `row_count` rows, as `Table.read_head` does."""
        heads = {index: getattr(self._columns[index], "iloc", self._columns[index])[:row_count] for index in columns}
        return {index: _convert_column(values, index in as_text) for index, values in heads.items()}

    def get_line_numbers(self) -> None:
        """Return None, since data in memory has no lines."""

    def get_series(self, index: int) -> Any:
        """Return the column at `index` as a pandas Series, with the source's label and dtype."""
        import pandas as pd

        values = self._columns[index]
        series = values.to_pandas() if hasattr(values, "to_pandas") else pd.Series(values)
        return (series if isinstance(values, pd.Series) else series.infer_objects()).rename(self._labels[index])


def convert_to_columns(data: Any) -> Mapping[Any, Any]:
    """Return a table that is not from pandas as a mapping of columns. Those of a 2-D array are named x0, x1, ..."""
    if isinstance(data, Mapping):
        return data
    if hasattr(data, "get_columns"):  # Polars
        return {column.name: column for column in data.get_columns()}
    if hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__"):
        if len(set(data.column_names)) < len(data.column_names):
            raise DataError("Two columns have the same name. Rename one of them.")
        return dict(zip(data.column_names, data.columns, strict=True))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return {f"x{index}": column for index, column in enumerate(data.T)}
    raise UsageError(
        f"The data can't be of type {type(data).__name__}. Give a path, a list of paths, a pandas DataFrame, "
        "a Polars DataFrame, an Arrow table, a 2-D array, or a mapping of names to columns."
    )


def _get_index_levels(frame: Any, pandas: Any) -> dict[str, Any]:
    """Return the index's named levels as Series, by name. An unnamed DatetimeIndex is called `index`."""
    names = (
        ["index"] if isinstance(frame.index, pandas.DatetimeIndex) and frame.index.name is None else frame.index.names
    )
    return {
        str(name): pandas.Series(frame.index.get_level_values(position))
        for position, name in enumerate(names)
        if name is not None and name not in frame.columns
    }


def _align_series(data: Mapping[Any, Any], pandas: Any) -> Mapping[Any, Any]:
    """Match the Series by index label, as a DataFrame would, in the order of the first."""
    series = {name: values for name, values in data.items() if isinstance(values, pandas.Series)}
    first, *others = [values.index for values in series.values()] or [None]
    if all(index.equals(first) for index in others):
        return data
    if len(series) < len(data) or not all(index.is_unique for index in [first, *others]):
        reason = "other columns have no index" if len(series) < len(data) else "an index has duplicate labels"
        raise DataError(
            f"The Series {format_list(quote(str(name)) for name in series)} have different indexes, and {reason}, so "
            "their rows can't be matched. Give one DataFrame or, if they match by position, arrays from to_numpy()."
        )
    union = first.append(others).unique()
    # A missing value would turn integer ids into floats.
    return {
        name: (values.convert_dtypes() if values.dtype.kind in "iu" else values).reindex(union)
        for name, values in series.items()
    }


def _is_arrow_backed(values: Any) -> bool:
    """Return whether a column is from pyarrow or Polars, or has a `pandas.ArrowDtype`."""
    if (pandas := sys.modules.get("pandas")) and isinstance(values, pandas.Series):
        return isinstance(values.dtype, pandas.ArrowDtype)
    return hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")


def _check_one_dimensional(name: str, values: Any) -> Any:
    """Return `values`, as an object array if it is a list, or raise a `DataError` unless it has one dimension."""
    if _is_arrow_backed(values) and not hasattr(values, "shape"):
        return values
    if not hasattr(values, "shape"):
        values = np.array(values, dtype=object)  # any other type would turn [1, "a"] into text
    if len(values.shape) != 1:
        description = f"has the shape {values.shape}" if values.shape else "isn't a list or an array"
        raise DataError(f"{quote(name)} {description}. Give each column as one value a row, under a name of its own.")
    return values


def _convert_column(values: Any, as_text: bool) -> Cells:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        values = pandas.Series(values)
    if _is_arrow_backed(values):
        import pyarrow as pa

        from resample_cli.io.arrow import convert_arrow_column

        return convert_arrow_column(
            pa.chunked_array(values if hasattr(values, "__arrow_c_stream__") else [values]), as_text
        )
    if pandas and isinstance(values, pandas.Series):
        return _convert_series(values, as_text)
    if hasattr(values, "mask"):  # numpy's masked arrays, whose tolist() has None for masked values
        return convert_objects(values.tolist(), as_text)
    return convert_array(np.asarray(values), as_text)


def _convert_series(series: Any, as_text: bool) -> Cells:
    kind = series.dtype.kind
    if kind == "M":
        return convert_array(series.to_numpy("datetime64[us]"), as_text)  # in UTC
    if kind in "iuf" and not as_text:
        return convert_array(series.to_numpy(float, na_value=np.nan), as_text)
    if kind == "m":
        return convert_array(series.to_numpy("timedelta64[us]"), as_text)
    if series.dtype == object:
        return convert_objects(series.to_numpy(na_value=None).tolist(), as_text)
    is_categorical = series.dtype == "category"
    codes, distinct = series.factorize(sort=is_categorical)  # into the order of its categories
    text = convert_objects_to_text([*distinct.tolist(), None])  # a missing value has the code -1
    return text._replace(codes=text.codes[codes], is_categorical=is_categorical)
