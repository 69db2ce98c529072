"""The errors and notes of `engine.permutation` that name a flag."""

from resample_cli.errors import quote
from resample_cli.messages.base import FormattedDataError

# The `what` and `remedy` arguments of `limits.check_limit`.
STORED_VALUES_LIMIT = "Permutations times results", "Lower -B, or ask for less."

NO_COMPLETE_PAIR_REASON = "no unit of --paired was measured in both arms"
TOO_FEW_DRAWN_REASON = "with so few permutations drawn; raise -B"


class SplitPairError(FormattedDataError):
    """The two rows of a pair are in different clusters."""

    def __init__(self, pair: str, pair_column_name: str, cluster_column_name: str) -> None:
        super().__init__(
            f"The two rows of {quote(pair)} of {quote(pair_column_name)} differ in "
            f"{quote(cluster_column_name)}, so whole groups of pairs can't be swapped. Omit --group."
        )


class SplitClusterError(FormattedDataError):
    """A cluster has rows in both arms."""

    def __init__(self, cluster: str, column_name: str) -> None:
        super().__init__(
            f"Group {quote(cluster)} of {quote(column_name)} has rows in both arms, so it can't "
            "change arms whole. If the arms were assigned within each group, give that column to --stratify or "
            "--paired in place of --group."
        )


class NoClusterLevelColumnError(FormattedDataError):
    """Neither column of a correlation is constant within clusters."""

    def __init__(self, x_name: str, y_name: str) -> None:
        super().__init__(
            f"Both {quote(x_name)} and {quote(y_name)} vary within the groups of --group, so neither can be moved a "
            "group at a time. To test their correlation within groups, give that column to --stratify in place of "
            "--group."
        )
