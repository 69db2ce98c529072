"""Correct the score of a selected candidate for the optimism of having chosen it on the same splits."""

import numpy as np

from resample_cli.engine.model_selection.cross_validation import Evaluation
from resample_cli.engine.model_selection.metrics import Metric

_DRAW_COUNT = 2000
_MAX_RIVAL_DISTANCE = 4  # in standard errors of the pick's score


def correct_selection_bias(evaluation: Evaluation, metric_index: int, metric: Metric, pick: int, seed: int) -> float:
    """Return the score to expect of the candidate at index `pick`, or NaN if the scores have no covariance.

    This is the normal limit of the bootstrap bias-corrected CV of Tsamardinos, Greasidou and Borboudakis (2018), which
    selects on each resample of the held-out rows and scores on the rows out of it. If the first has the scores s + z,
    with z drawn from their covariance, the second has s − z on average, and the two are independent. The result is
    never better than the pick's own score.
    """
    estimates = evaluation.estimates[metric_index]
    indices = [index for index in evaluation.model_indices if estimates[index].is_estimable]
    covariance = evaluation.covariances[metric_index].covariance[np.ix_(indices, indices)]
    if pick not in indices or not np.isfinite(covariance).all():
        return np.nan
    losses = metric.sign * np.array([estimates[index].estimate for index in indices])
    # A candidate that is far worse, as by extrapolating, must neither win a draw nor cost the others their precision.
    deviations = np.sqrt(covariance.diagonal().clip(0))
    pick_position = indices.index(pick)
    is_rival = losses <= losses[pick_position] + _MAX_RIVAL_DISTANCE * deviations[pick_position]
    losses, covariance = losses[is_rival], covariance[np.ix_(is_rival, is_rival)]
    noise = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(losses)), covariance, _DRAW_COUNT, check_valid="ignore", method="eigh"
    )
    noise = np.concatenate([noise, -noise])  # antithetic, so that a clear winner keeps exactly its score
    out_of_bag = (losses - noise)[np.arange(len(noise)), (losses + noise).argmin(axis=1)]
    return float(metric.sign * max(out_of_bag.mean(), metric.sign * estimates[pick].estimate))
