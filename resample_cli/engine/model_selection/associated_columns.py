"""Find the sets of columns that nearly determine one another.

Permuting one column of such a set gives rows unlike any real one, at which a model extrapolates; or the model relies on
the others, and each seems useless (Hooker, Mentch and Zhou, "Unrestricted permutation forces extrapolation", 2021).
"""

from collections.abc import Sequence

import numpy as np

from resample_cli.columns import Array, Column

MIN_CORRELATION = 0.9
_MIN_PARTIAL_CORRELATION = 0.95
_MAX_SAMPLE_ROWS = 4000
_MAX_LEVELS, _MIN_ROWS_PER_DIMENSION = 100, 5  # a wider column is associated with any other by chance
_RIDGE = 1e-8  # makes the correlation matrix of collinear columns invertible


def find_associated_sets(columns: Sequence[Column], rng: np.random.Generator) -> list[list[int]]:
    """Partition the indices of `columns` into the connected components of strong association.

    Two columns are linked by their correlation, of values or of ranks; for a categorical column that is the correlation
    ratio or Cramér's V. Their partial correlation links a total with its parts.
    """
    row_count = len(columns[0].values)
    rows = np.sort(rng.choice(row_count, min(row_count, _MAX_SAMPLE_ROWS), replace=False))
    sample = [column.take(rows) for column in columns]
    bases = list(map(_build_basis, sample))
    rank_bases = [
        basis if column.levels else _build_basis(_convert_to_ranks(column))
        for column, basis in zip(sample, bases, strict=True)
    ]
    is_linked = np.maximum(_compute_associations(bases), _compute_associations(rank_bases)) >= MIN_CORRELATION
    vectors = [index for index, basis in enumerate(bases) if len(basis) == 1]
    if 2 < len(vectors) <= len(rows) / _MIN_ROWS_PER_DIMENSION:
        matrix = np.vstack([bases[index] for index in vectors])
        precision = np.linalg.inv(matrix @ matrix.T + _RIDGE * np.eye(len(vectors)))
        scales = np.sqrt(precision.diagonal())
        is_linked[np.ix_(vectors, vectors)] |= np.abs(precision) >= _MIN_PARTIAL_CORRELATION * np.outer(scales, scales)
    components = np.arange(len(columns))
    for index, links in enumerate(is_linked):
        components[np.isin(components, components[links])] = components[index]
    return [np.flatnonzero(components == component).tolist() for component in dict.fromkeys(components.tolist())]


def _convert_to_ranks(column: Column) -> Column:
    _, codes, counts = np.unique(column.values, return_inverse=True, return_counts=True)
    return column._replace(values=(counts.cumsum() - counts / 2)[codes])


def _build_basis(column: Column) -> Array:
    """Return (dimensions, rows): an orthonormal basis of the centered column, or of its dummy variables."""
    values, distinct = column.values, np.unique(column.values)
    max_level_count = min(_MAX_LEVELS, max(len(values) / _MIN_ROWS_PER_DIMENSION, 2))
    if len(distinct) == 1 or (column.levels and len(distinct) > max_level_count):
        return np.zeros((0, len(values)))
    matrix = np.equal.outer(values, distinct[1:]) if column.levels else values[:, None]
    basis: Array = np.linalg.qr(matrix - matrix.mean(axis=0))[0].T
    return basis


def _compute_associations(bases: Sequence[Array]) -> Array:
    """Return (columns, columns): the root mean square of each pair's canonical correlations."""
    matrix, widths = np.vstack(bases), np.array(list(map(len, bases)))
    membership = np.repeat(np.eye(len(bases)), widths, axis=1)
    squares = membership @ np.square(matrix @ matrix.T) @ membership.T
    associations: Array = np.sqrt(squares / np.minimum.outer(widths, widths).clip(min=1))
    return associations
