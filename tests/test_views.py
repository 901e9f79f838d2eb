"""Protein, chromatin, cell types and other views, beside the expression or in its place."""

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from scipy.spatial.distance import cdist

import spotweave as sw
from spotweave.cli import main
from spotweave.data._views import read_view, view_kind
from spotweave.embed import ProjectionSettings
from spotweave.embed._views import _second_neighbors, _spatial_signal
from spotweave.metrics import ari
from spotweave.pipeline import PipelineSettings

TISSUE = sw.datasets.simulate(900, n_slices=3, n_genes=80, n_domains=4, depth=200, protein=True)
CELLS = sw.datasets.simulate(2000, n_slices=3, n_genes=20, n_domains=3, kind="cells")


def split(adata):
    held = adata.obs["slice"] == "slice_2"
    return adata[~held].copy(), adata[held].copy()


def overlap(truth, labels):
    """The best Jaccard index of a domain with the layer that RNA does not show."""
    hidden, labels = np.asarray(truth == "region_1"), np.asarray(labels)
    return max((hidden & (labels == name)).sum() / (hidden | (labels == name)).sum() for name in set(labels))


def peaks(adata, rng, effect=4.0, n_peaks=100_000):
    """About 600 fragments a spot. Each domain opens 3% of the peaks by a factor of `effect`."""
    baseline, rows, columns = rng.lognormal(size=n_peaks), [], []
    for spots in adata.obs.groupby("annotation", observed=True).indices.values():
        rates = baseline * np.where(rng.random(n_peaks) < 0.03, effect, 1)
        rows.append(np.repeat(spots, rng.integers(300, 900, len(spots))))
        columns.append(rng.choice(n_peaks, len(rows[-1]), p=rates / rates.sum()))
    rows, columns = np.concatenate(rows), np.concatenate(columns)
    return sp.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (adata.n_obs, n_peaks))


def modality(adata, values, names):
    return ad.AnnData(values, obs=adata.obs[[]], var=pd.DataFrame(index=names))


def with_protein(adata):
    rna = adata.copy()
    protein = rna.obsm.pop("protein")
    return mudata.MuData({"rna": rna, "prot": modality(rna, protein.to_numpy(), protein.columns)})


def test_a_domain_that_only_protein_shows_is_found_saved_and_predicted(model_options, tmp_path):
    train, new = split(TISSUE)
    mdata = with_protein(train)
    model = sw.tl.domains(mdata, 4, **model_options)
    assert overlap(train.obs["annotation"], mdata.obs["domain"]) > 0.75
    weight = model.get_view_weights()["prot"]
    assert 0.1 < weight <= 1

    model.save(tmp_path / "model")
    loaded = sw.model.load(tmp_path / "model")
    predicted = loaded.predict(with_protein(new))
    assert overlap(new.obs["annotation"], predicted) > 0.7
    assert loaded.get_view_weights().equals(model.get_view_weights())
    new.obsm["prot"] = new.obsm.pop("protein").iloc[:, ::-1]
    assert predicted.equals(model.predict(new))

    mdata.write(tmp_path / "result.h5mu")
    saved = mudata.read_h5mu(tmp_path / "result.h5mu")
    assert saved.obs["domain"].equals(mdata.obs["domain"])
    assert saved.uns["domain"]["params"]["views"] == {"prot": "protein"}
    assert saved.uns["domain"]["params"]["view_weights"] == {"prot": weight}


def test_noise_costs_nothing_and_rna_alone_misses_the_hidden_domain(model_options, caplog):
    adata, rng = split(TISSUE)[0], np.random.default_rng(0)
    sw.tl.domains(adata, 4, key_added="plain", **model_options)
    assert overlap(adata.obs["annotation"], adata.obs["plain"]) < 0.6
    adata.obsm["narrow"] = rng.normal(size=(adata.n_obs, 2))
    adata.obsm["wide"] = rng.normal(size=(adata.n_obs, 3000)).astype(np.float32)
    adata.obsm["atac"] = peaks(adata, rng, effect=1)
    adata.obsm["batch_effect"] = rng.normal(size=(adata.n_obs, 5)) + 3 * adata.obs["slice"].cat.codes.values[:, None]
    adata.obs["shuffled"] = rng.permutation(adata.obs["cell_type"])
    model = sw.tl.domains(adata, 4, views=["narrow", "wide", "atac", "batch_effect", "shuffled"], **model_options)
    assert model.get_view_weights().max() < 0.01
    assert ari(adata.obs["annotation"], adata.obs["domain"]) > ari(adata.obs["annotation"], adata.obs["plain"]) - 0.02
    assert "obsm['wide'] shows no spatial pattern" in caplog.text


