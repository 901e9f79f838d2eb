"""The constants of the smoothing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SmoothingSettings:
    """The constants of a `Smoother`.

    Attributes
    ----------
    n_dimensions
        Dimensions of the smoothed embedding.
    n_neighbors
        Spatial neighbours that a hop averages over.
    length_softness
        Vectors much longer than this many median lengths are scaled to unit length.
    anisotropy
        How strongly steps across the layers are penalised.
    guide_hops, guide_dimensions, tensor_hops
        The direction of the layers comes from the gradient of the leading dimensions after a few hops, and is then
        averaged over many.
    hops_slope, hops_intercept, least_hops
        The hops are slope x sqrt(h) + intercept, where h hops predict held-out spots best, and at least
        ``least_hops``. The square root keeps thin layers
        at a tissue's edge, which the best average for prediction blurs away.
    fine_scale, fine_hops, fine_counts
        If the main pattern is only a few spots wide, the hops are at most (the first over its fineness) squared. That
        takes them no lower than the second, nor than the third over the mean counts of a spot.
    pooled_counts, max_sparse_hops
        The hops are at least the first over the mean counts of a spot, but no more than the second for that reason.
        In cells of a few transcripts, those that spill over make the nearest cells the best predictors, and an average
        over so few cells leaves specks.
    wide_share, wide_factor
        This share of the result is an average over this many times the hops. The narrow average keeps borders sharp,
        and the wide one evens out patches.
    counting_share
        The share of the differences between neighbours that is put down to the noise of counting, and that so grows
        in shallow spots. The rest is put down to the cells themselves. With 0, averages are not corrected for depth.
    sample_spots
        Spots on which the smoothing is learned.
    block_spots, halo_hops
        Spots that are smoothed at a time, and the depth of the neighbours that go with them.
    """

    n_dimensions: int = 15
    n_neighbors: int = 12
    length_softness: float = 0.5
    anisotropy: float = 18.0
    guide_hops: int = 2
    guide_dimensions: int = 8
    tensor_hops: int = 50
    hops_slope: float = 2.0
    hops_intercept: float = -1.7
    least_hops: float = 0.8
    fine_scale: float = 0.03
    fine_hops: float = 0.2
    fine_counts: float = 700.0
    pooled_counts: float = 50.0
    max_sparse_hops: float = 6.0
    wide_share: float = 0.3
    wide_factor: float = 4.0
    counting_share: float = 0.85
    sample_spots: int = 2**15
    block_spots: int = 2**17
    halo_hops: int = 12
