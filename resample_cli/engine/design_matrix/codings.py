"""Codings, which expand one variable into a block of columns, and the products that combine blocks.

Each column of a block has an index, and index 0 denotes the constant.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from resample_cli.columns import Array, Column, Rows, count_rows
from resample_cli.engine.backend import Backend
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.numerics.double_double import AnyPrecisionArray, Precision
from resample_cli.engine.numerics.linalg import estimate_median

Key = TypeVar("Key", bound=Hashable)

_NODE_SAMPLE_SIZE = 16_000  # the size of the subsample from which nodes are chosen
_TAIL_SIZE = 160  # the values at each end of that subsample that count as a tail


class ColumnBlock(Protocol):
    """A block of columns computed from one predictor."""

    @property
    def indices(self) -> Sequence[int]: ...

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], values: Array) -> None:
        """Evaluate the column of each of `indices` at `values`, and write the i-th of them to `out[slots[i]]`."""


class Coding(ABC):
    """An expansion of a numeric predictor into raw columns, with a better conditioned equivalent for fitting."""

    @abstractmethod
    def build_raw_block(self, count: int, precision: Precision) -> ColumnBlock:
        """Return the first `count` raw columns: those whose coefficients are reported."""

    @abstractmethod
    def build_conditioned_block(self, values: Array, count: int) -> ColumnBlock:
        """Return columns that, with the constant, have the same span on `values` as the first `count` raw ones."""

    @abstractmethod
    def compute_expansion(self, conditioned: ColumnBlock, count: int, precision: Precision) -> AnyPrecisionArray:
        """Return the (count + 1, count + 1) matrix whose rows express the `conditioned` columns in the raw ones."""

    @abstractmethod
    def get_required_indices(self, index: int) -> range:
        """Return the other raw columns that conditioned column `index` involves, which the model must also have."""


class NewtonBasis:
    """The scaled Newton polynomials (x − z₀)(x − z₁)…, whose nodes are data values in Leja order.

    The degree is limited by the number of distinct values. Each entry is accurate to a few roundings for any offset or
    tail, and the columns are far from collinear.
    """

    def __init__(self, values: Array, degree: int) -> None:
        self.nodes = [estimate_median(values)]
        self.scales: list[float] = []
        values = _subsample_node_candidates(values, degree)
        product, chunks = np.ones(len(values)), split_for_cache(len(values), 4)
        scale = 1.0
        while len(self.scales) < degree:
            peak, node = 0.0, 0.0
            for chunk in chunks:
                factor = values[chunk] - self.nodes[-1]
                factor *= scale
                product[chunk] *= factor
                row = np.abs(product[chunk], out=factor).argmax()
                if factor[row] > peak:
                    peak, node = float(factor[row]), float(values[chunk][row])
            if peak < np.finfo(float).tiny:  # every value is a node
                break
            scale = 1 / peak
            self.nodes.append(node)
            self.scales.append(scale)
        self.indices = range(1, len(self.scales) + 1)

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], values: Array) -> None:
        """Write the polynomials of degree 1, 2, … at `values` to `slots` of `out`."""
        for power, slot in enumerate(slots):
            np.subtract(values, self.nodes[power], out=out[slot])
            out[slot] *= self.scales[power]
            if power:
                out[slot] *= out[slots[power - 1]]

    def pad_nodes(self, count: int) -> tuple[Array, Array]:
        """Return the nodes and scales of `count` polynomials. Those beyond the last node are zero on the data."""
        nodes, scales = [*self.nodes, *[0] * count][:count], [*self.scales, *[1] * count][:count]
        return np.array(nodes, float), np.array(scales, float)

    def compute_change_of_basis(self, nodes: Array, scales: Array, precision: Precision) -> AnyPrecisionArray:
        """Return the matrix whose rows express these polynomials, from degree 0, in those of `nodes` and `scales`."""
        count = len(nodes)
        matrix = precision(np.zeros((count + 1, count + 1)))
        matrix[0, 0] = 1
        for power, (node, scale) in enumerate(zip(*self.pad_nodes(count), strict=True)):
            previous = matrix[power, :-1] * scale
            matrix[power + 1, 1:] = previous / scales
            matrix[power + 1, :-1] += previous * (precision(nodes) - node)
        return matrix


def _subsample_node_candidates(values: Array, degree: int) -> Array:
    """Return both tails and a subsample of the rest, or all `values` if a polynomial could grow between its points."""
    if len(values) < 4 * _NODE_SAMPLE_SIZE:
        return values
    bulk = np.sort(values[:: len(values) // _NODE_SAMPLE_SIZE])[_TAIL_SIZE:-_TAIL_SIZE]
    if np.diff(bulk).max() * degree**2 >= bulk[-1] - bulk[0]:
        return values
    return np.concatenate([bulk, values[(values < bulk[0]) | (values > bulk[-1])]])


class PolynomialCoding(Coding):
    """A coding whose columns are polynomials of increasing degree, conditioned as a `NewtonBasis`."""

    def build_conditioned_block(self, values: Array, count: int) -> NewtonBasis:
        return NewtonBasis(values, count)

    def get_required_indices(self, index: int) -> range:
        return range(index)


class _RawPowers:
    def __init__(self, count: int) -> None:
        self.indices = range(1, count + 1)

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], values: Array) -> None:
        out[slots[0]] = values
        for power in self.indices[1:]:
            out[slots[power - 1]] = out[slots[power - 2]] * values


class _RawPolynomialCoding(PolynomialCoding):
    """x, x², x³ and so on."""

    def build_raw_block(self, count: int, precision: Precision) -> ColumnBlock:
        return _RawPowers(count)

    def compute_expansion(self, conditioned: ColumnBlock, count: int, precision: Precision) -> AnyPrecisionArray:
        assert isinstance(conditioned, NewtonBasis)
        return conditioned.compute_change_of_basis(np.zeros(count), np.ones(count), precision)


RAW_POLYNOMIAL = _RawPolynomialCoding()


class DummyEncoder:
    """A dummy variable for each level that occurs in the rows of `backend`, except the first unless `keep_first`.

    A row with an unseen level gets the training mean of each dummy variable.
    """

    def __init__(self, column: Column, backend: Backend, keep_first: bool = False) -> None:
        counts = backend.count_levels(column)
        self.is_unseen = counts == 0
        self.levels = np.flatnonzero(counts)[0 if keep_first else 1 :]
        self.proportions = counts[self.levels] / counts.sum()
        all_levels = range(not keep_first, len(counts))  # a range is faster to search than a list
        self.indices: Sequence[int] = self.levels.tolist() if self.is_unseen.any() else all_levels

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], codes: Array) -> None:
        """Write the dummy variables of `codes` to `slots` of `out`, which must be consecutive."""
        if slots:
            block = out[slots[0] :][: len(slots)]
            block[...] = np.equal.outer(self.levels, codes)
            if self.is_unseen.any():
                block[:, self.is_unseen[codes]] = self.proportions[:, None]


class ColumnProducts(Generic[Key]):
    """Computes model columns as products of the columns of blocks.

    `blocks` maps a key to a predictor's index and its block. Each of `products` lists the (key, index) of the columns
    to multiply.
    """

    def __init__(
        self, blocks: Mapping[Key, tuple[int, ColumnBlock]], products: Sequence[Sequence[tuple[Key, int]]]
    ) -> None:
        self.column_count = len(products)
        # A block writes directly to its model columns if it can, or else to scratch slots, counted from the end.
        slot_by_column = {product[0]: slot for slot, product in enumerate(products) if len(product) == 1}
        self.block_slots: list[tuple[int, ColumnBlock, list[int]]] = []
        self.scratch_count = 0
        for key, (predictor, block) in blocks.items():
            slots = [slot_by_column.get((key, index), -1) for index in block.indices]
            # A `DummyEncoder` needs consecutive slots.
            if -1 in slots or (isinstance(block, DummyEncoder) and slots and slots[-1] - slots[0] != len(slots) - 1):
                self.scratch_count += len(slots)
                slots = list(range(-self.scratch_count, len(slots) - self.scratch_count))
                slot_by_column.update(zip(((key, index) for index in block.indices), slots, strict=True))
            self.block_slots.append((predictor, block, slots))
        factor_slots = ([slot_by_column[column] for column in product] for product in products)
        self.products = [(slot, factors) for slot, factors in enumerate(factor_slots) if factors != [slot]]

    def compute_columns(
        self, predictors: Sequence[Column], rows: Rows, precision: Precision, extra_count: int = 0
    ) -> AnyPrecisionArray:
        """Return the (columns + extra_count, *rows.shape) matrix. The caller fills the extra columns."""
        shape = (count_rows(rows),) if isinstance(rows, slice) else rows.shape
        buffer = precision(np.empty((self.column_count + extra_count + self.scratch_count, *shape)))
        for predictor, block, slots in self.block_slots:
            block.fill_columns(buffer, slots, predictors[predictor].values[rows])
        for slot, factors in self.products:
            buffer[slot] = buffer[factors[0]] if factors else 1
            for factor in factors[1:]:
                buffer[slot] *= buffer[factor]
        return buffer[: self.column_count + extra_count]
