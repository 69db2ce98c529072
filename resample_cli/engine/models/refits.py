"""Predict from a fit to another table, and refit least squares or a GLM to many bootstrap resamples at once."""

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.imputation import has_fill_value
from resample_cli.engine.models.base import FittedModel, Predictions
from resample_cli.engine.models.glm.estimate import GlmEstimate
from resample_cli.engine.models.glm.fit import GlmFit
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.engine.numerics.glm.refits import refit_with_counts


def predict_other_rows(fit: FittedModel, data: ColumnSet, rows: Array) -> Predictions:
    """Predict `rows`, of shape (folds, rows), of columns other than the fit's. A GLM records any infinite loss."""
    is_glm = isinstance(fit, GlmFit)
    return fit.apply_threshold(fit.predict_observed(data, rows) if is_glm else fit.predict(data.predictors, rows))


def predict_from_resamples(fit: FittedModel, counts: Array) -> tuple[Array, Predictions] | None:
    """Return the mask of the reliable refits, and their predictions of all rows; None if `fit` has no fast path.

    `counts` has shape (replicates, rows), and each replicate is a fold of the predictions.
    """
    data = fit.data
    if fit.failure_reasons or any(map(has_fill_value, data.predictors)):
        return None
    rows = np.arange(data.row_count)
    if type(fit) is LinearFit:
        basis = fit.basis
        columns = basis.compute_columns(data.column_set, rows)
        condition_number, corrections = fit.compute_corrections(np.array([columns * row @ columns.T for row in counts]))
        residuals = (fit.correct_residuals(corrections) @ columns).swapaxes(0, 1)
        if data.weights is not None:
            residuals /= np.sqrt(data.weights)
        return condition_number < 1 / basis.min_divisor, Predictions.from_residuals(residuals)
    if isinstance(fit, GlmFit) and isinstance(fit.estimate, GlmEstimate) and not fit.estimate.is_separated:
        coefficients, is_reliable = refit_with_counts(fit.estimate.solution, counts)
        eta = fit.estimate.compute_linear_predictor(coefficients, data.predictors, np.broadcast_to(rows, counts.shape))
        return is_reliable, fit.apply_threshold(fit.build_predictions(eta))
    return None
