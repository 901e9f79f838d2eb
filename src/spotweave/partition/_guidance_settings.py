"""The constants with which hints guide the domains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GuidanceSettings:
    """The constants with which hints guide the domains.

    Attributes
    ----------
    smoothed_weight, unsmoothed_weight
        The variance that the smoothed and the unsmoothed embedding have among a spot's features.
    vote_sizes, vote_weights, n_fine_voters
        Further features are the square roots of a spot's probabilities in unguided ensembles. These have the first
        times as many components as there are domains, and count by the second. The finer ones have few voters.
    noise
        The variance of a hint's error.
    trust, trust_range
        Without hints nearby, a spot's score is up to ``trust`` times its unguided probabilities. That share rises from
        nothing to all as the unguided domains' agreement with the hints crosses the range.
    strengths, strength_priors, sharpness
        The strengths of the spatial prior that are tried, and their log prior. They are averaged by that, plus the
        third times the log-likelihood of the held-out marks.
    temperature, temperature_spread
        Scores are divided by a temperature, which the held-out marks choose. Its log has a normal prior with this
        median and this standard deviation.
    wrong_share
        When held-out marks are scored, this share of them may be wrong.
    hops_range
        Scores are averaged over as many hops as the embedding was, up to the second. Under the first, they are not:
        such a tissue has a pattern one spot wide.
    size_power
        A domain's prior is its share of the tissue to this power. People mark small domains as often as large ones.
    refined_share
        In a tissue of uniform domains, this share of the probabilities comes from the unsmoothed spots.
    found_share, confirming_share, confirming_odds
        There, the whole unguided search is run if the ensemble's domain for a name holds under the first share of its
        marks. Its domains are used if each holds the second share of one name's marks, or the third times as many
        as chance would put there.
    familiar_quantile, familiar_distance
        A spot's confidence falls if it is further from all hints than this quantile of the marks is from the other
        marks, and further than the second.
    transfer_examples, transfer_noise, transfer_vote_weight
        For slices without hints, the regression learns from this many labelled spots of the others, with this noise
        and this weight of the unguided domains among the features.
    transfer_reach
        Those slices may lie this many times as far from these spots before their confidence falls.
    regression_weight, mixture_doubt, transfer_temperature
        Their scores are the regression's times the first, plus the log of the mixture's probabilities with the second
        added. The sum is divided by the third.
    mixture_floor, mixture_temperature, transfer_steps
        That mixture has a variance floor and a temperature as in `EnsembleSettings`, and takes this many steps of EM.
    claim_density
        A name claims an unguided domain in which its hints lie at least this share as densely as in its main one.
    unnamed_examples, unnamed_share
        This many spots stand for each unnamed domain, or this share of the usual hints of a name if that is more.
        More would outvote the hints.
    max_examples
        About this many hints are learned from.
    kernel_entries, min_centres
        The spots of a large tissue are compared with fewer hints, so that there are no more pairs than the first. The
        second is the fewest for each domain.
    sample_spots
        Spots on which the sizes of the domains and their refinement are learned.
    """

    smoothed_weight: float = 0.16
    unsmoothed_weight: float = 0.02
    vote_sizes: tuple[int, ...] = (1, 2)
    vote_weights: tuple[float, ...] = (0.4, 0.3)
    n_fine_voters: int = 3
    noise: float = 0.3
    trust: float = 0.6
    trust_range: tuple[float, ...] = (0.65, 0.9)
    strengths: tuple[float, ...] = (0.0, 0.15, 0.3, 0.5, 0.9)
    strength_priors: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, -6.0)
    sharpness: float = 2.0
    temperature: float = 0.12
    temperature_spread: float = 0.4
    wrong_share: float = 0.02
    hops_range: tuple[float, ...] = (0.5, 6.0)
    size_power: float = 0.6
    refined_share: float = 0.9
    found_share: float = 0.5
    confirming_share: float = 0.5
    confirming_odds: float = 2.0
    familiar_quantile: float = 0.9
    familiar_distance: float = 0.4
    transfer_examples: int = 600
    transfer_noise: float = 3.5
    transfer_vote_weight: float = 0.15
    transfer_reach: float = 1.5
    regression_weight: float = 5.0
    mixture_doubt: float = 0.01
    transfer_temperature: float = 1.7
    mixture_floor: float = 0.05
    mixture_temperature: float = 2.5
    transfer_steps: int = 4
    claim_density: float = 0.3
    unnamed_examples: int = 8
    unnamed_share: float = 0.3
    max_examples: int = 900
    kernel_entries: int = 2**27
    min_centres: int = 12
    sample_spots: int = 2**16
