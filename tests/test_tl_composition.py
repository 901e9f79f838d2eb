import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control, ttest_ind, ttest_rel
from scipy.stats import t as student

import spotweave as sw


def tissue(counts, conditions):
    """Spots with the given number of each domain (columns) in each sample (rows)."""
    sample, domain = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    obs = pd.DataFrame({"mouse": sample, "domain": domain, "condition": pd.Categorical(conditions)[sample]})
    return ad.AnnData(obs=obs.set_axis(obs.index.astype(str)))


def test_tables_are_shares_of_labelled_spots():
    adata = sw.datasets.simulate(200, n_slices=3, n_genes=5, private_domain=True)
    adata.obs.loc[adata.obs_names[:20], "annotation"] = np.nan
    result, obs = sw.tl.composition(adata, "annotation", cell_type_key="cell_type"), adata.obs
    np.testing.assert_allclose(result.samples, pd.crosstab(obs["slice"], obs["annotation"], normalize="index"))
    np.testing.assert_allclose(result.cell_types, pd.crosstab(obs["annotation"], obs["cell_type"], normalize="index"))
    assert result.test is None


def test_each_condition_is_tested_against_the_reference():
    counts = np.random.default_rng(0).integers(300, 3000, (10, 4))
    conditions = np.array(list("aaabbbbccc"))
    test = sw.tl.composition(tissue(counts, conditions), condition_key="condition", reference="b").test
    angles = np.arcsin(np.sqrt(counts / counts.sum(1, keepdims=True)))
    groups = [(angles[conditions == name], angles[conditions == "b"]) for name in "ac"]
    expected = np.ravel([np.maximum(ttest_ind(*g).pvalue, ttest_ind(*g, equal_var=False).pvalue) for g in groups])
    np.testing.assert_allclose(test["pval"], expected)
    np.testing.assert_allclose(test["pval_adj"], false_discovery_control(expected))
    assert list(test["condition"]) == list("aaaacccc")


@pytest.mark.parametrize(("n_first", "n_second", "spread"), [(3, 3, 1), (3, 3, 2), (3, 8, 1), (3, 8, 2), (6, 6, 1)])
def test_the_level_holds_when_samples_vary_but_conditions_do_not(n_first, n_second, spread):
    rng = np.random.default_rng(0)
    # Each of many domains is one draw of the null. The first condition's samples vary `spread` times as much.
    noise = 0.15 * np.repeat([spread, 1], [n_first, n_second])[:, None]
    counts = rng.poisson(40 * rng.gamma(1 / noise**2, noise**2, (n_first + n_second, 2000)))
    test = sw.tl.composition(tissue(counts, ["x"] * n_first + ["y"] * n_second), condition_key="condition").test
    assert 0.005 < (test["pval"] < 0.05).mean() < 0.06


def test_a_domain_of_one_condition_is_found_with_three_samples_a_side():
    adata = sw.datasets.simulate(400, n_slices=6, n_genes=5, private_domain=True)
    test = sw.tl.composition(adata, "annotation", sample_key="slice", condition_key="condition").test.set_index(
        "domain"
    )
    assert test.loc["region_4", "pval_adj"] < 0.01
    assert test.loc["region_4", "reference_share"] == 0


def test_identical_samples_prove_no_more_than_their_spots():
    counts = np.array([[10, 10], [10, 10], [11, 9], [11, 9]])
    assert sw.tl.composition(tissue(counts, list("aabb")), condition_key="condition").test["pval"].min() > 0.5


