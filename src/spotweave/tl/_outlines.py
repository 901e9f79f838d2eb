"""Domains as polygons."""

from typing import TYPE_CHECKING, Literal

import pandas as pd

from spotweave.data import Container
from spotweave.result import Labels

from ._pieces import find_pieces, read_domains
from ._slices import Slices
from ._spatialdata import as_element
from ._written import check_free, register

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from spatialdata import SpatialData


def outlines(
    data: Container,
    key: str = "domain",
    *,
    min_size: int = 1,
    key_added: str | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> "GeoDataFrame":
    """Draw a polygon, with its holes, around each connected piece of each domain.

    A border runs halfway between the spots on its two sides, and half a spacing outside the last spots of the tissue.
    The polygons are valid, hold their own spots, and fit together without overlap.

    A SpatialData gets them as ``shapes["<key>_outlines"]``, with ``_<slice>`` added where there are several slices, in
    the coordinate systems of its spots. Other data are not changed.

    Parameters
    ----------
    data, key, min_size, slice_key, spatial_key, table_key
        As in :func:`patches`.
    key_added
        The name of the shapes in a SpatialData.

    Returns
    -------
    A row for each of the :func:`patches`, with its ``slice``, ``domain``, ``n_spots``, ``color`` and ``geometry``, in
    the spots' coordinates.

    Examples
    --------
    >>> shapes = sw.tl.outlines(adata, min_size=10)
    >>> shapes.dissolve(["slice", "domain"], observed=True).area
    """
    labels, slices = read_domains(data, key, slice_key, spatial_key, table_key)
    frame = outline_frame(labels, slices, min_size)
    if hasattr(data, "shapes"):
        _store(data, frame, slices, key_added or f"{key}_outlines")
    return frame


def outline_frame(labels: Labels, slices: Slices, min_size: int) -> "GeoDataFrame":
    """The table that `outlines` returns."""
    from geopandas import GeoDataFrame

    table = pd.concat([piece.table for piece in find_pieces(labels, slices, min_size)])
    table.insert(3, "color", table["domain"].astype(str).map(hex_colors(labels)))
    return GeoDataFrame(table, geometry="geometry")


def hex_colors(labels: Labels) -> dict[str, str]:
    """The colour of each domain as ``#rrggbb``, however the user wrote it."""
    from matplotlib.colors import to_hex

    return {name: to_hex(color) for name, color in labels.colors().items()}


def _store(sdata: "SpatialData", frame: "GeoDataFrame", slices: Slices, key: str) -> None:
    taken = [name for _, name, _ in sdata.gen_elements()]
    elements = {}
    for title, shapes in frame.groupby("slice", observed=True):
        name = key if len(slices.sections) == 1 else f"{key}_{slices.stems[title]}"
        check_free(slices.table, "shapes", name, taken)
        elements[name] = as_element(sdata, shapes, slices, slices.named_rows[title])
    for name, element in elements.items():
        sdata.shapes[name] = element
        register(slices.table, "shapes", name)
