"""DMGCN's ablations: under the paper's preset where peers.tsv has the released code, and under the defaults."""

import pandas as pd
from common import Case, parser, read_case, read_cases, score

import spotweave as sw

ABLATIONS = {
    "whole": {},
    "no ZINB": {"zinb_weight": 0},
    "no co-convolution": {"contrastive_weight": 0, "consistency_weight": 0},
}


def accuracy(case: Case, seeds: list[int], settings: dict[str, object], **training: object) -> pd.Series:
    """The mean ARI after the last step: of the model's domains, and of the search and k-means on its embedding."""
    options = {"model_kwargs": settings, "train_kwargs": {"progress_bar": False, **training}}
    scores = []
    for seed in seeds:
        adata, common = case.adata.copy(), {"slice_key": "slice", "seed": seed}
        sw.tl.domains(adata, case.k, model="dmgcn", **common, **options)
        for method in ("search", "kmeans"):
            sw.tl.cluster(adata, case.k, use_rep="X_dmgcn", method=method, key_added=method, **common)
        scores.append({key: score(case.truth, adata.obs[key]) for key in ("domain", "search", "kmeans")})
    return pd.DataFrame(scores).mean()


def main() -> None:
    """Print a table of ARI for each preset."""
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--presets", nargs="+", choices=["paper", "default"], default=["paper", "default"])
    args = arguments.parse_args()

    if "paper" in args.presets:
        peers, rows = pd.read_csv(args.data / "peers.tsv", sep="\t", dtype={"slice": str}), {}
        for peer in peers[peers["method"] == "dmgcn_released"].itertuples():
            case = read_case(args.data, peer.file, peer.slice)
            rows[case.name] = {"released code": peer.ari} | {
                name: accuracy(case, args.seeds, {"preset": "paper"} | change)["domain"]
                for name, change in ABLATIONS.items()
            }
        print(f"The paper's preset\n{pd.DataFrame(rows).T.round(3).to_string()}", flush=True)
    if "default" in args.presets:
        runs = {}
        for case in (case for case in read_cases(args.data) if not case.joint):
            runs |= {(name, case.name): accuracy(case, args.seeds, change) for name, change in ABLATIONS.items()}
            runs["untrained", case.name] = accuracy(case, args.seeds, {}, max_epochs=1, lr=1e-9)
        means = pd.DataFrame(runs).T.groupby(level=0, sort=False).mean()
        print(f"The defaults, mean over single slices\n{means.round(3).to_string()}")


if __name__ == "__main__":
    main()
