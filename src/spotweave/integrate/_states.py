"""Cell states that all patients share, and each patient's shift within them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import even_ranges
from spotweave.mixture import kmeans_starts, softmax_rows

from ._settings import IntegrationSettings

_N_STEPS = 2
_BLOCK = 2**13


@dataclass(frozen=True)
class CellStates:
    """A mixture of round Gaussians.

    Attributes
    ----------
    means
        Shape (states, dimensions).
    shares
        Each state's share of the spots.
    variance
        Within a state, in each dimension, times the temperature.
    """

    means: np.ndarray
    shares: np.ndarray
    variance: float

    @classmethod
    def fit(cls, values: np.ndarray, settings: IntegrationSettings) -> Self:
        """Cluster some spots, shape (spots, dimensions)."""
        n_states = int(np.clip(len(values) // settings.spots_per_state, 1, settings.n_states))
        members = kmeans_starts(values, n_states, 1, np.random.default_rng(0))[0].T
        for _ in range(_N_STEPS):
            members = cls.of_members(values, members, settings).members(values)
        return cls.of_members(values, members, settings)

    @classmethod
    def of_members(cls, values: np.ndarray, members: np.ndarray, settings: IntegrationSettings) -> Self:
        """The states of spots whose share in each is known, shape (spots, states)."""
        sizes = members.sum(0) + 1e-6
        means = members.T @ values / sizes[:, None]
        variance = (np.square(values).sum(dtype=np.float64) - sizes @ np.vecdot(means, means)) / values.size
        return cls(means, sizes / sizes.sum(), settings.state_temperature * max(float(variance), 1e-6))

    def projected(self, projector: np.ndarray) -> Self:
        """The same states, told apart in a subspace alone."""
        return replace(self, means=self.means @ projector)

    def members(self, values: np.ndarray, log_weights: np.ndarray | float = 0) -> np.ndarray:
        """Each spot's share in each state, shape (spots, states)."""
        logits = values @ (self.means.T / self.variance)
        logits += log_weights - np.vecdot(self.means, self.means) / (2 * self.variance)
        return softmax_rows(logits)

    def shifts(
        self, values: np.ndarray, sample: np.ndarray, n_steps: int, prior_spots: float, *, even_out: bool = False
    ) -> np.ndarray:
        """What parts each spot of one patient from its states, shape (spots, dimensions).

        In each step, the patient's spots in a state are moved onto its mean. The steps are learned on the rows
        ``sample``. ``even_out`` favours the states that the patient is short of, as Harmony's diversity penalty does.
        """
        moved = values.copy()
        log_weights = np.zeros_like(self.shares)
        for _ in range(n_steps):
            learned_on = moved[sample]
            if even_out:
                observed = self.members(learned_on, log_weights).sum(0)
                log_weights = log_weights - np.log((observed + 1) / (len(sample) * self.shares + 1)) / 2
            members = self.members(learned_on, log_weights)
            sizes = members.sum(0)[:, None]
            gaps = (members.T @ learned_on - sizes * self.means) / (sizes + prior_spots)
            if len(sample) == len(values):
                moved[sample] -= members @ gaps
                continue
            for rows in even_ranges(len(values), _BLOCK):
                moved[rows] -= self.members(moved[rows], log_weights) @ gaps
        return values - moved
