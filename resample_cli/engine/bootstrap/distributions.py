"""The bootstrap distribution of a statistic on one sample, of one of its terms, and of a contrast of two terms."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.bootstrap import jackknife, leverage
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.bootstrap.summaries import (
    ReplicateSummary,
    StandardError,
    combine_errors,
    sort_defined,
    summarize_replicates,
)
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import LARGE_STRATUM_SIZE
from resample_cli.engine.statistics.base import Statistic, Studentizer
from resample_cli.engine.statistics.composite import ZERO_BASELINE_REASON, compute_contrast
from resample_cli.engine.statistics.moments import MomentStatistic
from resample_cli.engine.statistics.regression import Regression
from resample_cli.locks import cached_property

# A grouped jackknife of m groups adds about 1.6/m standard errors of noise to BCa's bounds; B replicates add 2.7/√B.
_REPLICATES_PER_JACKKNIFE_GROUP, _MIN_JACKKNIFE_GROUPS = 10, 100


class BootstrapDistribution:
    """The (terms, replicates) replicates of one statistic on one sample. Its jackknives are computed on demand.

    `BootstrapContext.draw_replicates` fills in `replicates`, `replicate_errors` and `studentizer`.
    """

    replicate_errors: Array | None = None  # (terms, replicates): each replicate's standard error
    studentizer: Studentizer | None = None
    strata: Sequence[BootstrapDistribution] = ()  # of a `StratumMean`, whose strata are resampled separately
    stratum_weights: Sequence[float] = ()  # of the `strata`
    pooled_error: StandardError | None = None  # for an arm within strata: from the variances of both arms' cells
    has_binary_response = False  # if so, the sample can't lack a rare large response
    supports_weights = True  # whether the statistic uses the sample's weights
    term_offset = 0  # the index of its first term in `get_source()`

    def __init__(
        self,
        statistic: Statistic,
        sample: Sample,
        binary_values: tuple[float, float] | None,
        arms: tuple[BootstrapDistribution, ...] = (),
    ) -> None:
        self.statistic, self.sample = statistic, sample
        self.binary_values = binary_values  # (low, high), if the statistic is the mean of a binary column
        self.arms = arms  # (baseline, arm), if they are resampled jointly; these have no replicates
        self.replicates: Array = np.empty((len(statistic.terms), 0))

    def get_source(self) -> BootstrapDistribution:
        """Return the distribution that holds the replicates and summaries: this one, or its stack."""
        return self

    @cached_property
    def summaries(self) -> list[ReplicateSummary]:
        """Each term's bias and standard error."""
        return summarize_replicates(self.statistic.estimate, self.replicates)

    @cached_property
    def influences(self) -> list[jackknife.JackknifeSummary]:
        """Each term's jackknife summary."""
        group_count = max(self.replicates.shape[1] // _REPLICATES_PER_JACKKNIFE_GROUP, _MIN_JACKKNIFE_GROUPS)
        return jackknife.summarize_jackknife(
            self.statistic, self.sample.design._replace(jackknife_group_count=group_count)
        )

    @cached_property
    def regression_jackknife(self) -> list[leverage.RegressionJackknife]:
        """Each coefficient's leverage-corrected jackknife."""
        assert isinstance(self.statistic, Regression)
        return leverage.jackknife_regression(self.statistic, self.sample.design)

    @cached_property
    def estimate_errors(self) -> Array:
        """The (terms,) standard errors of the estimates, by the same formula as `replicate_errors`."""
        assert self.studentizer
        design = self.sample.design
        errors: Array = self.studentizer(ResampleBatch(design, design.get_unit_counts()[None]))[1][0]
        return errors

    @cached_property
    def formula_se(self) -> Array:
        """It holds for independent rows of equal weight."""
        if self.sample.has_formula_se:
            return self.statistic.compute_formula_se()
        return np.full(len(self.statistic.terms), np.nan)


class StackMember(BootstrapDistribution):
    """One sample's view of a stack: a distribution that evaluates a statistic on several samples of equal design."""

    def __init__(self, stack: BootstrapDistribution, index: int, sample: Sample) -> None:
        assert isinstance(stack.statistic, MomentStatistic)
        super().__init__(stack.statistic.extract_member(index), sample, stack.binary_values)
        self.stack, self.term_offset = stack, index

    def get_source(self) -> BootstrapDistribution:
        return self.stack


class ScalarDistribution(ABC):
    """The bootstrap distribution of one number, which the interval methods take."""

    estimate: float
    formula_se: float
    replicates: Array  # (replicates,); NaN where undefined, and may be infinite
    failure_reason: str | None  # why no interval is possible
    uses_blocks: bool
    added_noise: float

    @cached_property
    def sorted_replicates(self) -> Array:
        """The replicates in ascending order, without NaNs."""
        return sort_defined(self.replicates)

    @cached_property
    def finite_replicates(self) -> Array:
        values = self.sorted_replicates
        return values[values.searchsorted(-np.inf, "right") : values.searchsorted(np.inf)]

    @cached_property
    def summary(self) -> ReplicateSummary:
        summary = self._summarize()
        if not self.added_noise:
            return summary
        return summary._replace(mc_se=math.hypot(summary.mc_se, self.added_noise * summary.se))

    @property
    def is_rarely_defined(self) -> bool:
        """Whether fewer than two replicates are finite."""
        return math.isnan(self.summary.se)

    def _summarize(self) -> ReplicateSummary:
        return summarize_replicates(np.array([self.estimate]), self.replicates[None])[0]

    def compute_acceleration(self) -> float | str:
        """Return BCa's acceleration, or the reason that it is undefined."""
        return "BCa doesn't apply to blocks" if self.uses_blocks else self.get_influence().compute_acceleration()

    @abstractmethod
    def get_influence(self) -> jackknife.JackknifeSummary:
        """Return the jackknife summary."""

    @abstractmethod
    def rescale_replicates(self) -> Array:
        """Return the replicates with Rao and Wu's (1988) rescaling, or `replicates` itself if there are no strata.

        Drawing m of a stratum's m units gives (m − 1)/m of its variance: half, with two clusters in a stratum.
        """

    @abstractmethod
    def estimate_error(self) -> StandardError:
        """Return the bootstrap standard error, corrected for its downward bias in small samples."""


class TermDistribution(ScalarDistribution):
    """The distribution of term `index` of a `BootstrapDistribution`."""

    def __init__(self, distribution: BootstrapDistribution, index: int) -> None:
        self.parent, self.index, self.statistic, self.sample = (
            distribution,
            index,
            distribution.statistic,
            distribution.sample,
        )
        self.source, self.source_index = distribution.get_source(), distribution.term_offset + index
        self.replicates, self.estimate = distribution.replicates[index], self.statistic.estimate.item(index)
        self.formula_se = self.source.formula_se.item(self.source_index)
        self.uses_blocks, self.added_noise = bool(self.sample.design.block_length), self.sample.added_noise
        is_defined = math.isfinite(self.estimate)
        self.failure_reason = self.sample.explain_too_small() if is_defined else self.statistic.explain_undefined(index)

    def _summarize(self) -> ReplicateSummary:
        return self.source.summaries[self.source_index]

    def get_arm_estimates(self) -> list[float]:
        """Return the baseline's and the arm's estimate, for a contrast whose arms are drawn together."""
        term = self.statistic.terms[self.index]
        return [float(arm.statistic.estimate[arm.statistic.terms.index(term)]) for arm in self.parent.arms]

    def get_estimate_error(self) -> float:
        """Return the estimate's standard error, by the formula that studentizes the replicates."""
        return float(self.source.estimate_errors[self.source_index])

    def get_influence(self) -> jackknife.JackknifeSummary:
        return self.source.influences[self.source_index]

    def get_degrees_of_freedom(self) -> float:
        """Return the design's degrees of freedom or, with strata, Welch's if those are fewer."""
        if not self.sample.design.is_stratified:
            return self.sample.degrees_of_freedom
        return min(self.sample.degrees_of_freedom, self.get_influence().degrees_of_freedom)

    def rescale_replicates(self) -> Array:
        if not self.sample.design.is_stratified:
            return self.replicates
        sizes = self.sample.design.stratum_sizes
        factor = math.sqrt(sizes.sum() / (sizes - 1).sum())
        # Where the strata's factors differ and the jackknife is one pass, weight them by their variances.
        if sizes.min() < min(sizes.max(), LARGE_STRATUM_SIZE) and self.statistic.has_fast_jackknife:
            factor = self.get_influence().inflation if self.get_influence().sd > 0 else factor
        return self.estimate + factor * (self.replicates - self.estimate)

    def estimate_error(self) -> StandardError:
        inflation = max(
            self.sample.inflation, self.get_influence().inflation if self.sample.design.is_stratified else 1
        )
        return StandardError(self.summary.se * inflation, self.get_degrees_of_freedom())


class ContrastDistribution(ScalarDistribution):
    """The distribution of an arm's difference from, or relative change on, an independently resampled baseline.

    `gradient` holds the derivatives of the contrast by the baseline's and the arm's estimates.
    """

    def __init__(self, baseline: TermDistribution, arm: TermDistribution, is_relative: bool) -> None:
        self.baseline, self.arm, self.is_relative, self.uses_blocks = baseline, arm, is_relative, arm.uses_blocks
        self.arms = baseline, arm
        self.added_noise = max(baseline.added_noise, arm.added_noise)
        before, after = np.array([baseline.estimate, arm.estimate])
        if abs(after - before) <= sum(term.statistic.estimate_rounding_error(term.index) for term in self.arms):
            after = before
        self.estimate = float(compute_contrast(before, after, is_relative))
        self.replicates = compute_contrast(baseline.replicates, arm.replicates, is_relative)
        self.gradient = [float(-after / before**2), float(1 / before)] if is_relative else [-1.0, 1.0]
        self.formula_se = math.hypot(self.gradient[0] * baseline.formula_se, self.gradient[1] * arm.formula_se)
        self.failure_reason = next(
            (f"{term.sample.location}, {term.failure_reason}" for term in self.arms if term.failure_reason), None
        )
        if is_relative and not before:
            self.estimate, self.formula_se, self.failure_reason = math.nan, math.nan, ZERO_BASELINE_REASON

    def get_influence(self) -> jackknife.JackknifeSummary:
        return jackknife.combine_influences([term.get_influence() for term in self.arms], self.gradient)

    def rescale_replicates(self) -> Array:
        if not any(arm.sample.design.is_stratified for arm in self.arms):
            return self.replicates
        return compute_contrast(self.baseline.rescale_replicates(), self.arm.rescale_replicates(), self.is_relative)

    def estimate_error(self) -> StandardError:
        return combine_errors([term.estimate_error() for term in self.arms], self.gradient)
