"""The places where a hint would help most: large, connected areas in which the model is unsure."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ._maps import Panel

_MOST_MARKS = 8
_FEWEST_SPOTS = 5
# An area is unsure if it is among the least sure of its data, and also under this confidence.
_UNSURE_SHARE = 0.15
_SURE = 0.8
_SPACINGS_PER_SQUARE = 1.5
_MOST_SQUARES_ACROSS = 100


class Area(NamedTuple):
    """Connected squares of one map in which the model is unsure.

    Attributes
    ----------
    panel
        The number of the map.
    row, place
        The spot at the heart of the area, and its coordinates.
    doubt
        The sum of one minus the confidence over the area's spots.
    radius
        That of a disc as large as the area, in the unit of the coordinates.
    """

    panel: int
    row: int
    place: tuple[float, float]
    n_spots: int
    doubt: float
    radius: float

    def overlaps(self, other: "Area") -> bool:
        """Whether the discs of two areas touch."""
        return self.panel == other.panel and math.dist(self.place, other.place) <= self.radius + other.radius


class _Squares:
    """A grid over one map, with the doubt of its spots summed in each square."""

    def __init__(self, panel: Panel, doubt: np.ndarray) -> None:
        self.panel = panel
        self.doubt = doubt[panel.rows]
        self.side = max(_SPACINGS_PER_SQUARE * panel.spacing, panel.extent / _MOST_SQUARES_ACROSS)
        places = ((panel.xy - panel.corner) / self.side).astype(int)
        shape = places.max(0) + 1
        self.of_spot = np.ravel_multi_index(places.T, shape)
        n_spots = np.bincount(self.of_spot, minlength=shape.prod()).reshape(shape)
        self.total = np.bincount(self.of_spot, self.doubt, minlength=shape.prod()).reshape(shape)
        self.mean = self.total / np.maximum(n_spots, 1)


def unsure_areas(panels: Sequence[Panel], domains: np.ndarray, confidence: np.ndarray) -> list[Area]:
    """The few areas that most deserve a hint, best first. A spot whose confidence is NaN needs none."""
    doubt = np.nan_to_num(1 - confidence)
    grids = [_Squares(panel, doubt) for panel in panels]
    doubt_around_spots = np.concatenate([squares.mean.ravel()[squares.of_spot] for squares in grids])
    limit = max(float(np.quantile(doubt_around_spots, 1 - _UNSURE_SHARE)), 1 - _SURE)
    areas = [area for number, squares in enumerate(grids) for area in _areas(number, squares, limit)]
    return _varied(areas, domains)


def _areas(panel: int, squares: _Squares, limit: float) -> list[Area]:
    """The areas of one map that hold the most doubt."""
    doubt = squares.doubt
    area_of_square, n_areas = ndimage.label(squares.mean >= limit)
    area_of_spot = area_of_square.ravel()[squares.of_spot]
    sizes = np.bincount(area_of_spot, minlength=n_areas + 1)
    doubts = np.bincount(area_of_spot, doubt, minlength=n_areas + 1)
    large = 1 + np.flatnonzero(sizes[1:] >= _FEWEST_SPOTS)
    best = large[np.argsort(-doubts[large])[: 4 * _MOST_MARKS]]

    # Every border is a thin line of doubt. After blurring, the highest point is where an area is wide.
    blurred = ndimage.gaussian_filter(squares.total, sigma=1.5, mode="constant").ravel()[squares.of_spot]
    areas = []
    for area in best:
        members = np.flatnonzero(area_of_spot == area)
        heart = members[np.lexsort((doubt[members], blurred[members]))[-1]]
        radius = squares.side * np.sqrt(np.count_nonzero(area_of_square == area) / np.pi)
        row = int(squares.panel.rows[heart])
        place = tuple(squares.panel.xy[heart])
        areas.append(Area(panel, row, place, len(members), float(doubts[area]), float(radius)))
    return areas


def _varied(areas: list[Area], domains: np.ndarray) -> list[Area]:
    """Choose areas one by one. Each halves the worth of the others in its domain, and of those on its map."""
    in_domain: Counter[int] = Counter()
    on_panel: Counter[int] = Counter()

    def worth(area: Area) -> float:
        return area.doubt / 2 ** (in_domain[domains[area.row]] + on_panel[area.panel])

    chosen: list[Area] = []
    while areas and len(chosen) < _MOST_MARKS:
        best = max(areas, key=worth)
        areas = [area for area in areas if not area.overlaps(best)]
        chosen.append(best)
        in_domain[domains[best.row]] += 1
        on_panel[best.panel] += 1
    return chosen
