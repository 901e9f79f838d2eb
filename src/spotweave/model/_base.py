"""What every model shares: registration, domains, prediction, saving."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, Self

import numpy as np
import pandas as pd
from scvi.model.base import BaseModelClass

from spotweave.data import Reference, Setup, Tissue, main_table, parse_budget
from spotweave.domains import (
    Classifier,
    Domains,
    Smoother,
    as_labels,
    check_key,
    check_request,
    find_domains,
    write_domains,
)
from spotweave.io import located_table
from spotweave.spectral import Projection, View

from ._fields import register
from ._storage import read_model, read_saved_data, write_model


class DomainModel(BaseModelClass):
    """The base of spotweave's models.

    A subclass supplies an embedding: it implements ``train`` (which starts with `_read_training_data` and ends
    with `_finish_training`), `_embed` and `_denoise`, and keeps all that it learns in ``fitted_``. It sees only a
    `Tissue`, whose spots are in canonical order.

    Attributes
    ----------
    options
        The constructor's keywords, as plain values.
    fitted_
        What training learned: arrays, numbers and text, in dictionaries that may nest.
    """

    embedding_key: ClassVar[str]

    def __init__(self, adata: Any, **options: Any) -> None:
        super().__init__(located_table(adata, options.pop("table_key", None)))
        parse_budget(options["memory_budget"])
        self._start(options)

    def _start(self, options: dict[str, Any]) -> None:
        self.options = options
        self.setup = Setup(**self.registry_["setup_args"])
        self.fitted_: dict[str, Any] = {}
        self._references: list[Reference] = []
        self._views: list[View] = []
        self._tissue: Tissue | None = None
        self._fingerprint = ""
        self._latent = self._view_features = np.empty((0, 0), np.float32)
        self._smoother: Smoother
        self._last_field: tuple[tuple[str, float], np.ndarray] | None = None
        self._domains: Domains | None = None
        self._domain_params: dict[str, Any] = {}
        self._model_summary_string = f"{type(self).__name__} model with {options}"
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
        expression: Literal["counts", "log", "scaled"] | None = None,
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
            The scale of the expression; None detects it.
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

    @abstractmethod
    def _embed(self, tissue: Tissue) -> np.ndarray:
        """The embedding of new spots, shape (spots, dimensions), without changing the model."""

    @abstractmethod
    def _denoise(self, tissue: Tissue, latent: np.ndarray, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Expected counts at the median library size, shape (rows, genes), given the embedding of all spots."""

    @property
    def _default_method(self) -> str:
        """The domain method that `fit_domains` uses unless told otherwise."""
        return "search"

    @property
    def _denoised_genes(self) -> np.ndarray:
        """Positions, among the expression's columns, of the genes that `_denoise` can give."""
        return np.flatnonzero(self._references[0].weights)

    def _read_training_data(self) -> Tissue:
        """Check and read the data as they are now."""
        return Tissue.read(self._own_data(), self.setup, parse_budget(self.options["memory_budget"]))

    def _finish_training(
        self, tissue: Tissue, latent: np.ndarray, fitted: dict[str, Any], gene_weights: np.ndarray, history: Any
    ) -> None:
        """Keep the outcome. ``gene_weights`` says how much the model relies on each column of the expression."""
        if not np.isfinite(latent).all():
            raise FloatingPointError("Training diverged to NaN. Train again with a lower learning rate.")
        layout, latent = tissue.layout, latent.astype(np.float32, copy=False)
        fits = [View.fit_transform(view, latent, layout) for view in tissue.views.values()]
        views, view_features = [view for view, _ in fits], np.hstack([latent[:, :0], *(values for _, values in fits)])
        smoother, field = Smoother.fit(np.hstack([latent, view_features]) if views else latent, layout)
        references = [tissue.expression.reference(gene_weights)] + [
            values.reference(view.projection.weights(len(values.names)))
            for values, view in zip(tissue.views.values(), views, strict=True)
        ]
        # Nothing is stored until all is computed, so an interruption leaves the model as it was.
        self._fingerprint, self._tissue, self._references = tissue.fingerprint, tissue, references
        self._latent, self.fitted_, self.history_ = latent, fitted, history
        self._views, self._view_features = views, view_features
        self._smoother, self._last_field = smoother, ((tissue.fingerprint, 1.0), field)
        self._domains, self.is_trained_ = None, True

    def _own_data(self) -> Any:
        if self.adata is None:
            raise ValueError("This model was loaded without data. Pass the data to this method, or to load().")
        return self.adata

    def _embedded(
        self, adata: Any = None, table_key: str | None = None, **keys: Any
    ) -> tuple[Any, Setup, Tissue, np.ndarray]:
        """The data, their keys, the checked tissue and its embedding. Training spots keep their trained embedding."""
        self._check_if_trained(warn=False, message="Train the model first, with train().")
        data = self._own_data() if adata is None else located_table(adata, table_key)
        setup = self.setup if data is self.adata and not keys else self.setup.for_new(data, **keys)
        if adata is None and self._tissue is not None and self._tissue.layout.describes(data, setup):
            return data, setup, self._tissue, self._latent
        tissue = Tissue.read(data, setup, parse_budget(self.options["memory_budget"]), self._references)
        trained_on = tissue.fingerprint == self._fingerprint
        if adata is None and trained_on:
            self._tissue = tissue
        return data, setup, tissue, self._latent if trained_on else self._embed(tissue)

    def _with_views(self, tissue: Tissue, latent: np.ndarray) -> np.ndarray:
        """The embedding with the components of each view beside it."""
        if not self._views:
            return latent
        if tissue.fingerprint == self._fingerprint:
            return np.hstack([latent, self._view_features])
        views = zip(self._views, tissue.views.values(), strict=True)
        return np.hstack([latent, *(view.transform(values, tissue.layout) for view, values in views)])

    def _field(self, tissue: Tissue, latent: np.ndarray, smoothing: float = 1.0) -> np.ndarray:
        """The smooth field that the search divides. The last one is kept, so another K costs only the search."""
        if self._last_field is None or self._last_field[0] != (tissue.fingerprint, smoothing):
            new = tissue.fingerprint != self._fingerprint
            field = self._smoother.transform(
                self._with_views(tissue, latent), tissue.layout, new=new, smoothing=smoothing
            )
            self._last_field = (tissue.fingerprint, smoothing), field
        return self._last_field[1]

    def _representation(self, tissue: Tissue, latent: np.ndarray) -> np.ndarray:
        """The embedding that users get, in canonical order."""
        return self._with_views(tissue, latent)

    def _domain_input(self, tissue: Tissue, latent: np.ndarray, params: dict[str, Any]) -> np.ndarray:
        if params["method"] == "search":
            return self._field(tissue, latent, params["smoothing"])
        return self._representation(tissue, latent)

    def get_latent_representation(self, adata: Any = None, *, indices: Any = None, **keys: Any) -> np.ndarray:
        """The embedding of each spot, shape (spots, dimensions), with any views fused in.

        Parameters
        ----------
        adata
            The training data if None, or new slices.
        indices
            Positions of the spots to return; all if None.
        **keys
            Keys of `setup_anndata` that differ in the new data.
        """
        _, _, tissue, latent = self._embedded(adata, **keys)
        rank = tissue.layout.rank
        return self._representation(tissue, latent)[rank if indices is None else rank[indices]]

    def get_normalized_expression(
        self, adata: Any = None, *, gene_list: Sequence[str] | None = None, indices: Any = None
    ) -> pd.DataFrame:
        """Denoised expression: the counts expected at the median library size, not logged.

        Parameters
        ----------
        adata
            The training data if None, or new slices.
        gene_list
            Genes to return; all that the model describes if None.
        indices
            Positions of the spots to return; all if None.
        """
        data, _, tissue, latent = self._embedded(adata)
        genes, names = self._denoised_genes, self._references[0].names
        if gene_list is not None:
            wanted = pd.Series([gene_list] if isinstance(gene_list, str) else list(gene_list), dtype=object)
            found = wanted.map(dict(zip(names[genes][::-1], genes[::-1], strict=True)))
            if found.isna().any():
                raise ValueError(
                    f"The model does not describe the genes {wanted[found.isna()].tolist()}. "
                    "Check their names, or train on more genes (n_genes=)."
                )
            genes = found.to_numpy(int)
        rows = np.arange(data.n_obs)[slice(None) if indices is None else indices]
        if (size := 4 * len(rows) * len(genes)) > tissue.budget:
            raise ValueError(
                f"{len(rows)} spots x {len(genes)} genes would take {size / 1e9:.2g} GB, more than memory_budget. "
                "Ask for fewer with gene_list= or indices=."
            )
        values = self._denoise(tissue, latent, tissue.layout.rank[rows], genes)
        return pd.DataFrame(values, index=data.obs_names[rows], columns=names[genes], copy=False)

    def _gene_frame(self, values: np.ndarray, genes: np.ndarray) -> pd.DataFrame:
        """Values for some genes as a table named by gene."""
        return pd.DataFrame(values, index=self._references[0].names[genes])

    def fit_domains(
        self, n_domains: int | Literal["auto"], *, method: str | None = None, smoothing: float = 1.0, seed: int = 0
    ) -> Self:
        """Divide the embedding into domains. This changes only the model; call it again for another number.

        Parameters
        ----------
        n_domains
            How many domains to find, or ``"auto"``.
        method
            ``"search"``, ``"kmeans"``, ``"mclust"`` or ``"leiden"``. None means the search, or the paper's method
            under ``preset="paper"``.
        smoothing
            For the search, a factor on the smoothing that it learns: below 1 for finer domains, above for coarser.
        seed
            Seed of the starts.
        """
        _, _, tissue, latent = self._embedded()
        params = {"method": method or self._default_method, "smoothing": smoothing, "seed": seed}
        check_request(n_domains, params["method"], smoothing, len(latent), seed)
        field = self._domain_input(tissue, latent, params)
        domains = find_domains(field, n_domains, method=params["method"], seed=seed)
        self._domains, self._domain_params = domains, params | {"fitted_on": tissue.fingerprint}
        return self

    def _domains_of(self, tissue: Tissue, latent: np.ndarray) -> Domains:
        if self._domains is None:
            raise RuntimeError("The model has no domains yet. Call fit_domains() first.")
        if tissue.fingerprint == self._domain_params["fitted_on"]:
            return self._domains
        return Domains.assign(self._domains.classifier, self._domain_input(tissue, latent, self._domain_params))

    def predict(self, adata: Any = None, *, soft: bool = False, **keys: Any) -> pd.Series | pd.DataFrame:
        """The domain of each spot.

        Parameters
        ----------
        adata
            The training data if None, or new slices, whose genes are matched by name.
        soft
            Return the probability of every domain instead.
        **keys
            Keys of `setup_anndata` that differ in the new data, such as ``slice_key`` or ``layer``.
        """
        data, _, tissue, latent = self._embedded(adata, **keys)
        probabilities = self._domains_of(tissue, latent).probabilities[tissue.layout.rank]
        labels = pd.Series(as_labels(probabilities), index=data.obs_names, name="domain")
        return pd.DataFrame(probabilities, index=data.obs_names, columns=labels.cat.categories) if soft else labels

    def annotate(self, adata: Any = None, *, key_added: str = "domain", **keys: Any) -> None:
        """Write domains, confidence, probabilities, embedding and graph into the data, as `spotweave.tl.domains` does.

        Parameters
        ----------
        adata
            The training data if None, or new slices.
        key_added
            The name of the results.
        **keys
            Keys of `setup_anndata` that differ in the new data.
        """
        data, setup, tissue, latent = self._embedded(adata, **keys)
        check_key(data, key_added)
        domains = self._domains_of(tissue, latent)
        setup = replace(setup, expression=tissue.expression.scale)
        params = asdict(setup) | self.options | self._domain_params
        params |= {"model": type(self).__name__.lower(), "use_rep": self.embedding_key, "fitted_on": None}
        if params["method"] == "search":
            params["hops"] = params["smoothing"] * self._smoother.hops
        embedding = self._representation(tissue, latent)[tissue.layout.rank]
        genes = None
        if hasattr(self, "get_gene_embedding") and setup.layer is not False:
            table, vectors = main_table(data, setup.modality), self.get_gene_embedding()
            vectors = vectors[~vectors.index.duplicated()].reindex(table.var_names, fill_value=0)
            genes = table, vectors.to_numpy(np.float32)
        write_domains(data, key_added, domains, tissue.layout, params, embedding=embedding)
        if genes is not None:
            genes[0].varm[self.embedding_key] = genes[1]

    def save(
        self,
        dir_path: str | os.PathLike[str],
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
    ) -> None:
        """Save the model as ``model.h5`` in a folder.

        Parameters
        ----------
        dir_path
            The folder.
        prefix
            Text to put before the file names.
        overwrite
            Replace a model that is already there.
        save_anndata
            Save the data too.
        """
        self._check_if_trained(warn=False, message="Train the model before saving it.")
        header = {"model": type(self).__name__, "options": self.options, "registry": self.registry_}
        header |= {
            "fingerprint": self._fingerprint,
            "domain_params": self._domain_params,
        }
        state = {
            "fitted": self.fitted_,
            "latent": self._latent,
            "smoother": vars(self._smoother),
            "view_features": self._view_features,
            "history": self.history_,
            "references": {str(i): vars(reference) for i, reference in enumerate(self._references)},
            "views": {str(i): asdict(view) for i, view in enumerate(self._views)},
            "domains": self._domains and vars(self._domains) | {"classifier": vars(self._domains.classifier)},
        }
        data = self._own_data() if save_anndata else None
        write_model(Path(dir_path), prefix or "", header, state, data, overwrite=overwrite)

    @classmethod
    def load(cls, dir_path: str | os.PathLike[str], adata: Any = None, *, prefix: str | None = None) -> Self:
        """Open a saved model. No code in the file is run.

        Parameters
        ----------
        dir_path
            The folder given to `save`.
        adata
            The training data. None takes the saved data, if any; False takes none. `predict` needs none.
        prefix
            The prefix given to `save`.
        """
        import spotweave.model

        header, state = read_model(dir_path, prefix or "")
        saved = getattr(spotweave.model, header["model"]) if header["model"] in spotweave.model.__all__ else cls
        if not (isinstance(saved, type) and issubclass(saved, cls) and saved.__name__ == header["model"]):
            raise ValueError(f"{dir_path} holds a {header['model']} model. Open it with sw.model.load().")
        model = saved.__new__(saved)
        BaseModelClass.__init__(model, registry=header["registry"])
        model._start(header["options"])
        model.fitted_, model._latent, model.history_ = state["fitted"], state["latent"], state["history"]
        model._fingerprint, model._domain_params = header["fingerprint"], header["domain_params"]
        model._references = [Reference(**state["references"][str(i)]) for i in range(len(state["references"]))]
        views = (state["views"][str(i)] for i in range(len(state["views"])))
        model._views = [View(**view | {"projection": Projection(**view["projection"])}) for view in views]
        model._view_features, model._smoother = state["view_features"], Smoother(**state["smoother"])
        if domains := state["domains"]:
            model._domains = Domains(**domains | {"classifier": Classifier(**domains["classifier"])})
        model.is_trained_ = True
        data = read_saved_data(dir_path, prefix or "", header) if adata is None else adata
        if data is not None and data is not False:
            model._adata = located_table(data, None)
            model._adata_manager = register(model._adata, model.setup, saved.__name__)
        return model

    def view_anndata_setup(self, adata: Any = None, hide_state_registries: bool = False) -> None:
        """Print where the model finds its inputs."""
        import rich.pretty  # noqa: F401 (scvi-tools uses this submodule without importing it)

        self._own_data()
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
    device = "cpu"  # Whatever trained it, a model is held in NumPy arrays.


def load(dir_path: str | os.PathLike[str], adata: Any = None, *, prefix: str | None = None) -> DomainModel:
    """Open a saved model of any class; see `DomainModel.load`."""
    return DomainModel.load(dir_path, adata, prefix=prefix)
