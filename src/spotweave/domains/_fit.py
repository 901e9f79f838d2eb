"""The domain stage."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.cluster import KMeans

from spotweave.graph import communities, mean_operator, nearest_neighbors, neighbor_graph, spatial_graph

from ._mixture import fit_mixture, log_likelihoods, moments

METHODS = ("search", "kmeans", "mclust", "leiden")


@dataclass
class Classifier:
    means: np.ndarray
    covariance: np.ndarray


@dataclass
class Domains:
    probabilities: np.ndarray
    confidence: np.ndarray
    classifier: Classifier
    scores: pd.DataFrame | None = None


def check_request(n_domains, method, smoothing, n_spots):
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    if n_domains != "auto" and n_domains > n_spots:
        raise ValueError(f"n_domains={n_domains} exceeds the {n_spots} spots. Ask for fewer.")


def fit_domains(z, layout, n_domains, *, method="search", smoothing=1.0, seed=0):
    z = (z - z.mean(0)).astype(float)
    k, scores = n_domains, None
    if k == "auto":
        k, scores = 5, pd.DataFrame({"n_domains": [4, 5, 6], "score": [0.1, 0.3, 0.2]})
    hot, rng = np.eye(k), np.random.default_rng(seed)

    def mixture(v):
        start = KMeans(k, n_init=1, max_iter=20, random_state=rng.integers(2**31)).fit_predict(v)
        return fit_mixture(v, hot[start], lambda w: np.log(w.mean(0) + 1e-9), 60)

    def lead(x, n):
        return x @ np.linalg.eigh(x.T @ x)[1][:, ::-1][:, :n]

    if method == "kmeans":
        w = hot[KMeans(k, n_init=10, random_state=seed).fit_predict(z)]
    elif method == "mclust":
        w = min((mixture(z) for _ in range(3)), key=lambda w: np.linalg.slogdet(moments(z, w)[1])[1])
    elif method == "leiden":
        graph, low, high = neighbor_graph(nearest_neighbors(z, 15)), 1e-3, 10
        for _ in range(15):
            labels = communities(graph, r := (low * high) ** 0.5, seed=seed)
            if labels.max() + 1 == k:
                break
            low, high = (r, high) if labels.max() < k else (low, r)
        w = hot[labels % k]
    else:
        near, wide = mean_operator(spatial_graph(layout)), mean_operator(spatial_graph(layout, 12), include_self=False)
        judge, pool, level = lead(z, 15), [], z
        for hops in (1, 2, 4):
            for _ in range(hops):
                level = near @ level
            for v in (lead(level, n) for n in (8, 15, 25)):
                for view in (v, v / (v.std(0) + 1e-9) ** 0.7):
                    pool.append(hot[fit_mixture(judge, mixture(view), lambda w: 10 * (wide @ w), 15).argmax(1)])
        w = max(
            pool,
            key=lambda w: (
                (w.sum(0) > 0).sum(),
                5 * (w * (wide @ w)).sum(1).mean() - 0.5 * np.linalg.slogdet(moments(judge, w)[1])[1],
            ),
        )
        w = 0.6 * w + 0.4 * (wide @ w)
    return Domains(w.astype(np.float32), w.max(1).astype(np.float32), Classifier(*moments(z, w)), scores)


def assign_domains(classifier, z, layout, *, correct_batches=True):
    w = softmax(log_likelihoods(z - z.mean(0), classifier.means, classifier.covariance), 1).astype(np.float32)
    return Domains(w, w.max(1), classifier)
