"""A division of some spots into domains, and what is known of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from spotweave.graph import spatial_graph, subgraph

from ._contrast import Contrast, Yardstick
from ._evidence import Evidence
from ._potts import potts_posteriors
from ._settings import RefinementSettings
from ._spots import Spots, Totals, cross_counts, indicators

_PLAINLY_APART = 5.0  # A domain this many standard deviations from any blend has something of its own.
_N_BORDERING = 4  # A border lies between two of this many neighbours with which it has most contact.


@dataclass(frozen=True)
class Labelling:
    """The domain of each of some spots. Domains are numbered from 0, and none is empty.

    ``first_blend`` is the `Evidence.blend` of the labelling that this one came from, if any.
    """

    spots: Spots
    labels: np.ndarray
    settings: RefinementSettings
    first_blend: np.ndarray | None = None

    @classmethod
    def of(cls, spots: Spots, labels: np.ndarray, settings: RefinementSettings) -> Self:
        """Close the gaps in the numbers of any labels."""
        is_used = np.bincount(labels) > 0
        return cls(spots, (is_used.cumsum() - 1)[labels], settings)

    def with_labels(self, labels: np.ndarray) -> Self:
        """Other labels of the same spots."""
        return replace(
            self.of(self.spots, labels, self.settings), first_blend=self.evidence.blend if self.k > 1 else None
        )

    @cached_property
    def k(self) -> int:
        """The number of domains."""
        return int(self.labels.max()) + 1

    @cached_property
    def totals(self) -> Totals:
        """The totals of each domain."""
        return self.spots.totals(self.labels, self.k)

    @cached_property
    def evidence(self) -> Evidence:
        """What a single spot says about these domains."""
        return Evidence.fit(self.spots, self.labels, self.totals, self.first_blend, self.settings)

    @cached_property
    def borders(self) -> np.ndarray:
        """The weight of the edges between each two domains, shape (k, k); 0 on the diagonal."""
        pairs = self.spots.pairs
        sources, targets = self.spots.ends(self.labels.astype(np.int16))
        crossing = np.flatnonzero(sources != targets)
        weights = cross_counts(sources[crossing], self.k, targets[crossing], self.k, pairs.data[crossing])
        return weights + weights.T

    @cached_property
    def contrasts(self) -> Contrast:
        """The contrast of each two domains, shape (k, k)."""
        rows = Totals(*(part[:, None] for part in self.totals))
        return self.yardstick.contrast(rows, self.totals, self.borders)

    @cached_property
    def yardstick(self) -> Yardstick:
        """The variation within these domains."""
        # Where the tissue varies gradually, much of that is no noise.
        noise_share = 1 - self.gradualness * (1 - self.spots.noise_share)
        return Yardstick(self.spots, self.evidence, self.smoothed_whitening, noise_share, self.settings)

    @cached_property
    def smoothed_whitening(self) -> np.ndarray:
        """Whitens the smoothed embedding within domains, with the floor on its variance that the ensemble has."""
        totals = self.totals
        between = totals.smoothed_sums.T @ (totals.smoothed_sums / totals.sizes[:, None])
        covariance = (self.spots.smoothed_scatter - between) / len(self.spots)
        return np.linalg.inv(np.linalg.cholesky(covariance + self.spots.variance_floor * np.eye(len(covariance)))).T

    def residuals(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The whitened difference of some spots from their domain, shape (spots, dimensions); 0 for an empty spot."""
        strengths = self.spots.strengths[rows, None]
        residuals = self.spots.values[rows] - strengths * self.totals.means.astype(np.float32)[self.labels[rows]]
        residuals[strengths[:, 0] == 0] = 0
        return residuals @ self.evidence.whitening.astype(np.float32)

    @cached_property
    def gradualness(self) -> float:
        """0 if neighbours share nothing but their domain, rising to 1 for a tissue that varies within its domains."""
        spots = self.spots
        operator, around = spots.around_sample
        means = self.totals.means.astype(np.float32)
        weights = operator.data * spots.strengths[operator.indices]
        in_domains = sp.csr_array((weights, self.labels[operator.indices], operator.indptr), (len(around), self.k))
        around = around - in_domains @ means
        covariance = np.vecdot(self.residuals(spots.sample), around @ self.evidence.whitening).mean()
        return float(np.interp(covariance, self.settings.gradual_range, (0, 1)))

    def is_mosaic(self) -> bool:
        """Whether the domains are about as fine as single spots, as the zones of a liver are on a coarse grid."""
        shares = self.totals.sizes / self.totals.sizes.sum()
        crossing = self.borders.sum() / len(self.spots)
        return bool(self.spots.hops < 1 and crossing > self.settings.mosaic_share * (1 - shares @ shares))

    def blends(self) -> tuple[np.ndarray, np.ndarray]:
        """For each domain, the two neighbours of which it is most nearly a blend, and its offset from that blend.

        The offset is its squared distance from the line between the two, over that from the nearer one. It is 0 for a
        mere border, and 1 for a domain that lies between no two.
        """
        means = self.totals.means @ self.evidence.whitening
        nearest = np.argsort(-self.borders, axis=1, kind="stable")[:, :_N_BORDERING]
        touches = np.take_along_axis(self.borders, nearest, 1) > 0
        first, second = np.triu_indices(nearest.shape[1], 1 if self.k > 1 else 0)
        to_first = means[nearest[:, first]] - means[:, None]
        to_second = means[nearest[:, second]] - means[:, None]
        line = to_second - to_first
        along = np.clip(-np.vecdot(to_first, line) / (np.vecdot(line, line) + 1e-30), 0, 1)
        to_line = to_first + along[..., None] * line
        to_nearer = np.minimum(np.vecdot(to_first, to_first), np.vecdot(to_second, to_second))
        off_line = np.vecdot(to_line, to_line)
        may_be_blend = touches[:, first] & touches[:, second] & (off_line < _PLAINLY_APART**2)
        offsets = np.where(may_be_blend, (off_line + 1e-30) / (to_nearer + 1e-30), 1)
        best = offsets.argmin(1)
        domains = np.arange(self.k)
        ends = np.column_stack([nearest[domains, first[best]], nearest[domains, second[best]]])
        return ends, offsets[domains, best]

    def are_thin(self) -> np.ndarray:
        """Which domains have so many edges to others that they are only a few spots wide."""
        # The weights will not do, since the edges across a sharp border weigh nothing.
        graph = subgraph(spatial_graph(self.spots.layout), self.spots.rows)
        sources = np.repeat(self.labels, np.diff(graph.indptr))
        n_leaving = np.bincount(sources, sources != self.labels[graph.indices], self.k)
        return n_leaving > self.settings.thin_share * np.bincount(sources, minlength=self.k)

    @cached_property
    def votes(self) -> np.ndarray:
        """The domain that each spot's neighbours are in most."""
        members = indicators(self.labels, self.k, np.ones(len(self.labels))).T
        return (self.spots.neighbors @ members).toarray().argmax(1)

    def voted(self) -> Self:
        """The labelling of the `votes`, on which given labels can be judged fairly without being moved."""
        settings = self.settings
        if self.is_mosaic():
            # Neighbours blur a mosaic, and all of it is border. So they need only confirm what its own labels show.
            cost = settings.mosaic_discount * settings.border_cost
            settings = replace(
                settings, border_cost=cost, border_margin=settings.mosaic_discount * settings.border_margin
            )
        return self.of(self.spots, self.votes, settings)

    def overlaps(self, other: "Labelling") -> np.ndarray:
        """The spots that each of these domains shares with each of the others, shape (k, other k)."""
        return cross_counts(self.labels, self.k, other.labels, other.k)

    def relabelled(self, without: np.ndarray | None = None) -> Self:
        """The labels after one round of the Potts model, in which the domains ``without`` take no part.

        A spot gets the domain that its neighbours favour, and has no direct say itself. Otherwise a domain would gather
        the spots that happen to suit it, and then seem real on their evidence.
        """
        if self.k == 1:
            return self
        log_likelihoods = self.evidence.log_likelihoods(self.spots)
        labels = self.labels
        if without is not None:
            log_likelihoods = np.delete(log_likelihoods, without, axis=1)
            kept = np.delete(np.arange(self.k), without)
            labels = np.where(np.isin(labels, without), -1, np.searchsorted(kept, labels))
        posteriors = potts_posteriors(self.spots, log_likelihoods, labels, self.settings)
        return self.with_labels((self.spots.neighbors @ posteriors).argmax(1))

    def settled(self) -> Self:
        """The labels once `relabelled` changes them little."""
        labelling = self
        for _ in range(self.settings.n_relabellings):
            before, labelling = labelling, labelling.relabelled()
            if labelling.k == before.k:
                overlaps = labelling.overlaps(before)
                kept_shares = 2 * overlaps.diagonal() / (overlaps.sum(0) + overlaps.sum(1))
                if kept_shares.min() > 1 - self.settings.settled_change:
                    break
        return labelling

    def without_borders(self, *, also_wide: bool = False) -> Self:
        """The labels after each thin domain that is only a blend of two neighbours has been shared out among the rest.

        ``also_wide`` drops wide blends too, which in a tissue that varies gradually are mere steps of a gradient.
        """
        ends, offsets = self.blends()
        if not also_wide and offsets.min() < self.settings.border_offset:
            offsets = np.where(self.are_thin(), offsets, 1)
        dropped: list[int] = []
        needed: set[int] = set()
        for domain in np.argsort(offsets, kind="stable")[: np.sum(offsets < self.settings.border_offset)]:
            # Along a gradient every domain is a blend of the two beside it, so those two must stay.
            if domain not in needed and not set(ends[domain]) & set(dropped):
                dropped.append(domain)
                needed.update(ends[domain])
        return self.relabelled(without=np.array(dropped)) if dropped else self
