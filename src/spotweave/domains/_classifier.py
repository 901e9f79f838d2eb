"""The rule that gives any spot its domain, and how sure that is."""

from dataclasses import dataclass

import numpy as np

from ._mixture import log_densities, moments, posteriors

_BLOCK = 2**13
_TEMPERATURE = 7.0
_BEST_WEIGHT = 0.4


@dataclass
class Classifier:
    """A committee of linear discriminants, one for each good partition, with matching domain numbers.

    Attributes
    ----------
    centre
        The mean of the training field, shape (dimensions,).
    slopes, intercepts, weights
        Shapes (members, K, dimensions), (members, K) and (members,).
    """

    centre: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, z: np.ndarray, centre: np.ndarray, members: np.ndarray, floor: float) -> "Classifier":
        """From a centred field and partitions of it, shape (members, K, spots), the best first."""
        slopes, intercepts = moments(z, members, floor).discriminants()
        # The others outvote the best partition only where nearly all of them agree against it.
        others = len(members) - 1
        weights = np.array([_BEST_WEIGHT] + others * [(1 - _BEST_WEIGHT) / max(others, 1)], np.float32)
        # Smoothing shrinks the variance within domains, which makes the raw posteriors far too sure.
        return cls(centre, slopes / _TEMPERATURE, intercepts / _TEMPERATURE, weights / weights.sum())

    def probabilities(self, field: np.ndarray) -> np.ndarray:
        """The committee's mean posterior, shape (spots, K)."""
        result = np.empty((len(field), self.intercepts.shape[1]), np.float32)
        for start in range(0, len(field), _BLOCK):
            logits = log_densities(field[start : start + _BLOCK] - self.centre, self.slopes, self.intercepts)
            result[start : start + _BLOCK] = np.tensordot(self.weights, posteriors(logits), 1).T
        return np.minimum(result, 1, out=result)
