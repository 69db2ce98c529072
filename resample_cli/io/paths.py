"""Resolve the user's paths and directories to data files, and name those files in errors. It imports no numpy."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from resample_cli.errors import DataError, UsageError, format_list

_SKIPPED_PREFIXES = (".", "_")  # hidden files, and markers such as Spark's _SUCCESS and _temporary
_TABLE_FORMAT_MARKERS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class FileError(DataError):
    """A `DataError` whose message already names its file, which is one of several."""


class LineRangeError(DataError):
    """A `DataError` whose `remedy` names --lines, --skip-lines or --skip.

    Those options apply to every data file and not to --new, so `cause` is kept for messages without the remedy.
    `applies_to_all_files` says that the remedy is also correct when there are several files.
    """

    def __init__(self, cause: str, remedy: str = "", applies_to_all_files: bool = False) -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause, self.applies_to_all_files = cause, applies_to_all_files


@contextmanager
def prefix_errors_with_file(file: str, is_only_file: bool = False) -> Iterator[None]:
    """Prefix errors with `file`, and replace a remedy that would skip rows of other files."""
    try:
        yield
    except DataError as error:
        message = str(error)
        if isinstance(error, LineRangeError) and not is_only_file and not error.applies_to_all_files:
            message = f"{error.cause} Correct this file, since the options about lines apply to every file."
        raise FileError(f"{file}: {message}") from None


def is_stream(path: Path) -> bool:
    """A device or pipe can't be replaced, and /dev/stdout must not be, even when it leads to a file."""
    return str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


def get_paths(data: object) -> list[str]:
    """Return the paths in `data`, or an empty list if it is a DataFrame or a mapping."""
    items = data if isinstance(data, list | tuple) else [data]
    paths = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else []


def describe_source(data: object) -> str | list[str] | None:
    """Return the value of a result's `data.source`: one path, a list of paths, or None for data in memory."""
    paths = get_paths(data)
    return paths[0] if len(paths) == 1 else paths or None


def is_directory(path: str) -> bool:
    """Return whether `path` is a directory. The path - is standard input."""
    return path != "-" and os.path.isdir(path)  # noqa: PTH112 (Path("") would be the current directory)


def list_files(paths: Sequence[str]) -> list[str]:
    """Return `paths` in order, with each directory replaced by its files at any depth, sorted by name."""
    return [file for path in paths for file in (_walk_directory(path) if is_directory(path) else [path])]


def _walk_directory(directory: str) -> Iterator[str]:
    try:
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if not entry.name.startswith(_SKIPPED_PREFIXES):
                yield from _walk_directory(entry.path) if entry.is_dir() else [entry.path]
    except OSError as error:
        raise FileError(f"{directory}: It can't be read: {error.strerror}. Check its permissions and links.") from None


def discover_table_files(paths: Sequence[str], warnings: list[str]) -> dict[str, dict[str, str]]:
    """Return the non-empty files of one table, each with the column values of its key=value (Hive) directories."""
    if "-" in paths:
        raise UsageError("Standard input can't be one of several files. Save it as a file, or give it alone.")
    root = os.path.commonpath([Path(path).absolute() for path in paths])
    partition_values, seen_files, empty_files, files = {}, set(), [], list_files(paths)
    _refuse_table_formats(files, Path(root))
    for file in files:
        with prefix_errors_with_file(file):
            status = _stat_regular_file(file)
            if (identity := (status.st_dev, status.st_ino or file)) in seen_files:
                raise DataError("It is given twice, so its rows would count twice. Give each file once.")
        seen_files.add(identity)
        if not status.st_size:
            empty_files.append(file)
            continue
        pairs = (directory.partition("=") for directory in Path(file).absolute().relative_to(root).parent.parts)
        partition_values[file] = {
            unquote(key): unquote(value).replace(_HIVE_NULL, "") for key, is_key, value in pairs if is_key
        }
    if empty_files:
        warnings.append(f"{format_list(empty_files, max_items=1)}: Skipped, because it is empty.")
    if not partition_values:
        raise DataError("The directory has no file with a table. Give the one that holds the data.")
    return partition_values


def _refuse_table_formats(files: Sequence[str], root: Path) -> None:
    """Refuse files of a table whose log says which of them are current, even if `root` is one of its partitions."""
    while ("=" in root.name or root.name == "data") and root != root.parent:
        root = root.parent
    parents = {Path(file).absolute().parent for file in files}
    for directory in sorted({ancestor for parent in parents for ancestor in [parent, *parent.parents]}):
        for name, marker in _TABLE_FORMAT_MARKERS.items():
            if directory.is_relative_to(root) and any(directory.glob(marker)):
                raise FileError(
                    f"{os.path.relpath(directory)}: It is {name} table, whose files include deleted and replaced rows. "
                    "Export its current version as Parquet, or load it into a DataFrame with its own library."
                )


def _stat_regular_file(file: str) -> os.stat_result:
    try:
        status = Path(file).stat()
    except (OSError, ValueError):
        raise DataError("There is no such file. If it is one of several columns, join them with commas.") from None
    if not Path(file).is_file():
        raise DataError("A pipe can't be one of several files. Save it as a file, or give it alone.")
    return status
