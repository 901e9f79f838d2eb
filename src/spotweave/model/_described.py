"""The spots that a model's method describes, and where each of the user's rows is among them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from spotweave.data import Layout, RowIdentity, Setup, Table, Tissue
from spotweave.partition import EmbeddedTissue


@dataclass(frozen=True)
class Described:
    """Some data, and what the pipeline made of them.

    Attributes
    ----------
    data, setup
        The user's table and its keys.
    tissue, embedded
        The spots as they were read, and as they were embedded.
    spots
        For each row that the table holds now, its place in the canonical order of those.
    has_changed
        Whether rows have been dropped, reordered, renamed or moved since they were read.
    """

    data: Table
    setup: Setup
    tissue: Tissue
    embedded: EmbeddedTissue
    spots: np.ndarray
    has_changed: bool = False

    @property
    def layout(self) -> Layout:
        """The layout of the rows that the table holds now."""
        read = self.tissue.layout
        if not self.has_changed:
            return read
        return Layout.read(self.data, self.setup, self.tissue.expression.signature[read.order[self.spots]])

    def rows(self, indices: ArrayLike | None) -> np.ndarray:
        """The rows of the table that the user's ``indices`` name; all for None."""
        n_rows = len(self.spots)
        try:
            return np.atleast_1d(np.arange(n_rows)[slice(None) if indices is None else indices])  # type: ignore[index]
        except IndexError as error:
            raise IndexError(f"indices must be positions below {n_rows}, or a mask of all spots ({error}).") from None


@dataclass(frozen=True)
class OwnSpots:
    """A model's own data as it read them. The user may since have reordered or dropped rows in place.

    ``judge`` is as for `Partition.fit_transform`.
    """

    as_read: Described
    identity: RowIdentity
    judge: EmbeddedTissue | None

    @classmethod
    def of(cls, described: Described, judge: EmbeddedTissue | None) -> Self:
        """Remember the rows as they are now."""
        return cls(described, RowIdentity.read(described.data, described.setup), judge)

    def as_now(self) -> Described:
        """The same results, for the rows that the table holds now."""
        then = self.as_read
        if then.data.n_obs == 0:
            raise ValueError("The data hold no spots. Check the filter that made them.")
        now = RowIdentity.read(then.data, then.setup)
        if self.identity.equals(now):
            return then
        rows = self.identity.locate(now)
        if rows is None:
            raise ValueError(
                "The model's data now hold spots that it was not trained on, by their names and their positions. "
                "Pass the data, as in model.predict(adata), to treat them as a new slice, or train again."
            )
        return replace(then, spots=then.spots[rows], has_changed=True)
