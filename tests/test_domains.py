"""The mathematics of the domain stage, against literal versions."""

import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import spotweave as sw
from spotweave.data import Layout
from spotweave.mixture import fit_mixtures, log_densities, merge_down, moments, one_hot, posteriors
from spotweave.partition import METHODS, EmbeddedTissue, EnsembleSettings, Partition, RefinementSettings, Request
from spotweave.partition._ensemble import Ensemble, best_mixtures


def blobs(k, n=600, d=6, seed=0, gap=6.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8.0)))
    centres = gap * np.linalg.qr(rng.normal(size=(d, d)))[0][:k]
    z = centres[labels] + rng.normal(size=(n, d))
    z -= z.mean(0)
    return (z @ np.linalg.svd(z, full_matrices=False)[2].T).astype(np.float32), labels


def find_domains(z, k, method):
    layout = Layout.of_points(np.random.default_rng(0).random((len(z), 2)))
    tissue = EmbeddedTissue.as_given(z, layout)
    partition, domains = Partition.fit_transform(tissue, Request(k, method), EnsembleSettings(), RefinementSettings())
    return partition, domains, partition.transform(tissue).probabilities


def pooled_covariance(z, labels):
    return sum(np.cov(z[labels == k].T, ddof=0) * np.mean(labels == k) for k in np.unique(labels))


@pytest.mark.parametrize("seed", range(3))
def test_one_em_step_is_the_textbook_one(seed):
    z, _ = blobs(3, 80, 4, seed, gap=2)
    members = np.random.default_rng(seed).dirichlet(np.full(3, 0.3), (2, 80)).mT.astype(np.float32)
    result = fit_mixtures(z, members, 1)
    for before, after in zip(members, result, strict=True):
        means = [np.average(z, 0, weights) for weights in before]
        covariance = sum(np.cov(z.T, aweights=weights, ddof=0) * weights.mean() for weights in before)
        joint = np.array([multivariate_normal(mean, covariance).pdf(z) for mean in means])
        np.testing.assert_allclose(after, joint / joint.sum(0), atol=1e-4)


def test_mclust_gives_the_posterior_of_the_tied_mixture():
    z, _ = blobs(3, gap=3.5)
    reference = GaussianMixture(3, covariance_type="tied", n_init=5, tol=1e-7, max_iter=500, random_state=0)
    _, found, _ = find_domains(z, 3, "mclust")
    assert adjusted_rand_score(reference.fit_predict(z), found.labels) > 0.99
    np.testing.assert_allclose(found.confidence, reference.predict_proba(z).max(1), atol=0.03)


def test_kmeans_gives_the_posterior_of_round_gaussians_at_its_centres():
    z, _ = blobs(3, gap=3.5)
    _, found, _ = find_domains(z, 3, "kmeans")
    centres = np.array([z[found.labels == k].mean(0) for k in range(3)])
    variance = np.square(z - centres[found.labels]).mean()
    densities = np.column_stack([multivariate_normal(centre, variance).pdf(z) for centre in centres])
    np.testing.assert_allclose(found.probabilities, densities / densities.sum(1, keepdims=True), atol=0.01)


def test_leiden_assigns_outright_and_is_as_sure_as_the_neighbours_agree():
    z, _ = blobs(3, gap=3.5)
    _, found, _ = find_domains(z, 3, "leiden")
    neighbors = np.argsort(np.linalg.norm(z[:, None] - z, axis=2), axis=1)[:, 1:16]
    np.testing.assert_array_equal(found.probabilities, np.eye(3)[found.labels])
    np.testing.assert_allclose(found.confidence, (found.labels[neighbors] == found.labels[:, None]).mean(1), rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_merging_joins_the_pair_that_keeps_the_covariance_smallest(seed):
    z, labels = blobs(5, seed=seed, gap=3)
    merges = [np.where(labels == a, b, labels) for a, b in itertools.combinations(range(5), 2)]
    best = min(merges, key=lambda merged: np.linalg.det(pooled_covariance(z, merged)))
    assert adjusted_rand_score(best, merge_down(z, one_hot(labels[None], 5), 4)[0].argmax(0)) == 1


def test_the_likelihood_is_the_log_determinant():
    z, labels = blobs(4)
    expected = -0.5 * np.log(np.linalg.det(pooled_covariance(z, labels) + 0.3 * np.eye(6)))
    assert moments(z, one_hot(labels[None], 4), 0.3).log_likelihoods()[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("method", ["kmeans", "mclust", "leiden"])
@pytest.mark.parametrize("k", [2, 5])
def test_every_classic_method_recovers_separate_blobs(method, k):
    z, labels = blobs(k, seed=k)
    _, found, as_new = find_domains(z, k, method)
    assert adjusted_rand_score(labels, found.labels) > 0.97
    assert np.mean(as_new.argmax(1) == found.labels) > 0.99
    np.testing.assert_allclose(found.probabilities.sum(1), 1, atol=1e-5)


def test_the_kept_partitions_share_their_numbering():
    z, _ = blobs(4)
    labels = best_mixtures(z, 4, np.random.default_rng(0), EnsembleSettings()).argmax(1)
    assert len(labels) > 1
    assert (labels == labels[0]).mean(1).min() > 0.6


@pytest.mark.parametrize("k", [2, 5])
def test_the_ensemble_recovers_separate_blobs(k):
    z, labels = blobs(k, seed=k)
    best = best_mixtures(z, k, np.random.default_rng(0), EnsembleSettings())[0]
    assert adjusted_rand_score(labels, best.argmax(0)) > 0.97


def test_disagreement_between_partitions_lowers_the_probability():
    z, labels = blobs(3, gap=30)
    either_way = np.array([np.where(labels == 2, 0, labels), np.where(labels == 2, 1, labels)])
    members = one_hot(either_way, 2)
    alone = posteriors(log_densities(z, *moments(z, members).discriminants())).max(1)
    ensemble = Ensemble(np.arange(len(z)), np.zeros(6, np.float32), z, members, EnsembleSettings(variance_floor=0))
    together = ensemble.vote().probabilities(z).max(1)
    assert alone.min() > 0.99
    assert together[labels != 2].min() > 0.95
    assert together[labels == 2].max() < 0.65


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", ["layers", "rings"])
@pytest.mark.parametrize("seed", range(2))
def test_domains_are_numbered_as_they_follow_each_other_from_the_larger_end(method, shape, seed):
    rng = np.random.default_rng(seed)
    adata = sw.datasets.simulate(2500, n_slices=1, n_genes=5, kind="cells")
    xy = adata.obsm["spatial"] = rng.uniform(-1, 1, (2500, 2))
    depth = xy @ [1, 0.3] if shape == "layers" else np.linalg.norm(xy, axis=1)
    layers = np.searchsorted(np.quantile(depth, [0.2, 0.33, 0.58, 0.74, 0.88]), depth)
    adata.obsm["z"] = 10 * np.eye(6)[rng.permutation(6)][layers] + rng.normal(size=(2500, 6))
    sw.tl.cluster(adata, 6, use_rep="z", method=method)
    assert np.mean(adata.obs["domain"].cat.codes == layers) > 0.95
