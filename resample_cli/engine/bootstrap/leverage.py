"""The jackknife of a regression, with Hansen's scale and degrees of freedom for units of high leverage.

Let A be a unit's part of the Hessian and s its gradient. Deleting the unit changes the term c'β by w's, where w = (I −
A)⁻¹c. Under i.i.d. errors these changes have the covariance Ω = diag(w'Aw) − BB', where each row of B is a unit's Aw.
So their sum of squares has the mean tr Ω, and about (tr Ω)² / tr Ω² degrees of freedom.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, apply_frequencies
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.linalg import (
    compute_inverse_cholesky,
    compute_row_dots,
    estimate_condition_number,
    unpack_symmetric,
)
from resample_cli.engine.sampling.design import SamplingDesign, compute_unit_sums
from resample_cli.engine.statistics.regression import FULL_LEVERAGE_TOLERANCE, Regression, count_summands
from resample_cli.parallel import parallel_map

LARGE_DEGREES_OF_FREEDOM = 1000  # a standard error is then known to 2%, and t is normal to 0.1%
_NEGLIGIBLE_PROPORTION = 1e-8  # of a term's variance
_OVERLAP_FLOATS = 1 << 22  # the maximum that one pass accumulates


class RegressionJackknife(NamedTuple):
    """The jackknife of one coefficient."""

    se: float
    degrees_of_freedom: float
    essential_unit: int | None  # a unit without which the coefficient is not estimable
    skewness: float  # of the estimate, from the jackknife changes
    kurtosis_degrees_of_freedom: float  # Satterthwaite's for `se`, from the kurtosis of the jackknife changes


class _Deletions(NamedTuple):
    """The effects of deleting each unit of a chunk, on terms scaled to norm 1. Each array is (terms, units)."""

    changes: Array
    variances: Array  # the diagonal of Ω
    essential_proportions: Array  # of the term's variance, in directions that only this unit identifies
    overlaps: Callable[[Array], Array]  # from term indices to the (terms, size, units) rows of B


def compute_mean_leverage(proportions: Array, multiplicities: Array | None) -> tuple[float, float]:
    """Return tr Ω and the degrees of freedom of a mean, from each unit's proportion of the total weight."""
    variances = proportions / (1 - proportions)
    squares = np.square(variances)
    trace, all_squares = apply_frequencies(variances, multiplicities).sum(), apply_frequencies(squares, multiplicities)
    return float(trace), float(trace**2 / (all_squares.sum() + all_squares.sum() ** 2 - all_squares @ squares))


def jackknife_regression(regression: Regression, design: SamplingDesign) -> list[RegressionJackknife]:
    """Return the jackknife of each coefficient of `regression`."""
    norms = regression.term_norms
    iterate_units = _make_unit_iterator(regression, regression.coefficient_transform / norms[:, None], design)
    term_count, size = regression.coefficient_transform.shape
    squares, trace, diagonal_squares = np.zeros((3, term_count))
    cubes, fourths, scale = np.zeros((3, term_count))
    essential_units, stratum_sums = np.full(term_count, -1), np.zeros((2, len(design.stratum_bounds) - 1, term_count))
    for units, deletions in iterate_units():
        all_changes = apply_frequencies(deletions.changes, design.multiplicities, units)
        all_variances = apply_frequencies(deletions.variances, design.multiplicities, units)
        squares += np.vecdot(all_changes, deletions.changes)
        if not scale.all():  # so that the higher powers neither overflow nor underflow
            scale = np.where(scale > 0, scale, np.abs(deletions.changes).max(axis=1))
        scaled_changes = deletions.changes / np.where(scale > 0, scale, 1)[:, None]
        scaled_squares = np.square(scaled_changes)
        all_squares = apply_frequencies(scaled_squares, design.multiplicities, units)
        cubes += np.vecdot(all_squares, scaled_changes)
        fourths += np.vecdot(all_squares, scaled_squares)
        trace += all_variances.sum(axis=1)
        diagonal_squares += np.vecdot(all_variances, deletions.variances)
        has_essential_unit = deletions.essential_proportions.max(axis=1) > _NEGLIGIBLE_PROPORTION
        essential_units[has_essential_unit] = units.start + deletions.essential_proportions[has_essential_unit].argmax(
            axis=1
        )
        if design.is_stratified:
            strata = design.get_unit_strata(units)
            starts = np.flatnonzero(np.diff(strata, prepend=-1))
            stratum_sums[:, strata[starts]] += np.add.reduceat(
                [all_changes, all_changes * deletions.changes], starts, axis=2
            ).mT
    scaled_variance = squares / scale**2
    shapes = zip((cubes / scaled_variance**1.5).tolist(), (2 * scaled_variance**2 / fourths).tolist(), strict=True)
    degrees_of_freedom = trace**2 / diagonal_squares
    # For the other terms, the off-diagonal of Ω is negligible.
    low_degree_terms = np.flatnonzero(degrees_of_freedom < LARGE_DEGREES_OF_FREEDOM)
    if len(low_degree_terms):
        has_row_units = design.cluster_bounds is None
        off_diagonal = regression.sum_off_diagonal_squares(low_degree_terms) if has_row_units else None
        if off_diagonal is None:
            off_diagonal = np.concatenate(
                [
                    _sum_off_diagonal_squares(iterate_units(), low_degree_terms[chunk], size, design.multiplicities)
                    for chunk in split_for_cache(len(low_degree_terms), size**2, max_floats=_OVERLAP_FLOATS)
                ]
            )
        degrees_of_freedom[low_degree_terms] = trace[low_degree_terms] ** 2 / (
            diagonal_squares[low_degree_terms] + off_diagonal
        )
    if design.is_stratified:
        sizes = design.stratum_sizes[:, None]
        within = (stratum_sums[1] - stratum_sums[0] ** 2 / sizes) * sizes / (sizes - 1)
        squares = np.fmin(squares, within.sum(axis=0).clip(0))  # strata can only lower the variance
        degrees_of_freedom = np.minimum(degrees_of_freedom, design.sample_size - len(sizes))
    return [
        RegressionJackknife(float(se), max(float(degrees), 1), None if unit < 0 else int(unit), *shape)
        for se, degrees, unit, shape in zip(
            norms * np.sqrt(squares / trace), degrees_of_freedom, essential_units, shapes, strict=True
        )
    ]


