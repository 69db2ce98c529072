"""The workflow of `score`."""

import math
import re
from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.bootstrap.analysis import adjust_p_values
from resample_cli.engine.bootstrap.groups import BootstrapSettings
from resample_cli.engine.bootstrap.replicates import RandomStream
from resample_cli.engine.bootstrap.samples import SamplingSpec
from resample_cli.engine.model_selection.metrics import METRICS, Metric
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.scoring.analysis import ScoreAnalysis, ScoreResult
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.errors import DataError, format_list, quote
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import expand_rows, get_frequencies
from resample_cli.option_parsing import reject_if, split_at_commas, to_list
from resample_cli.options.common import DEFAULT_LEVEL
from resample_cli.options.score import INAPPLICABLE_OPTIONS, ScoreOptions
from resample_cli.reporting.report import Report, Row, make_row
from resample_cli.workflows import diagnostics, inputs
from resample_cli.workflows.candidates import Scoring
from resample_cli.workflows.predicted_columns import (
    PredictedColumn,
    are_probabilities_of,
    convert_correctness,
    convert_predictions,
)

_EXACT_MATCH_METRICS = {"accuracy", "error"}  # these apply to any number of classes
_MAX_AMBIGUOUS_CODES = 20  # integers with more distinct values are taken for counts
_MAX_PLOTTED_ROWS = 10_000  # of a numeric response, or of each class


