"""Features of the tissue image."""

import json
import sys

import anndata as ad
import mudata
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial import KDTree

import spotweave as sw
from spotweave.cli import main

SCALES = {"slice_0": 0.1, "slice_1": 0.15}


def stained(n_spots):
    """Two slices whose rows interleave. Their images are darker in the layer that RNA does not show."""
    adata, rng = (
        sw.datasets.simulate(n_spots, n_genes=60, n_domains=3, depth=300, protein=True),
        np.random.default_rng(0),
    )
    del adata.obsm["protein"]
    adata.uns["spatial"] = {}
    for name, rows in adata.obs.groupby("slice", observed=True).indices.items():
        xy = adata.obsm["spatial"][rows] = adata.obsm["spatial"][rows] - adata.obsm["spatial"][rows].min(0) + 80
        width, height = ((xy.max(0) + 80) * SCALES[name]).astype(int)
        nearest = KDTree(xy * SCALES[name]).query(np.indices((width, height)).T)[1]
        dark = (adata.obs["annotation"].to_numpy()[rows] == "region_1")[nearest]
        image = (rng.integers(100, 220, (height, width, 3)) - 25 * dark[..., None]).astype(np.uint8)
        factors = {"tissue_hires_scalef": SCALES[name], "spot_diameter_fullres": 55.0}
        adata.uns["spatial"][name] = {"images": {"hires": image}, "scalefactors": factors}
    return adata[rng.permutation(adata.n_obs)].copy()


@pytest.fixture
def adata():
    return stained(12)


def crop(adata, row, spot_scale=1):
    name = adata.obs["slice"].iloc[row]
    (x, y), radius = (adata.obsm["spatial"][row] * SCALES[name]).astype(int), int(55 * SCALES[name] * spot_scale / 2)
    return adata.uns["spatial"][name]["images"]["hires"][y - radius : y + radius + 1, x - radius : x + radius + 1]


def test_each_spot_gets_the_features_of_its_own_crop(adata, tmp_path):
    adata.obs_names = ["same"] * adata.n_obs
    sw.tl.image_features(adata, features=["summary", "histogram", "texture"], spot_scale=2)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    features = ad.read_h5ad(tmp_path / "saved.h5ad").obsm["histology"]
    green = [crop(adata, row, 2)[..., 1].astype(float) for row in range(adata.n_obs)]
    np.testing.assert_allclose(features["summary_ch-1_mean"], [part.mean() for part in green], rtol=1e-5)
    np.testing.assert_array_equal(features["histogram_ch-1_bin-4"], [(part // 25.5 == 4).sum() for part in green])
    contrast = [np.square(np.diff(part)).mean() for part in green]
    np.testing.assert_allclose(features["texture_ch-1_contrast_dist-1_angle-0.00"], contrast, rtol=1e-5)


def test_other_forms_of_the_same_data_give_the_same_features(adata):
    sw.tl.image_features(adata)
    one = adata[adata.obs["slice"] == "slice_1"].copy()
    expected, images = one.obsm.pop("histology"), one.uns["spatial"]["slice_1"]["images"]
    images["hires"] = np.dstack([images["hires"] / 255, np.ones(images["hires"].shape[:2])]).astype(np.float32)
    mdata = mudata.MuData({"rna": one.copy()})
    for data in (one, mdata):
        sw.tl.image_features(data, slice_key=False if data is one else "slice")
        assert data.obsm["histology"].equals(expected)
    images["hires"] = images["hires"][..., 0]
    sw.tl.image_features(one)
    np.testing.assert_array_equal(one.obsm["histology"]["summary_ch-2_std"], expected["summary_ch-0_std"])


def test_a_spot_outside_the_image_is_unmeasured_and_one_at_its_edge_is_not_darkened(adata, caplog):
    adata.obsm["spatial"][:2] = [[-50, 10], [0, 0]]
    sw.tl.image_features(adata)
    assert list(adata.obsm["histology"].isna().any(axis=1)) == [True] + [False] * 23
    assert adata.obsm["histology"]["summary_ch-0_quantile-0.1"].iloc[1] >= 75
    assert "1 spots" in caplog.text
    sw.tl.domains(adata, 2, views="histology")
    assert adata.obs["domain"].notna().all()


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda data: data.uns.pop("spatial"), {}, "holds no image"),
        (lambda data: data.uns["spatial"].pop("slice_1"), {}, r"\['slice_1'\] .* have no library"),
        (lambda data: data.uns["spatial"]["slice_1"].pop("images"), {}, "needs images"),
        (lambda data: data.obsm.update(spatial=data.obsm["spatial"] * 50), {}, "outside its image"),
        (len, {"features": "colour"}, "features must be among"),
        (len, {"spot_scale": 0}, "spot_scale must"),
        (len, {"key_added": "spatial"}, "not name the coordinates"),
    ],
)
def test_bad_input_is_refused(adata, damage, options, message):
    damage(adata)
    with pytest.raises(ValueError, match=message):
        sw.tl.image_features(adata, **options)
    assert list(adata.obsm) == ["spatial"]


def test_the_command_line_finds_and_predicts_a_domain_that_only_the_image_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adata = stained(900)
    for name in SCALES:
        adata[adata.obs["slice"] == name].copy().write_h5ad(f"{name}.h5ad")
    for command, out in (("run slice_0.h5ad -k 3 --view histology", "a"), ("predict a slice_1.h5ad", "b")):
        result = CliRunner().invoke(main, f"{command} --out {out} --no-report")
        assert result.exit_code == 0, result.output
        obs = ad.read_h5ad(f"{out}/result.h5ad").obs
        assert sw.metrics.ari(obs["annotation"], obs["domain"]) > 0.7


def tiny_network(folder, kind):
    transformers = pytest.importorskip("transformers")
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8, "image_size": 64}
        config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2] * 3})
    )
    return model


@pytest.mark.parametrize("kind", ["resnet", "dinov2", "vit"])
def test_a_network_sees_each_crop_resized_and_normalised(adata, tmp_path, kind):
    model, state = tiny_network(tmp_path, kind), torch.get_rng_state()
    sw.tl.image_features(adata, network=tmp_path, input_size=32)
    assert torch.equal(state, torch.get_rng_state())
    for row in range(adata.n_obs):
        pixels = torch.tensor((crop(adata, row) / 255 - [0.4, 0.5, 0.6]) / 0.2).float().permute(2, 0, 1)
        pixels = torch.nn.functional.interpolate(pixels[None], 32, mode="bilinear")
        output = model(pixels, **({"interpolate_pos_encoding": True} if kind == "vit" else {}))
        expected = output.pooler_output.ravel() if kind == "resnet" else output.last_hidden_state[0].mean(0)
        np.testing.assert_allclose(adata.obsm["histology"][row], expected.detach(), atol=1e-4)


def test_pickled_weights_are_not_opened(adata, tmp_path):
    torch.save(tiny_network(tmp_path, "resnet").state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="safetensors"):
        sw.tl.image_features(adata, network=tmp_path)


def test_a_missing_extra_is_named(adata, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"spotweave\[histology\]"):
        sw.tl.image_features(adata, network=tmp_path)


def test_summary_alone_is_that_of_squidpy(adata):
    sw.tl.image_features(adata)
    sw.tl.image_features(adata, features=["summary", "histogram"], key_added="squidpy")
    ours, theirs = adata.obsm["histology"], adata.obsm["squidpy"].filter(like="summary")
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
