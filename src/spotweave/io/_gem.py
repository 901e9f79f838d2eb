"""Stereo-seq's GEM tables: a row for each gene at each position of the chip."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from anndata import AnnData

from ._features import from_counts
from ._files import ReadError
from ._spots import find_column, require_columns
from ._text import TextTable, check_names

logger = logging.getLogger(__name__)

_COUNT_COLUMNS = ("MIDCount", "MIDCounts", "UMICount", "UMICounts")
_DEFAULT_BIN = 50
_SPAN = 2**31


def is_gem(path: Path) -> bool:
    """Whether a text table has a GEM's columns, whatever its file is called."""
    columns = TextTable(path).columns
    return ".gem" in map(str.lower, path.suffixes) or any(
        find_column(columns, name) is not None for name in _COUNT_COLUMNS
    )


def read_gem(path: Path, bin_size: int | None) -> AnnData:
    """Sum the rows over square bins, or over cells where the file names them and no bin size is asked for."""
    table = TextTable(path)
    count = next((name for name in _COUNT_COLUMNS if find_column(table.columns, name) is not None), "MIDCount")
    gene, *numeric = require_columns(path, table.columns, ["geneID", "x", "y", count])
    symbol = find_column(table.columns, "geneName")
    cell = find_column(table.columns, "CellID") if bin_size is None else None
    width = 1 if cell is not None else _bin_width(table, bin_size)
    numeric += [] if cell is None else [cell]
    texts = [gene] if symbol is None else [gene, symbol]
    types = dict.fromkeys(texts, pa.string()) | dict.fromkeys(numeric, pa.float64())

    genes: dict[str, int] = {}
    symbols: dict[str, str] = {}
    entries, moments = [], []
    for block in table.blocks(types):
        encoded = block[str(gene)].dictionary_encode()
        ids, local = [name.strip() for name in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
        values = np.stack([block[str(index)].to_numpy(zero_copy_only=False) for index in numeric])
        unnamed = np.array([not name for name in ids], dtype=bool)[local]
        filled = ~(unnamed & np.isnan(values).all(axis=0))
        for row in np.flatnonzero(filled & (unnamed | ~((values >= 0) & (values < _SPAN)).all(axis=0)))[:1]:
            raise ReadError(
                f"{path}: a row of gene {ids[local[row]]!r} has x, y and count {values[:3, row].tolist()}. Each row "
                f"needs a gene and numbers from 0 to {_SPAN - 1:,}. Export the file again."
            )
        table.check_ungrouped(values[:2, filled].ravel())
        table.check_ungrouped(values[2, filled])
        first = np.empty(len(ids), dtype=np.int64)
        first[local] = np.arange(len(local))
        symbols.update(zip(ids, block[str(texts[-1])].take(first).to_pylist(), strict=True))
        codes = np.array([genes.setdefault(name, len(genes)) if name else -1 for name in ids], dtype=np.int32)[local]
        if cell is not None:
            filled &= values[3] > 0  # cell 0 is the background
        x, y, counts, *cells = values[:, filled]
        if cells:
            keys = cells[0].astype(np.int64)
            moments.append(pd.DataFrame({"x": x, "y": y, "n": 1}).groupby(keys).sum())
        else:
            keys = x.astype(np.int64) // width * _SPAN + y.astype(np.int64) // width
        rows = pa.table({"spot": keys, "gene": codes[filled], "count": counts})
        entries.append(rows.group_by(["spot", "gene"], use_threads=False).aggregate([("count", "sum")]))

    check_names(path, pd.Index(list(genes)))
    merged = pa.concat_tables(entries)
    spot_codes, spots = pd.factorize(merged["spot"].to_numpy(), sort=True)
    gene_codes, ids = pd.factorize(np.array(list(genes)), sort=True)
    where = spot_codes, gene_codes[merged["gene"].to_numpy()]
    matrix = sp.coo_matrix((merged["count_sum"].to_numpy(), where), shape=(len(spots), len(ids)), dtype=np.float32)
    var = pd.DataFrame({"gene_ids": ids}, index=[symbols[name].strip() or str(name) for name in ids])
    if moments:
        totals = pd.concat(moments).groupby(level=0).sum().to_numpy()
        names, centres = pd.Index(spots).astype(str), totals[:, :2] / totals[:, 2:]
    else:
        corners = np.column_stack(np.divmod(spots, _SPAN)) * width
        names, centres = pd.Index([f"{x}_{y}" for x, y in corners.tolist()]), corners + (width - 1) / 2
    adata = from_counts(matrix, names, var)
    adata.obsm["spatial"] = centres
    return adata


def _bin_width(table: TextTable, bin_size: int | None) -> int:
    """How many of the file's positions a bin spans along each axis."""
    stated = next((line.partition("=")[2] for line in table.preamble if line.startswith("#BinSize=")), "1")
    if stated.isdigit() and int(stated) > 1:
        # Writers differ on whether such a file counts its coordinates in bins or in the chip's own steps.
        if bin_size not in (None, int(stated)):
            raise ReadError(f"{table.path} is already binned by {stated}. For other bins, use the GEM of bin size 1.")
        return 1
    if bin_size is None:
        logger.warning("%s: summing over bins of size %s. Choose another with bin_size=.", table.path, _DEFAULT_BIN)
    return bin_size or _DEFAULT_BIN
