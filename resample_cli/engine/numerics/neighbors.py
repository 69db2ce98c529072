"""Exact nearest-neighbor search in Euclidean distance. Points and queries are (count, dimensions) arrays."""

import math

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.numerics.chunks import CACHE_FLOATS, split_for_cache

_MAX_CACHED_INDICES = 1 << 25  # 128 MB
_MIN_POINTS_PER_ORTHANT = 200  # a k-d tree prunes only when there are many more points than 2 ** dimensions
_MIN_QUERY_BATCH = 256  # in one matrix product of a brute-force search


def find_distinct_points(points: Array) -> tuple[Array, Array]:
    """Return one row index for each distinct point, and the index of each row's distinct point.

    Merging duplicates keeps the search fast on data with many ties.
    """
    if any(np.diff(np.sort(column)).all() for column in points.T):
        return np.arange(len(points)), np.arange(len(points))
    codes = np.zeros(len(points), np.int64)
    for column in points.T:
        values, ranks = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + ranks, return_inverse=True)[1]
        if codes.max() + 1 == len(points):
            break
    rows = np.empty(codes.max() + 1, np.int64)
    rows[codes] = np.arange(len(points))
    return rows, codes


class KDTreeSearch:
    """Search with SciPy's k-d tree, for many points in few dimensions."""

    def __init__(self, points: Array) -> None:
        from scipy.spatial import cKDTree

        self.points = points
        self.tree = cKDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)

    def find_nearest(self, queries: Array, count: int) -> tuple[Array, Array]:
        """Return the (queries, count) distances and indices of the nearest points, nearest first."""
        distances, indices = self.tree.query(queries, count)
        return np.reshape(distances, (-1, count)), np.reshape(indices, (-1, count))


