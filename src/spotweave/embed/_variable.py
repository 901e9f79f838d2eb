"""Highly variable genes as the two papers choose them, ranked jointly over batches."""

import warnings
from typing import Literal

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from spotweave.data import Tissue

Flavor = Literal["seurat", "seurat_v3"]

_MAX_SAMPLE_SPOTS = 20_000
_SAMPLE_ENTRIES = 2**25
_SMALLEST_BATCH = 20  # A smaller batch says nothing about a gene's variance.
_FEWEST_MEANS = 20


def genes_seen_in(tissue: Tissue, min_spots: int) -> np.ndarray:
    """Positions of the genes that at least ``min_spots`` spots hold, among those that all slices measured."""
    n_detected = np.where(tissue.expression.shared, tissue.expression.n_detected, 0)
    if n_detected.max() < min_spots:
        raise ValueError(
            f"No gene is seen in min_spots={min_spots} spots; the commonest is in {n_detected.max():.0f}. "
            "Give the model a lower min_spots."
        )
    return np.flatnonzero(tissue.expression.shared & (n_detected >= min_spots))


def variable_genes(tissue: Tissue, n_genes: int, *, flavor: Flavor = "seurat", min_spots: int = 1) -> np.ndarray:
    """Positions, ascending, of the most variable columns of the expression; all usable ones if there are no more.

    scanpy scores every gene in each batch, and the scores are averaged by the batches' sizes. So no gene is lost for
    being variable in only some of them, as it would be under scanpy's own ``batch_key``.

    Parameters
    ----------
    tissue
        The data, of which a spatially even sample is read.
    n_genes
        How many genes to keep.
    flavor
        ``"seurat"`` ranks the dispersion of normalised counts among genes of like mean; ``"seurat_v3"`` ranks the
        variance of counts over its trend.
    min_spots
        Use only genes that this many spots hold.
    """
    usable = genes_seen_in(tissue, min_spots)
    if len(usable) <= n_genes:
        return usable
    layout = tissue.layout
    affordable = _SAMPLE_ENTRIES * len(layout) / tissue.expression.n_detected.sum()
    rows = layout.sample(int(np.clip(affordable, 1000, _MAX_SAMPLE_SPOTS)))
    values = tissue.normalized(rows) if flavor == "seurat" else tissue.counts(rows)
    values = values[:, usable].astype(np.float64)

    batches = layout.batches[rows]
    parts = [values[batches == batch] for batch in np.flatnonzero(np.bincount(batches) >= _SMALLEST_BATCH)] or [values]
    score = _dispersions if flavor == "seurat" else _standardized_variances
    scores = np.sum([part.shape[0] * score(part) for part in parts], axis=0)
    return np.sort(usable[np.argsort(-scores, kind="stable")[:n_genes]])


def _dispersions(logs: sp.csr_array) -> np.ndarray:
    """The log of variance over mean, standardised among genes of like mean (Satija et al. 2015)."""
    # A gene that does not vary has no score, and one among genes of equal dispersion an infinite one.
    return np.nan_to_num(_scanpy_scores(logs, "seurat", "dispersions_norm"), nan=-3, posinf=0, neginf=0)


def _standardized_variances(counts: sp.csr_array) -> np.ndarray:
    """The variance of counts that are standardised by the trend of variance on mean (Stuart et al. 2019)."""
    # The trend is a loess fit, which fails where many genes share one mean, as those seen once or twice do.
    totals = counts.sum(0)
    means, n_alike = np.unique(totals, return_counts=True)
    fitted = np.isin(totals, means[n_alike <= max(1, len(means) // 10)]) & (totals > 0)
    scores = np.zeros(counts.shape[1])
    if len(np.unique(totals[fitted])) < _FEWEST_MEANS:
        return _dispersions(counts.log1p())
    scores[fitted] = _scanpy_scores(counts[:, fitted], "seurat_v3", "variances_norm")
    return scores


def _scanpy_scores(values: sp.csr_array, flavor: Flavor, column: str) -> np.ndarray:
    from scanpy.preprocessing import highly_variable_genes

    # Only the scores are used, so scanpy's remarks on its own choice of genes do not apply.
    with warnings.catch_warnings(action="ignore"):
        table = highly_variable_genes(AnnData(sp.csr_matrix(values)), flavor=flavor, inplace=False)
    return table[column].to_numpy()
