"""Averaging over the spatial graph, along the tissue's layers rather than across them."""

from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from ._spatial import mean_operator

_GUIDE_HOPS = 2
_GUIDE_DIMENSIONS = 8
_TENSOR_HOPS = 50
_SHARPNESS = 18.0
_TINY = 1e-30
_LANES = 4


def diffuse(operator: sp.sparray, values: np.ndarray, hops: float) -> np.ndarray:
    """Average ``values``, shape (spots, dimensions), ``hops`` times; a fraction of a hop moves that part of the way."""
    # SciPy's product is nearly twice as quick by columns, and on a width that fills whole vector registers.
    operator, width = operator.tocsc(), values.shape[1]
    values = np.pad(values, ((0, 0), (0, -width % _LANES))) if width % _LANES else values
    for _ in range(int(hops)):
        values = operator @ values
    if fraction := float(hops % 1):
        values = (1 - fraction) * values + fraction * (operator @ values)
    return values[:, :width]


def oriented_operator(graph: sp.csr_array, xy: np.ndarray, values: np.ndarray) -> sp.csc_array:
    """An averaging operator that favours the edges along which ``values`` change least.

    An edge that makes the step u, in units of the local edge length, weighs exp(-sharpness u'Ju), where J is the
    `_grain` of the tissue. Where there is no grain, J is zero and this is the plain average.

    Parameters
    ----------
    graph
        Symmetric spatial neighbours, shape (spots, spots).
    xy
        Coordinates, shape (spots, 2 or 3).
    values
        Features, shape (spots, dimensions).
    """
    degrees = np.diff(graph.indptr)
    axes = [axis for axis in np.ascontiguousarray(xy.T) if np.ptp(axis) > 0] or [xy[:, 0]]
    steps, extent = np.empty((len(axes), graph.nnz), np.float32), np.ptp(xy) or 1
    for step, axis in zip(steps, axes, strict=True):
        np.divide(axis[graph.indices] - np.repeat(axis, degrees), extent, out=step)
    spacing = _sums(graph, np.square(steps).sum(0)) / np.maximum(degrees, 1).astype(np.float32)
    steps /= np.sqrt((np.repeat(spacing, degrees) + spacing[graph.indices]) / 2 + _TINY)
    grain = _grain(graph, steps, values)
    across = np.zeros(graph.nnz, np.float32)
    for a, b in combinations_with_replacement(range(len(steps)), 2):
        across += np.repeat(grain[:, a, b] * (1 if a == b else 2), degrees) * steps[a] * steps[b]
    weights = _on_edges(graph, np.exp(-np.minimum(_SHARPNESS * across, 40)))
    # Edges weigh 1 on average, so a spot keeps the share of its own value that the plain average gives it.
    weights.data *= np.repeat(degrees.astype(np.float32) / (_sums(graph, weights.data) + _TINY), degrees)
    return mean_operator((weights + weights.T) * np.float32(0.5)).tocsc()


def _grain(graph: sp.csr_array, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The structure tensor of each spot over its trace, less its round part; shape (spots, axes, axes).

    The tensor is the outer product of the spatial gradient, summed over features. It is averaged over a wide area, so
    it holds the direction of the layers and not the noise of one spot.
    """
    plain, identity = mean_operator(graph).tocsc(), np.eye(len(steps), dtype=np.float32)
    guide = diffuse(plain, values, _GUIDE_HOPS)
    guide = guide @ principal_axes(guide)[:, :_GUIDE_DIMENSIONS]
    # Each spot's gradient is the least-squares plane through its neighbours.
    rises = np.stack([_on_edges(graph, step) @ guide - _sums(graph, step)[:, None] * guide for step in steps], 1)
    normal = np.array([[_sums(graph, a * b) for a in steps] for b in steps]).T
    gradients = np.linalg.solve(normal + 0.1 * identity, rises)
    upper = np.triu_indices(len(steps))
    tensor = np.zeros_like(normal)
    tensor[:, *upper] = diffuse(plain, np.vecdot(gradients[:, upper[0]], gradients[:, upper[1]]), _TENSOR_HOPS)
    tensor /= np.linalg.trace(tensor)[:, None, None] + _TINY
    return tensor - np.linalg.eigvalsh(tensor, "U")[:, :1, None] * identity


def _on_edges(graph: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    return sp.csr_array((weights, graph.indices, graph.indptr), graph.shape)


def _sums(graph: sp.csr_array, weights: np.ndarray) -> np.ndarray:
    """The sum of the weights on each spot's edges."""
    return _on_edges(graph, weights) @ np.ones(graph.shape[0], np.float32)


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Principal axes as columns, the widest first, each signed so that its largest entry is positive."""
    centred = values - values.mean(0, dtype=np.float64).astype(values.dtype)
    axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1]
    return (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(len(axes))])).astype(np.float32)
