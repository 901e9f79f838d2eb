"""Genes whose expression varies smoothly in space."""

from typing import Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy.stats import false_discovery_control, norm

from spotweave.data import Container, Layout, crossed
from spotweave.graph import spatial_graph
from spotweave.messages import announce, option
from spotweave.result import Recorded

_SMALLEST_SLICE = 10


@announce("Finding spatial genes")
def spatial_genes(
    data: Container,
    key: str = "domain",
    *,
    n_neighbors: int = 6,
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    max_spots: int | None = 50_000,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Rank genes by Moran's I of their measured, log-normalised counts, with :func:`squidpy.gr.spatial_autocorr`.

    Each slice is scored apart and the scores are averaged by its spots, so a gene that only differs between slices
    does not count as spatial. A gene is scored in the slices that measured it. No domains are needed.

    The table is kept in ``uns["spatial_genes"]``, and in squidpy's
    ``uns["moranI"]`` unless that holds a result of your own.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The domains, if there are any, whose recorded layer, slices and coordinates are the defaults.
    n_neighbors
        Spatial neighbours of each spot.
    layer, modality
        Where the counts are; ``layer="X"`` asks for ``X``.
    expression
        Whether the values are counts or already log-normalised. By default, this is detected.
    slice_key, spatial_key
        The column of slices and the coordinates.
    max_spots
        Score about this many spots, in compact tiles spread over all slices. ``None`` scores all.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A row for each detected gene, most spatial first: ``I``, its variance ``var_norm`` without spatial structure, the
    one-sided p-value ``pval_norm`` and its Benjamini-Hochberg adjustment ``pval_norm_fdr_bh``.
    """
    settings = Recorded(data, key, table_key)
    setup = settings.setup(slice_key, spatial_key)
    measured = settings.expression(layer, modality, expression, slice_key=setup.slice_key or False)
    layout = Layout.read(settings.table, setup, measured.signature)
    rows = layout.sample(max_spots or len(layout))
    values = measured.normalized(layout.order[rows])
    graph = spatial_graph(layout, n_neighbors)[rows][:, rows]

    weights, weighted_i, expected, variance = np.zeros((4, len(measured.names)))
    # A gene does not vary where it was not measured, so each panel scores only its own genes.
    strata = crossed(layout.slices[rows], measured.panels.codes[layout.order[rows]])
    for members in pd.Series(rows).groupby(strata).indices.values():
        n = len(members)
        if n >= _SMALLEST_SLICE:
            scores = _score_slice(values[members], graph[members][:, members])
            genes = scores.index.astype(int)
            weights[genes] += n
            weighted_i[genes] += n * scores["I"].to_numpy()
            expected[genes] -= n / (n - 1)
            variance[genes] += n**2 * scores["var_norm"].to_numpy()
    scored = weights > 0
    if not scored.any():
        raise ValueError(
            f"No slice has {_SMALLEST_SLICE} spots and a gene that varies. "
            f"Check {option('slice_key')} and {option('max_spots')}."
        )

    z_scores = (weighted_i - expected)[scored] / np.sqrt(variance[scored])
    pvals = norm.sf(z_scores)
    columns = {
        "I": weighted_i[scored] / weights[scored],
        "pval_norm": pvals,
        "var_norm": variance[scored] / weights[scored] ** 2,
        "pval_norm_fdr_bh": false_discovery_control(pvals),
    }
    table = pd.DataFrame(columns, index=make_index_unique(pd.Index(measured.names))[scored])
    table = table.sort_values("I", ascending=False)
    uns = settings.table.uns
    if "moranI" not in uns or uns["moranI"].equals(uns.get("spatial_genes")):
        uns["moranI"] = table.copy()
    uns["spatial_genes"] = table.copy()
    return table


def _score_slice(values: sp.csr_array, graph: sp.csr_array) -> pd.DataFrame:
    """Squidpy's scores for the genes that vary in one slice, indexed by their column."""
    import squidpy as sq

    varies = np.flatnonzero((values.max(0) - values.min(0)).toarray())
    if not len(varies):
        return pd.DataFrame({"I": [], "var_norm": []})
    spots = AnnData(sp.csc_matrix(values[:, varies]), var=pd.DataFrame(index=varies.astype(str)))
    spots.obsp["spatial_connectivities"] = sp.csr_matrix(graph)
    return sq.gr.spatial_autocorr(spots, corr_method=None, copy=True)
