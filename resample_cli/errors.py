"""The errors that a user can act on, and helpers that format their messages.

Each message gives the cause, the location and the remedy.
"""

import importlib.util
from collections.abc import Iterable, Sequence


class ResampleError(Exception):
    """The base class of this package's errors. `status` is the exit status of the command line."""

    status = 1
    warnings: Sequence[str] = ()  # collected before the error, which they may explain


class DataError(ResampleError):
    """The data or a file can't give an answer."""


class UsageError(ResampleError):
    """An option is invalid, or conflicts with another."""

    status = 2


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise a `DataError` with installation advice if the optional dependency `module` is not installed."""
    if importlib.util.find_spec(module) is None:
        raise DataError(
            f"{purpose} needs the extra '{extra}'. Install it with: pip install \".[{extra}]\" "
            f"(in your clone of resample), or: pip install {module}"
        )


def format_list(items: Iterable[object], max_items: int = 6) -> str:
    """Join `items` as 'a, b and c', or as 'a, b and 4 more' if there are over `max_items`."""
    names = [str(item) for item in items]
    if len(names) > max_items:
        return f"{', '.join(names[:max_items])} and {len(names) - max_items:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return '1 row' or '1,200 rows'. The plural of `noun` must end in a plain 's'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quote(text: str, max_length: int = 60) -> str:
    """Put user-supplied `text` in quotes, truncated to `max_length` characters."""
    return f"'{text}'" if len(text) <= max_length else f"'{text[:max_length]}...'"
