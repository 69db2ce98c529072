"""Access to the standard streams, any of which may be closed or full."""

import os
import sys
from contextlib import suppress

from resample_cli.errors import DataError
from resample_cli.reporting.formatting import escape_control_characters


def isolate_stdout() -> None:
    """Move standard output to a new descriptor, so that C libraries and subprocesses can't write into the result.

    Descriptor 1 then duplicates standard error. A closed stream is opened on the null device, or else the next file
    would get its descriptor.
    """
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Writing to a closed standard output must still fail, so it is opened read-only.
            os.dup2(os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY), descriptor)
    if sys.stderr is None:
        sys.stderr = open(2, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    sys.stdout = open(os.dup(1), "w", encoding=encoding, closefd=False)  # noqa: SIM115
    os.dup2(2, 1)


def resolve_stdout_path(path: str) -> str:
    """Map a path such as /dev/stdout to the descriptor that `isolate_stdout` created. Other paths are unchanged."""
    is_moved = sys.stdout is not sys.__stdout__ and path in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
    return f"/dev/fd/{sys.stdout.fileno()}" if is_moved else path


def write_stderr(line: str) -> None:
    """Write a warning or an error. A failure to write it is ignored, so that the result is still delivered."""
    with suppress(OSError):
        print(escape_control_characters(line), file=sys.stderr, flush=True)


def write_stdout(content: bytes) -> None:
    """Write the result. Raises a `DataError` on any failure but a broken pipe."""
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has exited
        pass
    except OSError as error:
        raise DataError(f"Standard output can't be written: {error.strerror}.") from None


def flush_or_discard_output() -> None:
    """Flush the output streams, and redirect any that fails to the null device.

    Otherwise Python's own flush at exit would print an error and change the exit status.
    """
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        if not stream:
            continue
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
