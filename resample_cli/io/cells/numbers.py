"""Parse formatted numbers, and explain why a cell is not one.

A number may have either decimal mark and thousands separators. An amount may also have a currency, a percent sign or
an accounting negative such as (1.50). Status flags, as in 11.9* or 9.8 p, are stripped before parsing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from resample_cli.columns import Array
from resample_cli.errors import quote

NOT_A_NUMBER_MESSAGE = "isn't a number."
INFINITE_VALUE_MESSAGE = "is infinite. Correct it or, if it marks a missing value, give it to --na."

SAMPLE_CELL_COUNT = 1000  # enough to infer a column's type
DECIMAL_MARK_SAMPLE_COLUMNS = 50
_DECIMAL_MARK_SAMPLE_CELLS = 300
_GROUPING_CHARACTERS = " \u00a0\u202f\u2009'’"
_OTHER_MARK = {".": ",", ",": "."}
ASSUMED_DECIMAL_POINT = ".?"  # the decimal mark of a file that has no evidence for either mark
_CONFIRMED_SUFFIX = "!"  # follows a file's decimal mark if the other mark is certainly a thousands separator
# A number that can't be a version, a month (03.2024, 2024.03) or an IP address.
_CONFIRMING_NUMBER = r"(?!(\d{1,3}\.){3}\d+$|(19|20)\d\d\.\d\d?$)(.*[.,].*[.,].*|[-+−]?(\d{3,}|0)[.,]\d+)"
_NON_PLAIN_CHARACTER = re.compile(r"[^0-9.eE+-]")

# An explicit list, since a pattern of three capitals would also match codes such as SKU 12.
_CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BRL BTC CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS INR ISK JPY KES KRW KWD "
    "KZT LKR MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK SGD THB TRY TWD TZS UAH UGX USD VND "
    "ZAR kr Kr zł Kč Ft Fr SFr Rs Rp RM TL lei руб грн лв"  # noqa: RUF001
)
_CURRENCY_SYMBOL = r"[A-Z]{0,2}[$¢-¥\u20a0-\u20c0฿֏৳円元원￥￡]"
_CURRENCY_CODE = rf"(?:{_CURRENCY_CODES.replace(' ', '|')})\.?"
_AMOUNT = (
    rf"(?P<open>[-−+(]?) *(?P<before>{_CURRENCY_SYMBOL}|%|{_CURRENCY_CODE}(?![0-9]+$)|R(?= ?\d+[., ]\d| *-$))? *"
    r"(?P<inner>[-−(]?) *"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?|[-–—])(?:[.,][-–])? *(?P<closed>\)?) *"  # noqa: RUF001
    rf"(?P<after>{_CURRENCY_SYMBOL}|[%‰]|{_CURRENCY_CODE})? *(?P<close>[-)]?)"
)
_ASCII_TRANSLATION = dict.fromkeys([0x9, 0xA0, 0x202F], 0x20) | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_NON_NUMERIC_CHARACTER = re.compile(r"[^0-9.,eE+\n -]")
_DATE_OR_TIME = re.compile(r"\d{1,4}[-/.:]\d{1,2}(?!\d)|\d{1,2}[- ][A-Za-z]{3}[- ]\d")
_DURATION = r"-?(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?|\d+ ?[hm](in)? ?\d+ ?(m|min|s)( ?\d+ ?s)?"
_MEASUREMENT = rf"[-+(]?({_CURRENCY_SYMBOL})? ?[-+]?\d[\d.,']*( ?\D{{1,8}})"
_MAX_LEVELS_WITH_UNIT = 4

# Provisional, estimated and revised. Any other letter may be a unit or a multiplier, as in 12 k, 5 m or 3 b.
_FLAG_LETTERS = "[perPE]|b?ep|be"
_FLAGGED_NUMBER = (
    rf"(.*?[\d%)])(?: *([*†‡ᵖᵉʳ]{{1,3}}|\((?:{_FLAG_LETTERS})\)|\[(?:{_FLAG_LETTERS})\])| +({_FLAG_LETTERS}))"
)
_FLAG_SAMPLE_CELLS = 50
_CENSORED_VALUE = r"(?i)[<>≤≥][^<>]*|\d[\d.,]*\+|n\.?d\.?|bdl|b?lo[dq]|tr(ace)?"
_MAX_SUGGESTED_LEVELS = 30


def _compile_number_pattern(mark: str, thousands_separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands_separator}{_GROUPING_CHARACTERS}]\d{{3}})+"
    lakh_grouped = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if thousands_separator == "," else ""
    return re.compile(rf"[-+−]?(?:(?:\d+|{grouped}{lakh_grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


class CellError(Exception):
    """A cell can't be parsed. The arguments are its index and the reason, worded to follow the quoted cell."""


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    cell = cell.strip()
    is_plain = cell.replace(".", "", 1).isdecimal()  # faster than the patterns
    return is_plain or bool(_NUMBER_PATTERNS["."].fullmatch(cell) or _NUMBER_PATTERNS[","].fullmatch(cell))


