"""Writing domains into the user's data."""

from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.data import Layout
from spotweave.graph import edge_lengths, spatial_graph

from ._fit import Domains

_PACKAGES = ("spotweave", "anndata", "numpy", "scipy", "scikit-learn", "torch", "scvi-tools")


def as_labels(probabilities: np.ndarray) -> pd.Categorical:
    """The likeliest domain of each spot."""
    return pd.Categorical.from_codes(probabilities.argmax(1), [str(k) for k in range(probabilities.shape[1])])


def check_key(data: Any, key: str) -> None:
    """Refuse a name that cannot be written to a file, or under which the user keeps labels of their own."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added must be a name without a slash, not {key!r}.")
    if key in data.uns and not (isinstance(data.uns[key], dict) and {"params", "versions"} <= set(data.uns[key])):
        raise ValueError(f"uns[{key!r}] holds no result of spotweave, so it is not replaced. Pass another key_added=.")
    if key in data.obs and f"{key}_confidence" not in data.obs:
        raise ValueError(
            f"obs[{key!r}] exists and holds no result of spotweave, so it is not replaced. "
            "Pass another name as key_added=, or delete that column."
        )


def write_domains(
    data: Any,
    key: str,
    domains: Domains,
    layout: Layout,
    params: dict[str, Any],
    *,
    embedding: np.ndarray | None = None,
) -> None:
    """Write the results in the user's order. All is computed first, so an interruption leaves the data as they were."""
    graphs = _graphs(data, layout)
    probabilities, confidence = domains.probabilities[layout.rank], domains.confidence[layout.rank]
    labels = as_labels(probabilities)
    params = params | {"n_domains": probabilities.shape[1]}
    params["views"] = ", ".join(f"{name} ({kind})" for name, kind in params.get("views", {}).items()) or None
    record = {
        "params": {name: value for name, value in params.items() if value is not None},
        "versions": dict(_versions()),
    }
    if domains.scores is not None:
        ranked = domains.scores.sort_values("score", ascending=False)["n_domains"].to_numpy()
        record |= {"n_domains_scores": domains.scores, "runners_up": ranked[ranked != params["n_domains"]][:3]}

    data.obs[key], data.obs[f"{key}_confidence"] = labels, confidence
    data.obsm[f"{key}_probabilities"] = probabilities
    if embedding is not None:
        data.obsm[params["use_rep"]] = embedding
    data.obsp.update(graphs)
    data.uns.pop(f"{key}_colors", None)
    data.uns[key] = record


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in _PACKAGES}


def _graphs(data: Any, layout: Layout) -> dict[str, sp.csr_matrix]:
    """The spatial graph under our keys, and under squidpy's if those are free or hold our earlier graph."""
    connectivities = sp.csr_matrix(spatial_graph(layout)[layout.rank])
    # Memory peaks here, and the layout's own copy is quick to build again.
    layout.graphs.clear()
    connectivities.indices[:] = layout.order.astype(connectivities.indices.dtype)[connectivities.indices]
    connectivities.has_sorted_indices = False
    connectivities.sort_indices()
    lengths = edge_lengths(connectivities, layout.xy.astype(np.float32)[layout.rank])
    structure = connectivities.indices.copy(), connectivities.indptr.copy()
    distances = sp.csr_matrix((lengths, *structure), connectivities.shape)
    distances.eliminate_zeros()
    graphs = {"connectivities": connectivities, "distances": distances}

    def is_free(name: str) -> bool:
        theirs, ours = data.obsp.get(f"spatial_{name}"), data.obsp.get(f"spotweave_{name}")
        if theirs is None:
            return True
        return (
            "spatial_neighbors" not in data.uns and ours is not None and (theirs is ours or not (theirs != ours).sum())
        )

    both_or_neither = ("spatial_connectivities" in data.obsp) == ("spatial_distances" in data.obsp)
    prefixes = ["spotweave", "spatial"] if both_or_neither and all(map(is_free, graphs)) else ["spotweave"]
    return {f"{prefix}_{name}": graph for prefix in prefixes for name, graph in graphs.items()}
