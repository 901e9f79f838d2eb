"""Deconvolution beside FlashDeconv and least squares: python benchmarks/deconvolution.py DATA [PART ...].

The folder above DATA holds mixtures.py and hard_tissues.py. The method was developed on the cases of mixtures.py.
The further cases then showed two faults, which were mended. No choice was made on the held-out cases.
"""

import importlib
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType

import anndata as ad
import numpy as np
import pandas as pd
import psutil
import scipy.sparse as sp
from common import measure, parser, score
from scipy.optimize import nnls
from sklearn.metrics import roc_auc_score

import spotweave as sw

Pair = tuple[ad.AnnData, ad.AnnData]

# The cells, their layout if not their own, the cells in a spot, the capture rate, and the reference's size if cut down.
FURTHER = [
    ("embryo", None, 12, 0.2, None),
    ("embryo", "vessels", 3, 0.1, None),
    ("embryo", None, 5, 0.4, 300),
    ("cortex", None, 3, 0.03, None),
    ("cortex", "nothing", 10, 0.03, None),
    ("bulb", "vessels", 20, 0.3, None),
    ("bulb", "unequal", 4, 0.2, 300),
    ("heart_cells", "follicles", 8, 0.4, None),
    ("heart_cells", "unequal", 2, 0.2, None),
]
HELD_OUT = [
    ("embryo", "follicles", 8, 0.3, None),
    ("embryo", None, 2, 0.1, 1000),
    ("cortex", None, 4, 0.3, None),
    ("cortex", "nothing", 3, 0.05, None),
    ("bulb", "vessels", 5, 0.05, 600),
    ("bulb", "nothing", 12, 0.5, None),
    ("heart_cells", "vessels", 5, 0.5, 500),
    ("heart_cells", "nothing", 15, 0.2, None),
]


def script(data: Path, name: str) -> ModuleType:
    """One of the scripts beside the data."""
    sys.path.append(str(data.resolve().parent))
    return importlib.import_module(name)


def blind(spots: ad.AnnData) -> ad.AnnData:
    """The counts and the positions alone, so that no method can see the truth."""
    return ad.AnnData(spots.X, spots.obs.filter(["slice"]), spots.var[[]], obsm={"spatial": spots.obsm["spatial"]})


def spotweave(spots: ad.AnnData, reference: ad.AnnData) -> pd.DataFrame:
    """Our proportions, with the defaults."""
    sw.tl.deconvolve(spots, reference)
    return spots.obsm["cell_type_proportions"]


def with_domains(spots: ad.AnnData, reference: ad.AnnData) -> pd.DataFrame:
    """Our proportions, after domains were found."""
    sw.tl.domains(spots, "auto")
    return spotweave(spots, reference)


def flashdeconv(spots: ad.AnnData, reference: ad.AnnData) -> pd.DataFrame:
    """The peer's proportions, with its defaults."""
    importlib.import_module("flashdeconv").tl.deconvolve(spots, reference)
    return spots.obsm["flashdeconv"]


def least_squares(spots: ad.AnnData, reference: ad.AnnData) -> pd.DataFrame:
    """Non-negative least squares of the counts on each type's mean counts."""
    genes = spots.var_names.intersection(reference.var_names)
    types = pd.get_dummies(reference.obs["cell_type"].astype(str), dtype=float)
    means = sp.csr_array(reference[:, genes].X).T @ (types / types.sum()).to_numpy()
    basis, triangle = np.linalg.qr(means)
    cells = np.array([nnls(triangle, row)[0] for row in sp.csr_array(spots[:, genes].X) @ basis]) + 1e-12
    return pd.DataFrame(cells / cells.sum(1, keepdims=True), spots.obs_names, types.columns)


def development_cases(data: Path) -> Iterator[tuple[str, Pair]]:
    """The cases of mixtures.py."""
    for name, build in script(data, "mixtures").CASES.items():
        yield name, build()


def further_cases(data: Path, plans: list[tuple] = FURTHER, first_seed: int = 1) -> Iterator[tuple[str, Pair]]:
    """Other splits of the cells, layouts, numbers of cells in a spot, depths and sizes of the reference."""
    mixtures = script(data, "mixtures")
    files = {"embryo": "seqfish_embryo", "cortex": "seqfish_plus_cortex", "bulb": "mob_st_rep12_reference"}
    files["heart_cells"] = "heart_iss_binned_reference"
    for seed, (name, shape, per_spot, capture, n_reference) in enumerate(plans, first_seed):
        rng = np.random.default_rng(seed)
        reference, rest = mixtures.halves(ad.read_h5ad(data / f"{files[name]}.h5ad"), rng)
        if shape:
            rest = mixtures.tissue(shape, seed, cells=rest)
        if n_reference:
            reference = reference[rng.choice(reference.n_obs, n_reference, replace=False)].copy()
        label = f"{name}, {shape or 'in place'}, {per_spot} a spot, reference {reference.n_obs}"
        yield label, (mixtures.pooled(rest, per_spot, capture, rng), reference)


