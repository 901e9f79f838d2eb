"""Cell types from a single-cell reference."""

import subprocess
import sys
from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse as sp
from click.testing import CliRunner
from scipy import optimize, stats
from sklearn.metrics import roc_auc_score

import spotweave as sw
from spotweave.cli import main
from spotweave.deconvolve._posterior import CellNumbers, Observed
from spotweave.deconvolve._profiles import shrunk_frequencies
from spotweave.deconvolve._shares import Mixture
from spotweave.deconvolve._surroundings import Surroundings

TYPES = ["astro", "L2-3", "micro", "oligo"]
GENES = [f"Gene{number}" for number in range(80)]
MEANS = np.random.default_rng(0).lognormal(0, 1, (4, 80))
RATES = np.random.default_rng(1).lognormal(0, 0.7, 80)
BY_LAYER = np.array([[0.8, 0.1, 0.1, 0], [0.1, 0.8, 0.1, 0], [0.1, 0.1, 0.1, 0.7]])
KEY = "cell_type_proportions"


def cells(n=240, seed=0):
    rng = np.random.default_rng(seed)
    types = np.arange(n) % 4
    counts = rng.poisson(MEANS[types] * rng.gamma(8, 1 / 8, (n, 1))).astype(np.float32)
    obs = pd.DataFrame({"cell_type": np.array(TYPES)[types]}).rename(index=str)
    return ad.AnnData(sp.csr_matrix(counts), obs, pd.DataFrame(index=GENES))


