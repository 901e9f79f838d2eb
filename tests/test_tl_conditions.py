"""Pseudobulk counts, designs, and the genes that differ between conditions."""

import warnings

import anndata as ad
import dask.array as da
import matplotlib.pyplot as plt
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import polygamma
from scipy.stats import false_discovery_control
from scipy.stats import t as student

import spotweave as sw

KEYS = {"sample_key": "mouse", "condition_key": "condition"}


def study(conditions="aaabbb", mice=None, *, n_slices=1, n_genes=60, n_domains=2, spread=0.2, change=0, seed=0):
    """Pieces of tissue with 20 spots of each domain in a slice. In "b", domain 0 raises five genes by `change`."""
    rng = np.random.default_rng(seed)
    n_pieces = len(conditions)
    mice = np.arange(n_pieces) if mice is None else np.array(mice)
    slices, domains = np.divmod(np.arange(n_pieces * n_slices * n_domains).repeat(20), n_domains)
    piece = slices // n_slices
    obs = pd.DataFrame({"mouse": mice[piece], "slice": slices, "domain": domains})
    obs["condition"] = np.array(list(conditions))[piece]
    spreads = spread * rng.lognormal(0, 0.3, n_genes)
    logs = rng.normal(0.5, 1, n_genes) + rng.normal(0, 0.2, (len(obs), 1))
    for groups in (mice[piece], piece, slices):
        logs = logs + rng.normal(0, spreads, (groups.max() + 1, n_genes))[groups] / (1 + (groups is slices))
    logs[(obs["condition"] == "b") & (domains == 0), :5] += change
    var = pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    return ad.AnnData(rng.poisson(np.exp(logs)).astype(np.float32), obs.rename(index=str), var)


def found(table):
    hits = table[table["pval_adj"] < 0.05]
    return set(zip(hits["domain"], hits["condition"], hits["gene"], strict=True))


