"""How the spots of each batch vary, and how much of that their neighbours share."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Layout, group_rows, map_blocks
from spotweave.graph import spatial_graph

_HALF_WEIGHT_SPOTS = 100
_USUAL_NEIGHBORS = 6
_RIDGE = 1e-3


@dataclass(frozen=True)
class Variation:
    """The first two moments of some groups of spots, such as batches or patients.

    Attributes
    ----------
    sizes
        The spots that were read in each group, shape (groups,).
    means
        Shape (groups, dimensions).
    total
        The covariance within each group, shape (groups, dimensions, dimensions).
    spatial
        The covariance between a spot and its neighbours, in the same shape. This is the variation of the tissue. The
        rest is noise, which includes the types of single cells.
    """

    sizes: np.ndarray
    means: np.ndarray
    total: np.ndarray
    spatial: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, layout: Layout, groups: np.ndarray, most: int) -> Self:
        """Read up to ``most`` spots of each group. ``groups`` holds a code for each spot."""
        graph = spatial_graph(layout)
        samples = group_rows(groups, most)

        def of_group(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values = vectors[rows]
            mean = values.mean(0, dtype=np.float64)
            values -= mean.astype(np.float32)
            operator = _mean_over_own_neighbors(graph[rows], groups, groups[rows[0]])
            around = operator @ vectors - np.outer(operator.sum(1), mean.astype(np.float32))
            spatial = (values.T @ around).astype(np.float64) / len(rows)
            return mean, (values.T @ values).astype(np.float64) / len(rows), (spatial + spatial.T) / 2

        moments = map_blocks(of_group, samples, "Comparing batches", len(samples))
        means, total, spatial = (np.array(part) for part in zip(*moments, strict=True))
        return cls(np.array([len(rows) for rows in samples]), means, total, spatial)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def weights(self) -> np.ndarray:
        """Each group's say in what is usual. Groups count alike, unless they are only a handful of spots."""
        weights = self.sizes / (self.sizes + _HALF_WEIGHT_SPOTS)
        return weights / weights.sum()

    @property
    def pooled_spatial(self) -> np.ndarray:
        """The spatial covariance of all groups, shape (dimensions, dimensions)."""
        return np.average(self.spatial, 0, self.sizes)

    @property
    def pooled_noise(self) -> np.ndarray:
        """The covariance that neighbours do not share, made positive definite."""
        total = np.average(self.total, 0, self.sizes)
        variances, axes = np.linalg.eigh(total - self.pooled_spatial)
        variances = np.maximum(variances, 0)
        variances += _RIDGE * variances.mean() + _RIDGE**2 * total.trace() / len(total) + 1e-30
        return axes * variances @ axes.T

    @property
    def whitening(self) -> np.ndarray:
        """In ``vectors @ whitening``, the `pooled_noise` has unit variance in all directions."""
        return np.linalg.inv(np.linalg.cholesky(self.pooled_noise)).T

    @property
    def pattern_scores(self) -> np.ndarray:
        """How far each group's spatial variance lies above that of shuffled spots, in standard errors."""
        chance_variances = 2 * np.square(self.total).sum((1, 2)) / (_USUAL_NEIGHBORS * self.sizes)
        return self.spatial.trace(axis1=1, axis2=2) / (np.sqrt(chance_variances) + 1e-30)

    @property
    def strongest_pattern(self) -> float:
        """The largest spatial variance of all groups together, over what shuffled spots would show."""
        whitening = self.whitening
        largest = np.linalg.eigvalsh(whitening.T @ self.pooled_spatial @ whitening)[-1]
        return float(largest / (2 * np.sqrt(len(whitening) / (_USUAL_NEIGHBORS * self.sizes.sum()))))

    def cosines(self, spatial: np.ndarray) -> np.ndarray:
        """The cosine between each group's spatial covariance and another."""
        lengths = np.linalg.norm(self.spatial, axis=(1, 2)) * np.linalg.norm(spatial)
        return np.tensordot(self.spatial, spatial) / (lengths + 1e-30)

    def select(self, groups: np.ndarray) -> "Variation":
        """Only some of the groups."""
        return Variation(self.sizes[groups], self.means[groups], self.total[groups], self.spatial[groups])

    def moved(self, shifts: np.ndarray) -> Self:
        """The moments after adding a vector to all groups, or one to each."""
        return replace(self, means=self.means + shifts)

    def along(self, axes: np.ndarray) -> Self:
        """The moments of ``vectors @ axes``."""
        total = axes.T @ self.total @ axes
        return replace(self, means=self.means @ axes, total=total, spatial=axes.T @ self.spatial @ axes)


def _mean_over_own_neighbors(edges: sp.csr_array, groups: np.ndarray, group: int) -> sp.csr_array:
    """Some rows of the graph as an average over the neighbours in one group, in place."""
    edges.data = (groups[edges.indices] == group).astype(np.float32)
    edges.data /= np.repeat(np.maximum(edges.sum(1), 1), np.diff(edges.indptr))
    return edges
