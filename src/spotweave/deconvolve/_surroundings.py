"""What a spot's surroundings say about its cell types."""

import numpy as np
import scipy.sparse as sp

from ._profiles import normalized_rows

SOURCES = ("neighbours", "domain", "slice", "uniform")
_N_STEPS = 50
_LEAST_UNIFORM = 0.01  # So that a spot's own counts can always show a type that nothing around it holds.


class Surroundings:
    """The mean composition of each spot's neighbours, domain and slice, always without the spot itself.

    Parameters
    ----------
    shares
        Each spot's own estimate, shape (spots, types); zeros for a spot without counts.
    graph
        The spatial neighbours.
    slices
        Codes from 0.
    domains
        Codes from 0, and -1 for a spot in none. The domains of each slice are kept apart, as samples differ.
    """

    def __init__(self, shares: np.ndarray, graph: sp.csr_array, slices: np.ndarray, domains: np.ndarray) -> None:
        self._shares = shares
        self._graph = graph
        self._slices = slices
        self._domains = slices.astype(np.int64) * (domains.max() + 2) + domains + 1
        self._slice_sums = _sums(shares, self._slices)
        self._domain_sums = _sums(shares, self._domains)

    def compositions(self, rows: np.ndarray | slice) -> np.ndarray:
        """The composition that each of the `SOURCES` suggests, shape (sources, spots, types)."""
        own = self._shares[rows]
        uniform = np.full_like(own, 1 / own.shape[1])
        in_slice = _mean(self._slice_sums[self._slices[rows]] - own, uniform)
        in_domain = _mean(self._domain_sums[self._domains[rows]] - own, in_slice)
        nearby = _mean(self._graph[rows] @ self._shares, in_domain)
        return np.stack([nearby, in_domain, in_slice, uniform])

    def fit_weights(self, rows: np.ndarray) -> np.ndarray:
        """The weights of the sources that predict these spots' own estimates best, by expectation-maximisation."""
        compositions = self.compositions(rows).reshape(len(SOURCES), -1)
        own = self._shares[rows].ravel()
        weights = np.full(len(SOURCES), 1 / len(SOURCES), np.float32)
        for _ in range(_N_STEPS):
            weights = normalized_rows(weights * (compositions @ (own / (weights @ compositions + 1e-12))))
        weights[-1] += _LEAST_UNIFORM
        return normalized_rows(weights)

    def prior(self, rows: np.ndarray | slice, weights: np.ndarray) -> np.ndarray:
        """The composition that is expected of some spots, shape (spots, types)."""
        return np.tensordot(weights, self.compositions(rows), 1)


def _sums(shares: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(codes, column) for column in shares.T])


def _mean(sums: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Summed compositions as one composition, which is the fallback where nothing was summed."""
    return normalized_rows(np.maximum(sums, 0).astype(np.float32) + 0.1 * fallback)
