"""The user's splits: an object with scikit-learn's `split`, or pairs of training and test indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.engine.splitters.time_series import assign_time_blocks
from resample_cli.errors import DataError, quote

IndexPair: TypeAlias = tuple[Array, Array]  # the training rows and the test rows of one split


@dataclass(kw_only=True, repr=False, eq=False)
class ExternalSplitter(Splitter):
    """The splits of `source`. Consecutive ones with disjoint test sets are the folds of one repeat.

    So a row that is tested several times counts once in a standard error, as it does with any repeats.
    """

    method = "kfold"
    source: Any  # a scikit-learn splitter, or a list of `IndexPair`
    labels: Column | None = None  # the `y` of `split`
    groups: Column | None = None
    times: Column | None = None

    def validate(self) -> None:
        self.pairs = self._list_pairs()
        if not self.pairs:
            raise DataError("There are no splits. If they come from a generator, it may be exhausted.")
        for number, (train, test) in enumerate(self.pairs, 1):
            self._check_pair(number, train, test)
        self.fold_count = _count_folds([test for _, test in self.pairs], self.row_count)
        self.repeats = len(self.pairs) // self.fold_count
        self.time_values = np.arange(self.row_count) if self.times is None else self.times.values
        self.is_time_ordered = all(
            self.time_values[train].max() < self.time_values[test].min() for train, test in self.pairs
        )
        if self.times and not self.is_time_ordered:
            raise DataError(
                f"A split has training rows that are not before its test rows in {quote(self.times.name)}. "
                "Sort the rows by that column, and keep the rows of one time in one set."
            )

    def _list_pairs(self) -> list[IndexPair]:
        if isinstance(self.source, list):
            return self.source
        pairs: list[IndexPair] = []
        y, groups = (column and _decode_labels(column) for column in (self.labels, self.groups))
        try:
            for pair in self.source.split(np.zeros((self.row_count, 1)), y, groups):
                pairs.append(parse_index_pair(pair, self.row_count))
                limits.check_limit(len(pairs), limits.MAX_SPLITS, "The number of splits", "Use fewer.")
        except (ValueError, TypeError) as error:
            raise DataError(f"The splitter {type(self.source).__name__} failed: {error}") from None
        return pairs

    def _check_pair(self, number: int, train: Array, test: Array) -> None:
        if not len(train) or not len(test):
            raise DataError(f"Split {number} has no {'test' if len(train) else 'training'} rows.")
        if np.bincount(test).max() > 1 or np.isin(test, train).any():
            raise DataError(f"Split {number} has a test row twice, or among its training rows. Make them disjoint.")
        if self.groups and np.isin(self.groups.values[test], self.groups.values[train]).any():
            raise DataError(
                f"Split {number} has a level of {quote(self.groups.name)} in both its training and its test rows. "
                "Use a splitter that keeps groups together, such as GroupKFold."
            )

    def generate_splits(self) -> Iterator[Splits]:
        for start, stop in pairwise(range(0, len(self.pairs) + 1, self.fold_count)):
            yield self._build_splits(self.pairs[start:stop])

    def _build_splits(self, pairs: Sequence[IndexPair]) -> Splits:
        fold_of_row = np.full(self.row_count, -1)
        for fold, (_, test) in enumerate(pairs):
            fold_of_row[test] = fold
        splits = Splits.from_folds(fold_of_row, len(pairs), groups=self.groups and self.groups.values)
        if self.is_time_ordered and not self.groups:
            splits.clusters = np.zeros(self.row_count, np.uint8)
            time_indices = np.unique(self.time_values[splits.all_test_rows], return_inverse=True)[1]
            splits.clusters[splits.all_test_rows] = assign_time_blocks(time_indices.max() + 1)[time_indices]
        train_sets = [train for train, _ in pairs]
        if all(np.array_equal(train, splits.get_train_rows(fold)) for fold, train in enumerate(train_sets)):
            return splits
        if len(pairs) == 1 and np.array_equal(np.sort(train_sets[0]), splits.get_train_rows(0)):
            return replace(splits, drawn_train_rows=train_sets[0])
        return replace(splits, train_sets=train_sets, has_past_train_sets=self.is_time_ordered)


def parse_index_pair(pair: Any, row_count: int) -> IndexPair:
    """Return `pair` as two arrays of row indices. Raise a `ValueError` unless each holds indices or is a mask."""
    train, test = (np.asarray(rows) for rows in pair)
    for rows in (train, test):
        is_mask = rows.dtype == bool and rows.shape == (row_count,)
        is_index = rows.ndim == 1 and rows.dtype.kind in "iu" and ((rows >= 0) & (rows < row_count)).all()
        if rows.size and not (is_mask or is_index):
            raise ValueError(f"a split must be two arrays of row indices from 0 to {row_count - 1}")
    train, test = (np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp) for rows in (train, test))
    return train, test


def _count_folds(test_sets: Sequence[Array], row_count: int) -> int:
    """Return the largest divisor of the number of splits such that each run of that many test sets is disjoint."""

    def are_disjoint(start: int, count: int) -> bool:
        members = test_sets[start : start + count]
        return sum(map(len, members)) <= row_count and np.bincount(np.concatenate(members)).max() == 1

    split_count = len(test_sets)
    divisors = (count for count in range(split_count, 0, -1) if split_count % count == 0)
    return next(count for count in divisors if all(are_disjoint(i, count) for i in range(0, split_count, count)))


def _decode_labels(column: Column) -> Array:
    """Return the values as numbers where possible, since a splitter's result depends on their sort order."""
    if not column.levels:
        return column.values
    try:
        numbers = np.array(column.levels, float)
    except ValueError:
        return np.array(column.levels)[column.values]
    is_distinct = len(np.unique(numbers)) == len(numbers) and (numbers % 1 == 0).all()
    return (numbers if is_distinct else np.array(column.levels))[column.values]
