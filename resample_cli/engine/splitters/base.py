"""The `Splitter` interface, and the checks that several splitters share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError, quote
from resample_cli.messages.splitters import TooManyStrataError


@dataclass(kw_only=True, repr=False, eq=False)
class Splitter(ABC):
    """A way to split `row_count` rows into training and test sets. Construction validates it against the rows."""

    method: ClassVar[str]  # validate, loocv or kfold
    row_count: int
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.row_count < 2:
            raise DataError("One row can't be split. Cross-validation needs at least two.")
        self.validate()

    def validate(self) -> None:  # noqa: B027
        """Raise a `DataError` if the rows can't be split this way."""

    @abstractmethod
    def generate_splits(self) -> Iterator[Splits]:
        """Yield one `Splits` for each repeat."""

    def get_time_order(self) -> Array | None:
        """Return the row indices in time order if the splits follow it, else None."""
        return None

    def restrict_to_rows(self, rows: Array) -> Self:
        """Return the same splitter, with one repeat, for the table that consists of `rows`."""
        return replace(self, **self.get_restricted_fields(rows))

    def get_restricted_fields(self, rows: Array) -> dict[str, Any]:
        """Return the fields that `restrict_to_rows` replaces. Every `Column` field is subset."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        columns = {
            name: value.take(rows).drop_unused_levels() for name, value in values.items() if isinstance(value, Column)
        }
        return {"row_count": len(rows), "repeats": 1, **columns}


class RandomSplitter(Splitter):
    """A splitter that draws all its repeats from one `RandomState`, as scikit-learn's do."""

    def generate_splits(self) -> Iterator[Splits]:
        random_state = np.random.RandomState(self.seed)
        return (self.draw_splits(random_state) for _ in range(self.repeats))

    @abstractmethod
    def draw_splits(self, random_state: np.random.RandomState) -> Splits:
        """Draw the splits of one repeat."""


def check_can_split(column: Column) -> None:
    """Raise a `DataError` if `column` has only one level."""
    if len(column.levels) < 2:
        raise DataError(f"Column {quote(column.name)} has one value, so it can't split the rows.")


def check_strata(strata: Column) -> None:
    """Raise a `DataError` if the strata average fewer than two rows."""
    if len(strata.levels) > len(strata.values) / 2:
        raise TooManyStrataError(strata.name, len(strata.levels), len(strata.values))
