"""A single-cell reference, checked."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

from spotweave.data import Expression, group_rows, unlog
from spotweave.messages import option

logger = logging.getLogger(__name__)

_NO_LABEL = r"|nan|na|n/a|none|unknown|unassigned|unlabell?ed"
_FEW_CELLS = 10
_MOST_TYPES = 300


@dataclass(frozen=True)
class Cells:
    """A single-cell reference.

    Attributes
    ----------
    expression
        Its checked matrix.
    var
        A row for each column of that matrix.
    types
        Each cell's type, with the code -1 for a cell that has no label or no counts.
    """

    expression: Expression
    var: pd.DataFrame
    types: pd.Categorical

    @classmethod
    def read(cls, reference: AnnData, cell_type_key: str | None, layer: str | None, budget: int | str) -> Self:
        """Check a reference. Without ``cell_type_key``, all cells are of one type."""
        if not isinstance(reference, AnnData):
            raise TypeError(
                f"The reference must be an AnnData of single cells, not {type(reference).__name__}. "
                "Open its file with anndata.read_h5ad(), or pass the modality or table that holds its RNA."
            )
        if reference.n_obs == 0:
            raise ValueError("The reference holds no cells. Check the filter that made it.")
        if cell_type_key is None:
            types = pd.Categorical.from_codes(np.zeros(reference.n_obs, int), ["cell"])
        else:
            types = _read_types(reference.obs, cell_type_key)
        expression = _read_expression(reference, layer, budget)
        types[expression.empty] = np.nan
        types = types.remove_unused_categories()
        if cell_type_key is not None:
            _check_types(types, cell_type_key)
        return cls(expression, reference.var.iloc[expression.matrix.columns], types)

    def sample(self, most: int) -> np.ndarray:
        """The rows of up to ``most`` cells of each type. The choice does not depend on the order of the rows."""
        labelled = np.flatnonzero(self.types.codes >= 0)
        labelled = labelled[np.argsort(self.expression.signature[labelled], kind="stable")]
        return labelled[np.concatenate(group_rows(self.types.codes[labelled], most))]

    def counts(self, rows: np.ndarray) -> sp.csr_array:
        """The counts of some cells, with any logs and normalisation undone."""
        return as_counts(self.expression.matrix.take(rows), count_factors(self.expression)[rows], self.expression.scale)


def count_factors(expression: Expression) -> np.ndarray:
    """The factor on each row that undoes its normalisation, where the values still show what one count became."""
    depths = expression.sizes if expression.depths is None else expression.depths
    return (depths / expression.sizes).astype(np.float32)


def as_counts(chunk: sp.csr_array, factors: np.ndarray, scale: str) -> sp.csr_array:
    """Turn a chunk into counts in place, given its `count_factors`."""
    counts = unlog(chunk, scale)
    counts.data *= np.repeat(factors, np.diff(counts.indptr))
    return counts


def _read_expression(reference: AnnData, layer: str | None, budget: int | str) -> Expression:
    layers = [key for key in reference.layers if key is not None]
    if layer is not None and layer not in layers:
        raise ValueError(f"The reference has no layer {layer!r}. Pass one of {layers} as {option('reference_layer')}.")
    values = reference.X if layer is None else reference.layers[layer]
    where = "The reference's X" if layer is None else f"The reference's layer {layer!r}"
    expression = (
        None if values is None else Expression(values, reference.var, where=where, budget=budget, expected="log")
    )
    if expression is None or expression.scale == "scaled":
        remedy = f"Pass one of {layers} as {option('reference_layer')}" if layers else "Load its raw counts"
        if not layers and reference.raw is not None:
            remedy = "Pass reference.raw.to_adata()"
        found = "is empty" if expression is None else "holds scaled or negative values"
        raise ValueError(f"{where} {found}, and counts or their logs are needed. {remedy}.")
    return expression


def _read_types(obs: pd.DataFrame, key: str) -> pd.Categorical:
    if key not in obs:
        raise ValueError(
            f"The reference's obs has no column {key!r}. Pass one of {list(obs.columns)} as {option('cell_type_key')}."
        )
    types = pd.Categorical(obs[key]).copy()
    types = types.rename_categories(types.categories.astype(str))
    names = types.categories
    types = types.remove_categories(names[names.str.strip().str.fullmatch(f"(?:{_NO_LABEL})", case=False)])
    if n_unlabelled := types.isna().sum():
        logger.warning("%d cells of the reference have no type in obs[%r], and define none.", n_unlabelled, key)
    return types


def _check_types(types: pd.Categorical, key: str) -> None:
    sizes = types.value_counts()
    if not 1 < len(sizes) <= min(_MOST_TYPES, max(sizes.sum() // 2, 2)):
        raise ValueError(
            f"The reference's obs[{key!r}] has {len(sizes)} types in {sizes.sum()} labelled cells. Pass a column with "
            f"2 to {_MOST_TYPES} types, most of them with several cells, as {option('cell_type_key')}."
        )
    if small := list(sizes.index[sizes < _FEW_CELLS]):
        logger.warning("The types %s have fewer than %d cells, so their shares are less sure.", small, _FEW_CELLS)
