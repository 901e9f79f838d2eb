"""What a single, unsmoothed spot says about its domain."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import spread
from spotweave.mixture import softmax_rows

from ._settings import RefinementSettings
from ._spots import Spots, Totals

_RIDGE = 1e-4
_BLEND_SAMPLE = 2000
_BLEND_STEPS = 4
_LONGEST_STEP = 0.3
_BLEND_RANGE = (0.01, 1.3)


@dataclass(frozen=True)
class Evidence:
    """The log-likelihood of a spot in each domain, as a blend of two models.

    A spot of many cells scatters around its domain's mean, which a Gaussian describes. A single cell is of one type,
    and its domain is a mixture of types, which the shares of the `States` describe.

    Attributes
    ----------
    whitening
        Makes the covariance within domains the identity, shape (dimensions, dimensions).
    means
        Each domain's mean, shape (domains, dimensions).
    enrichments
        How much commoner than usual each state is in each domain, shape (domains, states).
    blend
        The weights of the two models: those with which they predict the domains best.
    """

    whitening: np.ndarray
    means: np.ndarray
    enrichments: np.ndarray
    blend: np.ndarray

    @classmethod
    def fit(
        cls, spots: Spots, labels: np.ndarray, totals: Totals, blend: np.ndarray | None, settings: RefinementSettings
    ) -> Self:
        """Learn the domains that ``labels`` number and ``totals`` sum up, from the ``blend`` of similar ones if any."""
        covariance = (spots.scatter - totals.sums.T @ totals.means) / len(spots)
        # With about as many dimensions as spots, some directions would seem free of noise.
        ridge_share = _RIDGE + min(len(covariance) / len(spots), 1) ** 2
        ridge = ridge_share * spots.scatter.trace() / spots.values.size + 1e-12
        whitening = np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))).T
        prior = settings.prior_spots * spots.usual_shares.mean(0)
        enrichments = (totals.observed + prior) / (totals.expected + prior)
        evidence = cls(whitening, totals.means, enrichments, np.full(2, 0.5) if blend is None else blend)
        if len(totals.sizes) == 1:
            return evidence
        rows = spots.sample[spread(len(spots.sample), _BLEND_SAMPLE)]
        parts = np.stack(evidence._parts(spots, rows))
        blend_steps = _BLEND_STEPS if blend is None else 1
        blend = evidence.blend
        for _ in range(blend_steps):
            blend = _better_blend(blend, parts, labels[rows], np.log(totals.sizes))
        return replace(evidence, blend=blend)

    def log_likelihoods(self, spots: Spots) -> np.ndarray:
        """Shape (spots, domains), up to a constant for each spot."""
        gaussian, by_states = self._parts(spots, slice(None))
        gaussian *= np.float32(self.blend[0])
        by_states *= np.float32(self.blend[1])
        return np.add(gaussian, by_states, out=gaussian)

    def _parts(self, spots: Spots, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        strengths = spots.strengths[rows, None]
        white_means = self.means @ self.whitening
        slopes = (self.whitening @ white_means.T).astype(np.float32)
        half_squares = 0.5 * np.vecdot(white_means, white_means).astype(np.float32)
        gaussian = strengths * (spots.values[rows] @ slopes - strengths * half_squares)

        enrichments = self.enrichments.T.astype(np.float32)
        usual = spots.usual_shares @ enrichments
        ratios = spots.shares[rows] @ enrichments / usual[spots.bins[rows]]
        ratios[strengths[:, 0] == 0] = 1
        return gaussian, np.log(ratios, out=ratios)


def _better_blend(blend: np.ndarray, parts: np.ndarray, labels: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
    """One Newton step of a logistic regression of the labels on two log-likelihoods, shape (2, spots, domains)."""
    logits = np.tensordot(blend.astype(np.float32), parts, 1) + log_sizes.astype(np.float32)
    probabilities = softmax_rows(logits)
    deviations = parts - np.vecdot(parts, probabilities)[..., None]
    slope = deviations[:, np.arange(len(labels)), labels].sum(1)
    flat = deviations.reshape(2, -1)
    curvature = (flat * probabilities.ravel()) @ flat.T + np.eye(2)
    step = np.clip(np.linalg.solve(curvature, slope), -_LONGEST_STEP, _LONGEST_STEP)
    return np.clip(blend + step, *_BLEND_RANGE)
