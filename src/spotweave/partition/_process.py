"""Gaussian-process regression from the hints to a score for each domain.

Two spots with features f and positions x covary by

    exp(-|f - f'|) (1 - s + s / (1 + s |x - x'|^2)),

where s is the strength of the spatial prior. The last term is 0 for spots in different slices.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spotweave.data import even_ranges, group_rows
from spotweave.mixture import softmax_rows

from ._guidance_settings import GuidanceSettings
from ._hints import Examples

_BLOCK_ENTRIES = 2**17  # Blocks this small stay in the processor's cache.
_FADING = 3  # Twice as far from the hints as is usual leaves an eighth of the confidence.
_JITTER = 1e-4
_TEMPERATURE_STEPS = np.linspace(-3, 3, 13)  # In standard deviations of the prior


class Points(NamedTuple):
    """Some spots: their features, their positions in radii from the middle of their slice, and that slice."""

    features: np.ndarray
    positions: np.ndarray
    slices: np.ndarray

    def of(self, rows: np.ndarray | slice) -> "Points":
        """Only some of them."""
        return Points(*(part[rows] for part in self))


@dataclass(frozen=True)
class Regression:
    """The posterior mean of the process.

    Attributes
    ----------
    features, positions, slices
        The `Points` of the hints with which a spot is compared.
    coefficients
        Shape (hints, domains).
    strength
        That of the spatial prior.
    familiar_distance
        How far in features nearly all hints lie from the nearest of these that is not of their own mark.
    """

    features: np.ndarray
    positions: np.ndarray
    slices: np.ndarray
    coefficients: np.ndarray
    strength: float
    familiar_distance: float

    def predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The scores of some spots, shape (spots, domains), and a factor that falls from 1 far from all hints."""
        centres = Points(self.features, self.positions, self.slices)
        n_spots = len(points.features)
        scores = np.empty((n_spots, self.coefficients.shape[1]), np.float32)
        nearest = np.empty(n_spots, np.float32)
        for block in even_ranges(n_spots, _BLOCK_ENTRIES // len(self.features)):
            some = points.of(block)
            distances = feature_distances(centres, some)
            nearest[block] = distances.min(0)
            scores[block] = covariances(centres, some, distances, self.strength).T @ self.coefficients
        return scores, (self.familiar_distance / np.maximum(nearest, self.familiar_distance)) ** _FADING


@dataclass(frozen=True)
class Process:
    """The process, given some hints.

    Attributes
    ----------
    points, examples
        The hints.
    expected
        Their scores under the prior, shape (hints, domains).
    settings
        The constants.
    """

    points: Points
    examples: Examples
    expected: np.ndarray
    settings: GuidanceSettings

    def regression(self, strength: float, noise: float, n_spots: int) -> Regression:
        """The posterior mean. For a tissue of many spots it is a sum over only some of the hints, fitted to all."""
        k = self.expected.shape[1]
        n_centres = max(self.settings.kernel_entries // n_spots, self.settings.min_centres * k)
        labels = self.examples.labels
        centres = np.arange(len(labels))
        covariance = self._covariance(strength)
        if n_centres >= len(labels):
            coefficients = np.linalg.solve(covariance + noise * np.eye(len(labels)), self._residuals)
        else:
            centres = np.concatenate(group_rows(labels, n_centres // k))
            across = covariance[centres]
            among = across[:, centres] + _JITTER * np.eye(len(centres))
            coefficients = np.linalg.solve(across @ across.T + noise * among, across @ self._residuals)
        return Regression(*self.points.of(centres), coefficients.astype(np.float32), strength, self._familiar(centres))

    def held_out(self, strength: float) -> np.ndarray:
        """The scores that each hint would get without its whole mark, shape (hints, domains)."""
        noise = self.settings.noise * np.eye(len(self.expected))
        precision = np.linalg.inv(self._covariance(strength) + noise)
        errors = np.linalg.solve(precision * self._same_mark, precision @ self._residuals)
        return self.expected + self._residuals - errors

    def best_strength(self) -> float:
        """The strength of the spatial prior, averaged by how well each predicts the held-out marks."""
        settings = self.settings
        fits = [self._log_likelihood(self.held_out(strength), settings.temperature) for strength in settings.strengths]
        return _posterior_mean(
            np.array(settings.strengths), settings.sharpness * np.array(fits) + settings.strength_priors
        )

    def best_temperature(self, strength: float) -> float:
        """The temperature at which the held-out marks are as often right as their probabilities say."""
        scores = self.held_out(strength)
        temperatures = self.settings.temperature * np.exp(self.settings.temperature_spread * _TEMPERATURE_STEPS)
        fits = [self._log_likelihood(scores, temperature) for temperature in temperatures]
        return _posterior_mean(temperatures, np.array(fits) - _TEMPERATURE_STEPS**2 / 2)

    def _familiar(self, centres: np.ndarray) -> float:
        nearest = np.where(self._same_mark, np.inf, self._distances)[centres].min(0)
        usual = np.quantile(nearest, self.settings.familiar_quantile, method="lower")
        return max(float(usual), self.settings.familiar_distance)

    @cached_property
    def _distances(self) -> np.ndarray:
        distances = feature_distances(self.points, self.points)
        np.fill_diagonal(distances, 0)
        return distances

    @cached_property
    def _residuals(self) -> np.ndarray:
        return np.eye(self.expected.shape[1])[self.examples.labels] - 1 / self.expected.shape[1] - self.expected

    @cached_property
    def _same_mark(self) -> np.ndarray:
        marks = self.examples.marks
        return ((marks[:, None] == marks) & (marks >= 0)) | np.eye(len(marks), dtype=bool)

    @cached_property
    def _test_weights(self) -> np.ndarray:
        """Each mark counts once. A name's only mark does not, since without it nothing could predict that name."""
        shares = self.examples.mark_shares() * (self.examples.marks >= 0)
        n_marks = np.bincount(self.examples.labels, shares)
        return shares * (n_marks[self.examples.labels] > 1.5)

    def _covariance(self, strength: float) -> np.ndarray:
        return covariances(self.points, self.points, self._distances.copy(), strength).astype(np.float64)

    def _log_likelihood(self, scores: np.ndarray, temperature: float) -> float:
        probabilities = softmax_rows(scores / temperature)[np.arange(len(scores)), self.examples.labels]
        return float(self._test_weights @ np.log(probabilities + self.settings.wrong_share))


def feature_distances(first: Points, second: Points) -> np.ndarray:
    """Shape (first, second)."""
    squares = _squared_distances(first.features, second.features)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def covariances(first: Points, second: Points, distances: np.ndarray, strength: float) -> np.ndarray:
    """The covariance of each pair, given their `feature_distances`, which are overwritten."""
    result = np.exp(np.negative(distances, out=distances), out=distances)
    if strength:
        nearness = _squared_distances(first.positions, second.positions)
        nearness += 1 / strength
        np.divide(first.slices[:, None] == second.slices, nearness, out=nearness)
        nearness += 1 - strength
        result *= nearness
    return result


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = (-2 * first) @ second.T
    squares += np.vecdot(first, first)[:, None]
    squares += np.vecdot(second, second)
    return squares


def _posterior_mean(values: np.ndarray, log_posteriors: np.ndarray) -> float:
    return float(softmax_rows(log_posteriors[None])[0] @ values)
