"""How well an embedding separates domains and mixes batches."""

import numpy as np
from harmonypy import compute_lisi
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.metrics import calinski_harabasz_score, silhouette_score

from ._inputs import labelled_rows, sample_rows

_DISTANCE_BLOCK_MB = 16


def silhouette(embedding: ArrayLike, labels: ArrayLike, *, sample_size: int | None = 5000, seed: int = 0) -> float:
    """Mean silhouette width, from -1 to 1: how much nearer a spot is to its own domain than to the next.

    Parameters
    ----------
    embedding
        Spots x components.
    labels
        The domain of each spot. Spots without one are left out.
    sample_size
        Use at most this many random spots, since the time grows with their square. ``None`` uses all.
    seed
        Seed of the sample.

    Returns
    -------
    The mean width, or NaN with fewer than two domains or with a domain for every spot.
    """
    points, codes = labelled_rows(embedding, "embedding", labels=labels)
    rows = sample_rows(len(points), sample_size, seed)
    if not _is_partition(codes[rows]):
        return np.nan
    with config_context(working_memory=_DISTANCE_BLOCK_MB):
        return float(silhouette_score(points[rows].astype(float), codes[rows]))


def calinski_harabasz(embedding: ArrayLike, labels: ArrayLike) -> float:
    """Variance between domains over variance within them, on all spots. Higher is better separated.

    Parameters
    ----------
    embedding
        Spots x components.
    labels
        The domain of each spot. Spots without one are left out.

    Returns
    -------
    The ratio, or NaN with fewer than two domains or with a domain for every spot.
    """
    points, codes = labelled_rows(embedding, "embedding", labels=labels)
    return float(calinski_harabasz_score(points, codes)) if _is_partition(codes) else np.nan


def ilisi(
    embedding: ArrayLike, batches: ArrayLike, *, perplexity: float = 30, sample_size: int | None = 5000, seed: int = 0
) -> float:
    """Batch mixing: the median, over spots, of the effective number of batches among a spot's neighbours.

    This is Harmony's local inverse Simpson index. It rewards mixing alone, also of tissue that really differs.

    Parameters
    ----------
    embedding
        Spots x components.
    batches
        The batch or slice of each spot. Spots without one are left out.
    perplexity
        Effective number of neighbours. Lowered to a third of the spots where there are few.
    sample_size
        Use at most this many random spots, with neighbours among themselves. ``None`` uses all.
    seed
        Seed of the sample.

    Returns
    -------
    A value from 1 (batches lie apart) to the number of batches (equal batches, evenly mixed); NaN under five spots.
    """
    if perplexity < 1:
        raise ValueError(f"perplexity must be at least 1, not {perplexity}.")
    points, codes = labelled_rows(embedding, "embedding", batches=batches)
    rows = sample_rows(len(points), sample_size, seed)
    if len(rows) < 5:
        return np.nan
    perplexity = min(perplexity, (len(rows) - 1) // 3)
    return float(np.median(compute_lisi(points[rows], {"batch": codes[rows]}, ["batch"], perplexity)))


def _is_partition(codes: np.ndarray) -> bool:
    return 1 < len(np.unique(codes)) < len(codes)
