"""Anisotropic diffusion: averaging along the tissue's layers rather than across them."""

from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from spotweave.embed import principal_axes
from spotweave.graph import diffuse, mean_operator

from ._settings import SmoothingSettings

_TINY = 1e-30


def anisotropic_weights(
    graph: sp.csr_array, xy: np.ndarray, values: np.ndarray, settings: SmoothingSettings
) -> sp.csr_array:
    """The graph with symmetric weights that favour the edges along which ``values`` change least.

    An edge that makes the step u, in units of the local edge length, weighs exp(-anisotropy u'Ju), where J is the
    `_structure_tensor`. Where the tissue has no direction, J is zero and all edges weigh 1.

    Parameters
    ----------
    graph
        Symmetric spatial neighbours, shape (spots, spots).
    xy
        Coordinates, shape (spots, 2 or 3).
    values
        Features, shape (spots, dimensions).
    settings
        The constants.
    """
    degrees = np.diff(graph.indptr)
    steps = _edge_steps(graph, xy)
    tensor = _structure_tensor(graph, steps, values, settings)
    across = np.zeros(graph.nnz, np.float32)
    for a, b in combinations_with_replacement(range(len(steps)), 2):
        n_copies = 1 if a == b else 2
        across += np.repeat(tensor[:, a, b] * n_copies, degrees) * steps[a] * steps[b]
    weights = np.exp(-np.minimum(settings.anisotropy * across, 40))
    # Edges weigh 1 on average, so a spot keeps the share of its own value that the plain average gives it.
    weights *= np.repeat(degrees.astype(np.float32) / (_edge_sums(graph, weights) + _TINY), degrees)
    weighted = _on_edges(graph, weights)
    return (weighted + weighted.T) * np.float32(0.5)


def _edge_steps(graph: sp.csr_array, xy: np.ndarray) -> np.ndarray:
    """The step that each edge makes, in units of the length of the edges around it; shape (axes, edges)."""
    degrees = np.diff(graph.indptr)
    axes = [axis for axis in np.ascontiguousarray(xy.T) if np.ptp(axis) > 0] or [xy[:, 0]]
    extent = np.ptp(xy) or 1
    steps = np.empty((len(axes), graph.nnz), np.float32)
    for step, axis in zip(steps, axes, strict=True):
        np.divide(axis[graph.indices] - np.repeat(axis, degrees), extent, out=step)
    mean_squares = _edge_sums(graph, np.square(steps).sum(0)) / np.maximum(degrees, 1).astype(np.float32)
    steps /= np.sqrt((np.repeat(mean_squares, degrees) + mean_squares[graph.indices]) / 2 + _TINY)
    return steps


def _structure_tensor(
    graph: sp.csr_array, steps: np.ndarray, values: np.ndarray, settings: SmoothingSettings
) -> np.ndarray:
    """The structure tensor of each spot over its trace, less its round part; shape (spots, axes, axes).

    The tensor is the outer product of the spatial gradient, summed over features. It is averaged over a wide area, so
    it holds the direction of the layers and not the noise of one spot. Only its upper triangle is filled.
    """
    average = mean_operator(graph).tocsc()
    identity = np.eye(len(steps), dtype=np.float32)
    guide = diffuse(average, values, settings.guide_hops)
    guide = guide @ principal_axes(guide)[:, : settings.guide_dimensions]

    # Each spot's gradient is the least-squares plane through its neighbours.
    rises = np.stack([_on_edges(graph, step) @ guide - _edge_sums(graph, step)[:, None] * guide for step in steps], 1)
    normal_matrices = np.array([[_edge_sums(graph, a * b) for a in steps] for b in steps]).T
    gradients = np.linalg.solve(normal_matrices + 0.1 * identity, rises)

    rows, columns = np.triu_indices(len(steps))
    tensor = np.zeros_like(normal_matrices)
    products = np.vecdot(gradients[:, rows], gradients[:, columns])
    tensor[:, rows, columns] = diffuse(average, products, settings.tensor_hops)
    tensor /= np.linalg.trace(tensor)[:, None, None] + _TINY
    smallest_eigenvalues = np.linalg.eigvalsh(tensor, "U")[:, :1, None]
    return tensor - smallest_eigenvalues * identity


def _on_edges(graph: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    return sp.csr_array((weights, graph.indices, graph.indptr), graph.shape)


def _edge_sums(graph: sp.csr_array, weights: np.ndarray) -> np.ndarray:
    """The sum of the weights on each spot's edges."""
    return _on_edges(graph, weights) @ np.ones(graph.shape[0], np.float32)
