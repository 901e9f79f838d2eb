"""The default method, ``"search"``: an ensemble on the smoothed embedding, refined on the unsmoothed one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ._classifier import Classifier
from ._ensemble import Ensemble, EnsembleSettings
from ._labelling import Labelling
from ._levels import Levels
from ._order import spatial_order
from ._refinement import Refinement
from ._repair import filled_up, repaired
from ._settings import RefinementSettings
from ._spots import Spots, States
from ._tissue import EmbeddedTissue

_TILE = 2**11
_SPOTS_PER_DOMAIN = 15  # With fewer, the spots cannot show what a domain is like.


@dataclass(frozen=True)
class Search:
    """The search for domains in one tissue. It works on all spots, or on tiles of a large tissue."""

    tissue: EmbeddedTissue
    seed: int
    ensemble_settings: EnsembleSettings
    settings: RefinementSettings

    @cached_property
    def rows(self) -> np.ndarray:
        """The spots on which domains are sought."""
        return self.tissue.layout.sample(self.settings.sample_spots, _TILE)

    @cached_property
    def states(self) -> States:
        """The states of the unsmoothed spots."""
        return States.fit(self.tissue, self.rows, self.seed, self.settings)

    @cached_property
    def spots(self) -> Spots:
        """The `rows`, as the refinement sees them."""
        return Spots.read(self.tissue, self.rows, self.states)

    @cached_property
    def levels(self) -> Levels:
        """The numbers of domains that the data support."""
        return Levels.find(self.spots, self.settings)

    def divide(self, k: int) -> tuple[Classifier, Refinement | None, np.ndarray | None]:
        """The ensemble's vote on ``k`` domains; if they were refined, also that rule and the labels it starts from."""
        smoothed = self.tissue.require_smoothed()
        ensemble = Ensemble.fit(self.tissue, self.rows, k, self.seed, self.ensemble_settings)
        vote = ensemble.vote()
        if not self.settings.refine or smoothed.hops == 0 or len(self.rows) < _SPOTS_PER_DOMAIN * k:
            return vote, None, None
        first = Labelling.of(self.spots, vote.probabilities(smoothed.embedding[self.rows]).argmax(1), self.settings)
        if first.is_mosaic():
            return vote, None, None
        labelling, families = filled_up(repaired(first, k), k)
        if labelling.k < k:
            return vote, None, None
        refinement = Refinement.fit(labelling, families, self.states)
        return ensemble.led_by(labelling.labels).vote(), refinement, self._everywhere(labelling)

    def other_levels(self) -> pd.DataFrame:
        """The labels of all spots at each of `Levels.others`, in a column named by its number of domains."""
        levels = self.levels
        finest = np.zeros(len(self.tissue.layout), np.int16)
        if levels.others:
            refinement = Refinement.fit(levels.finest, np.arange(levels.finest.k), self.states)
            for block, probabilities in refinement.probabilities(self.tissue, self._everywhere(levels.finest)):
                finest[block] = probabilities.argmax(1)
        columns = {}
        for k in levels.others:
            labels = levels.numbers[k - 1].astype(np.int16)[finest]
            columns[str(k)] = np.argsort(spatial_order(self.tissue, labels.astype(int), k)).astype(np.int16)[labels]
        return pd.DataFrame(columns, pd.RangeIndex(len(finest)))

    def _everywhere(self, labelling: Labelling) -> np.ndarray:
        labels = np.full(len(self.tissue.layout), -1, np.int16)
        labels[self.rows] = labelling.labels
        return labels
