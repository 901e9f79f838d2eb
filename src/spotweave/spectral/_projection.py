"""A linear map from a spot's measurements to the components that vary across space."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from spotweave.data import Expression, Layout, normalize
from spotweave.domains import batch_shifts
from spotweave.graph import principal_axes, spatial_graph, subgraph

_CLIP = 3.0
_WEIGHT_POWER = 0.1
_SAMPLE_ENTRIES = 2**23
_FEWEST_SPOTS, _MOST_SPOTS = 8_000, 60_000
_DENSE_FROM = 0.05  # The share of non-zero entries from which dense products are quicker.
_POWER_STEPS, _SPARE_DIMENSIONS = 3, 15


@dataclass
class Projection:
    """Principal components of the spatially variable genes, standardised, clipped and corrected for batches.

    Attributes
    ----------
    genes
        The columns that are used.
    floors, ceilings, scales
        A normalised value is clipped to between the first two and multiplied by the third.
    axes
        Orthonormal principal axes, shape (genes, components).
    means
        Each gene's mean after clipping and scaling.
    anchors
        The training tissue, for `batch_shifts`.
    """

    genes: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    scales: np.ndarray
    axes: np.ndarray
    means: np.ndarray
    anchors: np.ndarray

    @classmethod
    def fit_transform(
        cls, expression: Expression, layout: Layout, n_components: int = 30, n_genes: int = 2000
    ) -> tuple["Projection", np.ndarray]:
        """Learn the map on tiles spread over the tissue; also returns the components of every spot."""
        size = _SAMPLE_ENTRIES * len(layout) / expression.n_detected.sum()
        rows = layout.sample(int(np.clip(size, _FEWEST_SPOTS, _MOST_SPOTS)))
        x, batches = expression.normalized(layout.order[rows]), np.unique(layout.batches[rows], return_inverse=True)[1]
        members = sp.csr_array((np.ones(len(rows), np.float32), (batches, np.arange(len(rows)))))

        means, spreads = _batch_means(x, members), _spread_within_batches(x, members)
        # Zeros must stay zeros for the matrix to stay sparse, and a rare gene must keep its few counts.
        floors = np.minimum((means - _CLIP * spreads).min(0), 0)
        ceilings = (np.average(means, 0, members.sum(1)) + _CLIP * spreads + means.std(0)).astype(np.float32)
        _clip(x, floors, ceilings)
        means = _batch_means(x, members)
        covariance = _neighbour_covariance(x, subgraph(spatial_graph(layout), rows), means, members)
        usable = (expression.n_detected >= min(10, len(layout) // 100)) & (spreads > 0)
        usable = usable if usable.any() else expression.n_detected > 0
        spreads = np.where(spreads > 0, spreads, 1)
        signal = np.where(usable, np.maximum(covariance / spreads**2, 1e-9), 0)
        genes = np.sort(np.argsort(-signal, kind="stable")[: min(n_genes, usable.sum())])
        scales = (signal[genes] ** _WEIGHT_POWER / spreads[genes]).astype(np.float32)

        x, means = x[:, genes], means[:, genes] * scales
        x.data *= scales[x.indices]
        axes = _leading_axes(x, members, means, n_components)
        overall = np.average(means, 0, members.sum(1)).astype(np.float32)
        projection = cls(genes, floors[genes], ceilings[genes], scales, axes, overall, np.empty(0))
        z = x @ axes - overall @ axes if len(rows) == len(layout) else projection._project(expression, layout)
        z, projection.anchors = _corrected(z, expression, layout, None)
        return projection, z

    def transform(self, expression: Expression, layout: Layout) -> np.ndarray:
        """The components of new spots, shape (spots, components), each batch moved onto the training tissue."""
        return _corrected(self._project(expression, layout), expression, layout, self.anchors)[0]

    def weights(self, n_genes: int) -> np.ndarray:
        """How much the components rely on each of all ``n_genes`` columns."""
        return np.bincount(self.genes, np.square(self.axes).sum(1) + 1e-12, n_genes)

    def _project(self, expression: Expression, layout: Layout) -> np.ndarray:
        present = expression.present[self.genes]
        axes = self.axes * present[:, None]
        if not present.all():
            # Least squares on the genes at hand; plain projection would shrink every spot towards the mean.
            axes = axes @ np.linalg.inv(0.99 * axes.T @ axes + 0.01 * np.eye(axes.shape[1], dtype=np.float32))
        project = partial(_project_chunk, projection=self, axes=axes, scale=expression.scale)
        return expression.matrix.stack(project, expression.sizes, to=layout.rank)


def _project_chunk(
    chunk: sp.csr_array, sizes: np.ndarray, *, projection: Projection, axes: np.ndarray, scale: str
) -> np.ndarray:
    x = normalize(chunk, sizes, scale)
    x = x[:, projection.genes] if len(projection.genes) < x.shape[1] else x
    _clip(x, projection.floors, projection.ceilings)
    return x @ (projection.scales[:, None] * axes) - projection.means @ axes


def _corrected(
    z: np.ndarray, expression: Expression, layout: Layout, anchors: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each batch's shift in place. An empty spot says nothing, so it is put at its batch's mean."""
    empty = expression.empty[layout.order]
    z[empty] = 0
    members = sp.csc_array((~empty, layout.batches, np.arange(len(z) + 1)), dtype=np.float32)
    z[empty] = (members @ z / np.maximum(members.sum(1), 1)[:, None])[layout.batches[empty]]
    shifts, anchors = batch_shifts(z, layout, anchors)
    for column, shift in zip(z.T, shifts.T, strict=True) if shifts.any() else ():
        column -= shift[layout.batches]
    return z, anchors


