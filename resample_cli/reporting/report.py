"""The result of a command as plain data, which every output format renders."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, overload

from resample_cli.engine.model_selection.metrics import METRICS, Metric, declare_user_metric
from resample_cli.tuning import TUNING_PARAMETERS
from resample_cli.version import __version__

if TYPE_CHECKING:
    from resample_cli.columns import Array, Column
    from resample_cli.reporting.long_tables import LongTable

SCHEMA_VERSION = 1
Row: TypeAlias = dict[str, Any]  # a JSON object; docs/output.md lists the fields


@dataclass(repr=False, eq=False)
class Report:
    """The outcome of a workflow. It holds no file or input table, and can be pickled."""

    command: str
    view: str  # the name of the modules in terminal/ and plots/ that display it
    data: Row
    settings: Row
    results: Sequence[Row]
    warnings: list[str]
    samples: Sequence[Array] = ()  # values that only histograms and plots show, such as replicates
    long_tables: Mapping[str, LongTable] = field(default_factory=dict)  # by the keyword that saves each
    summary: Row = field(default_factory=dict)  # additional top-level fields of the JSON document
    # Column names and coefficients of each candidate that has `nonzero`, by `get_candidate_key`.
    standardized_coefficients: Mapping[Hashable, tuple[Sequence[str], Array]] = field(default_factory=dict)
    # Only for predict: the cross-validation that selected the model, the new rows' predictors, and the curve to plot.
    selection_report: Report | None = None
    new_rows: Sequence[Column] = ()
    curve: PredictionCurve | None = None
    fitted_model: Any = None  # only for predict: a `FittedPredictor`, which a pickle omits

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"fitted_model": None}

    def get_standardized_coefficients(self, candidate: Row) -> dict[str, float]:
        """Return the coefficient of each standardized column in the fit to all rows; empty if that failed."""
        names, values = self.standardized_coefficients.get(get_candidate_key(candidate), ((), ()))
        return dict(zip(names, map(float, values), strict=True))

    def get_metric(self, name: str) -> Metric:
        """Return a built-in metric or, with its recorded direction, a user-defined one."""
        return METRICS.get(name) or declare_user_metric(name, self.settings["higher_is_better"][name])

    @property
    def table(self) -> Sequence[Row]:
        """The rows for single-table formats: the results or, for predict without new rows, the selected model."""
        return self.results or self.summary["model"]["coefficients"] or self.summary["candidates"]

    def to_document(self) -> dict[str, Any]:
        """Return the JSON document as a dict, which shares its values with the report."""
        return {
            "schema": SCHEMA_VERSION,
            "version": __version__,
            "command": self.command,
            "data": self.data,
            "settings": self.settings,
            "results": list(self.results),
            "warnings": self.warnings,
            **self.summary,
        }


class PredictionCurve(NamedTuple):
    """The data to plot a model of one numeric predictor."""

    x: Column  # a sample of the training rows
    y: Column
    grid: Array  # (points,) values of x
    fields: dict[str, Array]  # (points,) for each field of a prediction's row


class ColumnarRows(Sequence[Row]):
    """Rows stored as one array for each field, since a million dicts are slow and large. NaN is read as None."""

    def __init__(self, columns: dict[str, Array]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Row]:
        lists = map(to_nullable_list, self.columns.values())
        return (dict(zip(self.columns, values, strict=True)) for values in zip(*lists, strict=True))

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        if isinstance(index, slice):
            return ColumnarRows({name: values[index] for name, values in self.columns.items()})
        return {name: to_builtin(values[index]) for name, values in self.columns.items()}


def make_row(**fields: Any) -> Row:
    """Return a JSON-serializable row of `fields`."""
    return {name: to_builtin(value) for name, value in fields.items()}


def to_builtin(value: Any) -> Any:
    """Convert numpy scalars and arrays to Python numbers and lists, with None for NaN and infinity."""
    if value is None or type(value) in (str, int):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_nullable_list(values: Array) -> list[Any]:
    """Convert a one-dimensional array to a list, with None for NaN."""
    items: list[Any] = values.tolist()
    if values.dtype == float:
        for index in (values != values).nonzero()[0].tolist():  # finds NaN without importing numpy
            items[index] = None
    return items


def group_rows(rows: Iterable[Row], key: str | Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    """Group `rows` by a field or by a function of the row, in order of first appearance."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row) if callable(key) else row[key], []).append(row)
    return groups


def get_candidate_key(candidate: Row) -> Hashable:
    """Return a key that is equal for all result rows of one candidate."""
    return tuple(candidate[name] for name in ("model", "formula", *TUNING_PARAMETERS))
