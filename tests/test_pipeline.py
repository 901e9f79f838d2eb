"""The pipeline's rules: each stage runs once, states are frozen, and one rule tells the training data."""

import ast
import dataclasses
import re
from collections import Counter
from contextvars import Context
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import squidpy as sq
import torch
from scvi.module.base import BaseModuleClass
from threadpoolctl import threadpool_info, threadpool_limits

import spotweave as sw
from spotweave.data import threads
from spotweave.embed import Projection
from spotweave.integrate import Integration
from spotweave.partition import EnsembleSettings, Partition
from spotweave.pipeline import PipelineSettings
from spotweave.smooth import Smoother, SmoothingSettings

SLICES = sw.datasets.simulate(300, n_slices=3, n_genes=60, n_domains=3, depth=200)
TISSUE, NEW = SLICES[:600].copy(), SLICES[600:].copy()
SOURCE = Path(sw.__file__).parent
DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def adata():
    return TISSUE.copy()


@pytest.fixture
def calls(monkeypatch):
    counter = Counter()

    def count(stage, name):
        original = getattr(stage, name)
        monkeypatch.setattr(stage, name, lambda *args: counter.update([f"{stage.__name__}.{name}"]) or original(*args))

    for stage in (Projection, Integration, Smoother, Partition):
        count(stage, "fit_transform")
        count(stage, "transform")
    return counter


def test_each_stage_runs_once(adata, calls):
    stages = ["Projection", "Integration", "Smoother", "Partition"]
    model = sw.tl.domains(adata, 3)
    # The partition labels its own spots with the rule that labels any.
    assert calls == {f"{stage}.fit_transform": 1 for stage in stages} | {"Partition.transform": 1}
    calls.clear()
    model.annotate(NEW.copy())
    assert calls == {f"{stage}.transform": 1 for stage in stages}
    calls.clear()
    model.predict(), model.annotate(), model.get_latent_representation(), model.get_normalized_expression()
    assert not calls
    sw.tl.cluster(adata, 3, use_rep="X_spectral")
    assert calls == {f"{stage}.fit_transform": 1 for stage in stages[1:]} | {"Partition.transform": 1}


def states(value):
    if dataclasses.is_dataclass(value):
        yield value
        value = list(vars(value).values())
    if isinstance(value, list):
        for item in value:
            yield from states(item)


def test_all_that_a_model_learned_is_frozen(adata, model_options):
    fit = sw.tl.domains(adata, 3, views="cell_type", **model_options)._fit
    found = list(states(fit))
    assert len(found) > 15 and all(state.__dataclass_params__.frozen for state in found)


def test_the_training_data_get_their_trained_domains_and_any_other_are_transformed(adata, model_options):
    model = sw.tl.domains(adata, 3, **model_options)
    trained = model.predict(soft=True)
    pd.testing.assert_frame_equal(model.predict(model.adata, soft=True), trained)
    pd.testing.assert_frame_equal(model.predict(TISSUE[::-1], soft=True), trained[::-1])
    adata.X = adata.X[np.random.default_rng(0).permutation(600)]
    pd.testing.assert_frame_equal(model.predict(soft=True), trained)
    assert np.mean(model.predict(adata) == trained.idxmax(axis=1)) < 0.7


def rename(adata):
    adata.obs_names = "spot_" + adata.obs_names


def flip(adata):
    adata.obsm["spatial"] *= -1


def rename_slices(adata):
    adata.obs["slice"] = adata.obs["slice"].cat.rename_categories(["b", "a"])


def reset_names(adata):
    adata.obs_names = [str(row) for row in range(adata.n_obs)]


@pytest.mark.parametrize("change", [rename, flip, rename_slices, reset_names])
def test_own_spots_are_found_again_after_changes_in_place(adata, change):
    model = sw.tl.domains(adata, 3)
    adata._inplace_subset_obs(np.random.default_rng(0).permutation(600)[:400])
    change(adata)
    assert model.predict().equals(adata.obs["domain"])


def test_own_spots_that_cannot_be_found_again_are_refused(adata):
    model = sw.tl.domains(adata, 3)
    rename(adata), flip(adata)
    with pytest.raises(ValueError, match=r"not trained on.*model\.predict\(adata\)"):
        model.predict()


def test_the_constants_are_saved_with_the_model(adata, tmp_path):
    settings = PipelineSettings(smoothing=SmoothingSettings(wide_share=0.9), ensemble=EnsembleSettings(n_voters=2))
    model = sw.tl.domains(adata, 3, model_kwargs={"pipeline": settings})
    model.save(tmp_path)
    loaded = sw.model.load(tmp_path, adata)
    assert loaded._fit.settings == settings
    np.testing.assert_array_equal(loaded.get_latent_representation(NEW), model.get_latent_representation(NEW))
    assert len(loaded.fit_domains(4)._fit.division.partition.classifier.weights) == 2


def test_the_manual_names_each_field_of_the_file(adata, model_options, tmp_path):
    sw.tl.domains(adata, "auto", views="cell_type", **model_options).save(tmp_path)
    names = []
    with h5py.File(tmp_path / "model.h5") as file:
        assert file.attrs["format_version"] == 2
        file["fit"].visit(names.append)
    # Tables and networks have names of their own, and the constants are those of the settings.
    own = (re.sub(r"(history|scores|levels|network|settings|plan|request)/.*", r"\1", name) for name in names)
    fields = {part for name in own for part in name.split("/") if not part.isdigit()}
    assert not fields - set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (DOCS / "format.md").read_text()))))


