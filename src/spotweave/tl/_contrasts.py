"""Each domain against the other spots of the same slices, for every gene.

scanpy's tests pool the slices, and rank a dense matrix. These take the slices as strata and work on the stored values
alone. Throughout, ``values`` is spots x genes and holds log(1 + normalised count), and results are domains x genes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy import stats
from scipy.special import kl_div

from spotweave.data import Panels, crossed, row_range, row_ranges

Method = Literal["wilcoxon", "t-test", "t-test_overestim_var"]

_VALUES_RANKED_AT_ONCE = 2**18
_LEAST_SKEWNESS = 1e-4  # Below this the correction changes nothing, and its formula loses precision.


class Contrast(NamedTuple):
    """One domain against other spots, with a value for each gene."""

    scores: np.ndarray
    pvals: np.ndarray
    logfoldchanges: np.ndarray
    raised: np.ndarray
    share_inside: np.ndarray
    share_outside: np.ndarray


@dataclass
class _Slice:
    """The spots of a slice that holds several domains.

    Attributes
    ----------
    values
        Spots x genes.
    domains
        The codes of the domains that are present.
    members
        Those domains x spots: 1 where the spot is in the domain.
    n_inside, n_outside
        Those domains x 1: their spots, and the slice's other spots.
    measured
        Which genes the slice measured.
    """

    values: sp.csr_array
    domains: np.ndarray
    members: sp.csr_array
    n_inside: np.ndarray
    n_outside: np.ndarray
    measured: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """How much the slice tells about each domain: the inverse variance of a difference between two means."""
        return self.n_inside * self.n_outside / self.values.shape[0]

    def means(self, entries: np.ndarray) -> np.ndarray:
        """The means inside and outside each domain, 2 x domains x genes, with `entries` in place of the values."""
        matrix = sp.csr_array((entries, self.values.indices, self.values.indptr), self.values.shape)
        sums = (self.members @ matrix).toarray()
        return np.stack([sums / self.n_inside, (sums.sum(0) - sums) / self.n_outside])


def contrasts(
    values: sp.csr_array, domains: np.ndarray, slices: np.ndarray, panels: Panels, method: Method, *, tie_correct: bool
) -> dict[int, Contrast]:
    """Compare each domain with the other spots in each slice, and combine the slices.

    The result is keyed by the domain's code. It lacks a domain that shares no slice with another. A gene that was not
    measured wherever a domain is compared gets a score of 0, and NaN for its fold change and shares.
    """
    parts = list(_mixed_slices(values, domains, slices, panels))
    shape = (int(domains.max()) + 1, values.shape[1])
    if method == "wilcoxon":
        scores, pvals = _van_elteren(parts, shape, tie_correct=tie_correct)
    else:
        scores, pvals = _welch(parts, shape, overestimate_variance=method == "t-test_overestim_var")
    shares = _combined_means(parts, shape, np.ones_like)
    # This is scanpy's fold change, with its guard against a mean of zero.
    mean_logs = _combined_means(parts, shape, np.asarray)
    logs_inside, logs_outside = np.log2(np.expm1(mean_logs) + 1e-9)
    logfoldchanges = logs_inside - logs_outside
    # Spots with more counts detect every gene more often, which lifts its ranks and its mean log, but not its mean.
    counts_inside, counts_outside = _combined_means(parts, shape, np.expm1)
    raised = (scores > 0) & (logfoldchanges > 0) & (counts_inside > counts_outside)
    compared = {code for part in parts for code in part.domains.tolist()}
    return {
        code: Contrast(scores[code], pvals[code], logfoldchanges[code], raised[code], *shares[:, code])
        for code in compared
    }


def _combined_means(
    parts: list[_Slice], shape: tuple[int, int], transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Means of the transformed values inside and outside each domain, with a slice's weight the same in both."""
    totals = np.zeros((2, *shape))
    weights = np.zeros(shape)
    for part in parts:
        totals[:, part.domains] += part.weights * part.means(transform(part.values.data))
        weights[part.domains] += part.weights * part.measured
    return totals / np.where(weights > 0, weights, np.nan)


def _mixed_slices(values: sp.csr_array, domains: np.ndarray, slices: np.ndarray, panels: Panels) -> Iterator[_Slice]:
    strata = crossed(slices, panels.codes)
    for rows in pd.Series(strata).groupby(strata).indices.values():
        present, codes, sizes = np.unique(domains[rows], return_inverse=True, return_counts=True)
        if len(present) > 1:
            members = sp.csr_array((np.ones(len(rows)), (codes, np.arange(len(rows)))))
            n_inside = sizes[:, None].astype(float)
            measured = panels.measured[panels.codes[rows[0]]]
            yield _Slice(values[rows], present, members, n_inside, len(rows) - n_inside, measured)


