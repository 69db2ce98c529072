"""Read the rows of --new or --at, encode them like the training rows, and compute their forecast horizons.

No row is dropped: a missing value is imputed, and it and an unseen level get a note.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, format_day
from resample_cli.engine.design_matrix.imputation import find_unknown_values, impute_new_column
from resample_cli.engine.prediction.selected_model import SelectedModel
from resample_cli.errors import DataError, UsageError, format_count, format_list, quote
from resample_cli.io.cells.missing_tokens import is_missing_token
from resample_cli.io.cells.numbers import is_number
from resample_cli.io.column_selection import ColumnRequest, find_column, normalize_name
from resample_cli.io.dataset import Dataset, load_dataset
from resample_cli.io.date_predictors import MICROSECONDS_PER_DAY
from resample_cli.io.paths import LineRangeError, get_paths, prefix_errors_with_file
from resample_cli.io.read_options import ReadOptions
from resample_cli.io.table import NumericCells, TextCells
from resample_cli.io.type_inference import ColumnConverter, RowError
from resample_cli.option_parsing import make_value_error, reject_if, to_list
from resample_cli.options.predict import PredictOptions
from resample_cli.workflows import inputs
from resample_cli.workflows.model_columns import ModelColumns

IMPUTATION_SUMMARY = "A value is missing or a level is new in"
EXTRAPOLATION_SUMMARY = "The model must extrapolate for"
_EXTRAPOLATION_MARGIN = 0.05  # the proportion of a column's training range that a new value may exceed it by
_DAY_AND_MONTH = re.compile(r"(\d\d?)\W(\d\d?)\W\d{2,4}\b")


class NewRows(NamedTuple):
    """The rows to predict, with the level codes of the training data."""

    columns: list[Column]  # imputed; see `Column.get_original`
    dataset: Dataset
    times: Column | None  # the --time column as it was read, if the new rows have it


def parse_at_rows(options: PredictOptions) -> list[dict[str, Any]]:
    """Return each row of --at as a mapping from column name to value. Lists in a mapping are broadcast."""
    rows = []
    for entry in to_list(options.at):
        if isinstance(entry, Mapping):
            columns = [np.array(values, object).ravel() for values in entry.values()]
            reject_if(
                len(set(map(len, columns)) - {1}) > 1, "The lists in --at differ in length. Give each row every value."
            )
            columns = list(np.broadcast_arrays(*columns))
            rows += [dict(zip(map(str, entry), values, strict=True)) for values in zip(*columns, strict=True)]
            continue
        pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]+=)", str(entry))]
        if not all(equals for _, equals, _ in pairs) or len({name for name, _, _ in pairs}) < len(pairs):
            raise make_value_error("--at", entry, "Give each predictor once, as in horsepower=98,weight=2500.")
        rows.append({name.strip(): value.strip() for name, _, value in pairs})
    return rows


def resolve_at_rows(options: PredictOptions, training: Dataset) -> list[dict[str, Any]]:
    """Return the rows of --at under the training table's column names, with None for an empty value."""
    names = list(dict.fromkeys([*(column.name for column in training.x), *training.table.names]))
    try:
        with prefix_errors_with_file("--at"):
            return [
                {names[find_column(names, name)]: None if str(value) == "" else value for name, value in row.items()}
                for row in parse_at_rows(options)
            ]
    except DataError as error:
        raise UsageError(str(error)) from None


def check_new_exists(options: PredictOptions) -> None:
    """Report a wrong --new path or --keep column before any model is fitted."""
    reject_if(options.keep and options.new is None, "--keep copies columns of --new. Give that, or leave --keep out.")
    paths = get_paths(options.new)
    if not all(path == "-" or Path(path).exists() for path in paths):
        _load_new(options, ColumnRequest(["."], {}))
    if options.keep and all(Path(path).is_file() for path in paths):  # a stream can be read only once
        _load_new(options, ColumnRequest([], {}, keep_all_rows=True, verbatim=to_list(options.keep)))


