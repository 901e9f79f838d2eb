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


def real_genes(var: pd.DataFrame) -> np.ndarray:
    """Positions of the columns that are not control probes, blank codewords or another assay."""
    other = np.asarray(var.index.astype(str).str.match(_CONTROL_NAMES, case=False))
    if "feature_types" in var and (var["feature_types"] == "Gene Expression").any():
        other = other | np.asarray(var["feature_types"].notna() & (var["feature_types"] != "Gene Expression"))
    if other.any():
        logger.warning(
            "Leaving out %d control probes, blank codewords or other features that are not genes, such as %s.",
            other.sum(),
            ", ".join(map(str, var.index[other][:3])),
        )
    return np.flatnonzero(~other)


def match_names(wanted: np.ndarray, names: pd.Index, weights: np.ndarray, where: str) -> np.ndarray:
    """For each wanted name its position in ``names``, or -1. A repeated name matches in order of appearance.

    ``weights`` says how much the model relies on each wanted name.
    """
    positions = _numbered(names).get_indexer(_numbered(pd.Index(wanted)))
    used, found = weights > 0, positions >= 0
    if weights[found].sum() < _LEAST_SHARED * weights.sum():
        raise ValueError(
            f"Too few genes are shared: {where} of the new data has {(used & found).sum()} of the {used.sum()} that "
            f"the model uses, and lacks for example {wanted[used & ~found][:3].tolist()}. Name the genes the same way "
            f"(the new data has {list(names[:3])}), or train on the genes that both have."
        )
    if (used & ~found).any():
        logger.warning("%s of the new data lacks %d of the model's %d genes.", where, (used & ~found).sum(), used.sum())
    return positions


def _numbered(names: pd.Index) -> pd.MultiIndex:
    text = pd.Series(names.astype(str))
    return pd.MultiIndex.from_arrays([text, text.groupby(text).cumcount()])
