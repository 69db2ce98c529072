"""The steps that the Dask workflows share: reject unsupported options, read the table and load its pilot sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from resample_cli.engine.design_matrix.spec import get_widest_spec, group_nested_specs
from resample_cli.engine.design_matrix.terms import check_column_count, count_model_columns
from resample_cli.errors import ResampleError, require_extra
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import check_weight_type
from resample_cli.io.paths import is_directory, is_stream
from resample_cli.option_parsing import format_flag, reject_if
from resample_cli.options.common import AnalysisOptions, is_dask_frame
from resample_cli.workflows import inputs
from resample_cli.workflows.model_columns import ModelColumns

if TYPE_CHECKING:
    from resample_cli.backends.dask.table import DistributedTable

_IN_MEMORY_ADVICE = "Leave it out, or run in memory, without --dask."


def reject_unsupported(condition: object, feature: str, reason: str) -> None:
    """Raise a `UsageError` that says why --dask doesn't support `feature`, if `condition` is truthy."""
    reject_if(condition, f"--dask doesn't cover {feature}: {reason}. {_IN_MEMORY_ADVICE}")


def check_dask_options(options: AnalysisOptions, columns: ModelColumns, unsupported_options: dict[str, str]) -> None:
    """Raise an error if an option or the data source doesn't work with --dask, or if Dask isn't installed.

    `unsupported_options` adds the command's own options, as a mapping from keyword to reason.
    """
    for keyword, reason in ({"stratify": "no worker holds all rows of a stratum"} | unsupported_options).items():
        reject_unsupported(getattr(options, keyword, None), format_flag(keyword), reason)
    reject_unsupported(options.rng == "r", "--rng r", "R draws for all rows at once")
    reject_if(
        options.weight_type == "frequency",
        "--dask doesn't cover frequency weights. A table of counts is seldom large: run it in memory, without --dask.",
    )
    has_splines = columns.formulas and columns.formulas.has_splines
    reject_unsupported(has_splines, "ns() or bs()", "their knots are quantiles, which need all rows in order")
    reads_stream = options.paths[:1] == ["-"] or any(
        is_stream(Path(path)) and not is_directory(path) for path in options.paths
    )
    reject_if(reads_stream, "The workers of --dask can't read a pipe or standard input. Save it as a file.")
    reject_if(
        not options.paths and not is_dask_frame(options.data),
        "--dask is for files or a Dask DataFrame, and this data is already in memory. Leave it out.",
    )
    require_extra("distributed", "dask", "--dask")


@contextmanager
def open_distributed_table(options: AnalysisOptions, request: ColumnRequest) -> Iterator["DistributedTable"]:
    """Connect to the cluster, read the data in partitions and yield the table. The block's end disconnects.

    As in `inputs.open_dataset`, the reader's warnings are attached to an error that the block raises.
    """
    from resample_cli.backends.dask.connection import connect_client
    from resample_cli.backends.dask.table import DistributedTable
    from resample_cli.backends.dask.tasks import TaskRunner

    warnings: list[str] = []
    with connect_client(options.dask) as client:
        try:
            table = DistributedTable(
                TaskRunner(client),
                options.data,
                inputs.make_read_options(options),
                inputs.complete_request(request, options),
                warnings,
            )
            try:
                if options.checks_weight_type and table.head:
                    check_weight_type(table.head)
                yield table
            finally:
                table.partitions.clear()  # the report outlives them
        except ResampleError as error:
            error.warnings = list(dict.fromkeys([*warnings, *error.warnings]))
            raise


def make_pilot_dataset(table: "DistributedTable", columns: ModelColumns | None, extreme_row_count: int = 1) -> Dataset:
    """Return a dataset whose columns hold the pilot sample, and whose backend covers all rows of `table`.

    `columns` describes the command's model, if it has one. The sample includes the `extreme_row_count` most extreme
    rows at each end of a numeric column.
    """
    from resample_cli.backends.dask.backend import load_first_row, load_pilot
    from resample_cli.backends.dask.pilot_sampling import PilotSampler

    if not columns:
        return load_pilot(table, PilotSampler(extreme_row_count=extreme_row_count))
    first_row = load_first_row(table)
    predictors = columns.formulas.evaluate(first_row)[1] if columns.formulas else first_row.x
    designs = list(map(get_widest_spec, group_nested_specs(columns.list_designs(with_degrees=True))))
    sampler = PilotSampler(designs=designs, extreme_row_count=extreme_row_count)
    for design in designs:  # a partition would count only the levels that it has
        check_column_count(count_model_columns(design.get_terms(predictors), predictors))
    if columns.formulas:
        sampler = sampler._replace(get_columns=columns.formulas.make_evaluator())
    return load_pilot(table, sampler)
