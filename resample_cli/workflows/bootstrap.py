"""The workflow of `bootstrap`."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.bootstrap.analysis import (
    Analyzer,
    adjust_p_values,
    analyze_in_memory,
    count_required_replicates,
    run_bootstrap,
)
from resample_cli.engine.bootstrap.groups import BootstrapSettings
from resample_cli.engine.bootstrap.replicates import RandomStream
from resample_cli.engine.bootstrap.results import BootstrapResult
from resample_cli.engine.bootstrap.samples import SamplingSpec
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.sampling.arms import Experiment
from resample_cli.engine.sampling.design import has_reused_ids
from resample_cli.engine.statistics.base import StatisticTask
from resample_cli.errors import DataError, quote
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import expand_rows
from resample_cli.option_parsing import reject_if, to_list
from resample_cli.options.bootstrap import BootstrapOptions
from resample_cli.options.common import DEFAULT_LEVEL
from resample_cli.reporting.estimates import find_varying_keys, is_intercept, needs_more_replicates
from resample_cli.reporting.long_tables import ChunkColumn, TableChunk
from resample_cli.reporting.report import Report, Row, make_row
from resample_cli.workflows import inputs
from resample_cli.workflows.diagnostics import resolve_block_length
from resample_cli.workflows.response import check_classes
from resample_cli.workflows.statistics import (
    GROUPING_OPTIONS,
    StatisticSet,
    describe_arm_settings,
    describe_arms,
    describe_nested_ids,
    make_experiment,
)


class BootstrapWorkflow:
    """One run of `bootstrap` in memory. The constructor rejects options that conflict."""

    def __init__(self, options: BootstrapOptions) -> None:
        self.options, self.level = options, options.level or DEFAULT_LEVEL
        options.check_arms("relative")
        options.check_rng(*GROUPING_OPTIONS, "block")
        for keyword in ("stratify", "group", "paired"):
            reject_if(
                options.block and getattr(options, keyword),
                f"--block keeps the order of the rows, which --{keyword} would break. Leave one out.",
            )
        degrees = to_list(options.degree) or None
        default_statistic = "coef" if options.y is not None or options.formula else "mean"
        self.statistics = StatisticSet(options, default_statistic, degrees, options.model)

    def run(self) -> Report:
        """Read the data, resample it and return the report."""
        with inputs.open_dataset(self.options, self.statistics.make_request(*GROUPING_OPTIONS)) as dataset:
            return self._run_on(self._expand_if_needed(dataset))

    def _expand_if_needed(self, dataset: Dataset) -> Dataset:
        """Return a table of counts with a row for each observation, if an option depends on the individual rows."""
        for name, spec in self.statistics.specs.items():
            if not spec.supports_frequencies:
                return expand_rows(dataset, name, "Use a built-in --stat, such as mean.")
        if self.options.block or self.options.rng == "r":
            return expand_rows(dataset, "--block" if self.options.block else "--rng r", "Leave that option out.")
        return dataset

    def _run_on(self, dataset: Dataset) -> Report:
        options, named, tasks = self.options, dataset.named, self.statistics.make_tasks(dataset)
        y = tasks[0].inputs.y
        if y:
            check_classes(y, self.options)
        experiment = make_experiment(options, dataset, options.relative)
        if experiment and self._compares_within_strata(experiment, dataset):
            experiment = experiment._replace(is_within_strata=True)
        self._check_independence(dataset)
        block, block_warnings = options.block, list[str]()
        if block == "auto":
            block, block_warnings = resolve_block_length(dataset, self.statistics.compute_influence)
        stream = RandomStream(options.seed, options.rng)
        results, warnings = run_bootstrap(
            tasks,
            SamplingSpec(named.get("stratify"), named.get("group"), block, dataset.locate_row),
            BootstrapSettings(options.replicates, options.ci, self.level, stream),
            named.get("by"),
            experiment,
            self._make_analyzer(dataset, tasks),
        )
        if not any(result.is_resampled or (result.method and math.isfinite(result.estimate)) for result in results):
            raise DataError(_describe_failure(results[-1]))
        settings = self._describe_settings(dataset, y.levels if y else (), experiment)
        settings["block"] = block
        settings["ratio"] = next((result.ratio_name for result in results if result.ratio_name), None)
        settings["within_strata"] = bool(experiment and experiment.is_within_strata)
        settings["weight_type"] = inputs.get_weight_type(dataset)
        rows = [_make_result_row(result, settings["model"]) for result in results]
        warnings += self._add_adjusted_p_values(rows, results)
        data = inputs.describe_data(options, dataset)
        if dataset.incomplete_count and "coef" in self.statistics.specs:
            data["incomplete"] = dataset.incomplete_count
        inputs.add_units(rows, data)
        replicates = [result.replicates for result in results]
        return Report(
            command="bootstrap",
            view="bootstrap",
            data=data,
            settings=settings,
            results=rows,
            warnings=dataset.warnings + describe_nested_ids(dataset) + block_warnings + warnings,
            samples=replicates,
            long_tables={"save_replicates": partial(_generate_replicates, rows, replicates, stream)},
        )

    def _compares_within_strata(self, experiment: Experiment, dataset: Dataset) -> bool:
        """Return False for pairs, and where the design makes each stratum part of one arm, as a survey's may."""
        strata = dataset.named.get("stratify")
        if not strata or experiment.pair_column or strata.name == experiment.arm_column.name:
            return False
        if has_reused_ids(strata, experiment.arm_column):
            return True
        if self.options.has_sampling_weights:
            return False
        raise DataError(
            f"No stratum of {quote(strata.name)} has rows of two arms of {quote(experiment.arm_column.name)}, so the "
            "arms' effect can't be told from the strata's. If the strata are only parts of the arms, and the "
            "difference between the whole arms is what you want, leave out --stratify."
        )

    def _add_adjusted_p_values(self, rows: list[Row], results: list[BootstrapResult]) -> list[str]:
        """Set `p_adjusted` in each of `rows`, and return a warning if -B is too small for it to be significant."""
        is_tested = [fields["p_value"] is not None and (fields["arms"] or not is_intercept(fields)) for fields in rows]
        p_values = [result.p_value if tested else math.nan for result, tested in zip(results, is_tested, strict=True)]
        adjusted = adjust_p_values(p_values)
        for fields, result, p_adjusted in zip(rows, results, adjusted.tolist(), strict=True):
            fields |= make_row(p_adjusted=p_adjusted, p_censored=result.is_p_censored if fields["p_value"] else None)
        if not any(needs_more_replicates(fields, self.level) for fields in rows):
            return []
        test_count = sum(map(bool, is_tested))
        return [
            f"With {self.options.replicates:,} replicates, a p-value can't be small enough to allow for {test_count:,} "
            f"tests. Raise -B to {count_required_replicates(test_count, self.level):,} or more."
        ]

    def _check_independence(self, dataset: Dataset) -> None:
        self.statistics.check_independence(dataset)

    def _make_analyzer(self, dataset: Dataset, tasks: list[StatisticTask]) -> Analyzer:
        """Return the function that resamples each group. The Dask workflow overrides this."""
        return analyze_in_memory

    def _describe_settings(self, dataset: Dataset, classes: Sequence[str], experiment: Experiment | None) -> Row:
        options, fits_model = self.options, "coef" in self.statistics.specs
        return {
            **self.statistics.columns.describe_settings(dataset),
            "stat": list(self.statistics.specs),
            "model": (options.model or ("logistic" if classes else "linear")) if fits_model else None,
            "positive": classes[1] if fits_model and len(classes) == 2 else None,
            "replicates": options.replicates,
            "ci": options.ci,
            "level": self.level,
            "seed": options.seed,
            "rng": options.rng,
            **inputs.get_column_names(dataset, *GROUPING_OPTIONS, "weights"),
            **describe_arm_settings(experiment),
            "relative": options.relative,
            "block": options.block,
            "iid": options.iid,
        }


