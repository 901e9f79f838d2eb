"""The outlines of domains, and the sizes of their patches."""

from typing import Any, Literal

import numpy as np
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
from ._figure import Panels, Save, finish, make_panels, make_room, name_ticks
from ._maps import Names, choose_names, read_views
from ._style import MapStyle
from ._tissue import MOST_SLICES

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
