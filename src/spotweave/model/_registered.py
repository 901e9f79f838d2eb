"""A model's inputs: where they are in the user's data, and how that is recorded."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, ClassVar, Literal, NoReturn, Self

from spotweave.data import Container, Setup, Table, Views, main_table, make_writable
from spotweave.io import located_table

from ._habits import ScviHabits, explains_habits

_SETUP_KEY = "_spotweave_setup"


class RegisteredModel(ScviHabits):
    """A model that knows where its inputs are.

    Attributes
    ----------
    setup
        The keys of the inputs.
    """

    _MARKS: ClassVar[tuple[str, ...]] = (_SETUP_KEY,)  # What registration leaves in uns

    def __init__(self, adata: Container, table_key: str | None = None) -> None:
        table = located_table(adata, table_key)
        setup = self._registered_setup(table)
        self._attach(table, setup, input_sizes(table, setup))

    @classmethod
    @explains_habits
    def setup_anndata(
        cls,
        adata: Container,
        *,
        layer: str | Literal[False] | None = None,
        slice_key: str | Literal[False] | None = None,
        batch_key: str | Literal[False] | None = None,
        group_key: str | None = None,
        spatial_key: str = "spatial",
        graph_key: str | None = None,
        expression: Literal["counts", "log", "scaled", "protein", "chromatin"] | None = None,
        views: Views | None = None,
        modality: str | None = None,
        table_key: str | None = None,
    ) -> None:
        """Check the data and record where the model finds its inputs.

        Parameters
        ----------
        adata
            An AnnData, MuData or SpatialData.
        layer
            The layer with counts; None for ``X``. False uses no expression, only ``views``.
        slice_key
            Column of ``obs`` that says which spots share a section. None takes a plain one such as ``library_id``,
            ``slice`` or ``sample``, if there is one; False means one slice.
        batch_key
            Column of ``obs`` to correct for. None means ``slice_key``; False corrects nothing.
        group_key
            Column of ``obs`` that names the patient of each slice, if no column such as ``patient`` does. STHGCL also
            draws its triplets within these groups.
        spatial_key
            Key of the coordinates in ``obsm``.
        graph_key
            Your own spatial graph in ``obsp``, by its squidpy prefix or full key, in place of nearest neighbours.
        expression
            The scale of the expression; None detects it. ``"protein"`` and ``"chromatin"`` are raw values of those.
        views
            More inputs for each spot: modalities, keys of ``obsm``, or columns of ``obs``. A dictionary also gives
            the kind of each: ``"protein"``, ``"chromatin"``, ``"counts"``, ``"proportions"``, ``"labels"`` or
            ``"features"``. For a MuData, None means all other modalities.
        modality
            The modality of a MuData that holds the expression; None means ``"rna"``, or else the first.
        table_key
            The table of a SpatialData that has several.
        """
        table = located_table(adata, table_key)
        setup = Setup.resolve(
            table,
            layer=layer,
            slice_key=slice_key,
            batch_key=batch_key,
            group_key=group_key,
            spatial_key=spatial_key,
            graph_key=graph_key,
            expression=expression,
            views=views,
            modality=modality,
        )
        make_writable(table)
        cls._register(table, setup)

    @classmethod
    def setup_mudata(cls, mdata: Container, **options: Any) -> None:
        """Set up a MuData: one modality is the expression and the rest are views. Options as in `setup_anndata`."""
        cls.setup_anndata(mdata, **options)

    @classmethod
    def from_data(cls, data: Table, keys: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """Set up the data with ``keys`` and build a model with ``options``, leaving no registration behind."""
        with cls._temporary_registration(data):
            cls.setup_anndata(data, **keys)
            return cls(data, **options)

    @property
    def adata(self) -> Table | None:
        """The model's own data; None if it was loaded without them."""
        return self._adata

    @adata.setter
    def adata(self, adata: Table) -> NoReturn:
        raise NotImplementedError("A model keeps its data. Pass new data to predict(), or training data to load().")

    def view_anndata_setup(self, adata: Table | None = None, hide_state_registries: bool = False) -> None:
        """Print where the model finds its inputs, and how large they are. The arguments have no effect."""
        self.view_setup_method_args()
        print(", ".join(f"{name}: {size}" for name, size in self._sizes.items()))

    def view_setup_method_args(self) -> None:
        """Print where the model finds its inputs."""
        print(f"{type(self).__name__} was set up with {asdict(self.setup)}")

    def get_setup_arg(self, setup_arg: str) -> Any:
        """One of the keys with which the data were set up, such as ``"slice_key"``."""
        return asdict(self.setup)[setup_arg]

    def _own_data(self) -> Table:
        if self._adata is None:
            raise ValueError("This model was loaded without its data. Pass them to load(), or new data to predict().")
        return self._adata

    def _attach(self, data: Table | None, setup: Setup, sizes: dict[str, int]) -> None:
        self._adata = data
        self.setup = setup
        self._sizes = sizes

    @classmethod
    def _register(cls, data: Table, setup: Setup) -> None:
        # As text, which any file can hold and which keeps the order of the views.
        data.uns[_SETUP_KEY] = json.dumps(asdict(setup))

    @classmethod
    def _registered_setup(cls, data: Table) -> Setup:
        if _SETUP_KEY not in data.uns:
            raise ValueError(f"Please set up your AnnData with {cls.__name__}.setup_anndata first.")
        return Setup(**json.loads(data.uns[_SETUP_KEY]))

    @classmethod
    @contextmanager
    def _temporary_registration(cls, data: Table) -> Iterator[None]:
        marks = {key: data.uns.get(key) for key in cls._MARKS}
        try:
            yield
        finally:
            for key, mark in marks.items():
                if mark is not None:
                    data.uns[key] = mark
                elif key in data.uns:
                    del data.uns[key]


def input_sizes(data: Table, setup: Setup) -> dict[str, int]:
    """The numbers of spots and genes, and of slices, batches and groups if there are any, named as in scvi-tools."""
    sizes = {"n_cells": data.n_obs, "n_vars": main_table(data, setup.modality).n_vars}
    for name, key in {"slice": setup.slice_key, "batch": setup.batch_key, "group": setup.group_key}.items():
        if key is not None:
            sizes[f"n_{name}"] = int(setup.codes(data, key).max()) + 1
    return sizes
