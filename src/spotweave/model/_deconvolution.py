"""The model of cell types."""

import os
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from spotweave.data import (
    DEFAULT_BUDGET,
    Container,
    Setup,
    Table,
    check_n_jobs,
    main_table,
    parse_budget,
    threads,
)
from spotweave.deconvolve import (
    SOURCES,
    Cells,
    DeconvolutionSettings,
    Deconvolver,
    Estimate,
    learn_profiles,
    read_tissue,
)
from spotweave.io import located_table
from spotweave.messages import announce, option
from spotweave.pipeline import Header, SavedModel, write_model
from spotweave.result import PROPORTIONS_KEY, CellTypes, read_column, recorded_params

from ._habits import explains_habits
from ._registered import RegisteredModel

_MOST_CELLS = 200


class Deconvolution(RegisteredModel):
    """Each spot's cell types, from a single-cell reference.

    A spot's counts are a mixture of the reference's types. The model learns how well the tissue's platform captures
    each gene, allows for the size of each type, and lets a spot's neighbours and domain inform it.

    Parameters
    ----------
    adata
        Data registered with `setup_anndata`. Views and batches play no part.
    reference
        Single cells of the same tissue, as counts or log-normalised counts.
    cell_type_key
        The column of the reference's ``obs`` with the types. Cells without one are left out.
    reference_layer
        The reference's layer with counts; None for ``X``.
    domain_key
        A column of domains that inform their spots. None takes ``"domain"`` if spotweave found those without a
        reference; False takes none.
    cells_per_spot
        The cells in a typical spot, such as 1 for segmented cells. None estimates it.
    memory_budget
        Bounds the chunks in which the expression is read.
    n_jobs
        Threads to use; -1 for all cores. None means as many as NumPy may use, up to 8. No result depends on it.
    table_key
        The table of a SpatialData that has several.
    settings
        Other constants, for those who study the method itself.

    Examples
    --------
    >>> sw.model.Deconvolution.setup_anndata(adata)
    >>> model = sw.model.Deconvolution(adata, reference, cell_type_key="cell_type")
    >>> model.train()
    >>> proportions = model.get_proportions()
    """

    _cells: Cells | None
    _fit: Deconvolver | None
    _own: CellTypes | None

    @explains_habits
    def __init__(
        self,
        adata: Container,
        reference: AnnData,
        *,
        cell_type_key: str = "cell_type",
        reference_layer: str | None = None,
        domain_key: str | Literal[False] | None = None,
        cells_per_spot: float | None = None,
        memory_budget: int | str = DEFAULT_BUDGET,
        n_jobs: int | None = None,
        table_key: str | None = None,
        settings: DeconvolutionSettings | None = None,
    ) -> None:
        super().__init__(adata, table_key)
        if not (cells_per_spot is None or (isinstance(cells_per_spot, Real) and 1 <= cells_per_spot <= _MOST_CELLS)):
            raise ValueError(
                f"{option('cells_per_spot', cells_per_spot)} is not a number from 1 to {_MOST_CELLS}. "
                "Leave it out to have it estimated."
            )
        if domain_key:
            read_column(self._own_data(), domain_key)
        options = {
            "cell_type_key": cell_type_key,
            "domain_key": domain_key,
            "cells_per_spot": cells_per_spot,
            "memory_budget": memory_budget,
        }
        self._configure(options, settings or DeconvolutionSettings(), n_jobs)
        with threads(n_jobs):
            self._cells = Cells.read(reference, str(cell_type_key), reference_layer, memory_budget)

    @property
    def is_trained(self) -> bool:
        """Whether `train` has run."""
        return self._fit is not None

    @property
    def cells_per_spot(self) -> float:
        """The cells in a typical spot, as given or estimated."""
        return self._trained.numbers.cells_per_spot

    @explains_habits
    def train(self) -> None:
        """Learn the profiles, the capture rates and the prior, and deconvolve the model's own spots."""
        if self._cells is None:
            raise RuntimeError("A loaded model holds no reference cells. Build a new model to train again.")
        data = self._own_data()
        domain_key = self.options["domain_key"]
        if domain_key is None:
            domain_key = _found_domains(data)
        with threads(self.n_jobs), announce("Deconvolving"):
            tissue = read_tissue(data, self.setup, self._budget)
            var = main_table(data, self.setup.modality).var
            genes, _, profiles = learn_profiles(tissue, var, self._cells, self._settings)
            domains = _domain_codes(data, domain_key)
            self._fit, estimate = Deconvolver.fit_transform(
                tissue, genes, profiles, self._settings, domains=domains, cells_per_spot=self.options["cells_per_spot"]
            )
        self.options["domain_key"] = domain_key
        self._own = self._as_result(data, estimate)

    def get_proportions(self, adata: Container | None = None, **keys: Any) -> pd.DataFrame:
        """Each type's share of each spot's cells. A spot without counts gets the shares of its surroundings.

        Parameters
        ----------
        adata
            Other data from the same platform. None means the model's own spots, as they were trained.
        **keys
            Keywords of `setup_anndata`, where those data differ from the model's own.
        """
        return self._describe(adata, keys).proportions.copy()

    def get_uncertainty(self, adata: Container | None = None, **keys: Any) -> pd.DataFrame:
        """The posterior standard deviation of each proportion. The arguments are those of `get_proportions`."""
        return self._describe(adata, keys).deviations.copy()

    def get_unexplained(self, adata: Container | None = None, **keys: Any) -> pd.Series:
        """The share of each spot's counts that a type outside the reference explains better than those in it.

        The arguments are those of `get_proportions`. `get_genes` shows what that type expresses.
        """
        return self._describe(adata, keys).unexplained.copy()

    def predict(self, adata: Container | None = None, **keys: Any) -> pd.Series:
        """The main type of each spot, which is the label of a single cell. The arguments are as `get_proportions`."""
        return self._describe(adata, keys).labels

    def get_genes(self) -> pd.DataFrame:
        """A row for each gene that is used, with the genes that the reference explains least at the top.

        ``capture_rate`` is the gene's rate in the tissue over that in the reference, relative to the median gene.
        ``unexplained`` is what it adds to the divergence of the unknown type from the most similar known one.
        """
        fit = self._trained
        rates = fit.platform.rates
        columns = {"capture_rate": rates / np.median(rates), "unexplained": fit.unknown.excess(fit.platform.mixture)}
        return pd.DataFrame(columns, fit.expression.names[fit.genes]).sort_values("unexplained", ascending=False)

    def annotate(self, adata: Container | None = None, *, key_added: str = "cell_type", **keys: Any) -> None:
        """Write the results that :func:`~spotweave.tl.deconvolve` lists into the model's own data, or into others."""
        data = self._own_data() if adata is None else located_table(adata, keys.get("table_key"))
        self._describe(adata, keys).write(data, key_added)

    def save(self, dir_path: str | os.PathLike[str], prefix: str | None = None, overwrite: bool = False) -> None:
        """Save the model as ``model.h5`` in a folder. It holds the profiles, and neither the spots nor the cells.

        Parameters
        ----------
        dir_path
            The folder.
        prefix
            Text to put before the file's name.
        overwrite
            Replace a model that is already there.
        """
        header = Header(type(self).__name__, self.options, self.setup, self._sizes)
        write_model(Path(dir_path).expanduser(), prefix or "", header, self._trained, None, overwrite=overwrite)

    @classmethod
    @explains_habits
    def load(
        cls,
        dir_path: str | os.PathLike[str],
        adata: Container | None = None,
        *,
        prefix: str | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Open a saved model. No code in the file is run, and the reference is not needed.

        Parameters
        ----------
        dir_path, prefix
            As given to `save`.
        adata
            The data that the methods describe when they are given none.
        n_jobs
            Threads to use, as for the constructor.
        """
        saved = SavedModel.read(Path(dir_path).expanduser(), prefix or "")
        header = saved.header
        if header.model != cls.__name__:
            raise ValueError(f"{dir_path} holds a {header.model} model. Open it with sw.model.load().")
        fit = saved.state(Deconvolver)
        model = cls.__new__(cls)
        model._attach(None if adata is None else located_table(adata, None), header.setup, header.sizes)
        model._configure(header.options, fit.platform.settings, n_jobs)
        model._fit = fit
        return model

    def __repr__(self) -> str:
        return f"Deconvolution model with {self.options}\nTraining status: {'Trained' if self._fit else 'Not trained'}"

    def _configure(self, options: dict[str, Any], settings: DeconvolutionSettings, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self.options = options
        self.n_jobs = n_jobs
        self._budget = parse_budget(options["memory_budget"])
        self._settings = settings
        self._cells = None
        self._fit = None
        self._own = None

    @property
    def _trained(self) -> Deconvolver:
        if self._fit is None:
            raise RuntimeError("Train the model first, with train().")
        return self._fit

    def _describe(self, adata: Container | None, keys: dict[str, Any]) -> CellTypes:
        """The model's own spots as they were trained, or else the data that were passed, transformed."""
        fit = self._trained
        if adata is None and not keys and self._own is not None:
            return self._own
        data = self._own_data() if adata is None else located_table(adata, keys.get("table_key"))
        setup = self._setup_of(data, {name: key for name, key in keys.items() if name != "table_key"})
        domain_key = self.options["domain_key"]
        with threads(self.n_jobs), announce("Deconvolving"):
            tissue = read_tissue(data, setup, self._budget, fit.expression)
            estimate = fit.transform(tissue, _domain_codes(data, domain_key in data.obs and domain_key))
        return self._as_result(data, estimate)

    def _setup_of(self, data: Table, keys: dict[str, Any]) -> Setup:
        return replace(self.setup, views={}).for_new(data, **keys)

    def _as_result(self, data: Table, estimate: Estimate) -> CellTypes:
        fit = self._trained
        names = pd.Index(fit.platform.profiles.names, dtype=object)
        params = {
            "domain_key": self.options["domain_key"],
            "cells_per_spot": self.cells_per_spot,
            "n_genes": len(fit.genes),
            "prior_weights": dict(zip(SOURCES, fit.prior_weights.tolist(), strict=True)),
            "unexplained_genes": self.get_genes().index[:10].tolist(),
        }
        return CellTypes(
            proportions=pd.DataFrame(estimate.proportions, data.obs_names, names, copy=False),
            deviations=pd.DataFrame(estimate.deviations, data.obs_names, names, copy=False),
            unexplained=pd.Series(estimate.unexplained, data.obs_names),
            params=params,
        )


def _found_domains(data: Table) -> str | Literal[False]:
    """The usual column of domains, unless those came from proportions, which would then confirm themselves."""
    params = recorded_params(data, "domain")
    is_usable = "domain" in data.obs and params and PROPORTIONS_KEY not in params.get("views", {})
    return "domain" if is_usable else False


def _domain_codes(data: Table, key: str | Literal[False]) -> np.ndarray | None:
    return read_column(data, key).codes if key else None
