"""Volcano plots of the genes that differ between conditions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from spotweave import tl
from spotweave.data import Container
from spotweave.messages import option
from spotweave.result import Labels

from ._figure import Panels, Save, finish, make_panels, make_room

_COLORS = {"higher": "#b2182b", "lower": "#2166ac", "neither": "0.72"}
_PANEL_INCHES = (2.9, 2.5)
_NAME_HEIGHT = 0.07  # As a share of the panel's height.


def differential_expression(
    data: Container,
    key: str = "domain",
    *,
    groups: str | int | Iterable[str | int] | None = None,
    n_genes: int = 4,
    alpha: float = 0.05,
    ncols: int = 4,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Draw a volcano plot for each domain and condition: every gene's fold change against its p-value.

    Genes that are significantly higher than in the reference are red, and lower ones are blue. The panels share their
    scales. :func:`spotweave.tl.differential_expression` runs first if it is given keywords.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    groups
        The domains to draw. By default, all that were tested.
    n_genes
        How many of the higher genes to name in each panel, and how many of the lower.
    alpha
        The adjusted p-value under which a gene is significant.
    ncols
        Panels in a row.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on, one for each domain and condition.
    save
        Path of a picture to write.
    kwargs
        Passed to :func:`spotweave.tl.differential_expression`, such as ``sample_key`` and ``condition_key``.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    if kwargs:
        tl.differential_expression(labels.table, key, **kwargs)
    result = labels.stored("differential_expression")
    if result is None:
        raise ValueError(
            f"No conditions have been compared in these domains. Pass {option('condition_key')} and "
            f"{option('sample_key')}, or run sw.tl.differential_expression first."
        )
    table = _chosen(result["table"].dropna(subset="pval"), groups)
    table = table.assign(height=-np.log10(table["pval"].clip(lower=np.finfo(float).tiny)))
    comparisons = table.groupby(["domain", "condition", "reference"], observed=True)
    axes = make_panels(comparisons.ngroups, ax, ncols=ncols, size=_PANEL_INCHES)
    # The margins are for the names.
    width = 1.7 * max(table["log2_fold_change"].abs().max(), 1)
    height = 1.1 * max(table["height"].max(), 3)
    for panel, ((domain, condition, reference), genes) in zip(axes, comparisons, strict=True):
        panel.set(xlim=(-width, width), ylim=(0, height), xlabel="log2 fold change", ylabel="-log10 p")
        panel.set_title(f"{key} {domain}\n{condition} against {reference}", fontsize="medium")
        panel.spines[["top", "right"]].set_visible(False)
        _volcano(panel, genes, alpha, n_genes)
    if ax is None:
        make_room(axes)
    return finish(axes, save)


def _chosen(table: pd.DataFrame, groups: str | int | Iterable[str | int] | None) -> pd.DataFrame:
    if groups is None:
        return table
    names = [str(groups)] if isinstance(groups, str | int) else list(map(str, groups))
    tested = list(table["domain"].unique())
    if not names or not set(names) <= set(tested):
        raise ValueError(f"groups must name some of the domains that were tested, {tested}, not {names}.")
    return table[table["domain"].isin(names)]


def _volcano(ax: Axes, genes: pd.DataFrame, alpha: float, n_genes: int) -> None:
    is_significant = genes["pval_adj"] < alpha
    sides = {
        "neither": genes[~is_significant],
        "lower": genes[is_significant & (genes["log2_fold_change"] < 0)],
        "higher": genes[is_significant & (genes["log2_fold_change"] > 0)],
    }
    for side, part in sides.items():
        ax.scatter(part["log2_fold_change"], part["height"], s=9, color=_COLORS[side], linewidths=0, rasterized=True)
    for side, x, align in (("lower", 0.02, "left"), ("higher", 0.98, "right")):
        style: dict[str, Any] = {"color": _COLORS[side], "ha": align, "size": 8}
        ax.text(x, 0.02, f"{len(sides[side])} {side}", transform=ax.transAxes, **style)
        # Names stand in a column at the edge, each at its gene's height or just below the one before.
        named = sides[side].head(n_genes)
        y = 1.0
        for n_left, gene in zip(range(len(named), 0, -1), named.itertuples(), strict=True):
            y = min(y - _NAME_HEIGHT, max(gene.height / ax.get_ylim()[1], (n_left + 1) * _NAME_HEIGHT))
            point = (gene.log2_fold_change, gene.height)
            line = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "relpos": (1 - x, 0.5)}
            ax.annotate(gene.gene, point, (x, y), textcoords="axes fraction", va="center", arrowprops=line, **style)
