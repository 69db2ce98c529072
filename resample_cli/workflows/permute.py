"""The workflow of `permute`."""

import numpy as np

from resample_cli import limits
from resample_cli.engine.permutation.analysis import run_permutation_tests
from resample_cli.engine.permutation.comparison import PermutationSettings
from resample_cli.engine.permutation.results import PermutationResult
from resample_cli.engine.permutation.units import PermutationDesign
from resample_cli.engine.sampling.arms import Experiment
from resample_cli.errors import DataError, quote
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import expand_rows, get_frequencies
from resample_cli.option_parsing import reject_if
from resample_cli.options.permute import PermuteOptions
from resample_cli.reporting.report import Report, Row, make_row
from resample_cli.workflows import inputs
from resample_cli.workflows.statistics import (
    GROUPING_OPTIONS,
    StatisticSet,
    describe_arm_settings,
    describe_arms,
    describe_nested_ids,
    make_experiment,
)

_MIN_MEAN_FREQUENCY = 100  # below this, permuting the expanded rows is faster
_MAX_EXACT_TEST_ROWS = 1000  # a table this small may have an exact test, which needs a row for each observation


class PermuteWorkflow:
    """One run of `permute`. The constructor rejects options that conflict or don't apply."""

    def __init__(self, options: PermuteOptions) -> None:
        self.options = options
        reject_if(
            options.has_sampling_weights,
            "permute takes no --weights but counts, as rows of unequal weight aren't exchangeable. Use bootstrap or, "
            "if they are counts, give --weight-type frequency.",
        )
        reject_if(options.formula, "permute takes no --formula. Name the columns with --x, or use bootstrap.")
        reject_if(options.rng == "r", "permute doesn't follow R's draws. Leave out --rng.")
        options.check_arms()
        reject_if(
            options.paired and options.stratify, "Each pair of --paired is already a stratum. Leave out --stratify."
        )
        reject_if(
            options.diff and options.y and not options.x and not options.stat,
            "--diff compares the columns of --x. Use --x in place of --y.",
        )
        self.statistics = StatisticSet(options, "mean" if options.y is None else "cor")
        reject_if(
            options.diff is None and list(self.statistics.specs) != ["cor"],
            "permute tests a difference or a correlation. Give --diff the column of arms, or use --stat cor with --y.",
        )

    def run(self) -> Report:
        """Read the data, run the permutation tests and return the report."""
        with inputs.open_dataset(self.options, self.statistics.make_request(*GROUPING_OPTIONS)) as dataset:
            return self._run_on(self._expand_if_needed(dataset))

    def _expand_if_needed(self, dataset: Dataset) -> Dataset:
        """Return a table of counts with a row for each observation, unless the test is of means in a large table."""
        options, frequencies = self.options, get_frequencies(dataset)
        if frequencies is None:
            return dataset
        reject_if(
            options.paired, "permute --paired takes no frequency weights. Use bootstrap, which also gives a p-value."
        )
        compares_means = options.diff and list(self.statistics.specs) == ["mean"] and not options.group
        expansion_threshold = max(_MIN_MEAN_FREQUENCY * dataset.used_row_count, _MAX_EXACT_TEST_ROWS)
        is_large = frequencies.sum() > min(expansion_threshold, limits.MAX_EXPANDED_ROWS)
        # Columns with missing values share their permutations row by row.
        if compares_means and is_large and (len(dataset.x) == 1 or not np.isnan([x.values for x in dataset.x]).any()):
            return dataset
        return expand_rows(dataset, "this permutation test", "Use bootstrap, which also gives a p-value.")

    def _run_on(self, dataset: Dataset) -> Report:
        options, named, experiment = self.options, dataset.named, make_experiment(self.options, dataset)
        if "coef" in self.statistics.specs and named["y"].levels:
            raise DataError(
                f"permute compares coefficients for a --y of numbers. For {quote(named['y'].name)}, use bootstrap."
            )
        if experiment:  # the user's function must not see the column that is being permuted
            frame_columns = [column for column in dataset.frame_columns if column.name != experiment.arm_column.name]
            dataset = dataset._replace(frame_columns=frame_columns)
        tasks = self.statistics.make_tasks(dataset)
        self.statistics.check_independence(dataset)
        results, warnings = run_permutation_tests(
            tasks,
            dataset.used_row_count,
            PermutationDesign(named.get("stratify"), named.get("group"), named.get("paired"), get_frequencies(dataset)),
            PermutationSettings(options.replicates, options.alternative, options.seed),
            named.get("by"),
            experiment,
        )
        if not any(result.null_distribution for result in results):
            raise DataError(f"There is no test of {results[0].describe()}: {results[0].failure_reason}.")
        return Report(
            command="permute",
            view="permute",
            data=inputs.describe_data(options, dataset),
            settings=self._describe_settings(dataset, experiment),
            results=list(map(_make_result_row, results)),
            warnings=dataset.warnings + describe_nested_ids(dataset) + warnings,
            samples=[result.null_distribution.values for result in results if result.null_distribution],
        )

    def _describe_settings(self, dataset: Dataset, experiment: Experiment | None) -> Row:
        return {
            **inputs.get_column_names(dataset, "y"),
            "x": [column.name for column in dataset.x],
            "stat": list(self.statistics.specs),
            "alternative": self.options.alternative,
            "replicates": self.options.replicates,
            "seed": self.options.seed,
            "iid": self.options.iid,
            "rng": self.options.rng,
            **inputs.get_column_names(dataset, *GROUPING_OPTIONS),
            **describe_arm_settings(experiment),
            **inputs.get_column_names(dataset, "weights"),
            "weight_type": inputs.get_weight_type(dataset),
        }


def _make_result_row(result: PermutationResult) -> Row:
    """Return the fields of one result, in the order of the output's columns."""
    distribution = result.null_distribution
    return make_row(
        statistic=result.term.statistic,
        term=result.term.name,
        group=result.group,
        n=result.row_count,
        estimate=result.estimate,
        p_value=distribution and distribution.p_value,
        p_adjusted=result.p_adjusted,
        exact=result.is_exact,
        note=result.note,
        within_strata=result.within_strata,
        test=result.test_name,
        test_value=distribution and distribution.observed,
        arrangements=distribution and len(distribution.values) - (not result.is_exact),
        least_p_value=distribution and distribution.min_p_value,
        **describe_arms(result.arms),
    )