def _clip(x: sp.csr_array, floors: np.ndarray, ceilings: np.ndarray) -> None:
    np.minimum(x.data, np.maximum(ceilings, 0)[x.indices], out=x.data)
    if floors.any() and x.data.min(initial=0) < 0:
        np.maximum(x.data, floors[x.indices], out=x.data)


def _batch_means(x: sp.csr_array, members: sp.csr_array) -> np.ndarray:
    """Shape (batches, genes)."""
    return (members @ x).toarray() / members.sum(1)[:, None]


def _spread_within_batches(x: sp.csr_array, members: sp.csr_array) -> np.ndarray:
    """Each gene's pooled standard deviation; 0 where it is only rounding error."""
    wide = x.astype(np.float64)
    means = _batch_means(wide, members)
    wide.data **= 2
    squares = wide.sum(0) / x.shape[0]
    variances = squares - np.average(means**2, 0, members.sum(1))
    return np.sqrt(variances * (variances > 1e-10 * squares)).astype(np.float32)


def _neighbour_covariance(x: sp.csr_array, graph: sp.csr_array, means: np.ndarray, members: sp.csr_array) -> np.ndarray:
    """For each gene, the mean over edges (i, j) of (x_i - batch mean)(x_j - batch mean)."""
    upper = sp.triu(graph, 1, format="csr")
    degrees = members @ sp.diags_array(graph.sum(1))
    products = x.multiply(upper @ x).T @ np.ones(x.shape[0])
    centring = (means * ((degrees @ x).toarray() - means * degrees.sum(1)[:, None] / 2)).sum(0)
    return (products - centring) / max(upper.nnz, 1)


def _leading_axes(x: sp.csr_array, members: sp.csr_array, means: np.ndarray, n: int) -> np.ndarray:
    """Right singular vectors of ``x`` less its batch means, by subspace iteration from a fixed start."""
    values = x.toarray() if x.nnz > _DENSE_FROM * np.prod(x.shape) else x

    def scores(axes: np.ndarray) -> np.ndarray:
        return values @ axes - members.T @ (means @ axes)

    width = min(n + _SPARE_DIMENSIONS, x.shape[1])
    axes = np.random.default_rng(0).standard_normal((x.shape[1], width), np.float32)
    for _ in range(_POWER_STEPS + 1):
        z = scores(axes)
        axes = scipy.linalg.qr(values.T @ z - means.T @ (members @ z), mode="economic")[0]
    return axes @ principal_axes(scores(axes))[:, :n]
