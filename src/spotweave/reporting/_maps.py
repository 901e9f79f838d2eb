"""The maps of the page: which spots each one holds, and its picture for the overview and for print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spotweave.data import library_image
from spotweave.geometry import read_sections
from spotweave.graph import spot_spacing

from ._pictures import Canvas, backdrop
from ._sections import MOST_SLICES, SHADES, Content, Sections

# A pixel of pure noise costs under a byte, so these bound the size of the page.
_LAYER_PIXELS = 3_000_000
_IMAGE_PIXELS = 8_000_000
_LONGEST_LAYER = 900
_LONGEST_IMAGE = 2000


@dataclass(frozen=True)
class Panel:
    """The spots of one map: a slice, or one depth of a slice with three coordinates.

    Attributes
    ----------
    slice_name
        Empty if the data have no column of slices.
    rows, xy
        The spots' rows in the data, ascending, and their coordinates.
    image
        The tissue image, and its pixels for each unit of the coordinates.
    """

    slice_name: str
    title: str
    rows: np.ndarray
    xy: np.ndarray
    image: tuple[np.ndarray, float] | None

    @cached_property
    def corner(self) -> np.ndarray:
        """The lowest x and y."""
        return self.xy.min(0)

    @cached_property
    def extent(self) -> float:
        """The longer side of the tissue."""
        return float(np.ptp(self.xy, axis=0).max()) or 1.0

    @cached_property
    def spacing(self) -> float:
        """The usual distance between neighbours."""
        return spot_spacing(self.xy)

    @cached_property
    def frame(self) -> np.ndarray:
        """The top left and the bottom right corner of what is shown. An image is shown a little beyond the spots."""
        margin = self.spacing + self.extent * (0.015 if self.image is None else 0.04)
        return np.array([self.corner - margin, self.xy.max(0) + margin])


def read_panels(sections: Sections) -> list[Panel]:
    """A map for each slice. Sections at different z get a map each."""
    coordinates = sections.setup.coordinates(sections.adata).astype(np.float64)
    libraries = _libraries(sections)
    panels = []
    for section in read_sections(sections.adata, sections.setup, coordinates):
        # Without a column of slices, the one slice still needs a name on the page.
        named = replace(section, slice_name=section.slice_name or sections.slices.categories[0])
        image = library_image(libraries.get(named.slice_name))
        panels.append(Panel(section.slice_name, named.title, section.rows, coordinates[section.rows, :2], image))
    return panels


def overview(sections: Sections, panels: Sequence[Panel]) -> list[Content]:
    """The layers of the pictures of the first `panels`."""
    shown = panels[:MOST_SLICES]
    layer_side = min(_LONGEST_LAYER, int(np.sqrt(_LAYER_PIXELS / len(shown))))
    image_side = min(_LONGEST_IMAGE, int(np.sqrt(_IMAGE_PIXELS / len(shown))))
    maps: list[Content] = []
    for panel in shown:
        # Discs just touch, or are a little smaller over an image.
        radius = panel.spacing * (0.55 if panel.image is None else 0.45)
        canvas = Canvas.place(panel.xy, radius, panel.frame, layer_side)
        layers = {"domains": canvas.paint(sections.labels.values.codes[panel.rows], list(sections.colors.values()))}
        if sections.confidence is not None:
            shades = np.clip(sections.confidence[panel.rows] * len(SHADES), 0, len(SHADES) - 1)
            layers["confidence"] = canvas.paint(np.nan_to_num(shades, nan=-1), SHADES)
        image = None if panel.image is None else backdrop(*panel.image, panel.frame, image_side)
        maps.append({"name": panel.title, "n_spots": len(panel.rows), "image": image, **layers})
    return maps


def _libraries(sections: Sections) -> Mapping[str, Any]:
    """The entries of ``uns["spatial"]`` by the name of their slice."""
    # Coordinates under another key may have been moved, and no longer fit the image.
    libraries = sections.adata.uns.get("spatial", {}) if sections.setup.spatial_key == "spatial" else {}
    if len(libraries) == len(sections.slices.categories) == 1:
        return dict(zip(sections.slices.categories, libraries.values(), strict=True))
    return libraries
