"""Say early that a run will take minutes, and how to make it cheaper, whether or not standard error is a terminal."""

import sys
import threading
import time

from resample_cli import progress
from resample_cli.cli import streams
from resample_cli.option_parsing import split_at_commas
from resample_cli.options.common import CommandOptions

_MIN_LONG_SECONDS = 120
_POLL_SECONDS, _MIN_WINDOW_SECONDS = 0.5, 4


class RemainingTimeEstimator:
    """Extrapolates the progress of the last few seconds, since the steps of a run differ in cost."""

    def __init__(self) -> None:
        self._start_time, self._start_fraction, self._last_fraction = 0.0, 0.0, 0.0

    def estimate_seconds(self, now: float, fraction: float) -> float:
        """Record that `fraction` of the work is done at time `now`. Return the seconds left, or 0 if unknown."""
        has_advanced, has_restarted = fraction > self._last_fraction, fraction < self._last_fraction
        seconds, gain = now - self._start_time, fraction - self._start_fraction
        self._last_fraction = fraction
        if has_restarted or not self._start_fraction:  # the time before a loop starts says nothing of its rate
            self._start_time, self._start_fraction = now, fraction
        elif has_advanced and seconds >= _MIN_WINDOW_SECONDS:
            self._start_time, self._start_fraction = now, fraction
            return (1 - fraction) * seconds / gain
        return 0


def warn_if_long(command: str, options: CommandOptions, finished: threading.Event) -> None:
    """Write one note if minutes of work remain, by the workflow's forecast or by its progress, until `finished`."""
    estimator = RemainingTimeEstimator()
    while not finished.wait(_POLL_SECONDS):
        extrapolated = estimator.estimate_seconds(time.monotonic(), progress.get_completed_fraction())
        if (seconds := max(extrapolated, progress.get_expected_seconds())) >= _MIN_LONG_SECONDS:
            duration = f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:,.0f} hours"
            advice = suggest_cheaper_run(command, options)
            if sys.stderr.isatty():
                streams.write_stderr("")  # ends the line of a progress bar
            streams.write_stderr(f"Note: this run may take about {duration}. For a quicker answer, {advice}.")
            return


def suggest_cheaper_run(command: str, options: CommandOptions) -> str:
    """Return the change to the command that saves the most time, as an imperative clause."""
    if command in ("loocv", "cv"):
        return f"run kfold in place of {command}"
    for keyword in ("interval", "nested"):
        if getattr(options, keyword, False):
            return f"leave out --{keyword}"
    if (getattr(options, "repeats", None) or 1) > 1:
        return "leave out --repeats"
    if getattr(options, "replicates", 0) > 500:
        return "give -B 500"
    flags = []
    models = {str(model).lower() for model in split_at_commas(getattr(options, "model", None))}
    if models & {"auto", "boosting", "forest"} and min(getattr(options, "trees", None) or [2000]) > 200:
        flags.append("--model boosting --leaves 16 --trees 200")
    if (getattr(options, "folds", 0) or 10) > 3 and command in ("kfold", "predict"):
        flags += [] if getattr(options, "fold_column", None) else ["-k 3"]
    return f"give {' '.join(flags)}" if flags else "use a sample of the rows, or fewer columns"
