"""Where a model finds its inputs in an AnnData, a MuData or a SpatialData."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import scipy.sparse as sp

from ._expression import EXPRESSION_SCALES
from ._spots import read_codes, read_coordinates, resolve_slice_key
from ._views import VIEW_KINDS, view_kind

logger = logging.getLogger(__name__)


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
            modality = modality or next((name for name in data.mod if name.lower() == "rna"), next(iter(data.mod)))
            views = [name for name in data.mod if name != modality] if views is None else views
            _check_paired(data)
        table = main_table(data, modality)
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
        slice_key = resolve_slice_key(data, slice_key)
        if slice_key is None and table is not data:
            slice_key = resolve_slice_key(table, slice_key)
        setup = cls(
            slice_key=slice_key,
            batch_key=slice_key if batch_key is None else batch_key or None,
            correct_batches=batch_key is not False,
            views=dict(views),
            modality=modality,
            **keys,
        )
        setup.coordinates(data), setup.graph(data)
        for key in (setup.slice_key, setup.batch_key, setup.group_key):
            setup.codes(data, key)
        return setup

    def for_new(self, data: Any, **overrides: Any) -> "Setup":
        """The same inputs in other data, which need not have the training data's columns, layer or graph."""
        table = main_table(data, self.modality)
        kept = {
            key: value
            for key in ("slice_key", "batch_key", "group_key")
            if (value := getattr(self, key)) in data.obs or value in table.obs
        }
        if not self.correct_batches:
            kept["batch_key"] = False
        if (
            self.graph_key is not None
            and f"{self.graph_key.removesuffix('_connectivities')}_connectivities" in data.obsp
        ):
            kept["graph_key"] = self.graph_key
        if self.layer is False or self.layer in table.layers:
            kept |= {"layer": self.layer, "expression": self.expression}
        elif self.layer is not None and "layer" not in overrides:
            logger.warning("The new data have no layer %r, so X is used.", self.layer)
        options = {"spatial_key": self.spatial_key, "modality": self.modality, "views": self.views} | kept | overrides
        return replace(Setup.resolve(data, **options), correct_batches=self.correct_batches)

    def coordinates(self, data: Any) -> Any:
        """Checked coordinates, from a MuData itself or else from its main modality."""
        holder = data if self.spatial_key in data.obsm else main_table(data, self.modality)
        return read_coordinates(holder, self.spatial_key)

    def codes(self, data: Any, key: str | None) -> Any:
        """Checked codes of a column, from a MuData itself or else from its main modality."""
        return read_codes(data if key in data.obs else main_table(data, self.modality), key)

    def graph(self, data: Any) -> sp.csr_array | None:
        """The user's own spatial graph, if `graph_key` names one."""
        if self.graph_key is None:
            return None
        for table in (data, main_table(data, self.modality)):
            for key in (f"{self.graph_key}_connectivities", self.graph_key):
                if key in table.obsp:
                    return sp.csr_array(table.obsp[key])
        raise ValueError(f"obsp has no graph {self.graph_key!r}; it holds {list(data.obsp)}. Correct graph_key=.")


def _check_paired(mdata: Any) -> None:
    for name, table in mdata.mod.items():
        if not table.obs_names.equals(mdata.obs_names):
            raise ValueError(
                f"The modality {name!r} does not hold the MuData's spots in the same order. "
                "Keep the spots that all modalities share, in one order, and build the MuData again."
            )
