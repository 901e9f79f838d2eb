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


def individual_key(keys: Iterable[str], read: Callable[[str], ArrayLike]) -> str | None:
    """The one of some columns that is named for individuals; None if it has gaps, or if two such columns disagree."""
    named = [key for key in keys if _INDIVIDUAL.fullmatch(str(key))]
    groupings = [pd.factorize(read(key))[0] for key in named]
    if named and all((codes >= 0).all() and np.array_equal(codes, groupings[0]) for codes in groupings):
        return named[0]
    return None
