"""Poisson regression, with the logarithm of the mean linear in the predictors."""

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.models.base import CandidateGrid, GridRequest, ModelSpec, Predictions, TrainingData
from resample_cli.engine.models.glm.fit import GlmFit
from resample_cli.messages.models import NegativeCountError


class PoissonFit(GlmFit):
    """A Poisson regression. An infinite mean in a test row makes it not estimable."""

    name = "poisson"
    separation = "the predictors single out rows whose counts are all 0"
    limit = "their fitted means tend to 0"
    loss = "deviance"
    finite_metric = "mse"
    link = "the logarithm of the mean, so an exposure goes in as offset(log(...))"
    ratio_name = "rate ratio"

    def build_predictions(self, eta: Array) -> Predictions:
        return Predictions(np.exp(eta)[None])

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        predictions = super().predict_observed(data, rows)
        if np.isinf(predictions.values).any():
            cause = f"{self.separation} (separation)" if self.estimate.is_separated else "a predictor has an outlier"
            self.failure_reasons[0] = f"{cause}, so a held-out row's mean is infinite"
        return predictions


def check_counts(training_data: TrainingData) -> None:
    """Raise a `DataError` that locates the first negative response."""
    negative_rows = np.flatnonzero(training_data.y.values < 0)
    if len(negative_rows):
        location, value = training_data.locate_row(int(negative_rows[0])), training_data.y.values[negative_rows[0]]
        raise NegativeCountError(training_data.y.name, value, location)


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    check_counts(request.data)
    return PoissonFit.build_grids(request)


MODEL_SPEC = ModelSpec(
    _build_grids,
    supports_regression=True,
    max_class_count=0,
    supports_weights=True,
    supports_offset=True,
    supports_dask=True,
    predicts_counts=True,
    default_metric="deviance",
)