def read_new_rows(
    options: PredictOptions, training: Dataset, required: Sequence[Column], is_scored: bool = False
) -> NewRows:
    """Read the `required` columns of `training.x` from --new or --at, and the --time column if it is there.

    If `is_scored`, the table is checked like the training table, so that a row of totals is no observation.
    """
    _check_array_width(options.new, training)
    names = [new_column.name for new_column in required]
    categorical = [new_column.name for new_column in required if new_column.levels]
    time_name = training.named["time"].name if "time" in training.named else None
    # A row's note says what is missing there. With no column to read, the frame gives the number of rows.
    request = ColumnRequest(
        names, {}, categorical=categorical, with_frame=not names, keep_missing=True, warn_of_missing=False
    )
    date_formats = {column.name: column.date_format for column in required if column.date_format}
    request = request._replace(
        keep_all_rows=not (options.at or is_scored),
        date_formats=date_formats or None,
        date_format=options.date_format if date_formats else None,
        verbatim=to_list(options.keep),
    )
    if time_name and time_name not in names:
        # Among x, unlike among the named columns, a missing time drops no row. `_convert_times` parses the dates.
        as_text = [time_name] if _has_dates(training) else []
        request = request._replace(x=[*names, time_name], categorical=[*categorical, *as_text], optional=[time_name])
    dataset = _load_at(options, training, request) if options.at else _load_new(options, request)
    if options.at:
        _check_at_dates(resolve_at_rows(options, training), dataset)
    predictor_names = {column.name for column in training.x}
    for train_column, new_column in zip(required, dataset.x, strict=False):
        if train_column.name in predictor_names:
            _check_level_coding(train_column.get_original(), new_column)
    times = dataset.x[names.index(time_name)] if time_name in names else next(iter(dataset.x[len(names) :]), None)
    return NewRows(list(map(_encode_column, required, dataset.x)), dataset, times)


def _check_array_width(new: object, training: Dataset) -> None:
    """Raise a `DataError` unless a 2-D array has as many columns as the training array, since they match by index."""
    if not isinstance(new, np.ndarray) or new.ndim != 2:
        return
    names = set(training.table.names)
    width = next(index for index in count() if f"x{index}" not in names)
    if not width:
        raise DataError("--new: An array has no column names, and the training data has. Give a DataFrame.")
    if new.shape[1] != width:
        raise DataError(
            f"--new: The array has {format_count(new.shape[1], 'column')}, and the training array {width:,}. "
            "Give the same columns, in the same order."
        )


def _load_new(options: PredictOptions, request: ColumnRequest) -> Dataset:
    # The options for parsing cells apply to both files; those that locate the table in its file do not.
    training_options = inputs.make_read_options(options)
    read_options = ReadOptions(na=training_options.na, decimal=training_options.decimal, infers_from_labels=False)
    if get_paths(options.new):
        read_options = read_options._replace(encoding=training_options.encoding, not_na=training_options.not_na)
    try:
        return load_dataset(options.new, read_options, request, "--new")
    except LineRangeError as error:
        error.args = (f"{error} For --new, correct the file itself.",)
        raise


def _load_at(options: PredictOptions, training: Dataset, request: ColumnRequest) -> Dataset:
    rows = resolve_at_rows(options, training)
    for row in rows:
        if missing_names := [quote(name) for name in request.x if name not in row and name not in request.optional]:
            raise UsageError(
                f"--at: It lacks {format_list(missing_names)}, which the chosen model uses. "
                "Give COL=VALUE with commas between."
            )
    table = {name: [row.get(name) for row in rows] for name in request.x if any(name in row for row in rows)}
    try:
        return load_dataset(
            table or {"row": list(range(len(rows)))}, ReadOptions(decimal=options.decimal), request, "--at"
        )
    except DataError as error:
        raise UsageError(str(error)) from None


