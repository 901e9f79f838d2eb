"""Cell states that all patients share, and each patient's shift within them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import Layout, even_ranges, group_rows
from spotweave.mixture import kmeans_starts, softmax_rows

from ._settings import IntegrationSettings

_N_STEPS = 2
_SAMPLE = 12_000
BLOCK = 2**13


@dataclass(frozen=True)
class CellStates:
    """A mixture of round Gaussians.

    Attributes
    ----------
    means
        Shape (states, dimensions).
    variance
        Within a state, in each dimension, times the temperature.
    """

    means: np.ndarray
    variance: float

    @classmethod
    def fit(cls, values: np.ndarray, most: int, settings: IntegrationSettings) -> Self:
        """Cluster some spots, shape (spots, dimensions), into up to ``most`` states."""
        n_states = int(np.clip(len(values) // settings.spots_per_state, 1, most))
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
        return cls(means, settings.state_temperature * max(float(variance), 1e-6))

    def projected(self, projector: np.ndarray) -> Self:
        """The same states, told apart in a subspace alone."""
        return replace(self, means=self.means @ projector)

    def members(self, values: np.ndarray) -> np.ndarray:
        """Each spot's share in each state, shape (spots, states)."""
        logits = values @ (self.means.T / self.variance)
        logits -= np.vecdot(self.means, self.means) / (2 * self.variance)
        return softmax_rows(logits)

    def expected(self, values: np.ndarray) -> np.ndarray:
        """The mean of each spot's states, shape (spots, dimensions)."""
        return self.members(values) @ self.means

    def shifts(self, values: np.ndarray, sample: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
        """What parts each spot of one patient from its states, shape (spots, dimensions).

        In each step, the patient's spots in a state are moved onto its mean. The steps are learned on the rows
        ``sample``.
        """
        moved = values.copy()
        for _ in range(settings.n_state_steps):
            learned_on = moved[sample]
            members = self.members(learned_on)
            sizes = members.sum(0)[:, None]
            gaps = (members.T @ learned_on - sizes * self.means) / (sizes + settings.prior_spots)
            if len(sample) == len(values):
                moved[sample] -= members @ gaps
                continue
            for rows in even_ranges(len(values), BLOCK):
                moved[rows] -= self.members(moved[rows]) @ gaps
        return values - moved


def even_samples(layout: Layout, codes: np.ndarray, settings: IntegrationSettings) -> list[np.ndarray]:
    """The rows on which states are learned: as many of each group of spots. ``codes`` gives each spot's group."""
    groups = group_rows(codes, len(codes))
    most = max(_SAMPLE // len(groups), 2 * settings.spots_per_state)
    return [rows[layout.even_sample(rows, most)] for rows in groups]
