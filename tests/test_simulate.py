"""The simulator, and that its tissue needs a spatial method."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import spotweave as sw


@pytest.mark.parametrize("kind", ["spots", "cells"])
def test_clustering_that_ignores_space_fails(kind):
    adata = sw.datasets.simulate(n_slices=1, kind=kind)
    counts = adata.X.toarray()
    logs = np.log1p(counts / counts.sum(1, keepdims=True) * 100)
    adata.obsm["X_pca"] = PCA(20, random_state=0).fit_transform(logs)
    for method in ("kmeans", "mclust", "leiden"):
        sw.tl.cluster(adata, 5, use_rep="X_pca", method=method)
        assert sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"]) < 0.45
    sw.tl.domains(adata, 5)
    assert sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"]) > 0.7


def test_the_tissue_has_the_size_asked_for():
    adata = sw.datasets.simulate(300, n_slices=3, n_genes=40, n_domains=4, depth=500, batch_effect=0)
    assert adata.shape == (900, 40) and adata.obs["slice"].value_counts().tolist() == [300] * 3
    assert (pd.crosstab(adata.obs["slice"], adata.obs["annotation"]).to_numpy() > 0).sum() == 12
    assert np.median(adata.X.toarray().sum(1)) == pytest.approx(500, rel=0.05) and not (adata.X.data % 1).any()


def test_a_seed_repeats(contents):
    first = sw.datasets.simulate(100, seed=1)
    assert contents(first) == contents(sw.datasets.simulate(100, seed=1))
    assert (first.X != sw.datasets.simulate(100, seed=2).X).nnz


def test_a_private_domain_is_only_in_treated_slices():
    obs = sw.datasets.simulate(300, n_slices=4, private_domain=True).obs
    assert set(obs["condition"][obs["annotation"] == "region_4"]) == {"treated"}


@pytest.mark.parametrize("options", [{"kind": "bins"}, {"n_spots": 0}, {"n_domains": 1}])
def test_impossible_tissue_is_refused(options):
    with pytest.raises(ValueError, match=r"kind must be|at least"):
        sw.datasets.simulate(**options)
