"""The tables of the command ``measure``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import spotweave as sw

from ._status import step

if TYPE_CHECKING:
    import pandas as pd

    from spotweave.data import Table


def measured_files(with_gradient: bool) -> list[str]:
    """The files that `measure_objects` gives."""
    return ["patches.csv", "spots.csv", *(["gradient_genes.csv"] if with_gradient else [])]


def measure_objects(
    data: "Table", key: str, borders: Sequence[str], gradient: bool, order: Sequence[str], keywords: dict[str, Any]
) -> dict[str, "pd.DataFrame"]:
    """The patches, each spot's measures and the genes of the gradient, by the name of their file."""
    with step("Finding the patches"):
        patches = sw.tl.patches(data, key, **keywords)
    spots = data.obs[[key, f"{key}_patch"]].set_axis(["domain", "patch"], axis=1)
    for name in borders:
        with step(f"Measuring distances to {name}"):
            spots[f"distance to {name}"] = sw.tl.border_distance(data, name, key, **keywords).to_numpy()
    tables = {"patches.csv": patches.reset_index()}
    if gradient:
        with step("Measuring the depth"):
            genes = sw.tl.gradient(data, list(order) or None, key, **keywords)
        assert genes is not None
        tables["gradient_genes.csv"] = genes.reset_index(names="gene")
        spots["depth"] = data.obs[f"{key}_depth"].to_numpy()
    return tables | {"spots.csv": spots.reset_index(names="spot")}
