"""Programmes that vary within one patient and in no other, as each patient's tumour does."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from spotweave.data import group_rows, map_blocks, spread

from ._integrated import Integrated
from ._levels import CommonLevel, slope
from ._settings import IntegrationSettings
from ._states import CellStates, even_samples
from ._variation import Variation

_FEWEST_PATIENTS = 3  # Two that differ may be a tumour and a healthy tissue, which must stay apart.
_MOST_COMPARED = 100


class _Programme(NamedTuple):
    """The direction that is most one patient's own.

    Attributes
    ----------
    direction
        Shape (dimensions,). It is zero if the patient has no programme.
    origin
        Where the other patients lie along it.
    is_plain
        Whether it is beyond doubt.
    """

    direction: np.ndarray
    origin: float
    is_plain: bool

    def levels(self, values: np.ndarray) -> np.ndarray:
        """How strongly each spot shows the programme."""
        return values @ self.direction - self.origin


@dataclass(frozen=True)
class Programmes:
    """Takes out each patient's own programme, so that a tumour is known by what it shares with other tumours.

    One shift cannot do that, because a programme is in only a part of its slice. Cell states are found in the
    directions that patients share. What a programme adds within those states is taken out by regression, and then the
    patient is shifted within each state.

    Spots of many cells have no types to be known by: their states are just their domains, and matching those would
    make any two tissues alike. There the states are trusted less, and the level of each patient's programme is kept,
    along one direction for all patients.

    All arrays but the first two are in whitened coordinates, in which the noise has unit variance.

    Attributes
    ----------
    centre, whitening
        The whitened coordinates are ``(vector - centre) @ whitening``.
    patients
        The training patients, or an even sample of them.
    shared
        Projects onto the directions that are no patient's own, shape (dimensions, dimensions).
    trust
        Shrinks a correction along the directions that vary mostly in space, in the same shape.
    states
        The cell states.
    centres_patients
        Whether what is then left of each patient's gap is taken out too.
    level
        What is kept of the programmes. It is None only during the fit.
    """

    centre: np.ndarray
    whitening: np.ndarray
    patients: Variation
    shared: np.ndarray
    trust: np.ndarray
    states: CellStates
    centres_patients: bool
    level: CommonLevel | None = None

    @classmethod
    def fit_transform(
        cls,
        spots: Integrated,
        codes: np.ndarray,
        patients: Variation,
        centres_patients: bool,
        settings: IntegrationSettings,
    ) -> tuple[Self, Integrated] | None:
        """Learn the programmes, and return the corrected spots; None unless it is usual for a patient to have one.

        ``codes`` gives the patient of each of the ``spots``, and ``patients`` describes their corrected vectors. A
        programme that only a few patients have is a domain of their own, and stays.
        """
        if len(patients) < _FEWEST_PATIENTS or not settings.correct_programmes:
            return None
        centre = (patients.weights @ patients.means).astype(np.float32)
        whitening = patients.whitening.astype(np.float32)
        patients = patients.moved(-centre).along(whitening)
        samples = even_samples(spots.layout, codes, settings)
        compared = spread(len(patients), _MOST_COMPARED)
        programmes = []
        for patient, rows in enumerate(samples):
            gap = (spots.vectors[rows].mean(0) - centre) @ whitening
            others = patients.select(compared[compared != patient])
            programmes.append(_programme(patients, patient, gap, others, settings))
        n_usual = math.ceil(settings.cohort_share * len(patients))
        n_needed = np.clip(n_usual, _FEWEST_PATIENTS, settings.enough_programmes)
        if sum(programme.is_plain for programme in programmes) < n_needed:
            return None

        shared = _projector_without(np.column_stack([programme.direction for programme in programmes]))
        variances, axes = np.linalg.eigh(shared @ patients.pooled_spatial @ shared)
        trusts = 1 / (1 + (np.maximum(variances, 0) / settings.trusted_variance) ** 2)
        trust = (axes * trusts @ axes.T).astype(np.float32)

        parts = [spots.at(rows, centre) @ whitening for rows in samples]
        values = np.vstack(parts)
        members = CellStates.fit(values @ shared, settings.n_states, settings).members(values @ shared)
        residuals = values - members @ CellStates.of_members(values, members, settings).means
        ends = np.cumsum([len(part) for part in parts[:-1]])
        slopes = []
        for part, programme, own_residuals in zip(parts, programmes, np.split(residuals, ends), strict=True):
            levels = programme.levels(part)
            slopes.append(slope(levels, own_residuals) @ trust)
            part -= np.outer(levels, slopes[-1])
        states = CellStates.of_members(np.vstack(parts), members, settings)

        fitted = cls(centre, whitening, patients.select(compared), shared, trust, states, centres_patients)
        spots, levels = fitted._corrected(spots, codes, programmes, settings)
        direction = settings.level_weight * (1 - trusts.min()) * _typical(np.array(slopes)) @ np.linalg.inv(whitening)
        level, kept = CommonLevel.fit_transform(
            spots, codes, levels, direction.astype(np.float32), whitening @ shared, settings
        )
        return replace(fitted, level=level), spots.moved(kept)

    def transform(
        self, spots: Integrated, codes: np.ndarray, patients: Variation, settings: IntegrationSettings
    ) -> Integrated:
        """Correct new patients. Arguments as for `fit_transform`."""
        assert self.level is not None
        patients = patients.moved(-self.centre).along(self.whitening)
        programmes = []
        is_known = []
        for patient, rows in enumerate(even_samples(spots.layout, codes, settings)):
            gap = (spots.vectors[rows].mean(0) - self.centre) @ self.whitening
            likeness = self.patients.cosines(patients.spatial[patient])
            # Another section of a training patient shares its programme, which would then not seem its own.
            is_other = likeness < max(likeness.max(), settings.same_patient_likeness)
            programmes.append(_programme(patients, patient, gap, self.patients.select(is_other), settings))
            is_known.append(not is_other.all() and programmes[-1].is_plain)
        spots, levels = self._corrected(spots, codes, programmes, settings)
        return spots.moved(self.level.transform(spots, codes, levels, is_known, settings))

    def _corrected(
        self, spots: Integrated, codes: np.ndarray, programmes: list[_Programme], settings: IntegrationSettings
    ) -> tuple[Integrated, np.ndarray]:
        """The spots without their programmes, and the level that each had."""
        colouring = np.linalg.inv(self.whitening)
        all_rows = group_rows(codes, len(codes))
        spot_shifts = np.empty_like(spots.vectors)
        all_levels = np.empty(len(codes), np.float32)

        def correct(patient: int) -> None:
            rows = all_rows[patient]
            sample = spots.layout.even_sample(rows, settings.patient_spots)
            values = spots.at(rows, self.centre) @ self.whitening
            levels = programmes[patient].levels(values)
            members = self.states.projected(self.shared).members(values[sample])
            residuals = values[sample] - members @ self.states.means
            shifts = np.outer(levels, slope(levels[sample], residuals) @ self.trust)
            shifts += self.states.shifts(values - shifts, sample, settings) @ self.trust
            if self.centres_patients:
                shifts += (values - shifts).mean(0)
            spot_shifts[rows] = shifts @ colouring
            all_levels[rows] = levels

        list(map_blocks(correct, range(len(programmes)), "Matching patients", len(programmes)))
        return replace(spots, spot_shifts=spot_shifts), all_levels


def _programme(
    patients: Variation, patient: int, gap: np.ndarray, others: Variation, settings: IntegrationSettings
) -> _Programme:
    """The direction in which one patient's tissue varies much more than that of any of the others.

    It points the way of the patient's ``gap`` from the centre, before any correction.
    """
    spatial = patients.spatial[patient]
    # Few spots show some spatial variance by chance, in the best of many directions.
    floor = settings.least_own_variance + np.sqrt(len(spatial) / patients.sizes[patient])
    variances, axes = np.linalg.eigh(others.spatial.mean(0))
    direction = scipy.linalg.eigh(spatial, axes * (np.maximum(variances, 0) + floor) @ axes.T)[1][:, -1]
    direction /= np.copysign(np.linalg.norm(direction), gap @ direction)

    elsewhere = max((direction @ others.spatial @ direction).max(), 0)
    ratio = direction @ spatial @ direction / (elsewhere + floor)
    if ratio < settings.least_own_ratio:
        return _Programme(np.zeros(len(direction), np.float32), 0, False)
    origin = float(np.median(others.means @ direction))
    offset = patients.means[patient] @ direction - origin
    # A strong batch effect also turns the directions between domains a little, but that moves no mean.
    lies_out = offset**2 > settings.least_own_offset * (direction @ patients.total[patient] @ direction)
    is_plain = ratio > (settings.plain_ratio_with_offset if lies_out else settings.plain_ratio)
    return _Programme(direction.astype(np.float32), origin, is_plain)


def _projector_without(directions: np.ndarray) -> np.ndarray:
    """Projects onto what is left beside some directions, of which any may be zero. A fifth of the dimensions stay."""
    n_dimensions = len(directions)
    axes = scipy.linalg.orth(directions)[:, : 4 * n_dimensions // 5]
    return np.eye(n_dimensions, dtype=np.float32) - axes @ axes.T


def _typical(vectors: np.ndarray) -> np.ndarray:
    """The mean direction of some vectors, at the mean length of those that are not zero."""
    lengths = np.linalg.norm(vectors, axis=1)
    total = vectors.sum(0)
    return total / (np.linalg.norm(total) + 1e-30) * lengths[lengths > 0].mean()
