"""The scverse containers on disk: AnnData, MuData and SpatialData, in HDF5 or Zarr."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import scipy.sparse as sp
import zarr

from ._files import ReadError, check_fits, reading

logger = logging.getLogger(__name__)

_ENTRIES_PER_CHUNK = 2**22


def read_store(path: Path, *, lazy: bool) -> Any:
    """Read whichever container the file or store says that it holds."""
    with reading(path), warnings.catch_warnings():
        # Names that repeat are matched by position, or made unique when slices are joined.
        warnings.filterwarnings("ignore", "(Observation|Variable) names are not unique")
        if path.is_dir():
            return _read_group(path, zarr.open_group(path, mode="r"), lazy)
        with h5py.File(path) as file:
            return _read_group(path, file, lazy)


def stored_bytes(node: Any) -> int:
    """The memory that the arrays under an HDF5 or Zarr node would take."""
    if hasattr(node, "shape"):
        return math.prod(node.shape or ()) * node.dtype.itemsize
    return sum(stored_bytes(node[key]) for key in node)


def _read_group(path: Path, group: Any, lazy: bool) -> Any:
    kind = "SpatialData" if "spatialdata_attrs" in group.attrs else "MuData" if "mod" in group else "AnnData"
    if kind != "AnnData" and lazy:
        raise ReadError(f"{path} holds a {kind}, but lazy=True needs an AnnData: an h5ad file or one table's store.")
    if kind == "SpatialData":
        from spatialdata import read_zarr

        return read_zarr(path)
    if "obs" not in group:
        raise ReadError(f"{path} holds no AnnData, MuData or SpatialData.")
    if path.is_dir():
        _check_chunks(path, group)
    if lazy:
        return _read_lazily(group)
    remedy = "Pass lazy=True to leave the counts on disk." if kind == "AnnData" else "Use a larger machine."
    check_fits(path, stored_bytes(group), remedy)
    if kind == "MuData":
        import mudata

        return mudata.read_zarr(path) if path.is_dir() else mudata.read_h5mu(path)
    adata = ad.read_zarr(path) if path.is_dir() else ad.read_h5ad(path)
    for matrix in (adata.X, *adata.layers.values()):
        if sp.issparse(matrix):
            matrix.check_format()  # compiled code would follow a damaged index out of bounds
    return adata


def _check_chunks(path: Path, group: Any) -> None:
    """Zarr reads a missing chunk as zeros, which a sparse matrix does not store, so there it means a partial copy."""
    for name, matrix in [("X", group.get("X")), *(group["layers"].members() if "layers" in group else ())]:
        if hasattr(matrix, "members") and matrix["data"].size > 1:
            for array in (matrix["data"], matrix["indices"], matrix["indptr"]):
                if array.nchunks_initialized < array.nchunks:
                    raise ReadError(f"{path} is cut short: chunks of {name} are missing. Copy the whole store again.")


def _read_lazily(group: Any) -> ad.AnnData:
    """Expression as Dask arrays, and the annotations, which are small and used throughout, in memory."""

    def lazy(element: Any) -> Any:
        if element.attrs.get("encoding-type") == "csc_matrix":
            logger.warning("%s is stored by gene (CSC), so each pass holds it whole. Store it as CSR.", element.name)
            return ad.experimental.read_elem_lazy(element)
        n_spots, n_genes = element.attrs.get("shape", getattr(element, "shape", None))
        stored = n_genes if hasattr(element, "shape") else element["data"].shape[0] / max(n_spots, 1)
        rows = min(n_spots, _ENTRIES_PER_CHUNK // max(stored, 1))
        return ad.experimental.read_elem_lazy(element, chunks=(max(int(rows), 1), int(n_genes)))

    def parts(node: Any, keys: tuple[str, ...]) -> dict[str, Any]:
        return {key: (lazy if key == "X" else ad.io.read_elem)(node[key]) for key in keys if key in node}

    layers = {key: lazy(group["layers"][key]) for key in group.get("layers", ())}
    raw = parts(group["raw"], ("X", "var", "varm")) if "raw/X" in group else None
    return ad.AnnData(
        **parts(group, ("X", "obs", "var", "obsm", "varm", "obsp", "varp", "uns")), layers=layers, raw=raw
    )
