"""Check that a categorical response holds classes, and that a numeric response doesn't hold class codes."""

import re

import numpy as np

from resample_cli import limits
from resample_cli.columns import Column
from resample_cli.errors import DataError, format_list, quote
from resample_cli.io.cells.numbers import is_number
from resample_cli.option_parsing import reject_if
from resample_cli.options.common import AnalysisOptions

PROPORTION_RESPONSE_ADVICE = (
    "For proportions of successes, give each trial a row of its own, with its outcome as the response; "
    "or, if they are small, use --model poisson on 'successes ~ ... + offset(log(trials))'."
)
_NUMBER_PATTERN = r"-?\d*([.,])?\d+"
_MAX_DECIMAL_CODES = 20  # a column with decimals and more distinct values than this holds measurements
# Integers that run higher, or repeat less often, are more likely counts or scores than class codes.
_MAX_CLASS_CODE, _MIN_ROWS_PER_CODE = 9, 5


def check_classes(y: Column, options: AnalysisOptions) -> None:
    """Raise an error if `y` has one class, too many classes, or levels that look like measurements."""
    class_count, name, remedy = len(y.levels), quote(y.name), "For numbers, use --model linear."
    if class_count == 1:
        raise DataError(f"{name} has one class, {quote(y.levels[0])}, so there is nothing to predict.")
    limits.check_limit(class_count, limits.MAX_CLASSES, f"The number of classes in {name}", remedy)
    matches = [match for level in y.levels if (match := re.fullmatch(_NUMBER_PATTERN, level))]
    is_measurement = len(matches) == class_count > _MAX_DECIMAL_CODES and any(match[1] for match in matches)
    reject_if(
        is_measurement and not options.categorical,
        f"{name} has {class_count} values, with decimals, and each would be a class. {remedy} "
        "If they are classes, name it in --categorical.",
    )


def check_not_proportions(y: Column, options: AnalysisOptions) -> None:
    """Raise a `UsageError` if the levels of `y` are proportions, as in R's binomial fit with weights."""
    if not options.weights or options.categorical or len(y.levels) <= 2:
        return
    reject_if(
        all(is_number(level) and level.startswith(("0.", "0,")) for level in set(y.levels) - {"0", "1"}),
        f"{quote(y.name)} holds proportions, and each would be a class. {PROPORTION_RESPONSE_ADVICE} "
        "If they are classes, name it in --categorical.",
    )


def describe_class_codes(y: Column) -> list[str]:
    """Return a warning if a numeric `y` holds only a few consecutive integers from 0 or 1, as class codes do."""
    if y.levels:
        return []
    minimum, maximum = y.values.min(), y.values.max()
    if minimum not in (0, 1) or not minimum < maximum <= _MAX_CLASS_CODE:
        return []
    codes = range(int(minimum), int(maximum) + 1)
    counts = [np.count_nonzero(y.values == code) for code in codes]
    if not all(counts) or sum(counts) < max(len(y.values), _MIN_ROWS_PER_CODE * len(codes)):
        return []
    return [
        f"{quote(y.name)} holds only {format_list(codes, len(codes))}, and is predicted as a numeric response. "
        "If they stand for classes, name it in --categorical; if not, give --model linear."
    ]
