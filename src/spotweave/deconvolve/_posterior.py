"""How many cells of each type a spot holds.

A spot holds a whole number of cells, and a cell's counts vary with its size. So a share of 3% in a spot of four cells
is noise, while shares of 30% and 70% in a spot of two are one cell each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln

from ._settings import DeconvolutionSettings

_OFFSET = 0.01  # Under the root of a share, whose slope would otherwise be infinite at 0.
_CLIPPED_MEAN = 0.4  # The mean of a standard normal error whose negative values become 0, as those of a share do.
_WIDEST = 2  # No spot is taken to hold more than this many times the cells of a typical one.


class Observed(NamedTuple):
    """Each spot's own estimate and its prior, both of shape (spots, types), and its weighted counts."""

    shares: np.ndarray
    prior: np.ndarray
    depths: np.ndarray


@dataclass(frozen=True)
class CellNumbers:
    """A Poisson prior on each type's number of cells, and the error of the share that is estimated from the counts.

    Attributes
    ----------
    cells_per_spot, depth
        The cells and the weighted counts of a typical spot.
    count_variances
        The variance of each type's share, times the counts of the spot.
    size_variance
        The squared coefficient of variation of a cell's size.
    share_error
        As in the settings.
    """

    cells_per_spot: float
    depth: float
    count_variances: np.ndarray
    size_variance: float
    share_error: float

    def most_likely(self, sample: Observed, settings: DeconvolutionSettings) -> Self:
        """The same model with the number of cells under which a sample of spots is most likely."""
        candidates = [replace(self, cells_per_spot=float(number)) for number in settings.cell_numbers]
        return max(candidates, key=lambda candidate: candidate._weigh(sample)[1])

    @property
    def n_numbers(self) -> int:
        """How many numbers of cells are considered for each type, from 0."""
        return int(1.25 * _WIDEST * self.cells_per_spot) + 3

    def cells(self, depths: np.ndarray) -> np.ndarray:
        """The cells that spots are expected to hold. Depth is put down half to cells and half to the platform."""
        factors = np.minimum(np.sqrt(depths / self.depth), _WIDEST)
        return np.maximum(self.cells_per_spot * factors, 1)

    def proportions(self, observed: Observed) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and standard deviation of each type's share of the cells, each (spots, types)."""
        probabilities, _ = self._weigh(observed)
        numbers = np.arange(self.n_numbers, dtype=np.float32)
        means = np.tensordot(numbers, probabilities, 1) + 1e-12
        variances = np.maximum(np.tensordot(numbers**2, probabilities, 1) - means**2, 0)
        totals = means.sum(1, keepdims=True)
        proportions = means / totals
        # The variance of a ratio, to first order. No share with this mean can vary more than an all-or-nothing one.
        others = np.maximum(variances.sum(1, keepdims=True) - variances, 0)
        spread = ((1 - proportions) ** 2 * variances + proportions**2 * others) / totals**2
        return proportions, np.sqrt(np.minimum(spread, proportions * (1 - proportions)))

    def _weigh(self, observed: Observed) -> tuple[np.ndarray, float]:
        """The posterior of each number, shape (numbers, spots, types), and the log-likelihood of all the spots."""
        numbers = np.arange(self.n_numbers, dtype=np.float32)[:, None, None]
        cells = self.cells(observed.depths)[:, None]
        depths = np.maximum(observed.depths, 1e-6)[:, None]
        noise = self.count_variances.astype(np.float32) / depths + self.share_error**2
        deviations = np.sqrt(noise + self.size_variance * numbers / cells**2)
        means = np.repeat(numbers / cells, noise.shape[1], axis=2)
        means[0] = _CLIPPED_MEAN * deviations[0]

        # Shares add up to one, so what the absent types gain by noise is taken from all.
        rates = cells * observed.prior
        total = 1 + np.sum(np.exp(-rates) * means[0], axis=1, keepdims=True)
        means = means / total + _OFFSET
        deviations /= total

        # The error of a share is skewed, and that of its root nearly normal.
        root_variances = deviations**2 / (4 * means + 2 * deviations)
        errors = np.sqrt(observed.shares + _OFFSET) - np.sqrt(means)
        logs = -0.5 * (errors**2 / root_variances + np.log(root_variances))
        logs[:, observed.depths == 0] = 0
        logs += numbers * np.log(rates) - rates - gammaln(numbers + 1)

        peaks = logs.max(0)
        # Arithmetic on numbers too small for float32 is many times slower.
        probabilities = np.exp(np.maximum(logs - peaks, -50))
        totals = probabilities.sum(0)
        return probabilities / totals, float(np.sum(peaks + np.log(totals), dtype=np.float64))
