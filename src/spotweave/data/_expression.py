"""A checked matrix of measurements, and the normalisation that suits its scale."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from spotweave.messages import option

from ._coverage import Panels, genes_without_nan, without_markers
from ._genes import check_new_panels, gene_names, match_names, real_genes, require_shared
from ._matrix import DEFAULT_BUDGET, Matrix, parse_budget
from ._panels import measured_genes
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
    unlog,
)
from ._scan import Scan, row_totals, scan_matrix
from ._tables import StoredMatrix

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 500
_REFERENCE_SPOTS = 1000
_RNA_SCALES = ("counts", "log")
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
    counted
        The columns from which library sizes are computed: those that all training slices measured.
    """

    names: np.ndarray
    scale: str
    depth: float
    shares: np.ndarray
    weights: np.ndarray
    counted: np.ndarray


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
    groups
        For each row, a code from 0 that spots of one slice share, so that they have one gene panel. None takes every
        gene as measured in every spot.
    shared_only
        Compute library sizes from only the genes that all panels have, as a model is trained on those.

    Attributes
    ----------
    names
        Column names, without control probes.
    present
        Which of those were measured in any spot.
    panels
        Which were measured in which spots.
    counted
        The genes that count towards library sizes, in the spots that measured them.
    shared
        The counted genes that all spots measured.
    depth, shares
        The median library size and each gene's share of it, had all present genes been measured everywhere.
    coverage
        For each panel, the share of that library which its counted genes make up.
    n_detected
        Spots in which each column is not zero.
    sizes
        Each spot's library size over the median one (equation 1 of stHGCL); 1 for an empty spot. Logs that are
        normalised already have one size for all spots.
    depths
        The counts that a normalised value of 1 stands for in each spot; 0 for an empty one. These are the `sizes`,
        unless the counts were divided by something before we read them. None for values other than RNA counts.
    empty
        Which spots have no value for any counted gene.
    signature
        A number for each spot that depends on its values alone, to order spots that share a position.
    """

    present: np.ndarray
    panels: Panels
    counted: np.ndarray
    shared: np.ndarray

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
        groups: np.ndarray | None = None,
        shared_only: bool = False,
    ) -> None:
        if reference is None:
            columns = real_genes(var)
            self.names = np.asarray(gene_names(var)[columns], str)
        else:
            columns = match_names(reference.names, var, reference.weights, where)
            self.names = reference.names
            expected = reference.scale
        self.where = where
        self.matrix = Matrix(values, columns, parse_budget(budget))

        scan = scan_matrix(self.matrix, groups=groups)
        measured = genes_without_nan(self.matrix, groups) if scan.n_broken and groups is not None else None
        if measured is not None:
            self.matrix = self.matrix.without_nan()
            scan = scan_matrix(self.matrix, groups=groups)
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

        self._read_panels(scan, groups, measured, reference)
        if shared_only and reference is None:
            require_shared(self.panels.measured, scan.n_detected > 0, where)
            self.counted = self.shared

        is_normalised = False
        if self.scale == "log":
            factor = log_factor(rows) or 1
            self.matrix = self.matrix.times(factor)
            scan = scan_matrix(self.matrix, "log")
            # After a choice of genes the totals differ again, but no longer by depth.
            is_normalised = not is_whole(np.expm1(factor * np.concatenate(rows)), 1e-3)
        self.n_detected = scan.n_detected
        self.signature = scan.signature
        self.shares = self.panels.shares(scan.totals, scan.sums)
        self._read_sizes(scan, reference, is_normalised=is_normalised)
        self.depths = self._read_depths(scan, rows)

    def _read_panels(
        self, scan: Scan, groups: np.ndarray | None, measured: np.ndarray | None, reference: Reference | None
    ) -> None:
        """Find the panels. ``measured`` is given where NaN has shown them already."""
        in_file = self.matrix.columns >= 0
        detections = np.asarray(scan.detections)
        # One value a spot is a matrix of cell types, whose zeros are all real.
        is_one_hot = scan.n_detected.sum() <= self.matrix.n_rows
        self.counted = in_file if reference is None else in_file & reference.counted
        if groups is None or is_one_hot:
            inferred = np.ones(detections.shape, bool)
        elif reference is not None and reference.scale in _RNA_SCALES:
            # The training data stand in as one more slice, since new slices can all lack the same genes.
            with_training = measured_genes(np.vstack([detections, _usual_detections(reference) * in_file]))
            inferred = with_training[:-1]
            self.counted = self.counted & with_training[-1]
        else:
            inferred = measured_genes(detections)
        codes = np.zeros(self.matrix.n_rows, np.uint8) if groups is None else groups
        if measured is None:
            self.panels = without_markers(Panels.of_groups(codes, inferred & in_file), self.matrix)
        else:
            self.panels = Panels.of_groups(codes, measured & in_file)
        self.present = np.asarray(self.panels.measured.any(0))
        self.counted = self.counted & self.present
        self.shared = self.counted & self.panels.shared

    def _read_sizes(self, scan: Scan, reference: Reference | None, *, is_normalised: bool) -> None:
        counts_all = np.array_equal(self.counted, self.present)
        is_one_panel = counts_all and len(self.panels) == 1
        totals = scan.totals if counts_all else row_totals(self.matrix, self.counted, self.scale)
        self.empty = totals == 0
        shares = self.shares if reference is None else reference.shares
        self.coverage = np.ones(1)
        if not is_one_panel:
            covered = (self.panels.measured & self.counted) @ shares
            self.coverage = np.maximum(covered / shares[self.present].sum(), 1e-12)
            totals = totals / self.coverage[self.panels.codes]

        median = float(np.median(totals[~self.empty]))
        self.depth = median if reference is None else reference.depth * float(shares[self.present].sum())
        # Logs that were normalised over different genes are not comparable until they are normalised again.
        is_like_training = reference is None or (reference.scale == "log" and reference.counted.all())
        if is_normalised and is_one_panel and is_like_training:
            totals = np.full_like(totals, median)
        self.sizes = np.where(self.empty, 1, totals / self.depth).astype(np.float32)

    def _read_depths(self, scan: Scan, rows: list[np.ndarray]) -> np.ndarray | None:
        if self.scale not in _RNA_SCALES:
            return None
        if not scan.whole:
            values = [np.expm1(row) for row in _sample_rows(self.matrix, scan)] if self.scale == "log" else rows
            # Nearly every spot has a gene with one count, so its least value shows what one count became.
            if values and multiples_of_least(values):
                return np.where(self.empty, 0, self.sizes / scan.least)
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
        return Reference(self.names, self.scale, self.depth, self.shares, weights, self.counted)

    def check_panels(self, reference: Reference) -> None:
        """Refuse new slices that measured too few of a model's genes. Columns that all lack were checked by name."""
        if (self.panels.measured != (self.matrix.columns >= 0)).any():
            check_new_panels(self.panels.measured, reference.weights, self.where)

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


