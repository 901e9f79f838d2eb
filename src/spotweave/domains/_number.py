"""Choosing the number of domains."""

import numpy as np
import pandas as pd

from spotweave.data import spread

from ._search import search


def score_numbers(field: np.ndarray, seed: int) -> pd.DataFrame:
    """Score."""
    z = field[spread(len(field), 3000)]
    z = z - z.mean(0)
    ks = np.arange(2, min(16, len(z) // 10) + 1)
    t = np.array([search(z, k, np.random.default_rng(seed), n_starts=2)[1][0] for k in ks])
    return pd.DataFrame({"n_domains": ks, "score": t - t[0] - 0.5 * ks})
