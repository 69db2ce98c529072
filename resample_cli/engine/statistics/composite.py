"""Statistics composed of others: a paired contrast, one arm of a joint sample, and a mean over strata."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.base import Statistic
from resample_cli.engine.statistics.moments import Mean, Ratio

ZERO_BASELINE_REASON = "the baseline's value is zero, so there is no relative change"


def compute_contrast(baseline: Array, arm: Array, is_relative: bool) -> Array:
    """Return the difference or the relative change, which is infinite or NaN for a baseline of zero."""
    change: Array = (arm - baseline) / baseline if is_relative else arm - baseline
    return change


def make_paired_statistic(baseline: Statistic, arm: Statistic, is_relative: bool) -> Statistic:
    """Return the contrast of two statistics whose rows are aligned by unit.

    For means it is a moment statistic of the units' differences, which can be studentized.
    """
    if not (isinstance(baseline, Mean) and isinstance(arm, Mean)):
        return PairedContrast(baseline, arm, is_relative)
    before, after = baseline.columns[0], arm.columns[0]
    change = after._replace(values=after.values - before.values)
    weights, frequencies = arm.weights, arm.frequencies
    paired = (
        Ratio(before, change, weights, frequencies=frequencies)
        if is_relative
        else Mean(change, weights=weights, frequencies=frequencies)
    )
    paired.terms = arm.terms
    return paired


class PairedContrast(Statistic):
    """The contrast of each term that both statistics have, on rows that are aligned by unit."""

    def __init__(self, baseline: Statistic, arm: Statistic, is_relative: bool) -> None:
        self.baseline, self.arm, self.is_relative = baseline, arm, is_relative
        self.terms = [term for term in baseline.terms if term in arm.terms]
        self._term_indices = [[statistic.terms.index(term) for term in self.terms] for statistic in (baseline, arm)]
        self.is_thread_safe = arm.is_thread_safe
        estimate = self._compute_contrast(baseline.estimate, arm.estimate)
        self.estimate = np.where(np.isfinite(estimate), estimate, np.nan)

    def _compute_contrast(self, baseline: Array, arm: Array) -> Array:
        return compute_contrast(baseline[..., self._term_indices[0]], arm[..., self._term_indices[1]], self.is_relative)

    def compute_on_rows(self, rows: Array) -> Array:
        return self._compute_contrast(self.baseline.compute_on_rows(rows), self.arm.compute_on_rows(rows))

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        return self._compute_contrast(
            self.baseline.compute_on_frequencies(frequencies), self.arm.compute_on_frequencies(frequencies)
        )

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        baseline, arm = self.baseline.make_evaluator(design), self.arm.make_evaluator(design)
        return lambda batch: self._compute_contrast(baseline(batch), arm(batch))

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        strata, baseline = map(np.concatenate, zip(*self.baseline.compute_jackknife(design), strict=True))
        arm = np.concatenate([values for _, values in self.arm.compute_jackknife(design)])
        yield strata, self._compute_contrast(baseline, arm)

    def explain_undefined(self, term: int) -> str:
        for statistic, indices in zip((self.baseline, self.arm), self._term_indices, strict=True):
            if np.isnan(statistic.estimate[indices[term]]):
                return statistic.explain_undefined(indices[term])
        return ZERO_BASELINE_REASON


class SubsetStatistic(Statistic):
    """One arm's statistic, as a statistic of a sample that holds the rows of both arms."""

    def __init__(self, statistic: Statistic, subset: Array, row_count: int) -> None:
        """`subset` has the index of each of the statistic's rows among the sample's `row_count` rows."""
        self.statistic, self.subset = statistic, subset
        self.terms, self.estimate, self.is_thread_safe = statistic.terms, statistic.estimate, statistic.is_thread_safe
        self._indices = np.full(row_count, -1)
        self._indices[subset] = np.arange(len(subset))

    def compute_on_rows(self, rows: Array) -> Array:
        indices = self._indices[rows]
        return self.statistic.compute_on_rows(indices[indices >= 0])

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        return self.statistic.compute_on_frequencies(frequencies[self.subset])

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        subset_design, units = SamplingDesign.from_row_count(len(self.subset)), design.get_row_units()[self.subset]
        if (frequencies := design.frequencies) is not None:
            subset_design = subset_design._replace(multiplicities=frequencies[self.subset])
        evaluate = self.statistic.make_evaluator(subset_design)
        return lambda batch: evaluate(
            ResampleBatch(
                subset_design, apply_frequencies(batch.unit_counts.take(units, axis=1), design.row_copies, self.subset)
            )
        )

    def explain_undefined(self, term: int) -> str:
        return self.statistic.explain_undefined(term)


class StratumMean(Statistic):
    """The weighted mean of a statistic's values in the strata of one sample.

    `statistics`, their `designs` and their `weights`, which sum to 1, are in the order of the sample's strata.
    """

    def __init__(self, statistics: Sequence[Statistic], designs: Sequence[SamplingDesign], weights: Array) -> None:
        self.statistics, self.designs, self.weights, self.terms = statistics, designs, weights, statistics[0].terms
        self.estimate = self.average([statistic.estimate for statistic in statistics])

    def average(self, values: Sequence[Array]) -> Array:
        """Return the weighted mean of one array for each stratum."""
        mean: Array = np.tensordot(self.weights, values, 1)
        return mean

    def compute_on_rows(self, rows: Array) -> Array:
        bounds = pairwise(np.cumsum([0, *(design.row_count for design in self.designs)]))
        stratum_rows = [rows[(start <= rows) & (rows < stop)] - start for start, stop in bounds]
        return self.average(
            [statistic.compute_on_rows(subset) for statistic, subset in zip(self.statistics, stratum_rows, strict=True)]
        )

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        return lambda batch: self.compute_on_samples(batch.get_rows, len(batch))

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        for stratum, (statistic, weight) in enumerate(zip(self.statistics, self.weights, strict=True)):
            stratum_design = self.designs[stratum]._replace(jackknife_group_count=design.jackknife_group_count)
            for _, values in statistic.compute_jackknife(stratum_design):
                yield np.full(len(values), stratum), self.estimate + weight * (values - statistic.estimate)

    def explain_undefined(self, term: int) -> str:
        statistic = next(statistic for statistic in self.statistics if not np.isfinite(statistic.estimate[term]))
        return f"in one stratum {statistic.explain_undefined(term)}"
