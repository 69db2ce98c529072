"""Unpenalized logistic regression, which is multinomial for more than two classes."""

from resample_cli.columns import Array
from resample_cli.engine.models.base import LOG_ODDS_TIE_TOLERANCE, ModelSpec, Predictions
from resample_cli.engine.models.glm.fit import GlmFit


class LogisticFit(GlmFit):
    """A binomial or multinomial logistic regression. The first class wins a tie."""

    name = "logistic"
    separation = "the predictors separate the classes"
    limit = "the fitted probabilities tend to 0 or 1"
    loss = "log loss"
    finite_metric = "brier"
    link = "the log odds"
    ratio_name = "odds ratio"

    def build_predictions(self, eta: Array) -> Predictions:
        if self.estimate.problem.equation_count == 1:
            return Predictions.from_log_odds(eta[None])
        predicted_classes = (eta >= eta.max(axis=0) - LOG_ODDS_TIE_TOLERANCE).argmax(axis=0)
        return Predictions(predicted_classes[None], eta[:, None])


MODEL_SPEC = ModelSpec(LogisticFit.build_grids, supports_weights=True, supports_offset=True, supports_dask=True)
