"""The best way to divide each domain in two."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from spotweave.embed import principal_axes
from spotweave.graph import diffuse

from ._contrast import Contrast
from ._labelling import Labelling

_PRIOR_SPOTS = 50  # A domain's covariance is drawn towards the common one as if by this many spots.
_N_STEPS = 5
_PEAK_SHARE = 0.6  # Above a half, a peak does not grow into a cut through the middle of the noise.


class Splits(NamedTuple):
    """The best of three ways to divide each domain.

    The first halves a domain in the smoothed embedding. The second takes the spots that resemble its most unusual
    place, which finds thin and rare structures. The third takes its detached pieces.

    Attributes
    ----------
    labelling
        The domains.
    leaving
        Which spots would leave their domain.
    contrast
        Between those and the rest, for each domain.
    """

    labelling: Labelling
    leaving: np.ndarray
    contrast: Contrast

    @classmethod
    def of(cls, labelling: Labelling, *, most_distinct: bool = False) -> Self:
        """Try each way on each domain, and keep the one that promises the most gain.

        With ``most_distinct``, keep the most distinct among those that are real already, if there are any.
        """
        spots = labelling.spots
        labels = labelling.labels
        smoothed = spots.smoothed @ labelling.smoothed_whitening.astype(np.float32)
        masks = np.empty((3, len(spots)), bool)
        members = np.split(np.argsort(labels.astype(np.int16), kind="stable"), np.bincount(labels).cumsum()[:-1])
        for rows in members:
            masks[0, rows] = _half(smoothed[rows])
        masks[1] = _peaks(labelling, members)
        sources, targets = spots.ends(labels.astype(np.int16))
        is_inner = sources == targets
        masks[2] = _detached(labelling, is_inner)

        contrasts = []
        for mask in masks:
            is_cut = np.flatnonzero(is_inner & np.not_equal(*spots.ends(mask)))
            borders = np.bincount(sources[is_cut], spots.pairs.data[is_cut], labelling.k)
            parts = spots.totals(2 * labels + mask, 2 * labelling.k)
            staying, leaving = parts.of(slice(0, None, 2)), parts.of(slice(1, None, 2))
            contrasts.append(labelling.yardstick.contrast(staying, leaving, borders))
        candidates = Contrast(*np.stack(contrasts, 1))
        is_real = (candidates.support >= 1) & most_distinct
        promise = candidates.gain - labelling.settings.promising_support * candidates.cost
        best = np.where(is_real.any(0), (is_real * candidates.distinctness).argmax(0), promise.argmax(0))
        best_contrast = Contrast(*(part[best, np.arange(labelling.k)] for part in candidates))
        return cls(labelling, masks[best[labels], np.arange(len(spots))], best_contrast)

    @property
    def promising(self) -> np.ndarray:
        """Which domains' splits may turn out to be real, once their borders have been put right."""
        return self.contrast.support > self.labelling.settings.promising_support

    def applied(self, chosen: np.ndarray) -> Labelling:
        """The labelling in which the domains of the mask ``chosen`` are split."""
        labels = self.labelling.labels
        return self.labelling.with_labels(labels + self.labelling.k * (self.leaving & chosen[labels]))


def _half(z: np.ndarray) -> np.ndarray:
    """One side of two-means, started along the first principal axis."""
    z = z - z.mean(0)
    side = z @ principal_axes(z)[:, 0] > 0
    for _ in range(_N_STEPS):
        n_inside = np.count_nonzero(side)
        if not 0 < n_inside < len(z):
            break
        inside = side.astype(np.float32) @ z / n_inside
        outside = -inside * n_inside / (len(z) - n_inside)
        side = z @ (inside - outside) > (inside @ inside - outside @ outside) / 2
    return side


def _peaks(labelling: Labelling, members: list[np.ndarray]) -> np.ndarray:
    """The spots whose surroundings resemble the most unusual place of their domain, given each domain's spots."""
    spots = labelling.spots
    residuals = labelling.residuals()
    local_means = diffuse(spots.neighbors, residuals, min(labelling.settings.split_hops, spots.hops))
    prior = _PRIOR_SPOTS * np.eye(residuals.shape[1], dtype=np.float32)
    white_means = []
    agreements = np.empty(len(spots), np.float32)
    for rows in members:
        # A domain of two cell types varies most between those, so only its own covariance shows what is unusual.
        own = residuals[rows]
        covariance = (own.T @ own + prior) / (len(rows) + _PRIOR_SPOTS)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        white_means.append(local_means[rows] @ whitening)
        agreements[rows] = np.vecdot(white_means[-1], own @ whitening)
    # A mean over few neighbours is large by chance. A place is unusual only if its spots agree with their means.
    agreements = spots.neighbors @ (spots.neighbors @ agreements)

    is_alike = np.empty(len(spots), bool)
    for rows, white in zip(members, white_means, strict=True):
        peak = white[agreements[rows].argmax()]
        for _ in range(_N_STEPS):
            near_peak = white @ peak >= _PEAK_SHARE * (peak @ peak)
            peak = white[near_peak].mean(0)
        is_alike[rows] = near_peak
    return is_alike


def _detached(labelling: Labelling, is_inner: np.ndarray) -> np.ndarray:
    """The spots outside their domain's largest piece in their slice, given which edges lie within a domain."""
    spots = labelling.spots
    inner = sp.csr_array((is_inner, spots.contacts.indices, spots.contacts.indptr), spots.contacts.shape, copy=True)
    inner.eliminate_zeros()
    _, pieces = connected_components(inner, directed=False)
    sizes = np.bincount(pieces)[pieces]
    places = labelling.labels * (spots.slices.max() + 1) + spots.slices
    largest = np.zeros(places.max() + 1, int)
    np.maximum.at(largest, places, sizes)
    return sizes < largest[places]
