"""Principal axes."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import eigsh

from spotweave.data import even_ranges

_BLOCK_ENTRIES = 2**22
_LANCZOS_FROM = 500  # Below this size, a direct solver is as quick.


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Principal axes as columns, the widest first, each signed so that its largest entry is positive."""
    centred = values - values.mean(0, dtype=np.float64).astype(values.dtype)
    _, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    return _signed(axes[:, ::-1])


def leading_axes(read_rows: Callable[[slice], np.ndarray], n_spots: int, n_genes: int, n_axes: int) -> np.ndarray:
    """The leading right singular vectors of a matrix, shape (genes, axes), signed as in `principal_axes`.

    They are eigenvectors of the smaller of its two Gram matrices, solved to convergence, so they do not depend on the
    order of genes or spots. ``read_rows`` gives some rows as a dense array.
    """
    n_axes = min(n_axes, n_genes)
    if n_axes < n_spots < n_genes:
        values = read_rows(slice(0, n_spots))
        spot_vectors = _leading_eigenvectors(values @ values.T, n_axes)
        axes, _ = scipy.linalg.qr(values.T @ spot_vectors, mode="economic")
        return _signed(axes)
    gram = np.zeros((n_genes, n_genes), np.float32)
    for rows in even_ranges(n_spots, _BLOCK_ENTRIES // n_genes):
        values = read_rows(rows)
        gram += values.T @ values
    return _signed(_leading_eigenvectors(gram, n_axes))


def _leading_eigenvectors(gram: np.ndarray, n_vectors: int) -> np.ndarray:
    size = len(gram)
    if size < max(_LANCZOS_FROM, 10 * n_vectors):
        _, vectors = scipy.linalg.eigh(gram, subset_by_index=[size - n_vectors, size - 1])
    else:
        start = np.random.default_rng(0).standard_normal(size, np.float32)
        _, vectors = eigsh(gram, n_vectors, which="LA", v0=start, tol=1e-5)
    return vectors[:, ::-1]


def _signed(axes: np.ndarray) -> np.ndarray:
    largest_entries = axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])]
    return np.ascontiguousarray(axes * np.sign(largest_entries), np.float32)
