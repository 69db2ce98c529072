"""Decide whether a column of predictions holds numbers, classes, probabilities or scores, and convert it."""

import math
import shlex
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.class_accumulators import FoldwiseAuc
from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.engine.models.base import Predictions
from resample_cli.errors import DataError, format_count, format_list, quote
from resample_cli.io.column_selection import normalize_name

_TRUTH_VALUES = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "-1", "false", "f", "no", "n"], False),
}
_GRADES = {"correct": True, "pass": True, "incorrect": False, "wrong": False, "fail": False}
_MAX_RENAMED_CLASSES = 20  # with more, the answers are free text, and many classes are never predicted
# Standard errors by which an AUC lies below that of a random ranking. Noise reaches the second once in 4,000 runs.
_REVERSAL_WARNING_Z, _REVERSAL_ERROR_Z = 2.5, 3.5


class PredictedColumn(NamedTuple):
    """A column of predictions. The (rows,) `values` of classes are codes of the response; any other code is wrong."""

    name: str
    kind: Literal["numbers", "classes", "probabilities", "scores", "correctness"]
    values: Array

    @property
    def is_ranking(self) -> bool:
        """Whether a higher value means that the positive class is more likely."""
        return self.kind in ("probabilities", "scores")

    def to_predictions(self, threshold: float | None) -> Predictions:
        """Return it as the predictions of one candidate on one fold."""
        values = self.values[None, None]
        if not self.is_ranking:
            return Predictions(values)
        classes = (values > (0.5 if threshold is None else threshold)).astype(np.int8)
        if self.kind == "scores":
            return Predictions(classes, np.stack([np.zeros_like(values), values]))
        return Predictions(classes, np.stack([np.log1p(-values), np.log(values)]))

    def describe_doubtful_threshold(self, threshold: float | None) -> str | None:
        """Return a warning if `threshold` looks like a probability, and the column holds scores."""
        if self.kind != "scores" or threshold is None or not 0 < threshold < 1:
            return None
        return (
            f"--threshold {threshold:g} is compared with {quote(self.name)} as it stands, which runs from "
            f"{self.values.min():.4g} to {self.values.max():.4g} and so holds no probabilities."
        )

    def check_metric(self, metric: Metric, threshold: float | None) -> None:
        """Raise a `DataError` if `metric` or `threshold` doesn't apply to this kind of column."""
        name, flag = quote(self.name), f"--metric {metric.name}"
        if metric.needs_probabilities and self.kind == "classes":
            raise DataError(
                f"{flag} needs a probability or score of one of two classes, and {name} holds predicted classes. "
                "Use accuracy, balanced or f1."
            )
        if self.kind == "probabilities" and threshold is not None and not 0 <= threshold < 1:
            raise DataError(f"--threshold {threshold:g} is no probability, and {name} holds probabilities.")
        if self.kind != "scores" or metric.aggregation == "ranks":
            return
        scores = f"{name} holds scores from {self.values.min():.4g} to {self.values.max():.4g}"
        if metric.needs_probabilities:
            raise DataError(f"{flag} needs probabilities from 0 to 1, and {scores}. Convert them, or use auc.")
        if threshold is None:
            raise DataError(f"{flag} needs predicted classes, and {scores}. Give a --threshold on that scale.")
        if not self.values.min() <= threshold < self.values.max():
            raise DataError(
                f"--threshold {threshold:g} puts every row in one class, since {scores}. Give one of those."
            )


def convert_correctness(column: Column) -> PredictedColumn:
    """Return a column that says whether each answer was right, with code 0 for a right one."""
    categorical = column.to_categorical()
    is_correct = [(_TRUTH_VALUES | _GRADES).get(_normalize_level(level)) for level in categorical.levels]
    if None in is_correct or "-1" in categorical.levels:
        raise DataError(
            f"Without --y, {quote(column.name)} must say whether each answer was correct, as 0 or 1, and it holds "
            f"{format_list(map(quote, categorical.levels), 4)}. Name the observed response in --y or, for the mean of "
            "a grade, use bootstrap with --x."
        )
    return PredictedColumn(column.name, "correctness", 1 - np.array(is_correct, int)[categorical.values])


def are_probabilities_of(columns: Sequence[Column], level: str) -> bool:
    """Return whether some `columns` hold decimals, and each of those is named after the class `level`.

    The names are those that R's `predict`, tidymodels and our own `predict` give to probabilities.
    """
    names = {column.name for column in columns if not column.levels and (column.values % 1).any()}
    if any(map(str.isdigit, names)):  # pandas' default labels, which say nothing of a class
        return False
    return bool(names) and names <= {level, f".pred_{level}", f"p[{level}]"}


