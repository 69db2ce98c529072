"""Resolve --model, the tuning parameters and the scoring options into the candidates to compare and their metrics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from resample_cli import usercode
from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.model_selection.metrics import METRICS, Metric, find_metric, is_macro_spelling, list_metrics
from resample_cli.engine.models import builtin
from resample_cli.engine.models.base import BASELINE_MODEL, CandidateGrid, GridRequest, ModelSpec, TrainingData
from resample_cli.engine.models.baseline import make_mean_baseline, make_persistence_baselines
from resample_cli.engine.models.external import build_external_model_spec
from resample_cli.engine.models.introspection import supports_missing_values
from resample_cli.engine.models.source_schema import SourceSchema
from resample_cli.errors import DataError, UsageError, format_list, quote, require_extra
from resample_cli.io.column_selection import normalize_name
from resample_cli.io.dataset import Dataset
from resample_cli.io.type_inference import ColumnKind
from resample_cli.option_parsing import format_flag, make_choice_error, reject_if, split_at_commas
from resample_cli.options.score import ScoreOptions
from resample_cli.options.validation import ValidationOptions
from resample_cli.workflows import auto_models, user_metrics
from resample_cli.workflows.model_columns import ModelColumns
from resample_cli.workflows.response import check_classes
from resample_cli.workflows.source_schema import build_source_schema, check_column_selectors

# The (negative, positive) pairs of class names for which the positive class is conventional.
_BOOLEAN_PAIRS = [("0", "1"), ("-1", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")]


class ModelComparison(NamedTuple):
    """What a cross-validation compares: the data, the baselines, the candidates and the metrics."""

    data: TrainingData
    baselines: list[CandidateGrid]
    grids: list[CandidateGrid]
    metrics: list[Metric]  # the first decides
    reported_metrics: list[Metric]  # those that get rows of results: all, or all but the first


class CandidateSet:
    """The models and tuning values that the options request. The constructor runs the checks that need no data.

    `model_specs` is empty without --model, since the default model depends on the response. For the same reason,
    the models of --model auto are not in it.
    """

    def __init__(self, options: ValidationOptions) -> None:
        self.tuning = options.get_tuning_values()
        self.columns = ModelColumns(options, self.tuning.get("degree"))
        self.scoring = Scoring(options)
        self.auto: auto_models.AutoModels | None = None
        self.model_specs = self._resolve_models(options)
        self._count_models: set[str] = set()  # set by `make_comparison`
        for name, spec in self.model_specs.items():
            if spec.extra:
                require_extra(*spec.extra, f"--model {name}")
        accepted_parameters = {name for spec in self.model_specs.values() for name in spec.parameters}
        accepted_parameters.update(auto_models.PARAMETERS if self.auto else () if self.model_specs else ["degree"])
        for name in self.tuning:
            if name not in accepted_parameters:
                raise self._make_parameter_error(name)
        reject_if(not self.columns.has_response, "--y is missing. Name the column to predict.")
        is_intercept_only = self.tuning == {"degree": [0]} and all(
            spec.parameters == ("degree",) for spec in self.model_specs.values()
        )
        reject_if(
            not self.columns.has_predictors and not is_intercept_only,
            "--x is missing. Name the predictors, or give --x . for all.",
        )

        unweighted_models = [name for name, spec in self.model_specs.items() if not spec.supports_weights]
        reject_if(
            options.has_sampling_weights and unweighted_models,
            f"{format_list(unweighted_models)} can't take --weights. Leave one of them out.",
        )

        classifiers = [name for name, spec in self.model_specs.items() if not spec.supports_regression]
        regressors = [name for name, spec in self.model_specs.items() if not spec.max_class_count]
        if classifiers and regressors:
            raise UsageError(f"{regressors[0]} predicts numbers and {classifiers[0]} predicts classes. Run them apart.")
        self.y_kind: ColumnKind = "categorical" if classifiers else "either"

    def _resolve_models(self, options: ValidationOptions) -> dict[str, ModelSpec]:
        """Return the spec of each item of --model by its display name, loading the user's estimators."""
        items = options.list_model_or_statistic_specs()
        loaded_code = iter(usercode.load_user_code(filter(usercode.is_user_code, items)))
        names = {item.lower() for item in items if isinstance(item, str)}
        reserved_names = {BASELINE_MODEL, *(builtin.NAMES if "auto" in names else names.intersection(builtin.NAMES))}
        specs = {}
        for item in items:
            if usercode.is_user_code(item):
                code = next(loaded_code)
                reject_if(code.spec in reserved_names, f"{quote(code.spec)} also names a built-in model. Rename yours.")
                specs[code.spec] = build_external_model_spec(
                    code, self.scoring.probability_flag, self.scoring.needs_only_ranks
                )
            elif item.lower() == "auto":
                auto_models.check_in_memory(options)
                self.auto = auto_models.AutoModels()
            elif item.lower() in builtin.NAMES:
                specs[item.lower()] = builtin.get_model_spec(item.lower())
            else:
                raise make_choice_error("--model", item, ["auto", *builtin.NAMES, "FILE.py:NAME"])
        return specs

    def _make_parameter_error(self, parameter: str) -> UsageError:
        """Return the error for a tuning parameter that none of the requested models has."""
        supporting_models = list_models(lambda spec: parameter in spec.parameters)
        if self.model_specs:
            return UsageError(
                f"{format_flag(parameter)} doesn't apply to {format_list(self.model_specs)}. "
                f"It is for {format_list(supporting_models)}."
            )
        return UsageError(f"{format_flag(parameter)} needs --model {' or '.join(supporting_models)}.")

    def make_comparison(self, dataset: Dataset) -> ModelComparison:
        """Build the training data, candidate grids, baselines and metrics for `dataset`."""
        may_classify = all(spec.max_class_count for spec in self.model_specs.values())
        data = self.scoring.prepare_response(self.columns.make_training_data(dataset), may_classify, bool(self.auto))
        is_count = METRICS["deviance"] in self.scoring.requested_metrics[:1] or any(
            spec.predicts_counts for spec in self.model_specs.values()
        )
        specs = self._get_specs_for_response(data, is_count)
        schema = self._build_schema(dataset, data.y)
        default_metric = next((spec.default_metric for spec in specs.values() if spec.default_metric), None)
        reported_metrics = self.scoring.get_reported_metrics(data.y, default_metric, schema)
        has_probabilities = all(spec.has_probabilities for spec in specs.values())
        selection_metric = self.scoring.get_selection_metric(data.y, reported_metrics, has_probabilities)
        metrics = list(dict.fromkeys([selection_metric, *reported_metrics]))
        request = GridRequest(data, (), self.tuning, self.scoring.options.seed, is_count, schema)
        designs = {name: self.columns.list_designs("degree" in spec.parameters) for name, spec in specs.items()}
        grids = [
            grid
            for name, model_designs in designs.items()
            for grid in specs[name].build_grids(request._replace(designs=model_designs))
        ]
        self._count_models = {
            name for name, spec in specs.items() if spec.predicts_counts or (is_count and spec.supports_counts)
        }
        predicts_counts = bool(self._count_models)
        baseline_design = max(next(iter(designs.values())), key=lambda design: bool(design.offsets))
        baselines = [make_mean_baseline(baseline_design, predicts_counts)]
        if "time" in dataset.named:
            baselines += make_persistence_baselines(data, dataset.named["time"], baseline_design, predicts_counts)
        return ModelComparison(data, baselines, grids, metrics, reported_metrics)

    def _build_schema(self, dataset: Dataset, y: Column) -> SourceSchema | None:
        """Return the source's schema if a model or a metric is user-defined, and check the models' column selectors."""
        options = self.scoring.options
        estimators = {name: spec.estimator for name, spec in self.model_specs.items() if spec.estimator is not None}
        for name, estimator in estimators.items():
            check_column_selectors(options, dataset, name, estimator)
        return build_source_schema(options, dataset, y.levels) if estimators or self.scoring.user_metrics else None

    def accepts_missing_values(self) -> bool:
        """Return whether every model is a user's estimator that imputes or allows missing values."""
        estimators = [spec.estimator for spec in self.model_specs.values()]
        return bool(estimators and not self.auto) and all(
            item is not None and supports_missing_values(item) for item in estimators
        )

    def find_unweighted_model(self, dataset: Dataset) -> str | None:
        """Return the name of a model of this run that can't take frequencies as weights, if there is one."""
        y = dataset.named.get("y")
        if self.scoring.user_metrics:
            return "a metric of your own"
        if self.auto and auto_models.needs_expanded_rows(dataset):
            return "boosting"
        if not self.model_specs and not self.auto and y and len(y.levels) > 2:
            return "lda"
        specs = self.model_specs.items()
        return next((name for name, spec in specs if spec.needs_expanded_rows or not spec.supports_weights), None)

    def predicts_counts(self, model: str) -> bool:
        """Return whether `model` predicts counts in the last comparison, as poisson does."""
        return model in self._count_models

    def _get_specs_for_response(self, data: TrainingData, is_count: bool) -> dict[str, ModelSpec]:
        """Return the requested models, or the default, and check that each can fit the response and the formulas."""
        y, class_count, is_weighted = data.y, len(data.y.levels), data.weights is not None
        default_model = {0: "linear", 2: "logistic"}.get(class_count, "logistic" if is_weighted else "lda")
        specs = self.model_specs or {default_model: builtin.get_model_spec(default_model)}
        if self.auto:
            specs = self.auto.choose_specs(data, self.columns.list_designs(True), is_count) | self.model_specs
        for model, spec in specs.items():
            if not spec.supports_offset:
                self.columns.reject_offsets(
                    model, allows_offset=is_count and spec.supports_count_offset and not class_count
                )
            if class_count > spec.max_class_count:
                supported = "two classes" if spec.max_class_count else "numbers"
                raise DataError(
                    f"{model} predicts {supported}, and {quote(y.name)} has {class_count} classes. "
                    f"Use --model {', '.join(list_models(lambda other: other.max_class_count >= class_count))}."
                )
        return specs


