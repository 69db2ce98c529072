"""Turn the results of a cross-validation into report rows, warnings and the table of held-out predictions.

docs/output.md specifies the fields.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.cross_validation import Evaluation, ScoreEstimate, find_near_best_candidates
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.recorders import ClassificationSummary, PredictionRecorder
from resample_cli.engine.model_selection.runs import CrossValidationRun, list_candidate_runs
from resample_cli.engine.model_selection.selection import ModelSelection, PairedDifference, SelectionRule
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.kfold import KFold
from resample_cli.errors import format_count
from resample_cli.io.dataset import Dataset
from resample_cli.reporting.candidates import format_candidate_name, format_parameter_value
from resample_cli.reporting.long_tables import ChunkColumn, TableChunk
from resample_cli.reporting.report import Row, make_row

# The order is fixed, since a program that reads the CSV output may rely on the column positions.
_FIRST_FIELDS = ("method", "model", "degree", "neighbors", "estimate", "pooled", "se", "train", "folds", "repeats")
_LAST_FIELDS = ("selection_metric", "selection_score", "selection_se", "selection_baseline", "auc", "baseline_method")
_TREE_FIELDS = ("leaves", "trees")
_FIRST_COLUMNS = ("row", "method", "repeat", "fold", "model", "degree", "neighbors", "observed", "predicted", "line")
DEFAULT_INTERVAL_REPEATS, _MIN_RELIABLE_REPEATS = 200, 50
_MIN_PATH_GAIN = 0.1  # a score still improves if it gains this many standard errors as the penalty falls e-fold


class MethodResult(NamedTuple):
    """The scores of one method (validate, loocv or kfold), and the candidate that it selects."""

    method: str
    evaluation: Evaluation
    selection: ModelSelection | None  # None if no candidate has an estimate
    prediction_recorders: list[PredictionRecorder]  # one for each repeat, with --predictions; else empty
    class_summary: ClassificationSummary | None

    @property
    def pick(self) -> int:
        """The index of the selected candidate in `evaluation.candidates`."""
        assert self.selection
        return self.selection.pick


def make_candidate_rows(
    result: MethodResult,
    metrics: Sequence[Metric],
    reported_metrics: Sequence[Metric],
    training_scores: Array,
    nonzero_counts: Sequence[int | None],
) -> list[Row]:
    """Return a row for each candidate and reported metric. `training_scores` has shape (metrics, candidates).

    If the deciding metric, the first of `metrics`, has no rows of its own, then the reported rows carry its tests.
    """
    evaluation, selection = result.evaluation, result.selection
    candidates, estimates = evaluation.candidates, evaluation.estimates
    baselines = [evaluation.find_best_baseline(index, metric) or 0 for index, metric in enumerate(metrics)]
    differences = selection.differences if selection else [{} for _ in metrics]
    is_deciding_reported = metrics[0] in reported_metrics
    aucs = result.class_summary.compute_aucs() if result.class_summary and not is_deciding_reported else None
    rows = []
    for index, metric in product(evaluation.model_indices, reported_metrics):
        metric_index = metrics.index(metric)
        estimate, baseline = estimates[metric_index][index], baselines[metric_index]
        difference = differences[metric_index].get(index, PairedDifference())
        tested_difference = difference if is_deciding_reported else differences[0].get(index, PairedDifference())
        fields = _make_score_fields(result.method, estimate, metric) | make_row(
            **candidates[index].to_result_fields(),
            train=training_scores[metric_index, index],
            best=bool(selection and index in selection.best),
            one_se=bool(selection and index in selection.one_se),
            pick=bool(selection and index == selection.pick),
            nonzero=nonzero_counts[index],
            diff=difference.diff,
            diff_low=difference.low,
            diff_high=difference.high,
            clearly_worse=tested_difference.clearly_worse,
            baseline=estimates[metric_index][baseline].estimate,
            beats_baseline=tested_difference.beats_baseline,
        )
        fields |= make_row(
            **_describe_selection_score(estimates[0][index], metrics[0]),
            selection_baseline=estimates[0][baselines[0]].estimate,
            auc=aucs[index] if aucs is not None and estimate.is_estimable else None,
            baseline_method=dict(candidates[baseline].parameters)["method"],
        )
        rows.append(fields)
    return rows


def order_fields(fields: Row) -> Row:
    """Move `_LAST_FIELDS` and `_TREE_FIELDS` behind the fields that --interval and --nested add."""
    trailing = {name: fields[name] for name in (*_LAST_FIELDS, *_TREE_FIELDS, "corrected_estimate") if name in fields}
    return {name: value for name, value in fields.items() if name not in trailing} | trailing


def add_corrected_estimates(
    rows: list[Row], results: Sequence[MethodResult], metrics: Sequence[Metric], seed: int
) -> None:
    """For --model auto: add `corrected_estimate` to `rows`. Only those of each method's pick get a value."""
    from resample_cli.engine.model_selection.selection_bias import correct_selection_bias

    result_by_method, metric_names = {result.method: result for result in results}, [metric.name for metric in metrics]
    for row in rows:
        corrected, index = math.nan, metric_names.index(row["metric"])
        if row["pick"] and metrics[index].can_rank_models:
            result = result_by_method[row["method"]]
            corrected = correct_selection_bias(result.evaluation, index, metrics[index], result.pick, seed)
        row |= make_row(corrected_estimate=corrected)


