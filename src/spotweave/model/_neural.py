"""The base of the models that are scvi-tools models too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from anndata import AnnData
from scvi.model.base import BaseModelClass
from scvi.module.base import BaseModuleClass

from spotweave.data import Setup, Table, Tissue, make_writable
from spotweave.partition import EmbeddedTissue
from spotweave.pipeline import EncoderType, Fit, closed_form

from ._base import DomainModel
from ._manager import build_manager
from ._registered import input_sizes


class NeuralModel(DomainModel[EncoderType], BaseModelClass):
    """A `DomainModel` whose encoder is a network, and whose data are registered with scvi-tools.

    Attributes
    ----------
    module
        The trained network, on the CPU. It is None before training, which is when the genes are chosen.
    """

    _MARKS: ClassVar[tuple[str, ...]] = ("_scvi_uuid", "_scvi_manager_uuid")
    module: BaseModuleClass | None = None
    device = "cpu"

    def _attach(self, data: Table | None, setup: Setup, sizes: dict[str, int]) -> None:
        if data is not None:
            make_writable(data)
        manager = build_manager(AnnData() if data is None else data, setup, sizes, type(self).__name__)
        # Given the data themselves, scvi-tools would keep them in memory for the life of the class.
        BaseModelClass.__init__(self, registry=manager.registry)
        self._adata_manager = None if data is None else manager
        super()._attach(data, setup, sizes)

    def _keep(self, fit: Fit[EncoderType]) -> None:
        self.module = fit.encoder.module()  # type: ignore[attr-defined]
        self.is_trained_ = True
        self.history_ = fit.history
        super()._keep(fit)

    def _judge(self, tissue: Tissue) -> EmbeddedTissue:
        return closed_form(tissue, self._pipeline)

    @classmethod
    def _register(cls, data: Table, setup: Setup) -> None:
        cls.register_manager(build_manager(data, setup, input_sizes(data, setup), cls.__name__))

    @classmethod
    def _registered_setup(cls, data: Table) -> Setup:
        return Setup(**cls._get_most_recent_anndata_manager(data, required=True).registry["setup_args"])

    @classmethod
    @contextmanager
    def _temporary_registration(cls, data: Table) -> Iterator[None]:
        managers = dict(cls._setup_adata_manager_store)
        try:
            with super()._temporary_registration(data):
                yield
        finally:
            cls._setup_adata_manager_store = managers


def plan_changes(early_stopping: bool | None, usual_tolerance: float, **given: Any) -> dict[str, Any]:
    """The keywords of ``train`` that were given, with scvi-tools' ``early_stopping`` turned into a tolerance."""
    changes = {name: value for name, value in given.items() if value is not None}
    if early_stopping is None:
        return changes
    tolerance = changes.setdefault("tolerance", usual_tolerance if early_stopping else 0.0)
    if bool(tolerance) != bool(early_stopping):
        raise ValueError(f"early_stopping={early_stopping} contradicts tolerance={tolerance}. Pass only one of them.")
    return changes