def convert_predictions(column: Column, y: Column, has_explicit_positive: bool, warnings: list[str]) -> PredictedColumn:
    """Return `column` as predictions of `y`, whose positive class is second if it has two."""
    name = quote(column.name)
    if not y.levels:
        if column.levels:
            raise DataError(
                f"{name} holds text, such as {quote(column.levels[-1])}, and {quote(y.name)} holds numbers. "
                "If those are classes, give --metric accuracy."
            )
        return PredictedColumn(column.name, "numbers", column.values)
    if column.levels:
        return _match_classes(column, y, warnings)
    is_integer = bool((column.values % 1 == 0).all())
    if len(y.levels) != 2:
        if not is_integer and not set(column.to_categorical().levels) & set(y.levels):
            raise DataError(
                f"{name} holds decimals, and {quote(y.name)} doesn't have two classes. Give a column of predicted "
                "classes or, for a probability of one class, a --y that says whether each row is of that class."
            )
        return _match_classes(column.to_categorical(), y, warnings)
    if is_integer and len((categorical := column.to_categorical()).levels) <= 2:
        if has_explicit_positive and set(categorical.levels) <= {"0", "1"} and -1 in _match_levels(categorical, y):
            return PredictedColumn(column.name, "classes", column.values.astype(int))
        return _match_classes(categorical, y, warnings)
    is_probability = column.values.min() >= 0 and column.values.max() <= 1
    converted = PredictedColumn(column.name, "probabilities" if is_probability else "scores", column.values)
    _check_direction(converted, y, has_explicit_positive, warnings)
    return converted


def _normalize_level(level: str) -> str:
    return normalize_name(level).removesuffix(".0")


def _match_levels(column: Column, y: Column) -> list[int]:
    """Return the response's code of each level of `column`, or −1. Case is ignored, and 1, true and yes are equal."""
    keys = list(map(_normalize_level, y.levels))
    codes = {key: code for code, key in enumerate(keys)}
    truth_codes = {_TRUTH_VALUES.get(key): code for code, key in enumerate(keys)}
    if len(keys) == 2 and set(truth_codes) == {True, False} and len(column.levels) <= 2:
        codes = {key: truth_codes[is_true] for key, is_true in _TRUTH_VALUES.items()}
    exact_codes = {level: code for code, level in enumerate(y.levels)}
    return [exact_codes.get(level, codes.get(_normalize_level(level), -1)) for level in column.levels]


def _match_classes(column: Column, y: Column, warnings: list[str]) -> PredictedColumn:
    """Return the predicted classes. A value that is no class is wrong, unless it seems to be a class renamed."""
    level_codes, class_count = _match_levels(column, y), len(y.levels)
    codes = np.array(level_codes)[column.values]
    if (is_unknown := codes < 0).any():
        unknown = format_list(
            (quote(level) for level, code in zip(column.levels, level_codes, strict=True) if code < 0), 4
        )
        is_never_predicted = np.bincount(codes[~is_unknown], minlength=class_count) == 0
        is_renamed = is_never_predicted & (2 * np.bincount(y.values, is_unknown) > np.bincount(y.values))
        if (
            is_unknown.all()
            or (class_count == 2 and is_never_predicted.any())
            or (class_count <= _MAX_RENAMED_CLASSES and is_renamed.any())
        ):
            advice = "Spell the classes alike in both columns."
            if set(column.levels) <= {"0", "1"}:
                advice += " If 1 stands for one of two classes, name it in --positive." * (class_count == 2)
                advice += " If 1 marks a correct answer, leave out --y."
            raise DataError(
                f"{quote(column.name)} predicts {unknown}, and the classes of {quote(y.name)} are "
                f"{format_list(map(quote, y.levels))}. {advice}"
            )
        warnings.append(
            f"In {format_count(int(is_unknown.sum()), 'row')}, {quote(column.name)} predicts a value that is no class "
            f"of {quote(y.name)} ({unknown}). Each counts as a wrong answer."
        )
    return PredictedColumn(column.name, "classes", np.where(is_unknown, class_count, codes))


def _check_direction(column: PredictedColumn, y: Column, has_explicit_positive: bool, warnings: list[str]) -> None:
    """Raise a `DataError`, or only warn, if `column` ranks the positive rows lower than chance can explain."""
    row_count, positive_count = len(y.values), int(y.values.sum())
    scorer = FoldwiseAuc(y.values, np.zeros(row_count, int), np.ones(row_count))
    auc = float(scorer.score_folds(scorer.compute_placements(column.values))[0])
    z = (0.5 - auc) / math.sqrt((row_count + 1) / (12 * positive_count * (row_count - positive_count)))
    if z < _REVERSAL_WARNING_Z:
        return
    negative, positive = y.levels
    message = (
        f"{quote(column.name)} is lower for {quote(positive)}, the positive class, than for {quote(negative)}, so it "
        f"may hold {column.kind} of {quote(negative)}. If every column does, give --positive {shlex.quote(negative)}; "
        "if only this one does, reverse it."
    )
    if z > _REVERSAL_ERROR_Z and not has_explicit_positive:
        raise DataError(f"{message} To score it as it stands, give --positive {shlex.quote(positive)}.")
    warnings.append(message)
