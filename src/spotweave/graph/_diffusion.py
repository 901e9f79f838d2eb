"""Averaging over the spatial graph, along the tissue's layers rather than across them."""

from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from ._spatial import mean_operator

_GUIDE_HOPS = 3
_GUIDE_DIMENSIONS = 8
_TENSOR_HOPS = 30
_SHARPNESS = 12.0


def diffuse(operator: sp.csr_array, values: np.ndarray, hops: float) -> np.ndarray:
    """Apply an averaging operator ``hops`` times; a fraction of a hop moves that part of the way."""
    for _ in range(int(hops)):
        values = operator @ values
    if fraction := float(hops % 1):
        values = (1 - fraction) * values + fraction * (operator @ values)
    return values


def oriented_operator(graph: sp.csr_array, xy: np.ndarray, values: np.ndarray) -> sp.csr_array:
    """An averaging operator that favours the edges along which ``values`` change least.

    The structure tensor J, the outer product of the spatial gradient summed over features, is averaged over a wide
    area, so it holds the grain of the tissue and not the noise of one spot. An edge of direction u weighs
    exp(-sharpness u'Ju / trace J). Where the tissue has no grain, J is round and this is the plain average.

    Parameters
    ----------
    graph
        Spatial neighbours, shape (spots, spots).
    xy
        Coordinates, shape (spots, 2 or 3).
    values
        Features, shape (spots, dimensions).
    """
    plain, degrees = mean_operator(graph), np.diff(graph.indptr)
    guide = diffuse(plain, values, _GUIDE_HOPS)
    guide = guide @ principal_axes(guide)[:, :_GUIDE_DIMENSIONS]

    def on_edges(weights: np.ndarray) -> sp.csr_array:
        return sp.csr_array((weights, graph.indices, graph.indptr), graph.shape)

    steps = np.array([axis[graph.indices] - np.repeat(axis, degrees) for axis in xy.T], np.float32)
    tiny = np.finfo(np.float32).tiny
    if _MODE & 1:
        spacing = on_edges(np.square(steps).sum(0)).sum(1) / np.maximum(degrees, 1)
        directions = steps / np.sqrt((np.repeat(spacing, degrees) + spacing[graph.indices]) / 2 + tiny).astype(
            np.float32
        )
    else:
        directions = steps / (np.linalg.norm(steps, axis=0) + tiny)
    gradients = [along @ guide - along.sum(1)[:, None] * guide for along in map(on_edges, directions)]
    D = xy.shape[1]
    if _MODE & 2:
        M = np.array([[on_edges(a * b).sum(1) for a in directions] for b in directions]).T + 0.1 * np.eye(
            D, dtype=np.float32
        )
        gradients = np.linalg.solve(M, np.stack(gradients, 1)).transpose(1, 0, 2)
    pairs = list(combinations_with_replacement(range(xy.shape[1]), 2))
    tensor = np.column_stack([np.vecdot(gradients[a], gradients[b]) for a, b in pairs])
    if _MODE & 16:
        tensor /= np.sqrt(tensor[:, [a == b for a, b in pairs]].sum(1, keepdims=True)) + tiny
    tensor = diffuse(plain, tensor, _TENSOR_HOPS)
    tensor /= tensor[:, [a == b for a, b in pairs]].sum(1, keepdims=True) + np.finfo(np.float32).tiny
    if D == 2:
        tensor[:, [0, 2]] -= (0.5 - np.hypot((tensor[:, 0] - tensor[:, 2]) / 2, tensor[:, 1]))[:, None]
    across = np.zeros(graph.nnz, np.float32)
    for (a, b), entry in zip(pairs, tensor.T, strict=True):
        across += np.repeat(entry * (1 if a == b else 2), degrees) * directions[a] * directions[b]
    weights = on_edges(np.exp(-_SHARPNESS * across))
    if not _MODE & 8:
        weights.data *= np.repeat(degrees / (weights.sum(1) + 1e-12), degrees).astype(np.float32)
    return mean_operator(weights)


_MODE = 7


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Principal axes as columns, the widest first, each signed so that its largest entry is positive."""
    axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T, ddof=0)))[1][:, ::-1]
    return (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])).astype(np.float32)
