"""How much new tissue resembles a model's training tissue.

A classifier gives strange tissue the nearest domain, often with certainty, so its probabilities cannot tell.
"""

import logging
import math

import numpy as np
from scipy.spatial.distance import cdist

from spotweave.data import Expression, Reference, even_ranges, group_rows, map_blocks
from spotweave.graph import diffuse, mean_operator, spatial_graph

from ._integrated import Integrated
from ._matching import batch_probes
from ._settings import IntegrationSettings
from ._states import CellStates

logger = logging.getLogger(__name__)

_BLOCK = 2**11
_MOST_ANCHORS = 400
_FEWEST_GENES = 20
_MUCH_STRANGER = 3
_FEWEST_SPOTS = 200  # With fewer, the noise of a batch is not known.
_MISFIT_POWER = 5


def familiarity(new: Integrated, anchors: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
    """For each new spot, 1 if its surroundings are as near to the anchors as those are to each other, else less.

    This is judged on plain averages of the vectors, whose lengths still show how extreme a tissue is.
    """
    surroundings = diffuse(mean_operator(spatial_graph(new.layout)), new.at(), settings.probe_hops)
    return (np.maximum(_strangeness(surroundings, anchors, settings), 1) ** -3).astype(np.float32)


def cell_familiarity(new: Integrated, known: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
    """For each new batch, 1 if its single spots fit the states of the ``known`` ones about as well as those, else less.

    Unknown cell types lie off the axes, and so near the centre. Their averages would pass for mixtures of known types.
    """
    factors = np.ones(new.layout.n_batches, np.float32)
    if len(known) < _FEWEST_SPOTS:
        return factors
    means = CellStates.fit(known, settings.n_mixing_states, settings).means

    def misfit(values: np.ndarray) -> float:
        even_noise = np.median(np.linalg.eigvalsh(np.atleast_2d(np.cov(values, rowvar=False))))
        return float(np.median(cdist(values, means, "sqeuclidean").min(1)) / (abs(even_noise) + 1e-12))

    usual = settings.most_misfit * misfit(known) + 1e-12
    for batch, rows in enumerate(group_rows(new.layout.batches, settings.n_anchors)):
        if len(rows) >= _FEWEST_SPOTS:
            factors[batch] = max(misfit(new.at(rows)) / usual, 1) ** -_MISFIT_POWER
    return factors


def hold_strange_parts(new: Integrated, anchors: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
    """Which new batches hold a part that is much stranger than their rest."""
    by_batch = batch_probes(new, settings)
    ends = np.cumsum([len(probes) for probes in by_batch[:-1]], dtype=int)
    strangeness = np.split(_strangeness(np.concatenate(by_batch), anchors, settings), ends)
    usual, strange = np.transpose([np.quantile(values, [0.25, 0.9]) for values in strangeness])
    return strange > _MUCH_STRANGER * np.maximum(usual, 1)


def _strangeness(points: np.ndarray, anchors: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
    """The squared distance of each point from the anchors, over the most that is usual among those."""
    anchors = anchors[:: math.ceil(len(anchors) / _MOST_ANCHORS)]
    centre = anchors.mean(0)
    anchors = anchors - centre
    rank = min(settings.novelty_rank, len(anchors) - 1)

    def squared_distances(centred: np.ndarray) -> np.ndarray:
        squares = np.vecdot(anchors, anchors) - 2 * centred @ anchors.T
        return np.partition(squares, rank, axis=1)[:, rank] + np.vecdot(centred, centred)

    usual = settings.novelty_margin**2 * np.quantile(squared_distances(anchors), 0.95) + 1e-12
    blocks = even_ranges(len(points), _BLOCK)
    centred_blocks = (points[rows] - centre for rows in blocks)
    squares = map_blocks(squared_distances, centred_blocks, "Comparing with the training tissue", len(blocks))
    return np.concatenate(list(squares)) / usual


def profile_agreement(expression: Expression, reference: Reference, settings: IntegrationSettings) -> float:
    """1 if the same genes are high and low overall as in training, down to 0 if the two are unrelated.

    Batch correction would move even another organ onto a known domain, so only the overall profile can show that.
    """
    genes = (reference.weights > 0) & expression.present
    if genes.sum() < _FEWEST_GENES or not {expression.scale, reference.scale} <= {"counts", "log"}:
        return 1
    pseudo_share = 0.01 / len(reference.shares)
    new = np.log(expression.shares[genes] + pseudo_share)
    old = np.log(reference.shares[genes] + pseudo_share)
    # Where all genes are about equally high, their order is noise and says nothing.
    if old.std() < 0.3 or new.std() == 0:
        return 1
    correlation = float(np.corrcoef(new, old)[0, 1])
    if correlation < settings.full_agreement / 2:
        logger.warning(
            "The genes' mean levels in the new data correlate only %.2f with those in training, so confidence is "
            "low. Check that this is the same tissue and that the genes are named correctly.",
            correlation,
        )
    return float(np.clip(correlation / settings.full_agreement, 0, 1))
