"""A tissue as the guided domains see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from spotweave.graph import diffuse, mean_operator

from ._guidance_settings import GuidanceSettings
from ._process import Points
from ._tissue import EmbeddedTissue


@dataclass(frozen=True)
class Placed:
    """A tissue, with the positions and the averages by which scores spread in it."""

    tissue: EmbeddedTissue
    settings: GuidanceSettings

    @cached_property
    def positions(self) -> np.ndarray:
        """Each spot's position from the middle of its slice, in root-mean-square radii of that slice."""
        layout = self.tissue.layout
        positions = np.empty(layout.xy.shape, np.float32)
        for rows in layout.slice_rows:
            offsets = layout.xy[rows] - layout.xy[rows].mean(0)
            positions[rows] = offsets / (np.sqrt(np.vecdot(offsets, offsets).mean()) or 1)
        return positions

    def points(self, rows: np.ndarray, features: np.ndarray) -> Points:
        """Some spots with their features."""
        return Points(features, self.positions[rows], self.tissue.layout.slices[rows])

    def averaging(self, rows: np.ndarray) -> sp.csc_array:
        """The operator of one hop along the layers, among some rows."""
        weights = self.tissue.require_smoothed().weights(rows)
        return mean_operator(weights + weights.T).tocsc()

    def averaged(self, operator: sp.csc_array, scores: np.ndarray) -> np.ndarray:
        """Scores after about as many hops as the embedding had."""
        hops = self.tissue.require_smoothed().hops
        fewest, most = self.settings.hops_range
        return diffuse(operator, scores, min(hops, most)) if hops > fewest else scores
