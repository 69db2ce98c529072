"""Forecast the time that tree ensembles will take, since even their first fit can take minutes."""

import math
from collections.abc import Collection, Mapping, Sequence

from resample_cli.io.dataset import Dataset
from resample_cli.parallel import WORKER_COUNT
from resample_cli.workflows.splitting import SplitterFactory
from resample_cli.workflows.validation_results import DEFAULT_INTERVAL_REPEATS

# The typical numbers of leaves and trees, where the options give none.
_TYPICAL_TUNING: dict[str, dict[str, Sequence[int]]] = {
    "boosting": {"leaves": (4, 16), "trees": (1000,)},
    "forest": {"leaves": (256,), "trees": (200,)},
}
# The seconds for one row at one depth of a tree, and for one leaf. Rough measurements.
_ROW_SECONDS, _CELL_SECONDS, _LEAF_FEATURE_SECONDS = 1.5e-8, 6e-10, 1e-6


def count_fits(factory: SplitterFactory, dataset: Dataset) -> int:
    """Return roughly how many times a model without a fast path is refitted."""
    fold_column, groups = dataset.named.get("fold_column"), dataset.named.get("group")
    fold_count = len(fold_column.levels) if fold_column else factory.fold_count
    counts = {"validate": 1, "kfold": fold_count, "loocv": len(groups.levels) if groups else dataset.used_row_count}
    fit_count = sum(counts[method] * (1 if method == "loocv" else factory.repeat_count) for method in factory.methods)
    if factory.fold_options.nested:
        fit_count += fold_count * (fold_count + 2) * factory.repeat_count
    if factory.fold_options.interval:
        fit_count += fold_count * (fold_count + 1) // 2 * (factory.options.repeats or DEFAULT_INTERVAL_REPEATS)
    return fit_count


def estimate_tree_seconds(
    dataset: Dataset, models: Collection[str], tuning: Mapping[str, Sequence[int]], fit_count: float
) -> float:
    """Return the rough time for `fit_count` fits of each tree ensemble among `models`."""
    row_count, feature_count, y = dataset.used_row_count, len(dataset.x), dataset.named.get("y")
    output_count = len(y.levels) if y and len(y.levels) > 2 else 1
    seconds = 0.0
    for model in _TYPICAL_TUNING.keys() & models:
        values = {**_TYPICAL_TUNING[model], **tuning}
        for leaf_count in values["leaves"]:
            depth_seconds = row_count * (_ROW_SECONDS + _CELL_SECONDS * feature_count)
            leaf_seconds = min(leaf_count, row_count / 5) * feature_count * _LEAF_FEATURE_SECONDS
            seconds += max(values["trees"]) * (math.log2(leaf_count) * depth_seconds + leaf_seconds)
    return seconds * output_count * (2 + fit_count / WORKER_COUNT)  # with the pilot and the fit to all rows
