"""The level of each patient's programme, which stays in the embedding as one measure for all patients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spotweave.data import group_rows, spread

from ._integrated import Integrated
from ._matching import local_means
from ._settings import IntegrationSettings

_RIDGE = 1e-3


@dataclass(frozen=True)
class CommonLevel:
    """Measures the programmes of training patients and of new ones alike.

    The embedding was learned without a new patient's programme, so it shows only a trace of it, of unknown sign and
    size. That trace is calibrated by the level that such tissue had in training.

    Attributes
    ----------
    direction
        What one unit of a programme adds to a spot's vector, shape (dimensions,).
    weights, intercept
        The level that tissue is expected to have is ``local mean of the corrected vectors @ weights + intercept``.
    """

    direction: np.ndarray
    weights: np.ndarray
    intercept: float

    @classmethod
    def fit_transform(
        cls,
        spots: Integrated,
        codes: np.ndarray,
        levels: np.ndarray,
        direction: np.ndarray,
        shared: np.ndarray,
        settings: IntegrationSettings,
    ) -> tuple[Self, np.ndarray]:
        """Learn the measure, and return what it adds to each spot, shape (spots, dimensions).

        Parameters
        ----------
        spots, codes, levels
            The corrected spots, the patient of each, and the level of its programme above that in other patients.
        direction, shared
            The field, and a map from the vectors to what all patients share, with noise of unit variance.
        """
        above = np.empty_like(levels)
        for rows in group_rows(codes, len(codes)):
            above[rows] = _above_healthy(levels[rows], settings)

        probes = np.concatenate(group_rows(codes, settings.n_probes))
        surroundings = local_means(spots, probes, settings.probe_hops)
        centre = surroundings.mean(0)
        x = (surroundings - centre) @ shared
        y = above[probes]
        weights = np.linalg.solve(x.T @ x / len(x) + _RIDGE * np.eye(x.shape[1]), x.T @ y / len(x))
        # A regression draws its answers towards the mean, where they would fall between the domains.
        weights = shared @ weights * y.std() / ((x @ weights).std() + 1e-30)
        return cls(direction, weights, float(y.mean() - centre @ weights)), np.outer(above, direction)

    def transform(
        self,
        spots: Integrated,
        codes: np.ndarray,
        levels: np.ndarray,
        is_known: list[bool],
        settings: IntegrationSettings,
    ) -> np.ndarray:
        """What the level adds to each spot of new slices. ``is_known`` marks the patients that were in training."""
        both = Integrated.unchanged(np.column_stack([levels, spots.at() @ self.weights + self.intercept]), spots.layout)
        above = np.empty_like(levels)
        for rows, is_from_training in zip(group_rows(codes, len(codes)), is_known, strict=True):
            if is_from_training:
                above[rows] = _above_healthy(levels[rows], settings)
                continue
            seen, expected = local_means(both, rows[spread(len(rows), settings.n_anchors)], settings.probe_hops).T
            above[rows] = np.maximum(expected.mean() + slope(seen, expected) * (levels[rows] - seen.mean()), 0)
        return np.outer(above, self.direction)


def _above_healthy(levels: np.ndarray, settings: IntegrationSettings) -> np.ndarray:
    # A patient that was centred has the others in its middle, and not at its healthy end.
    return np.maximum(levels - min(0, np.quantile(levels, settings.healthy_share)), 0)


def slope(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """What one unit of a programme adds to the values of a spot, by least squares."""
    centred = levels - levels.mean()
    return centred @ values / (centred @ centred + 1e-30)
