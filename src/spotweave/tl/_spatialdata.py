"""Moving shapes between a table's coordinates and the coordinate systems of its SpatialData."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from ._slices import Slices

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from spatialdata import SpatialData

_AXES = ("x", "y")
_SAMPLED_SPOTS = 1000


def placements(sdata: "SpatialData", slices: Slices, rows: np.ndarray) -> dict[str, np.ndarray]:
    """For each coordinate system that some spots are in, the 3 x 3 matrix that takes their coordinates there.

    Nothing records whether a table's coordinates are its element's own or those of a system. So each matrix is fitted
    to the centroids of the element that the table annotates.
    """
    from spatialdata import get_centroids
    from spatialdata.transformations import get_transformation

    attrs = slices.table.uns.get("spatialdata_attrs")
    regions = slices.table.obs[attrs["region_key"]].to_numpy()[rows] if attrs else [None]
    if regions[0] is None or regions[0] not in sdata:
        return {"global": np.eye(3)}
    rows = rows[regions == regions[0]]
    rows = rows[:: len(rows) // _SAMPLED_SPOTS + 1]
    instances = slices.table.obs[attrs["instance_key"]].to_numpy()[rows]
    element = sdata[regions[0]]
    if hasattr(element, "geometry"):
        element = element[element.index.isin(instances)]
    own = np.column_stack([slices.xy[rows], np.ones(len(rows))])
    matrices = {}
    for system in get_transformation(element, get_all=True):
        centroids = get_centroids(element, coordinate_system=system).compute().reindex(instances)[list(_AXES)]
        known = centroids.notna().all(axis=1).to_numpy()
        fitted, _, rank, _ = np.linalg.lstsq(own[known], centroids.to_numpy()[known])
        matrices[system] = np.vstack([fitted.T, [0, 0, 1]]) if rank == 3 else np.eye(3)
    return matrices


def to_table(sdata: "SpatialData", element: "GeoDataFrame", slices: Slices, rows: np.ndarray) -> np.ndarray | None:
    """The matrix from an element's coordinates to those of some spots, or None if no system holds both."""
    from spatialdata.transformations import get_transformation

    transformations = get_transformation(element, get_all=True)
    for system, matrix in placements(sdata, slices, rows).items():
        if system in transformations:
            return np.linalg.solve(matrix, transformations[system].to_affine_matrix(_AXES, _AXES))
    return None


def moved(shapes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Shapes after an affine map."""
    return shapely.transform(shapes, lambda xy: xy @ matrix[:2, :2].T + matrix[:2, 2])


def as_element(sdata: "SpatialData", frame: "GeoDataFrame", slices: Slices, rows: np.ndarray) -> "GeoDataFrame":
    """Shapes in the coordinates of some spots, as an element that lies on those spots in each of their systems."""
    from spatialdata.models import ShapesModel
    from spatialdata.transformations import Affine

    matrices = placements(sdata, slices, rows)
    transformations = {system: Affine(matrix, _AXES, _AXES) for system, matrix in matrices.items()}
    return ShapesModel.parse(frame.copy(), transformations=transformations)
