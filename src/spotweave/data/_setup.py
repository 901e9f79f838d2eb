"""Where a model finds its inputs in an AnnData, a MuData or a SpatialData."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from ._scale import EXPRESSION_SCALES
from ._spots import read_codes, read_coordinates, resolve_slice_key
from ._views import VIEW_KINDS, view_kind

logger = logging.getLogger(__name__)

_OTHER_ASSAYS = ("protein", "chromatin")
_FEWEST_SPOTS = 5  # In the mean slice or batch. With fewer, the column names spots or holds measurements.


def resolve_table(data: Any, table_key: str | None = None) -> Any:
    """The table of a SpatialData; an AnnData or a MuData is returned as it is."""
    if not hasattr(data, "tables"):
        if not hasattr(data, "obsm"):
            raise TypeError(f"Expected an AnnData, MuData or SpatialData, not {type(data).__name__}. See sw.read().")
        return data
    keys = list(data.tables)
    if table_key is None and len(keys) == 1:
        table_key = keys[0]
    if table_key not in keys:
        raise ValueError(f"Pass table_key= to choose one of this SpatialData's tables: {keys}.")
    return data.tables[table_key]


def make_writable(data: Any) -> None:
    """Give a view its own copy of the data, as anndata does on any assignment, so that it can hold results."""
    if data.is_view:
        data._init_as_actual(in_memory(data))


def in_memory(view: Any) -> Any:
    """A copy of a view of an AnnData or MuData, also of a backed one."""
    return view.to_memory(copy=True) if view.isbacked else view.copy()


def main_modality(data: Any) -> str:
    """The modality of a MuData that holds the expression unless the user says otherwise: "rna", or else the first."""
    return min(data.mod, key=lambda name: name.lower() != "rna")


def main_table(data: Any, modality: str | None) -> Any:
    """The AnnData that holds the expression."""
    if not hasattr(data, "mod"):
        return data
    if modality not in data.mod:
        raise ValueError(f"There is no modality {modality!r}. Pass one of {list(data.mod)} as modality=.")
    return data.mod[modality]


@dataclass(frozen=True)
class Setup:
    """The keys of a model's inputs, with every default resolved. None means that there is no such input."""

    layer: str | Literal[False] | None = None
    slice_key: str | None = None
    batch_key: str | None = None
    group_key: str | None = None
    spatial_key: str = "spatial"
    graph_key: str | None = None
    expression: str | None = None
    modality: str | None = None
    views: dict[str, str] = field(default_factory=dict)
    correct_batches: bool = True

    @classmethod
    def resolve(
        cls,
        data: Any,
        *,
        slice_key: str | Literal[False] | None = None,
        batch_key: str | Literal[False] | None = None,
        views: str | Sequence[str] | Mapping[str, str] | None = None,
        modality: str | None = None,
        **keys: Any,
    ) -> "Setup":
        """Fill in the defaults from the data, and make every check that needs no pass over the expression."""
        if data.n_obs == 0:
            raise ValueError("The data hold no spots. Check the filter that made them.")
        if hasattr(data, "mod"):
            modality = modality or main_modality(data)
            views = [name for name in data.mod if name != modality] if views is None else views
            _check_paired(data)
        table = main_table(data, modality)
        guessable = table is not data and table.X is not None and table.n_vars and not keys.get("expression")
        if guessable and keys.get("layer") is None and (kind := view_kind(data, str(modality))) in _OTHER_ASSAYS:
            logger.warning("Reading the modality %r as %s. Pass expression= to override.", modality, kind)
            keys["expression"] = kind
        if not isinstance(views, Mapping):
            views = {name: view_kind(data, name) for name in ([views] if isinstance(views, str) else views or [])}
            for name, kind in views.items():
                logger.warning("Reading the view %r as %s. Pass views={%r: kind} to override.", name, kind, name)
        if unknown := set(views.values()) - set(VIEW_KINDS):
            raise ValueError(f"{sorted(unknown)} is not a kind of view. Choose from {VIEW_KINDS}.")
        if keys.get("expression") not in (None, *EXPRESSION_SCALES):
            raise ValueError(f"expression must be one of {EXPRESSION_SCALES}, not {keys['expression']!r}.")
        if views and keys.get("layer") is None and (table.n_vars == 0 or table.X is None):
            keys["layer"] = False
        if keys.get("layer") is False and not views:
            raise ValueError("layer=False leaves out the expression, so views= must name something to use instead.")
        found = resolve_slice_key(data, slice_key)
        slice_key = found if found or table is data else resolve_slice_key(table, slice_key)
        setup = cls(
            slice_key=slice_key,
            batch_key=slice_key if batch_key is None else batch_key or None,
            correct_batches=batch_key is not False,
            views=dict(views),
            modality=modality,
            **keys,
        )
        setup.coordinates(data), setup.graph(data)
        setup.codes(data, setup.group_key)
        for name, key in {"slice_key": setup.slice_key, "batch_key": setup.batch_key}.items():
            if (n_values := setup.codes(data, key).max() + 1) > max(10, data.n_obs / _FEWEST_SPOTS):
                raise ValueError(
                    f"obs[{key!r}] has {n_values} values in {data.n_obs} spots, too many for {name}. "
                    f"Pass a column that labels whole sections, or {name}=False."
                )
        if "in_tissue" in table.obs and (n_outside := np.sum(table.obs["in_tissue"].isin([0, "0"]))):
            logger.warning(
                "%d spots lie outside the tissue and will take up domains. Keep those with obs['in_tissue'] == 1.",
                n_outside,
            )
        return setup

    def for_new(self, data: Any, **overrides: Any) -> "Setup":
        """The same inputs in other data, which need not have the training data's columns, layer or graph."""
        table = main_table(data, overrides.get("modality", self.modality))
        options: dict[str, Any] = {"spatial_key": self.spatial_key, "modality": self.modality, "views": self.views}
        # Batches that were simply the slices follow the new data's slices.
        own_batches = None if self.batch_key == self.slice_key else self.batch_key
        columns = {"slice_key": self.slice_key, "batch_key": own_batches, "group_key": self.group_key}
        options |= {name: key for name, key in columns.items() if key in data.obs or key in table.obs}
        if self.slice_key is None and "batch_key" in options:
            # The batches were sections of one volume, and their column must not be taken for slices now.
            options["slice_key"] = False
        if self.expression in _OTHER_ASSAYS:
            options["expression"] = self.expression
        if not self.correct_batches:
            options["batch_key"] = False
        if self._find_graph(data) is not None:
            options["graph_key"] = self.graph_key
        if "layer" not in overrides:
            if self.layer and self.layer not in table.layers:
                logger.warning("The new data have no layer %r, so X is used.", self.layer)
            else:
                options |= {"layer": self.layer, "expression": self.expression}
        setup = Setup.resolve(data, **options | overrides)
        return replace(setup, correct_batches=self.correct_batches and setup.correct_batches)

    def coordinates(self, data: Any) -> Any:
        """Checked coordinates, from a MuData itself or else from its main modality."""
        holder = data if self.spatial_key in data.obsm else main_table(data, self.modality)
        return read_coordinates(holder, self.spatial_key)

    def codes(self, data: Any, key: str | None) -> Any:
        """Checked codes of a column, from a MuData itself or else from its main modality."""
        return read_codes(data if isinstance(key, str) and key in data.obs else main_table(data, self.modality), key)

    def graph(self, data: Any) -> sp.csr_array | None:
        """The user's own spatial graph, if `graph_key` names one."""
        if self.graph_key is None:
            return None
        if (graph := self._find_graph(data)) is None:
            raise ValueError(f"obsp has no graph {self.graph_key!r}; it holds {list(data.obsp)}. Correct graph_key=.")
        if not (graph := sp.csr_array(graph)).nnz:
            raise ValueError(f"The graph {self.graph_key!r} has no edges. Build it again, or leave out graph_key=.")
        return graph

    def _find_graph(self, data: Any) -> Any:
        tables, keys = (data, main_table(data, self.modality)), (f"{self.graph_key}_connectivities", self.graph_key)
        return next((table.obsp[key] for table in tables for key in keys if key in table.obsp), None)


def _check_paired(mdata: Any) -> None:
    for name, table in mdata.mod.items():
        if not table.obs_names.equals(mdata.obs_names):
            raise ValueError(
                f"The modality {name!r} does not hold the MuData's spots in the same order. "
                "Keep the spots that all modalities share, in one order, and build the MuData again."
            )
