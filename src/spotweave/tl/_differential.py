"""Genes that differ between conditions within each domain."""

import logging
import os
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import false_discovery_control

from spotweave.data import Container, check_n_jobs, make_writable, threads
from spotweave.messages import announce, option, progress
from spotweave.result import Labels

from ._counts import Counts
from ._deseq import FEWEST_GENES, wald_tests
from ._design import Design
from ._pseudobulk import summed
from ._units import some

logger = logging.getLogger(__name__)

_GENES_FOR_TREND = 300
_LOPSIDED_RATIO = 5
_MEASURES = ["mean_count", "log2_fold_change", "standard_error", "df", "pval", "pval_adj", "pval_deseq2"]


@announce("Comparing the conditions")
def differential_expression(
    data: Container,
    key: str = "domain",
    *,
    condition_key: str,
    sample_key: str | None = None,
    design: str | None = None,
    reference: str | float | None = None,
    min_spots: int = 10,
    min_counts: int = 10,
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    slice_key: str | Literal[False] | None = None,
    table_key: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Find the genes that differ between conditions within each domain, with PyDESeq2.

    The unit of the test is the animal or the patient: its slices are pooled, as in :func:`pseudobulk`. Samples that
    gave several conditions are paired. :doc:`/conditions` explains the designs and the test. The ``table``, the
    ``design`` as it was fitted and ``notes`` on what was left out are kept in ``uns["<key>_differential_expression"]``.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    condition_key
        The column of conditions. There may be more than two, and each needs at least two samples.
    sample_key
        The column of animals or patients, or that of the slices if each comes from a different one. It can be left
        out only where :func:`find_sample_key` finds it.
    design
        A formula over columns of ``obs``, such as ``"~ sex + age + treatment"``. Put a name with spaces or signs in
        backticks, and write ``C(batch)`` for numbers that stand for groups. A formula that you give is fitted as it
        is, so pairs need the column of samples in it. The condition is always a set of groups, and is added if absent.
    reference
        The condition that the others are compared with. By default, the first category.
    min_spots
        A sample with fewer spots in a domain is left out of that domain's test.
    min_counts
        A gene with fewer counts in a domain, over all samples, is not tested there.
    layer, modality
        Where the counts are. By default, where the domains were found; ``layer="X"`` asks for ``X``.
    expression
        Whether the values are counts or log-normalised. By default, this is detected.
    slice_key
        The column of slices, which may differ in the genes that they measured. By default, as for :func:`markers`.
    table_key
        The table of a SpatialData.
    n_jobs
        Processes for PyDESeq2 to start, or -1 for one on each core. By default, none is started.

    Returns
    -------
    A row for each ``domain``, ``condition`` and ``gene``, with the smallest p-values of each comparison first. A domain
    that too few samples hold has no rows.

    ``reference``, ``n_samples``, ``n_reference_samples``
        What the condition was compared with, and the samples on each side.
    ``mean_count``
        The gene's mean normalised count in a sample.
    ``log2_fold_change``, ``standard_error``
        The change from the reference, which is positive if the gene is higher in the condition. It is not shrunk.
    ``df``, ``pval``, ``pval_adj``
        The t-test of that change, and Benjamini-Hochberg's adjustment over the genes of one domain and condition.
    ``pval_deseq2``
        PyDESeq2's own p-value, for comparison. It is often too small.
    ``untested``
        Why a gene has no p-value: ``"too few counts"``, ``"not measured"`` or ``"outlier"``. Otherwise empty.

    Examples
    --------
    >>> genes = sw.tl.differential_expression(adata, sample_key="mouse", condition_key="genotype", reference="wt")
    >>> genes[genes["pval_adj"] < 0.05]
    """
    check_n_jobs(n_jobs)
    for name, value in (("min_spots", min_spots), ("min_counts", min_counts)):
        if value < 1:
            raise ValueError(f"{name} must be at least 1, not {value}.")
    labels = Labels(data, key, table_key)
    study = Design.read(labels, sample_key, condition_key, design, reference)
    is_usable, notes = _usable_units(labels, study, min_spots)
    with threads(n_jobs):
        bulk = summed(labels, study.units, Counts.read(labels, layer, modality, expression, slice_key), slice_key)

    n_processes = (os.cpu_count() or 1) if n_jobs == -1 else n_jobs or 1
    tables = []
    for domain in progress(list(is_usable), "Testing domains"):
        sums = _DomainSums.of(bulk, domain, is_usable[domain].to_numpy())
        for condition, table in sums.test(study, min_counts, n_processes).items():
            table.insert(0, "gene", bulk.var_names)
            tables.append(_ranked(table, domain, condition, study.reference))
            if table["pval"].isna().all():
                notes.append(f"Domain {domain} has too few counts to compare {condition!r} with {study.reference!r}.")
    result = pd.concat(tables, ignore_index=True)
    if result["pval"].isna().all():
        raise ValueError(
            f"No domain has {FEWEST_GENES} genes with {min_counts} counts that enough samples measured, so the samples "
            f"cannot be normalised. Check that {option('layer')} names the counts, or use larger domains."
        )
    for name in ("domain", "condition", "reference", "untested"):
        result[name] = pd.Categorical(result[name], result[name].unique())
    if n_missing := np.count_nonzero(~bulk.layers["measured"].all(0)):
        notes.append(f"{n_missing} genes were not measured in every slice. Each is tested on the samples that have it.")
    for note in notes:
        logger.warning("%s", note)
    make_writable(labels.table)
    labels.store("differential_expression", study.record() | {"table": result.copy(), "notes": notes})
    return result


def _usable_units(labels: Labels, design: Design, min_spots: int) -> tuple[pd.DataFrame, list[str]]:
    """Units x the domains that can be tested: whether the unit has enough spots there; and notes on the others."""
    units = design.units
    sizes = pd.crosstab(units.of_spots(), labels.values).reindex(units.table.index, fill_value=0)
    sizes = sizes.reindex(columns=labels.names, fill_value=0)
    is_usable = sizes >= min_spots
    testable = []
    notes = []
    for domain, column in is_usable.items():
        compared = design.model(column.to_numpy()).columns
        if compared:
            testable.append(domain)
        if column.all():
            continue
        cause = f"Domain {domain} has fewer than {min_spots} spots in the samples {some(column.index[~column])}"
        lost = [name for name in design.compared if name not in compared]
        if lost:
            notes.append(f"{cause}, which leaves too few to compare {some(lost)} with {design.reference!r}.")
        else:
            notes.append(f"{cause}, so it is tested on the others.")
    shares = sizes.div(sizes.sum(axis=1), axis=0).groupby(units.table["condition"], observed=True).median()
    if len(lopsided := shares.columns[shares.max() > _LOPSIDED_RATIO * shares.min()]):
        notes.append(
            f"One condition nearly lacks the domains {some(lopsided)}. Check on the maps whether one of them is "
            "another domain in a changed state. If so, merge the two with sw.tl.relabel and test again."
        )
    if not testable:
        raise ValueError(
            f"No domain of obs[{labels.key!r}] has {min_spots} spots in enough samples of each condition. Use fewer "
            f"domains, or lower {option('min_spots')}. sw.tl.composition tests whether the domains' shares differ."
        )
    return is_usable[testable], notes


@dataclass(frozen=True)
class _DomainSums:
    """One domain's summed counts, and which of them a test may use. Both have the shape (units, genes)."""

    counts: np.ndarray
    is_known: np.ndarray

    @classmethod
    def of(cls, bulk: AnnData, domain: str, is_usable: np.ndarray) -> Self:
        rows = np.flatnonzero(bulk.obs["domain"] == domain)
        units = bulk.obs["unit"].to_numpy()[rows]
        is_known = np.zeros((len(is_usable), bulk.n_vars), bool)
        is_known[units] = bulk.layers["measured"][rows] & is_usable[units, None]
        counts = np.zeros(is_known.shape, np.int64)
        counts[units] = bulk.X[rows]
        return cls(counts * is_known, is_known)

    def test(self, design: Design, min_counts: int, n_processes: int) -> dict[str, pd.DataFrame]:
        """For each condition that can be compared, a row for each gene. Genes of the same samples share a fit."""
        blank = pd.DataFrame(np.nan, pd.RangeIndex(self.counts.shape[1]), _MEASURES)
        blank = blank.assign(n_samples=0, n_reference_samples=0, untested="not measured")
        tables = {name: blank.copy() for name in design.model(self.is_known.sum(1) > 0).columns}
        panels, panel_of_gene = np.unique(self.is_known, axis=1, return_inverse=True)
        for number, has_panel in enumerate(panels.T):
            is_own = panel_of_gene == number
            for name in design.model(has_panel).columns:
                tables[name].loc[is_own, "untested"] = "too few counts"
            genes = self._genes_to_fit(is_own, has_panel, min_counts)
            model = design.model(has_panel & self.counts[:, genes].any(1))
            if len(genes) < FEWEST_GENES or not model.columns:
                continue
            for name, result in wald_tests(self.counts[np.ix_(model.rows, genes)], model, n_processes).items():
                result["n_samples"] = np.sum(model.conditions == name)
                result["n_reference_samples"] = np.sum(model.conditions == design.reference)
                result["untested"] = np.where(result["pval"].isna(), "outlier", "")
                own = result.set_axis(genes)[is_own[genes] & (result["mean_count"].to_numpy() > 0)]
                tables[name].loc[own.index, own.columns] = own
        return tables

    def _genes_to_fit(self, is_own: np.ndarray, has_panel: np.ndarray, min_counts: int) -> np.ndarray:
        """A panel's own genes, and if they are few, others that help to find size factors and dispersions."""
        is_expressed = self.is_known[has_panel].all(0) & (self.counts[has_panel].sum(0) >= min_counts)
        own = np.flatnonzero(is_expressed & is_own)
        if not 0 < len(own) < _GENES_FOR_TREND:
            return own
        others = np.flatnonzero(is_expressed & ~is_own)
        step = max(len(others) // _GENES_FOR_TREND, 1)
        return np.union1d(own, others[::step])


def _ranked(table: pd.DataFrame, domain: str, condition: str, reference: str) -> pd.DataFrame:
    """One comparison with its names and adjusted p-values, the smallest p-value first."""
    names = pd.DataFrame({"domain": domain, "condition": condition, "reference": reference}, table.index)
    ranked = names.join(table).sort_values("pval", kind="stable")
    is_tested = ranked["pval"].notna()
    ranked.loc[is_tested, "pval_adj"] = false_discovery_control(ranked.loc[is_tested, "pval"])
    return ranked
