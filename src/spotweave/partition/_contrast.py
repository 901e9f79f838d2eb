"""Whether two groups of spots are really two domains, and how distinct they are."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ._evidence import Evidence
from ._settings import RefinementSettings
from ._spots import Spots, Totals

_USUAL_BORDER = 1.0  # In widths of the domains.


class Contrast(NamedTuple):
    """What it is worth to keep two groups apart.

    Attributes
    ----------
    gain
        The log-likelihood that the unsmoothed spots gain.
    cost
        What chance could gain. That grows with the border between the groups, since a winding line can be drawn around
        whichever spots happen to be alike. It also grows if they lie in different batches, which never quite agree.
    distinctness
        How much they deserve to stay apart, if both are real but there is no room for both.
    """

    gain: np.ndarray
    cost: np.ndarray
    distinctness: np.ndarray

    @property
    def support(self) -> np.ndarray:
        """The gain over the cost. The groups are two domains if this is at least 1."""
        return self.gain / self.cost


@dataclass(frozen=True)
class Yardstick:
    """The variation within the domains of some spots, against which any groups of them are compared.

    Attributes
    ----------
    spots, evidence
        The spots, and what one of them says about its domain.
    smoothed_whitening
        Whitens the smoothed embedding within domains.
    noise_share
        The share of the variance within a domain that is noise.
    settings
        The constants.
    """

    spots: Spots
    evidence: Evidence
    smoothed_whitening: np.ndarray
    noise_share: float
    settings: RefinementSettings

    def contrast(self, a: Totals, b: Totals, border: np.ndarray) -> Contrast:
        """Compare pairs of groups, whose totals broadcast against each other and the weights of their borders."""
        size = 1 / (1 / a.sizes + 1 / b.sizes)  # Close to the smaller size if the two differ much
        gain = self._gain(a, b) * size / (size + self.settings.small_domain)
        cost = self._cost(a, b, size, border)
        # A pair with little support may owe its distance to chance.
        trust = gain**2 / (gain**2 + cost**2)
        return Contrast(gain, cost, trust * self._distinctness(a, b, size, border))

    def _gain(self, a: Totals, b: Totals) -> np.ndarray:
        """The log-likelihood ratios of the two models of `Evidence`, in its blend."""
        whitening = self.evidence.whitening
        gap = a.means @ whitening - b.means @ whitening
        squared_distance = np.vecdot(gap, gap)
        direction = gap @ whitening.T / np.sqrt(squared_distance + 1e-30)[..., None]
        noise = np.maximum(self.noise_share * self._variance_along(direction, a, b), 1)
        gaussian_gain = 0.5 * squared_distance / noise / (1 / a.precisions + 1 / b.precisions)
        state_gain = np.maximum(_state_fit(a) + _state_fit(b) - _state_fit(a.plus(b)), 0)
        gaussian_weight, state_weight = self.evidence.blend / self.evidence.blend.sum()
        return gaussian_weight * gaussian_gain + state_weight * state_gain

    def _variance_along(self, direction: np.ndarray, a: Totals, b: Totals) -> np.ndarray:
        """The variance within two groups in a direction, judged from their states.

        A domain varies most between its own cell types, so the covariance that all domains share understates chance
        in that direction.
        """
        means, covariance = self.spots.state_moments
        places = direction @ means.T
        squares = np.vecdot(a.observed + b.observed, places**2)
        for part in (a, b):
            squares -= np.vecdot(part.observed, places) ** 2 / part.sizes
        return np.vecdot(direction @ covariance, direction) + squares / (a.sizes + b.sizes)

    def _cost(self, a: Totals, b: Totals, size: np.ndarray, border: np.ndarray) -> np.ndarray:
        settings = self.settings
        from_border = settings.border_cost * border + settings.border_margin * np.sqrt(border)
        least_distance = settings.least_distance + settings.batch_distance * (1 - a.shared_batches(b)) ** 2
        # A larger tissue has more places in which a few spots can be alike by chance.
        from_search = settings.domain_cost * np.log(len(self.spots))
        # No border lies between two slices, so each could be put into whichever group suits it.
        n_slices = a.n_slices + b.n_slices
        from_slices = -a.n_slices * np.log(a.n_slices / n_slices) - b.n_slices * np.log(b.n_slices / n_slices)
        return from_search + from_slices + from_border + 0.5 * size * least_distance

    def _distinctness(self, a: Totals, b: Totals, size: np.ndarray, border: np.ndarray) -> np.ndarray:
        """The squared distance in the smoothed embedding, weighted by size and against the length of the border.

        Size counts less than in the likelihood, so that a small domain can outrank a cut through a large one. A pair
        with a long common border is a region and its rim, or two shades of one region.
        """
        settings = self.settings
        gap = a.smoothed_means @ self.smoothed_whitening - b.smoothed_means @ self.smoothed_whitening
        length = settings.short_border + np.minimum(border / np.sqrt(size), settings.long_border)
        # The parts of one domain in two batches have no border at all, and must not count as distinct for that.
        length = np.maximum(length, _USUAL_BORDER * (1 - a.shared_batches(b)) ** 2)
        distance = settings.plain_distance * np.log1p(np.vecdot(gap, gap) / settings.plain_distance)
        return distance * size**settings.size_power / length


def _state_fit(totals: Totals) -> np.ndarray:
    """The log-likelihood of a group's own shares of the states, over that of the usual shares."""
    return xlogy(totals.observed, totals.observed / np.maximum(totals.expected, 1e-9)).sum(-1)
