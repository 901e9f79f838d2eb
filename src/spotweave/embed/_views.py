"""Joining a view to an embedding, weighted by its own spatial signal."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Expression, Layout, centred_within
from spotweave.graph import spatial_graph, subgraph

from ._axes import principal_axes
from ._projection import Projection, ProjectionSettings

logger = logging.getLogger(__name__)

_SAMPLE = 30_000
_STANDARD_ERRORS = 4  # Chance passes this in about one of a thousand views of 30 components.
_DEPTH_CORRELATION = 0.75  # ArchR's limit, above which a component of chromatin only reflects the depth.


@dataclass(frozen=True)
class View:
    """The components of one view, scaled to stand beside an embedding.

    Let r be a component's spatial correlation, beyond chance. The component is scaled by sqrt(r), and dropped where
    r is 0. The view is then given the embedding's spatial variance times `weight`: its largest r^2 over the
    embedding's. The largest, because a sum would depend on how many components a model has and on whether it smooths
    them. The ratio stops at 1, because smoothness alone (a gradient of stain) is no reason to outvote the expression.

    Attributes
    ----------
    projection
        From the view's values to its components.
    scales
        The factor on each component.
    weight
        From 0, for a view that is left out, to 1, for one that counts as much as the embedding.
    """

    projection: Projection
    scales: np.ndarray
    weight: float

    @classmethod
    def fit_transform(
        cls, values: Expression, latent: np.ndarray, layout: Layout, settings: ProjectionSettings
    ) -> tuple[Self, np.ndarray]:
        """Learn the view beside ``latent``; also returns its scaled components, shape (spots, kept components)."""
        # Each axis is weighed by its own signal, which an axis along the gap between batches would split.
        projection, components = Projection.fit_transform(values, layout, replace(settings, n_batch_axes=0))
        rows = layout.sample(_SAMPLE)
        pairs = _second_neighbors(subgraph(spatial_graph(layout), rows))
        slices = layout.slices[rows]

        own = _spatial_signal(components[rows], pairs, slices)
        if values.scale == "chromatin":
            own.correlations[_follows_depth(components[rows], values.sizes[layout.order[rows]], slices)] = 0
        main_axes = principal_axes(centred_within(latent[rows], slices))
        main = _spatial_signal(latent[rows] @ main_axes, pairs, slices)

        weight = 0.0
        scales = np.sqrt(own.correlations)
        if own.correlations.any():
            strongest = own.correlations.max()
            weight = float(strongest / max(strongest, main.correlations.max())) ** 2
            # An embedding with no spatial signal of its own sets the scale by its noise.
            main_variance = main.correlations @ main.variances or main.variances.sum() or 1
            scales *= np.sqrt(weight * main_variance / (own.correlations**2 @ own.variances))
        else:
            logger.warning("%s shows no spatial pattern beyond chance, so it gets no weight.", values.where)
        view = cls(projection, scales.astype(np.float32), weight)
        return view, view._scaled(components)

    @property
    def n_dimensions(self) -> int:
        """The number of components that are kept."""
        return int(np.count_nonzero(self.scales))

    def transform(self, values: Expression, layout: Layout) -> np.ndarray:
        """The scaled components of new spots."""
        return self._scaled(self.projection.transform(values, layout))

    def _scaled(self, z: np.ndarray) -> np.ndarray:
        kept = self.scales > 0
        return z[:, kept] * self.scales[kept]


def _second_neighbors(graph: sp.csr_array) -> sp.csr_array:
    """Each pair of spots that are two edges apart, once.

    Adjacent spots will not do. They chose the features, so among many features of pure noise they agree by selection;
    and they share spilt-over molecules and pixels, which mark no domain.
    """
    graph = graph.astype(bool)
    return sp.triu((graph @ graph) > graph, 1, format="csr").astype(np.float32)


class _Signal(NamedTuple):
    """Each column's correlation over pairs of spots, less what chance could give, and its variance within slices."""

    correlations: np.ndarray
    variances: np.ndarray


def _spatial_signal(z: np.ndarray, pairs: sp.csr_array, slices: np.ndarray) -> _Signal:
    # A difference between slices is no spatial pattern.
    z = centred_within(z, slices)
    n_pairs = max(pairs.nnz, 1)
    variances = np.square(z).mean(0)
    covariances = (z * (pairs @ z)).sum(0) / n_pairs
    # The floor keeps a column of rounding error, such as the last one of proportions, from counting as signal.
    correlations = covariances / (variances + 1e-6 * variances.max() + 1e-30)
    return _Signal(np.clip(correlations - _STANDARD_ERRORS / np.sqrt(n_pairs), 0, 1), variances)


def _follows_depth(z: np.ndarray, sizes: np.ndarray, slices: np.ndarray) -> np.ndarray:
    z = centred_within(z, slices)
    depth = centred_within(np.log(sizes)[:, None], slices)[:, 0]
    return np.abs(depth @ z) > _DEPTH_CORRELATION * np.linalg.norm(depth) * np.linalg.norm(z, axis=0)
