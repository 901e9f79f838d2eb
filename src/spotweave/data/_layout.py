"""Spots in the one canonical order that all computation uses."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._groups import centred_within
from ._setup import Setup
from ._tables import Table

GOLDEN_RATIO = 0.6180339887  # Its multiples fill the unit interval evenly, and keep step with no grid.
_CURVE_BITS = 14


@dataclass(frozen=True)
class Layout:
    """Where the spots lie. Every array is in canonical order: by slice, then along a Z-shaped space-filling curve.

    That order does not depend on the order of rows, the names of slices or the unit of length.

    Attributes
    ----------
    order
        The user's row for each spot.
    xy
        Coordinates in the user's unit, measured from the corner of each slice; without z if no slice has depth.
    slices, batches, groups
        Codes from 0, numbered in order of appearance. The spots of a slice are contiguous.
    correct_batches
        False if the user asked for no batch correction, also between these spots and a model's training data.
    edges
        The user's own spatial graph, if any.
    individuals
        Codes of the patients or animals, if the data name them.
    graphs
        Graphs that were built on these spots, by their number of neighbours.
    """

    order: np.ndarray
    xy: np.ndarray
    slices: np.ndarray
    batches: np.ndarray
    groups: np.ndarray
    correct_batches: bool = True
    edges: sp.csr_array | None = None
    individuals: np.ndarray | None = None
    graphs: dict[int, sp.csr_array] = field(default_factory=dict)

    @classmethod
    def read(cls, data: Table, setup: Setup, signature: np.ndarray) -> Self:
        """Read the layout; ``signature`` orders the spots that share a position, and slices of equal size."""
        slices = setup.codes(data, setup.slice_key)
        xy, extents = _from_corners(setup.coordinates(data), slices)
        n_flat = np.sum((extents == 0) & (np.bincount(slices) > 10))
        if n_flat:
            raise ValueError(
                f"In {n_flat} slices all spots have the same coordinates. Check obsm[{setup.spatial_key!r}]."
            )
        order = _canonical_order(xy, extents, slices, signature)
        edges = setup.graph(data)
        individuals = setup.individuals(data)
        return cls(
            order=order,
            xy=xy[order],
            slices=_renumbered(slices[order]),
            batches=_renumbered(setup.codes(data, setup.batch_key)[order]),
            groups=_renumbered(setup.codes(data, setup.group_key)[order]),
            correct_batches=setup.correct_batches,
            edges=None if edges is None else edges[order][:, order].sorted_indices(),
            individuals=None if individuals is None else _renumbered(individuals[order]),
        )

    @classmethod
    def of_points(cls, coordinates: np.ndarray) -> Self:
        """The layout of one slice, of which only the coordinates are known."""
        zeros = np.zeros(len(coordinates), np.int32)
        xy, extents = _from_corners(coordinates, zeros)
        order = _canonical_order(xy, extents, zeros, zeros)
        return cls(order, xy[order], zeros, zeros, zeros)

    def __len__(self) -> int:
        return len(self.order)

    @property
    def n_batches(self) -> int:
        """The number of batches."""
        return int(self.batches.max()) + 1

    @cached_property
    def rank(self) -> np.ndarray:
        """The canonical position of each of the user's rows: ``values[rank]`` is in the user's order."""
        rank = np.empty_like(self.order)
        rank[self.order] = np.arange(len(self))
        return rank

    @cached_property
    def slice_rows(self) -> list[slice]:
        """The range of each slice."""
        ends = np.bincount(self.slices).cumsum().tolist()
        return [slice(start, end) for start, end in pairwise([0, *ends])]

    def outward(self, rows: np.ndarray) -> np.ndarray:
        """The order of some rows by slice, and then by their distance from its middle.

        Samples and random draws that follow this order stay the same when a slice is turned or mirrored.
        """
        slices = self.slices[rows]
        offsets = centred_within(self.xy[rows].astype(np.float64), slices)
        return np.lexsort((np.vecdot(offsets, offsets), slices))

    def even_sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Up to ``most`` positions in ``rows``, spread over the tissue, that do not depend on how it is turned."""
        return self.outward(rows)[spread(len(rows), most)]

    def sample(self, size: int, tile: int = 256) -> np.ndarray:
        """About ``size`` spots, ascending, as compact tiles spread evenly over all slices; all if there are no more."""
        if len(self) <= size:
            return np.arange(len(self))
        two_in_each_slice = size // (2 * len(self.slice_rows))
        tile = min(tile, max(tile // 4, two_in_each_slice), size)
        starts = tile * spread(len(self) // tile, size // tile)
        return (starts[:, None] + np.arange(tile)).ravel()

    def select(self, spots: np.ndarray) -> "Layout":
        """The layout of data whose rows are these spots, in this order. Batches keep their codes."""
        order = np.argsort(spots)
        kept = spots[order]
        return Layout(
            order=order,
            xy=self.xy[kept],
            slices=_renumbered(self.slices[kept]),
            batches=self.batches[kept],
            groups=self.groups[kept],
            correct_batches=self.correct_batches,
            edges=None if self.edges is None else self.edges[kept][:, kept],
            individuals=None if self.individuals is None else _renumbered(self.individuals[kept]),
        )


def spread(n: int, most: int) -> np.ndarray:
    """Up to ``most`` of the positions below ``n``, one from each of as many equal ranges."""
    if n <= most:
        return np.arange(n)
    borders = np.arange(most + 1) * n // most
    # Without jitter the choice could keep step with a grid, or with slices of equal size.
    jitter = np.arange(most) * GOLDEN_RATIO % 1
    return borders[:-1] + (jitter * np.diff(borders)).astype(int)


def group_rows(groups: np.ndarray, most: int) -> list[np.ndarray]:
    """For each code from 0, up to ``most`` of the rows that have it, ascending and spread evenly."""
    ends = np.bincount(groups).cumsum()
    by_group = np.split(np.argsort(groups, kind="stable"), ends[:-1])
    return [rows[spread(len(rows), most)] for rows in by_group]


def _from_corners(coordinates: np.ndarray, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates from the corner of each slice, and the longest side of each slice."""
    by_slice = pd.DataFrame(coordinates).groupby(slices)
    corners = by_slice.min().to_numpy()
    extents = (by_slice.max().to_numpy() - corners).max(1)
    xy = coordinates - corners[slices]
    has_depth = xy[:, 2:].any()
    return (xy if has_depth else xy[:, :2]), extents


def _canonical_order(xy: np.ndarray, extents: np.ndarray, slices: np.ndarray, signature: np.ndarray) -> np.ndarray:
    largest_first = np.lexsort((np.bincount(slices, signature), -np.bincount(slices)))
    slice_ranks = np.argsort(largest_first)
    unit_xy = xy / np.where(extents > 0, extents, 1)[slices, None]
    keys = slice_ranks[slices] << 3 * _CURVE_BITS | _morton_codes(unit_xy)
    return np.lexsort((signature, keys))


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return pd.factorize(codes)[0].astype(np.int32)


def _morton_codes(unit_xy: np.ndarray) -> np.ndarray:
    """The place of points in the unit square or cube along the Z-shaped curve."""
    # The odd factor and offset keep the points of a regular grid off the cells' borders, where rounding would decide.
    cells = (unit_xy * 0.99371 * 2**_CURVE_BITS + 0.3183).astype(np.int64)
    n_axes = unit_xy.shape[1]
    values = np.arange(2**_CURVE_BITS)
    spaced_bits = np.sum([(values >> bit & 1) << bit * n_axes for bit in range(_CURVE_BITS)], axis=0)
    return np.sum([spaced_bits[cells[:, axis]] << axis for axis in range(n_axes)], axis=0)
