"""A checked matrix of measurements, and the normalisation that suits its scale."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from spotweave.messages import option

from ._genes import gene_names, match_names, real_genes
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget
from ._scale import (
    LARGEST_LOG,
    counts_remedy,
    detect_fractions,
    is_whole,
    log_factor,
    mixes_counts_and_logs,
    multiples_of_least,
    plainly_logs,
    split_rows,
)
from ._tables import StoredMatrix

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 500
_READINGS = {"log": "log-normalised, so it is not normalised again", "scaled": "scaled, and is used as it is"}


@dataclass(frozen=True)
class Reference:
    """What a model remembers of its training matrix, so that it reads new data the same way.

    Attributes
    ----------
    names
        Column names.
    scale
        The scale that the values were on.
    depth
        Median library size.
    shares
        Each column's share of all counts.
    weights
        How much the model relies on each column; 0 for those that it does not use.
    """

    names: np.ndarray
    scale: str
    depth: float
    shares: np.ndarray
    weights: np.ndarray


class Expression:
    """A spots x features matrix, checked in one pass, in its stored row order.

    Parameters
    ----------
    values
        Any matrix that an AnnData can hold.
    var
        One row for each column of ``values``.
    where
        How messages name the matrix.
    scale
        ``"counts"``, ``"log"`` or ``"scaled"`` for RNA (None detects which), or the kind of a view.
    reference
        A model's training matrix. Columns are matched to it by name, and missing ones stay empty.
    budget
        Memory budget in bytes.
    expected
        A scale that the user has been told of already.
    remedy
        For messages, how to get counts in place of scaled values.

    Attributes
    ----------
    names
        Column names, without control probes.
    present
        Which of those the data hold: all, unless a reference has more.
    n_detected
        Spots in which each column is not zero.
    sizes
        Each spot's library size over the median one (equation 1 of stHGCL); 1 for an empty spot. Logs that are
        normalised already have one size for all spots.
    depths
        The counts that a normalised value of 1 stands for in each spot; 0 for an empty one. These are the `sizes`,
        unless the counts were divided by something before we read them. None for values other than RNA counts.
    empty
        Which spots have no value at all.
    signature
        A number for each spot that depends on its values alone, to order spots that share a position.
    """

    def __init__(
        self,
        values: StoredMatrix,
        var: pd.DataFrame,
        *,
        where: str = "X",
        scale: str | None = None,
        reference: Reference | None = None,
        budget: int | str = DEFAULT_BUDGET,
        expected: str | None = None,
        remedy: Callable[[], str] = str,
    ) -> None:
        if reference is None:
            columns = real_genes(var)
            self.names = np.asarray(gene_names(var)[columns], str)
        else:
            columns = match_names(reference.names, var, reference.weights, where)
            self.names = reference.names
            expected = reference.scale
        self.where = where
        self.present = columns >= 0
        self.matrix = Matrix(values, columns, parse_budget(budget))

        scan = _scan_matrix(self.matrix)
        _check_values(scan, scale, where)
        may_be_logs = scale in (None, "counts", "log") and not scan.whole and scan.lowest >= 0
        rows = _sample_rows(self.matrix, scan) if may_be_logs else []
        self.scale = scale or _detect_scale(scan, rows, var, where)
        self.remedy = remedy() if self.scale == "scaled" else ""
        self._check_against(reference)
        if scale is None and self.scale not in ("counts", expected):
            logger.warning("%s looks %s. Pass %s to override.", where, _READINGS[self.scale], option("expression"))
        elif scale == "counts" and rows and scan.highest <= LARGEST_LOG and plainly_logs(rows):
            logger.warning("%s looks log-normalised, but is read as counts, as was asked.", where)

        is_normalised = False
        if self.scale == "log":
            factor = log_factor(rows) or 1
            self.matrix = self.matrix.times(factor)
            scan = _scan_matrix(self.matrix, "log")
            # After a choice of genes the totals differ again, but no longer by depth.
            is_normalised = not is_whole(np.expm1(factor * np.concatenate(rows)), 1e-3)
        self.n_detected = scan.n_detected
        self.signature = scan.signature
        self.empty = scan.totals == 0
        self.shares = scan.sums / scan.sums.sum()

        median = float(np.median(scan.totals[~self.empty]))
        self.depth = median if reference is None else reference.depth * float(reference.shares[self.present].sum())
        keeps_sizes = is_normalised and (reference is None or reference.scale == "log")
        totals = np.full_like(scan.totals, median) if keeps_sizes else scan.totals
        self.sizes = np.where(self.empty, 1, totals / self.depth).astype(np.float32)
        self.depths = self._read_depths(scan, rows)

    def _read_depths(self, scan: "_Scan", rows: list[np.ndarray]) -> np.ndarray | None:
        if self.scale not in ("counts", "log"):
            return None
        if not scan.whole:
            values = [np.expm1(row) for row in _sample_rows(self.matrix, scan)] if self.scale == "log" else rows
            # Nearly every spot has a gene with one count, so its least value shows what one count became.
            if values and multiples_of_least(values):
                return self.sizes / scan.least
        return np.where(self.empty, 0, self.sizes)

    def _check_against(self, reference: Reference | None) -> None:
        if reference is not None and (self.scale == "scaled") != (reference.scale == "scaled"):
            raise ValueError(
                f"The model was trained on {reference.scale!r} values, and {self.where} now holds {self.scale!r} ones. "
                f"{self.remedy or 'Scale it as the training data were'}, or train again on these values."
            )

    @classmethod
    def from_anndata(cls, adata: AnnData, layer: str | None = None, **options: Any) -> "Expression":
        """Read ``X`` or a layer; ``options`` are those of the class."""
        if layer is not None and layer not in adata.layers:
            layers = [key for key in adata.layers if key is not None]
            raise ValueError(f"There is no layer {layer!r}. Choose one of {layers}, or leave it out for X.")
        values = adata.X if layer is None else adata.layers[layer]
        if values is None:
            raise ValueError(f"X is empty. Pass the layer that holds the counts as {option('layer')}.")
        where = "X" if layer is None else f"layers[{layer!r}]"
        return cls(values, adata.var, where=where, remedy=partial(counts_remedy, adata), **options)

    def reference(self, weights: np.ndarray) -> Reference:
        """What to remember of this matrix, given how much a model relies on each column."""
        return Reference(self.names, self.scale, self.depth, self.shares, weights)

    def counts(self, rows: np.ndarray) -> sp.csr_array:
        """The given stored rows as counts: logs are undone."""
        return unlog(self.matrix.take(rows), self.scale)

    def normalized(self, rows: np.ndarray) -> sp.csr_array:
        """The given stored rows after `normalize`."""
        return normalize(self.matrix.take(rows), self.sizes[rows], self.scale)


def normalize(chunk: sp.csr_array, sizes: np.ndarray, scale: str) -> sp.csr_array:
    """Normalise a chunk in place, as the field of its scale does.

    RNA becomes log1p(count / size) (equation 2 of stHGCL). Logged RNA is first unlogged, so a size of 1
    leaves it as it is. Protein gets Seurat's centred log ratio within each spot,
    and chromatin its log term frequency; the inverse document frequency is a factor on each column, which
    standardising absorbs. Proportions get the square root, which steadies their variance.
    """
    if scale in ("scaled", "features", "labels"):
        return chunk
    per_row = np.diff(chunk.indptr)
    if scale == "protein":
        sizes = np.exp(chunk.log1p().sum(1) / chunk.shape[1])
    values = unlog(chunk, scale).data
    values /= np.repeat(sizes, per_row)
    (np.sqrt if scale == "proportions" else np.log1p)(values, out=values)
    return chunk


def unlog(chunk: sp.csr_array, scale: str | None) -> sp.csr_array:
    """Undo the log of a chunk in place, if it holds logs."""
    if scale == "log":
        np.expm1(chunk.data, out=chunk.data)
    return chunk


class _Scan(NamedTuple):
    """What one pass learns of a matrix: three numbers for each row, two for each column, and four for all."""

    totals: np.ndarray
    signature: np.ndarray
    least: np.ndarray
    sums: np.ndarray
    n_detected: np.ndarray
    n_broken: int
    lowest: float
    highest: float
    whole: bool


def _scan_chunk(chunk: sp.csr_array, scale: str | None) -> _Scan:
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
    return _Scan(totals, signature, _least_values(chunk), sums, n_detected, n_broken, lowest, highest, is_whole(values))


def _least_values(chunk: sp.csr_array) -> np.ndarray:
    """The least stored value in each row; infinite in an empty one."""
    filled = np.diff(chunk.indptr) > 0
    least = np.full(chunk.shape[0], np.inf, np.float32)
    least[filled] = np.minimum.reduceat(chunk.data, chunk.indptr[:-1][filled])
    return least


def _scan_matrix(matrix: Matrix, scale: str | None = None) -> _Scan:
    scans = []
    sums = np.zeros(len(matrix.columns))
    n_detected = np.zeros(len(matrix.columns))
    for scan in matrix.map(partial(_scan_chunk, scale=scale), label="Checking"):
        # Added up as they come: kept for every chunk, a whole transcriptome's columns would outgrow the budget.
        sums += scan.sums
        n_detected += scan.n_detected
        scans.append(scan._replace(sums=sums, n_detected=n_detected))
    return _Scan(
        totals=np.concatenate([scan.totals for scan in scans]),
        signature=np.concatenate([scan.signature for scan in scans]),
        least=np.concatenate([scan.least for scan in scans]),
        sums=sums,
        n_detected=n_detected,
        n_broken=sum(scan.n_broken for scan in scans),
        lowest=min(scan.lowest for scan in scans),
        highest=max(scan.highest for scan in scans),
        whole=all(scan.whole for scan in scans),
    )


def _sample_rows(matrix: Matrix, scan: _Scan) -> list[np.ndarray]:
    """The values in some rows that have any, from which the scale is judged."""
    filled = np.flatnonzero(scan.totals)
    step = math.ceil(len(filled) / _SAMPLED_ROWS)
    return split_rows(matrix.take(filled[::step]))


def _check_values(scan: _Scan, scale: str | None, where: str) -> None:
    if scan.n_broken:
        raise ValueError(f"{where} holds {scan.n_broken} NaN or infinite values. Replace them or use another layer.")
    if not scan.n_detected.any():
        remedy = f"Pass the layer that holds the counts as {option('layer')}."
        raise ValueError(f"{where} holds only zeros or no genes. {remedy}")
    if scan.lowest < 0 and scale not in (None, "scaled", "features"):
        raise ValueError(f"{where} holds negative values, so it cannot be read as {scale!r}. Use raw values.")
    if scale == "log" and (scan.whole or scan.highest > 1.5 * LARGEST_LOG):
        found = "holds only whole numbers" if scan.whole else f"reaches {scan.highest:g}"
        raise ValueError(f"{where} {found}, so it cannot be logs. Pass {option('expression', 'counts')}.")


def _detect_scale(scan: _Scan, rows: list[np.ndarray], var: pd.DataFrame, where: str) -> str:
    if scan.lowest < 0:
        return "scaled"
    if mixes_counts_and_logs(rows):
        raise ValueError(
            f"{where} holds raw counts for some spots and logs for others. Join the slices before normalising them, "
            f"or pass a layer that holds the counts of all as {option('layer')}."
        )
    if scan.whole or scan.highest > LARGEST_LOG:
        return "counts"
    return detect_fractions(rows, standardised="std" in var)
