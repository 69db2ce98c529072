"""Validate a command's output paths before it runs, and write the files atomically afterwards."""

import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from resample_cli import scratch
from resample_cli.errors import DataError, UsageError, require_extra
from resample_cli.io.paths import is_stream, list_files
from resample_cli.option_parsing import format_flag, reject_if
from resample_cli.options.common import OutputOptions
from resample_cli.reporting.report import Report
from resample_cli.reporting.serialization import FORMAT_BY_EXTENSION, IMAGE_FORMATS, import_plots, render_report


def check_output_files(options: OutputOptions) -> None:
    """Raise an error if an output path has no known format, isn't writable or would overwrite an input."""
    output_paths = _get_output_paths(options)
    if "output" in output_paths:
        _resolve_format(options, output_paths["output"])
    if "plot" in output_paths:
        reject_if(
            _get_image_format(output_paths["plot"]) not in IMAGE_FORMATS,
            "--plot must name a file that ends in .png, .svg or .pdf.",
        )
        require_extra("matplotlib", "plot", "--plot")
    for keyword, path in output_paths.items():
        reject_if(str(path) == "-", f"{format_flag(keyword)} needs a file. For standard output, give /dev/stdout.")
    if output_paths:
        path_by_flag = {format_flag(keyword): path for keyword, path in output_paths.items()}
        _check_writable(path_by_flag, list_files(options.list_input_paths()))


def describe_omitted_tables(report: Report, options: OutputOptions) -> list[str]:
    """Return a warning if the output format is CSV, which holds one table, and the report has further ones."""
    flags = [format_flag(keyword) for keyword in ("importance", "learning_curve") if keyword in report.summary]
    output_format = _resolve_format(options, Path(options.output)) if options.output else options.format
    if not flags or output_format != "csv":
        return []
    return [f"CSV holds one table, so it omits the results of {' and '.join(flags)}. Use JSON or Markdown."]


def write_output_files(report: Report, options: OutputOptions) -> None:
    """Write the result, the plot and the long tables for which `options` has a path."""

    def render_chunks(keyword: str, path: Path) -> Iterable[bytes]:
        if keyword == "output":
            return [render_report(report, _resolve_format(options, path))]
        if keyword == "plot":
            return [import_plots().render_image(report, _get_image_format(path))]
        from resample_cli.reporting.long_tables import generate_csv_chunks

        return generate_csv_chunks(report.long_tables[keyword])

    _write_files({path: render_chunks(keyword, path) for keyword, path in _get_output_paths(options).items()})


def _get_output_paths(options: OutputOptions) -> dict[str, Path]:
    """Return the path of each requested output, by its keyword."""
    paths = {"output": options.output, "plot": options.plot, **options.get_detail_paths()}
    return {keyword: Path(path) for keyword, path in paths.items() if path}


def _get_image_format(path: Path) -> str:
    return path.suffix.lower()[1:]


def _resolve_format(options: OutputOptions, path: Path) -> str:
    """Return --format if it is set, or else the format that the extension of `path` implies."""
    extension = path.suffix.lower()
    reject_if(
        not options.format and extension not in FORMAT_BY_EXTENSION,
        f"No format has the extension {extension}. Use .json, .csv, .md or .txt, or give --format.",
    )
    return options.format or FORMAT_BY_EXTENSION[extension]


def _check_writable(path_by_flag: Mapping[str, Path], input_paths: Iterable[str]) -> None:
    """Raise an error unless each output path is writable, and is neither an input nor another output."""
    description_by_file = {_get_file_id(path): "an input" for path in input_paths}
    for flag, path in path_by_flag.items():
        with _translate_os_errors(path):
            if path.is_dir():
                raise DataError(f"{path} is a directory. Give {flag} a file name.")
            if is_stream(path):
                continue
            if (file_id := _get_file_id(str(path))) in description_by_file:
                raise UsageError(f"{flag} {path} would overwrite {description_by_file[file_id]}. Give it another name.")
            description_by_file[file_id] = f"the file of {flag}"
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(0, "it is read-only")
            _get_temporary_path(path).touch()
            _get_temporary_path(path).unlink()


def _write_files(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """Write each file to a temporary sibling, and rename them all only once all are complete.

    A device or pipe can't be replaced, so it is written directly.
    """
    temporary_paths: dict[Path, Path] = {}
    with ExitStack() as cleanup:
        for path, chunks in contents.items():
            with _translate_os_errors(path):
                if is_stream(path):
                    # A reader such as `head` may close the pipe early.
                    with suppress(BrokenPipeError), path.open("ab") as stream:
                        stream.writelines(chunks)
                    continue
                temporary_paths[path] = cleanup.enter_context(
                    scratch.register_temporary_path(_get_temporary_path(path))
                )
                with temporary_paths[path].open("xb") as file:
                    if path.exists():
                        temporary_paths[path].chmod(stat.S_IMODE(path.stat().st_mode))
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary_path in temporary_paths.items():
            with _translate_os_errors(path):
                temporary_path.replace(path.resolve())


def _get_temporary_path(path: Path) -> Path:
    target = path.resolve()  # so that the rename replaces a symlink's target, and keeps the symlink
    return target.with_name(f".{target.name[:50]}.{threading.get_native_id()}.tmp")


def _get_file_id(path: str) -> object:
    """Return the device and inode, which links to one file share, or the resolved path of a new file."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).stat()
        return status.st_dev, status.st_ino
    return Path(path).resolve()


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as a `DataError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{path} can't be written: {error.strerror}. Check its directory, permissions and free space."
        ) from None
