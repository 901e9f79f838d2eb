"""The integration stage, which corrects only what the data show to be a batch effect."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spotweave.data import Layout, spread

from ._integrated import Integrated
from ._matching import local_means, matching_steps
from ._mixing import mixed
from ._novelty import familiarity, hold_strange_parts
from ._programmes import Programmes
from ._sections import announce_pieces, piece_layout, section_layout, share_cell_types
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
        if not (layout.correct_batches and settings.correct_shifts):
            whole = Variation.of(vectors, layout, np.zeros_like(layout.batches), settings.batch_spots)
            rule, _ = Shifts.fit_transform(whole, settings)
            return cls._with_anchors(rule, None, Integrated.unchanged(vectors, layout), settings)
        pieces = piece_layout(vectors, layout, settings)
        variation = Variation.of(vectors, pieces, pieces.batches, settings.batch_spots)
        if pieces is layout:
            return cls._of_batches(vectors, layout, variation, settings)
        if layout.individuals is not None or share_cell_types(variation, settings):
            integration, spots = cls._of_batches(vectors, pieces, variation, settings)
            if integration.programmes is not None:
                announce_pieces(pieces.n_batches, "tissue of several patients")
                return integration, spots
        layout = section_layout(layout, pieces, variation, settings)
        batches = Variation.of(vectors, layout, layout.batches, settings.batch_spots)
        return cls._of_batches(vectors, layout, batches, settings)

    @classmethod
    def _of_batches(
        cls, vectors: np.ndarray, layout: Layout, batches: Variation, settings: IntegrationSettings
    ) -> tuple[Self, Integrated]:
        rule, estimate = Shifts.fit_transform(batches, settings)
        spots = Integrated.unchanged(vectors, layout)
        if len(batches) == 1:
            return cls._with_anchors(rule, None, spots, settings)
        spots = spots.shifted(estimate.shifts)
        spots = spots.shifted(matching_steps(spots, batches, estimate, None, False, settings))
        are_centred = bool(estimate.same_tissue.mean() > settings.centred_share)
        found = Programmes.fit_transform(spots, *_patients(spots, batches, settings), are_centred, settings)
        programmes, spots = found or (None, spots)
        return cls._with_anchors(rule, programmes, spots, settings)

    @classmethod
    def _with_anchors(
        cls, rule: Shifts, programmes: Programmes | None, spots: Integrated, settings: IntegrationSettings
    ) -> tuple[Self, Integrated]:
        anchors = local_means(spots, spread(len(spots.layout), settings.n_anchors), settings.probe_hops)
        return cls(rule, programmes, anchors, settings), spots

    def transform(self, vectors: np.ndarray, layout: Layout) -> Integrated:
        """Correct new batches towards the training tissue."""
        settings = self.settings
        if not (layout.correct_batches and settings.correct_shifts):
            return Integrated.unchanged(vectors, layout)
        pieces = piece_layout(vectors, layout, settings)
        batches = Variation.of(vectors, pieces, pieces.batches, settings.batch_spots)
        if pieces is layout or self.programmes is not None:
            layout = pieces
        else:
            layout = section_layout(layout, pieces, batches, settings)
            batches = Variation.of(vectors, layout, layout.batches, settings.batch_spots)
        estimate = self.shifts.transform(batches, settings)
        spots = Integrated.unchanged(vectors, layout).shifted(estimate.shifts)
        # The training tissue does not vary towards strange tissue, so its pull on the mean passes for a batch effect.
        must_match = hold_strange_parts(spots, self.anchors, settings)
        spots = spots.shifted(matching_steps(spots, batches, estimate, self.anchors, must_match, settings))
        if self.programmes is None:
            return spots
        return self.programmes.transform(spots, *_patients(spots, batches, settings), settings)

    def familiarity(self, new: Integrated) -> np.ndarray:
        """For each new spot, from 1 if training had such tissue down to 0."""
        return familiarity(new, self.anchors, self.settings)

    def mixed(self, spots: Integrated) -> np.ndarray:
        """The corrected vectors as an embedding in which the batches mix, shape (spots, dimensions)."""
        return mixed(spots, self.settings)


def _patients(spots: Integrated, batches: Variation, settings: IntegrationSettings) -> tuple[np.ndarray, Variation]:
    """The patient of each spot, and the shifted patients' variation. A batch is one, unless the data name them."""
    layout = spots.layout
    if layout.individuals is None or np.array_equal(layout.individuals, layout.batches):
        return layout.batches, batches.moved(-spots.shifts)
    return layout.individuals, Variation.of(spots.at(), layout, layout.individuals, settings.batch_spots)
