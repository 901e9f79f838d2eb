"""The graph-attention autoencoder of STAGATE (Dong and Zhang 2022), with STAligner's triplets (Zhou et al. 2023)."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import elu, embedding_bag, mse_loss

from ._sparse import SparseOperator
from ._triplet import triplet_loss


class AttentionAutoencoder(nn.Module):
    """Z = elu(A X W1) W2 and X^ = elu(A Z W2') W1', where A is attention over each spot's neighbours.

    Parameters
    ----------
    expression
        X, a SciPy sparse array of shape (spots, genes).
    graph
        The neighbours of each spot, itself included: a SciPy CSR array.
    n_hidden, n_latent
        The widths of the two layers.
    margin
        The margin of the triplet loss.
    """

    starts: torch.Tensor
    rows: torch.Tensor
    columns: torch.Tensor
    narrow: torch.Tensor | None

    def __init__(self, expression: Any, graph: Any, n_hidden: int, n_latent: int, margin: float = 1.0) -> None:
        super().__init__()
        n_spots, n_genes = self.shape = expression.shape
        self.first, self.second, self.own, self.neighbor = (
            nn.Parameter(nn.init.xavier_normal_(torch.empty(shape), gain=2**0.5))
            for shape in [(n_genes, n_hidden), (n_hidden, n_latent), (1, 1, n_hidden), (1, 1, n_hidden)]
        )
        self.margin, self.expression = margin, SparseOperator(expression)
        self.total_square = float((expression.data.astype(float) ** 2).sum())
        pointers, columns = torch.tensor(graph.indptr).long(), torch.tensor(graph.indices).long()
        rows = torch.arange(n_spots).repeat_interleave(pointers.diff())
        # Fewer genes than hidden units: it is cheaper to average the genes, and to decode them outright.
        narrow = torch.as_tensor(expression.toarray()) if n_genes < n_hidden else None
        for name, values in {"starts": pointers[:-1], "rows": rows, "columns": columns, "narrow": narrow}.items():
            self.register_buffer(name, values, persistent=False)

    def encode(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The embedding Z, the attention on each edge, and X W1 (or X itself, if that is narrower)."""
        vectors = torch.stack([self.own.flatten(), self.neighbor.flatten()], 1)
        if self.narrow is None:
            sent = self.expression(self.first)
        else:
            sent, vectors = self.narrow, self.first @ vectors
        own, neighbor = (sent @ vectors).unbind(1)
        # The sigmoid bounds the scores, so their softmax cannot overflow.
        scores = (own.index_select(0, self.rows) + neighbor.index_select(0, self.columns)).sigmoid().exp()
        attention = scores / torch.zeros_like(own).index_add(0, self.rows, scores).index_select(0, self.rows)
        hidden = self._average(attention, sent)
        return elu(hidden if self.narrow is None else hidden @ self.first) @ self.second, attention, sent

    def forward(self, triplets: torch.Tensor) -> dict[str, torch.Tensor]:
        """The mean squared error of X^, plus the loss on ``triplets``, of shape (3, triplets)."""
        latent, attention, sent = self.encode()
        hidden = elu(self._average(attention, latent) @ self.second.T)
        if self.narrow is None:
            # |H W' - X|^2, expanded so that no spots x genes array is dense.
            square = ((hidden.T @ hidden) * (self.first.T @ self.first)).sum()
            error = (square - 2 * (hidden * sent).sum() + self.total_square) / (self.shape[0] * self.shape[1])
        else:
            error = mse_loss(hidden @ self.first.T, self.narrow)
        triplet = triplet_loss(latent, triplets, self.margin)
        return {"loss": error + triplet, "reconstruction": error, "triplet": triplet}

    def _average(self, attention: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """A @ values, as weighted bags of embeddings: their gradient for A's entries is as sparse as A."""
        return embedding_bag(self.columns, values, self.starts, mode="sum", per_sample_weights=attention)
