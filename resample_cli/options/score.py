"""The options of `score`."""

from typing import Any, Literal

from resample_cli import limits
from resample_cli.engine.model_selection.metrics import list_metrics
from resample_cli.option_parsing import (
    Strings,
    declare_option,
    make_integer_parser,
    parse_any,
    parse_float,
    parse_string,
    parse_strings,
)
from resample_cli.options.bootstrap import parse_block_length
from resample_cli.options.common import AnalysisOptions, declare_column_option, declare_level_option

# The options of other commands that are accepted only to explain why they don't apply.
INAPPLICABLE_OPTIONS = {
    "x": "Name the columns of predictions in --predicted.",
    "formula": "It fits no model: name the response in --y, and the predictions in --predicted.",
    "exclude": "Name the columns of predictions in --predicted.",
    "stratify": "For a result in each level of a column, give --by.",
}


def _declare_hidden_option(default: Any = None) -> Any:
    return declare_option("Model", "", "VALUE", parse_any, default=default)


class ScoreOptions(AnalysisOptions):
    """The options of `score`."""

    y: str | None = declare_column_option(
        "Model", "The observed response. Omit it if --predicted says whether each answer was correct, as 0 or 1."
    )
    predicted: Strings = declare_option(
        "Model",
        "Columns of predicted numbers, classes, or probabilities or scores of the positive class. "
        "The others are compared with the first.",
        "COLS",
        parse_strings,
    )
    metric: Strings = declare_option(
        "Model",
        f"{list_metrics(lambda metric: metric.accepts_numbers)}; "
        f"for classes {list_metrics(lambda metric: metric.is_classification)}.",
        "LIST",
        parse_strings,
        default_help="rmse; for classes accuracy; for probabilities and scores auc",
    )
    positive: str | float | None = declare_option(
        "Model",
        "Of two classes, the one that the probabilities, scores and metrics such as f1 refer to.",
        "CLASS",
        parse_string,
        default_help="1, true or yes, else the rarer class",
    )
    threshold: float | None = declare_option(
        "Model",
        "A probability or score above this predicts the positive class.",
        "X",
        parse_float,
        default_help="0.5 for probabilities",
    )
    weights: str | None = declare_column_option("Model", "Each row's weight in the metrics.")
    by: str | None = declare_column_option("Samples", "One result for each level of this column.")
    block: int | Literal["auto"] | None = declare_option(
        "Dependent rows",
        "For a time series: rows depend on each other within blocks of N. auto chooses N from the autocorrelation.",
        "N|auto",
        parse_block_length,
    )
    replicates: int = declare_option(
        "Interval",
        "Number of resamples, for the interval of a mean loss such as rmse.",
        "N",
        make_integer_parser(2, limits.MAX_REPLICATES),
        "-B",
        default=10_000,
    )
    level: float | None = declare_level_option()
    x: Strings = _declare_hidden_option()
    formula: Strings = _declare_hidden_option()
    exclude: Strings = _declare_hidden_option()
    stratify: str | None = _declare_hidden_option()
    rng: Literal["numpy", "r"] = _declare_hidden_option("numpy")
    dask: str | object | None = _declare_hidden_option()
