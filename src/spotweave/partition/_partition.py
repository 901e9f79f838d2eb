"""From an embedded tissue to exactly K domains, and the rule that labels other spots."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal, Self

import numpy as np
import pandas as pd

from spotweave.messages import announce, option

from . import _classic
from ._classifier import Classifier
from ._ensemble import EnsembleSettings
from ._guidance_settings import GuidanceSettings
from ._guide import Guide, Hinted
from ._hints import Hints
from ._order import spatial_order
from ._refinement import Refinement
from ._search import Search
from ._settings import RefinementSettings
from ._tissue import Domains, EmbeddedTissue

logger = logging.getLogger(__name__)

_CLASSIC = {"kmeans": _classic.kmeans, "mclust": _classic.mclust, "leiden": _classic.leiden}
METHODS = ("search", *_CLASSIC)
_MOST_DOMAINS = 200
_FEWEST_SPOTS_FOR_AUTO = 30


@dataclass(frozen=True)
class Request:
    """The domains that the user asked for. The attributes are as in `spotweave.tl.domains`."""

    n_domains: int | Literal["auto"]
    method: str = "search"
    smoothing: float = 1.0
    seed: int = 0
    labels_key: str | None = None

    @classmethod
    def of(
        cls,
        n_domains: int | Literal["auto"] | None,
        method: str,
        smoothing: float,
        seed: int,
        hints: Hints | None,
    ) -> Self:
        """The request for some options. The number of domains may be left to the hints."""
        if hints is None:
            if n_domains is None:
                raise TypeError(
                    f"Give {option('n_domains')} as a number or 'auto', or name some spots with {option('labels_key')}."
                )
            return cls(n_domains, method, smoothing, seed)
        hints.check(n_domains, _MOST_DOMAINS)
        if method in _CLASSIC:
            raise ValueError(f"Hints guide only the search. Leave out {option('method', method)}.")
        return cls(len(hints.names) if n_domains is None else n_domains, method, smoothing, seed, hints.key)

    def check(self, n_spots: int) -> None:
        """Refuse a request that cannot be met, before any work."""
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {self.method!r}.")
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, not {self.seed!r}.")
        if not 0 <= self.smoothing <= 100:
            raise ValueError(f"smoothing is a factor from 0 to 100 (1 is the learned amount), not {self.smoothing!r}.")
        if self.smoothing != 1 and self.method != "search":
            raise ValueError(
                f"{option('smoothing')} acts only on the search. "
                f"Leave it out, or use {option('method', 'search')}, not {self.method!r}."
            )
        self._check_number(n_spots)

    def _check_number(self, n_spots: int) -> None:
        k = self.n_domains
        if k == "auto":
            if n_spots < _FEWEST_SPOTS_FOR_AUTO:
                raise ValueError(f"{n_spots} spots are too few to choose the number of domains. Give a number.")
        elif isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise ValueError(f"n_domains must be a whole number of at least 1, or 'auto', not {k!r}.")
        elif k > n_spots:
            raise ValueError(f"{option('n_domains', int(k))} exceeds the {n_spots} spots. Ask for fewer domains.")
        elif k > _MOST_DOMAINS:
            raise ValueError(
                f"{option('n_domains', int(k))} exceeds the limit of {_MOST_DOMAINS}. Split fewer with restrict_to=."
            )


@dataclass(frozen=True)
class Partition:
    """A division into domains, which applies to any spots.

    Attributes
    ----------
    request
        What was asked for.
    classifier
        The rule that labels spots, unless there is a refinement or a guide.
    refinement
        The rule of the search, if it refined its domains on the unsmoothed spots.
    part_of
        The supported domain that each domain is a part of; None if the method does not judge that.
    scores
        If the number of domains was chosen from the data, the `Levels.scores`.
    guide
        The rule that was learned from hints, if there were any.
    """

    request: Request
    classifier: Classifier
    refinement: Refinement | None
    part_of: np.ndarray | None
    scores: pd.DataFrame | None
    guide: Guide | None = None

    @classmethod
    @announce("Finding domains")
    def fit_transform(
        cls,
        tissue: EmbeddedTissue,
        request: Request,
        ensemble: EnsembleSettings,
        refinement: RefinementSettings,
        guidance: GuidanceSettings | None = None,
        judge: EmbeddedTissue | None = None,
        hints: Hints | None = None,
    ) -> tuple[Self, Domains]:
        """Divide a tissue; also returns its domains, each of which has spots.

        A network mixes each spot's vector with its neighbours', so that noise looks real in them. ``judge`` is then the
        same tissue with vectors that are the spots' own. It chooses the number, and says which domains are supported.

        With ``hints``, the first domains are theirs, and each hinted spot keeps its name.
        """
        search = Search(tissue, request.seed, ensemble, refinement.for_smoothing(request.smoothing))
        judging = None if judge is None else replace(search, tissue=judge)
        is_auto = request.n_domains == "auto"
        chooser = judging or search
        k = chooser.levels.chosen if is_auto else int(request.n_domains)
        if hints is not None and max(k, len(hints.names)) > 1:
            return cls._guided(search, request, hints, max(k, len(hints.names)), guidance or GuidanceSettings())
        scores = chooser.levels.scores if is_auto else None
        if k == 1:
            partition = cls(request, _one_domain(_features(tissue, request)), None, None, scores)
            domains = partition.transform(tissue)
        elif request.method == "search":
            found = search.divide(k, judging)
            partition = cls(request, found.vote, found.refinement, found.part_of, scores)
            domains = partition.transform(tissue, found.labels)
        else:
            classifier, domains = _CLASSIC[request.method](tissue, k, request.seed)
            partition = cls(request, classifier, None, None, scores)
        partition._note_missing_support(k)

        order = spatial_order(tissue, domains.labels, k)
        levels = chooser.other_levels() if is_auto else None
        numbered = Domains(domains.probabilities[:, order], domains.confidence, levels)
        _fill_empty_domains(numbered)
        return partition._reordered(order), numbered

    @classmethod
    def _guided(
        cls, search: Search, request: Request, hints: Hints, k: int, settings: GuidanceSettings
    ) -> tuple[Self, Domains]:
        guide, hinted, part_of = Guide.fit(search, hints, k, settings)
        partition = cls(request, guide.transfer.mixture, None, part_of, None, guide)
        partition._note_missing_support(k)
        domains = partition.transform(search.tissue, hinted=hinted)
        overruled = np.flatnonzero((hints.codes >= 0) & (domains.labels != hints.codes))
        _assign(domains, overruled, hints.codes[overruled])
        _fill_empty_domains(domains, hints.codes < 0)
        return partition, domains

    def transform(
        self, tissue: EmbeddedTissue, labels: np.ndarray | None = None, *, hinted: Hinted | None = None
    ) -> Domains:
        """The domains of any spots. ``labels`` and ``hinted`` are as for the refinement and the guide."""
        probabilities = np.empty((len(tissue.layout), self.classifier.intercepts.shape[1]), np.float32)
        confidence = tissue.evidence_shares()
        blocks = self._in_blocks(tissue, labels) if self.guide is None else self.guide.probabilities(tissue, hinted)
        for block, found, familiarity in blocks:
            probabilities[block] = np.minimum(found, 1)
            confidence[block] *= familiarity * self._confidence(probabilities[block])
        return Domains(probabilities, confidence)

    def _in_blocks(
        self, tissue: EmbeddedTissue, labels: np.ndarray | None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray | float]]:
        """Blocks as in `Guide.probabilities`, for domains without hints."""
        features = _features(tissue, self.request)
        if self.refinement is None:
            yield slice(None), self.classifier.probabilities(features), 1.0
            return
        for block, refined in self.refinement.probabilities(tissue, labels):
            if share := self.refinement.vote_share:
                refined = (1 - share) * refined + share * self.classifier.probabilities(features[block])
            yield block, refined, 1.0

    def _confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability of each spot's domain. The parts of one supported domain share theirs equally."""
        if self.part_of is None or self.part_of.max() + 1 == len(self.part_of):
            return probabilities.max(1)
        belong_together = (self.part_of[:, None] == self.part_of).astype(np.float32)
        equal_shares = probabilities @ (belong_together / belong_together.sum(0))
        return equal_shares[np.arange(len(probabilities)), probabilities.argmax(1)]

    def _reordered(self, order: np.ndarray) -> Self:
        refinement = None if self.refinement is None else self.refinement.reordered(order)
        part_of = None if self.part_of is None else self.part_of[order]
        return replace(self, classifier=self.classifier.reordered(order), refinement=refinement, part_of=part_of)

    def _note_missing_support(self, k: int) -> None:
        n_supported = k if self.part_of is None else self.part_of.max() + 1
        if n_supported < k and self.scores is None:
            logger.warning(
                "The data support only %d of the %d domains. The others cannot be told from those beyond chance, so "
                "their spots have a low confidence. Pass %s to find the number.",
                n_supported,
                k,
                option("n_domains", "auto"),
            )


