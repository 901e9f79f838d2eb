"""The interface that all models share."""

import copy
import gc
import pickle
import weakref

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
import squidpy as sq
from scvi.model.base import BaseModelClass

import spotweave as sw

K = 4
SLICES = sw.datasets.simulate(400, n_slices=3, n_genes=80, n_domains=K, depth=200)
TISSUE, NEW = SLICES[:800].copy(), SLICES[800:].copy()


@pytest.fixture
def adata():
    return TISSUE.copy()


@pytest.fixture
def new():
    return NEW.copy()


@pytest.fixture(scope="module")
def trained(model_options):
    return sw.tl.domains(TISSUE.copy(), K, slice_key="slice", **model_options)


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def agreement(first, second):
    return np.mean(np.asarray(first) == np.asarray(second))


def normalise(data):
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)


def test_the_steps_one_by_one_equal_the_single_call(trained, adata, new, model_options):
    model_class = type(trained)
    adata.layers["counts"] = adata.X.copy()
    normalise(adata)
    model_class.setup_anndata(adata, layer="counts", slice_key="slice")
    model = model_class(adata)
    assert isinstance(model, BaseModelClass) == (model_options["model"] != "spectral") and not model.is_trained
    with pytest.raises(RuntimeError, match="Train the model first"):
        model.get_latent_representation()
    model.train(**model_options["train_kwargs"])
    with pytest.raises(RuntimeError, match="fit_domains"):
        model.predict()
    np.testing.assert_array_equal(model.get_latent_representation(), trained.adata.obsm[model.embedding_key])
    model.fit_domains(n_domains=K)
    assert list(adata.obs) == list(TISSUE.obs) and list(adata.obsm) == ["spatial"] and not adata.obsp
    pd.testing.assert_series_equal(model.predict(), trained.adata.obs["domain"])
    new.obs["domain"] = model.predict(new)
    pd.testing.assert_series_equal(new.obs["domain"], trained.predict(new))


@pytest.mark.filterwarnings("ignore")
def test_the_result_goes_on_into_squidpy_and_scanpy(model):
    adata = model.adata
    sw.pl.domains(adata)
    plt.close("all")
    sq.gr.nhood_enrichment(adata, cluster_key="domain", n_perms=20, seed=0, show_progress_bar=False)
    assert (adata.uns["domain_nhood_enrichment"]["zscore"].argmax(1) == np.arange(K)).all()
    normalise(adata)
    sc.tl.rank_genes_groups(adata, "domain")
    assert adata.uns["rank_genes_groups"]["names"].dtype.names == ("0", "1", "2", "3")


@pytest.mark.filterwarnings("ignore")
def test_the_result_survives_both_file_formats(model, tmp_path, contents):
    model.fit_domains("auto").annotate(key_added="auto")
    model.adata.write_h5ad(tmp_path / "result.h5ad")
    model.adata.write_zarr(tmp_path / "result.zarr")
    for read in (ad.read_h5ad(tmp_path / "result.h5ad"), ad.read_zarr(tmp_path / "result.zarr")):
        assert contents(read) == contents(model.adata)
        model.annotate(read)


def test_the_users_data_are_unchanged(adata, model_options, contents):
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    adata.layers["counts"], adata.raw = adata.X.copy(), adata.copy()
    adata.obs["_scvi_batch"], adata.obs["note"] = 7, "text"
    adata.obsp["spatial_connectivities"] = sp.eye(adata.n_obs, format="csr")
    adata.obsm["X_spectral"], adata.uns["spectral_eigenvalue"] = np.ones((adata.n_obs, 2)), np.ones(2)
    adata.uns["_scvi_uuid"] = "theirs"
    before = adata.copy()
    sw.tl.domains(adata, K, **model_options)
    embedding = adata.uns.pop("domain")["params"]["use_rep"]
    del adata.obs["domain"], adata.obs["domain_confidence"], adata.obsm["domain_probabilities"], adata.obsm[embedding]
    del adata.obsm[f"{embedding}_integrated"], adata.obsp["spotweave_connectivities"], adata.obsp["spotweave_distances"]
    adata.varm.pop(embedding, None)
    assert contents(adata) == contents(before)


def test_labels_probabilities_and_record_agree(trained, model_options):
    adata, soft = trained.adata, trained.predict(soft=True)
    np.testing.assert_array_equal(soft, adata.obsm["domain_probabilities"])
    assert agreement(soft.idxmax(axis=1), adata.obs["domain"]) == 1
    params = adata.uns["domain"]["params"]
    assert {"model": model_options["model"], "n_domains": K, "slice_key": "slice", "seed": 0}.items() <= params.items()
    assert adata.uns["domain"]["versions"]["spotweave"] == sw.__version__


def test_history_holds_finite_curves(trained):
    assert trained.history
    for curve in trained.history.values():
        assert curve.shape[1] == 1 and len(curve) > 1 and np.isfinite(curve.to_numpy(float)).all()


