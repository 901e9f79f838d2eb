"""The search on unsmoothed spots: thin, rare and many domains, noise, uneven depth, and its formulas."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, concat, read_h5ad
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.stats import chi2_contingency, multivariate_normal
from sklearn.neighbors import kneighbors_graph

import spotweave as sw
from spotweave.metrics import ari
from spotweave.partition import EnsembleSettings, RefinementSettings, _refinement
from spotweave.partition._labelling import Labelling
from spotweave.partition._merges import merges
from spotweave.partition._potts import potts_posteriors
from spotweave.partition._search import Search
from spotweave.pipeline import PipelineSettings
from spotweave.smooth import SmoothingSettings

UNREFINED = {"pipeline": PipelineSettings(refinement=RefinementSettings(refine=False))}


def grid(side, seed=0):
    return np.indices((side, side)).reshape(2, -1).T + np.random.default_rng(seed).uniform(-0.4, 0.4, (side**2, 2))


def cells(xy, domains, seed=0, depth=80, own_share=0.5):
    """Cells of several types. Each domain has a type of its own, and all share the rest."""
    rng = np.random.default_rng(seed)
    n_types = max(domains.max() + 1, 8)
    types = np.where(rng.random(len(xy)) < own_share, domains, rng.integers(n_types, size=len(xy)))
    profiles = np.random.default_rng(0).lognormal(0, 1, (n_types, 60))
    rates = (profiles / profiles.sum(1, keepdims=True))[types] * np.reshape(depth, (-1, 1))
    adata = AnnData(rng.poisson(rates).astype(np.float32), obsm={"spatial": xy})
    adata.obs["truth"] = domains
    return adata


def stripes(side=50, k=3, **options):
    xy = grid(side)
    return cells(xy, np.clip(xy[:, 0] * k // side, 0, k - 1).astype(int), **options)


def vessels(seed):
    xy = grid(100, seed)
    is_vessel = np.abs((xy[:, 1] + 4 * np.sin(xy[:, 0] / 9)) % 34 - 17) < 1.4
    return cells(xy, np.where(is_vessel, 2, xy[:, 0] > 50), seed)


def f1_of_each(truth, labels):
    table = pd.crosstab(np.asarray(truth), np.asarray(labels)).to_numpy()
    f1 = 2 * table / (table.sum(1, keepdims=True) + table.sum(0))
    return f1[linear_sum_assignment(f1, maximize=True)]


def find(adata, k, **options):
    adata = adata.copy()
    sw.tl.domains(adata, k, **options)
    return adata.obs["domain"]


@pytest.fixture(scope="module")
def labelling():
    adata = stripes(30, depth=np.random.default_rng(0).lognormal(4, 0.5, 900))
    tissue = sw.tl.domains(adata, 3)._own.as_read.embedded
    search = Search(tissue, 0, EnsembleSettings(), RefinementSettings())
    return Labelling.of(search.spots, adata.obs["truth"].to_numpy()[tissue.layout.order], search.settings)


@pytest.mark.parametrize("seed", range(3))
def test_thin_vessels_are_found_and_the_confidence_matches_the_accuracy(seed):
    adata = vessels(seed)
    truth = adata.obs["truth"]
    model = sw.tl.domains(adata, 3)
    f1 = f1_of_each(truth, adata.obs["domain"]).min()
    assert f1 > 0.8 and f1 > f1_of_each(truth, find(adata, 3, model_kwargs=UNREFINED)).min()
    accuracy = pd.crosstab(truth, adata.obs["domain"]).max().sum() / adata.n_obs
    assert adata.obs["domain_confidence"].mean() == pytest.approx(accuracy, abs=0.05)
    new = vessels(seed + 10)
    assert f1_of_each(new.obs["truth"], model.predict(new)).min() > 0.75


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("k", [3, "auto"])
def test_a_rare_domain_is_found_and_no_large_one_is_cut_up(seed, k):
    xy = grid(180, seed)
    is_rare = KDTree([[30, 40], [140, 130]]).query(xy)[0] < 5.5
    adata = cells(xy, np.where(is_rare, 2, xy[:, 0] > 100), seed)
    labels = find(adata, k, seed=seed)
    assert is_rare.mean() < 0.007 and labels.nunique() == 3
    assert f1_of_each(adata.obs["truth"], labels).min() > 0.8


def test_a_large_tissue_is_searched_on_tiles_and_labelled_in_blocks(monkeypatch):
    adata = vessels(0)
    whole = find(adata, 3)
    monkeypatch.setattr(_refinement, "_BLOCK", 1500)
    assert ari(whole, find(adata, 3)) > 0.995
    on_tiles = PipelineSettings(refinement=RefinementSettings(sample_spots=6200))
    assert f1_of_each(adata.obs["truth"], find(adata, 3, model_kwargs={"pipeline": on_tiles})).min() > 0.8


@pytest.mark.parametrize("side", [6, 12, 30, 90])
@pytest.mark.parametrize("seed", range(2))
def test_auto_finds_one_domain_in_noise(side, seed):
    adata = cells(grid(side, seed), np.zeros(side**2, int), seed, own_share=0)
    sw.tl.domains(adata, "auto")
    assert adata.obs["domain"].nunique() == 1 and "domain_levels" not in adata.obsm


def test_choosing_among_many_genes_makes_no_domains_of_noise():
    rng = np.random.default_rng(0)
    adata = AnnData(rng.poisson(0.5, (256, 12_000)).astype(np.float32), obsm={"spatial": grid(16)})
    assert find(adata, "auto").nunique() == 1


@pytest.mark.parametrize("method", ["search", "kmeans"])
@pytest.mark.parametrize("k", [2, 6])
def test_auto_finds_the_number_of_stripes(k, method):
    assert find(stripes(70, k), "auto", method=method).nunique() == k


def test_auto_finds_over_fifty_domains():
    xy = grid(120)
    domains = (np.clip(xy // 15, 0, 7) @ [8, 1]).astype(int)
    adata = cells(xy, domains, own_share=0.9, depth=200)
    labels = find(adata, "auto")
    assert 58 <= labels.nunique() <= 70 and ari(domains, labels) > 0.85


def test_auto_does_not_split_a_domain_between_batches():
    adata = sw.datasets.simulate(6000, kind="cells", seed=1)
    assert find(adata, "auto").nunique() == 5


def test_no_domain_is_given_up_to_split_another_between_batches():
    adata = sw.datasets.simulate(2500, batch_effect=0.7, depth=200, seed=2)
    uncorrected = PipelineSettings(smoothing=SmoothingSettings(counting_share=0))
    for settings in (PipelineSettings(), uncorrected):
        assert ari(adata.obs["annotation"], find(adata, 5, model_kwargs={"pipeline": settings})) > 0.9


def test_auto_keeps_the_coarser_levels_and_a_later_run_removes_them(tmp_path):
    xy = grid(70)
    truth = np.clip(xy[:, 0] * 4 // 70, 0, 3).astype(int)
    adata = AnnData(shape=(len(xy), 1), obsm={"spatial": xy})
    means = np.array([[0, 0, 0], [0, 0.9, 0], [5, 0, 0], [5, 0, 0.9]])
    adata.obsm["z"] = means[truth] + np.random.default_rng(0).normal(size=(len(xy), 3))
    sw.tl.cluster(adata, "auto", use_rep="z")
    adata.write_h5ad(tmp_path / "data.h5ad")
    adata = read_h5ad(tmp_path / "data.h5ad")
    assert ari(truth, adata.obs["domain"]) > 0.9
    assert ari(truth // 2, adata.obsm["domain_levels"]["2"]) > 0.98
    assert {2, 4} <= set(adata.uns["domain"]["levels"])
    sw.tl.cluster(adata, 3, use_rep="z")
    assert "domain_levels" not in adata.obsm and "levels" not in adata.uns["domain"]
    adata.obsm["domain_levels"] = xy
    with pytest.raises(ValueError, match=r"obsm\['domain_levels'\] exists"):
        sw.tl.cluster(adata, "auto", use_rep="z")


def test_domains_beyond_those_in_the_data_have_a_low_confidence_and_one_notice(caplog):
    adata = stripes(60, 2)
    model = sw.tl.domains(adata, 5)
    assert adata.obs["domain"].nunique() == 5
    assert caplog.text.count("The data support only 2 of the 5 domains") == 1
    n_parts = adata.obs.groupby("domain", observed=True)["truth"].agg(lambda truth: truth.mode()[0]).value_counts()
    confidence = adata.obs.groupby("truth")["domain_confidence"].median()
    np.testing.assert_allclose(confidence, 1 / n_parts.sort_index(), atol=0.02)
    new = stripes(60, 2, seed=1)
    model.annotate(new)
    assert new.obs["domain_confidence"].mean() < 0.65
    caplog.clear()
    model.fit_domains(2)
    assert "support only" not in caplog.text


def test_a_shallow_half_changes_no_domain():
    is_shallow = grid(60)[:, 1] > 30
    adata = stripes(60, 3, depth=np.where(is_shallow, 12, 120))
    assert ari(adata.obs["truth"], find(adata, 3)) > 0.9
    assert find(adata, "auto").nunique() == 3


def test_a_shallow_slice_keeps_its_domains_beside_a_deep_one():
    adata = concat({"deep": stripes(depth=1000), "shallow": stripes(depth=12, seed=1)}, label="slice", index_unique="-")
    is_shallow = adata.obs["slice"] == "shallow"
    assert ari(adata.obs["truth"][is_shallow], find(adata, 3)[is_shallow]) > 0.85


def test_a_cell_without_counts_gets_the_domain_around_it_and_no_confidence():
    is_empty = np.arange(2500) % 17 == 0
    adata = stripes(depth=np.where(is_empty, 0, 80))
    sw.tl.domains(adata, 3)
    assert ari(adata.obs["truth"][is_empty], adata.obs["domain"][is_empty]) > 0.8
    assert adata.obs["domain_confidence"][is_empty].max() == 0
    assert adata.obs["domain_confidence"][~is_empty].mean() > 0.9


@pytest.mark.parametrize(("depth", "is_kept"), [(5000, True), (100, False)])
def test_a_pattern_one_spot_wide_is_kept_in_deep_spots_only(depth, is_kept):
    rng = np.random.default_rng(0)
    xy = np.indices((40, 40)).reshape(2, -1).T.astype(float)
    fine = rng.normal(size=1600)[KDTree(xy).query(xy, 5)[1]] @ [1, 0.35, 0.35, 0.35, 0.35] / 1.2
    wide = np.sin(xy / 7 + 1)
    logs = 0.3 * np.column_stack([1.6 * fine, wide]) @ rng.normal(size=(3, 100)) + rng.normal(0, 0.5, (1600, 100))
    adata = AnnData(rng.poisson(depth / 100 * np.exp(logs)).astype(np.float32), obsm={"spatial": xy})
    sw.tl.domains(adata, 5)
    explained = pd.Series(fine).groupby(adata.obs["domain"].to_numpy()).transform("mean").var() / fine.var()
    assert (adata.uns["domain"]["params"]["hops"] < 0.25) == is_kept
    assert explained > 0.35 or not is_kept


@pytest.mark.parametrize("k", [5, 9, "auto"])
def test_turning_the_slice_and_reordering_the_genes_change_nothing(k):
    adata = sw.datasets.simulate(3500, n_slices=1, n_genes=700, kind="cells", depth=60)
    turned = adata[:, np.random.default_rng(0).permutation(700)].copy()
    turned.obsm["spatial"] = adata.obsm["spatial"] @ [[0.6, 0.8], [0.8, -0.6]]
    assert ari(find(adata, k), find(turned, k)) > 0.99


def test_cell_types_alone_give_domains_and_not_slices():
    adata = sw.datasets.simulate(2000, n_slices=3, n_genes=20, kind="cells", seed=2)
    assert ari(adata.obs["annotation"], find(adata, 5, views="cell_type", layer=False)) > 0.8


def shuffled(adata):
    adata.obsm["spatial"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    return adata


def test_every_model_finds_nothing_in_noise(model_options, caplog):
    adata = shuffled(sw.datasets.simulate(800, n_slices=1))
    model = sw.tl.domains(adata, 5, **model_options)
    assert "The data support only 1 of the 5" in caplog.text
    assert adata.obs["domain_confidence"].max() < 0.21
    assert model.fit_domains("auto").predict().nunique() == 1


@pytest.mark.parametrize(("n_spots", "k", "smoothing"), [(60, 5, 1), (900, 70, 1), (900, 4, 0)])
def test_domains_that_are_not_refined_are_judged_too(n_spots, k, smoothing, caplog):
    adata = shuffled(sw.datasets.simulate(n_spots, n_slices=1))
    sw.tl.domains(adata, k, smoothing=smoothing)
    assert f"The data support only 1 of the {k}" in caplog.text
    assert adata.obs["domain_confidence"].max() < 1.01 / k


@pytest.mark.parametrize("n_neighbors", [3, 4])
def test_a_sparse_graph_of_the_users_makes_no_domains_of_noise(n_neighbors):
    adata = shuffled(sw.datasets.simulate(3000, n_slices=1, kind="cells"))
    adata.obsp["mine"] = kneighbors_graph(adata.obsm["spatial"], n_neighbors)
    assert find(adata, "auto", graph_key="mine").nunique() == 1


def test_many_tiny_slices_make_no_domains_of_noise():
    adata = sw.datasets.simulate(20, n_slices=100)
    adata.X = np.random.default_rng(0).poisson(0.5, adata.shape).astype(np.float32)
    assert find(adata, "auto", batch_key=False).nunique() == 1


def test_a_wide_domain_between_two_others_in_expression_is_no_border():
    adata = sw.datasets.simulate(1500, n_slices=1)
    angles = 1.257 * adata.obs["annotation"].cat.codes.to_numpy()
    noise = np.random.default_rng(0).normal(0, 0.1, (1500, 2))
    adata.obsm["z"] = np.column_stack([np.cos(angles), np.sin(angles)]) + noise
    sw.tl.cluster(adata, "auto", use_rep="z")
    assert ari(adata.obs["annotation"], adata.obs["domain"]) > 0.95


def test_auto_finds_the_domains_among_many_empty_spots():
    adata = sw.datasets.simulate(1500, n_slices=1)
    adata.X = adata.X.multiply(np.random.default_rng(9).random((1500, 1)) > 0.6).tocsr()
    assert find(adata, "auto").nunique() == 5


def test_more_smoothing_gives_shorter_borders():
    adata = sw.datasets.simulate(2000, n_slices=1, kind="cells", depth=15)
    broken = [sw.metrics.pas(adata.obsm["spatial"], find(adata, 5, smoothing=factor)) for factor in (0.2, 1, 5)]
    assert broken[0] > 1.3 * broken[1] > 1.3**2 * broken[2]


def test_the_levels_outlive_a_merge_and_a_column_of_the_users():
    adata = sw.datasets.simulate(1500, n_slices=1)
    sw.tl.domains(adata, "auto")
    numbers = adata.uns["domain"]["levels"].copy()
    adata.obsm["domain_levels"]["mine"] = "text"
    levels = adata.obsm["domain_levels"].copy()
    sw.tl.relabel(adata, {0: "x", 1: "x"})
    np.testing.assert_array_equal(adata.uns["domain"]["levels"], numbers)
    pd.testing.assert_frame_equal(adata.obsm["domain_levels"], levels)


def test_the_log_likelihoods_are_those_of_the_two_models(labelling):
    spots, evidence, labels = labelling.spots, labelling.evidence, labelling.labels
    strengths = spots.strengths[:, None].astype(float)
    means = np.array([np.linalg.lstsq(strengths[labels == k], spots.values[labels == k])[0][0] for k in range(3)])
    residuals = spots.values - strengths * means[labels]
    precision = evidence.whitening @ evidence.whitening.T
    np.testing.assert_allclose(np.linalg.inv(precision), residuals.T @ residuals / 900, atol=1e-4)
    noise = multivariate_normal(cov=np.linalg.inv(precision))
    gaussian = np.column_stack([noise.logpdf(spots.values - strengths * mean) for mean in means])

    usual = spots.usual_shares[spots.bins]
    by_states = np.empty((900, 3))
    for k in range(3):
        prior = 10 * spots.usual_shares.mean(0)
        enrichment = (spots.shares[labels == k].sum(0) + prior) / (usual[labels == k].sum(0) + prior)
        in_domain = usual * enrichment / (usual @ enrichment)[:, None]
        by_states[:, k] = np.log((spots.shares / usual * in_domain).sum(1))
    expected = evidence.blend[0] * gaussian + evidence.blend[1] * by_states
    np.testing.assert_allclose(np.diff(evidence.log_likelihoods(spots)), np.diff(expected), atol=2e-3)


def test_the_gain_of_the_states_is_half_the_g_statistic(labelling):
    totals = labelling.totals
    # With equal depths, the expected shares are the same in all groups.
    totals = totals._replace(expected=np.outer(totals.sizes, labelling.spots.usual_shares.mean(0)))
    yardstick = labelling.yardstick
    only_states = type(yardstick.evidence)(**vars(yardstick.evidence) | {"blend": np.array([0.0, 1.0])})
    yardstick = type(yardstick)(**vars(yardstick) | {"evidence": only_states})
    g = chi2_contingency(totals.observed[:2] + 1e-12, correction=False, lambda_="log-likelihood").statistic
    size = 1 / (1 / totals.sizes[0] + 1 / totals.sizes[1])
    found = yardstick.contrast(totals.of([0]), totals.of([1]), np.array([16.0]))
    np.testing.assert_allclose(found.gain, g / 2 * size / (size + 20), rtol=1e-4)
    np.testing.assert_allclose(
        found.cost, 2.7 * np.log(900) + 0.6 * 16 + 5 * 4 + 0.005 * size + 2 / 3 * np.log(2), 1e-3
    )


def test_the_sweeps_equal_their_formula(labelling):
    spots, labels = labelling.spots, labelling.labels
    logs = np.random.default_rng(0).normal(size=(900, 3)).astype(np.float32)
    weights = (spots.edges + spots.edges.T).toarray()
    mean = weights / weights.sum(1, keepdims=True)

    def normalised(values):
        return values / values.sum(1, keepdims=True)

    expected = normalised(np.exp(6 * (mean @ logs + logs / 12) + 1.2 * np.eye(3)[labels]))
    for _ in range(4):
        expected = normalised((mean @ expected + 0.01) ** 2 * (normalised(np.exp(logs)) + 0.003))
    np.testing.assert_allclose(potts_posteriors(spots, logs, labels, labelling.settings), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_each_merge_has_the_contrast_of_its_pair_computed_afresh(labelling, seed):
    finer = labelling.with_labels(np.random.default_rng(seed).integers(7, size=30)[np.arange(900) // 30])
    before = np.arange(finer.k)
    for merge in merges(finer):
        current = finer.with_labels(before[finer.labels])
        targets = pd.Series(merge.numbers).groupby(before).first()
        a, b = targets.index[targets.duplicated(keep=False)]
        afresh = finer.yardstick.contrast(current.totals.of([a]), current.totals.of([b]), current.borders[a, [b]])
        np.testing.assert_allclose(merge[:3], np.ravel(afresh), rtol=1e-3)
        before = merge.numbers
    assert not before.any()


def test_a_strip_along_a_border_is_given_back_to_its_two_sides():
    adata = stripes(60, 2, own_share=0.8)
    tissue = sw.tl.domains(adata, 2)._own.as_read.embedded
    truth = adata.obs["truth"].to_numpy()[tissue.layout.order]
    in_strip = np.abs(adata.obsm["spatial"][tissue.layout.order, 0] - 30) < 2
    search = Search(tissue, 0, EnsembleSettings(), RefinementSettings())
    with_strip = Labelling.of(search.spots, np.where(in_strip, 2, truth), search.settings)
    ends, offsets = with_strip.blends()
    assert set(ends[2]) == {0, 1} and offsets[2] < 0.2 and offsets[:2].min() > 0.9
    assert ari(truth, with_strip.without_borders().labels) > 0.95
