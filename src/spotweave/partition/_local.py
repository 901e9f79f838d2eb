"""Labelling the slices that have hints."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.mixture import softmax_rows

from ._features import Features
from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._placed import Placed
from ._process import Process, Regression

_SIZE_STEPS = 3


@dataclass(frozen=True)
class Local:
    """Scores each domain at a spot by its likeness and its nearness to the hints. It knows only its own slices.

    Attributes
    ----------
    features, regression
        Describe the spots, and give their scores.
    trust
        The weight of the unguided domains in the scores.
    temperature, log_priors
        The averaged scores are divided by the first, and raised by the second, shape (domains,).
    """

    features: Features
    regression: Regression
    trust: float
    temperature: float
    log_priors: np.ndarray

    @classmethod
    def fit_transform(
        cls, placed: Placed, rows: np.ndarray, features: Features, examples: Examples, settings: GuidanceSettings
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """Learn from the examples, and the domains' sizes from some rows. Also returns `transform` of those rows."""
        values, vote = features.at(placed.tissue, examples.rows)
        k = vote.shape[1]
        is_right = vote.argmax(1) == examples.labels
        agreement = np.average(is_right, weights=examples.mark_shares())
        trust = float(np.interp(agreement, settings.trust_range, (0, settings.trust)))
        process = Process(placed.points(examples.rows, values), examples, trust * (vote - 1 / k), settings)
        strength = process.best_strength()
        regression = process.regression(strength, settings.noise, len(placed.tissue.layout))
        local = cls(features, regression, trust, process.best_temperature(strength), np.zeros(k, np.float32))

        scores, familiarity = local._scores(placed, rows)
        log_priors = local.log_priors
        for _ in range(_SIZE_STEPS):
            log_priors = settings.size_power * np.log(softmax_rows(scores + log_priors).mean(0))
        return replace(local, log_priors=log_priors), softmax_rows(scores + log_priors), familiarity

    def transform(self, placed: Placed, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of some spots, shape (spots, domains), and the factor on their confidence."""
        scores, familiarity = self._scores(placed, rows)
        return softmax_rows(scores + self.log_priors), familiarity

    def _scores(self, placed: Placed, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vote = self.features.at(placed.tissue, rows)
        scores, familiarity = self.regression.predict(placed.points(rows, values))
        scores += np.float32(self.trust) * vote
        return placed.averaged(placed.averaging(rows), scores / np.float32(self.temperature)), familiarity
