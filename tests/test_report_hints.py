"""What the report works out for its map: the spots, the places that need a hint, and the command to run."""

import base64
import html
import json
import re
import zlib

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import spotweave as sw
from spotweave.reporting import _viewer

TYPES = {"row_step": "<i4", "confidence": "u1", "is_typical": "u1"}


def stripes(n_slices=1):
    """Slices of 80 by 80 sure spots, in four upright domains."""
    xy = np.tile(np.mgrid[:80, :80].reshape(2, -1).T, (n_slices, 1))
    obs = pd.DataFrame({"slice": np.arange(len(xy)) // 6400, "domain": xy[:, 0] // 20}).astype("category")
    obs["domain_confidence"] = 0.95
    return ad.AnnData(obs=obs.rename(index=str), obsm={"spatial": xy.astype(float)})


def make_unsure(adata, centre, radius, slice_name=0):
    is_near = np.linalg.norm(adata.obsm["spatial"] - centre, axis=1) <= radius
    rows = is_near & (adata.obs["slice"] == slice_name)
    adata.obs.loc[rows, "domain_confidence"] = 0.4
    return rows


def guided_by(adata, hints):
    adata.obs["drawn"] = pd.Categorical(hints)
    adata.uns["domain"] = {"params": {"n_domains": 4, "slice_key": "slice", "labels_key": "drawn"}}


def page_of(adata, folder):
    return sw.report(adata, folder / "report.html", overwrite=True).read_text(encoding="utf-8")


def viewer_of(adata, folder):
    """The map's data, and its spots as a table whose index is their row."""
    data = json.loads(re.search(r'id="viewer-data">(.*?)</script>', page_of(adata, folder))[1])
    columns = {name: zlib.decompress(base64.b64decode(text)) for name, text in data["spots"].items()}
    spots = pd.DataFrame({name: np.frombuffer(raw, TYPES.get(name, "<u2")) for name, raw in columns.items()})
    return data, spots.set_index(spots["row_step"].cumsum())


def places_of_marks(data):
    maps = [data["maps"][mark["map"]] for mark in data["marks"]]
    steps = [np.array([mark["x"], mark["y"]]) for mark in data["marks"]]
    return np.array([panel["corner"] + panel["step"] * xy for panel, xy in zip(maps, steps, strict=True)])


def test_the_page_holds_every_spot_where_it_is(tmp_path):
    adata = stripes(2)[np.random.default_rng(0).permutation(12_800)].copy()
    adata.obsm["spatial"] = adata.obsm["spatial"] * [3.7, 1.1] - 1e6
    adata.obs.loc["7", ["domain", "domain_confidence"]] = np.nan
    data, spots = viewer_of(adata, tmp_path)
    assert list(adata.obs["slice"].iloc[spots.index]) == [0] * 6400 + [1] * 6400
    spots = spots.sort_index()
    step = data["maps"][0]["step"]
    assert np.abs(data["maps"][0]["corner"] + step * spots[["x", "y"]] - adata.obsm["spatial"]).max(axis=None) < step
    assert step < 79 * 3.7 / 60_000
    assert list(spots["domain"]) == list(adata.obs["domain"].cat.codes + 1)
    assert spots["confidence"].value_counts().to_dict() == {95: 12_799, 255: 1}


def test_marks_are_on_large_unsure_areas_and_not_on_specks(tmp_path):
    adata = stripes()
    adata.obs.iloc[::97, 2] = 0.5
    make_unsure(adata, (10, 60), 4)
    make_unsure(adata, (50, 20), 8)
    data, _ = viewer_of(adata, tmp_path)
    assert np.abs(places_of_marks(data) - [(50, 20), (10, 60)]).max() < 4
    assert [mark["domain"] for mark in data["marks"]] == [3, 1]
    assert data["marks"][0]["radius"] * data["maps"][0]["step"] == pytest.approx(8, abs=1.5)


def test_a_faintly_unsure_area_is_found_among_noisy_cells(tmp_path):
    rng = np.random.default_rng(0)
    xy = rng.random((150_000, 2))
    is_unsure = np.linalg.norm(xy - (0.7, 0.3), axis=1) < 0.1
    obs = pd.DataFrame({"domain": xy[:, 0] > 0.5, "domain_confidence": rng.uniform(0.3, 1, len(xy)) - 0.1 * is_unsure})
    data, _ = viewer_of(ad.AnnData(obs=obs.rename(index=str), obsm={"spatial": xy}), tmp_path)
    assert np.linalg.norm(places_of_marks(data)[0] - (0.7, 0.3)) < 0.1


def test_marks_are_spread_over_domains_and_slices(tmp_path):
    adata = stripes(2)
    for y in range(7, 80, 13):
        make_unsure(adata, (30, y), 4.5)
    make_unsure(adata, (70, 40), 4)
    make_unsure(adata, (10, 40), 3, slice_name=1)
    marks = viewer_of(adata, tmp_path)[0]["marks"]
    assert {(mark["map"], mark["domain"]) for mark in marks[:3]} == {(0, 2), (0, 4), (1, 1)}


def test_an_area_within_the_ring_of_another_gets_no_mark(tmp_path):
    adata = stripes()
    make_unsure(adata, (30, 30), 14)
    x, y = adata.obsm["spatial"].T
    adata.obs.loc[(x >= 39) & (x < 42), "domain_confidence"] = 0.95
    adata.obs.loc[(x >= 42) & (x < 48) & (abs(y - 30) < 8), "domain_confidence"] = 0.4
    assert len(viewer_of(adata, tmp_path)[0]["marks"]) == 1


def test_sure_or_hinted_tissue_gets_no_mark(tmp_path):
    adata = stripes()
    assert viewer_of(adata, tmp_path)[0]["marks"] == []
    guided_by(adata, np.where(make_unsure(adata, (50, 20), 8), "2", None))
    assert viewer_of(adata, tmp_path)[0]["marks"] == []


def test_typical_spots_are_sure_and_spread_over_each_domain(tmp_path):
    adata = stripes(2)
    adata.obs["domain_confidence"] = np.random.default_rng(0).random(adata.n_obs)
    _, spots = viewer_of(adata, tmp_path)
    rows = spots.index[spots["is_typical"] == 1]
    typical = adata.obs.iloc[rows].assign(half=adata.obsm["spatial"][rows, 1] // 40)
    assert typical["domain_confidence"].min() > 0.45
    sizes = typical.groupby(["domain", "slice", "half"], observed=False).size()
    assert len(sizes) == 16
    assert sizes.between(12, 18).all()


def test_earlier_hints_keep_their_names_and_colours(tmp_path):
    adata = stripes()
    guided_by(adata, ["3", "vessel", *[None] * 6398])
    adata.uns["drawn_colors"] = ["black", "red"]
    data, spots = viewer_of(adata, tmp_path)
    assert data["classes"][4:] == [{"name": "vessel", "color": "#ff0000"}]
    assert spots.loc[spots["hint"] > 0, "hint"].to_dict() == {0: 4, 1: 5}
    del adata.obs["drawn"]
    assert not viewer_of(adata, tmp_path)[1]["hint"].any()


def test_too_many_spots_are_sampled_but_hints_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(_viewer, "MOST_SPOTS", 3000)
    adata = stripes(2)
    guided_by(adata, np.where(np.arange(adata.n_obs) < 500, "0", None))
    _, spots = viewer_of(adata, tmp_path)
    assert 2800 < len(spots) < 3400
    assert (spots["hint"] > 0).sum() == 500
    assert list(spots["domain"]) == list(adata.obs["domain"].cat.codes.iloc[spots.index] + 1)
    assert f"a random sample of {len(spots):,} of the 12,800 spots" in page_of(adata, tmp_path)


def test_the_command_repeats_the_options_of_the_run(tmp_path):
    adata = sw.datasets.simulate(100, n_genes=20, n_domains=2, protein=True)
    adata.layers["my counts"] = adata.X
    options = {"slice_key": "slice", "batch_key": False, "layer": "my counts", "seed": 3}
    sw.tl.domains(adata, 2, views=["protein"], **options)
    adata.write_h5ad(tmp_path / "result.h5ad")
    page = html.unescape(page_of(sw.read(tmp_path / "result.h5ad"), tmp_path))
    assert "--slice-key slice --no-correction --layer 'my counts' --seed 3 --view protein=protein</pre>" in page
    assert "slice_key='slice', batch_key=False, layer='my counts', seed=3, views={'protein': 'protein'})" in page
