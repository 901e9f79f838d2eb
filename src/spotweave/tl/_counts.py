"""Getting the measured counts back from values that may have been normalised, and summing them by group."""

import logging
import math
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from spotweave.data import Expression, main_table
from spotweave.messages import option
from spotweave.result import Recorded

logger = logging.getLogger(__name__)

_SAMPLED_SPOTS = 500
_LEAST_WHOLE_SHARE = 0.99
_TOLERANCE = 0.01


class Counts(NamedTuple):
    """The counts behind a matrix.

    Attributes
    ----------
    expression
        The stored values.
    factors
        For each spot, what turns its values into counts once any log is undone.
    """

    expression: Expression
    factors: np.ndarray

    @classmethod
    def read(
        cls,
        settings: Recorded,
        layer: str | None,
        modality: str | None,
        scale: str | None,
        slice_key: str | Literal[False] | None,
    ) -> Self:
        """Find the counts in the given layer or the recorded one, or say why there are none."""
        expression = settings.expression(layer, modality, scale, slice_key=slice_key)
        if len(expression.empty) != settings.table.n_obs:
            raise ValueError("This modality does not hold all the MuData's spots. Keep the spots that all share.")
        filled = np.flatnonzero(~expression.empty)
        rows = filled[:: math.ceil(len(filled) / _SAMPLED_SPOTS)]
        sample = expression.counts(rows)
        unchanged = np.ones(len(expression.empty))
        if _is_whole(sample, unchanged[rows]):
            return cls(expression, unchanged)
        if expression.depths is not None:
            factors = expression.depths / expression.sizes
            if _is_whole(sample, factors[rows]):
                logger.warning("%s is normalised, so the whole counts behind it were worked out.", expression.where)
                return cls(expression, factors)

        has_one_total = np.ptp(expression.sizes[filled]) < _TOLERANCE
        if expression.scale == "log" or has_one_total:
            layers = [key for key in main_table(settings.table, settings.modality(modality)).layers if key is not None]
            remedy = f"Pass the one of {layers} that holds them" if layers else "Put them in a layer and pass that"
            raise ValueError(
                f"{expression.where} holds normalised values, from which the raw counts cannot be worked out, and "
                f"this needs the counts. {remedy} as {option('layer')}."
            )
        logger.warning(
            "%s holds fractions. They are taken for estimated counts, and their sums are rounded. "
            "If they are normalised, pass the raw counts as %s.",
            expression.where,
            option("layer"),
        )
        return cls(expression, unchanged)

    def sums(self, *groupings: np.ndarray) -> list[np.ndarray]:
        """For each grouping of the spots, whole sums of shape (groups, genes). Spots with the code -1 are left out."""
        sizes = [codes.max() + 1 for codes in groupings]
        totals = [np.zeros((size, len(self.expression.names))) for size in sizes]
        add_up = partial(_sum_chunk, self.expression.scale == "log", sizes)
        for parts in self.expression.matrix.map(add_up, self.factors, *groupings, label="Summing"):
            for total, part in zip(totals, parts, strict=True):
                total[part.row, part.col] += part.data
        return [np.rint(total).astype(np.int64) for total in totals]


def _is_whole(values: sp.csr_array, factors: np.ndarray) -> bool:
    counts = values.data * np.repeat(factors, np.diff(values.indptr))
    is_whole = np.abs(counts - np.rint(counts)) < _TOLERANCE
    return bool(np.mean(is_whole & (counts > 0.5)) >= _LEAST_WHOLE_SHARE)


def _sum_chunk(
    is_logged: bool, sizes: list[int], chunk: sp.csr_array, factors: np.ndarray, *groupings: np.ndarray
) -> list[sp.coo_array]:
    # Single precision stops counting at 16 million.
    values = chunk.astype(np.float64)
    if is_logged:
        values = values.expm1()
    sums = []
    for size, codes in zip(sizes, groupings, strict=True):
        spots = np.flatnonzero(codes >= 0)
        members = sp.csr_array((factors[spots], (codes[spots], spots)), shape=(size, len(codes)))
        sums.append((members @ values).tocoo())
    return sums
