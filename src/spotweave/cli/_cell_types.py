"""Deconvolution as part of a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spotweave as sw

from ._status import step

if TYPE_CHECKING:
    import pandas as pd

    from spotweave.data import Table
    from spotweave.model import Deconvolution

_PREFIX = "cell_types_"
MODEL_FILE = f"{_PREFIX}model.h5"
TABLE_FILE = "cell_types.csv"
_STORES = (".h5ad", ".zarr")
_KEYS = ("layer", "slice_key", "spatial_key", "expression")


def take_cells(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options about a single-cell reference from those of a command, and return those that were given.

    ``--reference`` names that reference if it ends as a store does, and else a condition, which stays in ``given``.
    """
    paths = [Path(text) for text in given["reference"] if Path(text).suffix.lower() in _STORES]
    conditions = [text for text in given["reference"] if Path(text) not in paths]
    if len(paths) > 1 or len(conditions) > 1:
        raise click.UsageError("--reference takes at most one file of single cells, and one condition.")
    if conditions and given["condition_key"] is None and Path(conditions[0]).exists():
        raise click.UsageError("A single-cell --reference must be an .h5ad file or a .zarr store.")
    given["reference"] = conditions[0] if conditions else None
    taken = {name: given.pop(name) for name in ("cell_type_key", "reference_layer")}
    cells = {name: value for name, value in taken.items() if value is not None}
    if not paths:
        if cells:
            raise click.UsageError("--cell-type-key and --reference-layer need --reference, an .h5ad of single cells.")
        return {}
    if not paths[0].exists():
        raise click.BadParameter(f"{paths[0]} does not exist.", param_hint="--reference")
    return cells | {"path": paths[0]}


def train_cell_types(data: "Table", cells: dict[str, Any], keywords: dict[str, Any], folder: Path) -> "Deconvolution":
    """Deconvolve the spots, and save the model in a folder beside that of the domains."""
    import anndata

    options = dict(cells)
    path = options.pop("path")
    with step("Reading the reference"):
        reference = anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    options |= {name: keywords[name] for name in (*_KEYS, "n_jobs", "memory_budget") if name in keywords}
    # With --views-only the domains leave out the counts, which deconvolution still needs.
    options["layer"] = options.get("layer") or None
    with step(f"Deconvolving {data.n_obs:,} spots"):
        model = sw.tl.deconvolve(data, reference, domain_key=False, **options)
        model.save(folder, _PREFIX)
    return model


def predict_cell_types(data: "Table", keywords: dict[str, Any], folder: Path) -> None:
    """Deconvolve new spots with the model that a run saved in a folder."""
    with step(f"Deconvolving {data.n_obs:,} spots"):
        model = sw.model.Deconvolution.load(folder, prefix=_PREFIX)
        model.annotate(data, **{name: keywords[name] for name in _KEYS if name in keywords})


def cell_type_table(data: "Table") -> dict[str, "pd.DataFrame"]:
    """The table of each spot's cell types, by the name of its file."""
    columns = [f"cell_type_{name}" for name in ("label", "uncertainty", "unexplained")]
    table = data.obs[columns].rename_axis("spot").reset_index()
    return {TABLE_FILE: table.join(data.obsm["cell_type_proportions"].reset_index(drop=True), rsuffix=" (type)")}
