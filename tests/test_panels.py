"""Slices of different gene panels, joined with zeros or NaN for the genes that they did not measure."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import spotweave as sw
from spotweave.data import Expression, Setup, Tissue, measured_genes
from spotweave.denoise import Rates

N_SPOTS = 600
FULL = sw.datasets.simulate(N_SPOTS, n_genes=300, depth=400, seed=1)
FIRST, SECOND = slice(0, N_SPOTS), slice(N_SPOTS, None)
NARROW = slice(0, 90)
EXTRA = list(FULL.var_names[90:])


def joined(first=slice(None), second=NARROW, *, dense=False, data=FULL):
    parts = [data[FIRST, first].copy(), data[SECOND, second].copy()]
    for part in parts:
        part.X = part.X.toarray() if dense else part.X
    both = ad.concat(parts, join="outer")
    return both[:, data.var_names.intersection(both.var_names)].copy()


def annotated(adata):
    adata.obs["domain"] = adata.obs["annotation"]
    return adata


def domains(adata, **options):
    sw.tl.domains(adata, 5, **options)
    return adata.obs["domain"]


def read(adata):
    return Tissue.read(adata, Setup.resolve(adata), 2**30)


def totals(depths, n_genes=400, spread=1.0, seed=0):
    """Summed counts of groups in which each gene's log rate departs from the usual one by ``spread``."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(0, 1, n_genes) + rng.normal(0, spread, (len(depths), n_genes)))
    return rng.poisson(np.array(depths)[:, None] * rates / rates.sum(1, keepdims=True))


@pytest.fixture(scope="module")
def trained_on_all_genes():
    return sw.tl.domains(FULL.copy(), 5)


@pytest.mark.parametrize(
    "panels",
    [
        [(0, 400), (0, 80)],
        [(0, 400), (0, 12)],
        [(0, 280), (120, 400)],
        [(0, 200), (200, 400)],
        [(0, 400), (0, 320), (0, 90)],
    ],
    ids=["nested", "tiny", "overlapping", "disjoint", "three"],
)
def test_panels_are_found(panels):
    genes = np.arange(400)
    expected = np.array([(start <= genes) & (genes < stop) for start, stop in panels])
    counts = totals([1e6] * len(panels), spread=0.5) * expected
    assert np.array_equal(measured_genes(counts), expected)


def test_shallow_slices_take_the_panel_of_deep_ones_and_keep_their_chance_zeros():
    expected = np.ones((6, 400), bool)
    expected[3:, 100:] = False
    counts = totals([1e6, 300, 300] * 2, spread=0.3) * expected
    assert ((counts == 0) & expected).sum() > 300
    assert np.array_equal(measured_genes(counts), expected)


@pytest.mark.parametrize("case", ["shallow", "other tissue", "one sex", "one rich slice", "cell types"])
def test_zeros_of_biology_and_of_chance_are_real(case):
    counts = totals([1e5] * 4, spread=0.3)
    if case == "shallow":
        counts = totals([1e6, 1e3, 200, 30])
    elif case == "other tissue":
        counts = totals([1e6, 1e6, 1e4, 1e4], spread=2.5)
    elif case == "one sex":
        counts[::2, :12] = 0
    elif case == "one rich slice":
        counts[1:, :60] = [[0], [0], [3]]
    else:
        counts = counts[:, :30]
        counts[0, 12:] = 0
    assert (counts == 0).any()
    assert measured_genes(counts).all()


def test_markers_of_a_domain_that_one_slice_lacks_are_no_panel():
    adata = FULL.copy()
    counts = adata.X.toarray()
    has_markers = (adata.obs["annotation"] == "region_2") & (adata.obs["slice"] == "slice_1")
    counts[~has_markers, :60] = 0
    adata.X = counts
    assert read(adata).expression.shared.all()


def test_many_cell_types_are_no_panels():
    types = np.random.default_rng(0).integers(0, np.repeat([120, 40], 6000))
    expression = Expression(sp.eye_array(120, format="csr")[types], FULL.var[:120], groups=np.repeat([0, 1], 6000))
    assert expression.shared.all()


@pytest.mark.parametrize("genes", [(slice(None), NARROW), (slice(0, 200), slice(100, None))])
def test_library_sizes_do_not_depend_on_the_panel(genes):
    adata = joined(*genes)
    groups = np.repeat([0, 1], N_SPOTS)
    sizes = Expression.from_anndata(adata, groups=groups).sizes
    ratios = sizes / Expression.from_anndata(FULL).sizes
    assert np.median(ratios[SECOND]) == pytest.approx(np.median(ratios[FIRST]), rel=0.1)


