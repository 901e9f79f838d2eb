"""A counts table with a coordinates table, as for Slide-seq and Spatial Transcriptomics."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from ._features import from_counts
from ._files import ReadError, some
from ._spots import SpotTable, find_column, place
from ._tenx import read_matrix
from ._text import TextTable, check_names

logger = logging.getLogger(__name__)

_AXES = [
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),
    ("x_centroid", "y_centroid", "z_centroid"),
    ("center_x", "center_y", "center_z"),
    ("CenterX_global_px", "CenterY_global_px"),
    ("xcoord", "ycoord", "zcoord"),
    ("x_coord", "y_coord", "z_coord"),
    ("new_x", "new_y"),
    ("x", "y", "z"),
    ("imagecol", "imagerow"),
    ("pixel_x", "pixel_y"),
]
_SPOT_COLUMN = re.compile(r"(barcodes?|spot|cell|bead|entity|name|id)([_. ]?(id|name|barcode))?", re.IGNORECASE)
# What R and pandas call a column of row numbers when a table is saved a second time.
_ROW_NUMBERS = ("X", "...1", "index", "Unnamed: 0")


def read_tables(counts: Path, coordinates: Path | None, *, drop_unmatched: bool) -> AnnData:
    """Read counts with spots along either side; the side whose names have coordinates holds the spots."""
    table = TextTable(counts)
    spots = None if coordinates is None else SpotTable(coordinates)
    if any(all(find_column(table.columns[1:], name) is not None for name in axes[:2]) for axes in _AXES):
        raise ReadError(
            f"{counts} has columns of coordinates, where only counts belong. "
            "Give the counts as the input, and the coordinates as a second table with coordinates=."
        )
    named = [index for index, name in enumerate(table.columns) if _SPOT_COLUMN.fullmatch(name)]
    text = table.text_columns()
    # A first column is never counts, unless the names stand elsewhere.
    labels = sorted({*text, *named}, key=lambda index: index not in named) or [0]
    labels += [i for i, name in enumerate(table.columns) if name in _ROW_NUMBERS and i not in labels]
    texts, matrix, columns = table.matrix(labels)
    rows = pd.Index(texts.pop(labels[0]).to_numpy())
    for names in (rows, columns):
        check_names(counts, names)
    if len(labels) > 1:
        logger.warning(
            "%s: the names come from the column %r. Left out: %s.",
            counts,
            table.columns[labels[0]],
            some(table.columns[index] for index in labels[1:]),
        )

    if spots is None:
        for spot_names, genes, values in ((rows, columns, matrix), (columns, rows, matrix.T)):
            grid = spot_names.str.extract(r"^X?(\d+\.?\d*)x(\d+\.?\d*)$").to_numpy(float)
            if np.isfinite(grid).all():
                adata = from_counts(values, spot_names, pd.DataFrame(index=genes))
                adata.obsm["spatial"] = grid
                return adata
        raise ReadError(f"{counts} holds no coordinates. Give the table of spot positions with coordinates=.")

    axes = _axes(spots)
    names, skip, transposed = _match(spots, axes, rows, columns)
    if transposed:
        if table.columns[labels[0]] in names:
            raise ReadError(f"{counts} has a spot's counts where the genes' names belong. Add a first column of names.")
        rows, columns, matrix = columns, rows, matrix.T
    return _place(from_counts(matrix, rows, pd.DataFrame(index=columns)), spots, names, axes, skip, drop_unmatched)


def read_placed_matrix(matrix: Path, coordinates: Path, *, drop_unmatched: bool) -> AnnData:
    """Read counts in 10x's format, which other platforms have adopted, with a table of positions."""
    spots = SpotTable(coordinates)
    axes, adata = _axes(spots), read_matrix(matrix)
    names, skip, transposed = _match(spots, axes, adata.obs_names, adata.var_names)
    if transposed:
        raise ReadError(f"{coordinates} names the features of {matrix}, not its barcodes. Check both files.")
    return _place(adata, spots, names, axes, skip, drop_unmatched)


def _place(
    adata: AnnData, spots: SpotTable, names: pd.Index, axes: list[int], skip: list[int], drop_unmatched: bool
) -> AnnData:
    adata = place(adata, spots, names, axes, skip=skip, expected=False, drop_unmatched=drop_unmatched)
    # Bead and spot lists commonly cover more than the tissue, so this is no error.
    if len(names) > adata.n_obs:
        logger.warning("%s of the spots in %s have no counts and are left out.", len(names) - adata.n_obs, spots.path)
    return adata


def _axes(spots: SpotTable) -> list[int]:
    """The columns of coordinates: those with a usual name, else the only two that follow the spots' names."""
    for names in _AXES:
        found = [find_column(spots.columns, name) for name in names]
        if None not in found[:2]:
            return [index for index in found if index is not None]
    if len(spots.columns) == 3:
        return [1, 2]
    if len(spots.columns) == 6 and not any(spots.columns):
        return [5, 4]  # Space Ranger's list
    raise ReadError(
        f"{spots.path}: cannot tell which columns hold the coordinates; its first row holds {some(spots.columns, 6)}. "
        "Start the table with one header row that names them x and y."
    )


def _match(spots: SpotTable, axes: list[int], rows: pd.Index, columns: pd.Index) -> tuple[pd.Index, list[int], bool]:
    """The spots' names as the counts spell them, the column they come from, and whether they head the columns."""
    others = [index for index in range(len(spots.columns)) if index not in axes]
    usual = [index for index in others if _SPOT_COLUMN.fullmatch(spots.columns[index])]
    text = [index for index in others if np.isnan(spots.numbers(index)).all()]
    first = [0] if 0 in others else []
    options = [(spots.labels(index), [index]) for index in dict.fromkeys(usual + text + first)]
    x, y = (find_column(spots.columns, name) for name in "xy")
    if x is not None and y is not None:
        options.append((spots.labels(x) + "x" + spots.labels(y), []))  # ST names a spot after its place in the array
    options += [(_as_r_names(names), skip) for names, skip in options]
    shares = np.array([[side.isin(names).mean() for side in (rows, columns)] for names, _ in options] or [[0, 0]])
    best = int(shares.max(axis=1).argmax())
    if not shares[best].any():
        raise ReadError(
            f"No name in {spots.path} matches the counts' rows ({some(rows)}) or columns ({some(columns)}). "
            "Check that both tables come from one sample and that both name the spots."
        )
    if shares[best].min() > 0.5:
        raise ReadError(
            f"Both the rows and the columns of the counts match the names in {spots.path}, so either could be the "
            "spots. Give the genes names that differ from the spots'."
        )
    return *options[best], bool(shares[best].argmax())


def _as_r_names(names: pd.Index) -> pd.Index:
    """Names as R rewrites them when they head a column: AAAC-1 as AAAC.1, and 10x12 as X10x12."""
    return names.str.replace(r"[^\w.]", ".", regex=True).str.replace(r"^(\d)", r"X\1", regex=True)
