"""Telling the spots deep inside a domain from those near its borders, so that large tissue need not all be meshed."""

import numpy as np
import pandas as pd

_SIDE = 2.0  # In spacings. Few squares of this size are empty by chance.
_FEWEST_TO_THIN = 100_000


def inner_bins(xy: np.ndarray, codes: np.ndarray, spacing: float) -> np.ndarray:
    """For each spot its square of a grid, if that and the eight around it hold spots of only one label; or else -1.

    A small section has no inner spots, since it is quick to mesh whole.
    """
    if len(xy) < _FEWEST_TO_THIN:
        return np.full(len(xy), -1)
    column, row = ((xy - xy.min(0)) / (_SIDE * spacing)).astype(np.int64).T
    n_rows = row.max() + 2
    bins, keys = pd.factorize(column * n_rows + row)
    labels = np.empty(len(keys), codes.dtype)
    labels[bins] = codes
    is_pure = np.bincount(bins, codes != labels[bins]) == 0

    occupied = pd.Index(keys)
    is_inner = np.ones(len(keys), bool)
    for step in np.add.outer([-n_rows, 0, n_rows], [-1, 0, 1]).ravel():
        beside = occupied.get_indexer(keys + step)
        is_inner &= (beside >= 0) & is_pure[beside] & (labels[beside] == labels)
    return np.where(is_inner[bins], bins, -1)