def test_every_model_does_as_well_as_on_the_inner_join(model_options, notices):
    outer = joined()
    found = domains(outer, **model_options)
    assert [notice for notice in notices() if "panel" in notice] == [
        "The slices have 2 different gene panels. Domains are found from the 90 of 300 genes that all of them measured."
    ]
    inner = domains(FULL[:, NARROW].copy(), **model_options)
    truth = FULL.obs["annotation"]
    assert adjusted_rand_score(truth, found) > max(adjusted_rand_score(truth, inner) - 0.03, 0.8)


@pytest.mark.parametrize(
    ("model", "options"), [(sw.model.STHGCL, {"gene_selection": "seurat"}), (sw.model.DMGCN, {"inputs": "scaled"})]
)
def test_variable_genes_are_chosen_among_the_shared_ones(model, options):
    adata = joined()
    model.setup_anndata(adata)
    trained = model(adata, n_genes=50, **options)
    trained.train(max_epochs=1, progress_bar=False)
    assert trained.get_normalized_expression().columns.isin(FULL.var_names[NARROW]).all()


@pytest.mark.parametrize("store", ["nan", "backed nan", "dask nan", "backed", "shuffled", "logs", "batches"])
def test_panels_are_found_however_they_are_stored(store, tmp_path):
    adata = joined(dense="nan" in store)
    if store == "shuffled":
        adata = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    elif store == "logs":
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    elif store == "dask nan":
        adata.X = da.from_array(adata.X, (250, 100))
    elif "backed" in store:
        adata.write_h5ad(tmp_path / "x.h5ad")
        adata = ad.read_h5ad(tmp_path / "x.h5ad", backed="r")
    keys = {"slice_key": False, "batch_key": "slice"} if store == "batches" else {}
    tissue = Tissue.read(adata, Setup.resolve(adata, **keys), 10**6)
    assert np.flatnonzero(tissue.expression.shared).tolist() == list(range(90))

    rows = np.argsort(adata.obs_names.astype(int))
    values = np.expm1(tissue.expression.normalized(rows)[:, NARROW].toarray())
    inner = np.expm1(Expression.from_anndata(FULL[:, NARROW]).normalized(np.arange(FULL.n_obs)).toarray())
    np.testing.assert_allclose(values / values.mean(), inner / inner.mean(), rtol=1e-3)


def test_nan_shows_even_one_missing_gene_but_must_fill_a_slice():
    adata = joined(second=slice(1, None), dense=True)
    assert np.flatnonzero(~read(adata).expression.shared).tolist() == [0]
    adata.X[0, 5] = np.nan
    with pytest.raises(ValueError, match="NaN may only stand for a gene that a whole slice did not measure"):
        read(adata)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("n_shared", [0, 4])
def test_slices_with_hardly_any_shared_genes_are_refused(n_shared, dense):
    adata = joined(slice(0, 150 + n_shared), slice(150, None), dense=dense)
    with pytest.raises(ValueError, match=f"only {n_shared} genes are in all of them. Name the genes the same way"):
        domains(adata)


def test_reading_all_genes_of_two_panels(tmp_path):
    FULL[FIRST].write_h5ad(tmp_path / "wide.h5ad")
    FULL[SECOND, NARROW].write_h5ad(tmp_path / "narrow.h5ad")
    adata = sw.read([tmp_path / "wide.h5ad", tmp_path / "narrow.h5ad"], genes="all")
    assert adjusted_rand_score(adata.obs["annotation"], domains(adata)) > 0.8


def test_a_saved_model_reads_new_slices_on_its_shared_genes(tmp_path):
    adata = joined()
    sw.tl.domains(adata, 5).save(tmp_path / "model")
    model = sw.model.load(tmp_path / "model")
    assert model.predict(adata).tolist() == adata.obs["domain"].tolist()
    wide = model.get_latent_representation(FULL[SECOND].copy())
    narrow = model.get_latent_representation(FULL[SECOND, NARROW].copy())
    np.testing.assert_allclose(wide, narrow, atol=1e-3)


