"""What every model offers: its domains, prediction on new slices, and saving. The work is the pipeline's."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from spotweave.data import (
    Container,
    Setup,
    Table,
    Tissue,
    check_n_jobs,
    check_sections,
    gene_names,
    main_table,
    make_writable,
    parse_budget,
    threads,
)
from spotweave.io import located_table
from spotweave.partition import EmbeddedTissue, Request
from spotweave.pipeline import Encoded, EncoderType, Fit, Header, History, PipelineSettings, SavedModel, write_model
from spotweave.result import (
    GraphEntries,
    Renames,
    Result,
    check_key,
    colors_of_largest,
    new_names,
    numbered_labels,
    numbered_levels,
    read_hints,
    with_further_colors,
)

from ._denoising import denoised_expression
from ._described import Described, OwnSpots
from ._habits import explains_habits
from ._names import MODELS, model_class
from ._registered import RegisteredModel


class DomainModel(RegisteredModel, ABC, Generic[EncoderType]):
    """The base of spotweave's models, which differ only in how they embed single spots.

    Without an argument, a method describes the model's own spots as they were trained. Data that are passed are
    embedded and labelled as new slices, unless they equal the training data.

    Attributes
    ----------
    options
        The constructor's keywords, as plain values.
    n_jobs
        Threads to use. No result depends on it.
    """

    embedding_key: ClassVar[str]
    _encoder_type: type[EncoderType]
    _fit: Fit[EncoderType] | None

    def __init__(
        self,
        adata: Container,
        options: dict[str, Any],
        *,
        n_jobs: int | None,
        table_key: str | None,
        pipeline: PipelineSettings | None,
    ) -> None:
        parse_budget(options["memory_budget"])
        RegisteredModel.__init__(self, adata, table_key)
        self._configure(options, pipeline or PipelineSettings(), n_jobs)

    @abstractmethod
    def train(self) -> None:
        """Learn the embedding."""

    @property
    def is_trained(self) -> bool:
        """Whether the model has been trained."""
        return self._fit is not None

    @property
    def history(self) -> History | None:
        """The training curves, each a table of one column."""
        return None if self._fit is None else self._fit.history

    def fit_domains(
        self,
        n_domains: int | Literal["auto"] | None = None,
        *,
        labels_key: str | None = None,
        method: str | None = None,
        smoothing: float = 1.0,
        seed: int = 0,
    ) -> Self:
        """Divide the embedding into domains. This changes only the model; call it again for another number.

        No counts are read, so trying other hints is quick. Names from an earlier `relabel` are dropped.

        Parameters
        ----------
        n_domains
            How many domains to find, or ``"auto"``. With ``labels_key`` it defaults to the number of names, and more
            adds unnamed domains.
        labels_key
            A column of ``obs`` with names for some spots, and missing values elsewhere. The domains then follow these
            hints, and get their names and colours.
        method
            ``"search"``, ``"kmeans"``, ``"mclust"`` or ``"leiden"``. None means the search, or the paper's method
            under ``preset="paper"``.
        smoothing
            For the search, a factor on the smoothing that it learns: below 1 for finer domains, above for coarser.
        seed
            Seed of the starts.
        """
        with threads(self.n_jobs):
            own = self._own.as_now()
            hints = read_hints(own.data, labels_key)
            usual_method = self._default_method if hints is None else "search"
            request = Request.of(n_domains, method or usual_method, smoothing, seed, hints)
            request.check(len(own.spots))
            self._fit = self._trained.divided(own.tissue, own.embedded, request, own.spots, self._own.judge, hints)
        return self

    def relabel(self, mapping: Renames) -> Self:
        """Rename domains, or merge them by giving them one name. This changes only the model.

        `predict` and `annotate` then give the new names, on new slices too, and `save` keeps them.

        Parameters
        ----------
        mapping
            New names by present name, such as ``{0: "white matter", 3: "L2/3", 5: "L2/3"}``. Other domains keep theirs.

        Returns
        -------
        The model.
        """
        division = self._trained.require_division()
        names = new_names(division.names, mapping, "The model")
        colors = division.colors
        if filled := with_further_colors(colors, len(names)):
            colors = tuple(colors_of_largest(names, filled, np.bincount(division.domains.labels, minlength=len(names))))
        self._fit = replace(self._trained, division=replace(division, names=tuple(names), colors=colors))
        return self

    @explains_habits
    def predict(self, adata: Container | None = None, *, soft: bool = False, **keys: Any) -> pd.Series | pd.DataFrame:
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
        names = self._trained.require_division().names
        with threads(self.n_jobs):
            described = self._describe(adata, keys)
            probabilities = self._trained.labelled(described.tissue, described.embedded).probabilities[described.spots]
        named = Result(numbered_labels(probabilities), probabilities, None, {}).named(names)
        if soft:
            return pd.DataFrame(named.probabilities, index=described.data.obs_names, columns=named.labels.categories)
        return pd.Series(named.labels, index=described.data.obs_names, name="domain")

    def get_result(self, adata: Container | None = None, **keys: Any) -> Result:
        """The labels, probabilities, confidence and parameters that `annotate` would write. Arguments as there."""
        with threads(self.n_jobs):
            return self._result(self._describe(adata, keys))

    def annotate(self, adata: Container | None = None, *, key_added: str = "domain", **keys: Any) -> None:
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
        self._trained.require_division()
        check_key(self._table(adata, keys), key_added)
        with threads(self.n_jobs):
            described = self._describe(adata, keys)
            data = described.data
            graphs = GraphEntries.build(data, described.layout)
            result = self._result(described)
            integrated = self._integrated(described) if "integrated_rep" in result.params else None
        embedding = described.embedded.embedding[described.spots]
        gene_vectors = self._gene_vectors_in(data, described.setup)

        # Nothing is written until all is computed, so an interruption leaves the data as they were.
        make_writable(data)
        result.write(data, key_added)
        graphs.write(data)
        data.obsm[result.params["use_rep"]] = embedding
        if integrated is not None:
            data.obsm[result.params["integrated_rep"]] = integrated
        if gene_vectors is not None:
            main_table(data, described.setup.modality).varm[result.params["use_rep"]] = gene_vectors

    @explains_habits
    def get_latent_representation(
        self, adata: Container | None = None, *, indices: ArrayLike | None = None, **keys: Any
    ) -> np.ndarray:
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
        with threads(self.n_jobs):
            described = self._describe(adata, keys)
        return described.embedded.embedding[described.spots[described.rows(indices)]]

    @explains_habits
    def get_integrated_representation(
        self, adata: Container | None = None, *, indices: ArrayLike | None = None, **keys: Any
    ) -> np.ndarray:
        """The embedding in which slices mix, for UMAPs and scanpy's neighbours; shape (spots, dimensions).

        It describes each spot before the smoothing, with its batch corrected. The parameters are those of
        `get_latent_representation`.
        """
        with threads(self.n_jobs):
            described = self._describe(adata, keys)
            return self._integrated(described)[described.rows(indices)]

    @explains_habits
    def get_normalized_expression(
        self,
        adata: Container | None = None,
        *,
        gene_list: Sequence[str] | None = None,
        indices: ArrayLike | None = None,
        library_size: float | Literal["latent"] | None = None,
        return_numpy: bool = False,
        **keys: Any,
    ) -> pd.DataFrame | np.ndarray:
        """Denoised expression: the counts that each spot is expected to hold, not logged.

        Parameters
        ----------
        adata
            The training data if None, or new slices.
        gene_list
            Genes to return; all that the model describes if None.
        indices
            Positions of the spots to return; all if None.
        library_size
            The total count of a spot over all genes. None means the median of the training spots, and ``"latent"``
            each spot's own.
        return_numpy
            Return an array instead of a table.
        **keys
            Keys of `setup_anndata` that differ in the new data.
        """
        with threads(self.n_jobs):
            described = self._describe(adata, keys)
            is_own = adata is None and not keys
            table = denoised_expression(self._trained, described, gene_list, indices, library_size, read_again=is_own)
        return table.to_numpy() if return_numpy else table

    def get_view_weights(self) -> pd.Series:
        """Each view's weight: 0 if it shows no spatial pattern, and at most 1, the weight of the expression."""
        in_place_of_expression = [1.0] if self.setup.layer is False else []
        weights = in_place_of_expression + [view.weight for view in self._trained.views]
        return pd.Series(weights, list(self.setup.views), float, "weight")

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
        header = Header(type(self).__name__, self.options, self.setup, self._sizes)
        data = self._own_data() if save_anndata else None
        write_model(Path(dir_path).expanduser(), prefix or "", header, self._trained, data, overwrite=overwrite)

    @classmethod
    @explains_habits
    def load(
        cls,
        dir_path: str | os.PathLike[str],
        adata: Container | Literal[False] | None = None,
        *,
        prefix: str | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Open a saved model. No code in the file is run.

        Parameters
        ----------
        dir_path
            The folder given to `save`.
        adata
            The training data. None takes the saved data, if any; False takes none. `predict` needs none.
        prefix
            The prefix given to `save`.
        n_jobs
            Threads to use, as for the constructor.
        """
        saved = SavedModel.read(Path(dir_path).expanduser(), prefix or "")
        header = saved.header
        saved_class = model_class(header.model) if header.model in MODELS.values() else cls
        if not (issubclass(saved_class, cls) and saved_class.__name__ == header.model):
            opener = "Deconvolution.load()" if header.model == "Deconvolution" else "load(), or with its own class"
            raise ValueError(f"{dir_path} holds a {header.model} model. Open it with sw.model.{opener}.")
        fit = saved.fit(saved_class._encoder_type)
        data = saved.data() if adata is None else adata
        model = saved_class.__new__(saved_class)
        model._attach(None if data is None or data is False else located_table(data, None), header.setup, header.sizes)
        model._configure(header.options, fit.settings, n_jobs)
        model._keep(fit)
        return model

    def __repr__(self) -> str:
        status = "Trained" if self.is_trained else "Not trained"
        return f"{type(self).__name__} model with {self.options}\nTraining status: {status}"

    def _configure(self, options: dict[str, Any], pipeline: PipelineSettings, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self.options = options
        self.n_jobs = n_jobs
        self._pipeline = pipeline
        self._fit = None

    def _train(self, fit_encoder: Callable[[Tissue], Encoded[EncoderType]]) -> None:
        """Read the data as they are now, and run the pipeline. An interruption leaves the model as it was."""
        data = self._own_data()
        with threads(self.n_jobs):
            tissue = Tissue.read(data, self.setup, self._budget)
            check_sections(data, self.setup, tissue.layout, tissue.expression.normalized)
            judge = self._judge(tissue)
            # A network must know of sections that no column names before it is trained.
            layout = tissue.layout if judge is None else judge.layout
            encoded = fit_encoder(tissue if layout is tissue.layout else replace(tissue, layout=layout))
            fit, embedded = Fit.fit_transform(tissue, layout, encoded, self._pipeline)
        own = OwnSpots.of(Described(data, self.setup, tissue, embedded, tissue.layout.rank), judge)
        self._keep(fit)
        self._own = own

    def _keep(self, fit: Fit[EncoderType]) -> None:
        self._fit = fit

    @property
    def _trained(self) -> Fit[EncoderType]:
        if self._fit is None:
            raise RuntimeError("Train the model first, with train().")
        return self._fit

    @property
    def _budget(self) -> int:
        return parse_budget(self.options["memory_budget"])

    @property
    def _default_method(self) -> str:
        """The method that `fit_domains` uses unless told otherwise."""
        return "search"

    @cached_property
    def _own(self) -> OwnSpots:
        """Set by training. A loaded model reads its data only when they are first needed, as labelling needs none."""
        data = self._own_data()
        tissue = self._read(data, self.setup)
        return OwnSpots.of(self._transform(data, self.setup, tissue), self._judge(tissue))

    def _judge(self, tissue: Tissue) -> EmbeddedTissue | None:
        """The tissue with vectors that are the spots' own, if this model's are not."""
        return None

    def _table(self, adata: Container | None, keys: dict[str, Any]) -> Table:
        return self._own_data() if adata is None else located_table(adata, keys.get("table_key"))

    def _describe(self, adata: Container | None, keys: dict[str, Any]) -> Described:
        """The model's own spots as they were trained, or else the data that were passed, transformed."""
        if adata is None and not keys:
            return self._own.as_now()
        data = self._table(adata, keys)
        keys = {name: key for name, key in keys.items() if name != "table_key"}
        if unknown := sorted(set(keys) - set(signature(self.setup_anndata).parameters)):
            raise TypeError(f"{unknown} are not among the keywords of setup_anndata.")
        is_own = data.n_obs > 0 and data is self.adata and not keys
        setup = self.setup if is_own else self.setup.for_new(data, **keys)
        tissue = self._read(data, setup)
        if not self._trained.was_trained_on(tissue):
            tissue.expression.check_panels(self._trained.references[0])
            check_sections(data, setup, tissue.layout, tissue.expression.normalized)
        return self._transform(data, setup, tissue)

    def _read(self, data: Table, setup: Setup) -> Tissue:
        return Tissue.read(data, setup, self._budget, self._trained.references)

    def _transform(self, data: Table, setup: Setup, tissue: Tissue) -> Described:
        return Described(data, setup, tissue, self._trained.transform(tissue), tissue.layout.rank)

    def _integrated(self, described: Described) -> np.ndarray:
        return self._trained.spatial.integration.mixed(described.embedded.unsmoothed)[described.spots]

    def _result(self, described: Described) -> Result:
        fit = self._trained
        division = fit.require_division()
        partition = division.partition
        domains = fit.domains(described.tissue, described.embedded)
        params = asdict(replace(described.setup, expression=described.tissue.expression.scale))
        params |= self.options | asdict(partition.request)
        params["model"] = type(self).__name__.lower()
        params["use_rep"] = self._embedding_key_in(described.data)
        # A single new slice is to be laid beside the several of training.
        if max(described.tissue.layout.n_batches, len(fit.training.shifts)) > 1:
            params["integrated_rep"] = f"{params['use_rep']}_integrated"
        if partition.guide is not None:
            params["spatial_strength"] = partition.guide.strength
        params["view_weights"] = self.get_view_weights().to_dict()
        if partition.request.method == "search":
            params["hops"] = partition.request.smoothing * fit.spatial.smoother.hops
        probabilities = domains.probabilities[described.spots]
        confidence = domains.confidence[described.spots]
        levels = numbered_levels(domains.levels, described.spots)
        result = Result(numbered_labels(probabilities), probabilities, confidence, params, partition.scores, levels)
        return result.named(division.names, with_further_colors(division.colors, len(division.names)))

    def _embedding_key_in(self, data: Table) -> str:
        """Where the embedding goes in these data."""
        return self.embedding_key

    def _gene_table(self, values: np.ndarray, genes: np.ndarray) -> pd.DataFrame:
        """Values for some columns of the expression, as a table named by gene."""
        return pd.DataFrame(values, index=self._trained.references[0].names[genes])

    def _gene_vectors_in(self, data: Table, setup: Setup) -> np.ndarray | None:
        """The gene embedding, if the model has one, with a row for each gene of the data."""
        if not hasattr(self, "get_gene_embedding") or setup.layer is False:
            return None
        vectors = self.get_gene_embedding()
        names = gene_names(main_table(data, setup.modality).var)
        return vectors[~vectors.index.duplicated()].reindex(names, fill_value=0).to_numpy(np.float32)


@explains_habits
def load(
    dir_path: str | os.PathLike[str],
    adata: Container | Literal[False] | None = None,
    *,
    prefix: str | None = None,
    n_jobs: int | None = None,
) -> DomainModel:
    """Open a saved model of any class; see `DomainModel.load`."""
    return DomainModel.load(dir_path, adata, prefix=prefix, n_jobs=n_jobs)
