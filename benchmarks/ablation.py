"""What each part of the default method is worth, on the cases and on degraded copies of them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import Case, parser, read_cases, score

import spotweave as sw
from spotweave.embed import ProjectionSettings
from spotweave.integrate import IntegrationSettings
from spotweave.partition import EnsembleSettings, RefinementSettings
from spotweave.pipeline import PipelineSettings
from spotweave.smooth import SmoothingSettings

NO_FLOOR = {"hops_slope": 0, "max_sparse_hops": 0, "least_hops": 0, "fine_scale": np.inf}
VARIANTS = {
    "default": PipelineSettings(),
    "no smoothing": PipelineSettings(smoothing=SmoothingSettings(hops_intercept=0, **NO_FLOOR)),
    "fixed smoothing (3 hops)": PipelineSettings(smoothing=SmoothingSettings(hops_intercept=3, **NO_FLOOR)),
    "plain average": PipelineSettings(smoothing=SmoothingSettings(anisotropy=0)),
    "one scale": PipelineSettings(smoothing=SmoothingSettings(wide_factor=1)),
    "lengths not evened out": PipelineSettings(smoothing=SmoothingSettings(length_softness=1000)),
    "no clipping": PipelineSettings(projection=ProjectionSettings(clip_deviations=1000)),
    "no batch correction": PipelineSettings(integration=IntegrationSettings(correct_shifts=False)),
    "no patients' programmes": PipelineSettings(integration=IntegrationSettings(correct_programmes=False)),
    "no variance floor": PipelineSettings(ensemble=EnsembleSettings(variance_floor=0)),
    "one start": PipelineSettings(ensemble=EnsembleSettings(start_dimensions=(15,), spare_components=(0,), n_starts=1)),
    "no correction for depth": PipelineSettings(
        projection=ProjectionSettings(correct_depth=False), smoothing=SmoothingSettings(counting_share=0)
    ),
    "no refinement": PipelineSettings(refinement=RefinementSettings(refine=False)),
    "no swaps": PipelineSettings(refinement=RefinementSettings(n_rounds=0)),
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
        options = {"slice_key": "slice", "model_kwargs": {"pipeline": VARIANTS[variant]}}
        for group, case in inputs:
            labels = sw.tl.domains(case.adata.copy(), case.k, **options).predict()
            runs.append({"variant": variant, "group": group, "ari": score(case.truth, labels)})
    table = pd.DataFrame(runs).pivot_table("ari", "variant", "group", sort=False)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