@pytest.mark.parametrize("dense", [False, True])
def test_each_new_slice_is_projected_from_its_own_genes(trained_on_all_genes, dense, notices):
    fit = trained_on_all_genes._trained

    def components(adata):
        tissue = Tissue.read(adata, Setup.resolve(adata), 2**30, fit.references)
        return fit.encoder.transform(tissue)[tissue.layout.rank]

    both = joined(second=slice(0, 200), dense=dense)
    apart = np.vstack([components(FULL[FIRST].copy()), components(FULL[SECOND, :200].copy())])
    np.testing.assert_allclose(components(both), apart, atol=1e-3)
    np.testing.assert_allclose(components(both[SECOND].copy()), apart[SECOND], atol=1e-3)
    notices()
    trained_on_all_genes.predict(both)
    assert any("did not measure 100 of the model's 300 genes" in notice for notice in notices())


def test_genes_that_training_never_measured_do_not_count_in_new_slices():
    both = joined(slice(0, 200), slice(None))
    model = sw.tl.domains(both[FIRST].copy(), 5)
    expected = model.get_latent_representation(FULL[SECOND, :200].copy())
    np.testing.assert_allclose(model.get_latent_representation(both[SECOND].copy()), expected, atol=1e-3)


def test_every_model_labels_new_slices_of_two_panels(model_options):
    model = sw.tl.domains(FULL.copy(), 5, **model_options)
    labels = model.predict(joined(second=slice(0, 200)))
    assert adjusted_rand_score(FULL.obs["annotation"], labels) > 0.85
    with pytest.raises(ValueError, match="Too few genes are shared: a slice in X of the new data did not measure 210"):
        model.predict(joined())


@pytest.mark.parametrize(
    "options", [{}, {"method": "t-test"}, {"tie_correct": False}, {"slice_key": False}, {"reference": "region_0"}]
)
def test_markers_are_tested_where_they_were_measured(options):
    def extra_genes(adata):
        table = sw.tl.markers(annotated(adata), **options).astype({"group": str})
        return table[table["names"].isin(EXTRA)].set_index(["group", "names"]).sort_index()

    found = extra_genes(joined(dense="reference" in options))
    expected = extra_genes(FULL[FIRST].copy())
    shares = found.filter(like="pct_nz")
    pd.testing.assert_frame_equal(shares, expected[shares.columns])
    np.testing.assert_allclose(found["scores"], expected["scores"], rtol=0.1, atol=0.2)


def test_a_domain_gets_no_marker_from_the_panel_of_its_slice():
    adata = joined()
    adata.obs["domain"] = np.where(np.arange(adata.n_obs) < N_SPOTS, "wide", adata.obs["annotation"])
    table = sw.tl.markers(adata)
    extra = table[table["names"].isin(EXTRA)]
    assert set(extra["group"]) >= {"wide", "region_0"}
    assert (extra["scores"] == 0).all()
    assert extra["logfoldchanges"].isna().all()


@pytest.mark.parametrize("slice_key", [None, False])
def test_spatial_genes_are_scored_where_they_were_measured(slice_key):
    adata = joined(dense=slice_key is None)
    adata.obsm["spatial"][SECOND] += 1e5
    found = sw.tl.spatial_genes(adata, slice_key=slice_key).loc[EXTRA, "I"]
    expected = sw.tl.spatial_genes(FULL[FIRST].copy()).loc[EXTRA, "I"]
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize("batch_key", [None, False])
def test_genes_are_denoised_where_they_were_measured(batch_key):
    model = sw.tl.domains(joined(), 5, batch_key=batch_key)
    denoised = model.get_normalized_expression(gene_list=EXTRA, library_size="latent").to_numpy()
    assert np.isnan(denoised[SECOND]).all()
    counts = FULL[FIRST, EXTRA].X.toarray()
    np.testing.assert_allclose(denoised[FIRST].sum(0), counts.sum(0), rtol=0.05, atol=5)


def test_rates_are_fitted_on_the_spots_that_measured_a_gene():
    tissue = read(joined())
    predictors = np.random.default_rng(0).standard_normal((FULL.n_obs, 2), np.float32)
    rates = Rates.fit(tissue, predictors, np.arange(90, 300)).predict(predictors, slice(None))
    sizes = tissue.expression.sizes[FIRST]
    np.testing.assert_allclose(rates.mean(0), FULL[FIRST, EXTRA].X.toarray().sum(0) / sizes.sum(), rtol=0.05)


def test_a_dense_join_is_diagnosed_and_drawn():
    adata = joined(dense=True)
    model = sw.tl.domains(adata, 5)
    assert len(sw.tl.diagnose(adata)) == 5
    sw.pl.markers(adata)
    axes = np.ravel(sw.pl.denoised(model, EXTRA[0]))
    assert axes[0].collections[0].norm.vmax > 0
