"""What a partition method is given, and what it gives back. All arrays are in canonical order."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.data import Layout
from spotweave.graph import spatial_graph
from spotweave.integrate import Integrated
from spotweave.smooth import Smoothed

_ENOUGH_COUNTS = 3


@dataclass(frozen=True)
class EmbeddedTissue:
    """All that the earlier stages made of some spots.

    Attributes
    ----------
    unsmoothed
        The vectors of single spots, with their batch correction.
    smoothed
        The smoothed embedding, and the weights that made it; None for an embedding that is taken as it is.
    embedding
        The embedding that the model shows to users, shape (spots, dimensions).
    """

    unsmoothed: Integrated
    smoothed: Smoothed | None
    embedding: np.ndarray

    @classmethod
    def as_given(cls, embedding: np.ndarray, layout: Layout) -> Self:
        """An embedding that is to be neither corrected nor smoothed."""
        return cls(Integrated.unchanged(embedding, layout), None, embedding)

    def select(self, spots: np.ndarray) -> "EmbeddedTissue":
        """Only the given spots, ascending."""
        smoothed = None if self.smoothed is None else self.smoothed.select(spots)
        return EmbeddedTissue(self.unsmoothed.select(spots), smoothed, self.embedding[spots])

    def require_smoothed(self) -> Smoothed:
        """The outcome of the smoothing, which must be there."""
        if self.smoothed is None:
            raise RuntimeError("The search needs a smoothed tissue.")
        return self.smoothed

    def evened(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unsmoothed vectors of some spots at an even length, and the strength of its signal."""
        smoother = self.require_smoothed().smoother
        return smoother.evened(self.unsmoothed, rows), smoother.strengths(self.unsmoothed, rows)

    def evidence_shares(self) -> np.ndarray:
        """1 for most spots, less for one of very few counts, and 0 for an empty one, which only neighbours label."""
        transcripts = self.unsmoothed.transcripts
        if transcripts is None or not transcripts.any():
            return np.ones(len(self.layout), np.float32)
        # Where most spots have less, as when each holds only its cell type, that is all that can be asked.
        enough = min(_ENOUGH_COUNTS, np.median(transcripts[transcripts > 0]))
        return np.minimum(transcripts / enough, 1, dtype=np.float32)

    @property
    def layout(self) -> Layout:
        """The spots' positions, slices and batches."""
        return self.unsmoothed.layout

    @property
    def graph(self) -> sp.csr_array:
        """The spatial neighbours."""
        return spatial_graph(self.layout)


@dataclass(frozen=True)
class Domains:
    """The domains of some spots. A spot's domain is its likeliest one.

    Attributes
    ----------
    probabilities
        Shape (spots, domains).
    confidence
        How far each spot's domain can be trusted, shape (spots,). It is at most the probability of that domain.
    levels
        If the number of domains was chosen from the data, each spot's domain at the coarser and finer levels.
    """

    probabilities: np.ndarray
    confidence: np.ndarray
    levels: pd.DataFrame | None = None

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> Self:
        """Domains whose confidence is their probability."""
        return cls(probabilities, probabilities.max(1))

    @property
    def labels(self) -> np.ndarray:
        """The number of each spot's domain."""
        return self.probabilities.argmax(1)
