"""The description of a benchmark job, and helpers that the job modules share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Job(NamedTuple):
    """One timed run of `resample`, with the peer that it is compared with, if any."""

    command_line: str  # the command, data set and options, for `resample` and its peer; |NAME pipes the data in
    peer: str = ""
    goal: str = ""
    resample_options: str = ""  # options for `resample` alone, which make it draw the peer's splits
    tolerance: float = 1e-7  # relative, on the estimates; the bootstrap's comes from B
    max_peer_rows: int = 1_000_000  # the sweep stops here, where a run would take over half a minute
    max_rows: int = 1_000_000
    peer_script: str = ""  # the peer's file in peers/, if it isn't the peer's default
    check_agreement: Callable | None = None  # takes our result and the peer's, and replaces the default check
    format: str = "json"
    in_python: bool = False  # whether to call the Python function in place of the command
    times_floor: bool = False  # also time a process that only reads the columns
    expects_error: bool = False  # whether the correct outcome is an error message
    description: str = ""  # of what is unusual in the data
    row_count: int = 0  # in the sweep, the value of {n} in the command line

    @property
    def key(self):
        """The cells `job` and `peer`, which identify the job's row in a published table."""
        command_line = "`" + self.command_line.replace("-{n}", "").replace("|", "\\|") + "`"
        return ": ".join(filter(None, ["in Python" if self.in_python else self.description, command_line])), self.peer

    def expand_sizes(self, row_counts):
        """Return a job for each of `row_counts` up to `max_rows`, or only this job if its size is fixed."""
        if "{n}" not in self.command_line:
            return [self]
        return [
            self._replace(
                command_line=self.command_line.format(n=row_count),
                row_count=row_count,
                peer=self.peer if row_count <= self.max_peer_rows else "",
            )
            for row_count in row_counts
            if row_count <= self.max_rows
        ]

    def results_agree(self, result, peer_result):
        """Return whether our parsed output matches the peer's."""
        if self.check_agreement:
            return self.check_agreement(result, peer_result)
        if result["command"] == "bootstrap":
            return have_same_standard_errors(result, peer_result)
        estimates = get_result_field(result, "pooled" if self.resample_options else "estimate")
        return len(estimates) == len(peer_result) and np.allclose(estimates, peer_result, rtol=self.tolerance, atol=0)


def get_result_field(document, field):
    """Return `field` of every result row of a JSON document, as an array."""
    return np.array([row[field] for row in document["results"]])


def have_same_standard_errors(result, peer_result):
    """Compare standard errors within 8 Monte Carlo errors, a wide margin because a median's is discrete."""
    return all(abs(row["se"] - se) <= 8 * row["mc_se"] for row, se in zip(result["results"], peer_result, strict=True))


def name_predictors(x):
    """Return the rows of `x`, of shape (predictors, rows), as columns named x0, x1 and so on."""
    return {f"x{index}": values.round(6) for index, values in enumerate(x)}


def make_correlated_generator(predictor_count, effect_count=None, classes=False):
    """Return a generator of correlated normal predictors, of which the first `effect_count` (or all) affect y."""
    effect_count = effect_count or predictor_count

    def generate(rng, row_count):
        x = rng.normal(size=(predictor_count, row_count)) + 0.5 * rng.normal(size=row_count)
        signal = rng.normal(size=effect_count) @ x[:effect_count] / effect_count**0.5
        y = (
            np.where(signal > rng.logistic(size=row_count), "yes", "no")
            if classes
            else signal + rng.normal(size=row_count)
        )
        return {**name_predictors(x), "y": y}

    return generate
