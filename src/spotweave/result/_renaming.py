"""New names for domains. Those that get one name are merged."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

Renames: TypeAlias = Mapping[str | int, str | int]


def new_names(names: Sequence[str], mapping: Renames, owner: str) -> list[str]:
    """The name that each of ``names`` gets. ``owner`` says in an error whose domains they are."""
    if not hasattr(mapping, "items"):
        raise TypeError(f"mapping must give new names by old name, as in {{0: 'cortex'}}, not {mapping!r}.")
    renames = {str(name): new for name, new in mapping.items()}
    if unknown := sorted(set(renames) - set(names)):
        raise KeyError(f"{owner} has no domain {unknown}. Its domains are {list(dict.fromkeys(names))}.")
    if any(not np.isscalar(new) or pd.isna(new) for new in renames.values()):
        raise ValueError("Give each old domain one new name, as in {0: 'cortex', 1: 'cortex'}.")
    return [str(renames.get(name, name)) for name in names]


def colors_of_largest(names: Sequence[str], colors: Sequence[str], sizes: np.ndarray) -> list[str]:
    """For each domain, the colour of the largest one that has the same name."""
    by_name = {names[domain]: colors[domain] for domain in np.argsort(sizes, kind="stable")}
    return [by_name[name] for name in names]
