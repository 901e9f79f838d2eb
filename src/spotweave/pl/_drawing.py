"""Maps on matplotlib's axes.

squidpy's scatter plot is not used for them. It adds each set of dots to the axes twice, which turns an opacity of 0.5
into 0.75, it moves the coordinates when it crops, and it sizes its dots by their number.
"""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.markers import MarkerStyle
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform
from matplotlib_scalebar.scalebar import ScaleBar
from scipy.spatial import KDTree

from ._figure import Colors, Panels, add_legend, figure_of, make_panels, make_room
from ._maps import View
from ._style import MapStyle, one_each

# These lengths are in inches.
_WIDEST_ROW = 17.0
_LARGEST_PANEL = np.array([13.0, 9.0])
_SHORTEST_SIDE = 1.2

# These diameters are in points.
_CLEAR_DOT = 1.8
_SMALLEST_DOT = 0.7

_RASTERIZED_FROM = 10_000


class Dots(PathCollection):
    """Dots whose diameters are in the unit of the coordinates, so that they stay right after a zoom or a resize."""

    def __init__(self, ax: Axes, xy: np.ndarray, diameters: np.ndarray, **properties: Any) -> None:
        marker = MarkerStyle(".")
        path = marker.get_path().transformed(marker.get_transform())
        super().__init__([path], offsets=xy, offset_transform=ax.transData, transform=IdentityTransform(), **properties)
        self._diameters = diameters
        self._panel = ax
        self._resize()

    @allow_rasterization
    def draw(self, renderer: RendererBase) -> None:
        """Draw the dots at the panel's present scale."""
        self._resize()
        super().draw(renderer)

    def _resize(self) -> None:
        width_in_points = self._panel.bbox.width * 72 / figure_of(self._panel).dpi
        points_per_unit = width_in_points / np.ptp(self._panel.get_xlim())
        points = np.maximum(self._diameters * points_per_unit, _SMALLEST_DOT)
        # The marker "." is half as wide as its nominal size.
        self.set_sizes((2 * points) ** 2)


def panel_size(views: Sequence[View], side: float, ncols: int = 1) -> tuple[float, float]:
    """Inches for a panel of the tissue's shape: `side` squared in area, or more if the dots would be too fine."""
    aspect = np.exp(np.median([np.log(view.limits.width / view.limits.height) for view in views]))
    size = side * np.sqrt([aspect, 1 / aspect])
    dots_across = np.median([view.limits.width / np.median(view.diameters) for view in views if len(view.rows)])
    size *= np.clip(dots_across * _CLEAR_DOT / 72 / size[0], 1, 2)
    largest = np.minimum(_LARGEST_PANEL, [max(_WIDEST_ROW / ncols, side), np.inf])
    size *= min(1, *(largest / size))
    width, height = np.maximum(size, _SHORTEST_SIDE)
    return width, height


def map_panels(views: Sequence[View], ax: Panels, ncols: int | None = None) -> list[Axes]:
    """The user's axes, or a new one for each view. They are smaller where there are many."""
    if ncols is not None and ncols < 1:
        raise ValueError(f"ncols must be at least 1, not {ncols}.")
    n = len(views)
    side = 4.0 if n <= 4 else 3.0 if n <= 12 else 2.1
    if ncols is None:
        # Long tissues go below each other, and compact ones side by side.
        width, height = panel_size(views, side)
        most_columns = 4 if n <= 12 else 6
        ncols = int(np.clip(round(most_columns * height / width), 1, most_columns))
    return make_panels(n, ax, ncols=ncols, size=panel_size(views, side, min(ncols, n)))


def draw_background(ax: Axes, view: View, style: MapStyle) -> None:
    """Give a panel the limits of a view, and its image."""
    if view.image is not None:
        _draw_image(ax, *view.image, style)
    ax.set(xlim=view.limits.intervalx, ylim=view.limits.intervaly[::-1], aspect="equal")
    ax.apply_aspect()


def draw_labels(ax: Axes, view: View, labels: pd.Categorical, colors: Colors, size: float, style: MapStyle) -> None:
    """Draw the label of each spot of a view. Those that `colors` does not name are drawn as missing."""
    codes = labels.set_categories(list(colors)).codes
    cmap = ListedColormap(list(colors.values()) or [style.na_color])
    _draw(ax, view, np.where(codes >= 0, codes, np.nan), cmap, Normalize(-0.5, cmap.N - 0.5), size, style)
    if style.legend_loc == "on data":
        names = [_name_on_data(ax, name, view.xy[codes == code]) for code, name in enumerate(colors) if code in codes]
        for text in names:
            text.set(fontsize=style.legend_fontsize or "medium", fontweight="bold")
        _emphasise(names, style, outline=2)


def draw_numbers(ax: Axes, view: View, values: np.ndarray, norm: Normalize, size: float, style: MapStyle) -> None:
    """Draw a number for each spot of a view."""
    _draw(ax, view, values, plt.get_cmap(style.cmap), norm, size, style)


def annotate_maps(axes: Sequence[Axes], titles: Sequence[str], style: MapStyle) -> None:
    """Give each map its title, frame and scale bar."""
    titles = one_each(titles if style.title is None else style.title, len(axes), "title", "panels")
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
        if style.axis_label is not None:
            stem = style.axis_label
            xlabel, ylabel = (f"{stem}1", f"{stem}2") if isinstance(stem, str) else stem
            ax.set(xlabel=xlabel, ylabel=ylabel)
        elif not style.frameon:
            ax.set_axis_off()
    if style.scalebar_dx is not None:
        lengths = one_each(style.scalebar_dx, len(axes), "scalebar_dx", "panels")
        units: list[str] = one_each(style.scalebar_units, len(axes), "scalebar_units", "panels")
        for ax, length, unit in zip(axes, lengths, units, strict=True):
            ax.add_artist(ScaleBar(length, unit, **{"box_alpha": 0.8, **style.scalebar_kwargs}))


