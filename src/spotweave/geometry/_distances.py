"""Distances to the borders between domains, and the depth through a sequence of domains."""

import numpy as np
from scipy.spatial import KDTree

from ._mesh import VOID, Mesh
from ._patches import Patches


class Terrain:
    """The borders of one section, once its specks have joined the tissue around them.

    Attributes
    ----------
    codes
        The label of the tissue in which each spot lies.
    """

    def __init__(self, xy: np.ndarray, codes: np.ndarray, min_size: int | None) -> None:
        self.xy = xy
        found = Patches(Mesh.build(xy, codes))
        self.patches = found.absorbing(found.are_specks(min_size))
        self.codes = self.patches.codes[self.patches.of_spot]
        # What is still a speck lies off the tissue. Like the void, it forms no border.
        is_stray = self.patches.are_specks(min_size)
        self._is_stray = is_stray[self.patches.of_spot]
        vertex_codes = np.where(is_stray, VOID, self.patches.codes)[self.patches.of_vertex]
        self._left = vertex_codes[self.patches.borders.inner]
        self._right = vertex_codes[self.patches.borders.outer]

    def signed_distances(self, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
        """Each spot's distance to the border between two sets of labels: negative in the first; NaN for none."""
        distances = self._distances(self.xy, inside, outside)
        return np.where(np.isin(self.codes, inside), -distances, distances)

    def depths(self, order: np.ndarray) -> np.ndarray:
        """From 0 to 1 through the labels in ``order``, each of which takes an equal share; NaN for other labels.

        A spot's place within its domain is ``a / (a + b)``, for the distances a to the border with an earlier domain
        and b to that with a later one. A domain with one such border is measured from it to its farthest spot.
        """
        depths = np.full(len(self.xy), np.nan)
        for rank, code in enumerate(order):
            spots = np.flatnonzero(self.codes == code)
            behind = self._distances(self.xy[spots], order[[rank]], order[:rank])
            ahead = self._distances(self.xy[spots], order[[rank]], order[rank + 1 :])
            if np.isnan(behind).all() and np.isnan(ahead).all():
                share = np.full(len(spots), 0.5)
            elif np.isnan(ahead).all():
                share = self._share_of_farthest(behind, spots)
            elif np.isnan(behind).all():
                share = 1 - self._share_of_farthest(ahead, spots)
            else:
                share = behind / (behind + ahead)
            depths[spots] = (rank + share) / len(order)
        return depths

    def contacts(self, n_labels: int) -> np.ndarray:
        """The length of the border between every two labels, as a share of all such borders of the section."""
        is_between = (self._left >= 0) & (self._right >= 0)
        lengths = self.patches.borders.lengths()[is_between]
        halves = np.zeros((n_labels, n_labels))
        np.add.at(halves, (self._left[is_between], self._right[is_between]), lengths / lengths.sum())
        return halves + halves.T

    def _distances(self, xy: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        forward = np.isin(self._left, first) & np.isin(self._right, second)
        backward = np.isin(self._left, second) & np.isin(self._right, first)
        if not forward.any():
            return np.full(len(xy), np.nan)
        # Large leaves suit points along a line that are searched from afar.
        return KDTree(self.patches.borders.points(forward | backward), leafsize=64).query(xy)[0]

    def _share_of_farthest(self, distances: np.ndarray, spots: np.ndarray) -> np.ndarray:
        """Distances over the largest among the patches that have a border, so that no island sets the scale."""
        patches = self.patches.of_spot[spots]
        is_attached = np.isin(patches, self.patches.contacts["patch"]) & ~self._is_stray[spots]
        return np.minimum(distances / distances[is_attached].max(), 1)
