"""The one type that reads and writes domains in the user's data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from spotweave.data import VIEW_KINDS, Table, make_writable
from spotweave.messages import option

from ._columns import read_column

Params: TypeAlias = dict[str, Any]  # Text, numbers, and lists and dictionaries of them

_PACKAGES = ("spotweave", "anndata", "numpy", "scipy", "scikit-learn", "torch", "scvi-tools")
_BY_VIEW = {"views", "view_weights"}
_N_RUNNERS_UP = 3
_RENAMED_OVERLAP = 0.9


@cache
def _installed_versions() -> dict[str, str]:
    return {package: version(package) for package in _PACKAGES}


@dataclass(frozen=True)
class Result:
    """Domains of the rows of a table, with all that is recorded about them.

    Attributes
    ----------
    labels
        Each spot's domain.
    probabilities
        A column for each category of ``labels``; None for labels from elsewhere.
    confidence
        From 0 to 1, and NaN for a spot whose label was edited by hand; None for labels from elsewhere.
    params
        How the domains were found; empty for labels from elsewhere.
    scores
        If the number of domains was chosen from the data, the ``score`` of each ``n_domains``.
    levels
        In that case, each spot's domain at the coarser and finer levels. Each level is a column that is
        named by its number of domains.
    versions
        Of the packages that found the domains.
    colors
        One for each category of ``labels``; None leaves them to the plots.
    """

    labels: pd.Categorical
    probabilities: np.ndarray | None
    confidence: np.ndarray | None
    params: Params
    scores: pd.DataFrame | None = None
    levels: pd.DataFrame | None = None
    versions: dict[str, str] = field(default_factory=lambda: dict(_installed_versions()))
    colors: list[str] | None = None

    @classmethod
    def read(cls, table: Table, key: str) -> Self:
        """The labels in ``obs[key]`` as they are now, with what is known of them.

        A spot whose label has been edited belongs wholly to its new domain, and has no confidence.
        """
        labels = read_column(table, key)
        params = recorded_params(table, key)
        record = table.uns[key] if params else {}
        confidence = None
        if _has_confidence(table, key):
            confidence = table.obs[f"{key}_confidence"].to_numpy(np.float32, copy=True, na_value=np.nan)
        probabilities = None
        if f"{key}_probabilities" in table.obsm:
            stored = np.asarray(table.obsm[f"{key}_probabilities"], np.float32)
            probabilities, edited = _aligned(stored, record.get("domains", labels.categories), labels)
            if confidence is not None:
                confidence[edited] = np.nan
        scores = record.get("n_domains_scores")
        levels = table.obsm.get(f"{key}_levels") if "levels" in record else None
        return cls(labels, probabilities, confidence, params, scores, levels, dict(record.get("versions", {})))

    def named(self, names: Sequence[str], colors: Sequence[str] | None = None) -> Self:
        """The same domains under a new name and colour for each category. Those of one name are merged."""
        # destination[i] is the new code of old category i.
        destination, categories = pd.factorize(pd.Index(names))
        codes = np.where(self.labels.codes >= 0, destination[self.labels.codes], -1)
        colors = None if colors is None else list(dict(zip(names, colors, strict=True)).values())
        new = replace(self, labels=pd.Categorical.from_codes(codes, categories), colors=colors)
        if self.probabilities is None or len(categories) == len(names):
            return new
        probabilities = self.probabilities @ np.eye(len(categories), dtype=np.float32)[destination]
        if self.confidence is None:
            return replace(new, probabilities=probabilities)
        # Scaling keeps whatever else lowered the confidence, such as tissue unlike any known domain.
        spots = np.arange(len(codes))
        before = self.probabilities[spots, self.labels.codes]
        gains = np.divide(probabilities[spots, codes], before, out=np.ones_like(before), where=before > 0)
        return replace(new, probabilities=probabilities, confidence=np.minimum(self.confidence * gains, 1))

    def write(self, table: Table, key: str) -> None:
        """Replace whatever was stored under ``key``, and the colours that went with it."""
        record = self._record()
        make_writable(table)
        table.obs[key] = self.labels
        if self.confidence is not None:
            table.obs[f"{key}_confidence"] = self.confidence
        elif _has_confidence(table, key):
            del table.obs[f"{key}_confidence"]
        if self.probabilities is not None:
            table.obsm[f"{key}_probabilities"] = self.probabilities
        else:
            table.obsm.pop(f"{key}_probabilities", None)
        if f"{key}_levels" in table.obsm and _are_levels(table, key):
            table.obsm.pop(f"{key}_levels", None)
        if self.levels is not None and "levels" in record:
            table.obsm[f"{key}_levels"] = self.levels.set_axis(table.obs_names)
        table.uns.pop(f"{key}_colors", None)
        if self.colors is not None:
            table.uns[f"{key}_colors"] = self.colors
        if self.params:
            table.uns[key] = record

    def _record(self) -> dict[str, Any]:
        params = {name: value for name, value in self.params.items() if value is not None and value != {}}
        params["n_domains"] = len(self.labels.categories)
        if "views" in params:
            # A file sorts a dictionary by its keys, so the names are also listed in their order.
            params["view_names"] = list(params["views"])
        for name in _BY_VIEW & params.keys():
            params[name] = {_as_key(view): value for view, value in params[name].items()}
        record = {"params": params, "versions": self.versions, "domains": list(self.labels.categories)}
        if self.scores is not None:
            ranked = self.scores.sort_values("score", ascending=False)["n_domains"].to_numpy()
            record |= {"n_domains_scores": self.scores, "runners_up": ranked[1 : 1 + _N_RUNNERS_UP]}
            if self.levels is not None and self.levels.shape[1]:
                record["levels"] = self.scores.loc[self.scores["level"], "n_domains"].to_numpy()
        return record


def numbered_levels(codes: pd.DataFrame | None, rows: np.ndarray) -> pd.DataFrame | None:
    """Some rows of the levels of a partition, with each domain named by its number."""
    if codes is None:
        return None
    return pd.DataFrame({name: _numbered(column.to_numpy()[rows], int(name)) for name, column in codes.items()})


def numbered_labels(probabilities: np.ndarray) -> pd.Categorical:
    """The likeliest domain of each spot, named by its number."""
    return _numbered(probabilities.argmax(1), probabilities.shape[1])


def _numbered(codes: np.ndarray, n_domains: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [str(k) for k in range(n_domains)])


def recorded_params(table: Table, key: str | None) -> Params:
    """How the domains in ``obs[key]`` were found, or nothing if they are not ours."""
    record = table.uns.get(key)
    params = record.get("params", {}) if isinstance(record, Mapping) else {}
    # scanpy also keeps "params" under a clustering's name, with other meanings.
    if not isinstance(params, Mapping) or "n_domains" not in params:
        return {}
    params = dict(params)
    if isinstance(params.get("views"), str):
        params |= _views_of_version_1(params)
    elif "view_names" in params:
        views = params.pop("view_names")
        for name in _BY_VIEW & params.keys():
            params[name] = {view: params[name][_as_key(view)] for view in views}
    return params


def check_key(data: Table, key: str) -> None:
    """Refuse a name that cannot be written to a file, or under which the user keeps something of their own."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"{option('key_added')} must be a name without a slash, not {key!r}.")
    if key in data.uns and not (isinstance(data.uns[key], dict) and {"params", "versions"} <= set(data.uns[key])):
        raise ValueError(
            f"uns[{key!r}] holds no result of spotweave, so it is not replaced. Pass another {option('key_added')}."
        )
    if key in data.obs and f"{key}_confidence" not in data.obs:
        raise ValueError(
            f"obs[{key!r}] exists and holds no result of spotweave, so it is not replaced. "
            f"Pass another name as {option('key_added')}, or delete that column."
        )
    if f"{key}_levels" in data.obsm and not _are_levels(data, key):
        raise ValueError(
            f"obsm['{key}_levels'] exists and holds no result of spotweave, so it is not replaced. "
            f"Pass another name as {option('key_added')}, or delete it."
        )
    if key not in data.uns and (place := _entry_of_the_user(data, key)):
        raise ValueError(
            f"{place} exists and holds no result of spotweave, so it is not replaced. "
            f"Pass another name as {option('key_added')}, or delete it."
        )


