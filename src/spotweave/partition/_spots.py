"""Single spots as the refinement sees them: unsmoothed, and on a weighted graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.data import Layout
from spotweave.graph import local_graph, mean_operator
from spotweave.mixture import fit_mixtures, kmeans_starts, moments

from ._classifier import Classifier
from ._settings import RefinementSettings
from ._tissue import EmbeddedTissue

_STATE_STEPS = 4
_N_CONTACTS = 12
_SAMPLE = 6000
_VARIANCE_FLOOR = 0.2


@dataclass(frozen=True)
class States:
    """Clusters of unsmoothed spots. In data of single cells these are cell types and their states.

    Attributes
    ----------
    classifier
        Gives a spot's share in each state.
    strength_edges, usual_shares
        Shallow spots fall into other states than deep ones. So spots are put into bins by their strength, and each bin
        has its own mean shares, shape (bins, states).
    """

    classifier: Classifier
    strength_edges: np.ndarray
    usual_shares: np.ndarray

    @classmethod
    def fit(cls, tissue: EmbeddedTissue, rows: np.ndarray, seed: int, settings: RefinementSettings) -> Self:
        """Cluster an even sample of some rows."""
        sample = rows[tissue.layout.even_sample(rows, _SAMPLE)]
        values, strengths = tissue.evened(sample)
        centre = values.mean(0)
        z = values - centre
        n_states = int(np.clip(len(z) // settings.spots_per_state, 1, settings.n_states))
        floor = settings.state_floor * float(z.var(0).mean())
        members = fit_mixtures(z, kmeans_starts(z, n_states, 1, np.random.default_rng(seed)), _STATE_STEPS, floor)
        classifier = Classifier.of_mixture(centre, moments(z, members, floor), settings.state_temperature)

        shares = classifier.probabilities(values)
        quantiles = np.arange(1, settings.n_depth_bins) / settings.n_depth_bins
        strength_edges = np.unique(np.quantile(strengths, quantiles, method="lower"))
        in_bins = indicators(np.searchsorted(strength_edges, strengths), len(strength_edges) + 1, strengths > 0)
        sums = in_bins @ shares + shares.mean(0) + 1e-6
        return cls(classifier, strength_edges, sums / sums.sum(1, keepdims=True))


class Totals(NamedTuple):
    """What the likelihood needs of each of some groups of spots. The totals of a union are the sums of its parts'.

    Attributes
    ----------
    sizes
        The number of spots, shape (groups,).
    precisions, sums
        The sums of strength squared and of strength x vector. Their ratio is the group's mean, corrected for depth.
    observed, expected
        The spots in each state, and as many as are usual at their depths; shape (groups, states).
    smoothed_sums
        The sums of the smoothed embedding.
    in_batches
        The spots in each batch, shape (groups, batches).
    n_slices
        The slices that the group holds, in parts: half of one slice and half of another make 1.
    """

    sizes: np.ndarray
    precisions: np.ndarray
    sums: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    smoothed_sums: np.ndarray
    in_batches: np.ndarray
    n_slices: np.ndarray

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
    layout, rows
        The tissue's layout, and which of its spots these are, ascending.
    values, strengths
        The vectors at an even length, shape (spots, dimensions), and how much signal each holds.
    shares, bins, usual_shares
        Each spot's share in each of the `States`, its bin of depth, and the usual shares in each bin.
    edges
        The weight of each edge, as the upper triangle of a matrix.
    smoothed, smoothed_centre
        The smoothed embedding less its mean, and that mean.
    hops
        How widely the tissue was smoothed.
    """

    layout: Layout
    rows: np.ndarray
    values: np.ndarray
    strengths: np.ndarray
    shares: np.ndarray
    bins: np.ndarray
    usual_shares: np.ndarray
    edges: sp.csr_array
    smoothed: np.ndarray
    smoothed_centre: np.ndarray
    hops: float

    @classmethod
    def read(cls, tissue: EmbeddedTissue, rows: np.ndarray, states: States) -> Self:
        """The given rows, ascending."""
        values, strengths = tissue.evened(rows)
        shares = states.classifier.probabilities(values)
        shares[strengths == 0] = 0
        smoothed = tissue.require_smoothed()
        embedding = smoothed.embedding[rows]
        centre = embedding.mean(0)
        return cls(
            layout=tissue.layout,
            rows=rows,
            values=values,
            strengths=strengths,
            shares=shares,
            bins=np.searchsorted(states.strength_edges, strengths),
            usual_shares=states.usual_shares,
            edges=smoothed.weights(rows),
            smoothed=embedding - centre,
            smoothed_centre=centre,
            hops=smoothed.hops,
        )

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def slices(self) -> np.ndarray:
        """The slice of each spot."""
        return self.layout.slices[self.rows]

    @cached_property
    def batches(self) -> np.ndarray:
        """The batch of each spot, numbered among those that are here."""
        return pd.factorize(self.layout.batches[self.rows])[0]

    @cached_property
    def sample(self) -> np.ndarray:
        """Some of these spots, spread evenly."""
        return self.layout.even_sample(self.rows, _SAMPLE)

    @cached_property
    def contacts(self) -> sp.csr_array:
        """The `edges` along which borders are measured.

        A graph of the user's may be sparse enough to be cut at little cost, which would make noise look real. Each
        spot's nearest in space then take its place.
        """
        if self.layout.edges is None:
            return self.edges
        return sp.triu(local_graph(replace(self.layout, edges=None), self.rows, _N_CONTACTS), 1, format="csr")

    @cached_property
    def neighbors(self) -> sp.csc_array:
        """The operator that averages over each spot's neighbours, without the spot itself."""
        return mean_operator(self.edges + self.edges.T, include_self=False).tocsc()

    @cached_property
    def pairs(self) -> sp.coo_array:
        """The `contacts`, scaled so that a spot's add up to 1 on average. A border's weight is then in spots."""
        pairs = self.contacts.tocoo(copy=True)
        # An empty spot offers chance nothing to gain.
        is_counted = (self.strengths > 0).astype(np.float32)
        pairs.data *= (is_counted[pairs.row] + is_counted[pairs.col]) * (len(self) / (4 * pairs.data.sum() + 1e-30))
        return pairs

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
        counted = self.strengths > 0
        members = indicators(labels, k, counted)
        in_bins = cross_counts(labels, k, self.bins, len(self.usual_shares), counted)
        return Totals(
            sizes=in_bins.sum(1) + 1e-6,
            precisions=members @ np.square(self.strengths, dtype=np.float64) + 1e-6,
            sums=(indicators(labels, k, counted * self.strengths) @ self.values).astype(np.float64),
            observed=(members @ self.shares).astype(np.float64),
            expected=in_bins @ self.usual_shares,
            smoothed_sums=(members @ self.smoothed).astype(np.float64),
            in_batches=cross_counts(labels, k, self.batches, self.batches.max() + 1, counted),
            n_slices=members @ (1 / np.bincount(self.slices)[self.slices]) + 1e-9,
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
