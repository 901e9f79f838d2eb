"""Markers, spatial genes and enrichment."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy.spatial.distance import cdist
from scipy.stats import false_discovery_control, hypergeom, ranksums

import spotweave as sw


@pytest.fixture
def adata():
    """Three stripes on each of two slices. Genes 0-4 are raised in stripe "a", and 5-9 in "L2/3"."""
    rng = np.random.default_rng(0)
    xy = rng.random((400, 2))
    stripe = (xy[:, 0] * 3).astype(int)
    rates = np.full((400, 40), 3.0)
    rates[stripe == 0, :5] = rates[stripe == 1, 5:10] = 12
    obs = {"domain": np.array(["a", "L2/3", "c"])[stripe], "slice": np.arange(400) % 2}
    counts = rng.poisson(rates * rng.uniform(0.5, 2, (400, 1))).astype(np.float32)
    adata = ad.AnnData(counts, obs=pd.DataFrame(obs, index=np.arange(400).astype(str)), obsm={"spatial": xy})
    adata.var_names = [f"Gene{i}" for i in range(40)]
    return adata


def logged(counts):
    totals = counts.sum(1, keepdims=True)
    return np.log1p(counts / (totals / np.median(totals)))


def test_markers_are_rank_sums_of_the_measured_counts(adata):
    adata.obs.loc[adata.obs_names[:30], "domain"] = None
    before = adata.X.copy()
    table = sw.tl.markers(adata)
    own = table[table["group"] == "a"].set_index("names")
    assert set(own.index[:5]) == {f"Gene{i}" for i in range(5)}
    values, inside = logged(adata.X)[30:], (adata.obs["domain"] == "a").to_numpy()[30:]
    expected = ranksums(values[inside], values[~inside]).statistic
    np.testing.assert_allclose(own.loc[adata.var_names, "scores"], expected, atol=0.02)
    assert list(sc.get.rank_genes_groups_df(adata, "a")["names"]) == list(own.index)
    np.testing.assert_array_equal(adata.X, before)


def test_markers_use_the_recorded_layer_and_refuse_scaled_values(adata):
    expected = sw.tl.markers(adata)
    adata.layers["counts"] = adata.X.copy()
    adata.X = adata.X - adata.X.mean(0)
    with pytest.raises(ValueError, match=r"scaled.*counts"):
        sw.tl.markers(adata)
    adata.uns["domain"] = {"params": {"n_domains": 3, "layer": "counts"}}
    pd.testing.assert_frame_equal(sw.tl.markers(adata), expected)


def test_markers_do_not_log_twice_when_x_was_normalised_after_the_fit(adata):
    adata.uns["domain"] = {"params": {"n_domains": 3, "expression": "counts"}}
    expected = sw.tl.markers(adata).set_index(["group", "names"])["logfoldchanges"]
    adata.X = logged(adata.X)
    found = sw.tl.markers(adata).set_index(["group", "names"])["logfoldchanges"]
    np.testing.assert_allclose(found[expected.index], expected, atol=1e-3)


def test_markers_keep_the_users_ranking_of_another_column(adata):
    sw.tl.markers(adata, "slice")
    sw.tl.markers(adata)
    assert adata.uns["rank_genes_groups"]["params"]["groupby"] == "slice"
    assert sc.get.rank_genes_groups_df(adata, "a", key="domain_markers")["names"][0] in adata.var_names[:5]


def test_a_sample_keeps_a_small_domain_and_a_single_spot_is_skipped(adata):
    adata = ad.concat([adata] * 5, index_unique="-")
    adata.obs["domain"] = adata.obs["domain"].astype(str)
    adata.obs.iloc[:4, 0] = ["lone", "rare", "rare", "rare"]
    assert set(sw.tl.markers(adata, max_spots=50)["group"]) == {"a", "L2/3", "c", "rare"}


def test_spatial_genes_average_morans_i_within_slices(adata):
    adata.X[adata.obs["slice"] == 1, 39] += 20
    adata.X[:, 38] = 0
    table = sw.tl.spatial_genes(adata)
    expected = np.zeros(39)
    for index in (0, 1):
        rows = (adata.obs["slice"] == index).to_numpy()
        distances = cdist(*[adata.obsm["spatial"][rows]] * 2)
        near = (distances <= np.sort(distances)[:, [6]]) & (distances > 0)
        weights = (near | near.T) / (near | near.T).sum(1, keepdims=True)
        z = np.delete(logged(adata.X)[rows], 38, axis=1)
        z = z - z.mean(0)
        expected += (z * (weights @ z)).sum(0) / (z**2).sum(0) / 2
    np.testing.assert_allclose(table.loc[adata.var_names.drop("Gene38"), "I"], expected, atol=0.005)
    assert set(table.index[:10]) == set(adata.var_names[:10])
    assert table["pval_norm_fdr_bh"].iloc[9] < 1e-10
    assert "Gene38" not in table.index
    assert adata.uns["moranI"].equals(table)


def test_spatial_genes_hold_their_level_when_only_slices_differ():
    adata = sw.datasets.simulate(300, n_genes=400, depth=1500, batch_effect=1)
    rng = np.random.default_rng(0)
    adata.X = rng.poisson(rng.uniform(1, 8, (2, 400))[adata.obs["slice"].cat.codes]).astype(np.float32)
    adata.uns["moranI"] = mine = pd.DataFrame({"I": [1.0]})
    assert 0.02 < (sw.tl.spatial_genes(adata)["pval_norm"] < 0.05).mean() < 0.085
    assert adata.uns["moranI"] is mine


def test_enrichment_is_hypergeometric_on_the_measured_genes(adata, tmp_path):
    adata.X[:, 39] = 0
    sets = {
        "stripe": ["GENE0", "GENE1", "gene2", "GENE3", "GENE20", "GENE39", "UNMEASURED"],
        "other": ["Gene30", "Gene31", "Gene32"],
        "too small": ["Gene0", "UNMEASURED", "UNKNOWN"],
    }
    table = sw.tl.enrich(adata, sets, n_genes=5)
    (row,) = table[table["domain"] == "a"].itertuples()
    assert (row.gene_set, row.overlap, row.set_size, row.genes) == ("stripe", 4, 5, "Gene0;Gene1;Gene2;Gene3")
    assert row.pval == pytest.approx(hypergeom.sf(3, 39, 5, 5))
    assert row.pval_adj == pytest.approx(false_discovery_control([row.pval, 1])[0])

    path = tmp_path / "my sets, v2.gmt"
    path.write_text("".join("\t".join([name, "about", *genes]) + "\r\n" for name, genes in sets.items()))
    pd.testing.assert_frame_equal(sw.tl.enrich(adata, path, n_genes=5), table)


@pytest.mark.parametrize(
    ("sets", "message"), [({"s": ["ENSG1", "ENSG2"]}, "same kind of name"), ({"s": "Gene0"}, "list"), ("sets", "gmt")]
)
def test_enrichment_explains_unusable_sets(adata, sets, message):
    with pytest.raises(ValueError, match=message):
        sw.tl.enrich(adata, sets)


def test_stale_markers_are_not_reused(adata):
    sets = {"stripe": ["Gene0", "Gene1", "Gene2"]}
    sw.tl.markers(adata)
    adata.obs["domain"] = adata.obs["domain"].map({"a": "c", "c": "a", "L2/3": "L2/3"})
    assert list(sw.tl.enrich(adata, sets, n_genes=5)["domain"]) == ["c"]


def test_markers_of_logs_to_base_two_are_those_of_the_counts(adata):
    expected = sw.tl.markers(adata).groupby("group", observed=True).head(1)
    adata.X = logged(adata.X) / np.log(2)
    found = sw.tl.markers(adata).groupby("group", observed=True).head(1)
    np.testing.assert_allclose(found["logfoldchanges"], expected["logfoldchanges"], rtol=1e-3)
