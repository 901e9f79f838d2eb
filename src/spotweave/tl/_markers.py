"""Marker genes of each domain."""

import logging
from typing import Any, Literal

import numpy as np
import pandas as pd
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from spotweave.data import Expression

from ._labels import Labels

logger = logging.getLogger(__name__)

_FEWEST_SPOTS = 10_000
_VALUES_TO_RANK = 30_000_000


def markers(
    data: Any,
    key: str = "domain",
    *,
    method: Literal["wilcoxon", "t-test", "t-test_overestim_var"] = "wilcoxon",
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    max_spots: int | Literal["auto"] | None = "auto",
    seed: int = 0,
    table_key: str | None = None,
    **kwargs: Any,
) -> pd.DataFrame:
    """Rank the genes of each domain against all other spots, with :func:`scanpy.tl.rank_genes_groups`.

    The test is on the measured counts, scaled to the median library size and logged, never on denoised values. Control
    probes and undetected genes are left out. The domains came from these same counts and neighbouring spots are not
    independent, so read the p-values as a ranking, not as evidence that a domain exists.

    The result is kept in ``uns["<key>_markers"]``, and in scanpy's ``uns["rank_genes_groups"]`` unless that holds the
    markers of another column.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``. Spots without a label are left out.
    method
        scanpy's test.
    layer, modality
        Where the counts are. By default, where the domains were found; ``layer="X"`` asks for ``X``.
    expression
        Whether the values are counts or already log-normalised. By default, this is detected.
    max_spots
        Test a random sample of about this many spots, with at least 200 of each domain. ``None`` tests all.
        ``"auto"`` takes 10,000 for a whole transcriptome and more for a panel.
    seed
        Seed of the sample.
    table_key
        The table of a SpatialData.
    kwargs
        Passed to scanpy, such as ``tie_correct`` or ``reference``.

    Returns
    -------
    A row for each domain (``group``) and gene (``names``), best first within a domain, with the columns of
    :func:`scanpy.get.rank_genes_groups_df`.
    """
    labels = Labels(data, key, table_key)
    sizes = labels.values.value_counts()
    if (sizes > 1).sum() < 2:
        raise ValueError(f"Markers need at least two domains of two or more spots, and obs[{key!r}] has fewer.")
    if (sizes == 1).any():
        logger.warning("Domains of one spot get no markers: %s.", list(sizes.index[sizes == 1]))
    measured = labels.expression(layer, modality, expression)
    affordable = max(_FEWEST_SPOTS, _VALUES_TO_RANK // int(np.count_nonzero(measured.n_detected)))
    rows = labels.sample(affordable if max_spots == "auto" else max_spots, seed)
    if len(rows) < sizes.sum():
        logger.warning("Testing a sample of %d of the %d spots. Pass max_spots=None for all.", len(rows), sizes.sum())

    spots = logged_spots(labels, measured, rows)
    # scanpy keeps the shares of expressing spots in a column for each domain, and "L2/3" cannot name one in a file.
    options = {"groups": list(sizes.index[sizes > 1]), "pts": not any("/" in name for name in labels.names)} | kwargs
    sc.tl.rank_genes_groups(spots, key, method=method, **options)
    result = spots.uns["rank_genes_groups"]
    source = {"layer": layer, "modality": modality, "scale": expression}
    result["source"] = {name: value for name, value in source.items() if value is not None}
    labels.store("markers", result, scanpy_key="rank_genes_groups")
    return marker_table(labels)


def logged_spots(labels: Labels, measured: Expression, rows: np.ndarray) -> AnnData:
    """The labels of some spots, and the normalised logs of the detected genes, under unique names."""
    if len(measured.empty) != len(labels.values):
        raise ValueError("This modality does not hold all the MuData's spots. Keep the spots that all of them share.")
    detected = np.flatnonzero(measured.n_detected)
    obs = pd.DataFrame({labels.key: labels.values[rows]}, index=rows.astype(str))
    var = pd.DataFrame(index=make_index_unique(pd.Index(measured.names))[detected])
    return AnnData(sp.csr_matrix(measured.normalized(rows)[:, detected]), obs=obs, var=var)


def marker_table(labels: Labels) -> pd.DataFrame:
    """The stored markers as one table, after computing them if there are none for these labels."""
    result = labels.stored("markers")
    if result is None:
        return markers(labels.table, labels.key)
    table = sc.get.rank_genes_groups_df(AnnData(uns={"rank_genes_groups": result}), None)
    if "group" not in table:
        table.insert(0, "group", result["names"].dtype.names[0])
    return table