def list_models(has_capability: Callable[[ModelSpec], bool]) -> list[str]:
    """Return the names of the built-in models that have a capability. It imports them all: use it only for errors."""
    return [name for name in builtin.NAMES if has_capability(builtin.get_model_spec(name))]


class Scoring:
    """--metric, --positive and --threshold. The constructor runs the checks that need no data.

    `binary_flags` lists the flags that need exactly two classes, and `probability_flag` is one that needs predicted
    probabilities, or None. Error messages name them.
    """

    def __init__(self, options: ValidationOptions | ScoreOptions) -> None:
        self.options, self.items = options, usercode.expand_named_objects(split_at_commas(options.metric))
        self.requested_metrics = list(
            dict.fromkeys(_resolve_metric(item) for item in self.items if isinstance(item, str))
        )
        user_items = [item for item in self.items if not isinstance(item, str)]
        self.user_metrics = user_metrics.load_user_metrics(user_items, options.has_sampling_weights)
        self.binary_flags = [
            f"--metric {metric.name}" for metric in self.requested_metrics if metric.needs_positive_class
        ]
        self.binary_flags += [
            format_flag(name) for name in ("positive", "threshold") if getattr(options, name) is not None
        ]
        probability_flags = [
            f"--metric {metric.name}" for metric in self.requested_metrics if metric.needs_probabilities
        ]
        probability_flags += [code.spec for code in self.user_metrics if user_metrics.needs_class_scores(code)]
        self.needs_only_ranks = not options.threshold and all(
            metric.aggregation == "ranks" for metric in self.requested_metrics if metric.needs_probabilities
        )
        self.probability_flag = "--threshold" if options.threshold else next(iter(probability_flags), None)

    def prepare_response(self, data: TrainingData, may_classify: bool, prefers_classes: bool) -> TrainingData:
        """Check the response against the metrics, and return `data` with the threshold and the positive class second.

        If an option needs classes and `may_classify` is true, a numeric response of 0s and 1s becomes two classes.
        With `prefers_classes` it does so too, unless --metric is given.
        """
        y = data.y
        needs_classes = (
            self.binary_flags
            or self.probability_flag
            or any(metric.is_classification for metric in self.requested_metrics)
        )
        needs_classes = needs_classes or (prefers_classes and not self.requested_metrics)
        if needs_classes and may_classify and not y.levels and np.isin(y.values, (0, 1)).all():
            y = y._replace(values=y.values.astype(np.int32), levels=("0", "1")).drop_unused_levels()
        self._check_classes(y)
        if not y.levels and METRICS["deviance"] in self.requested_metrics and y.values.min() < 0:
            location = data.locate_row(int(y.values.argmin()))
            raise DataError(f"--metric deviance is for counts, and {quote(y.name)} is negative in {location}. Use mse.")
        if METRICS["mape"] in self.requested_metrics and not y.values.all():
            location = data.locate_row(int((y.values == 0).argmax()))
            raise DataError(f"--metric mape divides by the response, and {quote(y.name)} is 0 in {location}. Use mae.")
        if len(y.levels) == 2 and self._find_positive_class(data._replace(y=y)) == 0:
            y = y._replace(values=1 - y.values, levels=y.levels[::-1])
        return data._replace(y=y, threshold=self.options.threshold)

    def get_reported_metrics(self, y: Column, default: str | None, schema: SourceSchema | None) -> list[Metric]:
        """Return the metrics that get a row of results. `default` is the models' own, if they have one."""
        if schema and self.user_metrics:
            custom_metrics = (user_metrics.build_user_metric(code, y, schema) for code in self.user_metrics)
            return list(
                dict.fromkeys(
                    _resolve_metric(item) if isinstance(item, str) else next(custom_metrics) for item in self.items
                )
            )
        return self.requested_metrics or [METRICS[default or ("error" if y.levels else "mse")]]

    def get_selection_metric(self, y: Column, reported: list[Metric], has_probabilities: bool) -> Metric:
        """Return the metric that decides. The error rate can't see a gain that moves no row past the threshold."""
        is_default_for_classes = not self.items and reported[0].is_classification
        if is_default_for_classes and has_probabilities:
            return METRICS["brier"]
        return next((metric for metric in reported if metric.can_rank_models), METRICS["brier" if y.levels else "mse"])

    def _check_classes(self, y: Column) -> None:
        """Raise an error if a metric or an option doesn't apply to the type of `y`, or to its number of classes."""
        class_count, name = len(y.levels), quote(y.name)
        check_classes(y, self.options)
        for metric in self.requested_metrics:
            reject_if(
                class_count and not metric.is_classification,
                f"--metric {metric.name} is for numbers, and {name} holds classes. Use error, logloss, brier or auc.",
            )
        classification_flags = [
            *(f"--metric {metric.name}" for metric in self.requested_metrics if not metric.accepts_numbers),
            *(flag for flag in self.binary_flags if not flag.startswith("--metric")),
        ]
        for spelling in filter(is_macro_spelling, map(str, split_at_commas(self.options.metric))):
            reject_if(
                class_count == 2,
                f"--metric {spelling} needs more than two classes. For each of the two in {name}, "
                f"give --metric {_resolve_metric(spelling).name} with that class as --positive.",
            )
        if classification_flags and not class_count:
            raise UsageError(
                f"{classification_flags[0]} is for classes, and {name} is read as numbers. "
                "For codes, name it in --categorical, and use a model for classes."
            )
        if self.binary_flags and class_count > 2:
            has_probabilities = not isinstance(self.options, ScoreOptions)  # one column can't hold those of each class
            multiclass_metrics = list_metrics(
                lambda metric: (
                    metric.is_classification
                    and not metric.needs_positive_class
                    and (has_probabilities or not metric.needs_probabilities)
                )
            )
            raise DataError(
                f"{self.binary_flags[0]} needs two classes, and {name} has {class_count}. "
                f"The metrics for more are {multiclass_metrics}."
            )

    def _find_positive_class(self, data: TrainingData) -> int:
        """Return the index of the positive one among the response's two levels."""
        y = data.y
        if self.options.positive is None:
            return _infer_positive_class(data)
        requested = str(self.options.positive)
        for normalize in (str, normalize_name, lambda level: level.removesuffix(".0")):
            if (levels := list(map(normalize, y.levels))).count(normalize(requested)) == 1:
                return levels.index(normalize(requested))
        classes = format_list(map(quote, y.levels))
        raise DataError(f"--positive can't be {quote(requested)}. The classes of {quote(y.name)} are {classes}.")


