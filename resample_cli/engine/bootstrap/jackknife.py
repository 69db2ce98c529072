"""Summarize a statistic's jackknife values in one pass, without holding them all in memory."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.sampling.design import SamplingDesign, subtract_stratum_means
from resample_cli.engine.statistics.base import Statistic

_ROUNDING_TOLERANCE = 1e-12  # a centered sum of squares below this fraction of the raw one is zero


class JackknifeSummary(NamedTuple):
    """The moments of one term's jackknife values."""

    sd: float = 0  # as BCa defines it
    skewness: float = 0
    se: float = 0
    inflation: float = 1  # the true standard error over the bootstrap's, which divides by n and not n − 1
    degrees_of_freedom: float = math.inf  # of `se`, from the strata's sizes and variances (Welch, 1947)
    kurtosis_degrees_of_freedom: float = math.inf  # of `se`, from the kurtosis of the jackknife values
    max_change: float = 0  # the largest change from deleting one unit, relative to its stratum's mean change
    max_unit: int = 0  # that unit, if units were deleted one at a time

    def compute_acceleration(self) -> float | str:
        """Return BCa's acceleration, or the reason that it is undefined."""
        if not math.isfinite(self.sd):
            return "the statistic is undefined when some rows are left out, and BCa needs those values"
        return self.skewness / 6 if self.sd else "every jackknife value is the same, which leaves BCa undefined"


def combine_influences(influences: list[JackknifeSummary], weights: list[float]) -> JackknifeSummary:
    """Return `sd` and `skewness` for a weighted sum of independent terms, whose variances and third cumulants add."""
    parts = [(weight * influence.sd, influence.skewness) for influence, weight in zip(influences, weights, strict=True)]
    sd = math.hypot(*(part for part, _ in parts))
    return JackknifeSummary(sd, sd and sum(skewness * (part / sd) ** 3 for part, skewness in parts))


def summarize_jackknife(statistic: Statistic, design: SamplingDesign) -> list[JackknifeSummary]:
    """Return the jackknife summary of each term of `statistic`."""
    sums, scale, max_changes, max_units = _compute_power_sums(statistic, design)
    value_count, has_several_values = sums[0, :, 0].sum(), sums[0, :, 0] > 1
    count, first, second, third, fourth = sums[:, has_several_values]
    sizes = design.stratum_sizes[
        has_several_values, None
    ]  # more than `count`, if units were left out several at a time
    mean, shrink = first / count, (count - 1) / count
    squares = second - first * mean
    squares[squares <= _ROUNDING_TOLERANCE * second] = 0
    cubes = third - 3 * mean * second + 2 * count * mean**3
    fourths = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * count * mean**4

    bca_variance = (shrink**2 * squares).sum(axis=0)
    variances = squares / shrink
    variance = variances.sum(axis=0)
    has_variance = variance > 0
    kurtosis_degrees_of_freedom = 2 * squares.sum(axis=0) ** 2 / np.abs(fourths - squares**2 / count).sum(axis=0)
    columns = (
        np.sqrt(bca_variance) * scale,
        np.where(has_variance, (shrink**3 * cubes).sum(axis=0) / bca_variance**1.5, 0),
        np.sqrt(variance) * scale * (value_count - 1) / value_count,
        np.where(has_variance, np.sqrt(variance / (variances * (sizes - 1) / sizes).sum(axis=0)), 1),
        np.where(has_variance, variance**2 / (variances**2 / (sizes + 1)).sum(axis=0) - 2, math.inf),
        np.where(has_variance, kurtosis_degrees_of_freedom, 0),
    )
    influences = zip(np.transpose([*columns, max_changes]).tolist(), max_units.tolist(), strict=True)
    return [JackknifeSummary(*fields)._replace(max_unit=unit) for fields, unit in influences]


def _compute_power_sums(statistic: Statistic, design: SamplingDesign) -> tuple[Array, Array, Array, Array]:
    """Return (powers 0 to 4, strata, terms) sums of the scaled changes; each term's scale, largest change and unit."""
    sums = np.zeros((5, len(design.stratum_bounds) - 1, len(statistic.terms)))
    scale = np.zeros(len(statistic.terms))  # so that the powers neither overflow nor underflow
    max_changes, max_units, first_unit = np.zeros(len(scale)), np.zeros(len(scale), int), 0
    for strata, values in statistic.compute_jackknife(design):
        changes, units = statistic.estimate[:, None] - values.T, slice(first_unit, first_unit + len(strata))
        copies = None if design.multiplicities is None else design.multiplicities[units]
        if (deleted := design.count_deleted(units)) is not None:
            changes /= deleted
        starts = np.zeros(1, int) if strata[0] == strata[-1] else np.flatnonzero(np.diff(strata, prepend=-1))
        distances = np.abs(
            subtract_stratum_means(changes, np.append(starts, len(strata)), copies) if design.is_stratified else changes
        )
        max_units = np.where(distances.max(axis=1) > max_changes, first_unit + distances.argmax(axis=1), max_units)
        max_changes, first_unit = np.maximum(max_changes, distances.max(axis=1)), first_unit + len(strata)
        if not scale.all():
            scale = np.where(scale > 0, scale, np.abs(changes).max(axis=1))
        changes /= np.where(scale > 0, scale, 1)[:, None]
        counts = np.diff(starts, append=len(strata)) if copies is None else np.add.reduceat(copies, starts)
        sums[0, strata[starts]] += counts[:, None]
        power = apply_frequencies(changes.copy(), copies)
        for order in range(1, 5):
            sums[order, strata[starts]] += np.add.reduceat(power, starts, axis=1).T
            power *= changes
    return sums, scale, max_changes, max_units
