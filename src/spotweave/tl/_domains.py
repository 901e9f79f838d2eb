"""Finding domains in one call."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from anndata import AnnData

from spotweave.data import Container, Views
from spotweave.io import located_table
from spotweave.model import DomainModel, model_class
from spotweave.partition import Request
from spotweave.result import check_key, read_hints

from ._restrict import Restriction, RestrictTo

if TYPE_CHECKING:
    from spotweave.model import Deconvolution


def domains(
    data: Container,
    n_domains: int | Literal["auto"] | None = None,
    *,
    labels_key: str | None = None,
    model: str = "spectral",
    layer: str | Literal[False] | None = None,
    slice_key: str | Literal[False] | None = None,
    batch_key: str | Literal[False] | None = None,
    group_key: str | None = None,
    spatial_key: str = "spatial",
    graph_key: str | None = None,
    expression: Literal["counts", "log", "scaled", "protein", "chromatin"] | None = None,
    views: Views | None = None,
    reference: "AnnData | Deconvolution | None" = None,
    cell_type_key: str = "cell_type",
    modality: str | None = None,
    table_key: str | None = None,
    restrict_to: RestrictTo | None = None,
    method: str | None = None,
    smoothing: float = 1.0,
    memory_budget: int | str | None = None,
    n_jobs: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    train_kwargs: Mapping[str, Any] | None = None,
    key_added: str = "domain",
    seed: int = 0,
) -> DomainModel:
    """Find spatial domains: set up a model, train it, divide its embedding and write the results.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData with counts and coordinates.
    n_domains
        How many domains to find, or ``"auto"``. With ``labels_key`` it defaults to the number of names, and more adds
        unnamed domains.
    labels_key
        A column of ``obs`` with names for some spots, and missing values elsewhere. The domains then follow these
        hints, and get their names and colours.
    model
        ``"spectral"``, ``"sthgcl"`` or ``"dmgcn"``.
    layer
        The layer with counts; None for ``X``. False uses no expression, only ``views``.
    slice_key
        Column of ``obs`` that says which spots share a section. None takes a plain one such as ``library_id``,
        ``slice`` or ``sample``, if there is one; False means one slice.
    batch_key
        Column of ``obs`` to correct for. None means ``slice_key``; False corrects nothing.
    group_key, spatial_key, graph_key, expression, views, modality, table_key
        As in :meth:`~spotweave.model.DomainModel.setup_anndata`.
    reference, cell_type_key
        Single cells and their column of types, or a trained :class:`~spotweave.model.Deconvolution`. The spots are
        deconvolved as by :func:`deconvolve`, and their proportions are one more view. Deconvolve new slices too
        before the model labels them.
    restrict_to
        Split only some existing domains into ``n_domains``, with a model trained on their spots alone:
        ``("domain", ["2", "5"])``, or just ``["2", "5"]`` for the column ``"domain"``. Other spots keep their label.
        Keys that are left out are taken from the run that found those domains.
    method
        ``"search"``, ``"kmeans"``, ``"mclust"`` or ``"leiden"``. None means the search, or the paper's method
        under ``model_kwargs={"preset": "paper"}``.
    smoothing
        A factor on the smoothing that the search learns: below 1 for finer domains, above 1 for coarser.
    memory_budget
        Working memory, such as ``"2GB"`` (the default). It sizes chunks and mini-batches.
    n_jobs
        Threads to use; -1 for all cores. None means as many as NumPy may use, up to 8. No result depends on it.
    model_kwargs, train_kwargs
        Keywords for the model's constructor and its ``train``.
    key_added
        The name of the results.
    seed
        Seed of everything random.

    Returns
    -------
    The trained model. The data get ``obs[key_added]``, ``obs[key_added + "_confidence"]``,
    ``obsm[key_added + "_probabilities"]``, ``uns[key_added]``, the embedding and the spatial graph.

    Examples
    --------
    >>> adata = sw.datasets.simulate()
    >>> model = sw.tl.domains(adata, 5, slice_key="slice")
    """
    table = located_table(data, table_key)
    check_key(table, key_added)
    keys: dict[str, Any] = {
        "layer": layer,
        "slice_key": slice_key,
        "batch_key": batch_key,
        "group_key": group_key,
        "spatial_key": spatial_key,
        "graph_key": graph_key,
        "expression": expression,
        "views": views,
        "modality": modality,
    }
    restriction = None
    spots = table
    if restrict_to is not None:
        restriction = Restriction(table, restrict_to)
        spots = restriction.subset()
        keys = restriction.inherit(keys)
    Request.of(n_domains, method or "search", smoothing, seed, read_hints(spots, labels_key)).check(spots.n_obs or 1)

    options: dict[str, Any] = {"n_jobs": n_jobs}
    if memory_budget is not None:
        options["memory_budget"] = memory_budget
    if reference is not None:
        # Imported here, so that a run without a reference does not load the compiler of its inner loop.
        from ._deconvolve import add_cell_type_view

        keys["views"] = add_cell_type_view(table, reference, keys, options | {"cell_type_key": cell_type_key})
        spots = table if restriction is None else restriction.subset()
    fitted = model_class(model).from_data(spots, keys, options | dict(model_kwargs or {}))
    fitted.train(**{"seed": seed, **(train_kwargs or {})})
    fitted.fit_domains(n_domains, labels_key=labels_key, method=method, smoothing=smoothing, seed=seed)
    if restriction is None:
        fitted.annotate(key_added=key_added)
    else:
        restriction.joined(fitted.get_result()).write(table, key_added)
    return fitted
