"""Training stHGCL, and placing new slices among its frozen genes."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils.extmath import randomized_svd

from spotweave.data import Layout, Tissue, normalize, variable_genes
from spotweave.graph import interleaved, mean_operator, slice_pairs, spatial_graph
from spotweave.module._sthgcl import STHGCLModule
from spotweave.spectral import Projection

from ._fit import count_devices, fit, seeded
from ._row_adam import RowAdam
from ._spot_gene import MOST_TURNS, SpotGeneGraph, Steps
from ._sthgcl_settings import Plan, Settings
from ._triplets import Triplets

_START_SPREAD = 2.0  # Root mean square distance of the starting embedding from its centre, on the margin's scale.
_GENE_PACE = 5  # Genes start from noise, and must catch up with spots that start near their place.
_FEATURE_HOPS = 2
_SAMPLE = 20_000
_LEAST_SLICE = 20  # A smaller slice has no canonical vectors to speak of.
_N_REFERENCES = 3
_EPSILON = 1e-14  # A spot's gradient shrinks with the number of spots, and Adam's usual 1e-8 would swamp it.


def learn(
    tissue: Tissue, settings: Settings, plan: Plan, **run: Any
) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
    """Train. Returns the spots' first-stage vectors, all that `place` needs, and the history.

    ``run`` holds the keywords of `fit` that say where it runs.
    """
    n_devices = count_devices(run["accelerator"], run["devices"])
    fitted: dict[str, Any] = {"plan": vars(plan)}
    components = None
    if settings.init == "spectral" or "spatial" in (settings.gene_selection, settings.triplet_space):
        projection, components = Projection.fit_transform(
            tissue.expression, tissue.layout, settings.n_latent, settings.n_genes
        )
        fitted["projection"] = vars(projection)
    if settings.gene_selection == "spatial":
        n_detected = tissue.expression.n_detected
        common = n_detected >= min(settings.min_spots, n_detected.max())
        ranked = np.lexsort((-n_detected, -projection.weights(len(n_detected))))
        fitted["genes"] = np.sort(ranked[common[ranked]][: settings.n_genes])
    else:
        options: dict[str, Any] = {"flavor": settings.gene_selection, "min_spots": settings.min_spots}
        fitted["genes"] = variable_genes(tissue, settings.n_genes, **options)
    latent, history = _optimize(tissue, settings, fitted, components, n_devices, **run)
    return latent, fitted, history


def place(tissue: Tissue, settings: Settings, fitted: dict[str, Any]) -> np.ndarray:
    """The first-stage vectors of new spots: the same training, with all but their own spots and batches frozen."""
    components = None
    if "projection" in fitted:
        components = Projection(**fitted["projection"]).transform(tissue.expression, tissue.layout)
    return _optimize(tissue, settings, dict(fitted), components, progress_bar=False)[0]


def second_stage(spots: np.ndarray, layout: Layout, settings: Settings) -> np.ndarray:
    """Equation 7: the embedding, from the vectors that `learn` and `place` return."""
    operator = _spatial_operator(layout, settings)
    for _ in range(settings.n_spatial_layers):
        spots = operator @ spots
    return spots


def build_module(settings: Settings, *sizes: int, sparse: bool = False) -> STHGCLModule:
    """A new network for the given numbers of spots, genes and batches."""
    keywords = inspect.signature(STHGCLModule).parameters.values()
    names = {keyword.name for keyword in keywords if keyword.kind is keyword.KEYWORD_ONLY} & vars(settings).keys()
    return STHGCLModule(*sizes, sparse=sparse, **{name: getattr(settings, name) for name in names})


def _optimize(
    tissue: Tissue,
    settings: Settings,
    fitted: dict[str, Any],
    components: np.ndarray | None,
    n_devices: int = 1,
    **run: Any,
) -> tuple[np.ndarray, Any]:
    """Fit the spots, and add to ``fitted`` whatever it lacks."""
    layout, plan = tissue.layout, Plan(**fitted["plan"])
    values, references = _expression(tissue, settings, fitted), list(fitted.get("references", {}).values())
    features, start = _features_and_start(values, components, layout, settings, fitted)
    triplets = _triplets(features, layout, settings, references, plan.seed) if settings.triplet_weight else None
    present, population = tissue.expression.present[fitted["genes"]], fitted.get("population")
    graph = SpotGeneGraph(values, layout, present, pool_slices=settings.pool_slices, population=population)
    steps = Steps(
        graph,
        _spatial_operator(layout, settings),
        triplets,
        hops=settings.n_spatial_layers,
        edge_fraction=settings.edge_fraction,
        batch_size=plan.batch_size or graph.batch_size(tissue.budget, settings.n_latent),
        seed=plan.seed,
    )
    n_steps = steps.tiles.n_batches
    with seeded(plan.seed), torch.no_grad():
        # NCCL cannot average sparse gradients.
        module = _starting_module(graph, start, settings, fitted, sparse=n_steps > 1 and n_devices == 1)
        if triplets is not None and (n_steps > 1 or references):
            remembered = [torch.as_tensor(reference["embedding"]) for reference in references]
            module.memory = torch.cat([module.encode(steps.whole())[0], *remembered])
    history = fit(
        module,
        steps,
        max_epochs=plan.max_epochs,
        steps_per_epoch=n_steps,
        lr=plan.lr,
        optimizer=partial(_adam, spots=module.spots, n_steps=n_steps, pace=1 if start is None else _GENE_PACE),
        schedule=_linear_decay if plan.anneal else None,
        tolerance=plan.tolerance,
        patience=MOST_TURNS,
        seed=plan.seed,
        **run,
    )
    with torch.no_grad():
        latent, genes = (tensor.numpy() for tensor in module.encode(steps.whole(), spatial=False)[:2])
    if "state" not in fitted:
        fitted["state"] = {name: value.numpy() for name, value in module.shared_state().items()}
        fitted |= {"gene_vectors": genes, "population": len(layout) / len(graph.parts)}
        fitted["references"] = _references(features, latent, layout, settings)
    return latent, history


def _features_and_start(
    values: sp.csr_array, components: np.ndarray | None, layout: Layout, settings: Settings, fitted: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The space in which triplets are sought, and where the spots start unless that is at random."""
    start = None
    if components is not None:
        features, near = components, mean_operator(spatial_graph(layout))
        for _ in range(_FEATURE_HOPS):
            features = near @ features
        spread = fitted.setdefault("spread", float(np.sqrt(features.var(0).sum())) or 1.0)
        start = components * _START_SPREAD / spread if settings.init == "spectral" else None
    if settings.triplet_space == "expression":
        features = _principal_components(values, layout, settings.n_pcs, fitted)
    return features, start


