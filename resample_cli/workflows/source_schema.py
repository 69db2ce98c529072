"""Record the names, order and dtypes of the source's columns, which the user's estimators and metrics receive."""

from contextlib import suppress
from typing import Any

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.models import introspection
from resample_cli.engine.models.source_schema import SourceColumn, SourceSchema
from resample_cli.errors import UsageError, format_list, quote
from resample_cli.io.column_selection import find_column, split_column_names
from resample_cli.io.dataframe import DataFrameTable
from resample_cli.io.dataset import Dataset
from resample_cli.option_parsing import reject_if, to_list
from resample_cli.options.common import AnalysisOptions


def build_source_schema(options: AnalysisOptions, dataset: Dataset, levels: tuple[str, ...]) -> SourceSchema:
    """Return the schema of `dataset`, with the classes `levels`. The order is that of --x or, for `.`, the table's."""
    names, categorical = dataset.table.names, _resolve_names(dataset, options.categorical)
    columns = [] if options.formula else [column for column in dataset.x if not column.is_indicator]
    if _has_wildcard(options, dataset):
        columns = sorted(columns, key=lambda column: names.index(column.name) if column.name in names else len(names))
    predictors = {column.name: _describe_column(column, dataset, column.name in categorical) for column in columns}
    weight_scale = float(dataset.named["weights"].values.mean()) if "weights" in dataset.named else 1.0
    return SourceSchema(build_class_labels(dataset, levels) if levels else None, predictors, weight_scale)


def build_class_labels(dataset: Dataset, levels: tuple[str, ...]) -> Array:
    """Return the source's value for each of the response's `levels`. For a file, it doesn't import pandas."""
    if isinstance(dataset.table, DataFrameTable) and dataset.named["y"].levels:
        return np.array(_describe_column(dataset.named["y"], dataset, False).decode_levels(levels))
    return np.array(_parse_levels(levels))


def check_column_selectors(options: AnalysisOptions, dataset: Dataset, model: str, estimator: Any) -> None:
    """Raise a `UsageError` if `estimator` selects columns, and a formula or the wildcard could shift them."""
    reject_if(
        options.formula and introspection.list_column_selectors(estimator),
        f"{model} selects its own columns, so it can't take the encoded terms of --formula. Use --y and --x.",
    )
    if not (introspection.selects_by_position(estimator) and _has_wildcard(options, dataset)):
        return
    names, used = dataset.table.names, {column.name for column in dataset.x}
    last_index = max(index for index, name in enumerate(names) if name in used)
    trailing = {column.name for column in dataset.named.values()}.intersection(names[last_index:])
    accounted = used | trailing | {dataset.named["y"].name} | _resolve_names(dataset, options.exclude)
    if omitted := [quote(name) for name in names if name not in accounted]:
        raise UsageError(
            f"{model} selects columns by index, and --x . omits {format_list(omitted)}, so the indices are ambiguous. "
            "List in --x the columns that the indices refer to, in order, or select the columns by name."
        )


def _has_wildcard(options: AnalysisOptions, dataset: Dataset) -> bool:
    return "." in split_column_names(dataset.table.names, to_list(options.x))


def _resolve_names(dataset: Dataset, requested: Any) -> set[str]:
    names = dataset.table.names
    return {names[find_column(names, name)] for name in split_column_names(names, to_list(requested))}


def _describe_column(column: Column, dataset: Dataset, is_declared_categorical: bool) -> SourceColumn:
    table, column = dataset.table, column.get_original()
    if isinstance(table, DataFrameTable) and column.name in table.names:
        series = table.get_series(table.names.index(column.name))
        label, dtype, values = series.name, series.dtype, []
        if column.levels:
            source_rows = np.zeros(len(column.levels) + 1, int)  # the last entry is for the code -1
            source_rows[column.values] = dataset.get_source_rows()
            values = series.iloc[source_rows[:-1]].tolist()
        elif dtype.kind not in "iufbM" and dtype != "category":  # the reader converted the values to numbers
            numbers, rows = np.unique(column.values, return_index=True)
            originals = series.iloc[dataset.get_source_rows()[rows]].tolist()
            return SourceColumn(label, dtype, {}, dict(zip(numbers.tolist(), originals, strict=True)))
    else:
        is_integer = (
            not (column.levels or column.date_format)
            and (column.values % 1 == 0).all()
            and abs(column.values).max() < 2**53
        )
        label, dtype, values = column.name, np.dtype(np.int64) if is_integer else None, _parse_levels(column.levels)
    if is_declared_categorical and dtype != "category":
        import pandas as pd

        dtype = pd.CategoricalDtype(pd.Index(values).dropna().unique())
    return SourceColumn(label, dtype, dict(zip(column.levels, values, strict=True)))


def _parse_levels(levels: tuple[str, ...]) -> list[Any]:
    """Return a file's levels as booleans, integers or floats if all of them are such literals."""
    if sorted(level.lower() for level in levels) == ["false", "true"]:
        return [level.lower() == "true" for level in levels]
    for number_type in (int, float):
        with suppress(ValueError):
            if tuple(map(str, numbers := list(map(number_type, levels)))) == levels:
                return numbers
    return list(levels)
