"""Where a model finds its inputs in an AnnData, a MuData or a SpatialData."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import scipy.sparse as sp

from spotweave.messages import option

from ._fields_of_view import SLIDE_KEYS, field_columns, slide_positions_key
from ._individuals import individual_codes
from ._scale import EXPRESSION_SCALES
from ._spots import read_codes, read_coordinates, resolve_slice_key, say_once
from ._tables import Table, main_modality, main_table
from ._views import VIEW_KINDS, view_kind

logger = logging.getLogger(__name__)

Views: TypeAlias = str | Sequence[str] | Mapping[str, str]

_OTHER_ASSAYS = ("protein", "chromatin")
_FEWEST_SPOTS = 5  # In the mean slice or batch. With fewer, the column names spots or holds measurements.


@dataclass(frozen=True)
class Setup:
    """The keys of a model's inputs, with every default resolved. None means that there is no such input.

    Attributes
    ----------
    layer, slice_key, batch_key, group_key, spatial_key, graph_key, expression, modality
        As in ``setup_anndata``.
    views
        The kind of each view, by name.
    correct_batches
        False if the user passed ``batch_key=False``.
    one_slice
        True if the user passed ``slice_key=False``.
    """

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
    one_slice: bool = False

    @classmethod
    def resolve(
        cls,
        data: Table,
        *,
        layer: str | Literal[False] | None = None,
        slice_key: str | Literal[False] | None = None,
        batch_key: str | Literal[False] | None = None,
        group_key: str | None = None,
        spatial_key: str = "spatial",
        graph_key: str | None = None,
        expression: str | None = None,
        views: Views | None = None,
        modality: str | None = None,
    ) -> Self:
        """Fill in the defaults from the data, and make every check that needs no pass over the expression."""
        if data.n_obs == 0:
            raise ValueError("The data hold no spots. Check the filter that made them.")
        if expression not in (None, *EXPRESSION_SCALES):
            raise ValueError(f"expression must be one of {EXPRESSION_SCALES}, not {expression!r}.")
        if hasattr(data, "mod"):
            _check_paired(data)
            modality = modality or main_modality(data)
            if views is None:
                views = [name for name in data.mod if name != modality]
        table = main_table(data, modality)
        has_expression = table.X is not None and table.n_vars > 0
        if table is not data and has_expression and layer is None and expression is None:
            expression = _other_assay(data, str(modality))
        kinds = _view_kinds(data, views)
        if kinds and layer is None and not has_expression:
            layer = False
        if layer is False and not kinds:
            raise ValueError(
                f"{option('layer', False)} leaves out the expression, so {option('views')} must name something to "
                "use instead."
            )
        slices, spatial_key = slices_and_positions(data, table, slice_key, spatial_key)
        setup = cls(
            layer=layer,
            slice_key=slices,
            batch_key=slices if batch_key is None else batch_key or None,
            group_key=group_key,
            spatial_key=spatial_key,
            graph_key=graph_key,
            expression=expression,
            modality=modality,
            views=kinds,
            correct_batches=batch_key is not False,
            one_slice=slice_key is False,
        )
        setup._check(data)
        return setup

    def for_new(self, data: Table, **overrides: Any) -> "Setup":
        """The same inputs in other data, which need not have the training data's columns, layer or graph."""
        table = main_table(data, overrides.get("modality", self.modality))
        keys: dict[str, Any] = {"modality": self.modality, "views": self.views}
        if self.spatial_key in data.obsm or self.spatial_key in table.obsm or self.spatial_key not in SLIDE_KEYS:
            keys["spatial_key"] = self.spatial_key
        # Batches that were simply the slices follow the new data's slices.
        own_batches = None if self.batch_key == self.slice_key else self.batch_key
        columns = {"slice_key": self.slice_key, "batch_key": own_batches, "group_key": self.group_key}
        keys |= {name: key for name, key in columns.items() if key in data.obs or key in table.obs}
        if self.slice_key is None and "batch_key" in keys:
            # The batches were sections of one volume, and their column must not be taken for slices now.
            keys["slice_key"] = False
        if self.expression in _OTHER_ASSAYS:
            keys["expression"] = self.expression
        if not self.correct_batches:
            keys["batch_key"] = False
        if self._find_graph(data) is not None:
            keys["graph_key"] = self.graph_key
        if "layer" not in overrides:
            if self.layer and self.layer not in table.layers:
                logger.warning("The new data have no layer %r, so X is used.", self.layer)
            else:
                keys |= {"layer": self.layer, "expression": self.expression}
        setup = Setup.resolve(data, **keys | overrides)
        return replace(setup, correct_batches=self.correct_batches and setup.correct_batches)

    def coordinates(self, data: Table) -> np.ndarray:
        """Checked coordinates, from a MuData itself or else from its main modality."""
        holder = data if self.spatial_key in data.obsm else main_table(data, self.modality)
        return read_coordinates(holder, self.spatial_key)

    def codes(self, data: Table, key: str | None) -> np.ndarray:
        """Checked codes of a column, from a MuData itself or else from its main modality."""
        holder = data if isinstance(key, str) and key in data.obs else main_table(data, self.modality)
        return read_codes(holder, key)

    def individuals(self, data: Table) -> np.ndarray | None:
        """Codes of the patients or animals: `group_key`, or else a column that is plainly named for them."""
        if self.group_key is not None:
            return self.codes(data, self.group_key)
        for table in (data, main_table(data, self.modality)):
            codes = individual_codes(table.obs, self.codes(data, self.slice_key))
            if codes is not None:
                return codes
        return None

    def graph(self, data: Table) -> sp.csr_array | None:
        """The user's own spatial graph, if `graph_key` names one."""
        if self.graph_key is None:
            return None
        stored = self._find_graph(data)
        if stored is None:
            raise ValueError(f"obsp has no graph {self.graph_key!r}; it holds {list(data.obsp)}. Correct graph_key=.")
        graph = sp.csr_array(stored)
        if not graph.nnz:
            raise ValueError(f"The graph {self.graph_key!r} has no edges. Build it again, or leave out graph_key=.")
        return graph

    def _find_graph(self, data: Table) -> sp.spmatrix | np.ndarray | None:
        tables = (data, main_table(data, self.modality))
        keys = (f"{self.graph_key}_connectivities", self.graph_key)
        return next((table.obsp[key] for table in tables for key in keys if key in table.obsp), None)

    def _check(self, data: Table) -> None:
        self.coordinates(data)
        self.graph(data)
        self.codes(data, self.group_key)
        for name, key in {"slice_key": self.slice_key, "batch_key": self.batch_key}.items():
            n_values = self.codes(data, key).max() + 1
            if n_values > max(10, data.n_obs / _FEWEST_SPOTS):
                raise ValueError(
                    f"obs[{key!r}] has {n_values} values in {data.n_obs} spots, too many for {option(name)}. "
                    f"Pass a column that labels whole sections, or {option(name, False)}."
                )
        obs = main_table(data, self.modality).obs
        n_outside = obs["in_tissue"].isin([0, "0"]).sum() if "in_tissue" in obs else 0
        if n_outside:
            logger.warning(
                "%d spots lie outside the tissue and will take up domains. Keep those with obs['in_tissue'] == 1.",
                n_outside,
            )


