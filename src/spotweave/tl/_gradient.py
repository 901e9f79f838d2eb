"""A depth through a sequence of domains."""

import logging
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from spotweave.data import Container
from spotweave.geometry import Terrain, interpolated, layer_order
from spotweave.messages import announce, option, progress
from spotweave.result import Labels

from ._border_distance import domain_codes
from ._gradient_genes import gene_trends
from ._pieces import check_min_size, read_domains
from ._written import check_column, write_column

logger = logging.getLogger(__name__)

_LAYERED_SHARE = 0.75  # Of the borders' length, between domains that follow each other in the order.


@announce("Measuring the gradient")
def gradient(
    data: Container,
    order: Sequence[str | int] | None = None,
    key: str = "domain",
    *,
    genes: bool = True,
    min_size: int | None = None,
    key_added: str | None = None,
    sample_key: str | None = None,
    layer: str | None = None,
    modality: str | None = None,
    expression: Literal["counts", "log"] | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame | None:
    """Give each spot a depth through domains that lie in layers, and find the genes that follow it.

    The depth runs from 0 to 1, and each domain takes an equal share of that, so it means the same in slices whose
    layers differ in thickness. Within a domain it follows the distances to the borders with the earlier and the later
    domains. It is kept in ``obs["<key>_depth"]``, and the order and the genes in ``uns["<key>_gradient"]``.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    order
        The domains from depth 0 to depth 1. Spots of other domains get no depth. By default, the domains are put in
        a row by the borders that they share, and one that is no layer, such as a nucleus, takes the depth around it.
    key
        The column of labels in ``obs``.
    genes
        False gives only the depth, and reads no counts.
    min_size
        As in :func:`border_distance`.
    key_added
        The name of the new column.
    sample_key
        The column of animals or patients, which are the replicates of the test. By default, the one that
        :func:`find_sample_key` finds, or else the slices.
    layer, modality, expression
        Where the counts are and what they are, as in :func:`spatial_genes`.
    slice_key, spatial_key, table_key
        As in :func:`patches`.

    Returns
    -------
    A row for each gene that varies, the most strongly correlated first; None for ``genes=False``. Genes are compared
    with the depth only within slices, as log-normalised counts.

    ``correlation``
        Pearson's correlation in each slice, averaged by the slices' spots. It is positive if the gene rises with depth.
    ``explained``, ``peak``
        The share of the gene's variance that 20 steps of depth explain, and the depth at which it is highest. These
        also find a gene that peaks in the middle.
    ``n_samples``, ``n_agreeing``
        The samples in which the gene varies, and those in which its correlation has the same sign.
    ``pval``, ``pval_adj``
        A t-test of the samples' correlations, and its Benjamini-Hochberg adjustment. Neighbouring spots are not
        replicates, so these are NaN with fewer than three samples.

    Examples
    --------
    >>> genes = sw.tl.gradient(adata, ["L1", "L2/3", "L4", "L5", "L6", "WM"])
    """
    check_min_size(min_size)
    labels, slices = read_domains(data, key, slice_key, spatial_key, table_key)
    labels.require_several()
    key_added = key_added or f"{key}_depth"
    check_column(labels.table, key_added)
    sequence = None if order is None else _given_order(labels, order)
    measured = None
    if genes:
        measured = labels.expression(layer, modality, expression, slice_key=slices.setup.slice_key or False)

    codes = labels.values.codes
    terrains = [Terrain(slices.xy[s.rows], codes[s.rows], min_size) for s in progress(slices.sections, "Borders")]
    contacts = np.sum([terrain.contacts(len(labels.names)) for terrain in terrains], axis=0)
    if sequence is None:
        sequence = layer_order(contacts, labels.values.value_counts().to_numpy())
    names = [labels.names[code] for code in sequence]
    _check_layers(contacts[np.ix_(sequence, sequence)], names)
    depths = np.full(len(codes), np.nan)
    for section, terrain in zip(slices.sections, terrains, strict=True):
        depths[section.rows] = terrain.depths(sequence)
        if order is None:
            depths[section.rows] = interpolated(terrain.xy, terrain.codes, depths[section.rows])
    depths[codes < 0 if order is None else ~np.isin(codes, sequence)] = np.nan
    if order is None and (others := [name for name in labels.names if name not in names]):
        logger.warning("The layers are %s. The domain(s) %s take the depth of the layers around them.", names, others)

    result = {"order": names, "column": key_added}
    trends = None if measured is None else gene_trends(measured, depths, slices, sample_key)
    write_column(labels.table, key_added, depths)
    labels.store("gradient", result | ({} if trends is None else trends._asdict()))
    return None if trends is None else trends.genes.copy()


def _given_order(labels: Labels, order: Sequence[str | int]) -> np.ndarray:
    if isinstance(order, str):
        raise TypeError(f"order must be a list of domains. To name a column of labels, pass {option('key', order)}.")
    codes = domain_codes(labels, order, "order")
    if len(set(codes)) < max(len(codes), 2):
        raise ValueError(f"{option('order')} must name at least two domains, each once, not {list(order)}.")
    return codes


def _check_layers(contacts: np.ndarray, names: list[str]) -> None:
    """Say so if the domains do not lie in this order. ``contacts`` holds the lengths of their borders."""
    if not contacts.any():
        raise ValueError(
            f"No two of the domains touch in any slice, so no depth runs through them. Check {option('order')}. "
            f"If their pieces are very small, they were taken for specks: pass {option('min_size', 1)}."
        )
    share = 2 * np.trace(contacts, offset=1) / contacts.sum()
    if share < _LAYERED_SHARE:
        logger.warning(
            "The domains %s do not lie in layers: only %.0f%% of their borders join one to the next, and the depth "
            "jumps at the others. Name just the layers, in their order, with %s.",
            *(names, 100 * share, option("order")),
        )