def _van_elteren(parts: list[_Slice], shape: tuple[int, int], *, tie_correct: bool) -> tuple[np.ndarray, np.ndarray]:
    """Wilcoxon's rank sums of the slices, added up with van Elteren's weights 1 / (n + 1): z-scores and p-values.

    The moments are those of the sum when the labels are shuffled within each slice.
    """
    statistic, variance, third_moment = np.zeros((3, *shape))
    for part in parts:
        n = part.values.shape[0]
        sums, squares, cubes = _centred_ranks(part)
        statistic[part.domains] += sums / (n + 1)
        if tie_correct:
            imbalance = (part.n_outside - part.n_inside) / max(n - 2, 1)
            third_moment[part.domains] += part.weights / (n - 1) * imbalance * cubes / (n + 1) ** 3
        else:
            squares = part.measured * (n**3 - n) / 12
        variance[part.domains] += part.weights / (n - 1) * squares / (n + 1) ** 2
    z_scores = _divide(statistic, np.sqrt(variance))
    skewness = _divide(third_moment, variance**1.5)
    scores = _correct_for_skewness(z_scores, skewness)
    return scores, 2 * stats.norm.sf(np.abs(scores))


def _centred_ranks(part: _Slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each gene's ranks less their mean: their sum in each domain, and their sums of squares and cubes in the slice."""
    by_gene = part.values.T.tocsr()
    n_spots = by_gene.shape[1]
    results = []
    for genes in row_ranges(by_gene.indptr, _VALUES_RANKED_AT_ONCE):
        block = row_range(by_gene, genes)
        n_stored = np.diff(block.indptr)
        n_zeros = n_spots - n_stored
        gene = np.repeat(np.arange(len(n_stored)), n_stored)
        # Positive floats are in the order of their bits, so that one sort ranks the values of every gene.
        keys = gene << 32 | block.data.astype(np.float32).view(np.int32)
        ranks = stats.rankdata(keys) - block.indptr[gene] + n_zeros[gene] - (n_spots + 1) / 2
        rank_of_zero = -n_stored / 2

        above_zero = sp.csr_array((ranks - rank_of_zero[gene], block.indices, block.indptr), block.shape)
        sums = (above_zero @ part.members.T).toarray().T + part.n_inside * rank_of_zero
        squares = np.bincount(gene, ranks * ranks, len(n_stored)) + n_zeros * rank_of_zero**2
        cubes = np.bincount(gene, ranks * ranks * ranks, len(n_stored)) + n_zeros * rank_of_zero**3
        results.append((sums, squares, cubes))
    sums, squares, cubes = map(np.hstack, zip(*results, strict=True))
    return sums, squares, cubes


def _correct_for_skewness(scores: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Lower the z-scores that lie in the long tail of a skewed statistic.

    The rank sum of a rare gene in a small domain is like a Poisson count, and far from normal: a single molecule that
    falls in a domain with 1% of the spots would score 10. The score becomes the root of the deviance of a Poisson
    count with the same skewness, 2.7 in this example. It tends to the plain score as the skewness vanishes.
    """
    towards_score = skewness * np.sign(scores)
    expected = np.maximum(towards_score, _LEAST_SKEWNESS) ** -2
    observed = expected + np.abs(scores) * np.sqrt(expected)
    deviance = 2 * np.maximum(kl_div(observed, expected), 0)
    return np.where(towards_score > _LEAST_SKEWNESS, np.sign(scores) * np.sqrt(deviance), scores)


def _welch(
    parts: list[_Slice], shape: tuple[int, int], *, overestimate_variance: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of the slices' differences in means: t-scores, and p-values by Satterthwaite's formula."""
    difference, variance, variance_of_variance = np.zeros((3, *shape))
    for part in parts:
        entries = part.values.data.astype(float)
        means = part.means(entries)
        sizes = np.stack([part.n_inside, part.n_outside])
        variances = np.maximum(part.means(entries**2) - means**2, 0) * sizes / np.maximum(sizes - 1, 1)
        # A lone spot has no variance of its own, and borrows that of the other side.
        variances = np.where(sizes > 1, variances, variances[::-1])
        if overestimate_variance:
            sizes = np.stack([part.n_inside, part.n_inside])
        terms = part.weights**2 * variances / sizes
        difference[part.domains] += part.weights * (means[0] - means[1])
        variance[part.domains] += terms.sum(0)
        variance_of_variance[part.domains] += (terms**2 / np.maximum(sizes - 1, 1)).sum(0)
    # A gene that is constant on each side, at different levels, separates them perfectly.
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.nan_to_num(difference / np.sqrt(variance), posinf=np.inf, neginf=-np.inf)
    degrees_of_freedom = np.maximum(_divide(variance**2, variance_of_variance), 1)
    return scores, 2 * stats.t.sf(np.abs(scores), degrees_of_freedom)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, or 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
