"""The workflow of `validate`, `loocv`, `kfold` and `cv` on a Dask cluster."""

from collections.abc import Sequence
from functools import partial

from resample_cli import limits
from resample_cli.columns import Array
from resample_cli.engine.model_selection.accumulators import MetricSummary
from resample_cli.engine.model_selection.cross_validation import aggregate_repeats, format_repeat_suffix
from resample_cli.engine.model_selection.distributed import (
    DistributedRun,
    compute_distributed_training_scores,
    score_distributed_splits,
)
from resample_cli.engine.model_selection.recorders import ClassificationSummary
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models import builtin
from resample_cli.engine.models.base import CandidateGrid
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.distributed import DistributedSplits
from resample_cli.engine.splitters.hashed import HashedSplitter
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError, ResampleError, format_list
from resample_cli.io.dataset import Dataset
from resample_cli.option_parsing import format_flag
from resample_cli.options.validation import ValidationOptions
from resample_cli.reporting.report import Report, Row
from resample_cli.workflows import dask_inputs
from resample_cli.workflows.candidates import ModelComparison, list_models
from resample_cli.workflows.dask_inputs import reject_unsupported
from resample_cli.workflows.validation import EvaluationRecords, ValidationWorkflow
from resample_cli.workflows.validation_results import MethodResult

_UNSUPPORTED_OPTIONS = {
    "time": "it needs all rows in order",
    "nested": "it would take passes for every pair of folds",
    "interval": "it would take passes for hundreds of repetitions",
    "importance": "it permutes rows across partitions",
    "learning_curve": "it would take passes for every fold at every size",
    "predictions": "they are as many as the rows",
}


class DaskValidationWorkflow(ValidationWorkflow):
    """One cross-validation with --dask. It assigns rows to folds by hashing, and scores them in the partitions.

    If the pilot sample is the whole table, the models are fitted and scored in memory, on the same hashed folds.
    """

    def __init__(self, command: str, options: ValidationOptions) -> None:
        super().__init__(command, options)
        dask_inputs.check_dask_options(options, self.candidates.columns, _UNSUPPORTED_OPTIONS)
        reject_unsupported(options.missing == "impute", "--missing impute", "it only drops incomplete rows")
        reject_unsupported(
            self.candidates.scoring.user_metrics, "a metric of your own", "it needs a fold's rows at once"
        )
        for metric in self.candidates.scoring.requested_metrics:
            reject_unsupported(not metric.supports_dask, f"--metric {metric.name}", "it isn't a mean of row losses")
        for spec in self.splitter_factory.find_splitters():
            reject_unsupported(
                not spec.supports_dask, format_list(map(format_flag, spec.keywords)), "its splits need all rows"
            )
        for model in self.candidates.model_specs:
            self._check_model(model)

    def _check_model(self, model: str) -> None:
        spec = builtin.get_model_spec(model) if model in builtin.NAMES else None
        if not spec or not spec.supports_dask:
            supported = ", ".join(list_models(lambda spec: spec.supports_dask))
            reject_unsupported(True, f"the model {model}", f"only {supported} are fitted from sums")
        reject_unsupported(
            spec and not spec.supports_dask_loocv and "loocv" in self.splitter_factory.methods,
            f"{self.command} of the model {model}",
            "only least squares can leave out each row without a pass for it, so use kfold",
        )

    def run(self) -> Report:
        with dask_inputs.open_distributed_table(self.options, self.make_request()) as table:
            self.head = table.head
            dataset = dask_inputs.make_pilot_dataset(table, self.candidates.columns)
            reject_unsupported(
                "group key" in dataset.named and "loocv" in self.splitter_factory.methods,
                f"{self.command} with over {limits.MAX_DASK_LEVELS:,} groups",
                "each would need a fit of its own, so use kfold",
            )
            return self.run_on(dataset)

    def _check_independence(self, dataset: Dataset, comparison: ModelComparison) -> None:
        """Run the checks on the table's first rows. Duplicates are an error, since folds can't keep them together."""
        if not self.head:
            return
        # `make_comparison` binds the formulas to its dataset, so the first rows need their own instance.
        workflow = ValidationWorkflow(self.command, self.options)
        try:
            comparison = workflow.candidates.make_comparison(self.head)
        except ResampleError:
            return  # the model isn't estimable from the first rows alone
        if workflow._check_independence(self.head, comparison):
            raise DataError(
                "Many rows are exact duplicates, and --dask can't keep a row's copies in one fold. "
                "Remove the copies, or give --iid if each is a separate observation."
            )

    def _make_splitters(self, dataset: Dataset) -> list[Splitter]:
        return [
            HashedSplitter(
                splitter=splitter,
                repeats=splitter.repeats,
                seed=splitter.seed,
                backend=dataset.backend,
                row_numbers=dataset.named["row"],
                row_count=dataset.used_row_count,
            )
            for splitter in super()._make_splitters(dataset)
        ]

    def _make_runs(self, grids: Sequence[CandidateGrid], splitter: Splitter) -> list[CrossValidationRun]:
        for grid in grids[1:]:  # after the baseline
            self._check_model(grid.candidates[0].model)  # the default model is known only now
        if self.data.is_in_memory:
            return super()._make_runs(grids, splitter)
        backend = self.data.get_backend(self.data.all_rows)
        return backend.run_batched([partial(DistributedRun, self.data, grid) for grid in grids])

    def _compute_training_scores(self) -> Array:
        if self.data.is_in_memory:
            return super()._compute_training_scores()
        return compute_distributed_training_scores(self.runs, self.reported_metrics)

    def _evaluate_runs(self, runs: Sequence[CrossValidationRun], splitter: Splitter) -> EvaluationRecords:
        if self.data.is_in_memory:
            return super()._evaluate_runs(runs, splitter)
        class_summaries: list[ClassificationSummary | None] = []

        def score_repeat(repeat: int, splits: Splits) -> Sequence[MetricSummary]:
            assert isinstance(splits, DistributedSplits)
            metric_summaries, class_summary = score_distributed_splits(
                runs, splits, self.metrics, format_repeat_suffix(repeat, splitter)
            )
            class_summaries.append(None if repeat else class_summary)
            return metric_summaries

        return EvaluationRecords(aggregate_repeats(runs, splitter, self.metrics, score_repeat), [], class_summaries[0])

    def _describe_settings(self, dataset: Dataset, last_result: MethodResult) -> Row:
        return super()._describe_settings(dataset, last_result) | {"rng": "hash"}
