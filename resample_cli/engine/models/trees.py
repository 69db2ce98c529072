"""What the tree ensembles share: their calls of LightGBM, and one fit for every number of trees."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import Candidate, CandidateGrid, FittedModel, TrainingData
from resample_cli.engine.models.tree_features import TreeFeatures

if TYPE_CHECKING:
    import lightgbm

EXTRA = ("lightgbm", "trees")
_PARAMETERS = {
    "num_threads": 1,  # the folds run side by side instead, so the number of cores never changes a result
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
    "max_bin": 127,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "max_cat_to_onehot": 2**30,  # a split on a set of levels fits noise; see `TreeFeatures` for what replaces it
}
_MIN_BINNING_ROWS, _BINNING_FRACTION = 10_000, 0.1  # the sample of the training rows that sets the bins' bounds
# With fewer, a tree would miss interactions, and LightGBM's random samples would follow a fixed pattern.
_MIN_SAMPLED_FEATURES = 4
_MIN_TRAINING_ROWS = 4  # a subsample of fewer may be empty


class EnsembleSettings(NamedTuple):
    """What one grid of tree ensembles fixes. Candidate i uses the first `tree_counts[i]` trees, which ascend."""

    design: DesignMatrixSpec
    leaf_count: int
    tree_counts: Sequence[int]
    seed: int
    is_count: bool

    def make_grid(self, model: str, fit_class: type[TreeEnsembleFit]) -> CandidateGrid:
        """Return the grid of `model`, with a candidate for each number of trees."""
        candidates = [
            Candidate.from_design(model, self.design, leaves=self.leaf_count, trees=tree_count)
            for tree_count in self.tree_counts
        ]
        return CandidateGrid(candidates, lambda data, rows: fit_class(data, rows, self))


class TreeEnsembleFit(FittedModel):
    """A fit by LightGBM. A subclass trains its boosters, unless this constructor has set `failure_reasons`."""

    is_slow = True

    def __init__(self, data: TrainingData, rows: Rows, settings: EnsembleSettings) -> None:
        super().__init__(data, rows)
        self.settings = settings
        self.sorted_rows = np.sort(np.arange(data.row_count)[rows])  # subsampling depends on the order
        self.weights = None if data.weights is None else data.weights[self.sorted_rows]
        self.floats_per_row = max(len(data.y.levels), 1) * len(settings.tree_counts)
        self.features = TreeFeatures(data, self.sorted_rows, settings.design, settings.seed)
        if len(self.sorted_rows) < _MIN_TRAINING_ROWS:
            self.fail_all(f"trees need at least {_MIN_TRAINING_ROWS} training rows")
        elif not self.features.count:
            self.fail_all("no predictor varies in the training rows")

    def fail_all(self, reason: str) -> None:
        """Mark every candidate as not estimable."""
        self.failure_reasons = dict.fromkeys(range(len(self.settings.tree_counts)), reason)

    def make_dataset(self, rows: Array, features: Array, target: Array, **keywords: Any) -> lightgbm.Dataset:
        """Return `rows` with their `features`, `target` and weights. `keywords` go to `lightgbm.Dataset`."""
        import lightgbm

        weights = self.data.weights
        return lightgbm.Dataset(
            features,
            target,
            weight=None if weights is None else weights[rows],
            categorical_feature=self.features.categorical_indices,
            **keywords,
        )

    def train_booster(
        self, dataset: lightgbm.Dataset, parameters: Mapping[str, Any], **keywords: Any
    ) -> lightgbm.Booster:
        """Fit the largest number of trees. `keywords` go to `lightgbm.train`."""
        import lightgbm

        fit_parameters = {
            "seed": self.settings.seed % 2**31,
            "num_leaves": self.settings.leaf_count,
            "bin_construct_sample_cnt": max(_MIN_BINNING_ROWS, int(_BINNING_FRACTION * len(self.sorted_rows))),
        }
        parameters = {**_PARAMETERS, **fit_parameters, **parameters}
        for name in parameters.keys() & {"feature_fraction", "feature_fraction_bynode"}:
            parameters[name] = min(max(parameters[name], _MIN_SAMPLED_FEATURES / self.features.count), 1)
        return lightgbm.train(
            parameters, dataset, self.settings.tree_counts[-1], keep_training_booster=True, **keywords
        )


class TreePath:
    """The trees of `booster`, in segments that end at each of `tree_counts`.

    Each segment is a booster of its own, since threads can't ask one booster for different ranges of trees at once.
    """

    def __init__(self, booster: lightgbm.Booster, tree_counts: Sequence[int]) -> None:
        import lightgbm

        self._shape = len(tree_counts), booster.num_model_per_iteration()
        self._segments = [
            lightgbm.Booster(model_str=booster.model_to_string(stop - start, start))
            for start, stop in pairwise([0, *tree_counts])
            if start < booster.current_iteration()  # a tree without a split is not stored
        ]

    def sum_trees(self, features: Array) -> Array:
        """Return each candidate's sum over its trees, of shape (outputs, candidates, rows). Each tree runs once."""
        sums = np.zeros((self._shape[0], len(features), self._shape[1]))
        for index, segment in enumerate(self._segments):
            scores = segment.predict(features, raw_score=True, num_threads=1)
            sums[index] = np.asarray(scores).reshape(sums.shape[1:])
        return sums.cumsum(axis=0).transpose(2, 0, 1)
