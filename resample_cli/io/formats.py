"""Detect a file's format from its first bytes, so that a pipe needs no file name, and open it as a `Table`."""

import re
from collections.abc import Collection
from contextlib import ExitStack

from resample_cli.errors import DataError
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.csv.reader import CsvTable
from resample_cli.io.layout.line_ranges import ExcludedLines
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.streams import (
    decompress_file,
    open_source,
    peek_head,
    spool_to_temporary_file,
    track_file_progress,
    transcode_to_utf8,
)
from resample_cli.io.table import Table

_ROW_OPTIONS = ["decimal", "skip", "lines", "skip_lines", "names"]
_UNSUPPORTED_SIGNATURES = {
    "an Arrow or Feather file": (b"ARROW1\0", b"FEA1"),
    "an R data file": (b"RDX2\n", b"RDX3\n", b"RDA2\n", b"RDA3\n", b"X\n\0\0\0"),
    "an SQLite database": (b"SQLite format 3\0",),
    "a PDF": (b"%PDF-",),
}
_LABELLED_SIGNATURES = {  # by the suffix of pyreadstat's reader
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before Stata 13: version, byte order, file type
    "sav": rb"\$FL[23]@",
    "por": rb"(?s).{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_MARKUP_PATTERN = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table|\?xml)\b"


def open_table(
    path: str,
    read_options: ReadOptions,
    requested_names: Collection[str],
    exit_stack: ExitStack,
    warnings: list[str],
    table_bytes: int = 0,
) -> Table:
    """Open the file at `path`, or standard input for -, with the reader for its format.

    `requested_names` are the column names in the options, which help to find the header. `exit_stack` closes the files,
    and the table appends to `warnings` as it reads. `table_bytes` is the total size of all files, if this is one of
    several.
    """
    excluded_lines = ExcludedLines(read_options)
    name_keys = {normalize_name(part) for name in requested_names for part in [name, *name.split(",")]} - {"", "."}
    file = decompress_file(open_source(path, exit_stack), exit_stack)
    head = peek_head(file)
    if head.startswith(b"PAR1") and not head[:8].decode("latin_1").isprintable():
        from resample_cli.io.parquet import ParquetTable

        read_options.check_applicable("a Parquet file", "decimal")
        return ParquetTable(file)
    if head.startswith((b"PK\3", b"\xd0\xcf\x11\xe0")):
        from resample_cli.io.excel.reader import SheetTable

        read_options.check_applicable("a workbook", "sheet", *_ROW_OPTIONS)
        return SheetTable(file, read_options, excluded_lines, name_keys, warnings)
    for file_format, pattern in _LABELLED_SIGNATURES.items():
        if re.match(pattern, head):
            from resample_cli.io.labelled import LabelledTable

            return LabelledTable(file, file_format, read_options, warnings)
    for description, signatures in _UNSUPPORTED_SIGNATURES.items():
        if head.startswith(signatures):
            raise DataError(f"It is {description}. Save the table as CSV.")
    if b"<" in head and re.match(_MARKUP_PATTERN, head):
        raise DataError("It is HTML or XML. Save the table as CSV.")

    read_options.check_applicable("a text file", "sep", "encoding", *_ROW_OPTIONS)
    file = transcode_to_utf8(file, read_options.encoding, exit_stack, warnings)
    if excluded_lines.ranges:
        file = spool_to_temporary_file(
            track_file_progress(excluded_lines.replace_with_blank_lines(file), file), exit_stack
        )
    head = peek_head(file)
    if b"{" in head and re.match(rb'\s*\[\s*\{\s*"', head):
        raise DataError("It is one JSON array. Pipe it through `jq -c '.[]'` to get JSON Lines.")
    if b"{" in head and re.match(rb'(\s*(#|//|```)[^\n]*\n)?\s*\{\s*"', head):
        from resample_cli.io.jsonl import JsonLinesTable

        read_options.check_applicable("JSON Lines", "decimal", "encoding", "lines", "skip_lines")
        return JsonLinesTable(file, name_keys)
    return CsvTable(file, read_options, name_keys, warnings, table_bytes)
