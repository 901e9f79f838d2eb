"""Names for domains, from their cell types."""

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from spotweave.data import Container
from spotweave.result import PROPORTIONS_KEY, Labels, are_proportions, count_types, read_proportions

_LEAST_FOLD = 1.2
_SECOND_TYPE = 0.4  # Of the first type's score.


def suggest_names(
    data: Container, key: str = "domain", *, cell_type_key: str = PROPORTIONS_KEY, table_key: str | None = None
) -> dict[str, str]:
    """Suggest a name for each domain: the one or two cell types that set it apart from the rest of the tissue.

    A type scores its share of the domain times the log of its enrichment, so it must be both common and enriched. A
    domain in which no type is 1.2 times as common as elsewhere is called ``"mixed"``. Names that would repeat are
    numbered, so that renaming merges nothing.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    cell_type_key
        Proportions in ``obsm``, as :func:`deconvolve` writes them, or a column of cell types in ``obs``.
    table_key
        The table of a SpatialData.

    Returns
    -------
    New names by old name, for :func:`relabel`. The data are not changed.

    Examples
    --------
    >>> sw.tl.relabel(adata, sw.tl.suggest_names(adata))
    """
    labels = Labels(data, key, table_key)
    if cell_type_key == PROPORTIONS_KEY or are_proportions(labels.table, cell_type_key):
        read_proportions(labels.table, cell_type_key)
    counts = count_types(labels.table, cell_type_key, labels.values)
    totals = counts.sum()
    names = pd.Series({domain: _name(inside, totals - inside) for domain, inside in counts.iterrows()}, dtype=object)
    numbers = names.groupby(names).cumcount() + 1
    return names.mask(names.duplicated(keep=False), names + " " + numbers.astype(str)).to_dict()


def _name(inside: pd.Series, outside: pd.Series) -> str:
    shares = inside / inside.sum()
    # One more cell of each type keeps a type that is found nowhere else from scoring without limit.
    elsewhere = (outside + 1) / (outside + 1).sum()
    scores = rel_entr(shares, elsewhere)[shares >= _LEAST_FOLD * elsewhere].nlargest(2)
    return " + ".join(np.array(scores.index[scores >= _SECOND_TYPE * scores.max()], str)) or "mixed"
