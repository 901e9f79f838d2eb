"""The experiments of the stHGCL paper: its headline figures, its two ablations, and its parameter sweep."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import Case, parser, read_case, score

import spotweave as sw

# File, slice, domains, and the ARI that Xia et al. (2026) report.
PUBLISHED = [("starmap_v1.h5ad", "BY3", 7, 0.685), ("baristaseq_visp.h5ad", "Slice_2", 6, 0.826)]
JOINT = [("baristaseq_visp.h5ad", "all", 6), ("cortex_two_platforms.h5ad", "all", 7)]
ABLATIONS: dict[str, dict[str, Any]] = {
    "whole": {},
    "MLP for LightGCN": {"encoder": "mlp"},
    "no triplets": {"triplet_weight": 0},
}
# Figure 8 of the paper.
SWEEP = {
    "n_neighbors": range(3, 11),
    "n_pcs": range(50, 401, 50),
    "n_positives": range(5, 41, 5),
    "n_layers": range(1, 6),
    "triplet_weight": [0.01, 0.1, 1, 10, 100],
    "l2_weight": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1],
}


def accuracy(case: Case, seeds: list[int], methods: tuple[str | None, ...] = (None,), **settings: Any) -> list[float]:
    """The mean ARI over seeds of one setting, for each way to cluster its embedding. None is the preset's own."""
    scores = []
    for seed in seeds:
        adata = case.adata.copy()
        sw.model.STHGCL.setup_anndata(adata, slice_key="slice")
        model = sw.model.STHGCL(adata, **settings)
        model.train(seed=seed, progress_bar=False)
        labels = (model.fit_domains(case.k, method=method, seed=seed).predict() for method in methods)
        scores.append([score(case.truth, found) for found in labels])
    return np.mean(scores, axis=0).tolist()


def figures(folder: Path, seeds: list[int]) -> pd.DataFrame:
    """The paper's ARI beside ours."""
    rows = {}
    for file, slice_name, k, published in PUBLISHED:
        case = read_case(folder, file, slice_name, k)
        rows[case.name] = [published, *accuracy(case, seeds, (None, "search"), preset="paper"), *accuracy(case, seeds)]
    return pd.DataFrame(rows, index=["published", "paper preset", "paper preset, search", "default"])


def ablations(folder: Path, seeds: list[int]) -> pd.DataFrame:
    """Both ablations under both presets, on joint runs as in the paper's figure 7."""
    return pd.DataFrame(
        {
            case.name: {
                (preset, name): accuracy(case, seeds, preset=preset, **change)[0]
                for preset in ("paper", "default")
                for name, change in ABLATIONS.items()
            }
            for case in (read_case(folder, *entry) for entry in JOINT)
        }
    )


def sweep(folder: Path, seeds: list[int]) -> pd.DataFrame:
    """One setting at a time around the paper's preset. The paper's own breast cancer slice is not among the data."""
    starmap, barista = (read_case(folder, *entry[:3]) for entry in PUBLISHED)
    rows = []
    for name, values in SWEEP.items():
        case = starmap if name == "n_pcs" else barista  # BaristaSeq has only 79 genes.
        rows += [(case.name, name, f"{v:g}", *accuracy(case, seeds, preset="paper", **{name: v})) for v in values]
    return pd.DataFrame(rows, columns=["case", "setting", "value", "ARI"]).set_index(["case", "setting", "value"])


def main() -> None:
    """Print a table of ARI for each experiment."""
    experiments = {experiment.__name__: experiment for experiment in (figures, ablations, sweep)}
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--experiments", nargs="+", choices=experiments, default=list(experiments))
    args = arguments.parse_args()
    for name in args.experiments:
        print(f"\n{name}\n{experiments[name](args.data, args.seeds).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