def _usual_detections(reference: Reference) -> np.ndarray:
    """In how many of some training spots each gene would be detected."""
    chances = -np.expm1(-reference.depth * reference.shares)
    return np.ceil(_REFERENCE_SPOTS * chances).astype(np.uint16)


def _sample_rows(matrix: Matrix, scan: Scan) -> list[np.ndarray]:
    """The values in some rows that have any, from which the scale is judged."""
    filled = np.flatnonzero(scan.totals)
    step = math.ceil(len(filled) / _SAMPLED_ROWS)
    return split_rows(matrix.take(filled[::step]))


def _check_values(scan: Scan, scale: str | None, where: str) -> None:
    if scan.n_broken:
        raise ValueError(
            f"{where} holds {scan.n_broken} NaN or infinite values. Replace them or use another layer. "
            "NaN may only stand for a gene that a whole slice did not measure."
        )
    if not scan.n_detected.any():
        remedy = f"Pass the layer that holds the counts as {option('layer')}."
        raise ValueError(f"{where} holds only zeros or no genes. {remedy}")
    if scan.lowest < 0 and scale not in (None, "scaled", "features"):
        raise ValueError(f"{where} holds negative values, so it cannot be read as {scale!r}. Use raw values.")
    if scale == "log" and (scan.whole or scan.highest > 1.5 * LARGEST_LOG):
        found = "holds only whole numbers" if scan.whole else f"reaches {scan.highest:g}"
        raise ValueError(f"{where} {found}, so it cannot be logs. Pass {option('expression', 'counts')}.")


def _detect_scale(scan: Scan, rows: list[np.ndarray], var: pd.DataFrame, where: str) -> str:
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
