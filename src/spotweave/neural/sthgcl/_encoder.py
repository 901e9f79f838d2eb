"""What stHGCL learns, and how it places new slices among its frozen genes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from spotweave.data import Layout, Tissue
from spotweave.denoise import Rates, posterior_rates, rate_predictors
from spotweave.graph import interleaved
from spotweave.neural import Hardware, Tensors, seeded
from spotweave.pipeline import Encoded, PipelineSettings

from ._batches import SpotGeneGraph
from ._inputs import STHGCLInputs
from ._module import STHGCLModule
from ._settings import STHGCLPlan, STHGCLSettings
from ._training import Partner, Training, spatial_operator

_N_PARTNERS = 3


@dataclass(frozen=True)
class STHGCLEncoder:
    """The trained stHGCL. Its vectors are those of the first stage, because the pipeline learns its own smoothing.

    Attributes
    ----------
    settings, plan
        How it was built and trained. New slices are placed by the same training.
    inputs
        How a tissue is prepared.
    network
        The parameters of the `STHGCLModule`.
    gene_vectors
        What `STHGCLModule.encode_genes` gave after training, shape (2, genes, latent).
    population
        The spots over which the genes' degrees were counted.
    partners
        Spots of the largest slices.
    rates
        The regression of counts on the vectors.
    n_slices
        The number of training slices.
    """

    settings: STHGCLSettings
    plan: STHGCLPlan
    inputs: STHGCLInputs
    network: dict[str, np.ndarray]
    gene_vectors: np.ndarray
    population: float
    partners: list[Partner]
    rates: Rates
    n_slices: int

    @classmethod
    def fit_transform(
        cls, tissue: Tissue, settings: STHGCLSettings, plan: STHGCLPlan, pipeline: PipelineSettings, hardware: Hardware
    ) -> Encoded[Self]:
        """Train on a tissue."""
        tissue.require_counts("STHGCL")
        layout = tissue.layout
        inputs, prepared = STHGCLInputs.fit_transform(tissue, settings, pipeline)
        present = tissue.expression.present[inputs.genes]
        graph = SpotGeneGraph(prepared.values, layout, present, pool_slices=settings.pool_slices)
        training = Training.prepare(tissue, prepared, graph, settings, plan, hardware)
        history = training.run(hardware)
        latent, gene_vectors = training.vectors()
        encoder = cls(
            settings=settings,
            plan=plan,
            inputs=inputs,
            network={name: values.numpy() for name, values in training.module.state_dict().items()},
            gene_vectors=gene_vectors,
            population=len(layout) / len(graph.parts),
            partners=_partners(prepared.features, latent, layout, settings),
            rates=Rates.fit(tissue, rate_predictors(latent, layout, len(inputs.genes)), inputs.genes),
            n_slices=len(layout.slice_rows),
        )
        return Encoded(encoder, latent, history)

    def transform(self, tissue: Tissue) -> np.ndarray:
        """The vectors of new spots: the same training, with all but their own spots and batches frozen."""
        tissue.require_counts("STHGCL")
        prepared = self.inputs.transform(tissue, self.settings)
        present = tissue.expression.shared[self.inputs.genes]
        graph = SpotGeneGraph(
            prepared.values, tissue.layout, present, pool_slices=self.settings.pool_slices, population=self.population
        )
        hardware = Hardware(progress_bar=False)
        training = Training.prepare(tissue, prepared, graph, self.settings, self.plan, hardware, self.partners)
        training.module.freeze(self._tensors(), torch.tensor(self.gene_vectors))
        training.run(hardware, self.partners)
        latent, _ = training.vectors()
        return latent

    def embedding(self, latent: np.ndarray, views: np.ndarray, smoothed: np.ndarray, layout: Layout) -> np.ndarray:
        """The second stage of the vectors and the views."""
        return _second_stage(np.hstack([latent, views]), layout, self.settings)

    def gene_weights(self, n_genes: int) -> np.ndarray:
        """Half for the components, if there are any, and the rest shared evenly by the gene nodes."""
        weights = np.zeros(n_genes)
        if self.inputs.projection is not None:
            weights += self.inputs.projection.gene_weights(n_genes)
        weights[self.inputs.genes] += (weights.sum() or 1) / len(self.inputs.genes)
        return weights

    def denoised_genes(self, n_genes: int) -> np.ndarray:
        """The gene nodes."""
        return self.inputs.genes

    def denoise(
        self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray, *, known_batches: bool
    ) -> np.ndarray:
        """The regression's rates, updated by each spot's own counts."""
        columns = np.searchsorted(self.inputs.genes, genes)
        predictors = rate_predictors(latent, tissue.layout, len(self.inputs.genes))
        return posterior_rates(tissue, lambda spots: self.rates.predict(predictors[spots], columns), rows, genes)

    def module(self) -> STHGCLModule:
        """A copy of the trained network."""
        state = self._tensors()
        n_spots = len(state.get("spots", ()))
        n_batches = len(state.get("gene_offsets", state.get("batch_offsets", ())))
        with seeded(0):
            module = STHGCLModule(n_spots, len(self.inputs.genes), n_batches, self.settings)
        module.load_state_dict(state, strict=False)
        return module.eval()

    def _tensors(self) -> Tensors:
        return {name: torch.tensor(values) for name, values in self.network.items()}


def _second_stage(vectors: np.ndarray, layout: Layout, settings: STHGCLSettings) -> np.ndarray:
    """Equation 7."""
    operator = spatial_operator(layout, settings)
    for _ in range(settings.n_spatial_layers):
        vectors = operator @ vectors
    return vectors


def _partners(features: np.ndarray, latent: np.ndarray, layout: Layout, settings: STHGCLSettings) -> list[Partner]:
    if not (settings.triplet_weight and settings.n_mutual):
        return []
    embedding = _second_stage(latent, layout, settings)
    kept = [rows.start + interleaved(rows.stop - rows.start)[0] for rows in layout.slice_rows[:_N_PARTNERS]]
    return [Partner(features[rows], embedding[rows]) for rows in kept]
