"""Choosing the number of domains."""

import numpy as np
import pandas as pd

from spotweave.data import spread

from ._mixture import moments
from ._search import search

_PRICE = 0.03
_MOST, _PAST_THE_PEAK = 30, 4
_SPOTS = 3000


def score_numbers(field: np.ndarray, seed: int) -> pd.DataFrame:
    """The ``score`` of each ``n_domains`` from 2 to a few past the best.

    The score is the share of the field's variance that the domains explain, less 0.03 for each: a domain is worth
    having if it explains 3% more.
    """
    z = field[spread(len(field), _SPOTS)]
    z = z - z.mean(0)
    rng, scores = np.random.default_rng(seed), {}
    for k in range(2, min(_MOST, len(z) // 10) + 1):
        sizes, means, _ = moments(z, search(z, k, rng, n_starts=2)[:1])
        scores[k] = (sizes * np.vecdot(means, means)).sum() / (np.square(z).sum() + 1e-30) - _PRICE * k
        if k >= max(scores, key=scores.__getitem__) + _PAST_THE_PEAK:
            break
    return pd.DataFrame({"n_domains": list(scores), "score": list(scores.values())})
