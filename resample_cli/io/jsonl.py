"""Read JSON Lines, which has one object for each row.

There are two parsers. Arrow's (`jsonl_arrow.py`) halves the time of a whole run on a million rows. Python's `json`
reads small files, for which importing Arrow costs more than it saves, and every block that Arrow can't read exactly:
one with new keys, mixed types, empty lines or an invalid line, whose number only `json` can report.
"""

import io
import json
from collections.abc import Callable, Collection
from functools import cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import quote
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.paths import LineRangeError
from resample_cli.io.streams import CHUNK_BYTES, BinaryFile, iter_line_blocks, track_file_progress
from resample_cli.io.table import Cells, TextCells, convert_array, convert_objects
from resample_cli.parallel import parallel_map

_Values: TypeAlias = Array | list[Any]  # of one key in one block

MAX_PYTHON_PARSER_BYTES = 2 << 20  # a file this small is read in less time than Arrow takes to import
_SAMPLE_LINES = 200
_MAX_HEAD_BYTES = 1 << 20


class JsonLinesTable:
    """A `Table` of a JSON Lines file, with a column for each key that any object has."""

    decimal: str | None = "."

    def __init__(self, file: BinaryFile, name_keys: Collection[str]) -> None:
        """Scan the file for its keys, and keep the values of the normalized names `name_keys` to save a second pass."""
        self._file = file
        self._keys, self._values, self._line_numbers = _scan_file(
            file, cache(lambda key: normalize_name(key) in name_keys)
        )
        self.names = [key.strip() for key in self._keys]

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return the cells of `columns`, as `Table.read` does."""
        values, self._values = self._values, {}
        if absent := {self._keys[column] for column in columns} - values.keys():
            values |= _scan_file(self._file, absent.__contains__)[1]
        return {column: _convert_values(values.pop(self._keys[column]), column in as_text) for column in columns}

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the first rows, as `Table.read_head` does, from the file's first block."""
        assert lines is not None
        _, block = next(iter_line_blocks(self._file, size=_MAX_HEAD_BYTES))
        objects, _ = _parse_lines(block.splitlines()[: lines[-1]], 1)
        return {
            index: _convert_values([[row.get(self._keys[index]) for row in objects]], index in as_text)
            for index in columns
        }

    def get_line_numbers(self) -> Array:
        """Return each row's 1-based line number."""
        return self._line_numbers


def _convert_values(parts: list[_Values], as_text: bool) -> Cells:
    if all(isinstance(part, np.ndarray) for part in parts):
        return convert_array(np.concatenate(parts), as_text)
    value_lists = (part if isinstance(part, list) else part.tolist() for part in parts)
    cells = convert_objects(list(chain.from_iterable(value_lists)), as_text, "null")
    if isinstance(cells, TextCells):  # `json` has parsed the marker of an undecodable byte as a \u escape
        return cells.replace_strings(string.encode(errors="backslashreplace").decode() for string in cells.strings)
    return cells


def _scan_file(
    file: BinaryFile, is_requested: Callable[[str], bool]
) -> tuple[list[str], dict[str, list[_Values]], Array]:
    """Return all keys, the values of the requested keys in each block, and each row's line number."""
    keys, parse_with_arrow = _sample_keys(file, is_requested)
    values: dict[str, list[_Values]] = {}
    row_lines: list[Array] = []
    first_line = 1

    def try_arrow(offset_and_block: tuple[int, bytes]) -> tuple[bytes, Any]:
        return offset_and_block[1], parse_with_arrow(offset_and_block[1]) if parse_with_arrow else None

    for block, parsed in track_file_progress(
        parallel_map(try_arrow, iter_line_blocks(file, size=CHUNK_BYTES), threaded=bool(parse_with_arrow)), file
    ):
        if parsed:
            line_count, block_values = parsed
            line_numbers = np.arange(first_line, first_line + line_count)
        else:
            lines = block.splitlines()
            line_count, (objects, line_numbers) = len(lines), _parse_lines(lines, first_line)
            block_keys = _collect_keys(objects)
            keys |= block_keys
            block_values = {key: [row.get(key) for row in objects] for key in filter(is_requested, block_keys)}
        for key in block_values.keys() - values.keys():
            values[key] = [[None] * len(earlier) for earlier in row_lines]
        for key, parts in values.items():
            parts.append(block_values[key] if key in block_values else [None] * len(line_numbers))
        row_lines.append(line_numbers)
        first_line += line_count
    return list(keys), values, np.concatenate(row_lines)


def _sample_keys(
    file: BinaryFile, is_requested: Callable[[str], bool]
) -> tuple[dict[str, None], Callable[[bytes], Any] | None]:
    """Return the first rows' keys, and Arrow's block parser if the file is large and its rows share most keys."""
    lines = next(iter_line_blocks(file, size=CHUNK_BYTES))[1].splitlines()[:_SAMPLE_LINES]
    objects, _ = _parse_lines(lines, 1)
    keys = _collect_keys(objects)
    if file.seek(0, io.SEEK_END) <= MAX_PYTHON_PARSER_BYTES or len(keys) >= 2 * max(map(len, objects), default=0):
        return keys, None
    from resample_cli.io.jsonl_arrow import make_block_parser

    return keys, make_block_parser(b"\n".join(lines), list(filter(is_requested, keys)))


def _collect_keys(objects: list[dict[str, Any]]) -> dict[str, None]:
    """Return the keys of `objects` as an ordered set."""
    return dict.fromkeys(chain.from_iterable(objects))


def _parse_lines(lines: list[bytes], first_line: int) -> tuple[list[dict[str, Any]], Array]:
    """Return the objects of the non-empty `lines`, and their line numbers."""
    line_numbers = [number for number, line in enumerate(lines, first_line) if line.strip()]
    return _parse_objects(list(filter(bytes.strip, lines)), line_numbers), np.array(line_numbers, int)


def _parse_objects(lines: list[bytes], line_numbers: list[int]) -> list[dict[str, Any]]:
    """Parse `lines` as one JSON array, which is much faster than parsing each."""
    try:
        objects: list[dict[str, Any]] = json.loads(b"[" + b",".join(lines) + b"]")
    except (ValueError, RecursionError):
        objects = []
    if len(objects) == len(lines) and set(map(type, objects)) <= {dict}:
        return objects
    if len(lines) == 1:
        raise LineRangeError(
            f"Line {line_numbers[0]:,} isn't one JSON object: {quote(lines[0].decode())}.",
            "Write one object a line, as `jq -c` does, or, if the line is not a row, "
            f"give --skip-lines {line_numbers[0]}",
        )
    half = len(lines) // 2  # bisect to find the invalid line
    return _parse_objects(lines[:half], line_numbers[:half]) + _parse_objects(lines[half:], line_numbers[half:])
