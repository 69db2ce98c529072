"""Temporary files and directories, which are removed even if a signal ends the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_temporary_paths: set[Path] = set()


@contextmanager
def register_temporary_path(path: Path) -> Iterator[Path]:
    """Yield `path`, and remove it at the end of the block if it exists."""
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        _remove_path(path)
        _temporary_paths.discard(path)


def remove_temporary_paths() -> None:
    """Remove every registered path. A signal handler calls this, since it exits without unwinding the stack."""
    for path in _temporary_paths.copy():
        _remove_path(path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
