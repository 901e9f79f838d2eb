"""Time, peak memory and accuracy at scale, each measurement in a fresh process. Needs Linux."""

import logging
import multiprocessing
import re
import resource
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import peers
from common import measure, parser, read_cases, score

import spotweave as sw

Row = dict[str, Any]

CAP = 8 * 10**9
COLUMNS = {
    "run": "Run",
    "input": "Input",
    "cells": "Cells",
    "genes": "Genes",
    "seconds": "Seconds",
    "cpu_seconds": "CPU seconds",
    "peak_gb": "Peak GB",
    "ari": "ARI",
    "pas": "PAS",
}
# Each input: how to simulate it (None is the MERFISH data), and how many copies to lay side by side.
CELLS = {"kind": "cells", "n_genes": 155, "n_domains": 8}
INPUTS: dict[str, tuple[dict[str, Any] | None, int]] = {
    "MERFISH": (None, 1),
    **{f"MERFISH x {copies}": (None, copies) for copies in (6, 30, 60, 600)},
    **{f"simulated, 10^{power}": (CELLS | {"n_spots": 10**power, "n_slices": 1}, 1) for power in (4, 5, 6)},
    "200 slices": (CELLS | {"n_spots": 2000, "n_slices": 200}, 1),
    "bins": ({"n_spots": 10_000, "n_slices": 1, "n_genes": 18_000, "n_domains": 8, "depth": 300}, 40),
}


def fresh(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The result of a call in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _silence) as pool:
        return pool.submit(function, *args, **options).result()


def _silence() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


