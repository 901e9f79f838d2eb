"""Renaming and merging domains."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from spotweave.domains import check_key

from ._labels import Labels, read_colors, read_column

logger = logging.getLogger(__name__)

_OUR_RESULTS = ("markers", "enrichment", "hierarchy", "paga", "sizes", "composition")
# squidpy keeps these as matrices with a row for each category, so they outlive a renaming but not a merge.
_SQUIDPY_RESULTS = ("nhood_enrichment", "co_occurrence", "interactions", "centrality_scores")


def relabel(
    data: Any,
    mapping: Mapping[Any, Any],
    key: str = "domain",
    *,
    key_added: str | None = None,
    table_key: str | None = None,
) -> None:
    """Rename domains, or merge them by giving them one name.

    Probabilities of merged domains are added, a spot's confidence rises as its domain's probability does, and each
    domain keeps the colour of its largest part. Stored markers, trees and other results about the old labels are
    dropped. A trained model goes on predicting the old names: relabel its output with the same mapping.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    mapping
        New names by old name, such as ``{0: "white matter", 3: "L2/3", 5: "L2/3"}``. Other domains keep theirs.
    key
        The column of labels in ``obs``.
    key_added
        Write the new labels here, and leave the old ones and their results as they are.
    table_key
        The table of a SpatialData.
    """
    labels = Labels(data, key, table_key)
    table, target = labels.table, key_added or key
    if target != key:
        check_key(table, target)
    old = read_column(table, key)
    renames = {str(name): new for name, new in mapping.items()}
    if unknown := sorted(set(renames) - set(old.categories)):
        raise KeyError(f"obs[{key!r}] has no domain {unknown}. Its domains are {list(old.categories)}.")
    if any(not np.isscalar(new) or pd.isna(new) for new in renames.values()):
        raise ValueError("Give each old domain one new name, as in {0: 'cortex', 1: 'cortex'}.")

    # destination[i] is the new code of old category i.
    destination, names = pd.factorize(pd.Index([str(renames.get(name, name)) for name in old.categories]))
    codes = np.where(old.codes >= 0, destination[old.codes], -1)
    old_colors = list(read_colors(table, key).values())
    colors = {destination[i]: old_colors[i] for i in np.argsort(old.value_counts().to_numpy(), kind="stable")}
    probabilities, confidence = _merge_probabilities(table, key, old, destination)

    replaces = target in table.obs
    # Writing obs comes first: it turns a view into a table of its own, which would bring back what was dropped.
    table.obs[target] = pd.Categorical.from_codes(codes, names)
    if replaces:
        _drop_results(Labels(table, target), keep_squidpy=target == key and len(names) == len(old.categories))
        table.obsm.pop(f"{target}_probabilities", None)
        if confidence is None and f"{target}_confidence" in table.obs:
            del table.obs[f"{target}_confidence"]
    table.uns[f"{target}_colors"] = [colors[code] for code in range(len(names))]
    if probabilities is not None:
        table.obsm[f"{target}_probabilities"] = probabilities
    if confidence is not None:
        table.obs[f"{target}_confidence"] = confidence
    if labels.params:
        table.uns[target] = deepcopy(table.uns[key]) | {"params": labels.params | {"n_domains": len(names)}}


def _merge_probabilities(
    table: Any, key: str, old: pd.Categorical, destination: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    confidence = table.obs[f"{key}_confidence"].to_numpy() if f"{key}_confidence" in table.obs else None
    if f"{key}_probabilities" not in table.obsm:
        return None, confidence
    before = np.asarray(table.obsm[f"{key}_probabilities"])
    if before.shape[1] != len(old.categories):
        raise ValueError(
            f"obsm['{key}_probabilities'] has {before.shape[1]} columns for {len(old.categories)} domains, as happens "
            "when a subset loses a domain. Relabel before subsetting, or delete that key."
        )
    after = before @ np.eye(destination.max() + 1, dtype=before.dtype)[destination]
    if confidence is not None:
        # Scaling keeps whatever else lowered the confidence, such as tissue unlike any known domain.
        spots = np.arange(len(old))
        own = before[spots, old.codes]
        gain = np.divide(after[spots, destination[old.codes]], own, out=np.ones_like(own), where=own > 0)
        confidence = np.minimum(confidence * gain, 1)
    return after, confidence


def _drop_results(labels: Labels, *, keep_squidpy: bool) -> None:
    uns, key = labels.table.uns, labels.key
    stale = [f"{key}_{name}" for name in _OUR_RESULTS + (() if keep_squidpy else _SQUIDPY_RESULTS)]
    stale += [
        name for name in ("rank_genes_groups", "paga", f"dendrogram_{key}") if labels.is_subject_of(uns.get(name))
    ]
    if dropped := [name for name in stale if uns.pop(name, None) is not None]:
        logger.warning("Dropped %s from uns: they described the old labels. Run those analyses again.", dropped)
