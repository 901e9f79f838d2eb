"""Split the counts at random into halves, fit on one, and score the other by Poisson deviance (lower is better).

Every prediction is scaled to the held-out total of its spot, so only its profile over genes is judged. A baseline
would score infinity wherever it holds a zero, so pseudo-counts in the proportions of the gene means are added to
it: as many as suit it best on the held-out half. The models get no such help.
"""

import json

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from common import parser, read_case
from scipy.special import xlogy
from sklearn.neighbors import kneighbors_graph

import spotweave as sw

FILES = "dlpfc_151673.h5ad", "baristaseq_visp.h5ad"
MODELS = "Spectral", "STHGCL", "DMGCN"


def split(adata: AnnData, seed: int) -> tuple[AnnData, sp.csr_array]:
    """The data with each count kept at even odds, and the rest."""
    counts = sp.csr_array(adata.X, dtype=np.int64)
    kept = counts.copy()
    kept.data = np.random.default_rng(seed).binomial(counts.data, 0.5)
    return AnnData(
        kept.astype(np.float32), adata.obs, adata.var, obsm={"spatial": adata.obsm["spatial"]}
    ), counts - kept


def deviance(held_out: np.ndarray, profiles: np.ndarray) -> float:
    """The mean over spots and genes. Its linear terms cancel, because the totals agree."""
    expected = profiles * (held_out.sum(1) / profiles.sum(1))[:, None]
    seen = held_out > 0
    return 2 * xlogy(held_out[seen], held_out[seen] / expected[seen]).sum() / held_out.size


def baselines(half: AnnData, held_out: np.ndarray) -> dict[str, float]:
    """The deviance of the raw half, the gene means, and the average of a spot and its six nearest neighbours."""
    counts, slices = half.X.toarray(), half.obs["slice"].to_numpy()
    shares, around = np.empty(counts.shape), np.empty(counts.shape)
    for rows in (slices == name for name in np.unique(slices)):
        totals = counts[rows].sum(0) + 0.5
        shares[rows] = totals / totals.sum()
        around[rows] = kneighbors_graph(half.obsm["spatial"][rows], 7, include_self=True) @ counts[rows]

    def floored(values: np.ndarray) -> float:
        return min(deviance(held_out, values + extra * shares) for extra in 2.0 ** np.arange(17))

    return {"raw half": floored(counts), "gene means": deviance(held_out, shares), "neighbours": floored(around)}


def main() -> None:
    """Print the deviance of each method on each data set."""
    arguments = parser(__doc__)
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments.add_argument("--options", type=json.loads, default={}, help="JSON keywords for the models")
    arguments.add_argument("--seed", type=int, default=0)
    args = arguments.parse_args()

    table = {}
    for file in FILES:
        half, rest = split(read_case(args.data, file).adata, args.seed)
        denoised = {}
        for name in args.models:
            cls = getattr(sw.model, name)
            cls.setup_anndata(half, slice_key="slice")
            model = cls(half, **args.options)
            model.train(seed=args.seed)
            denoised[name] = model.get_normalized_expression()
        shared = np.all([half.var_names.isin(values.columns) for values in denoised.values()], axis=0)
        held_out, genes = rest[:, shared].toarray(), half.var_names[shared]
        scores = {name: deviance(held_out, values[genes].to_numpy(float)) for name, values in denoised.items()}
        table[f"{file.removesuffix('.h5ad')} ({len(genes)} genes)"] = baselines(half[:, shared], held_out) | scores
    print(pd.DataFrame(table).round(4).to_string())


if __name__ == "__main__":
    main()
