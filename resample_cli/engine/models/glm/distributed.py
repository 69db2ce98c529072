"""A generalized linear model on distributed rows.

Newton's method is unchanged. Each quantity that it needs takes one pass, in which every partition evaluates its local
likelihood.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.backend import ColumnSet, RowFunction
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.glm.estimate import GlmEstimate, GlmProblem
from resample_cli.engine.numerics.chunks import map_reduce
from resample_cli.engine.numerics.glm.families import MULTINOMIAL, GlmFamily
from resample_cli.engine.numerics.glm.likelihood import Derivatives, Likelihood
from resample_cli.engine.numerics.glm.newton import (
    ETA_TOLERANCE,
    MARGIN_TOLERANCE,
    SEPARATION_THRESHOLD,
    maximize_likelihood,
)
from resample_cli.engine.numerics.glm.refits import refit_with_counts
from resample_cli.engine.splitters.distributed import DistributedSplits
from resample_cli.locks import cached_property

T = TypeVar("T")

_MAX_ITERATIONS = 100  # each takes a few passes


@dataclass(frozen=True)
class _DistributedLikelihood:
    """The part of `Likelihood` that the solvers use. Its columns are those of `basis`, times `rotation`."""

    problem: GlmProblem
    basis: OrthonormalBasis
    rotation: Array | None = None
    splits: DistributedSplits | None = None

    def build_local_likelihood(self, data: ColumnSet, rows: Rows) -> Likelihood:
        local = self.problem.build_likelihood_in_basis(self.basis, data, rows)
        return local if self.rotation is None else local.reparameterize(self.rotation)

    def _map_reduce(self, summarize: Callable[[Likelihood], T], *combine: Callable[[T, T], T]) -> T:
        backend, data = self.problem.backend, self.problem.data.column_set
        return backend.map_reduce_chunks(
            lambda data, rows: summarize(self.build_local_likelihood(data, rows)), data, self.basis.width + 2, *combine
        )

    @property
    def family(self) -> GlmFamily:
        return self.problem.family

    @property
    def row_count(self) -> int:
        return self.problem.backend.row_count

    def reparameterize(self, matrix: Array) -> _DistributedLikelihood:
        return replace(self, rotation=matrix if self.rotation is None else matrix @ self.rotation)

    def compute_initial_coefficients(self) -> Array:
        return self._map_reduce(Likelihood.compute_initial_coefficients)

    def compute_deviance(self, coefficients: Array) -> float:
        return self._map_reduce(lambda local: local.compute_deviance(coefficients))

    def compute_sensitivity(self, coefficients: Array) -> float:
        return self._map_reduce(lambda local: local.compute_sensitivity(coefficients), max)

    def compute_margin_range(self, direction: Array) -> Array:
        signs = np.array([-1, 1])
        ends: Array = signs * self._map_reduce(lambda local: signs * local.compute_margin_range(direction), np.maximum)
        return ends

    def compute_derivatives(self, coefficients: Array) -> Derivatives:
        return self.unpack_derivatives(
            self._map_reduce(lambda local: local.compute_sums(coefficients, slice(0, local.row_count)))
        )

    def unpack_derivatives(self, sums: Array) -> Derivatives:
        return self.build_local_likelihood(self.problem.data.column_set, slice(0, 1)).unpack_derivatives(sums)

    def restrict_to_line(self, coefficients: Array, step: Array) -> _DistributedSearchLine:
        return _DistributedSearchLine(self, coefficients, step)

    def compute_reweighted_sums(self, coefficients: Array, folds: Array, with_curvature: bool = True) -> Array:
        """Return the derivative sums of fits that each leave out one of `folds`."""
        splits = self.splits
        assert splits

        def summarize_partition(data: ColumnSet, rows: Rows) -> Array:
            fold_of_row = splits.assign_folds(data, rows)

            def summarize_chunk(chunk: Rows) -> Array:
                local = self.build_local_likelihood(data, chunk)
                return local.compute_reweighted_sums(coefficients, fold_of_row[chunk] != folds[:, None], with_curvature)

            return map_reduce(summarize_chunk, rows, self.basis.width + len(folds) // 8)

        return self.problem.backend.map_reduce(
            summarize_partition, self.problem.data.column_set._replace(keys=splits.keys)
        )


class _DistributedSearchLine:
    """The part of `SearchLine` that the line search uses."""

    def __init__(self, likelihood: _DistributedLikelihood, coefficients: Array, step: Array) -> None:
        def measure_step(local: Likelihood) -> Array:
            line = local.restrict_to_line(coefficients, step)
            return np.array([line.max_change, line.max_relative_change, line.has_lost_precision])

        self.likelihood, self.coefficients = likelihood, coefficients
        maxima: Array = likelihood._map_reduce(measure_step, np.maximum)
        self.max_change, self.max_relative_change, self.has_lost_precision = maxima
        self.compute_slope = lambda fraction: likelihood._map_reduce(
            lambda local: local.restrict_to_line(coefficients, step).compute_slope(fraction)
        )


def fit_glm(training_data: TrainingData, rows: Rows, design: DesignMatrixSpec) -> GlmEstimate:
    """Return the maximum-likelihood estimate, in memory or by passes over the partitions."""
    problem = GlmProblem(training_data, rows, design)
    return GlmEstimate.fit(problem) if training_data.is_in_memory else DistributedEstimate.fit(problem)


class DistributedEstimate(GlmEstimate):
    """An estimate whose likelihood is evaluated by passes, so that it holds no array of rows."""

    @staticmethod
    def fit(problem: GlmProblem) -> GlmEstimate:
        solution = maximize_likelihood(
            cast(Likelihood, _DistributedLikelihood(problem, problem.basis)), max_iterations=_MAX_ITERATIONS
        )
        estimate = DistributedEstimate(problem, solution, problem)
        if not estimate.is_separated:
            return estimate
        if problem.family is not MULTINOMIAL:
            return estimate._resolve_outliers()
        # Telling outliers from separated rows would take a mask of rows × classes. Dummy variables have no outliers.
        if estimate.is_separated_by_levels():
            return estimate
        return replace(estimate, solution=replace(solution, separating_direction=None, converged=False))

    @property
    def _likelihood(self) -> _DistributedLikelihood:
        return cast(_DistributedLikelihood, self.solution.likelihood)

    def refit_without_folds(self, splits: DistributedSplits) -> tuple[Array, Array]:
        """Return the coefficients without each fold, and the mask of the fits that converged."""
        likelihood = cast(Likelihood, replace(self._likelihood, splits=splits))
        return refit_with_counts(replace(self.solution, likelihood=likelihood), np.arange(splits.fold_count))

    @cached_property
    def _is_separated_row(self) -> RowFunction[Array]:
        likelihood, direction = self._likelihood, self.solution.separating_direction
        assert direction is not None
        threshold = max(SEPARATION_THRESHOLD, MARGIN_TOLERANCE * likelihood.compute_margin_range(direction)[1])
        return lambda data, rows: likelihood.build_local_likelihood(data, rows).compute_margins(direction) > threshold

    def _fit_without(self, is_left_out: RowFunction[Array]) -> GlmEstimate | None:
        training_data = self.problem.data
        remaining = self.problem.backend.filter_rows(
            lambda data, rows: ~is_left_out(data, rows), training_data.column_set
        )
        if not remaining.row_count:
            return None
        estimate = fit_glm(training_data.read_from(remaining), remaining.rows, self.problem.design)
        return estimate if len(estimate.problem.estimable_axes) else None

    @cached_property
    def overlap_estimate(self) -> GlmEstimate | None:
        return None if self.problem.family is MULTINOMIAL else self._fit_without(self._is_separated_row)

    def _resolve_outliers(self) -> GlmEstimate:
        is_outlier, inlier_estimate = self._is_separated_row, self.overlap_estimate
        if inlier_estimate is None or len(inlier_estimate.problem.estimable_axes) < len(self.problem.estimable_axes):
            return self
        outlier_count = self._count_rows(is_outlier)
        while inlier_estimate:
            likelihood = _DistributedLikelihood(
                self.problem, inlier_estimate.coordinate_problem.basis, inlier_estimate.solution.rotation
            )
            is_still_outlier = partial(
                _is_negligible_outlier, likelihood, inlier_estimate.solution.coefficients, is_outlier
            )
            if (count := self._count_rows(is_still_outlier)) == outlier_count:
                solution = replace(inlier_estimate.solution, likelihood=cast(Likelihood, likelihood))
                return DistributedEstimate(self.problem, solution, inlier_estimate.coordinate_problem)
            is_outlier, outlier_count, inlier_estimate = (
                is_still_outlier,
                count,
                self._fit_without(is_still_outlier) if count else None,
            )
        return replace(self, solution=replace(self.solution, separating_direction=None))

    def _count_rows(self, predicate: RowFunction[Array]) -> int:
        backend, data = self.problem.backend, self.problem.data.column_set
        return backend.map_reduce_chunks(
            lambda data, rows: int(predicate(data, rows).sum()), data, self.problem.basis.width
        )


def _is_negligible_outlier(
    likelihood: _DistributedLikelihood, coefficients: Array, is_outlier: RowFunction[Array], data: ColumnSet, rows: Rows
) -> Array:
    """Return the mask of the outliers that have no influence on the fit with `coefficients`."""
    influence = likelihood.build_local_likelihood(data, rows).compute_influence_bounds(coefficients)
    mask: Array = is_outlier(data, rows) & (influence <= ETA_TOLERANCE)
    return mask
