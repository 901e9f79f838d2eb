"""The scverse containers, joining them as slices, and atomic outputs."""

import anndata as ad
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest

import spotweave as sw
from spotweave.io import as_anndata, staged


@pytest.fixture
def adata():
    return sw.datasets.simulate(30, n_slices=1, n_genes=8)


def save(data, path):
    data.write_zarr(path) if path.suffix == ".zarr" else data.write(path)
    return path


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
@pytest.mark.parametrize("lazy", [False, True])
def test_one_store_comes_back_as_it_was(tmp_path, adata, name, lazy):
    adata.layers["dense"], adata.layers["by_gene"], adata.raw = adata.X.toarray(), adata.X.tocsc(), adata.copy()
    result = sw.read(save(adata, tmp_path / name), lazy=lazy)
    assert hasattr(result.X, "dask") == hasattr(result.layers["dense"], "dask") == lazy
    pd.testing.assert_frame_equal(result.obs, adata.obs)
    again = ad.read_h5ad(save(result, tmp_path / "again.h5ad"))
    for matrix in (again.X.toarray(), again.layers["dense"], again.layers["by_gene"].toarray(), again.raw.X.toarray()):
        np.testing.assert_array_equal(matrix, adata.X.toarray())


def test_damaged_stores(tmp_path, adata):
    path = save(adata, tmp_path / "a.h5ad")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"a\.h5ad is cut short"):
        sw.read(path)
    store = save(adata, tmp_path / "a.zarr")
    next(chunk for chunk in (store / "X" / "data").rglob("0") if chunk.is_file()).unlink()
    with pytest.raises(ValueError, match="chunks of X are missing"):
        sw.read(store)


def test_a_file_larger_than_memory_can_only_be_read_lazily(tmp_path):
    table = ad.AnnData(obs=pd.DataFrame(index=map(str, range(10**5))), var=pd.DataFrame(index=map(str, range(10**5))))
    with h5py.File(save(table, tmp_path / "a.h5ad"), "a") as file:
        for name in range(50):
            layer = file.create_dataset(f"layers/{name}", shape=table.shape, dtype="f8", chunks=(10, 1000))
            layer.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    with pytest.raises(ValueError, match="lazy=True"):
        sw.read(tmp_path / "a.h5ad")
    assert sw.read(tmp_path / "a.h5ad", lazy=True).layers["0"].shape == table.shape


@pytest.mark.parametrize("lazy", [False, True])
def test_genes_are_matched_by_name(tmp_path, adata, caplog, lazy):
    other = adata[:, [5, 3, 1]].copy()
    other.obs["checked"] = True
    paths = [save(adata, tmp_path / "a.h5ad"), save(other, tmp_path / "b.zarr")]
    shared = sw.read(paths, lazy=lazy).to_memory()
    assert "3 of 8 genes" in caplog.text
    np.testing.assert_array_equal(shared.to_df()[other.var_names], np.tile(other.X.toarray(), (2, 1)))
    union = ad.read_h5ad(save(sw.read(paths, genes="all", lazy=lazy), tmp_path / "all.h5ad"))
    expected = pd.concat([adata.to_df(), other.to_df()]).fillna(0)
    np.testing.assert_array_equal(union.to_df()[expected.columns], expected)
    assert list(union.obs["slice"]) == ["a"] * 30 + ["b"] * 30
    assert union.obs["checked"].isna().sum() == 30
    assert set(union.obs["original_slice"]) == {"slice_0"}


def test_inputs_that_cannot_be_joined(tmp_path, adata):
    first = save(adata, tmp_path / "a.h5ad")
    renamed = adata.copy()
    renamed.var_names = renamed.var_names.str.upper()
    with pytest.raises(ValueError, match=r"share no gene.*GENE_0"):
        sw.read([first, save(renamed, tmp_path / "b.h5ad")])
    del adata.obsm["spatial"]
    with pytest.raises(ValueError, match=r"c: obsm\['spatial'\] is missing"):
        sw.read([first, save(adata, tmp_path / "c.h5ad")])


def test_slices_within_inputs_stay_apart(tmp_path):
    pair = sw.datasets.simulate(10, n_slices=2, n_genes=5)
    paths = [save(pair, tmp_path / f"{name}.h5ad") for name in "ab"]
    assert list(sw.read(paths).obs["slice"].unique()) == ["a_slice_0", "a_slice_1", "b_slice_0", "b_slice_1"]
    assert list(sw.read(paths, slice_key=False).obs["slice"].unique()) == ["a", "b"]


def test_mudata(tmp_path, adata):
    protein = ad.AnnData(np.arange(60.0).reshape(30, 2), obs=adata.obs[[]], var=pd.DataFrame(index=["CD4", "CD8"]))
    paths = [
        save(mudata.MuData({"rna": adata, "protein": protein}), tmp_path / "a.h5mu"),
        save(mudata.MuData({"protein": protein[:, ::-1].copy(), "rna": adata}), tmp_path / "b.zarr"),
    ]
    assert set(sw.read(paths[0]).mod) == {"rna", "protein"}
    flat = as_anndata(sw.read(paths))
    np.testing.assert_array_equal(flat.obsm["protein"][["CD4", "CD8"]], np.tile(protein.X, (2, 1)))
    np.testing.assert_array_equal(flat.obsm["spatial"], np.tile(adata.obsm["spatial"], (2, 1)))
    assert list(flat.obs["slice"].unique()) == ["a", "b"]


def test_a_spatialdata_table_gets_the_centroids_of_its_shapes(tmp_path, adata):
    from spatialdata import SpatialData
    from spatialdata.models import ShapesModel, TableModel

    xy = adata.obsm.pop("spatial")
    adata.obs = adata.obs.assign(region=pd.Categorical(["cells"] * 30), instance=np.arange(30)[::-1])
    table = TableModel.parse(adata, region="cells", region_key="region", instance_key="instance")
    shapes = {"cells": ShapesModel.parse(xy[::-1], geometry=0, radius=1.0)}
    SpatialData(shapes=shapes, tables={"counts": table}).write(tmp_path / "s.zarr")
    assert list(sw.read(tmp_path / "s.zarr").tables) == ["counts"]
    np.testing.assert_allclose(sw.read(tmp_path / "s.zarr", table_key="counts").obsm["spatial"], xy)


def test_staged_outputs_appear_together_or_not_at_all(tmp_path):
    out = tmp_path / "deep" / "out"

    def write(text, *, overwrite=False, fail=False):
        with staged(out, ["a.txt", "model", "optional.txt"], overwrite=overwrite) as folder:
            (folder / "a.txt").write_text(text)
            (folder / "model").mkdir()
            (folder / "model" / text).touch()
            if fail:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write("first", fail=True)
    assert not list(tmp_path.iterdir())
    write("first")
    (out / "notes.txt").touch()
    (out / "optional.txt").touch()
    with pytest.raises(FileExistsError):
        write("second")
    with pytest.raises(KeyboardInterrupt):
        write("second", overwrite=True, fail=True)
    assert (out / "a.txt").read_text() == "first"
    write("third", overwrite=True)
    assert sorted(path.name for path in out.rglob("*")) == ["a.txt", "model", "notes.txt", "third"]
