"""The interface of a statistic, its inputs, and the tasks that build statistics from a set of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows, multiply_weights
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.sampling.batches import ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.errors import quote

if TYPE_CHECKING:
    from resample_cli.engine.sampling.buckets import Buckets

# With more units than this, the default jackknife deletes random groups of units instead of single ones.
_MAX_JACKKNIFE_VALUES = 1000


class Scale(NamedTuple):
    """A variance-stabilizing transformation, on which t intervals are computed."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    derivative: Callable[[Any], Any]  # of `forward`


LINEAR = Scale(lambda value: value, lambda value: value, lambda _: 1)
LOG = Scale(np.log, np.exp, np.reciprocal)
FISHER_Z = Scale(np.arctanh, np.tanh, lambda r: np.reciprocal(1 - r * r))


class StatisticInputs(NamedTuple):
    """The columns and weights of one sample. Each array has the shape (rows,)."""

    x: Sequence[Column]
    y: Column | None = None
    frame: Sequence[Column] = ()  # the columns that a user's function receives
    cluster_name: str | None = None  # the column of `frame` that holds the cluster ids
    weights: Array | None = None  # positive sampling weights
    buckets: Buckets | None = None  # if the data are out-of-core, and the columns hold only a pilot sample
    strata: Array | None = None  # each row's stratum, if `weights` standardize the strata's proportions
    frequencies: Array | None = None  # each row's number of copies: positive integers

    @property
    def total_weights(self) -> Array | None:
        """Each row's weight, summed over its copies."""
        return multiply_weights(self.weights, self.frequencies)

    def list_columns(self) -> list[Column]:
        """Return all input columns."""
        return [*self.x, *filter(None, [self.y]), *self.frame]

    def take(self, rows: Rows) -> StatisticInputs:
        """Return the inputs of a subset of the rows."""
        x, frame = ([column.take(rows) for column in columns] for columns in (self.x, self.frame))
        weights = None if self.weights is None else self.weights[rows]
        strata = None if self.strata is None else self.strata[rows]
        frequencies = None if self.frequencies is None else self.frequencies[rows]
        y = self.y and self.y.take(rows)
        return StatisticInputs(x, y, frame, self.cluster_name, weights, strata=strata, frequencies=frequencies)


class Term(NamedTuple):
    """The name of one value of a statistic, such as the mean of a column or one coefficient."""

    statistic: str
    name: str
    design: tuple[tuple[str, Any], ...] = ()  # for a coefficient: the parameters that identify its model
    treatment_coded_predictors: tuple[str, ...] = ()  # those whose reference level the coefficient depends on

    def describe(self) -> str:
        """Return the term's name in a message."""
        design = "".join(
            f" in {quote(value)}" if name == "formula" else f" at {name} {value}"
            for name, value in self.design
            if (name, value) != ("degree", 1)
        )
        return f"{self.statistic} of {quote(self.name)}{design}"


# Maps a batch to its (replicates, terms) values and their standard errors.
Studentizer = Callable[[ResampleBatch], tuple[Array, Array]]


