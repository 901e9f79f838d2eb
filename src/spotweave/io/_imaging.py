"""The cell tables of imaging platforms: Xenium, MERSCOPE and CosMx.

The readers of squidpy and spatialdata-io need the images, or hold the counts densely and join the tables without a
check, so these read the two tables alone.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from ._features import from_counts
from ._files import ReadError, require, some
from ._spots import SpotTable, find_column, place, require_columns
from ._tenx import read_matrix
from ._text import TextTable


def read_xenium(matrix: Path, *, drop_unmatched: bool) -> AnnData:
    """Read Xenium's cells, with centroids in microns."""
    cells = SpotTable(require(matrix.parent, "*cells.parquet", "*cells.csv.gz", "*cells.csv"))
    name, *axes = cells.require("cell_id", "x_centroid", "y_centroid")
    adata = read_matrix(matrix)
    return place(adata, cells, cells.labels(name), axes, skip=[name], expected=True, drop_unmatched=drop_unmatched)


def read_merscope(counts: Path, *, drop_unmatched: bool) -> AnnData:
    """Read MERSCOPE's cells, with centres in microns."""
    cells = SpotTable(require(counts.parent, "*cell_metadata*.csv", "*cell_metadata*.csv.gz"))
    axes = cells.require("center_x", "center_y")
    table = TextTable(counts)
    # Early releases leave the column of cell names without a heading.
    labels, matrix, genes = _counts(table, [find_column(table.columns, "cell") or 0])
    name = find_column(cells.columns, "EntityID") or 0
    adata = from_counts(matrix, pd.Index(labels.iloc[:, 0]), _typed(genes, r"Blank-\d+"))
    return place(adata, cells, cells.labels(name), axes, skip=[name], expected=True, drop_unmatched=drop_unmatched)


def read_cosmx(counts: Path, *, drop_unmatched: bool) -> AnnData:
    """Read CosMx's cells from all fields of view, with centres in pixels of the whole slide."""
    cells = SpotTable(require(counts.parent, "*metadata_file.csv", "*metadata_file.csv.gz"))
    fov, cell, *axes = cells.require("fov", "cell_ID", "CenterX_global_px", "CenterY_global_px")
    table = TextTable(counts)
    keys = require_columns(counts, table.columns, ["fov", "cell_ID"])
    labels, matrix, genes = _counts(table, keys)
    # Cell 0 of each field gathers the transcripts that lie in no cell.
    real = (labels[keys[1]] != "0").to_numpy()
    spots = pd.Index(labels[keys[0]] + "_" + labels[keys[1]])[real]
    adata = from_counts(matrix[real], spots, _typed(genes, r"(NegPrb|Negative|SystemControl|FalseCode) ?\d+"))
    names = cells.labels(fov) + "_" + cells.labels(cell)
    expected = cells.labels(cell) != "0"
    return place(adata, cells, names, axes, skip=[], expected=expected, drop_unmatched=drop_unmatched)


def _counts(table: TextTable, keys: list[int]) -> tuple[pd.DataFrame, sp.csr_matrix, pd.Index]:
    """`TextTable.matrix`, past the column of cell names that later exports add."""
    text = [index for index in table.text_columns() if index not in keys]
    if unknown := [table.columns[index] for index in text if table.columns[index].lower() not in ("cell", "cell_id")]:
        raise ReadError(f"{table.path} holds text in {some(unknown)}, where counts belong. Correct or remove it.")
    return table.matrix(keys + text)


def _typed(features: pd.Index, control: str) -> pd.DataFrame:
    is_control = features.str.fullmatch(control, case=False)
    return pd.DataFrame({"feature_types": np.where(is_control, "Control", "Gene Expression")}, index=features)
