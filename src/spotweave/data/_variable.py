"""Highly variable genes, ranked jointly over batches."""

from typing import Literal

import numpy as np
import scipy.sparse as sp

from ._tissue import Tissue

_SAMPLE = 20_000
_MOST_ENTRIES = 2**25
_LEAST_BATCH = 20  # A smaller batch says nothing about a gene's variance.
_N_BINS = 20
_SPAN = 0.3


def variable_genes(
    tissue: Tissue, n_genes: int, *, flavor: Literal["seurat", "seurat_v3"] = "seurat", min_spots: int = 1
) -> np.ndarray:
    """Positions, ascending, of the most variable columns of the expression; all usable ones if there are no more.

    Each batch scores every gene, and the scores are averaged by the batches' sizes, so no gene is lost for being
    variable in only some of them.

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
        Use only genes that this many spots hold. On a small data set the limit falls to a twentieth of the spots, and
        if no gene meets it, to one.
    """
    if flavor not in _SCORES:
        raise ValueError(f"The flavour of variable genes must be one of {list(_SCORES)}, not {flavor!r}.")
    if n_genes < 1:
        raise ValueError(f"n_genes must be at least 1, not {n_genes}.")
    layout, n_detected = tissue.layout, tissue.expression.n_detected
    usable = np.flatnonzero(n_detected >= max(1, min(min_spots, len(layout) // 20)))
    usable = usable if len(usable) else np.flatnonzero(n_detected)
    if len(usable) <= n_genes:
        return usable
    rows = layout.sample(int(np.clip(_MOST_ENTRIES * len(layout) / n_detected.sum(), 1000, _SAMPLE)))
    counts, batches = tissue.counts(rows)[:, usable].astype(np.float64), layout.batches[rows]
    if flavor == "seurat":
        counts.data /= np.repeat(tissue.sizes[rows], np.diff(counts.indptr))
    large = np.flatnonzero(np.bincount(batches) >= _LEAST_BATCH)
    parts = (counts[batches == batch] for batch in large) if len(large) and batches.any() else [counts]
    scores = np.sum([part.shape[0] * _SCORES[flavor](part) for part in parts], axis=0)
    return np.sort(usable[np.argsort(-scores, kind="stable")[:n_genes]])


def _moments(values: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    n, n_columns = values.shape
    mean, square = (np.bincount(values.indices, data, n_columns) / n for data in (values.data, values.data**2))
    return mean, (square - mean**2) * n / max(n - 1, 1)


def _dispersion(values: sp.csr_array) -> np.ndarray:
    """The log of variance over mean, standardised among genes in the same bin of log mean (Satija et al. 2015)."""
    mean, variance = _moments(values)
    varies, scores = variance > 1e-12 * mean**2, np.full(len(mean), -3.0)
    if varies.any():
        level, dispersion = np.log1p(mean[varies]), np.log(variance[varies] / mean[varies])
        bins = np.digitize(level, np.linspace(level.min(), level.max(), _N_BINS + 1)[1:-1], right=True)
        sizes = np.bincount(bins)[bins]
        dispersion -= np.bincount(bins, dispersion)[bins] / sizes
        spread = np.sqrt(np.bincount(bins, dispersion**2)[bins] / np.maximum(sizes - 1, 1))
        scores[varies] = np.where(sizes > 1, dispersion / np.maximum(spread, 1e-9), 1)
    return scores


def _standardized_variance(counts: sp.csr_array) -> np.ndarray:
    """The variance of counts standardised by the trend and clipped at sqrt(spots) (Stuart et al. 2019)."""
    n, (mean, variance) = counts.shape[0], _moments(counts)
    varies, expected = variance > 1e-12 * mean**2, np.ones(len(mean))
    if varies.any():
        expected[varies] = np.exp(_trend(np.log(mean[varies]), np.log(variance[varies])))
    clipped = np.minimum(counts.data, (mean + np.sqrt(n * expected))[counts.indices])
    total, square = (np.bincount(counts.indices, data, len(mean)) for data in (clipped, clipped**2))
    return varies * (square - 2 * total * mean + n * mean**2) / (max(n - 1, 1) * expected)


def _trend(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Local quadratic regression, as loess, but solved by least norm: loess raises where many genes share a mean."""
    knots = np.unique([*np.quantile(x, np.linspace(0, 1, 25)), *np.linspace(x.min(), x.max(), 25)])
    fitted, rank = [], min(len(x) - 1, max(10, int(_SPAN * len(x))))
    for knot in knots:
        offsets = x - knot
        reach = np.partition(np.abs(offsets), rank)[rank] * 1.001 + 1e-9
        near = np.abs(offsets) < reach
        scaled = offsets[near] / reach
        root_weights = (1 - np.abs(scaled) ** 3) ** 1.5
        design = np.vander(scaled, 3, increasing=True) * root_weights[:, None]
        fitted.append(np.linalg.lstsq(design, y[near] * root_weights, rcond=1e-6)[0][0])
    return np.interp(x, knots, fitted)


_SCORES = {"seurat": _dispersion, "seurat_v3": _standardized_variance}
