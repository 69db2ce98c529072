"""A sample: the rows that are resampled together, their design and their effective size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column, Rows, apply_frequencies, count_copies, count_rows, multiply_weights
from resample_cli.engine.bootstrap.leverage import compute_mean_leverage
from resample_cli.engine.sampling.design import SamplingDesign, build_sampling_design
from resample_cli.engine.statistics.base import StatisticInputs
from resample_cli.errors import quote
from resample_cli.messages.bootstrap import describe_oversized_block

_FINGERPRINT_ROWS = 1000


class SamplingSpec(NamedTuple):
    """The strata, clusters or block length of the whole data, and a function that locates a row for messages."""

    strata: Column | None
    clusters: Column | None
    block_length: int | None
    locate_row: Callable[[int], str]


@dataclass
class Sample:
    """The rows of one group or arm. `inputs` are sorted in the order of `design`."""

    inputs: StatisticInputs
    design: SamplingDesign
    rows: Rows  # indices into the whole data
    order: Rows  # the permutation of `rows` that `design` requires
    sampling: SamplingSpec
    location: str  # for messages, such as "where 'arm' is 'B'"; empty for the whole data
    singleton_stratum_count: int  # the number of strata with one unit, before any pooling
    is_paired: bool = False  # whether each row stands for a unit that was measured in two arms

    @property
    def is_iid(self) -> bool:
        """Whether the rows are independent and equally weighted."""
        return self.design.has_independent_rows and self.inputs.weights is None

    @property
    def row_count(self) -> int:
        """The number of rows, counting their copies."""
        return count_copies(slice(0, self.design.row_count), self.design.frequencies)

    @property
    def has_formula_se(self) -> bool:
        """Whether a textbook standard error applies, which it doesn't with clusters, blocks or sampling weights."""
        return self.design.cluster_bounds is None and not self.design.block_length and self.inputs.weights is None

    @property
    def added_noise(self) -> float:
        """The relative Monte Carlo error of a standard error from sources other than the resamples."""
        return 0

    @property
    def unit_name(self) -> str:
        """What messages call a unit."""
        if self.design.cluster_bounds is not None:
            return "group"
        return "block" if self.design.block_length else "pair" if self.is_paired else "row"

    def describe_unit(self, unit: int) -> str:
        """Return a phrase that identifies a unit in a message."""
        first_row = self.design.get_unit_rows(slice(unit, unit + 1)).start
        row = int(np.r_[self.rows][self.order][first_row])
        if clusters := self.sampling.clusters:
            strata = self.sampling.strata
            stratum = f" in stratum {quote(strata.levels[strata.values[row]])}" if strata else ""
            return f"group {quote(clusters.levels[clusters.values[row]])} of {quote(clusters.name)}{stratum}"
        return self.sampling.locate_row(row)

    def explain_too_small(self) -> str | None:
        """Return the reason that the sample is too small to resample, or None."""
        design = self.design
        if design.block_length and design.block_length >= design.row_count:
            return describe_oversized_block(design.block_length, design.row_count)
        if design.sample_size != len(design.stratum_bounds) - 1:
            return None
        if design.unit_count > 1:
            detail = " in each stratum"
        else:
            detail = "" if design.cluster_bounds is None else f", {self.describe_unit(0)}"
        return f"there is only one {self.unit_name}{detail}, so there is nothing to resample"

    @cached_property
    def _unit_proportions(self) -> Array | None:
        """Each unit's proportion of the total weight, or None if they are all equal."""
        design, weights = self.design, multiply_weights(self.inputs.weights, self.design.row_copies)
        if design.cluster_bounds is not None:
            weights = np.diff(design.cluster_bounds) if weights is None else design.sum_by_unit(weights)
        return None if weights is None else weights / apply_frequencies(weights, design.multiplicities).sum()

    @property
    def effective_units(self) -> float:
        """Kish's effective sample size: the number of equal units whose mean would be as precise."""
        proportions, multiplicities = self._unit_proportions, self.design.multiplicities
        unit_count = (
            self.design.sample_size
            if proportions is None
            else 1 / float(apply_frequencies(proportions, multiplicities) @ proportions)
        )
        return unit_count / (self.design.block_length or 1)

    @property
    def units_per_draw(self) -> float:
        """The mean number of rows or clusters in a unit of `design`, which is over 1 only for buckets."""
        return 1

    @property
    def true_effective_units(self) -> float:
        """`effective_units`, counted in rows or clusters even where buckets are drawn."""
        return self.effective_units * self.units_per_draw

    @property
    def inflation(self) -> float:
        """A mean's true standard error over its bootstrap standard error, which divides by n and not n − 1."""
        unit_count = self.effective_units
        return math.sqrt(unit_count / (unit_count - 1)) if unit_count > 1 else math.inf

    @cached_property
    def _leverage(self) -> tuple[float, float]:
        """The jackknife's scale and degrees of freedom, from the units' unequal sizes."""
        equal_trace = self.design.sample_size / (self.design.sample_size - 1)
        if self._unit_proportions is None:
            return 1, self.design.sample_size - 1
        trace, degrees_of_freedom = compute_mean_leverage(self._unit_proportions, self.design.multiplicities)
        if self.inputs.weights is not None:
            # A sampling weight doesn't reduce a row's noise, so its variance is proportional to the squared weight.
            variances = np.square(self._unit_proportions)
            all_variances = apply_frequencies(variances, self.design.multiplicities)
            return 1, min(degrees_of_freedom, float(all_variances.sum() ** 2 / (all_variances @ variances)))
        return math.sqrt(equal_trace / trace), degrees_of_freedom

    @property
    def jackknife_scale(self) -> float:
        """The factor that corrects the jackknife standard error, which large units bias upwards."""
        return self._leverage[0]

    @cached_property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of a standard error under this design."""
        if self.design.has_independent_rows and self.inputs.weights is None:
            return max(self.row_count - 1, 1)
        if self.design.block_length:
            return max(1.5 * (self.effective_units - 1), 1)  # overlapping blocks have 1.5 times as many
        return max(min(self._leverage[1], self.design.sample_size - len(self.design.stratum_bounds) + 1), 1)

    def compute_fingerprint(self) -> tuple[int, list[bytes]]:
        """Return a sort key that depends only on the sample's data."""
        arrays = [*(column.values for column in self.inputs.list_columns()), self.inputs.frequencies]
        return self.row_count, [array[:_FINGERPRINT_ROWS].tobytes() for array in arrays if array is not None]


def format_conditions(conditions: Sequence[str]) -> str:
    """Return "where A and B", or an empty string if there are no `conditions`."""
    return f"where {' and '.join(conditions)}" if conditions else ""


def build_sample(
    inputs: StatisticInputs, rows: Rows, sampling: SamplingSpec, conditions: Sequence[str], pool_singletons: bool
) -> Sample:
    """Return the sample of `rows`, given the `inputs` of those rows alone."""
    strata, clusters = (
        sampling.strata and sampling.strata.take(rows),
        sampling.clusters and sampling.clusters.take(rows),
    )
    order, design = build_sampling_design(count_rows(rows), strata, clusters, sampling.block_length, inputs.frequencies)
    singleton_count = int(np.count_nonzero(design.stratum_sizes == 1)) if strata else 0
    design = design.pool_singleton_strata() if pool_singletons and singleton_count else design
    return Sample(
        inputs if isinstance(order, slice) else inputs.take(order),
        design,
        rows,
        order,
        sampling,
        format_conditions(conditions),
        singleton_count,
    )
