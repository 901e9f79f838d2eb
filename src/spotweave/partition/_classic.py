"""The clusterings that the papers and the baselines use. They take the model's embedding as it is."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from spotweave.data import spread
from spotweave.graph import communities, nearest_neighbors, neighbor_graph
from spotweave.mixture import merge_down, moments, one_hot

from ._classifier import Classifier
from ._tissue import Domains, EmbeddedTissue

_SAMPLE = 50_000
_RIDGE = 1e-5
_LEIDEN_NEIGHBORS = 15
_LEIDEN_BISECTIONS = 16


def kmeans(tissue: EmbeddedTissue, k: int, seed: int) -> tuple[Classifier, Domains]:
    """The best of ten k-means runs. Its probabilities are those of round, equally likely Gaussians at its centres."""
    from sklearn.cluster import KMeans

    _, centre, z = _centred_sample(tissue)
    # scikit-learn's threads would add up the centres in an order that depends on their number.
    with threadpool_limits(1, "openmp"):
        fitted = KMeans(k, n_init=10, random_state=seed).fit(z)
    variance = fitted.inertia_ / z.size + _least_variance(z)
    classifier = Classifier.of_gaussians(centre, fitted.cluster_centers_, np.eye(z.shape[1]) / variance, np.ones(k))
    return classifier, Domains.from_probabilities(classifier.probabilities(tissue.embedding))


def mclust(tissue: EmbeddedTissue, k: int, seed: int) -> tuple[Classifier, Domains]:
    """A Gaussian mixture with one shared covariance (mclust's EEE): the likeliest of several starts."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    _, centre, z = _centred_sample(tissue)
    z = z.astype(np.float64)
    # mclust starts from a hierarchy on whitened data. The k-means starts on half-whitened data stand in for that.
    candidates = []
    for scales in (np.ones(z.shape[1]), np.sqrt(z.std(0) + 1e-12)):
        mixture = GaussianMixture(
            k, covariance_type="tied", reg_covar=_least_variance(z / scales), n_init=3, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1, "openmp"):
            mixture.fit(z / scales)
        precision = mixture.precisions_ / np.outer(scales, scales)
        classifier = Classifier.of_gaussians(centre, mixture.means_ * scales, precision, mixture.weights_)
        candidates.append((mixture.lower_bound_ - np.log(scales).sum(), classifier))
    _, classifier = max(candidates, key=lambda candidate: candidate[0])
    return classifier, Domains.from_probabilities(classifier.probabilities(tissue.embedding))


def leiden(tissue: EmbeddedTissue, k: int, seed: int) -> tuple[Classifier, Domains]:
    """Leiden on 15 nearest neighbours, at the resolution that gives ``k`` communities.

    Leiden has no probabilities, so a spot belongs wholly to its community, and its confidence is the share of its
    neighbours that do too. A linear discriminant labels the spots that Leiden did not see.
    """
    rows, centre, z = _centred_sample(tissue)
    neighbors = nearest_neighbors(z, _LEIDEN_NEIGHBORS, seed=seed)
    labels = _leiden_labels(z, neighbors, k, seed)
    members = one_hot(labels[None], k)
    classifier = Classifier(centre, *moments(z, members).discriminants(), np.ones(1, np.float32))
    domains = Domains.from_probabilities(classifier.probabilities(tissue.embedding))
    domains.probabilities[rows] = members[0].T
    domains.confidence[rows] = np.mean(labels[neighbors] == labels[:, None], axis=1)
    return classifier, domains


def _leiden_labels(z: np.ndarray, neighbors: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Bisect the resolution. If none gives ``k``, the closest communities of the next finer partition are merged."""
    graph = neighbor_graph(neighbors)
    too_low = 0.0
    too_high = np.inf
    resolution = 0.5
    finer = None
    for _ in range(_LEIDEN_BISECTIONS):
        labels = communities(graph, resolution, seed=seed)
        n_found = labels.max() + 1
        if n_found == k:
            return labels
        if n_found < k:
            too_low = resolution
        else:
            too_high = resolution
            finer = labels
        if finer is None:
            resolution = 3 * too_low
        elif too_low:
            resolution = np.sqrt(too_low * too_high)
        else:
            resolution = too_high / 3
    if finer is None:
        return labels
    return merge_down(z, one_hot(finer[None], finer.max() + 1), k)[0].argmax(0)


def _centred_sample(tissue: EmbeddedTissue) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of an even sample, their mean, and their embedding less that mean."""
    rows = spread(len(tissue.embedding), _SAMPLE)
    centre = tissue.embedding[rows].mean(0)
    return rows, centre, tissue.embedding[rows] - centre


def _least_variance(z: np.ndarray) -> float:
    return _RIDGE * float(z.var(0).sum()) + 1e-30