def _resolve_metric(name: str) -> Metric:
    """Return the metric that an item of --metric names, or raise a `UsageError`."""
    if metric := find_metric(name):
        return metric
    if name.lower().startswith("neg_") and (metric := find_metric(name[4:])):
        raise UsageError(f"--metric {name} is a negated loss. Give {metric.name}, of which a lower value is better.")
    raise make_choice_error("--metric", name.lower(), METRICS)


def _infer_positive_class(data: TrainingData) -> int:
    """Return the index of 1, true or yes if the classes are such a pair, else of the rarer class."""
    names = [level.strip().lower().removesuffix(".0") for level in data.y.levels]
    for pair in _BOOLEAN_PAIRS:
        if set(names) == set(pair):
            return names.index(pair[1])

    def sum_class_weights(columns: ColumnSet, rows: Rows) -> Array:
        weights = None if columns.weights is None else columns.weights[rows]
        return np.bincount(columns.y_values[rows], weights, minlength=2)

    backend, columns = data.get_backend(data.all_rows), ColumnSet(y=data.y, weights=data.weights)
    first_weight, second_weight = backend.map_reduce_chunks(sum_class_weights, columns, 2)
    return int(second_weight <= first_weight or np.isclose(second_weight, first_weight, rtol=1e-9, atol=0))
