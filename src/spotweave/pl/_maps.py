"""Maps of slices, drawn by squidpy."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from scipy.spatial import KDTree

from spotweave.data import Setup, main_table
from spotweave.tl._histology import library_image
from spotweave.tl._labels import read_column

from ._figure import Panels, add_legend, make_panels

logger = logging.getLogger(__name__)

_SPOTS_PER_PANEL = 60_000
_SPOTS_PER_FIGURE = 200_000
_MISSING_COLOR = "lightgrey"


@dataclass
class Slice:
    """The spots of one slice that are drawn, and the image under them."""

    name: str
    rows: np.ndarray
    xy: np.ndarray
    diameter: float
    image: tuple[np.ndarray, float] | None


def read_slices(table: Any, setup: Setup, wanted: Any, *, image: bool, most: int, repeats: int = 1) -> list[Slice]:
    """The `wanted` slices, or else the first `most`, thinned for a figure that draws each `repeats` times."""
    xy = setup.coordinates(table)[:, :2]
    if setup.slice_key is None:
        members = {"": np.arange(table.n_obs)}
    else:
        column = read_column(table, setup.slice_key)
        indices = pd.Series(column.codes).groupby(column.codes).indices
        members = {column.categories[code]: rows for code, rows in indices.items() if code >= 0}
    names = list(members)[:most] if wanted is None else choose_names(wanted, list(members), "slices")
    if wanted is None and len(members) > most:
        logger.warning("Showing the first %d of %d slices. Choose others with slices=.", most, len(members))

    budget = min(_SPOTS_PER_PANEL, _SPOTS_PER_FIGURE // (len(names) * repeats))
    libraries = table.uns.get("spatial") or main_table(table, setup.modality).uns.get("spatial", {})
    # Coordinates under another key may have been moved, and no longer fit the image.
    libraries = libraries if image and setup.spatial_key == "spatial" else {}
    if len(members) == 1 and len(libraries) == 1:
        libraries = dict(zip(members, libraries.values(), strict=True))
    elif setup.slice_key is None:
        # One slice cut from several keeps all their images, and a column of obs that names its own.
        own = {value for value in table.obs.iloc[0].astype(str) if value in libraries}
        libraries = {"": libraries[own.pop()]} if len(own) == 1 else {}
    slices = []
    for name in names:
        rows = members[name][_thin(xy[members[name]], budget)]
        slices.append(Slice(name, rows, xy[rows], spot_spacing(xy[rows]), library_image(libraries.get(name))))
    return slices


def choose_names(wanted: Any, names: list[str], option: str) -> list[str]:
    """One name or several as a list of text, checked against the `names` that exist."""
    chosen = [str(name) for name in np.ravel(np.array(wanted, object))]
    if not chosen or not set(chosen) <= set(names):
        raise KeyError(f"{option}={wanted!r} must name some of {names}.")
    return chosen


def map_panels(n: int, ax: Panels, ncols: int | None = None) -> list[Axes]:
    """The user's axes, or `n` new ones that are smaller where there are many."""
    side = 4.2 if n <= 4 else 3.2 if n <= 12 else 2.2
    ncols = min(n, ncols or (4 if n <= 12 else 6))
    return make_panels(n, ax, ncols=ncols, size=(side + 1 / ncols, side))


def draw_map(ax: Axes, piece: Slice, values: Any, title: str, colors: Mapping[str, str] | None, **kwargs: Any) -> None:
    """Draw a value for each of a slice's drawn spots: a category with its `colors`, or else a number."""
    import squidpy as sq

    if colors is not None:
        # Numbers draw several times faster than the strings of colours that squidpy makes of categories.
        values = values.set_categories(list(colors)).codes
        values = np.where(values >= 0, values, np.nan)
        kwargs = {"cmap": ListedColormap(list(colors.values())), "vmin": -0.5, "vmax": len(colors) - 0.5} | kwargs
    spots = AnnData(obs=pd.DataFrame({"value": values}, index=piece.rows.astype(str)), obsm={"spatial": piece.xy})
    options = {"colorbar": False, "na_color": _MISSING_COLOR, "frameon": False, "linewidths": 0}
    sq.pl.spatial_scatter(spots, color="value", shape=None, library_id="", title=title, ax=ax, **options | kwargs)

    low, high = piece.xy.min(0), piece.xy.max(0)
    margin = piece.diameter + 0.02 * (high - low).max()
    if piece.image is not None:
        pixels, scale = piece.image
        ax.imshow(pixels, extent=(0, pixels.shape[1] / scale, pixels.shape[0] / scale, 0), cmap="grey")
        margin *= 2
    ax.set(xlim=(low[0] - margin, high[0] + margin), ylim=(high[1] + margin, low[1] - margin))


def share_legend(axes: Sequence[Axes], colors: Mapping[str, str], title: str) -> None:
    """Give panels one legend, at the end of their first row."""
    add_legend(max(axes, key=lambda ax: round(ax.get_position(original=True).x1, 3)), colors, title)


def share_colorbar(axes: Sequence[Axes], title: str) -> None:
    """Give panels that were drawn on one scale one colour bar."""
    axes[0].figure.colorbar(axes[0].collections[-1], ax=list(axes), label=title, shrink=0.7, aspect=25, pad=0.02)


def size_spots(axes: Sequence[Axes], pieces: Sequence[Slice], size: float) -> None:
    """Make neighbouring spots just touch. Marker sizes are in points, so this waits until the panels are placed."""
    figure: Any = axes[0].get_figure(root=True)
    if (engine := figure.get_layout_engine()) is not None:
        engine.execute(figure)
    for ax, piece in zip(axes, pieces, strict=True):
        ax.apply_aspect()
        points_per_unit = ax.bbox.width * 72 / figure.dpi / np.ptp(ax.get_xlim())
        diameter = size * piece.diameter * points_per_unit * (0.8 if piece.image is not None else 1.1)
        # squidpy's marker, a point, is half as wide as its nominal size.
        ax.collections[-1].set(sizes=[(2 * max(diameter, 0.5)) ** 2], rasterized=len(piece.rows) > 10_000)


def _thin(xy: np.ndarray, budget: int) -> np.ndarray:
    """Rows of one random spot in each square of a grid as fine as the picture, or all rows within the budget."""
    if len(xy) <= budget:
        return np.arange(len(xy))
    order = np.random.default_rng(0).permutation(len(xy))
    side = max(int(np.sqrt(budget)), 2)
    x, y = ((xy[order] - xy.min(0)) * ((side - 1) / (np.ptp(xy, axis=0).max() or 1))).astype(int).T
    chosen = np.full(side * side, -1)
    chosen[x * side + y] = order
    return np.sort(chosen[chosen >= 0])


def spot_spacing(xy: np.ndarray) -> float:
    """Typical distance to the fourth-nearest spot: the pitch of a square or hexagonal grid."""
    extent = np.ptp(xy, axis=0).max() or 1
    distances = KDTree(xy).query(xy[:: len(xy) // 1000 + 1], [5])[0]
    return float(min(np.median(distances), extent / 10)) or extent / 100
