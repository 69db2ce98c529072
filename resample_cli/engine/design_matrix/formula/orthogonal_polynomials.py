"""The coding of R's poly(): polynomials that are orthonormal over all rows."""

from typing import NamedTuple

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.backend import Backend, ColumnSet
from resample_cli.engine.design_matrix.codings import ColumnBlock, NewtonBasis, PolynomialCoding
from resample_cli.engine.design_matrix.orthonormal_basis import OrthonormalBasis
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.numerics.double_double import (
    AnyPrecisionArray,
    Precision,
    assign_values,
    get_precision,
    to_double_double,
)
from resample_cli.engine.numerics.linalg import transform_columns


class _OrthogonalBlock(NamedTuple):
    """The `ColumnBlock` of the orthonormal polynomials, as linear combinations of a Newton basis."""

    powers: NewtonBasis
    # Shape (polynomials, powers + 1), with the constant first. A degree that the data can't support has a zero row.
    transform: AnyPrecisionArray

    @property
    def indices(self) -> range:
        return range(1, len(self.transform) + 1)

    def fill_columns(self, out: AnyPrecisionArray, slots: list[int], values: Array) -> None:
        powers = get_precision(out, self.transform)(np.ones((self.transform.shape[1], *values.shape)))
        self.powers.fill_columns(powers, list(self.powers.indices), values)
        assign_values(out, slots, transform_columns(self.transform, powers))


class OrthogonalPolynomial(PolynomialCoding):
    """The polynomials of `column` up to `degree`, with each row counted `frequencies` times."""

    def __init__(self, column: Column, backend: Backend, degree: int, frequencies: Array | None) -> None:
        self.column, self.backend, self.degree, self.frequencies = column, backend, degree, frequencies
        self._basis_by_precision: dict[Precision, tuple[NewtonBasis, AnyPrecisionArray]] = {}

    def _get_basis(self, precision: Precision) -> tuple[NewtonBasis, AnyPrecisionArray]:
        """Return the Newton basis of all rows and its orthonormalizing transform. Lazy, as most runs need neither."""
        if precision not in self._basis_by_precision:
            basis = OrthonormalBasis(
                DesignMatrixSpec(self.degree), ColumnSet([self.column], weights=self.frequencies), self.backend
            )
            [powers] = basis.features.blocks.values()
            assert isinstance(powers, NewtonBasis)
            self._basis_by_precision[precision] = (
                powers,
                basis.compute_double_double_transform() if precision is to_double_double else basis.transform,
            )
        return self._basis_by_precision[precision]

    def build_raw_block(self, count: int, precision: Precision) -> ColumnBlock:
        powers, transform = self._get_basis(precision)
        padded = get_precision(transform)(np.zeros((self.degree + 1, transform.shape[1])))
        padded[: len(transform)] = transform
        return _OrthogonalBlock(powers, padded[1 : count + 1])

    def compute_expansion(self, conditioned: ColumnBlock, count: int, precision: Precision) -> AnyPrecisionArray:
        assert isinstance(conditioned, NewtonBasis)
        powers, transform = self._get_basis(precision)
        precision = get_precision(transform, precision(0))
        rank = min(len(transform), count + 1)
        # Invert the triangular `transform` by forward substitution, to express each power in the polynomials.
        loadings = precision(np.eye(count + 1))
        for power in range(rank):
            loadings[power] -= transform[power, :power] @ loadings[:power]
            loadings[power] /= transform[power, power]
        loadings[:, 0] *= transform[0, 0]  # the constant is 1, and not of unit length
        matrix: AnyPrecisionArray = conditioned.compute_change_of_basis(*powers.pad_nodes(count), precision) @ loadings
        return matrix
