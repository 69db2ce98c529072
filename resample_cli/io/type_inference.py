"""Infer the type of a column's cells, and convert them to numbers, categorical codes or timestamps."""

from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.io.cells.datetimes import decode_numeric_dates, parse_datetimes, to_epoch_microseconds
from resample_cli.io.cells.levels import normalize_cell, normalize_levels
from resample_cli.io.cells.missing_tokens import collect_missing_tokens, parse_missing_sentinels
from resample_cli.io.cells.numbers import (
    INFINITE_VALUE_MESSAGE,
    CellError,
    are_identifiers,
    are_measurements,
    describe_non_number,
    detect_decimal_mark,
    is_mostly_numeric,
    parse_amounts,
    strip_status_flags,
)
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import DatetimeCells, NumericCells, TextCells

# The type that a column must have: numeric, categorical, whichever is inferred, or numbers or dates.
ColumnKind: TypeAlias = Literal["numbers", "categorical", "either", "time"]

_BOOLEAN_SPELLINGS = [{"false": 0.0, "true": 1.0}, {"no": 0.0, "yes": 1.0}]
_OUT_OF_RANGE_MESSAGE = (
    f"is the column's largest number, and outside the limit of {1 / limits.MAX_MAGNITUDE:.0e} to "
    f"{limits.MAX_MAGNITUDE:.0e}. Rescale the column."
)


class ConvertedColumn(NamedTuple):
    """A converted column with all of the table's rows, and what the conversion detected in it."""

    column: Column
    missing_mask: Array | None  # shape (rows,); None if no value is missing
    missing_counts: Counter[str]  # the number of missing values that were written as each token
    is_datetime: bool = False  # whether the numbers are microseconds since 1970
    status_flags: tuple[str, ...] = ()  # the status flags that were removed from numbers
    is_declared_categorical: bool = False  # whether the source says that the column is categorical


class RowError(Exception):
    """The cell at the index `row` can't be converted. The caller adds the file, the line and the column's name."""

    def __init__(self, row: int, cell: str, reason: str) -> None:
        self.row, self.cell, self.reason = row, cell, reason


