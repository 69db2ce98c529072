"""Parse, detect and format dates and times. They are represented as float microseconds since 1970 in UTC."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.errors import UsageError
from resample_cli.io.cells.numbers import CellError

_MICROSECONDS_PER_UNIT = {"D": 86400e6, "m": 60e6, "s": 1e6, "ms": 1e3, "us": 1}
_TIME_ONLY_EPOCH = -2208988800e6  # 1900-01-01, the date that the parser assigns to a time without one

# These formats apply after `_normalize_date`, which separates the components of a date by single spaces.
_DAY_MONTH_FORMATS = ["%m %d", "%d %m", "%d %b", "%b %d", "%d %B", "%B %d"]
YEAR_FIRST_FORMAT = "%y %m %d"
_DATE_FORMATS = [
    *(f"{first} {year}" for year in ("%Y", "%y") for first in _DAY_MONTH_FORMATS),
    *("%Y %m %d", "%Y %b %d", "%Y %B %d", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%b %y", "%d%b%Y"),
    YEAR_FIRST_FORMAT,
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M%p", " %I:%M:%S%p"]
_ZONE_FORMATS = ["", " %z", "%z", " %Z"]
_FORMAT_REMEDY = "give the spelling, such as --date-format '%d/%m/%Y'"
_PLAIN_ISO = r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?"
_MAX_NUMPY_DATES = 50_000  # numpy parses this many in less time than pandas takes to import
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_START = (
    r"(?i)((1[6-9]|20)\d\d([-/.](0?[1-9]|1[0-2])\b|\W?Q[1-4]$)|(Q[1-4]\W?|\d\d?[-/.])(19|20)\d\d$"
    r"|[0-3]?\d([-/][0-3]?\d[-/]\d\d|\.[0-3]?\d\.\d{4}|\d?\.\d\d\.\d\d\b)"
    rf"|([a-z]{{3,9}},? )?(\d{{1,4}}(st|nd|rd|th)?\W?)?{_MONTH}\W{{0,2}}\d)"
)
_DATE_COLUMN_NAME = r"(?i)date|datum|fecha|time|epoch|(\b|_)(day|month|dt|ts|at)(\b|_)"
_PREVIEW_LEVELS = 20
_MIN_PARSED_PROPORTION = 0.9  # proportion of the non-missing rows
_MICROSECONDS_PER_YEAR = 365.25 * 86400e6


def make_number_formatter(times: Array) -> Callable[[float], str]:
    """Return a function that formats one of the numeric `times`, to eight digits unless two could then be equal."""

    @cache
    def compute_precision() -> int | None:
        distinct = np.unique(times)
        return 8 if (np.diff(distinct) > 1e-7 * abs(distinct[1:])).all() and (abs(distinct) < 1e8).all() else None

    return lambda value: np.format_float_positional(value, compute_precision(), fractional=False, trim="-")


def make_date_formatter(dates: Array) -> Callable[[float], str]:
    """Return a function that formats one of `dates`, in the coarsest unit that represents all of them."""
    unit = next(unit for unit, size in _MICROSECONDS_PER_UNIT.items() if unit == "us" or not (dates % size).any())
    is_time_only = (
        unit != "D" and _TIME_ONLY_EPOCH <= dates.min() <= dates.max() < _TIME_ONLY_EPOCH + _MICROSECONDS_PER_UNIT["D"]
    )

    def format_date(value: float) -> str:
        day, _, time = str(np.datetime64(int(value), "us").astype(f"datetime64[{unit}]")).partition("T")
        return time if is_time_only else f"{day} {time}".strip()

    return format_date


def parse_datetimes(cells: Sequence[str], explicit_format: str | None) -> Array:
    """Return microseconds since 1970, shape (len(cells),). A time without a zone is in UTC.

    Without `explicit_format`, the format is inferred. Raise `CellError` if no format fits every cell, or if the order
    of the cells depends on the format or on the century.
    """
    times_by_format = (
        {explicit_format: parse_with_explicit_format(cells, explicit_format)}
        if explicit_format
        else parse_with_candidate_formats(cells)
    )
    complete = {date_format: times for date_format, times in times_by_format.items() if not np.isnan(times).any()}
    if not complete:
        is_unparsed = min(map(np.isnan, times_by_format.values()), key=np.count_nonzero)
        raise CellError(
            is_unparsed.argmax(), f"can't be read as a date of this column. Correct it, or {_FORMAT_REMEDY}."
        )
    (date_format, times), *alternatives = complete.items()
    ranks = np.unique(times, return_inverse=True)[1]
    for other_format, other_times in alternatives:
        # Days mistaken for years spread over decades, so year-first competes only if its range is smaller.
        is_plausible = other_format != YEAR_FIRST_FORMAT or np.ptp(other_times) < np.ptp(times)
        if is_plausible and (is_reordered := ranks != np.unique(other_times, return_inverse=True)[1]).any():
            component = "the year" if other_format == YEAR_FIRST_FORMAT else "the day or the month"
            raise CellError(
                is_reordered.argmax(),
                f"could have {component} first, and the order "
                f"of the rows depends on that. Write the dates as 2024-12-31, or {_FORMAT_REMEDY}.",
            )
    # Two-digit years are read as 1969 to 2068. A larger gap inside than across the ends means two centuries.
    if "%y" in date_format and np.diff(np.sort(times)).max(initial=0) > 100 * _MICROSECONDS_PER_YEAR - np.ptp(times):
        raise CellError(times.argmax(), "could be in either century. Write the years with four digits.")
    return times


def parse_with_explicit_format(cells: Sequence[str], explicit_format: str) -> Array:
    """Parse each cell by --date-format, or as NaN. Raise a `UsageError` if the format is invalid."""
    try:
        return parse_with_formats(cells, [explicit_format])
    except (ValueError, re.error) as error:
        raise UsageError(f"--date-format can't be used: {error}. Use the codes %Y, %m, %d, %H, %M and %S.") from None


def resembles_date(cell: str) -> bool:
    """Return whether `cell` starts like a date."""
    return bool(re.match(_DATE_START, cell))


def infer_timestamps(column: Column) -> Array | None:
    """Return each row's microseconds since 1970, shape (rows,), or None if `column` holds no dates or timestamps.

    A missing or unparsable value is NaN. Of several formats that fit, such as day first and month first, the one under
    which consecutive rows are closest wins. A numeric column counts only if it is named like a date.
    """
    if column.date_format:
        return column.get_original().values * _MICROSECONDS_PER_UNIT["D"]
    if not column.levels:
        return _infer_numeric_timestamps(column)
    preview = column.levels[:: len(column.levels) // _PREVIEW_LEVELS + 1]
    if 2 * sum(resembles_date(level) for level in preview) <= len(preview):
        return None
    codes = [code for code, level in enumerate(column.levels) if resembles_date(level)]
    candidates = []
    for parsed in parse_with_candidate_formats([column.levels[code] for code in codes]).values():
        by_code = np.full(len(column.levels) + 1, np.nan)  # the last is for the code -1
        by_code[codes] = parsed
        candidates.append(by_code[column.values])
    best = min(candidates, key=lambda times: (np.isnan(times).sum(), np.nansum(np.diff(times) ** 2)))
    return best if np.isfinite(best).sum() > _MIN_PARSED_PROPORTION * (column.values >= 0).sum() else None


def _infer_numeric_timestamps(column: Column) -> Array | None:
    """Recognize 20241231, 31122024, 12.2024, and Unix time from 2001 to 2096 in seconds or a decimal fraction."""
    if not re.search(_DATE_COLUMN_NAME, column.name):
        return None
    distinct = np.unique(column.values[np.isfinite(column.values)])
    if not len(distinct):
        return None
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if 1e9 <= distinct[0] / units_per_second <= distinct[-1] / units_per_second < 4e9:
            return column.values * (1e6 / units_per_second)
    cells = decode_numeric_dates(distinct)
    if not cells and 19000101 <= distinct[0] <= distinct[-1] <= 21001231:
        cells = [f"{value // 10_000:.0f}-{value // 100 % 100:02.0f}-{value % 100:02.0f}" for value in distinct]
    codes = np.where(np.isfinite(column.values), distinct.searchsorted(column.values), -1)
    return infer_timestamps(Column(column.name, codes, tuple(cells))) if cells else None


def to_epoch_microseconds(times: Array) -> Array:
    """Convert datetime64 `times` to float microseconds since 1970, with NaN for NaT."""
    microseconds: Array = (times - np.datetime64(0, "us")) / np.timedelta64(1, "us")
    return microseconds


def decode_numeric_dates(numbers: Array) -> list[str] | None:
    """Return `numbers` such as 03.2024 or 31122024 as date strings, or None unless all of them are such dates."""
    for scale, max_prefix, template in ((1e4, 12, "{0}/{2}"), (1, 3131, "{0}/{1}/{2}")):
        integers = np.round(numbers * scale)
        prefixes, years = np.divmod(integers, 10_000)
        if (
            (abs(integers - numbers * scale) < 1e-6)
            & (abs(years - 2000) < 100)
            & (prefixes >= 1)
            & (prefixes <= max_prefix)
        ).all():
            first, second = np.divmod(prefixes, 100) if scale == 1 else (prefixes, prefixes)
            if ((first >= 1) & (second >= 1) & (second <= 31)).all():
                return [template.format(*parts) for parts in np.array([first, second, years], int).T.tolist()]
    return None


def parse_with_candidate_formats(cells: Sequence[str]) -> dict[str, Array]:
    """Parse `cells` with each format that fits the first cell. A cell that doesn't fit a format is NaN under it."""
    cells = [
        re.sub(r"^(\d{4})\W?Q([1-4])$|^Q([1-4])\W?(\d{4})$", _format_quarter_as_month, cell) if "Q" in cell else cell
        for cell in cells
    ]
    times_by_format = {"ISO8601": parse_with_formats(cells, ["ISO8601"])} if re.match(r"\d{4}", cells[0]) else {}
    if times_by_format and not np.isnan(times_by_format["ISO8601"]).any():
        return times_by_format
    normalized = [_normalize_date(cell) for cell in cells]
    time_formats = [
        time_format + zone for time_format in _TIME_FORMATS for zone in _ZONE_FORMATS if time_format or not zone
    ]
    for date_format in _DATE_FORMATS:
        # Jan-21 is a spreadsheet's month; Jan 21 may be a day of an unknown year.
        if _matches_format(normalized[0], date_format, time_formats) and (
            date_format != "%b %y" or " " not in cells[0]
        ):
            times_by_format[date_format] = parse_with_formats(
                normalized, [date_format + time_format for time_format in time_formats]
            )
    return times_by_format or {
        "": parse_with_formats(normalized, [time_format.strip() for time_format in _TIME_FORMATS[1:]])
    }


