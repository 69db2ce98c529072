"""The steps that `bootstrap` and `permute` share: resolve --stat and --diff, and describe the arms."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from resample_cli import usercode
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.diagnostics import Influence
from resample_cli.engine.sampling.arms import ArmResult, Experiment, choose_baseline
from resample_cli.engine.sampling.design import has_reused_ids
from resample_cli.engine.statistics.base import StatisticInputs, StatisticTask
from resample_cli.engine.statistics.registry import (
    POISSON_COEFFICIENTS,
    STATISTICS,
    StatisticSpec,
    declare_quantile,
    declare_user_statistic,
)
from resample_cli.errors import DataError, UsageError, quote
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import get_frequencies
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import make_choice_error, reject_if, to_list
from resample_cli.options.bootstrap import ComparisonOptions
from resample_cli.options.common import AnalysisOptions
from resample_cli.reporting.report import Row, make_row
from resample_cli.workflows import diagnostics, inputs
from resample_cli.workflows.model_columns import ModelColumns

GROUPING_OPTIONS = ("by", "diff", "paired", "stratify", "group")  # each names a categorical column


class StatisticSet:
    """The statistics that --stat requests, and the columns that they use.

    The constructor runs the checks that need no data. `degrees` and `model` apply to `coef` alone.
    """

    def __init__(
        self,
        options: AnalysisOptions,
        default_statistic: str,
        degrees: Sequence[int] | None = None,
        model: str | None = None,
    ) -> None:
        self.options, self.model, self.columns = options, model, ModelColumns(options, degrees)
        self.specs = _resolve_statistics(options.list_model_or_statistic_specs() or [default_statistic])
        if model == "poisson" and "coef" in self.specs:
            self.specs["coef"] = POISSON_COEFFICIENTS
        self.name_by_input_kind = name_by_kind = {spec.input_kind: name for name, spec in self.specs.items()}
        reject_if(
            options.formula and name_by_kind.keys() != {"model"},
            "--formula is for --stat coef alone. For others, use --x.",
        )
        statistic_with_y = name_by_kind.get("pair") or name_by_kind.get("model")
        reject_if(
            statistic_with_y and not self.columns.has_response, f"--stat {statistic_with_y} needs --y as well as --x."
        )
        reject_if(
            options.y is not None and name_by_kind.keys() == {"column"},
            f"--stat {name_by_kind.get('column')} is of each --x column. Use --x for {quote(options.y or '')}.",
        )
        needs_x = name_by_kind.keys() & {"column", "pair"} or ("model" in name_by_kind and degrees != [0])
        reject_if(
            needs_x and not self.columns.has_predictors,
            "--x is missing. Name the columns to use, or give --x . for all.",
        )
        for flag, value in (("--degree", degrees), ("--model", model)):
            reject_if(value is not None and "model" not in name_by_kind, f"{flag} is for --stat coef. Leave it out.")
        for name, spec in self.specs.items():
            remedy = ", and weigh the rows in your function" if spec.input_kind == "frame" else ""
            reject_if(
                options.has_sampling_weights and not spec.supports_weights,
                f"--weights can't be passed to {name}. Leave it out{remedy}.",
            )

    def make_request(self, *keywords: str) -> ColumnRequest:
        """Return the columns to read. `keywords` are the command's options that name a categorical column."""
        input_kinds = self.name_by_input_kind.keys()
        y_kind: ColumnKind = "either"
        if self.model == "logistic":
            y_kind = "categorical"
        elif self.model or ("pair" in input_kinds and "model" not in input_kinds):
            y_kind = "numbers"
        named: dict[str, tuple[str | None, ColumnKind]] = {
            keyword: (getattr(self.options, keyword), "categorical") for keyword in keywords
        }
        if input_kinds == {"model"}:
            return self.columns.make_request(y_kind, named)
        return ColumnRequest(
            to_list(self.options.x),
            {"y": (self.options.y, y_kind), **named},
            "numbers" if input_kinds & {"column", "pair"} else "either",
            with_frame="frame" in input_kinds,
            keep_missing="frame" not in input_kinds and "model" not in input_kinds,
        )

    def make_tasks(self, dataset: Dataset) -> list[StatisticTask]:
        """Return the engine's tasks, and set `compute_influence` for this dataset.

        There is one task unless values are missing. Then each statistic and column has its own, so that it uses every
        row where that column has a value.
        """
        x, y, group = dataset.x, dataset.named.get("y"), dataset.named.get("group")
        designs: list[DesignMatrixSpec] = []
        if "model" in self.name_by_input_kind:
            data = self.columns.make_training_data(dataset)
            if self.model == "poisson":
                from resample_cli.engine.models.builtin.poisson import check_counts

                check_counts(data)
            x, y, designs = list(data.predictors), data.y, self.columns.list_designs(with_degrees=True)
        if y and y.levels and "pair" in self.name_by_input_kind:
            raise UsageError("coef reads this --y as classes, and the other statistics need numbers. Run them apart.")

        factories = [spec.make_factory(designs) for spec in self.specs.values()]
        all_inputs = StatisticInputs(
            x, y, dataset.frame_columns, group.name if group else None, inputs.get_scaled_weights(dataset)
        )
        if (frequencies := get_frequencies(dataset)) is not None:
            all_inputs = all_inputs._replace(weights=None, frequencies=frequencies)
        self.compute_influence = partial(self._compute_influence, dataset, all_inputs, designs)
        task = StatisticTask(all_inputs, dataset.backend.rows, factories, dataset.backend)
        if not any(np.isnan(column.values).any() for column in x if not column.levels):
            return [task]
        column_tasks = [
            _drop_missing_rows(task._replace(inputs=all_inputs._replace(x=[column])), dataset.backend) for column in x
        ]
        return [task._replace(factories=[factory]) for factory in factories for task in column_tasks]

    def check_independence(self, dataset: Dataset) -> None:
        """Raise a `DataError` if the rows are dependent. Call it after `make_tasks`."""
        responses = [dataset.named["y"]] if "y" in dataset.named else dataset.x
        if self.options.checks_dependence and responses:
            diagnostics.check_statistics(self.options, dataset, self.compute_influence, responses[0])
        elif getattr(self.options, "block", None) == "auto" and not self.options.iid and responses:
            diagnostics.check_block_order(dataset, self.compute_influence, responses[0])

    def _compute_influence(
        self, dataset: Dataset, data: StatisticInputs, designs: list[DesignMatrixSpec], row_count: int
    ) -> Influence:
        """Return the influence values of the first `row_count` rows on the statistics, to first order."""
        x = data.x or [column for column in data.frame if not column.levels]
        depends_on_mean = not all(spec.is_shift_invariant for spec in self.specs.values())
        return diagnostics.compute_statistic_influence(dataset, data.y, x, designs, depends_on_mean, row_count)


