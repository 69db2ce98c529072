"""Recognize the tokens that denote a missing value."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from resample_cli.io.read_options import ReadOptions

_DEFAULT_TOKENS = ["NA", "NaN", "N/A", "NULL", "<NA>", "NaT", "?", ".", "\\N"]
_COMMON_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"]
# In every language a spreadsheet's errors are #CAPITALS with ! or ?, except some of the words for #N/A.
_SPREADSHEET_ERROR = (
    r"#(?:[¡¿]?[^\W\da-z][^\sa-z]*(?: [^\sa-z]+)? ?[!?]|\w/\w|NV|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ)|Err:\d{3}"
)


def _is_spreadsheet_error(cell: str) -> bool:
    return cell.startswith(("#", "Err:")) and bool(re.fullmatch(_SPREADSHEET_ERROR, cell))


def collect_missing_tokens(
    read_options: ReadOptions, is_numeric: bool, cells: Iterable[str] = (), has_literal_levels: bool = False
) -> set[str]:
    """Return the missing-value tokens of a numeric or categorical column, including spreadsheet errors in `cells`.

    With `has_literal_levels`, as in a DataFrame, a default token such as NA is an ordinary level.
    """
    explicit_tokens = {"", *(token.strip() for token in read_options.na)}
    if has_literal_levels and not is_numeric:
        return explicit_tokens
    default_tokens = (
        [*_DEFAULT_TOKENS, "None"] if is_numeric else [token for token in _DEFAULT_TOKENS if token != "NaT"]
    )
    spellings = {form for token in default_tokens for form in (token, token.lower(), token.upper())}
    spellings.update(_COMMON_SPREADSHEET_ERRORS, filter(_is_spreadsheet_error, cells))
    return explicit_tokens | spellings - (set() if is_numeric else set(read_options.not_na))


_DEFAULT_NUMERIC_TOKENS = collect_missing_tokens(ReadOptions(), is_numeric=True)


def is_missing_token(cell: str) -> bool:
    """Return whether `cell` is missing in a numeric column under the default options."""
    return cell.strip() in _DEFAULT_NUMERIC_TOKENS or _is_spreadsheet_error(cell.strip())


def parse_missing_sentinels(tokens: Sequence[str]) -> dict[str, float]:
    """Map each of the `tokens` that is a number to its value, so that --na -999 also matches -999.0."""
    values = {}
    for token in tokens:
        with suppress(ValueError):
            values[token] = float(token)
    return {token: value for token, value in values.items() if not math.isnan(value)}
