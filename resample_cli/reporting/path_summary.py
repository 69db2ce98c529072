"""Reduce a long regularization or selection path to the few candidates that a table shows."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from resample_cli.reporting.candidates import find_path_parameter, format_candidate_name
from resample_cli.reporting.report import Row, group_rows

_MAX_FULL_PATH_LENGTH = 12
_MAX_DISPLAYED_ROWS = 7  # this many candidates fit across a terminal, in the table of fold scores


def select_displayed_rows(rows: Sequence[Row]) -> list[Row]:
    """Return all `rows` if every path is short, and otherwise each path's best and some neighbors of the pick.

    With --model auto, return one row for each model.
    """
    sign = _infer_sign(rows)
    if is_auto_comparison(rows):
        return [_select_representative(model_rows, sign) for model_rows in group_rows(rows, "model").values()]
    paths = _group_into_paths(rows)
    ensemble_count = sum(row["trees"] is not None for row in rows)
    if max(map(len, paths), default=0) <= _MAX_FULL_PATH_LENGTH and ensemble_count <= _MAX_DISPLAYED_ROWS:
        return list(rows)
    path_ids = {id(row) for path in paths for row in path}
    selected_ids = {id(row) for row in rows if id(row) not in path_ids or row["best"] or row["pick"]}
    selected_ids |= {id(path[_find_best_index(path, sign)]) for path in paths}
    for path in paths:
        if pick_indices := [index for index, row in enumerate(path) if row["pick"]]:
            required = sorted({_find_best_index(path, sign), *pick_indices})
            indices = _add_neighbors(required, len(path), _MAX_DISPLAYED_ROWS - len(selected_ids))
            selected_ids |= {id(path[index]) for index in indices}
    return [row for row in rows if id(row) in selected_ids]


def is_auto_comparison(rows: Sequence[Row]) -> bool:
    """Return whether `rows` compare several models with a corrected estimate, as for --model auto or --test."""
    return "corrected_estimate" in rows[0] and len(group_rows(rows, "model")) > 1


def _select_representative(model_rows: list[Row], sign: int) -> Row:
    return next((row for row in model_rows if row["pick"]), model_rows[_find_best_index(model_rows, sign)])


def _group_into_paths(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the candidates that shrink or select columns, or add trees, into sorted lists that vary one parameter."""
    paths: list[list[Row]] = []
    for model_rows in group_rows(rows, "model").values():
        if any(row["nonzero"] is not None or row["trees"] for row in model_rows):
            parameter = find_path_parameter(model_rows)
            sorted_rows = sorted(model_rows, key=itemgetter(parameter)) if parameter else model_rows
            paths += group_rows(sorted_rows, partial(format_candidate_name, omitted_parameter=parameter)).values()
    return paths


def _infer_sign(rows: Sequence[Row]) -> int:
    """Return −1 if the selection score is maximized, else 1. Rows don't record a user-defined metric's direction."""
    scores = [row["selection_score"] for row in rows if row["selection_score"] is not None]
    best = next((row["selection_score"] for row in rows if row["best"]), None)
    return -1 if best is not None and max(scores) - best < best - min(scores) else 1


def _find_best_index(path: list[Row], sign: int) -> int:
    losses = [np.inf if row["selection_score"] is None else sign * row["selection_score"] for row in path]
    return min(range(len(path)), key=lambda index: (not path[index]["best"], losses[index]))


def _add_neighbors(required: list[int], path_length: int, extra_count: int) -> list[int]:
    """Add an index on each side of the sorted `required` ones, then bisect the widest steps up to `extra_count`."""
    margin = max(path_length // 10, 2)
    outer = {max(required[0] - margin, 0), min(required[-1] + margin, path_length - 1)}
    indices = sorted({*required, *outer})
    while len(indices) < len(required) + extra_count and (steps := np.diff(indices)).max(initial=0) > 1:
        widest = int(steps.argmax())
        indices.insert(widest + 1, indices[widest] + int(steps[widest]) // 2)
    return indices
