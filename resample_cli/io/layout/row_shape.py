"""Infer the typical shape of a table's data rows, which distinguishes them from titles, headers and notes."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import is_number_or_date

Record: TypeAlias = tuple[int, int, list[str]]  # first line number, last line number, fields

SAMPLE_COLUMN_COUNT = 40  # enough to distinguish a row from a header, however wide the table
_SAMPLE_ROW_COUNT = 40


class RowShape(NamedTuple):
    """The modal width of the data rows, and which of their columns hold numbers or dates."""

    width: int
    trimmed_width: int  # without trailing blank fields
    numeric_columns: list[int]  # indices of the columns of numbers or dates
    missing_tokens: Collection[str] = ()  # from --na

    def has_numeric_cell(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` has a number or date in any of the numeric columns."""
        return any(is_number_or_date(cell) for cell in self.get_numeric_column_cells(fields))

    def get_numeric_column_cells(self, fields: Sequence[str]) -> list[str]:
        """Return the non-missing cells of `fields` in the numeric columns."""
        cells = (fields[column].strip() for column in self.numeric_columns if column < len(fields))
        return [cell for cell in cells if not is_missing_token(cell) and cell not in self.missing_tokens]

    def is_data_row(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` is as wide as a data row, and has only numbers or dates in the numeric columns."""
        cells = self.get_numeric_column_cells(fields)
        return (
            get_trimmed_width(fields) >= self.trimmed_width
            and bool(cells or not self.numeric_columns)
            and all(map(is_number_or_date, cells))
        )


def infer_row_shape(rows: Sequence[Sequence[str]]) -> RowShape:
    """Return the typical shape of `rows`. A column is numeric if half of its sampled cells are numbers or dates."""
    width = find_mode(map(len, rows))
    numeric_columns = []
    for column in range(min(width, SAMPLE_COLUMN_COUNT)):
        cells = [
            row[column] for row in rows[:_SAMPLE_ROW_COUNT] if column < len(row) and not is_missing_token(row[column])
        ]
        if cells and 2 * sum(map(is_number_or_date, cells)) >= len(cells):
            numeric_columns.append(column)
    return RowShape(width, find_mode(map(get_trimmed_width, rows)), numeric_columns)


def infer_body_shape(records: Sequence[Record]) -> RowShape:
    """Return the shape of the second half of `records`, which is below any title."""
    return infer_row_shape([fields for _, _, fields in records[len(records) // 2 :]])


def get_trimmed_width(fields: Sequence[str]) -> int:
    """Return the number of fields without the trailing blank ones."""
    count = len(fields)
    while count and not fields[count - 1].strip():
        count -= 1
    return count


def find_mode(values: Iterable[int]) -> int:
    """Return the most frequent value: the smallest in a tie, and 0 if there are no values."""
    counts = Counter(values)
    return max(sorted(counts), key=counts.__getitem__, default=0)