PLANTED = {("0", "b", f"g{i}") for i in range(5)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_pseudobulk_sums_the_slices_of_an_animal_and_carries_its_columns(tmp_path):
    adata = study(n_slices=2)
    adata.obs["domain"] = adata.obs["domain"].map({0: "L2/3", 1: "wm"}).where(np.arange(adata.n_obs) % 7 > 0)
    adata.obs["weight"] = adata.obs["mouse"] / 2
    adata.obs["shapes"] = [[spot] for spot in range(adata.n_obs)]
    bulk = sw.tl.pseudobulk(adata, sample_key="mouse")
    groups = adata.to_df().groupby([adata.obs["mouse"], adata.obs["domain"]])
    np.testing.assert_array_equal(bulk.X, groups.sum())
    np.testing.assert_array_equal(bulk.obs["n_spots"], groups.size())
    assert set(bulk.obs) == {"mouse", "condition", "weight", "domain", "n_spots"}
    assert list(bulk.obs["weight"]) == [mouse / 2 for mouse, _ in groups.size().index]
    assert bulk.obs_names[0] == "0, L2/3" and bulk.layers["measured"].all() and not adata.uns
    bulk.write_h5ad(tmp_path / "bulk.h5ad")


def test_pseudobulk_keeps_the_conditions_of_a_pair_apart_if_asked():
    adata = study("aabb", [0, 1, 0, 1])
    assert sw.tl.pseudobulk(adata).n_obs == 4
    assert list(sw.tl.pseudobulk(adata, **KEYS).obs["condition"]) == list("aabbaabb")


@pytest.mark.parametrize("form", ["sparse", "backed", "dask", "mudata", "log1p", "cpm", "log_cpm", "log2_cpm"])
def test_the_same_sums_come_from_any_storage_and_from_normalised_values(form, tmp_path):
    adata = study()
    expected = sw.tl.pseudobulk(adata).X
    cpm = 1e4 * adata.X / adata.X.sum(1, keepdims=True)
    values = {"log1p": np.log1p(adata.X), "cpm": cpm, "log_cpm": np.log1p(cpm), "log2_cpm": np.log2(1 + cpm)}
    values["dask"] = da.from_array(adata.X, chunks=(37, -1))
    adata.X = values.get(form, sp.csr_matrix(adata.X))
    if form == "backed":
        adata.write_h5ad(tmp_path / "in.h5ad")
        adata = ad.read_h5ad(tmp_path / "in.h5ad", backed="r")
    if form == "mudata":
        labels = adata.obs.pop("domain")
        adata = mudata.MuData({"rna": adata})
        adata.obs["domain"] = labels
    np.testing.assert_array_equal(sw.tl.pseudobulk(adata).X, expected)


def test_values_without_counts_behind_them_are_refused_and_estimated_counts_are_rounded(notices):
    adata = study()
    counts = adata.layers["raw"] = adata.X
    estimates = counts * np.random.default_rng(0).uniform(0.7, 1, counts.shape)
    for values in (np.log1p(estimates), 1e4 * estimates / estimates.sum(1, keepdims=True), counts - counts.mean(0)):
        adata.X = values
        with pytest.raises(ValueError, match=r"Pass .*'raw'"):
            sw.tl.pseudobulk(adata)
    assert sw.tl.pseudobulk(adata, layer="raw").X.sum() == counts.sum()
    adata.X = estimates
    np.testing.assert_allclose(sw.tl.pseudobulk(adata).X, estimates.reshape(12, 20, -1).sum(1), atol=0.501)
    assert "sums are rounded" in notices()[-1]


def test_the_numbers_are_those_of_pydeseq2_with_a_t_reference(capsys):
    adata = study("aaaabbbb", [0, 1, 2, 3] * 2, n_domains=1, spread=0.5, change=1)
    table = sw.tl.differential_expression(adata, **KEYS).set_index("gene").loc[adata.var_names]
    assert capsys.readouterr().out == ""

    with warnings.catch_warnings(action="ignore"):
        from pydeseq2.dds import DeseqDataSet
        from pydeseq2.ds import DeseqStats

        counts = adata.to_df().groupby(adata.obs["slice"].astype(str)).sum().astype(int)
        samples = pd.DataFrame({"mouse": list("01230123"), "condition": list("aaaabbbb")}, counts.index)
        fit = DeseqDataSet(counts=counts, metadata=samples, design="~ mouse + condition", n_cpus=1, quiet=True)
        fit.deseq2()
        test = DeseqStats(fit, ["condition", "b", "a"], n_cpus=1, quiet=True)
        test.summary()
    expected = test.results_df
    np.testing.assert_allclose(table["log2_fold_change"], expected["log2FoldChange"], atol=1e-3)
    np.testing.assert_allclose(table["pval_deseq2"], expected["pvalue"], atol=1e-3)
    prior_df = table["df"].max() - 3
    assert polygamma(1, prior_df / 2) == pytest.approx(fit.uns["prior_disp_var"], rel=1e-3)
    for number, (gene, row) in enumerate(table.iterrows()):
        y, mean, dispersion = counts[gene], fit.obsm["_mu_LFC"][:, number], fit.var.loc[gene, "dispersions"]
        variance = mean + dispersion * mean**2
        scatter = max(sum((y - mean) ** 2 / variance), sum(np.log((y + 0.5) / (mean + 0.5)) ** 2 * mean**2 / variance))
        prior = 0 if fit.var.loc[gene, "_outlier_genes"] else prior_df
        statistic = expected.loc[gene, "stat"] / np.sqrt(max((scatter + prior) / (3 + prior), 1))
        assert row["pval"] == pytest.approx(2 * student.sf(abs(statistic), 3 + prior), abs=2e-3)
    np.testing.assert_allclose(table["pval_adj"], false_discovery_control(table["pval"]))


@pytest.mark.parametrize(
    ("conditions", "options", "design"),
    [
        ("aaabbb", {}, None),
        ("aaabbb", {"n_slices": 3}, None),
        ("aaabbb", {"mice": [0, 1, 2] * 2}, None),
        ("aaaabbbb", {}, "~ age + condition"),
        ("a" * 8 + "b" * 8, {"spread": 0.45}, None),
    ],
)
def test_the_level_holds_when_animals_differ_but_conditions_do_not(conditions, options, design):
    adata = study(conditions, n_genes=1200, n_domains=1, **options)
    if design:
        rng = np.random.default_rng(1)
        adata.obs["age"] = rng.normal(np.repeat([0, 2], 4))[adata.obs["mouse"]]
        logs = np.outer(adata.obs["age"], rng.normal(0, 0.2, adata.n_vars))
        adata.X = rng.binomial(adata.X.astype(int), np.exp(logs - logs.max(0)))
    pvalues = sw.tl.differential_expression(adata, **KEYS, design=design)["pval"].dropna()
    assert len(pvalues) > 1100 and 0.005 < (pvalues < 0.05).mean() <= 0.06


def test_a_planted_change_is_found_in_its_domain_and_condition_alone():
    adata = study("aaaabbbbcccc", n_slices=2, n_domains=3, change=2)
    table = sw.tl.differential_expression(adata, **KEYS)
    assert found(table) == PLANTED
    assert set(zip(table["n_samples"], table["n_reference_samples"], strict=True)) == {(4, 4)}
    assert table["log2_fold_change"][:5].mean() == pytest.approx(2 / np.log(2), abs=0.4)
    reverse = sw.tl.differential_expression(adata, **KEYS, reference="b")
    assert found(reverse) == {("0", condition, gene) for _, _, gene in PLANTED for condition in "ac"}
    assert (reverse.loc[reverse["pval_adj"] < 0.05, "log2_fold_change"] < 0).all()


def test_a_planted_change_is_found_in_domains_that_were_found_from_the_counts():
    adata = sw.datasets.simulate(400, n_slices=8, n_genes=200, n_domains=4, depth=400, batch_effect=0.15)
    counts = adata.X.toarray()
    counts[(adata.obs["condition"] == "treated") & (adata.obs["annotation"] == "region_0"), :5] *= 3
    adata.layers["counts"] = counts
    adata.X = None
    sw.tl.domains(adata, 4, layer="counts")
    target = adata.obs.loc[adata.obs["annotation"] == "region_0", "domain"].mode()[0]
    table = sw.tl.differential_expression(adata, sample_key="slice", condition_key="condition")
    assert found(table) == {(target, "treated", gene) for gene in adata.var_names[:5]}


def test_pairs_are_recognised_and_show_what_the_differences_between_patients_hide(notices):
    adata = study("aaaabbbb", [0, 1, 2, 3] * 2, spread=0.05, change=0.8)
    adata.X *= np.random.default_rng(0).integers(1, 9, (4, adata.n_vars))[adata.obs["mouse"]]
    assert found(sw.tl.differential_expression(adata, **KEYS, slice_key="slice")) == PLANTED
    assert notices() == [
        "4 samples of obs['mouse'] gave several conditions, so the test is paired: ~ mouse + condition."
    ]
    assert not found(sw.tl.differential_expression(adata, **KEYS, design="~ condition"))
    assert "Add + mouse" in notices()[0]
    # Sex adds nothing to a level for each mouse, and the mice's numbers are no quantity.
    adata.obs["sex"] = np.where(adata.obs["mouse"] % 2, "f", "m")
    keys = KEYS | {"sample_key": "slice"}
    assert found(sw.tl.differential_expression(adata, **keys, slice_key="slice", design="~ sex + mouse")) == PLANTED
    assert not notices()
    sw.tl.check_design(adata, **keys)
    assert "should be paired: pass sample_key='mouse'" in notices()[0]


def test_odd_names_change_nothing_and_results_survive_a_file(tmp_path):
    adata = study("aaaabbbb", change=2)
    adata.obs["age"] = adata.obs["mouse"] % 4 * 1.5
    adata.obs["run"] = adata.obs["mouse"] % 2
    expected = sw.tl.differential_expression(adata, **KEYS, design="~ age + run")
    odd = {"mouse": "ear-tag #", "condition": "drug (`mg`)", "age": "age in s", "run": "orig.ident"}
    adata.obs["condition"] = adata.obs["condition"].map({"a": "+/+ [T.x]", "b": "-/- $a$"})
    adata.obs["domain"] = adata.obs["domain"].map({0: "L2/3", 1: "wm"})
    adata.obs["age"] *= 1e9
    adata.obs = adata.obs.rename(columns=odd)
    keys = {"sample_key": odd["mouse"], "condition_key": odd["condition"], "design": "`age in s` + orig.ident"}
    table = sw.tl.differential_expression(adata, **keys)
    np.testing.assert_allclose(table["pval"], expected["pval"], atol=1e-4)

    adata.write_h5ad(tmp_path / "out.h5ad")
    again = ad.read_h5ad(tmp_path / "out.h5ad")
    pd.testing.assert_frame_equal(again.uns["domain_differential_expression"]["table"], table)
    assert sw.pl.differential_expression(again, groups="wm").get_title() == "domain wm\n-/- $a$ against +/+ [T.x]"
    sw.tl.relabel(again, {"wm": "white matter"})
    assert "domain_differential_expression" not in again.uns


@pytest.mark.parametrize("tool", [sw.tl.differential_expression, sw.tl.composition, sw.tl.check_design])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "~ cage + condition"}, "confounded with 'cage'.*Leave 'cage' out"),
        ({"design": "~ mouse + condition"}, "confounded with 'mouse'"),
        ({"design": "~ age + rest + condition"}, "covariates together"),
        ({"design": "~ slice + condition"}, r"obs\['slice'\] varies within '0'"),
        ({"design": "~ weight + condition"}, "no value for '5'"),
        ({"design": "~ log(age) + condition"}, "not a finite number"),
        ({"design": "~ age * condition"}, "no one effect"),
        ({"design": "~ agee + condition"}, "'agee' names no column"),
        ({"design": "~ age in weeks"}, "backticks"),
        ({"design": "~ age-rest"}, "backticks"),
        ({"design": "~ condition + (1|mouse)"}, "Random effects"),
        ({"design": "counts ~ condition"}, "nothing before the ~"),
        ({"reference": "wt"}, r"not among the conditions \['a', 'b'\]"),
        ({"sample_key": "cage"}, "not replicates"),
        ({"sample_key": "one_pair"}, "too few samples of obs.'one_pair'. gave both.*design='~ condition'"),
        ({"condition_key": "genotype"}, "no column 'genotype'"),
    ],
)
def test_designs_that_cannot_be_tested_are_refused_before_the_counts_are_read(tool, options, message):
    obs = study(n_slices=2).obs
    mouse = obs["mouse"]
    obs = obs.assign(cage=obs["condition"] + "1", age=mouse**2, weight=mouse.where(mouse < 5), one_pair=mouse % 5)
    adata = ad.AnnData(obs=obs.assign(rest=obs["age"] + (obs["condition"] == "b")))
    with pytest.raises((ValueError, KeyError), match=message):
        tool(adata, **KEYS | options)
    assert not adata.uns


