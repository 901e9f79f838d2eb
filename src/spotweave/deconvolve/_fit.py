"""The steps of deconvolution, joined."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Reference, Tissue, even_ranges, map_blocks
from spotweave.graph import spatial_graph

from ._cells import as_counts, count_factors
from ._platform import Platform
from ._posterior import CellNumbers, Observed
from ._profiles import Profiles
from ._settings import DeconvolutionSettings
from ._surroundings import Surroundings
from ._tissue import sample_counts
from ._unknown import UnknownType

_BLOCK_VALUES = 2**17
_PRIOR_SPOTS = 2000


class Estimate(NamedTuple):
    """The cell types of some spots, in the user's order of rows.

    Attributes
    ----------
    proportions, deviations
        The posterior mean and standard deviation of each type's share of the cells, shape (spots, types).
    unexplained
        The share of the counts that the unknown type takes; NaN for a spot without counts.
    """

    proportions: np.ndarray
    deviations: np.ndarray
    unexplained: np.ndarray


class _Unmixed(NamedTuple):
    """What each spot's own counts say, in canonical order."""

    shares: np.ndarray
    depths: np.ndarray
    unexplained: np.ndarray


@dataclass(frozen=True)
class Deconvolver:
    """All that deconvolution learns.

    Attributes
    ----------
    expression
        The tissue's matrix, so that new data are read the same way.
    genes
        The columns of that matrix that are used.
    platform
        The reference's types, as the tissue's platform sees them.
    unknown
        The type that the reference lacks.
    prior_weights
        The weights of a spot's neighbours, domain and slice, and of equal shares, in its prior.
    numbers
        The model of the cells in a spot.
    """

    expression: Reference
    genes: np.ndarray
    platform: Platform
    unknown: UnknownType
    prior_weights: np.ndarray
    numbers: CellNumbers

    @classmethod
    def fit_transform(
        cls,
        tissue: Tissue,
        genes: np.ndarray,
        profiles: Profiles,
        settings: DeconvolutionSettings,
        *,
        domains: np.ndarray | None = None,
        cells_per_spot: float | None = None,
    ) -> tuple[Self, Estimate]:
        """Learn from a tissue, given the results of `learn_profiles`. ``domains`` has a code or -1 for each row."""
        sample = sample_counts(tissue, genes, settings)
        platform = Platform.fit(profiles, sample, settings)
        sample = platform.weighted(sample)
        unknown = UnknownType.fit(platform.mixture, sample, platform.count_shares(sample), settings)

        unmixed = _unmix(tissue, genes, platform, unknown)
        surroundings = _surroundings(tissue, unmixed, domains)
        filled = np.flatnonzero(unmixed.depths)
        rows = filled[tissue.layout.even_sample(filled, _PRIOR_SPOTS)]
        prior_weights = surroundings.fit_weights(rows)
        numbers = CellNumbers(
            cells_per_spot=float(cells_per_spot or 1),
            depth=float(unmixed.depths[filled].mean()),
            count_variances=platform.count_variances(),
            size_variance=profiles.size_variance,
            share_error=settings.share_error,
        )
        if cells_per_spot is None:
            observed = Observed(unmixed.shares[rows], surroundings.prior(rows, prior_weights), unmixed.depths[rows])
            numbers = numbers.most_likely(observed, settings)

        reliance = np.zeros(len(tissue.expression.names))
        reliance[genes] = tissue.expression.shares[genes]
        fitted = cls(tissue.expression.reference(reliance), genes, platform, unknown, prior_weights, numbers)
        return fitted, fitted._estimate(tissue, unmixed, surroundings)

    def transform(self, tissue: Tissue, domains: np.ndarray | None = None) -> Estimate:
        """The cell types of a tissue that was read with `expression`."""
        platform = self.platform.measuring(tissue.expression.shared[self.genes])
        unmixed = _unmix(tissue, self.genes, platform, self.unknown)
        return self._estimate(tissue, unmixed, _surroundings(tissue, unmixed, domains))

    def _estimate(self, tissue: Tissue, unmixed: _Unmixed, surroundings: Surroundings) -> Estimate:
        def of_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            prior = surroundings.prior(rows, self.prior_weights)
            return self.numbers.proportions(Observed(unmixed.shares[rows], prior, unmixed.depths[rows]))

        layout = tissue.layout
        proportions = np.empty_like(unmixed.shares)
        deviations = np.empty_like(unmixed.shares)
        blocks = even_ranges(len(layout), _BLOCK_VALUES // (proportions.shape[1] * self.numbers.n_numbers))
        for rows, (mean, deviation) in zip(blocks, map_blocks(of_block, blocks, "Counting", len(blocks)), strict=True):
            proportions[layout.order[rows]] = mean
            deviations[layout.order[rows]] = deviation
        return Estimate(proportions, deviations, unmixed.unexplained[layout.rank])


def _unmix_chunk(
    chunk: sp.csr_array, factors: np.ndarray, *, scale: str, genes: np.ndarray, platform: Platform, unknown: UnknownType
) -> np.ndarray:
    """For each row: the types' shares, the weighted counts and the unknown type's share."""
    weighted = platform.weighted(as_counts(chunk[:, genes], factors, scale))
    depths = weighted.sum(1)
    shares = platform.count_shares(weighted)
    unexplained = unknown.share(platform.mixture, weighted, shares, platform.settings.n_steps // 3)
    unexplained[depths == 0] = np.nan
    shares[depths == 0] = 0
    return np.column_stack([platform.cell_shares(shares) @ platform.profiles.membership, depths, unexplained])


def _unmix(tissue: Tissue, genes: np.ndarray, platform: Platform, unknown: UnknownType) -> _Unmixed:
    expression = tissue.expression
    of_chunk = partial(_unmix_chunk, scale=expression.scale, genes=genes, platform=platform, unknown=unknown)
    table = expression.matrix.stack(of_chunk, count_factors(expression), to=tissue.layout.rank)
    return _Unmixed(np.ascontiguousarray(table[:, :-2]), table[:, -2].copy(), table[:, -1].copy())


def _surroundings(tissue: Tissue, unmixed: _Unmixed, domains: np.ndarray | None) -> Surroundings:
    layout = tissue.layout
    codes = np.full(len(layout), -1, np.int8) if domains is None else domains[layout.order].astype(np.int32)
    return Surroundings(unmixed.shares, spatial_graph(layout), layout.slices, codes)