@pytest.fixture
def sections():
    """Three alike sections from each of six animals, whose column has no telling name."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat(rng.integers(50, 300, (6, 3)), 3, axis=0))
    adata = tissue(counts, np.repeat(list("ab"), 9))
    adata.obs = adata.obs.rename(columns={"mouse": "slice"}).assign(ear_tag=adata.obs["mouse"] // 3)
    adata.obs["area"] = rng.random(adata.n_obs)
    return adata


def test_the_unit_is_asked_for_unless_it_is_beyond_doubt(sections):
    with pytest.raises(ValueError, match=r"one of \['ear_tag'\].*different one, pass sample_key='slice'"):
        sw.tl.composition(sections, condition_key="condition")
    del sections.obs["ear_tag"]
    with pytest.raises(ValueError, match=r"as sample_key=\. If each slice"):
        sw.tl.composition(sections, condition_key="condition")
    assert not sections.uns
    assert len(sw.tl.composition(sections).samples) == 18


@pytest.mark.parametrize("name", ["animal", "Mouse ID", "donor_id", "patientID"])
def test_a_column_of_animals_is_the_unit(sections, name, notices):
    expected = sw.tl.composition(sections, sample_key="ear_tag", condition_key="condition").test
    sections.obs[name] = sections.obs["ear_tag"]
    pd.testing.assert_frame_equal(sw.tl.composition(sections, condition_key="condition").test, expected)
    assert list(expected["n_samples"]) == [3] * 3
    notices()
    assert list(sw.tl.composition(sections, sample_key="slice", condition_key="condition").test["n_samples"]) == [9] * 3
    assert "too small" in notices()[0]


def test_columns_of_animals_that_disagree_or_have_gaps_are_in_doubt(sections):
    tags = sections.obs["ear_tag"]
    for columns in ({"mouse": tags, "subject": sections.obs["slice"]}, {"mouse": tags.where(tags > 0)}):
        with pytest.raises(ValueError, match=r"could be one of.*'mouse'"):
            sw.tl.composition(ad.AnnData(obs=sections.obs.assign(**columns)), condition_key="condition")


def test_designs_without_replicates_are_refused():
    adata = tissue(np.full((3, 2), 5), list("aab"))
    with pytest.raises(ValueError, match="not replicates"):
        sw.tl.composition(adata, condition_key="condition")
    with pytest.raises(ValueError, match="holds the domains"):
        sw.tl.composition(adata, condition_key="domain")
    assert not adata.uns


def angles_of(counts):
    return np.arcsin(np.sqrt(counts / counts.sum(1, keepdims=True)))


def test_pairs_get_the_paired_t_test_and_a_lone_sample_is_left_out(notices):
    counts = np.random.default_rng(1).integers(300, 3000, (9, 4))
    adata = tissue(counts, list("aaaabbbba"))
    adata.obs["mouse"] = np.array([0, 1, 2, 3, 0, 1, 2, 3, 4])[adata.obs["mouse"]]
    result = sw.tl.composition(adata, sample_key="mouse", condition_key="condition")
    np.testing.assert_allclose(result.test["pval"], ttest_rel(angles_of(counts[:4]), angles_of(counts[4:8])).pvalue)
    assert list(result.samples.index[:3]) == ["0 (a)", "0 (b)", "1 (a)"]
    assert "paired: ~ mouse + condition. It leaves out '4'" in notices()[0]
    assert len(sw.pl.composition(adata)) == 2


def test_a_covariate_is_allowed_for_as_in_a_regression():
    rng = np.random.default_rng(2)
    treated = np.repeat([0, 1], 6)
    age = rng.normal(2 * treated)
    counts = rng.poisson(2000 * np.exp(np.outer(age, [0.4, 0, 0]) + rng.normal(0, 0.2, (12, 3))))
    adata = tissue(counts, treated)
    adata.obs["age"] = age[adata.obs["mouse"]]
    assert sw.tl.composition(adata, condition_key="condition").test["pval"][0] < 0.01
    found = sw.tl.composition(adata, condition_key="condition", design="~ age + condition").test["pval"]

    design = np.column_stack([np.ones(12), age, treated])
    coefficients, squares, *_ = np.linalg.lstsq(design, angles_of(counts))
    errors = np.sqrt(squares / 9 * np.linalg.inv(design.T @ design)[2, 2])
    expected = 2 * student.sf(np.abs(coefficients[2] / errors), 9)
    # The test that lets the conditions' variances differ can only raise a p-value.
    assert (found >= expected - 1e-9).all() and found[0] > 0.05
    assert np.isclose(found, expected).sum() == 2


@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("design", ["~ condition", "~ animal + condition", "~ age + condition"])
def test_the_level_holds_with_pairs_covariates_and_two_slices_an_animal(n, design):
    rng = np.random.default_rng(0)
    treated = np.repeat([0, 1], n)
    animal = np.arange(2 * n) % (n if "animal" in design else 2 * n)
    age = rng.normal(treated)
    logs = rng.normal(0, 0.25, (2 * n, 2000)) + rng.normal(0, 0.3, (2 * n, 2000))[animal]
    logs += np.outer(age, rng.normal(0, 0.2, 2000)) * ("age" in design)
    adata = tissue(rng.poisson(20 * np.exp(logs).repeat(2, axis=0)), treated.repeat(2))
    piece = adata.obs.pop("mouse") // 2
    adata.obs = adata.obs.assign(animal=animal[piece], age=age[piece])
    test = sw.tl.composition(adata, condition_key="condition", design=design).test
    assert 0.002 < (test["pval"] < 0.05).mean() < 0.06
