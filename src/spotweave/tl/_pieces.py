"""The patches of every section, numbered through the whole data set."""

from collections.abc import Iterator
from numbers import Integral
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from spotweave.data import Container
from spotweave.geometry import Mesh, Patches, Section
from spotweave.io import located_table
from spotweave.messages import option, progress
from spotweave.result import Labels

from ._slices import Slices


class Piece(NamedTuple):
    """The patches of one section.

    Attributes
    ----------
    numbers
        The number of each of ``patches``, or -1 for a void, unlabelled tissue and an island that is too small.
    table
        The ``slice``, ``domain``, ``n_spots`` and polygon (``geometry``) of each numbered patch.
    """

    section: Section
    patches: Patches
    numbers: np.ndarray
    table: pd.DataFrame


def read_domains(
    data: Container, key: str, slice_key: str | Literal[False] | None, spatial_key: str | None, table_key: str | None
) -> tuple[Labels, Slices]:
    """The labels, and where their spots lie."""
    labels = Labels(located_table(data, table_key), key)
    if not labels.names:
        raise ValueError(f"obs[{key!r}] labels no spot. Name another column with {option('key')}.")
    return labels, Slices(labels, slice_key, spatial_key)


def check_min_size(min_size: int | None) -> None:
    """Refuse a size that is not a number of spots."""
    if min_size is not None and not (isinstance(min_size, Integral) and min_size >= 1):
        raise ValueError(f"{option('min_size')} must be a whole number of spots from 1 up, not {min_size!r}.")


def find_pieces(labels: Labels, slices: Slices, min_size: int) -> Iterator[Piece]:
    """The patches of each section in turn, numbered by domain and then from the largest down."""
    check_min_size(min_size)
    titles = [section.title for section in slices.sections]
    n_found = 0
    for section in progress(slices.sections, "Outlines"):
        patches = Patches(Mesh.build(slices.xy[section.rows], labels.values.codes[section.rows]))
        patches = patches.absorbing(patches.are_specks(min_size))
        kept = np.flatnonzero((patches.codes >= 0) & ~patches.are_specks(min_size))
        kept = kept[np.lexsort((-patches.sizes[kept], patches.codes[kept]))]
        numbers = np.full(len(patches.codes), -1)
        numbers[kept] = n_found + np.arange(len(kept))
        columns = {
            "slice": pd.Categorical([section.title], titles).repeat(len(kept)),
            "domain": pd.Categorical.from_codes(patches.codes[kept], labels.names),
            "n_spots": patches.sizes[kept],
            "geometry": patches.borders.polygons(patches.of_vertex, kept),
        }
        n_found += len(kept)
        yield Piece(section, patches, numbers, pd.DataFrame(columns, pd.Index(numbers[kept], name="patch")))
    if n_found == 0:
        raise ValueError(f"No patch has {min_size:,} spots. Pass a smaller {option('min_size')}.")
