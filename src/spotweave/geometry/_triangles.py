"""The Delaunay triangulation of spots."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay, KDTree

from spotweave.data import map_blocks

# A square can be cut along either diagonal. A slight shear cuts all those of a grid the same way, and more quickly.
_SHEAR = np.array([[1, 0], [1e-3, 1]])
_FRAME = np.exp(2j * np.pi * (np.arange(8) + 0.3) / 8)
_TILE = 5000
_FEWEST_TILES = 8
_ROUNDING = 1e-9


class Triangulation(NamedTuple):
    """Triangles with anticlockwise corners, and the triangle that lies ``across`` from each corner.

    A point that cannot be told from another is left out. ``stand_ins`` gives that other, or else the point itself.
    """

    triangles: np.ndarray
    across: np.ndarray
    stand_ins: np.ndarray


def framed(points: np.ndarray, spacing: float) -> np.ndarray:
    """The points, and then a wide ring of others around them, so that triangles surround every one of the first."""
    middle = (points.min(0) + points.max(0)) / 2
    ring = (1.5 * np.ptp(points, axis=0).max() + 20 * spacing) * _FRAME
    return np.vstack([points, middle + np.column_stack([ring.real, ring.imag])])


def triangulate(points: np.ndarray) -> Triangulation:
    """The Delaunay triangulation of points that are `framed`."""
    # Qhull loses precision far from the origin.
    points = (points - np.median(points, axis=0)) @ _SHEAR
    stand_ins = np.arange(len(points))
    if len(points) > _FEWEST_TILES * _TILE:
        triangles = _in_tiles(points)
        across = _across(triangles, len(points))
        # By Euler's formula. Tiles can disagree where four points lie on a circle, or two nearly coincide.
        if len(triangles) == 2 * len(points) - 2 - len(_FRAME) and np.sum(across < 0) == len(_FRAME):
            return Triangulation(triangles, across, stand_ins)
    whole = _qhull(points)
    left_out, _, twins = whole.coplanar.T
    stand_ins[left_out] = twins
    return Triangulation(whole.simplices, whole.neighbors, stand_ins)


def _qhull(points: np.ndarray) -> Delaunay:
    # These are SciPy's options and Q5, which skips a last pass that only measures the rounding.
    return Delaunay(points, qhull_options="Qbb Qc Qz Q12 Q5")


def _in_tiles(points: np.ndarray) -> np.ndarray:
    """The triangles of small tiles, on which Qhull is over twice as fast, and those of the seams between them.

    A triangle whose circle lies within its tile is final, since no point of another tile can be in that circle.
    """
    n_across = int(np.sqrt(len(points) / _TILE)) + 1
    columns = np.array_split(np.argsort(points[:, 0]), n_across)
    tiles = [tile for rows in columns for tile in np.array_split(rows[np.argsort(points[rows, 1])], n_across)]
    finals, seams = zip(*map_blocks(partial(_tile, points), tiles, "Triangles", len(tiles)), strict=True)

    seam = np.concatenate(seams)
    triangles = seam[_qhull(points[seam]).simplices]
    centres, radii = circles(points[triangles])
    # The seams' own triangulation also spans the insides of the tiles, and repeats some of their triangles.
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    is_empty = tree.query(np.nan_to_num(centres, posinf=0, neginf=0))[0] > radii * (1 - _ROUNDING)
    boxes = np.empty((len(points), 2, 2))
    for tile in tiles:
        boxes[tile] = _box(points[tile])
    is_repeated = _are_within(centres, radii, boxes[triangles[:, 0]])
    return np.vstack([*finals, triangles[is_empty & ~is_repeated]])


def _tile(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The final triangles of some points, and the points that are corners of any other."""
    box = _box(points[rows])
    local = framed(points[rows], 0)
    triangles = _qhull(local - box[0]).simplices
    is_final = _are_within(*circles(local[triangles]), box[None])
    unsettled = np.unique(triangles[~is_final])
    return rows[triangles[is_final]], rows[unsettled[unsettled < len(rows)]]


def _box(points: np.ndarray) -> np.ndarray:
    return np.array([points.min(0), points.max(0)])


def _are_within(centres: np.ndarray, radii: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    margins = np.minimum(centres - boxes[:, 0], boxes[:, 1] - centres)
    return np.minimum(margins[:, 0], margins[:, 1]) > radii * (1 + _ROUNDING)


def _across(triangles: np.ndarray, n_points: int) -> np.ndarray:
    """The triangle opposite each corner, which has the same side the other way round; -1 for none."""
    starts = np.roll(triangles, -1, axis=1).ravel()
    ends = np.roll(triangles, -2, axis=1).ravel()
    owners = sp.csr_array((np.arange(len(starts)) // 3 + 1, (starts, ends)), (n_points, n_points))
    return owners[ends, starts].reshape(-1, 3) - 1


def circles(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and radius of the circle through each three corners. They are not finite for a flat triangle."""
    first, second, third = (corners[..., 0] + 1j * corners[..., 1]).T
    side = second - first
    with np.errstate(divide="ignore", invalid="ignore"):
        apex = (third - first) / side
        centres = first + side * (apex - np.abs(apex) ** 2) / (2j * apex.imag)
        return np.column_stack([centres.real, centres.imag]), np.abs(centres - first)