def _check_paired(mdata: Table) -> None:
    for name, table in mdata.mod.items():
        if not table.obs_names.equals(mdata.obs_names):
            raise ValueError(
                f"The modality {name!r} does not hold the MuData's spots in the same order. "
                "Keep the spots that all modalities share, in one order, and build the MuData again."
            )


def _other_assay(mdata: Table, modality: str) -> str | None:
    """What the main modality measures, if that is not RNA."""
    kind = view_kind(mdata, modality)
    if kind not in _OTHER_ASSAYS:
        return None
    logger.warning("Reading the modality %r as %s. Pass %s to override.", modality, kind, option("expression"))
    return kind


def _view_kinds(data: Table, views: Views | None) -> dict[str, str]:
    if isinstance(views, Mapping):
        if unknown := set(views.values()) - set(VIEW_KINDS):
            raise ValueError(f"{sorted(unknown)} is not a kind of view. Choose from {VIEW_KINDS}.")
        return dict(views)
    names = [views] if isinstance(views, str) else views or []
    kinds = {name: view_kind(data, name) for name in names}
    for name, kind in kinds.items():
        logger.warning("Reading the view %r as %s. Pass %s to override.", name, kind, option("views", {name: "KIND"}))
    return kinds


def slices_and_positions(
    data: Table, table: Table, slice_key: str | Literal[False] | None, spatial_key: str = "spatial"
) -> tuple[str | None, str]:
    """The column of slices and the key of the positions, in ``data`` or in its main ``table``.

    Fields of view are put together, unless they are named as the slices.
    """
    fields = set()
    slide_key = slide_positions_key(table) if spatial_key == "spatial" else None
    if slide_key or spatial_key in SLIDE_KEYS:
        fields = field_columns(table)
    if slide_key and not (isinstance(slice_key, str) and slice_key in fields):
        say_once(data, f"obsm['spatial'] starts again in each field of view, so obsm[{slide_key!r}] is used.")
        spatial_key = slide_key
    found = resolve_slice_key(data, slice_key, fields)
    if found is None and table is not data:
        found = resolve_slice_key(table, slice_key, fields)
    return found, spatial_key
