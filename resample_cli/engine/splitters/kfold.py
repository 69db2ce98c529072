"""Leave-one-out and k-fold. The plain, stratified and grouped folds equal scikit-learn's."""

from __future__ import annotations  # evaluating them would import numpy.random, which LOOCV doesn't need

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.sampling.r_random import RRandomState
from resample_cli.engine.splitters import stratification
from resample_cli.engine.splitters.base import RandomSplitter, Splitter, check_can_split, check_strata
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError, quote
from resample_cli.messages.splitters import EmptyFoldError, TooManyFoldsError

_ALWAYS_TRAIN = "-1"  # in a column of folds, as in scikit-learn's PredefinedSplit


class LeaveOneOut(Splitter):
    """One fold for each row."""

    method = "loocv"

    def generate_splits(self) -> Iterator[Splits]:
        yield Splits.leave_one_out(self.row_count)


@dataclass(kw_only=True, repr=False, eq=False)
class LeaveOneGroupOut(Splitter):
    """One fold for each level of `groups`."""

    method = "loocv"
    groups: Column

    def validate(self) -> None:
        check_can_split(self.groups)

    def generate_splits(self) -> Iterator[Splits]:
        codes, names = self.groups.values, self.groups.levels
        yield Splits.from_folds(codes, len(names), names, groups=codes)


@dataclass(kw_only=True, repr=False, eq=False)
class PredefinedSplit(Splitter):
    """One fold for each level of `column`. Rows of level -1 are always training rows."""

    method = "kfold"
    column: Column

    @property
    def fold_names(self) -> tuple[str, ...]:
        """The levels that are folds."""
        return tuple(level for level in self.column.levels if level != _ALWAYS_TRAIN)

    def validate(self) -> None:
        if not self.fold_names:
            raise DataError(f"Column {quote(self.column.name)} is -1 in every row, so no row is held out.")
        check_can_split(self.column)

    @property
    def fold_of_level(self) -> Array:
        """The fold of each level of `column`, or -1 if the level always trains."""
        is_tested = np.array([level != _ALWAYS_TRAIN for level in self.column.levels])
        return np.where(is_tested, np.cumsum(is_tested) - 1, -1)

    @property
    def folds_are_clusters(self) -> bool:
        """Whether a fold's rows count as dependent, since predefined folds may be sites or subjects."""
        return len(self.fold_names) > 1

    def generate_splits(self) -> Iterator[Splits]:
        groups = self.column.values if self.folds_are_clusters else None
        yield Splits.from_folds(self.fold_of_level[self.column.values], len(self.fold_names), self.fold_names, groups)


@dataclass(kw_only=True, repr=False, eq=False)
class KFold(RandomSplitter):
    """Random folds whose sizes differ by at most one row."""

    method = "kfold"
    fold_count: int = 10

    def validate(self) -> None:
        _check_fold_count(self.fold_count, self.row_count, "rows")

    def get_restricted_fields(self, rows: Array) -> dict[str, Any]:
        return super().get_restricted_fields(rows) | {"fold_count": min(self.fold_count, len(rows))}

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        return Splits.from_folds(_assign_random_folds(self.row_count, self.fold_count, random_state), self.fold_count)


class RCompatibleKFold(KFold):
    """The folds that R's `cv.glm` draws from the same seed."""

    def generate_splits(self) -> Iterator[Splits]:
        random_state, padded_count = (
            RRandomState(self.seed),
            math.ceil(self.row_count / self.fold_count) * self.fold_count,
        )
        for _ in range(self.repeats):
            fold_of_row = random_state.sample_without_replacement(padded_count, self.row_count) % self.fold_count
            splits = Splits.from_folds(fold_of_row, self.fold_count)
            if not splits.fold_sizes.all():
                raise EmptyFoldError(self.fold_count, self.row_count)
            yield splits


@dataclass(kw_only=True, repr=False, eq=False)
class StratifiedKFold(KFold):
    """Random folds that each keep the proportions of `strata`."""

    strata: Column

    def validate(self) -> None:
        super().validate()
        check_strata(self.strata)

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        fold_of_row = stratification.assign_stratified_folds(self.strata, self.fold_count, random_state)
        return Splits.from_folds(fold_of_row, self.fold_count)


@dataclass(kw_only=True, repr=False, eq=False)
class GroupKFold(KFold):
    """Random folds of whole `groups`, which approximately keep the proportions of any `strata`."""

    groups: Column
    strata: Column | None = None

    def validate(self) -> None:
        check_can_split(self.groups)
        _check_fold_count(self.fold_count, len(self.groups.levels), "groups")
        if self.strata:
            check_strata(self.strata)

    def get_restricted_fields(self, rows: Array) -> dict[str, Any]:
        changes = super().get_restricted_fields(rows)
        return changes | {"fold_count": min(self.fold_count, len(changes["groups"].levels))}

    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        if self.strata:
            fold_of_row = stratification.assign_stratified_group_folds(
                self.groups, self.strata, np.full(self.fold_count, 1 / self.fold_count), random_state
            )
        else:
            fold_of_row = _assign_random_folds(len(self.groups.levels), self.fold_count, random_state)[
                self.groups.values
            ]
        return Splits.from_folds(fold_of_row, self.fold_count, groups=self.groups.values)


def _check_fold_count(fold_count: int, unit_count: int, unit_name: str) -> None:
    if fold_count > unit_count:
        raise TooManyFoldsError(fold_count, unit_count, unit_name)


def _assign_random_folds(unit_count: int, fold_count: int, random_state: np.random.RandomState) -> Array:
    sizes = unit_count // fold_count + (np.arange(fold_count) < unit_count % fold_count)
    fold_of_unit = np.empty(unit_count, np.min_scalar_type(fold_count))
    fold_of_unit[random_state.permutation(unit_count)] = np.repeat(
        np.arange(fold_count, dtype=fold_of_unit.dtype), sizes
    )
    return fold_of_unit
