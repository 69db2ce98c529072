"""A GLM's likelihood on some rows, its maximum, and what remains of that under separation.

Under separation the likelihood keeps rising along a separating direction. The rows that this direction doesn't affect
are the overlap, and they determine the coefficients that stay finite.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from resample_cli import limits
from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.codings import DummyEncoder
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, find_dropped_columns
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.numerics.chunks import slice_rows, split_for_cache
from resample_cli.engine.numerics.double_double import AnyPrecisionArray, to_double
from resample_cli.engine.numerics.glm.families import BINOMIAL, MULTINOMIAL, POISSON
from resample_cli.engine.numerics.glm.likelihood import Likelihood
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor, MultinomialPredictor
from resample_cli.engine.numerics.glm.newton import (
    ETA_TOLERANCE,
    MARGIN_TOLERANCE,
    SEPARATION_THRESHOLD,
    NewtonResult,
    maximize_likelihood,
)
from resample_cli.engine.numerics.glm.refits import MIN_CURVATURE
from resample_cli.messages.models import GLM_COEFFICIENT_LIMIT


class GlmProblem:
    """A design on some rows, from which a likelihood is built. The family follows from the response.

    The coefficients are those of `basis`: for the multinomial, of each class after the first in turn.
    `excluded_classes`, of shape (classes, all rows of the data), marks the classes to which separation gives a row
    probability 0.
    """

    def __init__(
        self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, excluded_classes: Array | None = None
    ) -> None:
        self.data, self.rows, self.design, self.excluded_classes = training_data, rows, design, excluded_classes
        self.backend = training_data.get_backend(rows)
        self.basis = OrthonormalBasis(design, ColumnSet(training_data.predictors), self.backend)
        self.equation_count = max(len(training_data.y.levels) - 1, 1)
        self.family = POISSON if not training_data.y.levels else BINOMIAL if self.equation_count == 1 else MULTINOMIAL
        size = self.equation_count * self.basis.rank
        limits.check_limit(size, limits.MAX_MODEL_COLUMNS, *GLM_COEFFICIENT_LIMIT)
        # Orthonormal directions of the coefficients: those that the rows determine, and the rest.
        self.estimable_axes, self.null_axes = np.eye(size), np.empty((0, size))
        if excluded_classes is not None and size:
            likelihood = self.build_likelihood_in_basis(self.basis, training_data.column_set, rows)
            curvatures, axes = np.linalg.eigh(likelihood.compute_derivatives(np.zeros(size)).hessian)
            self.estimable_axes = axes.T[curvatures >= MIN_CURVATURE]
            self.null_axes = axes.T[curvatures < MIN_CURVATURE]

    @property
    def row_indices(self) -> Array:
        """`rows` as an array."""
        return np.asarray(np.r_[self.rows])

    def build_likelihood(self) -> Likelihood:
        """Return the likelihood of `rows`, in the coordinates of `estimable_axes`."""
        likelihood = self.build_likelihood_in_basis(self.basis, self.data.column_set, self.rows)
        return likelihood if self.excluded_classes is None else likelihood.reparameterize(self.estimable_axes)

    def build_likelihood_in_basis(self, basis: OrthonormalBasis, data: ColumnSet, rows: Rows) -> Likelihood:
        """Return the likelihood of any `rows`, in the coordinates of `basis`."""
        values = evaluate_combinations(basis, basis.transform, data, rows)
        if self.family is MULTINOMIAL:
            return self.build_likelihood_from_columns(
                MultinomialPredictor.from_reference_class(values, self.equation_count + 1), data, rows
            )
        return self.build_likelihood_from_columns(LinearPredictor(values), data, rows)

    def build_likelihood_from_columns(
        self, columns: LinearPredictor | MultinomialPredictor, data: ColumnSet, rows: Rows
    ) -> Likelihood:
        """Return the likelihood of `rows`, whose model columns are already computed."""
        weights = None if data.weights is None else data.weights[rows]
        offset = self.design.compute_offset(data.predictors, rows)
        if self.excluded_classes is not None:
            offset = np.where(self.excluded_classes[:, rows], -np.inf, 0)
        return Likelihood(self.family, columns, self.encode_response(data, rows), weights, offset)

    def encode_response(self, data: ColumnSet, rows: Rows) -> Array:
        """Return the response as the family takes it: ±1 for the binomial, else class codes or counts."""
        y: Array = data.y_values[rows]
        return 2.0 * y - 1 if self.family is BINOMIAL else y

    def drop_separated(self, is_separated: Array) -> GlmProblem | None:
        """Return the problem without the marked rows or (classes, rows), or None if nothing remains to fit."""
        excluded_classes, is_remaining = None, ~is_separated
        if self.family is MULTINOMIAL:
            shape = (len(is_separated), self.data.row_count)
            excluded_classes = np.zeros(shape, bool) if self.excluded_classes is None else self.excluded_classes.copy()
            excluded_classes[:, self.rows] |= is_separated
            is_remaining = (~excluded_classes[:, self.rows]).sum(axis=0) > 1
        remaining = (
            GlmProblem(self.data, self.row_indices[is_remaining], self.design, excluded_classes)
            if is_remaining.any()
            else None
        )
        # With no intercept, rows of zeros determine no coefficient.
        return remaining if remaining and len(remaining.estimable_axes) else None


def evaluate_combinations(basis: OrthonormalBasis, transform: AnyPrecisionArray, data: ColumnSet, rows: Rows) -> Array:
    """Return the combinations `transform` of the basis's features, of shape (combinations, rows)."""
    values = np.empty((len(transform), count_rows(rows)))
    for chunk in split_for_cache(values.shape[1], basis.width + 2):
        values[:, chunk] = basis.combine_columns(transform, data, slice_rows(rows, chunk))
    return values


