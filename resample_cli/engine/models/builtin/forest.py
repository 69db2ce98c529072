"""A random forest (Breiman, 2001), by LightGBM.

For classes it averages the leaves' class proportions (Malley and others, "Probability machines", 2012). LightGBM's own
forest for classes averages one Newton step from the prior, whose probabilities can't come near 0 or 1.
"""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.models.base import CandidateGrid, GridRequest, ModelSpec, Predictions, TrainingData
from resample_cli.engine.models.tree_features import encode_response
from resample_cli.engine.models.trees import EXTRA, EnsembleSettings, TreeEnsembleFit, TreePath

_DEFAULT_TREES, _DEFAULT_LEAVES = (200,), (256,)
_PARAMETERS = {
    "boosting": "rf",
    "objective": "l2",
    "metric": "none",
    "bagging_fraction": 0.632,  # the distinct rows of a bootstrap sample
    "bagging_freq": 1,
    "feature_fraction_bynode": 0.5,
    "min_data_in_leaf": 3,
}


class ForestFit(TreeEnsembleFit):
    """A regression forest on the response, or on the indicator of each class. Of two classes, one forest serves."""

    def __init__(self, data: TrainingData, rows: Rows, settings: EnsembleSettings) -> None:
        super().__init__(data, rows, settings)
        if self.failure_reasons:
            return
        targets = encode_response(data.y, self.sorted_rows)
        # LightGBM holds the response in single precision, so it gets a standardized one.
        self._means, deviations = np.average(targets, axis=1, weights=self.weights), targets.std(axis=1)
        self._scales = np.where(deviations > 0, deviations, 1)
        features, self._paths = self.features.compute_for_training(), []
        for target in (targets - self._means[:, None]) / self._scales[:, None]:
            booster = self.train_booster(self.make_dataset(self.sorted_rows, features, target), _PARAMETERS)
            self._paths.append(TreePath(booster, settings.tree_counts))

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        features, class_count = self.features.compute(predictors, rows.ravel()), len(self.data.y.levels)
        sums = np.concatenate([path.sum_trees(features) for path in self._paths])
        # One more tree, which predicts the training mean, keeps a probability or an expected count above 0.
        divisors = np.array(self.settings.tree_counts) + bool(class_count or self.settings.is_count)
        means = self._means[:, None, None] + self._scales[:, None, None] * sums / divisors[:, None]
        means = means.reshape(*means.shape[:2], *rows.shape)
        if not class_count:
            return Predictions(means[0])
        floor = 0.5 / len(self.sorted_rows) / divisors[:, None, None]  # as if an absent class had half a row
        if class_count == 2:
            return Predictions.from_log_odds(np.log(np.maximum(means[0], floor) / np.maximum(1 - means[0], floor)))
        return Predictions(means.argmax(axis=0), np.log(np.maximum(means, floor)))


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    tree_counts = sorted(request.tuning.get("trees", _DEFAULT_TREES))
    return [
        EnsembleSettings(design, leaf_count, tree_counts, request.seed, request.is_count).make_grid("forest", ForestFit)
        for design in request.designs
        for leaf_count in request.tuning.get("leaves", _DEFAULT_LEAVES)
    ]


MODEL_SPEC = ModelSpec(
    _build_grids,
    ("leaves", "trees"),
    supports_regression=True,
    supports_weights=True,
    supports_counts=True,
    needs_expanded_rows=True,
    extra=EXTRA,
)
