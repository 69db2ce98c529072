"""`Splits`, the train and test rows that every splitter yields, and sums over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, sort_rows_by_code
from resample_cli.engine.backend import ColumnSet, RowFunction
from resample_cli.engine.numerics.chunks import map_reduce, split_range


class RowCopies(NamedTuple):
    """For a table of counts: what the rows of one repeat's `Splits` stand for. Each array has shape (rows,)."""

    rows: Array  # the stored row
    train_counts: Array  # its number of copies in a fit
    test_counts: Array  # and in the scores, when it is held out


@dataclass(repr=False, eq=False)
class Splits:
    """The folds of one repeat. The test rows of fold j are order[bounds[j]:bounds[j + 1]].

    Its training rows are all the others or, if `train_ends` is set, order[:train_ends[j]]. If `train_sets` is set,
    they are train_sets[j], which may be any rows; then no fast path applies, and each fold is refitted.
    """

    row_count: int
    order: Array
    bounds: Array
    train_ends: Array | None = None
    fold_names: tuple[str, ...] = ()  # if levels or times define the folds
    clusters: Array | None = None  # each row's group or time block, if the rows aren't independent
    drawn_train_rows: Array | None = None  # a single fold's training rows, in the order of their draw
    # If a list, `build_test_aggregator` stores its first result there and reuses it. So it serves one fast path only.
    test_sum_cache: list[Callable[[Array], Array]] | None = None
    copies: RowCopies | None = None
    train_sets: Sequence[Array] | None = None
    has_past_train_sets: bool = False  # whether each of `train_sets` precedes its test rows in time

    @staticmethod
    def from_folds(
        fold_of_row: Array, fold_count: int, fold_names: tuple[str, ...] = (), groups: Array | None = None
    ) -> Splits:
        """Return the splits in which each row is tested in `fold_of_row`. A row of fold −1 is never tested."""
        always_train = int(fold_of_row.min() < 0)
        order, bounds = sort_rows_by_code(fold_of_row + 1 if always_train else fold_of_row, fold_count + always_train)
        return Splits(len(order), order, bounds[always_train:], fold_names=fold_names, clusters=groups)

    @staticmethod
    def from_train_rows(rows: Array, row_count: int, groups: Array | None = None) -> Splits:
        """Return one fold that trains on `rows`, and tests on the others."""
        test_rows = np.delete(np.arange(row_count), rows)
        return Splits(row_count, test_rows, np.array([0, len(test_rows)]), clusters=groups, drawn_train_rows=rows)

    @staticmethod
    def leave_one_out(row_count: int) -> Splits:
        """Return one fold for each row."""
        bounds = np.arange(row_count + 1)
        return Splits(row_count, bounds[:-1], bounds)

    @property
    def fold_count(self) -> int:
        """The number of folds."""
        return len(self.bounds) - 1

    @property
    def all_test_rows(self) -> Array:
        """The test rows of all folds, fold after fold."""
        return self.order[self.bounds[0] :]

    @property
    def test_row_count(self) -> int:
        """The length of `all_test_rows`."""
        return int(self.bounds[-1] - self.bounds[0])

    @property
    def test_frequencies(self) -> Array | None:
        """For a table of counts, the number of copies of each of `all_test_rows`."""
        return self.copies and self.copies.test_counts[self.all_test_rows]

    @property
    def scored_count(self) -> int:
        """The number of held-out observations, counting copies."""
        return int(self.copies.test_counts[self.all_test_rows].sum()) if self.copies else self.test_row_count

    @property
    def scored_fraction(self) -> float:
        """The proportion of the observations that are held out."""
        return self.scored_count / (int(self.copies.train_counts.sum()) if self.copies else self.row_count)

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or 0 for independent rows."""
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def has_single_row_folds(self) -> bool:
        """Whether every fold has one test row."""
        return self.fold_count == self.test_row_count

    @property
    def folds_are_error_units(self) -> bool:
        """Whether the folds are the units of a standard error. Folds shorter than a time block are not."""
        return (
            self.fold_count > 1
            and not self.has_single_row_folds
            and self.fold_count <= (self.cluster_count or self.fold_count)
        )

    @property
    def is_leave_one_out(self) -> bool:
        """Whether every fold tests on one row, and trains on all the others."""
        return self.has_single_row_folds and self.trains_on_complement

    @property
    def trains_on_complement(self) -> bool:
        """Whether every fold trains on all rows that it doesn't test."""
        return self.train_ends is None and self.train_sets is None

    @property
    def is_time_ordered(self) -> bool:
        """Whether every fold trains only on rows that precede its test rows in time."""
        return self.train_ends is not None or self.has_past_train_sets

    @cached_property
    def fold_sizes(self) -> Array:
        """The number of test rows in each fold."""
        return np.diff(self.bounds)

    def get_test_row_folds(self) -> Array:
        """Return the fold of each of `all_test_rows`."""
        return np.repeat(np.arange(self.fold_count), self.fold_sizes)

    def sum_by_fold(self, test_values: Array) -> Array:
        """Sum `test_values`, whose last axis follows `all_test_rows`, within each fold."""
        sums: Array = np.add.reduceat(test_values, self.bounds[:-1] - self.bounds[0], axis=-1)
        return sums

    def sum_by_cluster(self, test_values: Array) -> Array:
        """Sum `test_values`, which follow `all_test_rows`, within each cluster."""
        assert self.clusters is not None
        return np.bincount(self.clusters[self.all_test_rows], test_values, self.cluster_count)

    def build_test_aggregator(
        self, summarize: RowFunction[Array], data: ColumnSet, floats_per_row: int
    ) -> Callable[[Array], Array]:
        """Return a function from folds of one size to the additive summary of each one's test rows."""
        if self.test_sum_cache is None:
            return self._build_test_aggregator(summarize, data, floats_per_row)
        if not self.test_sum_cache:
            self.test_sum_cache.append(self._build_test_aggregator(summarize, data, floats_per_row))
        return self.test_sum_cache[0]

    def _build_test_aggregator(
        self, summarize: RowFunction[Array], data: ColumnSet, floats_per_row: int
    ) -> Callable[[Array], Array]:
        return lambda folds: map_reduce(partial(summarize, data), self.get_test_rows(folds), floats_per_row)

    def get_test_rows(self, folds: Array) -> Array:
        """Return the test rows of increasing `folds` of one size, with shape (folds, rows)."""
        start, stop = self.bounds[folds[0]], self.bounds[folds[0] + 1]
        if folds[-1] - folds[0] == len(folds) - 1:
            return self.order[start : self.bounds[folds[-1] + 1]].reshape(len(folds), -1)
        rows: Array = self.order[self.bounds[folds, None] + np.arange(stop - start)]
        return rows

    def get_train_masks(self, folds: Array) -> Array:
        """Return the training masks of `folds` of one size, with shape (folds, all rows)."""
        masks = np.full((len(folds), self.row_count), self.trains_on_complement)
        if self.trains_on_complement:
            np.put_along_axis(masks, self.get_test_rows(folds), False, axis=1)
        else:
            for mask, fold in zip(masks, folds, strict=True):
                mask[self.get_train_rows_as_drawn(fold)] = True
        return masks

    def get_train_rows(self, fold: int) -> Array:
        """Return the sorted training rows of `fold`."""
        if self.train_sets is not None:
            return np.sort(self.train_sets[fold])
        return np.flatnonzero(self.get_train_masks(np.array([fold])))

    def get_train_rows_as_drawn(self, fold: int) -> Array:
        """Return the training rows in time order or as drawn, since the user's model may depend on their order."""
        if self.train_sets is not None:
            return self.train_sets[fold]
        if self.train_ends is not None:
            return self.order[: self.train_ends[fold]]
        return self.get_train_rows(fold) if self.drawn_train_rows is None else self.drawn_train_rows

    def trains_on_every_level(self, column: Column) -> Array:
        """Return for each fold whether its training rows have every level of `column`."""
        if self.train_sets is not None:
            return np.array([column.count_levels(rows).all() for rows in self.train_sets])
        # Each row's fold, or in time order the first fold that trains on it.
        fold_of_row = np.full(self.row_count, self.fold_count)
        if self.train_ends is None:
            fold_of_row[self.all_test_rows] = self.get_test_row_folds()
        else:
            fold_of_row[self.order] = self.train_ends.searchsorted(np.arange(len(self.order)), side="right")
        first, last = np.full(len(column.levels), self.fold_count), np.full(len(column.levels), -1)
        np.minimum.at(first, column.values, fold_of_row)
        np.maximum.at(last, column.values, fold_of_row)
        if self.train_ends is None:
            return ~np.isin(np.arange(self.fold_count), first[first == last])
        has_all_levels: Array = np.arange(self.fold_count) >= first[last >= 0].max()
        return has_all_levels

    def batch_folds(self, get_batch_size: Callable[[int], int]) -> list[range | Array]:
        """Group the folds into batches of equal-sized ones. `get_batch_size` maps a fold size to a number of folds."""
        if self.has_single_row_folds and self.fold_count == self.test_row_count:  # a partition may lack some
            runs: list[tuple[int, range | Array]] = [(1, range(self.fold_count))]
        else:
            runs = [(size, np.flatnonzero(self.fold_sizes == size)) for size in set(self.fold_sizes.tolist()) - {0}]
        batches = []
        for size, folds in runs:
            batches += [folds[chunk] for chunk in split_range(len(folds), max(get_batch_size(size), 1))]
        return sorted(batches, key=lambda folds: folds[0])


def build_train_aggregator(
    splits: Splits, summarize: RowFunction[Array], data: ColumnSet, total: Array, floats_per_row: int
) -> Callable[[Array], Array]:
    """Return a function from folds of one size to the additive summary of each one's training rows.

    `total` is the value of `summarize` on all rows.
    """
    if splits.train_ends is None:
        sum_test_rows = splits.build_test_aggregator(summarize, data, floats_per_row)
        return lambda folds: total - sum_test_rows(folds)
    segments = np.split(splits.order, splits.train_ends)[:-1]
    cumulative_sums = np.cumsum(
        [map_reduce(partial(summarize, data), rows, floats_per_row) for rows in segments], axis=0
    )
    return lambda folds: cumulative_sums[folds]
