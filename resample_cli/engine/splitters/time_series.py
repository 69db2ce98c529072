"""Splitters that train only on earlier times. Rows of one time stay together, and `gap` counts distinct times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.holdout import Holdout
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.splitters import TooFewTimesError

# Errors that are close in time are correlated, so a standard error treats a few long time blocks as clusters.
_TIME_BLOCK_COUNT = 10


def assign_time_blocks(time_count: int) -> Array:
    """Return the block of each of `time_count` consecutive test times."""
    return np.arange(time_count) * min(_TIME_BLOCK_COUNT, time_count) // time_count


@dataclass(kw_only=True, repr=False, eq=False)
class TimeOrderedSplitter(Splitter):
    """The base of the splitters that order the rows by `times`. `format_time` writes a time in a fold's name."""

    times: Column
    gap: int = 0
    window: int | None = None  # the most distinct times in a training set
    format_time: Callable[[float], str] = "{:g}".format

    @cached_property
    def order(self) -> Array:
        """The row indices, sorted by time."""
        return np.argsort(self.times.values, kind="stable")

    def get_time_order(self) -> Array:
        return self.order

    @cached_property
    def starts(self) -> Array:
        """The position in `order` at which each distinct time starts, followed by the row count."""
        ordered = self.times.values[self.order]
        return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))

    @property
    def time_count(self) -> int:
        """The number of distinct times."""
        return len(self.starts) - 1

    def build_splits(self, cuts: Array) -> Splits:
        """Return the splits in which fold j tests on the distinct times from cuts[j] up to cuts[j + 1]."""
        bounds, block_of_time = self.starts[cuts], assign_time_blocks(self.time_count - cuts[0])
        block_of_row = np.zeros(self.row_count, np.uint8)
        block_of_row[self.order[bounds[0] :]] = np.repeat(block_of_time, np.diff(self.starts[cuts[0] :]))
        names = tuple(self._format_time_range(start, stop) for start, stop in pairwise(bounds.tolist()))
        train_stops = cuts[:-1] - self.gap
        splits = Splits(self.row_count, self.order, bounds, self.starts[train_stops], names, block_of_row)
        if self.window is None:
            return splits
        train_sets = list(map(self.get_window_rows, train_stops.tolist()))
        return replace(splits, train_ends=None, train_sets=train_sets, has_past_train_sets=True)

    def get_window_rows(self, stop: int) -> Array:
        """Return the rows of the last `window` distinct times before the one at index `stop`, in time order."""
        return self.order[self.starts[max(stop - (self.window or stop), 0)] : self.starts[stop]]

    def _format_time_range(self, start: int, stop: int) -> str:
        first, last = (
            self.format_time(float(self.times.values[self.order[position]])) for position in (start, stop - 1)
        )
        return first if first == last else f"{first} to {last}"


@dataclass(kw_only=True, repr=False, eq=False)
class TimeSeriesSplit(TimeOrderedSplitter):
    """An expanding or rolling window, as in scikit-learn's `TimeSeriesSplit`, over the distinct times."""

    method = "kfold"
    fold_count: int = 10

    @property
    def cuts(self) -> Array:
        """The index of each fold's first distinct time, followed by `time_count`."""
        return self.time_count - self.time_count // (self.fold_count + 1) * np.arange(self.fold_count, -1, -1)

    def validate(self) -> None:
        if self.time_count <= self.fold_count or self.cuts[0] <= self.gap:
            raise TooFewTimesError(self.times.name, self.time_count, self.gap, fold_count=self.fold_count)

    def generate_splits(self) -> Iterator[Splits]:
        yield self.build_splits(self.cuts)


@dataclass(kw_only=True, repr=False, eq=False)
class TimeSeriesHoldout(TimeOrderedSplitter, Holdout):
    """One test set: the latest times that have at least `test_count` rows together."""

    @property
    def cut(self) -> int:
        """The index of the test set's first distinct time."""
        return int(np.searchsorted(self.starts, self.row_count - self.test_count, side="right")) - 1

    def validate(self) -> None:
        super().validate()
        if self.cut <= self.gap:
            raise TooFewTimesError(self.times.name, self.time_count, self.gap, test_count=self.test_count)

    def generate_splits(self) -> Iterator[Splits]:
        yield self.build_splits(np.array([self.cut, self.time_count]))
