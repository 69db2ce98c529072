"""Sample the columns that a request does not use, for the diagnostics. Their content causes no error or warning."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.errors import DataError
from resample_cli.io.cells.missing_tokens import collect_missing_tokens
from resample_cli.io.cells.numbers import is_amount
from resample_cli.io.table import BinaryCells, Cells, NumericCells, Table, convert_to_text, count_cells
from resample_cli.io.type_inference import ColumnConverter, RowError

MAX_SAMPLE_ROWS = 20_000
_MAX_CELLS = 200_000
_MAX_COLUMNS = 100
_PREVIEW_ROWS = 20
_MAX_EXACT_INTEGER = 2**53


def sample_unused_columns(
    table: Table, unused: Sequence[int], kept_rows: Array | None, row_count: int, converter: ColumnConverter
) -> list[Column]:
    """Return the first kept rows of the columns at the indices `unused`, in table order and of equal length.

    `kept_rows` holds the table's row index of each kept row, or is None if all `row_count` rows are kept. A missing
    value is NaN or the code -1. Levels are not sorted. Binary and empty columns are omitted.
    """
    rows = np.arange(min(row_count, MAX_SAMPLE_ROWS)) if kept_rows is None else kept_rows[kept_rows < MAX_SAMPLE_ROWS]
    if not len(rows):
        return []
    head_row_count = int(rows[-1]) + 1
    try:
        indices = _select_columns(
            table, unused, _MAX_CELLS // head_row_count, min(head_row_count, _PREVIEW_ROWS), converter
        )
        columns = _read_columns(table, indices, head_row_count, converter)
    except DataError:  # such as a Parquet column with an unsupported codec
        return []
    return [column.take(rows[rows < len(column.values)]) for column in columns.values()]


def _select_columns(
    table: Table, unused: Sequence[int], max_count: int, preview_row_count: int, converter: ColumnConverter
) -> list[int]:
    """Return at most `max_count` indices. Columns of fractional numbers come last, as they identify no unit."""
    # Ids and dates are at either end of a wide table.
    candidates = sorted({*unused[: _MAX_COLUMNS // 2], *unused[-_MAX_COLUMNS // 2 :]})
    if len(candidates) <= max_count:
        return candidates
    preview = _read_columns(table, candidates, preview_row_count, converter)
    fractional = {index for index, column in preview.items() if (column.values % 1 > 0).any()}
    return sorted(sorted(candidates, key=fractional.__contains__)[:max_count])


def _read_columns(
    table: Table, indices: Sequence[int], row_count: int, converter: ColumnConverter
) -> dict[int, Column]:
    """Return the converted columns by index, with at most `row_count` rows."""
    lines = table.get_line_numbers()
    lines = None if lines is None else lines[:row_count]
    columns = {}
    for index, cells in table.read_head(indices, (), row_count, lines).items():
        if isinstance(cells, BinaryCells) or not count_cells(cells):
            continue
        name = table.names[index]
        column = _convert_numeric(name, cells, converter) or _convert_categorical(name, cells, converter)
        if (abs(column.values) >= _MAX_EXACT_INTEGER).any():  # distinct ids would be rounded to one float
            column = _convert_categorical(name, table.read_head([index], [index], row_count, lines)[index], converter)
        if column.levels or not np.isnan(column.values).all():
            columns[index] = column
    return columns


def _convert_numeric(name: str, cells: Cells, converter: ColumnConverter) -> Column | None:
    """Return None if the cells are not all numbers or missing values."""
    if isinstance(cells, NumericCells) or any(map(is_amount, getattr(cells, "strings", ())[:_PREVIEW_ROWS])):
        assert not isinstance(cells, BinaryCells)
        with suppress(RowError):
            return converter.convert(name, cells, "either").column
    return None


def _convert_categorical(name: str, cells: Cells, converter: ColumnConverter) -> Column:
    """Encode `cells` without the `ColumnConverter`'s normalization and sorting, which are slow for a column of ids."""
    text = convert_to_text(cells)
    text = text.replace_strings(map(str.strip, text.strings))
    tokens = collect_missing_tokens(
        converter.read_options, is_numeric=False, has_literal_levels=converter.has_literal_levels
    )
    is_level = np.array([string not in tokens for string in text.strings])
    if not is_level.any():
        return Column(name, np.full(len(text.codes), np.nan))
    codes = np.where(is_level, np.cumsum(is_level) - 1, -1)[text.codes]
    return Column(name, codes, tuple(string for string in text.strings if string not in tokens))
