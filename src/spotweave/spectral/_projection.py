"""A linear map from a spot's measurements to spatial components."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from spotweave.graph import mean_operator, spatial_graph


@dataclass
class Projection:
    genes: np.ndarray
    loadings: np.ndarray

    @classmethod
    def fit(cls, expression, layout, n_components=30, n_genes=2000):
        genes = np.flatnonzero(expression.n_detected >= min(10, len(layout) // 100))
        x = _standard(expression, layout, genes)
        near = mean_operator(spatial_graph(layout))
        auto = (x * (mean_operator(spatial_graph(layout), include_self=False) @ x)).mean(0)
        top = np.argsort(-auto)[:n_genes]
        weight = np.clip(auto[top], 1e-9, None) ** 0.25
        v = randomized_svd(near @ (x[:, top] * weight), min(n_components, len(top)), n_iter=4, random_state=0)[2].T
        return cls(genes[top], (v * weight[:, None]).astype(np.float32))

    def transform(self, expression, layout):
        return _standard(expression, layout, self.genes) @ self.loadings

    def weights(self, n_genes):
        return np.bincount(self.genes, np.square(self.loadings).sum(1), n_genes)


def _standard(expression, layout, genes):
    x = expression.normalized(layout.order)[:, genes].toarray()
    floor = 0.3 * x.std(0) + 1e-6
    for b in range(layout.batches.max() + 1):
        part = x[layout.batches == b]
        x[layout.batches == b] = (part - part.mean(0)) / np.maximum(part.std(0), floor)
    return np.clip(x, -4, 4)
