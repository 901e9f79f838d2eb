"""From a reference to profiles over the genes that it shares with a tissue."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.data import Tissue

from ._cells import Cells
from ._matching import FEWEST_GENES, match_genes
from ._profiles import Profiles, informative_genes
from ._settings import DeconvolutionSettings


class Learned(NamedTuple):
    """The genes that are used, as columns of the tissue and of the reference, and the types' profiles over them."""

    genes: np.ndarray
    reference_genes: np.ndarray
    profiles: Profiles


def learn_profiles(tissue: Tissue, var: pd.DataFrame, cells: Cells, settings: DeconvolutionSettings) -> Learned:
    """Choose the genes and learn the profiles. ``var`` describes the columns of the tissue's stored matrix."""
    expression = tissue.expression
    partners = match_genes(var.iloc[expression.matrix.columns], cells.var)
    genes = np.flatnonzero((partners >= 0) & expression.shared & (expression.n_detected > 0))
    # In the order of their names, so that nothing depends on the order of the columns.
    genes = genes[np.argsort(expression.names[genes], kind="stable")]
    rows = cells.sample(settings.cells_per_type)
    types = cells.types[rows]
    counts = cells.counts(rows)[:, partners[genes]]
    is_detected = counts.sum(0) > 0
    genes = genes[is_detected]
    counts = counts[:, is_detected]
    _check_genes(counts, types)
    chosen = informative_genes(counts, types.codes, settings.n_genes)
    return Learned(genes[chosen], partners[genes[chosen]], Profiles.fit(counts[:, chosen], types, settings))


def _check_genes(counts: sp.csr_array, types: pd.Categorical) -> None:
    n_needed = max(FEWEST_GENES, len(types.categories))
    if counts.shape[1] < n_needed:
        raise ValueError(
            f"Only {counts.shape[1]} genes have counts in both the tissue and the reference, and telling "
            f"{len(types.categories)} types apart takes at least {n_needed}. Use a reference with more of the tissue's "
            "genes, or coarser types."
        )
    if silent := list(types.categories[np.bincount(types.codes, counts.sum(1)) == 0]):
        raise ValueError(
            f"The types {silent} have no counts of any gene that the tissue measured. Remove them from the reference."
        )
