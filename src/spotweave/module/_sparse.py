"""Products with a constant sparse matrix."""

import warnings
from typing import Any

import torch


class SparseOperator(torch.nn.Module):
    """A constant matrix that keeps its transpose, so that the backward product is as quick as the forward one.

    ``operator(x)`` is ``A @ x`` and ``operator(x, transpose=True)`` is ``A.T @ x``.

    Parameters
    ----------
    matrix
        A SciPy sparse array.
    symmetric
        Whether the matrix is its own transpose.
    """

    matrix: torch.Tensor
    transposed: torch.Tensor | None

    def __init__(self, matrix: Any, *, symmetric: bool = False) -> None:
        super().__init__()
        self.register_buffer("matrix", _as_tensor(matrix.tocsr()), persistent=False)
        self.register_buffer("transposed", None if symmetric else _as_tensor(matrix.T.tocsr()), persistent=False)

    def forward(self, values: torch.Tensor, *, transpose: bool = False) -> torch.Tensor:
        """Multiply ``values``, of shape (columns, width), or (rows, width) for the transpose."""
        pair = self.matrix, self.matrix if self.transposed is None else self.transposed
        return _Product.apply(values, *(pair[::-1] if transpose else pair))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, matrix: torch.Tensor, transposed: torch.Tensor) -> torch.Tensor:
        ctx.transposed = transposed
        return matrix @ values.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.transposed @ gradient.contiguous(), None, None


def _as_tensor(matrix: Any) -> torch.Tensor:
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    index_type = torch.int32 if matrix.nnz < 2**31 else torch.int64
    pointers, columns = (torch.as_tensor(values, dtype=index_type) for values in (matrix.indptr, matrix.indices))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            pointers, columns, torch.as_tensor(matrix.data), matrix.shape, check_invariants=False
        )
