"""Draw shapes.png: outlines, a distance and a depth in one simulated slice."""

from pathlib import Path

import matplotlib.pyplot as plt

import spotweave as sw

adata = sw.datasets.simulate(4000, n_slices=1)
sw.tl.domains(adata, 5)
nucleus = adata.obs.loc[adata.obs["annotation"] == "region_4", "domain"].mode()[0]
sw.tl.border_distance(adata, nucleus)
sw.tl.gradient(adata, genes=False)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.3), layout="constrained")
sw.pl.outlines(adata, ax=axes[0], title="Outlines")
sw.pl.border_distance(adata, ax=axes[1], title="Distance to the nucleus")
sw.pl.gradient(adata, ax=axes[2], title="Depth through the layers")
figure.savefig(Path(__file__).with_suffix(".png").with_stem("shapes"), dpi=90)
