"""The genes that a tissue and a reference share, under whichever identifiers both have."""

import logging
from itertools import product

import numpy as np
import pandas as pd

from spotweave.data import gene_names, match_names

logger = logging.getLogger(__name__)

FEWEST_GENES = 10
_ENSEMBL_VERSION = r"^(ENS[A-Z]*\d+)\.\d+$"
_NAMES = "var_names"


def match_genes(tissue: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray:
    """For each row of the tissue's ``var``, the row of the reference's that holds the same gene, or -1."""
    ours = _identifiers(tissue)
    theirs = _identifiers(reference)
    n_shared = {
        (our_key, their_key): len(ours[our_key].str.upper().intersection(theirs[their_key].str.upper()))
        for our_key, their_key in product(ours, theirs)
    }
    our_key, their_key = max(n_shared, key=n_shared.__getitem__)
    if n_shared[our_key, their_key] <= 2 * n_shared[_NAMES, _NAMES]:
        our_key = their_key = _NAMES
    else:
        logger.warning("Matching the tissue's genes by %s to the reference's by %s.", our_key, their_key)
    n_genes = n_shared[our_key, their_key]
    if n_genes < FEWEST_GENES:
        raise ValueError(
            f"The tissue and the reference share {n_genes} genes, and at least {FEWEST_GENES} are needed. The tissue "
            f"has for example {list(ours[_NAMES][:3])}, and the reference {list(theirs[_NAMES][:3])}. Name the genes "
            "the same way, or add a column to var that holds the other's identifiers."
        )
    are_numbers = ours[our_key].str.isdecimal().all() and our_key == _NAMES
    if are_numbers and len(tissue) != len(reference):
        raise ValueError("The genes are only numbered, so they cannot be matched. Put their names in var_names.")
    # With no weight on any gene, none is missed: a reference need not hold all that the tissue measured.
    no_weights = np.zeros(len(tissue))
    return match_names(np.asarray(ours[our_key], str), pd.DataFrame(index=theirs[their_key]), no_weights, "reference")


def _identifiers(var: pd.DataFrame) -> dict[str, pd.Index]:
    """The names of the genes, and each column of text that could name them too."""
    found = {_NAMES: gene_names(var)}
    for key, column in var.select_dtypes(exclude=["number", "bool"]).items():
        if column.nunique() > len(var) / 2:
            found[f"var[{key!r}]"] = pd.Index(np.asarray(column, str))
    return {key: names.str.replace(_ENSEMBL_VERSION, r"\1", regex=True) for key, names in found.items()}
