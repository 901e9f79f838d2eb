"""The lines between labels, traced through a mesh by marching triangles."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from ._mesh import Mesh


@dataclass(frozen=True)
class Borders:
    """A step for each side of a triangle whose ends differ in label.

    A step starts halfway along that side, and crosses the triangle with the side's first vertex on its left. Where
    three labels meet, it bends at the triangle's centre. So every spot lies inside its own outline, neighbouring
    outlines fit together exactly, and none crosses or touches itself.

    Attributes
    ----------
    inner, outer
        The vertices to the left and to the right of each step's start.
    starts, middles
        Where each step starts, and where it is halfway or bends.
    bends
        Whether it bends.
    following
        The next step around the same patch.
    """

    inner: np.ndarray
    outer: np.ndarray
    starts: np.ndarray
    middles: np.ndarray
    bends: np.ndarray
    following: np.ndarray

    @classmethod
    def trace(cls, mesh: Mesh) -> Self:
        """Find all steps."""
        firsts, seconds = mesh.sides()
        sides = np.flatnonzero(mesh.codes[firsts] != mesh.codes[seconds])
        triangles, corners = np.divmod(sides, 3)
        inner = firsts[sides]
        outer = seconds[sides]
        third = mesh.triangles[triangles, (corners + 2) % 3]
        third_is_inner = mesh.codes[third] == mesh.codes[inner]
        bends = ~third_is_inner & (mesh.codes[third] != mesh.codes[outer])

        # A step leaves by the side that joins the third vertex to whichever of the two differs from it.
        next_triangles = mesh.across[triangles, np.where(third_is_inner, corners, (corners + 1) % 3)]
        next_inner = np.where(third_is_inner, third, inner)
        next_corners = (mesh.triangles[next_triangles] == next_inner[:, None]).argmax(axis=1)
        following = np.searchsorted(sides, 3 * next_triangles + next_corners)

        starts = (mesh.points[inner] + mesh.points[outer]) / 2
        middles = (starts + starts[following]) / 2
        # Sorted, so that all three patches get the very same point.
        middles[bends] = mesh.points[np.sort(mesh.triangles[triangles[bends]], axis=1)].mean(axis=1)
        return cls(inner, outer, starts, middles, bends, following)

    def lengths(self) -> np.ndarray:
        """The length of the first half of each step. The second half is the first of a step in the other direction."""
        return np.linalg.norm(self.middles - self.starts, axis=1)

    def points(self, steps: np.ndarray) -> np.ndarray:
        """Points closely spaced along some borders, which are given by their steps in both directions."""
        is_forward = self.inner < self.outer
        # A bend can lie well to one side, and at the edge of the tissue it lies outside.
        return np.vstack([self.starts[steps & is_forward], self.middles[steps & is_forward & ~self.bends]])

    def polygons(self, patch_of_vertex: np.ndarray, patches: np.ndarray) -> np.ndarray:
        """The polygon, with its holes, of each of some patches."""
        position = np.full(patch_of_vertex.max() + 1, -1)
        position[patches] = np.arange(len(patches))
        owners = position[patch_of_vertex[self.inner]]
        steps, is_first = self._in_rings(np.flatnonzero(owners >= 0))
        if not len(steps):
            return np.empty(0, object)
        corners = np.stack([self.starts[steps], self.middles[steps]], axis=1)
        is_corner = np.column_stack([np.ones(len(steps), bool), self.bends[steps]])
        ring_of_corner = np.repeat(np.cumsum(is_first) - 1, is_corner.sum(axis=1))
        rings = shapely.linearrings(corners[is_corner], indices=ring_of_corner)
        # With the patch on the left, its outer ring runs anticlockwise and those of its holes clockwise.
        ring_owners = owners[steps[is_first]]
        order = np.lexsort((~shapely.is_ccw(rings), ring_owners))
        return shapely.polygons(rings[order], indices=ring_owners[order])

    def _in_rings(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some steps in the order in which they follow each other, and which of them begins a ring."""
        following = self.following.tolist()
        ordered: list[int] = []
        beginnings = []
        for step in steps.tolist():
            if following[step] >= 0:
                beginnings.append(len(ordered))
            while (after := following[step]) >= 0:
                ordered.append(step)
                following[step] = -1
                step = after
        is_first = np.zeros(len(ordered), bool)
        is_first[beginnings] = True
        return np.array(ordered, int), is_first