def _starting_module(
    graph: SpotGeneGraph, start: np.ndarray | None, settings: Settings, fitted: dict[str, Any], *, sparse: bool
) -> STHGCLModule:
    module = build_module(settings, *graph.targets.shape, graph.batches.max() + 1, sparse=sparse).eval()
    if "state" in fitted:
        state = {name: torch.as_tensor(np.array(value)) for name, value in fitted["state"].items()}
        module.freeze(state, torch.as_tensor(fitted["gene_vectors"]))
    if start is not None:
        # Equation 6 divides the free vectors by the number of layers.
        module.spots[:, : start.shape[1]] = (settings.n_layers + 1) * torch.as_tensor(start)
    if module.gene_offsets is not None:
        module.gene_offsets[:] = torch.as_tensor(graph.best_constants())
    return module


def _references(features: np.ndarray, latent: np.ndarray, layout: Layout, settings: Settings) -> dict[str, Any]:
    """Spots of the largest slices, for new slices to be anchored to when the training data are gone."""
    if not (settings.triplet_weight and settings.n_mutual):
        return {}
    embedding = second_stage(latent, layout, settings)
    kept = [rows.start + interleaved(rows.stop - rows.start)[0] for rows in layout.slice_rows[:_N_REFERENCES]]
    return {str(i): {"features": features[rows], "embedding": embedding[rows]} for i, rows in enumerate(kept)}