class Statistic(ABC):
    """One or more values, the `terms`, computed from one sample. NaN marks an undefined value.

    A subclass sets `terms` and the (terms,) `estimate`, and defines `compute_on_rows`. It then gets the general
    methods: expanded BCa intervals, and permutation tests by recomputation.

    To get better ones, it overrides the attributes and methods below, or extends one of four interfaces:
    `MomentStatistic`, `RatioEstimator`, `OrderStatistic` or `Regression`. Callers test for those, and not for a
    particular statistic.
    """

    terms: Sequence[Term]
    estimate: Array
    warnings: Sequence[FitWarning] = ()

    is_thread_safe = True
    needs_row_indices = False  # whether it evaluates a resample's rows in order, and not their counts
    has_fast_jackknife = False  # whether `compute_jackknife` is one pass over the rows
    scale = LINEAR
    tail_fraction = 0.5  # of the rows, those on the smaller side of a quantile
    is_tested_against_zero = False  # whether the bootstrap gives a p-value even without a contrast
    ratio_name: str | None = None  # for a GLM: what the exponential of a term is called
    needs_centering = False  # whether a permutation test first subtracts the means of the arms and strata
    variance_exponent: int | None = None  # the power of it that is a variance, if any

    @property
    def mean_column(self) -> Column | None:
        """The column of which this statistic is the mean, or None."""
        return None

    @property
    def denominator(self) -> Column | None:
        """The column by whose mean this statistic divides, or None."""
        return None

    @property
    def supports_t_contrast(self) -> bool:
        """Whether a difference between two arms gets a symmetric t or bootstrap-t interval."""
        return False

    def list_rounded_columns(self) -> list[Array]:
        """Return the input columns whose rounding errors accumulate in the value."""
        return []

    @abstractmethod
    def compute_on_rows(self, rows: Array) -> Array:
        """Return the (terms,) values on `rows`, which may repeat. Every fast path must equal this reference."""

    def compute_on_frequencies(self, frequencies: Array) -> Array:
        """Return the values on this many copies of each row. Built-in statistics don't expand the copies."""
        return self.compute_on_rows(np.repeat(np.arange(len(frequencies)), frequencies))

    def compute_replicate(self, batch: ResampleBatch, replicate: int) -> Array:
        """Return the reference values of one replicate."""
        if batch.design.multiplicities is None and batch.design.row_copies is None:
            return self.compute_on_rows(batch.get_rows(replicate))
        return self.compute_on_frequencies(batch.design.count_rows(batch.unit_counts[replicate]))

    def compute_without_unit(self, design: SamplingDesign, unit: int) -> Array:
        """Return the reference values of one jackknife sample."""
        units, counts = slice(unit, unit + 1), design.get_unit_counts()
        if design.frequencies is None:
            return self.compute_on_rows(np.delete(np.arange(design.row_count), design.get_unit_rows(units)))
        counts[units] -= 1 if (deleted := design.count_deleted(units)) is None else deleted
        return self.compute_on_frequencies(design.count_rows(counts))

    def compute_on_samples(self, get_rows: Callable[[int], Array], count: int) -> Array:
        """Return the (count, terms) reference values on `get_rows(index)`, which any thread may call."""
        return np.array([self.compute_on_rows(get_rows(sample)) for sample in range(count)])

    def make_evaluator(self, design: SamplingDesign) -> Callable[[ResampleBatch], Array]:
        """Return a function from a batch of resamples to their (replicates, terms) values."""
        return lambda batch: np.array([self.compute_replicate(batch, index) for index in range(len(batch))])

    def compute_jackknife(self, design: SamplingDesign) -> Iterator[tuple[Array, Array]]:
        """Yield chunks, in stratum order, of each unit's stratum and the (units, terms) values without that unit."""
        if design.multiplicities is not None:
            values = np.array([self.compute_without_unit(design, unit) for unit in range(design.unit_count)])
            yield design.get_unit_strata(slice(0, design.unit_count)), values
            return
        group_count = design.unit_count
        if group_count > _MAX_JACKKNIFE_VALUES:
            group_count = min(design.jackknife_group_count, _MAX_JACKKNIFE_VALUES)
        sizes, rng = np.diff(design.stratum_bounds), np.random.default_rng(0)
        counts = np.minimum(np.maximum(group_count * sizes // design.unit_count, 3), sizes)  # a skewness needs three
        first_groups = np.cumsum(counts) - counts
        unit_groups = [
            first + rng.permutation(size) % count
            for first, size, count in zip(first_groups, sizes, counts, strict=True)
        ]
        row_groups = design.expand_to_rows(np.concatenate(unit_groups))
        if design.row_copies is None:
            values = self.compute_on_samples(lambda group: np.flatnonzero(row_groups != group), counts.sum())
        else:
            values = np.array(
                [
                    self.compute_on_frequencies(design.row_copies * (row_groups != group))
                    for group in range(counts.sum())
                ]
            )
        yield np.repeat(np.arange(len(sizes)), counts), values

    def make_studentizer(self, design: SamplingDesign) -> Studentizer | None:
        """Return an evaluator that also gives each replicate's standard error, or None if there is no formula."""
        return None

    def explain_undefined(self, term: int) -> str:
        """Return the reason that the estimate of term number `term` is undefined."""
        return "it is undefined on these rows"

    def compute_formula_se(self) -> Array:
        """Return the (terms,) textbook standard errors for i.i.d. rows, or NaN where there is no formula."""
        return np.full(len(self.terms), np.nan)

    def estimate_rounding_error(self, term: int) -> float:
        """Return a bound on the estimate's rounding error, if the replicates don't reflect that error."""
        return 0

    def recompute_unreliable(self, values: Array, is_reliable: Array, compute: Callable[[int], Array]) -> Array:
        """Overwrite `values[index]` with `compute(index)` wherever a fast path was not reliable, and return them."""
        for index in np.flatnonzero(~is_reliable):
            values[index] = compute(int(index))
        return values


class StatisticFactory(NamedTuple):
    """A function that builds the statistics of one sample."""

    build: Callable[[StatisticInputs], list[Statistic]]
    supports_weights: bool  # whether its statistics use `StatisticInputs.weights`
    supports_stacking: bool  # whether it takes the columns of many samples side by side, as a `MomentStatistic` does


class StatisticTask(NamedTuple):
    """The statistics to compute, and the rows that have no missing value in their columns."""

    inputs: StatisticInputs  # of those rows alone
    rows: Rows  # a slice only if they are all the rows
    factories: Sequence[StatisticFactory]
    backend: Backend | None = None  # of those rows; required if `inputs` hold only a pilot sample

    def build_statistics(self, inputs: StatisticInputs) -> list[Statistic]:
        """Return all of the task's statistics on `inputs`."""
        return [statistic for factory in self.factories for statistic in factory.build(inputs)]

    def select(self, backend: Backend) -> StatisticTask:
        """Return the task on the rows of `backend`. In memory, this task must have all of the table's rows."""
        x, y, weights, _ = backend.read(ColumnSet(self.inputs.x, self.inputs.y, self.inputs.weights))
        inputs = self.inputs._replace(x=x, y=y, weights=weights).take(backend.rows)
        return StatisticTask(inputs, backend.rows, self.factories, backend)

    def take(self, indices: Rows) -> StatisticTask:
        """Return the task on `indices` of its own rows. A slice stands for all of them."""
        if isinstance(indices, slice):
            return self
        return StatisticTask(
            self.inputs.take(indices), indices if isinstance(self.rows, slice) else self.rows[indices], self.factories
        )
