"""Spots in the one canonical order that all computation uses."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ._expression import Expression, Reference
from ._setup import Setup, main_table
from ._views import read_view

_CURVE_BITS = 14


@dataclass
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
    graphs
        Graphs that were built on these spots, by their number of neighbours.
    names, slice_codes
        The user's name of each row, and the user's code of each slice.
    """

    order: np.ndarray
    xy: np.ndarray
    slices: np.ndarray
    batches: np.ndarray
    groups: np.ndarray
    correct_batches: bool = True
    edges: sp.csr_array | None = None
    graphs: dict[int, sp.csr_array] = field(default_factory=dict)
    names: pd.Index | None = None
    slice_codes: np.ndarray | None = None

    @classmethod
    def read(cls, data: Any, setup: Setup, signature: np.ndarray) -> "Layout":
        """Read the layout; ``signature`` orders the spots that share a position, and slices of equal size."""
        xy, slices = setup.coordinates(data), setup.codes(data, setup.slice_key)
        by_slice = pd.DataFrame(xy).groupby(slices)
        corner = by_slice.min().to_numpy()
        extent = (by_slice.max().to_numpy() - corner).max(1)
        if (flat := (extent == 0) & (np.bincount(slices) > 10)).any():
            raise ValueError(
                f"In {flat.sum()} slices all spots have the same coordinates. Check obsm[{setup.spatial_key!r}]."
            )
        xy = xy - corner[slices]
        xy = xy if xy[:, 2:].any() else xy[:, :2]
        rank = np.argsort(np.lexsort((np.bincount(slices, signature), -np.bincount(slices))))
        position = _curve_position(xy / np.where(extent > 0, extent, 1)[slices, None])
        order = np.lexsort((signature, rank[slices] << 3 * _CURVE_BITS | position))
        codes = (slices, setup.codes(data, setup.batch_key), setup.codes(data, setup.group_key))
        slice_codes = pd.unique(slices[order])
        slices, batches, groups = (pd.factorize(values[order])[0].astype(np.int32) for values in codes)
        edges = setup.graph(data)
        edges = None if edges is None else edges[order][:, order].sorted_indices()
        source = {"names": data.obs_names, "slice_codes": slice_codes}
        return cls(order, xy[order], slices, batches, groups, setup.correct_batches, edges, **source)

    def batch_rows(self, most: int) -> list[np.ndarray]:
        """For each batch, up to ``most`` of its spots, spread evenly over it."""
        by_batch = np.split(np.argsort(self.batches, kind="stable"), np.bincount(self.batches).cumsum()[:-1])
        return [rows[spread(len(rows), most)] for rows in by_batch]

    def describes(self, data: Any, setup: Setup) -> bool:
        """Whether the rows of the data still lie where they did when this layout was read."""
        if self.slice_codes is None or not data.obs_names.equals(self.names):
            return False
        xy = setup.coordinates(data)[self.order, : self.xy.shape[1]]
        return np.array_equal(setup.codes(data, setup.slice_key)[self.order], self.slice_codes[self.slices]) and all(
            np.array_equal(xy[rows] - xy[rows].min(0), self.xy[rows]) for rows in self.slice_rows
        )

    def __len__(self) -> int:
        return len(self.order)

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
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def sample(self, size: int, tile: int = 256) -> np.ndarray:
        """About ``size`` spots, ascending, as compact tiles spread evenly over all slices; all if there are no more."""
        if len(self) <= size:
            return np.arange(len(self))
        tile = min(tile, max(tile // 4, size // (2 * len(self.slice_rows))), size)
        return (tile * spread(len(self) // tile, size // tile)[:, None] + np.arange(tile)).ravel()


@dataclass
class Tissue:
    """All the inputs of a model. Rows are given and returned in canonical order.

    Attributes
    ----------
    layout
        Where the spots lie.
    expression
        The expression, or the first view if there is no expression.
    views
        The other measurements, by name.
    depths
        The library sizes that `counts` are brought back to, if the matrix has been normalised since those were read.
    """

    layout: Layout
    expression: Expression
    views: dict[str, Expression]
    depths: np.ndarray | None = None

    @classmethod
    def read(cls, data: Any, setup: Setup, budget: int, references: list[Reference] | None = None) -> "Tissue":
        """Check and read the data. ``references`` are a model's: the expression's, then each view's."""
        table, remembered = main_table(data, setup.modality), iter(references or [])
        if setup.layer is not False:
            options = {"scale": setup.expression, "reference": next(remembered, None), "budget": budget}
            expression = Expression.from_anndata(table, setup.layer, **options)
        views = {
            name: read_view(data, name, kind, reference=next(remembered, None), budget=budget)
            for name, kind in setup.views.items()
        }
        if setup.layer is False:
            expression = views.pop(next(iter(views)))
        return cls(Layout.read(data, setup, expression.signature), expression, views)

    def refreshed(self, data: Any, setup: Setup, reference: Reference) -> "Tissue":
        """The same spots with the expression read again, since users normalise and filter genes in place."""
        if setup.layer is False:
            return self
        # A stated scale may no longer hold, but it is the one to use while the values are unchanged.
        table, options = main_table(data, setup.modality), {"reference": reference, "budget": self.budget}
        for scale in dict.fromkeys([setup.expression, None]):
            fresh = Expression.from_anndata(table, setup.layer, scale=scale, **options)
            if np.array_equal(fresh.signature, self.expression.signature):
                return replace(self, expression=fresh)
        return replace(self, expression=fresh, depths=self.sizes)

    @property
    def budget(self) -> int:
        """The memory budget in bytes."""
        return self.expression.matrix.budget

    @property
    def sizes(self) -> np.ndarray:
        """Each spot's library size over the median one."""
        return self.expression.sizes[self.layout.order] if self.depths is None else self.depths

    def counts(self, rows: np.ndarray | slice = slice(None)) -> sp.csr_array:
        """Counts of the given spots. For data on disk, each call is one pass over the file."""
        return self.at_depths(self.expression.counts(self.layout.order[rows]), rows)

    def at_depths(self, counts: sp.csr_array, rows: np.ndarray | slice = slice(None)) -> sp.csr_array:
        """Bring the stored counts of the given spots back to `depths`, in place."""
        if self.depths is not None:
            factors = self.depths[rows] / self.expression.sizes[self.layout.order[rows]]
            counts.data *= np.repeat(factors, np.diff(counts.indptr))
        return counts

    def normalized(self, rows: np.ndarray | slice = slice(None)) -> sp.csr_array:
        """Log-normalised expression of the given spots. For data on disk, each call is one pass over the file."""
        return self.expression.normalized(self.layout.order[rows])

    def require_counts(self, model: str) -> None:
        """Refuse scaled expression, for a model that must know which genes were detected."""
        if self.expression.scale in ("scaled", "features"):
            raise ValueError(
                f"{self.expression.where} holds scaled or negative values, and {model} needs counts. "
                f"{self.expression.remedy or 'Pass counts'}; only Spectral finds domains without them."
            )

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for the same spots, measurements and graph, whatever the order of rows."""
        layout, digest = self.layout, hashlib.sha256()
        signatures = (values.signature[layout.order] for values in (self.expression, *self.views.values()))
        edges = () if layout.edges is None else (layout.edges.indptr.astype(int), layout.edges.indices.astype(int))
        for values in (layout.xy, layout.slices, layout.batches, *signatures, *edges):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()


def spread(n: int, most: int) -> np.ndarray:
    """Up to ``most`` of the positions below ``n``, one from each of as many equal ranges."""
    if n <= most:
        return np.arange(n)
    # Jitter by the golden ratio, or the choice could keep step with a grid or with slices of equal size.
    borders = np.arange(most + 1) * n // most
    return borders[:-1] + (np.arange(most) * 0.6180339887 % 1 * np.diff(borders)).astype(int)


def _curve_position(unit: np.ndarray) -> np.ndarray:
    """Morton codes of points in the unit square or cube."""
    # The odd factor and offset keep the points of a regular grid off the cells' borders, where rounding would decide.
    cells = (unit * 0.99371 * 2**_CURVE_BITS + 0.3183).astype(np.int64)
    values, n_axes = np.arange(2**_CURVE_BITS), unit.shape[1]
    spread = np.sum([(values >> bit & 1) << bit * n_axes for bit in range(_CURVE_BITS)], axis=0)
    return np.sum([spread[cells[:, axis]] << axis for axis in range(n_axes)], axis=0)
