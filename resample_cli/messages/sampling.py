"""The errors of `engine.sampling` that name a flag."""

from collections.abc import Sequence

from resample_cli.errors import format_list, quote
from resample_cli.messages.base import FormattedDataError

# The `what` and `remedy` arguments of `limits.check_limit`.
R_DRAWS_LIMIT = "With --rng r, rows times replicates", "Lower -B, or use --rng numpy."
BUCKET_SUMS_LIMIT = "With --dask, the number of sums to resample", "Use fewer predictors, groups or arms."


class SingleArmError(FormattedDataError):
    """The column that defines the arms has fewer than two levels."""

    def __init__(self, column_name: str, levels: Sequence[str]) -> None:
        super().__init__(
            f"--diff needs a column with at least two levels, and {quote(column_name)} has only "
            f"{format_list(map(quote, levels))}."
        )


class UnknownBaselineError(FormattedDataError):
    """The requested baseline is not a level of the column that defines the arms."""

    def __init__(self, baseline: str, column_name: str, levels: Sequence[str]) -> None:
        super().__init__(
            f"--baseline can't be {quote(baseline)}: the levels of {quote(column_name)} are "
            f"{format_list(map(quote, levels))}."
        )


class RepeatedMeasurementError(FormattedDataError):
    """A unit of a paired comparison has several rows in one arm."""

    def __init__(self, unit: str, pair_column_name: str, row_count: int, arm_column_name: str, arm: str) -> None:
        super().__init__(
            f"--paired needs one row for each unit in each arm, and {quote(unit)} of {quote(pair_column_name)} has "
            f"{row_count:,} rows where {quote(arm_column_name)} is {quote(arm)}. Combine them into one row first."
        )
