"""Checks of converted columns: which of them the wildcard (`--x .`) excludes, and which may have been misread."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.diagnostics import is_disguised_response
from resample_cli.errors import DataError, format_list, quote
from resample_cli.io.cells.numbers import SAMPLE_CELL_COUNT, is_number
from resample_cli.io.column_selection import ColumnRequest, ColumnSelection, SelectedColumn
from resample_cli.io.streams import UNDECODED_BYTE_MARKER
from resample_cli.io.type_inference import ColumnKind, ConvertedColumn, RowError

UNDECODABLE_CELL_MESSAGE = "has a byte that isn't text in the file's encoding. Retype the cell, or give --encoding."
_ROW_NUMBER_REASON = "a row number or id"  # as a predictor it leaks the file's order, which often follows the outcome
LEAK_REASON = "the response in disguise"
_SPARSE_LEVELS_REASON = "text with too few rows for each level"
_MANY_LEVELS, _MIN_ROWS_PER_LEVEL = 500, 5  # so many levels with fewer rows on average, as names have, mostly fit noise

_ID_WORDS = {"id", "idx", "row", "rowid", "rownum", "rownames", "serial", "seq", "uid", "pk", "#", "№"}
# These name an id on their own, but a count in "number of rooms".
_ID_NAMES = {"no", "nr", "num", "number", "obs", "case", "record", "subject", "participant", "respondent", "patient"}
_ID_WHOLE_NAMES = {"index", "key"}  # but not "body mass index"
_QUANTITY_PATTERN = (
    r"(year|yr|jahr|année|año|quarter|month|week|day|date|hour|minute|second|time|period|trend|age|dose|rank|"
    r"temp|temperature|size|depth|distance|length|height|weight|price|t|x|conc|concentration|cycle|epoch|step|speed|pressure|level)s?"
)
_MAX_FACTOR_SETTINGS = 30  # an experiment may plausibly use this many settings of a factor once each
_PROFILE_SIZE = 10_000  # the number of smallest values that a profile keeps
_FEW_ROWS = FEW_LEVELS = 10  # this few values may be distinct, or sorted, by chance
_NO_TIES_THRESHOLD = 1e-3  # a column is an id if a measurement with its range would have no ties with less probability


class ColumnProfile(NamedTuple):
    """The summary of a column that decides whether the wildcard excludes it. Those of partitions can be merged."""

    name: str
    non_missing_count: int
    level_count: int
    # The other fields are empty unless the values are distinct integers.
    smallest_values: Array  # sorted
    first_last_max: tuple[float, ...] = ()
    step_signs: frozenset[float] = frozenset()  # the signs of the steps from row to row

    @staticmethod
    def from_column(converted: ConvertedColumn) -> ColumnProfile:
        """Summarize a converted column."""
        name, values, levels, *_ = converted.column
        non_missing_count = len(values) - converted.missing_counts.total()
        if (
            levels
            or converted.column.date_format
            or not non_missing_count
            or not all(map(_are_distinct_integers, [values[:SAMPLE_CELL_COUNT], values]))
        ):
            return ColumnProfile(name, non_missing_count, len(levels), np.zeros(0))
        values = values[~np.isnan(values)]
        step_signs = frozenset(np.unique(np.sign(np.diff(values))).tolist())
        first_last_max = values[0], values[-1], values.max()
        return ColumnProfile(
            name, non_missing_count, 0, np.sort(values)[:_PROFILE_SIZE].copy(), first_last_max, step_signs
        )

    def merge(self, later: ColumnProfile) -> ColumnProfile:
        """Combine with the profile of the rows that follow. Only `smallest_values` is checked for ties."""
        if not self.non_missing_count or not later.non_missing_count:
            return self if self.non_missing_count else later
        non_missing_count = self.non_missing_count + later.non_missing_count
        smallest_values = np.sort(np.concatenate([self.smallest_values, later.smallest_values]))
        if not (self.first_last_max and later.first_last_max and np.diff(smallest_values).all()):
            return ColumnProfile(self.name, non_missing_count, max(self.level_count, later.level_count), np.zeros(0))
        (first, last, maximum), (next_first, next_last, next_maximum) = self.first_last_max, later.first_last_max
        step_signs = self.step_signs | later.step_signs | {np.sign(next_first - last)}
        first_last_max = first, next_last, max(maximum, next_maximum)
        return ColumnProfile(
            self.name, non_missing_count, 0, smallest_values[:_PROFILE_SIZE], first_last_max, step_signs
        )


def drop_excluded_columns(
    selection: ColumnSelection, reasons: Mapping[SelectedColumn, str], request: ColumnRequest, warnings: list[str]
) -> list[SelectedColumn]:
    """Return `selection.x` without the columns in `reasons`, and warn of those. Raise a `DataError` if none is left."""
    descriptions = [
        *selection.unnamed_descriptions,
        *(f"{quote(selected.name)} ({reason})" for selected, reason in reasons.items()),
    ]
    if descriptions and request.x:
        is_overridable = {_ROW_NUMBER_REASON, LEAK_REASON, _SPARSE_LEVELS_REASON} & {*reasons.values()}
        remedy = f" To keep one, name it in {request.x_option} too." if is_overridable else ""
        warnings.append(f"{request.wildcard_name.capitalize()} leaves out {format_list(descriptions, 12)}.{remedy}")
    x = [selected for selected in selection.x if selected not in reasons]
    if request.x and not x:
        raise DataError(
            f"{request.x_option.capitalize()} finds no column to use. "
            f"It leaves out {format_list(descriptions) or 'those that other options name'}."
        )
    return x


def find_leaks(
    selection: ColumnSelection,
    converted: Mapping[SelectedColumn, ConvertedColumn],
    reasons: Mapping[SelectedColumn, str],
) -> list[SelectedColumn]:
    """Return the wildcard's columns that leak the response, unless no other predictor would remain."""
    candidates = [selected for selected in selection.wildcard_columns if selected not in reasons]
    if not candidates or "y" not in selection.named:
        return []
    y = converted[selection.named["y"]].column
    leaks = [selected for selected in candidates if is_disguised_response(converted[selected].column, y)]
    return leaks if any(selected not in reasons and selected not in leaks for selected in selection.x) else []


