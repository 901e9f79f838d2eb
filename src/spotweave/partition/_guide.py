"""Guided domains: the rule that spreads the names of a few spots over any tissue."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from spotweave.data import Layout, even_ranges, group_rows, map_blocks
from spotweave.graph import with_halo

from ._features import Features
from ._guidance_settings import GuidanceSettings
from ._guided_refinement import guided_refinement
from ._hints import Examples, Hints
from ._labelling import Labelling
from ._local import Local
from ._merges import supported_parts
from ._placed import Placed
from ._refinement import Refinement
from ._search import Search
from ._spots import Spots
from ._tissue import EmbeddedTissue
from ._transfer import Transfer
from ._unnamed import unnamed_examples

_BLOCK = 2**16
_HALO_HOPS = 3  # Little of a score travels further in the averages.
_TILE = 2**10
_SMALL_TILE = 2**6


class Hinted(NamedTuple):
    """The slices that have hints, and the rule that labels them."""

    slices: np.ndarray
    rule: Local


@dataclass(frozen=True)
class Guide:
    """What was learned from the hints and holds for any tissue.

    Attributes
    ----------
    transfer
        Labels the slices without hints.
    refinement
        Corrects the borders from the unsmoothed spots, if the tissue's domains are uniform.
    strength
        That of the spatial prior in the slices with hints.
    settings
        The constants.
    """

    transfer: Transfer
    refinement: Refinement | None
    strength: float
    settings: GuidanceSettings

    @classmethod
    def fit(cls, search: Search, hints: Hints, k: int, settings: GuidanceSettings) -> "Guided":
        """Learn ``k`` domains in the tissue of a search. The first are those of the hints."""
        tissue = search.tissue
        layout = tissue.layout
        placed = Placed(tissue, settings)
        examples = hints.examples(tissue, settings.max_examples)
        hinted_slices = np.unique(layout.slices[examples.rows])
        if k > len(hints.names):
            examples = examples.plus(unnamed_examples(search, examples, k, settings))
        rows = _sample(layout, examples, settings)
        features = Features.fit(tissue, rows, examples, search.seed, search.ensemble_settings, settings)

        is_hinted = np.isin(layout.slices[rows], hinted_slices)
        local, probabilities, familiarity = Local.fit_transform(placed, rows[is_hinted], features, examples, settings)
        is_free = hints.codes[rows[is_hinted]] < 0
        reliability = float(np.where(is_free, probabilities.max(1) * familiarity, 1).mean())
        labels = hints.codes[rows].astype(int)
        labels[is_hinted] = np.where(is_free, probabilities.argmax(1), labels[is_hinted])
        sampled = examples.of(np.isin(examples.rows, rows))
        labels[np.searchsorted(rows, sampled.rows)] = sampled.labels

        is_known = labels >= 0
        known = Examples(rows[is_known], labels[is_known], np.full(is_known.sum(), -1))
        others = rows[~is_known]
        transfer = Transfer.fit(placed, features.shared(settings), known, reliability, others, settings)
        if len(others):
            labels[~is_known] = transfer.transform(placed, others)[0].argmax(1)

        labelling = Labelling(Spots.read(tissue, rows, search.states), labels, search.settings)
        _, vote = features.at(tissue, examples.rows)
        refinement = guided_refinement(labelling, examples, vote, search, settings)
        guide = cls(transfer, refinement, local.regression.strength, settings)
        return Guided(guide, Hinted(hinted_slices, local), _part_of(labelling, len(hints.names)))

    def probabilities(
        self, tissue: EmbeddedTissue, hinted: Hinted | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Blocks of spots, their probabilities, shape (spots, domains), and the factor on their confidence.

        ``hinted`` is for the tissue in which the hints were given.
        """
        placed = Placed(tissue, self.settings)
        # The plain graph would serve too, but it is dropped when results are written, and slow to build again.
        upper = tissue.require_smoothed().packed_weights
        edges = sp.csr_array(upper + upper.T)

        def of_block(block: slice) -> tuple[slice, np.ndarray, np.ndarray]:
            rows = np.sort(with_halo(edges, np.arange(block.start, block.stop), _HALO_HOPS))
            probabilities, familiarity = self._unrefined(placed, rows, hinted)
            if self.refinement is not None:
                spots = Spots.read(tissue, rows, self.refinement.states)
                first = self.refinement.start.probabilities(tissue.require_smoothed().embedding[rows]).argmax(1)
                refined = self.refinement.corrected(spots, probabilities, first)
                probabilities += (1 - self.refinement.vote_share) * (refined - probabilities)
            own = slice(*np.searchsorted(rows, [block.start, block.stop]))
            return block, probabilities[own], familiarity[own]

        blocks = even_ranges(len(placed.positions), _BLOCK)
        return map_blocks(of_block, blocks, "Labelling", len(blocks))

    def _unrefined(self, placed: Placed, rows: np.ndarray, hinted: Hinted | None) -> tuple[np.ndarray, np.ndarray]:
        if hinted is None:
            return self.transfer.transform(placed, rows)
        probabilities = np.empty((len(rows), len(hinted.rule.log_priors)), np.float32)
        familiarity = np.empty(len(rows), np.float32)
        is_hinted = np.isin(placed.tissue.layout.slices[rows], hinted.slices)
        for transform, chosen in [(hinted.rule.transform, is_hinted), (self.transfer.transform, ~is_hinted)]:
            if chosen.any():
                probabilities[chosen], familiarity[chosen] = transform(placed, rows[chosen])
        return probabilities, familiarity


class Guided(NamedTuple):
    """A guide, the slices with hints, and the supported domain that each domain is a part of."""

    guide: Guide
    hinted: Hinted
    part_of: np.ndarray | None


def _sample(layout: Layout, examples: Examples, settings: GuidanceSettings) -> np.ndarray:
    """Tiles all over the tissue, and small ones around some examples of each domain, so that none is missed."""
    chosen = examples.rows[np.concatenate(group_rows(examples.labels, settings.min_centres))]
    # A spot without its neighbours would pass for its own surroundings, and make the tissue seem to vary gradually.
    around = (chosen - chosen % _SMALL_TILE)[:, None] + np.arange(_SMALL_TILE)
    return np.union1d(layout.sample(settings.sample_spots, _TILE), around[around < len(layout)])


def _part_of(labelling: Labelling, n_names: int) -> np.ndarray | None:
    """Domains that are one in the data share a number, unless all of them have names, which vouch for them."""
    if labelling.k == n_names:
        return None
    parts = supported_parts(labelling)
    parts = np.where(np.isin(parts, parts[n_names:]), parts, labelling.k + np.arange(labelling.k))
    return np.unique(parts, return_inverse=True)[1]
