"""The base class of errors that build their message from their arguments."""

from typing import Any

from resample_cli.errors import DataError


class FormattedDataError(DataError):
    """A `DataError` whose constructor takes facts, not the message."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling would pass the finished message to the constructor.
        return DataError.__new__, (type(self), *self.args), vars(self)
