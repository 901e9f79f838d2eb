"""Expected counts from an embedding: a Poisson regression for each gene."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spotweave.data import Tissue, even_ranges, map_blocks

_SAMPLE = 50_000
_BLOCK_ENTRIES = 2**18
_N_ITERATIONS = 6
_RIDGE = 200.0  # The prior on each whitened slope is worth this many counts.
_LARGEST_MOVE = 2.0  # In log rate, for any spot in one iteration: beyond it the quadratic model of a step fails.


@dataclass(frozen=True)
class Rates:
    """log(rate) = embedding @ slopes + intercepts, up to each gene's highest value in the training spots."""

    slopes: np.ndarray
    intercepts: np.ndarray
    ceilings: np.ndarray

    @classmethod
    def fit(cls, tissue: Tissue, latent: np.ndarray, genes: np.ndarray) -> Self:
        """Regress the counts of some genes on the embedding, with the library size as exposure.

        Each gene is fitted on the spots that measured it.
        """
        rows = tissue.layout.sample(_SAMPLE)
        counts = tissue.counts(rows)[:, genes]
        sizes = tissue.sizes[rows]
        latent = latent[rows]

        centre = np.average(latent, 0, sizes)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(latent.T, aweights=sizes, ddof=0)))
        whitening = (axes / np.sqrt(variances.clip(0) + 1e-4 * variances.max() + 1e-12)).astype(np.float32)
        design = (latent - centre) @ whitening
        totals = counts.sum(0) + np.float32(1e-3)
        observed = counts.T @ design

        def regress_block(block: slice) -> tuple[np.ndarray, ...]:
            measured = tissue.measured(rows, genes[block]).T
            # A gene that no spot measured has no counts, and gets a rate of nearly zero.
            fitted = measured | ~measured.any(1, keepdims=True)
            return _regress(design, sizes, totals[block], observed[block], fitted)

        blocks = even_ranges(len(genes), max(16, _BLOCK_ENTRIES // len(rows)))
        found = map_blocks(regress_block, blocks, "Denoising", len(blocks))
        slopes, intercepts, ceilings = (np.concatenate(parts) for parts in zip(*found, strict=True))
        slopes = whitening @ slopes.T
        return cls(slopes, intercepts - centre @ slopes, ceilings)

    def predict(self, latent: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        """Expected counts at the median library size, shape (spots, columns)."""
        logs = latent @ self.slopes[:, columns]
        logs += self.intercepts[columns]
        return np.exp(np.minimum(logs, self.ceilings[columns], out=logs), out=logs)


def _regress(
    design: np.ndarray, sizes: np.ndarray, totals: np.ndarray, observed: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Slopes, intercepts and ceilings by conjugate gradients, with the intercept solved exactly at each iteration.

    ``observed`` is counts' @ design, shape (genes, dimensions), and ``totals`` each gene's counts. ``fitted`` says
    which spots count for each gene, shape (genes, spots).
    """
    slopes = np.zeros_like(observed)
    direction = np.zeros_like(observed)
    previous_length = np.inf
    logs = np.zeros((len(totals), len(design)), np.float32)
    logs[~fitted] = -np.inf
    for _ in range(_N_ITERATIONS):
        shares = np.exp(logs) * sizes
        shares /= shares.sum(1, keepdims=True)
        gradient = observed - totals[:, None] * (shares @ design) - _RIDGE * slopes
        length = np.square(gradient).sum(1, keepdims=True) + 1e-12
        direction = gradient + np.minimum(length / previous_length, 1) * direction
        previous_length = length

        moves = direction @ design.T
        shares *= moves
        move_variances = np.vecdot(shares, moves) - shares.sum(1) ** 2
        curvature = totals * move_variances + _RIDGE * np.vecdot(direction, direction)
        steps = np.vecdot(gradient, direction).clip(0) / (curvature + 1e-12)
        steps = np.minimum(steps, _LARGEST_MOVE / (moves.max(1).clip(0) + 1e-12))[:, None]
        slopes += steps * direction
        logs += steps * moves
    intercepts = np.log(totals / (np.exp(logs) @ sizes))
    return slopes, intercepts, logs.max(1) + intercepts
