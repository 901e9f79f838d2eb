"""From a tissue to what stHGCL trains on."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from spotweave.data import Layout, Tissue, normalize, only_columns
from spotweave.embed import Projection, genes_seen_in, variable_genes
from spotweave.graph import mean_operator, spatial_graph
from spotweave.pipeline import PipelineSettings

from ._settings import STHGCLSettings

_START_SPREAD = 2.0  # Root mean square distance of the starting embedding from its centre, on the margin's scale.
_FEATURE_HOPS = 2
_PCA_SPOTS = 20_000


class Prepared(NamedTuple):
    """The inputs of one tissue.

    Attributes
    ----------
    values
        Equations 1 and 2 on the model's genes, shape (spots, genes).
    features
        The space in which triplets are sought, shape (spots, components).
    start
        Where the spots start, unless that is at random.
    """

    values: sp.csr_array
    features: np.ndarray
    start: np.ndarray | None


@dataclass(frozen=True)
class STHGCLInputs:
    """How a tissue is prepared. A part that the settings do not call for is None.

    Attributes
    ----------
    genes
        The gene nodes, as columns of the expression.
    projection, spread
        Gives the closed-form components, and their spread after averaging over space.
    depth
        The median library size on the model's genes, for ``renormalize``.
    loadings
        Principal axes of the expression, shape (genes, components), for ``triplet_space="expression"``.
    """

    genes: np.ndarray
    projection: Projection | None
    spread: float | None
    depth: float | None
    loadings: np.ndarray | None

    @classmethod
    def fit_transform(
        cls, tissue: Tissue, settings: STHGCLSettings, pipeline: PipelineSettings
    ) -> tuple[Self, Prepared]:
        """Choose the genes and measure the scales; also returns the training inputs."""
        usable = genes_seen_in(tissue, settings.min_spots)
        projection = vectors = spread = averaged = None
        if settings.init == "spectral" or "spatial" in (settings.gene_selection, settings.triplet_space):
            sizes = replace(pipeline.projection, n_components=settings.n_latent, n_genes=settings.n_genes)
            projection, vectors = Projection.fit_integrated(
                tissue.expression, tissue.layout, sizes, pipeline.integration
            )
            averaged = _averaged(vectors, tissue.layout)
            spread = float(np.sqrt(averaged.var(0).sum())) or 1.0
        if settings.gene_selection == "spatial":
            assert projection is not None
            genes = _most_spatial(usable, projection, tissue, settings.n_genes)
        else:
            genes = variable_genes(
                tissue, settings.n_genes, flavor=settings.gene_selection, min_spots=settings.min_spots
            )

        values = _logs(tissue, genes, settings)
        depth = None
        if settings.renormalize and tissue.expression.scale in ("counts", "log"):
            totals = values.expm1().sum(1)
            depth = float(np.median(totals[totals > 0]))
        values = _renormalized(values, depth)
        loadings = _loadings(values, tissue.layout, settings.n_pcs) if settings.triplet_space == "expression" else None
        inputs = cls(genes, projection, spread, depth, loadings)
        return inputs, inputs._prepared(values, vectors, averaged, settings)

    def transform(self, tissue: Tissue, settings: STHGCLSettings) -> Prepared:
        """The inputs of new spots."""
        vectors = averaged = None
        if self.projection is not None:
            vectors = self.projection.transform(tissue.expression, tissue.layout)
            averaged = _averaged(vectors, tissue.layout)
        values = _renormalized(_logs(tissue, self.genes, settings), self.depth)
        return self._prepared(values, vectors, averaged, settings)

    def _prepared(
        self, values: sp.csr_array, vectors: np.ndarray | None, averaged: np.ndarray | None, settings: STHGCLSettings
    ) -> Prepared:
        features = averaged if self.loadings is None else values @ self.loadings
        assert features is not None
        if settings.init == "random" or vectors is None:
            return Prepared(values, features, None)
        return Prepared(values, features, vectors * _START_SPREAD / self.spread)


def _logs(tissue: Tissue, genes: np.ndarray, settings: STHGCLSettings) -> sp.csr_array:
    """Equations 1 and 2."""
    sizes = tissue.sizes.copy()
    if settings.median_depth == "slice":
        filled = ~tissue.empty
        for rows in tissue.layout.slice_rows:
            if filled[rows].any():
                sizes[rows] /= np.median(sizes[rows][filled[rows]])
    return only_columns(tissue.gene_logs(genes, sizes), tissue.expression.shared[genes])


def _renormalized(logs: sp.csr_array, depth: float | None) -> sp.csr_array:
    return logs if depth is None else normalize(logs, logs.expm1().sum(1) / depth, "log")


def _averaged(vectors: np.ndarray, layout: Layout) -> np.ndarray:
    average = mean_operator(spatial_graph(layout))
    for _ in range(_FEATURE_HOPS):
        vectors = average @ vectors
    return vectors


def _most_spatial(usable: np.ndarray, projection: Projection, tissue: Tissue, n_genes: int) -> np.ndarray:
    """The usable genes on which the components rely most, and then the commonest."""
    n_detected = tissue.expression.n_detected
    weights = projection.gene_weights(len(n_detected))
    ranking = np.lexsort((-n_detected[usable], -weights[usable]))
    return np.sort(usable[ranking[:n_genes]])


def _loadings(values: sp.csr_array, layout: Layout, n_pcs: int) -> np.ndarray:
    sample = values[layout.sample(_PCA_SPOTS)].toarray()
    sample -= sample.mean(0)
    _, _, axes = randomized_svd(sample, min(n_pcs, *sample.shape), n_iter=4, random_state=0)
    return axes.T
