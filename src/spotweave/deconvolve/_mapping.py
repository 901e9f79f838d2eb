"""Where in the tissue the cells of a reference belong."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import softmax

from spotweave.data import Tissue

from ._cells import Cells, as_counts, count_factors
from ._learning import learn_profiles
from ._platform import Platform
from ._profiles import Profiles, cluster_cells, normalized_rows
from ._settings import DeconvolutionSettings
from ._tissue import sample_counts


def domain_probabilities(
    tissue: Tissue, var: pd.DataFrame, domains: np.ndarray, cells: Cells, settings: DeconvolutionSettings
) -> np.ndarray:
    """The probability of each domain for each cell, shape (cells, domains); NaN for a cell without counts.

    The tissue is deconvolved into cell states, which shows how each state is spread over the domains. A cell gets the
    mean spread of the states that it may be in. ``domains`` has a code or -1 for each of the tissue's rows.
    """
    is_labelled = len(cells.types.categories) > 1
    grouped = cells if is_labelled else _clustered(cells, settings)
    genes, reference_genes, profiles = learn_profiles(tissue, var, grouped, settings)
    platform = Platform.fit(profiles, sample_counts(tissue, genes, settings), settings)
    spreads = _spreads(tissue, genes, platform, domains)

    expression = cells.expression
    codes = cells.types.codes if is_labelled else np.full(len(cells.types), -1)
    place = partial(_place, scale=expression.scale, genes=reference_genes, profiles=profiles, spreads=spreads)
    return expression.matrix.stack(place, count_factors(expression), codes, to=np.arange(len(codes)))


def _clustered(cells: Cells, settings: DeconvolutionSettings) -> Cells:
    """The reference with clusters for types, in a sample of its cells."""
    rows = cells.sample(settings.cells_per_type * settings.n_clusters // 2)
    n_clusters = min(settings.n_clusters, len(rows) // settings.cells_per_state)
    codes = np.full(len(cells.types), -1)
    codes[rows] = cluster_cells(cells.counts(rows), n_clusters)
    if codes.max() < 1:
        raise ValueError(f"The reference's {len(rows)} cells are too few or too alike to be grouped. Pass more cells.")
    return replace(cells, types=pd.Categorical.from_codes(codes, np.arange(codes.max() + 1).astype(str)))


def _spreads(tissue: Tissue, genes: np.ndarray, platform: Platform, domains: np.ndarray) -> np.ndarray:
    """The share of each state that lies in each domain, shape (states, domains).

    The counts of each domain are summed and deconvolved as one deep spot. The estimates of single spots would blur
    the spreads by their noise, or sharpen them by their prior.
    """
    expression = tissue.expression
    n_domains = int(domains.max()) + 1
    add_up = partial(_domain_sums, scale=expression.scale, genes=genes, n_domains=n_domains)
    sums = np.zeros((n_domains, len(genes)))
    for part in expression.matrix.map(add_up, count_factors(expression), domains, label="Summing"):
        sums += part
    shares = platform.count_shares(platform.weighted(sp.csr_array(sums)), platform.settings.n_domain_steps)
    n_spots = np.bincount(domains[(domains >= 0) & ~expression.empty], minlength=n_domains)
    return normalized_rows(platform.cell_shares(shares).T * n_spots)


def _domain_sums(
    chunk: sp.csr_array, factors: np.ndarray, domains: np.ndarray, *, scale: str, genes: np.ndarray, n_domains: int
) -> np.ndarray:
    inside = np.flatnonzero(domains >= 0)
    members = sp.csr_array((np.ones(len(inside)), (domains[inside], inside)), (n_domains, len(domains)))
    return (members @ as_counts(chunk[:, genes], factors, scale)).toarray()


def _place(
    chunk: sp.csr_array,
    factors: np.ndarray,
    codes: np.ndarray,
    *,
    scale: str,
    genes: np.ndarray,
    profiles: Profiles,
    spreads: np.ndarray,
) -> np.ndarray:
    counts = as_counts(chunk[:, genes], factors, scale)
    logs = counts @ np.log(profiles.frequencies.T) + np.log(profiles.state_shares)
    is_other_type = (codes[:, None] >= 0) & (codes[:, None] != profiles.owners)
    logs[is_other_type] = -np.inf
    probabilities = softmax(logs, axis=1) @ spreads
    probabilities[(counts.sum(1) == 0) & (codes < 0)] = np.nan
    return probabilities.astype(np.float32)
