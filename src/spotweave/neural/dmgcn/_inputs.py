"""From a tissue to DMGCN's inputs and its two graphs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Layout, Tissue, only_columns
from spotweave.embed import Projection, variable_genes
from spotweave.graph import mean_operator, nearest_neighbors, neighbor_graph, spatial_graph
from spotweave.messages import announce
from spotweave.pipeline import PipelineSettings

from ._batches import TwoGraphs
from ._settings import DMGCNSettings

_N_COMPONENTS = 30
_TARGET_SUM = 1e4
_MOST_SCALED = 10


@dataclass(frozen=True)
class GeneScaling:
    """The published inputs: counts as they are, rescaled to 10,000 a spot, or rescaled and standardised.

    Attributes
    ----------
    shares
        Each gene's share of the rescaled counts; None if they are not rescaled.
    deviations
        Each gene's standard deviation after rescaling; None if they are not standardised.
    means
        Each gene's mean input, which stands in for a gene that new data lack.
    """

    shares: np.ndarray | None
    deviations: np.ndarray | None
    means: np.ndarray

    @classmethod
    def fit_transform(cls, counts: sp.csr_array, kind: str) -> tuple[Self, sp.csr_array]:
        """Measure the scales for one ``kind`` of inputs; also returns those inputs."""
        values = counts.copy()
        n_spots, n_genes = counts.shape
        shares = deviations = None
        if kind != "counts":
            _to_shares(values)
            shares = values.sum(0) / values.sum()
            values.data *= _TARGET_SUM
        if kind == "scaled":
            means = np.bincount(values.indices, values.data, n_genes) / n_spots
            mean_squares = np.bincount(values.indices, values.data**2, n_genes) / n_spots
            deviations = np.sqrt(np.maximum(mean_squares - means**2, 1e-6)).astype(np.float32)
            _standardize(values, deviations)
        return cls(shares, deviations, values.sum(0) / n_spots), values

    def transform(self, counts: sp.csr_array, present: np.ndarray) -> sp.csr_array:
        """The inputs of new spots, in which only the ``present`` genes were measured."""
        values = counts.copy()
        if self.shares is not None:
            _to_shares(values)
            values.data *= _TARGET_SUM * (1 - self.shares[~present].sum())
        if self.deviations is not None:
            _standardize(values, self.deviations)
        return values


@dataclass(frozen=True)
class DMGCNInputs:
    """How a tissue is prepared. A part that the settings do not call for is None.

    Attributes
    ----------
    genes
        The genes that the decoder gives, as columns of the expression.
    projection
        Gives the closed-form components: the inputs, or else only the space in which feature neighbours are sought.
    spread
        The root mean square of the components, if they are the inputs.
    scaling
        How genes become the inputs, if they do.
    seed
        Seed of the approximate search for feature neighbours.
    """

    genes: np.ndarray
    projection: Projection | None
    spread: float | None
    scaling: GeneScaling | None
    seed: int

    @classmethod
    def fit_transform(
        cls, tissue: Tissue, settings: DMGCNSettings, pipeline: PipelineSettings, seed: int
    ) -> tuple[Self, TwoGraphs, sp.csr_array]:
        """Choose the genes and measure the scales; also returns the training inputs, and the genes' counts."""
        layout = tissue.layout
        sizes = replace(pipeline.projection, n_components=_N_COMPONENTS, n_genes=settings.n_genes)
        if settings.inputs == "components":
            projection, vectors = Projection.fit_integrated(tissue.expression, layout, sizes, pipeline.integration)
            spread = float(np.sqrt(np.square(vectors).mean(dtype=float))) or 1.0
            inputs = cls(projection.genes, projection, spread, None, seed)
            data = inputs._on_graphs((vectors / spread).astype(np.float32), vectors, None, layout, settings)
            return inputs, data, tissue.gene_counts(inputs.genes)

        genes = variable_genes(tissue, settings.n_genes, flavor="seurat_v3", min_spots=settings.min_spots)
        counts = tissue.gene_counts(genes)
        scaling, values = GeneScaling.fit_transform(counts, settings.inputs)
        # Raw genes would pair spots by batch, and many spots of them do not fit in memory.
        if layout.n_batches > 1 or 8 * len(layout) * len(genes) > tissue.budget:
            neighbor_space, points = Projection.fit_integrated(tissue.expression, layout, sizes, pipeline.integration)
        else:
            neighbor_space = None
            points = values.toarray()
        inputs = cls(genes, neighbor_space, None, scaling, seed)
        return inputs, inputs._on_graphs(values, points, None, layout, settings), counts

    def transform(self, tissue: Tissue, settings: DMGCNSettings) -> TwoGraphs:
        """The inputs of new spots, on graphs of their own."""
        if self.scaling is None:
            assert self.projection is not None
            vectors = self.projection.transform(tissue.expression, tissue.layout)
            return self._on_graphs((vectors / self.spread).astype(np.float32), vectors, None, tissue.layout, settings)
        present = tissue.expression.shared[self.genes]
        counts = only_columns(tissue.gene_counts(self.genes), present)
        values = self.scaling.transform(counts, present)
        points = (
            values.toarray() if self.projection is None else self.projection.transform(tissue.expression, tissue.layout)
        )
        return self._on_graphs(values, points, self.scaling.means * ~present, tissue.layout, settings)

    @announce("Finding neighbours in expression")
    def _on_graphs(
        self,
        values: np.ndarray | sp.csr_array,
        points: np.ndarray,
        fill: np.ndarray | None,
        layout: Layout,
        settings: DMGCNSettings,
    ) -> TwoGraphs:
        """The inputs ``values`` with both graphs. Feature neighbours are the nearest ``points`` by cosine distance."""
        spatial = spatial_graph(layout, settings.n_neighbors)
        average = mean_operator(spatial)
        for _ in range(settings.feature_smoothing):
            points = average @ points
        points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
        feature = neighbor_graph(nearest_neighbors(points, settings.n_feature_neighbors, seed=self.seed))
        return TwoGraphs(values, {"spatial": spatial, "feature": feature}, settings.normalize_graphs, fill)


def _to_shares(values: sp.csr_array) -> None:
    values.data /= np.repeat(values.sum(1), np.diff(values.indptr))


def _standardize(values: sp.csr_array, deviations: np.ndarray) -> None:
    values.data = np.minimum(values.data / deviations[values.indices], _MOST_SCALED)
