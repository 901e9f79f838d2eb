"""All the inputs of a model, checked and in canonical order."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import scipy.sparse as sp

from ._expression import Expression, Reference, normalize
from ._groups import crossed
from ._layout import Layout
from ._scale import unlog
from ._setup import Setup
from ._spots import say_once
from ._tables import Table, main_table
from ._views import read_view


@dataclass(frozen=True)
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
    def read(cls, data: Table, setup: Setup, budget: int, references: Sequence[Reference] = ()) -> Self:
        """Check and read the data. ``references`` are a model's: the expression's, then each view's."""
        remembered = iter(references)
        if setup.layer is not False:
            expression = _read_expression(data, setup, setup.expression, next(remembered, None), budget)
        views = {
            name: read_view(data, name, kind, reference=next(remembered, None), budget=budget)
            for name, kind in setup.views.items()
        }
        if setup.layer is False:
            expression = views.pop(next(iter(views)))
        return cls(Layout.read(data, setup, expression.signature), expression, views)

    def read_again(self, data: Table, setup: Setup, reference: Reference, spots: np.ndarray) -> "Tissue":
        """The expression of data whose rows are these ``spots``. Users normalise and filter their data in place."""
        is_unmoved = np.array_equal(spots, self.layout.rank)
        layout = self.layout if is_unmoved else self.layout.select(spots)
        signature = self.expression.signature[self.layout.order[spots]]
        # A stated scale may no longer hold, but it is the one to use while the values are unchanged.
        for scale in dict.fromkeys([setup.expression, None]):
            expression = _read_expression(data, setup, scale, reference, self.budget)
            if np.array_equal(expression.signature, signature):
                return Tissue(layout, expression, {})
        return Tissue(layout, expression, {}, self.sizes[np.sort(spots)])

    @property
    def budget(self) -> int:
        """The memory budget in bytes."""
        return self.expression.matrix.budget

    @property
    def sizes(self) -> np.ndarray:
        """Each spot's library size over the median one."""
        return self.expression.sizes[self.layout.order] if self.depths is None else self.depths

    @property
    def empty(self) -> np.ndarray:
        """Which spots have no value at all."""
        return self.expression.empty[self.layout.order]

    @property
    def exposures(self) -> np.ndarray:
        """The `sizes`, with 0 for an empty spot."""
        return np.where(self.empty, 0, self.sizes)

    @property
    def transcripts(self) -> np.ndarray | None:
        """The counts that each spot held, if the expression comes from counts."""
        expression = self.expression
        if expression.depths is None:
            return None
        # Values in an unknown unit can add up to less, but each gene that was detected took at least one count.
        fewest = expression.n_detected[expression.shared].sum() / expression.depths.sum()
        panel_depths = np.maximum(expression.depth * expression.coverage, fewest).astype(np.float32)
        return (expression.depths * panel_depths[expression.panels.codes])[self.layout.order]

    def measured(self, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Whether some genes were measured in some spots, shape (spots, genes)."""
        return self.expression.panels.at(self.layout.order[rows], genes)

    def counts(self, rows: np.ndarray | slice = slice(None)) -> sp.csr_array:
        """Counts of the given spots. For data on disk, each call is one pass over the file."""
        return self._at_depths(self.expression.counts(self.layout.order[rows]), rows)

    def gene_counts(self, genes: np.ndarray) -> sp.csr_array:
        """Counts of some genes in all spots, read a chunk at a time."""
        select = partial(_select_counts, genes=genes, scale=self.expression.scale)
        counts = sp.vstack(list(self.expression.matrix.map(select)), format="csr")
        return self._at_depths(counts[self.layout.order], slice(None))

    def gene_logs(self, genes: np.ndarray, sizes: np.ndarray) -> sp.csr_array:
        """Some genes in all spots, normalised by the given library sizes and logged, read a chunk at a time."""
        select = partial(_select_logs, genes=genes, scale=self.expression.scale)
        chunks = self.expression.matrix.map(select, sizes[self.layout.rank])
        return sp.vstack(list(chunks), format="csr")[self.layout.order]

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
        """A digest that is equal for the same spots, measurements and graph, whatever the order of rows.

        Saved models hold it, so it must not change between versions.
        """
        layout = self.layout
        parts = [layout.xy, layout.slices, layout.batches]
        parts += [values.signature[layout.order] for values in (self.expression, *self.views.values())]
        if layout.edges is not None:
            parts += [layout.edges.indptr.astype(int), layout.edges.indices.astype(int)]
        digest = hashlib.sha256()
        for values in parts:
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def _at_depths(self, counts: sp.csr_array, rows: np.ndarray | slice) -> sp.csr_array:
        if self.depths is not None:
            factors = self.depths[rows] / self.expression.sizes[self.layout.order[rows]]
            counts.data *= np.repeat(factors, np.diff(counts.indptr))
        return counts


def _read_expression(
    data: Table, setup: Setup, scale: str | None, reference: Reference | None, budget: int
) -> Expression:
    if setup.layer is False:
        name, kind = next(iter(setup.views.items()))
        return read_view(data, name, kind, reference=reference, budget=budget)
    table = main_table(data, setup.modality)
    groups = panel_groups(data, setup)
    expression = Expression.from_anndata(
        table, setup.layer, scale=scale, reference=reference, budget=budget, groups=groups, shared_only=True
    )
    if reference is None and len(expression.panels) > 1:
        say_once(
            data,
            f"The slices have {len(expression.panels)} different gene panels. Domains are found from the "
            f"{expression.shared.sum()} of {expression.present.sum()} genes that all of them measured.",
        )
    return expression


def panel_groups(data: Table, setup: Setup) -> np.ndarray:
    """A code for each row's slice and batch, within which all spots have the same gene panel."""
    return crossed(setup.codes(data, setup.slice_key), setup.codes(data, setup.batch_key))


def _select_counts(chunk: sp.csr_array, *, genes: np.ndarray, scale: str) -> sp.csr_array:
    return unlog(chunk[:, genes], scale)


def _select_logs(chunk: sp.csr_array, sizes: np.ndarray, *, genes: np.ndarray, scale: str) -> sp.csr_array:
    return normalize(chunk, sizes, scale)[:, genes]
