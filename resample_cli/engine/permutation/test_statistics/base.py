"""The interface of test statistics, and their handling of rounding error."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.linalg import EPSILON
from resample_cli.engine.permutation.test_statistics.corrections import SkewCorrection

# With fewer units than this in each of two equal arms, or in a correlation, a standard error is mostly noise.
MIN_STUDENTIZED_SIZE = 8
_MAX_ROUNDING_COUNT = 10**9  # a tolerance for more copies would tie values that differ


class TestStatistic(ABC):
    """What a test computes for each permutation: an effect, and the standard error that studentizes it, if any."""

    name: str  # shown in the results
    is_studentized = True
    is_centered = False  # whether the effects average zero over the permutations, even with confounded strata
    is_thread_safe = True
    variant_count = 1  # variants of each term, as consecutive blocks of columns; the largest p-value is reported
    tolerance: Array | float = 1e-9  # for each term: the relative rounding error, within which values tie
    correction: SkewCorrection | None = None  # already applied to the standard errors
    within_strata: Sequence[float] = ()  # for each term: the estimate after subtracting the stratum means

    @property
    def needs_recentering(self) -> bool:
        """Whether effect / error is biased for arms of unequal size, and so is measured from its permutation mean."""
        return bool(self.correction and self.correction.needs_recentering)

    @abstractmethod
    def __call__(self, batch: Array) -> tuple[Array, Array | None]:
        """Return the effects and their standard errors for a sampler's `batch`, each as (permutations, terms)."""

    def adjust_observed(self, effects: Array, errors: Array) -> None:
        """Make the observed permutation's (terms,) effects and errors more conservative, in place, where needed."""
        return


def estimate_rounding_error(values: Array, deviations: Array, count: int = 0) -> float:
    """Return the relative rounding error of sums of `deviations`, which are the centered `values`.

    It grows with the number of summands, which is `count` under frequency weights, and with an offset that costs
    non-integer values their last digits.
    """
    count = max(len(values), min(count, _MAX_ROUNDING_COUNT))
    max_deviation = np.abs(deviations).max()
    is_exact = max_deviation == 0 or (values == values.round()).all()
    return float(
        1e-12 + 64 * EPSILON * count + (0 if is_exact else 16 * EPSILON * np.abs(values).max() / max_deviation)
    )


def compute_difference(baseline: Array, arm: Array) -> Array:
    """Return `arm` − `baseline`, or zero if that is rounding error, which a zero standard error would make infinite."""
    return np.where(np.isclose(baseline, arm, rtol=16 * EPSILON, atol=0), 0, arm - baseline)
