"""Whether groups of spots are sections that lie on top of each other in one set of coordinates.

Cell types interleave just as such sections do, so two further signs tell them apart. The cells of one section cannot
share a place, but those of two sections can. And neighbours resemble each other in expression only within a section.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.spatial import KDTree

from ._groups import centred_within

Features: TypeAlias = np.ndarray | sp.csr_array

_N_NEIGHBORS = 10
_SPACING_RANK = 6  # The local spacing is the distance to this neighbour.
_N_OWN_NEIGHBORS = 5
_N_FEATURES = 300
_PATCH_SIZE = 64
_PROBES = np.array([0, 13, 27, 36, 50, 63])  # Places in a patch, at uneven steps so as to keep step with no grid.
_FEWEST_CHANGES = 14  # In a patch. A border gives about 5, and two sections of equal density give 32.
_MOST_PATCHES = 96
_FEWEST_PAIRS = 60
_DOUBLE_DENSITY = 0.82  # Twice the density leaves 0.71 of the spacing.
_TOUCHING = 0.15  # As a share of the local spacing.


class Likeness(NamedTuple):
    """Mean products of the expression of neighbours, each scaled to unit length.

    Attributes
    ----------
    within, across
        For neighbours of one group and of two, after each group's mean is taken out.
    ungrouped
        For all neighbours, as if there were no groups.
    standard_error
        Of the difference between the first two.
    contrast
        How much more alike neighbours of one group are than those of two, with no mean taken out; in standard errors.
    """

    within: float
    across: float
    ungrouped: float
    standard_error: float
    contrast: float

    def falls_to(self, share: float) -> bool:
        """Whether the likeness across groups is under this share of that within them, far beyond chance."""
        # Taking out the means would itself part two runs of rows that share one tissue and also hold others.
        if self.contrast < 2:
            return False
        return self.across < share * self.within and self.within - max(self.across, 0) > 5 * self.standard_error

    @property
    def gains_by_parting(self) -> bool:
        """Whether the groups hide the tissue's pattern. Cell types carry that pattern, so parting them weakens it."""
        return self.within > 1.3 * self.ungrouped

    @property
    def survives_parting(self) -> bool:
        """Whether each group holds a pattern of its own. Regions and small fields lose it along with their means."""
        return self.within > 0.8 * self.ungrouped


