"""The result of a single permutation test, and the note that qualifies it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from resample_cli.engine.permutation.p_values import SIGNIFICANCE_LEVEL, NullDistribution
from resample_cli.engine.sampling.arms import ArmResult, describe_subset
from resample_cli.engine.statistics.base import Term
from resample_cli.messages.permutation import TOO_FEW_DRAWN_REASON


@dataclass
class PermutationResult:
    """The estimate and test of one term, for one group and arm. NaN marks an undefined value."""

    term: Term
    group: str | None
    row_count: int
    arms: Sequence[ArmResult]  # the baseline, then the arm; empty for a correlation
    estimate: float = math.nan
    within_strata: float = math.nan
    failure_reason: str | None = None  # why there is no test
    test_name: str | None = None
    null_distribution: NullDistribution | None = None
    is_exact: bool | None = None
    p_adjusted: float = math.nan

    def describe(self) -> str:
        """Return the term with its arms and group, for use in a message."""
        return self.term.describe() + describe_subset(self.arms, self.group)

    @property
    def note(self) -> str | None:
        """Why there is no test, or why its p-value is of limited use."""
        if not (distribution := self.null_distribution):
            return self.failure_reason
        notes = [self._explain_no_power(distribution)]
        if distribution.undefined_count:
            notes.append(
                f"{distribution.undefined_count:,} permutations are excluded, since the statistic is undefined in them"
            )
        return "; ".join(filter(None, notes)) or None

    def _explain_no_power(self, distribution: NullDistribution) -> str | None:
        """Return why no p-value could have been significant, or None if one could."""
        if distribution.min_p_value <= SIGNIFICANCE_LEVEL:
            return None
        count, bound = len(distribution.values), f"no p-value could be below {distribution.min_p_value:.3g}"
        if distribution.min_p_value == 1:
            return "every permutation is as extreme as every other, so p could only be 1"
        if not self.is_exact and count * SIGNIFICANCE_LEVEL < 1:
            return f"{bound} {TOO_FEW_DRAWN_REASON}"
        # Only the most extreme permutation and its mirror image reach the minimum.
        if self.is_exact and round(count * distribution.min_p_value) <= 2:
            return f"{bound}, since there are only {count:,} permutations"
        return f"{bound}, since so many permutations tie"
