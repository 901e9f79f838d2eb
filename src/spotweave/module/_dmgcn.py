"""The DMGCN network and its losses."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import normalize, softplus

from ._sparse import SparseOperator
from ._zinb import ZINBDecoder

_ATTENTION_WIDTH = 16


class Neighborhood(NamedTuple):
    """One graph around the spots of a step. Its rows are those spots, then any others that they draw on.

    Attributes
    ----------
    operator
        The graph's matrix A, shape (rows, rows).
    inputs, shuffled
        A X, and the same for X with its rows shuffled, shape (rows, inputs).
    """

    operator: SparseOperator
    inputs: torch.Tensor
    shuffled: torch.Tensor


class Step(NamedTuple):
    """The data of one training step.

    Attributes
    ----------
    spatial, feature
        The two graphs.
    n_spots
        How many of their rows are the step's own spots.
    decoded
        The spots, among those, whose expression is reconstructed.
    counts, batches, log_sizes
        Expression, batch and log library size of the decoded spots.
    """

    spatial: Neighborhood
    feature: Neighborhood
    n_spots: int
    decoded: torch.Tensor
    counts: torch.Tensor
    batches: torch.Tensor
    log_sizes: torch.Tensor


class GCN(nn.Module):
    """A relu(A X W1 + b1) W2 + b2, less the outer A and b2, which the caller applies to several networks at once."""

    def __init__(self, n_inputs: int, n_hidden: int, n_latent: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(n_inputs, n_hidden), nn.Linear(n_hidden, n_latent, bias=False)
        self.dropout, self.bias = nn.Dropout(dropout), nn.Parameter(torch.empty(n_latent))
        for width, values in [(n_hidden, self.first.parameters()), (n_latent, [self.second.weight, self.bias])]:
            for parameter in values:
                nn.init.uniform_(parameter, -(width**-0.5), width**-0.5)  # As Kipf and Welling's layer starts.

    @torch.no_grad()
    def start_as_identity(self) -> None:
        """Start by passing the leading inputs through, as relu(x) - relu(-x)."""
        n = min(self.first.in_features, self.first.out_features // 2, self.second.out_features)
        through = torch.eye(n, self.first.in_features)
        self.first.weight[: 2 * n], self.first.bias[: 2 * n] = torch.cat([through, -through]), 0
        self.second.weight.zero_()
        self.second.weight[:n, : 2 * n] = torch.cat([torch.eye(n), -torch.eye(n)], 1)
        self.bias.zero_()

    def forward(self, aggregated: torch.Tensor) -> torch.Tensor:
        """Turn A X, shape (rows, inputs), into what each row sends to its neighbours, shape (rows, latent)."""
        return self.second(self.dropout(self.first(aggregated).relu_()))


class Attention(nn.Module):
    """A weighted sum of views, by the softmax of v' tanh(W h + b)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.score = nn.Linear(width, _ATTENTION_WIDTH), nn.Linear(_ATTENTION_WIDTH, 1, bias=False)

    def forward(self, views: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From (views, spots, width), the sum of shape (spots, width) and its weights of shape (views, spots)."""
        weights = self.score(self.hidden(views).tanh()).softmax(0)
        return (weights * views).sum(0), weights[..., 0]


def consistency_loss(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The mean of (U U' - V V')^2 over all pairs of spots, from products of shape (width, width).

    U and V are the arguments, of shape (spots, width), centred by column and with rows of unit length.
    """
    u, v = (normalize(values - values.mean(0), dim=1) for values in (first, second))
    return ((u.T @ u).square().sum() + (v.T @ v).square().sum() - 2 * (u.T @ v).square().sum()) / len(u) ** 2


class DMGCNModule(nn.Module):
    """Four graph convolutional networks, attention over their views, a discriminator and a ZINB decoder.

    ``weights`` holds the factors on the losses ``"zinb"``, ``"contrastive"`` (a mean over spots),
    ``"consistency"`` and ``"penalty"``.
    """

    def __init__(
        self,
        n_inputs: int,
        n_genes: int,
        n_batches: int,
        *,
        n_hidden: int,
        n_latent: int,
        dropout: float,
        weights: dict[str, float],
    ) -> None:
        super().__init__()
        self.spatial, self.feature, self.shared, self.corrupted = (
            GCN(n_inputs, n_hidden, n_latent, dropout) for _ in range(4)
        )
        self.attention, self.output = Attention(n_latent), nn.Linear(n_latent, n_latent)
        self.bilinear = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, n_latent, n_latent))[0].clone())
        self.bilinear_bias, self.logit_attention = nn.Parameter(torch.zeros(())), Attention(2)
        self.decoder, self.weights = ZINBDecoder(n_latent, n_hidden, n_genes, n_batches), weights

    @torch.no_grad()
    def start_as_smoother(self, means: torch.Tensor) -> None:
        """Start with the inputs, averaged over both graphs, as the embedding, and ``means`` as the expression."""
        for network in (self.spatial, self.feature, self.shared, self.corrupted):
            network.start_as_identity()
        nn.init.eye_(self.output.weight)
        self.output.bias.zero_()
        self.attention.score.weight.zero_()
        self.decoder.start_at(means)

    def messages(self, graph: str, aggregated: torch.Tensor) -> torch.Tensor:
        """What rows send along the ``"spatial"`` or ``"feature"`` graph: from its network, then the shared one."""
        return torch.cat([getattr(self, graph)(aggregated), self.shared(aggregated)], 1)

    def fuse(self, spatial: torch.Tensor, feature: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The embedding (spots, latent) and the attention (3, spots), from A @ `messages` for each graph."""
        (own_s, shared_s), (own_f, shared_f) = spatial.chunk(2, 1), feature.chunk(2, 1)
        views = [own_s + self.spatial.bias, own_f + self.feature.bias, (shared_s + shared_f) / 2 + self.shared.bias]
        fused, weights = self.attention(torch.stack(views))
        return self.output(fused), weights

    def contrastive_loss(
        self, real: torch.Tensor, fake: torch.Tensor, operator: SparseOperator, n_spots: int
    ) -> torch.Tensor:
        """The discriminator's cross-entropy on one graph, as a mean over its first ``n_spots`` rows.

        ``real`` and ``fake`` are the shared and the corrupted network's views, shape (rows, latent).
        """
        # The readout's unit length makes a neighbour sum as good as the mean.
        around = operator(torch.cat([real, fake], 1))[:n_spots].chunk(2, 1)
        real_key, fake_key = (normalize(values, dim=1).sigmoid() @ self.bilinear.T for values in around)
        real, fake = real[:n_spots], fake[:n_spots]
        pairs = [
            torch.stack([(own * key).sum(1), (other * key).sum(1)], 1)
            for own, other, key in [(real, fake, real_key), (fake, real, fake_key)]
        ]
        logits, _ = self.logit_attention(torch.stack(pairs) + self.bilinear_bias)
        return (softplus(-logits[:, 0]) + softplus(logits[:, 1])).mean()

    def forward(self, step: Step) -> dict[str, torch.Tensor]:
        """The losses of a step, and their weighted sum as ``"loss"``."""
        n, received, shared, contrastive = step.n_spots, [], [], []
        for name, graph in [("spatial", step.spatial), ("feature", step.feature)]:
            values = graph.operator(self.messages(name, graph.inputs))
            real = values.chunk(2, 1)[1] + self.shared.bias
            fake = graph.operator(self.corrupted(graph.shuffled)) + self.corrupted.bias
            received.append(values.index_select(0, step.decoded))
            shared.append(real[:n])
            contrastive.append(self.contrastive_loss(real, fake, graph.operator, n))
        latent, _ = self.fuse(*received)
        terms = {
            "zinb": self.decoder(latent, step.batches).loss(step.counts, step.log_sizes),
            "contrastive": torch.stack(contrastive).mean(),
            "consistency": consistency_loss(*shared),
            "penalty": self.decoder.penalty(),
        }
        return {"loss": torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()} | terms
