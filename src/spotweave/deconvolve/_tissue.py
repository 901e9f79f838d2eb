"""The tissue that is deconvolved."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from spotweave.data import Reference, Setup, Table, Tissue
from spotweave.messages import option

from ._cells import as_counts, count_factors
from ._settings import DeconvolutionSettings


def read_tissue(data: Table, setup: Setup, budget: int, trained: Reference | None = None) -> Tissue:
    """Read the RNA and the layout, and refuse anything but counts or their logs. ``trained`` is a model's matrix."""
    if setup.layer is False:
        raise ValueError(f"Deconvolution needs the expression, which {option('layer', False)} leaves out.")
    tissue = Tissue.read(data, replace(setup, views={}), budget, [trained] if trained else [])
    expression = tissue.expression
    if expression.depths is None:
        raise ValueError(
            f"{expression.where} holds {expression.scale} values, and deconvolution needs RNA counts or their logs. "
            f"{expression.remedy or 'Pass those'}."
        )
    if trained:
        expression.check_panels(trained)
    return tissue


def sample_counts(tissue: Tissue, genes: np.ndarray, settings: DeconvolutionSettings) -> sp.csr_array:
    """The counts of some genes in spots that are spread evenly over the tissue."""
    expression = tissue.expression
    filled = np.flatnonzero(~tissue.empty)
    entries_per_spot = expression.n_detected[genes].sum() / len(filled)
    n_spots = min(settings.sample_spots, int(settings.sample_entries / entries_per_spot))
    rows = tissue.layout.order[filled[tissue.layout.even_sample(filled, n_spots)]]
    return as_counts(expression.matrix.take(rows), count_factors(expression)[rows], expression.scale)[:, genes]
