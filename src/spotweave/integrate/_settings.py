"""The constants of the integration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class IntegrationSettings:
    """The constants of an `Integration`. Variances are in units of the noise, which neighbours do not share.

    Attributes
    ----------
    correct_shifts, correct_programmes
        False corrects nothing at all, or leaves out the `Programmes`.
    batch_spots
        Spots from which a batch is described.
    noise_power
        A batch effect is expected to grow with the noise in a direction, to this power. It lies between 0, for
        effects that hit all genes alike, and 1, for those that hit the genes of cell types most.
    least_tissue
        Tissue can differ a little even in a direction in which no batch shows a spatial pattern.
    likeness_range, likeness_evidence
        A batch that varies as all of them do probably holds the same tissue. Over this range of the cosine between its
        spatial covariance and theirs, the log odds of that rise by the second number.
    least_likeness, least_pattern, unlike_effect
        Under this cosine, or with a pattern of fewer standard errors, nothing shows that two tissues are related. Such
        pieces of a slide are not corrected. Such a batch is corrected only by an effect of up to the third times the
        variance that parts the likest batches, or for a new batch the largest in training.
    least_strongest_pattern
        If the `Variation.strongest_pattern` is under this, no batch holds a pattern.
    matching_share, most_mismatch
        A batch is matched with the others if the first share of its variance is spatial. The match counts if a probe's
        squared distance from the nearest of theirs is then usually under the second share of the probes' variance.
    always_match
        True matches every batch, however poorly it fits.
    least_own_ratio, least_own_variance
        A direction is a patient's own if its spatial variance is the first times that in any other patient, to which
        the second is added.
    plain_ratio, plain_ratio_with_offset, least_own_offset
        A programme is beyond doubt from the first such ratio on. The second is enough if it also moves its patient's
        mean, by the third's share of its variance.
    cohort_share, enough_programmes
        Programmes are corrected if this share of the patients, or this number of them, have one beyond doubt.
    same_patient_likeness
        A new slice is from a training patient if their spatial covariances have this cosine.
    centred_share
        If this share of the batches then differ by a batch effect alone, all patients are taken to.
    level_weight, healthy_share
        The weight of the level that is kept of a programme, which counts from this quantile of a patient's spots.
    n_states, n_mixing_states, spots_per_state, state_temperature
        The most `CellStates` for the programmes and for the embedding in which slices mix, the fewest spots for each,
        and how softly spots belong to them.
    n_state_steps, patient_spots, prior_spots
        How often a patient is matched with the states, and on how many spots. Its shift in a state is drawn towards
        nothing as if by the last number of spots.
    trusted_variance
        Corrections that rest on the states count half in a direction with this spatial variance.
    least_type_likeness, least_type_share
        Pieces can be patients only if the covariances of their cell types usually have this cosine, and if cell types
        make up this share of the variance beyond even noise. The parts of a torn organ vary mostly in space.
    least_piece_shift
        Pieces that are alike are sections if their batch effect has this share of the tissue's spatial variance.
        The two halves of a torn slice reach about a quarter.
    n_probes, n_anchors, probe_hops
        A probe is an average over the last number of hops. A batch is matched by the first number of them, and the
        training tissue is remembered as the second.
    novelty_rank, novelty_margin
        New tissue is unfamiliar where its anchor of this rank is further away than this many times what is usual
        among the anchors. The nearest few anchors of an anchor share its spots, so they are no fair yardstick.
    most_misfit
        A new batch loses confidence if its spots lie this many times as far from the cell states as training spots do.
    full_agreement
        New data lose confidence if their genes' overall levels correlate less than this with those in training.
    """

    correct_shifts: bool = True
    correct_programmes: bool = True
    batch_spots: int = 20_000
    noise_power: float = 0.5
    least_tissue: float = 0.01
    likeness_range: tuple[float, ...] = (0.45, 0.8)
    likeness_evidence: float = 8.0
    least_likeness: float = 0.3
    least_pattern: float = 4.0
    least_strongest_pattern: float = 1.4
    unlike_effect: float = 4.0
    matching_share: float = 0.2
    most_mismatch: float = 0.1
    always_match: bool = False
    least_own_ratio: float = 1.5
    least_own_variance: float = 0.1
    plain_ratio: float = 8.0
    plain_ratio_with_offset: float = 3.0
    least_own_offset: float = 0.02
    cohort_share: float = 1 / 3
    enough_programmes: int = 6
    same_patient_likeness: float = 0.6
    centred_share: float = 0.4
    level_weight: float = 1.5
    healthy_share: float = 0.05
    n_states: int = 100
    n_mixing_states: int = 40
    spots_per_state: int = 20
    state_temperature: float = 2.0
    n_state_steps: int = 3
    patient_spots: int = 5000
    prior_spots: float = 20.0
    trusted_variance: float = 0.25
    least_type_likeness: float = 0.55
    least_type_share: float = 0.45
    least_piece_shift: float = 0.35
    n_probes: int = 200
    n_anchors: int = 800
    probe_hops: int = 6
    novelty_rank: int = 4
    novelty_margin: float = 1.1
    most_misfit: float = 1.4
    full_agreement: float = 0.5
