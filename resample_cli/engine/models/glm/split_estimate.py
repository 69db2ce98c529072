"""A generalized linear model whose categorical predictors are level codes, and not dummy variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.split_design import SplitCoefficientTransform, SplitDesign, find_coded_factors
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.glm.coefficients import name_class_terms
from resample_cli.engine.models.glm.estimate import GlmEstimate, GlmProblem
from resample_cli.engine.numerics.glm.families import MULTINOMIAL
from resample_cli.engine.numerics.glm.linear_predictors import LinearPredictor
from resample_cli.engine.numerics.glm.newton import SEPARATION_THRESHOLD, NewtonResult
from resample_cli.engine.numerics.glm.split_newton import SplitLikelihood, SplitSolution, maximize_split_likelihood


@dataclass(frozen=True)
class SplitEstimate(GlmEstimate):
    """An estimate whose coefficients are (equations, columns of `split`).

    Under separation they are those of the overlap, so the separated outcomes need a `ContinuityCorrection`.
    """

    split: SplitDesign
    split_solution: SplitSolution

    @staticmethod
    def try_fit(training_data: TrainingData, rows: Rows, design: DesignMatrixSpec) -> SplitEstimate | None:
        """Return the estimate, or None if the design has few levels or needs dummy variables for them."""
        factors = find_coded_factors(design, training_data.predictors)
        if not factors or not training_data.is_in_memory:
            return None
        problem = GlmProblem(training_data, rows, replace(design, coded_factors=factors))
        if not (split := SplitDesign.try_build(problem.basis)):
            return None
        matrix = split.build_matrix(training_data.predictors, rows)
        dense = problem.build_likelihood_from_columns(LinearPredictor(matrix.dense), training_data.column_set, rows)
        offset = np.zeros((problem.equation_count + (problem.family is MULTINOMIAL), matrix.row_count))
        offset += 0 if dense.offset is None else dense.offset
        weights = dense.apply_weights(np.ones(matrix.row_count))
        likelihood = SplitLikelihood(problem.family, matrix, dense.y, weights, offset, split.is_free)
        if not (solution := maximize_split_likelihood(likelihood)):
            return None

        is_uncertain = solution.likelihood.find_uncertain()
        is_overlap = np.where(is_uncertain.all(axis=0).any(), is_uncertain.all(axis=0), 1.0)
        sizes = [matrix.sum_by_level(index, is_overlap) for index in range(len(factors))]
        is_fitted = matrix.rmatvec(is_uncertain.mean(axis=0)) > 0
        coefficients = split.fill_unseen_levels(solution.coefficients, sizes, is_fitted)
        if (direction := solution.separating_direction) is not None:
            direction = split.fill_unseen_levels(direction, sizes, split.is_seen)
        result = NewtonResult(dense, np.empty((0, 0)), coefficients, direction)
        return SplitEstimate(problem, result, problem, split, solution)

    def is_separated_by_levels(self) -> bool:
        return True

    def find_dropped_columns(self) -> list[FitWarning]:
        return self.split.find_dropped_columns()

    def apply_coefficients(self, coefficients: Array, predictors: Sequence[Column], rows: Array) -> Array:
        change = self.split.build_matrix(predictors, rows.ravel()).matvec(coefficients).reshape(-1, *rows.shape)
        eta: Array = change - change[0] if self.problem.family is MULTINOMIAL else change[0]
        return eta

    def compute_named_coefficients(self) -> list[tuple[str, float]]:
        """Return each term's name and coefficient, or NaN where it has no finite estimate."""
        transform = SplitCoefficientTransform(self.split)

        def compute_terms(coefficients: Array) -> Array:
            contrasts = coefficients[1:] - coefficients[0] if self.problem.family is MULTINOMIAL else coefficients
            return transform.transform_coefficients(contrasts, self.split.is_seen).ravel()

        values = compute_terms(self.split_solution.coefficients)
        if self.is_separated:
            null_direction = self.split_solution.draw_null_direction()
            slopes = null_direction[:, : self.split.dense_count]
            if self.problem.family is MULTINOMIAL:
                slopes -= slopes[0]
            # A term's size depends on the scale of its variable, so the slopes are judged in the orthonormal basis.
            slopes[:] = np.where(np.abs(slopes) < SEPARATION_THRESHOLD, 0, np.nan)
            values[~(np.abs(compute_terms(null_direction)) < SEPARATION_THRESHOLD)] = np.nan
        return list(zip(name_class_terms(transform.names, self.problem.data.y), values, strict=True))
