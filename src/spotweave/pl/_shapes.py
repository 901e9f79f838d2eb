"""Domains as objects: their outlines, their patches, and the distances and depths that they give."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from shapely.plotting import patch_from_polygon

from spotweave import tl
from spotweave.data import Container
from spotweave.io import located_table
from spotweave.result import Labels

from ._drawing import annotate_maps, draw_background, map_panels, share_legend, size_figure
from ._figure import COLORBAR_INCHES, Panels, Save, finish, make_panels, make_room, name_ticks
from ._maps import Names, choose_names, read_views
from ._style import MapStyle
from ._tissue import MOST_SLICES, map_numbers

_FILL_OVER_IMAGE = 0.2
_FILL = 0.6
_FOR_DOTS = ("edgecolors", "na_color", "legend_na", "outline", "rasterized")


def outlines(
    data: Container,
    key: str = "domain",
    *,
    min_size: int = 1,
    groups: Names | None = None,
    slices: Names | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    image: bool = True,
    ncols: int | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Draw the polygons of :func:`spotweave.tl.outlines`, on the Visium image if there is one.

    Parameters
    ----------
    data, key, slices, slice_key, spatial_key, image, ncols, table_key, ax, save
        As in :func:`domains`.
    min_size
        As in :func:`spotweave.tl.patches`.
    groups
        The domain or domains to draw.
    kwargs
        The look of the maps: see :doc:`/plots`. ``alpha`` is the opacity of the fill, and ``linewidths`` the width of
        the lines.

    Returns
    -------
    The axes: a list if there are several.
    """
    style = MapStyle.read(kwargs, "labels", ax)
    if style.legend_loc == "on data" or any(getattr(style, name) != getattr(MapStyle, name) for name in _FOR_DOTS):
        raise ValueError(f"{', '.join(_FOR_DOTS)} and legend_loc='on data' apply only to dots. Use sw.pl.domains.")
    labels = Labels(located_table(data, table_key), key)
    colors = style.label_colors(labels.colors())
    shown = labels.names if groups is None else choose_names(groups, labels.names, "groups")
    views = read_views(labels.table, labels.setup(slice_key, spatial_key), slices, style, image=image, most=MOST_SLICES)
    shapes = tl.outlines(labels.table, key, min_size=min_size, slice_key=slice_key, spatial_key=spatial_key)
    shapes = shapes[shapes["domain"].isin(shown)]

    axes = map_panels(views, ax, ncols)
    for panel, view in zip(axes, views, strict=True):
        # A lone slice has no name in its panel.
        is_here = shapes["slice"] == view.title if view.slice_name else shapes["slice"].str.endswith(view.title)
        own = shapes[is_here & shapely.intersects(shapes.geometry.array, shapely.box(*view.limits.extents))]
        fill = _FILL if view.image is None else _FILL_OVER_IMAGE
        edges = [colors[name] for name in own["domain"]]
        faces = [to_rgba(color, fill if style.alpha is None else style.alpha) for color in edges]
        width = 1 if style.linewidths is None else style.linewidths
        polygons = PatchCollection(map(patch_from_polygon, own.geometry), zorder=style.zorder)
        polygons.set(facecolor=faces, edgecolor=edges, linewidth=width)
        draw_background(panel, view, style)
        panel.add_collection(polygons, autolim=False)
    annotate_maps(axes, [view.title for view in views], style)
    share_legend(axes, {name: colors[name] for name in shown}, key, style, has_missing=False)
    size_figure(axes, style, is_new=ax is None)
    return finish(axes, save, style.dpi)


def patches(
    data: Container,
    key: str = "domain",
    *,
    min_size: int = 1,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
) -> Axes | list[Axes]:
    """Draw the size of every patch, in a row for each domain. A gap above the specks suggests a ``min_size``.

    Parameters
    ----------
    data, key, min_size, slice_key, spatial_key, table_key
        As in :func:`spotweave.tl.patches`. The data are not changed.
    ax
        Axes to draw on.
    save
        Path of a picture to write.

    Returns
    -------
    The axes.
    """
    labels = Labels(located_table(data, table_key), key)
    table = tl.outlines(labels.table, key, min_size=min_size, slice_key=slice_key, spatial_key=spatial_key)
    counts = table["domain"].value_counts(sort=False)
    heights = table["domain"].cat.codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
    (panel,) = make_panels(1, ax, size=(5, 0.6 + 0.4 * len(counts)))
    panel.scatter(table["n_spots"], heights, c=table["color"], s=22, alpha=0.8, linewidths=0)
    panel.set(xscale="log", xlabel="spots in the patch", ylabel=f"{key} (patches)", ylim=(len(counts) - 0.5, -0.5))
    panel.set_xlim(min(table["n_spots"].min(), 10) / 1.3, max(table["n_spots"].max(), 10) * 1.3)
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.xaxis.set_minor_formatter(NullFormatter())
    name_ticks(panel, [f"{name} ({count:,})" for name, count in counts.items()], "y")
    panel.spines[["top", "right"]].set_visible(False)
    if ax is None:
        make_room([panel])
    return finish([panel], save)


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
