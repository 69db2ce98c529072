"""The process entry point: start-up tuning, signal handling and the exit status."""

import gc
import os
import signal
import sys
from types import FrameType

from resample_cli import blas, scratch
from resample_cli.cli import streams


def _exit_on_signal(signal_number: int, _: FrameType | None = None) -> None:
    """Exit immediately. User code could catch an exception, and worker threads would delay one."""
    scratch.remove_temporary_paths()
    os._exit(128 + signal_number)


def main() -> None:
    """Run the command in `sys.argv` and exit with its status."""
    # User code may need the garbage collector, also at exit, and BLAS's threads.
    has_user_code = any(".py:" in argument for argument in sys.argv)
    if not has_user_code:
        gc.set_threshold(2_000_000)  # a run allocates many objects and no reference cycles
        blas.set_single_thread_environment()
    if any(argument.startswith("--dask") for argument in sys.argv):
        # After a signal, the resource tracker removes a local cluster's semaphores and would warn about each.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    bytes(30 << 20)  # once a block this large is freed, glibc reuses smaller ones without new page faults
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, _exit_on_signal)
    streams.isolate_stdout()
    try:
        from resample_cli.cli.app import run_cli

        status = run_cli(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except SystemExit as error:
        # Typer and rich raise SystemExit when the reader of --help closes the pipe.
        status = 0 if isinstance(error.__context__, BrokenPipeError) else int(error.code or 0)
    if status == 128 + signal.SIGINT:
        _exit_on_signal(signal.SIGINT)
    streams.flush_or_discard_output()
    if not has_user_code:
        gc.freeze()  # skips the collection at interpreter shutdown
    sys.exit(status)


if __name__ == "__main__":
    main()
