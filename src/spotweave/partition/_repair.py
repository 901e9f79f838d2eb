"""Giving the places of borders and of cuts through noise to domains that the ensemble missed."""

import numpy as np

from ._labelling import Labelling
from ._merges import merged_to, merges, supported, supported_numbers
from ._splits import Splits


def repaired(labelling: Labelling, k: int) -> Labelling:
    """At most ``k`` domains, improved until no split earns the place of another domain."""
    labelling = labelling.settled()
    for _ in range(labelling.settings.n_rounds):
        sound = supported(labelling).without_borders()
        splits = Splits.of(sound, most_distinct=True)
        if not splits.promising.any():
            break
        finer = splits.applied(splits.promising).relabelled()
        trial = merged_to(finer, k, parents=finer.overlaps(sound).argmax(1))
        if not _is_better(trial, labelling):
            break
        labelling = trial.settled()
    return labelling


def filled_up(labelling: Labelling, k: int) -> tuple[Labelling, np.ndarray]:
    """Split on to ``k`` domains, if the spots allow it. Also returns the supported domain that each is a part of."""
    families = supported_numbers(labelling)
    while labelling.k < k:
        splits = Splits.of(labelling)
        ranks = np.argsort(np.argsort(-splits.contrast.support, kind="stable"))
        finer = splits.applied(ranks < k - labelling.k)
        if finer.k == labelling.k:
            break
        families = families[finer.overlaps(labelling).argmax(1)]
        labelling = finer
    return labelling, families


def _is_better(trial: Labelling, labelling: Labelling) -> bool:
    """Whether a trial has more supported domains, or else other and more distinct ones."""
    n_gained = supported_numbers(trial).max() - supported_numbers(labelling).max()
    if n_gained:
        return bool(n_gained > 0)
    holds_the_same = len(np.unique(trial.overlaps(labelling).argmax(1))) == trial.k == labelling.k
    return not holds_the_same and _total_distinctness(trial) > _total_distinctness(labelling)


def _total_distinctness(labelling: Labelling) -> float:
    return sum(np.log(merge.distinctness + 1e-9) for merge in merges(labelling))