def _check_at_dates(rows: Sequence[Mapping[str, Any]], dataset: Dataset) -> None:
    """Raise a `UsageError` if a value of --at for a predictor of dates is neither a date nor empty."""
    for column in (column for column in dataset.x if column.date_format):
        for index in np.flatnonzero(column.find_missing()).tolist():
            if (value := rows[index][column.name]) is not None and not is_missing_token(str(value)):
                raise make_value_error("--at", f"{column.name}={value}", "Give a date, such as 2024-12-31.")


def _check_level_coding(train_column: Column, new_column: Column) -> None:
    """Raise a `DataError` if one column's levels are all numbers and the other's all text, as codes and labels are."""
    if not train_column.levels or len(new_column.levels) < 2:
        return
    if set(map(is_number, train_column.levels)).isdisjoint(map(is_number, new_column.levels)):
        raise DataError(
            f"In the new rows, {quote(train_column.name)} has the levels {format_list(map(quote, new_column.levels))}, "
            f"and in the training rows {format_list(map(quote, train_column.levels))}. Write both in one coding. "
            "If these levels really are new, leave their cells empty."
        )


def _encode_column(train_column: Column, new_column: Column) -> Column:
    """Return `new_column` imputed, and with the training column's level codes."""
    if new_column.levels and not train_column.levels:
        raise DataError(
            f"In the new rows, {quote(train_column.name)} holds text such as {quote(new_column.levels[0])}, "
            "and it must be numbers."
        )
    # The reader merges rare variants in case, so a new row's variant counts where only one level is spelled like it.
    known_levels = set(train_column.get_original().levels)
    spelling_counts = Counter(map(normalize_name, known_levels))
    level_by_variant = {key: level for level in known_levels if spelling_counts[key := normalize_name(level)] == 1}
    levels = tuple(
        level if level in known_levels else level_by_variant.get(normalize_name(level), level)
        for level in new_column.levels
    )
    return impute_new_column(train_column, new_column._replace(levels=levels))


def compute_predictors(
    model: SelectedModel, columns: ModelColumns, sources: Sequence[Column], row_count: int
) -> tuple[list[Column], dict[int, str]]:
    """Return every predictor at new rows of `sources`, and the reason why a row has no prediction.

    A predictor that the selected model doesn't use holds a training value as a placeholder.
    """
    used_predictors, failure_reasons = columns.compute_predictors(sources, model.used_predictors)
    predictors = [_repeat_first_row(column, row_count) for column in model.run.data.predictors]
    for index, column in zip(model.used_predictors, used_predictors, strict=True):
        predictors[index] = column
    return predictors, failure_reasons


def _repeat_first_row(column: Column, row_count: int) -> Column:
    original = column.original and _repeat_first_row(column.original, row_count)
    return column._replace(values=np.broadcast_to(column.values[0], row_count), original=original)


def describe_imputation(training: Sequence[Column], new: Sequence[Column]) -> dict[int, str]:
    """Return a note, by row index, for each new row in which a predictor is missing or has an unseen level."""
    missing_names: dict[int, tuple[str, ...]] = {}
    for column in new:
        for row in np.flatnonzero(column.find_missing()).tolist():
            missing_names[row] = (*missing_names.get(row, ()), column.name)
    note_by_names = {
        names: f"the missing or unreadable {format_list(map(quote, names), len(names))} had to be imputed"
        for names in set(missing_names.values())
    }
    notes = {row: note_by_names[names] for row, names in missing_names.items()}
    for train_column, new_column in zip(training, new, strict=True):
        name, original = quote(train_column.name), new_column.get_original()
        if original.levels:
            for row in np.flatnonzero(find_unknown_values(train_column, new_column) & (original.values >= 0)).tolist():
                _add_note(notes, row, f"no training row has {name} = {quote(original.levels[original.values[row]])}")
    return notes


