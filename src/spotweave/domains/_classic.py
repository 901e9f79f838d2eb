"""The clusterings that the papers and the baselines use. They see the embedding and nothing of space."""

import numpy as np

from spotweave.graph import communities, nearest_neighbors, neighbor_graph

from ._mixture import fit_mixtures, kmeans_starts, merge_down, moments, one_hot


def kmeans(z: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Labels of the best of ten k-means runs."""
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=10, random_state=seed).fit_predict(z)


def mclust(z: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Labels of the tied-covariance Gaussian mixture (mclust's EEE) with the best likelihood of several starts."""
    rng = np.random.default_rng(seed)
    # mclust starts from a hierarchy on whitened data; half-whitened k-means starts stand in for that.
    starts = np.concatenate([kmeans_starts(view, k, 3, rng) for view in (z, z / np.sqrt(z.std(0) + 1e-12))])
    members = fit_mixtures(z, starts, 150, weighted=True)
    fitted = moments(z, members)
    shares = fitted.sizes / len(z)
    # At a fixed point of EM, the log-likelihood equals the free energy.
    likelihood = (
        fitted.tightness() + np.vecdot(shares, np.log(shares)) - np.vecdot(members, np.log(members)).sum(1) / len(z)
    )
    return members[likelihood.argmax()].argmax(0)


def leiden(z: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Labels of Leiden on 15 nearest neighbours, its resolution bisected to give ``k`` clusters.

    If no resolution does, the closest clusters of the next finer partition are merged.
    """
    graph = neighbor_graph(nearest_neighbors(z, 15, seed=seed))
    low, high, finer = 0.0, np.inf, None
    resolution = 0.5
    for _ in range(16):
        labels = communities(graph, resolution, seed=seed)
        if labels.max() + 1 == k:
            return labels
        if labels.max() + 1 < k:
            low = resolution
        else:
            high, finer = resolution, labels
        resolution = 3 * low if finer is None else np.sqrt(low * high) if low else high / 3
    if finer is None:
        return labels
    return merge_down(z, one_hot(finer[None], finer.max() + 1), k)[0].argmax(0)
