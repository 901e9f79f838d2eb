"""Columns and shapes that the tools add to the user's data. Only those are ever replaced."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from spotweave.data import Table, make_writable
from spotweave.messages import option

_REGISTER = "spotweave_written"


def check_free(table: Table, slot: str, name: str, taken: Collection[str]) -> None:
    """Refuse a name that cannot be stored, or under which ``slot`` holds something of the user's."""
    if not isinstance(name, str) or not name or "/" in name:
        raise ValueError(f"{option('key_added')} must be a name without a slash, not {name!r}.")
    if name in taken and f"{slot}/{name}" not in list(table.uns.get(_REGISTER, [])):
        raise ValueError(
            f"{slot}[{name!r}] exists and was not written by this tool, so it is not replaced. "
            f"Pass another name as {option('key_added')}, or delete it."
        )


def check_column(table: Table, name: str) -> None:
    """`check_free` for a column of ``obs``."""
    check_free(table, "obs", name, table.obs.columns)


def register(table: Table, slot: str, name: str) -> None:
    """Remember that an entry is ours."""
    make_writable(table)
    table.uns[_REGISTER] = sorted({*map(str, table.uns.get(_REGISTER, [])), f"{slot}/{name}"})


def write_column(
    table: Table, name: str, values: np.ndarray | pd.Categorical, colors: Mapping[str, str] | None = None
) -> None:
    """Store a column that `check_column` has allowed, with the colours of its categories."""
    register(table, "obs", name)
    table.obs[name] = values
    table.uns.pop(f"{name}_colors", None)
    if colors is not None:
        table.uns[f"{name}_colors"] = [colors[category] for category in table.obs[name].cat.categories]
