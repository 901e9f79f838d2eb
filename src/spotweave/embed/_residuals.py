"""The matrix whose principal axes a projection uses. It is made dense only a few rows at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from spotweave.data import row_range

from ._batched import BatchedMatrix
from ._depth import DepthOffsets


@dataclass(frozen=True)
class Residuals:
    """Values less what their batch and their depth explain, with each gene scaled.

    Attributes
    ----------
    sample
        The values, shape (spots, genes).
    means
        Those of each batch once the offsets are subtracted, shape (batches, genes).
    scales
        The factor on each gene.
    offsets, depths
        What depth adds, and the depth of each spot; None if depth is not corrected.
    """

    sample: BatchedMatrix
    means: np.ndarray
    scales: np.ndarray
    offsets: DepthOffsets | None = None
    depths: np.ndarray | None = None

    def without_depth(self, offsets: DepthOffsets, depths: np.ndarray) -> Self:
        """The same values, corrected for depth too."""
        mean_weights = BatchedMatrix(offsets.weights(depths), self.sample.sizes).means()
        return replace(self, means=self.means - mean_weights @ offsets.table, offsets=offsets, depths=depths)

    def dense(self, rows: slice) -> np.ndarray:
        """Some rows, shape (rows, genes)."""
        values = row_range(self.sample.values, rows).toarray()
        values -= self.means[self._batches[rows]]
        if self.offsets is not None and self.depths is not None:
            values -= self.offsets.weights(self.depths[rows]).toarray() @ self.offsets.table
            # A shallow spot is mostly noise, and among many genes each such spot would take an axis of its own.
            mean_depths = np.bincount(self._batches, self.depths) / self.sample.sizes + 1e-30
            relative_depths = self.depths[rows] / mean_depths[self._batches[rows]]
            values *= np.sqrt(np.minimum(relative_depths, 1), dtype=np.float32)[:, None]
        values *= self.scales
        return values

    @cached_property
    def _batches(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sample.sizes)), self.sample.sizes)