class Inputs:
    """The input files, each written on first use."""

    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work

    def __getitem__(self, name: str) -> Path:
        path = self.work / f"{name}.h5ad"
        if not path.exists():
            fresh(self.write, name, path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def write(self, name: str, path: Path) -> None:
        """Write copies of the tissue on a grid within each slice, one copy of the counts in memory at a time."""
        options, copies = INPUTS[name]
        one = ad.read_h5ad(self.data / "merfish_a.h5ad") if options is None else sw.datasets.simulate(**options)
        xy = np.asarray(one.obsm["spatial"], float)
        corners = 1.05 * np.ptp(xy, axis=0) * np.column_stack(np.divmod(np.arange(copies), int(copies**0.5)))
        obs = pd.concat([one.obs[["slice", "annotation"]]] * copies, ignore_index=True).rename(index=str)
        ad.AnnData(obs=obs, var=one.var[[]], obsm={"spatial": (corners[:, None] + xy).reshape(-1, 2)}).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            ad.io.write_elem(file, "X", one.X)
            for _ in range(copies - 1):
                ad.io.sparse_dataset(file["X"]).append(one.X)


def ours(adata: ad.AnnData, k: int, seed: int, **options: Any) -> np.ndarray:
    """The call that a user makes."""
    sw.tl.domains(adata, k, slice_key="slice", seed=seed, **options)
    return adata.obs["domain"].cat.codes.to_numpy()


def run(path: Path, label: str, method: Callable[..., Any] = ours, *, lazy: bool = False, **options: Any) -> Row:
    """Measure a method after a small run that pays for its imports. The peak is that of the process's whole life."""
    method(sw.datasets.simulate(200), 5, 0, **options)
    adata = sw.read(path, lazy=lazy)
    truth = adata.obs.pop("annotation") if "annotation" in adata.obs else pd.Series(np.nan, adata.obs_names)
    labels, cost = measure(partial(method, **options), adata, truth.nunique() or 8, 0)
    cost["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row = {"run": label, "input": path.stem, "cells": adata.n_obs, "genes": adata.n_vars} | cost
    if labels is not None and adata.n_obs < 200_000:
        row["pas"] = sw.metrics.pas(adata.obsm["spatial"], labels, adata.obs["slice"])
    del adata
    if labels is not None and truth.notna().any():
        row["ari"] = score(truth, labels)
    return dict.fromkeys(COLUMNS, np.nan) | row


def run_capped(path: Path) -> Row:
    """The kernel refuses any allocation that would take the process's private memory past the cap."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    return run(path, "Spectral, from disk, 8 GB cap", lazy=True)


def run_predict(path: Path, training: Path) -> Row:
    """Label a large input with a model of a small one."""
    small = sw.read(training)
    model = sw.tl.domains(small, small.obs.pop("annotation").nunique(), slice_key="slice")

    def predict(adata: ad.AnnData, k: int, seed: int) -> np.ndarray | None:
        return model.predict(adata).cat.codes.to_numpy() if adata.n_vars == small.n_vars else None

    return run(path, "predict", predict)


def run_on_cluster(path: Path) -> Row:
    """Two worker processes read the file. The CPU seconds and the peak are the calling process's alone."""
    from dask.distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        return run(path, "Spectral, from disk, 2 Dask workers", lazy=True)


def our_graph(adata: ad.AnnData, k: int, seed: int) -> None:
    """Order the spots and build the symmetric graph of six neighbours."""
    from spotweave.data import Layout, Setup
    from spotweave.graph import spatial_graph

    spatial_graph(Layout.read(adata, Setup(slice_key="slice"), np.zeros(adata.n_obs)))


def squidpy_graph(adata: ad.AnnData, k: int, seed: int) -> None:
    """Build squidpy's graph of six neighbours."""
    import squidpy as sq

    sq.gr.spatial_neighbors_knn(adata, n_neighs=6, library_key="slice")


def curve(inputs: Inputs) -> Iterator[Row]:
    """Spectral on growing inputs in memory."""
    for name in ("MERFISH", "MERFISH x 6", "MERFISH x 60", *(name for name in INPUTS if name.startswith("simulated"))):
        yield fresh(run, inputs[name], "Spectral")


def shapes(inputs: Inputs) -> Iterator[Row]:
    """Many slices, many genes, very few counts, and prediction."""
    for name in ("200 slices", "bins"):
        yield fresh(run, inputs[name], "Spectral")
    yield fresh(run, inputs.data / "xenium_marrow.h5ad", "Spectral")
    yield fresh(run_predict, inputs["MERFISH x 60"], inputs["MERFISH"])


def banksy(inputs: Inputs) -> Iterator[Row]:
    """BANKSY on the input of about 100,000 cells."""
    yield fresh(run, inputs["MERFISH x 6"], "BANKSY", peers.banksy)


def disk(inputs: Inputs) -> Iterator[Row]:
    """Ten million cells from disk under a cap on memory."""
    yield fresh(run_capped, inputs["MERFISH x 600"])


def dask(inputs: Inputs) -> Iterator[Row]:
    """A million cells from disk, alone and on a cluster."""
    yield fresh(run, inputs["MERFISH x 60"], "Spectral, from disk", lazy=True)
    yield fresh(run_on_cluster, inputs["MERFISH x 60"])


def graph(inputs: Inputs) -> Iterator[Row]:
    """The spatial graph alone, ours and squidpy's."""
    yield fresh(run, inputs["MERFISH x 6"], "Graph alone", our_graph)
    yield fresh(run, inputs["MERFISH x 6"], "Graph alone, squidpy", squidpy_graph)


def neural(inputs: Inputs) -> Iterator[Row]:
    """The neural models on half a million cells."""
    for model in ("STHGCL", "DMGCN"):
        yield fresh(run, inputs["MERFISH x 30"], model, model=model, train_kwargs={"progress_bar": False})


def batches(inputs: Inputs) -> Iterator[Row]:
    """The neural models on the joint cases, with all spots in a step and with a quarter of them."""
    for case in (case for case in read_cases(inputs.data) if case.joint):
        path = inputs.work / f"{case.name.removesuffix(':all')}.h5ad"
        case.adata.obs["annotation"] = case.truth
        case.adata.write_h5ad(path)
        for model in ("STHGCL", "DMGCN"):
            for label, size in (("full batch", case.adata.n_obs), ("mini-batches", case.adata.n_obs // 4)):
                options = {"progress_bar": False, "batch_size": size}
                yield fresh(run, path, f"{model}, {label}", model=model, train_kwargs=options)


def markdown(results: pd.DataFrame) -> str:
    """The results as a table."""
    formats = {"cells": ",d", "genes": ",d", "seconds": ".2f", "cpu_seconds": ".2f", "peak_gb": ".2f"}
    formats |= {"ari": ".3f", "pas": ".3f"}
    lines = [list(COLUMNS.values()), ["---:" if column in formats else "---" for column in COLUMNS]]
    for row in results.to_dict("records"):
        lines.append(["" if pd.isna(row[key]) else format(row[key], formats.get(key, "")) for key in COLUMNS])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(results: pd.DataFrame, path: Path) -> None:
    """CPU seconds and peak memory against the number of cells."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3.1), layout="constrained")
    series = {
        "Spectral, tiled MERFISH": ("Spectral$|.*cap", "MERFISH", "o-"),
        "Spectral, one simulated slice": ("Spectral$", "simulated", "s-"),
        "BANKSY, tiled MERFISH": ("BANKSY", "MERFISH", "^"),
    }
    for ax, column in zip(figure.subplots(1, 2), ("cpu_seconds", "peak_gb"), strict=True):
        for label, (runs, inputs, style) in series.items():
            rows = results[results["run"].str.match(runs) & results["input"].str.match(inputs)].sort_values("cells")
            ax.plot(rows["cells"], rows[column], style, label=label)
        ax.set(xscale="log", yscale="log", xlabel="Cells", ylabel=COLUMNS[column])
        ax.yaxis.set_major_formatter("{x:g}")
        ax.spines[["top", "right"]].set_visible(False)
    ax.set_yticks([0.5, 1, 2, 4, 8])
    ax.set_yticks([], minor=True)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    """Run the chosen parts. Their rows replace earlier ones in the work folder's results.csv."""
    usual = [curve, shapes, disk, dask, banksy, graph]
    parts = {part.__name__: part for part in (*usual, neural, batches)}
    arguments = parser(__doc__)
    arguments.add_argument("work", type=Path, help="folder for the generated inputs (8 GB) and the results")
    arguments.add_argument(
        "parts",
        nargs="*",
        default=[part.__name__ for part in usual],
        help=" ".join(f"{name}: {part.__doc__}" for name, part in parts.items()) + " All but the last two by default.",
    )
    arguments.add_argument("--page", type=Path, help="docs/scale.md, to replace its table and its picture")
    args = arguments.parse_args()
    if unknown := set(args.parts) - set(parts):
        arguments.error(f"unknown parts {sorted(unknown)}; choose from {list(parts)}")

    args.work.mkdir(parents=True, exist_ok=True)
    saved = args.work / "results.csv"
    rows = {(row["run"], row["input"]): row for row in pd.read_csv(saved).to_dict("records")} if saved.exists() else {}
    for name in args.parts:
        for row in parts[name](Inputs(args.data, args.work)):
            rows[row["run"], row["input"]] = row
            pd.DataFrame(rows.values())[list(COLUMNS)].to_csv(saved, index=False)
            print(markdown(pd.DataFrame([row])).splitlines()[-1], flush=True)
    results = pd.read_csv(saved)
    print(f"\n{markdown(results)}")
    if args.page:
        table = markdown(results[~results["run"].str.contains("batch")])
        text = re.sub(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end -->)", f"\n{table}\n\n", args.page.read_text())
        args.page.write_text(text)
        draw(results, args.page.with_suffix(".png"))


if __name__ == "__main__":
    main()
