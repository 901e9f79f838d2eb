"""The connected pieces of the domains in one section."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ._borders import Borders
from ._mesh import VOID, Mesh

_SPECK_SHARE = 0.02
_SPECK_SIZES = (10, 50)
_FEWEST_FOR_SPECKS = 1000


class Patches:
    """The pieces of a mesh that have one label each. Unlabelled tissue and voids count as pieces too.

    Attributes
    ----------
    of_vertex, of_spot
        The patch of each vertex and of each spot.
    codes, sizes
        The label of each patch, and its number of spots.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        starts, ends = mesh.sides()
        joins = (mesh.codes[starts] == mesh.codes[ends]) & (starts < ends)
        graph = sp.coo_array((np.ones(joins.sum(), bool), (starts[joins], ends[joins])), (len(mesh.points),) * 2)
        n_patches, self.of_vertex = connected_components(graph, directed=False)
        self.of_spot = self.of_vertex[mesh.vertex_of_spot]
        self.sizes = np.bincount(self.of_spot, minlength=n_patches)
        self.codes = np.empty(n_patches, int)
        self.codes[self.of_vertex] = mesh.codes

    @cached_property
    def borders(self) -> Borders:
        """The lines between the patches."""
        return Borders.trace(self.mesh)

    @cached_property
    def contacts(self) -> pd.DataFrame:
        """The ``length`` of border that each ``patch`` of tissue shares with each ``other``, both ways round."""
        inner = self.of_vertex[self.borders.inner]
        outer = self.of_vertex[self.borders.outer]
        halves = sp.coo_array((self.borders.lengths(), (inner, outer)), (len(self.codes),) * 2)
        whole = (halves + halves.T).tocoo()
        contacts = pd.DataFrame({"patch": whole.row, "other": whole.col, "length": whole.data})
        return contacts[(self.codes[whole.row] != VOID) & (self.codes[whole.col] != VOID)]

    def at_edge(self) -> np.ndarray:
        """The patches that touch a void."""
        return np.unique(self.of_vertex[self.borders.inner[self.mesh.codes[self.borders.outer] == VOID]])

    def are_specks(self, min_size: int | None) -> np.ndarray:
        """Which patches have fewer than ``min_size`` spots.

        By default that is 2% of the largest patch with the same label, from 10 to 50, and less in a small section.
        """
        if min_size is not None:
            return self.sizes < min_size
        largest = pd.Series(self.sizes).groupby(self.codes).transform("max").to_numpy()
        limits = np.clip(_SPECK_SHARE * largest, *_SPECK_SIZES)
        return self.sizes < limits * min(len(self.of_spot) / _FEWEST_FOR_SPECKS, 1)

    def absorbing(self, is_speck: np.ndarray) -> "Patches":
        """The patches after each speck has joined the larger patch with which it shares the longest border.

        Specks among specks follow in turn. Those on an island with no larger patch stay as they are.
        """
        if not is_speck[self.codes != VOID].any():
            return self
        hosts = np.where(is_speck, -1, np.arange(len(is_speck)))
        waiting = self.contacts[is_speck[self.contacts["patch"]]]
        while (is_ready := hosts[waiting["other"]] >= 0).any():
            offers = waiting[is_ready].assign(host=hosts[waiting["other"][is_ready]])
            lengths = offers.groupby(["patch", "host"], as_index=False)["length"].sum()
            best = lengths.sort_values("length", kind="stable").drop_duplicates("patch", keep="last")
            hosts[best["patch"]] = best["host"]
            waiting = waiting[hosts[waiting["patch"]] < 0]
        codes = np.where(hosts >= 0, self.codes[hosts], self.codes)
        return Patches(replace(self.mesh, codes=codes[self.of_vertex]))
