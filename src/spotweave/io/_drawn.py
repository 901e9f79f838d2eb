"""What a file of regions holds: shapes, or a list of spots."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import shapely

from spotweave.messages import option

from ._files import ReadError

logger = logging.getLogger(__name__)

# The usual headings of a column of names, the most telling first.
NAME_COLUMNS = ("label", "group", "domain", "class", "annotation_class", "annotation", "region", "selection", "name")
UNCLASSIFIED = "Unclassified"  # What Xenium Explorer calls a selection without a class.
_HEX_COLOR = re.compile(r"#?([0-9a-f]{6})([0-9a-f]{2})?", re.IGNORECASE)


@dataclass(frozen=True)
class Drawn:
    """Named regions from one source.

    Attributes
    ----------
    source
        How messages name the source.
    items
        A row for each shape or spot, with its ``label``, ``color`` and ``slice``, each empty if it is not given. A
        shape has a ``shape``. A spot has its name in ``spot``, or else its ``row`` in the data and its ``x`` and ``y``.
    in_pixels
        Whether the shapes are in pixels of an image, and not in the unit of the spots' coordinates.
    """

    source: str
    items: pd.DataFrame
    in_pixels: bool = False

    @classmethod
    def of_shapes(cls, source: str, items: pd.DataFrame, *, in_pixels: bool = False) -> Self:
        """Valid shapes that all have names. They are numbered if none has one."""
        items = items[~(shapely.is_missing(items["shape"]) | shapely.is_empty(items["shape"]))]
        if items.empty:
            raise ReadError(f"{source} holds no shape. Draw the regions, and export them again.")
        if not np.isfinite(shapely.get_coordinates(items["shape"])).all():
            raise ReadError(f"{source} has a corner that is not a finite number. Export it again.")
        is_unnamed = items["label"] == ""
        if is_unnamed.all():
            items = items.assign(label=[f"region {number + 1}" for number in range(len(items))])
        elif is_unnamed.any():
            logger.warning("%s: left out %d shape(s) that have neither a class nor a name.", source, is_unnamed.sum())
            items = items[~is_unnamed]
        # A lasso often crosses itself.
        shapes = shapely.make_valid(shapely.force_2d(items["shape"].to_numpy()))
        return cls(source, items.assign(shape=shapes), in_pixels)


def hex_color(color: object) -> str:
    """A colour as ``#rrggbb``, from such text, a list of red, green and blue, or a packed integer; else empty."""
    if isinstance(color, str):
        match = _HEX_COLOR.fullmatch(color)
        return f"#{match[1].lower()}" if match else ""
    if isinstance(color, int):
        return f"#{color & 0xFFFFFF:06x}"
    if isinstance(color, list) and len(color) in (3, 4) and all(part in range(256) for part in color):
        return "#" + bytes(map(int, color[:3])).hex()
    return ""


def name_column(source: str, columns: Sequence[str], given: str | None) -> str | None:
    """The column that names the regions: the given one, or else one with a usual heading."""
    if given is not None and given not in columns:
        raise ReadError(f"{source} has no column {given!r}. Pass one of {list(columns)} as {option('column')}.")
    by_heading = {column.lower(): column for column in columns}
    return given or next((by_heading[name] for name in NAME_COLUMNS if name in by_heading), None)
