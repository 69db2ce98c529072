"""Test statistics for differences in means.

Each needs only a few sums over the arm, so a batch of permutations is one matrix product.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.permutation.samplers import AssignmentSampler
from resample_cli.engine.permutation.test_statistics.base import TestStatistic, estimate_rounding_error
from resample_cli.engine.permutation.test_statistics.corrections import (
    ArmMoments,
    GammaCorrection,
    SkewCorrection,
    is_sparse,
)
from resample_cli.engine.sampling.design import SamplingDesign, subtract_stratum_means
from resample_cli.engine.statistics.sums import make_replicate_summer

# Similar arms up to this size keep the classic randomization test, since their permutations can be enumerated.
_MAX_CLASSIC_ARM_SIZE = 12


def is_classic_design(sampler: AssignmentSampler) -> bool:
    """Return whether the test statistic stays uncorrected: for pairs, a single unit, or small arms of similar size."""
    smaller, larger = sorted(sampler.movable_arm_sizes)
    small_and_similar = larger <= _MAX_CLASSIC_ARM_SIZE and not sampler.has_small_minority_arm
    return smaller < 2 or small_and_similar or sampler.is_paired


def choose_correction(columns: Sequence[Array], sampler: AssignmentSampler) -> SkewCorrection | None:
    """Return the correction for the t of `columns`, each with a value per unit, whatever the observed assignment."""
    if is_classic_design(sampler):
        return None
    frequencies = sampler.design.multiplicities
    has_sparse_column = any(is_sparse(values, frequencies) for values in columns)
    return GammaCorrection(columns, frequencies) if has_sparse_column else SkewCorrection()


def build_arm_summation(summands: Array) -> Callable[[Array], Array]:
    """Return a function that sums (width, units) `summands` over the arm of each mask, as (width, permutations)."""
    width = len(summands)
    if width == 3:  # BLAS kernels multiply four rows faster than three
        summands = summands[[0, 1, 2, 2]]
    compute_sums = make_replicate_summer(
        SamplingDesign.from_row_count(summands.shape[1]), lambda units: summands[:, units], len(summands)
    )
    return lambda masks: compute_sums(masks)[:width]


def compute_welch_errors(moments: ArmMoments, correction: SkewCorrection | None) -> Array:
    """Return the (terms, permutations) divisors that turn differences in means into t, or into its corrected score."""
    errors: Array = np.sqrt(moments.variances[0] + moments.variances[1])
    return errors / correction.compute_factors(moments) if correction else errors


def _estimate_tolerances(columns: Sequence[Array], deviations: Array, sample_size: int) -> Array:
    return np.array(list(map(partial(estimate_rounding_error, count=sample_size), columns, deviations)))


class PowerSums:
    """The first three powers of (terms, units) deviations, whose sums over an arm give the moments of both arms."""

    def __init__(self, deviations: Array, arm_sizes: Sequence[int], frequencies: Array | None = None) -> None:
        self.summands = np.empty((3 * len(deviations), deviations.shape[1]))
        powers = self.summands.reshape(3, *deviations.shape)
        powers[0] = deviations
        for index in (1, 2):
            np.multiply(powers[index - 1], deviations, out=powers[index])
        self.totals = apply_frequencies(self.summands, frequencies).sum(axis=1, keepdims=True)
        self.sizes = np.array(arm_sizes, float).reshape(2, 1, 1)

    def compute_moments(self, sums_in_arm: Array) -> ArmMoments:
        """Return the moments from the (3 × terms, permutations) sums of `summands` over the arm."""
        both_arms = np.array([self.totals - sums_in_arm, sums_in_arm])
        sums, squares, cubes = both_arms.reshape(2, 3, -1, sums_in_arm.shape[1]).swapaxes(0, 1)
        means = sums / self.sizes
        explained = sums * means
        variances = np.maximum(squares - explained, 0) / (self.sizes * (self.sizes - 1))
        third_cumulants = (cubes - means * (3 * squares - 2 * explained)) / self.sizes**3
        return ArmMoments(means, variances, third_cumulants, self.sizes)


class WelchT(TestStatistic):
    """Welch's t for columns with one value per unit. If an arm has a single unit, it is the plain difference."""

    def __init__(self, columns: Sequence[Array], sampler: AssignmentSampler, correction: SkewCorrection | None) -> None:
        design = sampler.design
        deviations = subtract_stratum_means(np.array(columns), design.stratum_bounds, design.multiplicities)
        self.tolerance = _estimate_tolerances(columns, deviations, design.sample_size)
        self.is_studentized, self.correction = min(sampler.arm_sizes) > 1, correction
        self.name = "Welch's t" if self.is_studentized else "difference"
        self.power_sums = PowerSums(deviations, sampler.arm_sizes, design.multiplicities)
        self.sum_over_arm = build_arm_summation(self.power_sums.summands)

    def compute_moments(self, batch: Array) -> ArmMoments:
        """Return the moments of both arms for each permutation in `batch`."""
        return self.power_sums.compute_moments(self.sum_over_arm(batch))

    def __call__(self, batch: Array) -> tuple[Array, Array | None]:
        moments = self.compute_moments(batch)
        errors = compute_welch_errors(moments, self.correction)
        return (moments.means[1] - moments.means[0]).T, errors.T if self.is_studentized else None


