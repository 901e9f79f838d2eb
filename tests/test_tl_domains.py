"""The options of `tl.domains`, `restrict_to`, and `tl.cluster`."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import spotweave as sw

METHODS = ["search", "kmeans", "mclust", "leiden"]
TISSUE = sw.datasets.simulate(400, n_genes=80, n_domains=4, depth=200)


@pytest.fixture
def adata():
    return TISSUE.copy()


@pytest.fixture
def coarse(adata):
    sw.tl.domains(adata, 2)
    return adata


def check_result(adata, key="domain"):
    labels, probabilities = adata.obs[key], adata.obsm[f"{key}_probabilities"]
    assert labels.nunique() == probabilities.shape[1] == adata.uns[key]["params"]["n_domains"]
    np.testing.assert_array_equal(probabilities.argmax(1), labels.cat.codes)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-4)
    assert adata.obs[f"{key}_confidence"].between(0, 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_domains": 0}, "at least 1"),
        ({"n_domains": 2.5}, "whole number"),
        ({"n_domains": "7"}, "whole number"),
        ({"model": "banksy"}, "model must be one of"),
        ({"method": "louvain"}, "method must be one of"),
        ({"layer": "raw"}, "no layer 'raw'"),
        ({"layer": False}, "views="),
        ({"slice_key": "donor"}, "no column 'donor'"),
        ({"batch_key": ["slice", "condition"]}, "no column"),
        ({"spatial_key": "xy"}, r"no coordinates in obsm\['xy'\]"),
        ({"graph_key": "spatial"}, "no graph 'spatial'"),
        ({"expression": "raw"}, "expression must be one of"),
        ({"expression": "log"}, "whole numbers"),
        ({"memory_budget": 2}, "Give a unit"),
        ({"model_kwargs": {"n_genes": 0}}, "n_genes must be"),
        ({"seed": None}, "seed must be"),
        ({"key_added": "a/b"}, "slash"),
        ({"key_added": "annotation"}, "not replaced"),
        ({"key_added": "spatial"}, "not replaced"),
        ({"restrict_to": ("annotation", ["cortex"])}, "restrict_to names"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(adata, options, message):
    adata.uns["spatial"] = {"library": {}}
    with pytest.raises(ValueError, match=message):
        sw.tl.domains(adata, **{"n_domains": 3} | options)
    assert adata.obs.equals(TISSUE.obs) and adata.uns == {"spatial": {"library": {}}} and len(adata.obsm) == 1


def test_what_is_no_table_or_is_empty_is_refused(adata):
    with pytest.raises(TypeError, match=r"sw\.read"):
        sw.tl.domains("data.h5ad", 3)
    with pytest.raises(ValueError, match="no spots"):
        sw.tl.domains(adata[:0], 1)


def test_runs_under_other_keys_leave_each_other_alone(coarse):
    first = coarse.copy()
    coarse.uns["domain_colors"] = ["red", "blue"]
    sw.tl.domains(coarse, 4, key_added="niche", smoothing=2)
    assert coarse.obs[first.obs.columns].equals(first.obs) and coarse.uns["domain"] == first.uns["domain"]
    sw.tl.domains(coarse, 3)
    assert "domain_colors" not in coarse.uns
    check_result(coarse), check_result(coarse, "niche")


def test_spectral_leaves_unmeasured_genes_blank(adata):
    denoised = sw.tl.domains(adata, 3).get_normalized_expression(adata[:, 2:])
    assert list(denoised.columns[denoised.isna().any()]) == ["gene_0", "gene_1"]


def test_a_split_finds_the_parts_and_keeps_the_rest(adata):
    adata.obs["merged"] = adata.obs["annotation"].astype(str).replace({"region_1": "two", "region_3": "two"})
    sw.tl.domains(adata, 2, restrict_to=("merged", ["two"]))
    inside = adata.obs["merged"] == "two"
    assert list(adata.obs["domain"].cat.categories) == ["region_0", "region_2", "two,0", "two,1"]
    assert (adata.obs["domain"].astype(str) == adata.obs["merged"])[~inside].all()
    assert sw.metrics.ari(adata.obs["annotation"][inside], adata.obs["domain"][inside]) > 0.5
    check_result(adata)


@pytest.mark.parametrize(
    ("restrict_to", "n_parts", "names"),
    [
        (0, 3, ["1", "2", "3", "0,0", "0,1", "0,2"]),
        (["1", "3"], 1, ["0", "2", "1-3,0"]),
        (("domain", "2"), 2, ["0", "1", "3", "2,0", "2,1"]),
        (("domain", [0, 1, 2, 3]), 2, ["0-1-2-3,0", "0-1-2-3,1"]),
    ],
)
def test_each_form_of_restrict_to(adata, restrict_to, n_parts, names):
    sw.tl.domains(adata, 4)
    before = adata.copy()
    sw.tl.domains(adata, n_parts, restrict_to=restrict_to, key_added="fine")
    assert list(adata.obs["fine"].cat.categories) == names and adata.obs[before.obs.columns].equals(before.obs)
    assert (adata.obs["fine_confidence"] <= adata.obs["domain_confidence"]).all()
    np.testing.assert_array_equal(adata.obsm["X_spectral"], before.obsm["X_spectral"])
    check_result(adata, "fine")


def test_a_split_takes_its_keys_from_the_first_run(adata):
    adata.obs, adata.obsm["xy"] = adata.obs.rename(columns={"slice": "glass"}), adata.obsm.pop("spatial")
    adata.layers["umi"], adata.X = adata.X, sp.csr_matrix(adata.shape)
    sw.tl.domains(adata, 2, slice_key="glass", batch_key=False, spatial_key="xy", layer="umi")
    setup = sw.tl.domains(adata, 2, restrict_to="0").setup
    assert (setup.slice_key, setup.correct_batches, setup.spatial_key, setup.layer) == ("glass", False, "xy", "umi")


def test_a_split_within_one_slice_remembers_the_slices_and_unlabelled_spots(adata):
    adata.obs["part"] = adata.obs["slice"].map({"slice_0": "chosen", "slice_1": "other"})
    adata.obs.loc["799", "part"] = np.nan
    sw.tl.domains(adata, 2, restrict_to=("part", "chosen"))
    assert adata.uns["domain"]["params"]["slice_key"] == "slice"
    assert list(adata.obs_names[adata.obs["domain"].isna()]) == ["799"]


@pytest.mark.filterwarnings("ignore")
def test_a_split_goes_on_into_every_analysis(coarse, model_options, tmp_path):
    before = coarse.obs.copy()
    sw.tl.domains(coarse, 2, restrict_to="0", **model_options)
    check_result(coarse)
    assert set(sw.tl.markers(coarse)["group"]) == {"1", "0,0", "0,1"}
    coarse.write_h5ad(tmp_path / "split.h5ad")
    if model_options["model"] == "spectral":
        sw.pl.domains(coarse), sw.pl.confidence(coarse), sw.pl.hierarchy(coarse)
        plt.close("all")
        sw.report(coarse, tmp_path / "report.html")
        assert "0,1" in (tmp_path / "report.html").read_text(encoding="utf-8")
    sw.tl.relabel(coarse, {"0,0": "0", "0,1": "0"})
    assert (coarse.obs["domain"].astype(str) == before["domain"].astype(str)).all()
    check_result(coarse)


def test_a_split_of_a_split_of_backed_data(coarse, tmp_path):
    coarse.write_h5ad(tmp_path / "data.h5ad")
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    for data in (coarse, backed):
        sw.tl.domains(data, 2, restrict_to="0")
        sw.tl.domains(data, 2, restrict_to="0,1")
    assert list(backed.obs["domain"].cat.categories) == ["1", "0,0", "0,1,0", "0,1,1"]
    assert backed.obs["domain"].equals(coarse.obs["domain"])


def embedded(n_dimensions, n_spots=800, noise=0.1):
    adata, rng = TISSUE[:n_spots].copy(), np.random.default_rng(0)
    centres = np.arange(4)[:, None] + rng.normal(0, 1, (4, n_dimensions)) * (np.arange(n_dimensions) > 0)
    adata.obsm["z"] = centres[adata.obs["annotation"].cat.codes] + rng.normal(0, noise, (n_spots, n_dimensions))
    return adata


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_dimensions", [1, 2, 20])
def test_cluster_finds_plain_clusters(method, n_dimensions):
    adata = embedded(n_dimensions)
    sw.tl.cluster(adata, 4, use_rep="z", method=method)
    # Smoothing blurs borders, and along one dimension the blend of two domains looks like a third.
    assert sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"]) > (0.45 if method == "search" else 0.95)
    check_result(adata)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("n_spots", "noise", "n_domains"), [(800, 1, 1), (800, 1, 13), (800, 0, 7), (20, 1, 20), (2, 1, 2), (1, 1, 1)]
)
def test_cluster_gives_exactly_the_number_asked_for(method, n_spots, noise, n_domains):
    adata = embedded(3, n_spots, noise)
    sw.tl.cluster(adata, n_domains, use_rep="z", method=method)
    assert adata.obs["domain"].nunique() == n_domains
    check_result(adata)


@pytest.mark.parametrize("method", METHODS)
def test_cluster_ignores_the_order_of_rows_and_the_form_of_the_embedding(method):
    adata, order = embedded(3, noise=1), np.random.default_rng(0).permutation(800)
    shuffled = adata[order]
    sw.tl.cluster(adata, 4, use_rep="z", method=method)
    sw.tl.cluster(shuffled, 4, use_rep="z", method=method)
    assert shuffled.obs["domain"].equals(adata.obs["domain"].iloc[order])
    for form in (sp.csr_matrix(adata.obsm["z"]), pd.DataFrame(adata.obsm["z"], adata.obs_names)):
        adata.obsm["other"] = form
        sw.tl.cluster(adata, 4, use_rep="other", method=method, key_added="again")
        assert adata.obs["again"].equals(adata.obs["domain"])


def test_cluster_takes_the_slices_from_the_run_behind_the_embedding(adata):
    adata.obs = adata.obs.rename(columns={"slice": "glass"})
    sw.tl.domains(adata, 3, slice_key="glass")
    sw.tl.cluster(adata, 4, use_rep="X_spectral", method="kmeans")
    assert adata.uns["domain"]["params"]["slice_key"] == "glass"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "no embedding 'z'"),
        (np.full((800, 2), np.nan), "NaN or infinite for 800 spots"),
        (np.full((800, 2), "a"), "only numbers"),
        (np.ones((800, 2)), "the same for all spots"),
    ],
)
def test_cluster_names_what_is_wrong_with_an_embedding(adata, values, message):
    if values is not None:
        adata.obsm["z"] = values
    with pytest.raises(ValueError, match=message):
        sw.tl.cluster(adata, 3, use_rep="z")


def test_a_split_uses_the_views_and_the_assay_of_the_first_run():
    adata = sw.datasets.simulate(400, kind="cells")
    sw.tl.domains(adata, 3, layer=False, views="cell_type")
    split = sw.tl.domains(adata, 2, restrict_to="0", key_added="part")
    assert (split.setup.layer, split.setup.views) == (False, {"cell_type": "labels"})
    sw.tl.domains(adata, 3, expression="protein")
    assert sw.tl.domains(adata, 2, restrict_to="0", key_added="part").setup.expression == "protein"


def test_new_data_are_read_as_the_training_data_were():
    adata = sw.datasets.simulate(300)
    adata.layers["raw"] = adata.X.copy()
    model = sw.tl.domains(adata, 3, layer="raw", expression="protein", slice_key=False, batch_key="slice")
    new = sw.datasets.simulate(300)
    model.annotate(new)
    assert new.uns["domain"]["params"]["expression"] == "protein"
    assert "slice_key" not in new.uns["domain"]["params"]


def test_turning_batch_correction_off_for_a_new_slice_takes_effect_after_a_corrected_call():
    adata = sw.datasets.simulate(400, batch_effect=0.6)
    old, new = (adata[adata.obs["slice"] == name].copy() for name in ("slice_0", "slice_1"))
    model = sw.tl.domains(old, 3)
    corrected = model.get_latent_representation(new)
    assert np.abs(corrected - model.get_latent_representation(new, batch_key=False)).max() > 0.05


def test_baselines_and_relabel_leave_the_users_keys_alone():
    adata = sw.datasets.simulate(200)
    sw.tl.domains(adata, 3)
    adata.obsm["X_harmony"], adata.obs["leiden"] = np.zeros((400, 2)), "mine"
    for call in (sw.comparison.harmony, sw.comparison.leiden):
        with pytest.raises(ValueError, match="not replaced"):
            call(adata, 3)
    with pytest.raises(ValueError, match="not replaced"):
        sw.tl.relabel(adata, {"0": "a"}, key_added="leiden")
    assert not adata.obsm["X_harmony"].any()
    assert "X_leiden" not in adata.obsm
    assert set(adata.obs["leiden"]) == {"mine"}