def test_numbers_as_conditions_and_as_groups(notices):
    adata = study()
    adata.obs["condition"] = (adata.obs["condition"] == "b") * 2.0
    adata.obs["run"] = adata.obs["mouse"] % 3
    test = sw.tl.composition(adata, **KEYS, design="~ run", reference=2).test
    assert set(test["reference"]) == {"2.0"} and "write C(run)" in notices()[0]
    assert list(sw.tl.check_design(adata, **KEYS, design="~ C(run)")["n_spots"]) == [40] * 6
    assert not notices()


def test_samples_with_few_spots_are_left_out_of_a_domain(notices):
    adata = study("aaaabbbb", n_domains=3, change=2)
    obs = adata.obs
    is_thinned = ((obs["domain"] == 0) & (obs["mouse"] == 0)) | ((obs["domain"] == 2) & (obs["mouse"] > 4))
    table = sw.tl.differential_expression(adata[~is_thinned | (np.arange(len(obs)) % 4 == 0)], **KEYS)
    assert table.groupby("domain", observed=True)["n_reference_samples"].max().to_dict() == {"0": 3, "1": 4}
    assert found(table) == PLANTED
    first, second = notices()[-2:]
    assert "Domain 0 has fewer than 10 spots in the samples '0', so" in first and "too few to compare" in second
    sw.tl.differential_expression(adata[(obs["domain"] < 2) | (obs["condition"] == "b")], **KEYS)
    assert "another domain in a changed state" in notices()[-1]
    with pytest.raises(ValueError, match="lower min_spots="):
        sw.tl.differential_expression(adata, **KEYS, min_spots=21)
    with pytest.raises(ValueError, match="No domain has 10 genes"):
        sw.tl.differential_expression(adata[:, :5].copy(), **KEYS)


