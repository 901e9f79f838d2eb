"""Which domains are shared between samples, and which belong to one sample or one batch."""

import numpy as np
import pandas as pd

from spotweave.data import Setup
from spotweave.result import Labels, read_column

from ._samples import find_sample_key

_PRIVATE_SHARE = 0.9
_RATIO = 10
_FEWEST_SPOTS = 5


def batch_columns(labels: Labels, setup: Setup) -> tuple[pd.DataFrame, pd.Series]:
    """Each domain's largest batch with its share; and that batch's name if it holds nearly all, or else empty text."""
    counts = _counts(labels, setup.batch_key or setup.slice_key)
    if counts.shape[1] < 2:
        return pd.DataFrame(index=labels.names), pd.Series("", labels.names)
    shares = counts.max(axis=1) / counts.sum(axis=1)
    return pd.DataFrame({"batch": counts.idxmax(axis=1), "batch_share": shares}), _owners(counts)


def sample_counts(labels: Labels, setup: Setup, sample_key: str | None) -> pd.DataFrame:
    """Domains x samples. By default, the samples are individuals, slices or batches: the first that are several."""
    keys = [sample_key] if sample_key else [find_sample_key(labels.table), setup.slice_key, setup.batch_key]
    tables = (_counts(labels, key) for key in keys)
    return next((counts for counts in tables if counts.shape[1] > 1), _counts(labels, None))


def sample_columns(counts: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """How many samples hold each domain, as a number and in words; and the one that holds nearly all, if any."""
    n_samples = counts.shape[1]
    if n_samples < 2:
        return pd.DataFrame(index=counts.index), pd.Series("", counts.index)
    # A few stray spots do not make a domain present.
    expected = np.outer(counts.sum(axis=1), counts.sum()) / counts.to_numpy().sum()
    is_present = (counts >= _FEWEST_SPOTS) & (counts >= expected / _RATIO)
    owners = _owners(counts)
    n_present = is_present.sum(axis=1).where(owners == "", 1)
    sharing = [_in_words(n, n_samples, owner) for n, owner in zip(n_present, owners, strict=True)]
    columns = {"n_samples": n_present, "sample_share": n_present / n_samples, "sharing": sharing}
    return pd.DataFrame(columns), owners


def _counts(labels: Labels, key: str | None) -> pd.DataFrame:
    if not key:
        return pd.DataFrame(index=labels.names)
    counts = pd.crosstab(labels.values, read_column(labels.table, key)).reindex(labels.names, fill_value=0)
    return pd.DataFrame(counts.to_numpy(), labels.names, list(counts.columns))


def _owners(counts: pd.DataFrame) -> pd.Series:
    """The group that holds nearly all of each domain, and far more than its size explains; or empty text."""
    largest = counts.idxmax(axis=1)
    inside = counts.max(axis=1)
    outside = counts.sum(axis=1) - inside
    sizes = counts.sum()
    expected_outside = inside * (sizes.sum() / largest.map(sizes) - 1)
    shares = inside / (inside + outside)
    # The added spot keeps a domain from seeming private because the other groups are too small to show it.
    is_private = (shares >= _PRIVATE_SHARE) & (expected_outside >= _RATIO * (outside + 1))
    return largest.where(is_private, "")


def _in_words(n_present: int, n_samples: int, owner: str) -> str:
    if owner:
        return f"belongs to {owner}"
    if n_present == n_samples:
        return "shared by both samples" if n_samples == 2 else f"shared by all {n_samples} samples"
    return f"shared by {n_present} of {n_samples} samples" if n_present > 1 else "too few spots to tell"
