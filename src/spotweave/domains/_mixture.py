"""Gaussian mixtures whose components share one covariance, many fitted at once.

``z`` is centred, shape (spots, dimensions). ``members`` is each spot's share in each component of each mixture,
shape (mixtures, components, spots), so that one matrix product serves all mixtures.
``floor`` is added to the variances.
"""

from typing import NamedTuple

import numpy as np

_RIDGE = 1e-5


class Moments(NamedTuple):
    """Sizes (mixtures, K), means (mixtures, K, d) and pooled covariances (mixtures, d, d)."""

    sizes: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def discriminants(self) -> tuple[np.ndarray, np.ndarray]:
        """Slopes (mixtures, K, d) and intercepts (mixtures, K) of the log densities, up to a term that all share."""
        slopes = np.linalg.solve(self.covariances, self.means.mT).mT
        return slopes.astype(np.float32), -0.5 * np.vecdot(slopes, self.means).astype(np.float32)

    def tightness(self) -> np.ndarray:
        """-1/2 log det of each covariance: the mean log-likelihood of a partition, up to a constant."""
        return -0.5 * np.linalg.slogdet(self.covariances)[1]


def moments(z: np.ndarray, members: np.ndarray, floor: float = 0) -> Moments:
    """The M step."""
    n, d = z.shape
    sizes = members.sum(2, dtype=np.float64) + 1e-6
    means = (members.reshape(-1, n) @ z).reshape(*sizes.shape, d) / sizes[..., None]
    total = (z.T @ z).astype(np.float64) / n
    between = (means * sizes[..., None]).mT @ means / n
    return Moments(sizes, means, total - between + (_RIDGE * total.trace() + floor + 1e-30) * np.eye(d))


def log_densities(z: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Linear discriminants of each spot, shape (mixtures, K, spots)."""
    logits = (slopes.reshape(-1, z.shape[1]) @ z.T).reshape(*intercepts.shape, len(z))
    logits += intercepts[..., None]
    return logits


def posteriors(logits: np.ndarray) -> np.ndarray:
    """The E step: a softmax over components, in place."""
    logits -= logits.max(1, keepdims=True)
    # Denormal numbers would slow every later product many times over.
    np.exp(np.maximum(logits, -30, out=logits), out=logits)
    logits /= logits.sum(1, keepdims=True)
    return logits


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    """Memberships from labels of shape (mixtures, spots)."""
    return (labels[:, None] == np.arange(k)[:, None]).astype(np.float32)


def fit_mixtures(
    z: np.ndarray, members: np.ndarray, steps: int, floor: float = 0, *, weighted: bool = False
) -> np.ndarray:
    """Run EM with equally likely components or, if ``weighted``, as mclust's EEE, which stops once it rests."""
    for _ in range(steps):
        fitted = moments(z, members, floor)
        slopes, intercepts = fitted.discriminants()
        if weighted:
            intercepts += np.log(fitted.sizes)
        previous, members = members, posteriors(log_densities(z, slopes, intercepts))
        if weighted and np.abs(members - previous).mean((1, 2)).max() < 1e-5:
            break
    return members


def kmeans_starts(z: np.ndarray, k: int, n_starts: int, rng: np.random.Generator) -> np.ndarray:
    """Memberships after k-means++ and a few Lloyd steps.

    scikit-learn's k-means takes longer to set up than this takes to run.
    """
    squares = np.vecdot(z, z)
    means, nearest = np.empty((n_starts, k, z.shape[1]), np.float32), np.full((n_starts, len(z)), 4 * squares.max())
    for component in range(k):
        # The largest of weight / exponential noise is a draw in proportion to the weights.
        chosen = (nearest / rng.exponential(size=nearest.shape)).argmax(1)
        means[:, component] = z[chosen]
        nearest = np.minimum(nearest, squares - 2 * z[chosen] @ z.T + squares[chosen, None])
    for _ in range(8):
        members = one_hot(log_densities(z, means, -0.5 * np.vecdot(means, means)).argmax(1), k)
        means = members @ z / (members.sum(2, keepdims=True) + 1e-6)
    return members


def merge_down(z: np.ndarray, members: np.ndarray, k: int, floor: float = 0) -> np.ndarray:
    """Merge the two components whose union costs the least tightness, until ``k`` are left in each mixture."""
    while (n := members.shape[1]) > k:
        sizes, means, covariances = moments(z, members, floor)
        gaps = means[:, :, None] - means[:, None]
        distances = np.vecdot(gaps @ np.linalg.inv(covariances)[:, None], gaps)
        costs = distances / (1 / sizes[:, :, None] + 1 / sizes[:, None]) + np.diag(np.full(n, np.inf))
        kept, dropped = np.divmod(costs.reshape(len(costs), -1).argmin(1), n)
        members, each = members.copy(), np.arange(len(members))
        members[each, kept] += members[each, dropped]
        members = members[np.arange(n) != dropped[:, None]].reshape(len(each), n - 1, -1)
    return members
