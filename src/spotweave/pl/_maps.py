"""What each panel of a map shows: its spots, their size, its limits and its image."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.transforms import Bbox
from scipy.spatial import KDTree

from spotweave.data import Setup, Table, library_image, main_table
from spotweave.geometry import Section, read_sections
from spotweave.graph import spot_spacing

from ._style import MapStyle

logger = logging.getLogger(__name__)

Names: TypeAlias = str | float | Sequence[str | float] | np.ndarray | pd.Index
Image = tuple[np.ndarray, float]

_SPOTS_PER_PANEL = 60_000
_SPOTS_PER_FIGURE = 200_000
_STRAY_SHARE = 0.005
_FEWEST_FOR_SPACING = 100
_THINNING_STEPS = 12


@dataclass
class View(Section):
    """The spots of a section that are drawn. Lengths are in the unit of the coordinates."""

    xy: np.ndarray
    diameters: np.ndarray
    limits: Bbox
    image: Image | None


def read_views(
    table: Table, setup: Setup, wanted: Names | None, style: MapStyle, *, image: bool, most: int, repeats: int = 1
) -> list[View]:
    """The `wanted` slices, or else `most` of them, thinned for a figure that draws each `repeats` times."""
    coordinates = setup.coordinates(table)
    xy = coordinates[:, :2]
    everything = read_sections(table, setup, coordinates if style.split_z else xy)
    sections = _choose_sections(everything, wanted, most)
    crops = _read_crops(style, sections, xy)
    n_slices = len({section.slice_name for section in everything})
    images = _read_images(table, setup, sections, style, image, n_slices)
    budget = min(_SPOTS_PER_PANEL, _SPOTS_PER_FIGURE // (len(sections) * repeats))

    views = []
    for section, crop, picture in zip(sections, crops, images, strict=True):
        own = xy[section.rows]
        shown = _without_strays(own, section.title) if crop is None else _inside(own, crop)
        rows = section.rows[shown]
        rows = rows[_thin(xy[rows], budget)]
        # A close-up of a few spots does not show how far apart the slice's are.
        is_close_up = crop is not None and len(rows) < _FEWEST_FOR_SPACING
        spacing = spot_spacing(own if is_close_up else xy[rows])
        limits = _limits(xy[rows], spacing, picture is not None) if crop is None else crop
        diameters = _diameters(xy[rows], spacing)
        views.append(View(section.slice_name, section.depth_name, rows, xy[rows], diameters, limits, picture))
    if style.crop_coord is None:
        _share_limits(views)
    return views


def choose_names(wanted: Names, names: list[str], option: str) -> list[str]:
    """One name or several as a list of text, checked against the `names` that exist."""
    chosen = [str(name) for name in np.ravel(np.array(wanted, object))]
    if not chosen or not set(chosen) <= set(names):
        raise KeyError(f"{option}={wanted!r} must name some of {names}.")
    return chosen


def _choose_sections(sections: list[Section], wanted: Names | None, most: int) -> list[Section]:
    if wanted is not None:
        known = [name for section in sections for name in (section.slice_name, section.title)]
        names = choose_names(wanted, list(dict.fromkeys(filter(None, known))), "slices")
        return [section for name in names for section in sections if name in (section.slice_name, section.title)]
    if len(sections) <= most:
        return sections
    if not any(section.depth_name for section in sections):
        logger.warning("Showing the first %d of %d slices. Choose others with slices=.", most, len(sections))
        return sections[:most]
    logger.warning("Showing %d of %d depths, evenly spread. Choose others with slices=.", most, len(sections))
    return [sections[int((i + 0.5) * len(sections) / most)] for i in range(most)]


def _read_crops(style: MapStyle, sections: list[Section], xy: np.ndarray) -> Sequence[Bbox | None]:
    if style.crop_coord is None:
        return [None] * len(sections)
    corners = np.array(style.crop_coord, object, ndmin=2)
    if corners.shape not in ((1, 4), (len(sections), 4)) or not (corners[:, :2] < corners[:, 2:]).all():
        raise ValueError(
            "crop_coord= must be (x_min, y_min, x_max, y_max), or a list of those for each of the "
            f"{len(sections)} slice(s), not {style.crop_coord!r}."
        )
    crops = [Bbox.from_extents(*row) for row in np.broadcast_to(corners.astype(float), (len(sections), 4))]
    if not any(_inside(xy[section.rows], crop).any() for section, crop in zip(sections, crops, strict=True)):
        first = xy[sections[0].rows]
        whole = ", ".join(f"{value:g}" for value in [*first.min(0), *first.max(0)])
        raise ValueError(f"crop_coord={style.crop_coord!r} holds no spots. Choose a part of ({whole}).")
    return crops


def _inside(xy: np.ndarray, box: Bbox) -> np.ndarray:
    return np.all((xy >= box.min) & (xy <= box.max), axis=1)


def _without_strays(xy: np.ndarray, title: str) -> np.ndarray:
    """Which spots to draw: all but a few that lie farther from the tissue than it is long, and would dwarf it."""
    if len(xy) < _FEWEST_FOR_SPACING:
        return np.ones(len(xy), bool)
    low = np.quantile(xy, _STRAY_SHARE, axis=0, method="higher")
    high = np.quantile(xy, 1 - _STRAY_SHARE, axis=0, method="lower")
    near = _inside(xy, Bbox([low, high]).padded((high - low).max() or np.inf))
    if not near.all():
        logger.warning(
            "%d spot(s) lie far outside the tissue%s and are not drawn. A crop_coord= that holds them shows them.",
            np.count_nonzero(~near),
            f" of {title}" if title else "",
        )
    return near


def _thin(xy: np.ndarray, budget: int) -> np.ndarray:
    """Rows of one random spot in each square of the finest grid that keeps the budget, or all rows if they do."""
    if len(xy) <= budget:
        return np.arange(len(xy))
    order = np.random.default_rng(0).permutation(len(xy))
    unit_square = (xy[order] - xy.min(0)) / (np.ptp(xy, axis=0).max() or 1)
    n_squares = max(np.sqrt(budget) - 1, 1)
    chosen = order[:budget]
    # Only squares that hold tissue count, so the grid is refined until a thin or scattered tissue uses the budget.
    for _ in range(_THINNING_STEPS):
        column, row = (unit_square * n_squares).astype(np.int64).T
        is_first = ~pd.Index(column * (int(n_squares) + 1) + row).duplicated()
        used = is_first.sum() / budget
        if used > 1:
            break
        chosen = order[is_first]
        if used > 0.9:
            break
        n_squares *= min(np.sqrt(0.98 / used), 3)
    return np.sort(chosen)


def _diameters(xy: np.ndarray, spacing: float) -> np.ndarray:
    """The usual spacing, or less for the spots of crowded places. All spots of a grid get the same."""
    places, place_of_spot = np.unique(xy[:, 0] + 1j * xy[:, 1], return_inverse=True)
    points = np.column_stack([places.real, places.imag])
    # The twelfth neighbour is 1.7 pitches away on a hexagonal grid and 2 on a square one, so neither counts as crowded.
    distances, _ = KDTree(points).query(points, [13])
    diameters = np.minimum(spacing, 0.6 * distances[:, 0])
    return diameters[place_of_spot]


def _limits(xy: np.ndarray, spacing: float, has_image: bool) -> Bbox:
    margin = spacing + 0.02 * np.ptp(xy, axis=0).max()
    return Bbox([xy.min(0), xy.max(0)]).padded(2 * margin if has_image else margin)


def _share_limits(views: list[View]) -> None:
    """Give the depths of a slice one frame, so that a place is the same in each, unless they lie side by side."""
    for name in {view.slice_name for view in views}:
        stack = [view for view in views if view.slice_name == name]
        union = Bbox.union([view.limits for view in stack])
        if max(union.size) < 1.5 * max(max(view.limits.size) for view in stack):
            for view in stack:
                view.limits = union


def _read_images(
    table: Table, setup: Setup, sections: list[Section], style: MapStyle, image: bool, n_slices: int
) -> list[Image | None]:
    libraries = table.uns.get("spatial") or main_table(table, setup.modality).uns.get("spatial", {})
    wanted = image if style.img is None else style.img
    # Coordinates under another key may have been moved, and no longer fit the image.
    if not wanted or setup.spatial_key != "spatial":
        libraries = {}
    images = []
    for section in sections:
        library = _find_library(table, section, libraries, n_slices)
        if style.img_res_key is not None and library_image(library) is not None:
            if style.img_res_key not in library["images"]:
                raise KeyError(f"img_res_key={style.img_res_key!r} is not among the images {list(library['images'])}.")
            library = {**library, "images": {style.img_res_key: library["images"][style.img_res_key]}}
        images.append(library_image(library))
    if not any(images):
        for name in ("img_res_key", "img_alpha", "img_cmap", "img_channel"):
            if getattr(style, name) is not None:
                remedy = "uns['spatial'] has none for these slices and coordinates" if wanted else "pass image=True"
                raise ValueError(f"{name}= has no effect, because no image is drawn: {remedy}.")
    return images


def _find_library(table: Table, section: Section, libraries: Mapping[str, Any], n_slices: int) -> Mapping[str, Any]:
    """The entry of ``uns["spatial"]`` that holds a section's image, or an empty one."""
    if section.slice_name in libraries:
        return libraries[section.slice_name]
    if n_slices == len(libraries) == 1:
        return next(iter(libraries.values()))
    if n_slices > 1:
        return {}
    # One slice cut from several keeps all their images, and a column of obs that names its own.
    first = table.obs.iloc[section.rows[0]].astype(str)
    own = {
        name
        for column, name in first.items()
        if name in libraries and table.obs[column].iloc[section.rows].nunique() == 1
    }
    return libraries[own.pop()] if len(own) == 1 else {}
