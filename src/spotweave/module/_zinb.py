"""The zero-inflated negative binomial (ZINB) likelihood, and a decoder of its parameters."""

import torch
from torch import nn
from torch.nn.functional import softplus

_LOG_MEAN_RANGE = -11.5, 13.8  # Means from 1e-5 to 1e6.
_DISPERSION_RANGE = 1e-4, 1e4


def zinb_loss(
    counts: torch.Tensor, log_mean: torch.Tensor, dispersion: torch.Tensor, dropout_logit: torch.Tensor
) -> torch.Tensor:
    """The mean negative log-likelihood. All arguments have shape (spots, genes).

    The negative binomial has variance ``mean + mean**2 / dispersion``, and an entry drops out to zero with
    probability ``sigmoid(dropout_logit)``.
    """
    log_odds = log_mean - dispersion.log()
    log_zero = -dispersion * softplus(log_odds)
    # Every entry is scored as a zero; the few that are not are then scored again, which spares most of the lgammas.
    as_zero = dropout_logit + softplus(log_zero - dropout_logit)
    detected = counts.flatten().nonzero()[:, 0]
    x, theta, log_odds, log_zero, mistaken = (
        values.flatten().index_select(0, detected) for values in (counts, dispersion, log_odds, log_zero, as_zero)
    )
    as_count = log_zero - x * softplus(-log_odds) + (x + theta).lgamma() - theta.lgamma() - (x + 1).lgamma()
    return (softplus(dropout_logit).sum() - as_zero.sum() - (as_count - mistaken).sum()) / counts.numel()


class ZINBDecoder(nn.Module):
    """Linear, batch norm and ReLU, then three linear heads for each gene: mean, dispersion and dropout.

    The bias of the mean is one for each batch and gene, which makes the batch a covariate.
    """

    def __init__(self, n_latent: int, n_hidden: int, n_genes: int, n_batches: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(n_latent, n_hidden), nn.BatchNorm1d(n_hidden), nn.ReLU())
        self.mean = nn.Linear(n_hidden, n_genes, bias=False)
        self.batch_bias = nn.Parameter(torch.zeros(n_batches, n_genes))
        self.dispersion, self.dropout = nn.Linear(n_hidden, n_genes), nn.Linear(n_hidden, n_genes)

    @torch.no_grad()
    def start_at(self, means: torch.Tensor) -> None:
        """Start by predicting ``means``, of shape (batches, genes), with little noise beyond Poisson's."""
        for head in (self.mean, self.dispersion, self.dropout):
            head.weight.zero_()
        self.batch_bias.copy_(means.log())
        self.dispersion.bias.fill_(3.0)
        self.dropout.bias.fill_(-3.0)

    @torch.no_grad()
    def calibrate(self, latent: torch.Tensor) -> None:
        """Give batch norm the statistics of the final embedding; its running ones lag behind training."""
        linear, norm, _ = self.hidden
        norm.running_var, norm.running_mean = torch.var_mean(linear(latent), 0, correction=0)

    def forward(
        self, latent: torch.Tensor, batches: torch.Tensor, log_sizes: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The log mean, dispersion and dropout logit, each of shape (spots, genes)."""
        hidden = self.hidden(latent)
        log_mean = (self.mean(hidden) + self.batch_bias.index_select(0, batches)).clamp(*_LOG_MEAN_RANGE)
        dispersion = softplus(self.dispersion(hidden)).clamp(*_DISPERSION_RANGE)
        return log_mean + log_sizes[:, None], dispersion, self.dropout(hidden)

    def expected(self, latent: torch.Tensor, bias: torch.Tensor, genes: torch.Tensor) -> torch.Tensor:
        """The expectation for some genes, shape (spots, genes), given each spot's bias for those genes."""
        hidden = self.hidden(latent)
        mean = (hidden @ self.mean.weight[genes].T + bias).clamp(*_LOG_MEAN_RANGE).exp()
        return mean * torch.sigmoid(-hidden @ self.dropout.weight[genes].T - self.dropout.bias[genes])
