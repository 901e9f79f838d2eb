"""Where the tissue ends: at its outer edge, and around its holes."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ._bins import inner_bins
from ._triangles import circles, framed, triangulate

_VOID_RADIUS = 1.75  # In local spacings. Cells that lie at random leave such a gap once in some thousands.
_SPARSEST = 5.0  # In spacings. Spots that lie farther apart than this are strays, not loose tissue.
_FINEST = 0.25  # In spacings. Ghosts closer together than this add nothing to an outline.


def ghosts(xy: np.ndarray, spacing: float) -> np.ndarray:
    """Points one spacing beyond the spots at the tissue's edges, where the next spots would have been.

    A void is an empty circle that is large beside the spacing of the loosest of the three spots that it touches. So
    loose stroma is tissue, and borders on dense tumour.
    """
    outer = xy[inner_bins(xy, np.zeros(len(xy), int), spacing) < 0]
    points = framed(outer, spacing)
    triangles = triangulate(points).triangles
    centres, radii = circles(points[triangles])
    is_wide = np.isfinite(radii) & (radii > _VOID_RADIUS * spacing)
    triangles = triangles[is_wide]
    centres = centres[is_wide]
    radii = radii[is_wide]

    tree = KDTree(xy, balanced_tree=False, compact_nodes=False)
    is_spot = triangles < len(outer)
    touched = np.unique(triangles[is_spot])
    local = np.zeros(len(points))
    local[touched] = np.minimum(tree.query(points[touched], [4])[0][:, 0], _SPARSEST * spacing)
    is_void = radii > _VOID_RADIUS * local[triangles].max(axis=1)

    triangle, corner = np.nonzero(is_spot & is_void[:, None])
    spots = points[triangles[triangle, corner]]
    outward = (centres[triangle] - spots) / radii[triangle, None]
    # The inner spots were left out, so a circle may be full of them.
    reach = _VOID_RADIUS * spacing
    distances, _ = tree.query(spots + reach * outward, distance_upper_bound=0.99 * reach)
    found = (spots + spacing * outward)[np.isinf(distances)]
    found = found[np.lexsort(found.T)]
    return found[~pd.DataFrame(np.round((found - xy.min(0)) / (_FINEST * spacing))).duplicated()]
