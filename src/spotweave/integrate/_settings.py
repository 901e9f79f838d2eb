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
    matching_share, most_mismatch
        A batch is matched with the others if the first share of its variance is spatial. The match counts if a probe's
        squared distance from the nearest of theirs is then usually under the second share of the probes' variance.
    always_match
        True matches every batch, however poorly it fits.
    least_own_ratio, cohort_ratio, cohort_share
        A direction is a patient's own if its spatial variance is the first times that in any other patient. Such
        directions are corrected if the third's share of the patients have one that reaches the second.
    least_own_variance, n_own_directions
        The first is added to the other patients' variance in that ratio. A patient has at most the second directions.
    least_own_offset
        A programme also moves its patient's mean, by at least this share of its variance.
    n_states, spots_per_state, state_temperature, prior_spots
        The most `CellStates`, the fewest spots for each, and how softly spots belong to them. A patient's shift in a
        state is drawn towards nothing as if by the last number of spots.
    n_state_steps, n_mixing_steps
        How often the states are matched for the domains, and then again for the embedding in which slices mix.
    trusted_variance
        Corrections that rest on the states count half in a direction with this spatial variance.
    least_piece_share, least_piece_spots
        A piece of tissue can be a section of its own if it holds this share of its batch, and this many spots.
    least_piece_likeness, least_piece_shift
        Pieces are sections if their spatial covariances have this cosine, and the batch effect has this variance.
    n_probes, n_anchors, probe_hops
        A probe is an average over the last number of hops. A batch is matched by the first number of them, and the
        training tissue is remembered as the second.
    novelty_rank, novelty_margin
        New tissue is unfamiliar where its anchor of this rank is further away than this many times what is usual
        among the anchors. The nearest few anchors of an anchor share its spots, so they are no fair yardstick.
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
    matching_share: float = 0.2
    most_mismatch: float = 0.1
    always_match: bool = False
    least_own_ratio: float = 1.5
    cohort_ratio: float = 3.0
    cohort_share: float = 1 / 3
    least_own_variance: float = 0.1
    n_own_directions: int = 5
    least_own_offset: float = 0.02
    n_states: int = 100
    spots_per_state: int = 20
    state_temperature: float = 2.0
    prior_spots: float = 20.0
    n_state_steps: int = 3
    n_mixing_steps: int = 6
    trusted_variance: float = 0.25
    least_piece_share: float = 0.02
    least_piece_spots: int = 200
    least_piece_likeness: float = 0.5
    least_piece_shift: float = 0.2
    n_probes: int = 200
    n_anchors: int = 800
    probe_hops: int = 6
    novelty_rank: int = 4
    novelty_margin: float = 1.1
    full_agreement: float = 0.5
