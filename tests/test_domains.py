"""The mathematics of the domain stage, against literal versions."""

import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from spotweave.domains import METHODS, Classifier, find_domains
from spotweave.domains._classic import mclust
from spotweave.domains._mixture import fit_mixtures, log_densities, merge_down, moments, one_hot, posteriors
from spotweave.domains._search import search


def blobs(k, n=600, d=6, seed=0, gap=6.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 8.0)))
    centres = gap * np.linalg.qr(rng.normal(size=(d, d)))[0][:k]
    z = centres[labels] + rng.normal(size=(n, d))
    z -= z.mean(0)
    return (z @ np.linalg.svd(z, full_matrices=False)[2].T).astype(np.float32), labels


def pooled_covariance(z, labels):
    return sum(np.cov(z[labels == k].T, ddof=0) * np.mean(labels == k) for k in np.unique(labels))


@pytest.mark.parametrize("seed", range(3))
def test_one_em_step_is_the_textbook_one(seed):
    z, _ = blobs(3, 80, 4, seed, gap=2)
    members = np.random.default_rng(seed).dirichlet(np.full(3, 0.3), (2, 80)).mT.astype(np.float32)
    result = fit_mixtures(z, members, 1, weighted=True)
    for before, after in zip(members, result, strict=True):
        means = [np.average(z, 0, weights) for weights in before]
        covariance = sum(np.cov(z.T, aweights=weights, ddof=0) * weights.mean() for weights in before)
        joint = np.array(
            [w.mean() * multivariate_normal(m, covariance).pdf(z) for w, m in zip(before, means, strict=True)]
        )
        np.testing.assert_allclose(after, joint / joint.sum(0), atol=1e-4)


def test_mclust_finds_scikit_learns_tied_mixture():
    z, _ = blobs(3, gap=3.5)
    reference = GaussianMixture(3, covariance_type="tied", n_init=5, tol=1e-7, max_iter=500, random_state=0)
    assert adjusted_rand_score(reference.fit_predict(z), mclust(z, 3, 0)) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_merging_joins_the_pair_that_keeps_the_covariance_smallest(seed):
    z, labels = blobs(5, seed=seed, gap=3)
    merges = [np.where(labels == a, b, labels) for a, b in itertools.combinations(range(5), 2)]
    best = min(merges, key=lambda merged: np.linalg.det(pooled_covariance(z, merged)))
    assert adjusted_rand_score(best, merge_down(z, one_hot(labels[None], 5), 4)[0].argmax(0)) == 1


def test_tightness_is_the_log_determinant():
    z, labels = blobs(4)
    expected = -0.5 * np.log(np.linalg.det(pooled_covariance(z, labels) + 0.3 * np.eye(6)))
    assert moments(z, one_hot(labels[None], 4), 0.3).tightness()[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, 5])
def test_every_method_recovers_separate_blobs_largest_first(method, k):
    z, labels = blobs(k, seed=k)
    found = find_domains(z, k, method=method, seed=0)
    assert adjusted_rand_score(labels, found.probabilities.argmax(1)) > 0.97
    assert (np.diff(np.bincount(found.probabilities.argmax(1))) <= 2).all()
    np.testing.assert_allclose(found.probabilities.sum(1), 1, atol=1e-5)


def test_the_kept_partitions_share_their_numbering():
    z, _ = blobs(4)
    labels = search(z, 4, np.random.default_rng(0)).argmax(1)
    assert len(labels) > 1
    assert (labels == labels[0]).mean(1).min() > 0.6


@pytest.mark.parametrize("k", [2, 3, 6, 11])
def test_auto_finds_the_number_of_blobs(k):
    z, _ = blobs(k, 1500, 12, seed=k, gap=12)
    found = find_domains(z, "auto", method="search", seed=0)
    assert found.probabilities.shape[1] == k
    assert found.scores["n_domains"].max() > k


def test_disagreement_between_partitions_lowers_the_probability():
    z, labels = blobs(3, gap=30)
    either_way = np.array([np.where(labels == 2, 0, labels), np.where(labels == 2, 1, labels)])
    members = one_hot(either_way, 2)
    alone = posteriors(log_densities(z, *moments(z, members).discriminants())).max(1)
    together = Classifier.fit(z, np.zeros(6, np.float32), members, 0).probabilities(z).max(1)
    assert alone.min() > 0.99
    assert together[labels != 2].min() > 0.95
    assert together[labels == 2].max() < 0.65
