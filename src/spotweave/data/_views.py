"""Views: the measurements of a spot other than its RNA."""

import logging
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from spotweave.messages import option

from ._expression import Expression, Reference
from ._tables import StoredMatrix, Table

logger = logging.getLogger(__name__)

VIEW_KINDS = ("protein", "chromatin", "counts", "proportions", "labels", "features")
_KIND_BY_WORD = {
    "protein": r"prot(?![a-z])|protein|proteom|adt|antibod|cite|codex",
    "chromatin": r"atac|chromatin|peak",
    "counts": r"rna|gex|gene expression",
}
_PEAK_NAME = r"chr\w+[:_-]\d+[_-]\d+"
_HEAD = 200
_MOST_NUMBERED_LABELS = 100
_LARGEST_NORMALIZED = 20


class _Source(NamedTuple):
    """A view as it is stored.

    Attributes
    ----------
    values
        A matrix, or a column of ``obs``.
    names
        The names of the matrix's columns, if it has any.
    where
        What messages call the view.
    assay
        The type of a modality's features, if it records one.
    """

    values: StoredMatrix | pd.Series
    names: pd.Index | None
    where: str
    assay: str = ""


def view_kind(data: Table, name: str) -> str:
    """Guess what a view holds from where it is stored, its names and its first values."""
    values, names, _, assay = _find(data, name)
    if isinstance(values, pd.Series):
        if not pd.api.types.is_numeric_dtype(values):
            return "labels"
        # Cluster numbers turn into floats as soon as one is missing.
        distinct = values.dropna().unique().astype(float)
        return "labels" if len(distinct) <= _MOST_NUMBERED_LABELS and not (distinct % 1).any() else "features"
    head = _first_rows(values)
    if head.data.min(initial=0) < 0:
        return "features"
    totals = head.sum(1)
    sums_to_whole = totals.any() and any(np.allclose(totals[totals > 0], whole, rtol=0.01) for whole in (1, 100))
    if head.shape[1] > 1 and (sums_to_whole or re.search("abundance|proportion", name, re.IGNORECASE)):
        return "proportions"
    has_peaks = names is not None and re.match(_PEAK_NAME, str(names[0]))
    clues = "peak" if has_peaks else f"{assay} {name}".lower()
    named = (kind for kind, words in _KIND_BY_WORD.items() if re.search(f"(?<![a-z])(?:sc|sn)?(?:{words})", clues))
    is_modality = name in getattr(data, "mod", ())
    kind = next(named, "counts" if is_modality else "features")
    # Fractions mean that the user has normalised the view already, except in the large intensities of imaged protein.
    intensities = kind == "protein" and head.data.max(initial=0) > _LARGEST_NORMALIZED
    return kind if intensities or not (head.data % 1).any() else "features"


def read_view(data: Table, name: str, kind: str, *, reference: Reference | None, budget: int) -> Expression:
    """Check a modality, a key of ``obsm`` or a column of ``obs``, and wrap it for chunked access.

    A spot with no label, or with NaN in all of its columns, counts as not measured.
    """
    values, names, where, _ = _find(data, name)
    if isinstance(values, pd.Series):
        if kind == "labels":
            values, names = _one_hot(values, where, reference)
        elif pd.api.types.is_numeric_dtype(values):
            values = values.to_numpy(np.float32, na_value=np.nan)[:, None]
            names = pd.Index([name])
        else:
            raise ValueError(f"{where} holds labels, so it cannot be read as {kind!r}. Give its kind as 'labels'.")
    if names is None:
        names = pd.RangeIndex(values.shape[1]).astype(str)
        if reference is not None and len(names) != len(reference.names):
            raise ValueError(
                f"{where} has {len(names)} unnamed columns, and the model was trained on {len(reference.names)}. "
                "Compute it as for the training data, or store both as DataFrames with column names."
            )
    missing = np.zeros(values.shape[0], bool)
    if isinstance(values, np.ndarray):
        values, missing = _fill_missing(values, where, kind)
    view = Expression(values, pd.DataFrame(index=names), where=where, scale=kind, reference=reference, budget=budget)
    if kind == "features":
        # Zero is a value like any other here, not the mark of an empty spot.
        view.empty = missing
    return view


