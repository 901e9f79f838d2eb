"""The cell types of spots, in the user's data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spotweave.data import Table, make_writable
from spotweave.messages import option

from ._colors import choose_colors, read_colors
from ._columns import read_column

PROPORTIONS_KEY = "cell_type_proportions"
_SLOTS = {"proportions": "obsm", "sd": "obsm", "label": "obs", "uncertainty": "obs", "unexplained": "obs"}


@dataclass(frozen=True)
class CellTypes:
    """The result of a deconvolution.

    Attributes
    ----------
    proportions, deviations
        Each type's share of each spot's cells, and its standard deviation.
    unexplained
        The share of each spot's counts that is put down to a type outside the reference; NaN without counts.
    params
        What is recorded beside them.
    """

    proportions: pd.DataFrame
    deviations: pd.DataFrame
    unexplained: pd.Series
    params: dict[str, Any]

    @property
    def labels(self) -> pd.Series:
        """The main type of each spot that has counts."""
        codes = np.where(self.unexplained.isna(), -1, self.proportions.to_numpy().argmax(1))
        return pd.Series(pd.Categorical.from_codes(codes, self.proportions.columns), self.proportions.index)

    def write(self, table: Table, key: str) -> None:
        """Store the result under names that start with ``key``."""
        check_cell_type_key(table, key)
        if not table.obs_names.equals(self.proportions.index):
            raise ValueError("The spots have changed since the model was trained. Pass the data to annotate().")
        make_writable(table)
        table.obsm[f"{key}_proportions"] = self.proportions.copy()
        table.obsm[f"{key}_sd"] = self.deviations.copy()
        table.obs[f"{key}_label"] = self.labels.array
        table.obs[f"{key}_uncertainty"] = np.linalg.norm(self.deviations.to_numpy(), axis=1)
        table.obs[f"{key}_unexplained"] = self.unexplained.to_numpy(copy=True)
        table.uns[f"{key}_label_colors"] = list(choose_colors(list(self.proportions.columns)).values())
        table.uns[f"{key}_deconvolution"] = dict(self.params)


def check_cell_type_key(table: Table, key: str) -> None:
    """Refuse a name that cannot be stored, or under which the data hold something that no deconvolution wrote."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"{option('key_added')} must be a name without a slash, not {key!r}.")
    taken = [f"{slot}['{key}_{end}']" for end, slot in _SLOTS.items() if f"{key}_{end}" in getattr(table, slot)]
    if taken and f"{key}_deconvolution" not in table.uns:
        raise ValueError(
            f"{taken[0]} exists and was not written by spotweave, so it is not replaced. "
            f"Pass another name as {option('key_added')}, or delete it."
        )


def read_proportions(table: Table, key: str) -> pd.DataFrame:
    """The table of proportions in ``obsm[key]``, whichever tool wrote it."""
    proportions = table.obsm.get(key)
    if not isinstance(proportions, pd.DataFrame) or proportions.select_dtypes(exclude="number").shape[1]:
        tables = [name for name, value in table.obsm.items() if isinstance(value, pd.DataFrame)]
        raise KeyError(
            f"obsm[{key!r}] is not a DataFrame of numbers with a column for each cell type. "
            f"Run sw.tl.deconvolve first, or name one of {tables}."
        )
    return proportions


def cell_type_source(table: Table, given: str | None) -> str | None:
    """The key of the cell types: the given one, or else that of deconvolved proportions, if there are any."""
    is_deconvolved = PROPORTIONS_KEY in table.obsm and "cell_type_deconvolution" in table.uns
    return given or (PROPORTIONS_KEY if is_deconvolved else None)


def are_proportions(table: Table, key: str) -> bool:
    """Whether a key of cell types names a table in ``obsm``, and not a column of ``obs``."""
    return key in table.obsm and key not in table.obs


def count_types(table: Table, key: str, groups: pd.Categorical) -> pd.DataFrame:
    """Groups x types: the spots of each type, without empty rows and columns. A mixed spot is shared among its types.

    ``key`` names a column of ``obs`` or a table of proportions in ``obsm``.
    """
    if are_proportions(table, key):
        counts = read_proportions(table, key).groupby(groups, observed=True).sum().astype(float)
    else:
        counts = pd.crosstab(groups, read_column(table, key))
    return pd.DataFrame(counts.to_numpy(), list(counts.index), list(counts.columns))


def type_colors(table: Table, key: str) -> dict[str, str]:
    """The colour of each type, for a key as in `count_types`."""
    if not are_proportions(table, key):
        return read_colors(table, key)
    stored = table.uns.get(f"{key.removesuffix('_proportions')}_label_colors", ())
    return choose_colors(list(read_proportions(table, key).columns), stored)
