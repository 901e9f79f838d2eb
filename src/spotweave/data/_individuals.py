"""Finding the column that names each spot's animal or patient."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# "sample", "specimen" and "replicate" are not here, because they as often name one section of an animal.
_INDIVIDUAL = re.compile(
    r"(animal|donor|embryo|individual|mouse|participant|patient|rat|subject)([-_. ]?(id|name|no|number))?",
    re.IGNORECASE,
)
_NO_NAMES = ["", "na", "NA", "unknown", "Unknown", "pooled"]


def individual_key(keys: Iterable[str], read: Callable[[str], ArrayLike]) -> str | None:
    """The one of some columns that is named for individuals; None if it has gaps, or if two such columns disagree."""
    named = [key for key in keys if _INDIVIDUAL.fullmatch(str(key))]
    groupings = [pd.factorize(read(key))[0] for key in named]
    if named and all((codes >= 0).all() and np.array_equal(codes, groupings[0]) for codes in groupings):
        return named[0]
    return None


def individual_codes(table: pd.DataFrame, slices: np.ndarray) -> np.ndarray | None:
    """Codes from the column that names the most individuals; None if no column names any.

    A spot without a name takes the commonest of its slice, and a slice without any is an individual of its own.
    """
    named = [table[key] for key in table if _INDIVIDUAL.fullmatch(str(key))]
    groupings = [pd.factorize(column.mask(column.isin(_NO_NAMES)))[0] for column in named]
    codes = max(groupings, key=np.max, default=None)
    if codes is None or codes.max() < 0:
        return None
    if codes.min() >= 0:
        return codes
    known = pd.DataFrame({"slice": slices, "code": codes})[codes >= 0].value_counts().reset_index()
    of_slice = codes.max() + 1 + np.arange(slices.max() + 1)
    commonest = known.drop_duplicates("slice")
    of_slice[commonest["slice"]] = commonest["code"]
    return np.where(codes >= 0, codes, of_slice[slices])
