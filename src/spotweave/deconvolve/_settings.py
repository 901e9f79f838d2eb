"""The constants of deconvolution."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeconvolutionSettings:
    """The constants of deconvolution. They are saved with the model.

    Attributes
    ----------
    cells_per_type
        The most cells of each type that are read from the reference.
    n_genes
        The most genes to use: those that tell the types apart best.
    n_states, cells_per_state
        The most states into which a type is divided, and the cells that it needs for each.
    state_prior
        The counts of a gene at which a state's own cells weigh as much as its type's profile.
    state_pull
        The counts of a type in a spot at which the spot decides as much about its states as the reference does.
    saturation
        The mean count in a spot at which a gene has half its weight, since abundant genes are over-dispersed.
    rate_prior
        The counts of a gene at which the tissue weighs as much as the common capture rate.
    size_trust
        The power of a type's size in the reference that carries over to the tissue.
    sample_spots, sample_entries
        The most spots, and counts other than zero, from which the capture rates and the prior are learned.
    n_rounds, n_easing_rounds, steps_per_round
        Updates of the capture rates, those over which they gain their full effect, and the steps on the spots between.
    n_steps, momentum
        Steps of expectation-maximisation on each spot, and the part of a step that the next one repeats.
    unknown_prior
        The counts for each gene that hold the profile of the unknown type near the tissue's mean.
    share_error
        The standard error of a share that no number of counts removes, as no reference fits a tissue exactly.
    cell_numbers
        The numbers of cells in a typical spot among which the likelihood chooses.
    n_clusters
        The groups into which a reference without labels is divided.
    n_domain_steps
        Steps on the summed counts of each domain, when cells are mapped.
    """

    cells_per_type: int = 1000
    n_genes: int = 3000
    n_states: int = 3
    cells_per_state: int = 6
    state_prior: float = 5.0
    state_pull: float = 30.0
    saturation: float = 20.0
    rate_prior: float = 5.0
    size_trust: float = 0.5
    sample_spots: int = 8192
    sample_entries: int = 2**19
    n_rounds: int = 20
    n_easing_rounds: int = 15
    steps_per_round: int = 4
    n_steps: int = 24
    momentum: float = 0.8
    unknown_prior: float = 0.5
    share_error: float = 0.02
    cell_numbers: tuple[float, ...] = (1, 1.5, 2, 3, 4, 6, 8, 12, 16)
    n_clusters: int = 20
    n_domain_steps: int = 100