def test_chromatin_with_100_000_peaks(model_options):
    names = [f"chr1:{500 * i}-{500 * i + 400}" for i in range(100_000)]
    atac = modality(TISSUE, peaks(TISSUE, np.random.default_rng(0)), names)
    train, new = (mudata.MuData({"rna": rna, "second": atac[rna.obs_names].copy()}) for rna in split(TISSUE))
    model = sw.tl.domains(train, 4, **model_options)
    assert model.setup.views == {"second": "chromatin"}
    assert overlap(train["rna"].obs["annotation"], train.obs["domain"]) > 0.8
    assert overlap(new["rna"].obs["annotation"], model.predict(new)) > 0.8


def test_the_depth_of_chromatin_is_no_pattern():
    adata, rng = split(TISSUE)[1], np.random.default_rng(0)
    depth = np.exp(np.sin(adata.obsm["spatial"][:, :1] / 200))
    adata.obsm["atac"] = sp.csr_matrix(rng.poisson(depth * rng.uniform(0.02, 0.3, 3000)))

    def weight(kind, **options):
        return sw.tl.domains(adata, 4, views={"atac": kind}, **options).get_view_weights().item()

    uncorrected = {"pipeline": PipelineSettings(ProjectionSettings(correct_depth=False))}
    assert weight("chromatin") < 0.02 and weight("counts") < 0.02
    assert weight("counts", model_kwargs=uncorrected) > 0.2


def test_protein_intensities_alone(model_options):
    protein = TISSUE.obsm["protein"]
    codex = ad.AnnData(protein * 7.31 + 0.4, obs=TISSUE.obs.copy(), obsm={"spatial": TISSUE.obsm["spatial"]})
    train, new = split(codex)
    mdata = mudata.MuData({"codex": train})
    model = sw.tl.domains(mdata, 4, **model_options)
    assert mdata.uns["domain"]["params"]["expression"] == "protein"
    assert overlap(train.obs["annotation"], mdata.obs["domain"]) > 0.75
    assert overlap(new.obs["annotation"], model.predict(new)) > 0.7


def test_cell_types_alone_find_niches(model_options, tmp_path, caplog):
    rng = np.random.default_rng(0)
    cells = ad.AnnData(obs=CELLS.obs.copy(), obsm=dict(CELLS.obsm))
    cells.obs["cell_type"] = cells.obs["cell_type"].astype(object).mask(rng.random(cells.n_obs) < 0.05)
    train, new = split(cells)
    sw.tl.domains(train, 3, views="cell_type", **model_options).save(tmp_path)
    assert ari(train.obs["annotation"], train.obs["domain"]) > 0.7
    assert train.uns["domain"]["params"]["view_weights"] == {"cell_type": 1}
    new.obs["cell_type"] = new.obs["cell_type"].replace("type_4", "a new type")
    assert ari(new.obs["annotation"], sw.model.load(tmp_path).predict(new)) > 0.6
    assert "labels that the model never saw, such as ['a new type']" in caplog.text


def test_abundances_alone_with_unmeasured_spots(model_options):
    adata, rng = split(TISSUE)[0], np.random.default_rng(0)
    values = rng.gamma(1 + np.eye(4, 6)[adata.obs["annotation"].cat.codes] * 2) * rng.lognormal(size=(adata.n_obs, 1))
    values[::20] = np.nan
    adata.obsm["q05_cell_abundance_w_sf"] = values
    sw.tl.domains(adata, 4, views="q05_cell_abundance_w_sf", layer=False, **model_options)
    assert ari(adata.obs["annotation"], adata.obs["domain"]) > 0.75
    assert np.isnan(values[::20]).all()


def test_features_count_the_same_in_any_unit_and_order_of_rows():
    adata = split(TISSUE)[0]
    score = (adata.obs["annotation"] == "region_1") ^ (np.random.default_rng(0).random(adata.n_obs) < 0.1)
    adata.obsm["score"] = score.to_numpy(float)[:, None]
    other = adata[::-1].copy()
    other.obsm["score"] = 1e-4 * other.obsm["score"] - 3e-4
    weights = [sw.tl.domains(data, 4, views="score").get_view_weights().item() for data in (adata, other)]
    assert overlap(adata.obs["annotation"], adata.obs["domain"]) > 0.75
    assert weights[0] == pytest.approx(weights[1], rel=0.02)
    assert ari(adata.obs["domain"], other.obs["domain"][::-1]) > 0.98


