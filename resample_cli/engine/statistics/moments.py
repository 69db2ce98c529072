"""Smooth functions of means and comoments: the mean, variance, covariance, correlation, ratio and alpha.

Each replicate gets a standard error by the delta method.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from resample_cli.columns import Array, Column, Rows, apply_frequencies, count_copies, count_rows
from resample_cli.engine.backend import ColumnSet, RowFunction
from resample_cli.engine.numerics.chunks import map_reduce, split_for_cache
from resample_cli.engine.numerics.linalg import (
    CANCELLATION_THRESHOLD,
    EPSILON,
    SUBSAMPLE_SIZE,
    compute_pair_products,
    estimate_medians,
)
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import LARGE_STRATUM_SIZE, SamplingDesign, compute_unit_sums
from resample_cli.engine.statistics.base import FISHER_Z, LINEAR, LOG, Studentizer, Term
from resample_cli.engine.statistics.sums import SumStatistic, make_replicate_summer
from resample_cli.errors import quote
from resample_cli.parallel import parallel_map

if TYPE_CHECKING:
    from resample_cli.engine.sampling.buckets import Buckets

_ROUNDING_TOLERANCE = 1e-13  # a sum below this fraction of its terms' magnitudes is zero


class Moments(NamedTuple):
    """The moments of several resamples, which lie along the last axis of each array."""

    weight: Array  # the total
    degrees_of_freedom: Array  # what a variance divides by: n − 1, or Σw − Σw²/Σw
    means: Array  # of each variable, minus its center
    comoments: Array  # for each of the `products`, the sum of the products of deviations from the means


MomentGradient = tuple[Sequence[Array | float], Sequence[Array | float]]  # by each mean, and by each comoment


class MomentStatistic(SumStatistic):
    """A function of the `Moments` of one or two columns.

    A subclass sets `name`, lists in `products` the pairs of variables whose comoments it needs, and defines
    `compute_value` and `compute_gradient`. Its sums are the weight, each centered variable, each product, and the
    squared weight if there are weights.

    Columns and weights of shape (rows, samples) make it a stack, with one term for each sample and that axis last in
    its sums.
    """

    name: str
    products: tuple[tuple[int, int], ...] = ()
    rounding: Array = np.zeros(())  # for a quotient: a denominator below this is zero up to rounding

    def __init__(
        self,
        *columns: Column,
        weights: Array | None = None,
        buckets: Buckets | None = None,
        frequencies: Array | None = None,
    ) -> None:
        all_rows = slice(0, len(columns[0].values))
        self.columns, self.weights, self.frequencies = columns, weights, frequencies
        self.row_count = count_copies(all_rows, frequencies)
        self.stack_shape = columns[0].values.shape[1:]
        self.terms = [Term(self.name, columns[0].name)] * math.prod(self.stack_shape)
        step = self.row_count // SUBSAMPLE_SIZE + 1
        subsample: Rows = slice(0, self.row_count, step)
        if frequencies is not None:
            subsample = frequencies.cumsum().searchsorted(np.arange(self.row_count, step=step), "right")
        self.centers = [estimate_medians(values) for values in self.get_variables(self.column_set, subsample)]
        self._first_product = 1 + len(self.centers)
        self.sum_count = self._first_product + len(self.products) + (weights is not None)
        if buckets:
            self.buckets, self.row_count = buckets, buckets.backend.row_count
            total = buckets.compute_sums(self).sum(axis=1)
        else:
            total = map_reduce(
                lambda rows: apply_frequencies(self.compute_summands(rows), frequencies, rows).sum(axis=1),
                all_rows,
                self.sum_count,
            )
        self.total = total[:, None]
        self.estimate = self.compute_from_sums(self.total, self.total)[0][0]

    def extract_member(self, index: int) -> Self:
        """Return the statistic of one sample of a stack, as if it had been built from that sample's columns."""
        member = object.__new__(type(self))  # `copy.copy` takes several times as long
        vars(member).update(vars(self), stack_shape=(), terms=self.terms[:1])
        member.columns = tuple(Column(column.name, column.values[:, index]) for column in self.columns)
        member.weights = None if self.weights is None else self.weights[:, index]
        member.centers = [centers[index] for centers in self.centers]
        member.total, member.estimate = self.total[..., index], self.estimate[index : index + 1]
        member.rounding = self.rounding[index] if self.rounding.ndim else self.rounding
        return member

    @abstractmethod
    def compute_value(self, moments: Moments) -> Array:
        """Return the statistic of each resample in `moments`."""

    @abstractmethod
    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        """Return the derivatives of `value` by each mean and by each comoment. An empty list stands for zeros."""

    @property
    def column_set(self) -> ColumnSet:
        return ColumnSet(self.columns, weights=self.weights)

    @property
    def supports_t_contrast(self) -> bool:
        return self.scale is LINEAR

    def list_rounded_columns(self) -> list[Array]:
        return [column.values for column in self.columns]

    def get_variables(self, data: ColumnSet, rows: Rows) -> list[Array]:
        """Return the values whose moments are taken: by default, the columns."""
        return [column.values[rows] for column in data.predictors]

    def compute_summands(self, rows: Rows) -> Array:
        return self._compute_summands(self.column_set, rows)

    def get_summand_function(self) -> RowFunction[Array]:
        """Return `compute_summands` as a function of any partition's values of `column_set`."""
        return self._compute_summands

    def _compute_summands(self, data: ColumnSet, rows: Rows) -> Array:
        out = np.empty((self.sum_count, count_rows(rows), *self.stack_shape))
        out[0] = 1
        for index, (values, center) in enumerate(
            zip(self.get_variables(data, rows), self.centers, strict=True), start=1
        ):
            np.subtract(values, center, out=out[index])
        for index, (first, second) in enumerate(self.products, start=self._first_product):
            np.multiply(out[1 + first], out[1 + second], out=out[index])
        if data.weights is not None:
            out[-1] = data.weights[rows]
            out *= data.weights[rows]
        return out

    def _compute_moments(self, sums: Array) -> Moments:
        weight, means = sums[0], sums[1 : self._first_product] / sums[0]
        comoments = sums[self._first_product :][: len(self.products)].copy()
        for index, (first, second) in enumerate(self.products):
            comoments[index] -= sums[1 + first] * sums[1 + second] / weight
        return Moments(weight, weight - (1 if self.weights is None else sums[-1] / weight), means, comoments)

    def compute_from_sums(self, sums: Array, scale: Array) -> tuple[Array, Array]:
        moments = self._compute_moments(sums)
        is_reliable = moments.weight >= CANCELLATION_THRESHOLD * scale[0]
        for index, (first, second) in enumerate(self.products):
            if first == second:
                is_reliable &= moments.comoments[index] >= CANCELLATION_THRESHOLD * scale[self._first_product + index]
        values = self.compute_value(moments).reshape(len(is_reliable), -1)
        return np.where(np.isfinite(values), values, np.nan), is_reliable.reshape(values.shape).all(axis=1)

    def compute_on_rows(self, rows: Array) -> Array:
        if self.buckets:
            sums = self.sum_buckets(rows)
            values: Array = self.compute_from_sums(sums, sums)[0][0]
            return values
        return self._recompute(rows, None)

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        rows = np.flatnonzero(frequencies)
        return self._recompute(rows, frequencies[rows])

    def _recompute(self, rows: Array, frequencies: Array | None) -> Array:
        columns = [column.take(rows) for column in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(*columns, weights=weights, frequencies=frequencies).estimate

    def explain_undefined(self, term: int) -> str:
        return "it needs at least two rows"

    def _compute_influence_weights(self, sums: Array) -> Array:
        """Return the (sum_count, resamples) vectors whose product with a unit's sums is its influence value."""
        moments = self._compute_moments(sums)
        by_mean, by_comoment = self.compute_gradient(moments, self.compute_value(moments))
        gradient, means = np.zeros_like(sums), moments.means
        for variable, derivative in enumerate(by_mean):
            gradient[0] -= derivative * means[variable] / moments.weight
            gradient[1 + variable] += derivative / moments.weight
        for index, ((first, second), derivative) in enumerate(zip(self.products, by_comoment, strict=True)):
            gradient[0] += derivative * (means[first] * means[second] - moments.comoments[index] / moments.weight)
            gradient[1 + first] -= derivative * means[second]
            gradient[1 + second] -= derivative * means[first]
            gradient[self._first_product + index] = derivative
        return gradient

    def _find_distinct_monomials(self) -> tuple[Array, Array]:
        """Return the indices of the distinct monomials among a row's summands and their products, and the inverse."""
        primes = np.array([1.0, 2, 3][: self._first_product])  # equal products of primes are equal monomials
        codes = np.append(primes, [primes[1 + first] * primes[1 + second] for first, second in self.products])
        factors = codes
        if self.weights is not None:  # the sum of squared weights has no gradient, so its products can be anything
            codes, factors = 5 * np.append(codes, 5), 5 * np.append(codes, 1)
        _, distinct, inverse = np.unique(
            [*codes, *compute_pair_products(factors[:, None])[:, 0]], return_index=True, return_inverse=True
        )
        return distinct, inverse

    def make_studentizer(self, design: SamplingDesign) -> Studentizer:
        """Use the delta method: the sum of squared influences is a quadratic form in the summands' products."""
        width, on_diagonal = self.sum_count, compute_pair_products(np.eye(self.sum_count)).sum(axis=1)[:, None]
        centered, correction = None, design.sample_size / (design.sample_size - 1)
        if design.is_stratified:
            unit_sums = compute_unit_sums(design, slice(0, design.unit_count), self.compute_summands, width)
            centered, correction = design.center_within_strata(unit_sums), 1
        # In a large stratum, a replicate's mean is too near the sample's to change its standard error.
        has_small_strata = design.stratum_sizes.min() < LARGE_STRATUM_SIZE
        distinct = inverse = np.arange(width + len(on_diagonal))
        if centered is None and design.cluster_bounds is None:
            distinct, inverse = self._find_distinct_monomials()

        def compute_summands(units: slice) -> Array:
            sums = compute_unit_sums(design, units, self.compute_summands, width)
            products = compute_pair_products((sums if centered is None else centered[:, units]).reshape(width, -1))
            return np.vstack([sums, products.reshape(-1, *sums.shape[1:])])[distinct]

        sum_replicates = make_replicate_summer(design, compute_summands, len(distinct))

        def studentize_chunk(counts: Array) -> tuple[Array, Array, Array]:
            all_sums = sum_replicates(counts)
            sums, products = all_sums[inverse[:width]], all_sums[inverse[width:]]
            gradient = self._compute_influence_weights(sums).reshape(width, -1)
            parts = compute_pair_products(gradient)
            parts *= 2 - on_diagonal
            parts *= products.reshape(len(products), -1)
            variances = parts.sum(axis=0)
            if centered is not None and has_small_strata:
                for chunk in split_for_cache(len(counts), 4 * design.unit_count):
                    variances[chunk] -= design.compute_between_strata_squares(
                        counts[chunk], gradient.T[chunk] @ centered
                    )
            variances[variances <= _ROUNDING_TOLERANCE * np.abs(parts, out=parts).sum(axis=0)] = 0
            return *self.compute_from_sums(sums, sums), np.sqrt(correction * variances).reshape(len(counts), -1)

        def studentize(batch: ResampleBatch) -> tuple[Array, Array]:
            chunks = split_for_cache(len(batch), 4 * width * len(self.terms))
            outputs = parallel_map(studentize_chunk, (batch.unit_counts[chunk] for chunk in chunks))
            values, is_reliable, errors = map(np.concatenate, zip(*outputs, strict=True))
            return self.recompute_unreliable(values, is_reliable, partial(self.compute_replicate, batch)), errors

        return studentize


class RatioEstimator(MomentStatistic):
    """The weighted sum of the last column over that of the `denominator`, which is a column of ones if it is None."""


class Mean(RatioEstimator):
    """The mean of a column."""

    name = "mean"

    @property
    def mean_column(self) -> Column:
        return self.columns[0]

    def compute_value(self, moments: Moments) -> Array:
        mean: Array = self.centers[0] + moments.means[0]
        return mean

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        return [1], []

    def compute_formula_se(self) -> Array:
        variance = Variance(*self.columns, buckets=self.buckets, frequencies=self.frequencies)
        se: Array = np.sqrt(variance.estimate / self.row_count)
        return se


class Variance(MomentStatistic):
    """The unbiased variance of a column."""

    name, products, scale = "var", ((0, 0),), LOG
    needs_centering = True
    variance_exponent: int | None = 1

    def compute_value(self, moments: Moments) -> Array:
        variance: Array = moments.comoments[0] / moments.degrees_of_freedom
        return variance

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        return [], [1 / moments.degrees_of_freedom]


class StandardDeviation(Variance):
    """The square root of the unbiased variance."""

    name, variance_exponent = "sd", 2

    def compute_value(self, moments: Moments) -> Array:
        sd: Array = np.sqrt(super().compute_value(moments))
        return sd

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        return [], [1 / (2 * value * moments.degrees_of_freedom)]


class Covariance(Variance):
    """The unbiased covariance of two columns."""

    name, products, scale = "cov", ((0, 1),), LINEAR
    variance_exponent = None


class Correlation(MomentStatistic):
    """Pearson's correlation of two columns."""

    name, products, scale = "cor", ((0, 1), (0, 0), (1, 1)), FISHER_Z
    needs_centering = is_tested_against_zero = True

    def compute_value(self, moments: Moments) -> Array:
        xy, xx, yy = moments.comoments
        sd_product = np.sqrt(xx) * np.sqrt(yy)
        return np.where(sd_product > 0, (xy / sd_product).clip(-1, 1), np.nan)

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        _, xx, yy = moments.comoments
        return [], [1 / (np.sqrt(xx) * np.sqrt(yy)), -value / (2 * xx), -value / (2 * yy)]

    def explain_undefined(self, term: int) -> str:
        narrowest = min(self.columns, key=lambda column: float(np.ptp(column.values)))
        if np.ptp(narrowest.values):  # its squares underflow
            return f"{quote(narrowest.name)} varies too little to compute a correlation"
        return f"{quote(narrowest.name)} is constant, so it has no correlation"


class Ratio(RatioEstimator):
    """The mean of `y` over the mean of `x`."""

    name = "ratio"

    def __init__(
        self,
        x: Column,
        y: Column,
        weights: Array | None = None,
        buckets: Buckets | None = None,
        frequencies: Array | None = None,
    ) -> None:
        self.rounding = 4 * EPSILON * estimate_medians(np.abs(x.values))
        super().__init__(x, y, weights=weights, buckets=buckets, frequencies=frequencies)
        self.terms = [self.terms[0]._replace(name=f"{y.name}/{x.name}")] * len(self.terms)

    @property
    def denominator(self) -> Column:
        return self.columns[0]

    def compute_value(self, moments: Moments) -> Array:
        x, y = (center + mean for center, mean in zip(self.centers, moments.means, strict=True))
        return np.where(np.abs(x) > self.rounding, y / x, np.nan)

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        x = self.centers[0] + moments.means[0]
        return [-value / x, 1 / x], []

    def explain_undefined(self, term: int) -> str:
        return f"{quote(self.columns[0].name)} sums to zero"


class Alpha(MomentStatistic):
    """The weight of `x` in the minimum-variance mix of `x` and `y`.

    It is computed as cov(y − x, y) / var(y − x), which avoids the cancellation in the textbook formula.
    """

    name, products = "alpha", ((0, 1), (0, 0))

    def __init__(
        self,
        x: Column,
        y: Column,
        weights: Array | None = None,
        buckets: Buckets | None = None,
        frequencies: Array | None = None,
    ) -> None:
        self.rounding = 2 * EPSILON * np.maximum(np.abs(x.values).max(axis=0), np.abs(y.values).max(axis=0))
        super().__init__(x, y, weights=weights, buckets=buckets, frequencies=frequencies)

    def get_variables(self, data: ColumnSet, rows: Rows) -> list[Array]:
        x, y = super().get_variables(data, rows)
        return [y - x, y]

    def compute_from_sums(self, sums: Array, scale: Array) -> tuple[Array, Array]:
        values, is_reliable = super().compute_from_sums(sums, scale)
        # `rounding` may come from an outlier that these rows lack.
        return values, is_reliable & ~np.isnan(values).any(axis=1)

    def compute_value(self, moments: Moments) -> Array:
        numerator, denominator = moments.comoments
        return np.where(denominator > moments.weight * self.rounding**2, numerator / denominator, np.nan)

    def compute_gradient(self, moments: Moments, value: Array) -> MomentGradient:
        denominator = moments.comoments[1]
        return [], [1 / denominator, -value / denominator]

    def explain_undefined(self, term: int) -> str:
        x, y = (quote(column.name) for column in self.columns)
        return f"{x} minus {y} is constant, so every mix of the two has the same variance and alpha is undefined"
