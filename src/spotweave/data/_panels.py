"""Which genes each slice measured, where slices of different gene panels were joined with zeros for the others."""

import numpy as np

# The surprise of a zero is minus the log of its probability, had the gene been measured at its usual rate.
_EVIDENT_SURPRISE = 10.0
_LEAST_SURPRISE = 3.0
# Fewer genes than this are also silent in one sex, one condition or one kind of tissue.
_FEWEST_GENES = 10
_LEAST_SHARE = 0.1
_FAINT_TOTAL = 2
_ZEROS_PER_FAINT_GENE = 5
# A matrix of cell types is exactly zero for the types that a tissue lacks, but it has few columns.
_SMALLEST_PANEL = 20
_N_ROUNDS = 5


def measured_genes(totals: np.ndarray) -> np.ndarray:
    """Tell which genes each group of spots measured.

    A group lacks part of the panel if at least ten genes, and a tenth of those that it should plainly show, have no
    count at all, while hardly any have only one or two. Biology silences genes by degrees, so it leaves both kinds.
    Groups that lack the same genes are judged together, and a gene that any of them detected was measured by all.

    Parameters
    ----------
    totals
        Summed counts, or numbers of spots with a count, shape (groups, genes).

    Returns
    -------
    A boolean array of the same shape, which is False where a group evidently never measured a gene.
    """
    totals = np.asarray(totals)
    measured = np.ones(totals.shape, bool)
    detected = totals > 0
    n_detected = detected.sum(1)
    n_seen = detected.any(0).sum()
    candidates = np.flatnonzero((n_detected >= _SMALLEST_PANEL) & (n_detected <= n_seen - _FEWEST_GENES))
    if not len(candidates):
        return measured

    depths = _depths(totals, detected)
    gene_totals = totals.sum(0, dtype=np.float64)
    gene_depths = _weighted_sums(depths, detected)
    spacings = np.zeros(totals.shape[1])
    for own_totals, depth in zip(totals, depths, strict=True):
        spacings += _spacings(own_totals, depth)
    # The widest panels come first, so that a narrower one need only explain the zeros that are left.
    for group in candidates[np.lexsort((-depths[candidates], -n_detected[candidates]))]:
        other_depths = gene_depths - depths[group] * detected[group]
        # The harmonic mean of the others' rates, because one group that is rich in a gene says little about the rest.
        other_spacings = spacings - _spacings(totals[group], depths[group])
        other_totals = other_depths**2 / np.maximum(other_spacings, 1e-9)
        expected = _surprise(depths[group], other_totals, other_depths) >= _EVIDENT_SURPRISE
        if not _lacks_genes(totals[group, expected & measured[group]]):
            continue
        absent = expected & ~detected[group]
        surprises = _surprise(depths, gene_totals[absent].sum(), gene_depths[absent].mean())
        alike = ~detected[:, absent].any(1) & (surprises >= _EVIDENT_SURPRISE)
        unlikely = _surprise(depths[alike].sum(), gene_totals, gene_depths) >= _LEAST_SURPRISE
        measured[np.ix_(alike, unlikely & ~detected[alike].any(0))] = False
    return measured


def _lacks_genes(totals: np.ndarray) -> bool:
    """Whether a group lacks part of the panel, given its totals of the genes that it should plainly show."""
    n_zeros = np.sum(totals == 0)
    n_faint = np.sum(totals <= _FAINT_TOTAL) - n_zeros
    return bool(n_zeros >= max(_FEWEST_GENES, _LEAST_SHARE * len(totals), _ZEROS_PER_FAINT_GENE * n_faint))


def _surprise(depth: float | np.ndarray, totals: float | np.ndarray, depths: float | np.ndarray) -> np.ndarray:
    """The surprise of no count at ``depth``, when there were ``totals`` counts at ``depths`` elsewhere."""
    return totals * np.log1p(depth / np.maximum(depths, 1e-30))


def _spacings(totals: np.ndarray, depth: float) -> np.ndarray:
    """One group's depth for each count of a gene, weighted by that depth; 0 for a gene without counts."""
    return depth**2 / np.where(totals > 0, totals, np.inf)


def _depths(totals: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Each group's depth in the fit of depth x rate to the totals that are not zero, so whatever its panel."""
    group_totals = totals.sum(1, dtype=np.float64)
    gene_totals = totals.sum(0, dtype=np.float64)
    depths = group_totals
    for _ in range(_N_ROUNDS):
        rates = gene_totals / np.maximum(_weighted_sums(depths, detected), 1e-30)
        depths = group_totals / np.maximum(_weighted_sums(rates, detected.T), 1e-30)
    return depths


def _weighted_sums(weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """``weights @ mask``, without a copy of the mask as numbers."""
    return np.einsum("i,ij->j", weights, mask)