def accuracy(data: Path, cases: Callable[[Path], Iterator[tuple[str, Pair]]] = development_cases) -> pd.DataFrame:
    """Jensen-Shannon divergence, RMSE, and how often the truth lies within two standard deviations (and 0.01)."""
    scores = script(data, "mixtures").scores
    rows = {}
    for name, (spots, reference) in cases(data):
        truth = spots.obsm["truth"]
        row = rows[name] = {}
        for method in (spotweave, with_domains, flashdeconv, least_squares):
            result = blind(spots)
            rmse, row[method.__name__] = scores(truth, method(result, reference))
            if method in (spotweave, flashdeconv):
                row[f"rmse_{method.__name__}"] = rmse
            if method is spotweave:
                estimate = result.obsm["cell_type_proportions"]
                errors = (estimate - truth.reindex(columns=estimate.columns, fill_value=0)).abs()
                row["covered"] = (errors <= 2 * result.obsm["cell_type_sd"] + 0.01).to_numpy().mean()
                row["cells"] = result.uns["cell_type_deconvolution"]["cells_per_spot"]
    return with_mean(pd.DataFrame(rows).T)


def further(data: Path) -> pd.DataFrame:
    """`accuracy` on the further cases."""
    return accuracy(data, further_cases)


def held_out(data: Path) -> pd.DataFrame:
    """`accuracy` on the held-out cases."""
    return accuracy(data, partial(further_cases, plans=HELD_OUT, first_seed=100))


def labels(data: Path) -> pd.DataFrame:
    """The share of single cells that get their own type, when each gene is captured at a rate of its own."""
    mixtures = script(data, "mixtures")
    rows = {}
    for name in ("seqfish_embryo", "seqfish_plus_cortex"):
        rng = np.random.default_rng(0)
        reference, rest = mixtures.halves(ad.read_h5ad(data / f"{name}.h5ad"), rng)
        cells = mixtures.pooled(rest, 1e-3, 0.4, rng)
        cells.obsm["spatial"] = cells.obsm["spatial"].astype(float)
        truth = cells.obsm["truth"].idxmax(axis=1)
        methods = (spotweave, flashdeconv, least_squares)
        rows[name] = {run.__name__: (run(blind(cells), reference).idxmax(axis=1) == truth).mean() for run in methods}
    return pd.DataFrame(rows).T


def _cost(data: Path, case: str, method: str, n_bins: int) -> dict[str, float]:
    parser(None)
    spots, reference = script(data, "mixtures").CASES[case]()
    globals()[method](blind(spots), reference)
    rows = np.random.default_rng(0).integers(spots.n_obs, size=n_bins)
    xy = np.column_stack(np.divmod(np.arange(n_bins), int(np.sqrt(n_bins)))).astype(float)
    bins = ad.AnnData(spots.X[rows], var=spots.var[[]], obsm={"spatial": xy})
    before = psutil.Process().memory_info().rss / 1e6
    _, cost = measure(globals()[method], bins, reference)
    return cost | {"added_mb": cost["peak_mb"] - before}


