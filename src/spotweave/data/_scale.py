"""Telling counts from their logs and from scaled values."""

import numpy as np
import scipy.sparse as sp
from anndata import AnnData

from spotweave.messages import option

from ._tables import StoredMatrix

EXPRESSION_SCALES = ("counts", "log", "scaled", "protein", "chromatin")
LARGEST_LOG = 20  # log2 of a million: no log-normalised value passes it.
_LOG_FACTORS = (1.0, float(np.log(2)), float(np.log(10)))  # scanpy and Seurat; scran and edgeR; Monocle
_WIDEST_TOTALS = 100  # Unlogged, no spot of real logs is this many times as deep as the median one.


def split_rows(sample: sp.csr_array) -> list[np.ndarray]:
    """The values in each row that has any."""
    return [row for row in np.split(sample.data.astype(np.float64), sample.indptr[1:-1]) if len(row)]


def unlog(chunk: sp.csr_array, scale: str | None) -> sp.csr_array:
    """Undo the log of a chunk in place, if it holds logs."""
    if scale == "log":
        np.expm1(chunk.data, out=chunk.data)
    return chunk


def detect_fractions(rows: list[np.ndarray], *, standardised: bool) -> str:
    """The scale of small positive fractions; ``standardised`` says whether scanpy ever scaled these genes."""
    if _like_counts(rows):
        return "counts"
    if log_factor(rows) is not None:
        return "log"
    if standardised:
        return "scaled"
    totals = [np.expm1(row).sum() for row in rows]
    return "log" if max(totals) < _WIDEST_TOTALS * np.median(totals) else "counts"


def plainly_logs(rows: list[np.ndarray]) -> bool:
    """Whether the rows look like counts after, and only after, their logs are undone."""
    return not _like_counts(rows) and log_factor(rows) is not None


def log_factor(rows: list[np.ndarray]) -> float | None:
    """The factor that turns the rows into natural logs of normalised counts, if one plainly does."""
    for factor in _LOG_FACTORS:
        unlogged = [np.expm1(factor * row) for row in rows]
        if _like_counts(unlogged):
            return factor
    return None


def mixes_counts_and_logs(rows: list[np.ndarray]) -> bool:
    """Whether some rows are raw and others logged, as when slices were joined after only some were normalised."""
    n_raw = sum(is_whole(row) and row.max() > 1 for row in rows)
    others = [row for row in rows if not is_whole(row)]
    fewest = max(5, len(rows) // 50)
    if n_raw < fewest or len(others) < fewest:
        return False
    if max(row.max() for row in others) > LARGEST_LOG:
        return False
    return plainly_logs(others) and log_factor(others) == 1


def is_whole(values: np.ndarray, tolerance: float = 0) -> bool:
    """Whether all values are whole numbers."""
    nearest = np.rint(values)
    return np.allclose(values, nearest, tolerance, 0) if tolerance else np.array_equal(values, nearest)


def _like_counts(rows: list[np.ndarray]) -> bool:
    """Whether rows are counts over a size factor: of one total, or whole multiples of their least value."""
    totals = np.array([row.sum() for row in rows])
    if len(rows) > 1 and np.ptp(totals) < 1e-3 * totals.mean():
        return True
    return multiples_of_least(rows)


def multiples_of_least(rows: list[np.ndarray]) -> bool:
    """Whether most values in a row are whole multiples of its least one."""
    ratios = np.concatenate([row / row.min() for row in rows])
    above = ratios[ratios > 1.02]
    if len(above) == 0:
        return True
    nearly_whole = np.abs(above - np.rint(above)) < 0.01
    return bool(np.mean(nearly_whole) > 0.5)


def counts_remedy(adata: AnnData) -> str:
    """How to get at the counts of an AnnData whose expression is scaled: by a layer that holds them, if any."""
    heads = {key: _head(values) for key, values in adata.layers.items() if key is not None}
    usable = [key for key, head in heads.items() if head.any() and head.min() >= 0]
    if usable:
        best = min(usable, key=lambda key: not is_whole(heads[key]))
        return f"Pass {option('layer', best)}"
    if adata.raw is not None and _head(adata.raw.X).min(initial=0) >= 0:
        return "Pass adata.raw.to_adata()"
    return "Load the raw counts"


def _head(values: StoredMatrix) -> np.ndarray:
    head = values[:100]
    if hasattr(head, "compute"):
        head = head.compute()
    return sp.csr_array(head, dtype=np.float32).data
