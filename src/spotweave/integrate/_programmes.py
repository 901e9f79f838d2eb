"""Programmes that vary within one patient and in no other, as each patient's tumour does."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from spotweave.data import group_rows, map_blocks, spread

from ._integrated import Integrated
from ._settings import IntegrationSettings
from ._states import CellStates
from ._variation import Variation

_FEWEST_PATIENTS = 3  # Two that differ may be a tumour and a healthy tissue, which must stay apart.
_MOST_COMPARED = 100
_STATE_SAMPLE = 12_000
_PATIENT_SAMPLE = 5000


class _Own(NamedTuple):
    """The directions that are one patient's own, the plainest first.

    Attributes
    ----------
    directions
        Shape (dimensions, own directions). They point from the other patients towards this one.
    origins
        Where the other patients lie along each.
    evidence
        The ratio of the first direction, or 0 if the patient's mean does not lie out along it.
    """

    directions: np.ndarray
    origins: np.ndarray
    evidence: float

    def levels(self, values: np.ndarray) -> np.ndarray:
        """How strongly each spot shows each programme, shape (spots, own directions)."""
        return values @ self.directions - self.origins


@dataclass(frozen=True)
class Programmes:
    """Takes out each patient's own programmes, so that a tumour is known by what it shares with other tumours.

    One shift cannot do that, because a programme is in only a part of its slice. Cell states are found in the
    directions that patients share. What a programme adds within those states is taken out by regression, and then the
    patient is shifted within each state.

    Spots of many cells have no types to be known by: their states are just their domains, and matching those would
    make any two tissues alike. There the states are trusted less, and the level of a patient's main programme is kept,
    along one direction for all patients.

    All fields but the first two are in whitened coordinates, in which the noise has unit variance.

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
    common
        What one unit of a patient's main programme becomes, shape (dimensions,).
    """

    centre: np.ndarray
    whitening: np.ndarray
    patients: Variation
    shared: np.ndarray
    trust: np.ndarray
    states: CellStates
    common: np.ndarray

    @classmethod
    def fit_transform(
        cls, spots: Integrated, codes: np.ndarray, patients: Variation, settings: IntegrationSettings
    ) -> tuple[Self, np.ndarray] | None:
        """Learn the programmes, and return each spot's shift too; None unless it is usual for a patient to have one.

        ``codes`` gives the patient of each of the ``spots``, and ``patients`` describes their corrected vectors. A
        programme that only a few patients have is a domain of their own, and stays.
        """
        if len(patients) < _FEWEST_PATIENTS or not settings.correct_programmes:
            return None
        centre = patients.weights @ patients.means
        whitening = np.linalg.inv(np.linalg.cholesky(patients.pooled_noise)).T
        patients = patients.moved(-centre).along(whitening)
        compared = spread(len(patients), _MOST_COMPARED)
        owns = [
            _own_directions(patients, patient, patients.select(compared[compared != patient]), settings)
            for patient in range(len(patients))
        ]
        n_with_programme = sum(own.evidence > settings.cohort_ratio for own in owns)
        if n_with_programme < max(2, math.ceil(settings.cohort_share * len(patients))):
            return None

        directions = np.hstack([own.directions for own in owns])
        shared = _projector_without(directions)
        variances, axes = np.linalg.eigh(shared @ patients.pooled_spatial @ shared)
        trusts = 1 / (1 + (np.maximum(variances, 0) / settings.trusted_variance) ** 2)
        trust = (axes * trusts @ axes.T).astype(np.float32)
        centre = centre.astype(np.float32)
        whitening = whitening.astype(np.float32)

        samples = _samples(spots, codes, max(_STATE_SAMPLE // len(patients), 2 * settings.spots_per_state))
        parts = [spots.at(rows, centre) @ whitening for rows in samples]
        values = np.vstack(parts)
        members = CellStates.fit(values @ shared, settings).members(values @ shared)
        residuals = values - members @ CellStates.of_members(values, members, settings).means
        main_programmes = []
        for part, own, own_residuals in zip(parts, owns, np.split(residuals, _ends(parts)), strict=True):
            levels = own.levels(part)
            slopes = _slopes(levels, own_residuals) @ trust
            part -= levels @ slopes
            main_programmes.extend(slopes[:1])
        states = CellStates.of_members(np.vstack(parts), members, settings)

        common = np.mean(main_programmes, 0)
        common *= np.linalg.norm(main_programmes, axis=1).mean() / (np.linalg.norm(common) + 1e-30)
        common *= 1 - trusts.min()
        programmes = cls(centre, whitening, patients.select(compared), shared, trust, states, common)
        return programmes, programmes._spot_shifts(spots, codes, owns, settings)

    def transform(
        self, spots: Integrated, codes: np.ndarray, patients: Variation, settings: IntegrationSettings
    ) -> np.ndarray:
        """The shift of each spot of new patients, shape (spots, dimensions). Arguments as for `fit_transform`."""
        patients = patients.moved(-self.centre).along(self.whitening)
        owns = [_own_directions(patients, patient, self.patients, settings) for patient in range(len(patients))]
        return self._spot_shifts(spots, codes, owns, settings)

    def mixed(self, spots: Integrated, settings: IntegrationSettings) -> np.ndarray:
        """The corrected vectors, with each batch spread over the states that the others hold."""
        vectors = spots.at()
        colouring = np.linalg.inv(self.whitening)
        for rows in group_rows(spots.layout.batches, len(vectors)):
            values = (vectors[rows] - self.centre) @ self.whitening
            sample = spots.layout.even_sample(rows, _PATIENT_SAMPLE)
            shifts = self.states.shifts(values, sample, settings.n_mixing_steps, 1, even_out=True)
            vectors[rows] -= shifts @ colouring
        return vectors

    def _spot_shifts(
        self, spots: Integrated, codes: np.ndarray, owns: list[_Own], settings: IntegrationSettings
    ) -> np.ndarray:
        colouring = np.linalg.inv(self.whitening)
        all_rows = group_rows(codes, len(codes))

        def of_patient(patient: int) -> np.ndarray:
            rows = all_rows[patient]
            sample = spots.layout.even_sample(rows, _PATIENT_SAMPLE)
            values = spots.at(rows, self.centre) @ self.whitening
            levels = owns[patient].levels(values)
            members = self.states.projected(self.shared).members(values[sample])
            shifts = levels @ _slopes(levels[sample], values[sample] - members @ self.states.means) @ self.trust
            in_states = self.states.shifts(values - shifts, sample, settings.n_state_steps, settings.prior_spots)
            shifts += in_states @ self.trust
            if levels.size:
                shifts -= np.outer(np.maximum(levels[:, 0], 0), self.common)
            return shifts @ colouring

        spot_shifts = np.empty_like(spots.vectors)
        outcomes = map_blocks(of_patient, range(len(owns)), "Matching patients", len(owns))
        for rows, shifts in zip(all_rows, outcomes, strict=True):
            spot_shifts[rows] = shifts
        return spot_shifts


def _own_directions(patients: Variation, patient: int, others: Variation, settings: IntegrationSettings) -> _Own:
    """The directions in which one patient's tissue varies much more than that of any of the others."""
    spatial = patients.spatial[patient]
    # Few spots show some spatial variance by chance, in the best of many directions.
    floor = settings.least_own_variance + np.sqrt(len(spatial) / patients.sizes[patient])
    variances, axes = np.linalg.eigh(others.spatial.mean(0))
    _, candidates = scipy.linalg.eigh(spatial, axes * (np.maximum(variances, 0) + floor) @ axes.T)
    candidates = candidates[:, ::-1][:, : settings.n_own_directions]
    candidates /= np.linalg.norm(candidates, axis=0)

    elsewhere = np.maximum(_variances_along(others.spatial, candidates).max(0), 0)
    ratios = _variances_along(spatial, candidates) / (elsewhere + floor)
    origins = np.median(others.means @ candidates, 0)
    offsets = patients.means[patient] @ candidates - origins
    # A strong batch effect also turns the directions between domains, but that moves no mean.
    lies_out = offsets**2 > settings.least_own_offset * _variances_along(patients.total[patient], candidates)
    signs = np.where(offsets < 0, -1, 1)
    is_own = ratios > settings.least_own_ratio
    directions = (signs * candidates)[:, is_own].astype(np.float32)
    return _Own(directions, (signs * origins)[is_own].astype(np.float32), float(ratios[0] * lies_out[0]))


def _variances_along(covariances: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (covariances @ directions * directions).sum(-2)


def _projector_without(directions: np.ndarray) -> np.ndarray:
    """Projects onto what is left beside some directions. At least a third of the dimensions stay."""
    n_dimensions = len(directions)
    axes = np.linalg.svd(directions, full_matrices=False).U[:, : 2 * n_dimensions // 3]
    return np.eye(n_dimensions, dtype=np.float32) - axes @ axes.T


def _slopes(levels: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """What one unit of each programme adds to a spot of any state, shape (own directions, dimensions)."""
    return np.linalg.lstsq(levels - levels.mean(0), residuals)[0]


def _samples(spots: Integrated, codes: np.ndarray, most: int) -> list[np.ndarray]:
    return [rows[spots.layout.even_sample(rows, most)] for rows in group_rows(codes, len(codes))]


def _ends(parts: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([len(part) for part in parts[:-1]])
