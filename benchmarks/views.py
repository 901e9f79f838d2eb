"""What views add and cost: protein and noise on simulation, histology on DLPFC, and cell types alone on spleen."""

import argparse
from collections.abc import Iterator
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from common import parser, read_case, score

import spotweave as sw


def runs(adata: ad.AnnData, truth: pd.Series, k: int, model: str, seeds: list[int], **options: Any) -> Iterator[dict]:
    """Train and score once for each seed. The labels of the last run stay in ``adata``."""
    for seed in seeds:
        quiet = {"progress_bar": False}
        fitted = sw.tl.domains(adata, k, model=model, slice_key="slice", seed=seed, train_kwargs=quiet, **options)
        yield {"model": model, "ari": score(truth, adata.obs["domain"]), "weight": fitted.get_view_weights().max()}


def simulation(args: argparse.Namespace) -> Iterator[dict]:
    """A layer that only protein shows, and views of pure noise. Each seed is another tissue."""
    for seed in args.seeds:
        adata, rng = sw.datasets.simulate(protein=True, seed=seed), np.random.default_rng(seed)
        adata.obsm["narrow noise"] = rng.standard_normal((adata.n_obs, 3), np.float32)
        adata.obsm["wide noise"] = rng.standard_normal((adata.n_obs, 5000), np.float32)
        truth = adata.obs["annotation"]
        for model in args.models:
            for view in (None, "protein", "narrow noise", "wide noise"):
                (run,) = runs(adata, truth, 5, model, [seed], views=view)
                table = pd.crosstab(truth, adata.obs["domain"])
                shared = table.loc["region_1"]
                jaccard = (shared / (shared.sum() + table.sum() - shared)).max()
                yield {"case": "simulated", "view": view or "none", **run, "hidden layer's Jaccard": jaccard}


def dlpfc(args: argparse.Namespace) -> Iterator[dict]:
    """RNA with and without features of the H&E image."""
    for file in ("dlpfc_151673.h5ad", "dlpfc_151674.h5ad"):
        name, adata, truth, k, _ = read_case(args.data, file)
        sw.tl.image_features(adata, key_added="squidpy")
        if args.network:
            sw.tl.image_features(adata, network=args.network, input_size=args.input_size, key_added="network")
        for model in args.models:
            for view in [None, "squidpy"] + ["network"] * bool(args.network):
                for run in runs(adata, truth, k, model, args.seeds, views=view):
                    yield {"case": name, "view": view or "none", **run}


def spleen(args: argparse.Namespace) -> Iterator[dict]:
    """Compartments of three spleens together, from cell types alone."""
    adata = ad.read_h5ad(args.data / "codex_spleen.h5ad")
    cells = ad.AnnData(obs=adata.obs[["slice", "cell_type"]].copy(), obsm={"spatial": adata.obsm["spatial"]})
    for model in args.models:
        for run in runs(cells, adata.obs["annotation"], 4, model, args.seeds, views="cell_type"):
            yield {"case": "codex_spleen", "view": "cell_type", **run}


def main() -> None:
    """Print the mean over seeds for each part."""
    parts = {part.__name__: part for part in (simulation, dlpfc, spleen)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments.add_argument("--models", nargs="+", default=["spectral", "sthgcl", "dmgcn"])
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--network", help="also try this pretrained network on DLPFC")
    arguments.add_argument("--input-size", type=int, default=224, help="pixels of a crop, for the network")
    args = arguments.parse_args()
    for name in args.parts:
        means = pd.DataFrame(parts[name](args)).groupby(["case", "model", "view"], sort=False).mean()
        print(f"{parts[name].__doc__}\n{means.round(3).to_string(na_rep='')}\n", flush=True)


if __name__ == "__main__":
    main()
