"""Check the analyses and the metrics on real data, and the level of the test between conditions.

Usage: python benchmarks/analyses.py DATA_FOLDER

The folder holds dlpfc_151673.h5ad, dlpfc_151674.h5ad and codex_spleen.h5ad. The annotation gives the number of
domains and names them once they are found. The exit status is 1 if a check fails.
"""

import argparse
import sys
import time
import tracemalloc
from itertools import pairwise
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree

import spotweave as sw

LAYERS = ["Layer1", "Layer2", "Layer3", "Layer4", "Layer5", "Layer6", "WM"]
N_NULL_DRAWS = 1000


def strongest_tree(connectivity: pd.DataFrame) -> list[tuple[str, str]]:
    """The edges of the spanning tree with the most connectivity."""
    first, second = minimum_spanning_tree(-connectivity.to_numpy()).nonzero()
    return list(zip(connectivity.index[first], connectivity.index[second], strict=True))


def is_chain(edges: list[tuple[str, str]], order: list[str]) -> bool:
    """Whether the edges join the names in this order, and in no other way."""
    return set(map(frozenset, edges)) == set(map(frozenset, pairwise(order)))


def check_cortex(path: Path) -> bool:
    """Look for myelin genes among the white matter's markers, and for the order of the layers in PAGA."""
    adata = ad.read_h5ad(path)
    sw.tl.domains(adata, len(LAYERS))
    overlap = pd.crosstab(adata.obs["domain"], adata.obs["annotation"])[LAYERS]
    markers = sw.tl.markers(adata)
    top = list(markers.loc[markers["group"] == overlap["WM"].idxmax(), "names"].head(10))
    has_myelin = bool({"MBP", "MOBP"} & set(top))
    print(f"{path.stem}\n  top white-matter markers: {' '.join(top)}: {verdict(has_myelin)}")

    annotated = strongest_tree(sw.tl.trajectory(adata, "annotation", use_rep="X_spectral", umap=False))
    layers_ordered = is_chain(annotated, LAYERS)
    print(f"  PAGA tree of the annotated layers: {', '.join(map('-'.join, annotated))}: {verdict(layers_ordered)}")

    depth = (overlap @ np.arange(1, len(LAYERS) + 1) / overlap.sum(axis=1)).sort_values()
    found = strongest_tree(sw.tl.trajectory(adata, umap=False))
    domains_ordered = is_chain(found, list(depth.index))
    edges = ", ".join(f"{low:.1f}-{high:.1f}" for low, high in sorted(sorted(depth[list(edge)]) for edge in found))
    print(f"  PAGA tree of the domains, each named by its mean layer: {edges}: {verdict(domains_ordered)}")
    return has_myelin and layers_ordered and domains_ordered


def check_metrics(path: Path) -> bool:
    """Run every metric on a large data set, with its CPU time and peak of traced memory."""
    adata = ad.read_h5ad(path)
    sw.tl.domains(adata, adata.obs["annotation"].nunique(), slice_key="slice")
    truth, labels, slices = (adata.obs[key] for key in ("annotation", "domain", "slice"))
    embedding, xy = adata.obsm["X_spectral"], adata.obsm["spatial"]
    arguments = {
        "ari": (truth, labels),
        "nmi": (truth, labels),
        "silhouette": (embedding, labels),
        "calinski_harabasz": (embedding, labels),
        "pas": (xy, labels, slices),
        "chaos": (xy, labels, slices),
        "ilisi": (embedding, slices),
    }
    print(f"{path.stem}, {adata.n_obs:,} cells")
    values = []
    for name, given in arguments.items():
        metric, start = getattr(sw.metrics, name), time.process_time()
        values.append(metric(*given))
        seconds = time.process_time() - start
        tracemalloc.start()
        metric(*given)
        print(f"  {name:18}{values[-1]:12.4f}{seconds:7.2f} s{tracemalloc.get_traced_memory()[1] / 1e6:6.0f} MB")
        tracemalloc.stop()
    return bool(np.isfinite(values).all())


def check_level(n_first: int, n_second: int) -> bool:
    """Count false positives when samples vary (Dirichlet-multinomial) but conditions do not."""
    rng, shares = np.random.default_rng(0), np.array([0.35, 0.25, 0.2, 0.1, 0.08, 0.02])
    n_samples, single, adjusted = n_first + n_second, [], []
    for _ in range(N_NULL_DRAWS):
        counts = rng.multinomial(rng.integers(500, 2000, n_samples), rng.dirichlet(30 * shares, n_samples))
        sample, domain = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(shares))
        obs = pd.DataFrame({"animal": sample, "domain": domain, "treated": sample >= n_first}).rename(index=str)
        test = sw.tl.composition(ad.AnnData(obs=obs), sample_key="animal", condition_key="treated").test
        single.append((test["pval"] < 0.05).mean())
        adjusted.append((test["pval_adj"] < 0.05).any())
    # Two standard errors of the simulation.
    holds = max(np.mean(single), np.mean(adjusted)) < 0.05 + 2 * np.sqrt(0.05 * 0.95 / N_NULL_DRAWS)
    print(
        f"null, {n_first} against {n_second} samples: p < 0.05 in {np.mean(single):.1%} of tests, "
        f"an adjusted p < 0.05 in {np.mean(adjusted):.1%} of experiments: {verdict(holds)}"
    )
    return holds


def verdict(passed: bool) -> str:
    """A word for the outcome of a check."""
    return "ok" if passed else "FAILED"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    outcomes = [check_cortex(folder / f"dlpfc_{name}.h5ad") for name in (151673, 151674)]
    outcomes.append(check_metrics(folder / "codex_spleen.h5ad"))
    outcomes += [check_level(*design) for design in ((3, 3), (3, 8), (6, 6))]
    sys.exit(not all(outcomes))
