"""DMGCN's ablations: under the paper's preset where peers.tsv has the released code, and under the defaults."""

import pandas as pd
from common import Case, parser, read_case, read_cases, score

import spotweave as sw

ABLATIONS = {
    "whole": {},
    "no ZINB": {"zinb_weight": 0},
    "no co-convolution": {"contrastive_weight": 0, "consistency_weight": 0},
}


def accuracy(case: Case, seeds: list[int], settings: dict[str, object], **training: object) -> float:
    """The mean ARI of the last step's domains."""
    options = {"model_kwargs": settings, "train_kwargs": {"progress_bar": False, **training}}
    scores = []
    for seed in seeds:
        adata = case.adata.copy()
        sw.tl.domains(adata, case.k, model="dmgcn", slice_key="slice", seed=seed, **options)
        scores.append(score(case.truth, adata.obs["domain"]))
    return sum(scores) / len(scores)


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
                name: accuracy(case, args.seeds, {"preset": "paper"} | change) for name, change in ABLATIONS.items()
            }
        print(f"The paper's preset\n{pd.DataFrame(rows).T.round(3).to_string()}", flush=True)
    if "default" in args.presets:
        rows = {}
        for case in (case for case in read_cases(args.data) if not case.joint):
            rows[case.name] = {name: accuracy(case, args.seeds, change) for name, change in ABLATIONS.items()}
            rows[case.name]["untrained"] = accuracy(case, args.seeds, {}, max_epochs=1, lr=1e-9)
        table = pd.DataFrame(rows).T
        table.loc["mean"] = table.mean()
        print(f"The defaults\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
