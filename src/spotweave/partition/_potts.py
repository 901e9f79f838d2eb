"""Labelling unsmoothed spots, with a prior that neighbours share a domain (a hidden Markov random field)."""

import numpy as np

from spotweave.mixture import softmax_rows

from ._settings import RefinementSettings
from ._spots import Spots

_OWN_WEIGHT = 1 / 12  # That of one neighbour.


def potts_posteriors(
    spots: Spots, log_likelihoods: np.ndarray, labels: np.ndarray, settings: RefinementSettings
) -> np.ndarray:
    """Each spot's probability of each domain, shape (spots, domains), by mean-field updates from the given labels.

    A domain's prior at a spot is a power of its share among the neighbours. Unlike the usual exponential of that share,
    this holds domains together equally well whether there are 2 or 100 of them.

    A label of -1 means that the spot has none yet. ``log_likelihoods`` is overwritten.
    """
    # A place whose spots together speak clearly for another domain starts in it, or no new patch could ever appear.
    start = spots.neighbors @ log_likelihoods
    start += log_likelihoods * np.float32(_OWN_WEIGHT)
    start *= settings.start_weight
    start[np.arange(len(labels)), labels] += np.float32(settings.label_bonus) * (labels >= 0)
    posteriors = softmax_rows(start)
    likelihoods = softmax_rows(log_likelihoods)
    likelihoods += settings.outlier_share
    ones = np.ones(likelihoods.shape[1], np.float32)
    for _ in range(settings.n_sweeps):
        posteriors = spots.neighbors @ posteriors
        posteriors += settings.stranger_share
        posteriors **= settings.neighbor_power
        posteriors *= likelihoods
        posteriors /= (posteriors @ ones)[:, None]
    return posteriors
