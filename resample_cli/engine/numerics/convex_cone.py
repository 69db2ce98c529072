"""The extreme rays of a convex cone: the fewest vectors whose non-negative combinations give all the others."""

import numpy as np

from resample_cli.columns import Array

_DISTANCE_TOLERANCE = 1e-11  # a unit vector this close to the cone is inside it, up to rounding
_BLOCK_SIZE = 2048  # vectors; testing so many against a simplex costs no more than finding the simplex


def find_extreme_rays(vectors: Array, axis: Array) -> Array:
    """Return the indices of the columns of (p, n) `vectors` that generate the cone of all the columns.

    The (p,) `axis` must point into that cone. Vectors are visited from the farthest from it, and tested for membership
    by non-negative least squares. Each simplicial cone that this finds then eliminates many vectors with one matrix
    product.
    """
    unit_vectors = vectors / np.linalg.norm(vectors, axis=0)
    outermost_first = np.argsort(axis @ unit_vectors, kind="stable")
    rays = [outermost_first[0]]
    for start in range(1, len(outermost_first), _BLOCK_SIZE):
        remaining = outermost_first[start : start + _BLOCK_SIZE]
        while len(remaining):
            index, remaining = remaining[0], remaining[1:]
            simplex = _find_enclosing_simplex(unit_vectors[:, index], unit_vectors[:, rays])
            if simplex is None:
                rays.append(index)
            elif simplex.shape[1] == len(unit_vectors):
                remaining = remaining[(np.linalg.inv(simplex) @ unit_vectors[:, remaining]).min(axis=0) < 0]
    for index in rays[::-1]:  # a ray added later may have made this one redundant
        others = [other for other in rays if other != index]
        if others and _find_enclosing_simplex(unit_vectors[:, index], unit_vectors[:, others]) is not None:
            rays = others
    return np.array(rays)


def _find_enclosing_simplex(unit_vector: Array, generators: Array) -> Array | None:
    """Return linearly independent `generators` whose cone contains `unit_vector`, or None if there are none."""
    from scipy.optimize import nnls

    weights, distance = nnls(generators, unit_vector, maxiter=100 * generators.shape[1])
    return generators[:, weights > 0] if distance < _DISTANCE_TOLERANCE else None
