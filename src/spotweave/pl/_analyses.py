"""Plots of markers, of the tree of domains and of composition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import dendrogram

from spotweave import tl
from spotweave.tl._labels import Labels, choose_colors, read_colors

from ._figure import Panels, Save, add_legend, finish, make_panels, plain_text

_SPOTS_FOR_MEANS = 20_000


@plain_text
def markers(
    data: Any,
    key: str = "domain",
    *,
    n_genes: int = 4,
    genes: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    table_key: str | None = None,
    ax: Panels = None,
    save: Save = None,
    **kwargs: Any,
) -> Axes | list[Axes]:
    """Draw scanpy's dot plot of each domain's best markers, from the measured, log-normalised counts.

    :func:`spotweave.tl.markers` runs first unless its results for these labels are stored.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    n_genes
        Markers of each domain.
    genes
        Genes to draw instead, as a list or in named groups.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on.
    save
        Path of a picture to write.
    kwargs
        Passed to :class:`scanpy.pl.DotPlot`. Each gene's means are scaled from 0 to 1 unless ``standard_scale=None``.

    Returns
    -------
    The axes of the dots.
    """
    import scanpy as sc

    from spotweave.tl._markers import logged_spots, marker_table

    labels = Labels(data, key, table_key)
    if genes is None:
        raised = marker_table(labels).query("scores > 0").groupby("group", observed=True, sort=False)["names"]
        genes = {domain: list(names.head(n_genes)) for domain, names in raised}
    source = (labels.stored("markers") or {}).get("source", {})
    spots = logged_spots(labels, labels.expression(**source), labels.sample(_SPOTS_FOR_MEANS, seed=0))
    shown = np.hstack(list(genes.values()) if isinstance(genes, Mapping) else genes)
    if unknown := [str(gene) for gene in shown if gene not in spots.var_names]:
        raise KeyError(f"The genes {unknown} are not in the data, or have no counts.")

    (panel,) = make_panels(1, ax, size=(2.8 + 0.3 * len(shown), 2.2 + 0.3 * len(labels.names)), layout=None)
    options = {"standard_scale": "var"} | kwargs
    plot = sc.pl.DotPlot(spots, genes, key, ax=panel, **options)
    plot.legend(colorbar_title="Mean expression" + ("\n(scaled)" if options["standard_scale"] else ""))
    plot.make_figure()
    return finish([plot.ax_dict["mainplot_ax"]], save)


@plain_text
def hierarchy(
    data: Any, key: str = "domain", *, table_key: str | None = None, ax: Panels = None, save: Save = None
) -> Axes | list[Axes]:
    """Draw the tree of domains, with their colours on its leaves.

    :func:`spotweave.tl.hierarchy` runs first unless its tree for these labels is stored.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on.
    save
        Path of a picture to write.

    Returns
    -------
    The axes.
    """
    labels = Labels(data, key, table_key)
    tree, colors = labels.result("hierarchy", tl.hierarchy)["linkage"], labels.colors()
    (panel,) = make_panels(1, ax, size=(4.5, 1.2 + 0.3 * len(colors)))
    style = {"orientation": "right", "link_color_func": lambda _: "grey", "leaf_font_size": 10}
    leaves = dendrogram(tree, labels=labels.names, ax=panel, **style)["ivl"]
    dots = [colors[name] for name in leaves]
    panel.scatter(np.zeros(len(leaves)), panel.get_yticks(), c=dots, s=90, clip_on=False, zorder=3)
    panel.tick_params(axis="y", pad=9)
    panel.set(xlabel="distance (within-domain standard deviations)", ylabel=key)
    panel.spines[["left", "top", "right"]].set_visible(False)
    return finish([panel], save)


@plain_text
def composition(
    data: Any, key: str = "domain", *, table_key: str | None = None, ax: Panels = None, save: Save = None, **kwargs: Any
) -> Axes | list[Axes]:
    """Draw the domains of each sample, and where they were computed, cell types by domain and the test of conditions.

    :func:`spotweave.tl.composition` runs first if it is given keywords, or has no stored results for these labels.

    Parameters
    ----------
    data
        An AnnData, MuData or SpatialData.
    key
        The column of labels in ``obs``.
    table_key
        The table of a SpatialData.
    ax
        Axes to draw on: one, and one more each for cell types and for conditions.
    save
        Path of a picture to write.
    kwargs
        Passed to :func:`spotweave.tl.composition`: ``sample_key``, ``cell_type_key``, ``condition_key``, ``reference``.

    Returns
    -------
    The axes: a list if there are several.
    """
    labels = Labels(data, key, table_key)
    if kwargs:
        tl.composition(labels.table, key, **kwargs)
    result = labels.result("composition", tl.composition)
    shares = _unpack(result["samples"])
    width = np.clip(2.5 + 0.45 * max(shares.shape), 5, 14)
    axes = make_panels(1 + ("cell_types" in result) + ("test" in result), ax, size=(width, 3.8))
    if "test" in result:
        conditions = result["conditions"].set_index("sample")["condition"].sort_values(kind="stable")
        shares = shares.loc[conditions.index]
        _conditions(axes[-1], shares, conditions, result["test"])
        axes[-1].set_xlabel(key)
    _stacked_bars(axes[0], shares, labels.colors(), key)
    if "cell_types" in result:
        type_key = result["cell_type_key"]
        _stacked_bars(axes[1], _unpack(result["cell_types"]), read_colors(labels.table, type_key), type_key)
        axes[1].set_xlabel(key)
    return finish(axes, save)


def _unpack(packed: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(packed["shares"], index=packed["rows"], columns=packed["columns"])


def _stacked_bars(ax: Axes, shares: pd.DataFrame, colors: Mapping[str, str], title: str) -> None:
    starts = shares.cumsum(axis=1) - shares
    for name in shares:
        ax.bar(range(len(shares)), shares[name], bottom=starts[name], color=colors[name], width=0.85)
    _name_ticks(ax, shares.index)
    ax.set(ylim=(0, 1), ylabel="share of spots")
    add_legend(ax, {name: colors[name] for name in shares.columns[::-1]}, title)


def _conditions(ax: Axes, shares: pd.DataFrame, conditions: pd.Series, test: pd.DataFrame) -> None:
    """A dot for each sample and a line at each condition's mean, under the adjusted p-value against the reference."""
    colors = choose_colors(list(conditions.unique()))
    step = 0.8 / len(colors)
    text: dict[str, Any] = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "size": 8, "rotation": 90}
    for i, (condition, color) in enumerate(colors.items()):
        x, own = np.arange(shares.shape[1]) - 0.4 + (i + 0.5) * step, shares[conditions == condition]
        ax.plot(x, own.T, "o", color=color, markersize=4, alpha=0.7)
        ax.hlines(own.mean(), x - 0.4 * step, x + 0.4 * step, color=color)
        for at, top, p in zip(x, shares.max(), test.loc[test["condition"] == condition, "pval_adj"], strict=False):
            ax.annotate(f"{p:.2g}", (at, top), weight="bold" if p < 0.05 else "normal", **text)
    _name_ticks(ax, shares.columns)
    top = shares.max(axis=None)
    ax.set(ylim=(-0.03 * top, 1.3 * top), ylabel="share of spots")
    ax.set_title(f"adjusted p against {test['reference'].iloc[0]}", fontsize="medium")
    add_legend(ax, colors)


def _name_ticks(ax: Axes, names: pd.Index) -> None:
    step = len(names) // 60 + 1
    upright = sum(map(len, names)) > 24
    ax.set_xticks(range(0, len(names), step), names[::step], rotation=90 if upright else 0)
