"""The shares of a spot's counts that come from each profile, by maximum likelihood.

Each spot takes dozens of small steps on its own few genes. NumPy would gather those genes anew for every step, so
this loop is compiled.
"""

from typing import NamedTuple

import numba
import numpy as np
import scipy.sparse as sp

_LANES = 32  # The compiler's vector loops take this many values at a time, and leave a slow loop for the rest.
_TINY = np.float32(1e-9)
_ONE = np.float32(1)
# Momentum may carry on a step of at most these factors, or a share that falls fast would overshoot.
_SLOWEST = np.float32(0.3)
_FASTEST = np.float32(2)


class Mixture(NamedTuple):
    """The profiles of which spots are mixed.

    Attributes
    ----------
    frequencies
        Each gene's share of a state's counts, shape (states, genes).
    owners, state_shares
        The type of each state, and its usual share of that type.
    state_pull, momentum
        As in the settings.
    """

    frequencies: np.ndarray
    owners: np.ndarray
    state_shares: np.ndarray
    state_pull: float
    momentum: float

    def start(self, n_spots: int) -> np.ndarray:
        """Shares, shape (spots, states), that are equal for all types."""
        return np.tile((self.state_shares / self.state_shares.sum()).astype(np.float32), (n_spots, 1))

    def refine(self, counts: sp.csr_array, shares: np.ndarray, n_steps: int) -> np.ndarray:
        """Improve ``shares`` in place. Returns each stored count over its expected frequency before the last step."""
        ratios = np.empty(counts.nnz, np.float32)
        by_gene = np.ascontiguousarray(self.frequencies.T, np.float32)
        _refine(
            counts.indptr.astype(np.int64),
            counts.indices.astype(np.int32, copy=False),
            counts.data.astype(np.float32, copy=False),
            by_gene,
            by_gene.min(1),
            self.owners.astype(np.int64),
            self.state_shares.astype(np.float32),
            np.float32(self.state_pull),
            np.float32(self.momentum),
            n_steps,
            shares,
            ratios,
        )
        return ratios


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _refine(
    pointers: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    by_gene: np.ndarray,
    common: np.ndarray,
    owners: np.ndarray,
    usual: np.ndarray,
    pull: np.float32,
    momentum: np.float32,
    n_steps: int,
    all_shares: np.ndarray,
    all_ratios: np.ndarray,
) -> None:
    """Expectation-maximisation with momentum, spot by spot.

    The part of a gene's frequency that all states have in ``common`` says nothing about the shares. Leaving its counts
    out of each step gives the same maximum, and reaches it much sooner.
    """
    n_states = len(owners)
    widest = len(common) + _LANES
    own = np.zeros((n_states, widest), np.float32)
    counts = np.zeros(widest, np.float32)
    floors = np.ones(widest, np.float32)
    ratios = np.zeros(widest, np.float32)
    gains = np.empty(n_states, np.float32)
    velocities = np.empty(n_states, np.float32)
    of_type = np.empty(owners[-1] + 1, np.float32)
    for spot in range(len(all_shares)):
        start = pointers[spot]
        n_genes = pointers[spot + 1] - start
        if n_genes == 0:
            continue
        width = -(-n_genes // _LANES) * _LANES
        depth = np.float32(0)
        for entry in range(n_genes):
            gene = genes[start + entry]
            counts[entry] = values[start + entry]
            floors[entry] = common[gene]
            depth += counts[entry]
            for state in range(n_states):
                own[state, entry] = by_gene[gene, state] - common[gene]
        for entry in range(n_genes, width):
            counts[entry] = 0

        shares = all_shares[spot]
        velocities[:] = 1
        for _ in range(n_steps):
            for entry in range(width):
                ratios[entry] = floors[entry]
            for state in range(n_states):
                share = shares[state]
                for entry in range(width):
                    ratios[entry] += share * own[state, entry]
            for entry in range(width):
                ratios[entry] = counts[entry] / ratios[entry]
            for state in range(n_states):
                slope = np.float32(0)
                for entry in range(width):
                    slope += ratios[entry] * own[state, entry]
                gains[state] = shares[state] * (slope + _TINY)
            _step(shares, gains, velocities, of_type, owners, usual, pull / depth, momentum)
        for entry in range(n_genes):
            all_ratios[start + entry] = ratios[entry]


@numba.njit(inline="always", fastmath=True, error_model="numpy")
def _step(
    shares: np.ndarray,
    gains: np.ndarray,
    velocities: np.ndarray,
    of_type: np.ndarray,
    owners: np.ndarray,
    usual: np.ndarray,
    pull: np.float32,
    momentum: np.float32,
) -> None:
    """Move the shares towards the counts that each state ``gains``, with each type's states near their usual shares."""
    scale = _ONE / gains.sum()
    of_type[:] = 0
    for state in range(len(shares)):
        of_type[owners[state]] += gains[state] * scale
    total = np.float32(0)
    for state in range(len(shares)):
        type_share = of_type[owners[state]]
        target = type_share * (gains[state] * scale + pull * usual[state]) / (type_share + pull)
        carried = _ONE + momentum * (min(max(velocities[state], _SLOWEST), _FASTEST) - _ONE)
        velocities[state] = carried * target / shares[state]
        shares[state] = carried * target + _TINY
        total += shares[state]
    for state in range(len(shares)):
        shares[state] /= total
