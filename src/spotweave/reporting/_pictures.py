"""Pictures to embed in the page.

A map is painted straight into pixels, as a layer of its own over the tissue image. That costs milliseconds a slice,
where a figure's panel costs a tenth of a second.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.typing import ColorType
from PIL import Image

_FIGURE_PIXELS = 2400
_FEWEST_IMAGE_PIXELS = 600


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
    """

    owners: np.ndarray

    @classmethod
    def place(cls, xy: np.ndarray, radius: float, frame: np.ndarray, side: int) -> "Canvas":
        """Lay out spots as discs between the two corners of `frame`, with `side` pixels along its longer side."""
        scale, (width, height) = _fitted(frame, side)
        # Later spots cover earlier ones, and rows may be sorted by domain.
        order = np.random.default_rng(0).permutation(len(xy)).astype(np.int32)
        x, y = ((xy[order] - frame[0]) * scale).astype(np.int64).T
        # The radius is in pixels from here on. Dots of a single pixel would leave a dense slice pale.
        radius = max(radius * scale, 1.5)
        reach = int(radius)
        dx, dy = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
        distance = np.hypot(dx, dy)
        # From the rim inwards, so that where discs overlap a pixel goes to the nearer spot.
        inwards = np.argsort(-distance)[np.count_nonzero(distance > radius) :]
        # A rim of spare pixels takes what a disc would put beyond the frame.
        stride = width + 2 * reach
        centres, first = np.unique((y + reach) * stride + x + reach, return_index=True)
        owners = np.full((height + 2 * reach + 1) * stride, -1, np.int32)
        for offset in (dy * stride + dx)[inwards]:
            owners[centres + offset] = order[first]
        return cls(owners.reshape(-1, stride)[reach : reach + height, reach : reach + width])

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


def backdrop(pixels: np.ndarray, per_unit: float, frame: np.ndarray, longest_side: int) -> str:
    """The part of an image between the two corners of `frame`, as sharp as it is or as `longest_side` allows."""
    if pixels.dtype != np.uint8:
        pixels = np.clip(pixels * np.float32(255 / max(pixels.max(), 1)), 0, 255).astype(np.uint8)
    # A few more pixels than a small image has keep its shape that of the frame.
    own_side = max(round(np.ptp(frame, axis=0).max() * per_unit), _FEWEST_IMAGE_PIXELS)
    scale, size = _fitted(frame, min(own_side, longest_side))
    # The image is shrunk by a whole factor first, because resampling alone would cause aliasing.
    shrink = max(int(per_unit / scale), 1)
    source = Image.fromarray(pixels.squeeze()).convert("RGB").reduce(shrink)
    box = tuple(frame.ravel() * per_unit / shrink)
    crop = source.transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR, fillcolor="white")
    return _data_uri(crop, "jpeg", quality=70)


def _fitted(frame: np.ndarray, side: int) -> tuple[float, tuple[int, int]]:
    """The pixels for each unit, and the width and height, at which the longer side of a frame has `side` pixels."""
    extent = np.ptp(frame, axis=0)
    scale = side / extent.max()
    width, height = np.maximum(np.rint(extent * scale), 1).astype(int)
    return scale, (width, height)


def _data_uri(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return _encode(buffer, kind)


def _encode(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
