"""The coefficients of a logistic, multinomial or Poisson regression, and their profile likelihoods."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from resample_cli.columns import Array, Rows, apply_frequencies, compute_frequency_scale, count_copies
from resample_cli.engine.design_matrix.fit_warnings import find_dropped_columns
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.builtin.logistic import LogisticFit
from resample_cli.engine.models.builtin.poisson import PoissonFit
from resample_cli.engine.models.glm.coefficients import GlmCoefficientTransform
from resample_cli.engine.models.glm.estimate import GlmEstimate, GlmProblem
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.glm.likelihood import Likelihood
from resample_cli.engine.numerics.glm.newton import maximize_likelihood
from resample_cli.engine.numerics.glm.refits import compute_limiting_values, refit_with_counts
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign, compute_unit_sums
from resample_cli.engine.statistics.regression import Regression, make_coefficient_terms

_MIN_VARIANCE = 1e-200  # a row whose fitted variance is zero may still have a gradient


class ProfileLikelihood:
    """The deviance as a function of `term @ coefficients`, minimized over all other directions.

    The deviance is `scale` times that of `likelihood`. Each refit starts from the nearest earlier one, and the first
    from `start`.
    """

    def __init__(
        self, likelihood: Likelihood, term: Array, min_deviance: float, start: Array, scale: float = 1
    ) -> None:
        self.likelihood, self.min_deviance, self.scale = likelihood, min_deviance, scale
        norm = float(np.hypot.reduce(np.abs(term)))
        self.step_size = norm / math.sqrt(scale)  # the change in the coefficient from a step of `direction`
        self.direction = term / norm / math.sqrt(scale)
        self.nuisance_directions = np.linalg.svd(self.direction[None])[2][1:]
        self._refits = {float(term @ start): self.nuisance_directions @ start}

    def compute_root_deviance(self, value: float) -> float:
        """Return the square root of the increase in deviance when the term is fixed at `value`. It is about |z|."""
        start = self._refits[min(self._refits, key=lambda fitted_value: abs(fitted_value - value))]
        solution = maximize_likelihood(
            self.likelihood.restrict_to_subspace(value / self.step_size * self.direction, self.nuisance_directions),
            start,
        )
        if solution.converged and solution.separating_direction is None:
            self._refits[value] = solution.coefficients @ solution.rotation
        return self._to_root_deviance(solution.likelihood.compute_deviance(solution.coefficients))

    def compute_root_deviance_at(self, coefficients: Array) -> float:
        """Return the square root of the increase in deviance at `coefficients`, without refitting."""
        return self._to_root_deviance(self.likelihood.compute_deviance(coefficients))

    def _to_root_deviance(self, deviance: float) -> float:
        return math.sqrt(self.scale * max(deviance - self.min_deviance, 0)) if math.isfinite(deviance) else math.inf


class GlmCoefficients(Regression):
    """The coefficients of a logistic regression if the response is categorical, or else of a Poisson one.

    Separated rows carry no information about the finite coefficients, so those are fitted on the other rows. A
    replicate is ±inf where the resample is separated but the data are not.

    The solver needs weights of about 1, so `frequencies` enter the fit divided by `_scale`.
    """

    def __init__(self, data: TrainingData, design: DesignMatrixSpec, frequencies: Array | None = None) -> None:
        self.frequencies, self._scale = frequencies, 1.0
        if frequencies is not None:
            self._scale = compute_frequency_scale(frequencies)
            self._copy_weights = np.ones(len(frequencies)) if data.weights is None else data.weights
            data = data._replace(weights=self._copy_weights * frequencies / self._scale)
        self.data, self.design = data, design
        self.fit = (LogisticFit if data.y.levels else PoissonFit)(data, data.all_rows, design)
        self.ratio_name, self.has_dispersion = self.fit.ratio_name, not data.y.levels
        self.failure_reason = self.fit.failure_reasons.get(0)
        basis = self.fit.estimate.coordinate_problem.basis
        if self.failure_reason:
            basis.aliased = {}  # as for least squares, only the names are needed
        self.glm_terms = GlmCoefficientTransform(self.fit.estimate)
        self.terms = make_coefficient_terms(self.glm_terms.names, self.glm_terms.raw, basis)
        self.has_single_equation = self.fit.estimate.problem.equation_count == 1
        self.warnings = [] if self.failure_reason else find_dropped_columns(self.fit.estimate.problem.basis)
        self.finite_fit = None if self.failure_reason else self.fit.estimate.finite_estimate
        self.estimate = self.glm_terms.compute_coefficients(self.finite_fit)
        self.coefficient_transform = np.full((len(self.terms), 1), np.nan)
        if self.finite_fit:
            self._fit_transform = self.glm_terms.build_matrix(self.finite_fit)
            self.coefficient_transform = self._fit_transform / np.sqrt(self._scale)

    def compute_on_rows(self, rows: Array) -> Array:
        return self._refit(self.data, rows)

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        data = self.data._replace(weights=self._copy_weights * frequencies / self._scale)
        return self._refit(data, np.flatnonzero(frequencies))

    def _refit(self, data: TrainingData, rows: Array) -> Array:
        limits = self.glm_terms.compute_limits(GlmEstimate.fit(GlmProblem(data, rows, self.design)))
        return np.where(np.isnan(self.estimate), np.nan, limits)

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        assert self.finite_fit
        solution, rows = self.finite_fit.solution, self.finite_fit.problem.rows
        size, margin_count = (
            len(solution.coefficients),
            solution.likelihood.row_count * self.finite_fit.problem.equation_count,
        )

        def evaluate(batch: ResampleBatch) -> Array:
            counts = batch.row_counts[:, rows]
            if self.frequencies is not None:
                counts = counts / self.frequencies[rows]
            values, is_reliable = np.empty((len(batch), len(self.terms))), np.empty(len(batch), bool)
            for chunk in split_for_cache(len(batch), (size + 2) ** 2, min_length=8):
                coefficients, is_reliable[chunk] = refit_with_counts(solution, counts[chunk])
                values[chunk] = coefficients @ self._fit_transform.T
            remaining = np.flatnonzero(~is_reliable)
            for chunk in split_for_cache(len(remaining), margin_count + 4 * size**2):
                values[remaining[chunk]], is_reliable[remaining[chunk]] = compute_limiting_values(
                    solution, counts[remaining[chunk]], self._fit_transform
                )
            return self.recompute_unreliable(values, is_reliable, partial(self.compute_replicate, batch))

        return evaluate

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        """Approximate the jackknife by influence values. The Hessian is the identity, so those are the scores."""
        assert self.finite_fit
        solution = self.finite_fit.solution
        scores = np.zeros((len(solution.coefficients), design.row_count))
        scores[:, self.finite_fit.problem.rows] = solution.likelihood.compute_scores(solution.coefficients)
        if self.frequencies is not None:
            scores /= self.frequencies
        for units in split_for_cache(design.unit_count, len(scores)):
            changes = self._fit_transform @ compute_unit_sums(design, units, lambda rows: scores[:, rows], len(scores))
            yield (
                design.get_unit_strata(units),
                self.estimate - apply_frequencies(changes, design.count_deleted(units)).T,
            )

    @cached_property
    def _likelihood(self) -> Likelihood:
        """The likelihood of the finite fit, indexed by all rows. A separated row has weight 0."""
        assert self.finite_fit
        likelihood, rows = self.finite_fit.solution.likelihood, self.finite_fit.problem.rows
        if isinstance(rows, slice):
            return likelihood
        indices, weights = np.zeros(self.data.row_count, int), np.zeros(self.data.row_count)
        indices[rows], weights[rows] = np.arange(len(rows)), likelihood.apply_weights(np.ones(len(rows)))
        return likelihood.take_rows(indices)._replace(weights=weights)

    def compute_columns(self, rows: Rows) -> Array:
        assert self.finite_fit
        likelihood = self._likelihood.take_rows(rows)
        residuals = likelihood.compute_residuals(self.finite_fit.solution.coefficients)
        sds = np.sqrt(
            np.maximum(
                likelihood.apply_weights(likelihood.family.compute_variances(residuals, likelihood.y)), _MIN_VARIANCE
            )
        )
        columns = np.vstack(
            [likelihood.predictor.values * sds, likelihood.apply_weights(residuals) / sds * np.sqrt(self._scale)]
        )
        return columns if self.frequencies is None else columns / np.sqrt(self.frequencies[rows])

    def compute_summands(self, rows: Rows) -> Array:
        if self.has_single_equation:
            return super().compute_summands(rows)
        assert self.finite_fit
        gradients, hessians = self._likelihood.compute_derivatives(
            self.finite_fit.solution.coefficients, np.r_[rows][:, None]
        )
        triangles = hessians[:, np.tri(gradients.shape[1], dtype=bool)].T
        summands = np.vstack([triangles, gradients.T * np.sqrt(self._scale), np.zeros(len(gradients))])
        return summands if self.frequencies is None else summands / self.frequencies[rows]

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate of the dispersion of counts. It is 1 for a categorical response."""
        if not self.has_dispersion or not self.finite_fit:
            return 1
        solution = self.finite_fit.solution
        degrees_of_freedom = count_copies(self.finite_fit.problem.rows, self.frequencies) - len(solution.coefficients)
        squares = sum(
            apply_frequencies(np.square(self.compute_columns(rows)[-1]), self.frequencies, rows).sum()
            for rows in split_for_cache(self.data.row_count, len(self.terms))
        )
        return float(squares / degrees_of_freedom) if degrees_of_freedom else 1

    @cached_property
    def limits(self) -> Array:
        """The estimates, with ±inf for those that diverge under separation."""
        return self.estimate if self.failure_reason else self.glm_terms.compute_limits(self.fit.estimate)

    @cached_property
    def _min_deviance(self) -> float:
        assert self.finite_fit
        return self.finite_fit.solution.likelihood.compute_deviance(self.finite_fit.solution.coefficients)

    def make_profile(self, term: int) -> ProfileLikelihood:
        """Return the profile of term number `term`. If it is finite, `step_size` is its model-based standard error."""
        if self.finite_fit and np.isfinite(self.estimate[term]):
            solution = self.finite_fit.solution
            return ProfileLikelihood(
                solution.likelihood, self._fit_transform[term], self._min_deviance, solution.coefficients, self._scale
            )
        # The solution's coordinates are scaled to a nearly singular Hessian, so use the unrotated ones.
        full_fit, solution = self.fit.estimate, self.fit.estimate.solution
        size = len(solution.coefficients)
        transform = self.glm_terms.build_matrix(replace(full_fit, solution=replace(solution, rotation=np.eye(size))))
        min_deviance = solution.likelihood.compute_deviance(solution.coefficients)
        return ProfileLikelihood(
            full_fit.problem.build_likelihood(), transform[term], min_deviance, np.zeros(size), self._scale
        )

    def compute_formula_se(self) -> Array:
        return self.term_norms

    def explain_undefined(self, term: int) -> str:
        raw = self.glm_terms.raw
        term %= len(raw.names)  # a multinomial model repeats the terms for each class
        if self.failure_reason or not self.fit.estimate.is_separated or raw.is_aliased[term]:
            return self.failure_reason or raw.explain_undefined(term)
        return f"{self.fit.separation} (separation), so the coefficient has no finite estimate"
