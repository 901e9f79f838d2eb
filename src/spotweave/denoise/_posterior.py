"""Denoised rates: what an embedding predicts, updated by each batch's and each spot's own counts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from spotweave.data import Layout, Tissue, even_ranges
from spotweave.graph import mean_operator, spatial_graph

_SAMPLE = 20_000
_BLOCK_ENTRIES = 2**20
_PRIOR_COUNTS = 10.0  # A batch must show about this many counts of a gene to move its level.
_N_NEIGHBORS = 12
_GENES_PER_OWN_DIMENSION = 50
_MOST_OWN_DIMENSIONS = 8


def rate_predictors(components: np.ndarray, layout: Layout, n_genes: int) -> np.ndarray:
    """What to regress a spot's counts on: the mean of its neighbours' unsmoothed components, and its own first few.

    A spot's own components were computed from its ``n_genes`` counts, so more of them would predict their noise.
    """
    around = mean_operator(spatial_graph(layout, _N_NEIGHBORS), include_self=False) @ components
    n_own = min(n_genes // _GENES_PER_OWN_DIMENSION, _MOST_OWN_DIMENSIONS)
    return np.hstack([around, components[:, :n_own]])


def posterior_rates(
    tissue: Tissue, prior: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, genes: np.ndarray
) -> np.ndarray:
    """The mean rate given the count, if rates are gamma-distributed about the prior; shape (rows, genes).

    ``prior(spots)`` gives the predicted rates of ``genes``. Each gene's level in each batch, and its dispersion, are
    estimated by moments. An empty spot, or a gene that was not measured, keeps the prior.
    """
    levels, dispersions = _levels_and_dispersions(tissue, prior, genes)
    result = np.empty((len(rows), len(genes)), np.float32)
    for block in _blocks(tissue, prior, rows, genes):
        rates = block.rates * levels[tissue.layout.batches[rows[block.rows]]]
        result[block.rows] = rates * (1 + dispersions * block.counts) / (1 + dispersions * rates * block.exposures)
    return result


class _Block(NamedTuple):
    """A range of the wanted spots, with their counts, prior rates and library sizes, each of shape (spots, genes)."""

    rows: slice
    counts: np.ndarray
    rates: np.ndarray
    exposures: np.ndarray


def _blocks(
    tissue: Tissue, prior: Callable[[np.ndarray], np.ndarray], spots: np.ndarray, genes: np.ndarray
) -> Iterator[_Block]:
    counts = tissue.counts(spots)[:, genes]
    sizes = tissue.exposures[spots]
    for rows in even_ranges(len(spots), _BLOCK_ENTRIES // max(len(genes), 1)):
        exposures = sizes[rows, None] * tissue.measured(spots[rows], genes)
        # A spot is empty if it lacks the genes that all slices share, though it may hold others.
        yield _Block(rows, counts[rows].toarray() * (exposures > 0), prior(spots[rows]), exposures)


def _levels_and_dispersions(
    tissue: Tissue, prior: Callable[[np.ndarray], np.ndarray], genes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's counts over its prior in each batch, shape (batches, genes), and its dispersion, shape (genes,)."""
    layout = tissue.layout
    sample = layout.sample(_SAMPLE)
    shape = (layout.n_batches, len(sample))
    members = sp.csc_array((np.ones(len(sample)), layout.batches[sample], np.arange(len(sample) + 1)), shape)
    sums = np.zeros((5, layout.n_batches, len(genes)))
    for rows, counts, rates, exposures in _blocks(tissue, prior, sample, genes):
        means = rates * exposures
        sums += [members[:, rows] @ term for term in (counts, means, counts**2, counts * means, means**2)]
    seen, expected, seen_squares, products, expected_squares = sums
    levels = (seen + _PRIOR_COUNTS) / (expected + _PRIOR_COUNTS)
    squared_errors = seen_squares - 2 * levels * products + levels**2 * expected_squares
    # The variance of a count is mean + dispersion x mean^2.
    excess = (squared_errors - seen).sum(0).clip(0)
    return levels, excess / ((levels**2 * expected_squares).sum(0) + _PRIOR_COUNTS)
