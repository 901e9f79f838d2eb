"""Giving the places of borders and of cuts through noise to domains that the ensemble missed."""

import numpy as np

from ._labelling import Labelling
from ._merges import merged_to, merges, supported, supported_numbers
from ._splits import Splits

_CLEAR_GAIN = 0.005


def repaired(labelling: Labelling, k: int) -> Labelling:
    """At most ``k`` domains, improved until no split earns the place of another domain."""
    labelling = labelling.settled()
    for _ in range(labelling.settings.n_rounds):
        real = supported(labelling).without_borders(also_wide=labelling.gradualness == 1)
        splits = Splits.of(real, most_distinct=True)
        if not splits.promising.any():
            break
        finer = splits.applied(splits.promising).relabelled()
        trial = merged_to(finer, k, parents=finer.overlaps(real).argmax(1))
        if _has_better_domains(trial, labelling):
            labelling = trial.settled()
        elif not labelling.gradualness and _fits_better(settled := trial.settled(), labelling):
            labelling = settled
        else:
            break
    return labelling


def filled_up(labelling: Labelling, k: int) -> tuple[Labelling, np.ndarray]:
    """Split on to ``k`` domains, if the spots allow it. Also returns the supported domain that each is a part of."""
    part_of = supported_numbers(labelling)
    while labelling.k < k:
        splits = Splits.of(labelling)
        ranks = np.argsort(np.argsort(-splits.contrast.support, kind="stable"))
        finer = splits.applied(ranks < k - labelling.k)
        if finer.k == labelling.k:
            break
        part_of = part_of[finer.overlaps(labelling).argmax(1)]
        labelling = finer
    return labelling, part_of


def _has_better_domains(trial: Labelling, labelling: Labelling) -> bool:
    """Whether a trial has more supported domains, or else other and more distinct ones."""
    n_gained = supported_numbers(trial).max() - supported_numbers(labelling).max()
    if n_gained:
        return bool(n_gained > 0)
    holds_the_same = len(np.unique(trial.overlaps(labelling).argmax(1))) == trial.k == labelling.k
    return not holds_the_same and _total_distinctness(trial) > _total_distinctness(labelling)


def _fits_better(trial: Labelling, labelling: Labelling) -> bool:
    """Whether as many domains gain clearly more. Only in uniform domains does a better fit mean better borders."""
    before, after = (sum(merge.gain - merge.cost for merge in merges(each)) for each in (labelling, trial))
    return trial.k == labelling.k and after > before + _CLEAR_GAIN * abs(before)


def _total_distinctness(labelling: Labelling) -> float:
    return sum(np.log(merge.distinctness + 1e-9) for merge in merges(labelling))