def spots(per_spot=4, capture=0.5, side=21, seed=0):
    rng = np.random.default_rng(seed)
    xy = np.indices((side, side)).reshape(2, -1).T.astype(float)
    layers = (3 * xy[:, 0] // side).astype(int)
    numbers = rng.multinomial(per_spot, BY_LAYER[layers])
    counts = rng.poisson(rng.gamma(8 * numbers, 1 / 8) @ MEANS * RATES * capture).astype(np.float32)
    obs = pd.DataFrame({"layer": pd.Categorical(layers.astype(str))}).rename(index=str)
    adata = ad.AnnData(sp.csr_matrix(counts), obs, pd.DataFrame(index=GENES), obsm={"spatial": xy})
    adata.obsm["truth"] = pd.DataFrame(numbers / per_spot, adata.obs_names, TYPES)
    return adata


def error(adata):
    return (adata.obsm[KEY] - adata.obsm["truth"]).abs().to_numpy().mean()


def proportions(adata, reference, **options):
    return sw.tl.deconvolve(adata, reference, **options).get_proportions()


@pytest.fixture(scope="module")
def model():
    return sw.tl.deconvolve(spots(), cells())


@pytest.mark.parametrize("seed", range(5))
def test_shares_maximise_the_multinomial_likelihood(seed):
    rng = np.random.default_rng(seed)
    frequencies = rng.dirichlet(np.full(50, 2), 3)
    counts = rng.multinomial(rng.integers(20, 500), rng.dirichlet(np.ones(3)) @ frequencies)
    mixture = Mixture(frequencies, np.arange(3), np.ones(3), 30, 0.8)
    shares = mixture.start(1)
    ratios = mixture.refine(sp.csr_array(counts[None]), shares, 200)
    best = optimize.minimize(
        lambda amounts: amounts.sum() - counts @ np.log(amounts @ frequencies) / counts.sum(),
        np.ones(3),
        bounds=[(1e-9, None)] * 3,
        tol=1e-14,
    ).x
    np.testing.assert_allclose(shares[0], best, atol=2e-3)
    np.testing.assert_allclose(ratios, (counts / (best @ frequencies))[counts > 0], rtol=0.01)


def test_dispersions_follow_their_definition():
    counts = cells().X.toarray().astype(float)
    codes = np.arange(len(counts)) % 4
    squares = 0
    for code in range(4):
        own = counts[codes == code]
        squares += ((own - np.outer(own.sum(1), own.sum(0)) / own.sum()) ** 2).sum(0) * 60 / 59
    _, dispersions = shrunk_frequencies(sp.csr_array(counts), codes)
    np.testing.assert_allclose(dispersions, np.maximum((squares + 1) / (counts.sum(0) + 1), 1))


def test_posterior_follows_bayes_rule():
    numbers = CellNumbers(4, 100, np.array([1.0, 2.0]), 0.3, 0.02)
    shares, prior = np.array([0.3, 0.7]), np.array([0.6, 0.4])
    total = 1 + np.sum(stats.poisson.pmf(0, 4 * prior) * 0.4 * np.sqrt(numbers.count_variances / 100 + 0.02**2))
    expected = []
    for share, chance, variance in zip(shares, prior, numbers.count_variances, strict=True):
        weights = []
        for n in range(numbers.n_numbers):
            deviation = np.sqrt(variance / 100 + 0.02**2 + 0.3 * n / 16) / total
            mean = 0.01 + (n / 4 / total if n else 0.4 * deviation)
            root = stats.norm(np.sqrt(mean), deviation / np.sqrt(4 * mean + 2 * deviation))
            weights.append(root.pdf(np.sqrt(share + 0.01)) * stats.poisson.pmf(n, 4 * chance))
        expected.append(np.average(range(len(weights)), weights=weights))
    found, _ = numbers.proportions(Observed(shares[None], prior[None], np.array([100.0])))
    np.testing.assert_allclose(found[0], expected / np.sum(expected), rtol=1e-4)


def test_a_spot_is_no_part_of_its_own_prior():
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 20).astype(np.float32)
    graph = sp.csr_array(np.eye(20, k=1) + np.eye(20, k=-1))
    groups = (np.zeros(20, int), np.arange(20) // 5)
    changed = np.vstack([[1, 0, 0], shares[1:]]).astype(np.float32)
    before, after = (Surroundings(values, graph, *groups).compositions(slice(0, 1)) for values in (shares, changed))
    np.testing.assert_allclose(before, after, atol=1e-6)


def test_recovers_proportions_rates_and_cell_numbers(model):
    adata = model.adata
    assert error(adata) < 0.04
    assert np.corrcoef(np.log(model.get_genes()["capture_rate"][GENES]), np.log(RATES))[0, 1] > 0.98
    assert 3 <= model.cells_per_spot <= 6
    misses = (adata.obsm[KEY] - adata.obsm["truth"]).abs() > 2 * adata.obsm["cell_type_sd"] + 0.01
    assert misses.to_numpy().mean() < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_proportions_are_shares_at_any_depth(seed):
    rng = np.random.default_rng(seed)
    adata = spots(rng.integers(1, 12), 10.0 ** (seed - 2.3), side=10, seed=seed)
    adata.X = sp.csr_matrix(adata.X.toarray() * (np.arange(100) > 0)[:, None])
    sw.tl.deconvolve(adata, cells(seed=seed))
    np.testing.assert_allclose(adata.obsm[KEY].sum(axis=1), 1, atol=1e-5)
    assert (adata.obsm[KEY] >= 0).all(axis=None)
    assert adata.obsm["cell_type_sd"].stack().between(0, 0.5).all()
    assert adata.obs[["cell_type_label", "cell_type_unexplained"]].iloc[0].isna().all()


def test_labels_single_cells():
    adata = spots(per_spot=1)
    model = sw.tl.deconvolve(adata, cells())
    assert model.cells_per_spot == 1
    assert (adata.obs["cell_type_label"] == adata.obsm["truth"].idxmax(axis=1)).mean() > 0.98


def test_domains_inform_shallow_bins_and_those_are_less_sure(model):
    informed, alone = spots(capture=0.01), spots(capture=0.01)
    sw.tl.deconvolve(informed, cells(), domain_key="layer", cells_per_spot=4)
    sw.tl.deconvolve(alone, cells(), cells_per_spot=4)
    assert error(informed) < error(alone)
    assert alone.obs["cell_type_uncertainty"].mean() > 1.5 * model.adata.obs["cell_type_uncertainty"].mean()


def test_flags_a_missing_type(model):
    adata, reference = spots(), cells()
    lacking = sw.tl.deconvolve(adata, reference[reference.obs["cell_type"] != "oligo"])
    assert roc_auc_score(adata.obsm["truth"]["oligo"] > 0, lacking.get_unexplained()) > 0.95
    assert lacking.get_unexplained().mean() > 3 * model.get_unexplained().mean()
    assert MEANS[:, GENES.index(lacking.get_genes().index[0])].argmax() == 3


def test_order_storage_and_threads_change_nothing(model, tmp_path):
    rng = np.random.default_rng(0)
    spots()[rng.permutation(441), rng.permutation(80)].copy().write_h5ad(tmp_path / "spots.h5ad")
    reference = cells()[rng.permutation(240)].copy()
    reference.X = reference.X.toarray()
    found = proportions(ad.read_h5ad(tmp_path / "spots.h5ad", backed="r"), reference, memory_budget="500kB", n_jobs=2)
    np.testing.assert_allclose(found.loc[model.adata.obs_names], model.get_proportions(), atol=2e-3)


def test_saved_model_repeats_itself_and_takes_new_slices(model, tmp_path):
    model.save(tmp_path)
    loaded = sw.model.Deconvolution.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.get_proportions(spots()), model.get_proportions())
    new = spots(seed=1)[:, 10:].copy()
    loaded.annotate(new)
    assert error(new) < 0.045
    assert np.isfinite(new.obs["cell_type_unexplained"]).all()
    with pytest.raises(ValueError, match="without its data"):
        loaded.get_proportions()
    with pytest.raises(ValueError, match=r"sw\.model\.Deconvolution\.load"):
        sw.model.load(tmp_path)


