"""Gaussian mixtures, for the stages that cluster."""

from ._gaussian import (
    Moments,
    fit_mixtures,
    kmeans_starts,
    log_densities,
    merge_down,
    moments,
    one_hot,
    posteriors,
    softmax_rows,
)

__all__ = [
    "Moments",
    "fit_mixtures",
    "kmeans_starts",
    "log_densities",
    "merge_down",
    "moments",
    "one_hot",
    "posteriors",
    "softmax_rows",
]
