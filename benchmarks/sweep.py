"""Time every public function and command, cold and warm, on a small and a large simulated input.

Each item gets a process of its own, forked before spotweave has done any work. That process holds only what the call
takes: nothing for a command, the data for a function, and the loaded model for a method. So "cold" includes the imports
and the compilation that the call sets off. The same process then repeats the call, and goes on to the other input.
The loaders of public data are left out, since they need a network. This script needs a system that can fork.
"""

import argparse
import contextlib
import io
import logging
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import spotweave as sw

# Spots in each of three slices, and genes.
SIZES = {"small": (900, 350), "large": (25_000, 350)}
COMMANDS = [
    "spotweave --help",
    "spotweave demo --overwrite",
    "spotweave run raw.h5ad --n-domains 6 --out run --overwrite",
    "spotweave predict model raw.h5ad --out predict --overwrite",
    "spotweave compare raw.h5ad --label-key annotation --methods spectral --out compare --overwrite",
    "spotweave report result.h5ad --overwrite",
]
FUNCTIONS = [
    "sw.datasets.simulate(adata.n_obs // 3, n_slices=3, n_genes=adata.n_vars)",
    "sw.read('raw.h5ad')",
    "sw.report(adata, 'report.html', overwrite=True)",
    "sw.tl.domains(adata, 6, slice_key='slice')",
    "sw.tl.cluster(adata, 6, use_rep='X_spectral', slice_key='slice')",
    "sw.tl.markers(adata)",
    "sw.tl.spatial_genes(adata)",
    "sw.tl.enrich(adata, {str(i): list(adata.var_names[i::10]) for i in range(10)})",
    "sw.tl.diagnose(adata)",
    "sw.tl.hierarchy(adata)",
    "sw.tl.trajectory(adata)",
    "sw.tl.composition(adata, cell_type_key='cell_type')",
    "sw.tl.relabel(adata, {'0': 'merged', '1': 'merged'})",
    "sw.tl.image_features(adata, slice_key='slice')",
    *(f"sw.pl.{name}(adata)" for name in ("domains", "confidence", "n_domains", "hierarchy", "markers", "composition")),
    "sw.pl.trajectory(adata)",
    "sw.pl.integration(adata)",
    "sw.pl.comparison(adata, results)",
    *(f"sw.metrics.{name}(adata.obs['annotation'], adata.obs['domain'])" for name in ("ari", "nmi")),
    *(
        f"sw.metrics.{name}(adata.obsm['spatial'], adata.obs['domain'], adata.obs['slice'])"
        for name in ("pas", "chaos")
    ),
    "sw.metrics.silhouette(adata.obsm['X_spectral'], adata.obs['domain'])",
    "sw.metrics.calinski_harabasz(adata.obsm['X_spectral'], adata.obs['domain'])",
    "sw.metrics.ilisi(adata.obsm['X_spectral'], adata.obs['slice'])",
    "sw.comparison.rank_table(results)",
    "sw.comparison.paired_tests(results)",
    "sw.comparison.domain_labels(adata, results)",
    "sw.model.load('model', adata)",
]
# These share the imports of a loaded model, which `sw.model.load` and `sw.tl.domains` have paid for above.
METHODS = [
    "sw.tl.domains(adata, 'auto', slice_key='slice')",
    "sw.tl.domains(adata, 6, slice_key='slice', model='sthgcl', train_kwargs={'progress_bar': False})",
    "sw.tl.domains(adata, 6, slice_key='slice', model='dmgcn', train_kwargs={'progress_bar': False})",
    "model.fit_domains(7)",
    "model.predict(adata)",
    "model.annotate(adata)",
    "model.get_latent_representation()",
    "model.get_normalized_expression(gene_list=list(adata.var_names[:10]))",
    "model.get_gene_embedding()",
    "model.get_view_weights()",
    "model.save('copy', overwrite=True)",
    "sw.pl.denoised(model, 'gene_0')",
    "sw.pl.history(SimpleNamespace(history={'train_loss': pd.DataFrame({'train_loss': range(100)})}))",
    "sw.comparison.compare(adata, ['spectral'], label_key='annotation', slice_key='slice', seeds=1)",
    *(f"sw.comparison.{name}(adata, 6, slice_key='slice')" for name in ("leiden", "harmony")),
    *(f"sw.comparison.{name}(adata, 6, slice_key='slice', max_epochs=20)" for name in ("stagate", "staligner")),
]
SMALL_ONLY = ("sthgcl", "dmgcn", "leiden", "harmony", "stagate", "staligner", "demo", "--help", "history", "image_")