def find_exclusion_reason(profile: ColumnProfile, kind: ColumnKind, has_response: bool) -> str | None:
    """Return why the wildcard excludes a column, or None to keep it. `kind` is that which x must have."""
    if not profile.non_missing_count:
        return "empty"
    if profile.level_count and kind == "numbers":
        return "text"
    if is_nearly_distinct(profile.level_count, profile.non_missing_count):
        return "text that is nearly all distinct"
    if profile.level_count > max(_MANY_LEVELS, profile.non_missing_count / _MIN_ROWS_PER_LEVEL):
        return _SPARSE_LEVELS_REASON
    return _ROW_NUMBER_REASON if profile.first_last_max and _is_row_id(profile, has_response) else None


def is_nearly_distinct(level_count: int, non_missing_count: int) -> bool:
    """Return whether a column has so many levels for its rows that it is probably an id or free text."""
    return level_count > max(0.7 * non_missing_count, 2) or level_count > max(0.5 * non_missing_count, FEW_LEVELS)


def _is_row_id(profile: ColumnProfile, has_response: bool) -> bool:
    """Return whether distinct integers are named like an id or, in a model, are too dense to be measurements."""
    count, low, high = profile.non_missing_count, profile.smallest_values[0], profile.first_last_max[-1]
    words = re.findall(r"[^\W\d_]+|[#№]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", profile.name).casefold())
    span, is_monotone = high - low + 1, len(profile.step_signs) == 1
    if not 3 <= count <= span or not words:
        return False
    # The birthday problem: uniform draws have no ties with the product of the probabilities 1 - occupancy.
    occupancy = np.linspace(0, count - 1, min(count, _PROFILE_SIZE)) / span
    is_dense = count * np.log1p(-occupancy).mean() < np.log(_NO_TIES_THRESHOLD)
    if words[-1] == "id" or words[0] == "id":
        return True
    is_id_name = " ".join(words) in _ID_WORDS | _ID_NAMES | _ID_WHOLE_NAMES
    if is_id_name or _ID_WORDS.intersection(words) or words[-1] in _ID_NAMES or profile.name == "X":  # R's row names
        return bool(is_dense or (is_monotone and (span == count or (count >= _FEW_ROWS and is_id_name))))
    is_year = low >= 1800 and high <= 2100
    is_quantity = any(re.fullmatch(_QUANTITY_PATTERN, word) for word in words)
    is_row_like = count > _MAX_FACTOR_SETTINGS or (low in (0, 1) and span == count > _FEW_ROWS)
    return bool(has_response and is_dense and is_row_like and not is_year and not is_quantity)


def _are_distinct_integers(values: Array) -> bool:
    values = values[~np.isnan(values)]
    return bool((values == np.floor(values)).all() and np.diff(np.sort(values)).all())


def describe_cell_error(error: RowError, name: str) -> str:
    """Return the part of an error message that follows the cell's line: its column, its text and the cause."""
    cell = error.cell.replace(UNDECODED_BYTE_MARKER, "\\x")
    return f"column {quote(name)}: {quote(cell)} {error.reason}"


def build_binary_column_error(name: str) -> DataError:
    """Return the error for a requested column of undecodable bytes."""
    return DataError(f"{quote(name)} holds bytes that are neither numbers nor text. Leave it out.")


def warn_if_ambiguous(
    selected: SelectedColumn, converted: ConvertedColumn, non_missing_count: int, warnings: list[str]
) -> None:
    """Warn of dates, of removed status flags, and of a categorical column that might have been meant as numbers."""
    if converted.column.date_format:
        warnings.append(
            f"{quote(selected.name)} is used as time, in days since 1970-01-01. For levels, give --categorical."
        )
    if converted.status_flags:
        flags = format_list(map(quote, converted.status_flags))
        warnings.append(
            f"Removed the status flags {flags} from the numbers in {quote(selected.name)}, and kept the values."
        )
    levels = converted.column.levels
    is_distinct = len(levels) > FEW_LEVELS and is_nearly_distinct(len(levels), non_missing_count)
    evidence = "they are nearly all distinct" if is_distinct else None
    if number := next(filter(is_number, levels[:SAMPLE_CELL_COUNT]), None):
        evidence = f"it holds numbers too, such as {quote(number)}"
    if evidence and selected.kind == "either" and not converted.is_declared_categorical:
        warnings.append(
            f"{quote(selected.name)} is read as categorical, though {evidence}. To confirm that, give --categorical."
        )
