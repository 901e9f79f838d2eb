"""A section as a mesh of triangles, whose corners are its spots and the ghosts around them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from spotweave.graph import spot_spacing

from ._bins import inner_bins
from ._triangles import framed, triangulate
from ._voids import ghosts

UNLABELLED = -1
VOID = -2
_WIDEST = 1e6  # In spacings. Beyond this, the rounding in a triangulation merges neighbouring spots.


@dataclass(frozen=True)
class Mesh:
    """Triangles that join each spot to its natural neighbours.

    Attributes
    ----------
    points
        The vertices, shape (vertices, 2).
    codes
        The label of each vertex: a domain's code, `UNLABELLED` or `VOID`.
    triangles
        The vertices of each, anticlockwise.
    across
        The triangle that lies opposite each corner.
    vertex_of_spot
        Spots at one position share a vertex, and so do nearby spots deep inside a domain of a large section.
    """

    points: np.ndarray
    codes: np.ndarray
    triangles: np.ndarray
    across: np.ndarray
    vertex_of_spot: np.ndarray

    @classmethod
    def build(cls, xy: np.ndarray, codes: np.ndarray) -> Self:
        """Mesh the spots. The order of their rows does not matter."""
        positions, place_of_spot = np.unique(xy[:, 0] + 1j * xy[:, 1], return_inverse=True)
        # With each axis contiguous, its extremes are found ten times as fast.
        places = np.array([positions.real, positions.imag]).T
        labels = np.full(len(places), UNLABELLED)
        np.maximum.at(labels, place_of_spot, codes)
        spacing = spot_spacing(places)
        if np.ptp(places, axis=0).max() > _WIDEST * spacing:
            raise ValueError(
                "Some spots lie over a million times farther apart than neighbours do, which is too far to draw "
                "outlines. Remove the spots whose coordinates are wrong."
            )

        bins = inner_bins(places, labels, spacing)
        vertex_of_place, _ = pd.factorize(np.where(bins >= 0, -1 - bins, np.arange(len(places))))
        kept = np.flatnonzero(~pd.Index(vertex_of_place).duplicated())
        points = framed(np.vstack([places[kept], ghosts(places, spacing)]), spacing)
        vertex_codes = np.full(len(points), VOID)
        vertex_codes[: len(kept)] = labels[kept]

        triangles, across, stand_ins = triangulate(points)
        vertex_codes[stand_ins != np.arange(len(points))] = VOID
        return cls(points, vertex_codes, triangles, across, stand_ins[vertex_of_place[place_of_spot]])

    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last vertex of each side. Side ``3 * t + i`` starts at corner ``i`` of triangle ``t``."""
        return self.triangles.ravel(), np.roll(self.triangles, -1, axis=1).ravel()
