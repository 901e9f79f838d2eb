"""What the integration makes of some spots."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import Layout


@dataclass(frozen=True)
class Integrated:
    """The vectors of single spots, and what corrects their batches. The two are kept apart to spare a copy.

    Attributes
    ----------
    layout
        The spots. Sections that lie side by side on a slide are batches here.
    vectors
        Before the correction, shape (spots, dimensions).
    shifts
        What is subtracted from each batch, shape (batches, dimensions).
    spot_shifts
        What is also subtracted from each spot, shape (spots, dimensions); None where the batches' shifts are all.
    transcripts
        The counts on which each vector rests, if they are known.
    """

    layout: Layout
    vectors: np.ndarray
    shifts: np.ndarray
    spot_shifts: np.ndarray | None = None
    transcripts: np.ndarray | None = None

    @classmethod
    def unchanged(cls, vectors: np.ndarray, layout: Layout) -> Self:
        """Vectors that are to stay as they are."""
        return cls(layout, vectors, np.zeros((layout.n_batches, vectors.shape[1]), np.float32))

    def shifted(self, steps: np.ndarray) -> Self:
        """With more subtracted from each batch, shape (batches, dimensions)."""
        return replace(self, shifts=self.shifts + steps.astype(np.float32))

    def moved(self, steps: np.ndarray) -> Self:
        """With a vector added to each spot, shape (spots, dimensions)."""
        return replace(self, spot_shifts=-steps if self.spot_shifts is None else self.spot_shifts - steps)

    def select(self, spots: np.ndarray) -> "Integrated":
        """Only the given spots, ascending."""
        spot_shifts = None if self.spot_shifts is None else self.spot_shifts[spots]
        transcripts = None if self.transcripts is None else self.transcripts[spots]
        return Integrated(self.layout.select(spots), self.vectors[spots], self.shifts, spot_shifts, transcripts)

    def at(self, rows: np.ndarray | slice = slice(None), origin: np.ndarray | float = 0) -> np.ndarray:
        """The corrected vectors of some spots, measured from ``origin``."""
        values = self.vectors[rows] - (self.shifts + origin)[self.layout.batches[rows]]
        if self.spot_shifts is not None:
            values -= self.spot_shifts[rows]
        return values
