"""Whether the default is right beyond layered brain: hard shapes, noise, uneven depth, turned slices and the liver.

The folder above the data holds `hard_tissues.py` and `trials.py`, which make the inputs. The defaults were chosen on
the part that is called "tuning". The slices that are "set aside" and the "other cells" were used only to check them,
though faults that they showed were then mended. The seeds that are "held out" were not used at all.
"""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import Case, errors, parser, read_case, read_cases, score
from sklearn.metrics import adjusted_rand_score

import spotweave as sw

SET_ASIDE_CASES = {
    "baristaseq_visp:Slice_3",
    "dlpfc_151674:151674",
    "her2st_a:H1",
    "dlpfc_donor2_pcs:151671",
    "lymph_node_adt:D1",
}
# Slices that cases.tsv lists only as part of a joint run.
SET_ASIDE_SLICES = [
    ("her2st_a.h5ad", "E1"),
    ("merfish_a.h5ad", "-0.14"),
    ("dlpfc_two_donors.h5ad", "151508"),
    ("dlpfc_two_donors.h5ad", "151674"),
    ("codex_spleen.h5ad", "BALBc-2"),
]
SHUFFLED_SIZES = (100, 300, 1000, 3000, None)


def labels_of(adata: ad.AnnData, k: int | str, seed: int = 0) -> pd.Series:
    """The call that a user makes, on a copy."""
    return sw.tl.domains(adata.copy(), k, slice_key="slice", seed=seed).predict()


def single_slices(data: Path) -> Iterator[tuple[dict[str, str], Case]]:
    """Each single slice, with its panel and its part."""
    for panel in ("core", "wide"):
        for case in read_cases(data, panel=panel):
            if not case.joint:
                part = "set aside" if case.name in SET_ASIDE_CASES else "tuning"
                yield {"panel": panel, "part": part, "case": case.name}, case
    for file, name in SET_ASIDE_SLICES:
        case = read_case(data, file, name)
        yield {"panel": "other", "part": "set aside", "case": case.name}, case


def shapes(data: Path, hard: ModuleType) -> pd.DataFrame:
    """Matched F1, confidence and the number that "auto" chooses on each hard shape."""
    embryo = ad.read_h5ad(hard.CELLS)
    cortex = ad.read_h5ad(data / "seqfish_plus_cortex.h5ad")
    cortex = cortex[:, np.sort(np.random.default_rng(0).choice(cortex.n_vars, 1000, replace=False))].copy()
    parts = {"tuning": (embryo, range(9)), "held out": (embryo, range(9, 15)), "other cells": (cortex, range(3))}
    rows = []
    for part, (cells, seeds) in parts.items():
        for shape in hard.SHAPES:
            for seed in seeds:
                adata = hard.tissue(shape, seed, cells)
                truth = adata.obs.pop("annotation")
                del adata.obs["cell_type"]
                model = sw.tl.domains(adata, truth.nunique())
                labels = adata.obs["domain"]
                rarest = truth == truth.value_counts().idxmin()
                found = labels == labels[rarest].mode()[0]
                row = {"part": part, "shape": shape, "seed": seed, "f1": hard.matched_f1(truth, labels)}
                row["rarest_f1"] = 2 * (found & rarest).sum() / (found.sum() + rarest.sum())
                row["accuracy"] = 1 - errors(truth, labels).mean()
                row["confidence"] = adata.obs["domain_confidence"].mean()
                rows.append(row | {"k": truth.nunique(), "auto": model.fit_domains("auto").predict().nunique()})
    return pd.DataFrame(rows)


def slices(data: Path, trials: ModuleType) -> pd.DataFrame:
    """ARI, the number that "auto" chooses, and what must not change the domains, on each single slice."""
    rows = []
    for row, case in single_slices(data):
        runs = [labels_of(case.adata, case.k, seed) for seed in range(3)]
        measured: dict[str, float] = {"ari": np.mean([score(case.truth, labels) for labels in runs])}
        if holds_counts(case.adata):
            thinned = {"half_shallow": trials.half_shallow(case.adata), "all_shallow": all_shallow(case.adata)}
            for name, adata in thinned.items():
                scores = [score(case.truth, labels_of(adata, case.k, seed)) for seed in range(3)]
                measured[f"{name}_cost"] = measured["ari"] - np.mean(scores)
        measured["turned"] = adjusted_rand_score(runs[0], labels_of(turned(case.adata), case.k))
        measured["other_seed"] = adjusted_rand_score(runs[0], runs[1])
        auto = labels_of(case.adata, "auto").nunique()
        noise = [labels_of(trials.shuffled(middle(case.adata, size)), "auto").nunique() for size in SHUFFLED_SIZES]
        measured |= {"k": case.k, "auto": auto, "auto_within_2x": case.k / 2 <= auto <= 2 * case.k}
        rows.append(row | measured | {"most_in_shuffled": max(noise)})
    return pd.DataFrame(rows)


