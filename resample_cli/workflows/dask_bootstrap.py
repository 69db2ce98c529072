"""The workflow of `bootstrap` on a Dask cluster."""

from resample_cli import limits
from resample_cli.engine.bootstrap.analysis import Analyzer
from resample_cli.engine.bootstrap.distributed import DistributedAnalyzer
from resample_cli.engine.bootstrap.warnings import MIN_TAIL_COUNT
from resample_cli.engine.design_matrix.terms import count_model_columns
from resample_cli.engine.sampling.buckets import HashPartitioner, choose_bucket_count
from resample_cli.engine.statistics.base import StatisticTask
from resample_cli.engine.statistics.regression import count_summands
from resample_cli.errors import ResampleError
from resample_cli.io.dataset import Dataset
from resample_cli.options.bootstrap import BootstrapOptions
from resample_cli.reporting.report import Report
from resample_cli.workflows import dask_inputs
from resample_cli.workflows.bootstrap import BootstrapWorkflow
from resample_cli.workflows.dask_inputs import reject_unsupported
from resample_cli.workflows.statistics import GROUPING_OPTIONS

_UNSUPPORTED_OPTIONS = {
    "paired": "the two rows of a pair may lie on different workers",
    "block": "it needs all rows in order",
}
_MAX_MOMENT_SUMMANDS = 7  # the most sums that a statistic other than coef has


class DaskBootstrapWorkflow(BootstrapWorkflow):
    """One run of `bootstrap` with --dask. It hashes the rows into buckets, and resamples the buckets' sums."""

    def __init__(self, options: BootstrapOptions) -> None:
        super().__init__(options)
        dask_inputs.check_dask_options(options, self.statistics.columns, _UNSUPPORTED_OPTIONS)
        self._check_model(options.model or "linear")
        for name, spec in self.statistics.specs.items():
            reject_unsupported(not spec.supports_dask, f"--stat {name}", "it isn't a function of sums over the rows")

    def _check_model(self, model: str) -> None:
        reject_unsupported(
            model != "linear",
            f"the bootstrap of {model} coefficients",
            "each replicate would take several passes over the data",
        )

    def run(self) -> Report:
        with dask_inputs.open_distributed_table(self.options, self.statistics.make_request(*GROUPING_OPTIONS)) as table:
            self.head = table.head
            columns = self.statistics.columns if "model" in self.statistics.name_by_input_kind else None
            report = self._run_on(dask_inputs.make_pilot_dataset(table, columns, MIN_TAIL_COUNT))
        report.settings["rng"] = "hash"
        return report

    def _check_independence(self, dataset: Dataset) -> None:
        """Run the checks on the table's first rows, since the pilot sample isn't representative."""
        if self.head and self.options.checks_dependence:
            # `make_tasks` binds the formulas to its dataset, so the first rows need their own instance.
            statistics = BootstrapWorkflow(self.options).statistics
            try:
                statistics.make_tasks(self.head)
            except ResampleError:
                return  # the model isn't estimable from the first rows alone
            statistics.check_independence(self.head)

    def _make_analyzer(self, dataset: Dataset, tasks: list[StatisticTask]) -> Analyzer:
        """Return the analyzer of buckets, or the in-memory one if the pilot sample is the whole table."""
        inputs, named = tasks[0].inputs, dataset.named
        if inputs.y and inputs.y.levels:
            self._check_model("logistic")
        if dataset.backend.is_in_memory:
            return super()._make_analyzer(dataset, tasks)
        sample_count = 1
        for column in filter(None, map(named.get, ("by", "diff"))):
            sample_count *= len(column.levels)
        limits.check_limit(
            sample_count, limits.MAX_DASK_SAMPLES, "With --dask, the number of groups times arms", "Merge some."
        )
        summand_count = _MAX_MOMENT_SUMMANDS
        if "model" in self.statistics.name_by_input_kind:
            designs = self.statistics.columns.list_designs(with_degrees=True)
            column_count = max(count_model_columns(design.get_terms(inputs.x), inputs.x) for design in designs)
            summand_count = max(summand_count, count_summands(column_count))
        bucket_count = choose_bucket_count(sample_count, summand_count)
        partitioner = HashPartitioner.from_rows(
            named["row"], dataset.used_row_count, named.get("group"), bucket_count, self.options.seed
        )
        return DistributedAnalyzer(partitioner, named.get("group key")).analyze
