"""Columns of labels."""

import pandas as pd

from spotweave.data import Table


def read_column(table: Table, key: str) -> pd.Categorical:
    """``obs[key]``, of a MuData or else of one of its modalities, as a categorical whose categories are text."""
    column = pd.Categorical(column_holder(table, key).obs[key])
    return column.rename_categories(column.categories.astype(str))


def column_holder(table: Table, key: str) -> Table:
    """The table if it has ``obs[key]``, or else the modality of the same spots that has."""
    for holder in (table, *getattr(table, "mod", {}).values()):
        if key in holder.obs and (holder is table or holder.obs_names.equals(table.obs_names)):
            return holder
    raise KeyError(f"obs has no column {key!r}. Its columns are {list(table.obs.columns)}.")
