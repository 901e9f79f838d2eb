"""Denoised rates: what an embedding predicts, updated by each batch's and each spot's own counts."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from spotweave.data import Layout, Tissue
from spotweave.graph import mean_operator, spatial_graph

_SAMPLE = 20_000
_BLOCK_ENTRIES = 2**20
_PRIOR_COUNTS = 10.0  # A batch must show about this many counts of a gene to move its level.
_GENES_PER_OWN_DIMENSION, _MOST_OWN_DIMENSIONS = 50, 8


def rate_predictors(components: np.ndarray, layout: Layout, n_genes: int) -> np.ndarray:
    """What to regress a spot's counts on: the mean of its neighbours' unsmoothed components, and its own first few.

    A spot's own components were computed from its ``n_genes`` counts, so more of them would predict their noise.
    """
    around = mean_operator(spatial_graph(layout, 12), include_self=False) @ components
    return np.hstack([around, components[:, : min(n_genes // _GENES_PER_OWN_DIMENSION, _MOST_OWN_DIMENSIONS)]])


def posterior_rates(
    tissue: Tissue, prior: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, genes: np.ndarray
) -> np.ndarray:
    """The mean rate given the count, if rates are gamma-distributed about the prior; shape (rows, genes).

    ``prior(spots)`` gives the predicted rates of ``genes``. Each gene's level in each batch, and its dispersion, are
    estimated by moments. An empty spot, or a gene that was not measured, keeps the prior.
    """
    layout, present = tissue.layout, tissue.expression.present[genes]
    exposures = np.where(tissue.expression.empty[layout.order], 0, tissue.sizes)

    def blocks(spots: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        counts, step = tissue.counts(spots)[:, genes], _BLOCK_ENTRIES // max(len(genes), 1) + 1
        for part in (slice(start, start + step) for start in range(0, len(spots), step)):
            yield part, counts[part].toarray(), prior(spots[part]), exposures[spots[part], None] * present

    sample = layout.sample(_SAMPLE)
    shape = layout.batches.max() + 1, len(sample)
    members = sp.csc_array((np.ones(len(sample)), layout.batches[sample], np.arange(len(sample) + 1)), shape)
    sums = np.zeros((5, shape[0], len(genes)))
    for part, counts, rates, exposure in blocks(sample):
        means = rates * exposure
        sums += [members[:, part] @ term for term in (counts, means, counts**2, counts * means, means**2)]
    seen, expected, seen_squares, products, squares = sums
    levels = (seen + _PRIOR_COUNTS) / (expected + _PRIOR_COUNTS)
    # The variance of a count is mean + dispersion x mean^2.
    excess = (seen_squares - 2 * levels * products + levels**2 * squares - seen).sum(0)
    dispersions = excess.clip(0) / ((levels**2 * squares).sum(0) + _PRIOR_COUNTS)

    result = np.empty((len(rows), len(genes)), np.float32)
    for part, counts, rates, exposure in blocks(rows):
        rates = rates * levels[layout.batches[rows[part]]]
        result[part] = rates * (1 + dispersions * counts) / (1 + dispersions * rates * exposure)
    return result
