"""Comparing conditions after a run."""

import logging
from typing import TYPE_CHECKING, Any, cast

import click

import spotweave as sw

from ._status import step

if TYPE_CHECKING:
    import pandas as pd

    from spotweave.data import Table

logger = logging.getLogger(__name__)

_ALPHA = 0.05


def take_design(given: dict[str, Any]) -> dict[str, str]:
    """Remove the options that describe the study from those of a command, and return the ones that were given."""
    taken = {name: given.pop(name) for name in ("condition_key", "sample_key", "design", "reference")}
    design = {name: value for name, value in taken.items() if value is not None}
    if "condition_key" not in design and design.keys() & {"design", "reference"}:
        raise click.UsageError("--design and --reference need --condition-key, the column of conditions.")
    return design


def check_design(data: "Table", design: dict[str, str], keywords: dict[str, Any]) -> None:
    """Refuse a design or counts that cannot be tested, before the domains are sought."""
    from spotweave.result import read_column

    if "condition_key" in design:
        with step("Checking the design"):
            sw.tl.check_design(data, **design)
            # Summing by any column shows whether the counts can be had.
            key = design["condition_key"]
            sw.tl.pseudobulk(data, key, sample_key=key, slice_key=False, **_reading(keywords))
    elif "sample_key" in design:
        read_column(data, design["sample_key"])


def compare_conditions(
    data: "Table", key: str, design: dict[str, Any], keywords: dict[str, Any]
) -> tuple[dict[str, "pd.DataFrame"], list[str]]:
    """Keep both tests in the data; returns their tables by file name, and a sentence on each."""
    tables = {}
    sentences = []
    # The domains may have taken hours, so they are written even if too few samples hold them.
    try:
        with step("Comparing the conditions"):
            shares = cast("pd.DataFrame", sw.tl.composition(data, key, **design).test)
            tables["composition.csv"] = shares
            n_domains = shares.loc[shares["pval_adj"] < _ALPHA, "domain"].nunique()
            sentences.append(f"Domains whose share differs between conditions (adjusted p < {_ALPHA}): {n_domains}.")
            genes = sw.tl.differential_expression(data, key, **design, **_reading(keywords))
            tables["differential_expression.csv"] = genes
            n_genes = genes.loc[genes["pval_adj"] < _ALPHA, "gene"].nunique()
            sentences.append(f"Genes that differ between conditions in a domain (adjusted p < {_ALPHA}): {n_genes}.")
    except Exception as error:
        what = "genes" if tables else "conditions"
        logger.warning("The %s could not be compared (%s). The domains are in result.h5ad.", what, error)
    return tables, sentences


def _reading(keywords: dict[str, Any]) -> dict[str, Any]:
    """The options of a run that also say how the counts are read."""
    return {name: keywords.get(name) or None for name in ("layer", "expression", "n_jobs")}
