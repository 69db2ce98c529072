"""Gradient-boosted trees (Friedman, "Stochastic gradient boosting", 2002), by LightGBM."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.models.base import CandidateGrid, GridRequest, ModelSpec, Predictions, TrainingData
from resample_cli.engine.models.builtin.poisson import check_counts
from resample_cli.engine.models.trees import EXTRA, EnsembleSettings, TreeEnsembleFit, TreePath
from resample_cli.parallel import parallel_map

if TYPE_CHECKING:
    import lightgbm

_DEFAULT_LEAVES = (4, 16)
_DEFAULT_TREES = (5, 10, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000, 1500, 2000)
_PARAMETERS = {
    "learning_rate": 0.05,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "feature_fraction": 0.7,
    "lambda_l2": 1,  # bounds the step for a leaf of nearly certain rows, whose Hessian is near 0
}
_MAX_LEAF_MINIMUM, _LEAF_MINIMUM_DIVISOR = 10, 30  # a leaf needs 10 rows, or a thirtieth of fewer than 300
_PILOT_TEST_FRACTION, _PILOT_STOPPING_ROUNDS = 0.2, 100
_PATH_MARGIN, _MIN_PATH_END = 1.5, 200


class BoostingFit(TreeEnsembleFit):
    """Boosts the squared error, the Poisson deviance or the log loss, from the best constant.

    With `validation_rows`, it stops once their loss no longer falls, and `best_tree_count` is where that was least.
    """

    def __init__(
        self, data: TrainingData, rows: Rows, settings: EnsembleSettings, validation_rows: Array | None = None
    ) -> None:
        super().__init__(data, rows, settings)
        self._initialize_scores()
        self.best_tree_count = 0
        if not self.failure_reasons:
            booster = self._boost(validation_rows)
            self.best_tree_count, self._path = booster.best_iteration, TreePath(booster, settings.tree_counts)

    def _initialize_scores(self) -> None:
        """Set the objective, the intercept of each output, and the scale of the response."""
        data, settings = self.data, self.settings
        y, class_count = data.y.values[self.sorted_rows], len(data.y.levels)
        offsets = self._compute_offsets(data.predictors, self.sorted_rows)
        self.scale = 1.0  # LightGBM holds the response in single precision, so it gets a standardized one
        self.objective: dict[str, Any]
        if class_count:
            totals = np.bincount(y, self.weights, class_count)
            log_priors = np.log(np.where(totals > 0, totals, 0.5))  # a class that is absent stays possible
            self.intercepts = np.diff(log_priors) - offsets.mean() if class_count == 2 else log_priors
            self.objective = {"objective": "binary" if class_count == 2 else "multiclass"}
            self.objective["num_class"] = len(self.intercepts)
            if class_count > 2 and settings.design.offsets:
                self.fail_all("an offset needs two classes")
        elif settings.is_count:
            self.scale = np.average(y, weights=self.weights)
            self.intercepts = -np.log([np.average(np.exp(offsets), weights=self.weights)])
            self.objective = {"objective": "poisson"}
            if not self.scale:
                self.fail_all("no training row has a count above 0")
        else:
            self.scale = (y - offsets).std() or 1.0
            self.intercepts = np.array([np.average(y - offsets, weights=self.weights)])
            self.objective = {"objective": "l2"}

    def _compute_offsets(self, predictors: Sequence[Column], rows: Array) -> Array:
        """Return the design's offset, or zeros, in the shape of `rows`."""
        offsets = self.settings.design.compute_offset(predictors, rows)
        return np.zeros(rows.shape) if offsets is None else offsets

    def _make_target_dataset(self, rows: Array, features: Array) -> lightgbm.Dataset:
        """Return `rows` with the standardized response, and the scores from which boosting starts."""
        y = self.data.y.values[rows]
        scores = self.intercepts + self._compute_offsets(self.data.predictors, rows)[:, None]
        if self.data.y.levels or self.settings.is_count:
            return self.make_dataset(rows, features, y / self.scale, init_score=scores.ravel("F"))
        return self.make_dataset(rows, features, (y - scores[:, 0]) / self.scale, init_score=np.zeros(len(rows)))

    def _boost(self, validation_rows: Array | None) -> lightgbm.Booster:
        leaf_minimum = int(np.clip(len(self.sorted_rows) // _LEAF_MINIMUM_DIVISOR, 1, _MAX_LEAF_MINIMUM))
        parameters = _PARAMETERS | self.objective | {"min_data_in_leaf": leaf_minimum}
        dataset = self._make_target_dataset(self.sorted_rows, self.features.compute_for_training())
        if validation_rows is None:
            return self.train_booster(dataset, parameters | {"metric": "none"})
        parameters["early_stopping_round"] = _PILOT_STOPPING_ROUNDS
        features = self.features.compute(self.data.predictors, validation_rows)
        validation_set = self._make_target_dataset(validation_rows, features)
        return self.train_booster(dataset, parameters, valid_sets=[validation_set])

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        sums = self._path.sum_trees(self.features.compute(predictors, rows.ravel()))
        sums = sums.reshape(*sums.shape[:2], *rows.shape)
        initial_scores = self.intercepts[:, None, None, None] + self._compute_offsets(predictors, rows)
        if len(self.data.y.levels) == 2:
            return Predictions.from_log_odds((initial_scores + sums)[0])
        if self.data.y.levels:
            return Predictions((initial_scores + sums).argmax(axis=0), initial_scores + sums)
        if self.settings.is_count:
            return Predictions(self.scale * np.exp(initial_scores + sums)[0])
        return Predictions((initial_scores + self.scale * sums)[0])


def _shorten_path(data: TrainingData, settings: EnsembleSettings) -> EnsembleSettings:
    """End the path well past the number of trees that is best for a pilot fit, on a random split of the rows.

    The pilot selects no candidate. Where rows are dependent its split leaks, which only makes the path longer.
    """
    order = np.random.default_rng(settings.seed).permutation(data.row_count)
    test_rows, train_rows = np.split(order, [int(len(order) * _PILOT_TEST_FRACTION)])
    best_count = BoostingFit(data, train_rows, settings, test_rows).best_tree_count if len(test_rows) else 0
    last_index = bisect_left(settings.tree_counts, max(_PATH_MARGIN * best_count, _MIN_PATH_END))
    return settings._replace(tree_counts=settings.tree_counts[: last_index + 1])


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    if request.is_count:
        check_counts(request.data)
    tree_counts = sorted(request.tuning.get("trees", _DEFAULT_TREES))
    paths = [
        EnsembleSettings(design, leaf_count, tree_counts, request.seed, request.is_count)
        for design in request.designs
        for leaf_count in request.tuning.get("leaves", _DEFAULT_LEAVES)
    ]
    if "trees" not in request.tuning:
        paths = list(parallel_map(lambda settings: _shorten_path(request.data, settings), paths))
    return [settings.make_grid("boosting", BoostingFit) for settings in paths]


MODEL_SPEC = ModelSpec(
    _build_grids,
    ("leaves", "trees"),
    supports_regression=True,
    supports_weights=True,
    supports_offset=True,
    supports_counts=True,
    needs_expanded_rows=True,
    extra=EXTRA,
)
