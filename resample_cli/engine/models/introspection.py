"""Infer what input a user's estimator accepts from its public attributes, without importing scikit-learn."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any


def iterate_components(estimator: Any) -> Iterator[Any]:
    """Yield `estimator`, and every estimator or transformer that is nested in it."""
    yield estimator
    if hasattr(estimator, "get_params"):
        parameters = estimator.get_params(deep=True).values()
        yield from (value for value in parameters if hasattr(value, "fit") and not isinstance(value, type))


def list_column_selectors(estimator: Any) -> list[Any]:
    """Return each specification of columns in `estimator`: names, indices, a mask, a slice or a callable."""
    selectors = []
    for component in iterate_components(estimator):
        if _inherits_from(component, "ColumnTransformer"):
            selectors += [columns for _, _, columns in component.transformers]
        for parameter in ("categorical_features", "cat_features"):
            if not isinstance(columns := getattr(component, parameter, None), str | None):
                selectors.append(columns)
    return selectors


def selects_by_position(estimator: Any) -> bool:
    """Return whether `estimator` selects any column by its index."""

    def is_positional(selector: Any) -> bool:
        if isinstance(selector, slice):
            return not isinstance(selector.start or selector.stop, str)
        if isinstance(selector, str) or callable(selector):
            return False
        return not hasattr(selector, "__iter__") or any(map(is_positional, selector))

    return any(map(is_positional, list_column_selectors(estimator)))


def supports_categorical_dtype(estimator: Any) -> bool:
    """Return whether `estimator` detects categorical columns by their pandas dtype, as boosting libraries do."""
    return any(
        isinstance(getattr(component, "categorical_features", None), str)
        or getattr(component, "enable_categorical", False)
        or _inherits_from(component, "LGBMModel")
        for component in iterate_components(estimator)
    )


def may_encode_columns(estimator: Any) -> bool:
    """Return whether `estimator` contains an encoder, or a transformer whose code is not scikit-learn's."""
    return any(
        _inherits_from(component, "Encoder", "Vectorizer", "FunctionTransformer")
        or (hasattr(component, "transform") and not type(component).__module__.startswith("sklearn."))
        for component in iterate_components(estimator)
    )


def supports_missing_values(estimator: Any) -> bool:
    """Return whether `estimator` contains an imputer, or its tags allow NaN."""
    if any(_inherits_from(component, "Imputer") for component in iterate_components(estimator)):
        return True
    tags = _get_tags(estimator)
    return bool(tags and tags.input_tags.allow_nan)


def has_method(estimator: Any, name: str) -> bool:
    """Return whether `estimator` will have the method `name` once fitted. A stacking estimator has none before."""
    return hasattr(estimator if hasattr(estimator, "predict") else type(estimator), name)


def is_classifier(estimator: Any) -> bool:
    """Return whether `estimator` predicts classes, by its tags or else by its methods."""
    if (tags := _get_tags(estimator)) and tags.estimator_type in ("classifier", "regressor"):
        return bool(tags.estimator_type == "classifier")
    return has_method(estimator, "predict_proba") or has_method(estimator, "decision_function")


def find_weight_parameter(estimator: Any) -> str | None:
    """Return the keyword by which `estimator.fit` takes sample weights, or None if it takes none."""
    if "sample_weight" in inspect.signature(estimator.fit).parameters:
        return "sample_weight"
    if hasattr(estimator, "steps"):
        name, final_step = estimator.steps[-1]
        keyword, sklearn = find_weight_parameter(final_step), sys.modules.get("sklearn")
        is_routed = sklearn and sklearn.get_config().get("enable_metadata_routing")
        return keyword if is_routed or not keyword else f"{name}__{keyword}"
    if not type(estimator).__module__.startswith("sklearn."):
        return None
    # scikit-learn's meta-estimators forward the keywords of `fit`.
    if members := getattr(estimator, "estimators", None):
        keywords = {find_weight_parameter(member) for _, member in members if member != "drop"}
        return "sample_weight" if keywords == {"sample_weight"} else None
    for attribute in ("estimator", "regressor"):
        if hasattr(inner := getattr(estimator, attribute, None), "fit"):
            return find_weight_parameter(inner)
    return None


def _inherits_from(component: Any, *suffixes: str) -> bool:
    return any(base.__name__.endswith(suffixes) for base in type(component).__mro__)


def _get_tags(estimator: Any) -> Any:
    try:
        return estimator.__sklearn_tags__()
    except AttributeError:  # also raised by a mixin that is used without `BaseEstimator`
        return None
