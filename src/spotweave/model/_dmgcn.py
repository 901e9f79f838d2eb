"""The DMGCN model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from spotweave.data import DEFAULT_BUDGET, Tissue
from spotweave.train._dmgcn import denoise, learn, place
from spotweave.train._dmgcn_settings import Plan, Settings

from ._base import DomainModel


class DMGCN(DomainModel):
    """A multi-view graph convolutional network with contrastive learning and a ZINB decoder.

    Each spot is seen through its spatial neighbours, through the spots most like it in expression, and through
    both; attention weighs the three views. :doc:`/dmgcn` has the equations, and the value of each setting under
    both presets.

    Parameters
    ----------
    adata
        Data prepared by `setup_anndata`.
    preset
        ``"paper"`` selects the published settings, training schedule and clustering.
    memory_budget
        Memory for a chunk of data or a step of training.
    table_key
        The table of a SpatialData that has several.
    **settings
        Changes to the preset:

        ``inputs``
            ``"components"`` are those of `Spectral`, and the decoder then fits real counts. The published inputs are
            variable genes, which the decoder gives back: ``"counts"``, ``"rescaled"`` to 10,000 a spot, or
            ``"scaled"`` (rescaled, divided by their deviation and clipped at 10).
        ``n_genes``, ``min_spots``
            The genes to keep, and for the published inputs the fewest spots that must hold one.
        ``n_neighbors``, ``n_feature_neighbors``
            Neighbours in the spatial graph and in the feature graph.
        ``feature_smoothing``
            Rounds of spatial averaging before feature neighbours are sought. With 0 they are similar spots; with
            more, spots in similar surroundings.
        ``normalize_graphs``
            Average over neighbours; False sums.
        ``n_hidden``, ``n_latent``, ``dropout``
            The widths of the two layers, and the dropout between them.
        ``init``
            ``"smoother"`` starts every network as a plain average of its inputs; ``"random"`` as published.
        ``zinb_weight``, ``contrastive_weight``, ``consistency_weight``
            Factors on the losses. The paper's ablations set the first, or the other two, to 0.
        ``contrastive_reduction``
            The ``"mean"`` over spots, or their ``"sum"``.
        ``decoder_penalty``
            The precision of a Gaussian prior on the weights of the decoder's heads.

    Examples
    --------
    >>> sw.model.DMGCN.setup_anndata(adata, slice_key="slice")
    >>> model = sw.model.DMGCN(adata)
    >>> model.train()
    >>> model.fit_domains(7).annotate()
    >>> model.get_normalized_expression(gene_list=["MBP"])
    """

    embedding_key = "X_dmgcn"

    def __init__(
        self,
        adata: Any,
        *,
        preset: Literal["default", "paper"] = "default",
        memory_budget: int | str = DEFAULT_BUDGET,
        table_key: str | None = None,
        **settings: Any,
    ) -> None:
        chosen = vars(Settings.choose(preset, settings))
        super().__init__(adata, preset=preset, memory_budget=memory_budget, table_key=table_key, **chosen)

    def train(
        self,
        max_epochs: int | None = None,
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
        tolerance: float | None = None,
        batch_size: int | None = None,
        decoded_entries: int | None = None,
        accelerator: str = "cpu",
        devices: int | Sequence[int] | str = 1,
        progress_bar: bool = True,
        seed: int = 0,
    ) -> None:
        """Train the model from the start. An interrupt leaves it as it was.

        Parameters
        ----------
        max_epochs
            Most steps, each on all spots or on one mini-batch. None means 100; for the paper's preset, 500.
        lr, weight_decay
            Adam's step size and weight decay. None means 0.003 and 0; for the paper's preset, 0.001 and 0.0005.
        tolerance
            Stop once the mean loss of 15 steps is within this share of that of the 15 before. None means 0.001; for
            the paper's preset 0, which never stops early.
        batch_size
            Most spots in a step. None means as many as ``memory_budget`` allows, and on components at most 4,096.
        decoded_entries
            Spots x genes that a step reconstructs. None means as many as ``memory_budget`` allows, and on
            components at most 262,144.
        accelerator, devices
            As in Lightning, such as ``accelerator="gpu"``. Several devices train data-parallel.
        progress_bar
            Show a progress bar.
        seed
            Seed of the starting weights and of all sampling.
        """
        given = {"max_epochs": max_epochs, "lr": lr, "weight_decay": weight_decay, "tolerance": tolerance}
        given |= {"batch_size": batch_size, "decoded_entries": decoded_entries}
        plan = Plan.choose(self.options["preset"], {name: value for name, value in given.items() if value is not None})
        tissue = self._read_training_data()
        tissue.require_counts("DMGCN")
        run = {"accelerator": accelerator, "devices": devices, "progress_bar": progress_bar}
        self._finish_training(tissue, *learn(tissue, Settings.among(self.options), plan, seed=seed, **run))

    def get_attention(self, adata: Any = None, **keys: Any) -> pd.DataFrame:
        """Each spot's weights on the views ``spatial``, ``feature`` and ``shared``, which sum to one.

        Parameters
        ----------
        adata
            The training data if None, or new slices.
        **keys
            Keys of `setup_anndata` that differ in the new data.
        """
        data, _, tissue, latent = self._embedded(adata, **keys)
        weights = self.fitted_["attention"] if latent is self._latent else self._place(tissue)[1]
        return pd.DataFrame(weights[tissue.layout.rank], index=data.obs_names, columns=["spatial", "feature", "shared"])

    @property
    def _default_method(self) -> str:
        return "kmeans" if self.options["preset"] == "paper" else "search"

    def _representation(self, tissue: Tissue, latent: np.ndarray) -> np.ndarray:
        return self._with_views(tissue, latent[:, : self.options["n_latent"]])

    def _place(self, tissue: Tissue) -> tuple[np.ndarray, np.ndarray]:
        tissue.require_counts("DMGCN")
        return place(tissue, Settings.among(self.options), self.fitted_)

    def _embed(self, tissue: Tissue) -> np.ndarray:
        return self._place(tissue)[0]

    def _denoise(self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        settings = Settings.among(self.options)
        return denoise(tissue, settings, self.fitted_, latent, rows, genes, known_batches=latent is self._latent)
