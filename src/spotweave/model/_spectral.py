"""The closed-form model."""

from dataclasses import replace
from functools import partial
from numbers import Integral

import pandas as pd

from spotweave.data import DEFAULT_BUDGET, Container, Table
from spotweave.pipeline import PipelineSettings, SpectralEncoder

from ._base import DomainModel
from ._habits import explains_habits


class Spectral(DomainModel[SpectralEncoder]):
    """The default model: principal components of the spatially variable genes, smoothed along the tissue's layers.

    It has a closed form, so it needs no iterations and no seed, and it applies as it is to new slices.

    Parameters
    ----------
    adata
        Data registered with `setup_anndata` or `setup_mudata`.
    n_components
        Principal components of each spot before smoothing. The embedding is the leading 15 of the smoothed ones.
        Twice as many are used for a large cohort of tumours, each of which takes up one.
    n_genes
        Genes to use: those that neighbouring spots share most.
    memory_budget
        Bounds the chunks in which the expression is read, and the tables that `get_normalized_expression` returns.
    n_jobs
        Threads to use; -1 for all cores. None means as many as NumPy may use, up to 8.
    table_key
        The table of a SpatialData that has several.
    pipeline
        Other constants for the stages, for those who study the method itself.

    Examples
    --------
    >>> sw.model.Spectral.setup_anndata(adata, slice_key="slice")
    >>> model = sw.model.Spectral(adata)
    >>> model.train()
    >>> model.fit_domains(7).annotate()
    """

    embedding_key = "X_spectral"
    _encoder_type = SpectralEncoder

    @explains_habits
    def __init__(
        self,
        adata: Container,
        *,
        n_components: int = 30,
        n_genes: int = 2000,
        memory_budget: int | str = DEFAULT_BUDGET,
        n_jobs: int | None = None,
        table_key: str | None = None,
        pipeline: PipelineSettings | None = None,
    ) -> None:
        for name, size in {"n_components": n_components, "n_genes": n_genes}.items():
            if not isinstance(size, Integral) or size < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}.")
        options = {"n_components": n_components, "n_genes": n_genes, "memory_budget": memory_budget}
        super().__init__(adata, options, n_jobs=n_jobs, table_key=table_key, pipeline=pipeline)

    @explains_habits
    def train(self, *, seed: int = 0, progress_bar: bool = True) -> None:
        """Fit the model. ``history`` then holds the variance of each component.

        Parameters
        ----------
        seed, progress_bar
            Taken so that all models are called alike. Nothing here is random, and only long steps show progress.
        """
        settings = replace(
            self._pipeline.projection, n_components=self.options["n_components"], n_genes=self.options["n_genes"]
        )
        self._train(partial(SpectralEncoder.fit_transform, settings=settings))
        programmes = self._trained.spatial.integration.programmes
        if programmes is not None and 2 * len(programmes.patients) > settings.n_components:
            # Each patient's programme takes up a component, which leaves too few for what the patients share.
            settings = replace(settings, n_components=2 * settings.n_components)
            self._train(partial(SpectralEncoder.fit_transform, settings=settings))

    def get_gene_embedding(self) -> pd.DataFrame:
        """The loading of each gene that is used on each dimension of the embedding."""
        projection = self._trained.encoder.projection
        n_components = projection.axes.shape[1]
        return self._gene_table(projection.axes @ self._trained.spatial.smoother.axes[:n_components], projection.genes)

    def _embedding_key_in(self, data: Table) -> str:
        # SnapATAC2 has an embedding of the same name, and leaves this key beside it.
        return "X_spectral_spotweave" if "spectral_eigenvalue" in data.uns else self.embedding_key
