"""Helpers that the tests of the reader share."""

import re
from pathlib import Path

import pytest

from resample_cli.errors import DataError
from resample_cli.io import streams
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.csv import reader
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions


def force_block_parser(monkeypatch):
    """Make every CSV file use the Arrow parser, in blocks of about 90 bytes."""
    monkeypatch.setattr(reader, "MAX_RECORD_PARSER_BYTES", 0)
    monkeypatch.setattr(
        reader, "iter_line_blocks", lambda file, start, size, stop: streams.iter_line_blocks(file, start, 90, stop)
    )


def write_data_file(content):
    """Write `content`, text or bytes, to d.csv in the working directory."""
    Path("d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


def read_columns(content, x=("x", "y"), **read_options):
    """Write and load `content`. Return the values of the columns `x` as lists, and the `Dataset`."""
    write_data_file(content)
    dataset = load_dataset("d.csv", ReadOptions(**read_options), ColumnRequest(x, {}))
    return [list(column.decode_values()) for column in dataset.x], dataset


def get_read_error(content, x=("x", "y"), **read_options):
    """Return the message of the `DataError` that reading `content` raises."""
    with pytest.raises(DataError) as error_info:
        read_columns(content, x, **read_options)
    return str(error_info.value)


def parse_suggested_option(message, option):
    """Return the value that `message` suggests for `option`, as a keyword argument of `ReadOptions`."""
    value = re.search(rf"--{option} (\d+(\.\.\d*|,\d+)*)", message)[1]
    return {option.replace("-", "_"): int(value) if option == "skip" else value}
