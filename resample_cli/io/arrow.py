"""Convert Arrow columns to cells. It avoids `to_numpy`, whose import of pandas costs more than a million rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from resample_cli.columns import Array
from resample_cli.io.table import BinaryCells, Cells, TextCells, convert_array, convert_objects_to_text


def convert_arrow_column(column: Any, as_text: bool) -> Cells:
    """Return the cells of a `ChunkedArray`. A dictionary column is categorical, in the order of its dictionary."""
    data_type = column.type
    if types.is_dictionary(data_type):
        return _convert_dictionary(column.combine_chunks())
    if types.is_duration(data_type) or types.is_timestamp(data_type):
        ticks = _to_numpy(column.cast(pa.int64()).combine_chunks(), np.iinfo(np.int64).min)  # which is NaT
        kind = "timedelta64" if types.is_duration(data_type) else "datetime64"
        return convert_array(ticks.view(f"{kind}[{data_type.unit}]"), as_text)
    if not as_text and (types.is_floating(data_type) or types.is_integer(data_type)):
        return convert_array(_to_numpy(column.combine_chunks(), np.nan), as_text, "null")
    try:
        encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode(null_encoding="encode")
    except pa.ArrowInvalid:
        return BinaryCells(range(len(column)))
    except pa.ArrowNotImplementedError:  # lists, structs and the like
        return convert_objects_to_text(column.to_pylist())
    text = TextCells(np.from_dlpack(encoded.indices), encoded.dictionary.to_pylist())
    return text.replace_strings(string or "" for string in text.strings) if column.null_count else text


def _convert_dictionary(array: Any) -> Cells:
    if types.is_binary(array.type.value_type):
        return convert_arrow_column(pa.chunked_array([array.dictionary_decode()]), as_text=True)
    categories = convert_objects_to_text([*array.dictionary.to_pylist(), None])  # a null has the code -1
    return categories._replace(codes=categories.codes[_to_numpy(array.indices, -1)], is_categorical=True)


def _to_numpy(array: Any, null_value: float) -> Array:
    """Return a primitive Arrow array as a numpy array, with `null_value` for each null."""
    if not array.null_count:
        return np.from_dlpack(array)
    values = np.full(len(array), null_value)
    values[np.from_dlpack(array.is_valid().cast(pa.uint8())) == 1] = np.from_dlpack(array.drop_null())
    return values
