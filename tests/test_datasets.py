"""The public data loaders, on files written here and with the network replaced."""

import hashlib
import json
import re

import numpy as np
import pandas as pd
import pooch
import pytest
import xarray as xr
from anndata import AnnData
from PIL import Image

import spotweave as sw
from spotweave.datasets import _public

COUNTS = np.arange(12, dtype=np.float32).reshape(4, 3)
XY = np.arange(8.0).reshape(4, 2) + 500
REGISTRY = [line.split() for line in _public._REGISTRY.read_text().splitlines()[1:]]


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A folder that stands in for the network: a file can be downloaded only if it is there."""
    server = tmp_path / "server"
    server.mkdir()

    def download(url, output_file, _pooch):
        if not (server / url).exists():
            raise ConnectionError("offline")
        with open(output_file, "wb") as file:  # noqa: PTH123
            file.write((server / url).read_bytes())

    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_args, **_kwargs: download)
    monkeypatch.setattr(_public, "_REGISTRY", tmp_path / "registry.txt")
    monkeypatch.setenv("SPOTWEAVE_DATA", str(tmp_path / "cache"))
    return server


def publish(server):
    """Register the server's files, which must go by the names in the real registry."""
    assert {path.name for path in server.iterdir()} <= {name for name, *_ in REGISTRY}
    lines = (f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()} {path.name}\n" for path in server.iterdir())
    _public._REGISTRY.write_text("".join(lines))


def write_cells(server, *names):
    for shift, name in enumerate(names):
        obs = pd.DataFrame({"layer": list("aabb"), "ground_truth": list("aabb"), "cell_class": "x"}, index=list("wxyz"))
        AnnData(COUNTS + shift, obs=obs, obsm={"spatial": XY}).write_h5ad(server / name)
    publish(server)


def test_every_source_is_pinned():
    for _, digest, url in REGISTRY:
        assert re.fullmatch("sha256:[0-9a-f]{64}", digest)
        assert re.match(r"https://.*/[0-9a-f]{40}/", url)


@pytest.mark.parametrize(
    ("name", "files", "slices", "credit"),
    [
        ("baristaseq", [f"baristaseq_{i}.h5ad" for i in "123"], ["1", "2", "3"], "SpaceTx"),
        ("merfish", [f"merfish_0.{i:02}.h5ad" for i in (4, 9, 14)], ["-0.04", "-0.09", "-0.14"], "Moffitt"),
    ],
)
def test_cell_data_sets(server, name, files, slices, credit):
    write_cells(server, *files)
    adata = getattr(sw.datasets, name)()
    np.testing.assert_array_equal(adata.X.toarray(), np.vstack([COUNTS, COUNTS + 1, COUNTS + 2]))
    np.testing.assert_array_equal(adata.obsm["spatial"], np.tile(XY, (3, 1)))
    assert list(adata.obs["slice"]) == list(np.repeat(slices, 4))
    assert list(adata.obs["annotation"]) == list("aabb") * 3
    assert adata.obs_names.is_unique
    assert credit in adata.uns["source"]


def test_dlpfc(server, monkeypatch):
    spots, genes = list("wxyz"), {"dlpfc151673": ["A", "B", "C"], "dlpfc151674": ["D", "C", "B"]}
    for stem in genes:
        (server / f"{stem}.rda").write_text(stem)
        positions = pd.DataFrame({"in": 1, "row": 0, "col": 0, "y": XY[:, 1], "x": XY[:, 0]}, index=spots)
        positions[::-1].to_csv(server / f"{stem}_tissue_positions_list.csv", header=False)
        layers = pd.DataFrame({"layer_guess_reordered": ["WM", "Layer1", None, "WM"]}, index=spots)
        layers[::-1].to_csv(server / f"{stem}_metadata.tsv", sep="\t", index_label=False, na_rep="NA")
        Image.new("RGB", (5, 6)).save(server / f"{stem}_tissue_lowres_image.png")
        (server / f"{stem}_scalefactors_json.json").write_text(json.dumps({"tissue_lowres_scalef": 0.01}))
    publish(server)

    def read_rda(path):  # rdata cannot write the matrices that it reads
        return {path.stem: {"expression": xr.DataArray(COUNTS.T, coords=[genes[path.stem], spots])}}

    monkeypatch.setattr("rdata.read_rda", read_rda)
    adata = sw.datasets.dlpfc()
    assert list(adata.var_names) == ["B", "C"]
    np.testing.assert_array_equal(adata.X.toarray(), np.vstack([COUNTS[:, [1, 2]], COUNTS[:, [2, 1]]]))
    np.testing.assert_array_equal(adata.obsm["spatial"], np.tile(XY, (2, 1)))
    assert list(adata.obs["annotation"].dropna()) == ["WM", "Layer1", "WM"] * 2
    assert adata.uns["spatial"]["151674"]["images"]["lowres"].shape == (6, 5, 3)
    assert sw.datasets.dlpfc("151673").shape == (4, 3)


def test_the_cache_serves_offline_and_is_checked(server, tmp_path):
    write_cells(server, "baristaseq_1.h5ad")
    sw.datasets.baristaseq("1")
    (server / "baristaseq_1.h5ad").unlink()
    assert sw.datasets.baristaseq("1").n_obs == 4
    (tmp_path / "cache" / "baristaseq_1.h5ad").write_text("damaged")
    with pytest.raises(OSError, match=r"baristaseq_1\.h5ad .* offline.*SPOTWEAVE_DATA"):
        sw.datasets.baristaseq("1")


def test_an_unknown_slice():
    with pytest.raises(ValueError, match="151673"):
        sw.datasets.dlpfc("151507")
