"""What the commands read and write."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spotweave as sw
from spotweave import io

from ._cell_types import MODEL_FILE, TABLE_FILE
from ._messages import OPPOSITES, one_line
from ._status import step

if TYPE_CHECKING:
    import pandas as pd

    from spotweave.data import Table

logger = logging.getLogger(__name__)

RESULTS = ["domains.csv", "result.h5ad"]
COMPARISONS = ["composition.csv", "differential_expression.csv"]
_READ_OPTIONS = ("coordinates", "bin_size", "genes", "drop_unmatched", "table_key", "lazy")


def outputs(
    folder: Path, names: list[str], sources: Sequence[Path], overwrite: bool, *, report: bool | None = None
) -> AbstractContextManager[Path]:
    """`spotweave.io.staged` for files whose names we chose. With new domains, an earlier report and tests are stale."""
    wanted = [*names, "report.html"] if report else names
    earlier = ["report.html", *COMPARISONS, TABLE_FILE]
    if "model/model.h5" in names:
        earlier.append(f"model/{MODEL_FILE}")
    stale = [name for name in earlier if name not in wanted] if report is not None else []
    return io.staged(folder, wanted, overwrite=overwrite, only_ours=True, stale=stale, sources=sources)


def read_inputs(inputs: tuple[Path, ...], options: dict[str, Any]) -> tuple["Table", dict[str, Any]]:
    """The AnnData or MuData of all inputs, and the options that were given and are not for the reader."""
    reader = {name: options[name] for name in _READ_OPTIONS}
    rest = {name: value for name, value in options.items() if name not in _READ_OPTIONS and value is not None}
    for key, flag in OPPOSITES.items():
        if rest.pop(flag, False):
            if key in rest:
                raise click.UsageError(f"Give --{flag} or --{key}, not both.".replace("_", "-"))
            rest[key] = False
    reader["coordinates"] = reader["coordinates"] or None
    with step("Reading the data"):
        container = sw.read(inputs, slice_key=rest.get("slice_key"), **reader)
        data = io.located_table(container, reader["table_key"])
    # The library's advice to choose another layer is no help where there is none.
    if getattr(data.X, "nnz", None) == 0 and not any(data.layers) and "views" not in rest:
        raise click.ClickException(
            f"All {data.n_obs:,} spots of {inputs[0]} are empty, so there is nothing to find domains in. "
            "Check that this is the whole output of the run."
        )
    if len(inputs) > 1:
        rest["slice_key"] = "slice"
    return data, rest


def write_results(
    data: "Table",
    key: str,
    name: str,
    folder: Path,
    *,
    report: bool,
    sample_key: str | None = None,
    tests: Mapping[str, "pd.DataFrame"] | None = None,
) -> tuple[str, list[str]]:
    """Write the results for the domains in ``obs[key]``; returns their size and the verdicts on them.

    A lone slice is called ``name``. ``tests`` holds further tables, by the name of their file.
    """
    import pandas as pd

    verdicts = diagnose(data, key, sample_key)
    adata = io.as_anndata(data)
    slice_key = adata.uns[key]["params"].get("slice_key")
    if slice_key is None and "slice" in adata.obs and adata.obs["slice"].nunique(dropna=False) == 1:
        slice_key = "slice"
    table = pd.DataFrame(
        {
            "spot": adata.obs_names,
            "slice": adata.obs[slice_key].array if slice_key else name,
            "domain": adata.obs[key].array,
            "confidence": adata.obs[f"{key}_confidence"].to_numpy(),
        }
    )
    if "levels" in adata.uns[key]:
        for level, labels in adata.obsm[f"{key}_levels"].items():
            table[f"domain_k{level}"] = labels.array
    with step("Writing the results"):
        tables = {folder / file: content for file, content in {"domains.csv": table, **(tests or {})}.items()}
        for path, content in tables.items():
            io.write_csv(content, path)
        adata.strings_to_categoricals()
        io.write_data(folder / "result.h5ad", adata, io.checksum_attribute(*tables))
    if report:
        try:
            with step("Making the report"):
                sw.report(adata, folder / "report.html", key=key)
        # The domains may have taken hours, and the page can be made from them again.
        except Exception as error:
            if isinstance(error, OSError) and error.errno in io.NO_SPACE:
                raise
            logger.warning("report.html could not be made (%s). Try 'spotweave report' on result.h5ad.", error)
    domains = _counted(table["domain"].nunique(), "domain")
    slices = _counted(table["slice"].nunique(), "slice")
    return f"{domains} in {len(table):,} spots of {slices}.", verdicts


def diagnose(data: "Table", key: str, sample_key: str | None = None) -> list[str]:
    """Keep a diagnosis in the data, and return its summary. If that fails, there is only a notice."""
    try:
        with step("Diagnosing the domains"):
            sw.tl.diagnose(data, key, sample_key=sample_key)
            found = sw.tl.Diagnosis.of(data, key)
    # The domains may have taken hours, and they can be diagnosed later.
    except Exception as error:
        logger.warning("The domains could not be diagnosed (%s). Try sw.tl.diagnose on result.h5ad.", error)
        return []
    # An incomplete diagnosis has given its reason in a notice.
    return list(map(one_line, found.summary if found.is_complete else found.summary[1:]))


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
