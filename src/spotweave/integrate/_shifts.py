"""One shift for each batch: the part of its gap from the other batches that is no difference in tissue."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist
from scipy.special import softmax

from spotweave.data import spread

from ._settings import IntegrationSettings
from ._variation import Variation

# The values that each of a batch's two factors may have
_FACTORS = np.append(0, np.geomspace(1e-3, 1e5, 33))
_TISSUE_SLACK = 0.02  # Even sections of the same tissue hold its parts in slightly different amounts.
_MOST_COMPARED = 200
_IMPOSSIBLE = -1e30  # A log-likelihood that, unlike infinity, can be given no weight.
_N_POOLING_STEPS = 3
_SPOTS_PER_DRAW = 2  # Neighbours are alike, so a mean is less exact than its number of spots suggests.


class Estimate(NamedTuple):
    """What `Shifts` makes of some batches.

    Attributes
    ----------
    shifts
        Shape (batches, dimensions).
    same_tissue
        The probability that a batch holds the same tissues as the centre, in the same amounts.
    variances
        The variance of each batch's effect along an axis.
    """

    shifts: np.ndarray
    same_tissue: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Shifts:
    """Tells batch effects from differences in tissue by their direction.

    A batch that holds other tissue, or other amounts of it, differs along the directions in which the tissue also
    varies within slices. A batch effect points anywhere. So along each axis, the gap between a batch and the centre
    has the variance ``a x spatial variance + b + chance``. The batch's factors ``a`` and ``b`` are weighed by how well
    they explain its gap, and it is shifted by the share ``b / (a x spatial variance + b)`` along each axis.

    Attributes
    ----------
    centre
        The mean of the training batches, shape (dimensions,).
    axes
        Along these, batch effects are expected to be of one size and the tissue's variation is uncorrelated; shape
        (dimensions, dimensions).
    spatial_variances, total_variances
        Within batches, along each axis.
    prior
        The probability of each pair of factors before a batch is seen, shape (a, b). Batches of one study are alike, so
        it is learned from all of them.
    unlike_limit
        The largest ``b`` of a batch that does not vary as the whole tissue does. A core of one domain, or unknown
        tissue, can lie off the axes of the rest, and must not be moved onto it.
    """

    centre: np.ndarray
    axes: np.ndarray
    spatial_variances: np.ndarray
    total_variances: np.ndarray
    prior: np.ndarray
    unlike_limit: float = np.inf

    @classmethod
    def centring(cls, centre: np.ndarray) -> Self:
        """The rule that takes every gap for a batch effect."""
        prior = np.zeros((len(_FACTORS), len(_FACTORS)))
        prior[0, -1] = 1
        return cls(centre, np.eye(len(centre)), np.ones(len(centre)), np.ones(len(centre)), prior)

    @classmethod
    def fit_transform(cls, batches: Variation, settings: IntegrationSettings) -> tuple[Self, Estimate]:
        """Learn the rule, and apply it to these batches."""
        spatial = batches.pooled_spatial
        noise = batches.pooled_noise
        variances, directions = np.linalg.eigh(noise)
        usual = np.median(variances)
        expected_effects = directions * (usual * (variances / usual) ** settings.noise_power) @ directions.T
        spatial_variances, axes = scipy.linalg.eigh(spatial, expected_effects)
        spatial_variances = np.maximum(spatial_variances, 0) + settings.least_tissue
        total_variances = np.maximum(np.diagonal(axes.T @ (spatial + noise) @ axes), 0)

        none_or_any = np.where(_FACTORS == 0, 1, 1 / len(_FACTORS))
        prior = np.outer(none_or_any, none_or_any)
        rule = cls(batches.weights @ batches.means, axes, spatial_variances, total_variances, prior / prior.sum())

        rule = replace(rule, unlike_limit=settings.unlike_effect * rule._plain_effect(batches, settings))
        log_likelihoods = rule._log_likelihoods(batches, settings)
        # The gaps add up to nothing, so they hold one batch less of evidence.
        share = 1 - 1 / len(batches)
        prior = rule.prior
        for _ in range(_N_POOLING_STEPS):
            prior = share * _posteriors(share * log_likelihoods, prior).mean(0) + (1 - share) * rule.prior
        rule = replace(rule, prior=prior)
        estimate = rule.transform(batches, settings)
        limit = settings.unlike_effect * estimate.variances.max() if len(batches) > 1 else 0
        return replace(rule, unlike_limit=float(limit)), estimate

    def transform(self, batches: Variation, settings: IntegrationSettings) -> Estimate:
        """Apply the rule to any batches."""
        posteriors = _posteriors(self._log_likelihoods(batches, settings), self.prior)
        shares = _FACTORS[:, None] / (_FACTORS[:, None, None] * self.spatial_variances + _FACTORS[:, None] + 1e-30)
        effects = np.tensordot(posteriors, shares) * self._gaps(batches)
        shifts = effects @ np.linalg.inv(self.axes)
        return Estimate(shifts, posteriors[:, 0].sum(1), posteriors.sum(1) @ _FACTORS)

    def _plain_effect(self, batches: Variation, settings: IntegrationSettings) -> float:
        """The variance of the batch effects that even the likest two batches show.

        It is 0 if no batch holds a pattern, since correcting would then remove all that there is to find.
        """
        if len(batches) == 1 or batches.strongest_pattern < settings.least_strongest_pattern:
            return 0
        gaps = self._gaps(batches)
        distances = cdist(gaps[spread(len(gaps), _MOST_COMPARED)], gaps, "sqeuclidean")
        return float(np.median(np.partition(distances, 1)[:, 1])) / (2 * gaps.shape[1])

    def _gaps(self, batches: Variation) -> np.ndarray:
        return (batches.means - self.centre) @ self.axes

    def _log_likelihoods(self, batches: Variation, settings: IntegrationSettings) -> np.ndarray:
        """Of each batch under each pair of factors, shape (batches, a, b)."""
        explained = (_FACTORS[:, None, None] + _TISSUE_SLACK) * self.spatial_variances + _FACTORS[:, None]
        log_likelihoods = np.empty((len(batches), *self.prior.shape))
        for batch, (gap, size) in enumerate(zip(self._gaps(batches), batches.sizes, strict=True)):
            variances = explained + self.total_variances * _SPOTS_PER_DRAW / size
            log_likelihoods[batch] = -0.5 * (gap**2 / variances + np.log(variances)).sum(-1)
        likeness = self._likeness(batches)[:, None]
        log_likelihoods[:, 0] += np.interp(likeness, settings.likeness_range, (0, settings.likeness_evidence))
        is_unlike = (likeness < settings.least_likeness) | (batches.pattern_scores[:, None] < settings.least_pattern)
        is_barred = is_unlike & (self.unlike_limit < _FACTORS)
        return np.where(is_barred[:, None], _IMPOSSIBLE, log_likelihoods)

    def _likeness(self, batches: Variation) -> np.ndarray:
        """The cosine between each batch's spatial covariance and that of all. A part of the tissue has a low one."""
        return batches.along(self.axes).cosines(np.diag(self.spatial_variances))


def _posteriors(log_likelihoods: np.ndarray, prior: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return softmax(log_likelihoods + np.log(prior), axis=(1, 2))
