"""The options of `bootstrap`."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from resample_cli import limits
from resample_cli.engine.statistics.registry import list_statistics
from resample_cli.option_parsing import (
    OptionalPath,
    declare_option,
    format_flag,
    make_choice_parser,
    make_integer_parser,
    parse_bool,
    parse_list,
    parse_path,
    parse_string,
    reject_if,
    split_at_commas,
)
from resample_cli.options.common import AnalysisOptions, declare_column_option, declare_level_option
from resample_cli.tuning import TuningValues, declare_degree_option


def parse_block_length(value: Any, flag: str) -> int | str:
    """Return a positive integer, or "auto"."""
    return "auto" if str(value).strip().lower() == "auto" else make_integer_parser(1)(value, flag)


class ComparisonOptions(AnalysisOptions):
    """The options that divide the rows into groups, arms and pairs, for `bootstrap` and `permute`."""

    by: str | None = declare_column_option("Samples", "One result for each level of this column.")
    diff: str | None = declare_column_option("Samples", "Compare each level of this column, or arm, with the baseline.")
    baseline: str | float | None = declare_option(
        "Samples", "With --diff: the arm to compare with.", "ARM", parse_string, default_help="the first"
    )
    paired: str | None = declare_column_option("Samples", "With --diff: the unit that was measured in each arm.")

    def check_arms(self, *extra_keywords: str) -> None:
        """Reject --baseline, --paired and the options of `extra_keywords` unless --diff is set."""
        for keyword in ("baseline", "paired", *extra_keywords):
            is_set = getattr(self, keyword) not in (None, False)
            reject_if(
                is_set and self.diff is None, f"{format_flag(keyword)} needs --diff, which names the column of arms."
            )


class BootstrapOptions(ComparisonOptions):
    """The options of `bootstrap`."""

    stat: str | Callable[..., Any] | Iterable[str | Callable[..., Any]] | None = declare_option(
        "Model",
        f"Of --x: {list_statistics('column')}, quantile:0.9. With --y: {list_statistics('pair', 'model')}. "
        "Or your own function of a DataFrame, as FILE.py:NAME or, in Python, itself.",
        "LIST",
        parse_list,
        default_help="coef with --y, else mean",
    )
    model: Literal["linear", "logistic", "poisson"] | None = declare_option(
        "Model",
        "For coef: linear, logistic or poisson.",
        "NAME",
        make_choice_parser("linear", "logistic", "poisson"),
        default_help="to suit --y",
    )
    degree: TuningValues = declare_degree_option()
    replicates: int = declare_option(
        "Interval", "Number of resamples.", "N", make_integer_parser(2, limits.MAX_REPLICATES), "-B", default=10_000
    )
    ci: Literal["auto", "studentized", "bca", "percentile", "basic", "normal"] = declare_option(
        "Interval",
        "auto takes the one that covers best. Or studentized, bca, percentile, basic or normal.",
        "NAME",
        make_choice_parser("auto", "studentized", "bca", "percentile", "basic", "normal"),
        default="auto",
    )
    level: float | None = declare_level_option()
    relative: bool = declare_option(
        "Samples", "With --diff: divide each difference by the baseline's value.", "", parse_bool, default=False
    )
    block: int | Literal["auto"] | None = declare_option(
        "Dependent rows",
        "Draw circular blocks of N rows, for a time series. auto chooses N from the autocorrelation.",
        "N|auto",
        parse_block_length,
    )
    save_replicates: OptionalPath = declare_option("Output", "Write each replicate, as CSV.", "FILE", parse_path)

    def list_model_or_statistic_specs(self) -> list[Any]:
        return split_at_commas(self.stat)

    def get_detail_paths(self) -> dict[str, OptionalPath]:
        return {"save_replicates": self.save_replicates}
