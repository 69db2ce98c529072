"""The interface of a regression's coefficients, and its implementation for least squares."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np

from resample_cli.columns import Array, Column, Rows, apply_frequencies, multiply_weights
from resample_cli.engine.backend import Backend, ColumnSet, MemoryBackend
from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform
from resample_cli.engine.design_matrix.fit_warnings import explain_not_estimable, find_dropped_columns
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import count_model_columns
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, split_for_cache
from resample_cli.engine.numerics.linalg import (
    compute_inverse_cholesky,
    compute_pair_products,
    compute_row_dots,
    estimate_condition_number,
    solve_with_factor,
    unpack_symmetric,
)
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.statistics.base import Statistic, Studentizer, Term
from resample_cli.engine.statistics.sums import SumStatistic
from resample_cli.locks import cached_property

FULL_LEVERAGE_TOLERANCE = 1e-9  # if 1 − leverage is below this, the unit alone identifies a direction
# For components of unit vectors: zero up to rounding, and clearly nonzero. Between them, the replicate is refitted.
_ZERO_TOLERANCE, _NONZERO_THRESHOLD = 1e-14, 1e-4


class Regression(Statistic):
    """A fit in `size` coordinates in which its Hessian is the identity: for a GLM, the Hessian at the optimum."""

    coefficient_transform: Array  # (terms, size): from those coordinates to the terms
    is_tested_against_zero = True
    has_single_equation = True  # `compute_columns` requires one linear predictor for each row

    @property
    def kurtosis(self) -> float:
        """The kurtosis of the residuals, where a heavy tail should widen the interval. By default, the normal's."""
        return 3

    @property
    def term_norms(self) -> Array:
        """The norm of each row of `coefficient_transform`, computed without squares, which could overflow."""
        norms: Array = np.hypot.reduce(np.abs(self.coefficient_transform), axis=1)
        return norms

    @abstractmethod
    def compute_columns(self, rows: Rows) -> Array:
        """Return the (size + 1, rows) orthonormal columns and residuals, times the root of one copy's weight."""

    def compute_summands(self, rows: Rows) -> Array:
        """Return each row's Hessian, bordered by its gradient, packed as by `compute_pair_products`."""
        return compute_pair_products(self.compute_columns(rows))

    def sum_off_diagonal_squares(self, terms: Array) -> Array | None:
        """Return the sum of that name in `bootstrap.leverage` if the units are rows, or None for the general method."""
        return None


def count_summands(size: int) -> int:
    """Return the number of summands of a regression with `size` coordinates."""
    return (size + 1) * (size + 2) // 2


def make_coefficient_terms(names: Sequence[str], raw: CoefficientTransform, basis: OrthonormalBasis) -> list[Term]:
    """Return a term for each of `names`, which repeat those of `raw` once for each equation."""
    coded_predictors = []
    for factors in raw.terms:
        categorical = (factor for factor in factors if not factor.coding and not factor.has_all_levels)
        predictors = tuple(basis.predictors[factor.predictor].name for factor in categorical)
        coded_predictors += [predictors] * count_model_columns([factors], basis.predictors)
    return [Term("coef", name, basis.design.parameters, coded) for name, coded in zip(names, cycle(coded_predictors))]


def _compute_columns(
    basis: OrthonormalBasis, fits_exactly: bool, frequencies: Array | None, data: ColumnSet, rows: Rows
) -> Array:
    """Return `Regression.compute_columns` for any partition's `data`."""
    columns = basis.compute_columns(data, rows)
    if frequencies is not None:
        columns /= np.sqrt(frequencies[rows])
    if fits_exactly:
        columns[-1] = 0
    return columns


