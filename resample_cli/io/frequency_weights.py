"""Tables of counts: recognizing one, validating its frequency weights, and expanding it."""

import math
import re
from collections.abc import Sequence

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.errors import DataError, quote
from resample_cli.io.dataset import Dataset

_COUNT_WORDS = {"n", "nn", "count", "counts", "cnt", "freq", "frequency", "frequencies", "fweight", "tally"}
_MIN_FILLED_FRACTION = 0.6  # of the cross-classification's cells; a continuous column in two arms fills 0.5
_MIN_EXPECTED_DUPLICATES = 4  # individual records then have no duplicate with a probability under 2%


def check_weight_type(dataset: Dataset) -> None:
    """Raise a `DataError` if the weights, whose type wasn't given, may be counts. Only the first rows are examined."""
    from resample_cli.io.unused_columns import MAX_SAMPLE_ROWS

    weights, unused = dataset.named["weights"], dataset.unused_sample
    row_count = len(unused[0].values) if unused else int(dataset.get_source_rows().searchsorted(MAX_SAMPLE_ROWS))
    values = weights.values[:row_count]
    if not row_count or (values % 1).any() or values.min() < 0 or values.max() <= 1:
        return
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", weights.name).lower())
    is_named_count = bool(_COUNT_WORDS.intersection(words))
    if len(words) > 1 and any(column.levels and _is_unique(column) for column in unused):
        is_named_count = False  # such as pop_count, beside the names of regions
    if is_named_count or _is_aggregated(dataset, slice(0, row_count)):
        raise DataError(
            f"The weights in {quote(weights.name)} look like counts. If a row stands for that many identical "
            "observations, give --weight-type frequency. If a row is one observation, such as a respondent or a "
            "region with its own mean, give --weight-type sampling."
        )


def _is_aggregated(dataset: Dataset, rows: slice) -> bool:
    """Return whether `rows` are the cells of a cross-classification in which the response is one of the factors."""
    responses = [column for option, column in dataset.named.items() if option.split()[0] == "y"] or dataset.x
    # Row names and percentages are not factors.
    unused = [column for column in dataset.unused_sample if not (_is_unique(column) or (column.values % 1 > 0).any())]
    columns = {column.name: column.take(rows) for column in (*dataset.x, *dataset.named.values(), *unused)}
    del columns[dataset.named["weights"].name]
    codes = {name: np.unique(column.values, return_inverse=True)[1] for name, column in columns.items()}
    others = [values for name, values in codes.items() if all(name != column.name for column in responses)]
    if not _are_rows_distinct(list(codes.values())) or _are_rows_distinct(others):
        return False
    if len(columns) == 1:
        return _is_histogram(*columns.values())
    level_counts = [np.bincount(values) for values in codes.values()]
    pair_count = math.comb(rows.stop, 2)
    tie_probability = math.prod(float(counts @ (counts - 1)) / 2 / pair_count for counts in level_counts)
    is_filled = rows.stop / math.prod(map(len, level_counts)) >= _MIN_FILLED_FRACTION
    return tie_probability > 0 and (is_filled or pair_count * tie_probability >= _MIN_EXPECTED_DUPLICATES)


def _is_unique(column: Column) -> bool:
    return len(np.unique(column.values)) == len(column.values)


def _are_rows_distinct(codes: Sequence[Array]) -> bool:
    return bool(codes) and np.unique(codes, axis=1).shape[1] == len(codes[0])


def _is_histogram(column: Column) -> bool:
    """Return whether most of the sorted values are one equal step apart."""
    steps = np.diff(np.sort(column.values))
    return bool(len(steps)) and bool(np.isclose(steps, steps.min(), atol=0).mean() >= 0.5)


def check_frequencies(dataset: Dataset) -> None:
    """Raise a `DataError` unless the weights are non-negative integers."""
    name, values, *_ = dataset.named["weights"]
    if (is_invalid := (values < 0) | (values % 1 > 0)).any():
        row = int(is_invalid.argmax())
        raise DataError(
            f"The frequency in {dataset.locate_row(row)}, column {quote(name)}, is {values[row]:.15g}, and a count "
            "must be a non-negative integer. Correct it or, if these aren't counts, give --weight-type sampling."
        )
    remedy = "Check that they are counts."
    limits.check_limit(
        int(values.sum()), limits.MAX_TOTAL_FREQUENCY, f"The sum of the frequencies in {quote(name)}", remedy
    )


def get_frequencies(dataset: Dataset) -> Array | None:
    """Return each row's number of copies, or None if every row is one observation."""
    column = dataset.named.get("frequencies")
    return column.values.astype(np.int64) if column and column.values.max() > 1 else None


def select_rows(dataset: Dataset, rows: Array) -> Dataset:
    """Return `dataset` with only `rows`, which are sorted and may repeat."""

    def take(column: Column) -> Column:
        return column.take(rows).drop_unused_levels()

    return dataset._replace(
        x=list(map(take, dataset.x)),
        named={option: take(column) for option, column in dataset.named.items()},
        frame_columns=list(map(take, dataset.frame_columns)),
        kept_rows=dataset.get_source_rows()[rows],
        unused_sample=[column.take(rows[rows < len(column.values)]) for column in dataset.unused_sample],
    )


def expand_rows(dataset: Dataset, feature: str, remedy: str) -> Dataset:
    """Return `dataset` with a row for each observation, for a `feature` that can't work on frequencies."""
    if (frequencies := get_frequencies(dataset)) is None:
        return dataset
    subject = f"With frequency weights, {feature} needs a row for each observation, and their number"
    limits.check_limit(int(frequencies.sum()), max(limits.MAX_EXPANDED_ROWS, dataset.used_row_count), subject, remedy)
    expanded = select_rows(
        dataset._replace(unused_sample=()), np.repeat(np.arange(dataset.used_row_count), frequencies)
    )
    ones = dataset.named["frequencies"]._replace(values=np.ones(expanded.used_row_count))
    frame = [column for column in expanded.frame_columns if column.name != ones.name]
    return expanded._replace(named=expanded.named | {"frequencies": ones}, frame_columns=frame)
