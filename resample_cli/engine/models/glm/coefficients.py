"""Conversion of a GLM estimate to coefficients on the scale of the data."""

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform
from resample_cli.engine.models.glm.estimate import GlmEstimate
from resample_cli.engine.numerics.glm.refits import COSINE_TOLERANCE


def name_class_terms(names: list[str], y: Column) -> list[str]:
    """Return `names` or, for a multinomial response `y`, a copy for each class against the first."""
    if len(y.levels) <= 2:
        return names
    return [f"{name} ({level} vs {y.levels[0]})" for level in y.levels[1:] for name in names]


class GlmCoefficientTransform:
    """Maps any estimate to the terms of `full_estimate`. A multinomial has them for each class against the first."""

    def __init__(self, full_estimate: GlmEstimate) -> None:
        self.raw = CoefficientTransform(full_estimate.coordinate_problem.basis)
        self.names = name_class_terms(self.raw.names, full_estimate.problem.data.y)

    def build_matrix(self, estimate: GlmEstimate) -> Array:
        """Return the matrix from the solution's coefficients to the terms', with NaN for terms not estimable."""
        basis_matrix = self._build_basis_matrix(estimate)
        matrix = np.vstack([basis_matrix @ equation.T for equation in estimate.to_basis])
        for axis in estimate.coordinate_problem.null_axes:
            matrix[
                np.abs(_compute_cosines(basis_matrix, axis.reshape(len(estimate.to_basis), -1))) > COSINE_TOLERANCE
            ] = np.nan
        return matrix

    def compute_coefficients(self, estimate: GlmEstimate | None) -> Array:
        """Return the coefficient of each term, or NaN where it has no finite estimate."""
        finite = estimate and estimate.finite_estimate
        if finite is None:
            return np.full(len(self.names), np.nan)
        values: Array = self.build_matrix(finite) @ finite.solution.coefficients
        return values

    def compute_limits(self, estimate: GlmEstimate) -> Array:
        """Return the coefficients, with ±inf for those that diverge under separation."""
        values = self.compute_coefficients(estimate)
        stage: GlmEstimate | None = estimate
        while stage and stage.solution.separating_direction is not None:
            cosines = _compute_cosines(
                self._build_basis_matrix(stage), stage.solution.separating_direction @ stage.to_basis
            )
            values = np.where(np.isnan(values) & (np.abs(cosines) > COSINE_TOLERANCE), cosines * np.inf, values)
            stage = stage.overlap_estimate
        return values

    def _build_basis_matrix(self, estimate: GlmEstimate) -> Array:
        return self.raw.compute_matrix(estimate.coordinate_problem.basis, estimate.coordinate_problem.basis.transform)


def _compute_cosines(terms: Array, direction: Array) -> Array:
    """Return the cosines between `terms` (terms, basis columns) and `direction` (equations, basis columns), flat."""
    cosines: Array = direction @ terms.T / np.hypot.reduce(np.abs(terms), axis=1) / np.linalg.norm(direction)
    return cosines.ravel()
