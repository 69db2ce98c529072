"""Pooled variances and the heterogeneity test, for arms that are compared within strata.

A cell is one arm of one stratum. A small cell can hold much of its arm's weight and still have zero variance: one row,
or 27 rows without an event. The other arm's cell then estimates the variance of that stratum.
"""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.bootstrap.distributions import BootstrapDistribution, TermDistribution
from resample_cli.engine.bootstrap.intervals import auto
from resample_cli.engine.bootstrap.samples import Sample
from resample_cli.engine.bootstrap.summaries import StandardError
from resample_cli.engine.numerics.distributions import compute_normal_critical_value, compute_normal_tail
from resample_cli.engine.statistics.base import Term
from resample_cli.engine.statistics.moments import RatioEstimator

_MIN_TESTED_UNITS = 20  # a smaller cell's estimate is too far from normal for Cochran's Q
_CELL_TAIL = 0.025


class _CellVariances(NamedTuple):
    """The within-cell variances of one arm. Each field has the shape (strata,)."""

    variances: Array  # of a row about its cell's mean; 0 for a cell of one row
    degrees_of_freedom: Array
    squared_weights: Array  # the cell's sum, for weights that sum to 1 over the arm


def get_strata_and_weights(sample: Sample) -> tuple[Array, Array]:
    """Return the stratum and the weight of each row of a standardized sample."""
    assert sample.inputs.strata is not None and sample.inputs.weights is not None
    return sample.inputs.strata, sample.inputs.weights


def count_cell_units(sample: Sample, stratum_count: int) -> Array:
    """Return the (strata,) numbers of rows or clusters."""
    return np.bincount(_get_unit_strata(sample), sample.design.multiplicities, minlength=stratum_count)


def _get_unit_strata(sample: Sample) -> Array:
    strata, clusters = get_strata_and_weights(sample)[0], sample.design.cluster_bounds
    return strata if clusters is None else strata[clusters[:-1]]


def _get_ratio_columns(distribution: BootstrapDistribution) -> tuple[Array, Array]:
    """Return the denominator and the numerator of each row. A mean's denominators are 1."""
    assert isinstance(distribution.statistic, RatioEstimator)
    numerators = distribution.statistic.columns[-1].values
    denominator = distribution.statistic.denominator
    return denominator.values if denominator else np.ones(len(numerators)), numerators


def _divide_or_zero(numerators: Array, denominators: Array) -> Array:
    quotients: Array = numerators / np.where(denominators > 0, denominators, np.inf)
    return quotients


def _measure_cell_variances(distribution: BootstrapDistribution) -> _CellVariances:
    (strata, weights), frequencies = get_strata_and_weights(distribution.sample), distribution.sample.inputs.frequencies
    total_weights, (denominators, numerators) = (
        apply_frequencies(weights, frequencies),
        _get_ratio_columns(distribution),
    )
    residuals = (numerators - distribution.statistic.estimate[0] * denominators) / np.average(
        denominators, weights=total_weights
    )
    cell_weights, squared_weights = np.bincount(strata, total_weights), np.bincount(strata, total_weights * weights)
    offsets = np.empty(len(cell_weights))
    offsets[strata] = residuals
    residuals -= offsets[strata]  # so that a constant cell gives exact zeros
    residuals -= _divide_or_zero(np.bincount(strata, total_weights * residuals), cell_weights)[strata]
    divisors = cell_weights - _divide_or_zero(squared_weights, cell_weights)
    return _CellVariances(
        _divide_or_zero(np.bincount(strata, total_weights * residuals**2), divisors),
        (_divide_or_zero(cell_weights**2, squared_weights) - 1).clip(min=0).round(9),
        squared_weights / cell_weights.sum() ** 2,
    )


