"""Select a pilot sample: evenly spaced rows, and the rows that determine a model's levels, centers and scales."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import MemoryBackend
from resample_cli.engine.design_matrix.codings import NewtonBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.io.partitions.conversion import PartitionData

# Up to this many rows are their own pilot sample, so distributed rows always outnumber a model's columns.
_MAX_UNSAMPLED_ROWS = 2_048
_SAMPLE_ROWS = 256


class PilotSample(NamedTuple):
    """A sample of rows, and the number of rows from which it was taken."""

    represented_row_count: int
    data: PartitionData


def _get_stored_columns(partition: PartitionData) -> list[Column]:
    return [*filter(None, [partition.named.get("y")]), *partition.x]


class PilotSampler(NamedTuple):
    """Select the pilot sample that a model needs. Samples of consecutive partitions merge into one of bounded size."""

    get_columns: Callable[[PartitionData], list[Column]] = (
        _get_stored_columns  # the response, if any, and then the predictors
    )
    designs: Sequence[DesignMatrixSpec] = ()
    extreme_row_count: int = 1  # rows to keep at each extreme of a numeric column

    def sample_partition(self, partition: PartitionData, rows: Rows) -> PilotSample:
        """Return the pilot sample of `rows` of `partition`."""
        row_indices = np.r_[rows]
        columns = [column.take(rows) for column in self.get_columns(partition)]
        selected = [
            np.arange(
                0, len(row_indices), 1 if len(row_indices) <= _MAX_UNSAMPLED_ROWS else len(row_indices) // _SAMPLE_ROWS
            )
        ]
        selected += [
            _find_level_rows(column) if column.levels else _find_extreme_rows(column.values, self.extreme_row_count)
            for column in columns
        ]
        selected += [np.fromiter(_find_node_rows(design, columns[1:]), int) for design in self.designs]
        return PilotSample(count_rows(rows), partition.take(row_indices[np.unique(np.concatenate(selected))]))

    def merge_samples(self, earlier: PilotSample, later: PilotSample) -> PilotSample:
        """Return a pilot sample of the rows that the two samples represent."""
        combined = earlier.data.concatenate(later.data)
        return PilotSample(
            earlier.represented_row_count + later.represented_row_count,
            self.sample_partition(combined, slice(0, combined.row_count)).data,
        )


def _find_level_rows(column: Column) -> Array:
    """Return the index of a row with each level, shape (levels,). A level that doesn't occur gets row 0."""
    rows = np.zeros(len(column.levels), int)
    rows[column.values] = np.arange(len(column.values))
    return rows


def _find_extreme_rows(values: Array, count: int) -> Array:
    """Return the rows of the `count` smallest and largest values, of one between them, and of a missing value."""
    is_missing = np.isnan(values)
    if is_missing.any():
        present = np.flatnonzero(~is_missing)
        return np.append(
            present[_find_extreme_rows(values[present], count)] if len(present) else present, is_missing.argmax()
        )
    if len(values) <= 2 * count:
        return np.arange(len(values))
    extremes = np.array([values.argmin(), values.argmax()])
    interior_row = ((values > values[extremes[0]]) & (values < values[extremes[1]])).argmax()
    if count > 1:
        extremes = np.roll(np.argpartition(values, [count - 1, -count]), count)[: 2 * count]
    return np.append(extremes, interior_row)


def _find_node_rows(design: DesignMatrixSpec, predictors: Sequence[Column]) -> Iterator[int]:
    """Yield the rows of the nodes of the polynomials in `design`, which give the sample well-spread distinct values."""
    if not predictors:
        return
    features = design.build_features(predictors, MemoryBackend(slice(0, len(predictors[0].values))))
    for source, block in features.blocks.items():
        if isinstance(block, NewtonBasis):
            values = features.get_predictor(source.variable).values
            if source.within_level:
                predictor, level = source.within_level
                values = np.where(features.get_predictor(predictor).values == level, values, np.nan)
            yield from (int((values == node).argmax()) for node in block.nodes)
