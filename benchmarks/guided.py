"""How well a few clicks, strokes or one annotated slice guide the domains, and how long a refit takes.

The folder above the data holds `trials.py`, which draws the hints from the annotation, and `hard_tissues.py`. Only the
spots without a hint are scored. The constants were chosen with hints of the seeds 3 to 8, on the slices that are not in
`HELD_OUT`, and on the joint runs of `cases.tsv`.
"""

import importlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from types import ModuleType

import anndata as ad
import numpy as np
import pandas as pd
from common import Case, measure, parser, read_case, read_cases, score
from scale import Inputs

import spotweave as sw

HELD_OUT = ("Slice_3", "151674", "B1", "151671", "D1")
HELD_OUT_JOINT = ("dlpfc_pair.h5ad", "lymph_node_adt.h5ad", "codex_spleen.h5ad")
SEEDS = range(3)


def drawn(case: Case, trials: ModuleType, seed: int) -> dict[str, pd.Series]:
    """Each kind of hints for one slice."""
    annotated = ad.AnnData(obs=case.truth.to_frame("annotation"), obsm={"spatial": case.adata.obsm["spatial"]})
    many = trials.clicks(annotated, 20, seed).obs["hint"]
    return {
        "5 clicks": trials.clicks(annotated, 5, seed).obs["hint"],
        "20 clicks": many,
        "a tenth wrong": with_wrong_names(many, seed),
        "strokes": trials.strokes(annotated, 3, seed).obs["hint"],
    }


def with_wrong_names(hints: pd.Series, seed: int) -> pd.Series:
    """The hints, of which a tenth have been given another of the names."""
    rng = np.random.default_rng(seed)
    hints = hints.cat.remove_unused_categories()
    names = hints.cat.categories
    codes = hints.cat.codes.to_numpy(int)
    hinted = np.flatnonzero(codes >= 0)
    wrong = rng.choice(hinted, round(len(hinted) / 10), replace=False)
    codes[wrong] = (codes[wrong] + rng.integers(1, len(names), len(wrong))) % len(names)
    return pd.Series(pd.Categorical.from_codes(codes, names), hints.index)


def guided(model: sw.model.DomainModel, hints: pd.Series, truth: pd.Series, seed: int) -> dict[str, float]:
    """The ARI, the share of right names and the mean confidence on the spots where ``truth`` is not missing."""
    model.adata.obs["hint"] = hints
    result = model.fit_domains(labels_key="hint", seed=seed).get_result()
    known = truth.notna().to_numpy()
    right = np.asarray(result.labels)[known] == truth[known].astype(str)
    return {"ari": score(truth, result.labels), "right": right.mean(), "confidence": result.confidence[known].mean()}


def sparse_hints(cases: list[Case], trials: ModuleType) -> pd.DataFrame:
    """The scores of each slice, kind of hints and seed, beside the unguided ARI on the same spots."""
    rows = []
    for case in cases:
        model = sw.tl.domains(case.adata, case.k)
        for seed in SEEDS:
            unguided = model.fit_domains(case.k, seed=seed).predict()
            for kind, hints in drawn(case, trials, seed).items():
                truth = case.truth.where(hints.isna())
                row = {"case": case.name, "hints": kind, "unguided": score(truth, unguided)}
                rows.append(row | guided(model, hints, truth, seed))
    return pd.DataFrame(rows)


def annotated_slice(cases: Iterable[Case]) -> pd.DataFrame:
    """The scores of the other slices of each joint run, for each slice that has the most domains."""
    rows = []
    for case in cases:
        model = sw.tl.domains(case.adata, case.k)
        slices = case.adata.obs["slice"]
        n_domains = case.truth.groupby(slices, observed=True).nunique()
        for seed in SEEDS:
            unguided = model.fit_domains(case.k, seed=seed).predict()
            for name in n_domains.index[n_domains == n_domains.max()]:
                truth = case.truth.where(slices != name)
                row = {"case": case.name, "annotated": name, "unguided": score(truth, unguided)}
                rows.append(row | guided(model, case.truth.where(slices == name), truth, seed))
    return pd.DataFrame(rows).groupby(["case", "annotated"]).mean()


def hard_shapes(hard: ModuleType) -> Iterator[Case]:
    """Tissues with exact truth, of another seed than the one on which the constants were chosen."""
    for shape in ("follicles", "vessels", "rare", "many"):
        adata = hard.tissue(shape, 1)
        truth = adata.obs.pop("annotation").astype("category")
        yield Case(shape, adata, truth, truth.nunique(), False)


def refits(data: Path, trials: ModuleType) -> Iterator[dict[str, object]]:
    """The seconds of a refit on a million cells, each time straight after the results were written."""
    for name in ("MERFISH x 60", "simulated, 10^6"):
        with tempfile.TemporaryDirectory() as work:
            adata = ad.read_h5ad(Inputs(data, Path(work))[name])
        truth = adata.obs.pop("annotation")
        model = sw.tl.domains(adata, truth.nunique())
        clicks = trials.clicks(ad.AnnData(obs=truth.to_frame()), 20).obs["hint"]
        third = truth.where(np.arange(len(truth)) < len(truth) / 3)
        for (kind, hints), n_jobs in product({"20 clicks": clicks, "a third of the cells": third}.items(), (1, 2)):
            adata.obs["hint"] = hints
            model.n_jobs = n_jobs
            _, cost = measure(partial(model.fit_domains, labels_key="hint"))
            model.annotate()
            row = {"input": name, "hints": kind, "threads": n_jobs}
            yield row | {"ari": score(truth.where(hints.isna()), adata.obs["domain"])} | cost


def print_scores(table: pd.DataFrame) -> None:
    """Print the ARI of each case, the means, and the least gain of any case over its unguided run."""
    by_case = table.groupby(["case", "hints"], sort=False).mean()
    unguided = by_case["unguided"].groupby("case").mean()
    print(by_case["ari"].unstack().assign(unguided=unguided).round(3).to_string())
    least_gains = (by_case["ari"] - by_case["unguided"]).groupby("hints").min()
    print(by_case.groupby("hints").mean().assign(least_gain=least_gains).round(3).to_string())


def main() -> None:
    """Print each table."""
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", default=["slices", "joint", "shapes", "scale"])
    args = arguments.parse_args()
    sys.path.append(str(args.data.resolve().parent))
    sys.dont_write_bytecode = True
    trials = importlib.import_module("trials")
    if "slices" in args.only:
        cases = [case for panel in ("core", "wide") for case in read_cases(args.data, panel=panel) if not case.joint]
        table = sparse_hints(cases, trials)
        print_scores(table)
        part = np.where(table["case"].str.endswith(HELD_OUT), "held out", "tuning")
        print(table.groupby([part, "hints"])[["unguided", "ari"]].mean().round(3).to_string())
    if "joint" in args.only:
        table = annotated_slice(read_cases(args.data, [":all"]))
        print(table.round(3).to_string())
        by_case = table.groupby("case")
        print(pd.DataFrame({"first slice": by_case.first().mean(), "each in turn": by_case.mean().mean()}).round(3))
        print(annotated_slice(read_case(args.data, file) for file in HELD_OUT_JOINT).round(3).to_string())
    if "shapes" in args.only:
        print_scores(sparse_hints(list(hard_shapes(importlib.import_module("hard_tissues"))), trials))
    if "scale" in args.only:
        print(pd.DataFrame(refits(args.data, trials)).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