def test_a_gene_that_a_slice_never_measured_is_missing_but_a_silenced_one_is_found():
    adata = study("aaaabbbb", n_slices=2, n_genes=100, n_domains=1)
    is_treated = (adata.obs["condition"] == "b").to_numpy()
    silenced = adata.copy()
    silenced.X[is_treated, 0] = 0
    assert found(sw.tl.differential_expression(silenced, **KEYS)) == {("0", "b", "g0")}

    adata.X[is_treated, :20] = 0
    adata.X[adata.obs["slice"] == 0, 20:40] = 0
    table = sw.tl.differential_expression(adata, **KEYS).set_index("gene").loc[adata.var_names]
    assert list(table["untested"]) == ["not measured"] * 20 + [""] * 80
    assert list(table["n_reference_samples"][20:]) == [3] * 20 + [4] * 60
    assert table["pval_adj"].min() > 0.05
    assert list(sw.tl.pseudobulk(adata).layers["measured"].sum(1)) == [80, 100, 100, 100, 80, 80, 80, 80]


def test_rare_genes_and_outliers_say_why_they_have_no_p_value():
    adata = study("aaaabbbb", n_domains=1)
    adata.X[3:, 0] = 0
    adata.X[:3, 0] = 1
    adata.X[0, 1] = 1e5
    table = sw.tl.differential_expression(adata, **KEYS).set_index("gene")
    assert table.loc[table["pval"].isna(), "untested"].to_dict() == {"g0": "too few counts", "g1": "outlier"}


