"""Test statistics for the difference between two arms in a general statistic."""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.permutation.samplers import AssignmentSampler
from resample_cli.engine.permutation.test_statistics.base import (
    TestStatistic,
    compute_difference,
    estimate_rounding_error,
)
from resample_cli.engine.permutation.test_statistics.corrections import compute_gamma_errors, convert_to_normal_scores
from resample_cli.engine.permutation.test_statistics.means import WelchT, choose_correction, compute_welch_errors
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign, subtract_stratum_means
from resample_cli.engine.statistics.base import Statistic, Studentizer


class StudentizedDifference(TestStatistic):
    """The difference on the statistic's transformed scale, studentized by each arm's standard error.

    Each of `studentizers` gives one variant of the test.
    """

    name = "studentized difference"

    def __init__(self, statistic: Statistic, design: SamplingDesign, studentizers: Sequence[Studentizer]) -> None:
        self.statistic, self.design, self.studentizers = statistic, design, studentizers
        self.variant_count = len(studentizers)
        self.tolerance = _estimate_tolerance(statistic)

    def __call__(self, batch: Array) -> tuple[Array, Array]:
        (baseline, baseline_errors), (arm, arm_errors) = self._estimate_arm(1 - batch), self._estimate_arm(batch)
        effects = compute_difference(baseline, arm)
        # At a boundary, such as a variance of zero, the effect is infinite or zero regardless of its error.
        return effects, np.nan_to_num(np.hypot(baseline_errors, arm_errors), nan=0, posinf=0)

    def _estimate_arm(self, masks: Array) -> tuple[Array, Array]:
        """Return the (permutations, terms) transformed estimates and standard errors of the units in `masks`."""
        batch, scale = ResampleBatch(self.design, masks), self.statistic.scale
        values, errors = map(np.hstack, zip(*(studentize(batch) for studentize in self.studentizers), strict=True))
        arm_size = np.count_nonzero(masks[0])
        # Replace the pooled sample's n − 1 correction by the arm's.
        errors *= (arm_size / (arm_size - 1) * (1 - 1 / self.design.unit_count)) ** 0.5
        return scale.forward(values), errors * scale.derivative(values)


class CorrectedDifference(StudentizedDifference):
    """A studentized difference, corrected by the same factor as Welch's t of the units' jackknife influence values."""

    def __init__(self, statistic: Statistic, sampler: AssignmentSampler, studentizers: Sequence[Studentizer]) -> None:
        super().__init__(statistic, sampler.design.drop_strata(), studentizers)
        leave_one_out = np.concatenate([values for _, values in statistic.compute_jackknife(self.design)])
        influences = list(np.nan_to_num(statistic.estimate - leave_one_out).T)
        self.correction = choose_correction(influences, sampler)
        self.linearized = WelchT(influences, sampler, self.correction)

    def __call__(self, batch: Array) -> tuple[Array, Array]:
        effects, errors = super().__call__(batch)
        if self.correction:
            errors /= self.correction.compute_factors(self.linearized.compute_moments(batch)).T
        return effects, errors


class VarianceRatio(StudentizedDifference):
    """Bartlett's likelihood ratio for two variances, with each arm's degrees of freedom set by its own kurtosis."""

    name = "variance likelihood ratio"
    needs_recentering = True

    def __init__(self, statistic: Statistic, sampler: AssignmentSampler, studentizers: Sequence[Studentizer]) -> None:
        super().__init__(statistic, sampler.design.drop_strata(), studentizers)
        self.sizes = np.reshape(sampler.arm_sizes, (2, 1, 1))
        self.exponent = statistic.variance_exponent or 1

    def __call__(self, batch: Array) -> tuple[Array, Array]:
        logs, log_errors = self.exponent * np.stack([self._estimate_arm(1 - batch), self._estimate_arm(batch)], axis=1)
        effects, variances = compute_difference(*logs), np.exp(logs - logs.max(axis=0))
        roots = (variances[1] - variances[0]) / compute_gamma_errors(variances, (variances * log_errors) ** 2)
        errors = effects / convert_to_normal_scores(roots, log_errors**2, self.sizes)
        return effects, np.nan_to_num(errors, nan=0, posinf=0)

    def adjust_observed(self, effects: Array, errors: Array) -> None:
        """Inflate the error, since a small arm understates its kurtosis, which the permutations take from the other.

        The factor is 1 / (1 − |1/m − 1/n|) for arms of m and n units, so it is 1 for equal arms.
        """
        errors /= 1 - np.ptp(1 / self.sizes)


