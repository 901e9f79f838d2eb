"""Laying drawn shapes on a slice, and noticing those that were not drawn on it or in its units."""

import logging

import numpy as np
import pandas as pd
import shapely

from spotweave.geometry import Coverage, rescaling
from spotweave.io import Drawn
from spotweave.messages import option

from ._slices import Slices
from ._units import some
from ._vendors import other_units, usual_pixel_size

logger = logging.getLogger(__name__)

_NEARLY_ALL = 0.8
_LEAST_RATIO = 2  # Units that are more alike than this put shapes in much the same place.


def covering_shapes(
    slices: Slices, name: str, items: pd.DataFrame, drawn: Drawn, pixel_size: float | None
) -> np.ndarray:
    """For each spot of a slice, the position in ``items`` of the shape that covers it, or -1.

    A ``pixel_size`` is taken on trust, as long as the shapes cover any spot.
    """
    rows = slices.named_rows[name]
    spots = Coverage(slices.xy[rows])
    original = items["shape"].to_numpy()
    size = pixel_size or (usual_pixel_size(slices.table, rows) if drawn.in_pixels else 1.0)
    shapes = scaled(original, size)
    covering = spots.shape_of_spots(shapes)
    is_astray = ~spots.are_on_tissue(shapes)
    covers_nothing = (covering < 0).all()
    if pixel_size is None or covers_nothing:
        misses = bool(covers_nothing or 2 * is_astray.sum() >= len(shapes))
        advice = _likelier_unit(spots, original, size, other_units(slices, name), misses=misses)
        tissue = f"the slice {name!r}" if name else "the tissue"
        extents = f"Its shapes span {_extent(shapely.get_coordinates(shapes))}, and {tissue} {_extent(spots.xy)}."
        trust = "" if covers_nothing else f" If they are right as they are, pass {option('pixel_size', size)}."
        if advice:
            raise ValueError(f"{drawn.source} seems to be in other units than the tissue. {extents} {advice}{trust}")
        if misses:
            count = "its shapes cover no spot" if covers_nothing else f"{is_astray.sum()} of its shapes lie outside it"
            raise ValueError(
                f"{drawn.source} misses the tissue: {count}. {extents} Check that it was drawn on this slice. If it is "
                f"in other units, give their length in those of the coordinates as {option('pixel_size')}.{trust}"
            )
    if is_astray.any():
        labels = some(items["label"][is_astray].unique())
        logger.warning("%s: %d shape(s) lie outside the tissue (%s).", drawn.source, is_astray.sum(), labels)
    elif spots.area_in_frame(shapes) < 0.5:
        logger.warning("%s: most of the shapes' area lies outside the tissue. Check them on a map.", drawn.source)
    return covering


def scaled(shapes: np.ndarray, factor: float) -> np.ndarray:
    """Shapes with every coordinate multiplied."""
    return shapely.transform(shapes, lambda xy: xy * factor)


def _likelier_unit(
    spots: Coverage, original: np.ndarray, size: float, units: dict[str, float], *, misses: bool
) -> str | None:
    """Advice, if the shapes fit the tissue in another unit than ``size``.

    Shapes in a unit that is too large shrink towards the origin, where they may still lie on tissue.
    """
    for unit, other in units.items():
        if other >= _LEAST_RATIO * size or (misses and other != size):
            shapes = scaled(original, other)
            if spots.share_in_frame(shapes) >= _NEARLY_ALL and spots.are_on_tissue(shapes).mean() >= _NEARLY_ALL:
                return f"They fit if they are in {unit}: pass {option('pixel_size', float(f'{other:.6g}'))} for that."
    factor = rescaling(scaled(original, size), spots.xy)
    if factor is None:
        return None
    other = size * factor
    # One shape in a corner can have the tissue's proportions by chance, but hardly several that also fill it.
    fill_the_tissue = len(original) > 1 and np.mean(spots.shape_of_spots(scaled(original, other)) >= 0) > _NEARLY_ALL
    if misses or fill_the_tissue:
        return f"They fit if their unit is about {other:.3g} long: pass its exact length as {option('pixel_size')}."
    return None


def _extent(xy: np.ndarray) -> str:
    low = xy.min(0)
    high = xy.max(0)
    return f"x {low[0]:.6g} to {high[0]:.6g}, y {low[1]:.6g} to {high[1]:.6g}"