class PooledZ(WelchT):
    """The pooled z for two-valued columns.

    Equal means then imply equal variances, so the plain difference is exact, and one standard error serves all
    permutations.
    """

    def __init__(self, columns: Sequence[Array], sampler: AssignmentSampler) -> None:
        super().__init__(columns, sampler, None)
        self.name, self.is_studentized = "pooled z", True
        variances = self.power_sums.totals.reshape(3, -1)[1] / sum(sampler.arm_sizes)
        self.errors = np.sqrt(variances) * sum(1 / size for size in sampler.arm_sizes) ** 0.5

    def __call__(self, batch: Array) -> tuple[Array, Array]:
        effects, _ = super().__call__(batch)
        return effects, np.broadcast_to(self.errors, effects.shape)


class StratifiedT(TestStatistic):
    """The arm's total deviation from the stratum means, studentized. For pairs, it is the paired t.

    The total is Σ (arm indicator − the arm's proportion of the stratum) × value, so its variance is a weighted sum of
    the units' variances. Each of those is estimated without bias from the deviations.
    """

    is_centered = True

    def __init__(self, columns: Sequence[Array], sampler: AssignmentSampler, correction: SkewCorrection | None) -> None:
        self.correction = correction
        design, stratum_sizes, unit_counts = sampler.design, sampler.stratum_sizes, np.diff(sampler.stratum_bounds)
        frequencies = design.multiplicities
        deviations = subtract_stratum_means(np.array(columns), design.get_stratum_row_bounds(), frequencies)
        self.tolerance = _estimate_tolerances(columns, deviations, design.sample_size)
        in_arm = sampler.get_observed_row_mask().astype(float)
        observed = apply_frequencies(in_arm, frequencies)
        centered_in_arm = subtract_stratum_means(in_arm, design.get_stratum_row_bounds(), frequencies)
        self.within_strata = deviations @ observed / (centered_in_arm @ observed)

        deviations = design.sum_by_unit(deviations)
        stratum_size, arm_proportion = (
            np.repeat(stratum_sizes, unit_counts),
            np.repeat(sampler.arm_counts / stratum_sizes, unit_counts),
        )
        deviations *= (arm_proportion > 0) & (arm_proportion < 1)  # a stratum with only one arm is uninformative
        squares = deviations**2
        stratum_squares = np.add.reduceat(apply_frequencies(squares, frequencies), design.stratum_bounds[:-1], axis=1)
        pooled = np.repeat(stratum_squares, unit_counts, axis=1) / (stratum_size - 1).clip(1)
        variances = np.where(stratum_size > 2, (stratum_size * squares - pooled) / (stratum_size - 2), pooled)
        self.pair_count = len(stratum_sizes) if sampler.is_paired else 0
        self.name = "paired t" if self.pair_count else "t within strata"
        self.fixed_variance = apply_frequencies(variances, frequencies) @ arm_proportion[:, None] ** 2
        varying_variance = variances * (1 - 2 * arm_proportion)  # zero for equal arm sizes, as in pairs
        summands = deviations
        if correction:
            self.power_sums = PowerSums(deviations, sampler.movable_arm_sizes, frequencies)
            summands = self.power_sums.summands
        self.power_count = len(summands)
        self.sum_over_arm = build_arm_summation(
            np.vstack([summands, varying_variance]) if varying_variance.any() else summands
        )

    def __call__(self, batch: Array) -> tuple[Array, Array]:
        sums, varying_variance = np.split(self.sum_over_arm(batch), [self.power_count])
        effects = sums[: len(self.fixed_variance)]
        variances = self.fixed_variance + (varying_variance if len(varying_variance) else np.zeros_like(effects))
        if self.pair_count:  # from the differences' mean square to their variance
            variances = (self.pair_count * variances - effects**2) / (self.pair_count - 1)
        # Rounding error can leave a nonzero effect where both the effect and the variance are zero.
        effects[effects**2 <= (self.tolerance**2 * self.fixed_variance.T).T] = 0
        errors = np.sqrt(variances.clip(0))
        if self.correction:
            errors /= self.correction.compute_factors(self.power_sums.compute_moments(sums))
        return effects.T, errors.T
