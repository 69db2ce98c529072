"""Parse the line ranges of --skip, --lines and --skip-lines, and format line numbers for messages."""

import re
import sys
from collections.abc import Iterable, Iterator

from resample_cli.errors import DataError, UsageError, format_count, format_list, quote
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import BinaryFile, iter_line_blocks

_END_OF_FILE = sys.maxsize


class ExcludedLines:
    """The `ranges` of line numbers, from 1, that --skip, --lines and --skip-lines exclude."""

    def __init__(self, read_options: ReadOptions) -> None:
        self.ranges = [range(1, read_options.skip + 1)] if read_options.skip else []
        self._last_start_lines: dict[str, int] = {}  # by option, the first line of its last range
        if read_options.lines is not None:
            if ".." not in read_options.lines or not (table_range := _parse_range(read_options.lines)):
                raise UsageError(
                    f"--lines can't be {quote(read_options.lines)}. Give the table's first and last line, "
                    "as in 27..57, or 27.. to go on to the end."
                )
            self.ranges += filter(None, [range(1, table_range.start), range(table_range.stop, _END_OF_FILE)])
            self._last_start_lines["--lines"] = table_range.start
        if read_options.skip_lines is not None:
            ranges = list(map(_parse_range, read_options.skip_lines.split(",")))
            if not all(ranges):
                raise UsageError(
                    f"--skip-lines can't be {quote(read_options.skip_lines)}. Give lines from 1 up, as in 2,3,40..42."
                )
            self.ranges += ranges
            self._last_start_lines["--skip-lines"] = max(line_range.start for line_range in ranges)

    def replace_with_blank_lines(self, file: BinaryFile) -> Iterator[bytes]:
        """Yield the content of `file` with the excluded lines blank, so that the other lines keep their numbers."""
        line_count = 0
        for _, block in iter_line_blocks(file):
            lines = block.splitlines(keepends=True)
            for index in self.iter_indices(line_count + 1, len(lines)):
                lines[index] = b"\r\n"  # a bare LF could merge with a preceding CR
            line_count += len(lines)
            yield b"".join(lines)
        self.check_line_count(line_count)

    def iter_indices(self, first_line: int, line_count: int) -> Iterator[int]:
        """Yield the indices of the excluded lines among the `line_count` lines that start at `first_line`."""
        for line_range in self.ranges:
            yield from range(max(line_range.start - first_line, 0), min(line_range.stop - first_line, line_count))

    def check_line_count(self, line_count: int) -> None:
        """Raise `DataError` if an option has a range that starts after the last of `line_count` lines."""
        for option, line in self._last_start_lines.items():
            if line > line_count:
                raise DataError(
                    f"{option} names line {line:,}, but there are only {format_count(line_count, 'line')}. Correct it."
                )


def _parse_range(text: str) -> range:
    """Parse N, N.. or N..M. Return an empty range if `text` is invalid."""
    match = re.fullmatch(r"([1-9]\d{0,11})(\.\.(\d{0,12}))?", text.strip())
    if not match:
        return range(0)
    last = match[3] if match[2] else match[1]
    return range(int(match[1]), int(last) + 1 if last else _END_OF_FILE)


def format_line_numbers(lines: Iterable[int]) -> str:
    """Return text such as 'line 2' or 'lines 2, 3 and 40 to 42'."""
    runs = _group_consecutive(lines)
    parts = [part for run in runs for part in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else run)]
    return f"{'line' if sum(map(len, runs)) == 1 else 'lines'} {format_list(parts, 12)}"


def format_skipped_lines_warning(lines: Iterable[int], reason: str, example_fields: Iterable[str] = ()) -> str:
    """Return the warning that `lines` were skipped for `reason`, quoting the fields of one of them if available."""
    example_text = ", ".join(filter(None, map(str.strip, example_fields)))
    suffix = f": {quote(example_text)}" if example_text else ""
    return f"Skipped {format_line_numbers(lines)}, {reason}{suffix}."


def format_line_option(lines: Iterable[int], existing_value: str | None) -> str:
    """Return a value for --skip-lines, such as '2,3,40..42', that appends `lines` to `existing_value`."""
    parts = [part for run in _group_consecutive(lines) for part in ([f"{run[0]}..{run[-1]}"] if len(run) > 2 else run)]
    return ",".join(map(str, [existing_value, *parts] if existing_value else parts))


def _group_consecutive(lines: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and line == runs[-1][-1] + 1:
            runs[-1].append(line)
        else:
            runs.append([line])
    return runs