def test_a_view_carries_expression_that_is_noise():
    adata = split(TISSUE)[0]
    adata.X = np.random.default_rng(0).poisson(2, adata.shape)
    assert sw.tl.domains(adata, 4, views="protein").get_view_weights().item() == 1
    assert overlap(adata.obs["annotation"], adata.obs["domain"]) > 0.75


def test_spatial_correlation_matches_its_definition():
    rng = np.random.default_rng(0)
    xy, slices = rng.random((300, 2)), np.repeat([0, 1], 150)
    near = (cdist(xy, xy) < 0.12) & (slices[:, None] == slices) & ~np.eye(300, dtype=bool)
    z = np.column_stack([xy[:, 0] + slices, rng.normal(size=300)])
    pairs = [(i, j) for i in range(300) for j in range(i) if not near[i, j] and (near[i] & near[j]).any()]
    centred = z - pd.DataFrame(z).groupby(slices).transform("mean").to_numpy()
    moran = np.mean([centred[i] * centred[j] for i, j in pairs], 0) / centred.var(0)
    r, _ = _spatial_signal(z, _second_neighbors(sp.csr_array(near.astype(np.float32))), slices)
    np.testing.assert_allclose(r, [moran[0] - 4 / np.sqrt(len(pairs)), 0], atol=1e-4)


def normalized(values, kind):
    adata = ad.AnnData(obs=pd.DataFrame(index=[str(i) for i in range(len(values))]), obsm={"view": values})
    return read_view(adata, "view", kind, reference=None, budget=10**8).normalized(np.arange(len(values))).toarray()


def test_each_kind_is_normalised_as_its_field_does():
    x = np.random.default_rng(0).poisson(2.0, (50, 12)).astype(float)
    totals = x.sum(1, keepdims=True)
    clr = [np.log1p(row / np.exp(np.log1p(row[row > 0]).sum() / len(row))) for row in x]
    np.testing.assert_allclose(normalized(x, "protein"), clr, rtol=1e-5)
    tf_idf = np.log1p(x / totals * np.median(totals)) * np.log1p(len(x) / x.sum(0))
    chromatin = normalized(x, "chromatin")
    np.testing.assert_allclose(chromatin / chromatin.std(0), tf_idf / tf_idf.std(0), rtol=1e-4)
    np.testing.assert_allclose(normalized(x / totals, "proportions"), np.sqrt(x / totals), rtol=1e-5)
    np.testing.assert_array_equal(normalized(x - 2, "features"), x - 2)


COUNTS = np.random.default_rng(0).poisson(30.0, (300, 4))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("protein_expression", COUNTS, "protein"),
        ("ADT", sp.csr_matrix(COUNTS), "protein"),
        ("protein", COUNTS * 1.7, "protein"),
        ("protein", np.log1p(COUNTS), "features"),
        ("scATAC", COUNTS, "chromatin"),
        ("atac", COUNTS * 1.7, "features"),
        ("rna_unspliced", COUNTS, "counts"),
        ("external", COUNTS, "features"),
        ("rctd", COUNTS / COUNTS.sum(1, keepdims=True), "proportions"),
        ("percent", 100 * COUNTS / COUNTS.sum(1, keepdims=True), "proportions"),
        ("mask", COUNTS[:, :1] > 30, "features"),
        ("cluster", COUNTS[:, 0] % 5, "labels"),
        ("cluster", np.where(COUNTS[:, 1] > 25, COUNTS[:, 0] % 5, np.nan), "labels"),
        ("tumour", COUNTS[:, 0] > 30, "labels"),
        ("area", np.arange(300), "features"),
    ],
)
def test_kinds_are_guessed(name, values, kind):
    adata = TISSUE[:300].copy()
    (adata.obs if values.ndim == 1 else adata.obsm)[name] = values
    assert view_kind(adata, name) == kind


