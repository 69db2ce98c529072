"""The registry of metrics: what each measures on a row, and how the rows' values become a score.

The help text is made from it, so importing it must not import numpy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from resample_cli.columns import Array
    from resample_cli.engine.models.base import Predictions

# From the predicted classes, the observed classes and the class count: each row's contribution to the numerator and
# denominator of each ratio.
RatioFunction: TypeAlias = "Callable[[Array, Array, int], list[tuple[Array, Array]]]"


class Metric(NamedTuple):
    """One entry of `METRICS`. Help, option checks and the accumulator that is used all derive from these fields."""

    name: str
    display_name: str
    # From the predictions and the observed response: a value for each row, of shape (candidates, folds, rows).
    compute_row_values: Callable[[Predictions, Array], Array]
    # How those become a score: their mean; its square root; R²; a rank statistic; `compute_ratio_terms`; or the slope
    # of the response on them. With "folds", `compute_fold_score` gives each fold's score.
    aggregation: Literal["mean", "root", "explained", "ranks", "ratios", "slope", "folds"] = "mean"
    is_classification: bool = False
    needs_probabilities: bool = False
    max_value: float = math.inf
    is_likelihood: bool = False  # infinite if an observed response has probability 0
    compute_ratio_terms: RatioFunction | None = None  # the score is the mean of these ratios of sums
    needs_positive_class: bool = False  # defined only for two classes
    shows_skill: bool = True  # False if a constant prediction can reach the best score, as with sensitivity
    # At a given score: the variance that the fits' noise adds to a sum of n losses, for each n × (test − training).
    noise_per_optimism: Callable[[Array], Array | float] | None = None
    is_gain: bool = False  # whether the row values of a mean are gains, not losses
    compute_fold_score: Callable[[Array, Array, Array | None, Array | None], float] | None = None  # see `UserScore`

    @property
    def higher_is_better(self) -> bool:
        """Whether it is a score to maximize, not a loss."""
        return self.is_gain or self.aggregation in ("explained", "ranks", "ratios")

    @property
    def can_rank_models(self) -> bool:
        """False for the calibration slope: its ideal is 1, which a model with almost no skill can reach."""
        return self.aggregation != "slope"

    @property
    def depends_on_positive_class(self) -> bool:
        """Whether, of two classes, its value changes with which one is positive."""
        return self.aggregation in ("ranks", "ratios") and self.name not in ("auc", "balanced")

    @property
    def accepts_numbers(self) -> bool:
        """Whether it applies to a numeric response. The calibration slope applies to both types."""
        return not self.is_classification or self.aggregation == "slope"

    @property
    def supports_dask(self) -> bool:
        """Whether it is a function of sums over rows, which partitions can merge."""
        return self.aggregation not in ("ranks", "ratios", "slope", "folds")

    @property
    def is_squared_error(self) -> bool:
        """Whether it is a function of the squared residuals."""
        return self.compute_row_values is _compute_squared_errors

    @property
    def sign(self) -> int:
        """The factor, 1 or −1, that turns a score into a loss."""
        return -1 if self.higher_is_better else 1


def _compute_squared_errors(predictions: Predictions, observed: Array) -> Array:
    squares: Array = predictions.compute_residuals(observed) ** 2
    return squares


def _compute_absolute_errors(predictions: Predictions, observed: Array) -> Array:
    absolute_errors: Array = abs(predictions.compute_residuals(observed))
    return absolute_errors


def _compute_relative_errors(predictions: Predictions, observed: Array) -> Array:
    relative_errors: Array = abs(predictions.compute_residuals(observed) / observed)
    return relative_errors


def _compute_linear_predictors(predictions: Predictions, observed: Array) -> Array:
    is_numeric = predictions.class_scores is None
    return predictions.compute_predicted_values(observed) if is_numeric else predictions.compute_log_odds()


def _compute_ranking_scores(predictions: Predictions, observed: Array) -> Array:
    """Return the log odds or, of more than two classes, (candidates, classes, folds, rows) log probabilities."""
    if predictions.class_scores is None or len(predictions.class_scores) == 2:
        return predictions.compute_log_odds()
    return predictions.compute_log_probabilities().swapaxes(0, 1)


def _compute_poisson_deviances(predictions: Predictions, observed: Array) -> Array:
    import numpy as np

    means = predictions.compute_predicted_values(observed)
    deviances: Array = 2 * (np.where(observed > 0, observed * np.log(observed / means), 0) - (observed - means))
    return np.where(means >= 0, deviances, np.inf)


def _compute_misclassifications(predictions: Predictions, observed: Array) -> Array:
    is_misclassified: Array = predictions.values != observed
    return is_misclassified.astype(float)


def _compute_log_losses(predictions: Predictions, observed: Array) -> Array:
    import numpy as np

    losses: Array = -np.take_along_axis(predictions.compute_log_probabilities(), observed[None, None], axis=0)[0]
    return losses


def _compute_brier_scores(predictions: Predictions, observed: Array) -> Array:
    import numpy as np

    assert predictions.class_scores is not None
    if len(predictions.class_scores) == 2:
        squares: Array = np.square(1 / (1 + np.exp(-predictions.compute_log_odds())) - observed)
        return squares
    probabilities = np.exp(predictions.compute_log_probabilities())
    one_hot = np.equal.outer(np.arange(len(probabilities)), observed)[:, None]
    total: Array = np.square(probabilities - one_hot).sum(axis=0)
    return total


def _compute_recall_terms(predicted: Array, observed: Array, level: int) -> tuple[Array, Array]:
    return (predicted == level) & (observed == level), observed == level


def _list_class_indicators(predicted: Array, observed: Array, class_count: int) -> list[tuple[Array, Array]]:
    """Return the predicted and observed masks of the positive class or, of more than two, of each that occurs."""
    if class_count == 2:
        return [(predicted == 1, observed == 1)]
    masks = [(predicted == level, observed == level) for level in range(class_count)]
    return [(is_predicted, is_observed) for is_predicted, is_observed in masks if (is_predicted | is_observed).any()]


def _compute_precision_terms(predicted: Array, observed: Array, class_count: int) -> list[tuple[Array, Array]]:
    # In a macro average, a class that is never predicted has precision 0, as in scikit-learn.
    return [
        (is_predicted & is_observed, is_predicted if class_count == 2 or is_predicted.any() else is_observed)
        for is_predicted, is_observed in _list_class_indicators(predicted, observed, class_count)
    ]


def _compute_f1_terms(predicted: Array, observed: Array, class_count: int) -> list[tuple[Array, Array]]:
    return [
        (2 * (is_predicted & is_observed), is_predicted.astype(int) + is_observed)
        for is_predicted, is_observed in _list_class_indicators(predicted, observed, class_count)
    ]


def _compute_class_recall_terms(predicted: Array, observed: Array, class_count: int) -> list[tuple[Array, Array]]:
    import numpy as np

    return [
        _compute_recall_terms(predicted, observed, level) for level in np.flatnonzero(np.bincount(observed)).tolist()
    ]


def _declare_confusion_metric(
    name: str, display_name: str, ratios: RatioFunction, needs_positive_class: bool = False, shows_skill: bool = False
) -> Metric:
    return Metric(
        name,
        display_name,
        lambda predictions, _: predictions.values,
        "ratios",
        is_classification=True,
        compute_ratio_terms=ratios,
        needs_positive_class=needs_positive_class,
        shows_skill=shows_skill,
    )


METRICS = {
    metric.name: metric
    for metric in [
        Metric("mse", "MSE", _compute_squared_errors, noise_per_optimism=lambda mse: 2 * mse),
        Metric("rmse", "RMSE", _compute_squared_errors, "root", noise_per_optimism=lambda rmse: rmse),
        Metric("mae", "MAE", _compute_absolute_errors),
        Metric("mape", "MAPE", _compute_relative_errors),
        Metric("r2", "R2", _compute_squared_errors, "explained", noise_per_optimism=lambda r2: 2 * (1 - r2)),
        Metric("deviance", "deviance", _compute_poisson_deviances, is_likelihood=True),
        Metric("error", "error rate", _compute_misclassifications, is_classification=True, max_value=1),
        Metric(
            "accuracy",
            "accuracy",
            lambda predictions, observed: 1 - _compute_misclassifications(predictions, observed),
            is_classification=True,
            max_value=1,
            is_gain=True,
        ),
        Metric(
            "logloss",
            "log loss",
            _compute_log_losses,
            is_classification=True,
            needs_probabilities=True,
            is_likelihood=True,
        ),
        Metric("brier", "Brier score", _compute_brier_scores, is_classification=True, needs_probabilities=True),
        Metric("auc", "AUC", _compute_ranking_scores, "ranks", is_classification=True, needs_probabilities=True),
        Metric(
            "average-precision",
            "average precision",
            _compute_ranking_scores,
            "ranks",
            is_classification=True,
            needs_probabilities=True,
            needs_positive_class=True,
            shows_skill=False,  # in a small fold, a random ranking beats a constant on average
        ),
        Metric(
            "calibration-slope",
            "calibration slope",
            _compute_linear_predictors,
            "slope",
            is_classification=True,
            needs_probabilities=True,
            needs_positive_class=True,
            shows_skill=False,
        ),
        _declare_confusion_metric(
            "sensitivity",
            "sensitivity",
            lambda predicted, observed, _: [_compute_recall_terms(predicted, observed, 1)],
            needs_positive_class=True,
        ),
        _declare_confusion_metric(
            "specificity",
            "specificity",
            lambda predicted, observed, _: [_compute_recall_terms(predicted, observed, 0)],
            needs_positive_class=True,
        ),
        _declare_confusion_metric("precision", "precision", _compute_precision_terms),
        _declare_confusion_metric("f1", "F1", _compute_f1_terms),
        _declare_confusion_metric("balanced", "balanced accuracy", _compute_class_recall_terms, shows_skill=True),
    ]
}

# scikit-learn's spellings, with hyphens for underscores. Its `neg_` scorers are absent, since they have the other sign.
_ALIASES = {
    "mean-squared-error": "mse",
    "root-mean-squared-error": "rmse",
    "mean-absolute-error": "mae",
    "mean-absolute-percentage-error": "mape",
    "mean-poisson-deviance": "deviance",
    "zero-one-loss": "error",
    "log-loss": "logloss",
    "brier-score-loss": "brier",
    "roc-auc": "auc",
    "roc-auc-ovr": "auc",
    "recall": "sensitivity",
    "balanced-accuracy": "balanced",
    "recall-macro": "balanced",
}
_MACRO_ALIASES = {"f1-macro": "f1", "precision-macro": "precision"}


def declare_user_metric(name: str, is_gain: bool) -> Metric:
    """Return a user-defined metric without its function, which is all that a report needs."""
    return Metric(name, name, lambda predictions, _: predictions.values, "folds", is_gain=is_gain)


def find_metric(name: str) -> Metric | None:
    """Return the metric with this name or scikit-learn spelling, in any case, or None."""
    key = name.lower().replace("_", "-").removesuffix("-score")
    return METRICS.get((_ALIASES | _MACRO_ALIASES).get(key, key))


def is_macro_spelling(name: str) -> bool:
    """Return whether `name` requests a macro average, which `find_metric`'s result is only for over two classes."""
    return name.lower().replace("_", "-") in _MACRO_ALIASES


def list_metrics(has_capability: Callable[[Metric], object]) -> str:
    """Return the names of the metrics that have a capability, for help and messages."""
    return ", ".join(name for name, metric in METRICS.items() if has_capability(metric))
