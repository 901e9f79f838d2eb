"""Domains as files that viewers open."""

import logging
import os
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import shapely

from spotweave import io
from spotweave.data import Container
from spotweave.messages import option
from spotweave.result import Labels

from ._outlines import hex_colors, outline_frame
from ._pieces import read_domains
from ._regions_shapes import scaled
from ._slices import Slices
from ._units import some
from ._vendors import VISIUM_ID, check_pixel_size, is_xenium, usual_pixel_size, vendor_ids

logger = logging.getLogger(__name__)

_SUFFIXES = {"qupath": ".geojson", "xenium": ".csv", "loupe": ".csv", "spatialdata": ".parquet"}


def export(
    data: Container,
    folder: str | os.PathLike[str],
    *,
    to: Literal["qupath", "xenium", "loupe", "spatialdata"],
    key: str = "domain",
    min_size: int = 1,
    pixel_size: float | None = None,
    overwrite: bool = False,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> list[Path]:
    """Write the domains for a viewer: a file for each slice, which :func:`~spotweave.tl.regions` also reads back.

    Either all files are written or none, and ``data`` is not changed. :doc:`/regions` says how to open them.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    folder
        Where the files go. Each is named after its slice.
    to
        ``"qupath"`` for GeoJSON with an annotation for each domain, in full-resolution pixels; ``"xenium"`` or
        ``"loupe"`` for a CSV list of the vendor's cell IDs or barcodes; ``"spatialdata"`` for GeoParquet with the
        :func:`~spotweave.tl.outlines`, in the spots' coordinates.
    key
        The column of labels in ``obs``.
    min_size
        For outlines, as in :func:`~spotweave.tl.patches`.
    pixel_size
        For QuPath, the side of a pixel of its image in the unit of the coordinates. By default this is 0.2125 for
        Xenium cells, and otherwise 1.
    overwrite
        Replace the files of an earlier export. One that you have changed or made yourself is never replaced.
    slice_key, spatial_key
        The column of slices and the coordinates. By default, those that the domains were found with.
    table_key
        The table of a SpatialData.

    Returns
    -------
    The paths of the files. A slice without any label gets none.

    Examples
    --------
    >>> sw.export(adata, "for_qupath", to="qupath", min_size=10)
    """
    _check_options(to, min_size, pixel_size)
    is_list = _SUFFIXES[to] == ".csv"
    labels, slices = read_domains(data, key, slice_key, spatial_key, table_key)
    titles = list(slices.rows) if is_list else [section.title for section in slices.sections]
    names = {title: slices.stems[title] + _SUFFIXES[to] for title in titles}
    folder = Path(folder).expanduser()
    with io.exporting(folder, list(names.values()), overwrite=overwrite) as scratch:
        paths = {title: scratch / name for title, name in names.items()}
        if is_list:
            _write_lists(labels, slices, paths, to)
        else:
            _write_outlines(labels, slices, paths, to, min_size, pixel_size)
        written = [folder / path.name for path in paths.values() if path.exists()]
    return written


def _check_options(to: str, min_size: int, pixel_size: float | None) -> None:
    if to not in _SUFFIXES:
        raise ValueError(f"{option('to')} must be one of {list(_SUFFIXES)}, not {to!r}.")
    check_pixel_size(pixel_size)
    if pixel_size is not None and to != "qupath":
        raise ValueError(f"{option('pixel_size')} applies only to {option('to', 'qupath')}. Leave it out.")
    if min_size != 1 and _SUFFIXES[to] == ".csv":
        raise ValueError(
            f"{option('min_size')} applies only to outlines. To list spots without the specks, run sw.tl.patches with "
            "it, and export the cleaned column."
        )


def _write_lists(labels: Labels, slices: Slices, paths: dict[str, Path], to: str) -> None:
    colors = np.array(list(hex_colors(labels).values()))
    for name, rows in slices.rows.items():
        ids = vendor_ids(labels.table, rows)
        if not ids.is_unique:
            raise ValueError(
                f"Spots of one slice share a name ({some(ids[ids.duplicated()][:2])}), so a viewer cannot tell them "
                f"apart. Name the column of slices with {option('slice_key')}."
            )
        if not (is_xenium(labels.table, rows) if to == "xenium" else ids[:1].str.fullmatch(VISIUM_ID).all()):
            logger.warning(
                "Spots have names such as %r, unlike those that %s knows. If the viewer finds none of them, put the "
                "instrument's names in obs['barcode'].",
                *(ids[0], "Xenium Explorer" if to == "xenium" else "Loupe"),
            )
        values = labels.values[rows]
        if to == "xenium":
            table = pd.DataFrame({"cell_id": ids, "group": values, "color": colors[values.codes]})
        else:
            table = pd.DataFrame({"Barcode": ids, "domain" if labels.key == "Barcode" else labels.key: values})
        if values.notna().any():
            io.write_csv(table[values.notna()], paths[name])


def _write_outlines(
    labels: Labels, slices: Slices, paths: dict[str, Path], to: str, min_size: int, pixel_size: float | None
) -> None:
    for title, frame in outline_frame(labels, slices, min_size).groupby("slice", observed=True):
        if to == "spatialdata":
            frame.to_parquet(paths[title])
            continue
        size = pixel_size or usual_pixel_size(labels.table, slices.named_rows[title])
        domains = frame.groupby("domain", observed=True)["geometry"]
        shapes = {name: shapely.multipolygons(scaled(polygons.to_numpy(), 1 / size)) for name, polygons in domains}
        io.write_geojson(paths[title], shapes, hex_colors(labels))