class BruteForceSearch:
    """Search by a single-precision matrix product, then recompute the nearest distances in double precision.

    The product gives a lower bound on the distance to each block of consecutive points. Only the nearest blocks are
    searched exactly, and the bound of the next block proves that no nearer point was missed.
    """

    def __init__(self, points: Array) -> None:
        self.points = points
        # Scaling the squared norms down by more than the rounding error makes each distance a lower bound.
        self._norm_scale = 1 - 4 * (points.shape[1] + 3) * float(np.finfo(np.float32).eps)
        self._augmented_points = np.column_stack([-2 * points, np.vecdot(points, points) * self._norm_scale]).astype(
            np.float32
        )

    def find_nearest(self, queries: Array, count: int) -> tuple[Array, Array]:
        """Return the (queries, count) distances and indices of the nearest points, nearest first."""
        # This size balances the cost of ranking all blocks against that of searching `count` of them exactly.
        block_size = max(int(math.sqrt(len(self.points) / (count * self.points.shape[1])) * 1.5), 1)
        chunks = split_for_cache(
            len(queries),
            len(self.points) // block_size + count * block_size * self.points.shape[1] // 2,
            _MIN_QUERY_BATCH,
        )
        distances, indices = zip(
            *(self._search_blocks(queries[chunk], count, block_size, count + 1) for chunk in chunks), strict=True
        )
        return np.vstack(distances), np.vstack(indices)

    def _search_blocks(self, queries: Array, count: int, block_size: int, block_count: int) -> tuple[Array, Array]:
        """Search each query's `block_count` nearest blocks, and twice as many where that is inconclusive."""
        bounds = self._compute_block_bounds(queries, block_size)
        block_count = min(block_count, bounds.shape[1] - 1)
        order = bounds.argpartition(block_count, axis=1)
        indices = (order[:, :block_count, None] * block_size + np.arange(block_size)).reshape(len(queries), -1)
        offsets = self.points.take(indices, axis=0, mode="clip") - queries[:, None]
        squared_distances = np.where(indices < len(self.points), np.einsum("qpd,qpd->qp", offsets, offsets), np.inf)
        nearest = squared_distances.argpartition(count - 1, axis=1)[:, :count]
        squared_distances, indices = (
            np.take_along_axis(squared_distances, nearest, 1),
            np.take_along_axis(indices, nearest, 1),
        )
        # Order ties by index, so that the result doesn't depend on the other queries.
        nearest = np.lexsort((indices, squared_distances))
        squared_distances, indices = (
            np.take_along_axis(squared_distances, nearest, 1),
            np.take_along_axis(indices, nearest, 1),
        )
        excluded_bounds = (
            bounds[np.arange(len(queries)), order[:, block_count]] + np.vecdot(queries, queries) * self._norm_scale
        )
        distances = np.sqrt(squared_distances)
        if len(unresolved := np.flatnonzero(squared_distances[:, -1] > excluded_bounds)):
            distances[unresolved], indices[unresolved] = self._search_blocks(
                queries[unresolved], count, block_size, 2 * block_count
            )
        return distances, indices

    def _compute_block_bounds(self, queries: Array, block_size: int) -> Array:
        """Return (queries, blocks + 1) lower bounds on the squared distance, minus the query's squared norm.

        The last column is an infinite sentinel.
        """
        augmented_queries = np.column_stack([queries, np.ones(len(queries))]).T.astype(np.float32)
        full_block_count = len(self.points) // block_size
        bounds = np.full((-(-len(self.points) // block_size) + 1, len(queries)), np.inf, np.float32)
        for chunk in split_for_cache(full_block_count, 2 * block_size * len(queries)):
            products = self._augmented_points[chunk.start * block_size : chunk.stop * block_size] @ augmented_queries
            products.reshape(-1, block_size, len(queries)).min(axis=1, out=bounds[chunk])
        bounds[full_block_count] = (self._augmented_points[full_block_count * block_size :] @ augmented_queries).min(
            axis=0, initial=np.inf
        )
        return np.ascontiguousarray(bounds.T)


def build_search(points: Array) -> KDTreeSearch | BruteForceSearch:
    """Return the faster search for the shape of `points`."""
    return KDTreeSearch(points) if _is_tree_faster(points) else BruteForceSearch(points)


def _is_tree_faster(points: Array) -> bool:
    return bool(len(points) > _MIN_POINTS_PER_ORTHANT * 2 ** points.shape[1])


def sort_for_locality(points: Array) -> tuple[Array, Array]:
    """Return `points` in k-d tree order if that speeds up a search, and the new index of each point."""
    order, new_indices = np.arange(len(points)), np.empty(len(points), np.intp)
    if points.size > CACHE_FLOATS and _is_tree_faster(points):
        order = KDTreeSearch(points).tree.indices
    new_indices[order] = np.arange(len(points))
    return points.take(order, axis=0), new_indices


class NeighborCache:
    """The nearest neighbors of a search's own points, cached as far as they fit in memory."""

    def __init__(self, search: KDTreeSearch | BruteForceSearch, neighbor_count: int) -> None:
        self.search, self.neighbor_count = search, neighbor_count
        capacity = min(len(search.points), _MAX_CACHED_INDICES // neighbor_count)
        self._indices, self._radii = np.empty((capacity, neighbor_count), np.int32), np.full(len(search.points), np.nan)

    def get_neighbors(self, point_indices: Array) -> tuple[Array, Array]:
        """Return the (points, neighbor_count) neighbor indices, nearest first, and each last neighbor's distance."""
        radii = self._radii[point_indices]
        indices = self._indices.take(point_indices, axis=0, mode="clip").astype(np.intp)
        if len(uncached := np.flatnonzero(np.isnan(radii))):
            distances, indices[uncached] = self.search.find_nearest(
                self.search.points[point_indices[uncached]], self.neighbor_count
            )
            radii[uncached], cacheable = distances[:, -1], uncached[point_indices[uncached] < len(self._indices)]
            self._indices[point_indices[cacheable]] = indices[cacheable]
            # Write the radii last: they signal to other threads that the indices are complete.
            self._radii[point_indices[cacheable]] = radii[cacheable]
        return indices, radii
