"""The options of `predict`."""

from collections.abc import Iterable, Mapping
from typing import Any

from resample_cli.io.paths import get_paths
from resample_cli.option_parsing import Strings, declare_option, parse_any, parse_list, parse_strings
from resample_cli.options.common import DataSource
from resample_cli.options.validation import KFoldOptions


class PredictOptions(KFoldOptions):
    """The options of `kfold`, and the rows to predict. --dask is hidden, and rejected with a reason."""

    new: "DataSource | None" = declare_option(
        "New rows", "The rows to predict: a table with the predictors' columns.", "TABLE", parse_any
    )
    dask: str | object | None = declare_option("Reading", "", "WHERE", parse_any)
    at: str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]] | None = declare_option(
        "New rows",
        "A row to predict, as COL=VALUE,COL=VALUE or, in Python, a mapping. Repeat it for more.",
        "ROW",
        parse_list,
    )
    keep: Strings = declare_option(
        "New rows", "Columns of --new to copy into the result, such as an id.", "COLS", parse_strings
    )

    def list_input_paths(self) -> list[str]:
        return [*super().list_input_paths(), *get_paths(self.new)]
