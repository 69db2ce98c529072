"""The options that control how a table is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from resample_cli.errors import UsageError, quote
from resample_cli.option_parsing import format_flag

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_FILE_OPTIONS = ["sep", "decimal", "skip", "encoding", "sheet", "lines", "skip_lines", "names"]


class ReadOptions(NamedTuple):
    """The user's reading options, under their keywords' names. A setting that is None is detected from the file."""

    sep: str | None = None
    decimal: str | None = None
    skip: int | None = None
    encoding: str | None = None
    sheet: str | None = None
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    lines: str | None = None
    skip_lines: str | None = None
    names: Sequence[str] = ()
    keep_all_rows: bool = False  # copied from the `ColumnRequest`
    infers_from_labels: bool = True  # whether value labels can make a column categorical; new rows follow training

    def validate(self) -> ReadOptions:
        """Return a copy whose `sep` is one character and whose lists are not None, or raise a `UsageError`."""
        sep = _SEPARATORS.get(self.sep or "", self.sep)
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
            raise UsageError(f"--sep can't be {quote(sep)}. Give one ASCII character, or the word tab or space.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal must be . or ,")
        if self.skip is not None and self.skip < 0:
            raise UsageError("--skip can't be negative.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise UsageError(f"--encoding can't be {quote(self.encoding or '')}. Try a name such as cp1250.") from None
        return self._replace(sep=sep, na=self.na or (), not_na=self.not_na or (), names=self.names or ())

    def check_applicable(self, source_description: str, *allowed: str) -> None:
        """Raise a `UsageError` if a file option other than those `allowed` is set for this source."""
        for option in _FILE_OPTIONS:
            if option not in allowed and getattr(self, option) not in (None, ()):
                raise UsageError(f"{format_flag(option)} doesn't apply to {source_description}. Leave it out.")
