"""Decide between dropping and imputing, and report the rows dropped for a missing value or a weight of 0."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.errors import DataError, format_count, format_list, quote
from resample_cli.io.column_selection import ColumnRequest, ColumnSelection, SelectedColumn
from resample_cli.io.type_inference import ConvertedColumn

MAX_DROPPED_PROPORTION = 0.05  # of the rows with a response, that `--missing auto` drops
_MIN_OBSERVED_COUNT = 10  # fewer values in a nearly empty column give a slope that extrapolates wildly


def plan_imputation(
    selection: ColumnSelection,
    converted: Mapping[SelectedColumn, ConvertedColumn],
    excluded: Collection[SelectedColumn],
    request: ColumnRequest,
) -> tuple[bool, dict[SelectedColumn, str]]:
    """Return whether to impute the predictors, and the reason for each one that the wildcard then excludes."""
    x = [selected for selected in selection.x if selected not in excluded]
    masks = {selected: mask for selected in x if (mask := converted[selected].missing_mask) is not None}
    if request.missing == "drop" or not masks:
        return False, {}
    counts = np.ones(len(converted[x[0]].column.values))  # of the observations in each row that has a response
    if request.has_frequencies and "weights" in selection.named:
        counts = np.fmax(converted[selection.named["weights"]].column.values, 0)
    for selected in selection.named.values():
        counts[converted[selected].column.find_missing()] = 0
    max_dropped_count = MAX_DROPPED_PROPORTION * counts.sum()
    is_incomplete = np.logical_or.reduce(list(masks.values()))
    if not counts.any() or (request.missing == "auto" and counts[is_incomplete].sum() <= max_dropped_count):
        return False, {}
    reasons = {}
    for selected, mask in masks.items():
        observed_count = counts[~mask].sum()
        if selected in selection.wildcard_columns and observed_count < min(_MIN_OBSERVED_COUNT, max_dropped_count):
            reasons[selected] = "nearly empty"
        elif not observed_count:
            raise DataError(
                f"No rows are left with a value in {quote(selected.name)}, so it can't be imputed: "
                f"{_describe_missing_values([converted[selected]])}. Leave it out."
            )
    return True, reasons


def reject_imputation(named: Sequence[ConvertedColumn], row_count: int, complete_count: int) -> None:
    """For --dask: raise a `DataError` if `--missing auto` might impute. `named` holds the columns other than x."""
    # An upper bound, since the rows in which these columns are missing may differ.
    response_count = row_count - max((converted.missing_counts.total() for converted in named), default=0)
    if response_count - complete_count > MAX_DROPPED_PROPORTION * response_count:
        raise DataError(
            f"{response_count - complete_count:,} of {format_count(response_count, 'row')} with a response have a "
            "missing value, and --dask can't impute. To drop them, give --missing drop; to impute, leave out --dask."
        )


def find_complete_rows(columns: Sequence[ConvertedColumn]) -> Array | None:
    """Return the indices of the rows that have a value in all `columns`, or None if every row does."""
    masks = [converted.missing_mask for converted in columns if converted.missing_mask is not None]
    return np.flatnonzero(~np.logical_or.reduce(masks)) if masks else None


def report_dropped_rows(
    converted: Mapping[SelectedColumn, ConvertedColumn],
    required: Collection[SelectedColumn],
    x: Sequence[SelectedColumn],
    row_count: int,
    kept_count: int,
    warnings: list[str],
) -> None:
    """Warn of the rows dropped for missing values in `required`, and of the missing values that remain in `x`.

    Raise a `DataError` if no row is kept.
    """
    description = _describe_missing_values([converted[selected] for selected in required])
    if not kept_count:
        raise DataError(f"No rows are left once those with a missing value are dropped: {description}.")
    if kept_count < row_count:
        warnings.append(
            f"Dropped {row_count - kept_count:,} of {format_count(row_count, 'row')} for missing values: {description}."
        )
    if incomplete := [
        converted[selected] for selected in x if converted[selected].missing_counts and selected not in required
    ]:
        warnings.append(f"Some values are missing: {_describe_missing_values(incomplete)}.")


def check_weights(weights: Column, locate: Callable[[int], str]) -> None:
    """Raise a `DataError` if a weight is negative. `locate` formats a row's location."""
    if weights.values[min_index := int(weights.values.argmin())] < 0:
        raise DataError(
            f"The weight in {locate(min_index)}, column {quote(weights.name)}, is {weights.values[min_index]:g}. "
            "Weights can't be negative: correct it."
        )


def describe_zero_weight_rows(name: str, zero_weight_count: int, row_count: int) -> str:
    """Return the warning about rows with a weight of 0, or raise a `DataError` if all rows have it."""
    if zero_weight_count == row_count:
        raise DataError(f"Every weight in {quote(name)} is 0, so no row counts. Choose another column for --weights.")
    return f"Dropped {format_count(zero_weight_count, 'row')} with a weight of 0 in {quote(name)}."


def _describe_missing_values(columns: Sequence[ConvertedColumn]) -> str:
    counts_by_name = {
        converted.column.name: converted.missing_counts for converted in columns if converted.missing_counts
    }
    description = "; ".join(
        f"{quote(name)} has {_format_token_counts(missing_counts)}" for name, missing_counts in counts_by_name.items()
    )
    if any(
        converted.column.levels and any(re.match(r"\w", token) for token in converted.missing_counts)
        for converted in columns
    ):
        description += ". If that is a real level, keep it with --not-na"
    return description


def _format_token_counts(missing_counts: Mapping[str, int]) -> str:
    return format_list(
        f"{quote(token) if token else 'an empty cell'} in {format_count(count, 'row')}"
        for token, count in missing_counts.items()
    )
