"""Counts summed by sample and domain."""

import logging
from typing import Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.utils import make_index_unique

from spotweave.data import Container, measured_genes, threads
from spotweave.messages import announce, option
from spotweave.result import Labels

from ._counts import Counts
from ._samples import find_sample_key, slice_codes, spot_columns
from ._units import Units

logger = logging.getLogger(__name__)


@announce("Summing the counts")
def pseudobulk(
    data: Container,
    key: str = "domain",
    *,
    sample_key: str | None = None,
    condition_key: str | None = None,
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    slice_key: str | Literal[False] | None = None,
    table_key: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Sum the counts of each domain in each sample, for tools that were made for bulk RNA-seq.

    Values that were normalised and logged are turned back into the whole counts behind them, and are refused where
    that cannot be done. Other fractions are taken for estimated counts, and their sums are rounded. ``data`` is not
    changed, and its counts may be on disk.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``. Spots without a label are left out.
    sample_key
        The column of samples. By default, the one that :func:`find_sample_key` finds, or else the slices.
    condition_key
        A column of conditions. A sample that gave several then gets rows for each, in place of their sum.
    layer, modality
        Where the counts are. By default, where the domains were found; ``layer="X"`` asks for ``X``.
    expression
        Whether the values are counts or log-normalised. By default, this is detected.
    slice_key
        The column of slices, which may differ in the genes that they measured. By default, as for :func:`markers`.
    table_key
        The table of a SpatialData.
    n_jobs
        Threads to use, as in :func:`domains`.

    Returns
    -------
    A row for each sample and domain that has spots, and a column for each gene, without control probes.

    ``X``
        The sums, as whole numbers.
    ``obs``
        The domain, ``n_spots``, and every column of ``obs`` that has one value in each sample.
    ``layers["measured"]``
        False where some of a row's spots come from a slice whose panel lacks the gene. That sum is missing, not low.
    """
    labels = Labels(data, key, table_key)
    units = Units.read(
        labels.table, sample_key or find_sample_key(labels.table) or labels.slice_key(slice_key), condition_key
    )
    with threads(n_jobs):
        bulk = summed(labels, units, Counts.read(labels, layer, modality, expression, slice_key), slice_key)
    rows = bulk.obs
    columns = spot_columns(labels.table)
    carried = {name: units.values(column) for name, column in columns.items() if units.divided_by(column).empty}
    obs = pd.DataFrame(carried, units.table.index).iloc[rows["unit"]]
    obs[key] = rows["domain"].array
    obs["n_spots"] = rows["n_spots"].to_numpy()
    bulk.obs = obs.set_axis(make_index_unique(obs.index + ", " + obs[key].to_numpy(str)))
    return bulk


def summed(labels: Labels, units: Units, counts: Counts, slice_key: str | Literal[False] | None) -> AnnData:
    """The sums and where they were measured, with each row's ``unit`` (a code), ``domain`` and ``n_spots``."""
    is_used = (units.codes >= 0) & (labels.values.codes >= 0)
    if not is_used.any():
        raise ValueError(f"No spot has both a sample and a label in obs[{labels.key!r}].")
    spots = pd.DataFrame({"unit": units.codes, "domain": labels.values})[is_used]
    groups = spots.groupby(["unit", "domain"], observed=True)
    rows = np.full(len(is_used), -1)
    rows[is_used] = groups.ngroup()
    obs = groups.size().rename("n_spots").reset_index().rename(index=str)

    # A panel is judged on whole slices, since one domain may truly lack a gene.
    slices = _slices_of_samples(labels, units, slice_key)
    sums, slice_sums = counts.sums(rows, slices)
    sources = sp.csr_array((np.ones(len(spots)), (rows[is_used], slices[is_used])), shape=(len(obs), len(slice_sums)))
    n_unmeasured_spots = sources @ ~measured_genes(slice_sums)

    var = pd.DataFrame(index=make_index_unique(pd.Index(counts.expression.names)))
    return AnnData(sums, obs=obs, var=var, layers={"measured": n_unmeasured_spots == 0})


def _slices_of_samples(labels: Labels, units: Units, slice_key: str | Literal[False] | None) -> np.ndarray:
    """A number from 0 for the spots that share a slice and a sample."""
    samples = np.where(units.codes >= 0, units.table["sample"].cat.codes.to_numpy()[units.codes], -1)
    try:
        slices = slice_codes(labels, slice_key)
    # The sums themselves do not depend on the slices.
    except ValueError:
        logger.warning("The slices are unclear. If those of one sample differ in genes, pass %s.", option("slice_key"))
        slices = np.zeros(len(samples), int)
    return pd.DataFrame({"slice": slices, "sample": samples}).groupby(["slice", "sample"]).ngroup().to_numpy()