def _features(tissue: EmbeddedTissue, request: Request) -> np.ndarray:
    """The values on which a method's classifier acts."""
    return tissue.require_smoothed().embedding if request.method == "search" else tissue.embedding


def _one_domain(features: np.ndarray) -> Classifier:
    origin = np.zeros(features.shape[1], np.float32)
    return Classifier.of_gaussians(origin, origin[None], np.eye(len(origin)), np.ones(1))


def _fill_empty_domains(domains: Domains, may_move: np.ndarray | bool = True) -> None:
    """Give a domain that won no spot the one that it came closest to winning, as a K near the spots' number needs."""
    labels = domains.labels
    k = domains.probabilities.shape[1]
    sizes = np.bincount(labels, minlength=k)
    for domain in np.flatnonzero(sizes == 0):
        can_be_spared = (sizes[labels] > 1) & may_move
        spot = np.where(can_be_spared, domains.probabilities[:, domain], -1).argmax()
        sizes[labels[spot]] -= 1
        sizes[domain] = 1
        labels[spot] = domain
        _assign(domains, np.array([spot]), np.array([domain]))


def _assign(domains: Domains, spots: np.ndarray, labels: np.ndarray) -> None:
    """Put some spots into domains outright. Their confidence is the low probability that the method gave that."""
    domains.confidence[spots] = domains.probabilities[spots, labels]
    domains.probabilities[spots] = labels[:, None] == np.arange(domains.probabilities.shape[1])
