"""A checked matrix of measurements, and the normalisation that suits its scale."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._genes import match_names, real_genes
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget

logger = logging.getLogger(__name__)

EXPRESSION_SCALES = ("counts", "log", "scaled")
_LARGEST_LOG = 20  # log2 of a million: no log-normalised value passes it.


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

    Attributes
    ----------
    names
        Column names, without control probes.
    present
        Which of those the data hold: all, unless a reference has more.
    n_detected
        Spots in which each column is not zero.
    sizes
        Each spot's library size over the median one (equation 1 of stHGCL); 1 for an empty spot.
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
    ) -> None:
        if reference is None:
            columns = real_genes(var)
            self.names = np.asarray(var.index[columns], str)
        else:
            columns = match_names(reference.names, var.index, reference.weights, where)
            self.names = reference.names
        self.where, self.present = where, columns >= 0
        self.matrix = Matrix(values, columns, parse_budget(budget))
        scan = _combine(self.matrix.map(_scan, label="Checking"))
        if scan.n_broken:
            raise ValueError(
                f"{where} holds {scan.n_broken} NaN or infinite values. Replace them or use another layer."
            )
        if not scan.n_detected.any():
            raise ValueError(f"{where} holds only zeros or no genes. Pass the layer that holds the counts as layer=.")
        self.scale = scale or _detect_scale(scan)
        if scan.lowest < 0 and self.scale not in ("scaled", "features"):
            raise ValueError(f"{where} holds negative values, so it cannot be read as {self.scale!r}. Use raw values.")
        if self.scale == "log" and scan.highest > 4 * _LARGEST_LOG:
            raise ValueError(f"{where} reaches {scan.highest:g}, too high for logs. Pass expression='counts'.")
        if scale is None and self.scale != "counts" and (reference is None or reference.scale != self.scale):
            reading = (
                "log-normalised, so it is not normalised again" if self.scale == "log" else "scaled, and used as is"
            )
            logger.warning("%s looks %s. Pass expression= to override.", where, reading)
        if self.scale == "log":
            scan = _combine(self.matrix.map(partial(_scan, scale="log"), label="Checking"))
        self.n_detected, self.signature = scan.n_detected, scan.signature
        self.empty = scan.totals == 0
        self.shares = scan.sums / scan.sums.sum()
        if reference is None:
            self.depth = float(np.median(scan.totals[~self.empty]))
        else:
            self.depth = reference.depth * float(reference.shares[self.present].sum())
        self.sizes = np.where(self.empty, 1, scan.totals / self.depth).astype(np.float32)

    @classmethod
    def from_anndata(cls, adata: Any, layer: str | None = None, **options: Any) -> "Expression":
        """Read ``X`` or a layer; ``options`` are those of the class."""
        if layer is not None and layer not in adata.layers:
            layers = [key for key in adata.layers if key is not None]
            raise ValueError(f"There is no layer {layer!r}. Choose one of {layers}, or layer=None for X.")
        values = adata.X if layer is None else adata.layers[layer]
        if values is None:
            raise ValueError("X is empty. Pass the layer that holds the counts as layer=.")
        return cls(values, adata.var, where="X" if layer is None else f"layers[{layer!r}]", **options)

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

    RNA becomes log1p(count / size) (equation 2 of stHGCL). Logged RNA is first unlogged, which leaves it as it
    is unless its library sizes differ from the model's. Protein gets Seurat's centred log ratio within each spot,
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
    multiples: bool


def _scan(chunk: sp.csr_array, scale: str | None = None) -> _Scan:
    values = _unlog(chunk, scale).data
    lowest, highest = values.min(initial=0), values.max(initial=0)
    n_broken = 0 if np.isfinite([lowest, highest]).all() else int((~np.isfinite(values)).sum())
    whole = bool(n_broken) or np.array_equal(values, np.rint(values))
    multiples = whole or _rows_are_multiples(chunk[:200])
    wide = sp.csr_array((np.abs(values, dtype=np.float64), chunk.indices, chunk.indptr), chunk.shape)
    n_columns = chunk.shape[1]
    totals, signature = wide @ np.ones(n_columns), wide @ np.sin(np.arange(1.0, n_columns + 1))
    sums = wide.T @ np.ones(chunk.shape[0])
    wide.data[:] = 1
    return _Scan(totals, signature, sums, wide.T @ np.ones(chunk.shape[0]), n_broken, lowest, highest, whole, multiples)


def _rows_are_multiples(rows: sp.csr_array) -> bool:
    """Whether rows are whole multiples of their least value, as counts over a volume are and logs are not."""
    ratios = [row / np.abs(row).min() for row in np.split(rows.data, rows.indptr[1:-1]) if len(row)]
    above = np.concatenate([np.empty(0), *(ratio[ratio > 1.001] for ratio in ratios)])
    return len(above) == 0 or bool(np.mean(np.abs(above - np.rint(above)) < 0.01) > 0.5)


def _combine(scans: Any) -> _Scan:
    totals, signature, sums, n_detected, n_broken, lowest, highest, whole, multiples = zip(*scans, strict=True)
    per_spot = np.concatenate(totals), np.concatenate(signature)
    flags = all(whole), all(multiples)
    return _Scan(*per_spot, np.sum(sums, 0), np.sum(n_detected, 0), sum(n_broken), min(lowest), max(highest), *flags)


def _detect_scale(scan: _Scan) -> str:
    if scan.lowest < 0:
        return "scaled"
    totals = scan.totals[scan.totals > 0]
    same_totals = np.ptp(totals) < 1e-3 * totals.mean()
    return "counts" if scan.multiples or same_totals or scan.highest > _LARGEST_LOG else "log"
