"""A checked matrix of measurements, and the normalisation that suits its scale."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._genes import match_names, real_genes
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget
from ._scale import (
    LARGEST_LOG,
    Multiplied,
    counts_remedy,
    detect_fractions,
    is_whole,
    log_factor,
    mixes_counts_and_logs,
    plainly_logs,
    split_rows,
)

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 500
_READINGS = {"log": "log-normalised, so it is not normalised again", "scaled": "scaled, and is used as it is"}


@dataclass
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
    empty
        Which spots have no value at all.
    signature
        A number for each spot that depends on its values alone, to order spots that share a position.
    """

    def __init__(
        self,
        values: Any,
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
            self.names = np.asarray(var.index[columns], str)
        else:
            columns = match_names(reference.names, var.index, reference.weights, where)
            self.names, expected = reference.names, reference.scale
        self.where, self.present = where, columns >= 0
        matrix = Matrix(values, columns, parse_budget(budget))
        self.matrix: Matrix | Multiplied = matrix
        scan = _combine(matrix.map(_scan, label="Checking"))
        _check_values(scan, scale, where)
        rows: list[np.ndarray] = []
        if scale in (None, "counts", "log") and not scan.whole and scan.lowest >= 0:
            filled = np.flatnonzero(scan.totals)
            rows = split_rows(matrix.take(filled[:: -(-len(filled) // _SAMPLED_ROWS)]))
        self.scale = scale or _detect_scale(scan, rows, var, where)
        self.remedy = remedy() if self.scale == "scaled" else ""
        if reference is not None and (self.scale == "scaled") != (reference.scale == "scaled"):
            raise ValueError(
                f"The model was trained on {reference.scale!r} values, and {where} now holds {self.scale!r} ones. "
                f"{self.remedy or 'Scale it as the training data were'}, or train again on these values."
            )
        if scale is None and self.scale not in ("counts", expected):
            logger.warning("%s looks %s. Pass expression= to override.", where, _READINGS[self.scale])
        elif scale == "counts" and rows and scan.highest <= LARGEST_LOG and plainly_logs(rows):
            logger.warning("%s looks log-normalised, but is read as counts, as was asked.", where)
        normalised = False
        if self.scale == "log":
            factor = log_factor(rows) or 1
            self.matrix = matrix if factor == 1 else Multiplied(matrix, factor)
            scan = _combine(self.matrix.map(partial(_scan, scale="log"), label="Checking"))
            # After a choice of genes the totals differ again, but no longer by depth.
            normalised = not is_whole(np.expm1(factor * np.concatenate(rows)), 1e-3)
        self.n_detected, self.signature = scan.n_detected, scan.signature
        self.empty = scan.totals == 0
        self.shares = scan.sums / scan.sums.sum()
        self.depth = median = float(np.median(scan.totals[~self.empty]))
        if reference is not None:
            self.depth = reference.depth * float(reference.shares[self.present].sum())
        as_is = normalised and (reference is None or reference.scale == "log")
        totals = np.full_like(scan.totals, median) if as_is else scan.totals
        self.sizes = np.where(self.empty, 1, totals / self.depth).astype(np.float32)

    @classmethod
    def from_anndata(cls, adata: Any, layer: str | None = None, **options: Any) -> "Expression":
        """Read ``X`` or a layer; ``options`` are those of the class."""
        if layer is not None and layer not in adata.layers:
            layers = [key for key in adata.layers if key is not None]
            raise ValueError(f"There is no layer {layer!r}. Choose one of {layers}, or layer=None for X.")
        values = adata.X if layer is None else adata.layers[layer]
        if values is None:
            raise ValueError("X is empty. Pass the layer that holds the counts as layer=.")
        where = "X" if layer is None else f"layers[{layer!r}]"
        return cls(values, adata.var, where=where, remedy=partial(counts_remedy, adata), **options)

    def reference(self, weights: np.ndarray) -> Reference:
        """What to remember of this matrix, given how much a model relies on each column."""
        return Reference(self.names, self.scale, self.depth, self.shares, weights)

    def counts(self, rows: np.ndarray) -> sp.csr_array:
        """The given stored rows as counts: logs are undone."""
        return _unlog(self.matrix.take(rows), self.scale)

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
    values = _unlog(chunk, scale).data
    values /= np.repeat(sizes, per_row)
    (np.sqrt if scale == "proportions" else np.log1p)(values, out=values)
    return chunk


def _unlog(chunk: sp.csr_array, scale: str | None) -> sp.csr_array:
    if scale == "log":
        np.expm1(chunk.data, out=chunk.data)
    return chunk


class _Scan(NamedTuple):
    totals: np.ndarray
    signature: np.ndarray
    sums: np.ndarray
    n_detected: np.ndarray
    n_broken: int
    lowest: float
    highest: float
    whole: bool


def _scan(chunk: sp.csr_array, scale: str | None = None) -> _Scan:
    values = _unlog(chunk, scale).data
    lowest, highest = values.min(initial=0), values.max(initial=0)
    n_broken = 0 if np.isfinite([lowest, highest]).all() else int((~np.isfinite(values)).sum())
    wide = sp.csr_array((np.abs(values, dtype=np.float64), chunk.indices, chunk.indptr), chunk.shape)
    n_rows, n_columns = chunk.shape
    totals, signature = wide @ np.ones(n_columns), wide @ np.sin(np.arange(1.0, n_columns + 1))
    sums = wide.T @ np.ones(n_rows)
    wide.data[:] = 1
    return _Scan(totals, signature, sums, wide.T @ np.ones(n_rows), n_broken, lowest, highest, is_whole(values))


def _combine(scans: Any) -> _Scan:
    parts, sums, n_detected = [], np.zeros(1), np.zeros(1)
    for scan in scans:
        # Added up as they come: kept for every chunk, a whole transcriptome's columns would outgrow the budget.
        sums, n_detected = sums + scan.sums, n_detected + scan.n_detected
        parts.append((scan.totals, scan.signature, scan.n_broken, scan.lowest, scan.highest, scan.whole))
    totals, signature, n_broken, lowest, highest, whole = zip(*parts, strict=True)
    per_spot = np.concatenate(totals), np.concatenate(signature)
    return _Scan(*per_spot, sums, n_detected, sum(n_broken), min(lowest), max(highest), all(whole))


def _check_values(scan: _Scan, scale: str | None, where: str) -> None:
    if scan.n_broken:
        raise ValueError(f"{where} holds {scan.n_broken} NaN or infinite values. Replace them or use another layer.")
    if not scan.n_detected.any():
        raise ValueError(f"{where} holds only zeros or no genes. Pass the layer that holds the counts as layer=.")
    if scan.lowest < 0 and scale not in (None, "scaled", "features"):
        raise ValueError(f"{where} holds negative values, so it cannot be read as {scale!r}. Use raw values.")
    if scale == "log" and (scan.whole or scan.highest > 1.5 * LARGEST_LOG):
        found = "holds only whole numbers" if scan.whole else f"reaches {scan.highest:g}"
        raise ValueError(f"{where} {found}, so it cannot be logs. Pass expression='counts'.")


def _detect_scale(scan: _Scan, rows: list[np.ndarray], var: pd.DataFrame, where: str) -> str:
    if scan.lowest < 0:
        return "scaled"
    if mixes_counts_and_logs(rows):
        raise ValueError(
            f"{where} holds raw counts for some spots and logs for others. Join the slices before normalising them, "
            "or pass a layer that holds the counts of all as layer=."
        )
    if scan.whole or scan.highest > LARGEST_LOG:
        return "counts"
    return detect_fractions(rows, standardised="std" in var)
