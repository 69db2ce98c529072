"""Partition rows into groups, into the arms of an experiment, and into matched pairs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, sort_rows_by_code
from resample_cli.errors import format_count, quote
from resample_cli.messages.sampling import RepeatedMeasurementError, SingleArmError, UnknownBaselineError


class Experiment(NamedTuple):
    """The arms to compare, and how: each level of `arm_column` is contrasted with the level `baseline`."""

    arm_column: Column
    baseline: str
    is_relative: bool = False
    pair_column: Column | None = None
    is_within_strata: bool = False  # whether the bootstrap compares the arms within strata


class Arm(NamedTuple):
    """The row indices of one level of the arm column."""

    level: str
    rows: Array  # empty if the group lacks this arm


class Contrast(NamedTuple):
    """An arm and the baseline that it is compared with. If they are paired, their rows are aligned by unit."""

    baseline: Arm
    arm: Arm
    unpaired_count: int = 0  # rows excluded because their unit has no row in the other arm

    def find_mismatched_pair(self, values: Array, pair_column: Column) -> str | None:
        """Return the id of the first pair whose two rows differ in the (rows,) `values`, or None."""
        differs = values[self.baseline.rows] != values[self.arm.rows]
        return pair_column.levels[pair_column.values[self.arm.rows[differs.argmax()]]] if differs.any() else None


class ArmResult(NamedTuple):
    """The size and the estimate of one arm, as reported with a contrast."""

    level: str
    row_count: int
    estimate: float = math.nan


class UnpairedRowCounter:
    """Count the rows that pairing excludes.

    Missing values can make the count differ between analyzed columns, so the maximum is kept.
    """

    def __init__(self) -> None:
        self._max_counts: dict[tuple[str, str], dict[str | None, int]] = {}

    def add_contrast(self, group: str | None, contrast: Contrast) -> None:
        """Record the rows that `contrast` excludes in `group`."""
        if contrast.unpaired_count:
            counts_by_group = self._max_counts.setdefault((contrast.baseline.level, contrast.arm.level), {})
            counts_by_group[group] = max(counts_by_group.get(group, 0), contrast.unpaired_count)

    def format_warnings(self, pair_column: Column | None) -> list[str]:
        """Return a warning for each pair of arms that has excluded rows."""
        return [
            f"The comparison of {quote(baseline)} and {quote(arm)} leaves out "
            f"{format_count(sum(counts_by_group.values()), 'row')} whose {quote(pair_column.name)} "
            "has no value in the other arm."
            for (baseline, arm), counts_by_group in self._max_counts.items()
            if pair_column
        ]


def describe_subset(arms: Sequence[ArmResult], group: str | None) -> str:
    """Return the phrase that follows a result's name in a message. `arms` is empty or (baseline, arm)."""
    arm = f" in {quote(arms[1].level)} against {quote(arms[0].level)}" if arms else ""
    return arm + ("" if group is None else f" for {quote(group)}")


def group_rows_by_level(column: Column) -> dict[str, Array]:
    """Return the row indices of each level of `column`, in the order of its levels."""
    order, bounds = sort_rows_by_code(column.values, len(column.levels))
    return dict(zip(column.levels, np.split(order, bounds[1:-1]), strict=True))


def choose_baseline(arm_column: Column, requested: str | None) -> str:
    """Return the level that the other arms are compared with: `requested`, or by default the first."""
    if len(arm_column.levels) < 2:
        raise SingleArmError(arm_column.name, arm_column.levels)
    if requested is not None and requested not in arm_column.levels:
        raise UnknownBaselineError(requested, arm_column.name, arm_column.levels)
    return arm_column.levels[0] if requested is None else requested


def make_contrasts(arm_column: Column, baseline: str, pair_column: Column | None = None) -> list[Contrast]:
    """Return a contrast with `baseline` for each other level of `arm_column`, matched on any `pair_column`."""
    arms = {level: Arm(level, rows) for level, rows in group_rows_by_level(arm_column).items()}
    if pair_column:
        for arm in arms.values():
            _check_measured_once(arm, arm_column, pair_column)
    baseline_arm = arms.pop(baseline)
    return [
        _match_pairs(baseline_arm, arm, pair_column) if pair_column else Contrast(baseline_arm, arm)
        for arm in arms.values()
    ]


def _check_measured_once(arm: Arm, arm_column: Column, pair_column: Column) -> None:
    counts = np.bincount(pair_column.values[arm.rows], minlength=1)
    if counts.max() > 1:
        unit = pair_column.levels[counts.argmax()]
        raise RepeatedMeasurementError(unit, pair_column.name, int(counts.max()), arm_column.name, arm.level)


def _match_pairs(baseline: Arm, arm: Arm, pair_column: Column) -> Contrast:
    units, baseline_indices, arm_indices = np.intersect1d(
        pair_column.values[baseline.rows], pair_column.values[arm.rows], assume_unique=True, return_indices=True
    )
    unpaired_count = len(baseline.rows) + len(arm.rows) - 2 * len(units)
    return Contrast(
        Arm(baseline.level, baseline.rows[baseline_indices]), Arm(arm.level, arm.rows[arm_indices]), unpaired_count
    )
