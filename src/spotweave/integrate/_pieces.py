"""Separate pieces of tissue on one slide, and whether they are sections with a batch effect between them."""

import logging

import numpy as np
import pandas as pd
from scipy import ndimage

from spotweave.data import Layout, spread
from spotweave.graph import spatial_graph
from spotweave.messages import option

from ._settings import IntegrationSettings
from ._shifts import Shifts
from ._variation import Variation

logger = logging.getLogger(__name__)

_PIXEL = 1.8  # In lengths of an edge of the graph. Hardly any pixel of this size is empty within a tissue.
_MOST_PIXELS = 400  # Along a side
_NECK = 0.4  # Pieces may touch, where the tissue is under this share as wide as at its widest.


def sections(vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> np.ndarray:
    """The batch of each spot, after parting the pieces of a slice that show a batch effect.

    Pieces of other tissue differ too, so they are parted only if each holds the same variety of tissue as the rest.
    """
    pieces = _pieces(layout, settings)
    if pieces is None:
        return layout.batches
    codes, pairs = pd.factorize(pieces.astype(np.int64) * layout.n_batches + layout.batches)
    batch_of_piece = pairs % layout.n_batches
    variation = Variation.of(vectors, layout, codes, settings.batch_spots)
    is_section = np.zeros(len(pairs), bool)
    for batch in np.flatnonzero(np.bincount(batch_of_piece) > 1):
        own = np.flatnonzero(batch_of_piece == batch)
        is_section[own] = _are_sections(variation.select(own), settings)
    if not is_section.any():
        return layout.batches
    logger.warning(
        "%d separate pieces hold the same tissue with a batch effect between them, which is corrected. "
        "Pass %s to correct nothing.",
        is_section.sum(),
        option("batch_key", False),
    )
    return pd.factorize(np.where(is_section[codes], layout.n_batches + codes, layout.batches))[0]


def _are_sections(pieces: Variation, settings: IntegrationSettings) -> np.ndarray:
    """Which pieces vary as the others do, if a batch effect lies between those."""
    whitening = np.linalg.inv(np.linalg.cholesky(pieces.pooled_noise)).T
    spatial = pieces.along(whitening).spatial.reshape(len(pieces), -1)
    others = spatial.sum(0) - spatial
    lengths = np.linalg.norm(spatial, axis=1) * np.linalg.norm(others, axis=1)
    is_alike = np.vecdot(spatial, others) > settings.least_piece_likeness * lengths
    if is_alike.sum() < 2:
        return np.zeros(len(pieces), bool)
    shifts = Shifts.fit_transform(pieces.select(is_alike), settings)[1].shifts
    return is_alike & ((shifts @ whitening).var(0, ddof=1).sum() > settings.least_piece_shift)


def _pieces(layout: Layout, settings: IntegrationSettings) -> np.ndarray | None:
    """The number of each spot's piece within its slice; None if every slice is one piece."""
    graph = spatial_graph(layout)
    pieces = np.zeros(len(layout), np.int32)
    for rows in layout.slice_rows:
        n_spots = rows.stop - rows.start
        if n_spots < 2 * settings.least_piece_spots:
            continue
        sources, targets = graph[rows.start + spread(n_spots, 200)].nonzero()
        sources = rows.start + spread(n_spots, 200)[sources]
        if len(sources):
            spacing = np.median(np.linalg.norm(layout.xy[sources] - layout.xy[targets], axis=1))
            fewest = max(settings.least_piece_spots, settings.least_piece_share * n_spots)
            pieces[rows] = _pieces_of_slice(layout.xy[rows, :2], spacing, fewest)
    return pieces if pieces.any() else None


def _pieces_of_slice(xy: np.ndarray, spacing: float, fewest: float) -> np.ndarray:
    """Draw the tissue as a picture, and give each spot to the nearest of its wide parts. Crumbs go to the largest."""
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
        return np.zeros(len(xy), np.int32)
    nearest = ndimage.distance_transform_edt(cores == 0, return_distances=False, return_indices=True)
    pieces = cores[tuple(nearest)][places]
    sizes = np.bincount(pieces)
    return pd.factorize(np.where(sizes[pieces] < fewest, sizes.argmax(), pieces))[0]
