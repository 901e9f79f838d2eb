"""The instruments' own names for spots, and the size of their images' pixels."""

import numpy as np
import pandas as pd

from spotweave.data import Table, main_table
from spotweave.messages import option

from ._samples import spot_columns
from ._slices import Slices

XENIUM_PIXEL = 0.2125  # Microns, in the full-resolution morphology image.
XENIUM_ID = r"(?<![a-z])[a-p]{8}-\d+"
# Visium's spots, and Visium HD's bins and cells.
VISIUM_ID = r"(?:[ACGT]{16}|s_\d+um_\d+_\d+|cellid_\d+)-\d+"
_XENIUM_COLUMNS = {"transcript_counts", "control_probe_counts", "cell_area"}
_SAMPLED_SPOTS = 100


def vendor_ids(table: Table, rows: np.ndarray) -> pd.Index:
    """The names that the instrument gave some spots of one slice, without what joining slices added to them."""
    columns = spot_columns(table)
    stored = [columns[name].iloc[rows] for name in ("barcode", "cell_id") if name in columns]
    candidates = [pd.Index(names).astype(str) for names in (*stored, table.obs_names[rows])]
    for names in candidates:
        pattern = f"({XENIUM_ID}|{VISIUM_ID})"
        if names[:1].str.extract(pattern, expand=False).notna().all():
            found = names.str.extract(pattern, expand=False)
            if found.notna().all() and found.is_unique:
                return found
    return next((names for names in candidates if names.is_unique and not names.isin(["nan"]).any()), candidates[-1])


def is_xenium(table: Table, rows: np.ndarray) -> bool:
    """Whether spots have Xenium's names or, as its first releases only numbered the cells, its columns."""
    rows = rows[:_SAMPLED_SPOTS]
    columns = spot_columns(table)
    has_columns = all(name in columns and columns[name].iloc[rows].notna().all() for name in _XENIUM_COLUMNS)
    return has_columns or bool(vendor_ids(table, rows).str.fullmatch(XENIUM_ID).all())


def check_pixel_size(pixel_size: float | None) -> None:
    """Refuse a size that is not a positive number."""
    if pixel_size is not None and not 0 < pixel_size < np.inf:
        raise ValueError(f"{option('pixel_size')} must be a positive number, not {pixel_size!r}.")


def usual_pixel_size(table: Table, rows: np.ndarray) -> float:
    """The side of a full-resolution pixel in the unit of the coordinates, which are such pixels except for Xenium."""
    return XENIUM_PIXEL if is_xenium(table, rows) else 1.0


def other_units(slices: Slices, name: str) -> dict[str, float]:
    """The size of each other unit in which a slice is often drawn on, in the unit of its coordinates."""
    if is_xenium(slices.table, slices.named_rows[name]):
        return {"microns": 1.0, "pixels of the morphology image": XENIUM_PIXEL}
    libraries = main_table(slices.table, slices.setup.modality).uns.get("spatial", {})
    library = libraries.get(name, next(iter(libraries.values())) if len(libraries) == 1 else {})
    factors = library.get("scalefactors", {}) if hasattr(library, "get") else {}
    keys = {f"pixels of the {size} image": f"tissue_{size}_scalef" for size in ("hires", "lowres")}
    return {unit: 1 / float(factors[key]) for unit, key in keys.items() if factors.get(key)}
