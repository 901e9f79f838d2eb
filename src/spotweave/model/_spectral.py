"""The closed-form model."""

from typing import Any

import numpy as np
import pandas as pd

from spotweave.data import DEFAULT_BUDGET, Tissue
from spotweave.graph import mean_operator, spatial_graph
from spotweave.spectral import Projection

from ._base import DomainModel


class Spectral(DomainModel):
    """Closed-form spatial components."""

    embedding_key = "X_spectral"

    def __init__(
        self,
        adata: Any,
        *,
        n_latent: int = 30,
        n_genes: int = 2000,
        memory_budget: int | str = DEFAULT_BUDGET,
        table_key: str | None = None,
    ) -> None:
        super().__init__(adata, n_latent=n_latent, n_genes=n_genes, memory_budget=memory_budget, table_key=table_key)

    def train(self, *, seed: int = 0) -> None:
        """Fit."""
        tissue = self._read_training_data()
        p = Projection.fit(tissue.expression, tissue.layout, self.options["n_latent"], self.options["n_genes"])
        latent = mean_operator(spatial_graph(tissue.layout)) @ p.transform(tissue.expression, tissue.layout)
        history = {"spatial_variance": pd.DataFrame({"spatial_variance": latent.var(0)}).rename_axis("component")}
        self._finish_training(tissue, latent, {"projection": vars(p)}, p.weights(len(tissue.expression.names)), history)

    def _embed(self, tissue: Tissue) -> np.ndarray:
        return mean_operator(spatial_graph(tissue.layout)) @ Projection(**self.fitted_["projection"]).transform(
            tissue.expression, tissue.layout
        )

    def _denoise(self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        x = tissue.counts()[:, genes].toarray() / tissue.sizes[:, None]
        z = np.column_stack([latent, np.ones(len(latent))])
        return np.maximum(z[rows] @ np.linalg.lstsq(z, x)[0], 1e-3)
