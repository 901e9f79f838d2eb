"""Learning to correct the borders of guided domains from the unsmoothed spots."""

from dataclasses import replace

import numpy as np

from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._labelling import Labelling
from ._merges import supported_numbers
from ._refinement import Refinement
from ._search import Search


def guided_refinement(
    labelling: Labelling, examples: Examples, vote: np.ndarray, search: Search, settings: GuidanceSettings
) -> Refinement | None:
    """The rule for a tissue of uniform domains. In one that varies gradually, the hints know better.

    ``vote`` has the examples' probabilities in the unguided ensemble.
    """
    if not (search.can_refine(labelling, labelling.k) and labelling.gradualness < 1):
        return None
    part_of = supported_numbers(labelling)
    is_missed = part_of.max() + 1 < labelling.k or examples.matched(vote)[1].min() < settings.found_share
    # Thin and rare domains fade in the smoothed embedding, so a few hints may have spread badly there.
    refinement = _unguided(search, examples, settings) if is_missed else None
    if refinement is None:
        refinement = Refinement.fit(labelling, part_of, search.states)
        supported = labelling.with_labels(part_of[labelling.labels])
        settled = supported.settled()
        if settled.k == supported.k:
            vote_share = search.settings.vote_share * settled.gradualness
            refinement = replace(refinement, evidence=settled.evidence, vote_share=vote_share)
    # The first labels will not do to measure this, since their mistakes look like variation within domains.
    gradualness = refinement.vote_share / (search.settings.vote_share or 1)
    return replace(refinement, vote_share=1 - settings.refined_share * (1 - gradualness))


def _unguided(search: Search, examples: Examples, settings: GuidanceSettings) -> Refinement | None:
    """The rule of the unguided search, if the data support each of its domains and the examples confirm it."""
    k = examples.labels.max() + 1
    found = search.divide(k)
    if found.refinement is None or found.part_of.max() + 1 < k:
        return None
    order, shares = examples.matched(np.eye(k, dtype=np.float32)[search.labels_at(found, examples.rows)])
    by_chance = np.bincount(found.labels[search.rows], minlength=k)[order] / len(search.rows)
    is_confirmed = shares >= np.minimum(settings.confirming_share, settings.confirming_odds * by_chance)
    return found.refinement.reordered(order) if is_confirmed.all() else None