def speed(data: Path) -> pd.DataFrame:
    """Time and memory of a warm run, each in a process of its own. The bins are drawn from those of a case."""
    rows = {}
    for case, n_bins in (("bulb_bins", 10**5), ("bulb_bins", 10**6), ("embryo", 10**5)):
        for method in ("spotweave", "flashdeconv"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows[case, n_bins, method] = pool.submit(_cost, data, case, method, n_bins).result()
    return pd.DataFrame(rows).T


def bulb(data: Path) -> pd.DataFrame:
    """The mean share of each type in each annotated layer of the real olfactory bulb."""
    spots, reference = (ad.read_h5ad(data / f"mob_st_rep12{end}.h5ad") for end in ("", "_reference"))
    tables = {run.__name__: run(blind(spots), reference) for run in (spotweave, flashdeconv)}
    return pd.concat({name: table.groupby(spots.obs["annotation"]).mean() for name, table in tables.items()})


def missing(data: Path, cases: Callable[[Path], Iterator[tuple[str, Pair]]] = development_cases) -> pd.DataFrame:
    """With each type removed in turn, the AUC of the unexplained share for the spots that hold any cell of it."""
    rows = []
    for name, (spots, reference) in cases(data):
        truth = spots.obsm["truth"]
        for removed in truth.columns[((truth > 0).sum() >= 10) & ((truth == 0).sum() >= 10)]:
            rest = reference[reference.obs["cell_type"] != removed]
            flags = sw.tl.deconvolve(blind(spots), rest).get_unexplained().fillna(0)
            rows.append({"case": name, "auc": roc_auc_score(truth[removed] > 0, flags)})
    aucs = pd.DataFrame(rows).groupby("case", sort=False)["auc"]
    return with_mean(
        aucs.agg(["size", "mean", "min", "max"]).assign(reach_target=aucs.agg(lambda auc: sum(auc >= 0.8)))
    )


def held_out_missing(data: Path) -> pd.DataFrame:
    """`missing` on the held-out cases."""
    return missing(data, partial(further_cases, plans=HELD_OUT, first_seed=100))


def mapping(data: Path) -> pd.DataFrame:
    """The correlation between each type's mapped and true spread over the true domains, for cells held out.

    A large domain holds much of every type, so the spreads are also compared after division by the domains' sizes.
    """
    mixtures = script(data, "mixtures")
    rows = {}
    for seed, shape in enumerate(("follicles", "vessels", "many", "unequal"), 10):
        reference, rest = mixtures.halves(ad.read_h5ad(data / "seqfish_embryo.h5ad"), np.random.default_rng(seed))
        tissue = mixtures.tissue(shape, seed, cells=rest)
        truth = pd.crosstab(tissue.obs["cell_type"], tissue.obs["annotation"], normalize="index")
        sizes = tissue.obs["annotation"].value_counts(normalize=True)[truth.columns].to_numpy()
        spots = blind(tissue)
        spots.obs["domain"] = tissue.obs["annotation"]
        row = rows[shape] = {}
        for name, key in {"unlabelled": False, "labelled": "cell_type"}.items():
            probabilities = sw.tl.map_cells(reference, spots, cell_type_key=key)
            found = probabilities.groupby(reference.obs["cell_type"]).mean().loc[truth.index, truth.columns].to_numpy()
            row[name] = np.corrcoef(found.ravel(), truth.to_numpy().ravel())[0, 1]
            row[f"{name}_by_size"] = np.corrcoef((found / sizes).ravel(), (truth.to_numpy() / sizes).ravel())[0, 1]
    return with_mean(pd.DataFrame(rows).T)


def cohorts(data: Path) -> pd.DataFrame:
    """Domains with and without a reference: matched F1 on the simulated cohort and tissues, ARI on the real bulb."""
    mixtures, tissues = script(data, "mixtures"), script(data, "hard_tissues")
    rows = {}
    for shape, seed in (("cohort", 0), ("cohort", 1), ("cohort", 2), ("follicles", 0), ("vessels", 0)):
        reference, rest = mixtures.halves(ad.read_h5ad(data / "seqfish_embryo.h5ad"), np.random.default_rng(seed))
        tissue = tissues.cohort(seed, rest) if shape == "cohort" else tissues.tissue(shape, seed, rest)
        rows[f"{shape} {seed}"] = _with_and_without(tissue, reference, tissues.matched_f1)
    spots, reference = (ad.read_h5ad(data / f"mob_st_rep12{end}.h5ad") for end in ("", "_reference"))
    rows["bulb"] = _with_and_without(spots, reference, score)
    return pd.DataFrame(rows).T


def _with_and_without(tissue: ad.AnnData, reference: ad.AnnData, judge: Callable[..., float]) -> dict[str, float]:
    truth = tissue.obs["annotation"]
    ways = {"without": {}, "with": {"reference": reference}, "types_alone": {"reference": reference, "layer": False}}
    row = {}
    for name, options in ways.items():
        spots = blind(tissue)
        sw.tl.domains(spots, truth.nunique(), **options)
        row[name] = judge(truth, spots.obs["domain"])
    return row


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    """The table, and the mean of its rows below it."""
    return pd.concat([table, table.mean().to_frame("mean").T])


PARTS = {
    part.__name__: part
    for part in (accuracy, further, held_out, labels, speed, bulb, missing, held_out_missing, mapping, cohorts)
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    options = arguments.parse_args()
    for part in options.parts or PARTS:
        print(f"\n{part}\n{PARTS[part](options.data).round(3).to_string()}", flush=True)
