"""What the peers share. They take the same arguments as `resample`, and print their results as a JSON list."""

import argparse
import importlib
import sys
from pathlib import Path

import pandas as pd


def read_report(path, used_columns):
    """Read a file that `datasets.write_report` wrote."""
    frame = pd.read_csv(path, usecols=used_columns, skiprows=2, na_values="Total").iloc[:-1]
    return frame.assign(y=frame.y.str.removeprefix("$").astype(float))


READERS = {
    ".report.csv": read_report,
    ".parts": lambda path, used_columns: pd.concat(
        pd.read_csv(part, usecols=used_columns) for part in sorted(Path(path).iterdir())
    ),
    ".de.csv": lambda path, used_columns: pd.read_csv(path, usecols=used_columns, sep=";", decimal=","),
    ".utf16.csv": lambda path, used_columns: pd.read_csv(path, usecols=used_columns, sep="\t", encoding="utf-16"),
    ".jsonl": lambda path, used_columns: pd.read_json(path, lines=True),
    ".parquet": lambda path, used_columns: pd.read_parquet(path, columns=used_columns),
    ".xlsx": lambda path, used_columns: pd.read_excel(path, usecols=used_columns, engine="calamine"),
    "": lambda path, used_columns: pd.read_csv(sys.stdin.buffer if path == "-" else path, usecols=used_columns),
}
COLUMN_OPTIONS = ["y", "group", "stratify", "time", "by", "diff", "paired", "weights", "fold_column"]


def parse_integer_range(spec):
    """Parse N or FIRST..LAST into a list of integers."""
    first, _, last = spec.partition("..")
    return list(range(int(first), int(last or first) + 1))


def load_user_code(spec):
    """Return the object that FILE.py:NAME names, or None for any other text."""
    module, is_code, name = (spec or "").partition(".py:")
    return getattr(importlib.import_module(module), name) if is_code else None


def load_user_statistic(spec):
    """Return the user's function of a DataFrame as a function of an array, or None if `spec` names none."""
    function = load_user_code(spec)
    return function and (lambda values: function(pd.DataFrame(values, copy=False)))


def load_arguments_and_data():
    """Parse the command line. Return the options, a DataFrame of the used columns, and one of the predictors."""
    parser = argparse.ArgumentParser()
    parser.add_argument("command")
    parser.add_argument("data")
    for name in [*COLUMN_OPTIONS, "x", "exclude", "model", "metric", "positive", "predictions", "new", "stat", "ci"]:
        parser.add_argument(f"--{name.replace('_', '-')}")
    parser.add_argument("--test")
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--degree", type=parse_integer_range, default=[1])
    parser.add_argument("--neighbors", type=parse_integer_range, default=[5])
    for name, default in [("-k", 10), ("--repeats", 1), ("-B", 10_000), ("--block", None), ("--baseline", None)]:
        parser.add_argument(name, type=int, default=default)
    for name in ["--nested", "--relative", "--in-python"]:
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    named_columns = [getattr(options, name) for name in COLUMN_OPTIONS if getattr(options, name)]
    used_columns = None if options.x == "." else [*options.x.split(","), *named_columns]
    if options.exclude:
        used_columns = lambda name: name not in options.exclude.split(",")  # noqa: E731
    frame = next(read for extension, read in READERS.items() if options.data.endswith(extension))(
        options.data, used_columns
    )
    return options, frame, frame.drop(columns=named_columns) if options.x == "." else frame[options.x.split(",")]
