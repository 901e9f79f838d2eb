"""Dissociated cells, placed in the domains."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from spotweave.data import DEFAULT_BUDGET, Container, main_table, parse_budget, threads
from spotweave.deconvolve import Cells, DeconvolutionSettings, domain_probabilities, read_tissue
from spotweave.io import located_table
from spotweave.messages import announce
from spotweave.result import Labels

from ._written import check_column, check_free, register, write_column


def map_cells(
    reference: AnnData,
    data: Container,
    key: str = "domain",
    *,
    cell_type_key: str | Literal[False] | None = None,
    reference_layer: str | None = None,
    layer: str | None = None,
    table_key: str | None = None,
    memory_budget: int | str = DEFAULT_BUDGET,
    n_jobs: int | None = None,
    key_added: str | None = None,
) -> pd.DataFrame:
    """Give each dissociated cell the probability that it came from each domain.

    The cells are grouped into states, and each domain is deconvolved into those. A cell's probabilities are the shares
    of its state that lie in each domain, so a large domain is likelier than a small one.

    Parameters
    ----------
    reference
        Single cells, as counts or log-normalised counts. They need no labels.
    data
        An AnnData, MuData or SpatialData with counts, coordinates and domains.
    key
        The column of domains in ``obs``.
    cell_type_key
        A column of the reference's ``obs`` with types, within which the states are found. None takes
        ``"cell_type"`` if there is one. Without types, or with False, the cells are clustered.
    reference_layer, layer
        The layers with counts. None means ``X`` for the reference, and the layer of the domains for the tissue.
    table_key
        The table of a SpatialData.
    memory_budget, n_jobs
        As in :func:`deconvolve`.
    key_added
        The name of the results in the reference. The default is ``key``.

    Returns
    -------
    Cells x domains, with NaN for a cell that has neither counts nor a type. The reference gets this table as
    ``obsm[key_added + "_probabilities"]``, and each cell's likeliest domain as ``obs[key_added]``.
    """
    labels = Labels(located_table(data, table_key), key)
    labels.require_several()
    table = labels.table
    key_added = key_added or key
    probabilities_key = f"{key_added}_probabilities"
    if cell_type_key is None and "cell_type" in getattr(reference, "obs", ()):
        cell_type_key = "cell_type"
    with threads(n_jobs), announce("Mapping cells"):
        cells = Cells.read(reference, cell_type_key or None, reference_layer, memory_budget)
        check_column(reference, key_added)
        check_free(reference, "obsm", probabilities_key, list(reference.obsm))
        setup = replace(labels.setup(), layer=layer or labels.params.get("layer") or None)
        tissue = read_tissue(table, setup, parse_budget(memory_budget))
        var = main_table(table, setup.modality).var
        values = domain_probabilities(tissue, var, labels.values.codes, cells, DeconvolutionSettings())
    probabilities = pd.DataFrame(values, reference.obs_names, labels.names)
    codes = np.where(np.isnan(values[:, 0]), -1, values.argmax(1))
    write_column(reference, key_added, pd.Categorical.from_codes(codes, labels.names), labels.colors())
    register(reference, "obsm", probabilities_key)
    reference.obsm[probabilities_key] = probabilities.copy()
    return probabilities
