"""The registry of output formats, and the JSON and CSV renderers."""

import importlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any, TextIO

from resample_cli.errors import require_extra
from resample_cli.reporting.formatting import escape_csv_cell
from resample_cli.reporting.markdown import render_markdown
from resample_cli.reporting.report import ColumnarRows, Report

IMAGE_FORMATS = ("png", "svg", "pdf")
FORMAT_BY_EXTENSION = {"": "table", ".txt": "table", ".json": "json", ".csv": "csv", ".md": "markdown"}
_SCALAR_TYPES = {str, int, float, bool, NoneType}


def render_report(report: Report, output_format: str, stream: TextIO | None = None) -> bytes:
    """Render `report` as "table" or a format of `RENDERERS`. A table suits the width and encoding of `stream`."""
    if output_format == "table":
        from resample_cli.reporting.terminal import render_table

        return render_table(report, stream)
    return RENDERERS[output_format](report).encode()


def import_plots() -> Any:
    """Import and return the `plots` package. Raises a `DataError` if matplotlib is not installed."""
    require_extra("matplotlib", "plot", "A plot")
    return importlib.import_module("resample_cli.reporting.plots")


def render_json(report: Report) -> str:
    """Return the report's document, as `json.dumps` with `indent=2` would format it."""
    fields = (f"  {json.dumps(name)}: {_dump_field(value)}" for name, value in report.to_document().items())
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _dump_field(value: Any) -> str:
    """Format a top-level field. `indent` makes json several times slower, so flat rows are indented by separators."""
    is_table = isinstance(value, list) and value and all(isinstance(row, dict) and row for row in value)
    if not is_table or not {type(cell) for row in value for cell in row.values()} <= _SCALAR_TYPES:
        return json.dumps(value, indent=2, allow_nan=False).replace("\n", "\n  ")
    rows = json.dumps(value, separators=(",\n      ", ": "), allow_nan=False)[2:-2]
    return "[\n    {\n      " + rows.replace("},\n      {", "\n    },\n    {\n      ") + "\n    }\n  ]"


def render_csv(report: Report) -> str:
    """Return the report's table at full precision, with lists as JSON arrays."""
    from resample_cli.reporting.long_tables import format_floats  # which imports numpy

    table, names = report.table, list(report.table[0])
    if isinstance(table, ColumnarRows):
        columns = [
            format_floats(values, "") if values.dtype == float else _format_csv_column(values.tolist())
            for values in table.columns.values()
        ]
    else:
        columns = [_format_csv_column([row[name] for row in table]) for name in names]
    return "\n".join(map(",".join, chain([map(escape_csv_cell, names)], zip(*columns, strict=True)))) + "\n"


def _format_csv_column(values: list[Any]) -> Iterable[str]:
    formatters = {value_type: _get_csv_formatter(value_type) for value_type in set(map(type, values))}
    if len(formatters) == 1:
        return map(formatters[type(values[0])], values)
    return (formatters[type(value)](value) for value in values)


def _get_csv_formatter(value_type: type) -> Callable[[Any], str]:
    """Return a function that formats numbers and booleans as JSON does, many times faster than `json.dumps`."""
    if issubclass(value_type, str):
        return cache(escape_csv_cell)
    if issubclass(value_type, float):
        return float.__repr__
    if value_type in (bool, NoneType):
        return {True: "true", False: "false", None: ""}.__getitem__
    return repr if value_type is int else lambda items: escape_csv_cell(json.dumps(items))


RENDERERS: dict[str, Callable[[Report], str]] = {"json": render_json, "csv": render_csv, "markdown": render_markdown}
