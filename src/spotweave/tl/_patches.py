"""The connected pieces of each domain."""

from typing import Literal

import numpy as np
import pandas as pd

from spotweave.data import Container
from spotweave.geometry import measure

from ._pieces import Piece, find_pieces, read_domains
from ._written import check_column, write_column


def patches(
    data: Container,
    key: str = "domain",
    *,
    min_size: int = 1,
    key_added: str | None = None,
    slice_key: str | Literal[False] | None = None,
    spatial_key: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Find the connected pieces of each domain, such as single follicles, and measure them.

    Each spot's patch is kept in ``obs["<key>_patch"]``. With ``min_size``, the domains without their specks are kept
    in ``obs["<key>_cleaned"]``. ``obs[key]`` is never changed.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    min_size
        A piece with fewer spots joins the patch with which it shares the longest border. If it is an island off the
        tissue, it keeps its label but is no patch. Unlabelled tissue is treated like a domain in this.
    key_added
        The start of the new columns' names, in place of ``key``.
    slice_key, spatial_key
        The column of slices and the coordinates. By default, those that the domains were found with.
    table_key
        The table of a SpatialData.

    Returns
    -------
    A row for each patch. Lengths are in the unit of the coordinates, and are measured on the :func:`outlines`.

    ``slice``, ``domain``, ``n_spots``
        Where it is, what it is, and its number of spots.
    ``x``, ``y``, ``area``, ``perimeter``, ``n_holes``
        Its centroid and size. Holes count towards the perimeter, and not towards the area.
    ``circularity``, ``elongation``, ``solidity``
        4π area / perimeter²; the length over the width of the smallest rectangle around it; and its share of its
        convex hull. All are 1 for a disc.
    ``at_edge``
        Whether it reaches the edge of the tissue or a hole in it, so that a part of it may be missing.
    ``neighbors``, ``neighbor_domains``
        The patches that it touches, from the longest shared border down, and their domains.

    Examples
    --------
    >>> table = sw.tl.patches(adata, min_size=10)
    >>> table.groupby(["slice", "domain"], observed=False).size()
    """
    labels, slices = read_domains(data, key, slice_key, spatial_key, table_key)
    patch_key = f"{key_added or key}_patch"
    cleaned_key = f"{key_added or key}_cleaned"
    check_column(labels.table, patch_key)
    if min_size != 1:
        check_column(labels.table, cleaned_key)

    numbers = np.empty(labels.table.n_obs, int)
    codes = np.empty(labels.table.n_obs, int)
    tables = []
    for piece in find_pieces(labels, slices, min_size):
        numbers[piece.section.rows] = piece.numbers[piece.patches.of_spot]
        codes[piece.section.rows] = piece.patches.codes[piece.patches.of_spot]
        if len(piece.table):
            tables.append(_described(piece))
    table = pd.concat(tables)

    write_column(labels.table, patch_key, pd.Categorical.from_codes(numbers, table.index.rename(None)))
    if min_size != 1:
        write_column(labels.table, cleaned_key, pd.Categorical.from_codes(codes, labels.names), labels.colors())
    return table


def _described(piece: Piece) -> pd.DataFrame:
    table = piece.table.drop(columns="geometry")
    table = table.join(measure(piece.table["geometry"].to_numpy()).set_axis(table.index))
    table["at_edge"] = table.index.isin(piece.numbers[piece.patches.at_edge()])

    contacts = piece.patches.contacts.sort_values("length", ascending=False, kind="stable")
    pairs = piece.numbers[contacts[["patch", "other"]].to_numpy()]
    neighbors: dict[int, list[int]] = {number: [] for number in table.index}
    for number, other in pairs[(pairs >= 0).all(axis=1)].tolist():
        neighbors[number].append(other)
    domains = table["domain"].to_dict()
    table["neighbors"] = list(neighbors.values())
    table["neighbor_domains"] = [list(dict.fromkeys(map(domains.get, others))) for others in neighbors.values()]
    return table