def test_another_number_needs_no_training(model, monkeypatch):
    monkeypatch.setattr("spotweave.data.Tissue.read", None)
    model.fit_domains(6).annotate(key_added="finer")
    assert model.adata.obs[["domain", "finer"]].nunique().tolist() == [K, 6]
    model.predict()
    pd.testing.assert_series_equal(model.fit_domains(K).predict(), model.adata.obs["domain"])


def test_the_users_graph_replaces_ours(adata, model_options):
    sq.gr.spatial_neighbors_knn(adata, n_neighs=10, library_key="slice", key_added="mine")
    theirs = adata.obsp["mine_connectivities"].copy()
    model = sw.tl.domains(adata, K, graph_key="mine", **model_options)
    assert ((adata.obsp["spotweave_connectivities"] > 0) != (theirs + theirs.T > 0)).nnz == 0
    assert sw.metrics.ari(adata.obs["annotation"], adata.obs["domain"]) > 0.6
    rewired, order = adata.copy(), np.random.default_rng(0).permutation(400)
    rewired.obsp["mine_connectivities"] = theirs[:, np.append(order, order + 400)]
    # A spot's own counts still say much about its domain, so not all is lost with its neighbours.
    assert agreement(model.predict(rewired), adata.obs["domain"]) < 0.9
    assert agreement(model.predict(adata[1:].copy()), adata.obs["domain"][1:]) > 0.95


def test_batches_are_corrected_unless_told_otherwise(model_options):
    adata = sw.datasets.simulate(400, n_genes=80, n_domains=K, depth=200, batch_effect=0.6)
    sw.tl.domains(adata, 2, batch_key=False, key_added="uncorrected", **model_options)
    sw.tl.domains(adata, 2, **model_options)
    assert sw.metrics.ari(adata.obs["slice"], adata.obs["uncorrected"]) > 0.9
    assert sw.metrics.ari(adata.obs["slice"], adata.obs["domain"]) < 0.05


def test_a_new_slice_gets_the_known_domains(trained, new, contents):
    known = pd.crosstab(trained.adata.obs["domain"], TISSUE.obs["annotation"]).idxmax(axis=1).to_dict()
    before = trained.get_latent_representation()
    assert agreement(trained.predict(new).map(known), new.obs["annotation"]) > 0.75
    assert contents(new) == contents(NEW)
    np.testing.assert_array_equal(trained.get_latent_representation(), before)
    trained.annotate(new)
    assert agreement(new.obs["domain"], trained.predict(NEW)) == 1
    assert new.obsm[trained.embedding_key].shape == (400, before.shape[1])


def test_new_genes_are_matched_by_name(trained, new, notices):
    expected = trained.predict(new)
    extra = new[:, :20].copy()
    extra.var_names = "extra_" + extra.var_names
    wider = ad.concat([extra, new[:, ::-1]], axis=1, merge="first")
    assert agreement(trained.predict(wider), expected) == 1 and not notices()
    assert agreement(trained.predict(new[:, 10:]), expected) > 0.8
    assert "lacks 10 of the model's 80 genes" in notices()[0]
    with pytest.raises(ValueError, match=r"Too few genes are shared.*10 of the 80"):
        trained.predict(new[:, :10])


@pytest.mark.filterwarnings("ignore:zero-centering")
def test_a_new_slice_may_be_logged_but_not_scaled(trained, new):
    expected, new.layers["umi"] = trained.predict(new), new.X.copy()
    normalise(new)
    assert agreement(trained.predict(new), expected) > 0.98
    sc.pp.scale(new)
    with pytest.raises(ValueError, match=r"trained on 'counts'.*layer='umi'"):
        trained.predict(new)
    assert agreement(trained.predict(new, layer="umi"), expected) == 1
    with pytest.raises(TypeError, match="slices"):
        trained.predict(new, slices="slice")


def test_tissue_unlike_any_domain_gets_low_confidence(trained, new):
    xy = new.obsm["spatial"]
    distances = np.linalg.norm(xy - xy.mean(0), axis=1)
    inside, counts = distances < np.quantile(distances, 0.25), new.X.toarray()
    counts[inside] = counts[inside][:, np.random.default_rng(0).permutation(new.n_vars)]
    new.X = counts
    trained.annotate(new)
    confidence = new.obs["domain_confidence"]
    assert confidence[inside].median() < 0.5 < confidence[~inside].median()


def test_denoised_expression_is_on_the_scale_of_counts(trained):
    denoised, totals = trained.get_normalized_expression(), np.asarray(TISSUE.X.sum(1))
    measured = TISSUE.to_df()[denoised.columns] / totals * np.median(totals)
    np.testing.assert_allclose(denoised.mean(), measured.mean(), rtol=0.25)
    assert (denoised.std() < measured.std()).all() and denoised.index.equals(TISSUE.obs_names)
    some = trained.get_normalized_expression(gene_list=["gene_9", "gene_2"], indices=[700, 3])
    pd.testing.assert_frame_equal(some, denoised.iloc[[700, 3]][["gene_9", "gene_2"]], rtol=1e-3)
    with pytest.raises(ValueError, match="MBP"):
        trained.get_normalized_expression(gene_list=["MBP"])
    with pytest.raises(IndexError, match="positions below 800"):
        trained.get_latent_representation(indices=["AAAC-1"])


