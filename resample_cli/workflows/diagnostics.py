"""Check a dataset for duplicate, clustered and serially correlated rows, and raise an error with advice.

`engine.diagnostics` computes the evidence. Most checks use only a sample: the first rows of the dataset.
"""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine import diagnostics
from resample_cli.engine.backend import MemoryBackend
from resample_cli.engine.bootstrap.block_length import choose_block_length, resembles_random_walk
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import count_model_columns
from resample_cli.engine.diagnostics import MIN_ERROR_RATIO, MIN_ROWS, SAMPLE_ROWS, Influence
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.numerics.double_double import to_double
from resample_cli.errors import DataError, quote
from resample_cli.io.cells.datetimes import infer_timestamps
from resample_cli.io.column_selection import is_unnamed
from resample_cli.io.dataset import Dataset
from resample_cli.options.common import AnalysisOptions

_TIME_BLOCK_COUNT = 10
_MAX_EXPANDED_COLUMNS = 100  # for a wider design, the checks regress on the raw predictors
_MAX_CODES = 100  # a column with no more distinct values than this holds codes or counts
_MIN_COPIED_ROWS = 10  # a few values with many rows, as at a detection limit, are no reason to stop
_MAX_SERIES_ROWS = 200_000  # the first rows, from which --block auto estimates the autocorrelation
_RANDOM_WALK_ADVICE = "The series resembles a random walk, so analyse its first differences"
_IID_ADVICE = "or --iid to treat the rows as independent."


class Clustering(NamedTuple):
    """A column along which some sampled rows may be dependent."""

    name: str
    rows: Array  # the indices of the sampled rows that have a value in the column
    codes: Array  # each of those rows' unit or, if `is_serial`, the rank of its time
    is_serial: bool
    scale: float = 1  # the size of a unit in the whole table, divided by its size in the sample

    def compute_se_ratio(self, influence: Influence, cells: Array | None = None) -> float:
        """Return the factor by which this dependence inflates a standard error, or 1 without evidence of it.

        Rows with different codes in `cells` count as independent.
        """
        codes = self.codes if cells is None else _combine_codes([cells[self.rows], self.codes], len(self.rows))
        return diagnostics.measure_clustering(influence.take(self.rows), codes, self.is_serial, self.scale)

    def describe(self) -> str:
        """Return the clause that opens an error message about this column."""
        if self.is_serial:
            return f"The rows are serially correlated along {quote(self.name)}"
        return f"Rows with the same {quote(self.name)} are not independent"


def group_duplicates(dataset: Dataset, data: TrainingData) -> Column | None:
    """For cross-validation: return a column with a level for each distinct row, if rows have been copied."""
    codes = diagnostics.find_duplicate_rows([data.y, *dataset.x], data.y if data.y.levels else None)
    if codes is None:
        return None
    first_rows = dataset.get_source_rows()[np.unique(codes, return_index=True)[1]]
    return Column("duplicate rows", codes, tuple(f"row {row + 1} and any copy" for row in first_rows.tolist()))


