"""A linear map from a spot's measurements to the components that vary across space."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import matmul
from typing import Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Expression, Layout, even_ranges, normalize
from spotweave.graph import spatial_graph, subgraph
from spotweave.integrate import Integration, IntegrationSettings, find_pieces

from ._axes import leading_axes
from ._batched import BatchedMatrix
from ._depth import DepthOffsets
from ._residuals import Residuals

_BLOCK = 2**16


@dataclass(frozen=True)
class ProjectionSettings:
    """The constants of a `Projection`.

    Attributes
    ----------
    n_components, n_genes
        Components to keep, and genes to compute them from.
    clip_deviations
        Each gene is clipped this many standard deviations from its mean.
    signal_power
        Each gene is weighted by its covariance between neighbours, to this power.
    signal_errors
        A covariance under this many standard errors may be chance, and counts as exactly that much. Choosing genes by
        chance covariances would make noise look spatial.
    correct_depth
        Whether to subtract the `DepthOffsets`, and to give shallow spots less say in the axes.
    n_batch_axes
        The axes also describe the gaps between batches, along up to this many directions. A gap in a direction in
        which no tissue varies is the evidence of a batch effect, and one between small cores may be their tissue.
    sample_entries, min_sample_spots, max_sample_spots
        The map is fitted on a sample with about this many non-zero entries, within these numbers of spots.
    """

    n_components: int = 30
    n_genes: int = 2000
    clip_deviations: float = 3.0
    signal_power: float = 0.1
    signal_errors: float = 3.0
    correct_depth: bool = True
    n_batch_axes: int = 4
    sample_entries: int = 2**23
    min_sample_spots: int = 8_000
    max_sample_spots: int = 60_000


@dataclass(frozen=True)
class Projection:
    """Principal components of the spatially variable genes, which are clipped and standardised within batches.

    The axes describe the variation within batches, and the largest gaps between them. The components still hold each
    batch's offset, unless the projection has an `integration` of its own.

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
    offsets
        What depth alone adds to the clipped values; None unless the values come from counts.
    integration
        Corrects the components' batches. A network needs that of its input, or it would pair spots by their batch.
    """

    genes: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    scales: np.ndarray
    axes: np.ndarray
    means: np.ndarray
    offsets: DepthOffsets | None
    integration: Integration | None = None

    @classmethod
    def fit_transform(
        cls, expression: Expression, layout: Layout, settings: ProjectionSettings
    ) -> tuple[Self, np.ndarray]:
        """Learn the map on tiles spread over the tissue; also returns the components of every spot."""
        rows, batch_sizes = _sample_by_batch(expression, layout, settings)
        sample = BatchedMatrix(expression.normalized(layout.order[rows]), batch_sizes)

        means, deviations = sample.moments()
        reach = settings.clip_deviations * deviations
        # Zeros must stay zeros for the matrix to stay sparse, and a rare gene must keep its few counts.
        floors = np.minimum((means - reach).min(0), 0)
        ceilings = (np.average(means, 0, batch_sizes) + reach + means.std(0)).astype(np.float32)
        _clip(sample.values, floors, ceilings)

        graph = subgraph(spatial_graph(layout), rows)
        covariances = sample.neighbor_covariances(graph, sample.means())
        genes, scales = _choose_genes(expression, covariances, deviations, graph.nnz // 2, settings)
        sample = BatchedMatrix(_columns(sample.values, genes), batch_sizes)

        if settings.correct_depth and expression.depths is not None:
            rates = expression.shares[genes] * expression.depth
            offsets = DepthOffsets.of_poisson(rates, ceilings[genes], expression.depths[~expression.empty])
            residuals = Residuals.without_depth(sample, scales, offsets, expression.depths[layout.order[rows]])
        else:
            offsets = None
            residuals = Residuals.within_batches(sample, scales)
        axes = leading_axes(residuals.with_gaps(batch_sizes, settings.n_batch_axes), settings.n_components)

        overall_means = np.average(residuals.profiles[: len(batch_sizes)], 0, batch_sizes).astype(np.float32) * scales
        projection = cls(genes, floors[genes], ceilings[genes], scales, axes, overall_means, offsets)
        if len(rows) < len(layout):
            return projection, projection.transform(expression, layout)
        components = projection._project_clipped(sample.values, axes)[np.argsort(rows)]
        return projection, projection._corrected(components, [axes] * len(expression.panels), expression, layout)

    @classmethod
    def fit_integrated(
        cls, expression: Expression, layout: Layout, settings: ProjectionSettings, correction: IntegrationSettings
    ) -> tuple[Self, np.ndarray]:
        """As `fit_transform`, for a projection that corrects its own batches."""
        projection, components = cls.fit_transform(expression, layout, settings)
        integration, integrated = Integration.fit_transform(components, layout, correction)
        return replace(projection, integration=integration), integrated.at()

    def transform(self, expression: Expression, layout: Layout) -> np.ndarray:
        """The components of any spots, each from the genes that its slice measured; shape (spots, components)."""
        panels = expression.panels
        axes = [self._axes_on(measured[self.genes]) for measured in panels.measured]
        project = partial(self._project_chunk, axes=axes, scale=expression.scale)
        components = expression.matrix.stack(project, expression.sizes, panels.codes, to=layout.rank)
        components = self._corrected(components, axes, expression, layout)
        return components if self.integration is None else self.integration.transform(components, layout).at()

    def gene_weights(self, n_genes: int) -> np.ndarray:
        """How much the components rely on each of all ``n_genes`` columns."""
        return np.bincount(self.genes, np.square(self.axes).sum(1) + 1e-12, n_genes)

    def _axes_on(self, present: np.ndarray) -> np.ndarray:
        """The map from the ``present`` ones among the genes to the components."""
        axes = self.axes * present[:, None]
        if present.all():
            return axes
        # Least squares on the genes at hand; plain projection would shrink every spot towards the mean.
        return axes @ np.linalg.inv(0.99 * axes.T @ axes + 0.01 * np.eye(axes.shape[1], dtype=np.float32))

    def _project_chunk(
        self, chunk: sp.csr_array, sizes: np.ndarray, panels: np.ndarray, *, axes: list[np.ndarray], scale: str
    ) -> np.ndarray:
        x = _columns(normalize(chunk, sizes, scale), self.genes)
        _clip(x, self.floors, self.ceilings)
        return _by_panel(self._project_clipped, x, panels, axes)

    def _project_clipped(self, x: sp.csr_array, axes: np.ndarray) -> np.ndarray:
        return x @ (self.scales[:, None] * axes) - self.means @ axes

    def _corrected(
        self, components: np.ndarray, axes: list[np.ndarray], expression: Expression, layout: Layout
    ) -> np.ndarray:
        """The components less the part that depth explains, and with empty spots filled; in place.

        ``axes`` are those of each panel.
        """
        depths = expression.depths
        if self.offsets is not None and depths is not None:
            tables = [self.offsets.table * self.scales @ own_axes for own_axes in axes]
            for rows in even_ranges(len(layout), _BLOCK):
                stored = layout.order[rows]
                weights = self.offsets.weights(depths[stored])
                components[rows] -= _by_panel(matmul, weights, expression.panels.codes[stored], tables)
        return _fill_empty_spots(components, expression, layout)


def _by_panel(
    function: Callable[[sp.csr_array, np.ndarray], np.ndarray],
    x: sp.csr_array,
    panels: np.ndarray,
    maps: list[np.ndarray],
) -> np.ndarray:
    """``function(x, map)``, where each row of ``x`` takes the map of its own panel."""
    if len(maps) == 1:
        return function(x, maps[0])
    result = np.empty((x.shape[0], maps[0].shape[1]), np.float32)
    for panel in np.unique(panels):
        rows = np.flatnonzero(panels == panel)
        result[rows] = function(x[rows], maps[panel])
    return result


def _sample_by_batch(
    expression: Expression, layout: Layout, settings: ProjectionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a sample, sorted by batch, and their number in each. Each piece of a slice may be a batch."""
    affordable = settings.sample_entries * len(layout) / expression.n_detected.sum()
    rows = layout.sample(int(np.clip(affordable, settings.min_sample_spots, settings.max_sample_spots)))
    batches = find_pieces(layout).codes[rows]
    return rows[np.argsort(batches, kind="stable")], np.unique(batches, return_counts=True)[1]


