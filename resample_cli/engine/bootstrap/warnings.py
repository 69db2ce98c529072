"""Collect the warnings of a bootstrap. Results that share a cause share one warning."""

import math
from collections.abc import Sequence

from resample_cli.columns import Array, Column, apply_frequencies, count_copies
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, ContrastDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals import auto
from resample_cli.engine.bootstrap.intervals.base import Interval
from resample_cli.engine.bootstrap.results import BootstrapResult, explain_unbounded
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, format_warnings
from resample_cli.engine.sampling.arms import ArmResult, Contrast, UnpairedRowCounter, describe_subset
from resample_cli.engine.statistics.moments import RatioEstimator
from resample_cli.engine.statistics.regression import Regression
from resample_cli.errors import format_count, quote
from resample_cli.messages.bootstrap import AUTO_REMEDY, SEE_JSON_NOTES, describe_too_few_replicates

# Below these, measured coverage falls by several points.
_MIN_UNITS = 20
_MIN_EFFECTIVE_UNITS = 10
_MIN_MEAN_STRATUM_SIZE = 5
MIN_TAIL_COUNT = 5  # rows, or replicates
_ADVISED_TAIL_COUNT = 25  # replicates
_MIN_REPLICATES_FOR_BIAS = 50  # replicates
_LARGE_REPLICATE_COUNT = 10_000  # if an adjusted bound is still at the extreme, more replicates won't move it
_MAX_REASONS = 5  # for a missing interval; each reason may name a different row


