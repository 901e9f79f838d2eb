"""Batch correction: what it removes, and what it must leave alone."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

import spotweave as sw
from spotweave.data import Layout, Setup
from spotweave.integrate import Integration, IntegrationSettings, Shifts, _shifts
from spotweave.integrate._variation import Variation

SETTINGS = IntegrationSettings()


def ari(adata):
    return adjusted_rand_score(adata.obs["annotation"], adata.obs["domain"])


def layout_of(adata, **keys):
    return Layout.read(adata, Setup.resolve(adata, **keys), np.zeros(adata.n_obs))


def tumours(seed=0, n_patients=5, n_slices=1, private=0.8):
    """Patients with three domains in unequal amounts. Domain 0 has a programme of its own in each patient."""
    rng = np.random.default_rng(seed)
    types = np.exp(rng.normal(0, 0.7, 150) + rng.normal(0, 1, (6, 150)) * (rng.random((6, 150)) < 0.4))
    parts = {}
    for patient in range(n_patients):
        effects = np.tile(rng.lognormal(0, 0.2, 150), (3, 1))
        effects[0] *= rng.lognormal(0, private, 150)
        for section in range(n_slices):
            xy = rng.random((1500, 2))
            domains = np.searchsorted(rng.dirichlet([6, 4, 4]).cumsum()[:2], xy[:, 0])
            own_types = 2 * domains + rng.integers(2, size=1500)
            cells = np.where(rng.random(1500) < 0.6, own_types, rng.integers(6, size=1500))
            rates = types[cells] * effects[domains]
            counts = rng.poisson(150 * rates / rates.sum(1, keepdims=True)).astype(np.float32)
            obs = pd.DataFrame({"annotation": domains, "patient": f"p{patient}"}).rename(index=str)
            parts[f"{patient}_{section}"] = ad.AnnData(counts, obs=obs, obsm={"spatial": xy})
    return ad.concat(parts, label="slice", index_unique="-")


def binned(adata, n_bins=15):
    """The cells of each slice summed into a grid of spots, which show no cell types."""
    squares = pd.DataFrame(adata.obsm["spatial"] * n_bins // 1, adata.obs_names).assign(slice=adata.obs["slice"])
    spots = squares.groupby(["slice", 0, 1], observed=True).ngroup().to_numpy()
    first = np.unique(spots, return_index=True)[1]
    obs = adata.obs.iloc[first].assign(annotation=adata.obs["annotation"].groupby(spots).median().to_numpy(int))
    counts = adata.to_df().groupby(spots).sum().to_numpy()
    return ad.AnnData(counts, obs=obs, obsm={"spatial": squares.iloc[first, :2].to_numpy()})


def cores(seed):
    adata = sw.datasets.simulate(8000, n_slices=1, kind="cells", seed=seed)
    square, within = np.divmod(adata.obsm["spatial"], 2000)
    adata.obs["slice"] = [f"{row:.0f}_{column:.0f}" for row, column in square]
    return adata[np.linalg.norm(within - 1000, axis=1) < 900].copy()


def side_by_side(seed, distance, **options):
    """Two sections in one frame, whose centres lie this many widths apart, and no column for them."""
    adata = sw.datasets.simulate(4000, kind="cells", seed=seed, **options)
    xy = adata.obsm["spatial"].reshape(2, -1, 2)
    xy -= xy.mean(1, keepdims=True)
    xy[1, :, 0] += distance * np.ptp(xy[..., 0], axis=1).mean()
    adata.obsm["spatial"] = xy.reshape(-1, 2)
    adata.obs = adata.obs[["annotation"]]
    return adata


def test_variation_equals_its_definition():
    adata = sw.datasets.simulate(150, n_slices=2, n_genes=4)
    adata.obs["run"] = np.random.default_rng(0).choice(["a", "b", "c"], adata.n_obs)
    layout = layout_of(adata, batch_key="run")
    z = np.log1p(adata.X.toarray())[layout.order]
    found = Variation.of(z, layout, layout.batches, 1000)
    edges = sw.graph.spatial_graph(layout).toarray() > 0
    for batch in range(3):
        rows = layout.batches == batch
        centred = z[rows] - z[rows].mean(0)
        around = [centred[near].mean(0) if near.any() else np.zeros(4) for near in edges[rows][:, rows]]
        spatial = centred.T @ np.array(around) / len(centred)
        np.testing.assert_allclose(found.total[batch], np.cov(centred.T, ddof=0), atol=1e-5)
        np.testing.assert_allclose(found.spatial[batch], (spatial + spatial.T) / 2, atol=1e-5)


def test_shifts_equal_the_posterior_mean():
    rng = np.random.default_rng(0)
    spatial, total = rng.random(4) + 0.01, rng.random(4) + 1
    factors = _shifts._FACTORS
    prior = rng.dirichlet(np.ones(len(factors) ** 2)).reshape(len(factors), -1)
    gap = rng.normal(0, 0.5, 4)
    batch = Variation(np.array([400]), gap[None], np.eye(4)[None], np.zeros((1, 4, 4)))
    weights, effects = [], []
    for (i, j), probability in np.ndenumerate(prior):
        a, b = factors[i], factors[j]
        variances = (a + _shifts._TISSUE_SLACK) * spatial + b + total * _shifts._SPOTS_PER_DRAW / 400
        weights.append(probability * norm.pdf(gap, 0, np.sqrt(variances)).prod())
        effects.append(gap * b / (a * spatial + b) if b else np.zeros(4))
    found = Shifts(np.zeros(4), np.eye(4), spatial, total, prior).transform(batch, SETTINGS)
    np.testing.assert_allclose(found.shifts[0], np.average(effects, 0, weights), rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_correction_turns_and_scales_with_the_embedding(seed):
    rng = np.random.default_rng(seed)
    adata = sw.datasets.simulate(400, n_slices=seed + 2, n_genes=12, seed=seed)
    layout = layout_of(adata)
    z = np.log1p(adata.X.toarray())[layout.order]
    turn = (np.linalg.qr(rng.normal(size=(12, 12))).Q * 10.0 ** rng.integers(-3, 4)).astype(np.float32)
    plain, turned = (Integration.fit_transform(values, layout, SETTINGS)[1].at() for values in (z, z @ turn))
    assert np.abs(plain - z).max() > 0.1
    np.testing.assert_allclose(turned @ np.linalg.inv(turn), plain, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_cores_of_one_tissue_are_not_corrected_into_each_other(seed):
    adata = cores(seed)
    sw.tl.domains(adata, 5)
    assert ari(adata) > 0.8


@pytest.mark.parametrize("kind", ["cells", "spots"])
@pytest.mark.parametrize(("n_cores", "n_mixed", "n_domains"), [(4, 0, 4), (12, 0, "auto"), (12, 2, 4)])
def test_cores_of_one_domain_each_stay_apart(kind, n_cores, n_mixed, n_domains):
    rng = np.random.default_rng(0)
    tissue = sw.datasets.simulate(10_000, n_slices=1, kind=kind, n_domains=4)
    pools = [list(rng.permutation(rows)) for rows in tissue.obs.groupby("annotation", observed=True).indices.values()]
    xy = rng.random((n_cores, 200, 2))
    core = np.arange(n_cores)[:, None]
    domains = (core + ((core < n_mixed) & (xy[..., 0] > 0.6))) % 4
    adata = tissue[[pools[domain].pop() for domain in domains.ravel()]].copy()
    adata.obs["slice"] = np.repeat(core, 200).astype(str)
    adata.obsm["spatial"] = xy.reshape(-1, 2)
    sw.tl.domains(adata, n_domains)
    assert ari(adata) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_tumours_with_programmes_of_their_own_are_one_domain(seed):
    adata = tumours(seed)
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.9
    assert sw.metrics.ilisi(adata.obsm["X_spectral_integrated"], adata.obs["slice"]) > 3.5

    shifts_alone = sw.pipeline.PipelineSettings(integration=IntegrationSettings(correct_programmes=False))
    sw.model.Spectral.setup_anndata(adata)
    model = sw.model.Spectral(adata, pipeline=shifts_alone)
    model.train()
    model.fit_domains(3).annotate()
    assert ari(adata) < 0.7


@pytest.mark.parametrize("seed", range(3))
def test_tumours_in_spots_of_many_cells_are_one_domain(seed):
    adata = binned(tumours(seed))
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.85


@pytest.mark.parametrize("seed", [1, 3])
def test_many_patients(seed):
    adata = tumours(seed, n_patients=30)[::2].copy()
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.9


@pytest.mark.parametrize("size", [3, 30, 300])
def test_one_slice_with_a_huge_batch_effect_spoils_no_other(size):
    adata = sw.datasets.simulate(500, n_slices=6)
    sw.tl.domains(adata, 5)
    z = adata.obsm["X_spectral_integrated"]
    effect = np.random.default_rng(0).normal(0, size * np.median(z.std(0)), z.shape[1])
    adata.obsm["moved"] = z + np.outer(adata.obs["slice"] == "slice_1", effect)
    sw.tl.cluster(adata, 5, use_rep="moved")
    assert ari(adata) > 0.9


def test_a_shallow_slice_mixes_with_a_deep_one():
    adata = sw.datasets.simulate(1000, depth=600)
    kept = np.where(adata.obs["slice"] == "slice_1", 0.3, 1)[:, None]
    adata.X = np.random.default_rng(0).binomial(adata.X.toarray().astype(int), kept).astype(np.float32)
    sw.tl.domains(adata, 5)
    z = adata.obsm["X_spectral_integrated"]
    assert sw.metrics.ilisi(z, adata.obs["slice"]) > 1.7
    alone = [sw.metrics.ilisi(z[rows], adata.obs["annotation"][rows]) for rows in (kept[:, 0] < 1, kept[:, 0] == 1)]
    assert sw.metrics.ilisi(z, adata.obs["annotation"]) < max(alone)


def test_several_slices_of_a_patient_share_its_programme():
    adata = tumours(n_patients=4, n_slices=2)
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.9


@pytest.mark.parametrize("read", [lambda adata: adata, binned])
def test_a_model_labels_more_sections_of_its_own_patients(read):
    adata = read(tumours(n_slices=2))
    is_first = adata.obs["slice"].str.endswith("_0")
    old, new = adata[is_first].copy(), adata[~is_first].copy()
    sw.tl.domains(old, 3).annotate(new)
    assert ari(ad.concat([old, new])) > 0.9


def test_gaps_and_a_constant_column_do_not_hide_the_patients():
    adata = tumours(n_patients=4, n_slices=2)
    adata.obs["donor"] = "unknown"
    adata.obs.loc[adata.obs_names[::7], "patient"] = np.nan
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.9


@pytest.mark.parametrize(("name", "is_corrected"), [("unknown", True), ("m1", False)])
def test_the_sections_of_one_animal_are_no_cohort(name, is_corrected, notices):
    adata = tumours(n_patients=4)
    adata.obs["patient"] = pd.Categorical([name] * adata.n_obs)
    sw.tl.domains(adata, 3)
    assert any("programme of their own" in notice for notice in notices()) == is_corrected


@pytest.mark.parametrize("change", ["torn", "two runs"])
def test_slices_are_patients_where_pieces_and_batches_are_not(change):
    adata = tumours(n_patients=6)
    adata.obs["run"] = adata.obs.pop("patient") < "p3"
    if change == "torn":
        adata.obsm["spatial"][:1500, 1] += 0.2 * (adata.obsm["spatial"][:1500, 1] > 0.5)
    sw.tl.domains(adata, 3, batch_key="run" if change == "two runs" else None)
    assert ari(adata) > 0.9


def test_two_slices_with_a_faint_pattern_are_corrected():
    adata = sw.datasets.simulate(600, n_domains=2, kind="cells")
    sw.tl.domains(adata, 2)
    assert ari(adata) > 0.8


def test_a_saved_model_labels_a_new_patient(tmp_path):
    adata = tumours(n_patients=6)
    is_new = (adata.obs["patient"] == "p5").to_numpy()
    old, new = adata[~is_new].copy(), adata[is_new].copy()
    model = sw.tl.domains(old, 3)
    model.save(tmp_path)
    loaded = sw.model.load(tmp_path, old)
    np.testing.assert_array_equal(loaded.get_integrated_representation(), old.obsm["X_spectral_integrated"])
    loaded.annotate(new)
    assert ari(ad.concat([old, new])) > 0.9 and ari(new) > 0.9
    assert new.obs["domain_confidence"].median() > 0.5


@pytest.mark.parametrize("n_slices", [2, 4, 6])
def test_a_domain_of_one_condition_stays_out_of_the_other(n_slices):
    adata = sw.datasets.simulate(1500, n_slices=n_slices, kind="cells", private_domain=True, seed=n_slices)
    sw.tl.domains(adata, 5)
    is_private = adata.obs["annotation"] == "region_4"
    found = adata.obs["domain"] == adata.obs["domain"][is_private].mode()[0]
    assert found[is_private].mean() > 0.9
    assert found[adata.obs["condition"] == "control"].mean() < 0.02


@pytest.mark.parametrize(("seed", "distance"), [(0, 1.5), (1, 1.1), (2, 0.95), (1, 0.9)])
def test_separate_sections_need_no_column(seed, distance, notices, tmp_path):
    adata = side_by_side(seed, distance, batch_effect=0.6)
    model = sw.tl.domains(adata, 5)
    assert ari(adata) > 0.9
    model.save(tmp_path)
    np.testing.assert_array_equal(sw.model.load(tmp_path, adata).fit_domains(5).predict(), adata.obs["domain"])
    assert any("2 separate pieces" in notice for notice in notices())
    sw.tl.domains(adata, 5, batch_key=False)
    assert ari(adata) < 0.7


@pytest.mark.parametrize("model", ["sthgcl", "dmgcn"])
def test_networks_learn_of_separate_sections(model, notices):
    adata = side_by_side(0, 1.3, batch_effect=0.6)
    fitted = sw.tl.domains(adata, 5, model=model, train_kwargs={"max_epochs": 10})
    assert ari(adata) > 0.9
    assert sum("separate pieces" in notice for notice in notices()) == 1
    denoised = fitted.get_normalized_expression()
    genes = adata.var_names.get_indexer(denoised.columns)
    for rows in np.split(np.arange(adata.n_obs), 2):
        assert np.corrcoef(denoised.iloc[rows].mean(), np.ravel(adata.X[rows][:, genes].mean(0)))[0, 1] > 0.97


def on_one_slide(adata):
    places = pd.factorize(adata.obs.pop("slice"))[0]
    xy = adata.obsm["spatial"] - pd.DataFrame(adata.obsm["spatial"]).groupby(places).transform("min").to_numpy()
    adata.obsm["spatial"] = xy + 1.3 * xy.max() * np.column_stack(np.divmod(places, 3))
    return adata


@pytest.mark.parametrize("columns", [[], ["patient"]])
def test_tumours_on_one_slide_need_no_column(columns, notices):
    adata = on_one_slide(tumours())
    adata.obs = adata.obs[["annotation", *columns]]
    sw.tl.domains(adata, 3)
    assert ari(adata) > 0.9
    assert any("programme of their own" in notice for notice in notices())


@pytest.mark.parametrize("kind", ["cells", "spots"])
def test_organs_on_one_slide_stay_apart(kind):
    organs = {seed: sw.datasets.simulate(1000, n_slices=1, kind=kind, n_domains=3, seed=seed) for seed in range(3)}
    for seed, organ in organs.items():
        organ.obs = pd.DataFrame({"annotation": organ.obs["annotation"].cat.codes + 3 * seed})
    adata = on_one_slide(ad.concat(organs, label="slice", index_unique="-"))
    sw.tl.domains(adata, 9)
    assert ari(adata) > 0.9


def test_pieces_of_other_tissue_are_left_alone(notices):
    adata = cores(0)
    del adata.obs["slice"]
    sw.tl.domains(adata, 5)
    assert not any("pieces" in notice for notice in notices())
    assert "X_spectral_integrated" not in adata.obsm
    assert ari(adata) > 0.9


@pytest.mark.parametrize("n_known", [2, 3, 5])
@pytest.mark.parametrize("seed", range(2))
def test_a_slice_of_unseen_tissue_is_not_moved_onto_a_known_domain(n_known, seed):
    rng = np.random.default_rng(seed)
    profiles = np.exp(rng.normal(0, 1, 200) + rng.normal(0, 0.4, (n_known + 1, 200)))

    def tissue(xy, domains):
        counts = rng.poisson(100 * (profiles / profiles.sum(1, keepdims=True))[domains])
        return ad.AnnData(counts.astype(np.float32), obsm={"spatial": xy})

    xy = rng.random((4000, 2))
    model = sw.tl.domains(tissue(xy, (xy[:, 0] * n_known).astype(int)), n_known)
    unseen, known = (tissue(xy[:1500], np.full(1500, domain)) for domain in (n_known, 0))
    model.annotate(unseen)
    model.annotate(known)
    assert unseen.obs["domain_confidence"].mean() < 0.3
    assert known.obs["domain_confidence"].mean() > 0.8
    assert known.obs["domain"].mode()[0] == model.predict()[xy[:, 0] < 1 / n_known].mode()[0]


@pytest.mark.parametrize("seed", range(2))
def test_unknown_cell_types_at_the_usual_gene_levels_get_a_low_confidence(seed):
    model = sw.tl.domains(tumours(seed, private=0), 3)
    rng = np.random.default_rng(100)
    levels = np.random.default_rng(seed).normal(0, 0.7, 150)
    types = np.exp(levels + rng.normal(0, 1, (6, 150)) * (rng.random((6, 150)) < 0.4))
    counts = rng.poisson(150 * (types / types.sum(1, keepdims=True))[rng.integers(6, size=1500)])
    unknown = ad.AnnData(counts.astype(np.float32), obsm={"spatial": rng.random((1500, 2))})
    model.annotate(unknown)
    assert unknown.obs["domain_confidence"].mean() < 0.3


def test_one_slice_gets_no_second_embedding():
    adata = sw.datasets.simulate(300, n_slices=1)
    sw.tl.domains(adata, 3)
    assert "X_spectral" in adata.obsm and "X_spectral_integrated" not in adata.obsm
