"""The errors and failure reasons of `engine.models` that name a flag."""

from resample_cli.errors import quote
from resample_cli.messages.base import FormattedDataError

# The `what` and `remedy` arguments of `limits.check_limit`.
GLM_COEFFICIENT_LIMIT = "The number of coefficients", "Use fewer predictors or classes, or --model lda."


class NegativeCountError(FormattedDataError):
    """The response of a Poisson regression is negative in the row that `location` describes."""

    def __init__(self, column_name: str, value: float, location: str) -> None:
        super().__init__(
            f"poisson needs counts, and {quote(column_name)} is {value:g} in {location}. "
            "If that stands for a missing value, give it to --na; otherwise use --model linear."
        )


def describe_dask_iteration_limit(likely_cause: str) -> str:
    """Return the clause that follows "did not converge" for a distributed fit."""
    return f" in the steps that --dask takes, perhaps since {likely_cause}"


def describe_separated_terms(reason: str, finite_metric: str) -> str:
    """Extend the `reason` for an infinite loss, which no single level causes, with the remedies."""
    return f"{reason}. Use fewer terms, or --metric {finite_metric}"
