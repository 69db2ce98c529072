"""The `Table` protocol that every input format implements, and the unconverted columns (cells) that it returns.

The `convert_` functions build cells from sources that store types, in which a number is never parsed from text.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from numbers import Real
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from resample_cli.columns import Array


class NumericCells(NamedTuple):
    """A column of floats, in which a missing value is NaN."""

    values: Array
    missing_counts: Counter[str]  # the number of missing values that were written as each token

    @staticmethod
    def from_values(values: Array, missing_token: str) -> NumericCells:
        """Wrap `values`, and count each NaN as `missing_token`, the source's name for a missing number."""
        return NumericCells(values, +Counter({missing_token: int(np.isnan(values).sum())}))

    @staticmethod
    def concatenate(parts: Sequence[NumericCells]) -> NumericCells:
        """Concatenate `parts`, and add up their counts of missing values."""
        missing_counts = sum((part.missing_counts for part in parts), Counter[str]())
        return NumericCells(np.concatenate([part.values for part in parts]), missing_counts)

    def take(self, mask: Array) -> NumericCells:
        """Return the rows at which the boolean `mask` is true."""
        missing_counts, removed_count = self.missing_counts.copy(), int(np.isnan(self.values[~mask]).sum())
        for token in sorted(missing_counts):  # the empty token first, since a removed total row has that one
            missing_counts[token], removed_count = (
                max(missing_counts[token] - removed_count, 0),
                max(removed_count - missing_counts[token], 0),
            )
        return NumericCells(self.values[mask], +missing_counts)

    def insert_missing(self, indices: Array) -> NumericCells:
        """Return a copy with an empty cell inserted before each of `indices`."""
        return NumericCells(np.insert(self.values, indices, np.nan), self.missing_counts + Counter({"": len(indices)}))


class TextCells(NamedTuple):
    """A dictionary-encoded column of text."""

    codes: Array  # shape (rows,): indices into `strings`
    strings: list[str]
    numeric_strings: frozenset[str] = frozenset()  # the strings that the source stores as numbers
    is_categorical: bool = False  # whether the source declares a categorical, with levels in the order of `strings`
    label_codes: tuple[tuple[str, str], ...] = ()  # each value label and its numeric code, or "" for a nonresponse

    @staticmethod
    def from_strings(cells: Iterable[str]) -> TextCells:
        """Encode `cells`, with the distinct strings in order of first appearance."""
        index: dict[str, int] = {}
        codes = [index.setdefault(cell, len(index)) for cell in cells]
        return TextCells(np.array(codes, np.int32), list(index))

    @staticmethod
    def concatenate(parts: Sequence[TextCells]) -> TextCells:
        """Concatenate `parts`, and merge their dictionaries."""
        merged = TextCells.from_strings(string for part in parts for string in part.strings)
        starts = accumulate((len(part.strings) for part in parts), initial=0)
        codes = [merged.codes[start:][part.codes] for part, start in zip(parts, starts, strict=False)]
        typed = frozenset[str]().union(*(part.numeric_strings for part in parts))
        is_categorical = all(part.is_categorical for part in parts)
        label_codes = tuple(pair for part in parts for pair in part.label_codes)
        return TextCells(np.concatenate(codes), merged.strings, typed, is_categorical, label_codes)

    def take(self, mask: Array) -> TextCells:
        """Return the rows at which the boolean `mask` is true, without the strings that no longer occur."""
        present, codes = np.unique(self.codes[mask], return_inverse=True)
        return self._replace(codes=codes, strings=[self.strings[code] for code in present.tolist()])

    def insert_missing(self, indices: Array) -> TextCells:
        """Return a copy with an empty cell inserted before each of `indices`."""
        strings = self.strings if "" in self.strings else [*self.strings, ""]
        return self._replace(codes=np.insert(self.codes, indices, strings.index("")), strings=strings)

    def decode_labels(self) -> TextCells:
        """Return a copy with each value label replaced by its numeric code."""
        codes = dict(self.label_codes)
        decoded = self.replace_strings(codes.get(string, string) for string in self.strings)
        return TextCells(decoded.codes, decoded.strings, self.numeric_strings.union(filter(None, codes.values())))

    def replace_strings(self, strings: Iterable[str]) -> TextCells:
        """Return a copy with one new string for each of the old. Those that become equal are merged."""
        if (strings := list(strings)) == self.strings:
            return self
        merged = TextCells.from_strings(strings)
        return self._replace(codes=merged.codes[self.codes], strings=merged.strings)


