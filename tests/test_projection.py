import numpy as np
import pytest
import scanpy as sc
import scipy.sparse as sp
from anndata import AnnData
from scipy.special import softmax
from scipy.stats import poisson

import spotweave as sw
from spotweave.data import Setup, Tissue
from spotweave.embed import Projection, ProjectionSettings, _axes, _batched, _depth
from spotweave.embed._residuals import Residuals
from spotweave.graph import spatial_graph
from spotweave.integrate import Integration, IntegrationSettings, _matching


def read(adata, references=(), **keys):
    return Tissue.read(adata, Setup.resolve(adata, slice_key="slice", **keys), 10**6, references)


def fit(tissue, *sizes, **settings):
    return Projection.fit_transform(tissue.expression, tissue.layout, ProjectionSettings(*sizes, **settings))


def literal(adata, layout, n_genes, scaled):
    """The chosen genes, their corrected and weighted values, and the principal axes; all dense."""
    counts = adata.X.toarray()[layout.order].astype(float)
    totals = counts.sum(1, keepdims=True)
    sizes = totals / np.median(totals)
    x = counts if scaled else np.log1p(counts / sizes)

    def batch_means(values):
        return np.array([values[layout.batches == batch].mean(0) for batch in range(layout.batches.max() + 1)])

    means = batch_means(x)
    spreads = (x - means[layout.batches]).std(0)
    limit = 3 * spreads
    ceilings = x.mean(0) + limit + means.std(0)
    x = np.clip(x, np.minimum(means.min(0) - limit, 0), ceilings)
    within = (x - batch_means(x)[layout.batches]) / spreads
    i, j = spatial_graph(layout).nonzero()
    signal = np.maximum((within[i] * within[j]).mean(0), 3 / np.sqrt(len(i) / 2))
    genes = np.sort(np.lexsort((-spreads, -(counts != 0).sum(0), -signal))[:n_genes])

    say = 1
    if not scaled:
        rates = counts.sum(0) / counts.sum() * np.median(totals)
        possible = np.arange(120)[:, None, None]
        x -= (poisson.pmf(possible, sizes * rates) * np.minimum(np.log1p(possible / sizes), ceilings)).sum(0)
        say = np.sqrt(np.minimum(sizes / batch_means(sizes)[layout.batches], 1))
    x = (x * signal**0.1 / spreads)[:, genes]
    gaps = batch_means(x)[layout.batches] - x.mean(0)
    widest = np.linalg.svd(gaps, False)[2][:2]
    return genes, x, np.linalg.svd(say * (x - x.mean(0) - gaps + gaps @ widest.T @ widest), False)[2].T


@pytest.fixture(scope="module")
def adata():
    adata = sw.datasets.simulate(400, n_slices=3, n_genes=60, depth=150)
    adata = adata[np.random.default_rng(0).permutation(adata.n_obs)[:1100]].copy()
    adata.obs["lane"] = np.arange(adata.n_obs) % 4
    return adata


@pytest.mark.parametrize(("batch_key", "scaled"), [(False, False), ("slice", False), ("lane", False), ("slice", True)])
def test_projection_equals_the_dense_formulas(adata, batch_key, scaled, monkeypatch):
    monkeypatch.setattr(_axes, "_BLOCK_ENTRIES", 5000)
    monkeypatch.setattr(_batched, "_BLOCK_ENTRIES", 5000)
    # With this many depths in the table, interpolation adds no error.
    monkeypatch.setattr(_depth, "_N_KNOTS", 400)
    adata = adata.copy()
    if scaled:
        adata.X.data = np.random.default_rng(0).standard_t(3, adata.X.nnz).astype(np.float32) + adata.X.data / 4
    tissue = read(adata, batch_key=batch_key)
    projection, z = fit(tissue, 4, 20, n_batch_axes=2)
    genes, x, axes = literal(adata, tissue.layout, 20, scaled)
    np.testing.assert_array_equal(projection.genes, genes)
    np.testing.assert_allclose(np.abs(projection.axes.T @ axes[:, :4]), np.eye(4), atol=2e-3)
    # The mean log of high counts comes from Taylor's formula.
    np.testing.assert_allclose(z, (x - x.mean(0)) @ projection.axes, atol=1e-3 if scaled else 1e-2)


@pytest.mark.parametrize("density", [0.03, 0.5])
@pytest.mark.parametrize(("n_spots", "n_genes"), [(900, 600), (600, 900), (100, 600), (900, 100)])
def test_the_leading_axes_are_exact_even_in_noise(n_spots, n_genes, density):
    rng = np.random.default_rng(0)
    values = sp.random_array((n_spots, n_genes), density=density, format="csr", dtype=np.float32, rng=rng)
    scales = rng.uniform(0.5, 1, n_genes).astype(np.float32)
    residuals = Residuals.within_batches(_batched.BatchedMatrix(values, np.array([n_spots])), scales)
    exact = np.linalg.svd((values.toarray() - values.mean(0)) * scales.astype(float), False)[2][:10]
    np.testing.assert_allclose(np.abs(exact @ _axes.leading_axes(residuals, 10)).diagonal(), 1, atol=1e-3)


