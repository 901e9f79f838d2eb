"""Agreement between two labellings."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from ._inputs import encode


def ari(truth: ArrayLike, labels: ArrayLike) -> float:
    """Adjusted Rand index: 1 for the same partition, about 0 for an unrelated one.

    Parameters
    ----------
    truth, labels
        A label of any type for each spot, matched by position. Spots that lack either are left out.

    Returns
    -------
    The index, or NaN if no spot has both labels.
    """
    return _score(adjusted_rand_score, truth, labels)


def nmi(truth: ArrayLike, labels: ArrayLike) -> float:
    """Mutual information over the mean of the two entropies: 1 for the same partition, 0 for an independent one.

    Parameters
    ----------
    truth, labels
        A label of any type for each spot, matched by position. Spots that lack either are left out.

    Returns
    -------
    The score, or NaN if no spot has both labels.
    """
    return _score(normalized_mutual_info_score, truth, labels)


def _score(metric: Callable[[np.ndarray, np.ndarray], float], truth: ArrayLike, labels: ArrayLike) -> float:
    first, second = encode(truth=truth, labels=labels)
    keep = (first >= 0) & (second >= 0)
    return float(metric(first[keep], second[keep])) if keep.any() else np.nan
