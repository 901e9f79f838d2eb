"""Joining a view to an embedding, weighted by its own spatial signal."""

from dataclasses import dataclass

import numpy as np

from spotweave.data import Expression, Layout
from spotweave.graph import mean_operator, spatial_graph, subgraph

from ._projection import Projection

_COMPONENTS = 15
_SAMPLE = 30_000
_STANDARD_ERRORS = 4


@dataclass
class View:
    """The components of one view, and the weight of each beside the embedding."""

    projection: Projection
    weights: np.ndarray

    @classmethod
    def fit_transform(cls, values: Expression, latent: np.ndarray, layout: Layout) -> tuple["View", np.ndarray]:
        """Learn the view; also returns its weighted components, shape (spots, components)."""
        projection, z = Projection.fit_transform(values, layout, _COMPONENTS)
        rows = layout.sample(_SAMPLE)
        graph = subgraph(spatial_graph(layout), rows)
        operator = mean_operator(graph, include_self=False)

        def signal(x: np.ndarray) -> np.ndarray:
            x = x[rows] - x[rows].mean(0)
            return np.maximum((x * (operator @ x)).mean(0), 1e-12)

        correlation = signal(z) / (z[rows].var(0) + 1e-9)
        weights = np.maximum(1 - _STANDARD_ERRORS**2 * 2 / (max(graph.nnz, 1) * correlation**2), 0)
        share = signal(z).sum() / (z[rows].var(0).sum() + 1e-9)
        weights *= share / (share + 0.05) * np.sqrt(signal(latent).sum() / signal(z).sum())
        view = cls(projection, weights.astype(np.float32))
        return view, z * view.weights

    def transform(self, values: Expression, layout: Layout) -> np.ndarray:
        """The weighted components of new spots."""
        return self.projection.transform(values, layout) * self.weights
