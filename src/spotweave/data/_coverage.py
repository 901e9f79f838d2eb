"""The gene panel of each spot, and how much of a library each panel covers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from ._matrix import Matrix
from ._panels import fit_depths_and_rates

_N_ROUNDS = 200  # Panels that overlap little take many rounds to agree.
_SPOTS_PER_PANEL = 500
_SILENT_SHARE = 0.5


@dataclass(frozen=True)
class Panels:
    """Which genes were measured in which spots.

    Attributes
    ----------
    codes
        The panel of each stored row.
    measured
        Shape (panels, genes).
    """

    codes: np.ndarray
    measured: np.ndarray

    @classmethod
    def of_groups(cls, groups: np.ndarray, measured: np.ndarray) -> Self:
        """The distinct panels, given each row's group and the genes that each group measured."""
        if (measured == measured[0]).all():
            return cls(np.zeros(len(groups), np.uint8), measured[:1].copy())
        _, first, codes = np.unique(np.packbits(measured, axis=1), axis=0, return_index=True, return_inverse=True)
        return cls(codes.ravel()[groups], measured[first])

    def __len__(self) -> int:
        return len(self.measured)

    @property
    def shared(self) -> np.ndarray:
        """Which genes are in every panel."""
        return np.asarray(self.measured.all(0))

    def at(self, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Whether some genes were measured in some stored rows, shape (rows, genes)."""
        return self.measured[:, genes][self.codes[rows]]

    def select(self, rows: np.ndarray, genes: np.ndarray | slice = slice(None)) -> "Panels":
        """The panels of some rows, on some genes."""
        return Panels(self.codes[rows], self.measured[:, genes])

    def shares(self, row_totals: np.ndarray, gene_totals: np.ndarray) -> np.ndarray:
        """Each gene's share of the counts, had every spot been measured on all panels."""
        rates = gene_totals
        if len(self) > 1:
            panel_totals = np.bincount(self.codes, row_totals)
            _, rates = fit_depths_and_rates(panel_totals, gene_totals, self.measured, _N_ROUNDS)
        return rates / rates.sum()


def without_markers(panels: Panels, matrix: Matrix) -> Panels:
    """The panels, with the genes that one seems to lack taken as measured if they only mark a part of the tissue.

    Such genes are silent, all at once, in most spots of the slices that do show them. Totals cannot tell that.
    """
    if len(panels) == 1:
        return panels
    members = [np.flatnonzero(panels.codes == panel) for panel in range(len(panels))]
    rows = np.concatenate([own[:: math.ceil(len(own) / _SPOTS_PER_PANEL)] for own in members])
    detected = matrix.take(rows).astype(bool)
    measured = panels.measured.copy()
    for panel, own_genes in enumerate(panels.measured):
        widest = (panels.measured & ~own_genes).sum(1).argmax()
        if _are_mostly_silent(detected[panels.codes[rows] == widest], ~own_genes):
            measured[panel] |= panels.measured[widest]
    return Panels.of_groups(panels.codes, measured)


def _are_mostly_silent(detected: sp.csr_array, genes: np.ndarray) -> bool:
    """Whether most of the spots that are deep enough to show one of these genes show none."""
    n_shown = detected @ genes.astype(np.float32)
    depths = np.diff(detected.indptr)
    expected = depths * n_shown.sum() / max(depths.sum(), 1)
    n_expected = -np.expm1(-expected).sum()
    return bool(np.count_nonzero(n_shown) < (1 - _SILENT_SHARE) * n_expected)


def entries_by_group(chunk: sp.csr_array, groups: np.ndarray, n_groups: int) -> sp.coo_array:
    """The sum of each column in each group of rows. It is sparse, because a chunk holds few of the groups."""
    n_rows = chunk.shape[0]
    members = sp.csc_array((np.ones(n_rows, chunk.dtype), groups, np.arange(n_rows + 1)), (n_groups, n_rows))
    return (members.tocsr() @ chunk).tocoo()


def genes_without_nan(matrix: Matrix, groups: np.ndarray) -> np.ndarray | None:
    """Which genes have values in each group, shape (groups, genes); None if a gene is NaN in only part of a group."""
    sizes = np.bincount(groups)
    n_missing = np.zeros((len(sizes), len(matrix.columns)), np.int32)

    def count_missing(chunk: sp.csr_array, own_groups: np.ndarray) -> sp.coo_array:
        chunk.data[:] = np.isnan(chunk.data)
        return entries_by_group(chunk, own_groups, len(sizes))

    for part in matrix.map(count_missing, groups, label="Checking"):
        n_missing[part.coords] += part.data.astype(np.int32)
    measured = n_missing == 0
    return measured if (measured | (n_missing == sizes[:, None])).all() else None
