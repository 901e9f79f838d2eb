"""Anchors between slices: spots that are each other's nearest neighbours."""

import numpy as np

# Larger sets are searched as interleaved parts, so the cost is linear in the spots.
_LARGEST_WHOLE = 8192
_PART_SIZE = 2048


def interleaved(n: int) -> list[np.ndarray]:
    """The rows as one part or, if they are many, several. In canonical order, each covers a slice evenly."""
    n_parts = 1 if n <= _LARGEST_WHOLE else -(-n // _PART_SIZE)
    return [np.arange(part, n, n_parts) for part in range(n_parts)]


def slice_pairs(sizes: np.ndarray, groups: np.ndarray, n_partners: int | None = None) -> list[tuple[int, int]]:
    """Which slices to anchor: those within each group, and the largest slices of the groups.

    Parameters
    ----------
    sizes, groups
        The spots in each slice, and its group.
    n_partners
        Pair each slice only with this many of the largest, which is linear in the slices. None takes all pairs.
    """
    by_size = np.argsort(-sizes, kind="stable")
    members = [by_size[groups[by_size] == group] for group in dict.fromkeys(groups[by_size])]
    return [
        (int(hub), int(other))
        for slices in (*members, [slices[0] for slices in members])
        for position, hub in enumerate(slices[:n_partners])
        for other in slices[position + 1 :]
    ]


def canonical_correlation(first: np.ndarray, second: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading singular vectors of ``first @ second.T`` after centring, with rows scaled to unit length.

    The spots x spots product is never formed: it has the singular values of the small product of the QR factors.
    """
    (q1, r1), (q2, r2) = (np.linalg.qr(values - values.mean(0)) for values in (first, second))
    left, strengths, right = np.linalg.svd(r1 @ r2.T, full_matrices=False)
    rank = max(1, min(rank, int((strengths > 1e-5 * strengths[0]).sum())))
    a, b = q1 @ left[:, :rank], q2 @ right[:rank].T
    return a / (np.linalg.norm(a, axis=1, keepdims=True) + 1e-12), b / (
        np.linalg.norm(b, axis=1, keepdims=True) + 1e-12
    )


def mutual_neighbors(first: np.ndarray, second: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of ``first`` and of ``second``, pair by pair, that are among each other's k nearest in the other set."""
    parts, others = interleaved(len(first)), interleaved(len(second))
    pairs = []
    for index in range(max(len(parts), len(others))):
        a, b = parts[index % len(parts)], others[index % len(others)]
        forth, back = _nearest_in(second[b], first[a], k), _nearest_in(first[a], second[b], k)
        codes = np.arange(len(a))[:, None] * len(b) + forth, back * len(b) + np.arange(len(b))[:, None]
        rows, columns = np.divmod(np.intersect1d(codes[0].ravel(), codes[1].ravel(), assume_unique=True), len(b))
        pairs.append((a[rows], b[columns]))
    found = np.hstack(pairs)
    return found[0], found[1]


def _nearest_in(points: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=min(k, len(points)), algorithm="brute").fit(points).kneighbors(queries)[1]