class RecomputedDifference(TestStatistic):
    """The difference in a statistic with no standard error formula, recomputed on both arms of each permutation.

    With `use_jackknife`, it is studentized by Welch's error of the units' influence values. A jackknife for each
    permutation would cost too much, so the influences come from the pooled arms. Those can understate the error of the
    arm with the larger spread, so the observed error is at least that of a separate jackknife of each arm.
    """

    def __init__(self, statistic: Statistic, sampler: AssignmentSampler, use_jackknife: bool) -> None:
        self.statistic, self.design = statistic, sampler.design.drop_strata()
        self.linearized = None
        if use_jackknife:
            pooled = self._compute_influences(np.zeros(sampler.unit_count), sampler.stratum_bounds)
            if (np.ptp(pooled[np.isfinite(statistic.estimate)], axis=1) > 0).all():
                self.correction = choose_correction(list(pooled), sampler)
                self.linearized = WelchT(list(pooled), sampler, self.correction)
                arm_influences = self._compute_influences(sampler.observed[0], sampler.stratum_bounds)
                separate = WelchT(list(arm_influences), sampler, None)
                self.observed_moments = separate.compute_moments(sampler.observed)
        self.is_studentized, self.is_thread_safe = self.linearized is not None, statistic.is_thread_safe
        self.name = "studentized difference" if self.is_studentized else "difference"
        self.tolerance = _estimate_tolerance(statistic)
        # A user's function gets an arm's rows in their original order; the bootstrap's evaluator would shuffle them.
        self.evaluate = self._evaluate_on_rows if statistic.needs_row_indices else statistic.make_evaluator(self.design)

    def __call__(self, batch: Array) -> tuple[Array, Array | None]:
        effects = compute_difference(
            *(self.evaluate(ResampleBatch(self.design, masks)) for masks in (1 - batch, batch))
        )
        return effects, self.linearized(batch)[1] if self.linearized else None

    def adjust_observed(self, effects: Array, errors: Array) -> None:
        """Raise `errors` to those of each arm's own jackknife, corrected at the observed `effects`."""
        sizes = self.observed_moments.sizes
        weights = np.array([-sizes[1], sizes[0]]) / sizes.sum()
        moments = self.observed_moments._replace(means=weights * effects[:, None])
        np.fmax(errors, compute_welch_errors(moments, self.correction)[:, 0], out=errors)

    def _evaluate_on_rows(self, batch: ResampleBatch) -> Array:
        in_arm = batch.row_counts.view(bool)
        return self.statistic.compute_on_samples(lambda permutation: np.flatnonzero(in_arm[permutation]), len(in_arm))

    def _compute_influences(self, unit_samples: Array, stratum_bounds: Array) -> Array:
        """Return (terms, units) influence values, from a separate jackknife of each sample in `unit_samples`."""
        row_units = self.design.get_row_units()
        row_samples = unit_samples[row_units]

        def select_other_rows(unit: int) -> Array:
            return np.flatnonzero((row_samples == unit_samples[unit]) & (row_units != unit))

        leave_one_out = self.statistic.compute_on_samples(select_other_rows, self.design.unit_count)
        influences = np.empty(leave_one_out.shape[::-1])
        for sample in np.unique(unit_samples):
            estimates = leave_one_out[unit_samples == sample]
            influences[:, unit_samples == sample] = (len(estimates) - 1) * compute_difference(
                estimates, estimates.mean(axis=0)
            ).T
        return subtract_stratum_means(influences, stratum_bounds)


def _estimate_tolerance(statistic: Statistic) -> float:
    """Return the relative rounding error of `statistic`, allowing for offsets in its columns."""
    columns = statistic.list_rounded_columns()
    errors = (estimate_rounding_error(values, values - values[0]) for values in columns if len(values))
    return max([float(TestStatistic.tolerance), *errors])
