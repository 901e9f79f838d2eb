"""The rule by which the search labels any spots, once it has found its domains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import even_ranges, map_blocks
from spotweave.graph import with_halo

from ._classifier import Classifier
from ._evidence import Evidence
from ._labelling import Labelling
from ._potts import potts_posteriors
from ._settings import RefinementSettings
from ._spots import Spots, States
from ._tissue import EmbeddedTissue

_BLOCK = 2**16
_HALO_HOPS = 6  # A label seldom travels further in the sweeps.


@dataclass(frozen=True)
class Refinement:
    """Labels spots from the smoothed embedding, and then corrects those labels from the unsmoothed one.

    Attributes
    ----------
    start
        Gives the first labels.
    part_of
        The supported domain that each domain is a part of. The unsmoothed spots decide between those, and ``start``
        between the parts of one.
    states, evidence
        What a single spot says about the supported domains.
    vote_share
        The share of the probabilities that comes from the ensemble's vote.
    settings
        The constants.
    """

    start: Classifier
    part_of: np.ndarray
    states: States
    evidence: Evidence
    vote_share: float
    settings: RefinementSettings

    @classmethod
    def fit(cls, labelling: Labelling, part_of: np.ndarray, states: States) -> Self:
        """Learn the rule that gives a labelling."""
        spots = labelling.spots
        totals = labelling.totals
        precision = labelling.smoothed_whitening @ labelling.smoothed_whitening.T
        start = Classifier.of_gaussians(spots.smoothed_centre, totals.smoothed_means, precision, totals.sizes)
        real = labelling if part_of.max() + 1 == labelling.k else labelling.with_labels(part_of[labelling.labels])
        vote_share = labelling.settings.vote_share * real.gradualness
        return cls(start, part_of, states, real.evidence, vote_share, labelling.settings)

    def probabilities(
        self, tissue: EmbeddedTissue, labels: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of spots and their probabilities, shape (spots, domains).

        ``labels`` holds the first label of the spots for which one is known, and -1 elsewhere.
        """

        def of_block(block: slice) -> np.ndarray:
            rows = np.sort(with_halo(tissue.graph, np.arange(block.start, block.stop), _HALO_HOPS))
            spots = Spots.read(tissue, rows, self.states)
            from_smoothed = self.start.probabilities(tissue.require_smoothed().embedding[rows])
            first = from_smoothed.argmax(1)
            if labels is not None:
                first = np.where(labels[rows] >= 0, labels[rows], first)
            probabilities = self.corrected(spots, from_smoothed, first)
            return probabilities[slice(*np.searchsorted(rows, [block.start, block.stop]))]

        blocks = even_ranges(len(tissue.layout), _BLOCK)
        return zip(blocks, map_blocks(of_block, blocks, "Labelling", len(blocks)), strict=True)

    def reordered(self, order: np.ndarray) -> Self:
        """The same rule, in which domain ``order[k]`` has the number ``k``."""
        return replace(self, start=self.start.reordered(order), part_of=self.part_of[order])

    def corrected(self, spots: Spots, from_smoothed: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probabilities of some spots, given their first labels and the probabilities that decide between parts."""
        log_likelihoods = self.evidence.log_likelihoods(spots)
        probabilities = potts_posteriors(spots, log_likelihoods, self.part_of[labels], self.settings)[:, self.part_of]
        if self.part_of.max() + 1 < len(self.part_of):
            belong_together = (self.part_of[:, None] == self.part_of).astype(np.float32)
            probabilities *= from_smoothed / (from_smoothed @ belong_together)
        return probabilities