def _drop_missing_rows(task: StatisticTask, backend: Backend) -> StatisticTask:
    """Restrict a task with one `x` column to the rows where that column has a value."""
    [column] = task.inputs.x
    observed = backend.filter_rows(lambda data, rows: ~np.isnan(data.y_values[rows]), ColumnSet(y=column))
    if not observed.row_count:
        raise DataError(f"{quote(column.name)} has no value in the rows that are used. Leave it out of --x.")
    return task.select(observed)


def _resolve_statistics(items: Sequence[object]) -> dict[str, StatisticSpec]:
    """Return the spec of each item of --stat by its display name, loading the user's functions."""
    loaded_code = iter(usercode.load_user_code(filter(usercode.is_user_code, items)))
    specs = {}
    for item in items:
        if usercode.is_user_code(item):
            code = next(loaded_code)
            # The user's function named `mean` must not be reported as the built-in statistic.
            code = code._replace(spec=f"{code.spec}()") if code.spec in STATISTICS else code
            specs[code.spec] = declare_user_statistic(code)
        else:
            specs[str(item).lower()] = _resolve_builtin_statistic(str(item).lower())
    return specs


def _resolve_builtin_statistic(name: str) -> StatisticSpec:
    if name.startswith("quantile"):
        try:
            probability = float(name.removeprefix("quantile:"))
        except ValueError:
            probability = 0
        reject_if(
            not 0 < probability < 1,
            f"--stat can't be {quote(name)}. Give a probability between 0 and 1, as in quantile:0.9.",
        )
        return declare_quantile(name, probability)
    if name not in STATISTICS:
        raise make_choice_error("--stat", name, [*STATISTICS, "quantile:P", "FILE.py:NAME"])
    return STATISTICS[name]


def make_experiment(options: ComparisonOptions, dataset: Dataset, is_relative: bool = False) -> Experiment | None:
    """Return the arms that --diff compares, with their baseline and pairs, or None without --diff."""
    if not (arm_column := dataset.named.get("diff")):
        return None
    baseline = choose_baseline(arm_column, None if options.baseline is None else str(options.baseline))
    return Experiment(arm_column, baseline, is_relative, dataset.named.get("paired"))


def describe_arm_settings(experiment: Experiment | None) -> Row:
    """Return the report's settings `diff_values`, which lists the baseline first, and `baseline`."""
    baseline = experiment.baseline if experiment else None
    levels = experiment and sorted(experiment.arm_column.levels, key=lambda level: level != baseline)
    return {"diff_values": levels, "baseline": baseline}


def describe_arms(arms: Sequence[ArmResult]) -> Row:
    """Return a result's fields `contrast` and `arms`. `arms` is empty, or the baseline and one other arm."""
    return {
        "contrast": f"{arms[1].level} - {arms[0].level}" if arms else None,
        "arms": [make_row(label=arm.level, n=arm.row_count, estimate=arm.estimate) for arm in arms] or None,
    }


def describe_nested_ids(dataset: Dataset) -> list[str]:
    """Return a warning if ids of --group recur across the strata of --stratify, since they may be one subject's."""
    groups, strata = dataset.named.get("group"), dataset.named.get("stratify")
    if not (groups and strata and has_reused_ids(groups, strata)):
        return []
    return [
        f"Ids of {quote(groups.name)} are nested within {quote(strata.name)}: one id in two strata counts as two "
        "independent groups. If it is the same subject in both, stratify by a column that is constant for a subject."
    ]
