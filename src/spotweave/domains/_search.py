"""The search for the partition of a smooth field that leaves the least variation within domains."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from spotweave.data import spread

from ._mixture import fit_mixtures, kmeans_starts, log_densities, merge_down, moments, one_hot, posteriors

_START_DIMENSIONS = (5, 9, 15)
_SPARE_COMPONENTS = (0, 2)
_STARTS = 3
_START_SPOTS = 150
_WHITENING = 0.35
_START_STEPS, _STEPS = 15, 8
_SMALLEST_SHARE = 0.05
_KEPT = 8
_FLOOR = 0.2


def noise_floor(z: np.ndarray) -> float:
    """The variance below which no domain counts as tighter.

    Most dimensions of a field are noise, and smoothed noise forms a few wide patches. Without a floor, cutting
    between those would score as well as finding a real domain.
    """
    return _FLOOR * float(np.median(z.var(0)))


def search(z: np.ndarray, k: int, rng: np.random.Generator, *, n_starts: int | None = None) -> np.ndarray:
    """The best few partitions into ``k`` domains, the best first, with matching domain numbers.

    Candidates start from k-means on few and on many leading dimensions, some with spare components that are then
    merged away: that lets a thin domain be found before a wide one takes its place. EM on all dimensions refines
    each, and the tightest wins.

    Parameters
    ----------
    z
        The centred field, widest dimension first, shape (spots, dimensions).

    Returns
    -------
    Memberships, shape (partitions, k, spots).
    """
    few, floor = z[spread(len(z), max(1000, _START_SPOTS * k))], noise_floor(z)
    starts = []
    for width in _START_DIMENSIONS:
        view = np.ascontiguousarray(few[:, : round(width * max(1, k / 8))])
        for spare in _SPARE_COMPONENTS:
            members = kmeans_starts(view / (view.std(0) + 1e-12) ** _WHITENING, k + spare, n_starts or _STARTS, rng)
            starts.append(merge_down(few, fit_mixtures(view, members, _START_STEPS, floor), k, floor))
    members = posteriors(log_densities(z, *moments(few, np.concatenate(starts), floor).discriminants()))
    members = fit_mixtures(z, members, _STEPS, floor)
    fitted = moments(z, one_hot(members.argmax(1), k), floor)
    # A handful of outliers is tight but no domain, so such a candidate wins only if all are like it.
    n_slivers = (fitted.sizes < _SMALLEST_SHARE * len(z) / k).sum(1)
    tightness = fitted.tightness()
    ranking = np.lexsort((-tightness, n_slivers))[:_KEPT]
    best = members[ranking[0]]
    matched = [other[linear_sum_assignment(best @ other.T, maximize=True)[1]] for other in members[ranking]]
    return np.array(matched)
