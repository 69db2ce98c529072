"""Splits of distributed rows. A row's fold follows from its number or its level, in whichever partition it lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows, count_rows, sort_rows_by_code
from resample_cli.engine.backend import Backend, ColumnSet, RowFunction
from resample_cli.engine.numerics.chunks import count_folds_in_cache, map_reduce
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.splitters import DASK_FOLD_LIMIT, DASK_SUM_LIMIT


@dataclass(kw_only=True, repr=False, eq=False)
class DistributedSplits(Splits):
    """Splits with `bounds` but no `order`. Any `clusters` are the values of `keys`."""

    backend: Backend
    keys: Column
    folds_of_keys: Callable[[Array], Array]  # −1 for a row that always trains
    _partition_cache: list[Splits] = field(default_factory=list)  # each task has a copy of its own, for one partition

    @staticmethod
    def from_assignment(
        backend: Backend,
        keys: Column,
        folds_of_keys: Callable[[Array], Array],
        sizes: Array,
        names: tuple[str, ...] = (),
        are_clusters: bool = False,
    ) -> DistributedSplits:
        """Return splits whose folds have these `sizes`. If `are_clusters`, the levels of `keys` are groups."""
        limits.check_limit(len(sizes), limits.MAX_DASK_LEVELS, *DASK_FOLD_LIMIT)
        return DistributedSplits(
            backend.row_count,
            np.zeros(0, int),
            np.cumsum([backend.row_count - sizes.sum(), *sizes]),
            fold_names=names,
            clusters=keys.values if are_clusters else None,
            backend=backend,
            keys=keys,
            folds_of_keys=folds_of_keys,
        )

    def assign_folds(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the fold of each row. `data` has this object's `keys`."""
        return self.folds_of_keys(data.key_values[rows])

    def filter_by_fold(self, fold: int, is_held_out: bool) -> Backend:
        """Return the test rows of `fold` if `is_held_out`, or else its training rows."""
        return self.backend.filter_rows(
            lambda data, rows: (self.assign_folds(data, rows) == fold) == is_held_out, ColumnSet(keys=self.keys)
        )

    @property
    def cluster_count(self) -> int:
        return 0 if self.clusters is None else len(self.keys.levels)

    @property
    def is_leave_one_out(self) -> bool:
        return False  # even if every fold is one row, since a fold's index doesn't identify its row

    def get_partition_splits(self, data: ColumnSet, rows: Rows) -> Splits:
        """Return the splits within one partition. `rows` must be all of its rows."""
        if not self._partition_cache:
            order, bounds = sort_rows_by_code(self.assign_folds(data, rows) + 1, self.fold_count + 1)
            clusters = None if self.clusters is None else data.key_values
            self._partition_cache.append(
                _PartitionSplits(
                    len(order),
                    order,
                    bounds[1:],
                    clusters=clusters,
                    global_cluster_count=self.cluster_count,
                    has_global_single_row_folds=self.has_single_row_folds,
                )
            )
        return self._partition_cache[0]

    def get_global_fold(self, data: ColumnSet, fold: int) -> int:
        """Return the index among all folds of `fold` of `get_partition_splits`."""
        return fold

    def _build_test_aggregator(
        self, summarize: RowFunction[Array], data: ColumnSet, floats_per_row: int
    ) -> Callable[[Array], Array]:
        limits.check_limit(self.fold_count * floats_per_row**2, limits.MAX_DASK_SUMS, *DASK_SUM_LIMIT)

        def summarize_partition(data: ColumnSet, rows: Rows) -> Array:
            partition_splits, sums = self.get_partition_splits(data, rows), np.zeros(())
            for batch in partition_splits.batch_folds(lambda size: count_folds_in_cache(floats_per_row, size)):
                folds = np.asarray(batch)
                batch_sums = map_reduce(partial(summarize, data), partition_splits.get_test_rows(folds), floats_per_row)
                sums = sums if sums.ndim else np.zeros((self.fold_count, *batch_sums.shape[1:]))
                sums[folds] = batch_sums
            return sums

        all_sums = self.backend.map_reduce(summarize_partition, data._replace(keys=self.keys))
        return lambda folds: all_sums[folds]

    def trains_on_every_level(self, column: Column) -> Array:
        def find_fold_range(data: ColumnSet, rows: Rows) -> Array:
            """Return the highest fold of each level, and its lowest negated."""
            maxima, folds = (
                np.full((2, len(column.levels)), -self.fold_count),
                self.assign_folds(data, rows).astype(int),
            )
            np.maximum.at(maxima[0], data.predictors[0].values[rows], folds)
            np.maximum.at(maxima[1], data.predictors[0].values[rows], -folds)
            return maxima

        data = ColumnSet([column], keys=self.keys)
        highest, negated_lowest = self.backend.map_reduce(
            find_fold_range, data, lambda first, second: np.maximum(first, second)
        )
        return ~np.isin(np.arange(self.fold_count), highest[highest == -negated_lowest])


@dataclass(kw_only=True, repr=False, eq=False)
class DistributedLeaveOneOutSplits(DistributedSplits):
    """Splits in which a row's fold is its number, with no array as long as the rows."""

    @staticmethod
    def from_row_numbers(backend: Backend, row_numbers: Column) -> DistributedLeaveOneOutSplits:
        """Return the splits of `backend`'s rows, which `row_numbers` count from 0."""
        bounds = np.array([0, backend.row_count])
        return DistributedLeaveOneOutSplits(
            backend.row_count, np.zeros(0, int), bounds, backend=backend, keys=row_numbers, folds_of_keys=np.asarray
        )

    @property
    def fold_count(self) -> int:
        return self.row_count

    @property
    def is_leave_one_out(self) -> bool:
        return True

    def get_partition_splits(self, data: ColumnSet, rows: Rows) -> Splits:
        return Splits.leave_one_out(count_rows(rows))

    def get_global_fold(self, data: ColumnSet, fold: int) -> int:
        return int(data.key_values[fold])


@dataclass(kw_only=True, repr=False, eq=False)
class _PartitionSplits(Splits):
    """One partition's splits. Folds and clusters keep their global indices, so some may be empty."""

    global_cluster_count: int
    has_global_single_row_folds: bool

    @property
    def cluster_count(self) -> int:
        return self.global_cluster_count

    @property
    def has_single_row_folds(self) -> bool:
        return self.has_global_single_row_folds

    @property
    def is_leave_one_out(self) -> bool:
        return False

    def sum_by_fold(self, test_values: Array) -> Array:
        return np.bincount(self.get_test_row_folds(), test_values, self.fold_count)
