"""The signed distance to a domain's border."""

import logging
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from spotweave.data import Container
from spotweave.geometry import UNLABELLED, Terrain
from spotweave.messages import option, progress
from spotweave.result import Labels

from ._pieces import check_min_size, read_domains
from ._units import some
from ._written import check_column, write_column

logger = logging.getLogger(__name__)

Domains: TypeAlias = str | int | Sequence[str | int]


def border_distance(
    data: Container,
    domain: Domains,
    key: str = "domain",
    *,
    against: Domains | None = None,
    min_size: int | None = None,
    key_added: str | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> pd.Series:
    """Measure each spot's distance to the border of a domain: negative inside it, and positive outside.

    The border is where the domain's :func:`outlines` meet other tissue of the same slice, labelled or not. The edge of
    the tissue and its holes are no border. Specks form none either, and count as the tissue around them.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    domain
        A domain, or several that are taken as one.
    key
        The column of labels in ``obs``.
    against
        Measure only to the border with these domains.
    min_size
        Pieces with fewer spots are specks. By default, that is 2% of the largest piece of the same domain and slice,
        but from 10 to 50 spots, and less in slices of under 1,000. Pass 1 to let every spot count.
    key_added
        The name of the new column; by default, ``"<key>_distance"``.
    slice_key, spatial_key, table_key
        As in :func:`patches`.

    Returns
    -------
    The new column of ``obs``, in the unit of the coordinates. It is NaN in a slice that has no such border.

    Examples
    --------
    >>> distance = sw.tl.border_distance(adata, "tumour")
    >>> margin = adata[distance.abs() < 100]
    """
    check_min_size(min_size)
    labels, slices = read_domains(data, key, slice_key, spatial_key, table_key)
    key_added = key_added or f"{key}_distance"
    check_column(labels.table, key_added)
    inside = domain_codes(labels, domain, "domain")
    others = np.arange(UNLABELLED, len(labels.names)) if against is None else domain_codes(labels, against, "against")
    outside = np.setdiff1d(others, inside)

    distances = np.full(labels.table.n_obs, np.nan)
    for section in progress(slices.sections, "Borders"):
        terrain = Terrain(slices.xy[section.rows], labels.values.codes[section.rows], min_size)
        distances[section.rows] = terrain.signed_distances(inside, outside)
    if np.isnan(distances).all():
        raise ValueError(
            f"{domain!r} has no border with {'other tissue' if against is None else repr(against)} in any slice. "
            f"If its pieces are very small, they were taken for specks: pass {option('min_size', 1)}."
        )
    if lacking := [section.title for section in slices.sections if np.isnan(distances[section.rows[0]])]:
        logger.warning("The distance is missing in %s, where %r has no such border.", some(lacking), domain)
    write_column(labels.table, key_added, distances)
    return slices.per_spot(distances, key_added)


def domain_codes(labels: Labels, domains: Domains, parameter: str) -> np.ndarray:
    """The codes of one domain or several, in the given order."""
    names = [str(name) for name in np.ravel(np.array(domains, object))]
    if not names or not set(names) <= set(labels.names):
        raise KeyError(f"{option(parameter, domains)} must name some of the domains {labels.names}.")
    return pd.Index(labels.names).get_indexer(names)
