"""Joining separately read inputs into one object with a slice for each."""

import logging
import warnings
from collections import Counter
from typing import Literal

import anndata as ad
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from spotweave.data import Table, slices_and_positions
from spotweave.messages import option

from ._containers import split_modalities
from ._files import some
from ._genes import match_genes

logger = logging.getLogger(__name__)


def join_slices(
    inputs: dict[str, Table], genes: Literal["shared", "all"], slice_key: str | Literal[False] | None
) -> Table:
    """Stack AnnData objects, or MuData objects modality by modality. The inputs are changed on the way."""
    modalities = {frozenset(getattr(data, "mod", ())) for data in inputs.values()}
    if len(modalities) > 1:
        raise ValueError("The inputs do not hold the same modalities, so they cannot be joined. Read them separately.")
    if not modalities.pop():
        return _join(inputs, genes, slice_key)
    from mudata import MuData

    names, mains, others = zip(*map(split_modalities, inputs.values()), strict=True)
    main = _join(dict(zip(inputs, mains, strict=True)), genes, slice_key)
    joined = {names[0]: main}
    for key in others[0]:
        joined[key] = _stack({name: tables[key] for name, tables in zip(inputs, others, strict=True)}, genes)
        joined[key].obs_names = main.obs_names
    return MuData(joined, obs=main.obs[["slice"]].copy())


def _join(tables: dict[str, AnnData], genes: str, slice_key: str | Literal[False] | None) -> AnnData:
    inner = {name: _own_slices(name, table, slice_key) for name, table in tables.items()}
    taken = Counter(list(tables))
    for labels in inner.values():
        if labels is not None:
            taken.update(labels.unique())
    libraries = {}
    for name, table in tables.items():
        own = table.uns.get("spatial", {})
        labels = inner[name]
        if labels is None:
            labels = pd.Series(name, index=table.obs_names)
            if len(own) == 1 or name in own:
                libraries[name] = own.get(name, next(iter(own.values())))
        else:
            prefix = f"{name}_" if any(taken[label] > 1 for label in labels.unique()) else ""
            libraries |= {prefix + label: own[label] for label in labels.unique() if label in own}
            labels = prefix + labels
        if "slice" in table.obs and (table.obs["slice"].astype(str).to_numpy() != labels.to_numpy()).any():
            table.obs["original_slice"] = table.obs["slice"]
        table.obs["slice"] = labels.to_numpy()

    adata = _stack(tables, genes)
    adata.obs["slice"] = pd.Categorical(adata.obs["slice"], categories=list(adata.obs["slice"].unique()))
    if not adata.obs_names.is_unique:
        if "barcode" not in adata.obs:
            adata.obs["barcode"] = adata.obs_names
        slices = pd.Index(adata.obs["slice"].astype(str)).rename(None)
        adata.obs_names = make_index_unique(slices + "_" + adata.obs_names)
    if libraries:
        adata.uns["spatial"] = libraries
    return adata


def _own_slices(name: str, table: AnnData, slice_key: str | Literal[False] | None) -> pd.Series | None:
    """The slice of each spot, where one input holds several."""
    key, _ = slices_and_positions(table, table, slice_key)
    if key is None:
        return None
    if key not in table.obs or table.obs[key].isna().any():
        raise ValueError(
            f"{name}: obs[{key!r}] must name the slice of every spot. Correct it, or {option('slice_key')}."
        )
    return table.obs[key].astype(str)


def _stack(tables: dict[str, AnnData], genes: str) -> AnnData:
    """Concatenate over the chosen genes, with every column of ``obs`` and what all hold in ``obsm`` and ``layers``."""
    parts = list(tables.values())
    for table in parts:
        table.var_names_make_unique()
    match_genes({name: table.var for name, table in tables.items()})
    if all(table.raw is not None for table in parts):
        match_genes({f"{name}'s raw": table.raw.var for name, table in tables.items()})
    _check_shared_genes(tables, genes)
    for slot in ("obsm", "layers"):
        for key in dict.fromkeys(key for table in parts for key in getattr(table, slot) if key is not None):
            _keep_if_common(tables, slot, key)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Observation names are not unique")
        options = {"join": "inner"} if genes == "shared" else {"join": "outer", "fill_value": 0}
        adata = ad.concat(parts, merge="same", **options)
        obs = pd.concat([table.obs for table in parts])
        # Columns of mixed types, or with gaps in booleans, could not be written.
        for key in obs.columns[obs.dtypes == np.dtype(object)]:
            obs[key] = pd.Categorical(obs[key].astype(str).where(obs[key].notna()))
        adata.obs = obs
    return adata


def _check_shared_genes(tables: dict[str, AnnData], genes: str) -> None:
    """Say how many genes the inputs have in common, if not all, with the advice that fits that number."""
    all_genes = np.concatenate([table.var_names for table in tables.values()])
    n_inputs = pd.Series(all_genes).value_counts(sort=False)
    shared = n_inputs.index[n_inputs == len(tables)]
    if len(shared) == len(n_inputs):
        return
    examples = "; ".join(
        f"{name} has {some(table.var_names.difference(shared, sort=False), 2)}"
        for name, table in list(tables.items())[:4]
    )
    if not len(shared):
        raise ValueError(f"The inputs share no gene ({examples}). Name the genes the same way in each.")
    if 2 * len(shared) < min(table.n_vars for table in tables.values()):
        logger.warning(
            "Only %s of %s genes are in every input (%s). Unless the panels or the species differ, the genes are named "
            "in different ways: name them the same way in each.",
            len(shared),
            len(n_inputs),
            examples,
        )
    elif genes == "shared":
        logger.warning(
            "Kept the %s of %s genes that every input holds. "
            f"Pass {option('genes', 'all')} to keep the others too, with zeros where an input lacks them.",
            len(shared),
            len(n_inputs),
        )


def _keep_if_common(tables: dict[str, AnnData], slot: str, key: str) -> None:
    """Make an entry of ``obsm`` or ``layers`` comparable across the inputs, or drop it with a notice."""
    stores = [getattr(table, slot) for table in tables.values()]
    values = [store.get(key) for store in stores]
    if slot == "obsm" and key == "spatial":
        for name, store, value in zip(tables, stores, values, strict=True):
            if value is None or value.shape[1:] != values[0].shape[1:]:
                raise ValueError(f"{name}: obsm['spatial'] is missing or has other axes than in the other inputs.")
            store[key] = np.asarray(value, dtype=np.float64)
        return
    if all(isinstance(value, pd.DataFrame) for value in values):
        shared = [name for name in values[0] if all(name in value for value in values)]
        if len(shared) < max(value.shape[1] for value in values):
            logger.warning("Kept the %s columns of obsm[%r] that every input holds.", len(shared), key)
        for store, value in zip(stores, values, strict=True):
            store[key] = value[shared]
    elif any(value is None for value in values) or (slot == "obsm" and len({x.shape[1:] for x in values}) > 1):
        logger.warning("Left out %s[%r], which is not alike in every input.", slot, key)
        for store in stores:
            store.pop(key, None)
