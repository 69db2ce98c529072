"""The options of `permute`."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from resample_cli import limits
from resample_cli.option_parsing import (
    Strings,
    declare_option,
    make_choice_parser,
    make_integer_parser,
    parse_any,
    parse_list,
    parse_strings,
    split_at_commas,
)
from resample_cli.options.bootstrap import ComparisonOptions
from resample_cli.options.common import declare_column_option


class PermuteOptions(ComparisonOptions):
    """The options of `permute`. One with empty help is hidden, and the workflow rejects it with a reason."""

    stat: str | Callable[..., Any] | Iterable[str | Callable[..., Any]] | None = declare_option(
        "Model",
        "With --diff, any statistic of bootstrap, such as mean, median, quantile:0.9, sd or your own. Without it, cor.",
        "LIST",
        parse_list,
        default_help="cor with --y, else mean",
    )
    y: str | None = declare_column_option("Model", "The second column, for cor and the other statistics of two.")
    x: Strings = declare_option(
        "Model", "The columns to test: several with commas, or . for all the rest.", "COLS", parse_strings
    )
    weights: str | None = declare_column_option(
        "Model", "With --weight-type frequency: each row's number of observations."
    )
    formula: Strings = declare_option("Model", "", "F", parse_strings)
    rng: Literal["numpy", "r"] = declare_option("Random", "", "NAME", make_choice_parser("numpy", "r"), default="numpy")
    dask: str | object | None = declare_option("Reading", "", "WHERE", parse_any)
    stratify: str | None = declare_column_option("Dependent rows", "Permute only within each level of this column.")
    group: str | None = declare_column_option("Dependent rows", "Move rows together that share this column's value.")
    alternative: Literal["two-sided", "less", "greater"] = declare_option(
        "Samples",
        "two-sided, less or greater: what the difference or correlation might be, against zero.",
        "NAME",
        make_choice_parser("two-sided", "less", "greater"),
        default="two-sided",
    )
    replicates: int = declare_option(
        "Random",
        "Number of permutations to draw. If no more exist, the test is exact.",
        "N",
        make_integer_parser(1, limits.MAX_REPLICATES),
        "-B",
        default=10_000,
    )

    def list_model_or_statistic_specs(self) -> list[Any]:
        return split_at_commas(self.stat)
