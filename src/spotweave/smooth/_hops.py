"""How widely to average, judged by cross-validation and by the finest pattern in the tissue."""

import numpy as np
import scipy.sparse as sp

from spotweave.data import GOLDEN_RATIO
from spotweave.embed import principal_axes
from spotweave.graph import edge_lengths

from ._settings import SmoothingSettings

_MOST_HOPS = 200
_N_DIMENSIONS = 10
_N_FOLDS = 7
_HELD_OUT_SPOTS = 3000
_WIDE = 0.6  # The widest components have at least this share of the variance of the first.
_STANDARD_ERRORS = 1
_NEAR = 0.85  # Edges under this share of a spot's mean edge lead to its first ring, on grids and among scattered cells.


def learn_hops(
    operator: sp.csc_array,
    graph: sp.csr_array,
    xy: np.ndarray,
    order: np.ndarray,
    values: np.ndarray,
    counts: float | None,
    settings: SmoothingSettings,
) -> float:
    """How many times to apply an averaging operator.

    Parameters
    ----------
    operator, graph
        The operator, and the 0/1 graph under it.
    xy, order
        The spots' coordinates, and the order in which they are dealt into folds.
    values
        Shape (spots, dimensions).
    counts
        The mean counts of a spot, if they are known.
    settings
        The constants.
    """
    values = values - values.mean(0)
    values = values @ principal_axes(values)[:, :_N_DIMENSIONS]
    hops = settings.hops_slope * _predictive_hops(operator, values, order) ** 0.5 + settings.hops_intercept
    hops = max(hops, settings.least_hops)
    if counts is None:
        return hops
    # In single cells and small bins, a fine pattern is only the cells themselves and what spills over from them.
    fewest_fine_hops = max(settings.fine_hops, settings.fine_counts / counts)
    most_hops = max((settings.fine_scale / (_fineness(graph, xy, values) + 1e-9)) ** 2, fewest_fine_hops)
    fewest_hops = min(settings.pooled_counts / counts, settings.max_sparse_hops)
    return max(min(hops, most_hops), fewest_hops)


def _fineness(graph: sp.csr_array, xy: np.ndarray, values: np.ndarray) -> float:
    """How far one of the widest components is a pattern only a few spots wide, as the zones of a liver lobule are.

    Such a component is correlated with the first ring of neighbours, and much less with the second. This is that fall,
    times its share of the first correlation. Prediction cannot show it, since one hop spans both rings.
    """
    degrees = np.diff(graph.indptr)
    lengths = edge_lengths(graph, xy)
    mean_lengths = sp.csr_array((lengths, graph.indices, graph.indptr), graph.shape).sum(1) / np.maximum(degrees, 1)
    is_near = lengths < _NEAR * np.repeat(mean_lengths, degrees)
    variances = values.var(0)
    if is_near.all() or not is_near.any() or not variances.any():
        return 0
    is_wide = variances >= _WIDE * variances.max()
    standardised = values[:, is_wide] / np.sqrt(variances[is_wide])

    def correlations(edges: np.ndarray) -> np.ndarray:
        ring = sp.csr_array((edges.astype(np.float32), graph.indices, graph.indptr), graph.shape)
        return (standardised * (ring @ standardised)).sum(0) / np.count_nonzero(edges)

    # Among few spots, some component of noise would be correlated by chance.
    first = correlations(is_near) - _STANDARD_ERRORS / np.sqrt(np.count_nonzero(is_near) / 2)
    falls = np.clip(first - np.maximum(correlations(~is_near), 0), 0, None)
    return float(np.max(falls**2 / np.maximum(first, 1e-9)))


def _predictive_hops(operator: sp.csc_array, values: np.ndarray, order: np.ndarray) -> int:
    """The number of hops at which the other spots best predict held-out ones.

    It is large where spots are noisy and domains wide, and 1 where spots are deep or layers thin.
    """
    n_spots = len(values)
    folds = (np.argsort(order) * GOLDEN_RATIO % 1 * _N_FOLDS).astype(int)
    # A small tissue holds out several folds, side by side, so that the answer does not hang on a few spots.
    n_folds = int(np.clip(_N_FOLDS * _HELD_OUT_SPOTS // n_spots, 1, _N_FOLDS))
    held_out = np.flatnonzero(folds < n_folds)

    # The last column counts the weight that reaches a spot, so that the others over it are a weighted mean.
    with_weights = np.column_stack([values, np.ones(n_spots, np.float32)])
    sums = np.repeat(with_weights[:, None], n_folds, 1)
    sums[held_out, folds[held_out]] = 0
    best_hops = 0
    most_explained = -np.inf
    for hops in range(1, _MOST_HOPS + 1):
        sums = (operator @ sums.reshape(n_spots, -1)).reshape(sums.shape)
        received = sums[held_out, folds[held_out]]
        predicted = received[:, :-1] / (received[:, -1:] + 1e-12)
        explained = (predicted * (2 * values[held_out] - predicted)).sum(dtype=np.float64)
        if explained > most_explained:
            best_hops = hops
            most_explained = explained
        if hops >= 1.2 * best_hops + 2:
            break
    return best_hops
