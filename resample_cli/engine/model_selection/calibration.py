"""The calibration slope: that of the response on the prediction or, for two classes, on its log odds (Cox, 1958)."""

import numpy as np

from resample_cli.columns import Array

UNDEFINED_SLOPE_REASON = "the predictions are constant, certain or separate the classes, so they have no finite slope"
_MAX_ITERATIONS = 50
_STEP_TOLERANCE = 1e-9  # of the coefficients of standardized predictions


def fit_calibration_slope(predicted: Array, observed: Array, weights: Array, is_logistic: bool) -> tuple[float, Array]:
    """Return the slope, and each row's influence on it. All arrays have shape (rows,).

    The slope is NaN if the predictions are constant or infinite, or if they separate the classes.
    """
    undefined = np.nan, np.zeros(len(predicted))
    if not 0 < np.ptp(predicted) < np.inf or (is_logistic and _is_separated(predicted, observed)):
        return undefined
    scale, coefficients = predicted.std(), np.zeros(2)
    design = np.array([np.ones(len(predicted)), (predicted - predicted.mean()) / scale])
    response = observed if is_logistic else (observed - observed.mean()) / scale
    for _ in range(_MAX_ITERATIONS):
        means, variances = coefficients @ design, 1
        if is_logistic:
            means = (1 + np.tanh(means / 2)) / 2
            variances = means * (1 - means)
        influence = np.linalg.pinv(design * (weights * variances) @ design.T) @ design * (weights * (response - means))
        step = influence.sum(axis=1)  # Newton's
        coefficients += step
        if np.abs(step).max() <= _STEP_TOLERANCE * max(np.abs(coefficients).max(), 1):
            unit = scale if is_logistic else 1
            return float(coefficients[1] / unit), influence[1] / unit
    return undefined


def _is_separated(predicted: Array, observed: Array) -> bool:
    negatives, positives = predicted[observed == 0], predicted[observed == 1]
    if not len(negatives) or not len(positives):
        return True
    return bool(negatives.max() <= positives.min() or positives.max() <= negatives.min())