def _find_valid_marks(cell: str) -> str:
    """Return the decimal marks under which `cell` is a valid number: "", ".", "," or ".,"."""
    return ("." if _NUMBER_PATTERNS["."].fullmatch(cell) else "") + (
        "," if _NUMBER_PATTERNS[","].fullmatch(cell) else ""
    )


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the most frequent decimal mark among the unambiguous `cells`, or None if none is unambiguous.

    The mark is followed by `_CONFIRMED_SUFFIX` if the other mark is certainly a thousands separator.
    """
    marked = list(
        islice(
            (cell.strip("$€£% \t\u00a0") for cell in cells if "." in cell or "," in cell), _DECIMAL_MARK_SAMPLE_CELLS
        )
    )
    valid_marks = list(map(_find_valid_marks, marked))
    if not (counts := Counter(marks for marks in valid_marks if len(marks) == 1)):
        return None
    mark = max(".,", key=counts.__getitem__)
    evidence = (cell for cell, marks in zip(marked, valid_marks, strict=True) if marks == mark)
    return (
        mark + _CONFIRMED_SUFFIX
        if len(counts) == 1 and any(re.fullmatch(_CONFIRMING_NUMBER, cell) for cell in evidence)
        else mark
    )


def parse_plain_numbers(cells: Sequence[str]) -> Array | None:
    """Return the values, shape (len(cells),), if every cell is in Python's float syntax, and otherwise None."""
    if not _NON_PLAIN_CHARACTER.search("".join(cells)):
        with suppress(ValueError):
            return np.array(list(map(float, cells)))
    return None


def parse_numbers(cells: Sequence[str], file_mark: str | None, explicit_mark: str | None) -> Array:
    """Return the values, shape (len(cells),), with NaN for a cell that is not a number.

    `explicit_mark` is the value of --decimal, and `file_mark` the decimal mark detected in the file. Raise `CellError`
    if a cell's decimal mark is ambiguous or conflicts with the column's.
    """
    if file_mark == ASSUMED_DECIMAL_POINT:
        file_mark = None if _may_use_point_for_thousands(cells) else "."
    is_confirmed, file_mark = _CONFIRMED_SUFFIX in (file_mark or ""), explicit_mark or (file_mark and file_mark[0])
    if file_mark == "." and (values := parse_plain_numbers(cells)) is not None:
        return values
    valid_marks = [_find_valid_marks(cell) for cell in cells]
    mark = explicit_mark or _infer_column_mark(cells, valid_marks, file_mark, is_confirmed)
    translation = str.maketrans({"−": "-", mark: ".", **dict.fromkeys(_OTHER_MARK[mark] + _GROUPING_CHARACTERS)})
    for index, marks in enumerate(valid_marks):
        if marks and mark not in marks:
            conflict = f"--decimal is '{mark}'" if explicit_mark else "other cells of the column have another"
            remedy = "Correct the cell or --decimal." if explicit_mark else "Correct the cell."
            raise CellError(index, f"has the decimal mark '{marks}', and {conflict}. {remedy}")
    return np.array(
        [
            float(cell.translate(translation)) if marks else np.nan
            for cell, marks in zip(cells, valid_marks, strict=True)
        ]
    )


