"""The rest of a batch's shift, where its tissue fits onto that of the others beyond doubt.

The means cannot show the part of a batch effect that lies along the tissue's own directions, if the batches also hold
other amounts of each tissue. Mutual nearest neighbours can. But they always find some match, so a match counts only if
it is close.
"""

import numpy as np
from scipy.spatial.distance import cdist

from spotweave.data import even_ranges, group_rows, map_blocks, spread
from spotweave.graph import diffuse, mean_operator, spatial_graph, subgraph, with_halo

from ._integrated import Integrated
from ._settings import IntegrationSettings
from ._shifts import Estimate
from ._variation import Variation

_PROBES_AT_ONCE = 1500
_MOST_ROUNDS = 20
_TOLERANCE = 0.01  # Of the spread of a batch's probes
_LEAST_EFFECT = 0.005
_SHORT_STEPS = (0.1, 0.2)  # Of that spread


def local_means(spots: Integrated, rows: np.ndarray, hops: int) -> np.ndarray:
    """Some rows of the smoothed vectors, without smoothing the rest."""
    graph = spatial_graph(spots.layout)

    def smooth_around(block: slice) -> np.ndarray:
        around = np.sort(with_halo(graph, rows[block], hops))
        smoothed = diffuse(mean_operator(subgraph(graph, around)), spots.at(around), hops)
        return smoothed[np.searchsorted(around, rows[block])]

    blocks = even_ranges(len(rows), _PROBES_AT_ONCE)
    return np.concatenate(list(map_blocks(smooth_around, blocks, "Probing batches", len(blocks))))


def batch_probes(spots: Integrated, settings: IntegrationSettings) -> list[np.ndarray]:
    """For each batch, the `local_means` at evenly spread spots."""
    samples = group_rows(spots.layout.batches, settings.n_probes)
    probes = local_means(spots, np.concatenate(samples), settings.probe_hops)
    return np.split(probes, np.cumsum([len(rows) for rows in samples[:-1]], dtype=int))


def matching_steps(
    spots: Integrated,
    batches: Variation,
    estimate: Estimate,
    anchors: np.ndarray | None,
    must_match: np.ndarray | bool,
    settings: IntegrationSettings,
) -> np.ndarray:
    """What to add to each batch's shift, shape (batches, dimensions).

    Parameters
    ----------
    spots, batches
        The spots, which have been shifted by the ``estimate``, and their batches' variation.
    anchors
        The tissue to match. None matches each batch with the others.
    must_match
        The batches whose mean is known to mislead, so that any match is better. It is sought from no shift at all.
    """
    steps = np.zeros_like(estimate.shifts)
    tissue_shares = batches.spatial.trace(axis1=1, axis2=2) / (batches.total.trace(axis1=1, axis2=2) + 1e-30)
    may_match = (tissue_shares > settings.matching_share) & (estimate.variances > _LEAST_EFFECT)
    must_match = np.full(len(steps), must_match | settings.always_match)
    if not np.any(may_match | must_match):
        return steps

    by_batch = batch_probes(spots, settings)
    probes = np.concatenate(by_batch)
    probe_batches = np.repeat(np.arange(len(by_batch)), [len(part) for part in by_batch])
    pooled = spread(len(probes), settings.n_anchors)
    for batch in np.flatnonzero(may_match | must_match):
        others = pooled[probe_batches[pooled] != batch]
        targets = probes[others] - steps[probe_batches[others]] if anchors is None else anchors
        if not len(targets):
            continue
        start = -estimate.shifts[batch] if must_match[batch] else steps[batch]
        step = _step_to_match(by_batch[batch], targets, start)
        variance = by_batch[batch].var(0).sum() + 1e-30
        mismatch = np.median(cdist(by_batch[batch] - step, targets, "sqeuclidean").min(1)) / variance
        if must_match[batch] or mismatch < settings.most_mismatch:
            # Between batches of the same tissue, a short step is the probes' own error, and the means are more exact.
            shortness = np.interp(np.sqrt(step @ step / variance), _SHORT_STEPS, (1, 0))
            steps[batch] = step * (1 - shortness * estimate.same_tissue[batch])
    # The first of two batches takes the whole step, but their centre is to stay.
    return steps - batches.weights @ steps if anchors is None else steps


def _step_to_match(probes: np.ndarray, targets: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The step that lays the probes onto the targets, sought from a first guess."""
    step = start.astype(np.float32)
    targets = targets.astype(np.float32)
    width = np.sqrt(probes.var(0).sum()) + 1e-30
    for _ in range(_MOST_ROUNDS):
        change = _mutual_difference(probes - step, targets)
        step += change
        if np.linalg.norm(change) <= _TOLERANCE * width:
            break
    return step


def _mutual_difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The mean of a_i - b_j, weighted by the product of the softmax over i and the softmax over j of closeness."""
    centre = b.mean(0)
    a = a - centre
    b = b - centre
    a_squares = np.vecdot(a, a)
    b_squares = np.vecdot(b, b)
    distances = (-2 * a) @ b.T
    distances += a_squares[:, None]
    distances += b_squares
    width = max(np.median(distances.min(1)), 0) / 2 + 1e-6 * (a_squares.mean() + b_squares.mean()) + 1e-30
    distances /= -width
    kernel = np.exp(np.clip(distances, -25, 0, out=distances), out=distances)

    # The weight of a pair is kernel ** 2 / (its row's sum * its column's sum); only the weights' margins are needed.
    row_factors = 1 / (kernel @ np.ones_like(b_squares))
    column_factors = 1 / (np.ones_like(a_squares) @ kernel)
    np.square(kernel, out=kernel)
    a_weights = row_factors * (kernel @ column_factors)
    b_weights = column_factors * (row_factors @ kernel)
    return (a_weights @ a - b_weights @ b) / a_weights.sum()
