"""Denoised expression as the table that users get."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spotweave.pipeline import Fit

from ._described import Described


def denoised_expression(
    fit: Fit,
    described: Described,
    gene_list: Sequence[str] | None,
    indices: ArrayLike | None,
    library_size: float | Literal["latent"] | None,
    *,
    read_again: bool,
) -> pd.DataFrame:
    """The table of ``get_normalized_expression``. ``read_again`` is for data that may have changed in place."""
    if library_size not in (None, "latent") and not (isinstance(library_size, Real) and library_size > 0):
        raise ValueError(f"library_size must be a positive number, 'latent' or None, not {library_size!r}.")
    reference = fit.references[0]
    genes = _choose_genes(fit.encoder.denoised_genes(len(reference.names)), reference.names, gene_list)
    rows = described.rows(indices)
    n_bytes = 4 * len(rows) * len(genes)
    if n_bytes > described.tissue.budget:
        raise ValueError(
            f"{len(rows)} spots x {len(genes)} genes would take {n_bytes / 1e9:.2g} GB, more than memory_budget. "
            "Ask for fewer with gene_list= or indices=."
        )

    tissue = described.tissue
    latent = fit.latent(described.embedded)
    if read_again:
        tissue = tissue.read_again(described.data, described.setup, reference, described.spots)
    if len(described.spots) < len(latent):
        latent = latent[np.sort(described.spots)]
    if described.embedded.layout is not described.tissue.layout:
        sections = described.embedded.layout.batches[np.sort(described.spots)]
        tissue = replace(tissue, layout=replace(tissue.layout, batches=sections))
    spots = tissue.layout.rank[rows]
    values = fit.encoder.denoise(tissue, latent, spots, genes, known_batches=fit.was_trained_on(described.tissue))
    if len(tissue.expression.panels) > 1:
        values[tissue.expression.present[genes] & ~tissue.measured(spots, genes)] = np.nan
    if library_size == "latent":
        values *= tissue.exposures[spots, None]
    elif library_size is not None:
        values *= library_size / reference.depth
    return pd.DataFrame(values, index=described.data.obs_names[rows], columns=reference.names[genes], copy=False)


def _choose_genes(genes: np.ndarray, names: np.ndarray, gene_list: Sequence[str] | None) -> np.ndarray:
    """The columns of the wanted genes among ``genes``. A name that repeats means the first."""
    if gene_list is None:
        return genes
    wanted = [gene_list] if isinstance(gene_list, str) else list(gene_list)
    columns = pd.Series(genes, names[genes])
    columns = columns[~columns.index.duplicated()]
    if unknown := [name for name in wanted if name not in columns.index]:
        raise ValueError(
            f"The model does not describe the genes {unknown}. Check their names, or train on more genes (n_genes=)."
        )
    return columns[wanted].to_numpy()