def _may_use_point_for_thousands(cells: Sequence[str]) -> bool:
    """Return whether the points may be thousands separators, as in 950 and 1.200.

    A program that writes three decimals would write 950.000, and one that trims zeros would write 1.2.
    """
    with_point = [cell for cell in cells if "." in cell]
    integers = [cell.lstrip("+-") for cell in cells if "." not in cell]
    if (
        not with_point
        or not integers
        or not all(_find_valid_marks(cell) == ".," for cell in with_point)
        or max(map(len, integers)) > 4
    ):
        return False
    return any(cell.endswith("0") for cell in with_point) or any(len(cell) > 2 for cell in integers)


def may_have_thousands_separator(values: Array) -> bool:
    """Return whether parsed `values` may have had a point as thousands separator, so that their text must be read."""
    # The first values usually rule it out, which avoids a full pass.
    for subset in (values[:SAMPLE_CELL_COUNT], values):
        if ((abs(subset) >= 1000) | ((subset > 0) & (subset < 1))).any():
            return False
    values = values[~np.isnan(values)]
    # Of numbers with three decimals, only one in a thousand is an integer.
    return bool(len(values) and 0.01 < np.mean(values == np.floor(values)) < 1 and (values.round(3) == values).all())


def _infer_column_mark(cells: Sequence[str], valid_marks: list[str], file_mark: str | None, is_confirmed: bool) -> str:
    """Return the decimal mark of most unambiguous cells or, if there are none, the file's."""
    counts = Counter(valid_marks)
    ambiguous_indices = [
        index for index, cell in enumerate(cells) if valid_marks[index] == ".," and ("." in cell or "," in cell)
    ]
    if counts["."] or counts[","]:
        mark = max(".,", key=counts.__getitem__)
        # One mistyped 1,5 must not turn a column of 1.234s into thousands.
        return "." if mark == "," and counts[","] == 1 and file_mark == "." and ambiguous_indices else mark
    for index in ambiguous_indices:
        if not is_confirmed and (not file_mark or file_mark not in cells[index]):
            raise CellError(
                index,
                "could have a decimal mark or a thousands separator, and the column is ambiguous. "
                "Give the decimal mark: --decimal . or --decimal ,",
            )
    return file_mark or "."


def is_amount(cell: str) -> bool:
    """Return whether `cell` is a number, with or without a currency or percent sign."""
    return is_number(cell) or _split_amount(cell) is not None


def is_number_or_date(cell: str) -> bool:
    """Return whether `cell` is an amount, a date or a time, which are common in data rows and rare in headers."""
    return is_amount(cell) or bool(_DATE_OR_TIME.match(cell.strip()))


def is_duration(cell: str) -> bool:
    """Return whether `cell` is a duration such as 0:11:00 or 1h 5m."""
    return bool(re.fullmatch(_DURATION, cell))


def are_measurements(cells: Sequence[str]) -> bool:
    """Return whether most `cells` are durations or numbers with a unit.

    A few distinct values, such as 5mg and 10mg, are categorical levels, as are 1a and 2b.
    """
    cells = cells[:SAMPLE_CELL_COUNT]
    matches = [match for match in map(re.compile(_MEASUREMENT).fullmatch, cells) if match]
    modal_unit_count = max(Counter(match[2].strip() for match in matches).values(), default=0)
    unambiguous_count = sum(bool(match[1] or re.search(r"\d[.,]\d|\d \w", match[0])) for match in matches)
    count = max(modal_unit_count, unambiguous_count)
    has_currency = any(match[1] for match in matches)
    if 2 * count > len(cells) and (count > _MAX_LEVELS_WITH_UNIT or has_currency):
        return True
    return 2 * sum(map(is_duration, cells)) > len(cells)


