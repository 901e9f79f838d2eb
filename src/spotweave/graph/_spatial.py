"""The graph of spatial neighbours."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from spotweave.data import Layout, progress

_TIE = 1e-3  # Distances this close count as equal: far above float32 rounding, far below any real difference.
_MOST_TIES = 8
_LONG_EDGE = 3.0
_BLOCK = 2**18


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
            parts = [
                _nearest(layout.xy[rows], n_neighbors, rows.start) for rows in progress(layout.slice_rows, "Graph")
            ]
            degrees, targets = (np.concatenate(values) for values in zip(*parts, strict=True))
        else:
            sources, targets = layout.edges.nonzero()
            keep = (layout.slices[sources] == layout.slices[targets]) & (sources != targets)
            degrees, targets = np.bincount(sources[keep], minlength=len(layout)), targets[keep]
        pointers = np.append(0, degrees.cumsum()).astype(sp.get_index_dtype(maxval=2 * len(targets)))
        directed = sp.csr_array((np.ones(len(targets), bool), targets, pointers), (len(layout), len(layout)))
        directed.sort_indices()
        layout.graphs[n_neighbors] = (directed + directed.T).astype(np.float32)
    return layout.graphs[n_neighbors]


def mean_operator(graph: sp.csr_array, *, include_self: bool = True) -> sp.csr_array:
    """The matrix that averages over each spot's neighbours. A spot with none keeps its own value."""
    loops = np.ones(graph.shape[0], np.float32) if include_self else (np.diff(graph.indptr) == 0).astype(np.float32)
    operator = sp.csr_array(graph + sp.diags_array(loops, format="csr"))
    operator.data /= np.repeat(operator.sum(1), np.diff(operator.indptr))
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
    squares, degrees = np.zeros(graph.nnz, np.float32), np.diff(graph.indptr)
    for axis in xy.astype(np.float32).T:
        steps = axis[graph.indices]
        steps -= np.repeat(axis, degrees)
        squares += np.square(steps, out=steps)
    return np.sqrt(squares, out=squares)


def _nearest(xy: np.ndarray, k: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """For one slice, how many neighbours each spot has, and those neighbours (plus ``offset``) row after row."""
    n = len(xy)
    k = min(k, n - 1)
    if k == 0:
        return np.zeros(n, int), np.zeros(0, np.int32)
    tree = KDTree(xy, balanced_tree=False, compact_nodes=False)
    blocks = [slice(start, min(start + _BLOCK, n)) for start in range(0, n, _BLOCK)]
    found = [_query_with_ties(tree, np.arange(rows.start, rows.stop), k) for rows in blocks]
    reach = np.concatenate([distances[:, k] for distances, _ in found])
    typical = np.median(reach[reach > 0]) if reach.any() else 0
    limit = np.append(_LONG_EDGE * np.maximum(reach, typical), 0).astype(np.float32)
    degrees, targets = [], []
    for rows, (distances, neighbours) in zip(blocks, found, strict=True):
        keep = distances <= np.minimum(reach[rows, None] * (1 + _TIE), limit[neighbours])
        keep &= neighbours != np.arange(rows.start, rows.stop)[:, None]
        degrees.append(keep.sum(1))
        targets.append(neighbours[keep] + offset)
    return np.concatenate(degrees), np.concatenate(targets)


def _query_with_ties(tree: KDTree, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and neighbours, the spot itself included; only rows with a tie at rank k look further."""
    shape, workers = (len(rows), k + 1 + _MOST_TIES), -1 if len(rows) > 20_000 else 1
    distances, neighbours = np.full(shape, np.inf, np.float32), np.full(shape, tree.n, np.int32)
    distances[:, : k + 2], neighbours[:, : k + 2] = tree.query(tree.data[rows], k + 2, workers=workers)
    tied = distances[:, k + 1] <= distances[:, k] * (1 + _TIE)
    distances[tied], neighbours[tied] = tree.query(tree.data[rows[tied]], shape[1], workers=workers)
    return distances, neighbours
