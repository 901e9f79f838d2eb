"""Finding the spots that a list names."""

import logging

import numpy as np
import pandas as pd

from spotweave.messages import option

from ._slices import Slices
from ._units import some
from ._vendors import vendor_ids

logger = logging.getLogger(__name__)

# Two large Xenium samples share a few of their random names.
_CHANCE_SHARE = 0.01
# As a share of the slice's extent. The report rounds positions to about a tenth of this.
_POSITION_TOLERANCE = 2e-4


def listed_rows(slices: Slices, name: str | None, items: pd.DataFrame, source: str) -> np.ndarray:
    """The row of each listed spot, or -1 if the data lack it. The spots are of the slice ``name``, or of any."""
    if "row" in items:
        found = _numbered_rows(slices, name, items, source)
    else:
        found = _named_rows(slices, name, pd.Index(items["spot"]), source)
    listed = pd.DataFrame({"row": found, "label": items["label"].to_numpy()})[found >= 0].drop_duplicates()
    if len(twice := listed["row"][listed["row"].duplicated()]):
        raise ValueError(
            f"{source} gives {len(twice):,} spots more than one name ({some(slices.table.obs_names[twice])}). "
            "List each spot once."
        )
    return found


def _named_rows(slices: Slices, name: str | None, spots: pd.Index, source: str) -> np.ndarray:
    """Look spots up by their names in the data, by the vendor's, or by those that joining slices would give them."""
    groups = slices.rows if name is None else {name: slices.named_rows[name]}
    rows = np.concatenate(list(groups.values()))
    names = slices.table.obs_names[rows]
    # Where names were made unique, only the first slice has kept its barcodes, though they fit the others too.
    if len(groups) > 1 or not spots.isin(names).all():
        ids = {own: vendor_ids(slices.table, members) for own, members in groups.items()}
        plain = pd.Index(np.concatenate(list(ids.values())))
        prefixed = pd.Index(np.concatenate([f"{own}_" + members for own, members in ids.items()]))
        names = max((plain, names, prefixed), key=lambda names: spots.isin(names).sum())
    is_listed = names.isin(spots)
    where = f"the slice {name!r}" if name else "the data"
    if is_listed.sum() <= _CHANCE_SHARE * min(len(spots), len(names)):
        raise ValueError(
            f"{source} misses the tissue: it names spots such as {some(spots[:2])}, and only {is_listed.sum()} of its "
            f"{len(spots):,} are in {where}, with spots such as {some(names[:2])}. "
            "Check that it comes from this sample and, for Visium HD, from bins of this size."
        )
    names = names[is_listed]
    if not names.is_unique:
        remedy = "Give each spot a name of its own."
        if len(groups) > 1:
            remedy = f"Name the file after its slice, or pass it as {option('path', {next(iter(groups)): source})}."
        raise ValueError(f"{source} names spots that occur more than once in {where} ({some(names[:2])}). {remedy}")
    positions = names.get_indexer(spots)
    if (positions < 0).any():
        logger.warning(
            "%s: %d of its %d spots are not in %s (%s). Unless they were filtered out, check the sample.",
            *(source, (positions < 0).sum(), len(spots), where, some(spots[positions < 0][:2])),
        )
    return np.where(positions >= 0, rows[is_listed][positions], -1)


def _numbered_rows(slices: Slices, name: str | None, items: pd.DataFrame, source: str) -> np.ndarray:
    """Rows that a file gives by number, once its positions show that they are still the same spots."""
    members = np.arange(len(slices.xy)) if name is None else slices.named_rows[name]
    is_same = np.isin(items["row"], members)
    rows = np.where(is_same, items["row"], 0).astype(int)
    offsets = np.abs(slices.xy[rows] - items[["x", "y"]].to_numpy()).max(axis=1)
    is_same &= offsets <= _POSITION_TOLERANCE * np.ptp(slices.xy[members], axis=0).max()
    if not is_same.all():
        raise ValueError(
            f"{source} was drawn on other data: {np.sum(~is_same):,} of its {len(rows):,} spots are not where it says, "
            f"first that in row {items['row'][~is_same].iloc[0]:.0f}. "
            "Use the data that the report was made from, with the same spots in the same order."
        )
    return rows
