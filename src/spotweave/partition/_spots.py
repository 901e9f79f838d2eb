"""Single spots as the refinement sees them: unsmoothed, and on a weighted graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.graph import mean_operator

from ._classifier import Classifier
from ._mixture import fit_mixtures, kmeans_starts, moments
from ._settings import RefinementSettings
from ._tissue import EmbeddedTissue

_STATE_STEPS = 4
_SAMPLE = 6000
_VARIANCE_FLOOR = 0.2


@dataclass(frozen=True)
class States:
    """Clusters of unsmoothed spots. In data of single cells these are cell types and their states.

    Attributes
    ----------
    classifier
        Gives a spot's share in each state.
    gain_edges, usual_shares
        Shallow spots fall into other states than deep ones. So spots are put into bins by their gain, and each bin
        has its own mean shares, shape (bins, states).
    """

    classifier: Classifier
    gain_edges: np.ndarray
    usual_shares: np.ndarray

    @classmethod
    def fit(cls, tissue: EmbeddedTissue, rows: np.ndarray, seed: int, settings: RefinementSettings) -> Self:
        """Cluster an even sample of some rows."""
        sample = rows[tissue.layout.even_sample(rows, _SAMPLE)]
        values, gains = tissue.evened(sample)
        centre = values.mean(0)
        z = values - centre
        n_states = int(np.clip(len(z) // settings.spots_per_state, 1, settings.n_states))
        floor = settings.state_floor * float(z.var(0).mean())
        members = fit_mixtures(z, kmeans_starts(z, n_states, 1, np.random.default_rng(seed)), _STATE_STEPS, floor)
        classifier = Classifier.of_mixture(centre, moments(z, members, floor), settings.state_temperature)

        shares = classifier.probabilities(values)
        quantiles = np.arange(1, settings.n_depth_bins) / settings.n_depth_bins
        gain_edges = np.unique(np.quantile(gains, quantiles, method="lower"))
        in_bins = indicators(np.searchsorted(gain_edges, gains), len(gain_edges) + 1, gains > 0)
        sums = in_bins @ shares + shares.mean(0) + 1e-6
        return cls(classifier, gain_edges, sums / sums.sum(1, keepdims=True))


class Totals(NamedTuple):
    """What the likelihood needs of each of some groups of spots. The totals of a union are the sums of its parts'.

    Attributes
    ----------
    sizes
        The number of spots, shape (groups,).
    precisions, sums
        The sums of gain squared and of gain x vector. Their ratio is the group's mean, corrected for depth.
    observed, expected
        The spots in each state, and as many as are usual at their depths; shape (groups, states).
    smoothed_sums
        The sums of the smoothed embedding.
    in_batches
        The spots in each batch, shape (groups, batches).
    """

    sizes: np.ndarray
    precisions: np.ndarray
    sums: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    smoothed_sums: np.ndarray
    in_batches: np.ndarray

    @property
    def smoothed_means(self) -> np.ndarray:
        """Shape (groups, smoothed dimensions)."""
        return self.smoothed_sums / self.sizes[..., None]

    @property
    def means(self) -> np.ndarray:
        """Shape (groups, dimensions)."""
        return self.sums / self.precisions[..., None]

    def shared_batches(self, other: "Totals") -> np.ndarray:
        """1 for groups that are spread over the batches alike, and 0 for groups that share no batch."""
        return np.vecdot(np.sqrt(self.in_batches), np.sqrt(other.in_batches)) / np.sqrt(self.sizes * other.sizes)

    def of(self, groups: int | slice | np.ndarray) -> "Totals":
        """Only some of the groups."""
        return Totals(*(part[groups] for part in self))

    def plus(self, other: "Totals") -> "Totals":
        """The totals of the unions with other groups."""
        return Totals(*(own + added for own, added in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Spots:
    """Some spots of a tissue.

    Attributes
    ----------
    values, gains
        The vectors at an even length, shape (spots, dimensions), and how much signal each holds.
    shares, bins, usual_shares
        Each spot's share in each of the `States`, its bin of depth, and the usual shares in each bin.
    slices, batches
        The slice of each spot, and its batch among those that are here.
    edges
        The weight of each edge, as the upper triangle of a matrix.
    smoothed, smoothed_centre
        The smoothed embedding less its mean, and that mean.
    hops
        How widely the tissue was smoothed.
    sample
        Some of these spots, spread evenly.
    """

    values: np.ndarray
    gains: np.ndarray
    shares: np.ndarray
    bins: np.ndarray
    usual_shares: np.ndarray
    slices: np.ndarray
    batches: np.ndarray
    edges: sp.csr_array
    smoothed: np.ndarray
    smoothed_centre: np.ndarray
    hops: float
    sample: np.ndarray

    @classmethod
    def read(cls, tissue: EmbeddedTissue, rows: np.ndarray, states: States) -> Self:
        """The given rows, ascending."""
        values, gains = tissue.evened(rows)
        shares = states.classifier.probabilities(values)
        shares[gains == 0] = 0
        bins = np.searchsorted(states.gain_edges, gains)
        smoothed = tissue.require_smoothed()
        embedding = smoothed.embedding[rows]
        centre = embedding.mean(0)
        return cls(
            values=values,
            gains=gains,
            shares=shares,
            bins=bins,
            usual_shares=states.usual_shares,
            slices=tissue.layout.slices[rows],
            batches=pd.factorize(tissue.layout.batches[rows])[0],
            edges=smoothed.weights(rows),
            smoothed=embedding - centre,
            smoothed_centre=centre,
            hops=smoothed.hops,
            sample=tissue.layout.even_sample(rows, _SAMPLE),
        )

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def neighbors(self) -> sp.csc_array:
        """The operator that averages over each spot's neighbours, without the spot itself."""
        return mean_operator(self.edges + self.edges.T, include_self=False).tocsc()

    @cached_property
    def pairs(self) -> sp.coo_array:
        """Each edge once. The weights of a spot's edges add up to 1 on average, so a border's weight is in spots."""
        return self.edges.tocoo() * np.float32(len(self) / (2 * self.edges.sum() + 1e-30))

    @cached_property
    def scatter(self) -> np.ndarray:
        """The sum of the vectors' outer products."""
        return (self.values.T @ self.values).astype(np.float64)

    @cached_property
    def around_sample(self) -> tuple[sp.csr_array, np.ndarray]:
        """The rows of `neighbors` for the sample, and the mean vector of each sampled spot's neighbours."""
        operator = sp.csr_array(self.neighbors[self.sample])
        return operator, operator @ self.values

    @cached_property
    def noise_share(self) -> float:
        """The share of the variance that neighbours do not share: near 1 for single cells, and low for deep spots."""
        sample = self.values[self.sample]
        mean = sample.mean(0)
        shared = np.vecdot(sample - mean, self.around_sample[1] - mean).mean()
        return float(np.clip(1 - shared / (sample.var(0).sum() + 1e-30), 0, 1))

    @cached_property
    def state_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each state, shape (states, dimensions), and the covariance within states."""
        sums = (self.shares.T @ self.values).astype(np.float64)
        means = sums / (self.shares.sum(0, dtype=np.float64)[:, None] + 1e-6)
        return means, (self.scatter - sums.T @ means) / len(self)

    @cached_property
    def smoothed_scatter(self) -> np.ndarray:
        """The `scatter` of the smoothed embedding."""
        return (self.smoothed.T @ self.smoothed).astype(np.float64)

    @property
    def variance_floor(self) -> float:
        """What is added to the variance of the smoothed embedding within domains, as in `EnsembleSettings`."""
        variances = self.smoothed_scatter.diagonal() / len(self)
        return float(_VARIANCE_FLOOR * np.median(variances) + 1e-5 * variances.sum() + 1e-12)

    def ends(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each spot's value at the one and at the other end of each edge."""
        return values.take(self.pairs.row), values.take(self.pairs.col)

    def totals(self, labels: np.ndarray, k: int) -> Totals:
        """The totals of ``k`` groups. Empty spots do not count."""
        counted = self.gains > 0
        members = indicators(labels, k, counted)
        in_bins = cross_counts(labels, k, self.bins, len(self.usual_shares), counted)
        return Totals(
            sizes=in_bins.sum(1) + 1e-6,
            precisions=members @ np.square(self.gains, dtype=np.float64) + 1e-6,
            sums=(indicators(labels, k, counted * self.gains) @ self.values).astype(np.float64),
            observed=(members @ self.shares).astype(np.float64),
            expected=in_bins @ self.usual_shares,
            smoothed_sums=(members @ self.smoothed).astype(np.float64),
            in_batches=cross_counts(labels, k, self.batches, self.batches.max() + 1, counted),
        )


def cross_counts(
    rows: np.ndarray, n_rows: int, columns: np.ndarray, n_columns: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """How often each pair of codes occurs, or the sum of its weights; shape (rows, columns)."""
    codes = rows.astype(np.int64, copy=False) * n_columns + columns
    return np.bincount(codes, weights, n_rows * n_columns).reshape(n_rows, n_columns)


def indicators(labels: np.ndarray, k: int, weights: np.ndarray) -> sp.csc_array:
    """The matrix that adds up weighted spots by their label, shape (k, spots)."""
    matrix = sp.csc_array((weights.astype(np.float32), labels, np.arange(len(labels) + 1)), (k, len(labels)), copy=True)
    matrix.eliminate_zeros()
    return matrix