def test_normalising_in_place_changes_no_result(model):
    labels, denoised = model.predict(), model.get_normalized_expression()
    normalise(model.adata)
    pd.testing.assert_series_equal(model.predict(), labels)
    pd.testing.assert_frame_equal(model.get_normalized_expression(), denoised, rtol=0.01)


def test_rows_reordered_or_dropped_in_place_keep_their_domains(model):
    labels, latent = model.predict(), model.get_latent_representation()
    denoised = model.get_normalized_expression()
    order = np.random.default_rng(0).permutation(800)
    model.adata._inplace_subset_obs(order)
    assert agreement(model.predict(), labels.iloc[order]) == 1
    np.testing.assert_array_equal(model.get_latent_representation(), latent[order])
    np.testing.assert_allclose(model.get_normalized_expression(), denoised.iloc[order], rtol=1e-4)
    sc.pp.filter_cells(model.adata, min_counts=130)
    normalise(model.adata)
    kept = model.adata.obs_names
    assert len(kept) < 780 and agreement(model.predict(), labels[kept]) == 1
    # Denoising draws on a spot's neighbours, of which some are gone.
    assert model.get_normalized_expression().corrwith(denoised.loc[kept]).median() > 0.85
    model.annotate(key_added="again")
    assert model.adata.obs["again"].equals(model.adata.obs["domain"])
    assert model.adata.obsp["spotweave_distances"].shape == (len(kept), len(kept))
    assert model.fit_domains(3).predict().nunique() == 3


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_swapping_slices_with_the_same_barcodes_and_grid_is_noticed(adata, model_options):
    adata.obs_names, adata.obsm["spatial"][400:] = [*adata.obs_names[:400]] * 2, adata.obsm["spatial"][:400]
    model, swap = sw.tl.domains(adata, K, **model_options), np.roll(np.arange(800), 400)
    adata._inplace_subset_obs(swap)
    assert agreement(model.predict(), adata.obs["domain"]) == 1


def test_a_pickled_model_predicts_the_same(trained):
    twin = pickle.loads(pickle.dumps(trained))
    pd.testing.assert_frame_equal(twin.predict(soft=True), trained.predict(soft=True))
    pd.testing.assert_frame_equal(twin.predict(NEW, soft=True), trained.predict(NEW, soft=True))


def test_dropping_the_model_frees_the_data(model_options):
    adata = TISSUE.copy()
    alive = weakref.ref(adata)
    sw.tl.domains(adata, K, **model_options)
    del adata
    gc.collect()
    assert alive() is None


def test_inherited_methods_work_or_say_why_not(model, capsys):
    model.view_anndata_setup()
    model.view_setup_method_args()
    printed = capsys.readouterr().out
    assert "'slice_key': 'slice'" in printed and "n_slice: 2" in printed and "Trained" in repr(model)
    assert model.get_setup_arg("slice_key") == "slice"
    if isinstance(model, BaseModelClass):
        assert model.get_state_registry("slice").n_slice == 2 and model.adata_manager.adata is model.adata
    public = {name for name in vars(BaseModelClass) if not name.startswith("_") and hasattr(model, name)}
    values = {name: getattr(model, name) for name in public}
    working = {"train", "save", "load", "setup_anndata", "register_manager", "get_normalized_expression"}
    working |= {"view_anndata_setup", "view_setup_method_args", "get_setup_arg", "get_state_registry"}
    for name in public - working:
        if callable(values[name]):
            with pytest.raises(NotImplementedError, match="does not apply"):
                values[name]("folder")
    with pytest.raises(NotImplementedError, match="predict"):
        model.adata = NEW


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


STAGES = [
    "spotweave.data._scan._scan_chunk",
    "spotweave.smooth.Smoother.fit_transform",
    "spotweave.partition.Classifier.reordered",
    "spotweave.graph._spatial.edge_lengths",
]


@pytest.mark.parametrize("stage", STAGES)
def test_an_interrupted_run_leaves_the_data_as_they_were(model, model_options, stage, monkeypatch, contents):
    before = model.adata.copy()
    monkeypatch.setattr(stage, interrupt)
    with pytest.raises(KeyboardInterrupt):
        sw.tl.domains(model.adata, 3, seed=1, **model_options)
    assert contents(model.adata) == contents(before)


def test_interrupted_training_leaves_the_model_as_it_was(model, model_options, monkeypatch):
    before = model.predict(NEW, soft=True)
    closed_form = model_options["model"] == "spectral"
    with monkeypatch.context() as patch:
        patch.setattr("spotweave.smooth.Smoother.fit_transform" if closed_form else "torch.Tensor.backward", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.train(seed=1, **model_options["train_kwargs"])
    pd.testing.assert_frame_equal(model.predict(NEW, soft=True), before)
