"""Where each spot lies: its coordinates and its slice."""

import logging
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

logger = logging.getLogger(__name__)

_SLICE_COLUMN = re.compile(r"(library|slice|sample|section|slide)([_. ]?(id|name))?|orig\.ident", re.IGNORECASE)


def read_coordinates(adata: Any, spatial_key: str = "spatial") -> np.ndarray:
    """Finite float64 coordinates, shape (spots, 2) or (spots, 3)."""
    if spatial_key not in adata.obsm:
        raise ValueError(
            f"There are no coordinates in obsm[{spatial_key!r}]; obsm holds {list(adata.obsm)}. "
            f"Pass spatial_key=, or store them, as in adata.obsm[{spatial_key!r}] = adata.obs[['x', 'y']].to_numpy()."
        )
    try:
        xy = np.asarray(adata.obsm[spatial_key]).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"obsm[{spatial_key!r}] must hold only numbers ({error}). Correct that value.") from None
    if xy.ndim != 2 or xy.shape[1] not in (2, 3):
        raise ValueError(f"obsm[{spatial_key!r}] has shape {xy.shape}. Keep only the columns x, y and, if any, z.")
    broken = np.flatnonzero(~np.isfinite(xy).all(1))
    if len(broken):
        raise ValueError(
            f"{len(broken)} spots have NaN or infinite coordinates in obsm[{spatial_key!r}], first "
            f"{list(adata.obs_names[broken[:3]])}. Remove those spots or give them coordinates."
        )
    return xy


def read_codes(adata: Any, key: str | None) -> np.ndarray:
    """Number the values of ``obs[key]`` from 0, in sorted or category order; all zeros for no key."""
    if key is None:
        return np.zeros(adata.n_obs, np.int32)
    if not isinstance(key, str) or key not in adata.obs:
        raise ValueError(f"obs has no column {key!r}. Name one of {list(adata.obs)}.")
    codes = pd.factorize(adata.obs[key], sort=True)[0]
    missing = np.flatnonzero(codes < 0)
    if len(missing):
        raise ValueError(
            f"obs[{key!r}] is missing for {len(missing)} spots, first {list(adata.obs_names[missing[:3]])}. "
            "Fill in the missing labels or remove those spots."
        )
    return codes.astype(np.int32)


def resolve_slice_key(adata: Any, slice_key: str | Literal[False] | None = None) -> str | None:
    """The column of ``obs`` that tells slices apart, or None for one slice.

    ``slice_key=None`` takes the column that the data show plainly, and ``False`` means one slice.
    """
    if slice_key is not None:
        return slice_key or None
    images = adata.uns["spatial"] if isinstance(adata.uns.get("spatial"), Mapping) else {}
    libraries = {str(name) for name, value in images.items() if isinstance(value, Mapping)}
    region_key = adata.uns.get("spatialdata_attrs", {}).get("region_key")
    named = [
        key
        for key, column in adata.obs.items()
        if _SLICE_COLUMN.fullmatch(str(key))
        or key == region_key
        or (len(libraries) > 1 and column.dtype.kind == "O" and _names_libraries(column, libraries))
    ]
    # `batch` is anndata's customary label for concatenated objects, but too vague to contradict a better name.
    keys = [key for key in named or ["batch"] if key in adata.obs and adata.obs[key].nunique() > 1]
    if not keys:
        if len(libraries) > 1 and not named:
            raise ValueError(
                f"uns['spatial'] holds {len(libraries)} libraries, but no column of obs says which spot belongs to "
                "which. Pass slice_key=, or slice_key=False if this is one slice."
            )
        return None
    if any(not np.array_equal(*(pd.factorize(adata.obs[k])[0] for k in (keys[0], key))) for key in keys[1:]):
        raise ValueError(
            f"The columns {keys} of obs could each name the slices, and they disagree. "
            "Pass the right one as slice_key=, or slice_key=False if this is one slice."
        )
    logger.warning("Using obs[%r] as slice_key: %d slices.", keys[0], adata.obs[keys[0]].nunique())
    return keys[0]


def _names_libraries(column: pd.Series, libraries: set[str]) -> bool:
    """Whether a column holds library names. Some suffice, unless they are mere numbers, as cluster labels are too."""
    values = set(map(str, column.unique()))
    return values == libraries or (
        values < libraries and not all(value.isdigit() and len(value) < 4 for value in values)
    )
