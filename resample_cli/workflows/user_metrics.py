"""Turn a function or a scikit-learn scorer in `metric=` into a `Metric` with a known direction."""

import inspect
import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from resample_cli import usercode
from resample_cli.columns import Array, Column
from resample_cli.engine.model_selection.metrics import METRICS, Metric, declare_user_metric
from resample_cli.engine.model_selection.user_metrics import UserScore, build_replay_estimator, is_scorer
from resample_cli.engine.models.source_schema import SourceSchema
from resample_cli.errors import DataError, UsageError, quote
from resample_cli.option_parsing import reject_if
from resample_cli.usercode import UserCode

_SCORER_ADVICE = "Wrap it in scikit-learn's make_scorer, whose greater_is_better states the direction."


def load_user_metrics(items: list[Any], is_weighted: bool) -> list[UserCode]:
    """Name and validate the user's metrics. No name is that of a built-in metric."""
    named = [UserCode(_name_scorer(item), None, item) if is_scorer(item) else item for item in items]
    codes = usercode.load_user_code(named)
    for code in codes:
        reject_if(not callable(code.value), f"--metric takes names, functions and scorers, and {code.spec} is none.")
        if not is_scorer(code.value):
            _check_signature(code, is_weighted)
    return [code._replace(spec=f"{code.spec}()") if code.spec.lower() in METRICS else code for code in codes]


def _name_scorer(scorer: object) -> str:
    match = re.match(r"make_scorer\((\w+)", description := repr(scorer))
    return ("neg_" if "greater_is_better=False" in description else "") + (match[1] if match else "scorer")


def _check_signature(code: UserCode, is_weighted: bool) -> None:
    keywords = {"sample_weight": None} if is_weighted else {}
    try:
        arguments = inspect.signature(code.value).bind(None, None, **keywords).arguments
    except TypeError:
        parameters = "y_true, y_pred" + (", sample_weight" if is_weighted else "")
        raise UsageError(f"The metric {code.spec} must take ({parameters}), or come from make_scorer.") from None
    except ValueError:  # a function that is written in C may have no signature
        return
    reject_if(
        {"y_score", "y_prob", "y_proba"}.intersection(arguments),
        f"The metric {code.spec} takes scores or probabilities, and a function gets predicted labels. Give "
        f'make_scorer({code.spec}, response_method="predict_proba"), with greater_is_better=False for a loss.',
    )


def needs_class_scores(code: UserCode) -> bool:
    """Return whether the metric is a scorer that calls `predict_proba` or `decision_function`."""
    if not is_scorer(code.value):
        return False
    y = np.array([0, 1, 0, 1])
    with warnings.catch_warnings(action="ignore"), suppress(Exception):  # other errors may be due to this `y`
        try:
            code.value(build_replay_estimator(y[:2], predict=y), y[:, None], y)
        except AttributeError:
            return True
    return False


def build_user_metric(code: UserCode, y: Column, schema: SourceSchema) -> Metric:
    """Return the metric for the response `y`. A scorer is always maximized, as in scikit-learn."""
    score = UserScore(code, schema.class_labels, schema.weight_scale)
    needs_probabilities = bool(y.levels) and needs_class_scores(code)
    if is_scorer(code.value):
        _check_scorer_direction(score, y, needs_probabilities)
    is_maximized = is_scorer(code.value) or _infer_is_maximized(score, y)
    return declare_user_metric(code.spec, is_maximized)._replace(
        compute_fold_score=score.compute, is_classification=bool(y.levels), needs_probabilities=needs_probabilities
    )


def _probe_directions(score: UserScore, y: Column, needs_probabilities: bool = False) -> set[bool]:
    """Return whether exact predictions score higher, for each kind of wrong prediction that changes the score."""
    values, class_count = y.values, len(y.levels)

    def score_predictions(predicted: Array) -> float:
        probabilities = 0.9 * np.eye(class_count)[predicted].T + 0.1 / class_count if needs_probabilities else None
        return score.compute(values, predicted, None, probabilities)

    shuffled = np.random.default_rng(0).permutation(values)
    probes = [shuffled, np.full_like(values, values.min()), np.full_like(values, values.max())]
    with warnings.catch_warnings(action="ignore"):
        exact, differences = score_predictions(values), []
        for probe in probes:
            with suppress(DataError):  # the metric may be undefined for a constant
                differences.append(exact - score_predictions(probe))
    tolerance = 1e-9 * max((abs(difference) for difference in differences if np.isfinite(difference)), default=0)
    return {difference > 0 for difference in differences if abs(difference) > tolerance}


def _check_scorer_direction(score: UserScore, y: Column, needs_probabilities: bool) -> None:
    """Raise a `UsageError` if maximizing the scorer would select the worst model."""
    with suppress(DataError):  # a scorer that fails on the probes may still work on real predictions
        reject_if(
            _probe_directions(score, y, needs_probabilities) == {False},
            f"The scorer {score.code.spec} is lower for exact predictions than for wrong ones, so maximizing it would "
            "pick the worst model. In make_scorer, greater_is_better must be False for a loss, and otherwise True.",
        )


def _infer_is_maximized(score: UserScore, y: Column) -> bool:
    """Return whether exact predictions score higher than wrong ones. Raise a `UsageError` unless all probes agree."""
    signs = _probe_directions(score, y)
    reject_if(
        len(signs) != 1,
        f"Exact predictions give the metric {score.code.spec} neither its highest nor its lowest value, so it is not "
        f"clear which is better. {_SCORER_ADVICE}",
    )
    return signs.pop()


def describe_positive_class(codes: list[UserCode], y: Column) -> list[str]:
    """Return a warning for each of `codes` that takes 1 as the positive class, if that of the run is the other one."""
    if len(y.levels) != 2 or y.levels[0].removesuffix(".0") != "1":
        return []
    return [
        f"The positive class is {quote(y.levels[1])}, but {code.spec} uses its own pos_label, 1. "
        "To make them agree, give --positive 1, or set pos_label."
        for code in codes
        if _has_positive_label_one(code.value)
    ]


def _has_positive_label_one(metric: Any) -> bool:
    if is_scorer(metric):  # only its repr is public
        description = repr(metric)
        is_binary = re.match(r"make_scorer\((f1|fbeta|precision|recall|average_precision|jaccard)_score,", description)
        return bool(is_binary) and not re.search(r"pos_label=(?!1\b)|average=(?!binary)", description)
    with suppress(ValueError):  # a function that is written in C may have no signature
        defaults = {name: parameter.default for name, parameter in inspect.signature(metric).parameters.items()}
        return defaults.get("pos_label") == 1 and defaults.get("average") not in ("micro", "weighted")
    return False


def describe_directions(codes: list[UserCode], metrics: list[Metric]) -> list[str]:
    """Return a warning for each function among `codes`, which states its inferred direction."""
    directions = {metric.name: "higher" if metric.higher_is_better else "lower" for metric in metrics}
    return [
        f"For {code.spec}, {directions[code.spec]} is taken as better, since exact predictions score "
        f"{directions[code.spec]} than wrong ones. To state the direction yourself, use scikit-learn's make_scorer."
        for code in codes
        if not is_scorer(code.value)
    ]
