"""The closed-form model."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from spotweave.data import DEFAULT_BUDGET, Tissue
from spotweave.spectral import Projection, Rates, posterior_rates, rate_predictors

from ._base import DomainModel


class Spectral(DomainModel):
    """The default model: principal components of the spatially variable genes, smoothed along the tissue's grain.

    It has a closed form, so it needs no iterations and no seed, and it applies as it is to new slices.

    Parameters
    ----------
    adata
        Data registered with `setup_anndata` or `setup_mudata`.
    n_components
        Principal components of each spot before smoothing. The embedding is the leading 15 of the smoothed ones.
    n_genes
        Genes to use: those that neighbouring spots share most.
    memory_budget
        Bounds the chunks in which the expression is read, and the tables that `get_normalized_expression` returns.
    table_key
        The table of a SpatialData that has several.

    Examples
    --------
    >>> sw.model.Spectral.setup_anndata(adata, slice_key="slice")
    >>> model = sw.model.Spectral(adata)
    >>> model.train()
    >>> model.fit_domains(7).annotate()
    """

    embedding_key = "X_spectral"

    def __init__(
        self,
        adata: Any,
        *,
        n_components: int = 30,
        n_genes: int = 2000,
        memory_budget: int | str = DEFAULT_BUDGET,
        table_key: str | None = None,
    ) -> None:
        sizes = {"n_components": n_components, "n_genes": n_genes}
        for name, size in sizes.items():
            if not isinstance(size, Integral) or size < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}.")
        super().__init__(adata, **sizes, memory_budget=memory_budget, table_key=table_key)

    def train(self, *, seed: int = 0, progress_bar: bool = True) -> None:
        """Fit the model. ``history`` then holds the variance of each component.

        Parameters
        ----------
        seed, progress_bar
            Taken so that all models are called alike. Nothing here is random, and only long steps show progress.
        """
        tissue = self._read_training_data()
        sizes = self.options["n_components"], self.options["n_genes"]
        projection, latent = Projection.fit_transform(tissue.expression, tissue.layout, *sizes)
        variance = pd.DataFrame({"variance": np.vecdot(latent.T, latent.T) / len(latent)}).rename_axis("component")
        weights = projection.weights(len(tissue.expression.names))
        self._finish_training(tissue, latent, {"projection": vars(projection)}, weights, {"variance": variance})

    def get_gene_embedding(self) -> pd.DataFrame:
        """The loading of each gene that is used on each dimension of the embedding."""
        self._require_trained()
        projection = Projection(**self.fitted_["projection"])
        return self._gene_frame(projection.axes @ self._smoother.axes[: projection.axes.shape[1]], projection.genes)

    @property
    def _denoised_genes(self) -> np.ndarray:
        return np.arange(len(self._references[0].names))

    def _embedding_key_in(self, data: Any) -> str:
        # SnapATAC2 has an embedding of the same name, and leaves this key beside it.
        return "X_spectral_spotweave" if "spectral_eigenvalue" in data.uns else self.embedding_key

    def _embed(self, tissue: Tissue) -> np.ndarray:
        return Projection(**self.fitted_["projection"]).transform(tissue.expression, tissue.layout)

    def _representation(self, tissue: Tissue, latent: np.ndarray) -> np.ndarray:
        return self._field(tissue, latent)

    def _denoise(self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        # The regression is fitted on request, which keeps train() quick and serves any gene.
        tissue.require_counts("denoising")
        predictors = rate_predictors(latent, tissue.layout, len(self.fitted_["projection"]["genes"]))
        rates = Rates.fit(tissue, predictors, genes)
        values = posterior_rates(tissue, lambda spots: rates.predict(predictors[spots], slice(None)), rows, genes)
        values[:, ~tissue.expression.present[genes]] = np.nan
        return values
