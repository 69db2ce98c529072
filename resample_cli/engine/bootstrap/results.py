"""Build one result: its interval by the requested method, its p-value and its notes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.bootstrap.distributions import ContrastDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals import auto, contrasts, outliers
from resample_cli.engine.bootstrap.intervals.base import Interval, make_missing_interval
from resample_cli.engine.bootstrap.intervals.classic import CLASSIC_METHODS, ClassicIntervals
from resample_cli.engine.bootstrap.summaries import ReplicateSummary, summarize_replicates
from resample_cli.engine.sampling.arms import ArmResult, describe_subset
from resample_cli.engine.statistics.base import Term
from resample_cli.messages.bootstrap import NOT_STUDENTIZED_NOTE


class BootstrapResult(NamedTuple):
    """The result of one term. NaN marks a value that is not estimable, and an unbounded side is infinite."""

    term: Term
    group: str | None
    row_count: int
    arms: Sequence[ArmResult]  # (baseline, arm) for a contrast, and otherwise empty
    replicates: Array
    estimate: float = math.nan
    reference: str | None = None  # the reference level, if it isn't the first in the whole data
    ratio_name: str | None = None  # what the exponential of a coefficient is called
    unstratified_estimate: float = math.nan  # for a contrast within strata: that of the whole arms
    formula_se: float = math.nan
    summary: ReplicateSummary = ReplicateSummary()
    low: float = math.nan
    high: float = math.nan
    method: str | None = None
    p_value: float = math.nan
    is_p_censored: bool = False  # whether `p_value` is the smallest that the replicates can resolve
    failed_count: int = 0
    note: str | None = None
    is_resampled: bool = False  # whether it has an estimate and replicates, and so is worth reporting

    def add_note(self, note: str | None) -> "BootstrapResult":
        """Return the result with `note` appended. One without an interval keeps the cause as its only note."""
        return self._replace(note="; ".join(filter(None, [self.note, note]))) if note and self.method else self

    def describe(self) -> str:
        """Return the result's name in a message."""
        return self.term.describe() + describe_subset(self.arms, self.group)


def compute_interval(distribution: TermDistribution | ContrastDistribution, method: str, tail: float) -> Interval:
    """Return the interval by `method`, with probability `tail` on each side."""
    if method in CLASSIC_METHODS:
        if distribution.failure_reason or distribution.is_rarely_defined:
            return make_missing_interval(distribution.failure_reason or auto.RARELY_DEFINED_REASON)
        classic = ClassicIntervals(distribution.estimate, distribution.finite_replicates, distribution.summary)
        return classic.compute_interval(method, tail, distribution.compute_acceleration)
    if method == "studentized" and not distribution.failure_reason and (interval := _studentize(distribution, tail)):
        return interval
    if isinstance(distribution, TermDistribution):
        interval = auto.choose_interval(distribution, tail)
    else:
        interval = contrasts.choose_contrast_interval(distribution, tail)
    return interval._replace(note=NOT_STUDENTIZED_NOTE) if method == "studentized" and interval.method else interval


def _studentize(distribution: TermDistribution | ContrastDistribution, tail: float) -> Interval | None:
    arms = [distribution] if isinstance(distribution, TermDistribution) else distribution.arms
    if any(arm.parent.replicate_errors is None or auto.explain_unsupported(arm) for arm in arms):
        return None
    if isinstance(distribution, TermDistribution):
        return auto.compute_studentized_interval(distribution, tail)
    return contrasts.compute_studentized_contrast(distribution, tail)


def complete_result(
    result: BootstrapResult,
    distribution: TermDistribution | ContrastDistribution,
    interval: Interval,
    is_classic: bool,
    tail: float,
    is_tested: bool,
) -> BootstrapResult:
    """Return `result` with its summary, bounds and notes, and its p-value if `is_tested`.

    A classic interval excludes infinite replicates along with the undefined ones. The other methods keep them.
    """
    summary = ReplicateSummary() if distribution.failure_reason else distribution.summary
    is_resampled = not distribution.failure_reason and not distribution.is_rarely_defined
    if interval.method is None:
        return result._replace(failed_count=summary.undefined_count, note=interval.note, is_resampled=is_resampled)
    low, high = interval.compute_bounds(tail)
    failed_count = summary.undefined_count + (summary.infinite_count if is_classic else 0)
    notes = [
        interval.note,
        explain_unbounded(low, high, interval),
        None if is_classic else outliers.describe_outlier(distribution),
    ]
    if not is_classic and summary.infinite_count:
        proportion = summary.infinite_count / len(distribution.replicates)
        notes.append(f"there is no standard error, since {proportion:.2%} of the replicates are infinite")
        summary = ReplicateSummary()
    elif not is_classic and failed_count:
        notes.append("the standard error is of the replicates on which it is defined")
    elif summary.se == 0:
        notes.append("every replicate has the same value")
    p_value, replicates = interval.compute_p_value(tail) if is_tested else math.nan, result.replicates
    if not is_classic and summary.se > 0 and (rescaled := distribution.rescale_replicates()) is not replicates:
        replicates, [summary] = rescaled, summarize_replicates(np.array([distribution.estimate]), rescaled[None])
    return result._replace(
        replicates=replicates,
        formula_se=distribution.formula_se,
        summary=summary,
        low=low,
        high=high,
        method=interval.method,
        p_value=p_value,
        is_p_censored=p_value == interval.get_min_p_value(tail),
        failed_count=failed_count,
        note="; ".join(filter(None, notes)) or None,
        is_resampled=is_resampled,
    )


def explain_unbounded(low: float, high: float, interval: Interval) -> str | None:
    """Return the note for an interval with an infinite bound, or None."""
    if not (math.isinf(low) or math.isinf(high)):
        return None
    open_sides = [name for name, bound in (("lower", low), ("upper", high)) if math.isinf(bound)]
    return f"the interval has no {' or '.join(open_sides)} bound, since {interval.unbounded_reason}"