def add_intervals(
    rows: list[Row],
    runs: Sequence[CrossValidationRun],
    splitter: Splitter,
    metric: Metric,
    level: float,
    repeat_count: int | None,
) -> list[str]:
    """For --interval: add the `ci_*` fields to `rows`, and return the warnings.

    Only the k-fold rows of `metric` get values.
    """
    from resample_cli.engine.model_selection.nested import NestedInterval, compute_nested_intervals

    assert isinstance(splitter, KFold)
    warnings = []
    if repeat_count and repeat_count < _MIN_RELIABLE_REPEATS:
        warnings.append(
            f"--interval rests on only {format_count(repeat_count, 'repetition')}. "
            f"Leave out --repeats for {DEFAULT_INTERVAL_REPEATS}."
        )
    repeated_splitter = replace(splitter, repeats=repeat_count or DEFAULT_INTERVAL_REPEATS)
    intervals = iter(compute_nested_intervals(runs, repeated_splitter, metric, level).values())
    for row in rows:
        has_interval = (row["method"], row["metric"]) == (splitter.method, metric.name)
        interval = next(intervals) if has_interval else NestedInterval()
        if row["estimate"] is None:
            interval = NestedInterval()
        row |= make_row(ci_estimate=interval.center, ci_se=interval.se, ci_low=interval.low, ci_high=interval.high)
        if interval.note:
            row["note"] = interval.note
            warnings.append(f"Some candidates have {interval.note}.")
    return warnings


def add_nested_estimates(
    rows: list[Row],
    runs: Sequence[CrossValidationRun],
    splitter: Splitter,
    metrics: Sequence[Metric],
    reported_metrics: Sequence[Metric],
    rule: SelectionRule,
) -> list[str]:
    """For --nested: add `chosen` to `rows`, append a row for each reported metric, and return the warnings."""
    from resample_cli.engine.model_selection.nested import compute_nested_estimate

    estimates, selection_counts = compute_nested_estimate(runs, splitter, metrics, rule)
    counts_by_row = (
        selection_counts[candidate] for run in runs for candidate in run.grid.candidates for _ in reported_metrics
    )
    for row in rows:
        row["chosen"] = next(counts_by_row) if row["method"] == splitter.method else None
    rows += [
        dict.fromkeys(rows[0]) | nested_row for nested_row in _make_nested_rows(estimates, metrics, reported_metrics)
    ]
    return [
        f"The nested error is not estimable: {estimate.note}." for estimate in estimates if not estimate.is_estimable
    ]


