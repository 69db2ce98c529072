"""Detect the separator and the layout of a text table from a sample of its first lines."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from resample_cli.errors import DataError
from resample_cli.io.csv.record_parser import (
    WHITESPACE_SEPARATOR,
    has_valid_quoting,
    iter_text_lines,
    normalize_quote_escapes,
    parse_records,
)
from resample_cli.io.layout.header_detection import (
    HEADER_SAMPLE_ROWS,
    Header,
    TableLayout,
    build_no_table_error,
    choose_header,
    count_requested_names,
    detect_layout,
)
from resample_cli.io.layout.row_shape import Record, find_mode
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import BINARY_FILE_MESSAGE, HEAD_BYTES, BinaryFile, count_lines, iter_line_blocks

# Commas and spaces also occur inside cells, so they lose a tie.
_SEPARATORS = ["\t", ";", "|", ",", WHITESPACE_SEPARATOR]
_SAMPLE_CHARACTERS, _MIN_SAMPLE_ROWS = 1 << 18, 10  # a sample of wide rows ends after both
_MAX_SAMPLE_LINES = 1_000_000  # including blank lines
_BLANK_BLOCK_BYTES = 1 << 16
_CONTROL_CHARACTERS = r"[\x00-\x08\x0e-\x1a\x1c-\x1f]"
_MAX_CONTROL_COUNT, _MAX_CONTROL_PROPORTION = 2, 0.05  # a file with more than their sum is binary


class _Sample(NamedTuple):
    """The first lines of a table, with the line number and byte offset at which they start."""

    lines: list[str]
    first_line: int
    offset: int
    comment_lines: list[int]  # line numbers of the comments above the sample
    separator: str | None  # from Excel's line sep=;


class _Candidate(NamedTuple):
    """The sample as parsed with one separator. A higher `score` is better."""

    score: tuple[float, ...]
    separator: str
    records: list[Record]
    header: Header


def detect_dialect(
    file: BinaryFile, read_options: ReadOptions, requested_names: Collection[str]
) -> tuple[str, TableLayout, int]:
    """Return the separator, the layout, and the byte offset of the first data row.

    `requested_names` are the normalized column names on the command line.
    """
    sample = _read_sample(file, read_options.lines is not None)
    head = "".join(sample.lines)[:HEAD_BYTES]
    if len(re.findall(_CONTROL_CHARACTERS, head)) > _MAX_CONTROL_COUNT + _MAX_CONTROL_PROPORTION * len(head):
        raise DataError(BINARY_FILE_MESSAGE)
    _, separator, records, header = _choose_separator(sample, read_options, requested_names)
    first_row = records[header.position + 1 : header.position + 2]
    starts_with_quote = any(sample.lines[line - sample.first_line].lstrip().startswith('"') for line, _, _ in first_row)
    layout = detect_layout(
        records, header, read_options, requested_names, separator, sample.comment_lines, starts_with_quote
    )
    header_text = "".join(sample.lines[: layout.last_header_line + 1 - sample.first_line])
    return separator, layout, sample.offset + len(header_text.encode())


def _choose_separator(sample: _Sample, read_options: ReadOptions, requested_names: Collection[str]) -> _Candidate:
    text, explicit_separator = "".join(sample.lines), read_options.sep or sample.separator
    present = [
        separator
        for separator in _SEPARATORS
        if separator in text or (separator == WHITESPACE_SEPARATOR and "\t" in text)
    ]
    # A separator that doesn't occur gives one column, so one such is enough.
    absent = [separator for separator in _SEPARATORS if separator not in present][:1]
    perfect_score = (1 if read_options.names else count_requested_names(requested_names), True, True, 0, 1)
    candidates = []
    for separator in [explicit_separator] if explicit_separator else present + absent:
        if candidate := _score_separator(sample, separator, read_options, requested_names):
            if explicit_separator or candidate.score == perfect_score:
                return candidate
            candidates.append(candidate)
    if not candidates:
        raise build_no_table_error(read_options)
    return max(candidates, key=lambda candidate: (candidate.score, -_SEPARATORS.index(candidate.separator)))


def _read_sample(file: BinaryFile, is_exact: bool) -> _Sample:
    """Read from the first non-blank line or, if the file starts with comments, from the last: it may be the header."""
    first_line, offset, separator = 1, 0, None
    for start, block in iter_line_blocks(file, size=_BLANK_BLOCK_BYTES):  # much faster than line by line
        if block.strip():
            break
        first_line, offset = first_line + count_lines(block), start + len(block)
    lines = iter_text_lines(file, offset)
    sample_lines: list[str] = []
    comment_lines: list[int] = []
    for line in lines:
        separator_match = None if sample_lines else re.fullmatch(r'"?sep=(.)"?[\s;,]*', line)
        is_comment = line.startswith("#") and not is_exact
        if is_comment and sample_lines:
            comment_lines.append(first_line)
            first_line += len(sample_lines)
            offset += len("".join(sample_lines).encode())
            sample_lines = []
        if separator_match or not (sample_lines or line.strip()):
            first_line += 1
            offset += len(line.encode())
            separator = separator_match[1] if separator_match else separator
            continue
        sample_lines.append(line)
        if line.strip() and not is_comment:
            break
    sample_lines += _take_sample_lines(lines)
    while sample_lines and not sample_lines[-1].strip():
        sample_lines.pop()
    return _Sample(sample_lines, first_line, offset, comment_lines, separator)


def _take_sample_lines(lines: Iterator[str]) -> Iterator[str]:
    character_count = row_count = 0
    for line in islice(lines, _MAX_SAMPLE_LINES):
        yield line
        character_count, row_count = character_count + len(line), row_count + bool(line.strip())
        if row_count >= HEADER_SAMPLE_ROWS or (character_count > _SAMPLE_CHARACTERS and row_count > _MIN_SAMPLE_ROWS):
            break


def _score_separator(
    sample: _Sample, separator: str, read_options: ReadOptions, requested_names: Collection[str]
) -> _Candidate | None:
    records = list(parse_records(sample.lines, separator, sample.first_line, check_quotes=False))
    if not records:
        return None
    header = choose_header(records, read_options, requested_names, separator == WHITESPACE_SEPARATOR)
    widths = [len(fields) for _, _, fields in records[header.position + 1 :]]
    width = find_mode(widths) or len(header.fields)
    has_multiple_columns = len(header.fields) > 1 and width > 1
    table_lines = sample.lines[records[max(header.position, 0)][0] - sample.first_line :]
    has_quotes = any('"' in line for line in table_lines)
    is_valid = not has_quotes or has_valid_quoting(
        (normalize_quote_escapes(line, separator) for line in table_lines), separator
    )
    modal_width_proportion = widths.count(width) / max(len(widths), 1)
    score = (
        header.match_count,
        has_multiple_columns and header.missing_field_count < 2,
        is_valid,
        -min(header.missing_field_count, 2),
        modal_width_proportion,
    )
    return _Candidate(score, separator, records, header)
