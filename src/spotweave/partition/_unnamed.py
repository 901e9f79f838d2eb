"""Domains for the tissue that no hint describes."""

import numpy as np

from spotweave.data import group_rows
from spotweave.mixture import merge_down, one_hot

from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._search import Search
from ._spots import cross_counts

_N_TRIES = 3


def unnamed_examples(search: Search, named: Examples, k: int, settings: GuidanceSettings) -> Examples:
    """Spots that stand for the domains beyond the named ones, up to ``k`` in all, the largest first.

    They come from the unguided domains that no name claims. A name may claim several, so if too few are left, the
    tissue is divided more finely.
    """
    n_names = named.labels.max() + 1
    n_unnamed = k - n_names
    embedding = search.tissue.require_smoothed().embedding
    n_found = k
    for _ in range(_N_TRIES):
        found = search.divide(n_found)
        at_hints = search.labels_at(found, named.rows)
        labels = found.labels[search.rows]
        sizes = np.bincount(labels, minlength=n_found)
        claims = _claims(cross_counts(named.labels, n_names, at_hints, n_found), sizes)
        n_free = np.sum((claims < settings.claim_density) & (sizes > 0))
        if n_free >= n_unnamed:
            break
        n_found = min(n_found + 2 * (n_unnamed - n_free), len(search.rows))

    least_claimed = np.argsort(np.where(sizes > 0, claims, np.inf), kind="stable")[: max(n_free, n_unnamed)]
    is_free = np.isin(labels, least_claimed) & ~np.isin(search.rows, named.rows)
    rows = search.rows[is_free]
    labels = _merged(embedding[rows], labels[is_free], n_unnamed)
    outward = search.tissue.layout.outward(rows)
    n_each = max(settings.unnamed_examples, int(settings.unnamed_share * np.median(np.bincount(named.labels))))
    kept = outward[np.concatenate(group_rows(labels[outward], n_each))]
    return Examples(rows[kept], n_names + labels[kept], np.full(len(kept), -1))


def _claims(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How densely a name's hints lie in each domain, against its main domain; the most over all names.

    ``counts`` has the shape (names, domains). Outside a name's main domain, a single hint may be a slip.
    """
    names = np.arange(len(counts))
    main = counts.argmax(1)
    densities = counts / np.maximum(sizes, 1)
    claims = np.minimum(densities / densities[names, main, None], 1) * (counts > 1)
    claims[names, main] = 2
    return claims.max(0)


def _merged(embedding: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """The labels merged down to ``k``, and numbered from the largest."""
    present, labels = np.unique(labels, return_inverse=True)
    if len(present) < k:
        raise ValueError(
            f"The tissue without hints has room for {len(present)} unnamed domains, not {k}. Ask for fewer domains."
        )
    members = merge_down(embedding - embedding.mean(0), one_hot(labels[None], len(present)), k)[0]
    return members[np.argsort(-members.sum(1), kind="stable")].argmax(0)
