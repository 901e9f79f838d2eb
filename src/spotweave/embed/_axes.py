"""Principal axes."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from spotweave.data import even_ranges

from ._residuals import Residuals

_DENSE_FROM = 0.04  # The share of non-zero entries from which dense products are quicker.
_BLOCK_ENTRIES = 2**22
_LANCZOS_FROM = 500  # Below this size, a direct solver is as quick.


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Principal axes as columns, the widest first, each signed so that its largest entry is positive."""
    centred = values - values.mean(0, dtype=np.float64).astype(values.dtype)
    _, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    return _signed(axes[:, ::-1])


def leading_axes(matrix: Residuals, n_axes: int) -> np.ndarray:
    """The leading right singular vectors of a matrix, shape (genes, axes), signed as in `principal_axes`.

    They are eigenvectors of the smaller of its two Gram matrices, solved to convergence, so they do not depend on the
    order of genes or spots.
    """
    n_spots, n_genes = matrix.values.shape
    n_axes = min(n_axes, n_genes)
    if n_axes < n_spots < n_genes:
        values = matrix.dense(slice(0, n_spots))
        spot_vectors = _leading_eigenvectors(values @ values.T, n_axes)
        axes, _ = scipy.linalg.qr(values.T @ spot_vectors, mode="economic")
        return _signed(axes)
    if matrix.values.nnz < _DENSE_FROM * n_spots * n_genes and _suits_lanczos(n_genes, n_axes):
        operator = matrix.operator()
        return _signed(_leading_eigenvectors(operator.T @ operator, n_axes))
    gram = np.zeros((n_genes, n_genes), np.float32)
    for rows in even_ranges(n_spots, _BLOCK_ENTRIES // n_genes):
        values = matrix.dense(rows)
        gram += values.T @ values
    return _signed(_leading_eigenvectors(gram, n_axes))


def _leading_eigenvectors(gram: np.ndarray | LinearOperator, n_vectors: int) -> np.ndarray:
    size = gram.shape[0]
    if _suits_lanczos(size, n_vectors):
        start = np.random.default_rng(0).standard_normal(size, np.float32)
        _, vectors = eigsh(gram, n_vectors, which="LA", v0=start, tol=1e-5)
    else:
        _, vectors = scipy.linalg.eigh(gram, subset_by_index=[size - n_vectors, size - 1])
    return vectors[:, ::-1]


def _suits_lanczos(size: int, n_vectors: int) -> bool:
    return size >= max(_LANCZOS_FROM, 10 * n_vectors)


def _signed(axes: np.ndarray) -> np.ndarray:
    largest_entries = axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])]
    return np.ascontiguousarray(axes * np.sign(largest_entries), np.float32)
