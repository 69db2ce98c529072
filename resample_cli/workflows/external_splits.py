"""Validate and build the splitter for `folds=`, when that is a scikit-learn splitter or pairs of indices."""

from typing import Any

import numpy as np

from resample_cli.engine.splitters.external import ExternalSplitter, IndexPair, parse_index_pair
from resample_cli.errors import UsageError
from resample_cli.io.dataset import Dataset
from resample_cli.option_parsing import reject_if
from resample_cli.options.validation import FoldOptions, ValidationOptions


def check_external_options(command: str, options: ValidationOptions, fold_options: FoldOptions) -> None:
    """Raise a `UsageError` for an option that the user's splits can't honor."""
    conflicts = {
        "cv": command == "cv",
        "--repeats": options.repeats,
        "--gap": options.gap is not None,
        "--window": options.window,
        "--interval": fold_options.interval,
        "--rng r": options.rng == "r",
        "--dask": options.uses_dask,
        "frequency weights": options.weight_type == "frequency",
        "--nested": fold_options.nested and isinstance(fold_options.folds, list),
        "--time in predict": command == "predict" and options.time,
    }
    for name, is_set in conflicts.items():
        reject_if(is_set, f"--folds gives the splits themselves, which can't go with {name}. Give it a number.")


def build_external_splitter(command: str, folds: Any, dataset: Dataset) -> ExternalSplitter:
    """Return the splitter of `folds`. A splitter's `y` is the column of --stratify, or else the response."""
    named = dataset.named
    splitter = ExternalSplitter(
        row_count=dataset.used_row_count,
        source=_convert_pairs(folds, dataset) if isinstance(folds, list) else folds,
        labels=named.get("stratify", named["y"]),
        groups=named.get("group"),
        times=named.get("time"),
    )
    reject_if(
        command == "predict" and next(splitter.generate_splits()).train_sets is not None,
        "The intervals of predict need splits that train on all other rows. Give --folds a number, and for a "
        "forecast give --time.",
    )
    return splitter


def _convert_pairs(pairs: list[Any], dataset: Dataset) -> list[IndexPair]:
    """Convert indices of the source's rows to indices of the used rows, and omit those of dropped rows."""
    used_index = np.full(dataset.row_count, -1)
    used_index[dataset.get_source_rows()] = np.arange(dataset.used_row_count)
    try:
        converted = [[used_index[rows] for rows in parse_index_pair(pair, dataset.row_count)] for pair in pairs]
    except (ValueError, TypeError):
        raise UsageError(
            f"--folds must hold pairs (train, test) of row indices from 0 to {dataset.row_count - 1}."
        ) from None
    return [(train[train >= 0], test[test >= 0]) for train, test in converted]
