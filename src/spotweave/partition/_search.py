"""The default method, ``"search"``: an ensemble on the smoothed embedding, refined on the unsmoothed one."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ._classifier import Classifier
from ._ensemble import Ensemble, EnsembleSettings
from ._labelling import Labelling
from ._levels import Levels
from ._merges import supported_parts
from ._order import spatial_order
from ._refinement import Refinement
from ._repair import filled_up, repaired
from ._settings import RefinementSettings
from ._spots import Spots, States
from ._tissue import EmbeddedTissue

_TILE = 2**11
_SPOTS_PER_DOMAIN = 15  # With fewer, the spots cannot show what a domain is like.


class Found(NamedTuple):
    """What a search for some number of domains found.

    Attributes
    ----------
    vote
        That of the ensemble.
    refinement
        None if the vote stands: in a mosaic, without smoothing, or with too few spots for each domain.
    part_of
        The supported domain that each domain is a part of.
    labels
        The domain of each spot that was searched, and -1 for the others.
    """

    vote: Classifier
    refinement: Refinement | None
    part_of: np.ndarray
    labels: np.ndarray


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

    def divide(self, k: int, judge: "Search | None" = None) -> Found:
        """Find ``k`` domains. The search of the same spots in ``judge``, if any, says which of them are supported."""
        smoothed = self.tissue.require_smoothed()
        ensemble = Ensemble.fit(self.tissue, self.rows, k, self.seed, self.ensemble_settings)
        vote = ensemble.vote()
        first = vote.probabilities(smoothed.embedding[self.rows]).argmax(1)
        labelling = Labelling.of(self.spots, first, self.settings)
        if self.can_refine(labelling, k):
            labelling, parts = filled_up(repaired(labelling, k), k)
            if labelling.k == k:
                parts = parts if judge is None else judge._parts_of(labelling.labels, k)
                refinement = Refinement.fit(labelling, parts, self.states)
                return Found(
                    ensemble.led_by(labelling.labels).vote(), refinement, parts, self._everywhere(labelling.labels)
                )
        return Found(vote, None, (judge or self)._parts_of(first, k), self._everywhere(first))

    def labels_at(self, found: Found, rows: np.ndarray) -> np.ndarray:
        """The domains of any spots. The vote labels those that were not searched."""
        voted = found.vote.probabilities(self.tissue.require_smoothed().embedding[rows]).argmax(1)
        return np.where(found.labels[rows] >= 0, found.labels[rows], voted)

    def can_refine(self, labelling: Labelling, k: int) -> bool:
        """Whether ``k`` domains, of which this is a first labelling, are wide enough for neighbours to correct."""
        is_too_fine = len(self.rows) < _SPOTS_PER_DOMAIN * k or labelling.is_mosaic()
        return bool(self.settings.refine and self.tissue.require_smoothed().hops and not is_too_fine)

    def other_levels(self) -> pd.DataFrame:
        """The labels of all spots at each of `Levels.others`, in a column named by its number of domains."""
        levels = self.levels
        finest = np.zeros(len(self.tissue.layout), np.int16)
        if levels.others:
            refinement = Refinement.fit(levels.finest, np.arange(levels.finest.k), self.states)
            for block, probabilities in refinement.probabilities(self.tissue, self._everywhere(levels.finest.labels)):
                finest[block] = probabilities.argmax(1)
        columns = {}
        for k in levels.others:
            labels = levels.numbers[k - 1].astype(np.int16)[finest]
            columns[str(k)] = np.argsort(spatial_order(self.tissue, labels.astype(int), k)).astype(np.int16)[labels]
        return pd.DataFrame(columns, pd.RangeIndex(len(finest)))

    def _parts_of(self, labels: np.ndarray, k: int) -> np.ndarray:
        """The supported domain of each of ``k`` domains, given their labels on the `rows`."""
        parts = np.zeros(k, int)
        parts[np.unique(labels)] = supported_parts(Labelling.of(self.spots, labels, self.settings))
        return parts

    def _everywhere(self, labels: np.ndarray) -> np.ndarray:
        everywhere = np.full(len(self.tissue.layout), -1, np.int16)
        everywhere[self.rows] = labels
        return everywhere
