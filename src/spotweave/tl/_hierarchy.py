"""A tree over the domains."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import cut_tree, dendrogram, linkage
from scipy.linalg import pinvh
from scipy.spatial.distance import pdist, squareform

from ._labels import Labels
from ._relabel import relabel

_MAX_SPOTS = 200_000


def hierarchy(
    data: Any,
    key: str = "domain",
    *,
    levels: int | Sequence[int] = (),
    use_rep: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Join the domains into a tree, the most alike first.

    The tree is the average linkage of the distances between the domains' centres in the embedding, measured in
    within-domain standard deviations (Mahalanobis), so the scale of the components does not matter. It is kept in
    ``uns["<key>_hierarchy"]`` and, for scanpy's plots, in ``uns["dendrogram_<key>"]``.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    levels
        Numbers of coarser domains to write: 3 gives ``obs["<key>_k3"]``, with names such as ``"0+4"``, and their
        probabilities and confidence.
    use_rep
        The embedding in ``obsm``. By default, the one that the domains were found in.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A row for each domain and a column for each number of coarser domains, naming the one that it falls in.
    """
    labels = Labels(data, key, table_key)
    labels.require_several()
    n_domains, wanted = len(labels.names), np.atleast_1d(levels).tolist()
    if any(level not in range(1, n_domains) for level in wanted):
        raise ValueError(f"levels must be whole numbers from 1 to {n_domains - 1}, not {levels}.")
    use_rep = labels.embedding_key(use_rep)
    rows, points = labels.sample_embedding(use_rep, _MAX_SPOTS, seed=0)
    codes = labels.values.codes[rows]
    centres = pd.DataFrame(points, dtype=float).groupby(codes).mean().to_numpy()
    residuals = points - centres[codes]
    distances = pdist(centres, "mahalanobis", VI=pinvh(residuals.T @ residuals / len(rows), rtol=1e-10))
    tree = linkage(distances, "average", optimal_ordering=True)

    drawing = dendrogram(tree, labels=labels.names, no_plot=True)
    result = {
        "linkage": tree,
        "groupby": [key],
        "use_rep": use_rep,
        "categories_ordered": drawing["ivl"],
        "categories_idx_ordered": drawing["leaves"],
        "dendrogram_info": drawing,
        "distances": squareform(distances),
    }
    labels.store("hierarchy", result, scanpy_key=f"dendrogram_{key}")

    names = pd.Series(labels.names, index=pd.Index(labels.names, name=key))
    cuts = zip(range(n_domains - 1, 0, -1), cut_tree(tree).T[1:], strict=True)
    groups = pd.DataFrame({level: names.groupby(cut).transform("+".join) for level, cut in cuts})
    for level in map(int, wanted):
        relabel(labels.table, groups[level].to_dict(), key, key_added=f"{key}_k{level}")
    return groups
