"""The cases, the score and the clock that all benchmarks share."""

import argparse
import gc
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import psutil
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score


class Case(NamedTuple):
    """One annotated data set. ``adata`` is without its annotation, so that no method can see it."""

    name: str
    adata: ad.AnnData
    truth: pd.Series
    k: int
    joint: bool


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line that takes the data folder. Also silences the libraries' notices."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="folder with cases.tsv and the .h5ad files that it names")
    return arguments


def read_case(folder: Path, file: str, slice_name: str = "all", k: int | None = None) -> Case:
    """One slice of a file, or ``"all"`` of them."""
    adata = ad.read_h5ad(folder / file)
    if slice_name != "all":
        adata = adata[adata.obs["slice"] == slice_name].copy()
    truth = adata.obs["annotation"]
    adata.obs = adata.obs[["slice"]].copy()
    name = f"{file.removesuffix('.h5ad')}:{slice_name}"
    return Case(name, adata, truth, k or truth.nunique(), adata.obs["slice"].nunique() > 1)


def read_cases(folder: Path, only: list[str] | None = None, panel: str = "core") -> Iterator[Case]:
    """The cases of one panel of ``cases.tsv`` whose ``file:slice`` name holds one of the words in ``only``."""
    cases = pd.read_csv(folder / "cases.tsv", sep="\t", dtype={"slice": str})
    for file, slice_name, k in cases.loc[cases["panel"] == panel, ["file", "slice", "k"]].to_numpy():
        if not only or any(word in f"{file.removesuffix('.h5ad')}:{slice_name}" for word in only):
            yield read_case(folder, file, slice_name, k)


def score(truth: pd.Series, labels: Any) -> float:
    """ARI over the annotated spots, pooled over slices."""
    known = truth.notna().to_numpy()
    return adjusted_rand_score(pd.factorize(truth)[0][known], pd.factorize(np.asarray(labels))[0][known])


def errors(truth: pd.Series, labels: pd.Series) -> np.ndarray:
    """Which spots are wrong once domains are matched one to one with the annotation."""
    table = pd.crosstab(labels, truth)
    rows, columns = linear_sum_assignment(table.to_numpy(), maximize=True)
    return (
        labels.astype(object).map(dict(zip(table.index[rows], table.columns[columns], strict=True)))
        != truth.astype(object)
    ).to_numpy()


def measure(function: Callable[..., Any], *args: Any) -> tuple[Any, dict[str, float]]:
    """A call's result, with its wall and CPU seconds and the peak resident memory of the whole process."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    peaks = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        result = function(*args)
    finally:
        done.set()
    cost = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    return result, cost | {"peak_mb": max(peaks) / 1e6}
