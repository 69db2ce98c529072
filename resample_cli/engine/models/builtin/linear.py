"""Least squares, with one fit for each sequence of nested designs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

from resample_cli.columns import Rows
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec, group_nested_specs
from resample_cli.engine.design_matrix.terms import Factor
from resample_cli.engine.models.base import Candidate, CandidateGrid, FittedModel, GridRequest, ModelSpec, TrainingData
from resample_cli.engine.models.linear.least_squares import LinearFit


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    if not any(column.levels for column in request.data.predictors):
        return [_build_grid(nested_designs, ()) for nested_designs in group_nested_specs(request.designs)]
    from resample_cli.engine.design_matrix.split_design import find_coded_factors

    runs = (
        groupby(nested_designs, lambda design: find_coded_factors(design, request.data.predictors))
        for nested_designs in group_nested_specs(request.designs)
    )
    return [_build_grid(list(designs), factors) for factors, designs in chain.from_iterable(runs)]


def _build_grid(designs: Sequence[DesignMatrixSpec], coded_factors: tuple[Factor, ...]) -> CandidateGrid:
    candidates = [Candidate.from_design("linear", design) for design in designs]
    if not coded_factors:
        return CandidateGrid(candidates, partial(LinearFit, designs=designs))
    from resample_cli.engine.models.linear.split_fit import SplitLinearFit

    reduced_designs = [replace(design, coded_factors=coded_factors) for design in designs]

    def fit(training_data: TrainingData, rows: Rows) -> FittedModel:
        return SplitLinearFit.try_fit(LinearFit(training_data, rows, reduced_designs)) or LinearFit(
            training_data, rows, designs
        )

    return CandidateGrid(candidates, fit)


MODEL_SPEC = ModelSpec(
    _build_grids,
    supports_regression=True,
    max_class_count=0,
    supports_weights=True,
    supports_offset=True,
    supports_dask=True,
    supports_dask_loocv=True,
)
