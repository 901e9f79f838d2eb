"""Whether the pieces of tissue on one slide are sections with a batch effect between them."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from spotweave.data import Layout, spread
from spotweave.messages import option

from ._pieces import Pieces, find_pieces
from ._settings import IntegrationSettings
from ._shifts import Shifts
from ._variation import Variation

logger = logging.getLogger(__name__)


def with_sections(vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> Layout:
    """The layout in which the pieces of a slice that show a batch effect are batches of their own.

    Pieces of other tissue differ too, so they are parted only if each holds the same variety of tissue as the rest.
    """
    pieces = find_pieces(layout)
    if pieces.codes is layout.batches:
        return layout
    codes = _settled(vectors, pieces, settings)
    variation = Variation.of(vectors, layout, codes, settings.batch_spots)
    batch_of_piece = np.zeros(len(variation), int)
    batch_of_piece[codes] = layout.batches
    is_section = np.zeros(len(variation), bool)
    for batch in np.flatnonzero(np.bincount(batch_of_piece) > 1):
        own = np.flatnonzero(batch_of_piece == batch)
        is_section[own] = _are_sections(variation.select(own), settings)
    if not is_section.any():
        return layout
    logger.warning(
        "%d separate pieces hold the same tissue with a batch effect between them, which is corrected. "
        "Pass %s to correct nothing.",
        is_section.sum(),
        option("batch_key", False),
    )
    batches, _ = pd.factorize(np.where(is_section[codes], layout.n_batches + codes, layout.batches))
    return replace(layout, batches=batches.astype(np.int32))


def _settled(vectors: np.ndarray, pieces: Pieces, settings: IntegrationSettings) -> np.ndarray:
    """The piece of each spot, where its own vector decides between two pieces that may overlap."""
    codes = pieces.codes.copy()
    doubtful = np.flatnonzero(pieces.rivals != codes)
    sure = np.flatnonzero(pieces.rivals == codes)
    sure = sure[spread(len(sure), settings.batch_spots)]
    if not len(doubtful) or len(sure) < 2:
        return codes
    means = pd.DataFrame(vectors[sure]).groupby(codes[sure]).mean().reindex(range(codes.max() + 1)).to_numpy()
    precision = np.linalg.pinv(np.atleast_2d(np.cov(vectors[sure] - means[codes[sure]], rowvar=False)))
    own = means[codes[doubtful]]
    rivals = means[pieces.rivals[doubtful]]
    belongs_to_rival = np.vecdot((vectors[doubtful] - (own + rivals) / 2) @ precision, rivals - own) > 0
    codes[doubtful[belongs_to_rival]] = pieces.rivals[doubtful[belongs_to_rival]]
    return codes


def _are_sections(pieces: Variation, settings: IntegrationSettings) -> np.ndarray:
    """Which pieces vary as the others do, if a batch effect lies between those."""
    spatial = pieces.along(pieces.whitening).spatial.reshape(len(pieces), -1)
    others = spatial.sum(0) - spatial
    lengths = np.linalg.norm(spatial, axis=1) * np.linalg.norm(others, axis=1)
    is_alike = np.vecdot(spatial, others) > settings.least_likeness * lengths
    if is_alike.sum() < 2:
        return np.zeros(len(pieces), bool)
    shifts = Shifts.fit_transform(pieces.select(is_alike), settings)[1].shifts
    return is_alike & ((shifts @ pieces.whitening).var(0, ddof=1).sum() > settings.least_piece_shift)
