"""One pass over a matrix, which gathers all that is needed to check and normalise it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ._coverage import entries_by_group
from ._matrix import Matrix
from ._scale import is_whole, unlog


class Scan(NamedTuple):
    """What one pass learns of a matrix: three numbers for each row, two for each column, and four for all.

    ``detections`` is ``n_detected`` within each group of rows, shape (groups, columns).
    """

    totals: np.ndarray
    signature: np.ndarray
    least: np.ndarray
    sums: np.ndarray
    n_detected: np.ndarray
    n_broken: int
    lowest: float
    highest: float
    whole: bool
    detections: np.ndarray | sp.coo_array | None


def _scan_chunk(chunk: sp.csr_array, groups: np.ndarray | None = None, *, n_groups: int, scale: str | None) -> Scan:
    values = unlog(chunk, scale).data
    lowest = values.min(initial=0)
    highest = values.max(initial=0)
    n_broken = 0 if np.isfinite([lowest, highest]).all() else int((~np.isfinite(values)).sum())
    n_rows, n_columns = chunk.shape
    magnitudes = sp.csr_array((np.abs(values, dtype=np.float64), chunk.indices, chunk.indptr), chunk.shape)
    totals = magnitudes @ np.ones(n_columns)
    signature = magnitudes @ np.sin(np.arange(1.0, n_columns + 1))
    sums = magnitudes.T @ np.ones(n_rows)
    magnitudes.data[:] = 1
    n_detected = magnitudes.T @ np.ones(n_rows)
    detections = None if groups is None else entries_by_group(magnitudes, groups, n_groups)
    least = _least_values(chunk)
    return Scan(totals, signature, least, sums, n_detected, n_broken, lowest, highest, is_whole(values), detections)


def _least_values(chunk: sp.csr_array) -> np.ndarray:
    """The least stored value in each row; infinite in an empty one."""
    filled = np.diff(chunk.indptr) > 0
    least = np.full(chunk.shape[0], np.inf, np.float32)
    least[filled] = np.minimum.reduceat(chunk.data, chunk.indptr[:-1][filled])
    return least


def scan_matrix(matrix: Matrix, scale: str | None = None, groups: np.ndarray | None = None) -> Scan:
    """Scan a matrix, whose logs are undone if ``scale`` is ``"log"``. ``groups`` has a code from 0 for each row."""
    sizes = np.array([matrix.n_rows]) if groups is None else np.bincount(groups)
    per_row = [] if groups is None or len(sizes) == 1 else [groups]
    # The narrowest type that will do: there may be a thousand slices of a whole transcriptome.
    detections = np.zeros((len(sizes), len(matrix.columns)), np.min_scalar_type(sizes.max()))
    scans = []
    sums = np.zeros(len(matrix.columns))
    n_detected = np.zeros(len(matrix.columns))
    for scan in matrix.map(partial(_scan_chunk, n_groups=len(sizes), scale=scale), *per_row, label="Checking"):
        # Added up as they come: kept for every chunk, a whole transcriptome's columns would outgrow the budget.
        sums += scan.sums
        n_detected += scan.n_detected
        if isinstance(scan.detections, sp.coo_array):
            detections[scan.detections.coords] += scan.detections.data.astype(detections.dtype)
        scans.append(scan._replace(sums=sums, n_detected=n_detected, detections=None))
    return Scan(
        totals=np.concatenate([scan.totals for scan in scans]),
        signature=np.concatenate([scan.signature for scan in scans]),
        least=np.concatenate([scan.least for scan in scans]),
        sums=sums,
        n_detected=n_detected,
        n_broken=sum(scan.n_broken for scan in scans),
        lowest=min(scan.lowest for scan in scans),
        highest=max(scan.highest for scan in scans),
        whole=all(scan.whole for scan in scans),
        detections=detections if per_row else n_detected[None],
    )


def row_totals(matrix: Matrix, genes: np.ndarray, scale: str) -> np.ndarray:
    """Each row's total over a mask of genes, as `Scan.totals` is over all."""
    return np.concatenate(list(matrix.map(partial(_chunk_totals, genes=genes, scale=scale), label="Checking")))


def _chunk_totals(chunk: sp.csr_array, *, genes: np.ndarray, scale: str) -> np.ndarray:
    return abs(unlog(chunk, scale)) @ genes.astype(np.float64)
