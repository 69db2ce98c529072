"""Splitters for frequency weights, which split a table of counts as its expanded table would be split.

A stored row stands for identical observations, its copies. The `Splits` of each repeat index a table of their own, with
a row for each stored row in each fold that holds some of its copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.sampling.arms import group_rows_by_level
from resample_cli.engine.sampling.counts import draw_without_replacement
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.holdout import Holdout
from resample_cli.engine.splitters.kfold import KFold, LeaveOneOut
from resample_cli.engine.splitters.splits import RowCopies, Splits


@dataclass(kw_only=True, repr=False, eq=False)
class FrequencyKFold(KFold):
    """Random folds of copies. `row_count` is the sum of `frequencies`."""

    frequencies: Array
    strata: Column | None = None

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        def count_by_fold(end: int) -> Array:
            counts: Array = end // self.fold_count + (np.arange(self.fold_count) < end % self.fold_count)
            return counts

        return _split_copies(_partition_copies(self.frequencies, self.strata, count_by_fold, random_state), 0)


@dataclass(kw_only=True, repr=False, eq=False)
class FrequencyHoldout(Holdout):
    """A random test set of copies. `row_count` is the sum of `frequencies`."""

    frequencies: Array
    strata: Column | None = None

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        def count_by_set(end: int) -> Array:
            test_count = round(end * self.test_count / self.row_count)
            return np.array([end - test_count, test_count])

        return _split_copies(_partition_copies(self.frequencies, self.strata, count_by_set, random_state), -1)


@dataclass(kw_only=True, repr=False, eq=False)
class FrequencyLeaveOneOut(LeaveOneOut):
    """Leaves out one copy of each stored row, and scores it for all, since their test errors are equal."""

    frequencies: Array

    def generate_splits(self) -> Iterator[Splits]:
        frequencies, repeated = self.frequencies, np.flatnonzero(self.frequencies > 1)
        rows = np.append(repeated, np.arange(len(frequencies)))
        train_counts = np.append(frequencies[repeated] - 1, np.ones(len(frequencies)))
        test_counts = np.append(frequencies[repeated] - 1.0, frequencies)
        bounds = np.arange(len(repeated), len(rows) + 1)
        yield Splits(len(rows), np.arange(len(rows)), bounds, copies=RowCopies(rows, train_counts, test_counts))


@dataclass(kw_only=True, repr=False, eq=False)
class FrequencyGroupSplitter(Splitter):
    """Adds frequencies to a `splitter` that goes by a column's values, and so keeps a row's copies together."""

    splitter: Splitter
    frequencies: Array

    def __post_init__(self) -> None:
        vars(self).update(method=self.splitter.method)

    def generate_splits(self) -> Iterator[Splits]:
        for splits in self.splitter.generate_splits():
            folds = np.full(splits.row_count, -1)
            folds[splits.all_test_rows] = splits.get_test_row_folds()
            weighted_splits = _build_splits(np.arange(splits.row_count), folds, self.frequencies)
            assert weighted_splits.copies
            clusters = None if splits.clusters is None else splits.clusters[weighted_splits.copies.rows]
            yield replace(weighted_splits, fold_names=splits.fold_names, clusters=clusters)


def _partition_copies(
    frequencies: Array,
    strata: Column | None,
    count_by_part: Callable[[int], Array],
    random_state: np.random.RandomState,
) -> Array:
    """Return (parts, rows) counts: a uniformly random partition of the copies within each stratum.

    `count_by_part(end)` gives each part's size among the first `end` copies, with the strata laid end to end.
    """
    rng, start = np.random.default_rng(random_state.randint(2**32, dtype=np.int64)), 0
    counts = np.zeros((len(count_by_part(0)), len(frequencies)), np.int64)
    for rows in group_rows_by_level(strata).values() if strata else [np.arange(len(frequencies))]:
        remaining = frequencies[rows]
        total = int(remaining.sum())
        sizes = count_by_part(start + total) - count_by_part(start)
        start += total
        for part in np.flatnonzero(sizes):
            counts[part, rows] = draw_without_replacement(rng, remaining, sizes[part], 1)[0]
            remaining = remaining - counts[part, rows]
    return counts


def _split_copies(counts: Array, first_fold: int) -> Splits:
    """Return the splits of (parts, rows) `counts`. The first part is fold 0, or -1 if it always trains."""
    parts, rows = np.nonzero(counts)
    return _build_splits(rows, parts + first_fold, counts[parts, rows])


def _build_splits(rows: Array, folds: Array, counts: Array) -> Splits:
    """Return the splits in which `counts[i]` copies of stored row `rows[i]` are in fold `folds[i]`."""
    fold_count = int(folds.max()) + 1
    if np.count_nonzero(folds >= 0) == fold_count:  # folds of one stored row must not be mistaken for leave-one-out
        repeated = counts > 1
        rows, folds = np.append(rows, rows[repeated]), np.append(folds, folds[repeated])
        counts = np.append(np.ones(len(counts)), counts[repeated] - 1)
    return replace(
        Splits.from_folds(folds, fold_count), copies=RowCopies(rows, counts.astype(float), counts.astype(float))
    )
