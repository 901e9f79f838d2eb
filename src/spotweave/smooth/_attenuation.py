"""How much of a spot's signal is left once its vector has been scaled to an even length."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True)
class Attenuation:
    """A shallow spot is mostly noise, so at an even length its signal is weaker than that of a deep one.

    Left alone, all shallow tissue would lie near the centre of the embedding and become one domain.

    Attributes
    ----------
    transcripts
        The counts of the median spot.
    noise_share
        The share of that spot's variance that falls with its counts.
    """

    transcripts: float
    noise_share: float

    @classmethod
    def fit(cls, values: np.ndarray, graph: sp.csr_array, transcripts: np.ndarray, counting_share: float) -> Self:
        """Take ``counting_share`` of the variance that neighbours do not share to be the noise of counting."""
        shared = np.vecdot(values, graph @ values).sum(dtype=np.float64) / max(graph.nnz, 1)
        total = np.vecdot(values, values).mean(dtype=np.float64) + 1e-30
        unshared = float(np.clip(1 - shared / total, 0, 1))
        counted = transcripts[transcripts > 0]
        return cls(float(np.median(counted)) if len(counted) else 1.0, counting_share * unshared)

    def strengths(self, transcripts: np.ndarray) -> np.ndarray:
        """The signal of each spot over that of the median one; 0 for an empty spot."""
        depths = transcripts / np.float32(self.transcripts)
        return np.sqrt(depths / ((1 - self.noise_share) * depths + self.noise_share + 1e-12))