def estimate_pooled_errors(distributions: tuple[BootstrapDistribution, ...]) -> list[StandardError | None]:
    """Return each arm's standard error if a row's variance is a factor for its stratum times one for its arm.

    The degrees of freedom are Satterthwaite's. They are 0 with clusters, for which the standard error is only a lower
    bound. The result is None unless the statistic is a mean or a ratio that varies within some cell.
    """
    if not isinstance(distributions[0].statistic, RatioEstimator):
        return [None, None]
    arms = [_measure_cell_variances(distribution) for distribution in distributions]
    stratum_squares = np.sum([arm.variances * arm.degrees_of_freedom for arm in arms], axis=0)
    stratum_degrees = np.sum([arm.degrees_of_freedom for arm in arms], axis=0)
    if not stratum_squares.sum() > 0:
        return [None, None]
    # One degree of freedom comes from all strata, so that a stratum of two rows has a variance too.
    stratum_variances = (stratum_squares + stratum_squares.sum() / stratum_degrees.sum()) / (stratum_degrees + 1)
    errors: list[StandardError | None] = []
    for distribution, arm in zip(distributions, arms, strict=True):
        components = arm.squared_weights * stratum_variances
        degrees_of_freedom = components.sum() ** 2 / (components**2 / (stratum_degrees + 1)).sum()
        arm_factor = 1.0
        if arm_degrees := arm.degrees_of_freedom.sum():
            arm_factor = arm.degrees_of_freedom @ arm.variances / (arm.degrees_of_freedom @ stratum_variances)
        degrees_of_freedom = (
            min(degrees_of_freedom, arm_degrees) if distribution.sample.design.cluster_bounds is None else 0
        )
        errors.append(StandardError(float(np.sqrt(arm_factor * components.sum())), float(degrees_of_freedom)))
    return errors


def _estimate_cells(distribution: BootstrapDistribution, term: Term, stratum_count: int) -> tuple[Array, Array]:
    """Return the (strata,) estimates and their variances, of a mean, a ratio or `term` of a `StratumMean`."""
    sample = distribution.sample
    if distribution.strata:
        estimates, variances = np.full((2, stratum_count), np.nan)
        for cell in distribution.strata:
            assert cell.sample.inputs.strata is not None
            cell_term, stratum = TermDistribution(cell, cell.statistic.terms.index(term)), cell.sample.inputs.strata[0]
            low, high = auto.choose_interval(cell_term, _CELL_TAIL).compute_bounds(_CELL_TAIL)
            estimates[stratum] = cell_term.estimate
            variances[stratum] = np.square((high - low) / (2 * compute_normal_critical_value(_CELL_TAIL)))
        return estimates, variances
    strata = _get_unit_strata(sample)
    weights = apply_frequencies(get_strata_and_weights(sample)[1], sample.design.row_copies)
    denominators, numerators = (
        sample.design.sum_by_unit(weights * values) for values in _get_ratio_columns(distribution)
    )

    def sum_cells(values: Array) -> Array:
        return np.bincount(strata, apply_frequencies(values, sample.design.multiplicities), stratum_count)

    totals, unit_counts = sum_cells(denominators), count_cell_units(sample, stratum_count)
    estimates = sum_cells(numerators) / totals
    variances = sum_cells((numerators - estimates[strata] * denominators) ** 2) / totals**2
    return estimates, variances * unit_counts / (unit_counts - 3)  # so that a squared t statistic has the mean 1


def compute_heterogeneity_p_value(
    distributions: tuple[BootstrapDistribution, ...], term: Term, is_relative: bool
) -> float:
    """Return the p-value of Cochran's Q test that the strata with large cells share one contrast, or NaN."""
    stratum_count = get_strata_and_weights(distributions[0].sample)[0].max() + 1
    unit_counts = np.array([count_cell_units(distribution.sample, stratum_count) for distribution in distributions])
    estimates, variances = np.stack(
        [_estimate_cells(distribution, term, stratum_count) for distribution in distributions], axis=1
    )
    # A cell that lacks the rare values understates its variance, so the stratum's pooled one is a lower bound.
    variances = np.maximum(variances, (unit_counts**2 * variances).sum(axis=0) / unit_counts.sum(axis=0) / unit_counts)
    differences, variance = estimates[1] - estimates[0], variances.sum(axis=0)
    is_tested = (unit_counts.min(axis=0) >= _MIN_TESTED_UNITS) & np.isfinite(differences + variance) & (variance > 0)
    if is_relative:  # under one common ratio, each stratum's arm − ratio × baseline has the mean 0
        precision = np.where(is_tested, 1 / variance, 0)
        baseline_total, arm_total = np.where(is_tested, estimates * estimates[0] * precision, 0).sum(axis=1)
        ratio = arm_total / baseline_total
        differences, variance = estimates[1] - ratio * estimates[0], variances[1] + ratio**2 * variances[0]
    differences, precision = differences[is_tested], 1 / variance[is_tested]
    if (degrees_of_freedom := len(differences) - 1) < 1:
        return np.nan
    if not is_relative:
        differences -= precision @ differences / precision.sum()
    # Wilson and Hilferty's normal approximation to the chi-squared distribution.
    root, root_variance = np.cbrt(precision @ differences**2 / degrees_of_freedom), 2 / (9 * degrees_of_freedom)
    return compute_normal_tail(float((root - 1 + root_variance) / np.sqrt(root_variance)))
