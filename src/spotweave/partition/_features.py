"""The features by which a spot is compared with the hints."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ._classifier import Classifier
from ._ensemble import Ensemble, EnsembleSettings
from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._tissue import EmbeddedTissue


@dataclass(frozen=True)
class Features:
    """Describes a spot by its embeddings and by the unguided domains.

    With the latter, a name spreads easily within a natural domain, and needs hints to cross its border.

    Attributes
    ----------
    votes
        Those of unguided ensembles. The first one's domains are numbered as the guided ones that they resemble.
    scales
        The factor on the smoothed embedding, on the unsmoothed one, and on each vote.
    """

    votes: list[Classifier]
    scales: np.ndarray

    @classmethod
    def fit(
        cls,
        tissue: EmbeddedTissue,
        rows: np.ndarray,
        examples: Examples,
        seed: int,
        ensemble: EnsembleSettings,
        settings: GuidanceSettings,
    ) -> Self:
        """Learn the unguided domains and the scales on some rows."""
        k = examples.labels.max() + 1
        embedding = tissue.require_smoothed().embedding
        sizes = [min(factor * k, len(rows)) for factor in settings.vote_sizes]
        # Finer domains only add features, so a few starts are enough for them.
        quick = replace(ensemble, n_starts=1, n_voters=settings.n_fine_voters)
        votes = [Ensemble.fit(tissue, rows, size, seed, ensemble if size == k else quick).vote() for size in sizes]
        order, _ = examples.matched(votes[0].probabilities(embedding[examples.rows]))
        votes[0] = votes[0].reordered(order)

        variances = np.array([values.var(0).sum() for values in (embedding[rows], tissue.evened(rows)[0])])
        weights = np.array([settings.smoothed_weight, settings.unsmoothed_weight]) / (variances + 1e-30)
        return cls(votes, np.sqrt([*weights, *settings.vote_weights]).astype(np.float32))

    def shared(self, settings: GuidanceSettings) -> Self:
        """The features for other slices. Fine domains are left out, since each slice has some of its own."""
        scales = np.append(self.scales[:2], np.sqrt(settings.transfer_vote_weight)).astype(np.float32)
        return replace(self, votes=self.votes[:1], scales=scales)

    def at(self, tissue: EmbeddedTissue, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features of some spots, shape (spots, features), and their first vote, shape (spots, domains)."""
        smoothed = tissue.require_smoothed().embedding[rows]
        votes = [vote.probabilities(smoothed) for vote in self.votes]
        parts = [smoothed - self.votes[0].centre, tissue.evened(rows)[0], *map(np.sqrt, votes)]
        return np.hstack([part * scale for part, scale in zip(parts, self.scales, strict=True)]), votes[0]
