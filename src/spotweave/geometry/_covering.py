"""Which spots some drawn shapes cover."""

from functools import cached_property

import numpy as np
import shapely
from scipy.spatial import KDTree

from spotweave.graph import spot_spacing, without_piles

_NEAR = 1.5  # In spacings. A shape that comes this close to a spot is on the tissue.
_FRAME_TOLERANCE = 0.08  # As a share of the tissue's longer side.
_LEAST_RESCALING = 1.5


class Coverage:
    """The spots of one section, ready to be looked up by polygons, lines and points."""

    def __init__(self, xy: np.ndarray) -> None:
        self.xy = xy
        self.spacing = spot_spacing(xy)
        self._points = shapely.STRtree(shapely.points(xy))
        self._frame = shapely.box(*xy.min(0), *xy.max(0)).buffer(_NEAR * self.spacing, join_style="mitre")

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(without_piles(self.xy), balanced_tree=False)

    def shape_of_spots(self, shapes: np.ndarray) -> np.ndarray:
        """The position in ``shapes`` of the one that covers each spot, or -1.

        A polygon covers the spots whose centres it holds, and a line or a point covers those nearest to it. Where
        several do, the smallest wins, since people draw details on top of larger regions.
        """
        parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
        areas = shapely.area(parts)
        covering = np.full(len(self.xy), -1)
        for part in np.argsort(-areas, kind="stable"):
            spots = self._points.query(parts[part], "intersects") if areas[part] else self._along(parts[part])
            covering[spots] = shape_of_part[part]
        return covering

    def are_on_tissue(self, shapes: np.ndarray) -> np.ndarray:
        """Whether each shape holds a spot or comes near one."""
        found = self._points.query_nearest(shapely.point_on_surface(shapes), _NEAR * self.spacing, all_matches=False)
        is_near = np.isin(np.arange(len(shapes)), found[0])
        for index in np.flatnonzero(~is_near):
            is_near[index] = len(self._points.query(shapes[index].buffer(_NEAR * self.spacing), "intersects")) > 0
        return is_near

    def share_in_frame(self, shapes: np.ndarray) -> float:
        """The share of the shapes' corners that lie within the rectangle around the tissue."""
        return float(shapely.contains_xy(self._frame, shapely.get_coordinates(shapes)).mean())

    def area_in_frame(self, shapes: np.ndarray) -> float:
        """The share of the shapes' area that lies within that rectangle; 1 for lines and points."""
        area = shapely.area(shapes).sum()
        return float(shapely.area(shapely.intersection(shapes, self._frame)).sum() / area) if area else 1.0

    def _along(self, stroke: shapely.Geometry) -> np.ndarray:
        # Clipping first bounds the number of steps, whatever the unit of the stroke.
        steps = shapely.get_coordinates(stroke.intersection(self._frame).segmentize(self.spacing / 4))
        distances, spots = self._tree.query(steps, distance_upper_bound=self.spacing)
        return spots[np.isfinite(distances)]


def rescaling(shapes: np.ndarray, xy: np.ndarray) -> float | None:
    """The factor by which the shapes' joint frame becomes the tissue's, if there is one and it is far from 1."""
    drawn = shapely.total_bounds(shapes)
    tissue = np.concatenate([xy.min(0), xy.max(0)])
    if not drawn.any():
        return None
    factor = drawn @ tissue / (drawn @ drawn)
    fits = np.abs(factor * drawn - tissue).max() <= _FRAME_TOLERANCE * np.ptp(xy, axis=0).max()
    is_far = factor > _LEAST_RESCALING or 0 < factor < 1 / _LEAST_RESCALING
    return float(factor) if fits and is_far else None
