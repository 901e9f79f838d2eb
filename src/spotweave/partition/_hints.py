"""The names that a person gave to some spots."""

from dataclasses import dataclass, replace
from itertools import count, islice
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from spotweave.data import group_rows, spread
from spotweave.messages import option

from ._spots import indicators
from ._tissue import EmbeddedTissue


class Examples(NamedTuple):
    """The spots from which the domains are learned.

    Attributes
    ----------
    rows, labels
        The spots, and the number of each one's domain.
    marks
        The click, stroke or polygon that each is a part of. It is -1 for a spot that nobody marked.
    """

    rows: np.ndarray
    labels: np.ndarray
    marks: np.ndarray

    def of(self, positions: np.ndarray) -> "Examples":
        """Only some of them."""
        return Examples(*(part[positions] for part in self))

    def plus(self, other: "Examples") -> "Examples":
        """These examples, followed by others."""
        return Examples(*map(np.concatenate, zip(self, other, strict=True)))

    def mark_shares(self) -> np.ndarray:
        """Each spot's share of its mark, so that a long stroke counts no more than a click."""
        return 1 / np.bincount(self.marks + 1)[self.marks + 1]

    def matched(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match the domains one to one with others, given the examples' probabilities of those, shape (examples, K).

        Returns each domain's match, and the share of its marks that lie there.
        """
        overlaps = indicators(self.labels, probabilities.shape[1], self.mark_shares()) @ probabilities
        shares = overlaps / overlaps.sum(1, keepdims=True)
        domains, matches = linear_sum_assignment(shares, maximize=True)
        return matches, shares[domains, matches]


@dataclass(frozen=True)
class Hints:
    """Names for some spots.

    Attributes
    ----------
    key
        The column that they came from.
    codes
        The position of each spot's name in ``names``, or -1 if it has none.
    names
        Each of them is on at least one spot.
    colors
        One for each name; None if they have none.
    """

    key: str
    codes: np.ndarray
    names: tuple[str, ...]
    colors: tuple[str, ...] | None = None

    def check(self, n_domains: object, most_domains: int) -> None:
        """Refuse a number of domains that does not go with these hints; None stands for that of the names."""
        n_names = len(self.names)
        if n_names > most_domains:
            raise ValueError(
                f"obs[{self.key!r}] holds {n_names} different values, and there can be at most {most_domains} domains. "
                f"Pass a column with the names of regions as {option('labels_key')}."
            )
        if n_domains is None and n_names == 1:
            raise ValueError(
                f"obs[{self.key!r}] holds only the name {self.names[0]!r}, which all spots would get. Name a second "
                f"region, or leave room for unnamed domains with {option('n_domains', 2)} or more."
            )
        if not isinstance(n_domains, Integral):
            return
        n_unnamed = int(n_domains) - n_names
        if n_unnamed < 0:
            raise ValueError(
                f"obs[{self.key!r}] holds {n_names} names, which is more than {option('n_domains', int(n_domains))}. "
                "Leave the number out, or give some regions the same name."
            )
        if n_unnamed > (n_free := np.sum(self.codes < 0)):
            raise ValueError(
                f"obs[{self.key!r}] leaves {n_free} spots without a name, too few for {n_unnamed} unnamed domains. "
                f"Leave out {option('n_domains')}, or remove the names where new domains may form."
            )

    def select(self, spots: np.ndarray) -> Self:
        """The hints of the given spots, in that order. They must include all that have a name."""
        return replace(self, codes=self.codes[spots])

    def domain_names(self, n_domains: int) -> tuple[str, ...]:
        """The names, followed by one for each further domain."""
        further = (name for number in count(1) if (name := f"unnamed {number}") not in self.names)
        return (*self.names, *islice(further, n_domains - len(self.names)))

    def examples(self, tissue: EmbeddedTissue, most: int) -> Examples:
        """All hints, or about ``most`` of them. A small mark keeps more of its spots, so that a correction counts."""
        rows = np.flatnonzero(self.codes >= 0)
        labels = self.codes[rows].astype(int)
        marks = _marks(tissue, rows, labels)
        kept = tissue.layout.outward(rows)
        if len(rows) > most:
            kept = kept[_thinned(marks[kept], most)]
        if len(kept) > 1.5 * most:
            kept = kept[np.concatenate(group_rows(labels[kept], most // len(self.names)))]
        return Examples(rows, labels, marks).of(kept)


def _marks(tissue: EmbeddedTissue, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Number the groups of neighbouring spots that have one name."""
    edges = tissue.require_smoothed().weights(rows).tocoo()
    edges.data *= labels[edges.row] == labels[edges.col]
    edges.eliminate_zeros()
    return connected_components(edges, directed=False)[1]


def _thinned(marks: np.ndarray, most: int) -> np.ndarray:
    """The positions of some spots of each mark, in proportion to the square root of its size."""
    sizes = np.bincount(marks)
    quotas = np.ceil(most * np.sqrt(sizes) / np.sqrt(sizes).sum()).astype(int)
    members = group_rows(marks, len(marks))
    return np.sort(
        np.concatenate([rows[spread(len(rows), quota)] for rows, quota in zip(members, quotas, strict=True)])
    )
