"""The model columns of a design in which categorical predictors with many levels stay integer codes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import Backend
from resample_cli.engine.design_matrix.codings import DummyEncoder
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import Factor
from resample_cli.engine.numerics.split_matrix import SplitMatrix


class CodedColumns:
    """The dummy variables of `factors`, which are used without being formed.

    Positions count 1, the model's columns and the response. `dense_positions` are those of all but the dummy variables,
    and `largest_positions` those of the factor with the most levels.
    """

    def __init__(
        self, design: DesignMatrixSpec, factors: Sequence[Factor], predictors: Sequence[Column], backend: Backend
    ) -> None:
        terms = design.get_terms(predictors)
        coded_terms = [term for term in terms if len(term) == 1 and term[0] in factors]
        self.predictors = [factor.predictor for (factor,) in coded_terms]
        self.encoders = [DummyEncoder(predictors[index], backend) for index in self.predictors]

        def get_dense_design(term_count: int) -> DesignMatrixSpec:
            return replace(design, formula_terms=[term for term in terms[:term_count] if term not in coded_terms])

        self.dense_encoding = get_dense_design(len(terms)).build_encoding(predictors, backend)
        self.positions: list[slice] = []
        dummy_count = 0
        for term, encoder in zip(coded_terms, self.encoders, strict=True):
            earlier_names = get_dense_design(terms.index(term)).build_encoding(predictors, backend).names
            start = 1 + len(earlier_names) + dummy_count
            self.positions.append(slice(start, start + len(encoder.levels)))
            dummy_count += len(encoder.levels)
        self.dummy_positions = np.r_[tuple(self.positions)]
        all_positions = np.arange(len(self.dense_encoding.names) + dummy_count + 2)
        self.dense_positions = np.delete(all_positions, self.dummy_positions)
        self.largest_positions = max((all_positions[positions] for positions in self.positions), key=len)
        self._other_positions = np.delete(all_positions, self.largest_positions)

    def build_matrix(self, dense: Array, predictors: Sequence[Column], rows: Rows) -> tuple[SplitMatrix, Array]:
        """Return the matrix of training `rows`, and the index in it of each position.

        `dense` has the columns at `dense_positions`, with or without the response.
        """
        codes = [predictors[index].values[rows] for index in self.predictors]
        matrix = SplitMatrix(dense, codes, [len(encoder.is_unseen) for encoder in self.encoders])
        indices = np.empty(len(dense) + len(self.dummy_positions), int)
        indices[self.dense_positions[: len(dense)]] = np.arange(len(dense))
        for positions, levels, encoder in zip(self.positions, matrix.level_slices, self.encoders, strict=True):
            indices[positions] = levels.start + encoder.levels
        return matrix, indices

    def compute_sums(self, dense: Array, predictors: Sequence[Column], rows: Rows, weights: Array) -> Array:
        """Return the rows of the cross-product matrix that are not at `largest_positions`. They determine the rest."""
        matrix, indices = self.build_matrix(dense, predictors, rows)
        sums: Array = matrix.gram(weights).take(indices[self._other_positions], axis=0).take(indices, axis=1)
        return sums

    def expand_cross_products(self, sums: Array) -> Array:
        """Return the whole cross-product matrix for each of `sums`."""
        products, largest = np.zeros((*sums.shape[:-2], sums.shape[-1], sums.shape[-1])), self.largest_positions
        products[..., self._other_positions, :], products[..., self._other_positions] = sums, sums.mT
        products[..., largest, largest] = sums[..., 0, largest]
        return products

    def add_effects(self, combined: Array, matrix: Array, predictors: Sequence[Column], rows: Array) -> None:
        """Add to `combined` (combinations, *rows) the dummies' part of the combinations in `matrix`.

        `matrix` is (combinations, positions), or one such for each fold. An unseen level gets the training average.
        """
        for index, positions, encoder in zip(self.predictors, self.positions, self.encoders, strict=True):
            effects, codes = np.zeros((*matrix.shape[:-1], len(encoder.is_unseen))), predictors[index].values[rows]
            effects[..., encoder.levels] = matrix[..., positions]
            effects[..., encoder.is_unseen] = (matrix[..., positions] @ encoder.proportions)[..., None]
            if matrix.ndim == 2:
                combined += effects.take(codes, axis=1)
            else:
                combined += np.take_along_axis(effects, codes[:, None], axis=2).swapaxes(0, 1)