def logged(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)


def upper_case(adata):
    adata.var_names = adata.var_names.str.upper()


def identifiers(adata):
    adata.var["symbol"] = adata.var_names
    adata.var_names = [f"ENSMUSG{number:011}.2" for number in range(adata.n_vars)]


def unlabelled(adata):
    adata.obs.loc[adata.obs_names[:20], "cell_type"] = [None, "Unknown"] * 10


def three_cells(adata):
    adata._inplace_subset_obs((adata.obs["cell_type"] != "micro") | (np.arange(adata.n_obs) < 12))


def few_genes(adata):
    adata._inplace_subset_var(GENES[:30])


@pytest.mark.parametrize("change", [logged, upper_case, identifiers, unlabelled, three_cells, few_genes])
def test_awkward_references_work(change):
    adata, reference = spots(), cells()
    change(reference)
    assert sorted(proportions(adata, reference).columns) == sorted(TYPES)
    assert error(adata) < 0.055


def test_logged_tissue_gives_the_same(model):
    adata = spots(capture=0.1)
    expected = proportions(adata.copy(), cells())
    logged(adata)
    np.testing.assert_allclose(proportions(adata, cells()), expected, atol=0.02)


def test_bad_input_is_named():
    adata, reference = spots(), cells()
    scaled = ad.AnnData(stats.zscore(reference.X.toarray()), reference.obs, reference.var)
    scaled.layers["counts"] = reference.X
    renamed = ad.AnnData(reference.X, reference.obs, reference.var.rename(index="x{}".format))
    for bad, options, message in [
        (scaled, {}, r"scaled.*\['counts'\] as reference_layer="),
        (renamed, {}, "share 0 genes.*xGene0"),
        (reference[:, :5], {}, "share 5 genes"),
        (reference[::4], {}, "has 1 types"),
        (reference[:0], {}, "no cells"),
        (reference, {"cell_type_key": "kind"}, "no column 'kind'"),
        (reference, {"reference_layer": "raw"}, "no layer 'raw'"),
        (reference, {"cells_per_spot": 0}, "cells_per_spot=0"),
        (reference, {"domain_key": "region"}, "no column 'region'"),
        ("cells.h5ad", {}, "must be an AnnData"),
    ]:
        with pytest.raises((ValueError, TypeError, KeyError), match=message):
            sw.tl.deconvolve(adata, bad, **options)
    assert KEY not in adata.obsm
    adata.obs["cell_type_label"] = "mine"
    with pytest.raises(ValueError, match="not written by spotweave"):
        sw.tl.deconvolve(adata, reference)


