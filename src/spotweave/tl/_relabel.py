"""Renaming and merging domains."""

import logging

import numpy as np

from spotweave.data import Container
from spotweave.result import Labels, Renames, Result, check_key, colors_of_largest, new_names, read_colors

logger = logging.getLogger(__name__)

_OUR_RESULTS = (
    "markers",
    "enrichment",
    "hierarchy",
    "paga",
    "sizes",
    "composition",
    "differential_expression",
    "diagnosis",
)
# squidpy keeps these as matrices with a row for each category, so they outlive a renaming but not a merge.
_SQUIDPY_RESULTS = ("nhood_enrichment", "co_occurrence", "interactions", "centrality_scores")


def relabel(
    data: Container,
    mapping: Renames,
    key: str = "domain",
    *,
    key_added: str | None = None,
    table_key: str | None = None,
) -> None:
    """Rename domains, or merge them by giving them one name.

    Probabilities of merged domains are added, a spot's confidence rises as its domain's probability does, and each
    domain keeps the colour of its largest part. Stored markers, trees and other results about the old labels are
    dropped. A trained model goes on predicting the old names, unless you call its own
    :meth:`~spotweave.model.DomainModel.relabel`.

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
    table = Labels(data, key, table_key).table
    target = key_added or key
    if target != key:
        check_key(table, target)
    old = Result.read(table, key)
    old_names = old.labels.categories
    names = new_names(list(old_names), mapping, f"obs[{key!r}]")
    if old.probabilities is not None:
        _check_no_domain_is_lost(np.asarray(table.obsm[f"{key}_probabilities"]), len(old_names), key)

    old_colors = list(read_colors(table, key).values())
    new = old.named(names, colors_of_largest(names, old_colors, old.labels.value_counts().to_numpy()))

    replaces = target in table.obs
    earlier_record = table.uns[key] if old.params else None
    new.write(table, target)
    if earlier_record is not None:
        # These are still the same domains, so the user's own notes on them stay.
        table.uns[target] = {**earlier_record, **table.uns[target]}
    if replaces:
        _drop_results(Labels(table, target), keep_squidpy=target == key and len(set(names)) == len(old_names))


def _check_no_domain_is_lost(probabilities: np.ndarray, n_domains: int, key: str) -> None:
    """Relabelling would drop the probabilities of a domain that has neither spots nor a name."""
    n_columns = probabilities.shape[1]
    if n_columns > max(n_domains, len(np.unique(probabilities.argmax(1)))):
        raise ValueError(
            f"obsm['{key}_probabilities'] has {n_columns} columns for {n_domains} domains, as happens "
            "when a subset loses a domain. Relabel before subsetting, or delete that key."
        )


def _drop_results(labels: Labels, *, keep_squidpy: bool) -> None:
    uns = labels.table.uns
    key = labels.key
    stale = [f"{key}_{name}" for name in _OUR_RESULTS + (() if keep_squidpy else _SQUIDPY_RESULTS)]
    stale += [
        name for name in ("rank_genes_groups", "paga", f"dendrogram_{key}") if labels.is_subject_of(uns.get(name))
    ]
    if dropped := [name for name in stale if uns.pop(name, None) is not None]:
        logger.warning("Dropped %s from uns: they described the old labels. Run those analyses again.", dropped)