def parse_amounts(
    cells: list[str], numeric_strings: frozenset[str], file_mark: str | None, explicit_mark: str | None
) -> Array:
    """Parse `cells` as `parse_numbers` does, after removing their common currency or percent sign.

    `numeric_strings` are the cells that the source stores as numbers. They are in Python's float syntax.
    """
    if not numeric_strings:
        return parse_numbers(_strip_units(cells), file_mark, explicit_mark)
    if numeric_strings.issuperset(cells):
        return np.array(list(map(float, cells)))
    # Substitute an integer for each stored number: it is valid under any decimal mark. Only zero is valid in any unit.
    substituted = [f"{np.ceil(min(abs(float(cell)), 999)):.0f}" if cell in numeric_strings else cell for cell in cells]
    values = parse_numbers(_strip_units(substituted), file_mark, explicit_mark)
    values[[cell in numeric_strings for cell in cells]] = [float(cell) for cell in cells if cell in numeric_strings]
    return values


def is_mostly_numeric(cells: list[str], counts: Array) -> bool:
    """Return whether half of the rows, or half of the distinct `cells`, are numbers or censored values such as <3.

    `counts`, shape (len(cells),), holds each cell's row count. Only a sample of the cells is examined.
    """
    step = len(cells) // SAMPLE_CELL_COUNT + 1
    is_numeric = np.array([is_amount(cell.lstrip("<>≤≥=~")) for cell in cells[::step]], bool)
    if step > 1 and counts.max() > counts.sum() / 2:
        return is_amount(cells[counts.argmax()]) or 2 * is_numeric.sum() >= len(is_numeric)
    return bool(2 * is_numeric.sum() >= len(is_numeric) or 2 * counts[::step][is_numeric].sum() >= counts[::step].sum())


def _strip_units(cells: Sequence[str]) -> Sequence[str]:
    """Remove the unit from each amount, and leave other cells unchanged. Raise `CellError` for mixed units."""
    joined = "\n".join([*cells, ""])
    if not _NON_NUMERIC_CHARACTER.search(joined) and "-\n" not in joined:
        return cells
    amounts = [(cell, "") if is_number(cell) else _split_amount(cell) or (cell, None) for cell in cells]
    units = Counter(unit for _, unit in amounts if unit)
    modal_unit = max(units, key=units.__getitem__, default="")
    for index, (number, unit) in enumerate(amounts):
        # Ledgers put the currency on only some lines, but 0.05 among percentages could be 5% or 0.05%.
        may_omit_unit = unit == "" and (modal_unit not in "%‰" or not number.strip("0.,"))
        if unit not in (modal_unit, None) and not may_omit_unit:
            remedy = "Give the whole column in one unit."
            if unit == "" and 2 * units[modal_unit] < len(amounts):
                index = [unit for _, unit in amounts].index(modal_unit)
                raise CellError(index, f"has a {quote(modal_unit)}, which other cells lack. {remedy}")
            raise CellError(index, f"lacks the {quote(modal_unit)} of other cells. {remedy}")
    return [number for number, _ in amounts]


def _split_amount(cell: str) -> tuple[str, str] | None:
    """Return the signed number and the unit of an amount, or None if `cell` is not an amount."""
    cell = cell.strip().translate(_ASCII_TRANSLATION)
    # Most text has letters that are in no currency code. Rejecting it here avoids compiling the pattern.
    if cell.isalpha() or any(letters not in _CURRENCY_CODES for letters in re.findall("[a-z]+|[A-Z]{3,}", cell)):
        return None
    match = re.fullmatch(_AMOUNT, cell)
    if not match or (match["before"] and match["after"] and not match["after"].isalpha()):
        return None
    unit = (match["before"] or "") + (match["after"] or "")
    signs = (match["open"] + match["inner"] + match["closed"] + match["close"]).replace("−", "-")
    if not match["digits"][-1].isdigit():  # a spreadsheet's accounting format writes zero as $ - or - €
        return ("0", unit) if unit not in "%‰" and not signs else None
    if signs not in ("", "+", "-", "()") or not is_number(match["digits"]):
        return None
    return ("-" if signs in ("-", "()") else "") + match["digits"], unit