def _entry_of_the_user(data: Table, key: str) -> str | None:
    """Where the data hold something else under one of our names. anndata.concat drops our record, but not these."""
    has_probabilities = f"{key}_probabilities" in data.obsm
    has_confidence = f"{key}_confidence" in data.obs
    if has_probabilities and has_confidence:
        return None
    if has_probabilities:
        values = data.obsm[f"{key}_probabilities"]
        are_ours = isinstance(values, np.ndarray) and values.dtype == np.float32 and _are_shares(values)
        return None if are_ours else f"obsm['{key}_probabilities']"
    if not has_confidence:
        return None
    are_numbered = key in data.obs and read_column(data, key).categories.str.fullmatch(r"[\d,.-]+").all()
    return None if are_numbered or data.obs[f"{key}_confidence"].dtype == np.float32 else f"obs['{key}_confidence']"


def _are_levels(data: Table, key: str) -> bool:
    """Whether the levels in ``obsm`` are ours. They can be so without a record, since anndata.concat drops that."""
    levels = data.obsm[f"{key}_levels"]
    is_numbered = isinstance(levels, pd.DataFrame) and levels.columns.astype(str).str.isdigit().all()
    return "levels" in data.uns.get(key, ()) or (is_numbered and _has_confidence(data, key))


def _are_shares(values: np.ndarray) -> bool:
    return bool(abs(np.nansum(values, axis=1).max() - 1) < 1e-3)


