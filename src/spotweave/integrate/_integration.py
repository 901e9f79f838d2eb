"""The integration stage, which corrects only what the data show to be a batch effect."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spotweave.data import Layout, spread

from ._integrated import Integrated
from ._matching import local_means, matching_steps
from ._novelty import familiarity, hold_strange_parts
from ._pieces import sections
from ._programmes import Programmes
from ._settings import IntegrationSettings
from ._shifts import Shifts
from ._variation import Variation


@dataclass(frozen=True)
class Integration:
    """Shifts each batch, and then takes out what is each patient's own.

    Attributes
    ----------
    shifts
        The rule for the shifts.
    programmes
        None unless it is usual for a patient to have a programme of its own.
    anchors
        Local averages of the corrected training tissue, with which new tissue is compared; shape (anchors, dimensions).
    settings
        The constants.
    """

    shifts: Shifts
    programmes: Programmes | None
    anchors: np.ndarray
    settings: IntegrationSettings

    @classmethod
    def fit_transform(
        cls, vectors: np.ndarray, layout: Layout, settings: IntegrationSettings
    ) -> tuple[Self, Integrated]:
        """Correct the batches of an embedding, shape (spots, dimensions)."""
        is_asked = layout.correct_batches and settings.correct_shifts
        codes = sections(vectors, layout, settings) if is_asked else np.zeros_like(layout.batches)
        batches = Variation.of(vectors, layout, codes, settings.batch_spots)
        rule, estimate = Shifts.fit_transform(batches, settings)
        spots = Integrated.unchanged(vectors, layout)
        programmes = None
        if len(batches) > 1:
            roughly = _shifted(spots, codes, estimate.shifts)
            shifts = estimate.shifts + matching_steps(roughly, codes, batches, estimate, None, False, settings)
            spots = _shifted(spots, codes, shifts)
            patients = _patients(spots, codes, batches.moved(-shifts), settings)
            if found := Programmes.fit_transform(spots, *patients, settings):
                programmes, spot_shifts = found
                spots = _with_spot_shifts(spots, spot_shifts)
        anchors = local_means(spots, spread(len(layout), settings.n_anchors), settings.probe_hops)
        return cls(rule, programmes, anchors, settings), spots

    def transform(self, vectors: np.ndarray, layout: Layout) -> Integrated:
        """Correct new batches towards the training tissue."""
        settings = self.settings
        spots = Integrated.unchanged(vectors, layout)
        if not (layout.correct_batches and settings.correct_shifts):
            return spots
        codes = sections(vectors, layout, settings)
        batches = Variation.of(vectors, layout, codes, settings.batch_spots)
        estimate = self.shifts.transform(batches, settings)
        roughly = _shifted(spots, codes, estimate.shifts)
        # The training tissue does not vary towards strange tissue, so its pull on the mean passes for a batch effect.
        must_match = hold_strange_parts(roughly, codes, self.anchors, settings)
        shifts = estimate.shifts + matching_steps(roughly, codes, batches, estimate, self.anchors, must_match, settings)
        spots = _shifted(spots, codes, shifts)
        if self.programmes is None:
            return spots
        patients = _patients(spots, codes, batches.moved(-shifts), settings)
        return _with_spot_shifts(spots, self.programmes.transform(spots, *patients, settings))

    def familiarity(self, new: Integrated) -> np.ndarray:
        """For each new spot, from 1 if training had such tissue down to 0."""
        return familiarity(new, self.anchors, self.settings)

    def mixed(self, spots: Integrated) -> np.ndarray:
        """The corrected vectors as an embedding in which the batches mix, shape (spots, dimensions)."""
        if self.programmes is None or not spots.layout.correct_batches:
            return spots.at()
        return self.programmes.mixed(spots, self.settings)


def _shifted(spots: Integrated, codes: np.ndarray, shifts: np.ndarray) -> Integrated:
    shifts = shifts.astype(np.float32)
    if np.array_equal(codes, spots.layout.batches):
        return replace(spots, shifts=shifts)
    return replace(spots, spot_shifts=shifts[codes])


def _with_spot_shifts(spots: Integrated, spot_shifts: np.ndarray) -> Integrated:
    if spots.spot_shifts is not None:
        spot_shifts += spots.spot_shifts
    return replace(spots, spot_shifts=spot_shifts)


def _patients(
    spots: Integrated, codes: np.ndarray, batches: Variation, settings: IntegrationSettings
) -> tuple[np.ndarray, Variation]:
    """The patient of each spot, and the patients' variation. Each batch is one, unless the data name them."""
    individuals = spots.layout.individuals
    if individuals is None or np.array_equal(individuals, codes):
        return codes, batches
    return individuals, Variation.of(spots.at(), spots.layout, individuals, settings.batch_spots)
