"""Batch correction that respects composition: each batch is shifted by the tissue that it shares with the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from spotweave.data import Layout, even_ranges, map_blocks, spread
from spotweave.graph import diffuse, mean_operator, spatial_graph, subgraph, with_halo
from spotweave.messages import progress

_PROBES_AT_ONCE = 1500


@dataclass(frozen=True)
class IntegrationSettings:
    """The constants of an `Integration`. Distances are in units of the spread of a batch's probes.

    Attributes
    ----------
    n_probes
        The fewest probes of each batch. A few batches get up to twice as many.
    n_anchors
        Probes of all batches together, against which each one is matched.
    probe_hops
        A probe is the average of the embedding over this many hops.
    max_rounds, tolerance
        A batch stops moving after this many steps, or once a step is this short.
    same_tissue_distance, other_tissue_distance
        A batch whose mean ends within the first distance of the others' is moved the rest of the way. That move
        shrinks to nothing at the second.
    n_mean_spots
        Spots from which the mean of a batch is taken.
    novelty_rank, novelty_margin
        New tissue is unfamiliar where its anchor of this rank is further away than this many times what is usual
        among the anchors. The nearest few anchors of an anchor share its spots, so they are no fair yardstick.
    full_agreement
        New data lose confidence if their genes' overall levels correlate less than this with those in training.
    """

    n_probes: int = 200
    n_anchors: int = 1200
    probe_hops: int = 6
    max_rounds: int = 20
    tolerance: float = 0.01
    same_tissue_distance: float = 0.1
    other_tissue_distance: float = 0.2
    n_mean_spots: int = 20_000
    novelty_rank: int = 4
    novelty_margin: float = 1.1
    full_agreement: float = 0.5


@dataclass(frozen=True)
class Integrated:
    """The vectors of single spots, and what corrects their batches. The two are kept apart to spare a copy.

    Attributes
    ----------
    layout
        The spots.
    vectors
        Before the correction, shape (spots, dimensions).
    shifts
        What is subtracted from each batch, shape (batches, dimensions).
    transcripts
        The counts on which each vector rests, if they are known.
    """

    layout: Layout
    vectors: np.ndarray
    shifts: np.ndarray
    transcripts: np.ndarray | None = None

    @classmethod
    def unchanged(cls, vectors: np.ndarray, layout: Layout) -> Self:
        """Vectors that are to stay as they are."""
        return cls(layout, vectors, np.zeros((layout.n_batches, vectors.shape[1]), np.float32))

    def select(self, spots: np.ndarray) -> "Integrated":
        """Only the given spots, ascending."""
        transcripts = None if self.transcripts is None else self.transcripts[spots]
        return Integrated(self.layout.select(spots), self.vectors[spots], self.shifts, transcripts)

    def at(self, rows: np.ndarray | slice = slice(None), origin: np.ndarray | float = 0) -> np.ndarray:
        """The corrected vectors of some spots, measured from ``origin``."""
        return self.vectors[rows] - (self.shifts + origin)[self.layout.batches[rows]]


@dataclass(frozen=True)
class Integration:
    """One shift for each batch, found from mutual nearest neighbours.

    Each batch is probed by local averages at evenly spread spots. A batch moves by the mean difference between its
    probes and their soft mutual nearest neighbours in the other batches, until it rests. A domain that one side
    lacks has no mutual neighbours, so it neither moves the batch nor is pulled onto another domain. If the
    batch's mean then lies near the others', it holds the same tissue, and is moved the rest of the way.

    Attributes
    ----------
    anchors
        Corrected probes of the training tissue, onto which new batches are moved; shape (anchors, dimensions).
    settings
        The constants.
    """

    anchors: np.ndarray
    settings: IntegrationSettings

    @classmethod
    def fit_transform(
        cls, vectors: np.ndarray, layout: Layout, settings: IntegrationSettings
    ) -> tuple[Self, Integrated]:
        """Move the batches of an embedding, shape (spots, dimensions), onto each other."""
        probes = _Probes.take(vectors, layout, settings)
        pooled = spread(len(probes.values), settings.n_anchors)
        pool = probes.values[pooled]
        pool_batches = probes.batches[pooled]

        def other_batches(batch: int, shifts: np.ndarray) -> np.ndarray:
            return (pool - shifts[pool_batches])[pool_batches != batch]

        shifts = np.zeros_like(probes.batch_means)
        if layout.correct_batches and layout.n_batches > 1:
            shifts = _matching_shifts(probes, other_batches, settings)
            means = probes.batch_means - shifts
            shifts += _remaining_shifts(means - means[pool_batches].mean(0), probes, settings)
            shifts -= shifts[pool_batches].mean(0)
        anchors = pool - shifts[pool_batches]
        # The anchors carry the exact mean rather than their sample's, for new batches to be compared with.
        anchors += ((probes.batch_means - shifts)[pool_batches] - anchors).mean(0)
        return cls(anchors, settings), Integrated(layout, vectors, shifts)

    def transform(self, vectors: np.ndarray, layout: Layout) -> Integrated:
        """Move each new batch onto the training tissue."""
        if not layout.correct_batches:
            return Integrated.unchanged(vectors, layout)
        probes = _Probes.take(vectors, layout, self.settings)
        shifts = _matching_shifts(probes, lambda _batch, _shifts: self.anchors, self.settings)
        shifts += _remaining_shifts(probes.batch_means - shifts - self.anchors.mean(0), probes, self.settings)
        return Integrated(layout, vectors, shifts)


class _Probes(NamedTuple):
    """Local averages at evenly spread spots, their batches, their spread within a batch, and the batches' means."""

    values: np.ndarray
    batches: np.ndarray
    spread: float
    batch_means: np.ndarray

    @classmethod
    def take(cls, vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> "_Probes":
        n_each = np.clip(settings.n_anchors // layout.n_batches, settings.n_probes, 2 * settings.n_probes)
        rows = np.concatenate(layout.batch_rows(int(n_each)))
        values = _local_means(vectors, layout, rows, settings.probe_hops)
        batches = layout.batches[rows]
        by_batch = np.split(values, np.bincount(batches).cumsum()[:-1])
        variance = np.mean([part.var(0).sum() for part in by_batch])
        means = np.array([vectors[spots].mean(0) for spots in layout.batch_rows(settings.n_mean_spots)])
        return cls(values, batches, np.sqrt(variance) + 1e-30, means)


def _matching_shifts(
    probes: _Probes, targets: Callable[[int, np.ndarray], np.ndarray], settings: IntegrationSettings
) -> np.ndarray:
    """Move each batch in turn towards ``targets(batch, shifts)``, until all rest."""
    shifts = np.zeros_like(probes.batch_means)
    by_batch = np.split(probes.values, np.bincount(probes.batches).cumsum()[:-1])
    moving = np.ones(len(shifts), bool)
    for _ in progress(range(settings.max_rounds), "Aligning batches"):
        for batch in np.flatnonzero(moving).tolist():
            step = _mutual_difference(by_batch[batch] - shifts[batch], targets(batch, shifts))
            shifts[batch] += step
            moving[batch] = np.linalg.norm(step) > settings.tolerance * probes.spread
    return shifts


def _remaining_shifts(gaps: np.ndarray, probes: _Probes, settings: IntegrationSettings) -> np.ndarray:
    """Where a batch holds the same tissue as the rest, the gap between the means is the more exact estimate."""
    distances = np.linalg.norm(gaps, axis=1, keepdims=True) / probes.spread
    return gaps * np.interp(distances, (settings.same_tissue_distance, settings.other_tissue_distance), (1, 0))


def _local_means(vectors: np.ndarray, layout: Layout, rows: np.ndarray, hops: int) -> np.ndarray:
    """Some rows of the smoothed embedding, without smoothing the rest."""
    graph = spatial_graph(layout)

    def smooth_around(block: slice) -> np.ndarray:
        spots = np.sort(with_halo(graph, rows[block], hops))
        smoothed = diffuse(mean_operator(subgraph(graph, spots)), vectors[spots], hops)
        return smoothed[np.searchsorted(spots, rows[block])]

    blocks = even_ranges(len(rows), _PROBES_AT_ONCE)
    return np.concatenate(list(map_blocks(smooth_around, blocks, "Probing batches", len(blocks))))


def _mutual_difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The mean of a_i - b_j, weighted by the product of the softmax over i and the softmax over j of closeness."""
    centre = b.mean(0)
    a = a - centre
    b = b - centre
    a_squares = np.vecdot(a, a)
    b_squares = np.vecdot(b, b)
    distances = (-2 * a) @ b.T
    distances += a_squares[:, None]
    distances += b_squares
    width = max(np.median(distances.min(1)), 0) / 2 + 1e-6 * (a_squares.mean() + b_squares.mean()) + 1e-30
    distances /= -width
    kernel = np.exp(np.clip(distances, -25, 0, out=distances), out=distances)

    # The weight of a pair is kernel ** 2 / (its row's sum * its column's sum); only the weights' margins are needed.
    row_factors = 1 / (kernel @ np.ones_like(b_squares))
    column_factors = 1 / (np.ones_like(a_squares) @ kernel)
    np.square(kernel, out=kernel)
    a_weights = row_factors * (kernel @ column_factors)
    b_weights = column_factors * (row_factors @ kernel)
    return (a_weights @ a - b_weights @ b) / a_weights.sum()
