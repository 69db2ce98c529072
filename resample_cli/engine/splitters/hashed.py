"""Splitting of distributed rows, where a hash of the row number replaces a shuffle that would not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend
from resample_cli.engine.numerics.hashing import assign_buckets, permute_indices
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.distributed import DistributedLeaveOneOutSplits, DistributedSplits
from resample_cli.engine.splitters.holdout import GroupHoldout, Holdout
from resample_cli.engine.splitters.kfold import GroupKFold, KFold, LeaveOneGroupOut, PredefinedSplit
from resample_cli.engine.splitters.splits import Splits


@dataclass(kw_only=True, repr=False, eq=False)
class HashedSplitter(Splitter):
    """The equivalent of `splitter` on any backend, with hashing for shuffling. `row_numbers` count from 0."""

    splitter: Splitter
    backend: Backend
    row_numbers: Column

    def validate(self) -> None:
        self.method = self.splitter.method  # type: ignore[misc]

    def generate_splits(self) -> Iterator[Splits]:
        splitter = self.splitter
        if isinstance(splitter, KFold | Holdout):
            yield from (self._draw_splits(splitter, (self.seed, repeat)) for repeat in range(self.repeats))
        elif self.backend.is_in_memory:
            yield from splitter.generate_splits()
        elif isinstance(splitter, PredefinedSplit):
            yield self._split_by_level(
                splitter.column, splitter.fold_of_level, splitter.fold_names, splitter.folds_are_clusters
            )
        elif isinstance(splitter, LeaveOneGroupOut):
            yield self._split_by_level(splitter.groups, np.arange(len(splitter.groups.levels)), splitter.groups.levels)
        else:
            yield DistributedLeaveOneOutSplits.from_row_numbers(self.backend, self.row_numbers)

    def _draw_splits(self, splitter: KFold | Holdout, hash_key: tuple[int, ...]) -> Splits:
        if isinstance(splitter, GroupKFold | GroupHoldout):
            groups = splitter.groups
            positions = permute_indices(np.arange(len(groups.levels)), len(groups.levels), hash_key)
            if isinstance(splitter, GroupKFold):
                return self._split_by_level(groups, positions % splitter.fold_count)
            is_test_group = splitter.select_test_groups(positions.argsort(), self.backend.count_levels(groups))
            return self._split_by_level(groups, is_test_group - 1)
        row_numbers, row_count = self.row_numbers, self.row_count
        if isinstance(splitter, Holdout):
            test_count = splitter.test_count
            return self._build_splits(
                row_numbers,
                lambda keys: (permute_indices(keys, row_count, hash_key) < test_count) - 1,
                np.array([test_count]),
            )
        fold_count = splitter.fold_count
        sizes = row_count // fold_count + (np.arange(fold_count) < row_count % fold_count)
        return self._build_splits(
            row_numbers, lambda keys: assign_buckets(keys, row_count, hash_key, fold_count), sizes
        )

    def _split_by_level(
        self, column: Column, fold_of_level: Array, names: tuple[str, ...] = (), are_clusters: bool = True
    ) -> Splits:
        sizes = np.bincount(fold_of_level + 1, self.backend.count_levels(column))[1:].astype(int)
        return self._build_splits(column, lambda keys: fold_of_level[keys], sizes, names, are_clusters)

    def _build_splits(
        self,
        keys: Column,
        folds_of_keys: Callable[[Array], Array],
        sizes: Array,
        names: tuple[str, ...] = (),
        are_clusters: bool = False,
    ) -> Splits:
        if self.backend.is_in_memory:
            return Splits.from_folds(
                folds_of_keys(keys.values), len(sizes), names, keys.values if are_clusters else None
            )
        return DistributedSplits.from_assignment(self.backend, keys, folds_of_keys, sizes, names, are_clusters)
