"""Choosing the number of domains, and the coarser and finer levels that the data support."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ._labelling import Labelling
from ._merges import merges, supported
from ._settings import RefinementSettings
from ._splits import Splits
from ._spots import Spots

_MOST_ROUNDS = 20
_PATIENCE = 2  # Rounds that find no more domains. One such round often mends the domains, so that the next can.
_APART = 0.2  # Two domains share this little if 1% of each lie in the batches of the other.
_RECURRING = 0.8  # A domain recurs if no batch holds this share of it.
_GAUSSIAN_SURCHARGE = 0.5
_PRICE_FACTORS = (0, 0.25, 0.5, 1, 2, 4, 8)
_LEAST_PRICE_FACTOR = 1 / 16


@dataclass(frozen=True)
class Levels:
    """All the domains that the data support, and the order in which they merge.

    Attributes
    ----------
    finest
        The domains, each of which differs from every other by more than chance.
    numbers
        For each number of domains from 1 up, the domain that each of the finest belongs to.
    scores
        For each ``n_domains``, its ``score``, and whether it is a ``level`` of its own. The score is the gain in
        log-likelihood for each spot, less the price of the domains.
    """

    finest: Labelling
    numbers: list[np.ndarray]
    scores: pd.DataFrame

    @classmethod
    def find(cls, spots: Spots, settings: RefinementSettings) -> Self:
        """Split the tissue for as long as the splits are real, and price each level.

        If the finest domains are uniform, they are the answer. If the tissue varies gradually even within them, any
        cut is real, so a domain must also be worth a price.
        """
        whole = Labelling(spots, np.zeros(len(spots), int), settings)
        finest = _without_lucky_splits(_grown(whole))
        if _are_only_batches(finest):
            finest = whole
        steps = list(merges(finest))[::-1]
        net_gains = np.cumsum([0, *(step.gain - step.cost for step in steps)])
        n_added = np.arange(finest.k)
        price = _full_price(finest)
        scores = (net_gains - finest.gradualness * price * n_added) / len(spots)
        is_level = np.isin(n_added, [np.argmax(net_gains - factor * price * n_added) for factor in _PRICE_FACTORS])
        is_level[0] = False
        is_level[scores.argmax()] = True
        table = pd.DataFrame({"n_domains": n_added + 1, "score": scores, "level": is_level})
        return cls(finest, [*(step.numbers for step in steps), n_added], table)

    @property
    def chosen(self) -> int:
        """The number of domains with the best score."""
        return int(self.scores["score"].argmax()) + 1

    @property
    def others(self) -> list[int]:
        """The numbers of domains at the other levels, ascending."""
        return [k for k in self.scores.loc[self.scores["level"], "n_domains"] if k != self.chosen]


def _grown(labelling: Labelling) -> Labelling:
    n_idle_rounds = 0
    for _ in range(_MOST_ROUNDS):
        splits = Splits.of(labelling)
        least_gain = _LEAST_PRICE_FACTOR * labelling.gradualness * _full_price(labelling)
        chosen = splits.promising & (splits.contrast.gain > least_gain)
        if not chosen.any():
            break
        finer = supported(splits.applied(chosen).relabelled())
        finer = supported(_without_blends(finer).settled())
        n_idle_rounds = 0 if finer.k > labelling.k else n_idle_rounds + 1
        labelling = finer
        if n_idle_rounds == _PATIENCE or labelling.k >= labelling.settings.max_auto_domains:
            break
    return supported(_without_blends(labelling))


def _without_lucky_splits(labelling: Labelling) -> Labelling:
    """Ask more of uniform domains, which pay no price.

    Growing tries many splits, and in Gaussian noise the best of them can gain as much as it costs.
    """
    if labelling.gradualness:
        return labelling
    settings = labelling.settings
    gaussian_share = labelling.evidence.blend[0] / labelling.evidence.blend.sum()
    domain_cost = settings.domain_cost * (1 + _GAUSSIAN_SURCHARGE * gaussian_share)
    return supported(replace(labelling, settings=replace(settings, domain_cost=domain_cost)))


def _without_blends(labelling: Labelling) -> Labelling:
    """Where all domains are uniform, one that lies between two others is no blend of them."""
    return labelling.without_borders() if labelling.gradualness else labelling


def _are_only_batches(labelling: Labelling) -> bool:
    """Whether no batch holds two domains, and few domains recur. Then the batches differ, but have no structure."""
    totals = labelling.totals
    recurs = totals.in_batches.max(1) < _RECURRING * totals.sizes
    if labelling.k > 1 and recurs.mean() > 0.5:
        return False
    first, second = np.triu_indices(labelling.k, 1)
    return bool(np.all(totals.of(first).shared_batches(totals.of(second)) < _APART))


def _full_price(labelling: Labelling) -> float:
    """What a domain must gain in a tissue that varies gradually."""
    settings = labelling.settings
    total_gain = sum(merge.gain for merge in merges(labelling))
    return min(settings.spot_price * len(labelling.spots), settings.share_price * total_gain)
