"""Score variants of one fitted candidate on the same test rows, and compare them by their paired losses."""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.model_selection.cross_validation import RepeatAggregator
from resample_cli.engine.numerics.distributions import compute_t_critical_value


class LossContrast(NamedTuple):
    """A difference in loss, and the half-width of its interval. NaN marks a value that is not estimable."""

    estimate: float
    margin: float


def compute_loss_contrast(aggregator: RepeatAggregator, coefficients: Array, tail_probability: float) -> LossContrast:
    """Return the sum of the variants' losses times `coefficients`, of shape (variants,), with a t margin.

    A score to maximize counts as a negative loss. The variance is that of the test rows, or of their clusters.
    """
    used = np.flatnonzero(coefficients)
    scores = np.array([aggregator.compute_estimate(index, None).estimate for index in used.tolist()])
    covariance, unit_count, _ = aggregator.compute_covariance()
    variance = np.maximum(coefficients[used] @ covariance[np.ix_(used, used)] @ coefficients[used], 0)
    critical_value = compute_t_critical_value(tail_probability, unit_count - 1) if unit_count >= 2 else np.nan
    # Centering makes the contrast of equal scores exactly 0.
    estimate = aggregator.metric.sign * (coefficients[used] @ (scores - scores[0]))
    return LossContrast(float(estimate) + 0.0, float(critical_value * np.sqrt(variance)))