def check_cross_validation(
    command: str,
    dataset: Dataset,
    data: TrainingData,
    designs: Sequence[DesignMatrixSpec],
    duplicates: Column | None,
    metric: Metric,
    compare_splits: Callable[[Array, Column], tuple[float, float]],
) -> None:
    """Raise a `DataError` if random folds would understate the error or its standard error.

    `compare_splits` scores some rows by `metric` on random folds, and on folds that keep a column's levels together.
    """
    row_count = _count_sample_rows(dataset)
    rows = (
        np.arange(row_count) if duplicates is None else np.unique(duplicates.values[:row_count], return_index=True)[1]
    )
    if not (clusterings := list(_find_clusterings(dataset, data.y, np.sort(rows)))):
        return
    y, cells = data.y.take(slice(0, row_count)), np.zeros(row_count, int)
    predictors = _expand_predictors(data.predictors, designs, row_count)
    mean_multipliers = np.ones((1, row_count))
    response_influence = diagnostics.compute_influence([y], [], cells)
    residual_influence = Influence(diagnostics.compute_influence([y], predictors, cells).residuals, mean_multipliers)
    squared_residuals = np.square(residual_influence.residuals).sum(axis=0, keepdims=True)
    for clustering in clusterings:
        if clustering.is_serial and command == "test":  # the user's own split may well follow the time
            continue
        has_dependent_residuals = clustering.compute_se_ratio(residual_influence) > 1
        if not has_dependent_residuals and clustering.compute_se_ratio(response_influence) == 1:
            continue
        codes = clustering.codes
        if clustering.is_serial:
            codes = codes * _TIME_BLOCK_COUNT // (codes.max() + 1)
        scores = compare_splits(clustering.rows, Column(clustering.name, codes).to_categorical())
        random_loss, grouped_loss = (1 - score if metric.higher_is_better else score for score in scores)
        if grouped_loss > MIN_ERROR_RATIO * random_loss:
            held_out_units = "time blocks" if clustering.is_serial else "such rows"
            effect = f"the {metric.display_name} is {scores[0]:.3g} on random folds, "
            effect += f"but {scores[1]:.3g} with {held_out_units} held out together"
        elif (
            has_dependent_residuals
            and (ratio := clustering.compute_se_ratio(Influence(squared_residuals, mean_multipliers))) > 1
        ):
            effect = _describe_se_ratio(ratio)
        else:
            continue
        advice = "Give --group"
        if clustering.is_serial:
            advice = "Use kfold with --time" if command in ("loocv", "optimism") else "Give --time"
        raise DataError(f"{clustering.describe()}: {effect}. {advice} {shlex.quote(clustering.name)}, {_IID_ADVICE}")


def check_statistics(
    options: AnalysisOptions, dataset: Dataset, compute_influence: Callable[[int], Influence], response: Column
) -> None:
    """For bootstrap and permute: raise a `DataError` if resampling rows would understate a standard error.

    `compute_influence(row_count)` returns the influence values of the first `row_count` rows.
    """
    _check_duplicates(dataset)
    row_count = _count_sample_rows(dataset)
    if not (clusterings := list(_find_clusterings(dataset, response, np.arange(row_count)))):
        return
    influence, by = compute_influence(row_count), dataset.named.get("by")
    ratios = [clustering.compute_se_ratio(influence, by and by.values) for clustering in clusterings]
    if max(ratios) == 1:
        return
    worst = clusterings[int(np.argmax(ratios))]
    message = f"{worst.describe()}: {_describe_se_ratio(max(ratios))}. "
    message += f"{_advise_resampling(options, worst, influence)}, {_IID_ADVICE}"
    # In a panel, resampling units ignores what the rows of one date share, and the reverse.
    for other, ratio in zip(clusterings, ratios, strict=True):
        if ratio > 1 and other.is_serial != worst.is_serial and not _is_nested(worst, other):
            message += (
                f" The rows also depend along {quote(other.name)}, and no option covers both: "
                f"run again with --group {shlex.quote(other.name)}, and trust the wider interval of each result."
            )
            break
    raise DataError(message)


def check_block_order(dataset: Dataset, compute_influence: Callable[[int], Influence], response: Column) -> None:
    """For `--block auto`: raise a `DataError` if the rows are serially correlated in an order that the table lacks."""
    row_count = _count_sample_rows(dataset)
    dates = [
        clustering for clustering in _find_clusterings(dataset, response, np.arange(row_count)) if clustering.is_serial
    ]
    if not dates or any(min(np.mean(sign * np.diff(date.codes) < 0) for sign in (-1, 1)) < 0.25 for date in dates):
        return
    if date := next((date for date in dates if date.compute_se_ratio(compute_influence(row_count)) > 1), None):
        raise DataError(
            f"{date.describe()}, but not in its order, and blocks follow the rows. Sort them by that column."
        )


