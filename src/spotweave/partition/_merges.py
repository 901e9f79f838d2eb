"""Joining domains, the least distinct first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ._contrast import Contrast
from ._labelling import Labelling
from ._spots import Totals


class Merge(NamedTuple):
    """The `Contrast` of the pair that one step joins, and the number of each original domain after it."""

    gain: float
    cost: float
    distinctness: float
    numbers: np.ndarray


def merges(labelling: Labelling, parents: np.ndarray | None = None) -> Iterator[Merge]:
    """Join two domains at a time until one is left: those without support first, and then the least distinct.

    ``parents`` gives the domain from which each was split. The parts of one parent are joined the more readily.
    """
    k = labelling.k
    totals = Totals(*(part.copy() for part in labelling.totals))
    borders = labelling.borders.copy()
    contrasts = Contrast(*(part.copy() for part in labelling.contrasts))
    margins = 1.0 if parents is None else np.where(parents[:, None] == parents, labelling.settings.swap_margin, 1.0)
    is_open = ~np.eye(k, dtype=bool)
    owners = np.arange(k)
    for _ in range(k - 1):
        ranks = contrasts.support if contrasts.support[is_open].min() < 1 else contrasts.distinctness / margins
        kept, dropped = sorted(divmod(int(np.where(is_open, ranks, np.inf).argmin()), k))
        owners[owners == dropped] = kept
        gain, cost, distinctness = (part[kept, dropped] for part in contrasts)
        yield Merge(gain, cost, distinctness, numbers=(np.cumsum(owners == np.arange(k)) - 1)[owners])

        is_open[dropped] = is_open[:, dropped] = False
        for part in totals:
            part[kept] += part[dropped]
        borders[kept] = borders[:, kept] = borders[kept] + borders[dropped]
        joined = labelling.yardstick.contrast(totals.of(kept), totals, borders[kept])
        for table, row in zip(contrasts, joined, strict=True):
            table[kept] = table[:, kept] = row


def supported_numbers(labelling: Labelling) -> np.ndarray:
    """The number of each domain once all pairs without support have been joined."""
    numbers = np.arange(labelling.k)
    for merge in merges(labelling):
        if merge.gain >= merge.cost:
            break
        numbers = merge.numbers
    return numbers


def supported_parts(labelling: Labelling) -> np.ndarray:
    """For labels that were found by other means, the supported domain that each domain is a part of."""
    voted = labelling.voted()
    numbers = supported_numbers(voted)
    # A domain that no spot's neighbours favour goes with the one that most of its spots lie in.
    in_voted = labelling.overlaps(voted).argmax(1)
    in_voted[np.unique(labelling.votes)] = np.arange(voted.k)
    return numbers[in_voted]


def supported(labelling: Labelling) -> Labelling:
    """Only the domains that the data support."""
    numbers = supported_numbers(labelling)
    return labelling if numbers.max() + 1 == labelling.k else labelling.with_labels(numbers[labelling.labels])


def merged_to(labelling: Labelling, k: int, parents: np.ndarray) -> Labelling:
    """At most ``k`` domains; ``parents`` is as for `merges`."""
    for merge in merges(labelling, parents) if labelling.k > k else ():
        if merge.numbers.max() < k:
            return labelling.with_labels(merge.numbers[labelling.labels])
    return labelling
