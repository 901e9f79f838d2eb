"""Cell types on the tissue."""

import logging
from itertools import product
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from spotweave.data import Container
from spotweave.result import Recorded, read_proportions

from ._drawing import annotate_maps, draw_numbers, map_panels, share_colorbar, size_figure
from ._figure import COLORBAR_INCHES, Panels, Save, finish
from ._maps import Names, choose_names, read_views
from ._style import MapStyle

logger = logging.getLogger(__name__)

_MOST_PANELS = 24
_MOST_SLICES = 4
_CHECKS = ("uncertainty", "unexplained")


def cell_types(
    data: Container,
    types: Names | None = None,
    *,
    key: str = "cell_type",
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = False,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map each cell type's share of the spots, with a panel for each type and slice, on one colour scale.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData with the results of :func:`~spotweave.tl.deconvolve`.
    types
        The type or types to draw. ``"uncertainty"`` and ``"unexplained"`` draw those columns. By default, all types,
        or the commonest that fit into 24 panels.
    key
        The ``key_added`` of the deconvolution.
    slices
        The slice or slices to draw. By default, the first four.
    slice_key, spatial_key, image, size, ncols, table_key, save
        As in :func:`domains`.
    ax
        Axes to draw on: for each type, one for each slice.
    kwargs
        The look of the maps, such as ``cmap``, ``vmax`` or ``crop_coord``: see :doc:`/plots`.

    Returns
    -------
    The axes: a list if there are several.
    """
    style = MapStyle.read(kwargs, "numbers", ax)
    recorded = Recorded(data, "domain", table_key)
    table = recorded.table
    proportions = read_proportions(table, f"{key}_proportions")
    columns = {name: table.obs[f"{key}_{name}"] for name in _CHECKS if f"{key}_{name}" in table.obs}
    columns |= {str(name): column for name, column in proportions.items()}
    names = None if types is None else choose_names(types, list(columns), "types")
    setup = recorded.setup(slice_key, spatial_key)
    repeats = len(names) if names else min(proportions.shape[1], _MOST_PANELS // _MOST_SLICES)
    views = read_views(table, setup, slices, style, image=image, most=_MOST_SLICES, repeats=repeats)
    if names is None:
        names = list(proportions.mean().nlargest(max(_MOST_PANELS // len(views), 1)).index.astype(str))
        if len(names) < proportions.shape[1]:
            logger.warning("Showing %d of %d types. Choose others with types=.", len(names), proportions.shape[1])

    panels = list(product(names, views))
    values = [columns[name].to_numpy()[view.rows] for name, view in panels]
    shown = np.concatenate(values)
    norm = style.color_scale(shown, top=float(np.nanquantile(shown, 0.999)) or 1)
    axes = map_panels([view for _, view in panels], ax, ncols or (len(views) if len(views) > 1 else None))
    for panel, (_, view), numbers in zip(axes, panels, values, strict=True):
        draw_numbers(panel, view, numbers, norm, size, style)
    annotate_maps(axes, [f"{name}\n{view.title}".strip() for name, view in panels], style)
    size_figure(axes, style, is_new=ax is None, extra_width=COLORBAR_INCHES * style.colorbar)
    share_colorbar(axes, "share" if set(names) & set(_CHECKS) else "share of cells", style)
    return finish(axes, save, style.dpi)
