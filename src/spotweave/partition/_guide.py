"""Guided domains: the rule that spreads the names of a few spots over any tissue."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import even_ranges, map_blocks
from spotweave.graph import diffuse, mean_operator, with_halo
from spotweave.mixture import softmax_rows

from ._features import Features
from ._guidance_settings import GuidanceSettings
from ._hints import Examples, Hints
from ._labelling import Labelling
from ._merges import supported_numbers, supported_parts
from ._process import Points, Process, Regression
from ._refinement import Refinement
from ._search import Search
from ._spots import Spots
from ._tissue import EmbeddedTissue
from ._unnamed import unnamed_examples

_BLOCK = 2**16
_HALO_HOPS = 4  # Little of a score travels further in the averages.
_TILE = 2**11
_SIZE_STEPS = 3
_FEWEST_HOPS = 0.5  # An embedding that is smoothed less has a pattern one spot wide, which any average would erase.


@dataclass(frozen=True)
class Placed:
    """A tissue, with what is worked out once for all of its blocks."""

    tissue: EmbeddedTissue

    @cached_property
    def positions(self) -> np.ndarray:
        """Each spot's position from the middle of its slice, in root-mean-square radii of that slice."""
        layout = self.tissue.layout
        positions = np.empty(layout.xy.shape, np.float32)
        for rows in layout.slice_rows:
            offsets = layout.xy[rows] - layout.xy[rows].mean(0)
            positions[rows] = offsets / (np.sqrt(np.vecdot(offsets, offsets).mean()) or 1)
        return positions

    @cached_property
    def edges(self) -> sp.csr_array:
        """The weighted edges in both directions. The plain graph would have to be built again after a run."""
        upper = self.tissue.require_smoothed().packed_weights
        return sp.csr_array(upper + upper.T)

    def points(self, rows: np.ndarray, features: np.ndarray) -> Points:
        """Some spots with their features."""
        return Points(features, self.positions[rows], self.tissue.layout.slices[rows])


