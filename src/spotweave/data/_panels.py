"""Which genes each slice measured, where slices of different gene panels were joined with zeros for the others."""

import numpy as np

# The surprise of a zero is minus the log of its probability, had the gene been measured at its usual rate.
_EVIDENT_SURPRISE = 10.0
# Fewer genes than this are also silent in one sex, one condition or one kind of tissue.
_FEWEST_GENES = 10
_LEAST_SHARE = 0.1
_FAINT_TOTAL = 2
_ZEROS_PER_FAINT_GENE = 5
# A matrix of cell types is exactly zero for the types that a tissue lacks, but it has few columns.
_SMALLEST_PANEL = 20
_MOST_CELL_TYPES = 100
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
    fewest_detected = 1 if n_seen > _MOST_CELL_TYPES else _SMALLEST_PANEL
    candidates = np.flatnonzero((n_detected >= fewest_detected) & (n_detected <= n_seen - _FEWEST_GENES))
    if not len(candidates):
        return measured

    gene_totals = totals.sum(0, dtype=np.float64)
    depths, _ = fit_depths_and_rates(totals.sum(1, dtype=np.float64), gene_totals, detected, _N_ROUNDS)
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
        # A rare gene may be zero by chance. The more common genes the panel lacks, the likelier it lacks this one.
        prior_log_odds = np.log(absent.sum() / (np.sum(expected & ~absent) + 1))
        log_odds = prior_log_odds + _surprise(depths[alike].sum(), gene_totals, gene_depths)
        lacking = (log_odds > 0) & (gene_totals > 0) & ~detected[alike].any(0)
        measured[np.ix_(alike, lacking)] = False
    return measured


def _lacks_genes(totals: np.ndarray) -> bool:
    """Whether a group lacks part of the panel, given its totals of the genes that it should plainly show."""
    n_zeros = np.sum(totals == 0)
    n_faint = np.sum(totals <= _FAINT_TOTAL) - n_zeros
    # One standard error more, because among few genes the faint ones can be rare by chance.
    from_biology = _ZEROS_PER_FAINT_GENE * (n_faint + np.sqrt(n_faint))
    return bool(n_zeros >= max(_FEWEST_GENES, _LEAST_SHARE * len(totals), from_biology))


def _surprise(depth: float | np.ndarray, totals: float | np.ndarray, depths: float | np.ndarray) -> np.ndarray:
    """The surprise of no count at ``depth``, when there were ``totals`` counts at ``depths`` elsewhere."""
    return totals * np.log1p(depth / np.maximum(depths, 1e-30))


def _spacings(totals: np.ndarray, depth: float) -> np.ndarray:
    """One group's depth for each count of a gene, weighted by that depth; 0 for a gene without counts."""
    return depth**2 / np.where(totals > 0, totals, np.inf)


def fit_depths_and_rates(
    group_totals: np.ndarray, gene_totals: np.ndarray, mask: np.ndarray, n_rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fit depth x rate to the cells of a groups x genes table that are in ``mask``, given the table's margins."""
    depths = group_totals
    for _ in range(n_rounds):
        rates = gene_totals / np.maximum(_weighted_sums(depths, mask), 1e-30)
        depths = group_totals / np.maximum(_weighted_sums(rates, mask.T), 1e-30)
    return depths, rates


def _weighted_sums(weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """``weights @ mask``, without a copy of the mask as numbers."""
    return np.einsum("i,ij->j", weights, mask)
