"""The matrix whose principal axes a projection uses. It is never dense as a whole, unless it is small."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from spotweave.data import row_range

from ._batched import BatchedMatrix
from ._depth import DepthOffsets


@dataclass(frozen=True)
class Residuals:
    """The matrix ``weights[:, None] * (values - covariates @ profiles) * scales``.

    Attributes
    ----------
    values
        Shape (spots, genes).
    covariates, profiles
        Each spot's batch and depth, shape (spots, covariates), and what each of those adds, shape (covariates, genes).
        The batches come first.
    weights, scales
        The factor on each spot, and on each gene.
    """

    values: sp.csr_array
    covariates: sp.csr_array
    profiles: np.ndarray
    weights: np.ndarray
    scales: np.ndarray

    @classmethod
    def within_batches(cls, sample: BatchedMatrix, scales: np.ndarray) -> Self:
        """The values less the mean of their batch."""
        batches = np.repeat(np.arange(len(sample.sizes)), sample.sizes)
        ones = np.ones(len(batches), np.float32)
        members = sp.csr_array((ones, batches, np.arange(len(batches) + 1)))
        return cls(sample.values, members, sample.means(), ones, scales)

    @classmethod
    def without_depth(
        cls, sample: BatchedMatrix, scales: np.ndarray, offsets: DepthOffsets, depths: np.ndarray
    ) -> Self:
        """The values less the offsets of their depth, and then less the mean of their batch."""
        plain = cls.within_batches(sample, scales)
        in_table = offsets.weights(depths)
        means = plain.profiles - BatchedMatrix(in_table, sample.sizes).means() @ offsets.table
        covariates = sp.hstack([plain.covariates, in_table], format="csr")
        # A shallow spot is mostly noise, and among many genes each such spot would take an axis of its own.
        mean_depths = plain.covariates @ (depths @ plain.covariates / sample.sizes)
        weights = np.sqrt(np.minimum(depths / (mean_depths + 1e-30), 1), dtype=np.float32)
        return cls(sample.values, covariates, np.vstack([means, offsets.table]), weights, scales)

    def with_gaps(self, sizes: np.ndarray, n_directions: int) -> Self:
        """The same, but the batches, of these sizes, keep their gaps along the few directions that part them most."""
        means = self.profiles[: len(sizes)]
        gaps = (means - np.average(means, 0, sizes)) * self.scales
        directions = np.linalg.svd(gaps * np.sqrt(sizes)[:, None], full_matrices=False).Vh[:n_directions]
        profiles = self.profiles.copy()
        profiles[: len(sizes)] -= gaps @ directions.T @ directions / self.scales
        return replace(self, profiles=profiles)

    def dense(self, rows: slice) -> np.ndarray:
        """Some rows, shape (rows, genes)."""
        values = row_range(self.values, rows).toarray()
        values -= row_range(self.covariates, rows) @ self.profiles
        values *= self.weights[rows, None]
        values *= self.scales
        return values

    def operator(self) -> LinearOperator:
        """The whole matrix, for products with vectors."""
        explained = aslinearoperator(self.covariates) @ aslinearoperator(self.profiles)
        weights, scales = (aslinearoperator(sp.diags_array(factors)) for factors in (self.weights, self.scales))
        return weights @ (aslinearoperator(self.values) - explained) @ scales