class BootstrapWarnings:
    """The warnings about the samples and results of one run. `is_classic` is true for the `CLASSIC_METHODS`."""

    def __init__(self, replicate_count: int, level: float, is_classic: bool) -> None:
        self.replicate_count, self.level, self.is_classic = replicate_count, level, is_classic
        self._warnings: dict[FitWarning, None] = {}
        self._min_tail_count = math.inf
        self._reasons: set[str | None] = set()
        self.unpaired = UnpairedRowCounter()

    def _add(self, prefix: str, item: str, suffix: str) -> None:
        """Record a warning. Those with the same `prefix` and `suffix` are merged into one list of items."""
        self._warnings[FitWarning((prefix, suffix), item)] = None

    def check_sample(self, sample: Sample, distributions: Sequence[BootstrapDistribution]) -> None:
        """Record the statistics' warnings, and those about small strata, few units and rare values."""
        for distribution in distributions:
            for arm in distribution.arms or [distribution]:
                self._warnings |= dict.fromkeys(arm.statistic.warnings)
        if sample.explain_too_small():
            return
        for distribution in distributions:
            self._check_rare_values(distribution)
        design, units = sample.design, f"{sample.unit_name}s"
        if count := sample.singleton_stratum_count:
            prefix = f"A stratum with one {sample.unit_name} has no variance estimate, and there "
            item = f"{'is' if count == 1 else 'are'} {count:,} {sample.location}".strip()
            suffix = f", so the intervals are too narrow{AUTO_REMEDY}" if self.is_classic else ", so strata were merged"
            self._add(prefix, item, suffix)
        elif (
            self.is_classic
            and design.is_stratified
            and design.sample_size < _MIN_MEAN_STRATUM_SIZE * (len(design.stratum_bounds) - 1)
        ):
            self._add("The strata average fewer than five ", units, f", so the intervals are too narrow{AUTO_REMEDY}")
        if self.is_classic:
            self._check_unit_count(sample, AUTO_REMEDY)

    def _check_unit_count(self, sample: Sample, remedy: str) -> None:
        design = sample.design
        count = math.ceil(sample.effective_units) if design.block_length else design.sample_size
        if count < (_MIN_EFFECTIVE_UNITS if design.block_length else _MIN_UNITS):
            item = f"{format_count(count, sample.unit_name)} {sample.location}".strip()
            self._add("There are only ", item, f"; with so few, bootstrap intervals tend to be too narrow{remedy}")
        elif sample.effective_units < _MIN_EFFECTIVE_UNITS:
            prefix = f"A few large {sample.unit_name}s hold most of the "
            item = f"{'rows' if sample.inputs.weights is None else 'weight'} {sample.location}".strip()
            self._add(prefix, item, f", so the intervals tend to be too narrow{remedy}")

    def _check_rare_values(self, distribution: BootstrapDistribution) -> None:
        statistic, row_count = distribution.statistic, distribution.sample.row_count
        column = statistic.mean_column
        if column and (self.is_classic or not distribution.binary_values):
            assert isinstance(statistic, RatioEstimator)
            differing_count = apply_frequencies(column.values != statistic.centers[0], statistic.frequencies).sum()
            if differing_count < min(MIN_TAIL_COUNT, row_count / 4):
                suffix = " differ from the rest, too few to trust an interval" + AUTO_REMEDY * bool(
                    distribution.binary_values
                )
                self._add("In a sample, fewer than five rows of ", quote(column.name), suffix)
        tail_fraction = statistic.tail_fraction if distribution.sample.inputs.weights is None else 0.5
        if self.is_classic and tail_fraction != 0.5 and row_count * tail_fraction < MIN_TAIL_COUNT:
            name = statistic.terms[0].describe()
            self._add("Fewer than five rows lie beyond ", name, f", so its interval is too narrow{AUTO_REMEDY}")

    def check_incomplete_strata(
        self, column_name: str, contrast: Contrast, common: Contrast, group: str | None, frequencies: Array | None
    ) -> None:
        """Warn of the rows that `contrast` has and `common`, which keeps the strata with both arms, lacks."""
        arms = [ArmResult(arm.level, count_copies(arm.rows, frequencies)) for arm in (contrast.baseline, contrast.arm)]
        kept_count = sum(count_copies(arm.rows, frequencies) for arm in (common.baseline, common.arm))
        if excluded_count := sum(arm.row_count for arm in arms) - kept_count:
            prefix = f"Strata of {quote(column_name)} that lack one of the two arms are excluded: "
            self._add(prefix, format_count(excluded_count, "row") + describe_subset(arms, group), "")

    def add_missing_interval(self, result: BootstrapResult) -> None:
        """Record that `result` has no interval, with its note as the reason."""
        if result.note in self._reasons or len(self._reasons) < _MAX_REASONS:
            self._reasons.add(result.note)
            self._add("There is no interval for ", result.describe(), f": {result.note}")
        else:
            self._add("Nor is there an interval for ", result.describe(), SEE_JSON_NOTES)

    def check_result(
        self, result: BootstrapResult, distribution: TermDistribution | ContrastDistribution, interval: Interval
    ) -> None:
        """Record the warnings about one result's interval, bias and failed replicates."""
        if interval.method is None:
            self.add_missing_interval(result)
            return
        if reason := explain_unbounded(result.low, result.high, interval):
            self._add("For ", result.describe(), f", {reason}")
        if self.is_classic or self.replicate_count < _LARGE_REPLICATE_COUNT:
            self._min_tail_count = min(self._min_tail_count, interval.tail_replicate_count)
        uses_quantiles = interval.method != "studentized" and math.isfinite(interval.tail_replicate_count)
        if (
            uses_quantiles
            and abs(result.summary.bias) > result.summary.se > 0
            and self.replicate_count >= _MIN_REPLICATES_FOR_BIAS
        ):
            self._add(
                "The bias of ", result.describe(), " exceeds its standard error, so the bootstrap is unreliable for it"
            )
        if self.is_classic and result.failed_count:
            prefix = (
                "Replicates on which the statistic is undefined or infinite are excluded, which biases the interval: "
            )
            self._add(
                prefix, f"{result.failed_count:,} of {self.replicate_count:,} for {result.describe()}", AUTO_REMEDY
            )
        for arm in [distribution] if isinstance(distribution, TermDistribution) else distribution.arms:
            if interval.method.startswith("expanded"):
                self._check_unit_count(arm.sample, "")
            is_suspect = self.is_classic and result.failed_count and isinstance(arm.statistic, Regression)
            if is_suspect and (reason := auto.explain_unsupported(arm)):
                self._add("Don't trust the interval of ", result.describe(), f": {reason}")

    def format_warnings(self, pair_column: Column | None) -> list[str]:
        """Return the text of all recorded warnings."""
        lines = self.unpaired.format_warnings(pair_column) + format_warnings(self._warnings)
        if self._min_tail_count < MIN_TAIL_COUNT:
            required_count = round(2 * _ADVISED_TAIL_COUNT / (1 - self.level))
            advised_count = max(10 ** math.ceil(math.log10(required_count)), 10 * self.replicate_count)
            lines.append(describe_too_few_replicates(self.replicate_count, self.level, advised_count))
        return lines
