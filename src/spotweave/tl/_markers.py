"""Marker genes of each domain."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, get_args

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata.utils import make_index_unique
from scipy.stats import false_discovery_control

from spotweave.data import Container, Expression, Panels, gene_names, main_table, only_columns
from spotweave.messages import announce, option
from spotweave.result import Labels, detected_genes, logged_spots, marker_rows

from ._contrasts import Contrast, Method, contrasts
from ._samples import slice_codes

logger = logging.getLogger(__name__)

Correction = Literal["benjamini-hochberg", "bonferroni"]

_FEWEST_SPOTS = 10_000
_MOST_SPOTS = 500_000
_VALUES_TO_RANK = 10_000_000
# The columns of scanpy's result, and one of ours.
_COLUMN_TYPES = {"names": "O", "scores": "f4", "logfoldchanges": "f4", "pvals": "f8", "pvals_adj": "f8", "raised": "?"}


@announce("Finding markers")
def markers(
    data: Container,
    key: str = "domain",
    *,
    method: Method = "wilcoxon",
    groups: Iterable[str | int] | Literal["all"] = "all",
    reference: str | int = "rest",
    slice_key: str | Literal[False] | None = None,
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    max_spots: int | Literal["auto"] | None = "auto",
    seed: int = 0,
    table_key: str | None = None,
    n_genes: int | None = None,
    mask_var: str | np.ndarray | None = None,
    rankby_abs: bool = False,
    tie_correct: bool = True,
    corr_method: Correction = "benjamini-hochberg",
    pts: bool = True,
    use_raw: Literal[False] | None = None,
) -> pd.DataFrame:
    """Find the genes that are higher in each domain than in the other spots of the same slices.

    Each slice is tested apart and the results are combined, so a gene that only differs between slices or patients is
    no marker. A domain that shares no slice with another can only be compared with other slices: it gets a ranking
    but no p-values. Where slices have different gene panels, each gene is tested in the slices that measured it.

    The test is on the measured counts, scaled to the median library size and logged, never on denoised values. Control
    probes and undetected genes are left out. The domains came from these same counts and neighbouring spots are not
    independent, so read the p-values as a ranking, not as evidence that a domain exists.

    The results of all genes are kept in ``uns["<key>_markers"]``, in the form of
    :func:`scanpy.tl.rank_genes_groups`. They also go in ``uns["rank_genes_groups"]`` unless that holds the markers of
    another column.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``. Spots without a label are left out.
    method
        Wilcoxon's rank-sum test, Welch's t-test, or scanpy's more cautious form of the t-test.
    groups
        The domains to find markers of.
    reference
        A domain to compare with, in place of all other spots.
    slice_key
        The column of slices. By default, the slices that the domains were found with, kept apart further by batch and
        by animal or patient. ``False`` pools all spots of one gene panel, as scanpy does.
    layer, modality
        Where the counts are. By default, where the domains were found; ``layer="X"`` asks for ``X``.
    expression
        Whether the values are counts or already log-normalised. By default, this is detected.
    max_spots
        Test a random sample of about this many spots, with at least 200 of each domain. ``None`` tests all.
        ``"auto"`` takes from 10,000 to 500,000: the fewer genes a spot has, the more spots.
    seed
        Seed of the sample.
    table_key
        The table of a SpatialData.
    n_genes
        Keep only this many genes of each domain.
    mask_var
        Test only these genes: a mask, or the name of one in ``var``.
    rankby_abs
        Rank by the size of the score, whatever its sign.
    tie_correct
        Allow for ties in Wilcoxon's test. Without this, the zeros of sparse counts hide most markers.
    corr_method
        How the p-values of each domain are adjusted.
    pts
        Add the shares of spots that express each gene. A file cannot hold them if a domain's name has a slash, so
        they are then left out.
    use_raw
        Only ``False``: ``raw`` is never read.

    Returns
    -------
    A row for each domain (``group``) and gene (``names``), with the columns of
    :func:`scanpy.get.rank_genes_groups_df` and ``raised``. A gene is raised if its score and its log fold change are
    positive and its mean normalised count is higher in the domain. The raised genes come first, domain by domain and
    the best first. A domain that raises no gene has no rows.
    """
    _check_options(method, corr_method, n_genes, use_raw)
    labels = Labels(data, key, table_key)
    reference = str(reference)
    wanted = _domains_to_test(labels, groups, reference)
    slices = slice_codes(labels, slice_key)
    measured = labels.expression(layer, modality, expression, slice_key=slice_key)
    rows = _rows_to_test(labels, measured, max_spots, seed)
    spots = logged_spots(labels, measured, rows)
    genes = np.flatnonzero(measured.n_detected)
    if mask_var is not None:
        is_wanted = spots.var_names.isin(_masked_genes(labels, modality, mask_var))
        spots = spots[:, is_wanted]
        genes = genes[is_wanted]

    values = sp.csr_array(spots.X)
    panels = measured.panels.select(rows, genes)
    compare = partial(_compare, labels.values[rows], reference, method, tie_correct)
    found = compare(values, panels, wanted, slices[rows])
    if alone := [name for name in wanted if name not in found]:
        logger.warning(
            "%s of obs[%r] share no slice with %s, so their markers may be differences between slices and get no "
            f"p-values. {option('slice_key', False)} tests all spots as one slice.",
            alone,
            key,
            "another domain" if reference == "rest" else repr(reference),
        )
        pooled = compare(*_as_one_panel(values, panels), alone, np.zeros(len(rows), int))
        found |= {name: pooled[name]._replace(pvals=np.full(spots.n_vars, np.nan)) for name in alone}

    rankings = {name: _ranking(found[name], spots.var_names, corr_method, rankby_abs)[:n_genes] for name in wanted}
    result: dict[str, object] = {column: _records(rankings, column) for column in _COLUMN_TYPES}
    # scanpy keeps the shares in a column for each domain, and "L2/3" cannot name one in a file.
    if pts and not any("/" in name for name in wanted):
        result["pts"] = pd.DataFrame({name: found[name].share_inside for name in wanted}, spots.var_names)
        result["pts_rest"] = pd.DataFrame({name: found[name].share_outside for name in wanted}, spots.var_names)
    result["params"] = {
        "groupby": key,
        "reference": reference,
        "method": method,
        "corr_method": corr_method,
        "use_raw": False,
        "layer": None,
    }
    source = {"layer": layer, "modality": modality, "scale": expression}
    result["source"] = {name: value for name, value in source.items() if value is not None}
    result["genes"] = spots.var_names.to_numpy(object)
    result["n_spots"] = len(rows)
    labels.store("markers", result, scanpy_key="rank_genes_groups")

    table = marker_rows(result)
    if rankby_abs:
        return table
    if without := [name for name in wanted if not found[name].raised.any()]:
        logger.warning("No gene is raised in %s of obs[%r]. Check whether those spots have few counts.", without, key)
    table = table[~table["group"].isin(without)]
    return table.sort_values("raised", ascending=False, kind="stable", ignore_index=True)


def marker_table(labels: Labels) -> pd.DataFrame:
    """The raised genes among the stored markers, after computing those if there are none for these labels."""
    table = marker_rows(labels.result("markers", markers))
    return table[table["raised"]].reset_index(drop=True)


def tested_genes(labels: Labels) -> list[str]:
    """All genes that the stored markers were chosen from, however few of them were kept."""
    result = labels.result("markers", markers)
    if "genes" in result:
        return list(result["genes"])
    # The first release did not record them, except as the rows of the shares.
    if "pts" in result:
        return list(result["pts"].index)
    return list(detected_genes(labels.expression(**result.get("source", {}))))


def _check_options(method: str, corr_method: str, n_genes: int | None, use_raw: bool | None) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}.")
    if corr_method not in get_args(Correction):
        raise ValueError(f"corr_method must be one of {get_args(Correction)}, not {corr_method!r}.")
    if n_genes is not None and n_genes < 1:
        raise ValueError(f"n_genes must be positive, or None for all genes, not {n_genes}.")
    if use_raw:
        raise ValueError(f"Markers are not read from raw. Pass the layer that holds the counts as {option('layer')}.")


def _domains_to_test(labels: Labels, groups: Iterable[str | int] | str, reference: str) -> list[str]:
    sizes = labels.values.value_counts()
    if (sizes > 1).sum() < 2:
        raise ValueError(f"Markers need at least two domains of two or more spots, and obs[{labels.key!r}] has fewer.")
    if isinstance(groups, str | int):
        groups = labels.names if groups == "all" else [groups]
    names = list(dict.fromkeys(map(str, groups)))
    named = names if reference == "rest" else [*names, reference]
    if unknown := [name for name in named if name not in labels.names]:
        raise ValueError(f"obs[{labels.key!r}] has no domain {unknown}. Its domains are {labels.names}.")
    if reference != "rest":
        names = [name for name in names if name != reference]
    if lone := [name for name in names if sizes[name] == 1]:
        logger.warning("Domains of one spot get no markers: %s.", lone)
    if len(lone) == len(names):
        raise ValueError("groups must name a domain of two or more spots, other than the reference.")
    return [name for name in names if name not in lone]


def _rows_to_test(
    labels: Labels, measured: Expression, max_spots: int | Literal["auto"] | None, seed: int
) -> np.ndarray:
    if max_spots == "auto":
        genes_per_spot = measured.n_detected.sum() / len(measured.empty)
        max_spots = int(np.clip(_VALUES_TO_RANK / genes_per_spot, _FEWEST_SPOTS, _MOST_SPOTS))
    rows = labels.sample(max_spots, seed)
    n_labelled = np.count_nonzero(labels.values.codes >= 0)
    if len(rows) < n_labelled:
        logger.warning(
            "Markers are tested on a sample of %d of the %d spots. sw.tl.markers(adata, max_spots=None) tests all.",
            len(rows),
            n_labelled,
        )
    return rows


def _masked_genes(labels: Labels, modality: str | None, mask_var: str | np.ndarray) -> pd.Index:
    var = main_table(labels.table, labels.modality(modality)).var
    mask = np.asarray(var.get(mask_var) if isinstance(mask_var, str) else mask_var)
    if mask.dtype != bool or mask.shape != (len(var),) or not mask.any():
        raise ValueError(f"mask_var must be True or False for each of the {len(var)} genes, or name such a column.")
    return make_index_unique(gene_names(var))[mask]


def _as_one_panel(values: sp.csr_array, panels: Panels) -> tuple[sp.csr_array, Panels]:
    """The values as if only the genes of all panels had been measured, so that any two spots can be compared."""
    if len(panels) == 1:
        return values, panels
    return only_columns(values, panels.shared), Panels(np.zeros_like(panels.codes), panels.shared[None])


def _compare(
    domains: pd.Categorical,
    reference: str,
    method: Method,
    tie_correct: bool,
    values: sp.csr_array,
    panels: Panels,
    wanted: Sequence[str],
    slices: np.ndarray,
) -> dict[str, Contrast]:
    """The contrast of each wanted domain that shares a slice with its reference."""
    codes = {name: domains.categories.get_loc(name) for name in wanted}
    if reference == "rest":
        found = contrasts(values, domains.codes, slices, panels, method, tie_correct=tie_correct)
        return {name: found[code] for name, code in codes.items() if code in found}
    results = {}
    for name in wanted:
        rows = np.flatnonzero(domains.isin([name, reference]))
        sides = (domains[rows] == reference).astype(int)
        if pair := contrasts(values[rows], sides, slices[rows], panels.select(rows), method, tie_correct=tie_correct):
            results[name] = pair[0]
    return results


def _ranking(contrast: Contrast, genes: pd.Index, corr_method: Correction, rankby_abs: bool) -> pd.DataFrame:
    """A row for each gene, best first."""
    adjusted = np.minimum(contrast.pvals * len(genes), 1)
    if corr_method == "benjamini-hochberg" and not np.isnan(contrast.pvals).any():
        adjusted = false_discovery_control(contrast.pvals)
    table = pd.DataFrame(contrast._asdict()).assign(names=genes, pvals_adj=adjusted)
    if rankby_abs:
        return table.iloc[np.argsort(-np.abs(contrast.scores), kind="stable")]
    return table.iloc[np.lexsort((-contrast.scores, ~contrast.raised))]


def _records(rankings: Mapping[str, pd.DataFrame], column: str) -> np.recarray:
    by_domain = pd.DataFrame({name: ranking[column].to_numpy() for name, ranking in rankings.items()})
    return by_domain.to_records(index=False, column_dtypes=_COLUMN_TYPES[column])