def _first_rows(values: StoredMatrix) -> sp.csr_array:
    head = values[:_HEAD]
    if hasattr(head, "compute"):
        head = head.compute()
    if not sp.issparse(head):
        head = np.nan_to_num(np.asarray(head, np.float32))
    return sp.csr_array(head, dtype=np.float32)


def _find(data: Table, name: str) -> _Source:
    modalities = getattr(data, "mod", {})
    if name in modalities:
        table = modalities[name]
        where = f"mod[{name!r}].X"
        if table.X is None or not table.n_vars:
            raise ValueError(f"{where} is empty. Put its values there, or name the other inputs in {option('views')}.")
        feature_types = table.var.get("feature_types", [""])
        assay = str(next(iter(feature_types)))
        return _Source(table.X, table.var_names, where, assay)
    for table in (data, *modalities.values()):
        if name in table.obsm:
            return _from_obsm(table, name)
        if name in table.obs:
            return _Source(table.obs[name], None, f"obs[{name!r}]")
    if name == "cell_type_proportions":
        raise ValueError(f"These data lack the view {name!r}. Run sw.tl.deconvolve on them first, with the reference.")
    raise ValueError(
        f"The view {name!r} is not a modality {list(modalities)}, a key of obsm {list(data.obsm)} "
        f"or a column of obs {list(data.obs)}. Store it as one of those, or correct {option('views')}."
    )


def _from_obsm(table: Table, name: str) -> _Source:
    values = table.obsm[name]
    where = f"obsm[{name!r}]"
    # A wide modality keeps its names in uns when a MuData is flattened.
    names = table.uns.get(f"{name}_features")
    if isinstance(values, pd.DataFrame):
        text = values.select_dtypes(exclude=["number", "bool"]).columns
        if len(text):
            raise ValueError(f"{where} has columns that are not numbers: {list(text)}. Drop them.")
        names = values.columns
        values = values.to_numpy(np.float32, na_value=np.nan)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{where} does not hold numbers. Convert it, or store labels as a column of obs.")
    if len(values.shape) != 2:
        values = values.reshape(values.shape[0], -1)
    if not values.shape[1]:
        raise ValueError(f"{where} has no columns. Leave it out of {option('views')}.")
    if np.shape(names) != values.shape[1:]:
        return _Source(values, None, where)
    return _Source(values, pd.Index(names).astype(str), where)


def _one_hot(column: pd.Series, where: str, reference: Reference | None) -> tuple[sp.csr_array, pd.Index]:
    """A column for each label: those that occur, or those that a model knows, whether they occur or not."""
    codes, labels = pd.factorize(column)
    text = pd.Index([f"{label:.15g}" if isinstance(label, float) else str(label) for label in labels])
    names = text.unique().sort_values() if reference is None else pd.Index(reference.names)
    if reference is None and not 1 < len(names) <= max(len(column) // 2, 2):
        raise ValueError(
            f"{where} has {len(names)} different labels for {len(column)} spots. "
            "Pass a column with several labels that many spots share, such as cell types."
        )
    columns = np.append(names.get_indexer(text), -1)[codes]
    rows = np.flatnonzero(columns >= 0)
    n_labelled = int((codes >= 0).sum())
    new = list(text.difference(names)[:5])
    if 2 * len(rows) <= n_labelled:
        raise ValueError(
            f"Only {len(rows)} of the {n_labelled} labelled spots in {where} have a label that the model knows. "
            f"It knows for example {list(names[:5])}, and not {new}. Name the labels as in the training data."
        )
    if new:
        message = "%d spots in %s have labels that the model never saw, such as %s. They count as unlabelled."
        logger.warning(message, n_labelled - len(rows), where, new)
    ones = np.ones(len(rows), np.float32)
    indicators = sp.csr_array((ones, (rows, columns[rows])), (len(column), len(names)))
    return indicators, names


def _fill_missing(values: np.ndarray, where: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The values with a neutral row in place of each row of NaN, and which rows those are."""
    missing = np.isnan(values[:, 0])
    missing[missing] = np.isnan(values[missing]).all(1)
    if missing.all():
        raise ValueError(f"{where} holds only NaN. Fill it in, or leave it out of {option('views')}.")
    if missing.any():
        logger.warning("%s is NaN for %d spots. Their neighbours and other inputs place them.", where, missing.sum())
        values = values.copy()
        values[missing] = np.nan_to_num(values[~missing].mean(0), posinf=0, neginf=0) if kind == "features" else 0
    return values, missing
