"""The feature-barcode matrices of 10x Genomics, as HDF5 or as a Matrix Market folder."""

import warnings
from pathlib import Path

import h5py
import pandas as pd
import scipy.io
from anndata import AnnData

from ._features import from_counts
from ._files import ReadError, check_fits, reading, require
from ._stores import stored_bytes

_TOO_LARGE = "Use coarser bins or a larger machine, or copy the file again if it should be smaller."


def read_matrix(path: Path) -> AnnData:
    """Read a ``.h5`` file, or a folder of ``matrix.mtx``, ``barcodes.tsv`` and ``features.tsv``, or that matrix."""
    if path.suffix.lower() == ".h5":
        return _read_h5(path)
    return _read_mtx(path if path.is_dir() else path.parent)


def _read_h5(path: Path) -> AnnData:
    with reading(path):
        with h5py.File(path) as file:
            check_fits(path, stored_bytes(file), _TOO_LARGE)
        from scanpy import read_10x_h5

        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of gene symbols that repeat
            adata = read_10x_h5(path, gex_only=False)
        adata.X.check_format()
    return from_counts(adata.X, adata.obs_names, adata.var)


def _read_mtx(folder: Path) -> AnnData:
    # scanpy's reader takes only compressed files under their default names.
    matrix = require(folder, "*matrix.mtx.gz", "*matrix.mtx")
    barcodes = _read_list(require(folder, "*barcodes.tsv.gz", "*barcodes.tsv"))
    features = _read_list(require(folder, "*features.tsv.gz", "*features.tsv", "*genes.tsv.gz", "*genes.tsv"))
    with reading(matrix):
        n_features, n_barcodes, n_entries, *_ = scipy.io.mminfo(matrix)
        if (n_features, n_barcodes) != (len(features), len(barcodes)):
            raise ReadError(
                f"{matrix} has {n_features:,} features and {n_barcodes:,} barcodes, but the lists beside it name "
                f"{len(features):,} and {len(barcodes):,}. A list is cut short or comes from another sample."
            )
        check_fits(matrix, 16 * n_entries, _TOO_LARGE)
        counts = scipy.io.mmread(matrix, spmatrix=False).T
    var = features.rename(columns={0: "gene_ids", 2: "feature_types"}).filter(["gene_ids", "feature_types"])
    return from_counts(counts, pd.Index(barcodes[0]), var.set_axis(pd.Index(features.get(1, features[0]))))


def _read_list(path: Path) -> pd.DataFrame:
    with reading(path):
        table = pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False)
    if (table.iloc[-1, :3] == "").any():
        raise ReadError(f"{path} is cut short in its last line. Copy it again.")
    return table
