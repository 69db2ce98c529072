"""Run the program in a subprocess, through a shell or a pseudo-terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

PROGRAM = [sys.executable, "-m", "resample_cli"]
_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def run_shell(script, **options):
    """Run a strict bash script in which `resample` is this environment's. `env` adds to the environment."""
    environment = os.environ | {"PATH": _PATH} | options.pop("env", {})
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script], capture_output=True, text=True, env=environment, **options
    )


def run_in_terminal(line, until=None, **environment):
    """Return the exit status and the terminal's output. With `until`, send SIGINT once that text appears."""
    controller_fd, terminal_fd = pty.openpty()
    base_environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    process = subprocess.Popen(
        [*PROGRAM, *line.split()],
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=base_environment | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    output = b""
    while process.poll() is None or select.select([controller_fd], [], [], 0)[0]:
        if select.select([controller_fd], [], [], 0.05)[0]:
            output += os.read(controller_fd, 65536)
        if until and until.encode() in output:
            process.send_signal(signal.SIGINT)
            until = None
    os.close(controller_fd)
    os.close(terminal_fd)
    return process.returncode, output.decode()
