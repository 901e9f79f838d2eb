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
    """A multi-view graph convolutional network with contrastive learning and a ZINB decoder."""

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
        """Train."""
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

    def _place(self, tissue: Tissue) -> tuple[np.ndarray, np.ndarray]:
        tissue.require_counts("DMGCN")
        return place(tissue, Settings.among(self.options), self.fitted_)

    def _embed(self, tissue: Tissue) -> np.ndarray:
        return self._place(tissue)[0]

    def _denoise(self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        batches = tissue.layout.batches[rows] if latent is self._latent else None
        return denoise(Settings.among(self.options), self.fitted_, latent[rows], batches, genes)
