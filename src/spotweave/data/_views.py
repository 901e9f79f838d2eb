"""Views: the measurements of a spot other than its RNA."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._expression import Expression, Reference

VIEW_KINDS = ("protein", "chromatin", "counts", "proportions", "labels", "features")
_KIND_BY_NAME = {
    "protein": ("prot", "adt", "antibod", "cite"),
    "chromatin": ("atac", "chromatin", "peak"),
    "counts": ("rna", "gex"),
}


def view_kind(data: Any, name: str) -> str:
    """Guess what a view holds from where it is stored, its name and its first values."""
    values, _, where = _find(data, name)
    if where.startswith("obs["):
        return "labels" if sp.issparse(values) else "features"
    head = values[:1000]
    head = sp.csr_array(head.compute() if hasattr(head, "compute") else head, dtype=np.float64)
    if head.data.min(initial=0) < 0:
        return "features"
    totals = head.sum(1)
    if np.allclose(totals[totals > 0], 1, atol=0.01):
        return "proportions"
    named = (kind for kind, hints in _KIND_BY_NAME.items() if any(hint in name.lower() for hint in hints))
    # Small fractions mean that the user has normalised the view already.
    raw = np.array_equal(head.data, np.rint(head.data)) or head.data.max() > 20
    return next(named, "features") if raw else "features"


def read_view(data: Any, name: str, kind: str, *, reference: Reference | None, budget: int) -> Expression:
    """Check a modality, a key of ``obsm`` or a column of ``obs``, and wrap it for chunked access."""
    values, columns, where = _find(data, name)
    if reference is not None and kind == "labels":
        # A cell type that a new slice lacks is absent from it, not unmeasured.
        absent = pd.Index(reference.names).difference(columns)
        if len(absent) < len(reference.names):
            values = sp.hstack([values, sp.csr_array((values.shape[0], len(absent)))], format="csr")
            columns = columns.append(absent)
    return Expression(values, pd.DataFrame(index=columns), where=where, scale=kind, reference=reference, budget=budget)


def _find(data: Any, name: str) -> tuple[Any, pd.Index, str]:
    """A view's matrix, its column names, and how messages name it."""
    modalities = getattr(data, "mod", {})
    if name in modalities:
        return modalities[name].X, modalities[name].var_names, f"mod[{name!r}].X"
    for table in (data, *modalities.values()):
        if name in table.obsm:
            values = table.obsm[name]
            if isinstance(values, pd.DataFrame):
                if len(text := values.select_dtypes(exclude=["number", "bool"]).columns):
                    raise ValueError(f"obsm[{name!r}] has columns that are not numbers: {list(text)}. Drop them.")
                return values.to_numpy(np.float32, na_value=np.nan), values.columns.astype(str), f"obsm[{name!r}]"
            values = values.reshape(-1, 1) if values.ndim == 1 else values
            return values, pd.RangeIndex(values.shape[1]).astype(str), f"obsm[{name!r}]"
        if name in table.obs:
            column = table.obs[name]
            if pd.api.types.is_float_dtype(column):
                return column.to_numpy(np.float32, na_value=np.nan)[:, None], pd.Index([name]), f"obs[{name!r}]"
            codes, labels = pd.factorize(column, sort=True)
            rows = np.flatnonzero(codes >= 0)
            one_hot = sp.csr_array((np.ones(len(rows), np.float32), (rows, codes[rows])), (len(codes), len(labels)))
            return one_hot, pd.Index(np.asarray(labels, str)), f"obs[{name!r}]"
    raise ValueError(
        f"The view {name!r} is not a modality {list(modalities)}, a key of obsm {list(data.obsm)} "
        f"or a column of obs {list(data.obs)}. Pass one of those in views=."
    )
