"""The one function that reads every kind of input."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd
from anndata import AnnData

from spotweave.messages import option

from ._files import some
from ._gem import read_gem
from ._imaging import read_cosmx, read_merscope, read_xenium
from ._recognise import Source, recognise
from ._samples import CURIO_BEADS, require, slice_names
from ._spaceranger import read_segmented, read_spaceranger
from ._stores import read_store
from ._tables import read_placed_matrix, read_tables

if TYPE_CHECKING:
    from spotweave.data import Container

StrPath = str | PathLike[str]


def read(
    paths: StrPath | Sequence[StrPath] | Mapping[str, StrPath],
    *,
    coordinates: StrPath | Sequence[StrPath] | None = None,
    bin_size: int | None = None,
    genes: Literal["shared", "all"] | None = None,
    slice_key: str | Literal[False] | None = None,
    table_key: str | None = None,
    drop_unmatched: bool = False,
    lazy: bool = False,
) -> "Container":
    """Read an instrument's folder or a file, or several of them as slices.

    Parameters
    ----------
    paths
        An h5ad, h5mu, Zarr or SpatialData store; a folder from Space Ranger, Xenium, MERSCOPE, CosMx or Curio, or the
        file of counts in it; a Stereo-seq GEM file; or a table of counts. Several become slices that are named after
        their paths, or after the keys of a dictionary.
    coordinates
        For each table of counts or 10x matrix, the table of its spots' positions.
    bin_size
        The bins of Visium HD in microns (8 by default), or of a GEM file in the chip's steps (50 by default).
    genes
        Which genes several inputs keep: the ``"shared"`` ones, or ``"all"``, with zeros where an input lacks one.
        Models and analyses recognise a missing part of a gene panel among those zeros.
        The default is ``"all"`` for GEM files, which list only what was detected, and ``"shared"`` otherwise.
    slice_key
        The column that tells slices apart within each of several inputs. None detects it; False means one slice each.
    table_key
        The table to take from a SpatialData.
    drop_unmatched
        Leave out the spots that only the counts or only the positions list, instead of raising an error.
    lazy
        Leave the expression of an h5ad file or AnnData Zarr store on disk, as Dask arrays.

    Returns
    -------
    A single AnnData, MuData or SpatialData as it was stored (with ``table_key``, that table). Otherwise an AnnData of
    sparse counts with ``obsm["spatial"]``, ``obs["slice"]``, any images in ``uns["spatial"]`` and any antibody counts
    in ``obsm["protein"]``. Several MuData give a MuData.

    Raises
    ------
    ValueError
        If a file is cut short, ambiguous, too large or at odds with another. The message names it and the remedy.
    """
    if genes not in (None, "shared", "all"):
        raise ValueError(f"genes must be 'shared' or 'all', not {genes!r}.")
    if bin_size is not None and (bin_size < 1 or bin_size % 1):
        raise ValueError(f"{option('bin_size')} must be a whole number from 1 up, not {bin_size!r}.")
    sources = _existing(list(paths.values()) if isinstance(paths, Mapping) else paths)
    if not sources:
        raise ValueError("No path was given. If the paths come from a pattern, it matched nothing.")
    names = [str(name) for name in paths] if isinstance(paths, Mapping) else slice_names(sources)
    if slashed := [name for name in names if "/" in name]:
        raise ValueError(f"A slice's name cannot hold a slash, since its image is stored under it: {some(slashed)}.")
    positions = [None] * len(sources) if coordinates is None else _existing(coordinates)
    if len(positions) != len(sources):
        raise ValueError(f"{len(sources)} inputs need as many tables in {option('coordinates')}, not {len(positions)}.")

    # Every input is recognised before any is read, so that a mistake in the last one costs no wait.
    found = [recognise(path, bin_size, has_coordinates=coordinates is not None) for path in sources]
    kinds = {source.format for source in found}
    if bin_size is not None and not kinds & {"GEM", "Visium HD"}:
        raise ValueError(
            f"{option('bin_size')} applies only to Visium HD folders with binned_outputs and to GEM files."
        )
    if lazy and kinds != {"store"}:
        raise ValueError(
            f"{option('lazy', True)} applies only to h5ad files and Zarr stores. Other inputs are read sparsely."
        )
    if coordinates is not None and kinds - {"table", "Visium", "segmented", "Curio"}:
        raise ValueError(
            f"{option('coordinates')} applies only to tables of counts and 10x matrices. Other inputs bring their own."
        )

    inputs = {}
    for name, source, position in zip(names, found, positions, strict=True):
        if source.format == "store":
            inputs[name] = read_store(source.path, lazy=lazy)
        else:
            inputs[name] = _read_counts(source, name, position, bin_size, drop_unmatched)
    if len(inputs) > 1 or table_key is not None:
        # These load the rest of the package, which reading one file does not need.
        from ._containers import located_table
        from ._slices import join_slices

        inputs = {name: located_table(data, table_key) for name, data in inputs.items()}
    if len(inputs) > 1:
        return join_slices(inputs, genes or ("all" if kinds == {"GEM"} else "shared"), slice_key)
    data = inputs[names[0]]
    if kinds != {"store"} and "slice" not in data.obs:
        data.obs["slice"] = pd.Categorical(names).repeat(data.n_obs)
    return data


def _read_counts(
    source: Source, name: str, coordinates: Path | None, bin_size: int | None, drop_unmatched: bool
) -> AnnData:
    """Read an input that is not a store, as the slice ``name``."""
    path = source.path
    if source.format == "GEM":
        return read_gem(path, bin_size)
    if source.format == "table":
        return read_tables(path, coordinates, drop_unmatched=drop_unmatched)
    if coordinates is not None or source.format == "Curio":
        return read_placed_matrix(path, coordinates or require(path, CURIO_BEADS), drop_unmatched=drop_unmatched)
    if source.format in ("Visium", "Visium HD"):
        return read_spaceranger(path, name, drop_unmatched=drop_unmatched)
    if source.format == "segmented":
        return read_segmented(path, name, drop_unmatched=drop_unmatched)
    reader = {"Xenium": read_xenium, "MERSCOPE": read_merscope, "CosMx": read_cosmx}[source.format]
    return reader(path, drop_unmatched=drop_unmatched)


def _existing(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    if isinstance(paths, str | PathLike):
        paths = [paths]
    result = [Path(path).expanduser() for path in paths]
    for path in result:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the spelling and the working folder.")
    return result
