"""Convert scikit-learn's calling convention, `f(X, y=values, group=values)`, to a table and column names."""

import sys
from typing import Any

from resample_cli.errors import UsageError
from resample_cli.io.paths import get_paths
from resample_cli.option_parsing import format_flag, parse_list, reject_if, split_at_commas

_COLUMN_KEYWORDS = ("y", "weights", "group", "stratify", "time", "fold_column")


def convert_array_arguments(arguments: dict[str, Any], has_predictors: bool) -> dict[str, Any]:
    """Return `arguments` with each array of `_COLUMN_KEYWORDS` appended to the data, and replaced by its name.

    Arrays match the data's rows by position. If `y` is one and the command `has_predictors`, `x` defaults to all
    columns of the data.
    """
    arrays = {keyword: arguments[keyword] for keyword in _COLUMN_KEYWORDS if _is_array(arguments.get(keyword))}
    if not arrays:
        return arguments
    from resample_cli.io.dataframe import convert_to_columns
    from resample_cli.usercode import is_user_code

    data, pandas = arguments["data"], sys.modules.get("pandas")
    reject_if(
        get_paths(data) or hasattr(data, "npartitions"),
        f"{format_flag(next(iter(arrays)))} takes one name, unless the data is in memory. Give a column's name.",
    )
    is_frame = bool(pandas and isinstance(data, pandas.DataFrame))
    table = data.copy(deep=False) if is_frame else dict(convert_to_columns(data))
    predictor_names, converted = [str(name) for name in table], dict(arguments)
    for keyword, values in arrays.items():
        name = getattr(values, "name", None)
        if pandas and isinstance(values, pandas.Series):
            _check_index(data.index if is_frame else None, values.index, keyword)
            values = values.array
        elif getattr(values, "shape", ())[1:] == (1,):
            import numpy as np

            values = np.asarray(values)[:, 0]
        if is_frame and len(values) != len(table):
            raise UsageError(f"{format_flag(keyword)} has {len(values):,} values, and the data {len(table):,} rows.")
        reject_if(
            keyword == "y" and name in predictor_names,
            "--y is a Series with the name of one of the data's columns. Give that name, or drop the column.",
        )
        name = name if isinstance(name, str) and name.strip() and name not in table else keyword
        while name in table:
            name += "_"
        table[name], converted[keyword] = values, name
    if has_predictors and "y" in arrays and arguments.get("x") is None and not arguments.get("formula"):
        # The wildcard omits ids and free text, but the user's estimator expects every column of X.
        has_user_model = any(map(is_user_code, split_at_commas(parse_list(arguments.get("model") or [], "--model"))))
        converted["x"] = predictor_names if has_user_model and not arguments.get("exclude") else "."
    return converted | {"data": table}


def _is_array(value: object) -> bool:
    return (
        hasattr(value, "__len__")
        and not isinstance(value, str)
        and (not isinstance(value, list | tuple) or len(value) > 2)
    )


def _check_index(data_index: Any, series_index: Any, keyword: str) -> None:
    """Reject a Series with the data's index labels in another order, where position and label disagree."""
    if data_index is None or len(data_index) != len(series_index) or data_index.equals(series_index):
        return
    reject_if(
        series_index.isin(data_index).all(),
        f"{format_flag(keyword)} has the data's index in another order. "
        "Use its reindex(data.index) to match rows by label, or its to_numpy() to match them by position.",
    )