class ScoreWorkflow:
    """One run of `score`. The constructor rejects options that conflict."""

    def __init__(self, options: ScoreOptions) -> None:
        self.options, self.level, self.scoring = options, options.level or DEFAULT_LEVEL, Scoring(options)
        for keyword, remedy in INAPPLICABLE_OPTIONS.items():
            reject_if(getattr(options, keyword), f"--{keyword} doesn't apply to score. {remedy}")
        reject_if(options.rng != "numpy", "--rng doesn't apply to score. Leave it out.")
        reject_if(
            not any(map(str.strip, to_list(options.predicted))),
            "Give --predicted, the columns of predictions, and --y, the observed response. "
            "For columns that say whether each answer was correct, give --predicted alone.",
        )
        reject_if("." in to_list(options.predicted), "--predicted takes no wildcard. Name each column of predictions.")
        for keyword in ("y", "by", "group", "weights"):
            name = getattr(options, keyword)
            reject_if(
                name in split_at_commas(options.predicted),
                f"{quote(name or '')} is both --{keyword} and among the --predicted. Leave it out of one.",
            )
        reject_if(
            options.block and options.group,
            "--block keeps the order of the rows, which --group would break. Leave one out.",
        )
        self.needs_only_matches = not self.scoring.binary_flags and all(
            metric.name in _EXACT_MATCH_METRICS for metric in self.scoring.requested_metrics
        )
        reject_if(
            options.y is None and not self.needs_only_matches,
            "Give --y, the observed response. Without it, --predicted says whether each answer was correct, "
            "which gives only the accuracy or the error rate, and takes no --positive or --threshold.",
        )

    def run(self) -> Report:
        """Read the data, score each column and return the report."""
        options = self.options
        request = ColumnRequest(
            to_list(options.predicted),
            {"y": (options.y, "either"), "by": (options.by, "categorical"), "group": (options.group, "categorical")},
        )
        with inputs.open_dataset(options, request) as dataset:
            return self._run_on(expand_rows(dataset, "--block", "Leave it out.") if options.block else dataset)

    def _run_on(self, dataset: Dataset) -> Report:
        options, named = self.options, dataset.named
        y, columns = self._convert_columns(dataset)
        metrics = self._choose_metrics(columns)
        dataset.warnings.extend(
            filter(None, (column.describe_doubtful_threshold(options.threshold) for column in columns))
        )
        frequencies = get_frequencies(dataset)
        weights = inputs.get_scaled_weights(dataset) if frequencies is None else None
        data = StatisticInputs([], y, weights=weights, frequencies=frequencies)
        predictions = {column.name: column.to_predictions(options.threshold) for column in columns}

        def analyze(block_length: int | None) -> ScoreAnalysis:
            sampling = SamplingSpec(None, named.get("group"), block_length, dataset.locate_row)
            return ScoreAnalysis(predictions, metrics, data, sampling, named.get("by"))

        block = options.block if isinstance(options.block, int) else None
        analysis, response = analyze(block), named.get("y", dataset.x[0])
        if options.checks_dependence:
            diagnostics.check_statistics(options, dataset, analysis.compute_influence, response)
        if options.block == "auto":
            if not options.iid:
                diagnostics.check_block_order(dataset, analysis.compute_influence, response)
            block, block_warnings = diagnostics.resolve_block_length(dataset, analysis.compute_influence)
            dataset.warnings.extend(block_warnings)
            analysis = analyze(block)
        settings = BootstrapSettings(options.replicates, "auto", self.level, RandomStream(options.seed))
        results = list(analysis.compute_results(settings))
        if not any(math.isfinite(result.estimate) for result in results):
            raise DataError(f"{quote(results[0].term)} has no {results[0].metric.display_name}: {results[0].note}.")
        adjusted = adjust_p_values([result.p_value for result in results])
        return Report(
            command="score",
            view="score",
            data=inputs.describe_data(options, dataset),
            settings=self._describe_settings(dataset, y, columns, metrics) | {"block": block},
            results=list(map(_make_result_row, results, adjusted)),
            warnings=dataset.warnings,
            samples=_sample_for_plot(y, columns, data.total_weights),
        )

    def _convert_columns(self, dataset: Dataset) -> tuple[Column, list[PredictedColumn]]:
        """Return the response, with any positive class second, and the predictions."""
        if "y" not in dataset.named:
            y = Column("correct", np.zeros(dataset.used_row_count, int), ("correct",))
            return y, list(map(convert_correctness, dataset.x))
        y = self._infer_response_type(dataset.named["y"], dataset.x)
        if len(y.levels) in (0, 2) or not self.needs_only_matches:
            data = TrainingData(y, [], dataset.locate_row, inputs.get_scaled_weights(dataset))
            y = self.scoring.prepare_response(data, may_classify=True, prefers_classes=False).y
        has_explicit_positive = self.options.positive is not None
        if len(y.levels) == 2 and not has_explicit_positive and are_probabilities_of(dataset.x, y.levels[0]):
            y = y._replace(values=1 - y.values, levels=y.levels[::-1])
        columns = [convert_predictions(column, y, has_explicit_positive, dataset.warnings) for column in dataset.x]
        dataset.warnings.extend(
            f"{quote(column.name)} is scored as predicted classes of {quote(y.name)}. If it says whether each answer "
            "was correct, leave out --y."
            for column in columns
            if column.kind == "classes" and re.search(r"correct(?!ed)", column.name, re.IGNORECASE)
        )
        return y, columns

    def _infer_response_type(self, y: Column, predicted: Sequence[Column]) -> Column:
        """Return a numeric `y` as classes if the metrics or the values say that it holds codes."""
        requested = self.scoring.requested_metrics
        if y.levels or (y.values % 1).any() or any(not metric.is_classification for metric in requested):
            return y
        codes = np.unique(y.values)
        if len(codes) == 2 or any(not metric.accepts_numbers for metric in requested):
            return y.to_categorical()
        is_ambiguous = not requested and len(codes) <= min(_MAX_AMBIGUOUS_CODES, len(y.values) // 2)
        if is_ambiguous and all(not column.levels and not (column.values % 1).any() for column in predicted):
            raise DataError(
                f"{quote(y.name)} holds only {format_list(y.to_categorical().levels)}, which may be classes or "
                "numbers. Give --metric accuracy for classes, or --metric rmse for numbers."
            )
        return y

    def _choose_metrics(self, columns: Sequence[PredictedColumn]) -> list[Metric]:
        """Return the requested metrics, or the default that suits every column, and check them against each."""
        threshold, default = self.options.threshold, ["rmse" if columns[0].kind == "numbers" else "accuracy"]
        if threshold is not None:
            default += ["sensitivity", "specificity"]
        elif all(column.is_ranking for column in columns):
            default = ["auc"]
        metrics = self.scoring.requested_metrics or [METRICS[name] for name in default]
        reject_if(
            threshold is not None and not _uses_threshold(columns, metrics),
            "--threshold turns probabilities or scores into classes, for metrics such as accuracy and f1. "
            "This run has no use for it, so leave it out.",
        )
        for column in columns:
            for metric in metrics:
                column.check_metric(metric, threshold)
        return metrics

    def _describe_settings(
        self, dataset: Dataset, y: Column, columns: Sequence[PredictedColumn], metrics: Sequence[Metric]
    ) -> Row:
        options = self.options
        threshold = 0.5 if options.threshold is None else options.threshold
        return {
            **inputs.get_column_names(dataset, "y"),
            "predicted": [column.name for column in columns],
            "predicted_types": [column.kind for column in columns],
            "metrics": [metric.name for metric in metrics],
            "positive": y.levels[1] if len(y.levels) == 2 else None,
            "threshold": threshold if _uses_threshold(columns, metrics) else None,
            "replicates": options.replicates,
            "level": self.level,
            "seed": options.seed,
            "rng": options.rng,
            **inputs.get_column_names(dataset, "by", "group", "weights"),
            "weight_type": inputs.get_weight_type(dataset),
            "iid": options.iid,
        }


def _uses_threshold(columns: Sequence[PredictedColumn], metrics: Sequence[Metric]) -> bool:
    return any(column.is_ranking for column in columns) and not all(metric.needs_probabilities for metric in metrics)


def _make_result_row(result: ScoreResult, p_adjusted: float) -> Row:
    """Return the fields of one result, in the order of the output's columns."""
    return make_row(
        term=result.term,
        metric=result.metric.name,
        group=result.group,
        n=result.row_count,
        estimate=result.estimate,
        se=result.se,
        ci_low=result.bounds[0],
        ci_high=result.bounds[1],
        diff=result.diff,
        diff_low=result.diff_bounds[0],
        diff_high=result.diff_bounds[1],
        p_value=result.p_value,
        p_adjusted=p_adjusted,
        ci_method=result.method,
        baseline=result.baseline,
        note=result.note,
    )


def _sample_for_plot(y: Column, columns: Sequence[PredictedColumn], weights: Array | None) -> list[Array]:
    """Return a random sample's response, weights and predictions. The weights undo the thinning of a large class."""
    if not any(column.is_ranking or column.kind == "numbers" for column in columns):
        return []
    classes = y.values if y.levels else np.zeros(len(y.values), int)
    rates = np.minimum(_MAX_PLOTTED_ROWS / np.bincount(classes), 1)[classes]
    rows = np.flatnonzero(np.random.default_rng(0).random(len(rates)) < rates)
    sampled_weights = (1 if weights is None else weights[rows]) / rates[rows]
    return [y.values[rows], sampled_weights, *(column.values[rows] for column in columns)]
