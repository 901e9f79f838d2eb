"""The genes that follow a depth, from one pass over the counts."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata.utils import make_index_unique
from scipy.stats import false_discovery_control, t

from spotweave.data import Expression, centred_within, crossed, normalize
from spotweave.result import read_column

from ._samples import find_sample_key
from ._slices import Slices

_N_STEPS = 20
_FEWEST_SPOTS = 10
_FEWEST_SAMPLES = 3
_ROUNDING = 1e-9


class Trends(NamedTuple):
    """The table that `gradient` returns, and its genes' means at each step of depth, less those of their slices."""

    genes: pd.DataFrame
    profiles: pd.DataFrame


def gene_trends(measured: Expression, depths: np.ndarray, slices: Slices, sample_key: str | None) -> Trends:
    """Compare each gene with the depth within strata: the spots that share a section, a sample and a gene panel."""
    if len(measured.empty) != len(depths):
        raise ValueError("This modality does not hold all the MuData's spots. Keep the spots that all of them share.")
    sections, samples = _sections_and_samples(slices, sample_key)
    rows = np.flatnonzero(np.isfinite(depths) & ~measured.empty & (samples >= 0))
    strata = crossed(crossed(sections, samples + 1), measured.panels.codes)[rows]
    strata = pd.factorize(strata)[0]
    n_spots = np.bincount(strata)
    centred = centred_within(depths[rows, None], strata)[:, 0]
    steps = np.minimum(depths[rows] * _N_STEPS, _N_STEPS - 1).astype(int)
    sums, squares, products, step_sums = _sums(measured, rows, strata, centred, steps)

    # All of these have the shape (strata, genes).
    means = sums / n_spots[:, None]
    gene_spread = squares - sums * means
    depth_spread = np.bincount(strata, centred**2)[:, None]
    varies = (gene_spread > _ROUNDING * squares) & (depth_spread > _ROUNDING) & (n_spots[:, None] >= _FEWEST_SPOTS)
    correlations = np.where(varies, products, 0) / np.sqrt(np.where(varies, gene_spread * depth_spread, 1))
    weights = varies * n_spots[:, None]
    kept = varies.any(axis=0)
    if not kept.any():
        raise ValueError(f"No slice has {_FEWEST_SPOTS} spots with a depth and a gene that varies. Pass genes=False.")

    spots_at_step = sp.coo_array((np.ones(len(rows)), (steps, strata)), (_N_STEPS, len(n_spots))).toarray()
    _, first = np.unique(strata, return_index=True)
    n_measured = spots_at_step @ measured.panels.at(rows[first], np.flatnonzero(kept))
    profiles = (step_sums - spots_at_step @ means)[:, kept] / np.where(n_measured > 0, n_measured, np.nan)
    middles = (np.arange(_N_STEPS) + 0.5) / _N_STEPS
    # A step with a handful of spots would often be the highest by chance.
    is_reliable = n_measured >= np.minimum(_FEWEST_SPOTS, n_measured.max(axis=0))

    correlation = np.average(correlations[:, kept], axis=0, weights=weights[:, kept])
    columns = {
        "correlation": correlation,
        "explained": np.nansum(n_measured * profiles**2, axis=0) / gene_spread[:, kept].sum(axis=0),
        "peak": middles[np.where(is_reliable, profiles, -np.inf).argmax(axis=0)],
        **_across_samples(correlations[:, kept], weights[:, kept], samples[rows[first]], correlation),
    }
    names = make_index_unique(pd.Index(measured.names))[kept]
    table = pd.DataFrame(columns, names).sort_values("correlation", key=abs, ascending=False, kind="stable")
    return Trends(table, pd.DataFrame(profiles.T.astype(np.float32), names, [f"{depth:g}" for depth in middles]))


def _sections_and_samples(slices: Slices, sample_key: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Two codes for each spot. The sections of one slice are never replicates."""
    sections = np.empty(slices.table.n_obs, int)
    for code, section in enumerate(slices.sections):
        sections[section.rows] = code
    sample_key = sample_key or find_sample_key(slices.table) or slices.setup.slice_key
    samples = np.zeros_like(sections) if sample_key is None else read_column(slices.table, sample_key).codes
    return sections, samples.astype(int)


def _sums(
    measured: Expression, rows: np.ndarray, strata: np.ndarray, centred: np.ndarray, steps: np.ndarray
) -> list[np.ndarray]:
    """Each gene's sums of x, x² and x times the centred depth in each stratum, and of x at each step."""
    n_strata = strata.max() + 1
    per_row = np.zeros((len(measured.empty), 4))
    per_row[rows] = np.column_stack([np.ones(len(rows)), centred, strata, steps])
    totals = np.zeros((3 * n_strata + _N_STEPS, len(measured.names)))
    for part in measured.matrix.map(partial(_chunk_sums, measured.scale, n_strata), measured.sizes, per_row):
        totals[part.coords] += part.data
    return np.split(totals, n_strata * np.arange(1, 4))


def _chunk_sums(scale: str, n_strata: int, chunk: sp.csr_array, sizes: np.ndarray, per_row: np.ndarray) -> sp.coo_array:
    values = normalize(chunk, sizes, scale).astype(np.float64)
    is_used, centred, strata, steps = per_row.T

    def summed(terms: sp.csr_array, weights: np.ndarray, groups: np.ndarray, n_groups: int) -> sp.csr_array:
        members = sp.csr_array((weights, (groups.astype(int), np.arange(len(groups)))), (n_groups, len(groups)))
        return members @ terms

    parts = [
        summed(values, is_used, strata, n_strata),
        summed(values.power(2), is_used, strata, n_strata),
        summed(values, centred, strata, n_strata),
        summed(values, is_used, steps, _N_STEPS),
    ]
    return sp.vstack(parts, format="coo")


def _across_samples(
    correlations: np.ndarray, weights: np.ndarray, samples: np.ndarray, overall: np.ndarray
) -> dict[str, np.ndarray]:
    """How well the samples agree, from the correlation and the weight of each stratum and gene."""
    totals = pd.DataFrame(weights).groupby(samples).sum()
    by_sample = pd.DataFrame(correlations * weights).groupby(samples).sum() / totals.where(totals > 0)
    fisher = np.arctanh(by_sample.clip(_ROUNDING - 1, 1 - _ROUNDING))
    n_samples = fisher.count().to_numpy()
    scores = (fisher.mean() / fisher.sem()).to_numpy()
    is_tested = (n_samples >= _FEWEST_SAMPLES) & ~np.isnan(scores)
    pvals, adjusted = np.full((2, len(overall)), np.nan)
    pvals[is_tested] = 2 * t.sf(np.abs(scores[is_tested]), n_samples[is_tested] - 1)
    adjusted[is_tested] = false_discovery_control(pvals[is_tested])
    n_agreeing = (by_sample.to_numpy() * overall > 0).sum(axis=0)
    return {"n_samples": n_samples, "n_agreeing": n_agreeing, "pval": pvals, "pval_adj": adjusted}
