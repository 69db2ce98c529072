"""Single train/test splits. The plain and stratified ones equal scikit-learn's."""

from __future__ import annotations  # evaluating them would import numpy.random, which LOOCV doesn't need

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.sampling.r_random import RRandomState
from resample_cli.engine.splitters import stratification
from resample_cli.engine.splitters.base import RandomSplitter, check_can_split, check_strata
from resample_cli.engine.splitters.splits import Splits
from resample_cli.messages.splitters import HoldoutTooLargeError


@dataclass(kw_only=True, repr=False, eq=False)
class Holdout(RandomSplitter):
    """A random test set, as in scikit-learn's `ShuffleSplit`."""

    method = "validate"
    holdout: float = 0.5  # a proportion if below 1, else a row count

    @property
    def test_count(self) -> int:
        """The requested number of test rows."""
        return int(self.holdout) if self.holdout >= 1 else math.ceil(self.holdout * self.row_count)

    def validate(self) -> None:
        if self.test_count >= self.row_count:
            raise HoldoutTooLargeError(self.test_count, self.row_count)

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        shuffled = random_state.permutation(self.row_count)
        return Splits.from_train_rows(shuffled[self.test_count :], self.row_count)


class RCompatibleHoldout(Holdout):
    """The training rows that R's `sample(n, n - test_count)` draws from the same seed."""

    def generate_splits(self) -> Iterator[Splits]:
        random_state, row_count = RRandomState(self.seed), self.row_count
        for _ in range(self.repeats):
            train_rows = random_state.sample_without_replacement(row_count, row_count - self.test_count)
            yield Splits.from_train_rows(train_rows, row_count)


@dataclass(kw_only=True, repr=False, eq=False)
class StratifiedHoldout(Holdout):
    """A random test set that keeps the proportions of `strata`."""

    strata: Column

    def validate(self) -> None:
        super().validate()
        check_strata(self.strata)

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        train_rows = stratification.draw_stratified_train_rows(self.strata, self.test_count, random_state)
        return Splits.from_train_rows(train_rows, self.row_count)


@dataclass(kw_only=True, repr=False, eq=False)
class GroupHoldout(Holdout):
    """A random test set of whole `groups`, which approximately keeps the proportions of any `strata`."""

    groups: Column
    strata: Column | None = None

    def validate(self) -> None:
        check_can_split(self.groups)
        super().validate()
        if self.strata:
            check_strata(self.strata)

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        train_rows = np.flatnonzero(self._draw_test_mask(random_state) == 0)
        return Splits.from_train_rows(train_rows, self.row_count, self.groups.values)

    def _draw_test_mask(self, random_state: np.random.RandomState) -> Array:
        if self.strata:
            proportions = np.array([self.row_count - self.test_count, self.test_count]) / self.row_count
            return stratification.assign_stratified_group_folds(self.groups, self.strata, proportions, random_state)
        shuffled = random_state.permutation(len(self.groups.levels))
        return self.select_test_groups(shuffled, np.bincount(self.groups.values)).take(self.groups.values)

    def select_test_groups(self, shuffled: Array, group_sizes: Array) -> Array:
        """Return the mask of the test groups: the first in `shuffled` order that have `test_count` rows together."""
        group_count = min(
            int(np.searchsorted(np.cumsum(group_sizes[shuffled]), self.test_count)) + 1, len(shuffled) - 1
        )
        return np.isin(np.arange(len(shuffled)), shuffled[:group_count])
