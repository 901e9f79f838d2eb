"""Drawn regions as a column of labels."""

import logging
from itertools import cycle
from typing import Literal

import numpy as np
import pandas as pd
from natsort import natsorted

from spotweave.data import Container
from spotweave.io import located_table
from spotweave.result import Recorded, choose_colors

from ._regions_shapes import covering_shapes
from ._regions_sources import Sources, read_parts
from ._regions_spots import listed_rows
from ._slices import Slices
from ._units import some
from ._vendors import check_pixel_size
from ._written import check_column, write_column

logger = logging.getLogger(__name__)


def regions(
    data: Container,
    path: Sources,
    *,
    key_added: str = "drawn",
    column: str | None = None,
    pixel_size: float | None = None,
    key: str | None = "domain",
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> pd.Series:
    """Label the spots by regions that were drawn in QuPath, Xenium Explorer, Loupe, napari or spotweave's report.

    A polygon labels the spots whose centres it holds, and a line or a point labels those nearest to it. Where shapes
    overlap, the smaller one wins, and where files do, the later one. :doc:`/regions` describes the formats.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    path
        A GeoJSON, CSV or GeoParquet file; a GeoDataFrame; or the name of shapes in the SpatialData. For several slices,
        a folder or a list of files that are named after their slices, or a dictionary such as ``{"A1": "a.geojson"}``.
    key_added
        The name of the new column.
    column
        The column or property that holds the regions' names. By default, a shape's class or else its name.
    pixel_size
        The length of the shapes' unit in that of the coordinates. By default this is 1, except that GeoJSON on Xenium
        cells is in pixels of 0.2125 microns. If it is given, shapes are refused only if they cover no spot at all.
    key
        The domains, if there are any, whose recorded slices and coordinates are the defaults.
    slice_key, spatial_key
        The column of slices and the coordinates.
    table_key
        The table of a SpatialData.

    Returns
    -------
    The new categorical column ``obs[key_added]``, which is missing for spots outside all regions. The regions' colours
    are in ``uns[key_added + "_colors"]``.

    Raises
    ------
    ValueError
        If a file misses the tissue, seems to be in other units, or could belong to several slices. The data are then
        left as they were.

    Examples
    --------
    >>> sw.tl.regions(adata, "annotations.geojson")
    >>> sw.tl.domains(adata, labels_key="drawn")
    """
    check_pixel_size(pixel_size)
    table = located_table(data, table_key)
    check_column(table, key_added)
    slices = Slices(Recorded(table, key), slice_key, spatial_key)

    names = np.full(table.n_obs, None, object)
    styles = []
    for drawn, slice_name, items in read_parts(data, slices, path, column):
        if "shape" in items:
            rows = slices.named_rows[str(slice_name)]
            item_of_row = covering_shapes(slices, str(slice_name), items, drawn, pixel_size)
        else:
            rows = listed_rows(slices, slice_name, items, drawn.source)
            item_of_row = np.arange(len(items))
        found = (rows >= 0) & (item_of_row >= 0)
        names[rows[found]] = items["label"].to_numpy()[item_of_row[found]]
        styles.append(items[["label", "color"]].drop_duplicates())

    labels = pd.Categorical(names, categories=natsorted(pd.Series(names).dropna().unique()))
    style = pd.concat(styles)
    _check_names(labels.categories, style)
    write_column(table, key_added, labels, _colors(list(labels.categories), style))
    return slices.per_spot(labels, key_added)


def _check_names(names: pd.Index, style: pd.DataFrame) -> None:
    """Point out the names that label nothing, and those that look like slips: each would become a domain."""
    if unused := [name for name in style["label"].unique() if name not in names]:
        logger.warning("No spot lies in the region(s) %s.", some(unused))
    plain = names.str.normalize("NFKC").str.casefold().str.replace(r"[\s_]|\.$", "", regex=True)
    if len(alike := names[plain.duplicated(keep=False)]):
        logger.warning("The names %s are nearly alike, and are kept apart. Spell them alike to join them.", some(alike))
    if len(blanks := names[plain.isin(["na", "nan", "n/a", "#n/a"])]):
        logger.warning("%s is read as a region's name. To give spots no name, leave their field empty.", some(blanks))


def _colors(names: list[str], style: pd.DataFrame) -> dict[str, str]:
    """The colour that each name was drawn in, or a free one if it has none or an earlier name has taken it."""
    style = style[style["label"].isin(names) & (style["color"] != "")]
    colors = style.drop_duplicates("label").drop_duplicates("color").set_index("label")["color"].to_dict()
    if missing := [name for name in names if name not in colors]:
        palette = list(choose_colors(names).values())
        free = [color for color in palette if color not in colors.values()]
        colors |= dict(zip(missing, cycle(free or palette)))
    return colors
