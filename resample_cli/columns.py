"""Named columns and row indices: the form in which the readers pass data to the engine.

A column has no missing values unless a workflow asks to keep them.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Rows: TypeAlias = Array | slice  # a slice always has its start and stop
_MIN_FIT_WEIGHT = 1e-4  # a much smaller weight changes a deviance by less than the solvers' tolerance


class Column(NamedTuple):
    """A numeric column, or a categorical one if it has `levels`."""

    name: str
    values: Array  # numbers, or codes that index `levels`; a missing value is NaN or -1
    levels: tuple[str, ...] = ()  # sorted, unless the source orders them; empty for a numeric column
    source: Hashable = None  # the name by which a backend finds it in any partition, even with its levels recoded
    original: Column | None = None  # of an imputed column: see `get_original`
    is_indicator: bool = False  # whether it is the missing indicator of other predictors
    date_format: str | None = None  # set if the values are dates, as days since 1970: how the source writes them

    def take(self, rows: Rows) -> Column:
        """Return the column restricted to `rows`, with the same levels."""
        return self._replace(values=self.values[rows], original=self.original and self.original.take(rows))

    def get_original(self) -> Column:
        """Return the column before imputation, with NaN or the code -1 for a missing value.

        In new rows, its levels are those of the training column's original, followed by any unseen ones.
        """
        return self.original or self

    def find_missing(self) -> Array:
        """Return the mask of the rows whose original value is missing."""
        original = self.get_original()
        return original.values < 0 if original.levels else np.isnan(original.values)

    def count_levels(self, rows: Rows) -> Array:
        """Return the row count of each level among `rows`."""
        return np.bincount(self.values[rows], minlength=len(self.levels))

    def drop_unused_levels(self) -> Column:
        """Return the column without the levels that no row has. If all values are missing, it becomes numeric."""
        if not self.levels:
            return self
        is_present = np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:] > 0
        if len(self.values) and not is_present.any():
            return Column(self.name, np.full(len(self.values), np.nan))
        return self.keep_levels(is_present)

    def keep_levels(self, is_present: Array) -> Column:
        """Return the column with only the levels in the mask `is_present`. Other values get the code -1."""
        levels = tuple(self.levels[level] for level in np.flatnonzero(is_present))
        return self._replace(values=np.append(np.cumsum(is_present) - 1, -1)[self.values], levels=levels)

    def to_categorical(self) -> Column:
        """Return the column as a categorical one, with a level for each distinct number."""
        if self.levels:
            return self
        distinct, codes = np.unique(self.values + 0.0, return_inverse=True)  # adding 0 converts −0 to 0
        levels = tuple(repr(value).removesuffix(".0") for value in distinct[~np.isnan(distinct)].tolist())
        return self._replace(values=np.where(codes < len(levels), codes, -1), levels=levels)  # NaN sorts last

    def recode_levels(self, levels: tuple[str, ...]) -> Column:
        """Return the column coded by `levels`, unless that is empty. A value that is not among them gets -1."""
        if levels in ((), self.levels):
            return self
        categorical, level_codes = self.to_categorical(), {level: code for code, level in enumerate(levels)}
        codes = np.array([level_codes.get(level, -1) for level in categorical.levels], int)
        return self._replace(values=codes[categorical.values], levels=levels)

    def decode_values(self) -> Array:
        """Return the values as numbers, booleans or strings, for the user's own code."""
        if not self.levels:
            return self.values
        if {level.lower() for level in self.levels} <= {"true", "false"}:
            return np.array([level.lower() == "true" for level in self.levels]).take(self.values)
        return np.array([level or None for level in self.levels], dtype=object).take(self.values)


def format_day(days: float) -> str:
    """Return `days` since 1970 as an ISO 8601 date, with the time to the second unless it is midnight."""
    return str(np.datetime64(round(days * 86400), "s")).removesuffix("T00:00:00").replace("T", " ")


def count_rows(rows: Rows) -> int:
    """Return the length of `rows`, or of each fold if they are (folds, rows)."""
    return int(rows.stop - rows.start) if isinstance(rows, slice) else rows.shape[-1]


def count_copies(rows: Rows, frequencies: Array | None) -> int:
    """Return the number of observations that `rows` stand for."""
    return count_rows(rows) if frequencies is None else int(frequencies[rows].sum())


def compute_frequency_scale(frequencies: Array) -> float:
    """Return the divisor that makes `frequencies` the weights of a fit: their mean, or less if a row is rare."""
    return float(min(frequencies.mean(), frequencies.min() / _MIN_FIT_WEIGHT))


def multiply_weights(first: Array | None, second: Array | None) -> Array | None:
    """Return the product of two arrays of weights, where None means all ones."""
    return second if first is None else first if second is None else first * second


def apply_frequencies(values: Array, frequencies: Array | None, rows: Rows = slice(None)) -> Array:
    """Return `values`, which has `rows` along its last axis, times those rows' `frequencies`."""
    return values if frequencies is None else values * frequencies[rows]


def sort_rows_by_code(codes: Array, code_count: int) -> tuple[Array, Array]:
    """Return the row indices stably sorted by code, and the (code_count + 1,) boundaries between the codes."""
    # On 8 and 16 bits a stable sort is a radix sort.
    order = np.argsort(codes.astype(np.min_scalar_type(code_count), copy=False), kind="stable")
    return order, np.concatenate([[0], np.cumsum(np.bincount(codes, minlength=code_count))])
