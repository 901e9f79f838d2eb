"""Writing domains into the user's data."""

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
    probabilities, confidence = domains.probabilities[layout.rank], domains.confidence[layout.rank]
    labels = as_labels(probabilities)
    params = params | {"n_domains": probabilities.shape[1]}
    params["views"] = ", ".join(f"{name} ({kind})" for name, kind in params.get("views", {}).items()) or None
    record = {
        "params": {name: value for name, value in params.items() if value is not None},
        "versions": {package: version(package) for package in _PACKAGES},
    }
    if domains.scores is not None:
        ranked = domains.scores.sort_values("score", ascending=False)["n_domains"].to_numpy()
        record |= {"n_domains_scores": domains.scores, "runners_up": ranked[ranked != params["n_domains"]][:3]}
    graphs = _graphs(data, layout, params)

    data.obs[key], data.obs[f"{key}_confidence"] = labels, confidence
    data.obsm[f"{key}_probabilities"] = probabilities
    if embedding is not None:
        data.obsm[params["use_rep"]] = embedding
    data.obsp.update(graphs)
    data.uns.pop(f"{key}_colors", None)
    data.uns[key] = record


def _graphs(data: Any, layout: Layout, params: dict[str, Any]) -> dict[str, sp.csr_matrix]:
    """The spatial graph under our keys, and under squidpy's if those are free or hold our earlier graph."""
    graph = spatial_graph(layout)[layout.rank]
    indices = layout.order.astype(graph.indices.dtype)[graph.indices]
    connectivities = sp.csr_matrix((graph.data, indices, graph.indptr), graph.shape)
    connectivities.sort_indices()
    distances = connectivities.copy()
    distances.data = edge_lengths(connectivities, layout.xy[layout.rank])
    distances.eliminate_zeros()
    prefixes = ["spotweave"]
    theirs, ours = data.obsp.get("spatial_connectivities"), data.obsp.get("spotweave_connectivities")
    if theirs is None:
        free = "spatial_distances" not in data.obsp
    else:
        free = (
            "spatial_neighbors" not in data.uns and ours is not None and (theirs is ours or not (theirs != ours).sum())
        )
    if free:
        prefixes.append("spatial")
    graphs = {"connectivities": connectivities, "distances": distances}
    return {f"{prefix}_{name}": graph for prefix in prefixes for name, graph in graphs.items()}
