"""Joining a view to an embedding, weighted by its own spatial signal."""

import logging
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from spotweave.data import Expression, Layout
from spotweave.graph import principal_axes, spatial_graph, subgraph

from ._projection import Projection

logger = logging.getLogger(__name__)

_SAMPLE = 30_000
_STANDARD_ERRORS = 4  # Chance passes this in about one of a thousand views of 30 components.
_DEPTH_CORRELATION = 0.75  # ArchR's limit, above which a component of chromatin only reflects the depth.


@dataclass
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
    def fit_transform(cls, values: Expression, latent: np.ndarray, layout: Layout) -> tuple["View", np.ndarray]:
        """Learn the view; also returns its scaled components, shape (spots, kept components)."""
        projection, z = Projection.fit_transform(values, layout)
        rows = layout.sample(_SAMPLE)
        pairs, slices = _second_neighbours(subgraph(spatial_graph(layout), rows)), layout.slices[rows]
        r, variances = _spatial_correlation(z[rows], pairs, slices)
        if values.scale == "chromatin":
            r[_follows_depth(z[rows], values.sizes[layout.order[rows]], slices)] = 0
        main_r, main_variances = _spatial_correlation(latent[rows] @ principal_axes(latent[rows]), pairs, slices)

        weight, scales = 0.0, np.sqrt(r)
        if r.any():
            weight = float(r.max() / max(r.max(), main_r.max())) ** 2
            # An embedding with no spatial signal of its own sets the scale by its noise.
            target = weight * (main_r @ main_variances if main_r.any() else main_variances.sum() or 1)
            scales *= np.sqrt(target / (r**2 @ variances))
        else:
            logger.warning("%s shows no spatial pattern beyond chance, so it gets no weight.", values.where)
        view = cls(projection, scales.astype(np.float32), weight)
        return view, view._scaled(z)

    def transform(self, values: Expression, layout: Layout) -> np.ndarray:
        """The scaled components of new spots."""
        return self._scaled(self.projection.transform(values, layout))

    def _scaled(self, z: np.ndarray) -> np.ndarray:
        kept = self.scales > 0
        return z[:, kept] * self.scales[kept]


def _second_neighbours(graph: sp.csr_array) -> sp.csr_array:
    """Each pair of spots that are two edges apart, once.

    Adjacent spots will not do. They chose the features, so among many features of pure noise they agree by selection;
    and they share spilt-over molecules and pixels, which mark no domain.
    """
    graph = graph.astype(bool)
    return sp.triu((graph @ graph) > graph, 1, format="csr").astype(np.float32)


def _spatial_correlation(z: np.ndarray, pairs: sp.csr_array, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's correlation over the pairs, less what chance could give, and its variance within slices."""
    z, n_pairs = _centred(z, slices), max(pairs.nnz, 1)
    variances = np.square(z).mean(0)
    # The floor keeps a column of rounding error, such as the last one of proportions, from counting as signal.
    r = (z * (pairs @ z)).sum(0) / n_pairs / (variances + 1e-6 * variances.max() + 1e-30)
    return np.clip(r - _STANDARD_ERRORS / np.sqrt(n_pairs), 0, 1), variances


def _follows_depth(z: np.ndarray, sizes: np.ndarray, slices: np.ndarray) -> np.ndarray:
    z, depth = _centred(z, slices), _centred(np.log(sizes)[:, None], slices)[:, 0]
    return np.abs(depth @ z) > _DEPTH_CORRELATION * np.linalg.norm(depth) * np.linalg.norm(z, axis=0)


def _centred(z: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """Less each slice's mean: a difference between slices is no spatial pattern."""
    members = sp.csr_array((np.ones(len(z)), (slices, np.arange(len(z)))))
    return z - (members @ z / np.maximum(members.sum(1), 1)[:, None])[slices]
