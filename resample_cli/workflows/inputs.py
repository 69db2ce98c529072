"""Read the dataset that a command's options name, and describe it for the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

import numpy as np

from resample_cli import progress
from resample_cli.columns import Array, compute_frequency_scale
from resample_cli.engine.design_matrix.imputation import impute_column
from resample_cli.errors import ResampleError, format_count, format_list, quote
from resample_cli.io import frequency_weights, missing_values
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset, load_dataset
from resample_cli.io.paths import describe_source
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import reject_if, to_list
from resample_cli.options.common import AnalysisOptions, InputOptions
from resample_cli.reporting.report import Row


def make_read_options(options: InputOptions) -> ReadOptions:
    """Return the reader's options, with its defaults for those that were omitted."""
    values = {option_field.name: getattr(options, option_field.name) for option_field in fields(InputOptions)}
    return ReadOptions(**{name: value for name, value in values.items() if value is not None})


def complete_request(request: ColumnRequest, options: AnalysisOptions) -> ColumnRequest:
    """Add the options that all commands share, such as --weights and --exclude, to a command's `request`."""
    named: dict[str, tuple[str | None, ColumnKind]] = {**request.named, "weights": (options.weights, "numbers")}
    categorical = [*request.categorical, *to_list(options.categorical)]
    exclude = [*request.exclude, *to_list(options.exclude)]
    has_auto_block = getattr(options, "block", None) == "auto"
    return request._replace(
        named=named,
        categorical=categorical,
        exclude=exclude,
        sample_unused=options.checks_dependence or options.checks_weight_type or has_auto_block,
        exclude_leaks=request.exclude_leaks and not options.iid and options.weight_type != "frequency",
        missing=getattr(options, "missing", "drop"),
        has_frequencies=options.weight_type == "frequency",
    )


@contextmanager
def open_dataset(options: AnalysisOptions, request: ColumnRequest) -> Iterator[Dataset]:
    """Read the data into memory, validate its weights and yield it.

    If the block raises a `ResampleError`, the reader's warnings are attached to it, since they may explain it.
    """
    reject_if(
        options.uses_dask,
        "--dask covers cross-validation and the bootstrap, and this command needs all rows at once. "
        "Run it in memory, without --dask or a Dask DataFrame.",
    )
    with progress.enter_stage("Reading"):
        dataset = load_dataset(options.data, make_read_options(options), complete_request(request, options))
    try:
        if options.checks_weight_type:
            frequency_weights.check_weight_type(dataset)
        elif options.weight_type == "frequency":
            frequency_weights.check_frequencies(dataset)
            dataset = dataset._replace(named=dataset.named | {"frequencies": dataset.named["weights"]})
        reject_if(
            request.date_format and "time" not in dataset.named and not any(column.date_format for column in dataset.x),
            "--date-format needs --time, or a predictor whose text is in that format.",
        )
        dataset = _drop_zero_weight_rows(dataset)
        yield dataset if request.keep_missing else _impute_predictors(dataset)
    except ResampleError as error:
        error.warnings = list(dict.fromkeys([*dataset.warnings, *error.warnings]))
        raise


def _drop_zero_weight_rows(dataset: Dataset) -> Dataset:
    """Drop the rows of weight 0 with a warning, so that they can't fill a fold or a resample."""
    column = dataset.named.get("weights")
    if column is None or column.values.min() > 0:
        return dataset
    missing_values.check_weights(column, dataset.locate_row)
    rows = np.flatnonzero(column.values)
    warning = missing_values.describe_zero_weight_rows(
        column.name, dataset.used_row_count - len(rows), dataset.used_row_count
    )
    return frequency_weights.select_rows(dataset, rows)._replace(warnings=[*dataset.warnings, warning])


def _impute_predictors(dataset: Dataset) -> Dataset:
    """Impute the missing values that the reader kept in `dataset.x`, with a warning that names the columns."""
    dataset = dataset._replace(x=list(map(impute_column, dataset.x)))
    if not (counts := _count_imputed_values(dataset)):
        return dataset
    columns = format_list((f"{quote(name)} ({format_count(count, 'row')})" for name, count in counts.items()), 8)
    methods = dict.fromkeys(
        f"a categorical gets the level {column.levels[-1]}"
        if column.levels
        else "a number gets the mean and an indicator"
        for column in dataset.x
        if column.original
    )
    dataset.warnings.append(
        f"Imputed the missing values of {columns}, for any model that can't take them: {'; '.join(methods)}. "
        "To drop those rows, give --missing drop."
    )
    return dataset


def _count_imputed_values(dataset: Dataset) -> dict[str, int]:
    return {column.name: int(column.find_missing().sum()) for column in dataset.x if column.original}


def get_scaled_weights(dataset: Dataset) -> Array | None:
    """Return either type of weights, scaled for a fit so that the unit of sampling weights changes nothing."""
    if "frequencies" in dataset.named:
        frequencies = frequency_weights.get_frequencies(dataset)
        return None if frequencies is None else frequencies / compute_frequency_scale(frequencies)
    column = dataset.named.get("weights")
    if column is None or not dataset.backend.is_in_memory:  # a partition scales its own
        return column and column.values
    return column.values / column.values.mean()  # type: ignore[no-any-return]


def describe_data(options: AnalysisOptions, dataset: Dataset) -> Row:
    """Return the `data` section of a report: the source and the row counts."""
    row_count, used_count, frequencies = dataset.row_count, dataset.used_row_count, dataset.named.get("frequencies")
    if frequencies:  # the rows may have been expanded
        used_count = len(np.unique(dataset.get_source_rows()))
    return {
        "source": describe_source(options.data),
        "rows": row_count,
        "used": used_count,
        "dropped": row_count - used_count,
        "leaks": list(dataset.leak_names),
        **({"observations": int(frequencies.values.sum())} if frequencies else {}),
        **({"imputed": counts} if (counts := _count_imputed_values(dataset)) else {}),
        **({"dates": names} if (names := [column.name for column in dataset.x if column.date_format]) else {}),
    }


def add_units(coefficients: list[Row], data: Row) -> None:
    """Give each coefficient a `unit`, if the report's `data` section lists a predictor of dates."""
    if dates := data.get("dates"):
        for row in coefficients:
            row["unit"] = "per day" if row["term"] in dates else None


def get_weight_type(dataset: Dataset) -> str | None:
    """Return "frequency" or "sampling", or None without weights."""
    return "frequency" if "frequencies" in dataset.named else "sampling" if "weights" in dataset.named else None


def get_column_names(dataset: Dataset, *keywords: str) -> Row:
    """Return the name of each option's column as the file spells it, or None if the option was omitted."""
    return {keyword: dataset.named[keyword].name if keyword in dataset.named else None for keyword in keywords}
