"""Values within groups of spots, such as slices."""

import numpy as np
import pandas as pd
import scipy.sparse as sp


def centred_within(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row less the mean of its group. The groups are codes from 0."""
    members = sp.csr_array((np.ones(len(values)), (groups, np.arange(len(values)))))
    means = members @ values / np.maximum(members.sum(1), 1)[:, None]
    return values - means[groups]


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A code from 0 for each pair of codes that occurs, in ascending order of the pairs."""
    pairs = first.astype(np.int64) * (int(second.max()) + 1) + second
    return pd.factorize(pairs, sort=True)[0].astype(np.int32)
