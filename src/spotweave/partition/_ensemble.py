"""An ensemble of Gaussian mixtures on the smoothed embedding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from spotweave.data import spread
from spotweave.mixture import fit_mixtures, kmeans_starts, log_densities, merge_down, moments, one_hot, posteriors

from ._classifier import Classifier
from ._tissue import EmbeddedTissue


@dataclass(frozen=True)
class EnsembleSettings:
    """The constants of the ensemble.

    Attributes
    ----------
    start_dimensions, spare_components, n_starts
        k-means is started ``n_starts`` times for each number of leading dimensions and of spare components.
    start_whitening
        For k-means, each dimension is divided by its standard deviation to this power.
    n_start_steps, n_steps
        Steps of EM on the dimensions of a start, and then on all.
    variance_floor
        This share of the median variance of the dimensions is added to the variance within domains. Most dimensions
        are noise, and smoothed noise forms a few wide patches. Without a floor, cutting between those would score as
        well as finding a real domain.
    smallest_share
        A domain under this share of the mean size is a handful of outliers. A mixture with one wins only if all have.
    n_voters, best_vote
        The mixtures that vote, and the share of the best one. The others outvote it only where nearly all agree.
    temperature
        The log densities are divided by this, because smoothing makes the raw posteriors far too sure.
    """

    start_dimensions: tuple[int, ...] = (5, 9, 15)
    spare_components: tuple[int, ...] = (0, 2)
    n_starts: int = 3
    start_whitening: float = 0.35
    n_start_steps: int = 15
    n_steps: int = 8
    variance_floor: float = 0.2
    smallest_share: float = 0.05
    n_voters: int = 8
    best_vote: float = 0.4
    temperature: float = 7.0


@dataclass(frozen=True)
class Ensemble:
    """The best few mixtures on an even sample of the smoothed embedding.

    Attributes
    ----------
    sample
        The positions of the sample among the rows that were given.
    centre, z
        Its mean, and its embedding less that mean.
    members
        Memberships with the best mixture first, shape (mixtures, k, sample).
    settings
        The constants.
    """

    sample: np.ndarray
    centre: np.ndarray
    z: np.ndarray
    members: np.ndarray
    settings: EnsembleSettings

    @classmethod
    def fit(cls, tissue: EmbeddedTissue, rows: np.ndarray, k: int, seed: int, settings: EnsembleSettings) -> Self:
        """Fit mixtures of ``k`` components to some rows."""
        # Neighbours repeat each other after smoothing, so a sample loses little.
        sample = tissue.layout.even_sample(rows, max(3000, 400 * k, min(len(rows) // 10, 20_000)))
        values = tissue.require_smoothed().embedding[rows[sample]]
        centre = values.mean(0)
        z = values - centre
        return cls(sample, centre, z, best_mixtures(z, k, np.random.default_rng(seed), settings), settings)

    def led_by(self, labels: np.ndarray) -> Self:
        """The same voters behind better ``labels`` of the rows, and with their numbers."""
        leader = one_hot(labels[None, self.sample], self.members.shape[1])
        return replace(self, members=_matched(np.concatenate([leader, self.members[:-1]])))

    def vote(self) -> Classifier:
        """The classifier in which the mixtures vote."""
        settings = self.settings
        n_voters = len(self.members)
        slopes, intercepts = moments(self.z, self.members, _floor(self.z, settings)).discriminants()
        weights = np.full(n_voters, (1 - settings.best_vote) / max(n_voters - 1, 1), np.float32)
        weights[0] = settings.best_vote
        weights /= weights.sum()
        return Classifier(self.centre, slopes / settings.temperature, intercepts / settings.temperature, weights)


def best_mixtures(z: np.ndarray, k: int, rng: np.random.Generator, settings: EnsembleSettings) -> np.ndarray:
    """The likeliest few mixtures of ``k`` components, the best first, with matching numbers.

    Parameters
    ----------
    z
        The centred embedding, widest dimension first, shape (spots, dimensions).

    Returns
    -------
    Memberships, shape (mixtures, k, spots).
    """
    floor = _floor(z, settings)
    few = z[spread(len(z), max(1000, 150 * k))]
    slopes, intercepts = moments(few, _starts(few, k, rng, floor, settings), floor).discriminants()
    members = posteriors(log_densities(z, slopes, intercepts))
    members = fit_mixtures(z, members, settings.n_steps, floor)

    fitted = moments(z, one_hot(members.argmax(1), k), floor)
    n_slivers = (fitted.sizes < settings.smallest_share * len(z) / k).sum(1)
    voters = members[np.lexsort((-fitted.log_likelihoods(), n_slivers))[: settings.n_voters]]
    return _matched(voters)


def _matched(voters: np.ndarray) -> np.ndarray:
    """Memberships in which each mixture's components are numbered as the first one's."""
    matches = [linear_sum_assignment(voters[0] @ voter.T, maximize=True)[1] for voter in voters]
    return np.array([voter[match] for voter, match in zip(voters, matches, strict=True)])


def _starts(z: np.ndarray, k: int, rng: np.random.Generator, floor: float, settings: EnsembleSettings) -> np.ndarray:
    """Memberships from k-means on few and on many leading dimensions.

    Some starts have spare components that are then merged away. That lets a thin domain be found before a wide one
    takes its place.
    """
    starts = []
    for n_dimensions in settings.start_dimensions:
        leading = np.ascontiguousarray(z[:, : round(n_dimensions * max(1, k / 8))])
        whitened = leading / (leading.std(0) + 1e-12) ** settings.start_whitening
        for n_spare in settings.spare_components:
            members = kmeans_starts(whitened, k + n_spare, settings.n_starts, rng)
            members = fit_mixtures(leading, members, settings.n_start_steps, floor)
            starts.append(merge_down(z, members, k, floor))
    return np.concatenate(starts)


def _floor(z: np.ndarray, settings: EnsembleSettings) -> float:
    return settings.variance_floor * float(np.median(z.var(0)))
