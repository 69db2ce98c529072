"""--model auto: choose the models that suit the response and the table's size, and tolerate their failures.

The rules use sizes and never a clock, so that the same command always compares the same candidates.
"""

import importlib.util
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import count_model_columns
from resample_cli.engine.models import builtin
from resample_cli.engine.models.base import CandidateGrid, FittedModel, GridRequest, ModelSpec, TrainingData
from resample_cli.errors import ResampleError, format_list
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import get_frequencies
from resample_cli.option_parsing import reject_if
from resample_cli.options.validation import ValidationOptions

PARAMETERS = ("degree", "penalty", "leaves", "trees")  # the tuning parameters of its models
_PENALIZED_MODELS, _TREE_MODELS = ("ridge", "lasso"), ("boosting", "forest")
_MAX_FIT_OPERATIONS = 2e11  # of one factorization of the model columns
_MAX_PATH_OPERATIONS = 5e8  # the same, where each of 100 penalties takes several
_MAX_FOREST_CELLS = 1e6  # rows × predictors × forests
_LEAVES_BY_MIN_ROW_COUNT = {20_000: (8, 64), 3_000: (4, 16, 64), 0: (4, 16)}


class AutoModels:
    """The models of one comparison. `list_warnings` says which were left out, and why."""

    def __init__(self) -> None:
        self._omission_reasons: dict[str, str] = {}

    def choose_specs(
        self, data: TrainingData, designs: Sequence[DesignMatrixSpec], is_count: bool
    ) -> dict[str, ModelSpec]:
        """Return the spec of each suitable model, by name. The unpenalized one stays if no other suits."""
        unpenalized = "logistic" if data.y.levels else "poisson" if is_count else "linear"
        specs = {name: builtin.get_model_spec(name) for name in (unpenalized, *_PENALIZED_MODELS, *_TREE_MODELS)}
        reasons = {
            name: _find_unsupported_input(spec, data, designs, is_count)
            or _find_size_limit(name, data, designs, is_count)
            for name, spec in specs.items()
        }
        self._omission_reasons = {name: reason for name, reason in reasons.items() if reason}
        if len(self._omission_reasons) == len(specs):
            del self._omission_reasons[unpenalized]
            return {unpenalized: specs[unpenalized]}
        return {name: self._adapt_spec(name, spec) for name, spec in specs.items() if not reasons[name]}

    def _adapt_spec(self, name: str, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with tuning values for the table's size, and with no error that would stop the run."""

        def build_grids(request: GridRequest) -> list[CandidateGrid]:
            if name == "boosting":
                request = request._replace(tuning={"leaves": choose_leaves(request.data.row_count), **request.tuning})
            try:
                return list(map(_catch_fit_errors, spec.build_grids(request)))
            except ResampleError as error:
                self._omission_reasons[name] = _to_clause(error)
                return []

        return spec._replace(build_grids=build_grids)

    def list_warnings(self, compared_models: Sequence[str]) -> list[str]:
        """Return a sentence for each reason that a model is not among `compared_models`."""
        models_by_reason: dict[str, list[str]] = {}
        for name, reason in self._omission_reasons.items():
            if name not in compared_models:
                models_by_reason.setdefault(reason, []).append(name)
        return [f"--model auto left out {format_list(names)}: {reason}." for reason, names in models_by_reason.items()]


def choose_leaves(row_count: int) -> Sequence[int]:
    """Return the numbers of leaves that boosting tries. More rows can support deeper interactions."""
    return next(values for minimum, values in _LEAVES_BY_MIN_ROW_COUNT.items() if row_count >= minimum)


def check_in_memory(options: ValidationOptions) -> None:
    """Raise a `UsageError` with --dask, where the choice of models would differ from that in memory."""
    reject_if(options.dask, "--model auto needs all rows in memory. Leave out --dask, or name the models.")


def needs_expanded_rows(dataset: Dataset) -> bool:
    """Return whether `dataset` is a table of counts that can be expanded, and the trees that need it are installed."""
    frequencies = get_frequencies(dataset)
    is_expandable = frequencies is not None and frequencies.sum() <= limits.MAX_EXPANDED_ROWS
    return bool(is_expandable and list_installed_tree_models())


def list_installed_tree_models() -> list[str]:
    """Return boosting, which takes most of the time of --model auto, if its extra is installed."""
    return [] if _find_missing_extra(builtin.get_model_spec("boosting")) else ["boosting"]


def _find_missing_extra(spec: ModelSpec) -> str | None:
    if not spec.extra or importlib.util.find_spec(spec.extra[0]):
        return None
    module, extra = spec.extra
    return f"they are often the most accurate, and need the extra '{extra}'. Install it with: pip install {module}"


def _find_unsupported_input(
    spec: ModelSpec, data: TrainingData, designs: Sequence[DesignMatrixSpec], is_count: bool
) -> str | None:
    """Return why the model can't be fitted to this kind of data, or None."""
    if len(data.y.levels) > spec.max_class_count:
        return "the response has too many classes"
    if is_count and not (spec.predicts_counts or spec.supports_counts):
        return "the response is a count"
    allows_offset = is_count and spec.supports_count_offset
    if not spec.supports_offset and any(
        (design.offsets and not allows_offset) or () not in design.get_terms(data.predictors) for design in designs
    ):
        return "the formula has an offset, or no intercept"
    if spec.needs_expanded_rows and (data.observation_count or 0) > max(data.row_count, limits.MAX_EXPANDED_ROWS):
        return "the frequency weights add up to too many rows"
    return _find_missing_extra(spec)


def _find_size_limit(name: str, data: TrainingData, designs: Sequence[DesignMatrixSpec], is_count: bool) -> str | None:
    """Return why the model doesn't suit a table of this size, or None."""
    row_count, output_count = data.row_count, len(data.y.levels) if len(data.y.levels) > 2 else 1
    too_slow = "too slow for a table of this size. To compare more, add to the list, as in --model auto,{}"
    if name in _TREE_MODELS:
        is_slow = name == "forest" and row_count * len(data.predictors) * output_count > _MAX_FOREST_CELLS
        return too_slow.format(name) if is_slow else None
    column_count = max(count_model_columns(each.get_all_terms(data.predictors), data.predictors) for each in designs)
    is_penalized = name in _PENALIZED_MODELS
    if not is_penalized and column_count >= (data.observation_count or row_count):
        return f"it has {column_count:,} columns, and too few rows to estimate them"
    operations = row_count * column_count * min(row_count, column_count) * output_count**2
    is_iterative_path = is_penalized and bool(data.y.levels or is_count)
    is_slow = operations > (_MAX_PATH_OPERATIONS if is_iterative_path else _MAX_FIT_OPERATIONS)
    return too_slow.format("lasso" if is_penalized else name) if is_slow else None


class _FailedFit(FittedModel):
    """A fit in which no candidate is estimable."""

    def __init__(self, data: TrainingData, rows: Rows, candidate_count: int, reason: str) -> None:
        super().__init__(data, rows)
        self.failure_reasons = dict.fromkeys(range(candidate_count), reason)

    def predict(self, predictors: Sequence[Column], rows: Array) -> NoReturn:
        raise AssertionError("predict was called although every candidate has failed")


def _catch_fit_errors(grid: CandidateGrid) -> CandidateGrid:
    """Return `grid` with a fit whose errors only make its candidates not estimable."""

    def fit_grid(data: TrainingData, rows: Rows) -> FittedModel:
        try:
            return grid.fit(data, rows)
        except (ResampleError, np.linalg.LinAlgError) as error:
            return _FailedFit(data, rows, len(grid.candidates), _to_clause(error))

    return grid._replace(fit=fit_grid)


def _to_clause(error: Exception) -> str:
    """Return the error's message in the form that follows a colon."""
    message = str(error).removesuffix(".")
    return message[:1].lower() + message[1:]
