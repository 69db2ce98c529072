"""The errors, warnings and notes of `engine.bootstrap` that name a flag."""

from typing import Literal

from resample_cli.errors import format_count, quote
from resample_cli.messages.base import FormattedDataError

# The `what` and `remedy` arguments of `limits.check_limit`.
STORED_VALUES_LIMIT = "Replicates times results", "Lower -B, or ask for less."

AUTO_REMEDY = "; --ci auto allows for that"
SEE_JSON_NOTES = "; each one's note in --json says why"
NOT_STUDENTIZED_NOTE = "the interval is that of --ci auto, since there is no standard error to studentize by"

DesignColumn = Literal["clusters", "strata", "weights"]
_DESIGN_FLAGS = {"clusters": "--group", "strata": "--stratify", "weights": "--weights"}


def describe_oversized_block(block_length: int, row_count: int) -> str:
    """Return the reason that a sample no longer than one block has no interval."""
    return f"a block of {block_length:,} covers all {format_count(row_count, 'row')}; lower --block"


def describe_too_few_replicates(replicate_count: int, level: float, advised_count: int) -> str:
    """Return the warning that too few replicates lie beyond an interval's bound."""
    return (
        f"With {format_count(replicate_count, 'replicate')}, the {100 * level:g}% interval depends on "
        f"the most extreme replicates. Raise -B to {advised_count:,} or more."
    )


class SharedClusterError(FormattedDataError):
    """A cluster has rows in two arms that are resampled independently. `cluster` is None if its id is unknown."""

    def __init__(self, column_name: str, cluster: str | None) -> None:
        subject = "A group" if cluster is None else f"Group {quote(cluster)}"
        super().__init__(
            f"{subject} of {quote(column_name)} has rows in both samples "
            "of --diff, which are resampled independently. If each group has one row in each arm, use --paired in "
            "place of --group. Otherwise give the outcome to --y and the arm to --x, and keep --group."
        )


class MismatchedPairError(FormattedDataError):
    """The two rows of a pair have different clusters, strata or weights."""

    def __init__(self, unit: str, pair_column_name: str, design_column: DesignColumn) -> None:
        flag = _DESIGN_FLAGS[design_column]
        super().__init__(
            f"The two rows of {quote(unit)} of {quote(pair_column_name)} differ in the column of {flag}, but a "
            f"pair is drawn as one. Give them one value, or omit {flag}."
        )


class SmallCellError(FormattedDataError):
    """A statistic that takes no weights must be computed in each cell, and some cells are too small."""

    def __init__(self, statistic_name: str, min_unit_count: int, unit_name: str) -> None:
        super().__init__(
            f"With --diff and --stratify, {statistic_name} is computed on each arm of each stratum, and some "
            f"have fewer than {min_unit_count} {unit_name}s. Merge the small strata, or use a built-in --stat."
        )


class InconsistentKeysError(FormattedDataError):
    """The user's function returned different keys in different strata."""

    def __init__(self) -> None:
        super().__init__("The function of --stat returns other keys in some strata. Make it return the same ones.")
