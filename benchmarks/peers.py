"""Other methods, run from their own code."""

import contextlib
import io
import runpy
from collections.abc import Callable
from pathlib import Path

import anndata as ad
import numpy as np


def banksy(adata: ad.AnnData, k: int, seed: int) -> np.ndarray:
    """Run pybanksy at the settings that its authors give for domains.

    The neighbour search and Leiden are scikit-learn's and igraph's, which are quicker than those in pybanksy.
    """
    import harmonypy
    import scanpy as sc
    from banksy.embed_banksy import generate_banksy_matrix
    from banksy.initialize_banksy import initialize_banksy
    from sklearn.decomposition import PCA

    from spotweave.graph import communities, nearest_neighbors, neighbor_graph

    xy, slices = np.asarray(adata.obsm["spatial"], float)[:, :2], adata.obs["slice"].cat.codes.to_numpy()
    data = ad.AnnData(adata.X.copy(), obs=adata.obs[["slice"]].copy())
    sc.pp.normalize_total(data)
    if data.n_vars > 2000:
        chosen = sc.pp.highly_variable_genes(sc.pp.log1p(data, copy=True), n_top_genes=2000, inplace=False)
        data = data[:, chosen["highly_variable"].to_numpy()].copy()
    # Side by side, so that no neighbourhood spans two slices.
    data.obsm["xy"] = xy + np.outer(slices, [2 * np.ptp(xy), 0])
    weight, n_neighbors = (0.2, 18) if _on_a_grid(xy[slices == slices[0]]) else (0.8, 15)
    with contextlib.redirect_stdout(io.StringIO()):
        quiet = {"plt_edge_hist": False, "plt_nbr_weights": False, "plt_theta": False}
        graphs = initialize_banksy(data, ("x", "y", "xy"), n_neighbors, max_m=1, **quiet)
        matrix = generate_banksy_matrix(data, graphs, [weight], 1, verbose=False)[1].X
    components = PCA(20, random_state=seed).fit_transform(np.nan_to_num(matrix))
    if slices.max() > slices.min():
        components = harmonypy.run_harmony(components, data.obs, "slice", random_state=seed, verbose=False).Z_corr
    graph, low, high = neighbor_graph(nearest_neighbors(np.asarray(components), 50, seed=seed)), 0.01, 4.0
    for _ in range(12):
        resolution = np.sqrt(low * high)
        labels = communities(graph, resolution, seed=seed)
        if labels.max() + 1 == k:
            break
        low, high = (resolution, high) if labels.max() < k else (low, resolution)
    return labels


def script(path: Path) -> Callable[[ad.AnnData, int, int], np.ndarray]:
    """A method from a Python file that defines ``find_domains(counts, xy, slice_codes, k, seed)``."""
    find = runpy.run_path(str(path))["find_domains"]
    return lambda adata, k, seed: find(adata.X, adata.obsm["spatial"], adata.obs["slice"].cat.codes.to_numpy(), k, seed)


def _on_a_grid(xy: np.ndarray) -> bool:
    from scipy.spatial import KDTree

    low, high = np.quantile(KDTree(xy).query(xy, 2)[0][:, 1], [0.25, 0.75])
    return bool(high < 1.25 * low)
