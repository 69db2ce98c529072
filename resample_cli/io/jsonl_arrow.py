"""The fast path for large JSON Lines files: Arrow parses each block that has the first rows' keys and types."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json

_READ_OPTIONS = json.ReadOptions(use_threads=False, block_size=1 << 30)
_MAX_EXACT_INTEGER = 2**53  # in a column of floats, a larger id would lose digits


def make_block_parser(sample: bytes, keys: list[str]) -> Callable[[bytes], Any] | None:
    """Return a function that parses the values of `keys` from a block with the schema of `sample`.

    Return None if a key has values of several types, or if one of `keys` is nested, since Arrow would fill in its
    absent fields.
    """
    try:
        fields = json.read_json(pa.BufferReader(sample), _READ_OPTIONS).schema
    except pa.ArrowException:
        return None
    if any(pa.types.is_nested(fields.field(key).type) for key in keys):
        return None
    schema = pa.schema(field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field for field in fields)
    return partial(_parse_block, json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"), keys)


def _parse_block(parse_options: Any, keys: list[str], block: bytes) -> tuple[int, dict[str, Any]] | None:
    """Return the row count and each key's values, or None if Python's `json` might parse the block differently."""
    block = block.replace(b"\r\n", b"\n") if b"\r" in block else block
    # Arrow ignores line breaks. One between } and { must separate two objects, since it has no comma.
    data = np.frombuffer(block, np.uint8)
    newlines = np.flatnonzero(data[:-1] == ord("\n"))
    has_one_object_per_line = (data[newlines - 1] == ord("}")).all() and (data[newlines + 1] == ord("{")).all()
    if not has_one_object_per_line or not block.startswith(b"{") or b"\r" in block:
        return None
    try:
        table = json.read_json(pa.BufferReader(block), _READ_OPTIONS, parse_options)
    except pa.ArrowException:
        return None
    columns = {key: table[key].combine_chunks() for key in keys}
    if len(table) != len(newlines) + 1 or not all(map(_is_exact, columns.values())):
        return None
    return len(table), {key: _extract_values(column) for key, column in columns.items()}


def _is_exact(column: Any) -> bool:
    if column.type != pa.float64():
        return True
    return bool(abs(np.frombuffer(column.buffers()[1], float, len(column))).max() < _MAX_EXACT_INTEGER)


def _extract_values(column: Any) -> Any:
    is_numeric = column.type in (pa.float64(), pa.int64()) and not column.null_count
    return np.from_dlpack(column) if is_numeric else column.to_pylist()