def compute_statistic_influence(
    dataset: Dataset,
    y: Column | None,
    x: Sequence[Column],
    designs: Sequence[DesignMatrixSpec],
    depends_on_mean: bool,
    row_count: int,
) -> Influence:
    """Return the influence values of the first rows on the means of `x`, or on the slopes of `y`, or their contrasts.

    `depends_on_mean` says whether a statistic of `y`, such as an intercept or a ratio, also changes with the mean
    residual.
    """
    strata = _combine_codes(
        [column.values for column in _take_named_columns(dataset, row_count, "by", "stratify")], row_count
    )
    arms = _take_named_columns(dataset, row_count, "diff")
    cells = _combine_codes([strata, *(column.values for column in arms)], row_count)
    responses = [column.take(slice(0, row_count)) for column in ([y] if y else x)]
    predictors = _expand_predictors(x, designs, row_count) if y else []
    residuals, multipliers = diagnostics.compute_influence(responses, predictors, cells)
    if y and not depends_on_mean:
        multipliers = multipliers[1:]
    if arms:
        contrasts = diagnostics.compute_influence(arms, [], strata).residuals
        multipliers = (multipliers[:, None] * contrasts).reshape(-1, row_count)[: len(multipliers) + len(contrasts)]
    return Influence(residuals, multipliers)


def resolve_block_length(dataset: Dataset, compute_influence: Callable[[int], Influence]) -> tuple[int, list[str]]:
    """Return the block length for `--block auto`, and a warning if no length can be trusted."""
    row_count = min(dataset.used_row_count, _MAX_SERIES_ROWS)
    sample_codes = _combine_codes(
        [column.values for column in _take_named_columns(dataset, row_count, "by", "diff")], row_count
    )
    influence = compute_influence(row_count).take(np.argsort(sample_codes, kind="stable"))
    sample_size = int(np.median(np.bincount(sample_codes)) * dataset.used_row_count / row_count)
    length = choose_block_length(influence, sample_size)
    warning = f"{_RANDOM_WALK_ADVICE}. On its levels, blocks of {length:,} rows give only a very wide interval."
    return length, [warning] if resembles_random_walk(influence) else []


def _check_duplicates(dataset: Dataset) -> None:
    """Raise a `DataError` if exact duplicates would understate a standard error.

    Rows that differ in any column, even an id, are different observations.
    """
    unused = [column for column in dataset.unused_sample if not is_unnamed(column.name)]
    rows = slice(0, _count_sample_rows(dataset) if unused else dataset.used_row_count)
    used = [column.take(rows) for column in [*dataset.x, *dataset.named.values()]]
    columns = list({column.name: column for column in [*used, *unused]}.values())
    if not columns or (codes := diagnostics.find_duplicate_rows(columns)) is None:
        return
    counts = np.bincount(codes)
    # The sample of a wide table lacks some columns, which may tell rows of codes and counts apart.
    lacks_columns = len(columns) < sum(not is_unnamed(name) for name in dataset.table.names)
    if lacks_columns and all(len(np.unique(column.values)) <= _MAX_CODES for column in columns):
        return
    ratio = math.sqrt(counts @ counts / len(codes))
    if ratio >= MIN_ERROR_RATIO and np.count_nonzero(counts > 1) >= _MIN_COPIED_ROWS:
        first, second = np.flatnonzero(codes == codes[(counts[codes] > 1).argmax()])[:2].tolist()
        raise DataError(
            f"{len(codes) - len(counts):,} of {len(codes):,} rows are exact duplicates, "
            f"as {dataset.locate_row(second)} is of {dataset.locate_row(first)}: {_describe_se_ratio(ratio)}. "
            "Remove the copies, or give --iid if each is a separate observation."
        )


def _count_sample_rows(dataset: Dataset) -> int:
    return len(dataset.unused_sample[0].values) if dataset.unused_sample else min(dataset.used_row_count, SAMPLE_ROWS)


