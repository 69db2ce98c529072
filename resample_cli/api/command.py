"""The registry of commands, and the steps around every workflow, from Python and from the command line."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter
from typing import Any, NamedTuple, ParamSpec, TypeVar

from resample_cli import blas
from resample_cli.api import output_files
from resample_cli.api.arrays import convert_array_arguments
from resample_cli.api.keywords import replace_flags_with_keywords
from resample_cli.api.result import Result
from resample_cli.errors import ResampleError
from resample_cli.option_parsing import get_option_specs
from resample_cli.options.common import CommandOptions
from resample_cli.reporting.report import Report

Keywords = ParamSpec("Keywords")
OptionsT = TypeVar("OptionsT", bound=CommandOptions)
_DATA_PARAMETER_DOC = "data\n    A DataFrame, an Arrow table, a 2-D array, a mapping of arrays, or paths.\n"


class Command(NamedTuple):
    """A command's options class, and the function that computes its report from an instance of it."""

    options_class: type[CommandOptions]
    run_workflow: Callable[[Any], Report]

    def run(self, options: CommandOptions) -> Report:
        """Check the output paths, run the workflow and write the files. Errors and warnings name flags."""
        import numpy as np

        from resample_cli import usercode

        output_files.check_output_files(options)
        with (
            np.errstate(all="ignore"),
            blas.limit_to_one_thread(),
            usercode.isolate_user_code(options.list_model_or_statistic_specs(), options.seed),
        ):
            report = self.run_workflow(options)
            report.warnings += output_files.describe_omitted_tables(report, options)
            try:
                output_files.write_output_files(report, options)
            except ResampleError as error:
                error.warnings = report.warnings
                raise
        return report


COMMANDS: dict[str, Command] = {}  # by the name of the public function


def register_command(
    options_class: Callable[Keywords, OptionsT],
) -> Callable[[Callable[[OptionsT], Report]], Callable[Keywords, Result]]:
    """Return a decorator that adds a command to `COMMANDS` and turns it into a public function.

    The public function takes the fields of `options_class` as parameters and returns a `Result`. Its errors and
    warnings name keywords instead of flags.
    """
    assert isinstance(options_class, type)

    def decorate(run_workflow: Callable[[OptionsT], Report]) -> Callable[Keywords, Result]:
        command = COMMANDS[run_workflow.__name__] = Command(options_class, run_workflow)
        signature = _build_signature(options_class)

        def public_function(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            try:
                values = signature.bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise TypeError(f"{run_workflow.__name__}() {error}") from None
            try:
                values = convert_array_arguments(values, has_predictors="predicted" not in signature.parameters)
                return Result(command.run(command.options_class(**values)))
            except ResampleError as error:
                error.args = (replace_flags_with_keywords(str(error)),)
                error.warnings = list(map(replace_flags_with_keywords, error.warnings))
                for warning in error.warnings:
                    error.add_note(f"Warning: {warning}")
                raise
            except MemoryError as error:
                error.add_note('For out-of-core data, give its path and dask="local".')
                raise

        public_function.__name__ = public_function.__qualname__ = run_workflow.__name__
        public_function.__module__ = run_workflow.__module__
        public_function.__doc__ = inspect.cleandoc(run_workflow.__doc__ or "").replace(
            "Examples\n", _format_parameters_section(options_class) + "Examples\n"
        )
        public_function.__signature__ = signature  # type: ignore[attr-defined]
        return public_function

    return decorate


def _build_signature(options_class: type[CommandOptions]) -> inspect.Signature:
    parameters = []
    for option_field in fields(options_class):
        name, annotation = option_field.name, option_field.type
        if option_field.kw_only:
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=option_field.default, annotation=annotation)
            )
        else:
            parameters.insert(0, Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation))
    parameters.sort(key=lambda parameter: (parameter.kind, parameter.name != "y", parameter.name != "x"))
    return inspect.Signature(parameters, return_annotation=Result)


def _format_parameters_section(options_class: type[CommandOptions]) -> str:
    """Return the numpydoc section that lists the options with their help texts."""
    entries = [_DATA_PARAMETER_DOC] if hasattr(options_class, "paths") else []
    specs = get_option_specs(options_class)
    for name, option in sorted(specs.items(), key=lambda item: (item[0] != "y", item[0] != "x")):
        entries.append(f"{name}\n    {replace_flags_with_keywords(option.description or 'Not for this function.')}\n")
    return f"Parameters\n----------\n{''.join(entries)}\n"
