"""Which columns are genes, and how the genes of new data match a model's."""

import logging

import numpy as np
import pandas as pd

logger = logging.getLogger(__name__)

# The names that Xenium, MERSCOPE and CosMx give their negative controls.
_CONTROL_NAMES = (
    r"(?:blank[-_. ]?\d|blank$|negcontrol|negprb|negative[-_. ]?\d|negprobe|systemcontrol|falsecode"
    r"|(?:unassigned|deprecated)codeword|antisense_|intergenic_region)"
)
_LEAST_SHARED = 0.5
_FEWEST_SHARED_GENES = 10
# Where SeuratDisk leaves the symbols of genes that it only numbers.
_SYMBOL_COLUMNS = ("_index", "index", "features")


def gene_names(var: pd.DataFrame) -> pd.Index:
    """The names of the genes: the index, unless that only numbers them and a column holds their symbols."""
    names = var.index.astype(str)
    columns = [column for column in _SYMBOL_COLUMNS if column in var]
    if columns and names.str.isdecimal().all():
        return pd.Index(var[columns[0]].astype(str).to_numpy())
    return names


def real_genes(var: pd.DataFrame) -> np.ndarray:
    """Positions of the columns that are not control probes, blank codewords or another assay."""
    other = np.asarray(gene_names(var).str.match(_CONTROL_NAMES, case=False))
    if "feature_types" in var and (var["feature_types"] == "Gene Expression").any():
        other = other | np.asarray(var["feature_types"].notna() & (var["feature_types"] != "Gene Expression"))
    if other.any():
        logger.warning(
            "Leaving out %d control probes, blank codewords or other features that are not genes, such as %s.",
            other.sum(),
            ", ".join(gene_names(var)[other][:3]),
        )
    return np.flatnonzero(~other)


def match_names(wanted: np.ndarray, var: pd.DataFrame, weights: np.ndarray, where: str) -> np.ndarray:
    """For each wanted name its position in ``var``, or -1. A repeated name matches in order of appearance.

    ``weights`` says how much the model relies on each wanted name.
    """
    wanted_names = pd.Index(wanted)
    names = var.index.astype(str) if wanted_names.str.isdecimal().all() else gene_names(var)
    positions = _numbered(names).get_indexer(_numbered(wanted_names))
    positions = _match_any_case(wanted_names, names, positions, where)
    used = weights > 0
    found = positions >= 0
    if weights[found].sum() < _LEAST_SHARED * weights.sum():
        raise ValueError(
            f"Too few genes are shared: {where} of the new data has {(used & found).sum()} of the {used.sum()} that "
            f"the model uses, and lacks for example {wanted[used & ~found][:3].tolist()}. Name the genes the same way "
            f"(the new data has {list(names[:3])}), or train on the genes that both have."
        )
    if (used & ~found).any():
        logger.warning("%s of the new data lacks %d of the model's %d genes.", where, (used & ~found).sum(), used.sum())
    return positions


def require_shared(measured: np.ndarray, detected: np.ndarray, where: str) -> None:
    """Refuse panels, shape (panels, genes), that have too few of the ``detected`` genes in common to train on."""
    n_shared = np.sum(measured.all(0) & detected)
    sizes = (measured & detected).sum(1)
    if n_shared < min(_FEWEST_SHARED_GENES, sizes.max()):
        raise ValueError(
            f"The slices in {where} have {len(sizes)} different gene panels, of {sizes.min()} to {sizes.max()} genes, "
            f"and only {n_shared} genes are in all of them. Name the genes the same way before joining the slices, "
            "or find the domains of each panel's slices apart."
        )


def check_new_panels(measured: np.ndarray, weights: np.ndarray, where: str) -> None:
    """Refuse new slices whose panel, a row of ``measured``, lacks most of what a model relies on."""
    used = weights > 0
    held = measured @ weights
    n_lacking = np.sum(used & ~measured[held.argmin()])
    if held.min() < _LEAST_SHARED * weights.sum():
        raise ValueError(
            f"Too few genes are shared: a slice in {where} of the new data did not measure {n_lacking} of the "
            f"{used.sum()} that the model uses. Leave that slice out, or train on the old and new slices together."
        )
    if n_lacking:
        message = "A slice in %s of the new data did not measure %d of the model's %d genes. It is placed by the rest."
        logger.warning(message, where, n_lacking, used.sum())


def _match_any_case(wanted: pd.Index, names: pd.Index, positions: np.ndarray, where: str) -> np.ndarray:
    """Fill in the names that differ only in letter case, where no other name on either side could be meant."""
    if (positions >= 0).all():
        return positions
    candidates = pd.Series(np.arange(len(names)), names.str.upper())
    candidates = candidates[~candidates.index.duplicated(keep=False)]
    matches = candidates.reindex(wanted.str.upper(), fill_value=-1).to_numpy()
    gained = (positions < 0) & (matches >= 0) & ~wanted.str.upper().duplicated(keep=False)
    if gained.any():
        example = f"{names[matches[gained][0]]} for {wanted[gained][0]}"
        logger.warning("%s: matched %d genes that differ in letter case, such as %s.", where, gained.sum(), example)
    return np.where(gained, matches, positions)


def _numbered(names: pd.Index) -> pd.MultiIndex:
    text = pd.Series(names)
    return pd.MultiIndex.from_arrays([text, text.groupby(text).cumcount()])