def _has_confidence(table: Table, key: str) -> bool:
    return f"{key}_confidence" in table.obs and pd.api.types.is_numeric_dtype(table.obs[f"{key}_confidence"])


def _as_key(view: str) -> str:
    """A view's name as the key of a dictionary in a file, where a slash would start a folder."""
    return view.replace("/", "%2F")


def _views_of_version_1(params: Params) -> Params:
    """The views and their weights from the text in which the first release stored them."""
    views = dict(re.findall(rf"(.+?) \(({'|'.join(VIEW_KINDS)})\)(?:, |$)", params["views"]))
    weights = re.findall(r"(.+?) (\d\.\d\d)(?:, |$)", params.get("view_weights", ""))
    return {"views": views, "view_weights": {name: float(weight) for name, weight in weights}}


def _aligned(stored: np.ndarray, names: Sequence[str], labels: pd.Categorical) -> tuple[np.ndarray, np.ndarray]:
    """Stored probabilities with a column for each category of ``labels``, and which spots have been edited since.

    Users reorder, rename and drop categories, so a category keeps a column if it has the column's name and some of
    its spots, or else most of them and few others.
    """
    found = stored.argmax(1)
    n_columns = stored.shape[1]
    n_categories = len(labels.categories)
    labelled = labels.codes >= 0
    pairs = labels.codes[labelled].astype(int) * n_columns + found[labelled]
    overlaps = np.bincount(pairs, minlength=n_categories * n_columns).reshape(n_categories, n_columns)
    unions = overlaps.sum(1, keepdims=True) + overlaps.sum(0) - overlaps

    by_name = pd.Index(names[:n_columns]).get_indexer(labels.categories)
    by_spots = overlaps.argmax(1)
    categories = np.arange(n_categories)
    keeps_name = (by_name >= 0) & ((overlaps[categories, by_name] > 0) | (unions[categories, by_name] == 0))
    is_renamed = overlaps[categories, by_spots] > _RENAMED_OVERLAP * unions[categories, by_spots]
    is_mostly_renamed = overlaps[categories, by_spots] > 0.5 * unions[categories, by_spots]
    columns = np.full(n_categories, -1)
    for holds, candidates in [(is_renamed, by_spots), (keeps_name, by_name), (is_mostly_renamed, by_spots)]:
        takes = holds & (columns < 0) & ~np.isin(candidates, columns)
        columns[takes] = candidates[takes]

    edited = np.append(columns, -1)[labels.codes] != found
    if not edited.any() and np.array_equal(columns, np.arange(n_columns)):
        return stored, edited
    probabilities = stored[:, columns] * (columns >= 0)
    probabilities[edited] = labels.codes[edited, None] == categories
    return probabilities / np.maximum(probabilities.sum(1, keepdims=True), 1e-30), edited
