"""Normalize and sort the levels of a categorical column, and merge spelling variants such as Paris and PARIS."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.errors import format_list, quote
from resample_cli.io.cells.numbers import CellError, is_number, parse_numbers
from resample_cli.io.table import TextCells

_MAX_INTEGER_DIGITS = 100  # int() rejects very long numbers

_MAX_RARE_RATIO = 0.25  # of a variant's row count to that of the most frequent spelling


def normalize_cell(cell: str) -> str:
    """Strip the surrounding whitespace from `cell`, and apply Unicode NFC normalization."""
    if cell.isascii():
        return cell.strip(" \t\r\n\0")
    return unicodedata.normalize("NFC", cell.replace("\u00a0", " ").strip())


def normalize_levels(
    text: TextCells, missing_tokens: Collection[str], file_mark: str | None
) -> tuple[TextCells, list[str]]:
    """Return `text` with a single spelling for each level, and the levels without `missing_tokens`.

    Declared categories keep their order. Other levels sort by value if all are numbers, and otherwise by code point.
    """
    if all(cell in missing_tokens or cell.lower() in ("true", "false") for cell in text.strings):
        spellings = {cell.lower(): cell for cell in sorted(text.strings, reverse=True)}
        text = text.replace_strings(
            cell if cell in missing_tokens else spellings[cell.lower()] for cell in text.strings
        )
    if text.numeric_strings:
        text = text.replace_strings(
            cell.removesuffix(".0") if cell in text.numeric_strings else cell for cell in text.strings
        )
    if repairs := _find_mojibake(text.strings):
        text = text.replace_strings(repairs.get(cell, cell) for cell in text.strings)
    levels = [cell for cell in text.strings if cell not in missing_tokens]
    if text.is_categorical:
        return text, levels
    if "".join(levels).isdecimal() and max(map(len, levels)) < _MAX_INTEGER_DIGITS:
        return text, sorted(sorted(levels), key=int)
    if not all(map(is_number, levels)):
        return text, sorted(levels)
    # 1 and 1.0 are one code; but 01 and 1, or 1.1 and 1.10, may be two ids.
    text = text.replace_strings(
        re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell) if cell[-1:] == "0" else cell for cell in text.strings
    )
    levels = [cell for cell in text.strings if cell not in missing_tokens]
    mark = file_mark and file_mark[0]
    try:
        return text, [cell for _, cell in sorted(zip(parse_numbers(levels, mark, mark).tolist(), levels, strict=True))]
    except CellError:
        return text, sorted(levels)


def _find_mojibake(cells: list[str]) -> dict[str, str]:
    """Map each cell such as ZÃ¼rich to Zürich, if both occur, as in concatenated files of different encodings."""
    non_ascii = {cell for cell in cells if not cell.isascii()}
    repairs = {}
    for cell in non_ascii:
        with suppress(UnicodeError):
            if (mojibake := normalize_cell(cell.encode().decode("cp1252"))) in non_ascii:
                repairs[mojibake] = cell
    return repairs


def has_level_variants(levels: Sequence[str]) -> bool:
    """Return whether some `levels` differ only in case or spaces. Very many levels are ids, where case may matter."""
    return len(levels) <= limits.MAX_DASK_LEVELS and len(set(map(_fold_level, levels))) < len(levels)


def find_merged_codes(name: str, levels: Sequence[str], counts: Array, warnings: list[str]) -> Array | None:
    """Return each level's code once rare variants are merged, shape (len(levels),), or None if there are none.

    A variant that may have a meaning of its own, as in Aa and aa or in mM and MM, stays and gets a warning.
    """
    if not has_level_variants(levels):
        return None
    codes_by_key = defaultdict(list)
    for code in np.flatnonzero(counts).tolist():
        codes_by_key[_fold_level(levels[code])].append(code)
    pairs = []
    for codes in (codes for codes in codes_by_key.values() if len(codes) > 1):
        dominant = max(codes, key=counts.__getitem__)
        pairs += [(code, dominant) for code in codes if code != dominant]
    is_case_sensitive = not all(_is_recased(levels[code], levels[dominant]) for code, dominant in pairs)
    merged_codes, merged, kept = np.arange(len(levels)), [], []
    for code, dominant in pairs:
        is_rare = counts[code] <= _MAX_RARE_RATIO * counts[dominant]
        is_word = sum(map(str.isalpha, levels[code])) > 2 or levels[code].lower() == "no"
        if is_rare and is_word and not is_case_sensitive:
            merged_codes[code] = dominant
            merged.append(f"{quote(levels[code])} as {quote(levels[dominant])}")
        else:
            kept.append(f"{quote(levels[code])} from {quote(levels[dominant])}")
    messages = []
    if merged:
        messages.append(f"In {quote(name)}, read {format_list(merged, 3)}. If they are different levels, rename one.")
    if kept:
        messages.append(
            f"In {quote(name)}, only letter case or spaces distinguish {format_list(kept, 3)}. "
            "They are read as different levels; if they are the same, spell them alike."
        )
    warnings += [message for message in messages if message not in warnings]  # a column may be selected twice
    return merged_codes if merged else None


def recode_levels(column: Column, merged_codes: Array | None) -> Column:
    """Apply the result of `find_merged_codes`. The missing code, -1, is unchanged."""
    return column if merged_codes is None else column._replace(values=np.append(merged_codes, -1)[column.values])


def _fold_level(level: str) -> str:
    return " ".join(level.casefold().split())


def _is_recased(variant: str, dominant: str) -> bool:
    variant, dominant = " ".join(variant.split()), " ".join(dominant.split())
    return variant in (dominant, dominant.upper(), dominant.lower(), dominant.title(), dominant.capitalize())
