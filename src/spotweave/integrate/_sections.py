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


def piece_layout(vectors: np.ndarray, layout: Layout, settings: IntegrationSettings) -> Layout:
    """The layout in which each piece of tissue is a batch; the very same if that parts nothing."""
    pieces = find_pieces(layout)
    if pieces.codes is layout.batches:
        return layout
    return replace(layout, batches=pd.factorize(_settled(vectors, pieces, settings))[0].astype(np.int32))


def share_cell_types(pieces: Variation, settings: IntegrationSettings) -> bool:
    """Whether most pieces hold the cell types of the others, as patients do and the organs of a tissue array do not."""
    noise = pieces.total - pieces.spatial
    even_noise = np.median(np.linalg.eigvalsh(noise), axis=1)
    of_types = noise - even_noise[:, None, None] * np.eye(noise.shape[1])
    type_variance = pieces.weights @ of_types.trace(axis1=1, axis2=2)
    if type_variance < settings.least_type_share * (type_variance + pieces.pooled_spatial.trace()):
        return False
    return bool(np.median(_cosines_with_the_rest(of_types)) > settings.least_type_likeness)


def section_layout(layout: Layout, pieces: Layout, variation: Variation, settings: IntegrationSettings) -> Layout:
    """The layout in which only those of the ``pieces`` that show a batch effect are batches of their own.

    Pieces of other tissue differ too, so they are parted only if each holds the same variety of tissue as the rest.
    """
    codes = pieces.batches
    batch_of_piece = np.zeros(len(variation), int)
    batch_of_piece[codes] = layout.batches
    is_section = np.zeros(len(variation), bool)
    for batch in np.flatnonzero(np.bincount(batch_of_piece) > 1):
        own = np.flatnonzero(batch_of_piece == batch)
        is_section[own] = _are_sections(variation.select(own), settings)
    if not is_section.any():
        return layout
    logger.warning(
        "%d separate pieces hold the same tissue with a batch effect between them, so each is corrected as a batch. "
        "Pass %s to correct nothing.",
        is_section.sum(),
        option("batch_key", False),
    )
    batches, _ = pd.factorize(np.where(is_section[codes], layout.n_batches + codes, layout.batches))
    return replace(layout, batches=batches.astype(np.int32))


def _settled(vectors: np.ndarray, pieces: Pieces, settings: IntegrationSettings) -> np.ndarray:
    """The piece of each spot, where its own vector decides between two pieces that may overlap."""
    doubtful = np.flatnonzero(pieces.rivals != pieces.codes)
    if not len(doubtful):
        return pieces.codes
    codes = pieces.codes.copy()
    sure = np.flatnonzero(pieces.rivals == codes)
    sure = sure[spread(len(sure), settings.batch_spots)]
    if len(sure) < 2:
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
    is_alike = _cosines_with_the_rest(pieces.along(pieces.whitening).spatial) > settings.least_likeness
    if is_alike.sum() < 2:
        return np.zeros(len(pieces), bool)
    alike = pieces.select(is_alike)
    whitening = alike.whitening
    shifts = Shifts.fit_transform(alike, settings)[1].shifts @ whitening
    of_tissue = alike.along(whitening).pooled_spatial.trace()
    return is_alike & (shifts.var(0, ddof=1).sum() > settings.least_piece_shift * of_tissue)


def _cosines_with_the_rest(matrices: np.ndarray) -> np.ndarray:
    own = matrices.reshape(len(matrices), -1)
    rest = own.sum(0) - own
    return np.vecdot(own, rest) / (np.linalg.norm(own, axis=1) * np.linalg.norm(rest, axis=1) + 1e-30)
