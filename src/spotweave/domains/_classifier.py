"""The rule that gives any spot its domain, and how sure that is."""

from dataclasses import dataclass

import numpy as np

from ._mixture import log_densities, moments, one_hot, posteriors

_BLOCK = 2**13
_TEMPERATURE = 3.0
_BEST_WEIGHT = 0.5


@dataclass
class Classifier:
    """A committee of linear discriminants, one for each good partition, with matching domain numbers.

    Attributes
    ----------
    centre
        The mean of the training field, shape (dimensions,).
    slopes, intercepts, weights
        The committee: shapes (members, K, dimensions), (members, K) and (members,).
    whiten, means
        A map under which the best partition's pooled covariance is the identity, and its domains' means after it.
    reach
        For each domain, the squared whitened distance from its mean that its training spots seldom pass.
    """

    centre: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    weights: np.ndarray
    whiten: np.ndarray
    means: np.ndarray
    reach: np.ndarray

    @classmethod
    def fit(cls, z: np.ndarray, centre: np.ndarray, members: np.ndarray, floor: float) -> "Classifier":
        """From a centred field and partitions of it, shape (members, K, spots), the best first."""
        fitted, labels = moments(z, members, floor), members[0].argmax(0)
        slopes, intercepts = fitted.discriminants()
        # The best partition has half the votes, so the others decide only where it is itself in doubt.
        others = len(members) - 1
        weights = np.array([_BEST_WEIGHT] + others * [(1 - _BEST_WEIGHT) / max(others, 1)], np.float32)
        whiten = np.linalg.cholesky(np.linalg.inv(fitted.covariances[0])).astype(np.float32)
        means = (fitted.means[0] @ whiten).astype(np.float32)
        squares = np.square(z @ whiten - means[labels]).sum(1)
        reach = [
            np.quantile(squares[own > 0], 0.95) if own.any() else 0 for own in one_hot(labels[None], len(means))[0]
        ]
        reach = np.maximum(reach, np.median(squares) + 1e-6)
        return cls(
            centre, slopes / _TEMPERATURE, intercepts / _TEMPERATURE, weights / weights.sum(), whiten, means, reach
        )

    def probabilities(self, field: np.ndarray) -> np.ndarray:
        """The committee's mean posterior, shape (spots, K)."""
        result = np.empty((len(field), len(self.means)), np.float32)
        for start in range(0, len(field), _BLOCK):
            logits = log_densities(field[start : start + _BLOCK] - self.centre, self.slopes, self.intercepts)
            result[start : start + _BLOCK] = np.tensordot(self.weights, posteriors(logits), 1).T
        return np.minimum(result, 1, out=result)

    def confidence(self, field: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The probability of each spot's domain, lowered where the spot lies beyond that domain's reach."""
        result = np.empty(len(field), np.float32)
        for start in range(0, len(field), _BLOCK):
            rows = slice(start, start + _BLOCK)
            labels = probabilities[rows].argmax(1)
            squares = np.square((field[rows] - self.centre) @ self.whiten - self.means[labels]).sum(1)
            result[rows] = probabilities[rows].max(1) / np.maximum(squares / self.reach[labels], 1) ** 2
        return result
