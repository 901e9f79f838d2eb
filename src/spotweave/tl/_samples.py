"""Which spots share a slice, and which slices share an animal or a patient."""

import logging
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

from spotweave.data import Container, Table, individual_key, resolve_table
from spotweave.messages import option
from spotweave.result import Recorded, read_column

logger = logging.getLogger(__name__)


def find_sample_key(data: Container, *, table_key: str | None = None) -> str | None:
    """Find the column of ``obs`` that names each spot's animal or patient.

    The column must be called ``animal``, ``donor``, ``embryo``, ``individual``, ``mouse``, ``participant``,
    ``patient``, ``rat`` or ``subject``, in any letter case and with or without an ending such as ``_id``.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    table_key
        The table of a SpatialData.

    Returns
    -------
    Its name. ``None`` if there is no such column, if it has gaps, or if two such columns group the spots differently.
    """
    table = resolve_table(data, table_key)
    return individual_key(spot_columns(table), partial(read_column, table))


def independent_samples(settings: Recorded, sample_key: str | None, condition_key: str) -> str:
    """The column whose values are the replicates in a test between conditions: given, or else beyond doubt."""
    table = settings.table
    if sample_key is not None:
        return sample_key
    found = find_sample_key(table)
    if found is not None:
        logger.warning("Using obs[%r] as sample_key: %d samples.", found, _n_values(table, found))
        return found

    slice_key = settings.slice_key()
    message = (
        "Slices of one animal or patient are not replicates, and the data do not say for certain which slices belong "
        f"together. Pass the column of animals or patients as {option('sample_key')}."
    )
    if candidates := [key for key in _replicate_columns(table, condition_key) if key != slice_key]:
        message += f" It could be one of {candidates}."
    if slice_key is not None:
        message += f" If each slice comes from a different one, pass {option('sample_key', slice_key)}."
    raise ValueError(message)


def slice_codes(settings: Recorded, slice_key: str | Literal[False] | None) -> np.ndarray:
    """A number from 0 for each spot's slice. By default, batches and individuals that share a slice are kept apart."""
    keys = [settings.slice_key(slice_key)]
    if slice_key is None:
        keys += [settings.params.get("batch_key"), find_sample_key(settings.table)]
    try:
        columns = {key: read_column(settings.table, key).codes for key in keys if key}
    except KeyError as error:
        raise KeyError(
            f"{error.args[0]} Name the column of slices as {option('slice_key')}, or pass {option('slice_key', False)}."
        ) from None
    if not columns:
        return np.zeros(settings.table.n_obs, int)
    return pd.DataFrame(columns).groupby(list(columns)).ngroup().to_numpy()


def spot_columns(table: Table) -> dict[str, pd.Series]:
    """The columns that `read_column` can read, without a MuData's prefixed copies of its modalities' columns."""
    modalities = getattr(table, "mod", {})
    columns = {key: column for key, column in table.obs.items() if str(key).partition(":")[0] not in modalities}
    for modality in modalities.values():
        if modality.obs_names.equals(table.obs_names):
            columns |= {key: column for key, column in modality.obs.items() if key not in columns}
    return columns


def _n_values(table: Table, key: str) -> int:
    return len(read_column(table, key).remove_unused_categories().categories)


def _replicate_columns(table: Table, condition_key: str) -> list[str]:
    """The columns that divide the conditions into groups of many spots, as a column of animals would."""
    conditions = pd.Series(read_column(table, condition_key))
    found = []
    for key in spot_columns(table):
        column = table.obs.get(key)
        if column is not None and column.nunique() > table.n_obs / 10:
            continue
        conditions_of_group = conditions.groupby(read_column(table, key), observed=True).nunique()
        if len(conditions_of_group) > conditions.nunique() and conditions_of_group.max() == 1:
            found.append(key)
    return found