@pytest.mark.parametrize("most_spots", [600, 10_000], ids=["fitted on a sample", "fitted on all"])
def test_streamed_components_equal_the_dense_product(adata, most_spots):
    tissue = read(adata, batch_key=False)
    projection, z = fit(tissue, 8, 40, max_sample_spots=most_spots)
    x = adata.X.toarray()[tissue.layout.order]
    sizes = x.sum(1) / np.median(x.sum(1))
    x = np.clip(np.log1p(x / sizes[:, None])[:, projection.genes], projection.floors, projection.ceilings)
    offsets = projection.offsets
    x -= np.column_stack([np.interp(np.log(sizes), offsets.log_depths, column) for column in offsets.table.T])
    expected = (x * projection.scales - projection.means) @ projection.axes
    np.testing.assert_allclose(z, expected, atol=1e-3)
    np.testing.assert_allclose(projection.transform(tissue.expression, tissue.layout), expected, atol=1e-3)


@pytest.mark.parametrize("target_sum", [None, 1e4, "counts"])
def test_depth_does_not_move_spots_of_one_composition(target_sum):
    rng = np.random.default_rng(0)
    is_shallow = np.arange(3000) < 1500
    rates = rng.lognormal(-1, 1, 200) * np.where(is_shallow, 0.2, 1)[:, None]
    adata = AnnData(rng.poisson(rates).astype(np.float32), {"slice": ["a"] * 3000})
    adata.obsm["spatial"] = np.column_stack([np.arange(3000) / 60, 50 * rng.random(3000)])
    if target_sum != "counts":
        sc.pp.normalize_total(adata, target_sum=target_sum)
        sc.pp.log1p(adata)
    tissue = read(adata)

    def gap(**settings):
        z = fit(tissue, 5, **settings)[1][tissue.layout.rank]
        return np.abs((z[is_shallow].mean(0) - z[~is_shallow].mean(0)) / z.std(0)).max()

    assert gap() < 0.2 and gap(correct_depth=False) > 1.5


def test_missing_genes_do_not_shrink_the_components(adata):
    tissue = read(adata, batch_key=False)
    projection, z = fit(tissue, 3, 60)
    fewer = read(adata[:, 20:].copy(), [tissue.expression.reference(projection.gene_weights(60))], batch_key=False)
    estimate = projection.transform(fewer.expression, fewer.layout)
    np.testing.assert_allclose((estimate * z).sum(0) / (z * z).sum(0), 1, atol=0.15)


def test_empty_spots_lie_at_the_mean_of_their_batch(adata):
    adata = adata.copy()
    adata.X.data[: adata.X.indptr[30]] = 0
    tissue = read(adata)
    z, batches = fit(tissue, 5)[1][tissue.layout.rank], tissue.layout.batches[tissue.layout.rank]
    expected = [z[30:][batches[30:] == batch].mean(0) for batch in batches[:30]]
    np.testing.assert_allclose(z[:30], expected, atol=1e-4)


def test_mutual_difference_equals_its_formula():
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 1, (40, 5)), rng.normal(0, 1, (70, 5))
    gaps = a[:, None] - b
    squares = np.square(gaps).sum(2)
    closeness = -squares / (np.median(squares.min(1)) / 2)
    weights = softmax(closeness, 0) * softmax(closeness, 1)
    expected = np.tensordot(weights, gaps) / weights.sum()
    np.testing.assert_allclose(_matching._mutual_difference(a, b), expected, atol=1e-4)


def test_batch_shift_ignores_a_domain_that_one_batch_lacks(monkeypatch):
    monkeypatch.setattr(_matching, "_PROBES_AT_ONCE", 300)
    adata, rng = sw.datasets.simulate(3000, n_genes=5, private_domain=True), np.random.default_rng(0)
    layout = read(adata).layout
    domains = adata.obs["annotation"].cat.codes.to_numpy()[layout.order]
    shift = np.array([1.0, -1, 0, 0, 0, 1])
    z = np.diag([5.0, 5, 5, 5, 15, 0])[domains] + rng.normal(size=(6000, 6)) + np.outer(layout.batches, shift)
    found = Integration.fit_transform(z.astype(np.float32), layout, IntegrationSettings())[1].shifts
    assert np.abs(z[3000:].mean(0) - z[:3000].mean(0) - shift).max() > 1.5
    np.testing.assert_allclose(found[1] - found[0], shift, atol=0.4)
