"""The `ModelSpec` that ridge and the lasso share."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Rows
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import Candidate, CandidateGrid, FittedModel, GridRequest, ModelSpec, TrainingData
from resample_cli.engine.models.penalized.glm import GlmPathFit, fit_glm_path
from resample_cli.engine.models.penalized.path import LeastSquaresPathFit
from resample_cli.engine.models.penalized.response import GlmResponse
from resample_cli.engine.models.penalized.solvers.penalty_grid import (
    build_lasso_penalty_grid,
    build_ridge_penalty_grid,
    merge_penalty_grids,
)
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet

PathFitter = Callable[[CenteredTrainingSet, Array], LeastSquaresPathFit]
Fitter = Callable[[TrainingData, Rows], FittedModel]


def build_penalized_model_spec(
    name: str, fit_least_squares: PathFitter, check_counts: Callable[[TrainingData], None]
) -> ModelSpec:
    """Return the spec of "ridge" or "lasso". `fit_least_squares` fits a numeric response at some penalties."""

    def build_grid(request: GridRequest, design: DesignMatrixSpec) -> CandidateGrid:
        full_set = CenteredTrainingSet(request.data, request.data.all_rows, design)
        prepare = _prepare_glm if request.data.y.levels or request.is_count else _prepare_least_squares
        penalties, fit = prepare(full_set, request.tuning.get("penalty"), name == "lasso", fit_least_squares)
        return CandidateGrid(
            [Candidate.from_design(name, design, penalty=penalty) for penalty in penalties.tolist()], fit
        )

    def build_grids(request: GridRequest) -> list[CandidateGrid]:
        if request.is_count and not request.data.y.levels:
            check_counts(request.data)
        return [build_grid(request, design) for design in request.designs]

    return ModelSpec(
        build_grids,
        ("degree", "penalty"),
        supports_regression=True,
        supports_weights=True,
        supports_dask=True,
        supports_counts=True,
        supports_count_offset=True,
    )


def _prepare_least_squares(
    full_set: CenteredTrainingSet, requested: Sequence[float] | None, is_lasso: bool, fit_least_squares: PathFitter
) -> tuple[Array, Fitter]:
    """Return the penalties, and the function that fits them."""

    @cache
    def fit_full_path(penalties: tuple[float, ...]) -> LeastSquaresPathFit:
        return fit_least_squares(full_set, np.array(penalties))

    problems, row_count = full_set.standardized, full_set.data.observation_count or full_set.row_count
    if requested:
        penalties = np.array(requested)
    elif not problems.correlations.any():  # every penalty gives the intercept alone
        penalties = np.ones(1)
    elif is_lasso:
        penalties = build_lasso_penalty_grid(
            problems, row_count, False, lambda grid: fit_full_path(tuple(grid)).nonzero_counts
        )
    else:
        penalties = build_ridge_penalty_grid(full_set.precise_standardized, row_count, False)

    def fit(training_data: TrainingData, rows: Rows) -> FittedModel:
        training_set = full_set.restrict_to_rows(training_data, rows)
        return (
            fit_full_path(tuple(penalties)) if training_set is full_set else fit_least_squares(training_set, penalties)
        )

    return penalties, fit


def _prepare_glm(
    full_set: CenteredTrainingSet, requested: Sequence[float] | None, is_lasso: bool, fit_least_squares: PathFitter
) -> tuple[Array, Fitter]:
    """Return the same for classes or counts."""
    if (class_count := len(full_set.data.y.levels)) > 2:
        limits.check_limit(
            class_count * min(len(full_set.column_names), full_set.row_count),
            limits.MAX_PATH_RANK,
            "The number of classes times the lesser of the numbers of rows and of model columns",
            "Use fewer predictors, leave out categorical columns with many levels, or merge rare classes.",
        )
    penalties = np.array(requested) if requested else _build_glm_penalties(full_set, is_lasso, fit_least_squares)

    @cache
    def fit_distributed_path() -> GlmPathFit:
        return fit_glm_path(full_set, penalties, is_lasso)

    def fit(training_data: TrainingData, rows: Rows) -> FittedModel:
        training_set = full_set.restrict_to_rows(training_data, rows)
        if training_data.is_in_memory:
            return fit_glm_path(training_set, penalties, is_lasso)
        if training_set is full_set:
            return fit_distributed_path()
        return fit_glm_path(training_set, penalties, is_lasso, fit_distributed_path())

    return penalties, fit


def _build_glm_penalties(full_set: CenteredTrainingSet, is_lasso: bool, fit_least_squares: PathFitter) -> Array:
    """Return penalties that cover the least-squares grid of each equation's null residuals."""
    data, design = full_set.data, full_set.design
    response, row_count = GlmResponse(data, full_set.rows, design), data.observation_count or full_set.row_count

    def build_equation_grid(residual_set: CenteredTrainingSet) -> Array:
        if not is_lasso:
            return response.mean_variance * build_ridge_penalty_grid(residual_set.standardized, row_count, True)
        return build_lasso_penalty_grid(
            residual_set.standardized,
            row_count,
            True,
            lambda grid: fit_least_squares(residual_set, grid).nonzero_counts,
        )

    if response.failure_reason:
        return np.ones(1)
    residual_sets = (
        [full_set]  # whose response, the code of a class, is its indicator
        if response.class_count == 2
        else (
            CenteredTrainingSet(data, full_set.rows, design, residuals) for residuals in response.list_null_residuals()
        )
    )
    grids = [build_equation_grid(item) for item in residual_sets if item.standardized.correlations.any()]
    return merge_penalty_grids(grids) if grids else np.ones(1)
