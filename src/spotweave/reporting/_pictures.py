"""Pictures to embed in the page.

A map is painted straight into pixels, as a layer of its own over the tissue image. That lets the page fade the layer
and pick out a domain by its colour, and it costs milliseconds a slice where a figure's panel costs a tenth of a second.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.typing import ColorType
from PIL import Image

from spotweave.data import library_image
from spotweave.graph import spot_spacing

# A pixel of pure noise costs under a byte over all layers, so this bounds the size of the page.
_PIXELS_PER_PAGE = 11_000_000
_LONGEST_SIDE = 1200
_FIGURE_PIXELS = 2400


def map_side(n_slices: int) -> int:
    """Pixels along each side of a map, where this many share the page."""
    return min(_LONGEST_SIDE, int(np.sqrt(_PIXELS_PER_PAGE / n_slices)))


class Picture(NamedTuple):
    """A figure as a data URI, and the width in pixels at which the page shows it."""

    uri: str
    width: int


@dataclass
class Canvas:
    """One slice in pixels.

    Attributes
    ----------
    owners
        The spot that each pixel shows, or -1.
    image
        The tissue image under the same pixels, as a data URI.
    """

    owners: np.ndarray
    image: str | None

    @classmethod
    def place(cls, xy: np.ndarray, library: Mapping[str, Any] | None, side: int) -> "Canvas":
        """Lay out spots as discs that just touch, or a little smaller over an image."""
        image = library_image(library)
        radius = spot_spacing(xy) * (0.55 if image is None else 0.45)
        margin = radius + np.ptp(xy, axis=0).max() * (0.015 if image is None else 0.04)
        corner = xy.min(0) - margin
        extent = np.ptp(xy, axis=0) + 2 * margin
        scale = (side - 1) / extent.max()
        width, height = np.ceil(extent * scale).astype(int) + 1
        # Later spots cover earlier ones, and rows may be sorted by domain.
        order = np.random.default_rng(0).permutation(len(xy)).astype(np.int32)
        x, y = np.rint((xy[order] - corner) * scale).astype(np.int64).T
        # The radius is in pixels from here on. Dots of a single pixel would leave a dense slice pale.
        radius = max(radius * scale, 1.5)
        reach = int(radius)
        dx, dy = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
        distance = np.hypot(dx, dy)
        # From the rim inwards, so that where discs overlap a pixel goes to the nearer spot.
        inwards = np.argsort(-distance)[np.count_nonzero(distance > radius) :]
        centres, first = np.unique(y * width + x, return_index=True)
        owners = np.full(height * width, -1, np.int32)
        for offset in (dy * width + dx)[inwards]:
            owners[centres + offset] = order[first]
        backdrop = None if image is None else _backdrop(*image, corner, scale, (width, height))
        return cls(owners.reshape(height, width), backdrop)

    def paint(self, codes: np.ndarray, colors: Sequence[ColorType]) -> str:
        """A transparent layer in which each spot has the colour of its code, and grey for -1."""
        palette = np.rint(255 * to_rgba_array(["none", "lightgrey", *colors])).astype(np.uint8)
        pixels = np.append(codes.astype(np.int32) + 2, np.int32(0))[self.owners]
        if len(palette) > 256:
            return _data_uri(Image.fromarray(palette[pixels]), "png")
        layer = Image.fromarray(pixels.astype(np.uint8))
        layer.putpalette(palette[:, :3].tobytes())
        return _data_uri(layer, "png", transparency=0)


def figure_picture(axes: Axes | list[Axes]) -> Picture:
    """Turn the figure that holds these axes into a picture, and close it."""
    figure = np.ravel(np.asarray(axes, dtype=object))[0].figure
    buffer = io.BytesIO()
    dpi = min(160, _FIGURE_PIXELS / figure.get_size_inches().max())
    try:
        figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight", facecolor="white")
    finally:
        plt.close(figure)
    width = round(Image.open(buffer).width * 88 / dpi)
    return Picture(_encode(buffer, "png"), width)


def _backdrop(pixels: np.ndarray, per_unit: float, corner: np.ndarray, scale: float, size: tuple[int, int]) -> str:
    """The part of an image that lies under a map."""
    if pixels.dtype != np.uint8:
        pixels = np.clip(pixels * np.float32(255 / max(pixels.max(), 1)), 0, 255).astype(np.uint8)
    step = per_unit / scale
    # The image is shrunk by a whole factor first, because resampling alone would cause aliasing.
    shrink = max(int(step), 1)
    source = Image.fromarray(pixels.squeeze()).convert("RGB").reduce(shrink)
    left, top = corner * per_unit / shrink
    box = (left, top, left + size[0] * step / shrink, top + size[1] * step / shrink)
    crop = source.transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR, fillcolor="white")
    return _data_uri(crop, "jpeg", quality=70)


def _data_uri(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return _encode(buffer, kind)


def _encode(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
