"""Labelling the slices without hints, in training and later."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import group_rows
from spotweave.mixture import moments, softmax_rows

from ._classifier import Classifier
from ._features import Features
from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._placed import Placed
from ._process import Process, Regression


@dataclass(frozen=True)
class Transfer:
    """Carries the domains of the slices with hints to any other slice. Positions play no part.

    The regression follows the borders that were drawn, and with them the quirks of their slices. The mixture is
    fitted to all slices, and follows the borders that they share. A spot's scores are the sum of the two.

    Attributes
    ----------
    features, regression
        Describe the spots, and give their scores.
    mixture
        Gaussians on the smoothed embedding, one for each domain.
    reliability
        The mean confidence in the slices with hints. No other slice can be labelled better.
    """

    features: Features
    regression: Regression
    mixture: Classifier
    reliability: float

    @classmethod
    def fit(
        cls,
        placed: Placed,
        features: Features,
        known: Examples,
        reliability: float,
        others: np.ndarray,
        settings: GuidanceSettings,
    ) -> Self:
        """Learn from the ``known`` labels of a sample of the slices with hints, and some rows of the ``others``."""
        tissue = placed.tissue
        k = known.labels.max() + 1
        outward = tissue.layout.outward(known.rows)
        # An even sample shows how large each domain is, but could miss a rare one.
        of_each = outward[np.concatenate(group_rows(known.labels[outward], settings.min_centres))]
        examples = known.of(np.union1d(tissue.layout.even_sample(known.rows, settings.transfer_examples), of_each))
        points = placed.points(examples.rows, features.at(tissue, examples.rows)[0])
        process = Process(points, examples, np.zeros((len(examples.rows), k)), settings)
        regression = process.regression(0.0, settings.transfer_noise, len(tissue.layout))
        distance = settings.transfer_reach * regression.familiar_distance
        regression = replace(regression, familiar_distance=distance)

        embedding = tissue.require_smoothed().embedding
        values = embedding[np.concatenate([known.rows, others])]
        members = np.eye(k, dtype=np.float32)[known.labels]
        transfer = cls(features, regression, _mixture(values[: len(members)], members, settings), reliability)
        if len(others):
            operator = placed.averaging(others)
            scores, _ = transfer._regressed(placed, others)
            probabilities = softmax_rows(placed.averaged(operator, 2 * scores))
            for _ in range(settings.transfer_steps):
                transfer = replace(transfer, mixture=_mixture(values, np.vstack([members, probabilities]), settings))
                probabilities = softmax_rows(placed.averaged(operator, scores + transfer._mixed(placed, others)))
        return transfer

    def transform(self, placed: Placed, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of some spots, shape (spots, domains), and the factor on their confidence."""
        scores, familiarity = self._regressed(placed, rows)
        scores = placed.averaged(placed.averaging(rows), scores + self._mixed(placed, rows))
        return softmax_rows(scores / np.float32(placed.settings.transfer_temperature)), self.reliability * familiarity

    def _regressed(self, placed: Placed, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, _ = self.features.at(placed.tissue, rows)
        scores, familiarity = self.regression.predict(placed.points(rows, values))
        return np.float32(placed.settings.regression_weight) * scores, familiarity

    def _mixed(self, placed: Placed, rows: np.ndarray) -> np.ndarray:
        probabilities = self.mixture.probabilities(placed.tissue.require_smoothed().embedding[rows])
        return np.log(probabilities + np.float32(placed.settings.mixture_doubt))


def _mixture(values: np.ndarray, members: np.ndarray, settings: GuidanceSettings) -> Classifier:
    """Equally likely Gaussians with one covariance, from memberships of shape (spots, domains)."""
    centre = values.mean(0)
    floor = settings.mixture_floor * float(np.median(values.var(0)))
    slopes, intercepts = moments(values - centre, members.T[None], floor).discriminants()
    temperature = settings.mixture_temperature
    return Classifier(centre, slopes / temperature, intercepts / temperature, np.ones(1, np.float32))