@pytest.mark.parametrize("cell_type_key", [None, False])
def test_map_cells_recovers_the_spread_of_each_type(cell_type_key):
    reference = cells()
    adata = spots()
    truth = adata.obsm["truth"].groupby(adata.obs["layer"], observed=True).sum()
    found = sw.tl.map_cells(reference, adata, "layer", cell_type_key=cell_type_key)
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    spreads = found.groupby(reference.obs["cell_type"]).mean().loc[TYPES]
    expected = (truth / truth.sum()).T
    assert np.corrcoef(spreads.to_numpy().ravel(), expected.to_numpy().ravel())[0, 1] > 0.95
    if cell_type_key is None:
        np.testing.assert_allclose(spreads, expected, atol=0.06)
    assert (reference.obs["layer"] == reference.obsm["layer_probabilities"].idxmax(axis=1)).all()


def test_domains_are_described_by_their_types(tmp_path):
    adata = spots()
    fitted = sw.tl.domains(adata, 3, reference=cells())
    assert fitted.setup.views == {KEY: "proportions"}
    with pytest.raises(ValueError, match=r"Run sw\.tl\.deconvolve"):
        fitted.predict(spots(seed=1))
    sw.tl.domains(adata, 2, restrict_to=["0", "1"], reference=cells(), key_added="finer")
    assert sw.metrics.ari(adata.obs["layer"], adata.obs["domain"]) > 0.9
    truth = adata.obsm["truth"].groupby(adata.obs["layer"], observed=True).mean()
    # Sizes are only half trusted, so the largest type is counted a little too often.
    np.testing.assert_allclose(sw.tl.composition(adata, "layer").cell_types[TYPES], truth, atol=0.06)
    assert sw.tl.suggest_names(adata, "layer") == {"0": "astro", "1": "L2-3", "2": "oligo"}
    adata.obs["stripe"] = (adata.obsm["spatial"][:, 1] > 10).astype(str)
    assert sw.tl.suggest_names(adata, "stripe") == {"False": "mixed 1", "True": "mixed 2"}

    assert {ax.get_title() for ax in sw.pl.cell_types(adata)} == set(TYPES)
    assert sw.pl.cell_types(adata, "unexplained").get_title() == "unexplained"
    assert sw.pl.composition(adata, cell_types="enrichment")[1].images[0].get_array().shape == (4, 3)
    plt.close("all")


def test_domains_and_proportions_do_not_feed_each_other(model):
    adata = spots()
    sw.tl.domains(adata, 3)
    assert sw.tl.deconvolve(adata, cells()).options["domain_key"] == "domain"
    sw.tl.domains(adata, 3, reference=cells(), layer=False)
    assert sw.metrics.ari(adata.obs["layer"], adata.obs["domain"]) > 0.9
    pd.testing.assert_frame_equal(adata.obsm[KEY], model.get_proportions())
    pd.testing.assert_frame_equal(proportions(adata, cells()), model.get_proportions())


def test_run_and_predict_with_a_reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference = cells()
    reference.obs["kind"] = reference.obs.pop("cell_type").replace("L2-3", "L2/3")
    reference.write_h5ad("cells.h5ad")
    spots().write_h5ad("in.h5ad")

    def run(command, status=0):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == status, result.output
        return result.output

    assert "--cell-type-key" in run("run in.h5ad -k 3 -o out --reference cells.h5ad", 1)
    assert "does not exist" in run("run in.h5ad -k 3 -o out --reference gone.h5ad", 2)
    run("run in.h5ad -k 3 -o out --reference cells.h5ad --cell-type-key kind")
    assert "Suggested name" in Path("out/report.html").read_text()
    run("predict out in.h5ad -o again --no-report")
    table = pd.read_csv("out/cell_types.csv")
    assert {"spot", "cell_type_label", "L2/3"} < set(table)
    pd.testing.assert_frame_equal(pd.read_csv("again/cell_types.csv"), table)
    run("run in.h5ad -k 3 -o out --overwrite --no-report")
    assert not list(Path("out").rglob("cell_types*"))


def test_imports_no_torch():
    code = "import sys, spotweave as sw; sw.tl.deconvolve; sw.tl.map_cells; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