def _adam(
    parameters: list[torch.Tensor], lr: float, *, spots: torch.Tensor, n_steps: int, pace: float
) -> torch.optim.Optimizer:
    # Genes take a step with every mini-batch, and spots only with their own.
    shared = {"params": [other for other in parameters if other is not spots], "lr": lr * pace / n_steps**0.5}
    optimizer: Any = RowAdam if n_steps > 1 else partial(torch.optim.Adam, fused=True)
    return optimizer([{"params": [spots]}, shared], lr, eps=_EPSILON)


def _linear_decay(passed: float) -> float:
    return 1 - passed


def _expression(tissue: Tissue, settings: Settings, fitted: dict[str, Any]) -> sp.csr_array:
    """Equations 1 and 2 on the model's genes."""
    expression, genes = tissue.expression, fitted["genes"]
    chunks = expression.matrix.map(partial(_normalized, genes=genes, scale=expression.scale), expression.sizes)
    values = sp.vstack(list(chunks), format="csr")[tissue.layout.order]
    if settings.renormalize and expression.scale in ("counts", "log"):
        totals = values.expm1().sum(1)
        depth = fitted.setdefault("depth", float(np.median(totals[totals > 0])))
        values = normalize(values, totals / depth, "log")
    return values


def _normalized(chunk: sp.csr_array, sizes: np.ndarray, *, genes: np.ndarray, scale: str) -> sp.csr_array:
    return normalize(chunk, sizes, scale)[:, genes]


def _spatial_operator(layout: Layout, settings: Settings) -> sp.csr_array:
    """The weights of equation 7."""
    graph = spatial_graph(layout, settings.n_neighbors)
    operator = mean_operator(graph, include_self=settings.spatial_weights != "neighbors")
    if settings.spatial_weights == "symmetric":
        operator.data = np.sqrt(operator.data / np.diff(operator.indptr)[operator.indices], dtype=np.float32)
    return operator


def _principal_components(values: sp.csr_array, layout: Layout, n_pcs: int, fitted: dict[str, Any]) -> np.ndarray:
    if "loadings" not in fitted:
        sample = values[layout.sample(_SAMPLE)].toarray()
        sample -= sample.mean(0)
        fitted["loadings"] = randomized_svd(sample, min(n_pcs, *sample.shape), n_iter=4, random_state=0)[2].T
    return values @ fitted["loadings"]


def _triplets(
    features: np.ndarray, layout: Layout, settings: Settings, references: list[dict[str, np.ndarray]], seed: int
) -> Triplets:
    """Triplets among the slices or, for new slices, between each of them and the training slices kept for this."""
    ranges = layout.slice_rows
    features = np.vstack([features, *(reference["features"] for reference in references)])
    triplets = Triplets(features, ranges, n_positives=settings.n_positives, resolution=settings.resolution, seed=seed)
    if references:
        borders = np.cumsum([len(layout), *(len(reference["features"]) for reference in references)])
        pairs = [(rows, other) for rows in ranges for other in map(slice, borders, borders[1:])]
    elif layout.correct_batches:
        groups = layout.groups[[rows.start for rows in ranges]]
        pairs = [
            (ranges[a], ranges[b]) for a, b in slice_pairs(np.bincount(layout.slices), groups, settings.n_partners)
        ]
    else:
        pairs = []
    pairs = [pair for pair in pairs if all(rows.stop - rows.start >= _LEAST_SLICE for rows in pair)]
    if settings.n_mutual:
        triplets.anchor(pairs, rank=settings.cca_rank, k=settings.n_mutual)
    return triplets
