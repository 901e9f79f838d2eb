"""A linear map from a spot's measurements to the components that vary across space."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from spotweave.data import Expression, Layout, normalize, row_range, row_ranges
from spotweave.domains import batch_shifts
from spotweave.graph import principal_axes, spatial_graph, subgraph

_CLIP = 3.0
_WEIGHT_POWER = 0.1
_SAMPLE_ENTRIES = 2**23
_FEWEST_SPOTS, _MOST_SPOTS = 8_000, 60_000
_BLOCK_ENTRIES = 2**19
_DENSE_FROM = 0.1  # The share of non-zero entries from which dense products are quicker.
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
        rows = rows[np.argsort(layout.batches[rows], kind="stable")]
        x, counts = expression.normalized(layout.order[rows]), np.unique(layout.batches[rows], return_counts=True)[1]

        means, spreads = _means_and_spreads(x, counts)
        # Zeros must stay zeros for the matrix to stay sparse, and a rare gene must keep its few counts.
        floors = np.minimum((means - _CLIP * spreads).min(0), 0)
        ceilings = (np.average(means, 0, counts) + _CLIP * spreads + means.std(0)).astype(np.float32)
        _clip(x, floors, ceilings)
        means = _batch_sums(x, x.data, counts) / counts[:, None].astype(np.float32)
        covariance = _neighbour_covariance(x, subgraph(spatial_graph(layout), rows), means, counts)
        usable = (expression.n_detected >= min(10, len(layout) // 100)) & (spreads > 0)
        usable = usable if usable.any() else expression.n_detected > 0
        spreads = np.where(spreads > 0, spreads, 1)
        signal = np.where(usable, np.maximum(covariance / spreads**2, 1e-9), 0)
        genes = np.sort(np.argsort(-signal, kind="stable")[: min(n_genes, usable.sum())])
        scales = (signal[genes] ** _WEIGHT_POWER / spreads[genes]).astype(np.float32)

        x, means = x[:, genes] if len(genes) < x.shape[1] else x, means[:, genes] * scales
        x.data *= scales.take(x.indices)
        axes, scores = _leading_axes(x, counts, means, n_components)
        overall = np.average(means, 0, counts).astype(np.float32)
        projection = cls(genes, floors[genes], ceilings[genes], scales, axes, overall, np.empty(0))
        if len(rows) == len(layout):
            z = (scores + np.repeat((means - overall) @ axes, counts, 0))[np.argsort(rows)]
        else:
            z = projection._project(expression, layout)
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
    if empty.any():
        z[empty] = 0
        members = sp.csc_array((~empty, layout.batches, np.arange(len(z) + 1)), dtype=np.float32)
        z[empty] = (members @ z / np.maximum(members.sum(1), 1)[:, None])[layout.batches[empty]]
    shifts, anchors = batch_shifts(z, layout, anchors)
    step = _BLOCK_ENTRIES // z.shape[1]
    for start in range(0, len(z), step):
        z[start : start + step] -= shifts[layout.batches[start : start + step]]
    return z, anchors


def _clip(x: sp.csr_array, floors: np.ndarray, ceilings: np.ndarray) -> None:
    np.minimum(x.data, np.maximum(ceilings, 0).take(x.indices), out=x.data)
    if floors.any() and x.data.min(initial=0) < 0:
        np.maximum(x.data, floors.take(x.indices), out=x.data)


def _batch_sums(x: sp.csr_array, entries: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sums of ``entries``, laid out as those of ``x``, over runs of ``counts`` rows; shape (runs, genes)."""
    # Run together, the rows repeat their columns, and toarray() adds up repeats.
    pointers = x.indptr[np.append(0, counts.cumsum())]
    return sp.csr_array((entries, x.indices, pointers), (len(counts), x.shape[1])).toarray()


def _means_and_spreads(x: sp.csr_array, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean in each batch, and its pooled standard deviation: 0 where that is only rounding error."""
    entries = x.data.astype(np.float64)
    means = _batch_sums(x, entries, counts) / counts[:, None]
    squares = _batch_sums(x, np.square(entries, out=entries), counts).sum(0) / x.shape[0]
    variances = squares - np.average(means**2, 0, counts)
    return means.astype(np.float32), np.sqrt(variances * (variances > 1e-10 * squares)).astype(np.float32)


def _neighbour_covariance(x: sp.csr_array, graph: sp.csr_array, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each gene, the mean over edges (i, j) of (x_i - batch mean)(x_j - batch mean)."""
    upper, (n_spots, n_genes) = sp.triu(graph, 1, format="csr"), x.shape
    products = np.zeros(n_genes)
    for rows in row_ranges(n_genes * np.arange(n_spots + 1), _BLOCK_ENTRIES):
        own, edges = row_range(x, rows), row_range(upper, rows)
        neighbours = x[edges.indices]
        around = _batch_sums(neighbours, neighbours.data, np.diff(edges.indptr))
        products += np.einsum("ij,ij->j", own.toarray(), around)
    members = sp.csr_array((np.ones(n_spots, np.float32), np.arange(n_spots), np.append(0, counts.cumsum())))
    touches = members @ graph  # How many neighbours each spot has in each batch.
    touched = x[touches.indices]
    touched.data *= np.repeat(touches.data, np.diff(touched.indptr))
    sums = _batch_sums(touched, touched.data, np.diff(touches.indptr))
    return (products - (means * (sums - touches @ members.T @ means / 2)).sum(0)) / max(upper.nnz, 1)


def _leading_axes(x: sp.csr_array, counts: np.ndarray, means: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Right singular vectors of ``x`` less its batch means, and the spots' scores on them.

    They are found by subspace iteration from a fixed start.
    """
    values = x.toarray() if x.nnz > _DENSE_FROM * np.prod(x.shape) else x
    width, starts = min(n + _SPARE_DIMENSIONS, x.shape[1]), counts.cumsum() - counts
    axes = np.random.default_rng(0).standard_normal((x.shape[1], width), np.float32)
    z = values @ axes - np.repeat(means @ axes, counts, 0)
    for _ in range(_POWER_STEPS + 1):
        axes = scipy.linalg.qr((z.T @ values - np.add.reduceat(z, starts).T @ means).T, mode="economic")[0]
        z = values @ axes - np.repeat(means @ axes, counts, 0)
    turn = principal_axes(z)[:, :n]
    return axes @ turn, z @ turn
