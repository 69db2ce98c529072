"""The user's metric: a function of `(y_true, y_pred)`, or a scikit-learn scorer. It is computed in each fold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.model_selection.accumulators import MetricAccumulator, RepeatScores
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.model_selection.runs import PredictionBatch
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError
from resample_cli.usercode import UserCode

_JACKKNIFE_GROUP_COUNT = 20


def is_scorer(value: object) -> bool:
    """Return whether `value` is a result of scikit-learn's `make_scorer` or `get_scorer`."""
    return type(value).__module__.startswith("sklearn.metrics")


def build_replay_estimator(classes: Array | None, **outputs: Array) -> Any:
    """Return an estimator for a scorer to call, whose methods return `outputs`, by method name."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # type: ignore[import-untyped]

    methods = {name: _make_method(name, output) for name, output in outputs.items()}
    bases = (RegressorMixin if classes is None else ClassifierMixin, BaseEstimator)
    estimator = type("Model", bases, methods)()
    estimator.classes_ = classes
    return estimator


def _make_method(name: str, output: Array) -> Callable[[Any, Any], Array]:
    def method(self: Any, x: Any) -> Array:
        return output.copy()

    method.__name__ = name  # a scorer reads it
    return method


class UserScore(NamedTuple):
    """Calls the user's metric with the source's class labels and weights."""

    code: UserCode
    labels: Array | None  # by class code; None for a numeric response
    weight_scale: float

    def compute(self, observed: Array, predicted: Array, weights: Array | None, scores: Array | None = None) -> float:
        """Return the score of some rows. `scores` holds probabilities (classes, rows) or decision scores (rows,)."""
        keywords = {} if weights is None else {"sample_weight": weights * self.weight_scale}
        if self.labels is not None:
            observed, predicted = self.labels[observed], self.labels[predicted.astype(int)]
        try:
            if not is_scorer(self.code.value):
                return float(self.code.value(observed.copy(), predicted.copy(), **keywords))
            estimator = self._build_estimator(predicted, scores)
            return float(self.code.value(estimator, np.zeros((len(observed), 1)), observed, **keywords))
        except (Exception, SystemExit) as error:
            message = f"The metric {self.code.spec} failed: {self.code.describe_error(error)}"
            if self.labels is None and np.isin(observed, (0, 1)).all():
                message += ". The response is read as numbers; for classes, use a classifier."
            raise DataError(message) from None

    def _build_estimator(self, predicted: Array, scores: Array | None) -> Any:
        if self.labels is None:
            return build_replay_estimator(None, predict=predicted)
        order, outputs = self.labels.argsort(), {"predict": predicted}
        if scores is not None and scores.ndim == 2:
            outputs["predict_proba"] = scores[order].T
        elif scores is not None:
            outputs["decision_function"] = scores if order[-1] == 1 else -scores
        return build_replay_estimator(self.labels[order], **outputs)


class UserMetricAccumulator(MetricAccumulator):
    """The mean of the folds' scores, as in `cross_val_score`. Folds of one row are pooled.

    The covariance comes from the folds or, if those are too few or not independent, from a delete-a-group jackknife.
    """

    def __init__(
        self, metric: Metric, data: TrainingData, splits: Splits, candidate_count: int, with_standard_errors: bool
    ) -> None:
        super().__init__(metric, data, splits, candidate_count)
        self.with_standard_errors = with_standard_errors
        self.values = np.full((candidate_count, splits.row_count), np.nan)
        class_count = len(data.y.levels) if metric.needs_probabilities else 0
        self.probabilities = np.full((candidate_count, class_count, splits.row_count), np.nan)
        self.decision_scores = np.full((candidate_count, splits.row_count if class_count else 0), np.nan)
        rows = splits.all_test_rows
        self.folds = [rows] if splits.has_single_row_folds else np.split(rows, splits.bounds[1:-1] - splits.bounds[0])
        self.units = np.zeros(splits.row_count, int)
        units = np.arange(len(rows)) if splits.clusters is None else splits.clusters[rows]
        self.units[rows] = np.unique(units, return_inverse=True)[1] % _JACKKNIFE_GROUP_COUNT

    @property
    def effective_unit_count(self) -> float:
        """The number of folds or jackknife groups, which sets the degrees of freedom."""
        return len(self.folds) if self.splits.folds_are_error_units else int(self.units.max()) + 1

    def observe_batch(self, batch: PredictionBatch, candidates: slice) -> None:
        """See `PredictionObserver`. Batches write to disjoint cells, so no callback is needed."""
        predictions, rows = batch.predictions, batch.rows
        self.values[candidates, rows] = predictions.compute_predicted_values(self.y[rows])
        if self.metric.needs_probabilities and predictions.class_scores is not None:
            self.probabilities[candidates, :, rows] = np.exp(predictions.compute_log_probabilities()).swapaxes(0, 1)
        elif self.metric.needs_probabilities:
            self.decision_scores[candidates, rows] = predictions.decision_scores

    def compute_scores(self) -> RepeatScores:
        """Return every candidate's scores."""
        fold_scores, unit_count = self._score_folds(self.folds), int(self.effective_unit_count)
        estimates = fold_scores.mean(axis=1)
        covariance = np.full((self.candidate_count, self.candidate_count), np.nan)
        if self.splits.folds_are_error_units:
            covariance = np.atleast_2d(np.cov(fold_scores)) / unit_count
        elif self.with_standard_errors and unit_count > 1:
            subsets = ([rows[self.units[rows] != unit] for rows in self.folds] for unit in range(unit_count))
            replicates = [self._score_folds([rows for rows in folds if len(rows)]).mean(axis=1) for folds in subsets]
            covariance = np.atleast_2d(np.cov(replicates, rowvar=False, ddof=0)) * (unit_count - 1)
        pooled = estimates if len(self.folds) == 1 else estimates * np.nan
        reported_folds = None if self.splits.has_single_row_folds else fold_scores
        return RepeatScores(estimates, pooled, np.sqrt(covariance.diagonal()), reported_folds, covariance)

    def _score_folds(self, folds: list[Array]) -> Array:
        """Return the scores, of shape (candidates, folds)."""
        return np.array([[self._score_rows(index, rows) for rows in folds] for index in range(self.candidate_count)])

    def _score_rows(self, candidate: int, rows: Array) -> float:
        predicted, scores = self.values[candidate, rows], None
        if self.metric.needs_probabilities:
            scores = self.probabilities[candidate][:, rows]
            scores = self.decision_scores[candidate, rows] if np.isnan(scores).any() else scores
        if not np.isfinite(predicted).all() or (scores is not None and np.isnan(scores).any()):
            return np.nan  # the candidate failed
        assert self.metric.compute_fold_score
        weights = None if self.weights is None else self.weights[rows]
        return self.metric.compute_fold_score(self.y[rows], predicted, weights, scores)
