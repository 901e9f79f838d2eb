"""Gaussian mixtures whose components are equally likely and share one covariance, many fitted at once.

``z`` is centred, shape (spots, dimensions). ``members`` is each spot's share in each component of each mixture,
shape (mixtures, components, spots), so that one matrix product serves all mixtures. ``floor`` is added to the
variances.

scikit-learn fits one mixture at a time and always learns the components' weights. Its import alone takes several times
as long as all the mixtures of a Visium slice do here.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

_RIDGE = 1e-5
_LLOYD_STEPS = 8


class Moments(NamedTuple):
    """Sizes (mixtures, K), means (mixtures, K, d) and pooled covariances (mixtures, d, d)."""

    sizes: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def discriminants(self) -> tuple[np.ndarray, np.ndarray]:
        """Slopes (mixtures, K, d) and intercepts (mixtures, K) of the log densities, up to a term that all share."""
        slopes = np.linalg.solve(self.covariances, self.means.mT).mT
        intercepts = -0.5 * np.vecdot(slopes, self.means)
        return slopes.astype(np.float32), intercepts.astype(np.float32)

    def log_likelihoods(self) -> np.ndarray:
        """-1/2 log det of each covariance: the mean log-likelihood of a partition, up to a constant."""
        return -0.5 * np.linalg.slogdet(self.covariances).logabsdet


def moments(z: np.ndarray, members: np.ndarray, floor: float = 0) -> Moments:
    """The M step."""
    n_spots, n_dimensions = z.shape
    sizes = members.sum(2, dtype=np.float64) + 1e-6
    sums = (members.reshape(-1, n_spots) @ z).reshape(*sizes.shape, n_dimensions)
    means = sums / sizes[..., None]
    total = (z.T @ z).astype(np.float64) / n_spots
    between = (means * sizes[..., None]).mT @ means / n_spots
    ridge = _RIDGE * total.trace() + floor + 1e-30
    return Moments(sizes, means, total - between + ridge * np.eye(n_dimensions))


def log_densities(z: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Linear discriminants of each spot, shape (mixtures, K, spots)."""
    logits = (slopes.reshape(-1, z.shape[1]) @ z.T).reshape(*intercepts.shape, len(z))
    logits += intercepts[..., None]
    return logits


def posteriors(logits: np.ndarray) -> np.ndarray:
    """The E step: a softmax over components, in place."""
    logits -= logits.max(1, keepdims=True)
    # Denormal numbers would slow every later product many times over.
    np.maximum(logits, -30, out=logits)
    np.exp(logits, out=logits)
    logits /= logits.sum(1, keepdims=True)
    return logits


def softmax_rows(logits: np.ndarray) -> np.ndarray:
    """`posteriors` for logits of shape (spots, components), in place."""
    # NumPy is slow to reduce many short rows, so the maximum is taken a column at a time and the sum as a product.
    logits -= reduce(np.maximum, logits.T)[:, None].copy()
    np.maximum(logits, -30, out=logits)
    np.exp(logits, out=logits)
    logits /= (logits @ np.ones(logits.shape[1], logits.dtype))[:, None]
    return logits


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    """Memberships from labels of shape (mixtures, spots)."""
    return (labels[:, None] == np.arange(k)[:, None]).astype(np.float32)


def fit_mixtures(z: np.ndarray, members: np.ndarray, n_steps: int, floor: float = 0) -> np.ndarray:
    """The memberships after some steps of EM."""
    for _ in range(n_steps):
        slopes, intercepts = moments(z, members, floor).discriminants()
        members = posteriors(log_densities(z, slopes, intercepts))
    return members


def kmeans_starts(z: np.ndarray, k: int, n_starts: int, rng: np.random.Generator) -> np.ndarray:
    """Memberships after k-means++ and a few of Lloyd's steps."""
    squares = np.vecdot(z, z)
    means = np.empty((n_starts, k, z.shape[1]), np.float32)
    nearest = np.full((n_starts, len(z)), 4 * squares.max())
    for component in range(k):
        # The largest of weight / exponential noise is a draw in proportion to the weights.
        chosen = (nearest / rng.exponential(size=nearest.shape)).argmax(1)
        means[:, component] = z[chosen]
        nearest = np.minimum(nearest, squares - 2 * z[chosen] @ z.T + squares[chosen, None])
    for _ in range(_LLOYD_STEPS):
        labels = log_densities(z, means, -0.5 * np.vecdot(means, means)).argmax(1)
        members = one_hot(labels, k)
        means = members @ z / (members.sum(2, keepdims=True) + 1e-6)
    return members


def merge_down(z: np.ndarray, members: np.ndarray, k: int, floor: float = 0) -> np.ndarray:
    """Merge the two components whose union costs the least likelihood, until ``k`` are left in each mixture."""
    mixtures = np.arange(len(members))
    while (n := members.shape[1]) > k:
        sizes, means, covariances = moments(z, members, floor)
        gaps = means[:, :, None] - means[:, None]
        distances = np.vecdot(gaps @ np.linalg.inv(covariances)[:, None], gaps)
        costs = distances / (1 / sizes[:, :, None] + 1 / sizes[:, None])
        costs[:, np.arange(n), np.arange(n)] = np.inf
        kept, dropped = np.divmod(costs.reshape(len(costs), -1).argmin(1), n)
        members = members.copy()
        members[mixtures, kept] += members[mixtures, dropped]
        members = members[np.arange(n) != dropped[:, None]].reshape(len(mixtures), n - 1, -1)
    return members
