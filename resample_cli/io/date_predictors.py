"""Convert a predictor of dates or timestamps to a numeric column of days since 1970."""

import re
from collections import Counter

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.io.cells import datetimes
from resample_cli.io.cells.levels import normalize_cell
from resample_cli.io.cells.missing_tokens import collect_missing_tokens
from resample_cli.io.table import Cells, DatetimeCells, TextCells, convert_to_text
from resample_cli.io.type_inference import ColumnConverter, ConvertedColumn, RowError

MICROSECONDS_PER_DAY = 86400e6
ISO_FORMAT = "ISO8601"
_PREVIEW_COUNT = 40
_MIN_PARSED_PROPORTION = 0.9  # of the rows that are not missing
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AMBIGUOUS_MESSAGE = (
    "could have its day, month and year in another order. Write the dates as 2024-12-31, give --date-format in "
    "cross-validation and predict, or keep them as levels with --categorical."
)


def convert_dates(
    name: str, cells: Cells, converter: ColumnConverter, training_format: str | None = None
) -> ConvertedColumn | None:
    """Return `cells` as days since 1970, or None if they are not dates. A cell that isn't a date is missing.

    With `training_format`, the column is known to hold dates, and that format resolves any ambiguity.
    """
    if isinstance(cells, DatetimeCells):
        days = datetimes.to_epoch_microseconds(cells.values) / MICROSECONDS_PER_DAY
        return _build_column(name, days, training_format or ISO_FORMAT, Counter({"": int(np.isnan(days).sum())}))
    if not training_format and not (isinstance(cells, TextCells) and _may_hold_dates(cells, converter)):
        return None
    text = convert_to_text(cells)
    strings, counts = list(map(normalize_cell, text.strings)), np.bincount(text.codes, minlength=len(text.strings))
    tokens = collect_missing_tokens(converter.read_options, is_numeric=True, cells=strings)
    codes = np.flatnonzero([count > 0 and string not in tokens for string, count in zip(strings, counts, strict=True)])
    days_by_format = _parse_days([strings[code] for code in codes.tolist()], converter.date_format)
    parsed_counts = {key: counts[codes] @ np.isfinite(days) for key, days in days_by_format.items()}
    max_count = max(parsed_counts.values())
    if not training_format and max_count <= _MIN_PARSED_PROPORTION * counts[codes].sum():
        return None
    if training_format and parsed_counts.get(training_format, 0) > 0:
        date_format = training_format
    else:
        candidates = _narrow_formats(
            {key: days for key, days in days_by_format.items() if parsed_counts[key] == max_count}
        )
        (date_format, first), *alternatives = candidates.items()
        for _, other in alternatives:
            if len(differing := np.flatnonzero(np.abs(first - other) > 0)):
                code = codes[differing[0]]
                raise RowError(int((text.codes == code).argmax()), strings[code], _AMBIGUOUS_MESSAGE)
    days_by_code = np.full(len(strings), np.nan)
    days_by_code[codes] = days_by_format[date_format]
    missing_counts = Counter[str]()
    for code in np.flatnonzero(np.isnan(days_by_code)).tolist():
        missing_counts[strings[code]] += int(counts[code])
    return _build_column(name, days_by_code[text.codes], date_format, missing_counts)


def _build_column(name: str, days: Array, date_format: str, missing_counts: Counter[str]) -> ConvertedColumn:
    column = Column(name, days, date_format=date_format)
    return ConvertedColumn(column, np.isnan(days) if +missing_counts else None, +missing_counts)


def _may_hold_dates(cells: TextCells, converter: ColumnConverter) -> bool:
    """Return whether some of the distinct strings look like dates, unless the source declares them levels."""
    preview = cells.strings[:: len(cells.strings) // _PREVIEW_COUNT + 1]
    return not cells.is_categorical and bool(
        converter.date_format or any(datetimes.resembles_date(string.strip()) for string in preview)
    )


def _parse_days(strings: list[str], explicit_format: str | None) -> dict[str, Array]:
    """Return the days of `strings` under each format that may apply, or NaN. ISO dates are valid under all."""
    if explicit_format and strings:
        days = datetimes.parse_with_explicit_format(strings, explicit_format) / MICROSECONDS_PER_DAY
        if np.isfinite(days).mean() > 0.5:  # or else it is the format of another column
            return {explicit_format: days}
    is_iso = np.array([bool(_ISO_DATE.match(string)) for string in strings], bool)
    iso_days = np.full(len(strings), np.nan)
    if is_iso.any():
        times = datetimes.parse_with_formats([strings[index] for index in np.flatnonzero(is_iso)], [ISO_FORMAT])
        iso_days[is_iso] = times / MICROSECONDS_PER_DAY
    others = [
        index for index in np.flatnonzero(np.isnan(iso_days)).tolist() if datetimes.resembles_date(strings[index])
    ]
    if not others:
        return {ISO_FORMAT: iso_days}
    days_by_format = {}
    for date_format, times in datetimes.parse_with_candidate_formats([strings[index] for index in others]).items():
        days = days_by_format[date_format or ISO_FORMAT] = iso_days.copy()
        days[others] = times / MICROSECONDS_PER_DAY
    return days_by_format


def _narrow_formats(days_by_format: dict[str, Array]) -> dict[str, Array]:
    """Remove the implausible among formats that parse equally many cells."""
    if len(days_by_format) == 1:
        return days_by_format
    # Days that are mistaken for two-digit years spread over decades.
    ranges = {
        key: np.ptp(days[np.isfinite(days)]) if np.isfinite(days).any() else 0 for key, days in days_by_format.items()
    }
    if (year_first := datetimes.YEAR_FIRST_FORMAT) in ranges:
        is_narrowest = ranges[year_first] < min(value for key, value in ranges.items() if key != year_first)
        days_by_format = {key: days for key, days in days_by_format.items() if is_narrowest or key != year_first}
    # Over several years, the first of each month is far more likely than only the first days of each January.
    monthly = {key: days for key, days in days_by_format.items() if ranges[key] >= 365 and _are_month_starts(days)}
    return monthly or days_by_format


def _are_month_starts(days: Array) -> bool:
    dates = days[np.isfinite(days)].astype(np.int64).astype("datetime64[D]")
    return bool((dates == dates.astype("datetime64[M]")).all())
