"""Whether domains hold across patients, tissue cores and platforms, and how long many batches take.

The folder above the data holds `hard_tissues.py` and `trials.py`, which make the inputs. The defaults were chosen on
the cohorts that are called "tuning", on the joint runs and on half of the sliced-up cases.
"""

import importlib
import sys
from pathlib import Path
from types import ModuleType

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse as sp
from common import measure, parser, read_cases, score

import spotweave as sw

COHORT_SEEDS = {"target": range(3), "tuning": range(3, 17), "held out": range(20, 32)}


def cohorts(data: Path, hard: ModuleType) -> pd.DataFrame:
    """Matched F1 on eight patients, each of whose tumours has a programme of its own."""
    cells = ad.read_h5ad(hard.CELLS)
    rows = []
    for part, seeds in COHORT_SEEDS.items():
        for seed in seeds:
            adata = hard.cohort(seed, cells)
            truth = adata.obs.pop("annotation")
            del adata.obs["cell_type"]
            model = sw.tl.domains(adata, truth.nunique())
            row = {"part": part, "seed": seed, "f1": hard.matched_f1(truth, adata.obs["domain"])}
            rows.append(row | {"k": truth.nunique(), "auto": model.fit_domains("auto").predict().nunique()})
    return pd.DataFrame(rows)


def binned(adata: ad.AnnData, side: float = 3) -> ad.AnnData:
    """The cells of each slice summed into square spots of about nine, each with its commonest annotation."""
    squares = pd.DataFrame(adata.obsm["spatial"] // side, adata.obs_names).assign(slice=adata.obs["slice"])
    spots = squares.groupby(["slice", 0, 1], observed=True).ngroup().to_numpy()
    first = squares.iloc[np.unique(spots, return_index=True)[1]]
    members = sp.csr_array((np.ones(len(spots), np.float32), (spots, np.arange(len(spots)))))
    annotation = pd.crosstab(spots, adata.obs["annotation"].to_numpy()).idxmax(axis=1).to_numpy()
    obs = first[["slice"]].assign(annotation=annotation)
    return ad.AnnData(members @ adata.X, obs, obsm={"spatial": first[[0, 1]].to_numpy()})


def new_patients(data: Path, hard: ModuleType) -> pd.DataFrame:
    """On held-out cohorts of cells and of spots: matched F1, and how a model labels a patient that it never saw."""
    cells = ad.read_h5ad(hard.CELLS)
    rows = []
    for seed in COHORT_SEEDS["held out"]:
        cohort = hard.cohort(seed, cells)
        del cohort.obs["cell_type"]
        for kind, adata in {"cells": cohort, "spots": binned(cohort)}.items():
            truth = adata.obs.pop("annotation")
            f1 = hard.matched_f1(truth, sw.tl.domains(adata.copy(), truth.nunique()).predict())
            is_new = (adata.obs["slice"] == "patient_7").to_numpy()
            model = sw.tl.domains(adata[~is_new].copy(), truth[~is_new].nunique())
            meanings = pd.crosstab(model.predict(), truth[~is_new]).idxmax(axis=1)
            new = adata[is_new].copy()
            model.annotate(new)
            right = np.mean(meanings[new.obs["domain"]].to_numpy() == truth[is_new].to_numpy())
            rows.append({"kind": kind, "f1": f1, "new_right": right, "confidence": new.obs["domain_confidence"].mean()})
    return pd.DataFrame(rows)


def cores(data: Path, trials: ModuleType) -> pd.DataFrame:
    """ARI on each single slice cut into cores, with the default correction and with none."""
    rows = []
    for panel in ("core", "wide"):
        for case in read_cases(data, panel=panel):
            if case.joint:
                continue
            case.adata.obs["annotation"] = case.truth
            adata = trials.cores(case.adata)
            if not adata.n_obs:
                continue
            truth = adata.obs.pop("annotation")
            row = {"panel": panel, "case": case.name}
            for name, batch_key in {"default": None, "uncorrected": False}.items():
                model = sw.tl.domains(adata.copy(), truth.nunique(), slice_key="slice", batch_key=batch_key)
                scores = [score(truth, model.fit_domains(truth.nunique(), seed=seed).predict()) for seed in range(3)]
                row[name] = np.mean(scores)
            rows.append(row)
    return pd.DataFrame(rows)


def mixing(data: Path) -> pd.DataFrame:
    """ILISI of the integrated embedding and of Harmony's, and how far ours gets from 1 towards Harmony's."""
    rows = []
    for case in read_cases(data, [":all"]):
        adata = case.adata
        sw.tl.domains(adata, case.k)
        sw.comparison.harmony(adata, case.k)
        ours, harmony = (
            sw.metrics.ilisi(adata.obsm[key], adata.obs["slice"]) for key in ("X_spectral_integrated", "X_harmony")
        )
        rows.append({"case": case.name, "ours": ours, "harmony": harmony, "share": (ours - 1) / (harmony - 1)})
    return pd.DataFrame(rows)


def batches(data: Path, hard: ModuleType) -> pd.DataFrame:
    """Seconds for ever more batches: simulated slices of 300 cells, and patients of 3,600."""
    sw.tl.domains(sw.datasets.simulate(300), 5)
    cells = ad.read_h5ad(hard.CELLS)
    inputs = [("slices", n, 5) for n in (10, 100, 1000)] + [("patients", n, 4) for n in (8, 80, 280)]
    rows = []
    for kind, n, k in inputs:
        adata = sw.datasets.simulate(300, n_slices=n, kind="cells") if kind == "slices" else hard.cohort(0, cells, n)
        truth = adata.obs.pop("annotation")
        _, cost = measure(sw.tl.domains, adata, k)
        row = {"kind": kind, "batches": n, "cells": adata.n_obs, "seconds": cost["seconds"]}
        rows.append(row | {"ari": score(truth, adata.obs["domain"])})
    return pd.DataFrame(rows)


def main() -> None:
    """Print each table."""
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", default=["cohorts", "new", "cores", "mixing", "batches"])
    args = arguments.parse_args()
    sys.path.append(str(args.data.resolve().parent))
    sys.dont_write_bytecode = True
    hard = importlib.import_module("hard_tissues")
    if "cohorts" in args.only:
        table = cohorts(args.data, hard)
        print(table.round(3).to_string(index=False))
        print(table.groupby("part")["f1"].agg(["mean", "median", "min"]).round(3))
    if "new" in args.only:
        print(new_patients(args.data, hard).groupby("kind").agg(["mean", "min"]).round(3))
    if "cores" in args.only:
        table = cores(args.data, importlib.import_module("trials"))
        print(table.round(3).to_string(index=False))
        print(table.groupby("panel").mean(numeric_only=True).round(3))
    if "mixing" in args.only:
        print(mixing(args.data).round(2).to_string(index=False))
    if "batches" in args.only:
        print(batches(args.data, hard).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