def _describe_failure(result: BootstrapResult) -> str:
    """Return the error message for a run in which no result has an interval or a finite estimate."""
    if result.method is None:
        return f"There is no interval for {result.describe()}: {result.note}."
    bound = f"at least {result.low:.3g}" if math.isfinite(result.low) else f"at most {result.high:.3g}"
    return f"There is no finite estimate of {result.describe()}: it is {bound}, and {result.note}."


def _make_result_row(result: BootstrapResult, model: str | None) -> Row:
    """Return the fields of one result, in the order of the output's columns."""
    summary, design = result.summary, dict(result.term.design)
    fields = make_row(
        statistic=result.term.statistic,
        term=result.term.name,
        degree=design.get("degree"),
        group=result.group,
        estimate=result.estimate,
        bias=summary.bias,
        se=summary.se,
        mc_se=summary.mc_se,
        formula_se=result.formula_se,
        ci_low=result.low,
        ci_high=result.high,
        ci_method=result.method,
        failed=result.failed_count,
        note=result.note,
        n=result.row_count,
        p_value=result.p_value,
        **describe_arms(result.arms),
        model=model if result.term.statistic == "coef" else None,
        formula=design.get("formula"),
    )
    has_ratio = result.ratio_name and not is_intercept(fields)
    ratio, low, high = np.exp([result.estimate, result.low, result.high]) if has_ratio else [None] * 3
    return fields | make_row(
        ratio=ratio,
        ratio_low=low,
        ratio_high=high,
        reference=result.reference,
        unstratified_estimate=result.unstratified_estimate,
    )


def _generate_replicates(
    rows: Sequence[Row], replicates: Sequence[Array], stream: RandomStream
) -> Iterator[TableChunk]:
    """Yield the table of replicates in chunks: a column for each result, named by the fields that tell them apart."""
    keys = find_varying_keys(rows, ("group", "contrast", "statistic", "degree", "formula"))
    names = [":".join(str(row[key]) for key in [*keys, "term"] if row[key] is not None) for row in rows]
    groups = [row["group"] for row in rows]
    orders = stream.draw_group_orders(groups, len(replicates[0]))
    for chunk in split_for_cache(len(replicates[0]), len(replicates), min_length=64):
        columns = zip(names, replicates, groups, strict=True)
        yield [(name, ChunkColumn(values[orders[group][chunk]])) for name, values, group in columns]
