"""Summaries of bootstrap replicates, and standard errors with their degrees of freedom."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.parallel import parallel_map


class ReplicateSummary(NamedTuple):
    """The bias and standard error of one term's finite replicates, and the counts of its other replicates."""

    bias: float = math.nan
    se: float = math.nan
    mc_se: float = math.nan  # the Monte Carlo standard error of `se`
    undefined_count: int = 0
    infinite_count: int = 0


class StandardError(NamedTuple):
    """A standard error and its degrees of freedom."""

    se: float
    degrees_of_freedom: float

    def apply_floor(self, floor: "StandardError | None") -> "StandardError":
        """Return the fieldwise maximum of this error and `floor`."""
        if floor is None:
            return self
        return StandardError(max(self.se, floor.se), max(self.degrees_of_freedom, floor.degrees_of_freedom))


def sort_defined(values: Array) -> Array:
    """Return `values` sorted, without NaNs."""
    sorted_values = np.sort(values)
    return sorted_values[: sorted_values.searchsorted(np.nan)] if math.isnan(sorted_values[-1]) else sorted_values


def summarize_replicates(estimates: Array, replicates: Array) -> list[ReplicateSummary]:
    """Return a summary for each term, from (terms,) `estimates` and (terms, replicates) `replicates`."""
    chunks = split_for_cache(*replicates.shape)
    parts = parallel_map(lambda chunk: _summarize_finite(estimates[chunk], replicates[chunk]), chunks)
    summaries = [summary for part in parts for summary in part]
    for term in np.flatnonzero(~np.isfinite(replicates).all(axis=1)):
        values = replicates[term]
        [summary] = _summarize_finite(estimates[[term]], values[None, np.isfinite(values)])
        summaries[term] = summary._replace(
            undefined_count=int(np.isnan(values).sum()), infinite_count=int(np.isinf(values).sum())
        )
    return summaries


def _summarize_finite(estimates: Array, replicates: Array) -> list[ReplicateSummary]:
    if (count := replicates.shape[1]) < 2:
        return [ReplicateSummary()] * len(estimates)
    deviations, scales = replicates - estimates[:, None], np.ptp(replicates, axis=1)
    biases = deviations.mean(axis=1)
    deviations -= biases[:, None]
    deviations /= scales[:, None]  # so that their powers neither overflow nor underflow
    squares = np.square(deviations, out=deviations)
    totals = squares.sum(axis=1)
    ses, kurtoses = scales * np.sqrt(totals / (count - 1)), count * np.vecdot(squares, squares) / totals**2
    mc_ses = ses * np.sqrt((kurtoses - (count - 3) / (count - 1)).clip(0) / (4 * count))
    return list(map(ReplicateSummary, biases.tolist(), *np.where(scales == 0, 0, [ses, mc_ses]).tolist()))


def combine_errors(errors: Sequence[StandardError], weights: Sequence[float]) -> StandardError:
    """Return the standard error of a weighted sum of independent estimates.

    Welch's degrees of freedom are too high when a small sample has a low variance by chance, so they are capped at
    their value for equal variances (Bell and McCaffrey).
    """
    ses = [abs(weight) * error.se for error, weight in zip(errors, weights, strict=True)]
    se = math.hypot(*ses)

    def compute_satterthwaite(variances: list[float]) -> float:
        pairs = zip(variances, errors, strict=True)
        return sum(variances) ** 2 / sum(variance * variance / error.degrees_of_freedom for variance, error in pairs)

    cap = compute_satterthwaite([1 / (error.degrees_of_freedom + 1) for error in errors])
    return StandardError(se, min(compute_satterthwaite([(part / se) ** 2 for part in ses]), cap) if se else cap)