@dataclass(frozen=True)
class SpotSample:
    """Compact tiles of spots in canonical order, on which groupings are tested.

    Attributes
    ----------
    xy, slices
        Coordinates, and the slices that are known already.
    rows
        The user's row of each spot.
    read_features
        Gives the expression of these spots. It is called only if the positions leave doubt.
    """

    xy: np.ndarray
    slices: np.ndarray
    rows: np.ndarray
    read_features: Callable[[], Features]

    @cached_property
    def _nearest(self) -> tuple[np.ndarray, np.ndarray]:
        return _nearest_within(self.xy, self.slices, _N_NEIGHBORS)

    @property
    def spacing(self) -> np.ndarray:
        """How far apart the spots are around each one."""
        distances, _ = self._nearest
        return distances[:, _SPACING_RANK - 1]

    @cached_property
    def _closeness(self) -> np.ndarray:
        """The distance to the nearest spot over the local spacing; 1 in a slice too small to have a spacing."""
        distances, _ = self._nearest
        known = np.isfinite(self.spacing) & (self.spacing > 0)
        return np.divide(distances[:, 0], self.spacing, out=np.ones(len(self.xy)), where=known)

    @cached_property
    def _directions(self) -> np.ndarray:
        """Each spot's difference from its slice's mean in the most variable features, at unit length."""
        values = sp.csr_array(self.read_features())
        variances = values.power(2).mean(0) - values.mean(0) ** 2
        centred = centred_within(values[:, np.argsort(-variances)[:_N_FEATURES]].toarray(), self.slices)
        return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)

    def mixing(self, groups: np.ndarray) -> float:
        """The share of spots whose nearest neighbour is in another group."""
        _, neighbors = self._nearest
        return float(np.mean(groups[neighbors[:, 0]] != groups))

    def interleaves(self, groups: np.ndarray, share: float = 0.85) -> bool:
        """Whether the groups share some area, so that near spots mix at least ``share`` as often as far ones.

        For regions that only meet, that share is about a third.
        """
        _, neighbors = self._nearest
        spots = _where_groups_meet(groups)
        nearest_differs = np.sum(groups[neighbors[spots, 0]] != groups[spots])
        farthest_differs = np.sum(groups[neighbors[spots, -1]] != groups[spots])
        return bool(nearest_differs > max(_FEWEST_PAIRS, 0.1 * len(spots), share * farthest_differs))

    def keeps_spots_apart(self, groups: np.ndarray) -> bool:
        """Whether, where groups meet, spots touch far more rarely than points at random, as those of one plane must."""
        at_random = 1 - (1 - _TOUCHING**2) ** (_SPACING_RANK - 1)
        return bool(np.mean(self._closeness[_where_groups_meet(groups)] < _TOUCHING) < 0.3 * at_random)

    def collides(self, groups: np.ndarray) -> bool:
        """Whether the closest pairs of spots are from different groups far more often than chance has it."""
        _, neighbors = self._nearest
        closest = self._closest(groups)
        expected = np.sum(_own_shares(groups)[closest])
        observed = np.sum(groups[neighbors[closest, 0]] == groups[closest])
        # A close pair is usually counted from both of its ends.
        standard_error = np.sqrt(2 * expected)
        return bool(observed < 0.5 * expected and expected - observed > 2.5 * standard_error)

    def crowds(self, groups: np.ndarray) -> bool:
        """Whether other groups come much closer than a spot's own, which the columns of one grid do not."""
        distances, _ = self._nearest
        own_distances, _ = _nearest_within(self.xy, groups, 1)
        closest = self._closest(groups)
        return bool(np.median(distances[closest, 0]) < 0.5 * np.median(own_distances[closest, 0]))

    def piles_up(self, groups: np.ndarray) -> bool:
        """Whether the spots are nearly twice as dense where groups meet as elsewhere."""
        _, neighbors = self._nearest
        meets = np.mean(groups[neighbors] != groups[:, None], axis=1) > 0.3
        if meets.all() or not meets.any():
            return False
        return bool(np.median(self.spacing[meets]) < _DOUBLE_DENSITY * np.median(self.spacing[~meets]))

    def holds_copies(self, groups: np.ndarray) -> bool:
        """Whether the closest spots of different groups are so alike that they are one cell, recorded twice."""
        _, neighbors = self._nearest
        closest = self._closest(groups)
        partners = neighbors[closest, 0]
        crosses = groups[partners] != groups[closest]
        products = np.vecdot(self._directions[closest], self._directions[partners])
        return bool(np.sum(products[crosses] > 0.9) > 0.5 * np.sum(crosses))

    def _closest(self, groups: np.ndarray) -> np.ndarray:
        """Where groups meet, the spots that come closest to another: a twentieth, or more in a small overlap."""
        spots = _where_groups_meet(groups)
        n_closest = max(len(spots) // 20, min(len(spots) // 4, 100))
        return spots[np.argsort(self._closeness[spots], kind="stable")[:n_closest]]

    def likeness(self, groups: np.ndarray) -> Likeness:
        """How alike neighbours are in expression, where the groups overlap."""
        _, neighbors = self._nearest
        crosses = groups[neighbors] != groups[:, None]
        in_overlap = crosses.any(1)
        own_distances, own_neighbors = _nearest_within(self.xy, groups, _N_OWN_NEIGHBORS)
        residuals = centred_within(self._directions, groups)
        own_pairs = in_overlap[:, None] & np.isfinite(own_distances)
        within = _products(residuals, own_neighbors)[own_pairs]
        across = _products(residuals, neighbors)[crosses]
        if len(within) == 0:
            return Likeness(0, 0, 0, np.inf, 0)
        standard_error = np.sqrt(2 * (within.var() / len(within) + across.var() / len(across)))
        products = _products(self._directions, neighbors)
        ungrouped = products[in_overlap]
        plain_within = _products(self._directions, own_neighbors)[own_pairs]
        contrast = (plain_within.mean() - products[crosses].mean()) / (standard_error + 1e-30)
        return Likeness(within.mean(), across.mean(), ungrouped.mean(), standard_error, contrast)

    def is_sorted_by(self, groups: np.ndarray) -> bool:
        """Whether each group is a run or two of the user's rows, as files that were joined are."""
        n_runs = 1 + np.count_nonzero(np.diff(groups[np.argsort(self.rows)]))
        return bool(n_runs <= 2 * (groups.max() + 1))

    def row_cuts(self) -> np.ndarray:
        """The user's rows that part the data into runs which lie mostly apart: few neighbours span such a row."""
        _, neighbors = self._nearest
        ranks = np.argsort(np.argsort(self.rows))
        starts = np.bincount(np.minimum(ranks, ranks[neighbors[:, 0]]), minlength=len(ranks))
        ends = np.bincount(np.maximum(ranks, ranks[neighbors[:, 0]]), minlength=len(ranks))
        n_spanning = pd.Series(np.cumsum(starts - ends), np.sort(self.rows))
        is_low = n_spanning <= 0.4 * n_spanning.max()
        valleys = (~is_low).cumsum()
        lowest = n_spanning[is_low].groupby(valleys[is_low]).idxmin().to_numpy()
        # Few pairs can span the first rows or the last, so the outer valleys part nothing.
        return lowest[1:-1]


def mixed_patches(n_spots: int, read_groups: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The spots of the patches in which groups alternate most along the canonical order.

    ``read_groups`` gives a code for each of some spots.
    """
    starts = np.arange(n_spots // _PATCH_SIZE) * _PATCH_SIZE

    def count_changes(spots: np.ndarray) -> np.ndarray:
        groups = read_groups(spots.ravel()).reshape(spots.shape)
        return np.count_nonzero(np.diff(groups), axis=1)

    # A few spots rule out most patches, at a tenth of the cost of reading every label.
    starts = starts[count_changes(starts[:, None] + _PROBES) > 1]
    patches = starts[:, None] + np.arange(_PATCH_SIZE)
    n_changes = count_changes(patches)
    most_mixed = np.argsort(-n_changes, kind="stable")[:_MOST_PATCHES]
    return patches[most_mixed[n_changes[most_mixed] >= _FEWEST_CHANGES]].ravel()


def _own_shares(groups: np.ndarray) -> np.ndarray:
    """For each spot, the share of the other spots in its patch of tissue that are in its group."""
    patches = np.arange(len(groups)) // _PATCH_SIZE
    patch_groups = patches * (groups.max() + 1) + groups
    others_in_group = np.bincount(patch_groups)[patch_groups] - 1
    return others_in_group / np.maximum(np.bincount(patches)[patches] - 1, 1)


def _where_groups_meet(groups: np.ndarray) -> np.ndarray:
    """The spots of the patches that hold several groups. Sections often overlap only in part."""
    patches = np.arange(len(groups)) // _PATCH_SIZE
    purities = np.bincount(patches, _own_shares(groups)) / np.bincount(patches)
    return np.flatnonzero(purities[patches] < 0.8)


def _nearest_within(xy: np.ndarray, groups: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and rows of each spot's k nearest in its group. A missing one is the spot itself, infinitely far."""
    # One more axis holds the groups further apart than any two spots are, so that one tree serves them all.
    gap = 2 * np.ptp(xy) + 1
    points = np.column_stack([xy, gap * groups])
    distances, rows = KDTree(points, balanced_tree=False).query(points, k + 1, distance_upper_bound=gap)
    # Among spots at one position, a spot need not be the first answer to its own query.
    own = np.arange(len(xy))[:, None]
    rows = np.where(rows == own, rows[:, :1], rows)
    rows = np.where(np.isfinite(distances), rows, own)
    return distances[:, 1:], rows[:, 1:]


def _products(vectors: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """The product of each row with each of its neighbours, shape (spots, neighbours)."""
    return np.column_stack([np.vecdot(vectors, vectors[column]) for column in neighbors.T])
