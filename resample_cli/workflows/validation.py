"""The workflow of `validate`, `loocv`, `kfold` and `cv`. `predict` uses it to select its model."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.accumulators import PredictionObserver
from resample_cli.engine.model_selection.cross_validation import (
    Evaluation,
    compare_with_grouped_folds,
    compute_training_scores,
    cross_validate,
    get_candidate_slices,
)
from resample_cli.engine.model_selection.recorders import (
    ClassificationRecorder,
    ClassificationSummary,
    PredictionRecorder,
)
from resample_cli.engine.model_selection.runs import CrossValidationRun, format_fit_warnings, list_candidate_runs
from resample_cli.engine.model_selection.selection import select_model
from resample_cli.engine.models.base import CandidateGrid, FittedModel
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.engine.splitters.time_series import TimeOrderedSplitter
from resample_cli.errors import DataError, quote
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import reject_if
from resample_cli.options.common import DEFAULT_LEVEL
from resample_cli.options.validation import ValidationOptions
from resample_cli.progress import set_expected_seconds, track_progress
from resample_cli.reporting.candidates import describe_missing_estimates
from resample_cli.reporting.report import Report, Row, get_candidate_key, to_builtin
from resample_cli.workflows import (
    auto_models,
    diagnostics,
    inputs,
    splitting,
    tree_cost,
    user_metrics,
    validation_results,
)
from resample_cli.workflows.candidates import CandidateSet, ModelComparison
from resample_cli.workflows.response import describe_class_codes
from resample_cli.workflows.validation_results import (
    MethodResult,
    PredictionsTable,
    describe_truncated_paths,
    make_candidate_rows,
    order_fields,
)


class EvaluationRecords(NamedTuple):
    """The scores of one method, and what was recorded of its held-out predictions."""

    evaluation: Evaluation
    prediction_recorders: list[PredictionRecorder]  # one for each repeat, with --predictions; else empty
    class_summary: ClassificationSummary | None  # of the first repeat, for a categorical response


class ValidationWorkflow:
    """One cross-validation in memory. The constructor rejects options that conflict.

    After `run_on`, `candidate_runs[deciding_result.pick]` holds the run and the index of the selected candidate.
    """

    def __init__(self, command: str, options: ValidationOptions) -> None:
        self.command, self.options = command, options
        self.splitter_factory = splitting.SplitterFactory(command, options)
        self.fold_options, self.warnings = self.splitter_factory.fold_options, list(self.splitter_factory.warnings)
        self.level = self.fold_options.level or DEFAULT_LEVEL
        self.candidates = CandidateSet(options)
        self.window_rows: Array | None = None  # with --window: the rows of the last times, which the final fit gets
        if options.missing == "auto" and not options.formula and self.candidates.accepts_missing_values():
            options.missing = "impute"  # which keeps every row, as `cross_val_score` does

    def make_request(self) -> ColumnRequest:
        """Return the columns to read: the model's, and those that shape the splits."""
        named: dict[str, tuple[str | None, ColumnKind]] = {
            name: (getattr(self.options, name), "time" if name == "time" else "categorical")
            for name in splitting.SPLIT_COLUMN_OPTIONS
        }
        request = self.candidates.columns.make_request(self.candidates.y_kind, named)
        return request._replace(date_format=self.options.date_format)

    def run(self) -> Report:
        """Read the data, cross-validate the candidates and return the report."""
        with inputs.open_dataset(self.options, self.make_request()) as dataset:
            return self.run_on(self.expand_if_needed(dataset))

    def expand_if_needed(self, dataset: Dataset) -> Dataset:
        """Return a table of counts with a row for each observation, unless the run can work on its frequencies."""
        return self.splitter_factory.expand_if_needed(dataset, self.candidates.find_unweighted_model(dataset))

    def run_on(self, dataset: Dataset) -> Report:
        """Score every candidate by each method, select one, and return the report."""
        splitters = self._make_splitters(dataset)
        self._forecast_run_time(dataset)
        comparison = self.candidates.make_comparison(dataset)
        self.data, baselines, grids, self.metrics, self.reported_metrics = comparison
        self._check_comparison(comparison)
        self.warnings += user_metrics.describe_directions(self.candidates.scoring.user_metrics, self.metrics)
        self.warnings += user_metrics.describe_positive_class(self.candidates.scoring.user_metrics, self.data.y)
        self.duplicates = self._check_independence(dataset, comparison) if self.options.checks_dependence else None
        if self.duplicates:
            splitters = self._make_splitters(dataset._replace(named=dataset.named | {"group": self.duplicates}))
        if auto := self.candidates.auto:
            self.warnings += auto.list_warnings([grid.candidates[0].model for grid in grids])
        if not (self.candidates.model_specs or self.options.metric):
            self.warnings += describe_class_codes(self.data.y)
        group = dataset.named.get("group")
        group_is_predictor = any(group and column.name == group.name and column.levels for column in dataset.x)
        if group and group_is_predictor:
            self.warnings.append(
                f"{quote(group.name)} is both --group and a predictor, so no fit has seen a held-out row's level. "
                "To predict new groups, remove it from the predictors; for known ones, leave out --group."
            )
        self.runs = self._make_runs([*baselines, *grids], splitters[0])
        self.candidate_runs = list_candidate_runs(self.runs)
        if self.options.window:
            assert isinstance(splitters[0], TimeOrderedSplitter)
            self.window_rows = splitters[0].get_window_rows(splitters[0].time_count)
        results = [self._run_method(splitter) for splitter in track_progress(splitters, len(splitters))]

        nonzero_counts = [_get_nonzero_count(run.full_fit, index) for run, index in self.candidate_runs]
        rows = [
            row
            for result in results
            for row in make_candidate_rows(
                result, self.metrics, self.reported_metrics, self.training_scores, nonzero_counts
            )
        ]
        failure_messages = describe_missing_estimates(rows)
        # Where there are several methods, the last one that has an estimate selects the model.
        deciding_result = next((result for result in reversed(results) if result.selection), None)
        if deciding_result is None:
            raise DataError(failure_messages[0])
        self.deciding_result = deciding_result
        model_runs = self.runs[len(baselines) :]
        if self.candidates.auto:
            validation_results.add_corrected_estimates(rows, results, self.metrics, self.options.seed)
        if self.fold_options.interval:
            self.warnings += validation_results.add_intervals(
                rows, model_runs, splitters[-1], self.reported_metrics[0], self.level, self.options.repeats
            )
        if self.fold_options.nested:
            self.warnings += validation_results.add_nested_estimates(
                rows, model_runs, splitters[-1], self.metrics, self.reported_metrics, self.options.select
            )
        explanations = self._explain_pick(dataset, splitters) if self.options.explains_pick else {}
        long_tables = (
            {"predictions": PredictionsTable(results, self.data.y, dataset)} if self.options.predictions else {}
        )
        duplicate_count = dataset.used_row_count - len(self.duplicates.levels) if self.duplicates else 0
        row_counts = {"scored": deciding_result.evaluation.first_splits.scored_count, "duplicates": duplicate_count}
        class_summary = deciding_result.class_summary
        return Report(
            command=self.command,
            view="validation",
            data=inputs.describe_data(self.options, dataset) | row_counts,
            settings=self._describe_settings(dataset, results[-1]),
            results=list(map(order_fields, rows)),
            warnings=list(dict.fromkeys([*dataset.warnings, *self.warnings, *failure_messages])),
            samples=class_summary.get_plot_sample(deciding_result.pick) if class_summary else (),
            long_tables=long_tables,
            summary=self._summarize_result(deciding_result) | {"group_is_predictor": group_is_predictor} | explanations,
            standardized_coefficients=self._standardize_coefficients(),
        )

    def _explain_pick(self, dataset: Dataset, splitters: Sequence[Splitter]) -> Row:
        """Return the top-level JSON fields of --importance and --learning-curve, on the deciding method's splits."""
        from resample_cli.workflows.explanations import PickExplainer, describe_single_group_folds

        result, options = self.deciding_result, self.options
        splitter = next(splitter for splitter in splitters if splitter.method == result.method)
        run, index = self.candidate_runs[result.pick]
        explainer = PickExplainer(run, index, self.metrics[0], splitter, dataset, options.seed, self.level)
        fields: Row = {}
        if options.importance:
            self.warnings += describe_single_group_folds(result.evaluation.first_splits)
            fields |= explainer.describe_importance(self.candidates.columns)
        return fields | (explainer.describe_learning_curve() if options.learning_curve else {})

    def _forecast_run_time(self, dataset: Dataset) -> None:
        models, tuning = list(self.candidates.model_specs), self.candidates.tuning
        if self.candidates.auto:
            models += auto_models.list_installed_tree_models()
            tuning = {"leaves": auto_models.choose_leaves(dataset.used_row_count)} | tuning
        fit_count = tree_cost.count_fits(self.splitter_factory, dataset)
        set_expected_seconds(tree_cost.estimate_tree_seconds(dataset, models, tuning, fit_count))

    def _check_independence(self, dataset: Dataset, comparison: ModelComparison) -> Column | None:
        """Stop if the rows are dependent. Return the groups that keep duplicate rows together, if there are any."""
        data, metric = comparison.data, comparison.metrics[0]
        if duplicates := diagnostics.group_duplicates(dataset, data):
            row_count = dataset.used_row_count
            finding = f"{row_count - len(duplicates.levels):,} of {row_count:,} rows are exact duplicates"
            if self.fold_options.interval or self.options.rng == "r":
                flag = "--interval" if self.fold_options.interval else "--rng r"
                raise DataError(
                    f"{finding}, and {flag} can't keep a row's copies in one fold. "
                    "Remove the copies, or give --iid if each is a separate observation."
                )
            self.warnings.append(f"{finding}, so a row's copies are held out together. To split them, give --iid.")
        compare_splits = partial(compare_with_grouped_folds, data, comparison.grids, metric, self.options.seed)
        designs = self.candidates.columns.list_designs(with_degrees=True)
        diagnostics.check_cross_validation(self.command, dataset, data, designs, duplicates, metric, compare_splits)
        return duplicates

    def _make_splitters(self, dataset: Dataset) -> list[Splitter]:
        return self.splitter_factory.make_splitters(dataset)

    def _make_runs(self, grids: Sequence[CandidateGrid], splitter: Splitter) -> list[CrossValidationRun]:
        return [CrossValidationRun(self.data, grid, splitter.get_time_order()) for grid in grids]

    @cached_property
    def training_scores(self) -> Array:
        """The scores on the training rows, of shape (metrics, candidates); NaN for a metric that isn't reported.

        It is lazy so that the splits run first: they show progress, and may do part of its work.
        """
        unreported_count = len(self.metrics) - len(self.reported_metrics)
        return np.pad(self._compute_training_scores(), [(unreported_count, 0), (0, 0)], constant_values=np.nan)

    def _compute_training_scores(self) -> Array:
        runs = self.runs
        if self.window_rows is not None:
            runs = [run.copy_with_final_rows(self.window_rows).copy_without_history() for run in runs]
        return compute_training_scores(runs, self.reported_metrics)

    def _evaluate_runs(self, runs: Sequence[CrossValidationRun], splitter: Splitter) -> EvaluationRecords:
        """Cross-validate `runs`, and record the predictions that the report needs."""
        y, candidate_count = self.data.y, len(self.candidate_runs)
        prediction_recorders: list[PredictionRecorder] = []
        class_recorders: list[ClassificationRecorder] = []

        def make_observers(repeat: int, splits: Splits) -> list[PredictionObserver]:
            if self.options.predictions:
                prediction_recorders.append(PredictionRecorder(y, splits, repeat, candidate_count))
            if y.levels and repeat == 0:
                class_recorders.append(ClassificationRecorder(self.data, splits, candidate_count))
            return [*prediction_recorders[repeat:], *class_recorders[repeat:]]

        evaluation = cross_validate(runs, splitter, self.metrics, make_observers)
        return EvaluationRecords(
            evaluation, prediction_recorders, class_recorders[0].get_summary() if class_recorders else None
        )

    def _run_method(self, splitter: Splitter) -> MethodResult:
        """Score the candidates on the splits of one method, and select among them."""
        runs = [run.copy_without_history() for run in self.runs]
        evaluation, prediction_recorders, class_summary = self._evaluate_runs(runs, splitter)
        selection = select_model(evaluation, runs, self.metrics, self.training_scores, self.options.select)
        estimates = evaluation.estimates[0]
        if self.candidates.auto and selection:  # the user named none of the other models, so only the pick's matter
            pick_run = list_candidate_runs(runs)[selection.pick][0]
            runs, estimates = [pick_run], estimates[get_candidate_slices(runs)[runs.index(pick_run)]]
        self.warnings += format_fit_warnings(runs)
        if "penalty" not in self.candidates.tuning:
            self.warnings += describe_truncated_paths(runs, estimates, self.metrics[0])
        if "trees" not in self.candidates.tuning:
            self.warnings += validation_results.describe_short_tree_paths(runs, estimates, self.metrics[0])
        return MethodResult(splitter.method, evaluation, selection, prediction_recorders, class_summary)

    def _standardize_coefficients(self) -> dict[Hashable, tuple[Sequence[str], Array]]:
        """Return the column names and standardized coefficients of each candidate whose model selects columns."""
        by_candidate = {}
        for run in self.runs:
            names, path = run.full_fit.standardize_coefficients() or ((), ())
            for index, values in enumerate(path):
                if index not in run.full_fit.failure_reasons:
                    by_candidate[get_candidate_key(run.grid.candidates[index].to_result_fields())] = names, values
        return by_candidate

    def _check_comparison(self, comparison: ModelComparison) -> None:
        """Run the checks that need both the data and the list of candidates."""
        data, grids, metric = comparison.data, comparison.grids, comparison.reported_metrics[0]
        candidates = [candidate for grid in grids for candidate in grid.candidates]
        has_varying_predictor = any(column.values.min() < column.values.max() for column in data.predictors)
        if data.predictors and not has_varying_predictor and all(candidate.complexity[0] for candidate in candidates):
            name = quote(data.predictors[0].name)
            raise DataError(f"{name} is constant, so it can't predict anything. Choose another predictor.")
        reject_if(
            self.fold_options.nested and len(candidates) < 2,
            "--nested is about choosing, so it needs several candidates, as in --degree 1..10.",
        )
        reject_if(
            self.fold_options.interval and metric.aggregation != "mean",
            f"--interval is for means of row losses, unlike {metric.name}. Use mse, mae, error, logloss or brier.",
        )
        limits.check_limit(len(candidates), limits.MAX_CANDIDATES, "The number of candidates", "Ask for fewer.")
        if self.options.predictions:
            repeat_count = len(self.splitter_factory.methods) * self.splitter_factory.repeat_count
            value_count = data.row_count * len(candidates) * repeat_count * max(len(data.y.levels), 1)
            remedy = "Ask for fewer candidates or repeats."
            limits.check_limit(value_count, limits.MAX_STORED_VALUES, "The size of --predictions", remedy)

    def _summarize_result(self, result: MethodResult) -> Row:
        """Return the top-level JSON fields that describe the deciding method."""
        metric, confusion = self.reported_metrics[0], None
        metric_index = self.metrics.index(metric)
        baseline = result.evaluation.find_best_baseline(metric_index, metric) or 0
        if result.class_summary:
            counts = result.class_summary.confusion
            predicted_classes = counts[baseline].sum(axis=0).nonzero()[0]
            confusion = {
                "labels": list(self.data.y.levels),
                "counts": counts[result.pick].tolist(),
                "baseline_answer": self.data.y.levels[predicted_classes[0]] if len(predicted_classes) == 1 else None,
            }
        return {
            "baseline": to_builtin(result.evaluation.estimates[metric_index][baseline].estimate),
            "confusion": confusion,
            "fold_names": list(result.evaluation.first_splits.fold_names) or None,
        }

    def _describe_settings(self, dataset: Dataset, last_result: MethodResult) -> Row:
        classes = self.data.y.levels
        return {
            **self.candidates.columns.describe_settings(dataset),
            "model": list(
                dict.fromkeys(
                    last_result.evaluation.candidates[index].model for index in last_result.evaluation.model_indices
                )
            ),
            "metric": self.reported_metrics[0].name,
            "metrics": [metric.name for metric in self.reported_metrics],
            "classes": list(classes) or None,
            "positive": classes[1] if len(classes) == 2 else None,
            "threshold": self.options.threshold,
            "folds": last_result.evaluation.first_splits.fold_count if last_result.method == "kfold" else None,
            "holdout": self.splitter_factory.holdout,
            "repeats": self.splitter_factory.repeat_count,
            "seed": self.options.seed,
            "rng": self.options.rng,
            **inputs.get_column_names(dataset, *splitting.SPLIT_COLUMN_OPTIONS, "weights"),
            "gap": self.options.gap,
            "nested": self.fold_options.nested,
            "interval": self.fold_options.interval,
            "level": self.level if self.fold_options.interval or self.options.explains_pick else None,
            "select": self.options.select,
            "selection_metric": self.metrics[0].name,
            "iid": self.options.iid,
            "weight_type": inputs.get_weight_type(dataset),
            "higher_is_better": {metric.name: metric.higher_is_better for metric in self.metrics},
            "window": self.options.window,
        }


def _get_nonzero_count(fit: FittedModel, candidate_index: int) -> int | None:
    """Return how many columns a candidate selected, or None if its model does no selection or its fit failed."""
    if fit.nonzero_counts is None or candidate_index in fit.failure_reasons:
        return None
    return fit.nonzero_counts[candidate_index]
