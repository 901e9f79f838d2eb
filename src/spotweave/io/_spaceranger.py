"""Space Ranger's output: Visium and Visium HD."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from PIL import Image

from ._files import ReadError, find, reading, require
from ._spots import SpotTable, place
from ._tenx import read_matrix

logger = logging.getLogger(__name__)

MATRICES = (
    "*filtered_feature_bc_matrix.h5",
    "*filtered_feature_bc_matrix",
    "*raw_feature_bc_matrix.h5",
    "*raw_feature_bc_matrix",
    "*matrix.mtx.gz",
    "*matrix.mtx",
)
POSITIONS = tuple(f"*tissue_positions{end}" for end in (".parquet", ".csv", ".csv.gz", "_list.csv", "_list.csv.gz"))
MAX_PIXELS = 80_000_000
_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


def read_spaceranger(matrix: Path, name: str, *, drop_unmatched: bool) -> AnnData:
    """Read the spots under the tissue, with the images as the library ``name``."""
    # Archives such as GEO put the matrix's three files and the positions side by side.
    spatial = matrix.parent / "spatial" if (matrix.parent / "spatial").is_dir() else matrix.parent
    positions = require(spatial, *POSITIONS)
    adata = read_positions(read_matrix(matrix), positions, drop_unmatched=drop_unmatched)
    outside = (adata.obs["in_tissue"] == 0).to_numpy()
    if outside.any() and "filtered" not in matrix.name:
        logger.warning("%s: left out the %s spots that are not under the tissue.", matrix, outside.sum())
        adata = adata[~outside].copy()
    images = {size: path for size in ("hires", "lowres") if (path := find(spatial, f"*tissue_{size}_image.png"))}
    scalefactors = find(spatial, "*scalefactors_json.json")
    if images and scalefactors:
        adata.uns["spatial"] = {name: read_library(scalefactors, images)}
    elif images:
        logger.warning("%s has no scalefactors_json.json to place the images by, so they are left out.", spatial)
    return adata


def read_positions(adata: AnnData, path: Path, *, drop_unmatched: bool = False) -> AnnData:
    """Place the spots by a positions file of any version: CSV with or without a header, or Parquet."""
    table = SpotTable(path)
    if len(table.columns) == len(_COLUMNS) and not any(table.columns):
        table.columns = _COLUMNS
    columns = table.require(*_COLUMNS)
    table.columns = [dict(zip(columns, _COLUMNS, strict=True)).get(i, name) for i, name in enumerate(table.columns)]
    barcode, in_tissue, *_, row, column = columns
    if not np.isin(table.numbers(in_tissue), [0, 1]).all():
        raise ReadError(f"{path}: in_tissue must be 0 or 1 in every row. Use the file as Space Ranger wrote it.")
    table.check_ungrouped(columns[1:])
    names = table.labels(barcode)
    return place(adata, table, names, [column, row], skip=[barcode], expected=False, drop_unmatched=drop_unmatched)


def read_library(scalefactors: Path, images: dict[str, Path]) -> dict[str, Any]:
    """One entry of ``uns["spatial"]``, as scanpy and squidpy lay it out."""
    with reading(scalefactors):
        factors = dict(json.loads(scalefactors.read_bytes()))
    arrays = {}
    for size, path in images.items():
        if f"tissue_{size}_scalef" not in factors:
            raise ReadError(f"{scalefactors} lacks tissue_{size}_scalef. Use the file as Space Ranger wrote it.")
        with reading(path), Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ReadError(f"{path} has over {MAX_PIXELS:,} pixels. Use the image that Space Ranger wrote.")
            arrays[size] = np.array(image.convert("RGB"))
    return {"images": arrays, "scalefactors": factors}


def choose_bins(folder: Path, bin_size: int | None) -> Path | None:
    """The folder of Visium HD bins of this size in microns; by default, the nearest to 8. None if there are no bins."""
    sizes = {int(path.name[7:10]): path for path in sorted(folder.glob("square_[0-9][0-9][0-9]um"))}
    if not sizes:
        return None
    listed = ", ".join(map(str, sizes))
    if bin_size is None:
        bin_size = min(sizes, key=lambda size: abs(np.log(size / 8)))
        logger.warning("%s: reading the %s-micron bins. Choose among %s with bin_size=.", folder, bin_size, listed)
    if bin_size not in sizes:
        raise ReadError(f"{folder} has no {bin_size}-micron bins. Choose among {listed} with bin_size=.")
    return sizes[bin_size]
