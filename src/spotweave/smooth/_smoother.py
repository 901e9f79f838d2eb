"""From the vectors of single spots to the smoothed embedding."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import map_blocks, spread
from spotweave.embed import principal_axes
from spotweave.graph import diffuse, local_graph, mean_operator, spatial_graph, subgraph, with_halo
from spotweave.integrate import Integrated

from ._anisotropic import anisotropic_weights
from ._attenuation import Attenuation
from ._hops import learn_hops
from ._settings import SmoothingSettings

_SAMPLE_TILE = 2**11
_SAMPLE_RIM = 4
_LEAST_STRENGTH = (
    0.1  # Tissue with next to no counts stays near the centre, as dividing by less would only magnify noise.
)
_WEIGHT_STEPS = 32  # Weights average 1, so this many steps to a unit fit them into a byte.


@dataclass(frozen=True)
class Smoother:
    """Evens out the lengths of the spots' vectors, and averages them by anisotropic diffusion.

    Attributes
    ----------
    centre, radius
        The mean of the integrated vectors, and their median distance from it.
    axes
        The leading principal axes of the smoothed vectors, shape (dimensions, kept dimensions).
    hops
        How many times to average.
    attenuation
        Corrects the averages for depth; None if the vectors do not come from counts.
    settings
        The constants.
    """

    centre: np.ndarray
    radius: float
    axes: np.ndarray
    hops: float
    attenuation: Attenuation | None
    settings: SmoothingSettings

    @classmethod
    def fit_transform(cls, spots: Integrated, settings: SmoothingSettings) -> tuple[Self, "Smoothed"]:
        """Learn the smoothing; also returns its outcome for these spots."""
        layout = spots.layout
        everywhere = spots.at(spread(len(layout), settings.sample_spots))
        centre = everywhere.mean(0)
        radius = float(np.median(np.linalg.norm(everywhere - centre, axis=1))) or 1.0
        smoother = cls(centre, radius, np.eye(len(centre), dtype=np.float32), 0, None, settings)

        rows = layout.sample(settings.sample_spots, _SAMPLE_TILE)
        # With a rim, the spots at a tile's edge keep the neighbours that they have in the whole tissue.
        with_rim = np.sort(with_halo(spatial_graph(layout), rows, _SAMPLE_RIM))
        graph = subgraph(local_graph(layout, with_rim, settings.n_neighbors), np.searchsorted(with_rim, rows))
        values = smoother.evened(spots, rows)
        weights = anisotropic_weights(graph, layout.xy[rows], values, settings)
        operator = mean_operator(weights).tocsc()

        counts = None if spots.transcripts is None else float(spots.transcripts.mean())
        hops = learn_hops(operator, graph, layout.xy[rows], layout.outward(rows), values, counts, settings)
        if spots.transcripts is not None:
            attenuation = Attenuation.fit(values, graph, spots.transcripts[rows], settings.counting_share)
            smoother = replace(smoother, attenuation=attenuation)
        smoothed = smoother._averaged(operator, values, smoother.strengths(spots, rows), hops)
        smoother = replace(smoother, axes=principal_axes(smoothed)[:, : settings.n_dimensions], hops=hops)
        if len(rows) < len(layout):
            return smoother, smoother.transform(spots)
        return smoother, Smoothed(smoother, hops, smoothed @ smoother.axes, _packed(weights, rows, len(rows)))

    def transform(self, spots: Integrated, factor: float = 1.0) -> "Smoothed":
        """Smooth any spots, with a factor on the hops."""
        layout = spots.layout
        graph = spatial_graph(layout)
        hops = factor * self.hops
        embedding = np.empty((len(layout), self.axes.shape[1]), np.float32)

        # Averages forget what lies beyond a halo, so the wide graph need not outlive its block.
        def smooth_block(block: slice) -> tuple[np.ndarray, sp.csr_array]:
            rows = np.sort(with_halo(graph, np.arange(block.start, block.stop), self.settings.halo_hops))
            values = self.evened(spots, rows)
            wide_graph = local_graph(layout, rows, self.settings.n_neighbors)
            weights = anisotropic_weights(wide_graph, layout.xy[rows], values, self.settings)
            operator = mean_operator(weights).tocsc()
            smoothed = self._averaged(operator, values @ self.axes, self.strengths(spots, rows), hops)
            own = slice(*np.searchsorted(rows, [block.start, block.stop]))
            return smoothed[own], _packed(weights, rows, len(layout))[own]

        n_blocks = math.ceil(len(layout) / self.settings.block_spots)
        blocks = [slice(*ends) for ends in pairwise(np.arange(n_blocks + 1) * len(layout) // n_blocks)]
        packed = []
        for block, outcome in zip(blocks, map_blocks(smooth_block, blocks, "Smoothing", n_blocks), strict=True):
            embedding[block] = outcome[0]
            packed.append(outcome[1])
        return Smoothed(self, hops, embedding, sp.vstack(packed, format="csr"))

    def evened(self, spots: Integrated, rows: np.ndarray) -> np.ndarray:
        """The centred vectors of some spots at nearly unit length, so that no outlier outvotes its neighbours."""
        values = spots.at(rows, self.centre) / np.float32(self.radius)
        values /= np.sqrt(np.vecdot(values, values) + self.settings.length_softness**2)[:, None]
        return values

    def strengths(self, spots: Integrated, rows: np.ndarray) -> np.ndarray:
        """How much signal the `evened` vector of each of some spots holds, over that of the median spot."""
        if self.attenuation is None or spots.transcripts is None:
            return np.ones(len(rows), np.float32)
        return self.attenuation.strengths(spots.transcripts[rows])

    def _averaged(self, operator: sp.csc_array, values: np.ndarray, strengths: np.ndarray, hops: float) -> np.ndarray:
        """The average of the values at two scales, over that of the strengths."""
        narrow = diffuse(operator, np.column_stack([values, strengths]), hops)
        wide = diffuse(operator, narrow, (self.settings.wide_factor - 1) * hops)
        both = (1 - self.settings.wide_share) * narrow + self.settings.wide_share * wide
        return both[:, :-1] / np.maximum(both[:, -1:], _LEAST_STRENGTH)


@dataclass(frozen=True)
class Smoothed:
    """What a `Smoother` made of some spots.

    Attributes
    ----------
    smoother, hops
        The smoother, and the hops that it used.
    embedding
        Widest dimension first, shape (spots, kept dimensions).
    packed_weights
        The weight of each edge, once and in one byte, since the wide graph would otherwise outweigh the embedding.
    """

    smoother: Smoother
    hops: float
    embedding: np.ndarray
    packed_weights: sp.csr_array

    def weights(self, rows: np.ndarray) -> sp.csr_array:
        """The weights of the edges among some spots, ascending, as the upper triangle of a matrix. They average 1."""
        return subgraph(self.packed_weights, rows).astype(np.float32) * np.float32(1 / _WEIGHT_STEPS)

    def select(self, spots: np.ndarray) -> "Smoothed":
        """Only the given spots, ascending."""
        return replace(self, embedding=self.embedding[spots], packed_weights=subgraph(self.packed_weights, spots))


def _packed(weights: sp.csr_array, rows: np.ndarray, n_spots: int) -> sp.csr_array:
    """The `Smoothed.packed_weights` of the given rows of a tissue, from the weights among them."""
    sources = np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(weights.indptr))
    steps = np.minimum(weights.data * _WEIGHT_STEPS + 0.5, 255).astype(np.uint8)
    steps *= weights.indices > sources
    columns = rows.astype(weights.indices.dtype)[weights.indices]
    packed = sp.csr_array((steps, columns, weights.indptr.copy()), (len(rows), n_spots))
    packed.eliminate_zeros()
    return packed
