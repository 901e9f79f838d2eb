"""The integration stage, which corrects only what the data show to be a batch effect."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from spotweave.data import Layout, crossed, spread
from spotweave.messages import option

from ._integrated import Integrated
from ._matching import local_means, matching_steps
from ._mixing import mixed
from ._novelty import cell_familiarity, familiarity, hold_strange_parts
from ._programmes import Programmes
from ._sections import piece_layout, section_layout, share_cell_types
from ._settings import IntegrationSettings
from ._shifts import Shifts
from ._variation import Variation

logger = logging.getLogger(__name__)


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
    spots
        The single spots at the anchors, in the same shape; none in a model of format version 1.
    settings
        The constants.
    """

    shifts: Shifts
    programmes: Programmes | None
    anchors: np.ndarray
    spots: np.ndarray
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
        integration, spots = cls._of_layouts(vectors, layout, settings)
        if integration.programmes is not None:
            logger.warning(
                "Several patients or pieces each have an expression programme of their own, as tumours do. These are "
                "taken out, so that the domains are shared. Pass %s to correct nothing.",
                option("batch_key", False),
            )
        return integration, spots

    @classmethod
    def _of_layouts(cls, vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> tuple[Self, Integrated]:
        """Correct the named batches, unless the pieces of the slices turn out to be patients or sections."""
        named = None
        pieces = piece_layout(vectors, layout, settings)
        if pieces is layout or layout.individuals is None:
            named = cls._of_batches(vectors, layout, settings)
            if pieces is layout or named[0].programmes is not None:
                return named
        variation = Variation.of(vectors, pieces, pieces.batches, settings.batch_spots)
        if layout.individuals is not None or share_cell_types(variation, settings):
            as_patients = cls._of_batches(vectors, pieces, settings)
            if as_patients[0].programmes is not None:
                return as_patients
        sections = section_layout(layout, pieces, variation, settings)
        return named if named is not None and sections is layout else cls._of_batches(vectors, sections, settings)

    @classmethod
    def _of_batches(cls, vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> tuple[Self, Integrated]:
        batches = Variation.of(vectors, layout, layout.batches, settings.batch_spots)
        rule, estimate = Shifts.fit_transform(batches, settings)
        spots = Integrated.unchanged(vectors, layout)
        if len(batches) > 1:
            spots = spots.shifted(estimate.shifts)
            spots = spots.shifted(matching_steps(spots, batches, estimate, None, False, settings))
        for codes, patients in _patients(spots, batches, settings):
            are_centred = len(batches) >= len(patients) and bool(estimate.same_tissue.mean() > settings.centred_share)
            if found := Programmes.fit_transform(spots, codes, patients, are_centred, settings):
                return cls._with_anchors(rule, *found, settings)
        return cls._with_anchors(rule, None, spots, settings)

    @classmethod
    def _with_anchors(
        cls, rule: Shifts, programmes: Programmes | None, spots: Integrated, settings: IntegrationSettings
    ) -> tuple[Self, Integrated]:
        rows = spread(len(spots.layout), settings.n_anchors)
        return cls(rule, programmes, local_means(spots, rows, settings.probe_hops), spots.at(rows), settings), spots

    def transform(self, vectors: np.ndarray, layout: Layout) -> Integrated:
        """Correct new batches towards the training tissue."""
        settings = self.settings
        if not (layout.correct_batches and settings.correct_shifts):
            return Integrated.unchanged(vectors, layout)
        pieces = piece_layout(vectors, layout, settings)
        if pieces is not layout:
            variation = Variation.of(vectors, pieces, pieces.batches, settings.batch_spots)
            layout = section_layout(layout, pieces, variation, settings) if self.programmes is None else pieces
        batches = Variation.of(vectors, layout, layout.batches, settings.batch_spots)
        estimate = self.shifts.transform(batches, settings)
        spots = Integrated.unchanged(vectors, layout).shifted(estimate.shifts)
        # The training tissue does not vary towards strange tissue, so its pull on the mean passes for a batch effect.
        must_match = hold_strange_parts(spots, self.anchors, settings)
        spots = spots.shifted(matching_steps(spots, batches, estimate, self.anchors, must_match, settings))
        if self.programmes is None:
            return spots
        *_, finest = _patients(spots, batches, settings)
        return self.programmes.transform(spots, *finest, settings)

    def familiarity(self, new: Integrated) -> np.ndarray:
        """For each new spot, from 1 if training had such tissue down to 0."""
        of_batches = cell_familiarity(new, self.spots, self.settings)
        return familiarity(new, self.anchors, self.settings) * of_batches[new.layout.batches]

    def mixed(self, spots: Integrated) -> np.ndarray:
        """The corrected vectors as an embedding in which the batches mix, shape (spots, dimensions)."""
        return mixed(spots, self.settings)


def _patients(
    spots: Integrated, batches: Variation, settings: IntegrationSettings
) -> Iterator[tuple[np.ndarray, Variation]]:
    """Who the patients may be: the patient of each spot, and the shifted patients' variation.

    They are those that the data name, or else the batches, or else the slices within those.
    """
    layout = spots.layout
    codes = layout.individuals
    if codes is None or np.array_equal(codes, layout.batches):
        yield layout.batches, batches.moved(-spots.shifts)
    if codes is None:
        codes = pd.factorize(crossed(layout.slices, layout.batches))[0]
    if not np.array_equal(codes, layout.batches):
        yield codes, Variation.of(spots.at(), layout, codes, settings.batch_spots)
