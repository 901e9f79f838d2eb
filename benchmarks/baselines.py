"""Our STAGATE beside the original's scores in peers.tsv, and our STAligner beside Harmony on joint BaristaSeq."""

from functools import partial

import pandas as pd
from common import Case, measure, parser, read_case, score

import spotweave as sw


def run(case: Case, method: str, seed: int) -> dict[str, object]:
    """One baseline at its published settings."""
    adata = case.adata.copy()
    options = {} if method == "harmony" else {"progress_bar": False}
    _, cost = measure(partial(getattr(sw.comparison, method), slice_key="slice", seed=seed, **options), adata, case.k)
    row = {"case": case.name, "method": method, "ari": score(case.truth, adata.obs[method])}
    print(f"{case.name:28} {method:10} seed {seed}  ARI {row['ari']:.3f} {cost['cpu_seconds']:.1f} CPU s", flush=True)
    return row | {"cpu_seconds": cost["cpu_seconds"]}


def main() -> None:
    """Print each run, then the means over seeds."""
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = arguments.parse_args()

    peers, runs = pd.read_csv(args.data / "peers.tsv", sep="\t", dtype={"slice": str}), []
    for peer in peers[peers["method"] == "stagate"].itertuples():
        case = read_case(args.data, peer.file, peer.slice)
        runs.append({"case": case.name, "method": "original", "ari": peer.ari, "cpu_seconds": peer.cpu_seconds})
        runs += [run(case, "stagate", seed) for seed in args.seeds]
    joint = read_case(args.data, "baristaseq_visp.h5ad")
    runs += [run(joint, method, seed) for method in ("harmony", "staligner") for seed in args.seeds]
    print(pd.DataFrame(runs).groupby(["case", "method"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
