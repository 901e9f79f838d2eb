"""Learning to correct the borders of guided domains from the unsmoothed spots."""

from dataclasses import replace

import numpy as np

from ._guidance_settings import GuidanceSettings
from ._hints import Examples
from ._labelling import Labelling
from ._merges import supported_numbers
from ._refinement import Refinement
from ._repair import repaired
from ._search import Search


def guided_refinement(
    labelling: Labelling, examples: Examples, search: Search, settings: GuidanceSettings, *, is_trusted: bool
) -> Refinement | None:
    """The rule for a tissue of uniform domains. In one that varies gradually, the hints know better.

    ``examples`` are among the spots of the labelling. ``is_trusted`` says that the unguided ensemble agrees with them.
    """
    if not (search.can_refine(labelling, labelling.k) and labelling.gradualness < 1):
        return None
    part_of = supported_numbers(labelling)
    # Thin and rare domains fade in the smoothed embedding, so a few hints may have spread badly there.
    if not is_trusted or part_of.max() + 1 < labelling.k:
        labelling = _repaired(labelling, examples, settings)
        part_of = supported_numbers(labelling)
    supported = labelling.with_labels(part_of[labelling.labels])
    settled = supported.settled()
    refinement = Refinement.fit(labelling, part_of, search.states)
    evidence = settled.evidence if settled.k == supported.k else refinement.evidence
    return replace(refinement, evidence=evidence, vote_share=1 - settings.refined_share * (1 - labelling.gradualness))


def _repaired(labelling: Labelling, examples: Examples, settings: GuidanceSettings) -> Labelling:
    """The domains that the unguided search makes of a labelling, if the examples confirm each; or else the same."""
    found = repaired(labelling, labelling.k)
    if found.k < labelling.k:
        return labelling
    at_examples = found.labels[np.searchsorted(labelling.spots.rows, examples.rows)]
    order, shares = examples.matched(np.eye(found.k, dtype=np.float32)[at_examples])
    if shares.min() < settings.confirming_share:
        return labelling
    return found.with_labels(np.argsort(order)[found.labels])