def _format_quarter_as_month(match: re.Match[str]) -> str:
    return f"{match[1] or match[4]}-{3 * int(match[2] or match[3]) - 2:02}"


def _normalize_date(cell: str) -> str:
    """Remove the weekday and ordinal suffixes, and separate the components of the date by single spaces."""
    cell = re.sub(
        r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", "", cell, flags=re.IGNORECASE
    )
    date, time = re.split(r"(?=\b\d\d?:\d\d)|$", cell, maxsplit=1)
    return " ".join([*re.findall(r"[^\W_]+", date), *time.split()])


def _matches_format(cell: str, date_format: str, time_formats: list[str]) -> bool:
    for time_format in time_formats if ":" in cell else [""]:
        with suppress(ValueError):
            datetime.strptime(cell, date_format + time_format)
            return True
    return False


def parse_with_formats(cells: Sequence[str], formats: list[str]) -> Array:
    """Parse each cell with the first of `formats` that fits it, or as NaN."""
    if formats == ["ISO8601"] and len(cells) < _MAX_NUMPY_DATES and all(map(re.compile(_PLAIN_ISO).fullmatch, cells)):
        with suppress(ValueError):
            return np.array(cells, "datetime64[us]").astype(float)
    import pandas as pd

    times, text = np.full(len(cells), np.nan), pd.Index(cells)
    for date_format in formats:
        if not len(unparsed := np.flatnonzero(np.isnan(times))):
            break
        parsed = pd.to_datetime(text[unparsed], format=date_format, errors="coerce", utc=True).tz_localize(None)
        times[unparsed] = to_epoch_microseconds(parsed.to_numpy())
    return times
