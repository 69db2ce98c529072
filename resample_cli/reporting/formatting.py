"""Format numbers with the digits that their precision supports, and escape user-supplied text."""

import math
import re

# Control characters, bidirectional overrides, and the surrogates that stand for undecodable bytes in file names.
_UNSAFE_CHARACTERS = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_MARKDOWN_SYNTAX = r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])"


def format_at_scale(value: float | None, scale: float | None, digits: int = 4) -> str:
    """Format `value` with the decimals that give `scale` this many significant digits, so that a column aligns.

    Without a `scale`, the value is its own. None is formatted as '-'.
    """
    if value is None:
        return "-"
    scale = abs(scale or value or 1)
    decimals = max(digits - 1 - _get_exponent(scale), 0)
    if value and (not 1e-4 <= scale < 1e7 or abs(value) >= max(1e4 * scale, 1e4) or abs(value) >= 1e9):
        return f"{value:.{digits - 1}e}"
    value = 0.0 if abs(value) < 1e-14 * scale else value  # rounding error
    if value and abs(value) < 10**-decimals:
        return f"{value:.1e}"
    return f"{value:.{decimals if value or decimals < 8 else 0}f}"


def format_to_precision(value: float | None, se: float | None) -> str:
    """Format `value` down to the third significant digit of its standard error `se`. None is formatted as '-'."""
    if value is None:
        return "-"
    if not se:
        return f"{value:.12g}"
    last_exponent = _get_exponent(se) - 2
    if -8 <= last_exponent <= 4 and abs(value) < 1e16:
        return f"{value:z.{min(max(-last_exponent, 0), 16 - _get_exponent(value or 1))}f}"
    return f"{value:.{min(max(_get_exponent(value) - last_exponent, 1), 16)}e}" if value else "0"


def format_percent(level: float) -> str:
    """Format a confidence level such as 0.95 as '95%'."""
    return f"{100 * level:.10g}%"


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret with escapes, such as \\x1b."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE_CHARACTERS, lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_csv_cell(text: str) -> str:
    """Quote `text` if necessary, and prefix an apostrophe if a spreadsheet would evaluate it as a formula."""
    text = escape_control_characters(text)
    if re.match(r"\s*[=+\-@]", text) and not re.fullmatch(r"-?\d+(\.\d+)?", text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text


def escape_markdown_cell(text: str) -> str:
    """Put a backslash before each character of `text` that Markdown would read as markup."""
    return re.sub(_MARKDOWN_SYNTAX, r"\\\g<0>", escape_control_characters(text))