def _find_clusterings(dataset: Dataset, response: Column, rows: Array) -> Iterator[Clustering]:
    """Yield the columns that identify units, and then those that hold dates, among these sampled `rows`."""
    if len(rows) < MIN_ROWS:
        return
    # A numeric id among the predictors, as `--x .` takes it, doesn't model its units as a categorical one does.
    modeled_names = {
        column.name for column in dataset.x if column.levels or not diagnostics.is_named_like_unit(column.name)
    }
    scale, responses = dataset.used_row_count / _count_sample_rows(dataset), np.nan_to_num(response.values[rows])
    serial_clusterings = []
    for column in [*dataset.unused_sample, *dataset.x]:
        if column.name == response.name:
            continue
        sample = column.take(rows).drop_unused_levels()
        if (times := infer_timestamps(sample)) is not None:
            is_dated = np.isfinite(times) & (not diagnostics.is_named_like_attribute_date(column.name))
            serial_clusterings.append(
                Clustering(column.name, rows[is_dated], np.unique(times[is_dated], return_inverse=True)[1], True)
            )
        elif column.name not in modeled_names and (units := diagnostics.find_units(sample, responses, scale)):
            yield Clustering(column.name, rows, units.codes, False, units.scale)
    yield from (clustering for clustering in serial_clusterings if clustering.codes.max(initial=0) >= _TIME_BLOCK_COUNT)


def _is_nested(first: Clustering, second: Clustering) -> bool:
    """Return whether each unit has one date, so that both columns describe the same dependence."""
    units, dates = sorted([first, second], key=lambda clustering: clustering.is_serial)
    unit_codes = units.codes[np.isin(units.rows, dates.rows)]
    return len(np.unique(unit_codes)) > int(_combine_codes([unit_codes, dates.codes], len(unit_codes)).max())


def _take_named_columns(dataset: Dataset, row_count: int, *keywords: str) -> list[Column]:
    """Return the first `row_count` rows of the column of each option in `keywords` that is set."""
    return [dataset.named[keyword].take(slice(0, row_count)) for keyword in keywords if keyword in dataset.named]


def _expand_predictors(
    predictors: Sequence[Column], designs: Sequence[DesignMatrixSpec], row_count: int
) -> list[Column]:
    """Return the first rows of the widest design's columns, so that a curve in time isn't taken for dependence."""
    rows = slice(0, row_count)
    design = max(designs, key=lambda design: design.complexity, default=None)
    if design is None or count_model_columns(design.get_terms(predictors), predictors) > _MAX_EXPANDED_COLUMNS:
        return [column.take(rows) for column in predictors]
    features = design.build_features(predictors, MemoryBackend(rows))
    return [Column("", values) for values in to_double(features.compute_columns(predictors, rows, to_double))]


def _combine_codes(code_arrays: Sequence[Array], row_count: int) -> Array:
    """Return the rank of each row's combination of codes, ordered by the first array and then by the next."""
    combined = np.zeros(row_count, int)
    for codes in code_arrays:
        combined = np.unique(combined * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return combined


def _describe_se_ratio(ratio: float) -> str:
    return f"standard errors would be about {ratio:.1f} times too small"


def _advise_resampling(options: AnalysisOptions, clustering: Clustering, influence: Influence) -> str:
    """Return the option that would resample along `clustering`, as the start of a sentence."""
    name = shlex.quote(clustering.name)
    sums = np.array([np.bincount(clustering.codes, series[clustering.rows]) for series in influence.residuals])
    if not clustering.is_serial or diagnostics.compute_autocorrelation(sums).max() < 0.1:
        return f"Give --group {name}"
    advice = "give --block auto" if hasattr(options, "block") else "use bootstrap with --block auto"
    advice += " without --dask" if options.uses_dask else ""
    steps = np.diff(clustering.codes)
    if (steps < 0).any() and (steps > 0).any():
        advice = f"sort the rows by {quote(clustering.name)} and {advice}"
    if resembles_random_walk(influence.take(clustering.rows[np.argsort(clustering.codes, kind="stable")])):
        return f"{_RANDOM_WALK_ADVICE}; failing that, {advice}"
    return advice[0].upper() + advice[1:]