def test_numbered_labels_match_when_missing_ones_make_them_floats():
    train, new = split(CELLS)
    for adata in (train, new):
        adata.obs["cluster"] = adata.obs["cell_type"].cat.codes
    model = sw.tl.domains(train, 3, views="cluster", layer=False)
    expected = model.predict(new)
    new.obs["cluster"] = new.obs["cluster"].mask(np.arange(new.n_obs) == 0)
    assert ari(expected, model.predict(new)) > 0.98


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ("absent", "not a modality"),
        ({"protein": "lipid"}, "not a kind of view"),
        ({"cell_type": "protein"}, "holds labels"),
        ("barcode", "900 different labels"),
        ("condition", "1 different labels"),
        ("text", "not numbers"),
        ("holes", "1 NaN"),
        ("nothing", "only NaN"),
        ({"negative": "protein"}, "negative values"),
    ],
)
def test_bad_views_are_refused_with_nothing_written(views, message):
    adata = split(TISSUE)[1]
    adata.obs["barcode"] = adata.obs_names
    adata.obsm["text"], adata.obsm["negative"] = adata.obs[["cell_type"]], -adata.obsm["protein"]
    adata.obsm["holes"], adata.obsm["nothing"] = np.ones((900, 2)), np.full((900, 2), np.nan)
    adata.obsm["holes"][0, 0] = np.nan
    with pytest.raises(ValueError, match=message):
        sw.tl.domains(adata, 4, views=views)
    assert "domain" not in adata.obs


def test_new_data_must_hold_the_same_views():
    train, new = split(TISSUE)
    train.obsm["protein"], protein = train.obsm["protein"].to_numpy(), new.obsm.pop("protein").to_numpy()
    model = sw.tl.domains(train, 4, views=["protein", "cell_type"])
    with pytest.raises(ValueError, match="'protein' is not a modality"):
        model.predict(new)
    new.obsm["protein"] = protein[:, 1:]
    with pytest.raises(ValueError, match="19 unnamed columns"):
        model.predict(new)
    new.obsm["protein"], new.obs["cell_type"] = protein, new.obs["cell_type"].str.upper()
    with pytest.raises(ValueError, match="Name the labels as in the training data"):
        model.predict(new)


def test_markers_plots_and_report_of_a_mudata(tmp_path):
    mdata = with_protein(split(TISSUE)[0])
    sw.model.Spectral.setup_mudata(mdata)
    model = sw.model.Spectral(mdata)
    model.train()
    model.fit_domains(4).annotate()
    hidden = mdata.obs["domain"][mdata["rna"].obs["annotation"] == "region_1"].mode()[0]
    markers = sw.tl.markers(mdata, modality="prot")
    assert set(markers["names"][markers["group"] == hidden][:3]) == {"protein_0", "protein_1", "protein_2"}
    assert [ax.get_title() for ax in sw.pl.domains(mdata)] == ["slice_0", "slice_1"]
    page = sw.report(mdata, tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"prot: {mdata.uns['domain']['params']['view_weights']['prot']:.3g}" in page
    assert "gene_" in page
    mdata.write(tmp_path / "result.h5mu")


def test_spatialdata_in_and_out(model_options, tmp_path):
    spatialdata = pytest.importorskip("spatialdata")
    table = split(TISSUE)[0]
    table.obs["spot"], xy = np.tile(np.arange(900), 2), table.obsm.pop("spatial")
    shapes = {
        name: spatialdata.models.ShapesModel.parse(xy[table.obs["slice"] == name], geometry=0, radius=20)
        for name in ("slice_0", "slice_1")
    }
    table = spatialdata.models.TableModel.parse(table, region=list(shapes), region_key="slice", instance_key="spot")
    sdata = spatialdata.SpatialData(shapes=shapes, tables={"other": table[:, :5].copy(), "counts": table})
    model = sw.tl.domains(sdata, 4, views="protein", table_key="counts", **model_options)
    sdata.write(tmp_path / "result.zarr")
    saved = spatialdata.read_zarr(tmp_path / "result.zarr")
    assert overlap(saved["counts"].obs["annotation"], saved["counts"].obs["domain"]) > 0.75
    assert "domain" not in saved["other"].obs
    assert list(model.predict(saved, table_key="counts")) == list(table.obs["domain"])


def test_command_line(tmp_path, monkeypatch):
    def found(command, out):
        result = CliRunner().invoke(main, f"{command} --out {out} --no-report")
        assert result.exit_code == 0, result.output
        return ad.read_h5ad(f"{out}/result.h5ad").obs

    monkeypatch.chdir(tmp_path)
    for adata, name in zip(split(TISSUE), ("train", "new"), strict=True):
        with_protein(adata).write(f"{name}.h5mu")
    for obs in (found("run train.h5mu -k 4", "a"), found("predict a new.h5mu", "b")):
        assert overlap(obs["annotation"], obs["domain"]) > 0.7
    CELLS.copy().write_h5ad("cells.h5ad")
    obs = found("run cells.h5ad -k 3 --view cell_type --views-only", "c")
    assert ari(obs["annotation"], obs["domain"]) > 0.7
