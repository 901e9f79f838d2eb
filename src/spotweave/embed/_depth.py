"""What sequencing depth alone does to the log of normalised counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

_N_KNOTS = 24
_MARGIN = 1.5  # New slices may be this much shallower or deeper than any training spot, in natural logs.
_N_TERMS = 20
_NORMAL_FROM = 8.0  # From this mean count on, the Poisson series needs more terms, and Taylor's formula is as good.


@dataclass(frozen=True)
class DepthOffsets:
    """The value that each gene is expected to have in a spot of average composition, as a function of its depth.

    Dividing by the library size evens out the mean count, but not the mean of its log: a shallow spot has more zeros,
    and so lower logs. The offsets are a table over depths, so subtracting them leaves a sparse matrix sparse.

    Attributes
    ----------
    log_depths
        The evenly spaced depths of the table, as natural logs.
    table
        Shape (depths, genes).
    """

    log_depths: np.ndarray
    table: np.ndarray

    @classmethod
    def of_poisson(cls, rates: np.ndarray, ceilings: np.ndarray, depths: np.ndarray) -> Self:
        """Tabulate the mean of min(log1p(count / depth), ceiling), for Poisson counts whose mean is rate x depth.

        The table spans the given ``depths``, and is zero at their median.
        """
        logs = np.log(depths)
        log_depths = np.linspace(logs.min() - _MARGIN, logs.max() + _MARGIN, _N_KNOTS)
        table = np.array([_expected_logs(rates, ceilings, depth) for depth in np.exp(log_depths)])
        table -= _expected_logs(rates, ceilings, float(np.median(depths)))
        return cls(log_depths, table.astype(np.float32))

    def weights(self, depths: np.ndarray) -> sp.csr_array:
        """The matrix that interpolates the table's rows, shape (spots, depths). An empty spot gets the first row."""
        n_knots = len(self.log_depths)
        places = np.interp(np.log(np.maximum(depths, 1e-30)), self.log_depths, np.arange(n_knots))
        below = np.minimum(places.astype(np.int32), n_knots - 2)
        above_share = (places - below).astype(np.float32)
        shares = np.column_stack([1 - above_share, above_share]).ravel()
        columns = np.column_stack([below, below + 1]).ravel()
        return sp.csr_array((shares, columns, 2 * np.arange(len(depths) + 1)), (len(depths), n_knots))


def _expected_logs(rates: np.ndarray, ceilings: np.ndarray, depth: float) -> np.ndarray:
    means = rates * depth
    probability = np.exp(-means)
    series = np.zeros_like(means)
    for count in range(1, _N_TERMS + 1):
        probability *= means / count
        series += probability * np.minimum(np.log1p(count / depth), ceilings)
    taylor = np.log1p(rates) - means / (2 * (depth + means) ** 2)
    return np.where(means < _NORMAL_FROM, series, np.minimum(taylor, ceilings))
