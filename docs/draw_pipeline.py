"""Draw ``pipeline.png`` by running each stage on two simulated slices: ``python docs/draw_pipeline.py``."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import spotweave as sw
from spotweave.data import Setup, Tissue
from spotweave.embed import Projection, principal_axes
from spotweave.integrate import Integration
from spotweave.partition import EmbeddedTissue, Partition, Request
from spotweave.pipeline import PipelineSettings
from spotweave.smooth import Smoother


def as_colors(vectors):
    """The three leading principal components as red, green and blue."""
    leading = vectors @ principal_axes(vectors)[:, :3]
    low, high = np.quantile(leading, [0.02, 0.98], axis=0)
    return np.clip((leading - low) / (high - low), 0, 1)


adata = sw.datasets.simulate(2500, batch_effect=0.7, depth=200, seed=2)
settings = PipelineSettings()

tissue = Tissue.read(adata, Setup.resolve(adata, slice_key="slice"), 10**9)
layout = tissue.layout
_, vectors = Projection.fit_transform(tissue.expression, layout, settings.projection)
_, integrated = Integration.fit_transform(vectors, layout, settings.integration)
_, smoothed = Smoother.fit_transform(integrated, settings.smoothing)
_, domains = Partition.fit_transform(
    EmbeddedTissue(integrated, smoothed, smoothed.embedding), Request(5), settings.ensemble, settings.refinement
)

one_gene = tissue.normalized()[:, [tissue.expression.shares.argmax()]].toarray()[:, 0]
stages = {
    "read": ("Tissue", "checked counts\nand positions", colormaps["Greys"](one_gene / one_gene.max())),
    "embed": ("Encoder, View", "a short vector\nfor each spot", as_colors(vectors)),
    "integrate": ("Integration", "batches moved\nonto each other", as_colors(integrated.at())),
    "smooth": ("Smoother", "averaged along\nthe layers", as_colors(smoothed.embedding)),
    "partition": ("Partition", "domains, with\nprobabilities", colormaps["tab10"](domains.labels)),
}

figure = Figure(figsize=(11, 5.2), layout="constrained")
grid = figure.subplots(2, len(stages))
for column, (name, (state, outcome, colors)) in zip(grid.T, stages.items(), strict=True):
    for ax, rows in zip(column, layout.slice_rows, strict=True):
        ax.scatter(*layout.xy[rows].T, c=colors[rows], s=7, linewidths=0)
        ax.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    column[0].set_title(f"{state}\n", family="monospace", fontsize=10, linespacing=0.3)
    column[0].annotate(name, (0.5, 1.2), xycoords="axes fraction", ha="center", size=14, weight="bold")
    column[1].set_xlabel(outcome)
for ax in grid[0, :-1]:
    ax.annotate("→", (1.02, 1.2), xycoords="axes fraction", ha="center", size=16, annotation_clip=False)
grid[0, 0].set_ylabel("slice 1")
grid[1, 0].set_ylabel("slice 2")
figure.savefig(Path(__file__).with_name("pipeline.png"), dpi=90, bbox_inches="tight")
