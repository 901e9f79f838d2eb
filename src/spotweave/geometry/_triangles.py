"""The Delaunay triangulation of spots."""

import numpy as np
from scipy.spatial import Delaunay

# A square can be cut along either diagonal. A slight shear cuts all those of a grid the same way, and more quickly.
_SHEAR = np.array([[1, 0], [1e-3, 1]])
_FRAME = np.exp(2j * np.pi * (np.arange(8) + 0.3) / 8)


def framed(points: np.ndarray, spacing: float) -> np.ndarray:
    """The points, and then a wide ring of others around them, so that triangles surround every one of the first."""
    middle = (points.min(0) + points.max(0)) / 2
    ring = (1.5 * np.ptp(points, axis=0).max() + 20 * spacing) * _FRAME
    return np.vstack([points, middle + np.column_stack([ring.real, ring.imag])])


def triangulate(points: np.ndarray) -> Delaunay:
    """Triangles whose corners run anticlockwise."""
    # Qhull loses precision far from the origin.
    return Delaunay((points - np.median(points, axis=0)) @ _SHEAR)


def circumcentres(corners: np.ndarray) -> np.ndarray:
    """The centre of the circle through the corners, shape (triangles, 3, 2), of each triangle. A flat one has none."""
    first, second, third = (corners[..., 0] + 1j * corners[..., 1]).T
    side = second - first
    with np.errstate(divide="ignore", invalid="ignore"):
        apex = (third - first) / side
        centres = first + side * (apex - np.abs(apex) ** 2) / (2j * apex.imag)
    return np.column_stack([centres.real, centres.imag])
