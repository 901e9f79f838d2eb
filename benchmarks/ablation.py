"""What each part of the default method is worth, on the cases and on degraded copies of them."""

import contextlib
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import Case, parser, read_cases, score

import spotweave as sw


def centred(z: np.ndarray, layout: object, anchors: object = None) -> tuple[np.ndarray, np.ndarray]:
    """Stand-in for ``batch_shifts`` that subtracts each batch's mean."""
    means = pd.DataFrame(z).groupby(layout.batches).mean().to_numpy(np.float32)
    return means, means


SMOOTHING, SEARCH, PROJECTION = "domains._smoothing.", "domains._search.", "spectral._projection."
VARIANTS = {
    "default": {},
    "no smoothing": {SMOOTHING + "_GAIN": 0, SMOOTHING + "_LOSS": 0, SMOOTHING + "_WIDEST_FLOOR": 0},
    "fixed smoothing (3 hops)": {SMOOTHING + "_GAIN": 0, SMOOTHING + "_LOSS": -3, SMOOTHING + "_WIDEST_FLOOR": 0},
    "no grain (plain average)": {"graph._diffusion._SHARPNESS": 0},
    "one scale": {SMOOTHING + "_WIDER": 0},
    "lengths not evened out": {SMOOTHING + "_SOFTNESS": 1000},
    "no clipping": {PROJECTION + "_CLIP": 1000},
    "batches centred": {SMOOTHING + "batch_shifts": centred, PROJECTION + "batch_shifts": centred},
    "no noise floor": {SEARCH + "_FLOOR": 0},
    "one start": {SEARCH + "_START_DIMENSIONS": (15,), SEARCH + "_SPARE_COMPONENTS": (0,), SEARCH + "_STARTS": 1},
    "no committee": {SEARCH + "_KEPT": 1},
}


def degraded(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    """The case itself; with half its counts; with half its genes; and with half of one slice cut away."""
    yield "joint" if case.joint else "single", case
    thinned = case.adata.copy()
    thinned.X.data = rng.binomial(np.rint(thinned.X.data).astype(int), 0.5).astype(np.float32)
    yield "half the counts", case._replace(adata=thinned)
    yield "half the genes", case._replace(adata=case.adata[:, rng.random(case.adata.n_vars) < 0.5].copy())
    slices, y = case.adata.obs["slice"].to_numpy(), np.asarray(case.adata.obsm["spatial"])[:, 1]
    keep = (slices != slices[0]) | (y < np.median(y[slices == slices[0]]))
    yield "cropped", case._replace(adata=case.adata[keep].copy(), truth=case.truth[keep], k=case.truth[keep].nunique())


def simulated() -> Iterator[tuple[str, Case]]:
    """Small and large tissues, with few and many domains, some of them in one condition only."""
    for seed, (n_spots, k) in enumerate([(600, 2), (600, 4), (2000, 5), (4000, 9)]):
        for kind in ("spots", "cells"):
            adata = sw.datasets.simulate(n_spots, n_domains=k, kind=kind, private_domain=k > 4, seed=seed)
            yield "simulated", Case(kind, adata, adata.obs["annotation"], k, True)


def main() -> None:
    """Print the mean ARI of each variant on each group of inputs."""
    arguments = parser(__doc__)
    arguments.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    args, rng = arguments.parse_args(), np.random.default_rng(0)
    inputs = [pair for case in read_cases(args.data) for pair in degraded(case, rng)] + list(simulated())
    runs = []
    for variant in args.variants:
        with contextlib.ExitStack() as patches:
            for name, value in VARIANTS[variant].items():
                patches.enter_context(patch(f"spotweave.{name}", value))
            for group, case in inputs:
                labels = sw.tl.domains(case.adata.copy(), case.k, slice_key="slice").predict()
                runs.append({"variant": variant, "group": group, "ari": score(case.truth, labels)})
    table = pd.DataFrame(runs).pivot_table("ari", "variant", "group", sort=False)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