def _sum_off_diagonal_squares(
    chunks: Iterator[tuple[slice, _Deletions]], terms: Array, size: int, multiplicities: Array | None
) -> Array:
    """Return the sum of the squared off-diagonal entries of Ω, for each of the `terms`."""
    grams, diagonal_squares = np.zeros((len(terms), size, size)), np.zeros(len(terms))
    for units, deletions in chunks:
        for chunk in split_for_cache(len(terms), size * deletions.changes.shape[1]):
            overlaps = deletions.overlaps(terms[chunk])
            grams[chunk] += apply_frequencies(overlaps, multiplicities, units) @ overlaps.mT
            squared_diagonal = np.square(np.square(overlaps).sum(axis=1))
            diagonal_squares[chunk] += apply_frequencies(squared_diagonal, multiplicities, units).sum(axis=1)
    squares: Array = np.square(grams).sum(axis=(1, 2)) - diagonal_squares
    return squares.clip(0)


def _make_unit_iterator(
    regression: Regression, terms: Array, design: SamplingDesign
) -> Callable[[], Iterator[tuple[slice, _Deletions]]]:
    """Return a function that starts a pass over the units, chunk by chunk. A single chunk is computed only once."""
    size = terms.shape[1]
    if design.cluster_bounds is None and regression.has_single_equation:
        chunks = split_for_cache(design.unit_count, 4 * size, min_length=256)
        return lambda: parallel_map(lambda rows: (rows, _delete_rows(regression.compute_columns(rows), terms)), chunks)
    width = count_summands(size)

    def delete_units(units: slice) -> tuple[slice, _Deletions]:
        sums = compute_unit_sums(design, units, regression.compute_summands, width)
        return units, _delete_clusters(unpack_symmetric(sums.T, size + 1), terms)

    chunks = split_for_cache(design.unit_count, 4 * width)
    single_chunk = delete_units(chunks[0]) if len(chunks) == 1 else None
    return lambda: iter([single_chunk]) if single_chunk else parallel_map(delete_units, chunks)


def _delete_rows(columns: Array, terms: Array) -> _Deletions:
    basis, residuals = columns[:-1], columns[-1]
    one_minus_leverage = 1 - compute_row_dots(basis, basis)
    is_essential = one_minus_leverage < FULL_LEVERAGE_TOLERANCE
    influences = terms @ basis
    scaled = influences * np.where(is_essential, 0, 1 / one_minus_leverage)
    essential_proportions = np.square(influences) * is_essential if is_essential.any() else np.zeros((len(terms), 1))
    return _Deletions(
        scaled * residuals, scaled * influences, essential_proportions, lambda chunk: scaled[chunk, None] * basis
    )


def _delete_clusters(bordered: Array, terms: Array) -> _Deletions:
    hessians, gradients = bordered[:, :-1, :-1], bordered[:, -1, :-1]
    complements = np.eye(terms.shape[1]) - hessians
    factors = compute_inverse_cholesky(complements)
    essential_proportions = np.zeros((len(terms), len(complements)))
    # A direction that only one cluster identifies, such as its dummy variable, is left out of the inverse.
    if len(singular := np.flatnonzero(~(estimate_condition_number(factors) < FULL_LEVERAGE_TOLERANCE**-0.5))):
        values, vectors = np.linalg.eigh(complements[singular])
        is_essential = values < FULL_LEVERAGE_TOLERANCE
        factors[singular] = np.where(is_essential, 0, values**-0.5)[..., None] * vectors.mT
        essential_proportions[:, singular] = (np.square(terms @ vectors) * is_essential[:, None]).sum(axis=2).T
    weights = terms @ factors.mT @ factors
    overlaps = weights @ hessians
    variances = np.vecdot(weights - overlaps, overlaps)
    changes = np.matvec(weights, gradients)
    return _Deletions(
        changes.T, variances.T, essential_proportions, lambda chunk: overlaps[:, chunk].transpose(1, 2, 0)
    )