def prepare(folder: Path) -> None:
    """Write the inputs of each size: raw data with images, a result, its model and a comparison."""
    import numpy as np

    for size, (n_spots, n_genes) in SIZES.items():
        (work := folder / size).mkdir(parents=True)
        adata = sw.datasets.simulate(n_spots, n_slices=3, n_genes=n_genes, n_domains=6, depth=150, seed=4711)
        adata.obsm["spatial"] -= adata.obsm["spatial"].min(0) - 200
        scales = {"tissue_lowres_scalef": 590 / adata.obsm["spatial"].max(), "spot_diameter_fullres": 60.0}
        library = {"images": {"lowres": np.random.default_rng(0).random((600, 600, 3), "f4")}, "scalefactors": scales}
        adata.uns["spatial"] = dict.fromkeys(adata.obs["slice"].cat.categories, library)
        adata.write_h5ad(work / "raw.h5ad")
        sw.tl.domains(adata, "auto", slice_key="slice").save(work / "model")
        adata.write_h5ad(work / "result.h5ad")
        results = sw.comparison.compare(adata, ["domain", "cell_type"], label_key="annotation", slice_key="slice")
        results.to_pickle(work / "results.pickle")


def call(item: str, given: dict[str, Any], clock: Callable[[], float]) -> float:
    """Seconds for one call on a fresh copy of the data. A plot's include drawing it."""
    names = given | ({"adata": given["adata"].copy()} if given else {})
    start = clock()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if item in COMMANDS:
            from spotweave.cli import main

            main(item.split()[1:], standalone_mode=False)
        else:
            eval(item, names)
    if item.startswith("sw.pl."):
        import matplotlib.pyplot as plt

        plt.gcf().canvas.draw()
        plt.close("all")
    return clock() - start


def time_item(item: str, folder: Path, inputs: dict[str, dict[str, Any]], clock: Callable[[], float]) -> None:
    """Print an item's row: cold on the first size, then warm on each."""
    sizes = ["small"] if any(word in item for word in SMALL_ONLY) else list(inputs)
    seconds = []
    for size in (sizes[0], *sizes):
        with contextlib.chdir(folder / size):
            seconds.append(call(item, inputs[size], clock))
    cells = {f"cold {sizes[0]}": seconds[0]} | dict(zip(sizes, seconds[1:], strict=True))
    print_row(item, [cells.get(name) for name in ("cold small", "cold large", *SIZES)])


def print_row(item: str, seconds: list[float | None]) -> None:
    """Print one row of a Markdown table."""
    print("|", *(f"{'' if value is None else f'{value:.2f}':>6} |" for value in seconds), f"`{item}` |", flush=True)


def forked(function: Callable[..., None], *args: Any) -> bool:
    """Run a function in a process of its own, and tell whether it succeeded."""
    process = multiprocessing.get_context("fork").Process(target=function, args=args)
    process.start()
    process.join()
    return process.exitcode == 0


def add_data(folder: Path, given: dict[str, Any]) -> None:
    """Add what functions take."""
    from types import SimpleNamespace

    import anndata as ad
    import pandas as pd

    given.update(sw=sw, pd=pd, SimpleNamespace=SimpleNamespace, adata=ad.read_h5ad(folder / "result.h5ad"))
    given["results"] = pd.read_pickle(folder / "results.pickle")


def add_model(folder: Path, given: dict[str, Any]) -> None:
    """Add the model whose methods are timed."""
    given["model"] = sw.model.load(folder / "model", given["adata"].copy())


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="time the items that hold one of these words")
    parser.add_argument("--cold", choices=list(SIZES), default="small", help="the input of the cold call")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds in place of wall seconds")
    parser.add_argument("--work", type=Path, help="a folder that keeps the inputs between runs")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    os.environ["MPLBACKEND"] = "Agg"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    print("| Cold, small | Cold, large | Warm, small | Warm, large | Item |\n|--:|--:|--:|--:|---|")
    code = f"from time import {clock.__name__} as clock; start = clock(); import spotweave; print(clock() - start)"
    print_row("import spotweave", [float(subprocess.check_output([sys.executable, "-c", code])), None, None, None])
    failed = []
    with TemporaryDirectory() as temporary:
        folder = (options.work or Path(temporary)).resolve()
        if not (folder / "small").exists() and not forked(prepare, folder):
            sys.exit("The inputs could not be made.")
        inputs: dict[str, dict[str, Any]] = {size: {} for size in (options.cold, *SIZES)}
        for items, add in ((COMMANDS, None), (FUNCTIONS, add_data), (METHODS, add_model)):
            chosen = [item for item in items if any(word in item for word in options.only)]
            if add is add_data or (add and chosen):
                for size, given in inputs.items():
                    add(folder / size, given)
            failed += [item for item in chosen if not forked(time_item, item, folder, inputs, clock)]
    if failed:
        sys.exit(f"Failed: {failed}")


if __name__ == "__main__":
    main()
