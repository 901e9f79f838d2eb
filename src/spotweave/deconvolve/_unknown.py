"""A profile for what the tissue holds and the reference lacks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from ._profiles import normalized_rows
from ._settings import DeconvolutionSettings
from ._shares import Mixture

_FIRST_SHARE = 0.1


@dataclass(frozen=True)
class UnknownType:
    """One more type, whose profile is learned from the tissue alone.

    Attributes
    ----------
    frequencies
        Each gene's share of its counts.
    corrections
        A factor on each gene's capture rate. Without the unknown type, the rates of its genes come out too high.
    """

    frequencies: np.ndarray
    corrections: np.ndarray

    @classmethod
    def fit(cls, known: Mixture, counts: sp.csr_array, shares: np.ndarray, settings: DeconvolutionSettings) -> Self:
        """Learn from a sample of weighted counts and their ``shares`` of the known states."""
        depths = counts.sum(1)
        observed = counts.sum(0, dtype=np.float64)
        prior = settings.unknown_prior * len(observed) * normalized_rows(observed + 1e-3)
        ratios = known.refine(counts, shares.copy(), 1)
        pearson = sp.csr_array((ratios * (counts.data - 1), counts.indices, counts.indptr), counts.shape).sum(1)
        misfits = pearson / np.maximum(depths, 1) ** 2
        worst = misfits >= np.quantile(misfits, 1 - _FIRST_SHARE)
        unknown = cls(normalized_rows(worst @ counts + prior), np.ones(len(observed)))
        shares = _with_unknown(shares, known)
        for _ in range(settings.n_rounds):
            mixture = unknown.beside(known)
            ratios = mixture.refine(counts, shares, 2)
            claimed = shares[:, -1] @ sp.csr_array((ratios, counts.indices, counts.indptr), counts.shape)
            claimed = np.minimum(claimed * mixture.frequencies[-1], observed)
            expected = depths @ shares[:, :-1] @ mixture.frequencies[:-1]
            corrections = (observed - claimed + settings.rate_prior) / (expected + settings.rate_prior)
            unknown = cls(normalized_rows(claimed + prior), unknown.corrections * corrections)
        return unknown

    def beside(self, known: Mixture) -> Mixture:
        """The known states, followed by this one."""
        is_measured = known.frequencies.max(0) > 1e-11
        frequencies = np.vstack([known.frequencies * self.corrections, self.frequencies * is_measured])
        return known._replace(
            frequencies=normalized_rows(frequencies) + 1e-12,
            owners=np.append(known.owners, known.owners[-1] + 1),
            state_shares=np.append(known.state_shares, 1),
        )

    def excess(self, known: Mixture) -> np.ndarray:
        """What each gene adds to the Kullback-Leibler divergence of this type from the nearest known state."""
        frequencies = self.beside(known).frequencies
        terms = frequencies[-1] * np.log(frequencies[-1] / frequencies[:-1])
        return terms[terms.sum(1).argmin()]

    def share(self, known: Mixture, counts: sp.csr_array, shares: np.ndarray, n_steps: int) -> np.ndarray:
        """The share of each spot's counts that this type takes from the ``shares`` of the known states."""
        shares = _with_unknown(shares, known)
        self.beside(known).refine(counts, shares, n_steps)
        return shares[:, -1]


def _with_unknown(shares: np.ndarray, known: Mixture) -> np.ndarray:
    # A share that has fallen to nothing could not grow back within a few steps.
    revived = (1 - 2 * _FIRST_SHARE) * shares + _FIRST_SHARE * known.start(1)
    return np.pad(revived, ((0, 0), (0, 1)), constant_values=_FIRST_SHARE)