@dataclass(frozen=True)
class GlmEstimate:
    """The maximum-likelihood estimate of `problem` or, under separation, the last iterate and its direction."""

    problem: GlmProblem
    solution: NewtonResult
    coordinate_problem: GlmProblem  # whose basis and axes `solution` uses: `problem`, or that without its outliers

    @staticmethod
    def fit(problem: GlmProblem) -> GlmEstimate:
        """Maximize the likelihood of `problem`."""
        estimate = GlmEstimate(problem, maximize_likelihood(problem.build_likelihood()), problem)
        return estimate._resolve_outliers() if estimate.is_separated else estimate

    @property
    def is_separated(self) -> bool:
        """Whether the likelihood has no finite maximum."""
        return self.solution.separating_direction is not None

    @cached_property
    def to_basis(self) -> Array:
        """The map from the solution's coefficients to the basis's, as (equations, coefficients, basis columns)."""
        rotation, coordinates = self.solution.rotation, self.coordinate_problem
        matrix: Array = rotation if coordinates.excluded_classes is None else rotation @ coordinates.estimable_axes
        return matrix.reshape(len(matrix), coordinates.equation_count, coordinates.basis.rank).swapaxes(0, 1)

    @cached_property
    def _to_features(self) -> Array:
        matrix: Array = self.to_basis @ self.coordinate_problem.basis.transform
        return matrix

    def apply_coefficients(self, coefficients: Array, predictors: Sequence[Column], rows: Array) -> Array:
        """Return Xβ at `rows` (folds, rows), for one vector of `coefficients` or one a fold. Any classes come first."""
        combinations = (coefficients @ self._to_features).swapaxes(0, -2)
        change = self.coordinate_problem.basis.combine_features(combinations, predictors, rows)
        return np.concatenate([np.zeros_like(change[:1]), change]) if self.problem.family is MULTINOMIAL else change[0]

    def compute_linear_predictor(self, coefficients: Array, predictors: Sequence[Column], rows: Array) -> Array:
        """Return `apply_coefficients` plus the offset, with ±inf for a Poisson row that separation affects."""
        eta = self.apply_coefficients(coefficients, predictors, rows)
        if (offset := self.problem.design.compute_offset(predictors, rows)) is not None:
            eta += offset
        if self.problem.family is POISSON and self.solution.separating_direction is not None:
            # A fitted probability is numerically at its limit. A mean has no natural scale, so its limit is set.
            direction = self.apply_coefficients(self.solution.separating_direction, predictors, rows)
            eta = np.where(np.abs(direction) > SEPARATION_THRESHOLD, np.copysign(np.inf, direction), eta)
        return eta

    def compute_margins(self, data: ColumnSet, rows: Array) -> Array:
        """Return (classes or 1, rows): positive where the separating direction raises a row's likelihood."""
        assert self.solution.separating_direction is not None
        change = self.apply_coefficients(self.solution.separating_direction, data.predictors, rows)
        margins = self.problem.family.compute_margins(change, self.problem.encode_response(data, rows))
        return margins.reshape(-1, rows.size)

    def is_separated_by_levels(self) -> bool:
        """Return whether the separating direction involves only categorical predictors."""
        basis, factors = self.coordinate_problem.basis, self.coordinate_problem.basis.features.span.factors
        sizes = np.abs(to_double(self.solution.separating_direction @ self._to_features)).max(axis=0) * basis.norms
        is_numeric = [
            any(factors[source.variable].coding for source, _ in term.product) for term in basis.features.terms
        ]
        return bool(sizes.max(where=is_numeric, initial=0) < SEPARATION_THRESHOLD * sizes.max())

    def find_dropped_columns(self) -> list[FitWarning]:
        """Return a warning for each constant, degree-limited or aliased column."""
        return find_dropped_columns(self.problem.basis)

    def average_without_separated_rows(self) -> None:
        """Exclude separated rows from the average effect that an unseen level gets, or that would be infinite."""
        basis = self.coordinate_problem.basis
        for source, block in basis.features.blocks.items():
            if isinstance(block, DummyEncoder) and block.is_unseen.any():
                counts = self._count_overlap_levels(basis.features.span.factors[source.variable].predictor)
                if counts.any():
                    block.proportions = counts[block.levels] / counts.sum()

    def _count_overlap_levels(self, predictor_index: int) -> Array:
        def count_levels(data: ColumnSet, rows: Rows) -> Array:
            column = data.predictors[predictor_index]
            is_separated = self.compute_margins(data, np.r_[rows][None]).max(axis=0) > SEPARATION_THRESHOLD
            return np.bincount(column.values[rows][~is_separated], minlength=len(column.levels))

        problem = self.problem
        return problem.backend.map_reduce_chunks(count_levels, problem.data.column_set, problem.basis.width)

    def _find_separated(self) -> Array:
        """Return the mask of the rows, or (classes, rows), whose deviance the separating direction takes to 0."""
        assert self.solution.separating_direction is not None
        margins = self.solution.likelihood.compute_margins(self.solution.separating_direction)
        excluded_classes = self.problem.excluded_classes
        if excluded_classes is not None:
            margins[excluded_classes[:, self.problem.rows]] = 0
        is_separated: Array = margins > max(SEPARATION_THRESHOLD, MARGIN_TOLERANCE * margins.max())
        return is_separated

    @cached_property
    def _overlap_problem(self) -> GlmProblem | None:
        return self.problem.drop_separated(self._find_separated())

    @cached_property
    def overlap_estimate(self) -> GlmEstimate | None:
        """Under separation, the estimate from the overlap, or None if that is empty. It may itself be separated."""
        return GlmEstimate.fit(self._overlap_problem) if self._overlap_problem else None

    @property
    def is_fully_converged(self) -> bool:
        """Whether every fit converged, this one and those to its overlap."""
        return self.solution.converged and (
            not self.is_separated or self.overlap_estimate is None or self.overlap_estimate.is_fully_converged
        )

    @property
    def finite_estimate(self) -> GlmEstimate | None:
        """The estimate from the rows that fix the finite coefficients, if there are any."""
        if self.is_separated:
            return self.overlap_estimate and self.overlap_estimate.finite_estimate
        return self if self.solution.converged else None

    def _resolve_outliers(self) -> GlmEstimate:
        """Tell separation from outliers on a long tail, which stall Newton's method in the same way.

        It is separation only if the other rows can't determine every coefficient. Otherwise their fit is the estimate,
        provided that the outliers have no influence on it. Any that have some are put back.
        """
        is_outlier, inlier_problem = self._find_separated(), self._overlap_problem
        if inlier_problem is None or len(inlier_problem.estimable_axes) < len(self.problem.estimable_axes):
            return self
        while inlier_problem and is_outlier.any():
            extended = GlmEstimate.fit(inlier_problem)._extend_to(self.problem)
            is_negligible = (
                extended.solution.likelihood.compute_influence_bounds(extended.solution.coefficients) <= ETA_TOLERANCE
            )
            if is_negligible[is_outlier].all():
                return extended
            is_outlier &= is_negligible
            inlier_problem = self.problem.drop_separated(is_outlier)
        return replace(self, solution=replace(self.solution, separating_direction=None))

    def _extend_to(self, full_problem: GlmProblem) -> GlmEstimate:
        """Return the same coefficients as the estimate of `full_problem`, which has more rows."""
        basis, columns, data = (
            self.coordinate_problem.basis,
            self.solution.likelihood.predictor,
            full_problem.data.column_set,
        )
        if isinstance(columns, MultinomialPredictor):
            columns = columns._replace(values=evaluate_combinations(basis, basis.transform, data, full_problem.rows))
        else:
            columns = LinearPredictor(evaluate_combinations(basis, self._to_features[0], data, full_problem.rows))
        solution = replace(
            self.solution, likelihood=full_problem.build_likelihood_from_columns(columns, data, full_problem.rows)
        )
        return GlmEstimate(full_problem, solution, self.coordinate_problem)
