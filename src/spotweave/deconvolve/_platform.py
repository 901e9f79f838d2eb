"""How the tissue's platform sees the reference's cell types."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from ._profiles import Profiles, normalized_rows
from ._settings import DeconvolutionSettings
from ._shares import Mixture


@dataclass(frozen=True)
class Platform:
    """The profiles, and what carries them over to the tissue.

    Attributes
    ----------
    profiles
        The types of the reference.
    weights
        The weight of each gene's counts in the likelihood.
    rates
        Each gene's capture rate in the tissue over that in the reference, up to one common factor.
    settings
        The constants.
    """

    profiles: Profiles
    weights: np.ndarray
    rates: np.ndarray
    settings: DeconvolutionSettings

    @classmethod
    def fit(cls, profiles: Profiles, counts: sp.csr_array, settings: DeconvolutionSettings) -> Self:
        """Learn the rates from a sample of spots, shape (spots, genes), in turn with the shares of those spots.

        Rates can make any mean composition fit, and would keep a wrong one from the start. So the shares are fitted
        first with equal rates, and the rates get their full effect only by degrees.
        """
        observed = counts.sum(0, dtype=np.float64)
        weights = 1 / (1 + observed / counts.shape[0] / settings.saturation)
        platform = cls(profiles, weights.astype(np.float32), np.ones(len(weights)), settings)
        weighted = platform.weighted(counts)
        depths = weighted.sum(1)
        shares = platform.count_shares(weighted)
        for round_number in range(1, settings.n_rounds + 1):
            expected = (depths @ shares / platform.yields) @ profiles.frequencies
            expected *= observed.sum() / expected.sum()
            rates = (observed + settings.rate_prior) / (expected + settings.rate_prior)
            platform = replace(platform, rates=rates ** min(round_number / settings.n_easing_rounds, 1))
            platform.mixture.refine(weighted, shares, settings.steps_per_round)
        return platform

    def measuring(self, measured: np.ndarray) -> Self:
        """The platform without the genes outside a mask."""
        return replace(self, weights=self.weights * measured)

    def weighted(self, counts: sp.csr_array) -> sp.csr_array:
        """Counts times the weights of their genes."""
        weighted = counts.copy()
        weighted.data *= self.weights[weighted.indices]
        weighted.eliminate_zeros()
        return weighted

    @property
    def yields(self) -> np.ndarray:
        """The weighted counts in the tissue for each count of a state in the reference."""
        return self.profiles.frequencies @ (self.rates * self.weights)

    @property
    def mixture(self) -> Mixture:
        """The states as the tissue's weighted counts show them."""
        profiles = self.profiles
        frequencies = normalized_rows(profiles.frequencies * self.rates * self.weights) + 1e-12
        settings = self.settings
        return Mixture(frequencies, profiles.owners, profiles.state_shares, settings.state_pull, settings.momentum)

    def count_shares(self, weighted: sp.csr_array, n_steps: int | None = None) -> np.ndarray:
        """Each state's share of each spot's weighted counts, shape (spots, states)."""
        mixture = self.mixture
        shares = mixture.start(weighted.shape[0])
        mixture.refine(weighted, shares, n_steps or self.settings.n_steps)
        return shares

    def cell_shares(self, shares: np.ndarray) -> np.ndarray:
        """From the states' shares of the counts to their shares of the cells, shape (spots, states).

        A type's size in a dissociated reference also shows how well it survived the protocol, and a type that seems
        tiny would turn a few stray counts into many cells. So only a part of each size is trusted.
        """
        sizes = self.profiles.sizes * self.profiles.of_types(self.yields)
        cells_per_count = (sizes**-self.settings.size_trust).astype(np.float32)
        return normalized_rows(shares * cells_per_count[self.profiles.owners])

    def count_variances(self) -> np.ndarray:
        """The variance of each type's estimated share times the counts of the spot: the inverse Fisher information."""
        frequencies = self.profiles.of_types(self.mixture.frequencies)
        information = (frequencies / frequencies.mean(0)) @ frequencies.T
        # The ridge keeps the variance finite for types that the genes cannot tell apart.
        return np.diag(np.linalg.inv(information + 0.01 * np.eye(len(information))))
