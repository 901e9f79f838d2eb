"""Domains from an embedding of the user's own."""

from dataclasses import asdict
from typing import Literal

import numpy as np

from spotweave.data import Container, Layout, Setup, Table, check_sections, threads
from spotweave.io import located_table
from spotweave.partition import Request
from spotweave.pipeline import PipelineSettings, partition_embedding
from spotweave.result import (
    GraphEntries,
    Params,
    Result,
    check_key,
    numbered_labels,
    numbered_levels,
    read_hints,
    recorded_params,
    with_further_colors,
)


def cluster(
    adata: Container,
    n_domains: int | Literal["auto"] | None = None,
    *,
    use_rep: str,
    labels_key: str | None = None,
    method: str = "search",
    slice_key: str | Literal[False] | None = None,
    batch_key: str | Literal[False] | None = None,
    spatial_key: str = "spatial",
    graph_key: str | None = None,
    table_key: str | None = None,
    smoothing: float = 1.0,
    n_jobs: int | None = None,
    key_added: str = "domain",
    seed: int = 0,
) -> None:
    """Divide any embedding into exactly ``n_domains`` domains, and write them as `domains` does.

    Parameters
    ----------
    adata
        An AnnData, MuData or SpatialData with coordinates.
    n_domains
        How many domains to find, or ``"auto"``. With ``labels_key`` it defaults to the number of names, and more adds
        unnamed domains.
    use_rep
        Key of the embedding in ``obsm``.
    method
        ``"search"`` corrects batches and smooths over space first. ``"kmeans"``, ``"mclust"`` (a tied-covariance
        Gaussian mixture) and ``"leiden"`` take the embedding as it is.
    labels_key, slice_key, batch_key, spatial_key, graph_key, table_key, smoothing, n_jobs, key_added, seed
        As in `domains`.
    """
    table = located_table(adata, table_key)
    check_key(table, key_added)
    earlier = _earlier_params(table, use_rep)
    if slice_key is None and earlier.get("slice_key") in table.obs:
        slice_key = earlier["slice_key"]
    setup = Setup.resolve(
        table, slice_key=slice_key, batch_key=batch_key, spatial_key=spatial_key, graph_key=graph_key, views=[]
    )
    hints = read_hints(table, labels_key)
    request = Request.of(n_domains, method, smoothing, seed, hints)
    request.check(table.n_obs)
    embedding = _read_embedding(table, use_rep)

    with threads(n_jobs):
        layout = Layout.read(table, setup, np.abs(embedding).sum(1, dtype=np.float64))
        check_sections(table, setup, layout, lambda rows: embedding[rows])
        hints = None if hints is None else hints.select(layout.order)
        partition, found = partition_embedding(embedding[layout.order], layout, request, PipelineSettings(), hints)
        graphs = GraphEntries.build(table, layout)

    params = asdict(setup) | asdict(request) | {"use_rep": use_rep}
    params |= {key: earlier[key] for key in ("model", "layer", "views", "expression", "modality") if key in earlier}
    probabilities = found.probabilities[layout.rank]
    confidence = found.confidence[layout.rank]
    levels = numbered_levels(found.levels, layout.rank)
    result = Result(numbered_labels(probabilities), probabilities, confidence, params, partition.scores, levels)
    if hints is not None:
        k = probabilities.shape[1]
        result = result.named(hints.domain_names(k), with_further_colors(hints.colors, k))
    result.write(table, key_added)
    graphs.write(table)


def _earlier_params(table: Table, use_rep: str) -> Params:
    """Those of a result of ours on the same embedding, which say where the slices and the counts are."""
    records = (recorded_params(table, key) for key in table.uns)
    return next((params for params in records if params.get("use_rep") == use_rep), {})


def _read_embedding(table: Table, use_rep: str) -> np.ndarray:
    if use_rep not in table.obsm:
        raise ValueError(f"There is no embedding {use_rep!r} in obsm. Pass one of {list(table.obsm)} as use_rep=.")
    values = table.obsm[use_rep]
    try:
        z = np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float32).reshape(table.n_obs, -1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"obsm[{use_rep!r}] must hold only numbers ({error}). Drop the other columns.") from None
    if n_broken := int((~np.isfinite(z)).any(1).sum()):
        raise ValueError(f"obsm[{use_rep!r}] is NaN or infinite for {n_broken} spots. Remove those spots.")
    if len(z) > 1 and not np.ptp(z, 0).any():
        raise ValueError(f"obsm[{use_rep!r}] is the same for all spots, so it holds no domains. Choose another.")
    return z
