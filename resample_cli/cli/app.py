"""The Typer application, and the mapping of errors to exit statuses."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from resample_cli.cli.commands import UntypedGroup, register_command
from resample_cli.cli.streams import write_stderr, write_stdout
from resample_cli.errors import ResampleError
from resample_cli.version import __version__

_AUTO_EXAMPLE = "sample_data/auto.csv --y mpg --x horsepower --degree 1..10"
_EXAMPLES = {
    "validate": _AUTO_EXAMPLE,
    "loocv": _AUTO_EXAMPLE,
    "kfold": _AUTO_EXAMPLE,
    "cv": _AUTO_EXAMPLE,
    "predict": f"{_AUTO_EXAMPLE} --at horsepower=98",
    "score": "sample_data/default.csv --y default --predicted income,balance",
    "bootstrap": "sample_data/portfolio.csv --stat alpha --x X --y Y",
    "permute": "sample_data/auto.csv --x mpg --diff origin",
    "simulate alpha": "--rows 100 --datasets 1000",
    "simulate cv": "--datasets 100",
}
_TYPER_SETTINGS: dict[str, Any] = {
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}


def _show_version(is_requested: bool) -> None:
    if is_requested:
        write_stdout(f"resample {__version__}\n".encode())
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass  # Typer reads the options from the signature


def _build_full_app() -> typer.Typer:
    app = typer.Typer(
        cls=UntypedGroup,
        callback=_declare_global_options,
        help="How well will this model predict? How sure is this number? Cross-validation and the bootstrap.",
        epilog=f"Example: resample kfold {_AUTO_EXAMPLE}",
        no_args_is_help=True,
        **_TYPER_SETTINGS,
    )
    simulate = typer.Typer(
        cls=UntypedGroup,
        help="Check the methods where the truth is known.",
        epilog="Example: resample simulate alpha",
        no_args_is_help=True,
    )
    app.add_typer(simulate, name="simulate")
    for name, example in _EXAMPLES.items():
        register_command(simulate if name.startswith("simulate") else app, name, example)
    return app


def _invoke_app(arguments: Sequence[str]) -> Any:
    """Build and run only the command that `arguments` name, if any, since building all of them is slow."""
    for name, example in _EXAMPLES.items():
        if list(arguments[: len(words := name.split())]) == words:
            app = typer.Typer(add_completion=False, **_TYPER_SETTINGS)
            register_command(app, name, example)
            return app(arguments[len(words) :], prog_name=f"resample {name}", standalone_mode=False)
    return _build_full_app()(arguments, prog_name="resample", standalone_mode=False)


def run_cli(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, without the program name. Write any error, and return the exit status."""
    try:
        return int(_invoke_app(arguments) or 0)
    except ResampleError as error:
        message, status = str(error), error.status
        for warning in error.warnings:
            write_stderr(f"Warning: {warning}")
    except typer.TyperException as error:
        message, status = error.format_message(), error.exit_code
        message = message and f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See --help."
    except MemoryError:
        message, status = "There isn't enough memory for this job. Ask for less or, for many rows, add --dask local.", 1
    except OSError as error:  # from writing --help; a workflow raises a DataError for its own files
        message, status = f"Standard output can't be written: {error.strerror}.", 1
    if message:
        write_stderr(f"Error: {message}")
    return status
