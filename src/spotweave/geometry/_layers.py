"""Which domains lie in layers, and the depth of those that do not."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial import KDTree

from spotweave.graph import without_piles


def layer_order(contacts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Domains in a row, from the lengths of their borders, shape (domains, domains), and their numbers of spots.

    The longest borders join the domains into a tree, and the row is the path through it that holds the most spots.
    A nucleus within a layer is a side branch, and is left out.
    """
    is_joined = minimum_spanning_tree(-contacts).toarray() != 0
    halves = np.add.outer(sizes, sizes) / 2
    between, predecessors = shortest_path(is_joined * halves, directed=False, return_predecessors=True)
    n_spots = np.where(np.isfinite(between) & (between > 0), between + halves, 0)
    first, last = sorted(np.unravel_index(n_spots.argmax(), n_spots.shape))
    path = [first]
    while path[-1] != last:
        path.append(predecessors[last, path[-1]])
    return np.array(path)


def interpolated(xy: np.ndarray, codes: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """The depths, with each gap filled from the nearest spot of every layer, weighted by inverse squared distance."""
    is_known = np.isfinite(depths)
    if is_known.all() or not is_known.any():
        return depths
    sums, weights = np.zeros((2, np.sum(~is_known)))
    for code in np.unique(codes[is_known]):
        layer = np.flatnonzero(is_known & (codes == code))
        distances, nearest = KDTree(without_piles(xy[layer])).query(xy[~is_known])
        sums += depths[layer[nearest]] / distances**2
        weights += 1 / distances**2
    filled = depths.copy()
    filled[~is_known] = sums / weights
    return filled