@dataclass(frozen=True)
class Guide:
    """Scores each domain at a spot by its likeness to the hints, and turns the scores into probabilities.

    Attributes
    ----------
    features
        Describes the spots.
    trust
        The weight of the unguided domains in the scores.
    transfer
        The regression for slices without hints, which knows no positions.
    strength
        That of the spatial prior in the slices with hints.
    hops, temperature, log_priors
        The scores are averaged this often, divided by the second, and raised by the third, shape (domains,).
    familiar_distance
        Spots that are further than this from all hints in their features lose confidence.
    refinement
        Corrects the borders from the unsmoothed spots, if the tissue's domains are uniform.
    """

    features: Features
    trust: float
    transfer: Regression
    strength: float
    hops: float
    temperature: float
    log_priors: np.ndarray
    familiar_distance: float
    refinement: Refinement | None

    @classmethod
    def fit(cls, search: Search, hints: Hints, k: int, settings: GuidanceSettings) -> "Guided":
        """Learn ``k`` domains in the tissue of a search. The first are those of the hints."""
        tissue = search.tissue
        placed = Placed(tissue)
        examples = hints.examples(tissue, settings.max_examples)
        if k > len(hints.names):
            examples = examples.plus(unnamed_examples(search, examples, k, settings))
        rows = np.union1d(tissue.layout.sample(settings.sample_spots, _TILE), examples.rows)
        features = Features.fit(tissue, rows, examples, search.seed, search.ensemble_settings, settings)
        guide, local = cls._from_examples(placed, features, examples, settings)

        scores, _ = guide._scores(placed, rows, local)
        guide = replace(guide, log_priors=_log_priors(scores, settings.size_power))
        labels = (scores + guide.log_priors).argmax(1)
        labels[np.searchsorted(rows, examples.rows)] = examples.labels
        labelling = Labelling(Spots.read(tissue, rows, search.states), labels, search.settings)
        guide = replace(guide, refinement=_refinement(labelling, search, settings))
        return Guided(guide, local, _part_of(labelling, len(hints.names)))

    @classmethod
    def _from_examples(
        cls, placed: Placed, features: Features, examples: Examples, settings: GuidanceSettings
    ) -> tuple[Self, Regression]:
        """The guide before it has seen the tissue's domains, and the regression for the slices with hints."""
        values, vote = features.at(placed.tissue, examples.rows)
        k = vote.shape[1]
        trust = float(np.interp(features.agreement, settings.trust_range, (0, settings.trust)))
        process = Process(placed.points(examples.rows, values), examples, trust * (vote - 1 / k), settings)
        strength = process.best_strength()
        n_centres = max(settings.kernel_entries // len(placed.positions), settings.min_centres * k)
        hops = placed.tissue.require_smoothed().hops
        guide = cls(
            features=features,
            trust=trust,
            transfer=process.regression(0.0, settings.transfer_noise, n_centres),
            strength=strength,
            hops=min(hops, settings.most_hops) if hops > _FEWEST_HOPS else 0.0,
            temperature=process.best_temperature(strength),
            log_priors=np.zeros(k, np.float32),
            familiar_distance=process.familiar_distance(),
            refinement=None,
        )
        return guide, process.regression(strength, settings.noise, n_centres)

    def probabilities(
        self, tissue: EmbeddedTissue, local: Regression | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Blocks of spots, their probabilities, shape (spots, domains), and the factor on their confidence.

        ``local`` is the regression for the slices with hints, if this is the tissue that they were given in.
        """
        placed = Placed(tissue)
        blocks = even_ranges(len(placed.positions), _BLOCK)
        edges = placed.edges

        def of_block(block: slice) -> tuple[slice, np.ndarray, np.ndarray]:
            rows = np.sort(with_halo(edges, np.arange(block.start, block.stop), _HALO_HOPS))
            scores, nearest = self._scores(placed, rows, local)
            probabilities = softmax_rows(scores + self.log_priors)
            if self.refinement is not None:
                spots = Spots.read(tissue, rows, self.refinement.states)
                refined = self.refinement.corrected(spots, probabilities, probabilities.argmax(1))
                probabilities += (1 - self.refinement.vote_share) * (refined - probabilities)
            familiarity = np.square(self.familiar_distance / np.maximum(nearest, self.familiar_distance))
            own = slice(*np.searchsorted(rows, [block.start, block.stop]))
            return block, probabilities[own], familiarity[own]

        return map_blocks(of_block, blocks, "Labelling", len(blocks))

    def _scores(self, placed: Placed, rows: np.ndarray, local: Regression | None) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of some spots before the priors, and each one's distance to the nearest hint."""
        values, vote = self.features.at(placed.tissue, rows)
        points = placed.points(rows, values)
        scores = np.float32(self.trust) * vote
        nearest = np.empty(len(rows), np.float32)
        has_hints = np.isin(points.slices, [] if local is None else local.slices)
        for regression, chosen in [(local, has_hints), (self.transfer, ~has_hints)]:
            if regression is not None and chosen.any():
                added, nearest[chosen] = regression.predict(points if chosen.all() else points.of(chosen))
                scores[chosen] += added
        weights = placed.tissue.require_smoothed().weights(rows)
        scores = diffuse(mean_operator(weights + weights.T), scores, self.hops)
        return scores / np.float32(self.temperature), nearest


class Guided(NamedTuple):
    """A guide, its regression for the slices with hints, and the supported domain that each domain is a part of."""

    guide: Guide
    local: Regression
    part_of: np.ndarray | None


def _log_priors(scores: np.ndarray, power: float) -> np.ndarray:
    """The log of each domain's share of some spots, times a power; shape (domains,)."""
    log_priors = np.zeros(scores.shape[1], np.float32)
    for _ in range(_SIZE_STEPS):
        log_priors = power * np.log(softmax_rows(scores + log_priors).mean(0))
    return log_priors


def _refinement(labelling: Labelling, search: Search, settings: GuidanceSettings) -> Refinement | None:
    """The rule that corrects the borders. In a tissue that varies gradually, the hints know better where they lie."""
    if not (search.can_refine(labelling, labelling.k) and labelling.gradualness < 1):
        return None
    part_of = supported_numbers(labelling)
    supported = labelling.with_labels(part_of[labelling.labels])
    settled = supported.settled()
    refinement = Refinement.fit(labelling, part_of, search.states)
    evidence = settled.evidence if settled.k == supported.k else refinement.evidence
    return replace(refinement, evidence=evidence, vote_share=1 - settings.refined_share * (1 - labelling.gradualness))


def _part_of(labelling: Labelling, n_names: int) -> np.ndarray | None:
    """Domains that are one in the data share a number, unless all of them have names, which vouch for them."""
    if labelling.k == n_names:
        return None
    parts = supported_parts(labelling)
    parts = np.where(np.isin(parts, parts[n_names:]), parts, labelling.k + np.arange(labelling.k))
    return np.unique(parts, return_inverse=True)[1]
