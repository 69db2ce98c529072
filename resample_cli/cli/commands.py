"""Turn a function of the Python API into a Typer command, and run it.

Each option becomes a flag whose value stays text, because the options class parses and validates it.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from resample_cli import progress
from resample_cli.api.command import COMMANDS, Command
from resample_cli.cli import long_runs, streams
from resample_cli.option_parsing import (
    OptionSpec,
    format_flag,
    get_option_specs,
    parse_bool,
    parse_list,
    parse_strings,
    reject_if,
)
from resample_cli.reporting.serialization import render_report

_PROGRESS_DELAY_SECONDS = 1.0
_CLI_ONLY_OPTIONS = {
    "json": OptionSpec("Output", "Short for --format json.", "", parse_bool, "", ()),
    "quiet": OptionSpec("Output", "Show no progress. Warnings stay.", "", parse_bool, "", ("-q",)),
}
_DATA_ARGUMENT = Annotated[
    list[str], typer.Argument(help="A table file, several, a directory, or - for standard input.", metavar="DATA")
]


class _UntypedHelpMixin:
    """Hides the Python types, such as <bool>, that Typer shows in help. No setting does so for every parameter."""

    def format_help(self, context: Any, formatter: Any) -> None:
        for parameter in context.command.get_params(context):
            metavar = parameter.metavar if parameter.param_type_name == "option" else None
            parameter.display_type_rich = lambda ctx, metavar=metavar: metavar
        super().format_help(context, formatter)  # type: ignore[misc]


class UntypedGroup(_UntypedHelpMixin, TyperGroup):
    """A group of commands whose help shows no Python types."""


class _UntypedCommand(_UntypedHelpMixin, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Skip Typer's type conversion, whose import of pydantic takes a third of a small run.

        Typer still handles help, completion and malformed command lines.
        """
        values, extra_arguments, _ = self.make_parser(ctx).parse_args(list(args))
        if ctx.resilient_parsing or extra_arguments or "help" in values or None in values.values():
            return super().parse_args(ctx, args)
        ctx.params.update({parameter.name: values.get(parameter.name) for parameter in self.params})
        return []


def register_command(parent: typer.Typer, name: str, example: str) -> None:
    """Add the command `name`, such as "simulate cv", to `parent`. Its help ends with the arguments `example`."""
    command = COMMANDS[name.replace(" ", "_")]
    specs = get_option_specs(command.options_class) | _CLI_ONLY_OPTIONS
    parameters = [_build_parameter(keyword, spec) for keyword, spec in specs.items()]
    if hasattr(command.options_class, "paths"):
        parameters.insert(0, inspect.Parameter("data", inspect.Parameter.KEYWORD_ONLY, annotation=_DATA_ARGUMENT))

    def callback(**values: Any) -> None:
        _run_command(name, command, **values)

    # Typer derives the flags from the signature.
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    summary = (command.run_workflow.__doc__ or "").partition("\n")[0]
    epilog = f"Example:\n\nresample {name} {example}"
    parent.command(name.split()[-1], cls=_UntypedCommand, help=summary, epilog=epilog)(callback)


def _build_parameter(keyword: str, spec: OptionSpec) -> inspect.Parameter:
    value_type: Any = str
    if spec.parse is parse_bool:
        value_type = bool
    elif spec.parse in (parse_list, parse_strings):
        value_type = list[str]
    option = typer.Option(
        format_flag(keyword),
        *spec.aliases,
        help=spec.description,
        metavar=spec.metavar or None,
        rich_help_panel=spec.panel,
        show_default=False,
        hidden=not spec.help,
    )
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=None)


def _run_command(name: str, command: Command, json: bool | None, quiet: bool | None, **values: Any) -> None:
    """Run `command` with the flags' `values`, and write its warnings and its result."""
    if json:
        reject_if((values["format"] or "json").lower() != "json", f"--json contradicts --format {values['format']}.")
        values["format"] = "json"
    if values["output"] == "-":
        values["output"] = None
    for keyword, spec in get_option_specs(command.options_class).items():
        if spec.metavar == "FILE" and values[keyword]:
            values[keyword] = streams.resolve_stdout_path(values[keyword])
    options = command.options_class(**values)
    monitors: list[Callable[[threading.Event], None]] = [partial(long_runs.warn_if_long, name, options)]
    if not quiet and sys.stderr.isatty():
        monitors.append(_poll_progress)
    # What user code prints must stay out of the result.
    with _run_monitors(monitors), redirect_stdout(sys.stderr):
        report = command.run(options)
    for warning in report.warnings:
        streams.write_stderr(f"Warning: {warning}")
    if not options.output:
        streams.write_stdout(render_report(report, options.format or "table", sys.stdout))


@contextmanager
def _run_monitors(monitors: list[Callable[[threading.Event], None]]) -> Iterator[None]:
    """Run each of `monitors` in a background thread, with an event that is set when the block ends."""
    finished = threading.Event()
    threads = [threading.Thread(target=monitor, args=[finished], daemon=True) for monitor in monitors]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        finished.set()
        for thread in threads:
            thread.join()


def _poll_progress(finished: threading.Event) -> None:
    if finished.wait(_PROGRESS_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        bar.console.show_cursor()  # a signal may end the process with no chance to restore it
        task = bar.add_task(progress.get_stage_name(), total=1)
        while not finished.wait(0.1):
            bar.update(task, completed=progress.get_completed_fraction(), description=progress.get_stage_name())
