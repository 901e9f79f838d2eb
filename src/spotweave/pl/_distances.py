"""The distance to a border, the depth through layers, and the genes along it."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spotweave.data import Container
from spotweave.result import Labels

from ._figure import COLORBAR_INCHES, Panels, Save, finish, make_panels, make_room, name_ticks
from ._maps import Names, read_views
from ._style import MapStyle
from ._tissue import MOST_SLICES, map_numbers


def border_distance(
    data: Container,
    key: str = "domain",
    *,
    column: str | None = None,
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = True,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map the distances of :func:`spotweave.tl.border_distance`: red inside the domain, and blue outside.

    Parameters
    ----------
    data, key, slices, slice_key, spatial_key, image, size, ncols, table_key, ax, save
        As in :func:`domains`.
    column
        The distances in ``obs``, if they were given a name with ``key_added``.
    kwargs
        The look of the maps, such as ``cmap``, ``vmax`` or ``crop_coord``: see :doc:`/plots`.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    column = column or f"{key}_distance"
    if column not in labels.table.obs:
        raise KeyError(f"obs has no column {column!r}. Run sw.tl.border_distance first, or name yours with column=.")
    values = labels.table.obs[column].to_numpy(float)
    reach = np.nanmax(np.abs(values))
    limits = {"vmin": min(np.nanmin(values), -reach / 100), "vcenter": 0, "vmax": max(np.nanmax(values), reach / 100)}
    style = MapStyle.read({"cmap": "RdBu", **({} if "norm" in kwargs else limits), **kwargs}, "numbers", ax)
    views = read_views(labels.table, labels.setup(slice_key, spatial_key), slices, style, image=image, most=MOST_SLICES)
    axes = map_numbers(views, values, "distance to the border", style, size, ncols, ax)
    return finish(axes, save, style.dpi)


def gradient(
    data: Container,
    key: str = "domain",
    *,
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = True,
    size: float = 1.0,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Map the depth that :func:`spotweave.tl.gradient` has stored.

    Parameters
    ----------
    data, key, slices, slice_key, spatial_key, image, size, ncols, table_key, ax, save
        As in :func:`domains`.
    kwargs
        The look of the maps, such as ``cmap`` or ``crop_coord``: see :doc:`/plots`.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    result = _stored_gradient(labels)
    style = MapStyle.read(kwargs, "numbers", ax)
    views = read_views(labels.table, labels.setup(slice_key, spatial_key), slices, style, image=image, most=MOST_SLICES)
    title = f"depth, from {result['order'][0]} to {result['order'][-1]}"
    axes = map_numbers(views, labels.table.obs[result["column"]].to_numpy(float), title, style, size, ncols, ax)
    return finish(axes, save, style.dpi)


def gradient_genes(
    data: Container,
    key: str = "domain",
    *,
    n_genes: int = 30,
    genes: Names | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
) -> Axes | list[Axes]:
    """Draw genes along the depth of :func:`spotweave.tl.gradient`, each from its lowest mean to its highest.

    Parameters
    ----------
    data, key, table_key, ax, save
        As in :func:`markers`.
    n_genes
        How many genes to draw. Each domain in turn gives the gene that peaks in it and that the depth explains best.
    genes
        Genes to draw instead.

    Returns
    -------
    The axes.
    """
    result = _stored_gradient(Labels(data, key, table_key))
    if "genes" not in result:
        raise ValueError("The gradient was measured with genes=False. Run sw.tl.gradient again without that.")
    order = list(result["order"])
    names = _clearest(result["genes"], len(order), n_genes) if genes is None else np.ravel(genes).tolist()
    if unknown := [name for name in names if name not in result["genes"].index]:
        raise KeyError(f"The genes {unknown} are not in the data, or do not vary.")
    if not names:
        raise ValueError("There is no gene to draw. Pass n_genes= from 1 up, or name some with genes=.")
    profiles = result["profiles"].loc[names]
    profiles = profiles.sub(profiles.min(axis=1), axis=0)
    profiles = profiles.div(profiles.max(axis=1), axis=0)

    (panel,) = make_panels(1, ax, size=(4.5, max(0.19 * len(names), 1.5)))
    extent = (-0.5, len(order) - 0.5, len(names) - 0.5, -0.5)
    picture = panel.imshow(profiles, aspect="auto", extent=extent, interpolation="nearest", cmap="magma")
    panel.vlines(np.arange(len(order) - 1) + 0.5, *extent[2:], color="white", linewidth=0.6)
    name_ticks(panel, order)
    name_ticks(panel, names, "y")
    panel.set_xlabel("depth")
    if ax is None:
        make_room([panel], COLORBAR_INCHES)
    panel.figure.colorbar(picture, ax=panel, label="mean expression (scaled)", shrink=0.7, aspect=25, pad=0.02)
    return finish([panel], save)


def _stored_gradient(labels: Labels) -> dict[str, Any]:
    result = labels.stored("gradient")
    if result is None or result["column"] not in labels.table.obs:
        raise KeyError(f"No gradient is stored for the present labels in obs[{labels.key!r}]. Run sw.tl.gradient.")
    return result


def _clearest(genes: pd.DataFrame, n_domains: int, n_genes: int) -> list[str]:
    ranked = genes.sort_values("explained", ascending=False)
    turns = ranked.groupby((ranked["peak"] * n_domains).astype(int)).cumcount()
    chosen = ranked.iloc[np.argsort(turns.to_numpy(), kind="stable")[: max(n_genes, 0)]]
    return list(chosen.sort_values(["peak", "correlation"]).index)
