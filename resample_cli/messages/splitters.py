"""The errors of `engine.splitters` that name a flag."""

from resample_cli.errors import format_count, quote
from resample_cli.messages.base import FormattedDataError

# The `what` and `remedy` arguments of `limits.check_limit`.
DASK_FOLD_LIMIT = "With --dask, the number of folds", "Lower -k, or use loocv."
DASK_SUM_LIMIT = "With --dask, folds times the square of the model columns", "Use fewer folds."


class TooManyStrataError(FormattedDataError):
    """The strata average fewer than two rows."""

    def __init__(self, column_name: str, level_count: int, row_count: int) -> None:
        super().__init__(
            f"Column {quote(column_name)} has {format_count(level_count, 'value')} in "
            f"{row_count:,} rows, too many to keep their proportions. Give --stratify a categorical column."
        )


class TooManyFoldsError(FormattedDataError):
    """There are more folds than units. `unit_name` is a plural, such as "rows"."""

    def __init__(self, fold_count: int, unit_count: int, unit_name: str) -> None:
        super().__init__(
            f"There are more folds ({fold_count:,}) than {unit_name} ({unit_count:,}). Lower -k, or use loocv."
        )


class EmptyFoldError(FormattedDataError):
    """R's fold assignment gave some fold no row."""

    def __init__(self, fold_count: int, row_count: int) -> None:
        super().__init__(
            f"R's way of drawing {fold_count} folds from {row_count} rows left a fold empty. "
            "Use fewer folds, another --seed, or --rng numpy."
        )


class HoldoutTooLargeError(FormattedDataError):
    """The test set leaves no training row."""

    def __init__(self, test_count: int, row_count: int) -> None:
        super().__init__(
            f"Holding out {test_count:,} of {row_count:,} rows leaves nothing to train on. Lower --holdout."
        )


class TooFewTimesError(FormattedDataError):
    """No training time is left by `fold_count` folds, or else by a test set of `test_count` rows."""

    def __init__(self, column_name: str, time_count: int, gap: int, fold_count: int = 0, test_count: int = 0) -> None:
        if fold_count:
            request, flag = format_count(fold_count, "fold"), "-k"
        else:
            request, flag = f"holding out {format_count(test_count, 'row')}", "--holdout"
        super().__init__(
            f"Column {quote(column_name)} has {format_count(time_count, 'distinct time')}: {request}"
            f"{f' with a gap of {gap:,}' if gap else ''} would leave nothing to train on. "
            f"Lower {flag}{' or --gap' if gap else ''}."
        )
