"""The size and shape of polygons."""

import numpy as np
import pandas as pd
import shapely


def measure(polygons: np.ndarray) -> pd.DataFrame:
    """A row for each polygon, with the columns that :func:`spotweave.tl.patches` describes."""
    centres = shapely.centroid(polygons)
    areas = shapely.area(polygons)
    perimeters = shapely.length(polygons)
    hulls = shapely.convex_hull(polygons)
    corners = shapely.get_coordinates(shapely.oriented_envelope(hulls)).reshape(-1, 5, 2)
    sides = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)
    return pd.DataFrame(
        {
            "x": shapely.get_x(centres),
            "y": shapely.get_y(centres),
            "area": areas,
            "perimeter": perimeters,
            "circularity": 4 * np.pi * areas / perimeters**2,
            "elongation": sides.max(axis=1) / sides.min(axis=1),
            "solidity": areas / shapely.area(hulls),
            "n_holes": shapely.get_num_interior_rings(polygons),
        }
    )
