"""How far the data bear out a given division into domains, whoever made it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ._ensemble import EnsembleSettings
from ._labelling import Labelling
from ._merges import supported_numbers
from ._search import Search
from ._settings import RefinementSettings
from ._spots import cross_counts
from ._tissue import EmbeddedTissue

_MUCH_SMALLER = 1 / 3
_KEPT_SHARE = 0.8
_N_REPEATS = 3
_LEAST_AGREEMENT = 0.5
_SHALLOW = 0.5
_WEAK_SUPPORT = 3.0  # The correction for depth leaves a trace, so shallow spots can reach a support above 1.
# The search gives up a blend readily, since it has other uses for the domain. Telling users that theirs is one takes
# more: a thin cortical layer lies nearly between its two neighbours.
_BORDER_STRICTNESS = 0.6


@dataclass(frozen=True)
class Assessment:
    """The labels of a tissue, judged on its unsmoothed spots. Each result has a row for each domain.

    Attributes
    ----------
    tissue
        The smoothed tissue.
    labels
        The domain of each spot. Domains are numbered from 0, and none is empty.
    smoothing, seed
        As in a `Request`, for the searches that try to find the domains again.
    ensemble, settings
        The constants.
    """

    tissue: EmbeddedTissue
    labels: np.ndarray
    smoothing: float
    seed: int
    ensemble: EnsembleSettings
    settings: RefinementSettings

    @cached_property
    def supports(self) -> np.ndarray:
        """The `Contrast.support` of each two domains, shape (k, k); 0 for a domain that no spot's neighbours favour.

        Any clustering gathers spots that happen to be alike. So the spots are compared under the labels that their
        neighbours favour, in which they have no direct say. Unlike `Labelling.relabelled`, that does not move a border
        to where the data would have it, which would lend support to wrong labels.
        """
        favoured = np.unique(self._given.votes)
        supports = np.zeros((self._given.k, self._given.k))
        supports[np.ix_(favoured, favoured)] = self._voted.contrasts.support
        return np.minimum(supports, self._given.contrasts.support) if self._given.is_mosaic() else supports

    def evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """The domain from which each differs least, or -1 if it cannot be compared with any; and its support there."""
        sizes = self._given.spots.totals(self._given.votes, self._given.k).sizes
        has_spots = np.bincount(self._given.votes, minlength=len(sizes)) > 0
        is_rival = has_spots & has_spots[:, None] & ~np.eye(len(sizes), dtype=bool)
        # A handful of spots differs from no domain by more than chance, and that must not count against all of those.
        is_splinter = (self.supports < 1) & (sizes < _MUCH_SMALLER * sizes[:, None])
        has_other_rivals = (is_rival & ~is_splinter).any(1, keepdims=True)
        is_rival &= ~(is_splinter & has_other_rivals)
        closest = np.where(is_rival, self.supports, np.inf).argmin(1)
        supports = self.supports[np.arange(len(sizes)), closest]
        return np.where(is_rival.any(1), closest, -1), np.where(is_rival.any(1), supports, 0)

    def scattered(self) -> np.ndarray:
        """Which domains have most of their spots among those of others, in a tissue that is no mosaic."""
        agreements = np.bincount(self.labels, self._given.votes == self.labels) / np.bincount(self.labels)
        return (agreements < _LEAST_AGREEMENT) & (not self._given.is_mosaic())

    def deeper_twins(self, depths: np.ndarray) -> np.ndarray:
        """For a shallow domain that hardly differs from a much deeper one beside it, that one, and else -1.

        ``depths`` are the domains' counts over those of their slices.
        """
        sizes = np.bincount(self.labels)
        is_deeper = (depths[:, None] < _SHALLOW * depths) & (depths[:, None] < 1)
        is_beside = (self._given.borders > 0) & (sizes >= _MUCH_SMALLER * sizes[:, None])
        supports = np.where(is_deeper & is_beside, self.supports, np.inf)
        return np.where(supports.min(1) < _WEAK_SUPPORT, supports.argmin(1), -1)

    def borders(self) -> np.ndarray:
        """For a domain that is only a thin blend of two distinct neighbours, those two, and else -1; shape (k, 2)."""
        given = self._given
        ends, offsets = given.blends()
        is_blend = offsets < _BORDER_STRICTNESS * self.settings.border_offset
        has_distinct_ends = self.supports[ends[:, 0], ends[:, 1]] >= 1
        is_border = is_blend & given.are_thin() & has_distinct_ends
        return np.where(is_border[:, None], np.sort(ends), -1)

    def stabilities(self) -> np.ndarray:
        """The F1 with which the search finds each domain again on a random part of the spots, as a mean of repeats."""
        rng = np.random.default_rng(self.seed)
        return np.mean([self._found_again(rng) for _ in range(_N_REPEATS)], axis=0)

    def n_distinct(self) -> int:
        """The number of domains that are left once those that do not differ have been joined."""
        return int(supported_numbers(self._voted).max()) + 1

    def has_structure(self) -> bool:
        """Whether the tissue holds any domains, these or others."""
        return self._search.levels.chosen > 1

    @cached_property
    def _search(self) -> Search:
        # A sample of the search's own could miss a rare domain.
        return Search(self.tissue, self.seed, self.ensemble, replace(self.settings, sample_spots=len(self.labels)))

    @cached_property
    def _given(self) -> Labelling:
        return Labelling(self._search.spots, self.labels, self.settings)

    @cached_property
    def _voted(self) -> Labelling:
        return self._given.voted()

    def _found_again(self, rng: np.random.Generator) -> np.ndarray:
        k = self._given.k
        kept = np.flatnonzero(rng.random(len(self.labels)) < _KEPT_SHARE)
        unsmoothed = self.tissue.unsmoothed.select(kept)
        smoothed = self.tissue.require_smoothed().smoother.transform(unsmoothed, self.smoothing)
        perturbed = EmbeddedTissue(unsmoothed, smoothed, smoothed.embedding)
        search = replace(self._search, tissue=perturbed, seed=int(rng.integers(2**32)))
        found = search.divide(k).labels
        return _best_f1(cross_counts(self.labels[kept], k, found, k))


def _best_f1(overlaps: np.ndarray) -> np.ndarray:
    """For each row of a cross-table, its F1 with the best column, or with the union of those that lie mostly in it.

    The union lets a domain that was merged by hand be found again in parts.
    """
    sizes = overlaps.sum(1)
    found_sizes = overlaps.sum(0)
    with_one = 2 * overlaps / np.maximum(sizes[:, None] + found_sizes, 1)
    is_part = 2 * overlaps > found_sizes
    with_parts = 2 * (overlaps * is_part).sum(1) / np.maximum(sizes + is_part @ found_sizes, 1)
    return np.maximum(with_one.max(1), with_parts)
