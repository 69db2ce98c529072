"""The errors of `engine.statistics` that name a flag."""

from resample_cli.messages.base import FormattedDataError


class TooManyRefitsError(FormattedDataError):
    """Too many out-of-core replicates need a refit, because they lack a high-leverage row."""

    def __init__(self) -> None:
        super().__init__(
            "So many rows have high leverage that with --dask, too many replicates would need passes of their "
            "own. Take the logarithm of the long-tailed predictor, or lower the degree."
        )