class LinearCoefficients(Regression, SumStatistic):
    """Least-squares coefficients. A replicate is the estimate plus a count-weighted fit to the residuals."""

    frequencies: Array | None = None

    def __init__(
        self,
        predictors: Sequence[Column],
        y: Column,
        design: DesignMatrixSpec,
        weights: Array | None = None,
        backend: Backend | None = None,
        frequencies: Array | None = None,
    ) -> None:
        self.predictors, self.y, self.design, self.weights = predictors, y, design, weights
        self.frequencies = frequencies
        self.column_set = ColumnSet(predictors, y, multiply_weights(weights, frequencies))
        self.basis = basis = OrthonormalBasis(
            design, self.column_set, backend or MemoryBackend(slice(0, len(y.values)))
        )
        self.failure_reason = explain_not_estimable(basis, design)
        if self.failure_reason:
            basis.aliased = {}  # only the terms' names are needed, and relating many aliases is slow
        self.raw = CoefficientTransform(basis)
        self.terms = make_coefficient_terms(self.raw.names, self.raw, basis)
        self.warnings = [] if self.failure_reason else find_dropped_columns(basis)
        self.coefficient_transform = np.full((len(self.terms), basis.rank), np.nan)
        self.estimate = np.full(len(self.terms), np.nan)
        if not self.failure_reason:
            self.coefficient_transform = self.raw.compute_matrix(basis, basis.transform)
            self.estimate = self.raw.compute_least_squares_coefficients(basis)
        self.sum_count = count_summands(basis.rank)
        # Of a replicate's Gram matrix. A small one magnifies the residuals as much as their rounding, so unlike a
        # held-out error, a replicate loses nothing to a nearly exact fit.
        self._min_eigenvalue = basis.compute_min_column_divisor()
        self._fits_exactly = basis.is_exact_fit(basis.rank)
        self._compute_columns = partial(_compute_columns, basis, self._fits_exactly, frequencies)
        self._squares = 0 if self._fits_exactly else basis.residual_squares
        self.total = np.diag([*np.ones(basis.rank), self._squares])[np.tril_indices(basis.rank + 1)][:, None]

    def compute_on_rows(self, rows: Array) -> Array:
        return self._refit(rows, self.weights)

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        return self._refit(np.flatnonzero(frequencies), multiply_weights(self.weights, frequencies))

    def _refit(self, rows: Array, weights: Array | None) -> Array:
        basis = OrthonormalBasis(self.design, self.column_set._replace(weights=weights), MemoryBackend(rows))
        return self.raw.compute_least_squares_coefficients(basis)

    def compute_columns(self, rows: Rows) -> Array:
        return self._compute_columns(self.column_set, rows)

    def compute_from_sums(self, sums: Array, scale: Array) -> tuple[Array, Array]:
        grams = unpack_symmetric(sums.T, self.basis.rank + 1)
        factors = compute_inverse_cholesky(grams[:, :-1, :-1])
        values = self.estimate + solve_with_factor(factors, grams[:, -1, :-1]) @ self.coefficient_transform.T
        return values, estimate_condition_number(factors) < 1 / self._min_eigenvalue

    def compute_from_counts(self, sums: Array, counts: Array, design: SamplingDesign) -> tuple[Array, Array]:
        """Also solve the singular replicates that lack a rare level, whose other terms are still estimable."""
        values, is_reliable = self.compute_from_sums(sums, sums)
        if (
            is_reliable.all() or design.row_count * self.basis.rank > CACHE_FLOATS
        ):  # on more rows, a refit has little overhead
            return values, is_reliable
        basis = self.basis.compute_columns(self.column_set, slice(0, design.row_count))[:-1]
        singular = np.flatnonzero(~is_reliable)
        for chunk in (singular[part] for part in split_for_cache(len(singular), basis.size)):
            values[chunk], dependence, null_axes = self.solve_estimable(sums.T[chunk])
            # Omitting a high-leverage row makes an axis nearly null too, but that one is nonzero on the drawn rows.
            axis_magnitudes = np.abs(null_axes.mT @ basis).max(axis=1) * (design.expand_to_rows(counts[chunk]) > 0)
            is_ambiguous = (dependence > _ZERO_TOLERANCE) & (dependence <= _NONZERO_THRESHOLD)
            is_reliable[chunk] = (axis_magnitudes.max(axis=1) < _ZERO_TOLERANCE) & ~is_ambiguous.any(axis=1)
        return values, is_reliable

    def solve_estimable(self, sums: Array) -> tuple[Array, Array, Array]:
        """Solve (resamples, sum_count) `sums` whose Gram matrices may be singular.

        Return the terms, with NaN for those that depend on a nearly null axis; the size of that dependence; and the
        null axes.
        """
        grams = unpack_symmetric(sums, self.basis.rank + 1)
        sizes, axes = np.linalg.eigh(grams[:, :-1, :-1])
        is_null = sizes < self._min_eigenvalue
        null_axes = axes * is_null[:, None]
        steps = np.matvec(axes, np.vecmat(grams[:, -1, :-1], axes) / np.where(is_null, np.inf, sizes))
        directions = self.coefficient_transform / self.term_norms[:, None]
        dependence = np.linalg.norm(directions @ null_axes, axis=2)
        values = self.estimate + steps @ self.coefficient_transform.T
        return np.where(dependence > _NONZERO_THRESHOLD, np.nan, values), dependence, null_axes

    def compute_leave_one_out(self, design: SamplingDesign, units: slice) -> tuple[Array, Array]:
        if design.cluster_bounds is not None:
            return super().compute_leave_one_out(design, units)
        columns = self.compute_columns(units)
        if (deleted := design.count_deleted(units)) is not None:
            columns *= np.sqrt(deleted)
        one_minus_leverage = 1 - compute_row_dots(columns[:-1], columns[:-1])
        changes = self.coefficient_transform @ columns[:-1] * (columns[-1] / one_minus_leverage)
        return self.estimate - changes.T, one_minus_leverage > self.basis.min_divisor

    def make_studentizer(self, design: SamplingDesign) -> Studentizer | None:
        """Use each replicate's sandwich estimate, with residuals divided by 1 − leverage (HC3)."""
        evaluate, columns = self.make_evaluator(design), self.compute_columns(slice(0, design.row_count))
        basis, residuals = columns[:-1], columns[-1]

        def compute_errors(counts: Array) -> Array:
            weighted_basis = design.count_rows(counts)[:, None] * basis
            influences = np.linalg.pinv(weighted_basis @ basis.T, hermitian=True, rtol=FULL_LEVERAGE_TOLERANCE) @ basis
            refit_residuals = residuals - np.vecmat(weighted_basis @ residuals, influences)
            one_minus_leverage = 1 - (influences * basis).sum(axis=1)
            corrected = np.where(one_minus_leverage > FULL_LEVERAGE_TOLERANCE, refit_residuals / one_minus_leverage, 0)
            changes = design.sum_by_unit(
                self.coefficient_transform @ influences * apply_frequencies(corrected, design.row_copies)[:, None]
            )
            variances = np.matvec(changes**2, counts)
            if design.is_stratified:
                variances -= design.compute_between_strata_squares(counts[:, None], changes)
            se: Array = np.sqrt(variances.clip(0))
            return se

        return lambda batch: (evaluate(batch), batch.map_chunks(compute_errors, basis.size))

    @cached_property
    def kurtosis(self) -> float:
        """The kurtosis of the residuals."""
        variance = self._squares / self._observation_count
        compute_columns, frequencies = self._compute_columns, self.frequencies

        def sum_fourth_powers(data: ColumnSet, rows: Rows) -> float:
            powers = np.square(compute_columns(data, rows)[-1] ** 2 / variance)
            return float(apply_frequencies(powers, frequencies, rows).sum())

        total = self.basis.backend.map_reduce_chunks(sum_fourth_powers, self.column_set, self.basis.width)
        return total / self._observation_count

    @property
    def supports_t_contrast(self) -> bool:
        return True

    @property
    def _observation_count(self) -> int:
        return self.basis.backend.row_count if self.frequencies is None else int(self.frequencies.sum())

    def compute_formula_se(self) -> Array:
        degrees_of_freedom = self._observation_count - self.basis.rank
        variance = self._squares / degrees_of_freedom if degrees_of_freedom and not self.failure_reason else np.nan
        se: Array = np.sqrt(variance) * self.term_norms
        return se

    def estimate_rounding_error(self, term: int) -> float:
        return float(self.term_norms[term] * self.basis.estimate_coefficient_rounding()) if self._fits_exactly else 0

    def explain_undefined(self, term: int) -> str:
        return self.failure_reason or self.raw.explain_undefined(term)