def _make_nested_rows(
    estimates: Sequence[ScoreEstimate], metrics: Sequence[Metric], reported_metrics: Sequence[Metric]
) -> list[Row]:
    """Return a row for each reported metric. `estimates` has an entry for each of `metrics`."""
    selection_fields = _describe_selection_score(estimates[0], metrics[0])
    return [
        _make_score_fields("nested", estimates[metrics.index(metric)], metric) | selection_fields
        for metric in reported_metrics
    ]


def _describe_selection_score(estimate: ScoreEstimate, metric: Metric) -> Row:
    return make_row(selection_metric=metric.name, selection_score=estimate.estimate, selection_se=estimate.se)


def _make_score_fields(method: str, estimate: ScoreEstimate, metric: Metric) -> Row:
    """Return the fields that the rows of candidates and of --nested share."""
    return dict.fromkeys(_FIRST_FIELDS) | make_row(
        method=method,
        estimate=estimate.estimate,
        pooled=estimate.pooled,
        se=estimate.se,
        folds=None if estimate.fold_scores is None else estimate.fold_scores.ravel(),
        repeats=estimate.repeat_scores,
        best=False,
        one_se=False,
        note=estimate.note,
        metric=metric.name,
        pick=False,
    )


def describe_truncated_paths(
    runs: Sequence[CrossValidationRun], estimates: Sequence[ScoreEstimate], metric: Metric
) -> list[str]:
    """Return a warning for each default penalty path that may end before its best fit.

    `estimates` has an entry for each candidate of `runs`, by the deciding metric.
    """
    remaining = iter(estimates)
    warnings = (
        _describe_truncated_path(run, list(islice(remaining, len(run.grid.candidates))), metric) for run in runs
    )
    return list(filter(None, warnings))


def _describe_truncated_path(run: CrossValidationRun, estimates: Sequence[ScoreEstimate], metric: Metric) -> str | None:
    estimable = [index for index, estimate in enumerate(estimates) if estimate.is_estimable]
    if len(estimable) < 2:
        return None
    previous, last = (run.grid.candidates[index].to_result_fields() for index in estimable[-2:])
    if last["penalty"] is None or estimable[-1] not in find_near_best_candidates(estimates, estimable, metric, 1):
        return None
    name, penalty = format_candidate_name(last | {"penalty": None}), format_parameter_value(last["penalty"])
    unpenalized_model = "logistic" if run.data.y.levels else "poisson" if run.full_fit.ratio_name else "linear"
    if run.full_fit.has_unresolved_columns():
        return (
            f"The columns of {name} are so nearly collinear that its path, down to penalty {penalty}, can't use all "
            f"that they hold, and may miss the best fit. Compare --model {unpenalized_model}; for powers, centre the "
            "predictor, or write poly() in --formula."
        )
    last_estimate = estimates[estimable[-1]]
    log_step = math.log(previous["penalty"] / last["penalty"])
    gain = metric.sign * (estimates[estimable[-2]].estimate - last_estimate.estimate) / log_step
    is_last_best = find_near_best_candidates(estimates, estimable, metric, 0) == estimable[-1:]
    if is_last_best and gain > _MIN_PATH_GAIN * np.nan_to_num(last_estimate.se):
        return (
            f"The {metric.display_name} of {name} is still improving at {penalty}, the smallest default penalty, "
            f"so the path may miss the best fit. Give --penalty smaller values, or compare --model {unpenalized_model}."
        )
    return None


