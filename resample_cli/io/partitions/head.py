"""The first rows of a partitioned table, as a table in memory for the diagnostics."""

from collections.abc import Collection, Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.io.multi_file import FileCells, concatenate_cells
from resample_cli.io.table import BinaryCells, Cells, DatetimeCells, count_cells


def take_head(cells: Cells, row_count: int) -> Cells:
    """Return the first `row_count` of `cells`."""
    if isinstance(cells, DatetimeCells):
        return DatetimeCells(cells.values[:row_count])
    if isinstance(cells, BinaryCells):
        return BinaryCells(cells.values[:row_count])
    return cells.take(np.arange(count_cells(cells)) < row_count)


class HeadTable:
    """A `Table` of the columns that have been added to it."""

    def __init__(self, names: list[str], decimal: str | None) -> None:
        self.names, self.decimal = names, decimal
        self._cells: dict[int, Cells] = {}

    def add_columns(self, partitions: Sequence[FileCells]) -> None:
        """Add the columns of consecutive `partitions`, which all have the same ones."""
        if partitions := [partition for partition in partitions if partition.row_count]:
            self._cells |= {
                index: concatenate_cells([partition.cells[index] for partition in partitions])
                for index in partitions[0].cells
            }

    def read(self, columns: Collection[int], as_text: Collection[int]) -> dict[int, Cells]:
        """Return `columns`, as they were added."""
        return {index: self._cells[index] for index in columns}

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> dict[int, Cells]:
        """Return the first `row_count` rows of those `columns` that were added."""
        return {index: take_head(self._cells[index], row_count) for index in columns if index in self._cells}

    def get_line_numbers(self) -> None:
        """Return None, since the rows may come from several files."""
        return
