"""Recognising what a path holds."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ._containers import located_table
from ._files import ReadError, find, some
from ._gem import is_gem, read_gem
from ._imaging import read_cosmx, read_merscope, read_xenium
from ._slices import join_slices, slice_names
from ._spaceranger import MATRICES, choose_bins, read_spaceranger
from ._stores import read_store
from ._tables import read_placed_matrix, read_tables

StrPath = str | PathLike[str]

_TEXT = (".csv", ".tsv", ".txt", ".gem")
# What marks each platform's folder, most wanted first.
_PLATFORMS = {
    "Xenium": ("*cell_feature_matrix.h5", "*cell_feature_matrix"),
    "Space Ranger": MATRICES,
    "MERSCOPE": ("*cell_by_gene*.csv", "*cell_by_gene*.csv.gz"),
    "CosMx": ("*exprmat_file.csv", "*exprmat_file.csv.gz"),
}
_FORMATS = (
    "spotweave reads h5ad, h5mu and Zarr; folders from Space Ranger, Xenium, MERSCOPE and CosMx; Stereo-seq GEM files; "
    "and a CSV table of counts with a second table given as coordinates=."
)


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
) -> Any:
    """Read an instrument's folder or a file, or several of them as slices.

    Parameters
    ----------
    paths
        An h5ad, h5mu, Zarr or SpatialData store; a folder from Space Ranger, Xenium, MERSCOPE or CosMx; a Stereo-seq
        GEM file; or a table of counts. Several become slices that are named after their paths, or after the keys of a
        dictionary.
    coordinates
        For each table of counts or 10x matrix, the table of its spots' positions.
    bin_size
        The bins of Visium HD in microns (8 by default), or of a GEM file in the chip's steps (50 by default).
    genes
        Which genes several inputs keep: the ``"shared"`` ones, or ``"all"``, with zeros where an input lacks one.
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
        raise ValueError(f"bin_size must be a whole number from 1 up, not {bin_size!r}.")
    sources = _existing(list(paths.values()) if isinstance(paths, Mapping) else paths)
    if not sources:
        raise ValueError("No path was given. If the paths come from a pattern, it matched nothing.")
    names = [str(name) for name in paths] if isinstance(paths, Mapping) else slice_names(sources)
    if slashed := [name for name in names if "/" in name]:
        raise ValueError(f"A slice's name cannot hold a slash, since its image is stored under it: {some(slashed)}.")
    positions = [None] * len(sources) if coordinates is None else _existing(coordinates)
    if len(positions) != len(sources):
        raise ValueError(f"{len(sources)} inputs need as many tables in coordinates=, not {len(positions)}.")

    # Every input is recognised before any is read, so that a mistake in the last one costs no wait.
    found = [_recognise(path, bin_size) for path in sources]
    kinds = {kind for kind, _ in found}
    if bin_size is not None and not kinds & {"GEM", "Visium HD"}:
        raise ValueError("bin_size= applies only to Visium HD folders with binned_outputs and to GEM files.")
    if lazy and kinds != {"store"}:
        raise ValueError("lazy=True applies only to h5ad files and Zarr stores. Other inputs are read sparsely.")
    if coordinates is not None and kinds - {"table", "Space Ranger"}:
        raise ValueError(
            "coordinates= applies only to tables of counts and 10x matrices. Other inputs bring their own."
        )

    inputs = {}
    for name, (kind, path), position in zip(names, found, positions, strict=True):
        if kind == "store":
            data = read_store(path, lazy=lazy)
        elif kind == "GEM":
            data = read_gem(path, bin_size)
        elif kind == "table":
            data = read_tables(path, position, drop_unmatched=drop_unmatched)
        elif position is not None:
            data = read_placed_matrix(path, position, drop_unmatched=drop_unmatched)
        elif kind in ("Space Ranger", "Visium HD"):
            data = read_spaceranger(path, name, drop_unmatched=drop_unmatched)
        else:
            reader = {"Xenium": read_xenium, "MERSCOPE": read_merscope, "CosMx": read_cosmx}[kind]
            data = reader(path, drop_unmatched=drop_unmatched)
        inputs[name] = data if len(sources) == 1 and table_key is None else located_table(data, table_key)
    if len(inputs) > 1:
        return join_slices(inputs, genes or ("all" if kinds == {"GEM"} else "shared"), slice_key)
    data = inputs[names[0]]
    if kinds != {"store"} and "slice" not in data.obs:
        data.obs["slice"] = pd.Categorical(names).repeat(data.n_obs)
    return data


def _existing(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    result = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    for path in result:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the spelling and the working folder.")
    return result


def _recognise(path: Path, bin_size: int | None) -> tuple[str, Path]:
    """The kind of input, and the store, table or matrix to read."""
    if path.suffix.lower() in (".h5ad", ".h5mu", ".zarr") or any((path / x).exists() for x in (".zgroup", "zarr.json")):
        return "store", path
    for platform, patterns in _PLATFORMS.items():
        if any(Path(path.name.lower()).match(pattern) for pattern in patterns):
            return platform, path
    if path.suffix.lower() == ".h5":
        return "Space Ranger", path
    if path.is_file():
        if path.name.lower().removesuffix(".gz").removesuffix(".bz2").endswith(_TEXT):
            return "GEM" if is_gem(path) else "table", path
        raise ReadError(f"{path} is of no known format. {_FORMATS}")
    for inner in ("outs", "binned_outputs"):
        if (path / inner).is_dir():
            return _recognise(path / inner, bin_size)
    if bins := choose_bins(path, bin_size):
        return "Visium HD", _recognise(bins, None)[1]
    for platform, patterns in _PLATFORMS.items():
        if matrix := find(path, *patterns):
            return platform, matrix
    if gem := find(path, "*.tissue.gem*", "*.gem", "*.gem.gz"):
        return "GEM", gem
    held = some(sorted(entry.name for entry in path.iterdir())) or "nothing"
    raise ReadError(f"{path} holds no counts that spotweave knows ({held}). {_FORMATS}")