def share_legend(axes: Sequence[Axes], colors: Colors, title: str, style: MapStyle, *, has_missing: bool) -> None:
    """Give panels one legend, at the end of their first row."""
    if style.legend_loc in (None, "none", "on data"):
        return
    lists_missing = has_missing if style.legend_na is None else style.legend_na
    if lists_missing:
        colors = {**colors, "no label": style.na_color}
    last = max(axes, key=_right_edge)
    loc = None if style.legend_loc == "right margin" else style.legend_loc
    legend = add_legend(last, colors, title, loc=loc, fontsize=style.legend_fontsize)
    _emphasise(legend.get_texts(), style)


def share_colorbar(axes: Sequence[Axes], title: str, style: MapStyle) -> None:
    """Give panels that were drawn on one scale one colour bar."""
    if not style.colorbar:
        return
    dots = [ax.collections[-1] for ax in axes]
    values = np.ma.concatenate([collection.get_array() for collection in dots])
    # An arrow at the top says that the last colour also stands for higher values.
    extend = "max" if (values > dots[0].norm.vmax).any() else "neither"
    axes[0].figure.colorbar(
        dots[0], ax=list(axes), label=title, extend=extend, shrink=0.7, aspect=25, pad=0.02, panchor=False
    )


def size_figure(axes: Sequence[Axes], style: MapStyle, *, is_new: bool, extra_width: float = 0.0) -> None:
    """Give a new figure the size that the user asked for, or else the one that it needs."""
    figure = figure_of(axes[0])
    if is_new:
        # Titles line up. The layout leaves room for a legend only if its map reaches the right edge of its cell.
        has_legend = any(ax.get_legend() for ax in axes)
        for ax in axes:
            ax.set_anchor("NE" if has_legend and _right_edge(ax) == max(map(_right_edge, axes)) else "N")
    if style.figsize is not None:
        figure.set_size_inches(style.figsize)
    elif is_new:
        make_room(axes, extra_width)
    if style.wspace is not None or style.hspace is not None:
        figure.set_layout_engine(ConstrainedLayoutEngine(wspace=style.wspace, hspace=style.hspace))
    if style.dpi is not None:
        figure.set_dpi(style.dpi)


def _right_edge(ax: Axes) -> float:
    return round(ax.get_position(original=True).x1, 3)


def _draw(
    ax: Axes, view: View, values: np.ndarray, cmap: Colormap, norm: Normalize, size: float, style: MapStyle
) -> None:
    if not size > 0:
        raise ValueError(f"size is a factor on the dots' diameter and must be positive, not {size}.")
    draw_background(ax, view, style)

    # Dots overlap a little to read as areas, but leave gaps through which an image shows.
    diameters = size * view.diameters * (1.1 if view.image is None else 0.8)
    rasterized = len(view.rows) > _RASTERIZED_FROM if style.rasterized is None else style.rasterized
    common = {"rasterized": rasterized, "zorder": style.zorder, "alpha": style.alpha}
    if style.outline:
        line, gap = style.outline_width
        for color, margin in zip(style.outline_color, (line + gap, gap), strict=True):
            rim = Dots(ax, view.xy, diameters * (1 + 2 * margin), facecolors=color, linewidths=0, **common)
            ax.add_collection(rim, autolim=False)
    edge_width = style.linewidths
    if edge_width is None:
        edge_width = 0 if style.edgecolors is None else 0.3
    dots = Dots(ax, view.xy, diameters, edgecolors=style.edgecolors or "face", linewidths=edge_width, **common)
    dots.set(array=np.ma.masked_invalid(values), cmap=cmap.with_extremes(bad=style.na_color), norm=norm)
    ax.add_collection(dots, autolim=False)


def _draw_image(ax: Axes, pixels: np.ndarray, pixels_per_unit: float, style: MapStyle) -> None:
    extent = (0, pixels.shape[1] / pixels_per_unit, pixels.shape[0] / pixels_per_unit, 0)
    if style.img_channel is not None:
        pixels = np.atleast_3d(pixels)[..., style.img_channel]
    if style.img_cmap is not None and pixels.ndim == 3:
        # matplotlib applies a colour map to one channel only.
        pixels = pixels[..., :3].mean(axis=2)
    ax.imshow(pixels, extent=extent, origin="upper", cmap=style.img_cmap or "grey", alpha=style.img_alpha)


def _name_on_data(ax: Axes, name: str, xy: np.ndarray) -> Text:
    """Write a name where a domain's spots are most concentrated, since the middle of a ring is not in it."""
    sample = xy[:: len(xy) // 500 + 1]
    distances, _ = KDTree(sample).query(sample, len(sample) // 4 + 2)
    x, y = sample[distances.mean(axis=1).argmin()]
    return ax.text(x, y, name, ha="center", va="center")


def _emphasise(texts: Sequence[Text], style: MapStyle, outline: float = 0) -> None:
    outline = outline if style.legend_fontoutline is None else style.legend_fontoutline
    for text in texts:
        if style.legend_fontweight is not None:
            text.set_fontweight(style.legend_fontweight)
        if outline:
            text.set_path_effects([withStroke(linewidth=outline, foreground="white")])