@pytest.mark.parametrize("name", ["sthgcl", "dmgcn"])
def test_a_neural_model_has_its_trained_module(adata, name, tmp_path):
    model = sw.tl.domains(adata, 3, model=name, train_kwargs={"max_epochs": 5, "progress_bar": False})
    before = {key: values.clone() for key, values in model.module.state_dict().items()}
    model.save(tmp_path)
    loaded = sw.model.load(tmp_path)
    assert isinstance(loaded.module, BaseModuleClass) and not loaded.module.training
    torch.testing.assert_close(loaded.module.state_dict(), before, rtol=0, atol=0)
    model.train(10, progress_bar=False)
    assert any(not torch.equal(values, before[key]) for key, values in model.module.state_dict().items())


def test_squidpy_builds_the_graph_that_domains_are_found_on(adata):
    adata = adata[np.random.default_rng(0).permutation(600)[:500]].copy()
    adata.obs["slice"] = pd.Categorical(["tiny"] * 3 + list(adata.obs["slice"][3:]))
    theirs = adata.copy()
    sq.gr.spatial_neighbors_from_builder(theirs, sw.graph.NeighborBuilder(), library_key="slice")
    sw.tl.domains(adata, 3)
    assert adata.uns["spatial_neighbors"] == theirs.uns["spatial_neighbors"]
    for key in ("spatial_connectivities", "spatial_distances"):
        np.testing.assert_allclose(adata.obsp[key].toarray(), theirs.obsp[key].toarray(), rtol=1e-6)


def test_our_earlier_graph_is_replaced_and_the_users_is_not(adata):
    sw.tl.domains(adata, 3)
    adata.obsm["spatial"] = (
        np.random.default_rng(0).permutation(adata.obsm["spatial"].reshape(2, 300, 2), 1).reshape(-1, 2)
    )
    sw.tl.domains(adata, 3)
    assert (adata.obsp["spatial_connectivities"] != adata.obsp["spotweave_connectivities"]).nnz == 0
    sq.gr.spatial_neighbors_from_builder(adata, sw.graph.NeighborBuilder(12), library_key="slice")
    sw.tl.domains(adata, 3)
    assert adata.uns["spatial_neighbors"]["params"]["n_neighbors"] == 12
    assert adata.obsp["spatial_connectivities"].sum(1).min() >= 12


def test_views_are_recorded_as_data_and_a_split_uses_them_again(tmp_path):
    adata = sw.datasets.simulate(400, protein=True)
    adata.obsm["CD (adt), v2"] = adata.obsm.pop("protein")
    views = {"cell_type": "labels", "CD (adt), v2": "protein"}
    model = sw.tl.domains(adata, 3, views=views, layer=False)
    adata.write_h5ad(tmp_path / "result.h5ad")
    adata = ad.read_h5ad(tmp_path / "result.h5ad")
    params = adata.uns["domain"]["params"]
    assert params["views"] == views and params["view_weights"] == model.get_view_weights().to_dict()
    assert list(sw.tl.domains(adata, 2, restrict_to="0").setup.views.items()) == list(views.items())


def test_no_private_import_crosses_a_package():
    crossing = []
    for path in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                package = "spotweave." * bool(node.level) + (node.module or "")
                names = [f"{package}.{alias.name}" for alias in node.names]
            else:
                continue
            crossing += [(path.name, name) for name in names if name.startswith("spotweave") and "._" in name]
    assert not crossing


def test_a_slash_in_the_name_of_a_view_survives_a_file(adata, tmp_path):
    adata.obs["T/B cell"] = adata.obs.pop("cell_type")
    sw.tl.domains(adata, 3, views="T/B cell")
    column = adata.obs.pop("T/B cell")
    adata.write_h5ad(tmp_path / "result.h5ad")
    adata = ad.read_h5ad(tmp_path / "result.h5ad")
    adata.obs["T/B cell"] = column
    assert sw.tl.domains(adata, 2, restrict_to="0").setup.views == {"T/B cell": "labels"}


def test_spots_that_were_dropped_take_no_part_in_new_domains_and_the_graph_follows_the_rest(adata):
    model = sw.tl.domains(adata, 3)
    adata._inplace_subset_obs((adata.obs["domain"] != "0").to_numpy())
    adata.obsm["spatial"] *= 10
    model.fit_domains(3).annotate()
    assert adata.obs["domain"].value_counts().min() > 20
    graph = adata.obsp["spotweave_distances"].tocoo()
    xy = adata.obsm["spatial"]
    np.testing.assert_allclose(graph.data, np.linalg.norm(xy[graph.row] - xy[graph.col], axis=1), rtol=1e-3)


def test_calls_that_overlap_give_the_matrix_libraries_their_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = threads(None), threads(None)
        contexts = Context(), Context()
        contexts[0].run(first.__enter__), contexts[1].run(second.__enter__)
        contexts[0].run(first.__exit__, None, None, None)
        assert 1 in counts()
        contexts[1].run(second.__exit__, None, None, None)
        assert counts() == {2}
