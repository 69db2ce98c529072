"""The groups of options that several commands share."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, Protocol, TypeAlias

from resample_cli.io.paths import get_paths
from resample_cli.option_parsing import (
    OptionalPath,
    Options,
    Strings,
    declare_option,
    format_flag,
    make_choice_parser,
    make_integer_parser,
    make_proportion_parser,
    parse_bool,
    parse_path,
    parse_string,
    parse_strings,
    reject_if,
)


class ArrayLike(Protocol):
    """A numpy array, a pandas or Polars object, or an Arrow table."""

    @property
    def shape(self) -> tuple[int, ...]: ...


DataSource: TypeAlias = "ArrayLike | Mapping[str, Any] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"
DEFAULT_LEVEL = 0.95


def is_dask_frame(data: object) -> bool:
    """Return whether `data` is a Dask DataFrame, without importing Dask."""
    dask_dataframe = sys.modules.get("dask.dataframe")  # if it isn't imported, `data` can't be one
    return dask_dataframe is not None and isinstance(data, dask_dataframe.DataFrame)


def declare_column_option(panel: str, help: str) -> Any:
    """Return the dataclass field of an option that names one column."""
    return declare_option(panel, help, "COL", parse_string)


def declare_level_option() -> Any:
    """Return the dataclass field of --level. Its default is None, so that an explicit value can be detected."""
    return declare_option(
        "Interval", "Confidence level.", "P", make_proportion_parser(DEFAULT_LEVEL), default_help=str(DEFAULT_LEVEL)
    )


class OutputOptions(Options):
    """The format of the result, and the files to write."""

    format: Literal["table", "json", "csv", "markdown"] | None = declare_option(
        "Output",
        "table, json, csv or markdown.",
        "NAME",
        make_choice_parser("table", "json", "csv", "markdown"),
        default_help="table",
    )
    output: OptionalPath = declare_option(
        "Output", "Write the result here; the extension sets the format.", "FILE", parse_path, "-o"
    )
    plot: OptionalPath = declare_option("Output", "Draw a figure: PNG, SVG or PDF.", "FILE", parse_path)

    def get_detail_paths(self) -> dict[str, OptionalPath]:
        """Return the output path of each long table, by the keyword that saves it."""
        return {}

    def list_input_paths(self) -> list[str]:
        """Return the paths of the input files, which no output may overwrite."""
        return []


class CommandOptions(OutputOptions):
    """The options of every command."""

    seed: int = declare_option(
        "Random", "A rerun with the same seed gives the same bytes.", "N", make_integer_parser(0, 2**32 - 1), default=0
    )

    def list_model_or_statistic_specs(self) -> list[Any]:
        """Return the items of --model or --stat: built-in names, FILE.py:NAME strings or Python objects."""
        return []


class InputOptions(Options):
    """The options that override what the reader detects. Each is also a field of `ReadOptions`."""

    sep: str | None = declare_option("Reading", "Separator: a character, tab or space.", "CHAR", parse_string)
    decimal: str | None = declare_option("Reading", "Decimal mark: . or ,", "CHAR", parse_string)
    skip: int | None = declare_option("Reading", "Lines to skip above the header.", "N", make_integer_parser(0))
    lines: str | None = declare_option(
        "Reading", "The lines that hold the table, header first, as in 27..57.", "RANGE", parse_string
    )
    skip_lines: str | None = declare_option("Reading", "Lines to skip, as in 2,3 or 40..42.", "SPEC", parse_string)
    names: Strings = declare_option(
        "Reading", "Names for the columns of a table that has no header.", "LIST", parse_strings
    )
    encoding: str | None = declare_option("Reading", "Text encoding, such as shift_jis.", "NAME", parse_string)
    sheet: str | int | None = declare_option("Reading", "A workbook's sheet, by name or number.", "NAME", parse_string)
    na: Strings = declare_option("Reading", "Also read this as missing.", "TOKEN", parse_strings)
    not_na: Strings = declare_option(
        "Reading", "Read this, such as NA, as a level, not as missing.", "TOKEN", parse_strings
    )


class AnalysisOptions(InputOptions, CommandOptions):
    """The options of every command that reads the user's data."""

    data: DataSource = field(kw_only=False)
    y: str | None = declare_column_option("Model", "The response.")
    x: Strings = declare_option(
        "Model", "Predictors: several with commas, or . for all the rest.", "COLS", parse_strings
    )
    formula: Strings = declare_option(
        "Model",
        "In place of --y and --x, as in 'y ~ log(a) * b + ns(c, 1..6)'. Repeat it to compare.",
        "F",
        parse_strings,
    )
    exclude: Strings = declare_option(
        "Model", "Columns to leave out of the . that means all the rest.", "COLS", parse_strings
    )
    categorical: Strings = declare_option("Model", "Treat these numeric columns as categorical.", "COLS", parse_strings)
    weights: str | None = declare_column_option("Model", "Each row's weight in the fit, the score and the statistic.")
    weight_type: Literal["sampling", "frequency"] | None = declare_option(
        "Model",
        "sampling, or frequency if --weights counts identical observations.",
        "NAME",
        make_choice_parser("sampling", "frequency"),
        default_help="sampling, but a table that looks like counts stops and asks",
    )
    stratify: str | None = declare_column_option("Dependent rows", "Keep the proportion of each level of this column.")
    group: str | None = declare_column_option("Dependent rows", "Keep rows together that share this column's value.")
    iid: bool = declare_option(
        "Dependent rows",
        "The rows are independent: skip the checks for duplicates, repeated ids, serial correlation and leakage.",
        "",
        parse_bool,
        default=False,
    )
    rng: Literal["numpy", "r"] = declare_option(
        "Random",
        "Draw as scikit-learn does (numpy), or as R does (r).",
        "NAME",
        make_choice_parser("numpy", "r"),
        default="numpy",
    )
    dask: str | object | None = declare_option(
        "Reading",
        "For out-of-core data: local, or a Dask scheduler's address. In Python, also a Client.",
        "WHERE",
        lambda value, flag: parse_string(value, flag) if isinstance(value, str) else value,
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        reject_if(self.weight_type and not self.weights, "--weight-type needs --weights, which names the column.")

    @property
    def has_sampling_weights(self) -> bool:
        return bool(self.weights) and self.weight_type != "frequency"

    @property
    def checks_weight_type(self) -> bool:
        """Whether the run must stop if the weights look like counts, because --weight-type was omitted."""
        return bool(self.weights) and not self.weight_type

    @property
    def uses_dask(self) -> bool:
        return self.dask is not None or is_dask_frame(self.data)

    @property
    def has_external_splits(self) -> bool:
        """Whether `folds` is a scikit-learn splitter or a list of index pairs, and not a number."""
        return not isinstance(getattr(self, "folds", None), int | None)

    @property
    def checks_dependence(self) -> bool:
        """Whether to check for dependent rows: False if an option states their dependence, or their independence."""
        if self.has_external_splits:
            return False
        if self.weight_type == "frequency":  # its copies are independent observations, in no order
            return False
        return not any(getattr(self, name, None) for name in ("iid", "group", "time", "fold_column", "block", "paired"))

    @property
    def paths(self) -> list[str]:
        """The paths in `data`; empty for a DataFrame or a mapping."""
        return get_paths(self.data)

    def list_input_paths(self) -> list[str]:
        from resample_cli.usercode import parse_code_path

        code_paths = map(parse_code_path, self.list_model_or_statistic_specs())
        return [str(path) for path in (*self.paths, *code_paths) if path]

    def check_rng(self, *unsupported_keywords: str) -> None:
        """With --rng r, reject a seed outside R's range and any option of `unsupported_keywords` that is set."""
        if self.rng == "r":
            reject_if(self.seed >= 2**31, f"R's seeds end at {2**31 - 1}. Lower --seed.")
            for keyword in unsupported_keywords:
                reject_if(
                    getattr(self, keyword) is not None,
                    f"--rng r covers plain resampling, not {format_flag(keyword)}. Leave one of them out.",
                )