def test_sparse_counts_and_identical_samples_are_tested():
    adata = study("aaaaaabbbbbb", n_genes=200, n_domains=1)
    adata.X = np.random.default_rng(0).poisson(0.05, adata.shape)
    table = sw.tl.differential_expression(adata, **KEYS)
    assert table["pval"].notna().sum() > 100 and not found(table)
    adata.X = np.tile(study().X[:20, :50], (12, 4))
    assert (sw.tl.differential_expression(adata, **KEYS)["pval"].dropna() > 0.99).all()


def test_no_process_is_started_unless_asked_for(monkeypatch):
    from joblib import Parallel

    asked = []

    def in_turn(n_jobs, **options):
        asked.append(n_jobs)
        return Parallel(1)

    monkeypatch.setattr("pydeseq2.default_inference.Parallel", in_turn)
    for n_jobs, expected in ((None, 1), (3, 3)):
        asked.clear()
        sw.tl.differential_expression(study(n_domains=1), **KEYS, n_jobs=n_jobs)
        assert set(asked) == {expected}


def test_the_volcano_plot_shows_every_gene_and_names_the_best():
    adata = study("aaaabbbb", change=2)
    with pytest.raises(ValueError, match="condition_key="):
        sw.pl.differential_expression(adata)
    changed, other = sw.pl.differential_expression(adata, n_genes=2, **KEYS)
    best = adata.uns["domain_differential_expression"]["table"][:5]
    assert [len(dots.get_offsets()) for dots in changed.collections] == [55, 0, 5]
    np.testing.assert_allclose(
        changed.collections[2].get_offsets().T, [best["log2_fold_change"], -np.log10(best["pval"])]
    )
    assert [text.get_text() for text in changed.texts] == ["0 lower", "5 higher", *best["gene"][:2]]
    assert [text.get_text() for text in other.texts] == ["0 lower", "0 higher"]
