"""The graph of spatial neighbours."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from threadpoolctl import threadpool_info

from spotweave.data import Layout, progress

_TIE = 1e-3  # Distances this close count as equal: far above float32 rounding, far below any real difference.
_MOST_TIES = 8
_LONG_EDGE = 3.0
_BLOCK = 2**16
_THREADED_FROM = 20_000


def spatial_graph(layout: Layout, n_neighbors: int = 6) -> sp.csr_array:
    """Symmetric 0/1 graph of nearest neighbours within each slice, without self-loops, in canonical order.

    Spots tied with the last neighbour are all kept, so a grid has no preferred direction and the unit of length does
    not matter. Edges far longer than those around either end (across a hole, between tissue cores) are dropped. The
    user's own graph, if there is one, replaces all of this, less any edge between slices.

    The graph is cached on the layout: do not change it.
    """
    if n_neighbors < 1:
        raise ValueError(f"The number of spatial neighbours must be at least 1, not {n_neighbors}.")
    if n_neighbors not in layout.graphs:
        if layout.edges is None:
            layout.graphs[n_neighbors] = _neighbour_graph(layout.xy, layout.slices, n_neighbors)
        elif layout.graphs:
            layout.graphs[n_neighbors] = next(iter(layout.graphs.values()))
        else:
            sources, targets = layout.edges.nonzero()
            keep = (layout.slices[sources] == layout.slices[targets]) & (sources != targets)
            layout.graphs[n_neighbors] = _symmetric(np.bincount(sources[keep], minlength=len(layout)), targets[keep])
    return layout.graphs[n_neighbors]


def local_graph(layout: Layout, rows: np.ndarray, n_neighbors: int) -> sp.csr_array:
    """The `spatial_graph` that the given rows, ascending, would have on their own. It is not cached."""
    if layout.edges is not None:
        return subgraph(spatial_graph(layout), rows)
    return _neighbour_graph(layout.xy[rows], layout.slices[rows], n_neighbors)


def mean_operator(graph: sp.csr_array, *, include_self: bool = True) -> sp.csr_array:
    """The matrix that averages over each spot's neighbours. A spot with none keeps its own value."""
    loops = np.ones(graph.shape[0], np.float32) if include_self else (np.diff(graph.indptr) == 0).astype(np.float32)
    operator = sp.csr_array(graph + sp.diags_array(loops, format="csr"))
    operator.data /= np.repeat(operator @ np.ones(graph.shape[0], operator.dtype), np.diff(operator.indptr))
    return operator


def with_halo(graph: sp.csr_array, rows: np.ndarray, hops: int) -> np.ndarray:
    """The given rows, followed by the other spots within ``hops`` edges of them, nearest ring first.

    With ``spots`` the result, ``hops`` products with ``graph[spots][:, spots]`` are exact on the first ``len(rows)``.
    """
    seen, rings = np.zeros(graph.shape[0], bool), [rows]
    for _ in range(hops):
        seen[rings[-1]] = True
        reached = graph[rings[-1]].indices
        rings.append(np.unique(reached[~seen[reached]]))
    return np.concatenate(rings)


def subgraph(graph: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """The graph among the given rows."""
    whole = len(rows) == graph.shape[0] and bool((np.diff(rows) == 1).all())
    return graph if whole else graph[rows][:, rows]


def edge_lengths(graph: sp.csr_array, xy: np.ndarray) -> np.ndarray:
    """The length of each stored edge, in the order of ``graph.indices``."""
    squares, axes = np.zeros(graph.nnz, np.float32), np.ascontiguousarray(xy.T, np.float32)
    for start in range(0, len(xy), _BLOCK):
        pointers = graph.indptr[start : start + _BLOCK + 1]
        edges = slice(pointers[0], pointers[-1])
        for axis in axes:
            steps = axis.take(graph.indices[edges]) - np.repeat(axis[start : start + _BLOCK], np.diff(pointers))
            squares[edges] += np.square(steps, out=steps)
    return np.sqrt(squares, out=squares)


def _neighbour_graph(xy: np.ndarray, slices: np.ndarray, k: int) -> sp.csr_array:
    """The graph of spots whose slices are contiguous."""
    borders = [0, *(np.flatnonzero(np.diff(slices)) + 1).tolist(), len(xy)]
    # As many threads as the numerical libraries may use, so that OMP_NUM_THREADS and threadpoolctl hold here too.
    threads = min((pool["num_threads"] for pool in threadpool_info()), default=1) if len(xy) > _THREADED_FROM else 1
    ranges = progress(pairwise(borders), "Graph", len(borders) - 1)
    parts = (part for start, end in ranges for part in _nearest(xy[start:end], k, start, threads))
    return _symmetric(*map(np.concatenate, zip(*parts, strict=True)))


def _symmetric(degrees: np.ndarray, targets: np.ndarray) -> sp.csr_array:
    """The 0/1 graph that holds each spot's edges to its targets in both directions."""
    pointers = np.append(0, degrees.cumsum()).astype(sp.get_index_dtype(maxval=2 * len(targets)))
    shape = len(degrees), len(degrees)
    # Each transposition sorts the rows, in linear time.
    inward = sp.csr_array((np.ones(len(targets), bool), targets, pointers), shape).T.tocsr()
    both = inward + inward.T
    # The sum's arrays have room for twice the edges, which a copy gives back.
    return sp.csr_array((np.ones(both.nnz, np.float32), both.indices.copy(), both.indptr), shape)


def _nearest(xy: np.ndarray, k: int, offset: int, threads: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block of a slice, how many neighbours its spots have, and those (plus ``offset``) row after row."""
    n = len(xy)
    k = min(k, n - 1)
    if k == 0:
        yield np.zeros(n, int), np.zeros(0, np.int32)
        return
    tree = KDTree(xy, balanced_tree=False, compact_nodes=False)
    threads = threads if n > _THREADED_FROM else 1
    found = [_query_with_ties(tree, start, k, threads) for start in progress(range(0, n, _BLOCK), "Neighbours")]
    reach = np.concatenate([block[0] for block in found])
    limit = _LONG_EDGE * np.maximum(reach, np.median(reach[reach > 0]) if reach.any() else 0)
    for _, degrees, targets, lengths in found:
        long = np.flatnonzero(lengths > limit[targets])
        sources = np.searchsorted(degrees.cumsum(), long, "right")
        yield degrees - np.bincount(sources, minlength=len(degrees)), np.delete(targets, long) + offset


def _query_with_ties(tree: KDTree, start: int, k: int, threads: int) -> tuple[np.ndarray, ...]:
    """For a block of spots: the distance of the k-th neighbour, the degrees, and the edges' targets and lengths."""
    points = tree.data[start : start + _BLOCK]
    shape = len(points), k + 1 + _MOST_TIES
    distances, neighbours = np.full(shape, np.inf, np.float32), np.full(shape, tree.n, np.int32)
    distances[:, : k + 2], neighbours[:, : k + 2] = tree.query(points, k + 2, workers=threads)
    farthest = distances[:, k] * (1 + _TIE)
    # Only the spots with a tie at rank k look further.
    tied = distances[:, k + 1] <= farthest
    distances[tied], neighbours[tied] = tree.query(points[tied], shape[1], workers=threads)
    keep = (distances <= farthest[:, None]) & (neighbours != np.arange(start, start + len(points))[:, None])
    return distances[:, k].copy(), keep.sum(1), neighbours[keep], distances[keep]
