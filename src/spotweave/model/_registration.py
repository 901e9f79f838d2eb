"""Registration with scvi-tools that leaves the user's data alone."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, NoReturn, Self

import rich.pretty  # noqa: F401 (scvi-tools uses this submodule without importing it)
from scvi.data import AnnDataManager, AnnDataManagerValidationCheck
from scvi.data.fields import BaseAnnDataField
from scvi.model.base import BaseModelClass

from spotweave.data import Setup, main_table, make_writable
from spotweave.io import located_table


class InputField(BaseAnnDataField):
    """Records where an input lives and how large it is.

    scvi-tools' own fields replace ``X`` and write columns into ``obs``; `Setup` has already made the checks.
    """

    is_empty = False

    def __init__(self, name: str, attribute: str, key: str | None, sizes: dict[str, int]) -> None:
        self._name, self._attribute, self._key, self._sizes = name, attribute, key, sizes

    @property
    def registry_key(self) -> str:
        return self._name

    @property
    def attr_name(self) -> str:
        return self._attribute

    @property
    def attr_key(self) -> str | None:
        return self._key

    def validate_field(self, adata: Any) -> None:
        return None

    def register_field(self, adata: Any) -> dict[str, int]:
        return self._sizes

    def transfer_field(self, state_registry: dict[str, int], adata_target: Any, **kwargs: Any) -> dict[str, int]:
        return state_registry

    def get_summary_stats(self, state_registry: dict[str, int]) -> dict[str, int]:
        return state_registry

    def view_state_registry(self, state_registry: dict[str, int]) -> None:
        return None


def register(data: Any, setup: Setup, model_name: str) -> AnnDataManager:
    """A manager that has registered the inputs that ``setup`` names."""
    sizes = {"n_cells": data.n_obs, "n_vars": main_table(data, setup.modality).n_vars}
    fields = [
        InputField("X", "layers" if setup.layer else "X", setup.layer or None, sizes),
        InputField("spatial", "obsm", setup.spatial_key, {}),
    ]
    for name, key in {"slice": setup.slice_key, "batch": setup.batch_key, "group": setup.group_key}.items():
        if key is not None:
            fields.append(InputField(name, "obs", key, {f"n_{name}": int(setup.codes(data, key).max()) + 1}))
    method = "setup_mudata" if hasattr(data, "mod") else "setup_anndata"
    arguments = {"model_name": model_name, "setup_method_name": method, "setup_args": asdict(setup)}
    make_writable(data)
    manager = AnnDataManager(fields, arguments, AnnDataManagerValidationCheck(check_fully_paired_mudata=False))
    manager.register_fields(data)
    return manager


class RegisteredModel(BaseModelClass):
    """scvi-tools' model class, with our registration in place of its own.

    Attributes
    ----------
    setup
        Where the inputs are.
    """

    def __init__(self, adata: Any = None, registry: dict[str, Any] | None = None) -> None:
        super().__init__(adata, registry)
        self.setup = Setup(**self.registry_["setup_args"])
        # scvi-tools keeps a class-level reference for each instance, which would hold the data in memory for good.
        self._per_instance_manager_store.pop(self.id, None)

    @classmethod
    def setup_anndata(
        cls,
        adata: Any,
        *,
        layer: str | Literal[False] | None = None,
        slice_key: str | Literal[False] | None = None,
        batch_key: str | Literal[False] | None = None,
        group_key: str | None = None,
        spatial_key: str = "spatial",
        graph_key: str | None = None,
        expression: Literal["counts", "log", "scaled", "protein", "chromatin"] | None = None,
        views: str | Sequence[str] | Mapping[str, str] | None = None,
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
            Column of ``obs`` that groups slices (by donor, say), for STHGCL's triplets across slices.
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
        data = located_table(adata, table_key)
        keys = {"layer": layer, "group_key": group_key, "spatial_key": spatial_key, "graph_key": graph_key}
        setup = Setup.resolve(
            data,
            slice_key=slice_key,
            batch_key=batch_key,
            views=views,
            modality=modality,
            expression=expression,
            **keys,
        )
        cls.register_manager(register(data, setup, cls.__name__))

    @classmethod
    def setup_mudata(cls, mdata: Any, **options: Any) -> None:
        """Set up a MuData: one modality is the expression and the rest are views. Options as in `setup_anndata`."""
        cls.setup_anndata(mdata, **options)

    @classmethod
    def from_data(cls, data: Any, keys: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """Set up the data with ``keys`` and build a model with ``options``, leaving no registration behind.

        scvi-tools' registration writes into ``uns`` and keeps the data in memory for the life of the class.
        """
        marks = {key: data.uns.get(key) for key in ("_scvi_uuid", "_scvi_manager_uuid")}
        managers = dict(cls._setup_adata_manager_store)
        try:
            cls.setup_anndata(data, **keys)
            return cls(data, **options)
        finally:
            cls._setup_adata_manager_store = managers
            for key, mark in marks.items():
                if mark is not None:
                    data.uns[key] = mark
                elif key in data.uns:
                    del data.uns[key]

    def _attach(self, data: Any) -> None:
        """Give a loaded model its data."""
        self._adata = located_table(data, None)
        self._adata_manager = register(self._adata, self.setup, type(self).__name__)

    def _own_data(self) -> Any:
        if self.adata is None:
            raise ValueError("This model was loaded without its data. Pass them to load(), or new data to predict().")
        return self.adata

    def view_anndata_setup(self, adata: Any = None, hide_state_registries: bool = False) -> None:
        """Print where the model finds its inputs."""
        if self.adata is None:
            self.view_setup_method_args()
        else:
            self.adata_manager.view_registry(hide_state_registries=hide_state_registries)

    @classmethod
    def _unsupported(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available in spotweave."""
        raise NotImplementedError(
            f"This scvi-tools method does not apply to {cls.__name__}. Use predict() for new data, load() and "
            "view_anndata_setup() for a saved model, and train(accelerator=...) to choose a device."
        )

    convert_legacy_save = view_setup_args = load_registry = view_registry = to_device = _unsupported
    transfer_fields = get_anndata_manager = get_from_registry = data_registry = get_var_names = _unsupported
    deregister_manager = update_setup_method_args = differential_abundance = _unsupported
    setup_annbatch = _validate_anndata = _unsupported
    device = "cpu"  # Whatever trained it, a model is held in NumPy arrays.