def _choose_genes(
    expression: Expression, covariances: np.ndarray, deviations: np.ndarray, n_edges: int, settings: ProjectionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The genes that neighbours share most, then the commonest; and the factor that standardises and weights each."""
    fewest_spots = min(10, len(expression.empty) // 100)
    usable = expression.shared & (expression.n_detected >= fewest_spots) & (deviations > 0)
    if not usable.any():
        usable = expression.shared & (expression.n_detected > 0)
    deviations = np.where(deviations > 0, deviations, 1)
    chance = settings.signal_errors / np.sqrt(max(n_edges, 1))
    signals = np.where(usable, np.maximum(covariances / deviations**2, chance + 1e-9), 0)
    ranked = np.lexsort((-deviations, -expression.n_detected, -signals))
    genes = np.sort(ranked[: min(settings.n_genes, usable.sum())])
    scales = signals[genes] ** settings.signal_power / deviations[genes]
    return genes, scales.astype(np.float32)


def _fill_empty_spots(components: np.ndarray, expression: Expression, layout: Layout) -> np.ndarray:
    """An empty spot says nothing, so it is put at the mean of its batch, in place."""
    empty = expression.empty[layout.order]
    if empty.any():
        components[empty] = 0
        members = sp.csc_array((~empty, layout.batches, np.arange(len(layout) + 1)), dtype=np.float32)
        batch_means = members @ components / np.maximum(members.sum(1), 1)[:, None]
        components[empty] = batch_means[layout.batches[empty]]
    return components


def _columns(x: sp.csr_array, genes: np.ndarray) -> sp.csr_array:
    return x[:, genes] if len(genes) < x.shape[1] else x


def _clip(x: sp.csr_array, floors: np.ndarray, ceilings: np.ndarray) -> None:
    np.minimum(x.data, np.maximum(ceilings, 0).take(x.indices), out=x.data)
    if floors.any() and x.data.min(initial=0) < 0:
        np.maximum(x.data, floors.take(x.indices), out=x.data)