def describe_short_tree_paths(
    runs: Sequence[CrossValidationRun], estimates: Sequence[ScoreEstimate], metric: Metric
) -> list[str]:
    """Return a warning if the best candidate of `runs` ends a default path of trees, and still gains clearly."""
    estimable = [index for index, estimate in enumerate(estimates) if estimate.is_estimable]
    if not estimable:
        return []
    best = find_near_best_candidates(estimates, estimable, metric, 0)[0]
    run, index_in_grid = list_candidate_runs(runs)[best]
    fields = run.grid.candidates[index_in_grid].to_result_fields()
    if not fields["trees"] or not 0 < index_in_grid == len(run.grid.candidates) - 1:
        return []
    if best - 1 in find_near_best_candidates(estimates, estimable, metric, 1):
        return []
    return [
        f"The {metric.display_name} of {format_candidate_name(fields, 'trees')} is still improving at "
        f"{fields['trees']:,} trees, where its default path ends. Give --trees larger values."
    ]


class PredictionsTable:
    """The long table of held-out predictions; calling it yields its chunks. It can be pickled.

    Only candidates that have an estimate appear.
    """

    def __init__(self, results: Sequence[MethodResult], y: Column, dataset: Dataset) -> None:
        self.results, self.y = results, y
        self.source_rows, self.lines = dataset.get_source_rows(), dataset.table.get_line_numbers()
        self.files = dataset.get_source_files(np.arange(dataset.used_row_count))

    def __call__(self) -> Iterator[TableChunk]:
        for result in self.results:
            for recorder in result.prediction_recorders:
                yield from self._generate_chunks(result, recorder)

    def _make_response_column(self, values: Array) -> ChunkColumn:
        if self.y.levels:
            return ChunkColumn(np.array(self.y.levels, object), values.astype(int))
        return ChunkColumn(values)

    def _generate_chunks(self, result: MethodResult, recorder: PredictionRecorder) -> Iterator[TableChunk]:
        """Yield the predictions of one repeat, ordered by row and then by candidate."""
        candidates, (estimates, *_), *_ = result.evaluation
        candidate_indices = [index for index in result.evaluation.model_indices if estimates[index].is_estimable]
        candidate_fields = [candidates[index].to_result_fields() for index in candidate_indices]
        test_rows, folds = recorder.splits.all_test_rows, recorder.splits.get_test_row_folds() + 1
        order, y, candidate_count = np.argsort(test_rows), self.y, len(candidate_indices)
        for chunk in split_for_cache(len(order), 4 * candidate_count) if candidate_count else []:
            rows = test_rows[order[chunk]]
            row_codes, candidate_codes = np.divmod(np.arange(len(rows) * candidate_count), candidate_count)
            constant_codes = np.zeros(len(row_codes), int)
            cells = np.array(candidate_indices)[candidate_codes], rows[row_codes]
            if self.lines is None:
                lines = ChunkColumn.from_objects([None], constant_codes)
            else:
                lines = ChunkColumn(self.lines[self.source_rows[rows]], row_codes)
            class_probabilities = zip(y.levels, recorder.probabilities, strict=True)
            columns = {
                "row": ChunkColumn(self.source_rows[rows] + 1, row_codes),
                "method": ChunkColumn.from_objects([result.method], constant_codes),
                "repeat": ChunkColumn.from_objects([recorder.repeat + 1], constant_codes),
                "fold": ChunkColumn(folds[order[chunk]], row_codes),
                **{
                    name: ChunkColumn.from_objects([values[name] for values in candidate_fields], candidate_codes)
                    for name in candidate_fields[0]
                },
                "observed": self._make_response_column(y.values[rows]).take(row_codes),
                "predicted": self._make_response_column(recorder.values[cells]),
                "line": lines,
                **{f"p[{level}]": ChunkColumn(probabilities[cells]) for level, probabilities in class_probabilities},
            }
            if self.files:
                columns["file"] = ChunkColumn.from_objects(*self.files).take(rows[row_codes])
            names = [name for name in dict.fromkeys([*_FIRST_COLUMNS, *columns]) if name not in _TREE_FIELDS]
            yield [(name, columns[name]) for name in (*names, *_TREE_FIELDS)]