class ColumnConverter(NamedTuple):
    """The settings that convert each column of one table."""

    read_options: ReadOptions
    file_decimal_mark: str | None
    date_format: str | None = None
    has_literal_levels: bool = False  # whether a string such as NA is a level, as in a DataFrame, and not missing
    wildcard_names: frozenset[str] = frozenset()  # the names of the columns that only `--x .` selects

    def convert(self, name: str, cells: NumericCells | TextCells | DatetimeCells, kind: ColumnKind) -> ConvertedColumn:
        """Convert `cells` to a column of this `kind`, or raise a `RowError`."""
        if isinstance(cells, DatetimeCells):
            if kind == "time":
                timestamps = NumericCells.from_values(to_epoch_microseconds(cells.values), "NaT")
                return self._finish_numeric(name, timestamps)._replace(is_datetime=True)
            cells = cells.to_text()
        if isinstance(cells, NumericCells):
            converted = self._finish_numeric(name, cells)
        else:
            is_numeric = kind in ("numbers", "time") or (kind == "either" and not self.read_options.infers_from_labels)
            if cells.label_codes and is_numeric:
                cells = cells.decode_labels()
            text = cells.replace_strings(map(normalize_cell, cells.strings))
            if kind == "categorical" or (kind == "either" and text.is_categorical):
                converted = self._convert_categorical(name, text)
            else:
                converted = self._convert_text(name, text, kind)
            converted = converted._replace(is_declared_categorical=text.is_categorical)
        return self._decode_numeric_dates(converted) if kind == "time" and not self.date_format else converted

    def _decode_numeric_dates(self, converted: ConvertedColumn) -> ConvertedColumn:
        """Return timestamps if the numbers are dates written as digits, such as 31012024, and else `converted`."""
        distinct = np.unique(converted.column.values)
        strings = decode_numeric_dates(distinct[~np.isnan(distinct)])
        if not strings:
            return converted
        codes = distinct.searchsorted(converted.column.values)  # NaN sorts last, where the empty string is
        dates = self._convert_text(converted.column.name, TextCells(codes, [*strings, ""]), "time")
        return converted._replace(column=dates.column, is_datetime=True)

    def _convert_text(self, name: str, text: TextCells, kind: ColumnKind) -> ConvertedColumn:
        """Parse each distinct string once, as a date or a number, or else convert the column as categorical."""
        missing_tokens = collect_missing_tokens(self.read_options, is_numeric=True, cells=text.strings)
        counts = np.bincount(text.codes, minlength=len(text.strings))
        is_missing = np.array([string in missing_tokens for string in text.strings], bool)
        present_codes = np.flatnonzero(~is_missing & (counts > 0))
        strings = [text.strings[index] for index in present_codes.tolist()]
        is_datetime = (
            kind == "time"
            and bool(strings)
            and bool(self.date_format or not is_mostly_numeric(strings, counts[present_codes]))
        )
        strings, flags = strip_status_flags(strings)
        values: Array | None
        try:
            if is_datetime:
                values = parse_datetimes(strings, self.date_format)
            else:
                values = self._parse_numbers(name, strings, counts[present_codes], kind, text.numeric_strings)
        except CellError as error:
            index, description = error.args
            code = present_codes[index]
            raise RowError(int((text.codes == code).argmax()), text.strings[code], description) from None
        if values is None:
            return self._convert_categorical(name, text)
        values_by_code = np.full(len(text.strings), np.nan)
        values_by_code[present_codes] = values
        missing_counts = +Counter({text.strings[index]: int(counts[index]) for index in np.flatnonzero(is_missing)})
        converted = self._finish_numeric(name, NumericCells(values_by_code[text.codes], missing_counts))
        return converted._replace(is_datetime=is_datetime, status_flags=flags)

    def _parse_numbers(
        self, name: str, strings: list[str], counts: Array, kind: ColumnKind, numeric_strings: frozenset[str]
    ) -> Array | None:
        """Return the value of each of `strings`, which occur `counts` times, or None if the column is categorical."""
        if kind == "numbers" and strings:
            for mapping in _BOOLEAN_SPELLINGS:
                if all(string.lower() in mapping for string in strings):
                    return np.array([mapping[string.lower()] for string in strings])
        is_strict = not self.read_options.keep_all_rows
        if is_strict and kind == "either" and not is_mostly_numeric(strings, counts) and not are_measurements(strings):
            return None
        # A DataFrame has no file-wide mark, so each of its columns has its own.
        decimal_mark = (detect_decimal_mark(strings) if self.has_literal_levels else None) or self.file_decimal_mark
        values = parse_amounts(strings, numeric_strings, decimal_mark, self.read_options.decimal)
        if not is_strict and kind == "either" and len(strings) > 1 and np.isnan(values).all():
            return None  # the column has another format, and imputing every cell would hide that
        if is_strict and len(invalid := np.flatnonzero(~np.isfinite(values))):
            is_wildcard = name in self.wildcard_names
            if is_wildcard and kind == "either" and are_identifiers(strings):
                return None
            description = describe_non_number(strings[invalid[0]], strings, kind == "either", is_wildcard)
            raise CellError(invalid[0], INFINITE_VALUE_MESSAGE if np.isinf(values[invalid[0]]) else description)
        return values

    def _finish_numeric(self, name: str, numbers: NumericCells) -> ConvertedColumn:
        """Replace the numeric --na sentinels by NaN, and check the values' magnitude."""
        values, missing_counts = numbers.values, numbers.missing_counts.copy()
        for token, value in parse_missing_sentinels(self.read_options.na).items():
            missing_counts[token] += int((values == value).sum())
            values = np.where(values == value, np.nan, values)
        if self.read_options.keep_all_rows:
            values = np.where(np.isinf(values), np.nan, values)
            missing_counts["no number"] = int(np.isnan(values).sum()) - missing_counts.total()
        largest = max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
        if largest > limits.MAX_MAGNITUDE or 0 < largest < 1 / limits.MAX_MAGNITUDE:
            row = int(np.nanargmax(np.abs(values)))
            raise RowError(
                row, f"{values[row]:g}", INFINITE_VALUE_MESSAGE if np.isinf(largest) else _OUT_OF_RANGE_MESSAGE
            )
        return ConvertedColumn(Column(name, values), np.isnan(values) if +missing_counts else None, +missing_counts)

    def _convert_categorical(self, name: str, text: TextCells) -> ConvertedColumn:
        """Encode `text` as levels, with the code -1 for a missing value. A column without levels is all NaN."""
        missing_tokens = collect_missing_tokens(
            self.read_options, is_numeric=False, cells=text.strings, has_literal_levels=self.has_literal_levels
        )
        text, levels = normalize_levels(text, missing_tokens, self.file_decimal_mark)
        counts = np.bincount(text.codes, minlength=len(text.strings))
        missing_counts = +Counter(
            {string: int(counts[index]) for index, string in enumerate(text.strings) if string in missing_tokens}
        )
        if not levels:
            return self._finish_numeric(name, NumericCells(np.full(len(text.codes), np.nan), missing_counts))
        code_by_level = {string: index for index, string in enumerate(levels)}
        codes = np.array([code_by_level.get(string, -1) for string in text.strings], np.int32)[text.codes]
        return ConvertedColumn(
            Column(name, codes, tuple(levels)), codes < 0 if missing_counts else None, missing_counts
        )
