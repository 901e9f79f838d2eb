"""Separate pieces of tissue on one slide, found without their expression."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from spotweave.data import Layout, crossed, spread
from spotweave.graph import spatial_graph

_PIXEL = 1.8  # In lengths of an edge of the graph. Hardly any pixel of this size is empty within a tissue.
_MOST_PIXELS = 400  # Along a side
_NECK = 0.4  # Pieces may touch, where the tissue is under this share as wide as at its widest.
_FEWEST_SPOTS = 100
_LEAST_SHARE = 0.05  # Of the largest piece


class Pieces(NamedTuple):
    """The batches, parted into pieces of tissue, and into patients where the data name them.

    Attributes
    ----------
    codes
        The piece of each spot, from 0.
    rivals
        Near a place where two pieces touch, and may overlap, the other of the two. Elsewhere the spot's own.
    """

    codes: np.ndarray
    rivals: np.ndarray


def find_pieces(layout: Layout) -> Pieces:
    """The pieces of all slices; just the batches if each slice is one piece, or no correction is wanted."""
    large = [rows for rows in layout.slice_rows if rows.stop - rows.start >= 2 * _FEWEST_SPOTS]
    numbers = np.zeros((2, len(layout)), np.int32)
    for rows in large if layout.correct_batches else []:
        sample = rows.start + spread(rows.stop - rows.start, _FEWEST_SPOTS)
        sources, targets = spatial_graph(layout)[sample].nonzero()
        if len(sources):
            spacing = np.median(np.linalg.norm(layout.xy[sample[sources]] - layout.xy[targets], axis=1))
            numbers[:, rows] = _pieces_of_slice(layout.xy[rows, :2], spacing)
    patients = layout.individuals if layout.correct_batches else None
    if patients is None and not numbers[0].any():
        return Pieces(layout.batches, layout.batches)
    groups = layout.batches if patients is None else crossed(layout.batches, patients)
    own, rivals = groups.astype(np.int64) * (numbers.max() + 1) + numbers
    codes, known = pd.factorize(own)
    if len(known) == layout.n_batches:
        return Pieces(layout.batches, layout.batches)
    rivals = pd.Index(known).get_indexer(rivals)
    return Pieces(codes.astype(np.int32), np.where(rivals < 0, codes, rivals).astype(np.int32))


def _pieces_of_slice(xy: np.ndarray, spacing: float) -> np.ndarray:
    """Draw the tissue as a picture, and give each spot to the nearest of its wide parts. Crumbs are none.

    Returns each spot's piece and its rival, shape (2, spots).
    """
    pixel = max(_PIXEL * spacing, xy.max() / _MOST_PIXELS, 1e-30)
    places = tuple((xy / pixel).astype(np.int32).T + 1)
    tissue = np.zeros([axis.max() + 2 for axis in places], bool)
    tissue[places] = True
    tissue = ndimage.binary_fill_holes(tissue)

    islands, n_islands = ndimage.label(tissue)
    depths = ndimage.distance_transform_edt(tissue)
    deepest = np.zeros(n_islands + 1)
    np.maximum.at(deepest, islands, depths)
    cores, n_cores = ndimage.label(depths > _NECK * deepest[islands])
    if n_cores == 1:
        return np.zeros((2, len(xy)), np.int32)
    picture = cores[_nearest(cores > 0)[1]]
    sizes = np.bincount(picture[places], minlength=n_cores + 1)
    is_crumb = sizes < max(_FEWEST_SPOTS, _LEAST_SHARE * sizes.max())
    if np.count_nonzero(~is_crumb) < 2:
        return np.zeros((2, len(xy)), np.int32)
    picture = cores[_nearest((cores > 0) & ~is_crumb[cores])[1]]
    # Pieces are numbered as they come, so that a slice of one piece has only zeros.
    return pd.factorize(np.append(picture[places], _rivals(picture, depths)[places]))[0].reshape(2, -1)


def _rivals(picture: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """For each pixel, the other piece if it is nearer to a neck than half the neck's width, and else its own."""
    lowest = ndimage.minimum_filter(picture, 3)
    highest = ndimage.maximum_filter(picture, 3)
    necks, n_necks = ndimage.label((lowest < highest) & (depths > 0))
    if not n_necks:
        return picture
    half_widths = ndimage.maximum(depths, necks, np.arange(n_necks + 1))
    distances, nearest = _nearest(necks > 0)
    others = np.where(picture == lowest[nearest], highest[nearest], lowest[nearest])
    return np.where(distances < half_widths[necks[nearest]], others, picture)


def _nearest(marked: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """For each pixel, the distance to the nearest marked one, and its index."""
    distances, indices = ndimage.distance_transform_edt(~marked, return_indices=True)
    return distances, tuple(indices)