def holds_counts(adata: ad.AnnData) -> bool:
    """Whether the values are whole counts, which can be thinned."""
    values = adata.X if isinstance(adata.X, np.ndarray) else adata.X.data
    return bool(values.min() >= 0 and values.max() > 1 and (values % 1 == 0).all())


def all_shallow(adata: ad.AnnData) -> ad.AnnData:
    """The whole slice with a quarter of its counts. This shows what fewer counts cost where depth is even."""
    counts = sp.csr_matrix(adata.X, copy=True)
    counts.data = np.random.default_rng(0).binomial(counts.data.astype(int), 0.25).astype(np.float32)
    return ad.AnnData(counts, adata.obs, adata.var, obsm=adata.obsm)


def turned(adata: ad.AnnData) -> ad.AnnData:
    """The slice with its genes in another order, and turned by an odd angle."""
    adata = adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()
    cos, sin = np.cos(0.7), np.sin(0.7)
    adata.obsm["spatial"] = np.asarray(adata.obsm["spatial"], float)[:, :2] @ [[cos, sin], [-sin, cos]]
    return adata


def middle(adata: ad.AnnData, size: int | None) -> ad.AnnData:
    """The spots nearest to the middle of the slice; all for None."""
    xy = np.asarray(adata.obsm["spatial"], float)
    return adata[np.argsort(np.linalg.norm(xy - xy.mean(0), axis=1))[:size]].copy()


def liver(data: Path, trials: ModuleType) -> pd.Series:
    """The share of zonation that the domains explain, in all sections together and in each alone."""
    case = read_case(data, "liver_st.h5ad")
    shares = {}
    for seed in range(3):
        shares[f"all, seed {seed}"] = trials.zonation_explained(case.adata, labels_of(case.adata, case.k, seed))
    for name, rows in case.adata.obs.groupby("slice", observed=True).indices.items():
        section = case.adata[rows].copy()
        shares[name] = trials.zonation_explained(section, labels_of(section, case.k))
    return pd.Series(shares)


def marrow(data: Path) -> pd.DataFrame:
    """The counts, confidence and most raised gene of each domain that "auto" finds in cells of very few counts."""
    adata = ad.read_h5ad(data / "xenium_marrow.h5ad")
    sw.tl.domains(adata, "auto")
    counts = np.asarray(adata.X.sum(1)).ravel()
    cells = pd.DataFrame({"counts": counts, "empty": counts == 0, "confidence": adata.obs["domain_confidence"]})
    cells["confidence_if_empty"] = cells["confidence"].where(cells["empty"])
    by_domain = cells.groupby(adata.obs["domain"], observed=True)
    sums = pd.DataFrame(
        pd.get_dummies(adata.obs["domain"], dtype=float).T.to_numpy() @ adata.X, columns=adata.var_names
    )
    # Among the rarest genes, one would be raised by chance.
    raised = (sums.div(sums.sum(axis=1), axis=0) / (sums.sum() / sums.sum().sum())).loc[:, sums.sum() > 1000]
    table = by_domain.mean().assign(counts=by_domain["counts"].median(), cells=by_domain.size())
    return table.assign(gene=raised.idxmax(axis=1).to_numpy(), fold=raised.max(axis=1).to_numpy())


def main() -> None:
    """Print a table for each question."""
    arguments = parser(__doc__)
    questions = ["shapes", "slices", "liver", "marrow"]
    arguments.add_argument("--only", nargs="+", choices=questions, default=questions)
    args = arguments.parse_args()
    sys.path.append(str(args.data.resolve().parent))
    trials = importlib.import_module("trials")

    tables = {}
    if "shapes" in args.only:
        runs = shapes(args.data, importlib.import_module("hard_tissues"))
        summary = {"f1": "mean", "rarest_f1": "min", "accuracy": "mean", "confidence": "mean", "k": "max", "auto": list}
        tables["Hard shapes, seeds 0 to 2"] = runs.query("part == 'tuning' and seed < 3").groupby("shape").agg(summary)
        tables["Hard shapes"] = runs.groupby(["part", "shape"], sort=False).agg(summary)
        tables["Mean F1 of the shapes with domains"] = runs[runs["k"] > 1].groupby("part")["f1"].mean()
    if "slices" in args.only:
        runs = slices(args.data, trials)
        tables["Single slices"] = runs
        tables["By panel and part"] = runs.groupby(["panel", "part"]).mean(numeric_only=True)
        tables["By panel"] = runs.groupby("panel").mean(numeric_only=True)
        tables["By part, of the 16 listed"] = runs[runs["panel"] != "other"].groupby("part").mean(numeric_only=True)
        tables["The 16 listed"] = runs[runs["panel"] != "other"].mean(numeric_only=True)
    if "liver" in args.only:
        tables["Zonation explained"] = liver(args.data, trials)
    if "marrow" in args.only:
        tables["Marrow"] = marrow(args.data)
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
