"""What users of scvi-tools type either works or says what to use."""

import numpy as np
import pytest

import spotweave as sw

TISSUE = sw.datasets.simulate(200, n_genes=40, n_domains=3, depth=200)


@pytest.fixture(scope="module")
def model(model_options):
    return sw.tl.domains(TISSUE.copy(), 3, **model_options)


def test_library_size_sets_the_total_of_a_spot(model):
    totals = np.asarray(TISSUE.X.sum(1))
    usual = model.get_normalized_expression()
    np.testing.assert_allclose(model.get_normalized_expression(library_size=1e4), usual * 1e4 / np.median(totals), 1e-5)
    own = model.get_normalized_expression(library_size="latent", return_numpy=True)
    assert isinstance(own, np.ndarray)
    np.testing.assert_allclose(own, usual * totals / np.median(totals), rtol=1e-5)
    with pytest.raises(ValueError, match="library_size must be"):
        model.get_normalized_expression(library_size="median")


@pytest.mark.parametrize(
    ("method", "keyword", "advice"),
    [
        ("get_latent_representation", "give_mean", "not sampled"),
        ("get_normalized_expression", "transform_batch", "keep the batch"),
        ("get_normalized_expression", "batch_size", "memory_budget="),
        ("train", "use_gpu", "accelerator='gpu'"),
        ("train", "plan_kwargs", r"train\(lr=\)"),
        ("train", "train_size", "All spots"),
        ("setup_anndata", "categorical_covariate_keys", "batch_key="),
        ("load", "accelerator", "on the CPU"),
    ],
)
def test_a_keyword_that_does_not_carry_over_names_what_to_use(model, method, keyword, advice):
    with pytest.raises(TypeError, match=f"{keyword}=.*{advice}"):
        getattr(model, method)(**{keyword: 1})


def test_a_method_that_does_not_carry_over_names_what_to_use(model):
    with pytest.raises(NotImplementedError, match=r"predict\(new\)"):
        type(model).load_query_data(TISSUE, "folder")
    with pytest.raises(NotImplementedError, match=r"sw\.tl\.differential_expression.*sw\.tl\.markers"):
        model.differential_expression(groupby="domain")


def test_spectral_says_that_it_has_no_epochs():
    with pytest.raises(TypeError, match="closed form"):
        sw.tl.domains(TISSUE.copy(), 3, train_kwargs={"early_stopping": True})


@pytest.mark.parametrize("name", ["sthgcl", "dmgcn"])
def test_early_stopping_switches_the_tolerance(name):
    def n_epochs(**options):
        options |= {"max_epochs": 45, "lr": 1e-7, "progress_bar": False}
        return len(sw.tl.domains(TISSUE.copy(), 3, model=name, train_kwargs=options).history["train_loss"])

    assert n_epochs(early_stopping=True) < n_epochs(early_stopping=False) == 45
    with pytest.raises(ValueError, match="contradicts"):
        n_epochs(early_stopping=False, tolerance=0.1)
