"""The constants with which the search refines the ensemble's domains."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class RefinementSettings:
    """The constants with which the search refines domains on unsmoothed spots, and chooses their number.

    Gains and costs are log-likelihoods.

    Attributes
    ----------
    refine
        False leaves the ensemble's domains as they are.
    sample_spots
        Spots on which domains are sought.
    mosaic_share
        A tissue is a mosaic if it needs less than one hop, and neighbours are in different domains at least this share
        as often as any two spots. Its domains are too fine for neighbours to say anything, so they are not refined.
    mosaic_discount
        When the domains of a mosaic are judged, its borders cost this share of the usual.
    n_states, spots_per_state, state_temperature, n_depth_bins
        The most `States`, the fewest spots for each, how softly spots belong to them, and their bins of depth.
    state_floor
        This share of the mean variance is added to that within states. Spots that hold only a cell type do not vary
        within it, and their states would otherwise be those of the batches.
    prior_spots
        A domain's states are drawn towards the usual ones as if by this many spots.
    start_weight, label_bonus
        Relabelling starts from the mean log-likelihood of a spot's neighbourhood times the first, with the second added
        for its present domain.
    n_sweeps, neighbor_power, stranger_share
        In each sweep, a domain's prior is (its share among neighbours + ``stranger_share``) ** ``neighbor_power``.
    outlier_share
        Every domain explains a spot at least this well, so that no spot overrules all of its neighbours.
    n_relabellings, settled_change
        Relabelling is repeated at most this often, until no domain exchanges more than this share of its spots.
    domain_cost, border_cost, border_margin
        Two groups are two domains if that gains more than the first times the log of all spots, plus the second for
        each unit of their border, plus the third times the square root of that border. The second is a little above
        what noise gains on average, and the third covers its scatter.
    small_domain
        The gain counts half for a group of this size, since so few spots can look alike by chance.
    least_distance, batch_distance
        Groups must also be this far apart, in squared standard deviations; by the second more if they share no batch.
        Without the first, the many pieces of a large domain could be sorted into two by their chance differences.
    split_hops, promising_support
        Unusual places are sought after this many hops. A split is tried if it gains this share of its cost.
    size_power, short_border, long_border
        Two domains are as distinct as their squared distance times their size to this power, over the length of their
        border. That length is measured in widths of the domains; the second is added, and the third is the most.
    plain_distance
        Beyond this, the squared distance counts only by its log. Otherwise clumps of one cell type outrank regions.
    border_offset
        A domain is a border if its squared distance from a blend of two neighbours is under this share of that from
        either neighbour.
    thin_share
        A domain is thin if over this share of its edges lead to other domains, as in a band that is six spots wide.
    swap_margin, n_rounds
        A new domain must be this many times as distinct as the one that it replaces. Splits are tried this often.
    gradual_range
        Over this range of the spatial covariance that is left within domains, a tissue goes from one of uniform
        domains to one that varies gradually.
    vote_share
        In a tissue that varies gradually, this share of the probabilities comes from the ensemble's vote.
    spot_price, share_price
        In such a tissue, ``"auto"`` asks each domain to gain the first for every spot of the tissue, or the second's
        share of what all domains gain, whichever is less.
    max_auto_domains
        ``"auto"`` splits no further once it has this many domains.
    """

    refine: bool = True
    sample_spots: int = 2**18
    mosaic_share: float = 0.3
    mosaic_discount: float = 0.35
    n_states: int = 48
    spots_per_state: int = 20
    state_temperature: float = 2.0
    n_depth_bins: int = 5
    state_floor: float = 0.05
    prior_spots: float = 10.0
    start_weight: float = 6.0
    label_bonus: float = 1.2
    n_sweeps: int = 4
    neighbor_power: float = 2.0
    stranger_share: float = 0.01
    outlier_share: float = 0.003
    n_relabellings: int = 3
    settled_change: float = 0.05
    domain_cost: float = 2.7
    border_cost: float = 0.6
    border_margin: float = 5.0
    small_domain: float = 20.0
    least_distance: float = 0.01
    batch_distance: float = 1.0
    split_hops: float = 3.0
    promising_support: float = 0.4
    size_power: float = 0.55
    plain_distance: float = 30.0
    short_border: float = 0.14
    long_border: float = 3.2
    border_offset: float = 0.4
    thin_share: float = 0.12
    swap_margin: float = 1.4
    n_rounds: int = 3
    gradual_range: tuple[float, ...] = (0.1, 0.5)
    vote_share: float = 0.6
    spot_price: float = 0.06
    share_price: float = 0.03
    max_auto_domains: int = 100

    def for_smoothing(self, factor: float) -> Self:
        """The settings for a factor on the smoothing: with more of it, single spots have less say."""
        power = self.neighbor_power * min(max(factor**0.4, 0.5), 2)
        return replace(self, neighbor_power=power, start_weight=self.start_weight / max(factor, 1) ** 0.5)