class DatetimeCells(NamedTuple):
    """A column that the source stores as dates or timestamps."""

    values: Array  # datetime64 in microseconds; NaT where missing

    def to_text(self) -> TextCells:
        """Format the values as ISO 8601, without a zero time or fraction. NaT becomes the empty string."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        strings = np.datetime_as_string(distinct, "us").tolist()
        # The format of pandas' to_csv, so that a DataFrame and its CSV file have the same levels.
        shortened = (string.removesuffix(".000000").removesuffix("T00:00:00") for string in strings)
        return TextCells(codes, [string.replace("NaT", "").replace("T", " ") for string in shortened])


class BinaryCells(NamedTuple):
    """A column of bytes that can't be decoded as text."""

    values: range  # a placeholder with one item for each row


Cells: TypeAlias = NumericCells | TextCells | DatetimeCells | BinaryCells


def count_cells(cells: Cells) -> int:
    """Return the number of rows in `cells`."""
    return len(cells.codes if isinstance(cells, TextCells) else cells.values)


class FileSpan(NamedTuple):
    """A range of bytes, or of Parquet row groups, that can be read independently of the rest of its file."""

    start: int
    stop: int
    first_line: int  # the 1-based number of its first line or, in Parquet, row


class Table(Protocol):
    """An open data source whose header has been read. Columns are identified by their indices in `names`."""

    names: list[str]
    decimal: str | None  # the detected decimal mark, or ASSUMED_DECIMAL_POINT; None if it is ambiguous

    def read(self, columns: Collection[int], as_text: Collection[int]) -> Mapping[int, Cells]:
        """Return the cells of `columns`, by index.

        A format may return `TextCells` for any column, and never returns `NumericCells` for those in `as_text`.
        """

    def read_head(
        self, columns: Collection[int], as_text: Collection[int], row_count: int, lines: Array | None
    ) -> Mapping[int, Cells]:
        """Return the first `row_count` rows that `read` gave, or fewer if they are slow to read. Add no warning.

        `lines` holds those rows' line numbers, for formats that have lines.
        """

    def get_line_numbers(self) -> Array | None:
        """Return each row's 1-based line number, or None for a format without lines. Call it after `read`."""


def convert_array(values: Array, as_text: bool, missing_token: str = "NaN") -> Cells:
    """Return the cells of a 1-D array. Durations become seconds, and `missing_token` is the source's name for NaN."""
    kind = values.dtype.kind
    if kind == "M":
        return DatetimeCells(values.astype("datetime64[us]"))
    if kind == "m":
        return convert_array(values / np.timedelta64(1, "s"), as_text, "NaT")
    if kind in "iuf" and not as_text:
        return NumericCells.from_values(values.astype(float), missing_token)  # a copy, to protect the caller's data
    if kind == "O":
        return convert_objects(values.tolist(), as_text, missing_token)
    distinct, codes = np.unique(values, return_inverse=True)
    text = convert_objects_to_text(distinct.tolist())
    return text._replace(codes=text.codes[codes])


def convert_objects(values: Sequence[object], as_text: bool, missing_token: str = "NaN") -> Cells:
    """Return the cells of Python objects: numeric if all are floats, integers or None, unless `as_text` is set."""
    if not as_text and set(map(type, values)) <= {float, int, type(None)}:
        with suppress(OverflowError):
            return NumericCells.from_values(np.array(values, float), missing_token)
    return convert_objects_to_text(values)


def convert_objects_to_text(values: Sequence[object]) -> TextCells:
    """Format Python objects as text, and record which were numbers. A missing value becomes the empty string."""
    from decimal import Decimal

    text = TextCells.from_strings(value if type(value) is str else _format_value(value) for value in values)
    number_types = {
        value_type for value_type in set(map(type, values)) - {bool} if issubclass(value_type, Real | Decimal)
    }
    numeric_strings = {str(value) for value in values if type(value) in number_types} if number_types else set()
    return text._replace(numeric_strings=frozenset(numeric_strings))


def convert_to_text(cells: Cells) -> TextCells:
    """Format `cells`, which must not be binary, as text."""
    if isinstance(cells, NumericCells):
        return convert_objects_to_text(cells.values.tolist())
    assert not isinstance(cells, BinaryCells)
    return cells.to_text() if isinstance(cells, DatetimeCells) else cells


def _format_value(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return ""
    string = str(value)
    return "" if string in ("nan", "NaN", "NaT") and value != value else string
