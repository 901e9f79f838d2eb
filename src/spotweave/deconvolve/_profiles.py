"""What each cell type expresses, learned from the reference."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._settings import DeconvolutionSettings

_N_COMPONENTS = 10
_LEAST_SIGNAL = 0.1  # Of the noise. A gene whose types seem to differ by chance alone keeps this much variance.


@dataclass(frozen=True)
class Profiles:
    """The cell types of a reference. Each has a few states, because the cells of one type are not all alike.

    Attributes
    ----------
    names
        The types.
    frequencies
        Each gene's share of a state's counts, shape (states, genes).
    owners
        The type of each state, ascending.
    state_shares
        Each state's share of its type's cells.
    sizes
        The mean count of a cell of each type.
    size_variance
        The squared coefficient of variation of that count within a type.
    """

    names: np.ndarray
    frequencies: np.ndarray
    owners: np.ndarray
    state_shares: np.ndarray
    sizes: np.ndarray
    size_variance: float

    @classmethod
    def fit(cls, counts: sp.csr_array, types: pd.Categorical, settings: DeconvolutionSettings) -> Self:
        """Learn from counts, shape (cells, genes)."""
        codes = types.codes
        totals = counts.sum(1, dtype=np.float64)
        sizes = np.bincount(codes, totals) / np.bincount(codes)
        type_frequencies, dispersions = shrunk_frequencies(counts, codes)
        frequencies = []
        state_shares = []
        for code, of_type in enumerate(type_frequencies):
            members = counts[codes == code]
            states = cluster_cells(members, min(settings.n_states, members.shape[0] // settings.cells_per_state))
            sums = group_sums(members, states)
            evidence = sums / dispersions + settings.state_prior
            exposure = sums.sum(1, keepdims=True) / dispersions + settings.state_prior / of_type
            frequencies.append(evidence / exposure if len(sums) > 1 else of_type[None])
            state_shares.append(np.bincount(states) / len(states))
        return cls(
            names=np.asarray(types.categories, str),
            frequencies=normalized_rows(np.vstack(frequencies)),
            owners=np.repeat(np.arange(len(sizes)), [len(shares) for shares in state_shares]),
            state_shares=np.concatenate(state_shares),
            sizes=sizes,
            size_variance=float(np.mean((totals / sizes[codes] - 1) ** 2)),
        )

    @property
    def membership(self) -> np.ndarray:
        """Which state belongs to which type, shape (states, types)."""
        return np.eye(len(self.names), dtype=np.float32)[self.owners]

    def of_types(self, values: np.ndarray) -> np.ndarray:
        """The mean over each type's cells of values that have a row for each state."""
        return (self.membership.T * self.state_shares) @ values


def shrunk_frequencies(counts: sp.csr_array, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's share of each type's counts, shape (types, genes), and each gene's variance over its mean.

    A share is drawn towards the mean of all types by as much as its noise exceeds the real differences between types
    (empirical Bayes with a gamma prior). So a gene that a few cells happen to lack does not rule their type out.
    """
    totals = counts.sum(1, dtype=np.float64)
    sums = group_sums(counts, codes)
    exposures = sums.sum(1, keepdims=True)
    observed = sums / exposures

    # The squared residuals about total x share, multiplied out so that the counts stay sparse.
    squares = group_sums(counts.power(2), codes)
    squares -= 2 * observed * group_sums(counts, codes, totals)
    squares += observed**2 * np.bincount(codes, totals**2)[:, None]
    n_cells = np.bincount(codes)
    unbiased = n_cells / np.maximum(n_cells - 1, 1)
    dispersions = np.maximum((unbiased @ squares + 1) / (sums.sum(0) + 1), 1)

    mean = observed.mean(0) + 1e-9
    noise = dispersions * mean * np.mean(1 / exposures)
    signal = np.maximum(observed.var(0, ddof=1) - noise, _LEAST_SIGNAL * noise)
    shape = mean**2 / signal
    return (sums / dispersions + shape) / (exposures / dispersions + shape / mean), dispersions


def informative_genes(counts: sp.csr_array, codes: np.ndarray, most: int) -> np.ndarray:
    """Up to ``most`` columns, ascending: those that add most to the divergence between the types."""
    if counts.shape[1] <= most:
        return np.arange(counts.shape[1])
    frequencies, _ = shrunk_frequencies(counts, codes)
    mean = frequencies.mean(0)
    divergences = frequencies * np.log(frequencies / mean) - frequencies + mean
    # Each type ranks the genes for itself, so that the most distinct types do not take all places.
    places = np.argsort(np.argsort(-divergences, axis=1), axis=1)
    return np.sort(np.argsort(places.min(0), kind="stable")[:most])


def cluster_cells(counts: sp.csr_array, n_clusters: int) -> np.ndarray:
    """Codes from 0 for up to this many groups of like cells, by k-means on their principal components."""
    from sklearn.cluster import KMeans
    from sklearn.utils.extmath import randomized_svd

    if n_clusters < 2:
        return np.zeros(counts.shape[0], int)
    totals = np.maximum(counts.sum(1), 1)
    logs = (sp.diags_array(np.median(totals) / totals) @ counts).log1p()
    # The first component of uncentred values is their mean, and k-means is not moved by it.
    n_components = max(_N_COMPONENTS, n_clusters)
    left, strengths, _ = randomized_svd(logs, n_components, n_oversamples=5, n_iter=2, random_state=0)
    points = left * strengths
    n_distinct = len(np.unique(points.round(3), axis=0))
    return pd.factorize(KMeans(min(n_clusters, n_distinct), n_init=1, random_state=0).fit_predict(points))[0]


def group_sums(values: sp.csr_array, codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The weighted sum of the rows that have each code."""
    weights = np.ones(len(codes)) if weights is None else weights
    return (sp.csr_array((weights, (codes, np.arange(len(codes))))) @ values).toarray()


def normalized_rows(values: np.ndarray) -> np.ndarray:
    """Each row over its sum. A row of zeros stays as it is."""
    return values / np.maximum(values.sum(-1, keepdims=True), 1e-30)
