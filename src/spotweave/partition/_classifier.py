"""The rule that gives any spot the probability of each domain."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import even_ranges
from spotweave.mixture import Moments, log_densities, posteriors

_BLOCK = 2**12


@dataclass(frozen=True)
class Classifier:
    """A weighted vote of one or more linear discriminants, whose domains have matching numbers.

    Attributes
    ----------
    centre
        The origin of the discriminants, shape (dimensions,).
    slopes, intercepts, weights
        Shapes (voters, K, dimensions), (voters, K) and (voters,).
    """

    centre: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_gaussians(cls, centre: np.ndarray, means: np.ndarray, precision: np.ndarray, shares: np.ndarray) -> Self:
        """The posterior of one mixture of Gaussians that share a precision. The means are measured from ``centre``."""
        slopes = means @ precision
        intercepts = np.log(shares) - 0.5 * np.vecdot(slopes, means)
        return cls(centre, slopes[None].astype(np.float32), intercepts[None].astype(np.float32), np.ones(1, np.float32))

    @classmethod
    def of_mixture(cls, centre: np.ndarray, fitted: Moments, temperature: float = 1.0) -> Self:
        """The posterior of one fitted mixture, whose components are as likely as they are large."""
        slopes, intercepts = fitted.discriminants()
        intercepts += np.log(fitted.sizes)
        return cls(centre, slopes / temperature, intercepts / temperature, np.ones(1, np.float32))

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """The voters' mean posterior, shape (spots, K)."""
        result = np.empty((len(values), self.intercepts.shape[1]), np.float32)
        # Blocks this small stay in the processor's cache.
        for rows in even_ranges(len(values), _BLOCK):
            logits = log_densities(values[rows] - self.centre, self.slopes, self.intercepts)
            result[rows] = np.tensordot(self.weights, posteriors(logits), 1).T
        return np.minimum(result, 1, out=result)

    def reordered(self, order: np.ndarray) -> Self:
        """The same rule, in which domain ``order[k]`` has the number ``k``."""
        return replace(self, slopes=self.slopes[:, order], intercepts=self.intercepts[:, order])
