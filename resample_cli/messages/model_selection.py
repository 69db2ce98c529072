"""The errors and notes of `engine.model_selection` that name a flag."""

from resample_cli.messages.base import FormattedDataError

UNDEFINED_PRECISION_NOTE = (
    "no held-out row is predicted to be positive, so there is no precision; try a lower --threshold"
)
INFINITE_DEVIANCE_NOTE = "a held-out count was predicted at 0 or below, so the deviance is infinite; try --metric mse"


def describe_zero_probability(metric_name: str) -> str:
    """Return the note for a likelihood of classes that is infinite."""
    return f"a held-out row's class got probability 0, so the {metric_name} is infinite; try --metric brier"


def describe_single_class_folds(has_single_row_folds: bool, fold_count: int) -> str:
    """Return the note for splits in which no test set has an AUC."""
    if fold_count == 1:
        return "the test set lacks a class, so it has no AUC. Score rows of every class, or use --metric brier"
    remedy = f"Run kfold with --stratify on the response{'' if has_single_row_folds else ' and fewer folds'}"
    return f"no held-out set has both classes, so none has an AUC. {remedy}, or use --metric brier"


class TooFewRowsForIntervalError(FormattedDataError):
    """A fold of the nested cross-validation interval would have under two rows."""

    def __init__(self, row_count: int) -> None:
        super().__init__(f"--interval needs two rows in each fold, and there are {row_count:,}. Lower -k.")


class InnerSelectionError(FormattedDataError):
    """Model selection failed within the training rows of an outer fold. `cause` is a full sentence."""

    def __init__(self, fold_name: str, cause: str) -> None:
        super().__init__(f"--nested can't choose within the training rows of {fold_name}. {cause}")
        self.cause = cause
