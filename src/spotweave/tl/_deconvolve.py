"""Cell types in one call."""

from typing import Any, Literal

from anndata import AnnData

from spotweave.data import DEFAULT_BUDGET, Container, Setup, Table
from spotweave.io import located_table
from spotweave.model import Deconvolution
from spotweave.result import PROPORTIONS_KEY, check_cell_type_key

_INPUTS = ("slice_key", "spatial_key", "graph_key", "expression", "modality")


def deconvolve(
    data: Container,
    reference: AnnData,
    *,
    cell_type_key: str = "cell_type",
    reference_layer: str | None = None,
    domain_key: str | Literal[False] | None = None,
    cells_per_spot: float | None = None,
    layer: str | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    graph_key: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    modality: str | None = None,
    table_key: str | None = None,
    memory_budget: int | str = DEFAULT_BUDGET,
    n_jobs: int | None = None,
    key_added: str = "cell_type",
) -> Deconvolution:
    """Estimate the cell types of each spot, bin or cell from a single-cell reference.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData with counts and coordinates.
    reference, cell_type_key, reference_layer, domain_key, cells_per_spot, memory_budget, n_jobs
        As in :class:`~spotweave.model.Deconvolution`.
    layer, slice_key, spatial_key, graph_key, expression, modality, table_key
        As in :meth:`~spotweave.model.DomainModel.setup_anndata`.
    key_added
        The start of the names of the results.

    Returns
    -------
    The trained model. With the default ``key_added``, the data get:

    ``obsm["cell_type_proportions"]``, ``obsm["cell_type_sd"]``
        Each type's share of a spot's cells, and its standard deviation.
    ``obs["cell_type_label"]``
        The main type, which is the label of a single cell.
    ``obs["cell_type_uncertainty"]``
        The expected distance between a spot's estimated and true proportions.
    ``obs["cell_type_unexplained"]``
        The share of the counts that a type outside the reference explains better.
    ``uns["cell_type_deconvolution"]``
        What was learned: the cells in a spot, the weights of the prior, and the genes of the unexplained counts.

    Examples
    --------
    >>> model = sw.tl.deconvolve(adata, reference, cell_type_key="cell_type")
    >>> sw.pl.cell_types(adata)
    """
    table = located_table(data, table_key)
    check_cell_type_key(table, key_added)
    keys: dict[str, Any] = {"layer": layer, "expression": expression, "modality": modality, "views": []}
    keys |= {"slice_key": slice_key, "spatial_key": spatial_key, "graph_key": graph_key}
    options = {
        "reference": reference,
        "cell_type_key": cell_type_key,
        "reference_layer": reference_layer,
        "domain_key": domain_key,
        "cells_per_spot": cells_per_spot,
        "memory_budget": memory_budget,
        "n_jobs": n_jobs,
    }
    model = Deconvolution.from_data(table, keys, options)
    model.train()
    model.annotate(key_added=key_added)
    return model


def add_cell_type_view(
    table: Table, reference: AnnData | Deconvolution, keys: dict[str, Any], options: dict[str, Any]
) -> dict[str, str]:
    """Deconvolve a table before its domains are found with ``keys``. Returns its views, with the proportions."""
    # The domains may leave out the counts, which deconvolution still needs.
    keys = dict(keys, layer=keys.get("layer") or None)
    setup = Setup.resolve(table, **keys)
    if isinstance(reference, Deconvolution):
        reference.annotate(None if reference.adata is table else table)
    else:
        inputs = {name: key for name, key in keys.items() if name in _INPUTS}
        # Earlier domains must not shape the new ones.
        deconvolve(table, reference, domain_key=False, layer=keys["layer"], **inputs, **options)
    return setup.views | {PROPORTIONS_KEY: "proportions"}
