"""The domain stage: from a field to exactly K domains with probabilities."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
import pandas as pd

from spotweave.data import spread

from . import _classic
from ._classifier import Classifier
from ._mixture import one_hot
from ._number import score_numbers
from ._search import noise_floor, search

_CLASSIC = {"kmeans": _classic.kmeans, "mclust": _classic.mclust, "leiden": _classic.leiden}
METHODS = ("search", *_CLASSIC)
MOST_DOMAINS = 200
_CLASSIC_SPOTS = 50_000


@dataclass
class Domains:
    """Domains of some spots, in canonical order.

    Attributes
    ----------
    probabilities, confidence
        Shapes (spots, K) and (spots,). A spot's domain is its likeliest one.
    classifier
        The rule that labels other spots.
    scores
        If K was chosen automatically, the ``score`` of each ``n_domains``.
    """

    probabilities: np.ndarray
    confidence: np.ndarray
    classifier: Classifier
    scores: pd.DataFrame | None = None

    @classmethod
    def assign(cls, classifier: Classifier, field: np.ndarray, familiarity: np.ndarray) -> "Domains":
        """Label new spots, less confidently where they are unfamiliar. Not every domain need occur among them."""
        probabilities = classifier.probabilities(field)
        return cls(probabilities, probabilities.max(1) * familiarity, classifier)


def check_request(n_domains: object, method: str, smoothing: float, n_spots: int, seed: object = 0) -> None:
    """Refuse a request that cannot be met, before any work."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    if not 0 <= smoothing <= 100:
        raise ValueError(f"smoothing is a factor from 0 to 100 (1 is the learned amount), not {smoothing!r}.")
    if smoothing != 1 and method != "search":
        raise ValueError(f"smoothing= acts only on the search. Leave it out, or use method='search', not {method!r}.")
    if n_domains == "auto":
        if n_spots < 30:
            raise ValueError(f"{n_spots} spots are too few to choose the number of domains. Give n_domains.")
    elif isinstance(n_domains, bool) or not isinstance(n_domains, Integral) or int(n_domains) < 1:
        raise ValueError(f"n_domains must be a whole number of at least 1, or 'auto', not {n_domains!r}.")
    elif int(n_domains) > n_spots:
        raise ValueError(f"n_domains={n_domains} exceeds the {n_spots} spots. Ask for fewer domains.")
    elif int(n_domains) > MOST_DOMAINS:
        raise ValueError(f"n_domains={n_domains} exceeds the limit of {MOST_DOMAINS}. Split fewer with restrict_to=.")


def find_domains(field: np.ndarray, n_domains: int | Literal["auto"], *, method: str, seed: int) -> Domains:
    """Fit on an even sample of a field, shape (spots, dimensions), and label every spot. Domain 0 is the largest."""
    scores = score_numbers(field, seed) if n_domains == "auto" else None
    k = int(n_domains) if scores is None else int(scores["n_domains"][scores["score"].idxmax()])
    # The field is smooth, so neighbours repeat each other and a sample loses little.
    size = max(3000, 400 * k, min(len(field) // 10, 20_000)) if method == "search" else _CLASSIC_SPOTS
    rows = spread(len(field), size)
    centre = field[rows].mean(0)
    z = field[rows] - centre
    if method == "search":
        members, floor = search(z, k, np.random.default_rng(seed)), noise_floor(z)
    else:
        members, floor = one_hot(_CLASSIC[method](z, k, seed)[None], k), 0
    members = members[:, np.argsort(-members[0].sum(1), kind="stable")]
    classifier = Classifier.fit(z, centre, members, floor)
    probabilities = classifier.probabilities(field)
    if method != "search":
        _insist(probabilities, rows, members[0].argmax(0))
    _fill_empty_domains(probabilities)
    return Domains(probabilities, probabilities.max(1), classifier, scores)


def _insist(probabilities: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
    """Give the rows these labels, with just over half the probability where the classifier says otherwise."""
    differ = probabilities[rows].argmax(1) != labels
    probabilities[rows[differ]] *= 0.49
    probabilities[rows[differ], labels[differ]] += 0.51


def _fill_empty_domains(probabilities: np.ndarray) -> None:
    """Give a domain that won no spot the one that it came closest to winning, as a K near the spots' number needs."""
    labels = probabilities.argmax(1)
    sizes = np.bincount(labels, minlength=probabilities.shape[1])
    for domain in np.flatnonzero(sizes == 0):
        spot = np.where(sizes[labels] > 1, probabilities[:, domain], -1).argmax(0, keepdims=True)
        sizes[labels[spot]] -= 1
        labels[spot], sizes[domain] = domain, 1
        _insist(probabilities, spot, labels[spot])
