"""The Gaussian mixture whose components share one covariance (mclust's EEE)."""

import numpy as np
from scipy.special import softmax


def moments(z, weights):
    sizes = weights.sum(0) + 1e-6
    means = weights.T @ z / sizes[:, None]
    covariance = (z.T @ z - (means.T * sizes) @ means) / len(z)
    return means, covariance + (1e-6 * covariance.diagonal().mean() + 1e-12) * np.eye(z.shape[1])


def log_likelihoods(z, means, covariance):
    slopes = np.linalg.solve(covariance, means.T)
    return z @ slopes - 0.5 * (means * slopes.T).sum(1)


def fit_mixture(z, weights, log_prior, steps):
    for _ in range(steps):
        previous, weights = weights, softmax(log_likelihoods(z, *moments(z, weights)) + log_prior(weights), 1)
        if np.abs(weights - previous).mean() < 1e-4:
            break
    return weights