def describe_extrapolation(training: Sequence[Column], new: Sequence[Column]) -> dict[int, str]:
    """Return a note, by row index, for each new row that has a number well outside its training range."""
    notes: dict[int, str] = {}
    for train_column, new_column in zip(training, new, strict=True):
        if train_column.levels or train_column.is_indicator:
            continue
        low, median, high = np.quantile(train_column.values, [0, 0.5, 1])
        lower_margin, upper_margin = (
            min(_EXTRAPOLATION_MARGIN * (high - low), side) for side in (median - low, high - median)
        )
        is_outside = (new_column.values < low - lower_margin) | (new_column.values > high + upper_margin)
        format_value = format_day if train_column.date_format else "{:g}".format
        suffix = f"outside the training range of {format_value(low)} to {format_value(high)}"
        for row in np.flatnonzero(is_outside).tolist():
            _add_note(notes, row, f"{quote(train_column.name)} is {format_value(new_column.values[row])}, {suffix}")
    return notes


def summarize_notes(summary: str, notes: Mapping[int, str], row_count: int) -> str:
    """Return a warning that starts with `summary`, and has the number of rows in `notes` and the first one's note."""
    affected, first_row = f"{len(notes):,} of {format_count(row_count, 'new row')}", min(notes)
    return f"{summary} {affected}. In row {first_row + 1:,}, {notes[first_row]}."


def _add_note(notes: dict[int, str], row: int, note: str) -> None:
    notes[row] = f"{notes[row]}; {note}" if row in notes else note


def compute_horizons(options: PredictOptions, training: Dataset, new_times: Column | None, row_count: int) -> Array:
    """Return how many time steps each new row lies after the last training row, or NaN if its time is missing.

    A step is the mean spacing of the distinct training times. Without `new_times`, the rows are taken to follow
    the training rows and --gap in order, with as many rows at each time as the training rows have on average.
    """
    distinct_times = np.unique(training.named["time"].values)
    if new_times is None:
        rows_per_time = training.used_row_count // len(distinct_times)
        return np.arange(row_count) // rows_per_time + 1.0 + (options.gap or 0)
    steps = (_convert_times(options, training, new_times) - distinct_times[-1]) / np.diff(distinct_times).mean()
    horizons: Array = np.where(steps > 0, np.maximum(steps.round(), 1), steps.round()).clip(-(2**53), 2**53)
    return horizons


def _has_dates(training: Dataset) -> bool:
    """Return whether the --time column holds dates or clock times, and not plain numbers."""
    return not is_number(training.format_time(training.named["time"].values[0]))


def _convert_times(options: PredictOptions, training: Dataset, column: Column) -> Array:
    """Return the times on the scale of the training times. `column` was read as numbers or as a categorical column."""
    if column.date_format:  # it is a predictor too
        return np.round(column.values * MICROSECONDS_PER_DAY)
    name = quote(column.name)
    converter = ColumnConverter(inputs.make_read_options(options).validate(), ".", options.date_format)
    cells = TextCells(column.values % (len(column.levels) + 1), [*column.levels, ""])
    try:
        converted = converter.convert(
            column.name, cells if column.levels else NumericCells.from_values(column.values, ""), "time"
        )
    except RowError as error:
        raise DataError(f"In new row {error.row + 1:,}, {name} is {quote(error.cell)}, which {error.reason}") from None
    if converted.is_datetime != _has_dates(training) and not np.isnan(converted.column.values).all():
        last = training.format_time(training.named["time"].values.max())
        raise DataError(
            f"In the new rows, {name} holds {'dates' if converted.is_datetime else 'numbers'}, "
            f"and the last training time is {last}. Write both in one format."
        )
    # The reader resolves day and month only where they affect the order, but a horizon needs the date itself.
    pairs = [(int(match[1]), int(match[2])) for match in map(_DAY_AND_MONTH.match, column.levels) if match]
    if not options.date_format and any(first != second for first, second in pairs) and max(map(max, pairs)) <= 12:
        raise DataError(
            f"In the new rows, {name} holds dates such as {quote(column.levels[0])}, which could have the day or the "
            "month first. Write them as 2024-12-31, or give the format, such as --date-format '%d/%m/%Y'."
        )
    return converted.column.values
