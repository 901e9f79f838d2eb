"""An embedding in which the batches mix, for UMAPs and neighbour graphs. No domain rests on it."""

import numpy as np

from spotweave.data import even_ranges, group_rows, map_blocks

from ._integrated import Integrated
from ._settings import IntegrationSettings
from ._states import BLOCK, CellStates, even_samples


def mixed(spots: Integrated, settings: IntegrationSettings) -> np.ndarray:
    """The corrected vectors, with each batch given the same mean and spread in each cell state.

    The spread matters because a shallow batch is noisier, so that its spots surround those of a deep one.
    """
    layout = spots.layout
    vectors = spots.at()
    if layout.n_batches == 1 or not (layout.correct_batches and settings.correct_shifts):
        return vectors
    everywhere = vectors[np.concatenate(even_samples(layout, layout.batches, settings))]
    states = CellStates.fit(everywhere, settings.n_mixing_states, settings)
    usual_noise = np.square(everywhere - states.expected(everywhere)).mean()

    def mix(rows: np.ndarray) -> None:
        sample = layout.even_sample(rows, settings.patient_spots)
        values = vectors[rows]
        values -= states.shifts(values, sample, settings)
        noise = np.square(values[sample] - states.expected(values[sample])).mean()
        own_share = len(sample) / (len(sample) + settings.prior_spots)
        scale = np.sqrt(usual_noise / (own_share * noise + (1 - own_share) * usual_noise + 1e-30))
        for block in even_ranges(len(rows), BLOCK):
            vectors[rows[block]] = scale * values[block] + (1 - scale) * states.expected(values[block])

    batches = group_rows(layout.batches, len(layout))
    list(map_blocks(mix, batches, "Mixing batches", len(batches)))
    return vectors