def strip_status_flags(cells: list[str]) -> tuple[list[str], tuple[str, ...]]:
    """Return `cells` without their status flags, and the sorted distinct flags.

    Nothing is removed unless some number has no flag, since 3* and 4* alone are levels.
    """
    if not any(map(is_amount, cells[:: len(cells) // _FLAG_SAMPLE_CELLS + 1])):
        return cells, ()
    stripped, flags = list(cells), set()
    for index in [index for index, cell in enumerate(cells) if not cell[-1:].isdigit()]:
        if (match := re.fullmatch(_FLAGGED_NUMBER, cells[index])) and is_amount(match[1]):
            stripped[index] = match[1]
            flags.add("pence" if match[3] == "p" and match[1].isdigit() else match[2] or match[3])
    if "pence" in flags and any(re.search(r"£|\.\d\d$", cell) for cell in stripped):  # 50 p beside 1.20
        return cells, ()
    return stripped, tuple(sorted({flag.replace("pence", "p") for flag in flags}))


def describe_non_number(cell: str, cells: Sequence[str], may_be_categorical: bool, may_be_excluded: bool) -> str:
    """Return why `cell` is invalid in a numeric column, with at most two remedies. `cells` are the distinct cells.

    --na is suggested only for text that may mean a missing value, and --categorical only for numbers that may be codes.
    """
    if cell.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return INFINITE_VALUE_MESSAGE
    if re.fullmatch("[-–—−]+", cell):  # noqa: RUF001
        return f"{NOT_A_NUMBER_MESSAGE} If it means zero, write 0. If it means a missing value, give --na {quote(cell)}"
    if re.fullmatch(_CENSORED_VALUE, cell):
        remedy = (
            f"{NOT_A_NUMBER_MESSAGE} It is censored, and dropping its row would bias the result. "
            "Replace it with a number"
        )
    elif are_measurements(cells) or is_duration(cell):
        remedy = "isn't a plain number. Write the column as numbers in one unit"
    elif re.search(r"\d", cell):
        remedy = f"{NOT_A_NUMBER_MESSAGE} Write it as a plain number, in the unit of the other cells"
    else:
        remedy = f"{NOT_A_NUMBER_MESSAGE} If it means a missing value, give --na {quote(cell)}; otherwise correct it"
    has_decimals = any(re.search(r"\d[.,]\d", other) for other in cells[:SAMPLE_CELL_COUNT])
    has_few_levels = len(cells) <= _MAX_SUGGESTED_LEVELS
    if may_be_categorical and ((has_few_levels and not has_decimals) or (_is_identifier(cell) and not may_be_excluded)):
        return f"{remedy}. If the column holds categories or codes, name it in --categorical."
    return f"{remedy}. If the column isn't needed, name it in --exclude." if may_be_excluded else f"{remedy}."


def _is_identifier(cell: str) -> bool:
    """Return whether `cell` is an alphanumeric code such as QX 95704, C536379 or A/5 21171."""
    return bool(re.fullmatch(r"[A-Z][A-Z\d ./_#-]*\d{3}[A-Z]?", cell))


def are_identifiers(cells: Sequence[str]) -> bool:
    """Return whether `cells` are long integers mixed with codes, as ticket numbers are, rather than measurements."""
    digits = [cell.removesuffix(".0") for cell in cells]
    lengths = [len(cell) for cell in digits if cell.isdecimal()]
    others = [cell for cell in digits if not cell.isdecimal()]
    code_count = sum(_is_identifier(cell) and not is_amount(cell) for cell in others)
    are_long = 2 * sum(length >= 4 for length in lengths) > len(lengths)
    return are_long and 2 * code_count > len(others) and (code_count > 1 or len(set(lengths)) == 1)
