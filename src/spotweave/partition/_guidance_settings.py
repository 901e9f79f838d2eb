"""The constants with which hints guide the domains."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GuidanceSettings:
    """The constants with which hints guide the domains.

    Attributes
    ----------
    smoothed_weight, unsmoothed_weight
        The variance that the smoothed and the unsmoothed embedding have among a spot's features.
    vote_sizes, vote_weights
        Further features are the square roots of a spot's probabilities in unguided ensembles. These have the first
        times as many components as there are domains, and count by the second.
    noise, transfer_noise
        The variance of a hint's error: in the slices that have hints, and when they are applied to other slices.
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
    most_hops
        Scores are averaged over as many hops as the embedding was, up to this.
    size_power
        A domain's prior is its share of the tissue to this power. People mark small domains as often as large ones.
    refined_share
        In a tissue of uniform domains, this share of the probabilities comes from the unsmoothed spots.
    familiar_quantile, familiar_distance
        A spot's confidence falls if it is further from all hints than this quantile of the marks is from the other
        marks, and further than the second.
    claim_density
        A name claims an unguided domain in which its hints lie at least this share as densely as in its main one.
    unnamed_examples
        The spots that stand for each unnamed domain.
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
    noise: float = 0.3
    transfer_noise: float = 2.0
    trust: float = 0.6
    trust_range: tuple[float, ...] = (0.65, 0.9)
    strengths: tuple[float, ...] = (0.0, 0.15, 0.3, 0.5, 0.9)
    strength_priors: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, -6.0)
    sharpness: float = 2.0
    temperature: float = 0.12
    temperature_spread: float = 0.4
    wrong_share: float = 0.02
    most_hops: float = 6.0
    size_power: float = 0.6
    refined_share: float = 0.9
    familiar_quantile: float = 0.9
    familiar_distance: float = 0.4
    claim_density: float = 0.3
    unnamed_examples: int = 30
    max_examples: int = 900
    kernel_entries: int = 2**27
    min_centres: int = 12
    sample_spots: int = 2**17
